//! A FerryMQ node: the command line, the configuration file, the listeners, and the wiring between the broker, its
//! log and its gateways. It holds no messaging rules.

mod amqp;
mod archive;
mod cli;
mod clients;
mod config;
mod dev_cluster;
mod http;
mod inventory;
mod listener;
mod mastership;
mod memory;
mod reload;
mod serve;
mod signals;
mod systemd;
mod tls;

pub use cli::main;
