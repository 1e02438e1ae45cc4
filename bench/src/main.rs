//! `ferrymq-bench`: drives FerryMQ and its peers with one client, accounts for every message, and compares them.
//!
//! The client shares its cores with the brokers, so it is one thread without locks. Each connection is one task,
//! which handles all that a read has brought and answers with one write.

mod cli;
mod client;
mod error;
mod flow;
mod measure;
mod meter;
mod plan;
mod report;
mod side;
mod site;
mod usage;
mod workload;

fn main() -> std::process::ExitCode {
    cli::main()
}
