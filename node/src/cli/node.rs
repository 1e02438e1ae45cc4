//! The commands that run nodes.

use std::io::{self, IsTerminal};
use std::path::PathBuf;

use tracing_subscriber::EnvFilter;

use super::{Failure, block_on, output, with_runtime};
use crate::config::{Config, read_password};
use crate::{dev_cluster, serve, signals};

#[derive(clap::Subcommand)]
pub enum Command {
    /// Run a node until SIGTERM or Ctrl-C.
    Serve {
        /// Without one: standalone, in ./data, on 127.0.0.1.
        #[arg(long, short, value_name = "FILE")]
        config: Option<PathBuf>,
        /// Also stop when standard input closes, so that the node cannot outlive the program that started it.
        #[arg(long)]
        supervised: bool,
        /// How to write the log on standard error.
        #[arg(long, value_enum, default_value_t, value_name = "FORMAT")]
        log_format: LogFormat,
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
    /// Read a password from standard input, and print a password_hash for it.
    HashPassword,
}

#[derive(Clone, Copy, Default, PartialEq, Eq, clap::ValueEnum)]
pub enum LogFormat {
    #[default]
    Text,
    /// One object a line.
    Json,
}

impl Command {
    pub fn run(self) -> Result<(), Failure> {
        match self {
            Self::Check { config: file } => {
                let Config { broker, node, ha, tls, .. } = Config::load(&file)?;
                tls.expiry_notices().try_for_each(output::say)?;
                let (file, broker, mode) = (file.display(), broker.broker_name, ha.summary());
                output::say(format!("{file} is valid: broker {broker:?}, node {node:?}, {mode}"))
            }
            Self::HashPassword if io::stdin().is_terminal() => Err(Failure::mistake(
                "pipe the password in, so that it is not shown: read -rs P && echo \"$P\" | ferrymq hash-password",
            )),
            Self::HashPassword => output::say(read_password(io::stdin()).map_err(Failure::mistake)?.hash()),
            Self::Serve { config, supervised, log_format } => {
                start_logging(log_format)?;
                match serve(config, supervised) {
                    Err(Failure { exit, text }) if log_format == LogFormat::Json => {
                        tracing::error!(exit_status = exit as u8, "{text}");
                        Err(Failure { exit, text: String::new() })
                    }
                    outcome => outcome,
                }
            }
            Self::DevCluster { nodes, dir } => block_on(async {
                match dev_cluster::run(nodes.map(usize::from), &dir, signals::stop_request(false)?).await {
                    Err(dev_cluster::Error::Config(error)) => Err(error.into()),
                    outcome => Ok(outcome?),
                }
            }),
        }
    }
}

fn serve(config: Option<PathBuf>, supervised: bool) -> Result<(), Failure> {
    let config = config.as_deref().map(Config::load).transpose()?.unwrap_or_default();
    abort_on_panic();
    with_runtime("log", 1, |log| {
        block_on(async {
            Ok(serve::run(config, log.handle(), signals::hangups()?, signals::stop_request(supervised)?)
                .await?)
        })
    })
}

/// A broken invariant in any task stops the node, so that its peers or a restart take over.
fn abort_on_panic() {
    let report = std::panic::take_hook();
    std::panic::set_hook(Box::new(move |panic| {
        report(panic);
        std::process::abort();
    }));
}

pub(super) fn start_logging(format: LogFormat) -> Result<(), Failure> {
    let wanted = std::env::var("FERRYMQ_LOG").unwrap_or_default();
    let filter = EnvFilter::builder().parse(format!("info,openraft=off,tokio_postgres=info,{wanted}")).map_err(|error| {
        Failure::mistake(format!(
            "FERRYMQ_LOG: {error}; write a level such as \"debug\", or pairs such as \"ferrymq_cluster=debug\""
        ))
    })?;
    let logger = tracing_subscriber::fmt()
        .with_env_filter(filter)
        .with_writer(io::stderr)
        // Reporting that standard error has closed would panic.
        .log_internal_errors(false);
    match format {
        LogFormat::Text => logger.with_ansi(io::stderr().is_terminal()).init(),
        LogFormat::Json => logger.json().flatten_event(true).with_span_list(false).init(),
    }
    Ok(())
}
