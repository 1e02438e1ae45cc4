//! The commands that back up, restore and examine a store.

mod backup;
mod survey;

use std::io::{self, Write};
use std::ops::Range;
use std::path::PathBuf;
use std::time::SystemTime;

use ferrymq_core::Checkpoint;
use ferrymq_log::StateView;
use indicatif::{ProgressBar, ProgressFinish, ProgressStyle};
use serde_json::{Value, json};
use tokio_util::sync::CancellationToken;

use super::consent::Why;
use super::output::{Format, items, table};
use super::remote::Remote;
use super::{Failure, block_on};
use crate::signals;

const SEED_ADVICE: &str = "Start one node on it: standalone, or of a Raft group whose other nodes start empty. \
                           Bridges begin paused.";

#[derive(clap::Subcommand)]
pub enum Command {
    /// Write a consistent, checksummed backup of a running broker, and print its manifest.
    Backup {
        /// A file that does not exist yet.
        file: PathBuf,
        #[command(flatten)]
        why: Why,
        #[command(flatten)]
        remote: Remote,
        #[command(flatten)]
        format: Format,
    },
    /// Verify a backup, write it into an empty data directory, and print its manifest.
    Restore {
        file: PathBuf,
        #[arg(long, value_name = "DIR", required_unless_present = "check")]
        data_dir: Option<PathBuf>,
        /// Only verify the backup and print its manifest.
        #[arg(long, conflicts_with = "data_dir")]
        check: bool,
        #[command(flatten)]
        format: Format,
    },
    /// Examine the data directory of a node that is not running. It is never changed.
    #[command(subcommand)]
    Store(Store),
}

#[derive(clap::Subcommand)]
pub enum Store {
    /// Read every checksum. Exits with 1 if anything is damaged.
    Verify(Offline),
    /// Show whose directory it is, its files, and what they hold.
    Inspect(Offline),
    /// Write everything that is readable into a new data directory, and list what is not.
    Salvage {
        #[command(flatten)]
        offline: Offline,
        /// An empty or new directory [default: the data directory's name with ".salvaged"].
        #[arg(long, value_name = "DIR")]
        into: Option<PathBuf>,
    },
}

#[derive(clap::Args)]
pub struct Offline {
    #[arg(long, value_name = "DIR")]
    data_dir: PathBuf,
    #[command(flatten)]
    format: Format,
}

impl Command {
    pub fn run(self) -> Result<(), Failure> {
        match self {
            Self::Backup { file, why, remote, format } => {
                stoppable(move |stop| backup::take(&remote, &file, &why, &format, stop))
            }
            Self::Restore { file, data_dir, format, .. } => {
                stoppable(move |stop| backup::restore(&file, data_dir.as_deref(), &format, &stop))
            }
            Self::Store(Store::Verify(offline)) => survey::verify(&offline),
            Self::Store(Store::Inspect(offline)) => survey::inspect(&offline),
            Self::Store(Store::Salvage { offline, into }) => survey::salvage(offline, into),
        }
    }
}

/// Runs work that has something to clear away if it is interrupted.
pub(super) fn stoppable<T: Send + 'static>(
    work: impl FnOnce(CancellationToken) -> Result<T, Failure> + Send + 'static,
) -> Result<T, Failure> {
    block_on(async {
        let stop = signals::stop_request(false)?;
        tokio::task::spawn_blocking(|| work(stop)).await?
    })
}

fn go_on(stop: &CancellationToken) -> Result<(), Failure> {
    if stop.is_cancelled() { Err(Failure::new("interrupted; nothing was written")) } else { Ok(()) }
}

/// Drawn on standard error, if that is a terminal.
pub(super) fn progress_bar(doing: &'static str, bytes: u64) -> ProgressBar {
    let style = ProgressStyle::with_template("{msg} {wide_bar} {bytes}/{total_bytes}, {eta} left");
    let bar = ProgressBar::new(bytes).with_style(style.expect("the template is valid"));
    bar.with_message(doing).with_finish(ProgressFinish::AndClear)
}

struct State(Checkpoint);

impl StateView for State {
    fn write_to(&self, out: &mut dyn Write) -> io::Result<()> {
        self.0.write_to(out)
    }

    fn live_bodies(&self) -> Vec<Range<u64>> {
        self.0.live_bodies()
    }
}

fn time(at: SystemTime) -> String {
    humantime::format_rfc3339_seconds(at).to_string()
}

/// What [`crate::inventory::describe`] gave, for people.
fn counts(counts: &Value) -> String {
    let row = |kind: &str, name, count: &Value, of: &Value| {
        [json!(kind), name, count.clone(), of["dead_letters"].clone(), of["bytes"].clone()]
    };
    let queues =
        items(&counts["queues"]).map(|queue| row("queue", queue["name"].clone(), &queue["messages"], queue));
    let subscriptions = items(&counts["subscriptions"]).map(|durable| {
        let [client, name, topic] =
            ["client_id", "name", "topic"].map(|key| durable[key].as_str().unwrap_or_default());
        row("subscription", json!(format!("{client}:{name} on {topic}")), &durable["messages"], durable)
    });
    let others = [("schedules", "schedules"), ("prepared transactions", "prepared_transactions")]
        .map(|(kind, key)| row(kind, Value::Null, &counts[key]["count"], &counts[key]));
    table(["KIND", "NAME", "COUNT", "DEAD LETTERS", "BYTES"], queues.chain(subscriptions).chain(others))
}
