//! A FerryMQ node: the command line, the configuration file, the listeners, and the wiring between the broker, its
//! log and its gateways. It holds no messaging rules.

mod clients;
mod config;
mod dev_cluster;
mod http;
mod listener;
mod mastership;
mod serve;
mod signals;

use std::io::{self, IsTerminal};
use std::path::PathBuf;
use std::process::ExitCode;

use clap::Parser;
use tracing_subscriber::EnvFilter;

use crate::config::Config;

/// A highly available message broker for ActiveMQ Classic clients.
#[derive(Parser)]
#[command(name = "ferrymq", version)]
enum Command {
    /// Run a node until SIGTERM or Ctrl-C.
    Serve {
        /// Without one: standalone, in ./data, on 127.0.0.1.
        #[arg(long, short, value_name = "FILE")]
        config: Option<PathBuf>,
        /// Also stop when standard input closes, so that the node cannot outlive the program that started it.
        #[arg(long)]
        supervised: bool,
    },
    /// Run a Raft broker of several processes on 127.0.0.1 until Ctrl-C.
    DevCluster {
        /// How many nodes [default: 3, or as many as the directory holds].
        #[arg(long, value_parser = clap::value_parser!(u8).range(1..=dev_cluster::NAMES.len() as i64))]
        nodes: Option<u8>,
        /// Where configuration, data and logs are kept. A broker found there is resumed.
        #[arg(long, default_value = "dev-cluster")]
        dir: PathBuf,
    },
    /// Validate a configuration file.
    Check {
        #[arg(long, short, value_name = "FILE")]
        config: PathBuf,
    },
}

#[derive(Debug, thiserror::Error)]
enum Error {
    #[error(transparent)]
    Config(#[from] config::Error),
    #[error("FERRYMQ_LOG: {0}; write a level such as \"debug\", or pairs such as \"ferrymq_cluster=debug\"")]
    LogFilter(#[from] tracing_subscriber::filter::ParseError),
    #[error("cannot set up threads and signals: {0}")]
    Process(#[from] io::Error),
    #[error(transparent)]
    Serve(#[from] serve::Error),
    #[error(transparent)]
    DevCluster(#[from] dev_cluster::Error),
}

/// Runs the command line. Exits with 2 for a mistake in the arguments or the configuration, and 1 for a failure.
pub fn main() -> ExitCode {
    let Err(error) = run(Command::parse()) else { return ExitCode::SUCCESS };
    eprintln!("ferrymq: {error}");
    match error {
        Error::Config(_) | Error::LogFilter(_) | Error::DevCluster(dev_cluster::Error::Config(_)) => 2.into(),
        _ => ExitCode::FAILURE,
    }
}

fn run(command: Command) -> Result<(), Error> {
    match command {
        Command::Check { config: file } => {
            let config = Config::load(&file)?;
            let mode =
                config.raft.map_or("standalone".to_owned(), |raft| format!("one of {}", raft.peers.len()));
            println!(
                "{} is valid: broker {:?}, node {:?}, {mode}",
                file.display(),
                config.broker.broker_name,
                config.node
            );
            Ok(())
        }
        Command::Serve { config, supervised } => {
            let config = config.as_deref().map(Config::load).transpose()?.unwrap_or_default();
            start_logging()?;
            block_on(async {
                signals::survive_hangup()?;
                Ok(serve::run(config, signals::stop_request(supervised)?).await?)
            })
        }
        Command::DevCluster { nodes, dir } => block_on(async {
            Ok(dev_cluster::run(nodes.map(usize::from), &dir, signals::stop_request(false)?).await?)
        }),
    }
}

fn block_on(work: impl Future<Output = Result<(), Error>>) -> Result<(), Error> {
    let runtime = tokio::runtime::Runtime::new()?;
    let result = runtime.block_on(work);
    // A name lookup or a failed disk may hold a thread for good.
    runtime.shutdown_background();
    result
}

fn start_logging() -> Result<(), Error> {
    let wanted = std::env::var("FERRYMQ_LOG").unwrap_or_default();
    tracing_subscriber::fmt()
        .with_env_filter(EnvFilter::builder().parse(format!("info,openraft=off,{wanted}"))?)
        .with_writer(io::stderr)
        .with_ansi(io::stderr().is_terminal())
        // Reporting that standard error has closed would panic.
        .log_internal_errors(false)
        .init();
    Ok(())
}
