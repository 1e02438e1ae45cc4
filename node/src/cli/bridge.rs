//! The commands that operate bridges.

use serde_json::{Value, json};

use super::Failure;
use super::consent::{Consent, Why};
use super::output::{Format, cell, items, table};
use super::remote::{Method, Remote, segment};

#[derive(clap::Subcommand)]
pub enum Command {
    /// Look at and operate the bridges to other brokers.
    Bridge {
        #[command(subcommand)]
        action: Action,
        #[command(flatten)]
        remote: Remote,
        #[command(flatten)]
        format: Format,
    },
}

#[derive(clap::Subcommand)]
pub enum Action {
    /// List every link, whichever end dials, with its counts and the reason if it is not up.
    List,
    /// End the bridge's links and refuse new ones. This outlasts failover and restarts.
    Pause {
        name: String,
        #[command(flatten)]
        why: Why,
    },
    /// Allow a paused bridge again.
    Resume {
        name: String,
        #[command(flatten)]
        why: Why,
    },
    /// Settle the messages in doubt with a peer that will not return.
    #[command(group = clap::ArgGroup::new("verdict").required(true))]
    Resolve {
        name: String,
        /// The name of the broker that is gone.
        #[arg(long)]
        peer: String,
        /// Drop them here. Any that the peer did not get are lost.
        #[arg(long, group = "verdict")]
        delivered: bool,
        /// Free them for other consumers. Any that the peer did get now exist twice.
        #[arg(long, group = "verdict")]
        not_delivered: bool,
        #[command(flatten)]
        consent: Consent,
    },
}

impl Command {
    pub fn run(self) -> Result<(), Failure> {
        let Self::Bridge { action, remote, format } = self;
        let order = |name: &str, verb: &str, why: &Why, body: Value| {
            remote.send(
                Method::POST,
                &why.add_to(&format!("/api/v1/bridges/{}/{verb}", segment(name))),
                &body,
            )
        };
        let answer = match action {
            Action::List => remote.get("/api/v1/bridges"),
            Action::Pause { name, why } => order(&name, "pause", &why, Value::Null),
            Action::Resume { name, why } => order(&name, "resume", &why, Value::Null),
            Action::Resolve { name, peer, delivered, consent, .. } => {
                let risk = if delivered {
                    "Any that it did not get are lost. Drop"
                } else {
                    "Any that it did get will exist twice. Free"
                };
                let why = consent.ask(|| Ok(format!("{risk} the messages in doubt with {peer:?}?")))?;
                order(&name, "resolve", why, json!({ "peer": peer, "delivered": delivered }))
            }
        };
        format.show(&answer?, links)
    }
}

fn links(links: &Value) -> String {
    let headings =
        ["BRIDGE", "PEER", "DIALS", "STATE", "INTEREST", "FORWARDED", "RECEIVED", "IN DOUBT", "DUPLICATES"];
    let keys = [
        "name",
        "peer",
        "dials",
        "state",
        "interest",
        "forwarded",
        "received",
        "in_doubt",
        "duplicates_dropped",
    ];
    let row = |link: &Value| {
        keys.map(|key| link[key].as_array().map_or(link[key].clone(), |list| list.len().into()))
    };
    let reasons = items(links).filter(|link| link["error"].is_string()).map(|link| {
        let peer = link["peer"].is_string().then(|| format!(" with {}", cell(&link["peer"])));
        format!("\n{}{}: {}", cell(&link["name"]), peer.unwrap_or_default(), cell(&link["error"]))
    });
    table(headings, items(links).map(row)) + &reasons.collect::<String>()
}
