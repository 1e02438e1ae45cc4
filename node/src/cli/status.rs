//! The commands that look at a running broker.

use std::time::Duration;

use bytesize::ByteSize;
use serde_json::{Value, json};

use super::Failure;
use super::output::{Format, fields, items, table};
use super::remote::Remote;

#[derive(clap::Subcommand)]
pub enum Command {
    /// Show what a node is, and who is master. Exits with 3 if there is none.
    Status {
        #[command(flatten)]
        remote: Remote,
        #[command(flatten)]
        format: Format,
    },
    /// Look at queues.
    Queue {
        #[command(subcommand)]
        action: QueueAction,
        #[command(flatten)]
        remote: Remote,
        #[command(flatten)]
        format: Format,
    },
}

#[derive(clap::Subcommand)]
pub enum QueueAction {
    /// List every queue with its counts.
    List,
}

impl Command {
    pub fn run(self) -> Result<(), Failure> {
        match self {
            Self::Status { remote, format } => {
                let answer = remote.get("/api/v1/status")?;
                format.show(&answer, status)?;
                match answer["master"] {
                    Value::Null => Err(Failure {
                        exit: super::Exit::Unavailable,
                        text: "this node knows of no master; its log says what it is waiting for".to_owned(),
                    }),
                    _ => Ok(()),
                }
            }
            Self::Queue { action: QueueAction::List, remote, format } => {
                format.show(&remote.get("/api/v1/queues")?, queues)
            }
        }
    }
}

fn status(status: &Value) -> String {
    let keys = ["broker", "node", "mode", "role", "master", "epoch", "connections", "version", "pid"];
    let lines = keys.map(|key| (key, status[key].clone()));
    let names =
        Vec::from_iter(items(&status["raft"]["members"]).filter_map(|member| member["name"].as_str()));
    let members = (!names.is_empty()).then(|| ("members", json!(names.join(", "))));
    fields(lines.into_iter().chain([("uptime", age(&status["uptime_ms"]))]).chain(members))
}

fn queues(queues: &Value) -> String {
    let row = |queue: &Value| {
        let [name, ready, in_flight, consumers, enqueued, dequeued] =
            ["name", "ready", "in_flight", "consumers", "enqueued", "dequeued"].map(|key| queue[key].clone());
        let size = json!(queue["bytes"].as_u64().map(|bytes| ByteSize(bytes).to_string()));
        [name, ready, in_flight, consumers, enqueued, dequeued, size, age(&queue["oldest_age_ms"])]
    };
    let headings = ["QUEUE", "READY", "IN FLIGHT", "CONSUMERS", "ENQUEUED", "DEQUEUED", "SIZE", "OLDEST"];
    table(headings, items(queues).map(row))
}

fn age(millis: &Value) -> Value {
    json!(
        millis
            .as_u64()
            .map(|millis| humantime::format_duration(Duration::from_secs(millis / 1000)).to_string())
    )
}
