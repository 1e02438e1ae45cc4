//! The commands that ask a node what it is, and whether it is ready.

use std::thread::sleep;
use std::time::{Duration, Instant};

use serde_json::{Value, json};

use super::Failure;
use super::levels::known_levels;
use super::output::{Format, fields, items, plain, say};
use super::pages::age;
use super::remote::Remote;

const READY_PAUSE: Duration = Duration::from_millis(100);

#[derive(clap::Subcommand)]
pub enum Command {
    /// Show what a node is, and who is master. Exits with 3 if there is none.
    Status {
        #[command(flatten)]
        remote: Remote,
        #[command(flatten)]
        format: Format,
    },
    /// Exit with 0 if a client that connects to a node will be served, or else with 3. Needs no login.
    Ready {
        /// The node must also be a caught-up voter, as before the next one is restarted.
        #[arg(long)]
        voter: bool,
        /// Keep asking for this long, such as 30s or 5m.
        #[arg(long, value_name = "DURATION", default_value = "0s", value_parser = humantime::parse_duration)]
        wait: Duration,
        #[command(flatten)]
        remote: Remote,
    },
}

impl Command {
    pub fn run(self) -> Result<(), Failure> {
        match self {
            Self::Ready { voter, wait, remote } => {
                let began = Instant::now();
                loop {
                    match remote.probe(if voter { "/readyz?voter" } else { "/readyz" }) {
                        Err(error) if error.may_pass() && began.elapsed() < wait => sleep(READY_PAUSE),
                        answer => return say(plain(&answer?)),
                    }
                }
            }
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
    let levels = status.get("format").into_iter().flat_map(|format| {
        [("level", format["level"].clone()), ("node levels", json!(known_levels(&format["members"])))]
    });
    fields(lines.into_iter().chain([("uptime", age(&status["uptime_ms"]))]).chain(members).chain(levels))
}
