//! The command that asks a node what it is.

use serde_json::{Value, json};

use super::Failure;
use super::output::{Format, fields, items};
use super::pages::age;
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
