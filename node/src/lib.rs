//! A FerryMQ node: the command line, the configuration file, the listeners, and the wiring between the broker, its
//! log and its gateways. It holds no messaging rules.

// These macros panic when a reader has gone; `cli::output` does not.
#![deny(clippy::print_stdout, clippy::print_stderr)]

mod amqp;
mod archive;
mod cli;
mod clients;
mod config;
mod counted;
mod dev_cluster;
mod http;
mod inventory;
mod levels;
mod listener;
mod mastership;
mod memory;
mod reload;
mod serve;
mod signals;
mod systemd;
mod tls;

pub use cli::main;
