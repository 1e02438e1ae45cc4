//! The command line. Each module holds some commands; `remote` and `output` are what they share.

mod bridge;
mod certs;
mod cluster;
mod consent;
mod credentials;
mod init;
mod levels;
mod migrate;
mod node;
mod orders;
mod output;
mod pages;
mod remote;
mod status;
mod storage;
mod traffic;
mod trust;
mod views;

use std::error::Error;
use std::process::ExitCode;

use clap::{CommandFactory, Parser};
use tokio::runtime::{Builder, Runtime};
use ureq::http::StatusCode;

/// A highly available message broker for ActiveMQ Classic clients.
#[derive(Parser)]
#[command(name = "ferrymq", version)]
enum Command {
    #[command(flatten)]
    Node(node::Command),
    #[command(flatten)]
    Traffic(Box<traffic::Command>),
    #[command(flatten)]
    Status(status::Command),
    #[command(flatten)]
    Views(Box<views::Command>),
    #[command(flatten)]
    Orders(Box<orders::Command>),
    /// List or change the nodes of a Raft broker, or raise the format level of any broker.
    Cluster(cluster::Command),
    #[command(flatten)]
    Bridge(bridge::Command),
    #[command(flatten)]
    Storage(storage::Command),
    /// Write the configuration, certificates and first password for the nodes of a new broker.
    Init(init::Command),
    /// Move in from ActiveMQ Classic.
    Migrate(Box<migrate::Command>),
    /// Make a CA, and certificates for nodes and clients.
    Certs(certs::Command),
    /// Print a script that makes a shell complete these commands.
    Completions { shell: clap_complete::Shell },
}

/// Runs the command line.
pub fn main() -> ExitCode {
    let outcome = match Command::parse() {
        Command::Node(command) => command.run(),
        Command::Traffic(command) => command.run(),
        Command::Status(command) => command.run(),
        Command::Views(command) => command.run(),
        Command::Orders(command) => command.run(),
        Command::Cluster(command) => command.run(),
        Command::Bridge(command) => command.run(),
        Command::Storage(command) => command.run(),
        Command::Init(command) => command.run(),
        Command::Migrate(command) => command.run(),
        Command::Certs(command) => command.run(),
        Command::Completions { shell } => completions(shell),
    };
    let Err(Failure { exit, text }) = outcome else { return ExitCode::SUCCESS };
    if !text.is_empty() {
        output::remark(format_args!(
            "ferrymq: {}",
            Vec::from_iter(text.lines().map(output::plain)).join("\n")
        ));
    }
    ExitCode::from(exit as u8)
}

fn completions(shell: clap_complete::Shell) -> Result<(), Failure> {
    let mut script = Vec::new();
    clap_complete::generate(shell, &mut Command::command(), "ferrymq", &mut script);
    output::say(String::from_utf8_lossy(&script).trim_end())
}

#[derive(Clone, Copy, Debug)]
enum Exit {
    Failed = 1,
    /// In the arguments or the configuration.
    Mistake = 2,
    /// The node cannot be reached or has no master, so the same command may work later.
    Unavailable = 3,
    /// What the command names does not exist.
    NotFound = 4,
}

/// Why a command ends badly. Any error converts to one.
#[derive(Debug)]
pub struct Failure {
    exit: Exit,
    /// Empty if it has been said already.
    text: String,
}

impl Failure {
    fn new(text: impl ToString) -> Self {
        Self { exit: Exit::Failed, text: text.to_string() }
    }

    fn mistake(text: impl ToString) -> Self {
        Self { exit: Exit::Mistake, text: text.to_string() }
    }
}

impl<E: Error + 'static> From<E> for Failure {
    fn from(error: E) -> Self {
        let any: &dyn Error = &error;
        if any.is::<crate::config::Error>()
            || any.is::<trust::Error>()
            || matches!(any.downcast_ref(), Some(remote::Error::Trust(_)))
        {
            Self::mistake(error)
        } else if any.downcast_ref().is_some_and(remote::Error::may_pass)
            || any.downcast_ref().is_some_and(traffic::is_unreachable)
        {
            Self { exit: Exit::Unavailable, text: error.to_string() }
        } else if let Some(remote::Error::Refused { status, .. }) = any.downcast_ref() {
            let exit = match *status {
                StatusCode::BAD_REQUEST => Exit::Mistake,
                StatusCode::NOT_FOUND => Exit::NotFound,
                _ => Exit::Failed,
            };
            Self { exit, text: error.to_string() }
        } else {
            Self::new(error)
        }
    }
}

fn block_on<T>(work: impl Future<Output = Result<T, Failure>>) -> Result<T, Failure> {
    // One core is left to the log and the kernel. A worker too many only wakes the others.
    let workers = std::thread::available_parallelism().map_or(1, |cores| (cores.get() - 1).max(1));
    with_runtime("worker", workers, |runtime| runtime.block_on(work))
}

fn with_runtime<T>(
    name: &str,
    workers: usize,
    work: impl FnOnce(&Runtime) -> Result<T, Failure>,
) -> Result<T, Failure> {
    let runtime = Builder::new_multi_thread().thread_name(name).worker_threads(workers).enable_all().build();
    let runtime = runtime.map_err(|error| Failure::new(format!("cannot set up threads: {error}")))?;
    let result = work(&runtime);
    // A name lookup or a failed disk may hold a thread for good.
    runtime.shutdown_background();
    result
}
