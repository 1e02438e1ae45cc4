//! Long actions: counted first, asked about, and followed to their end.

use std::num::{NonZeroU32, NonZeroU64};

use serde_json::{Value, json};

use super::audit;
use super::selection::{Filter, Target, object};
use crate::cli::Failure;
use crate::cli::consent::Consent;
use crate::cli::output::{Format, cell};
use crate::cli::remote::{Method, Remote};

#[derive(clap::Args)]
pub struct Manner {
    /// Only count, and change nothing.
    #[arg(long)]
    dry_run: bool,
    /// Do not wait for the end. `ferrymq audit` shows how far it has got.
    #[arg(long, conflicts_with = "dry_run")]
    no_wait: bool,
    #[command(flatten)]
    consent: Consent,
}

#[derive(clap::Args)]
pub struct Choice {
    #[command(flatten)]
    filter: Filter,
    /// Only the message with this key. May be repeated.
    #[arg(long = "key", value_name = "KEY")]
    keys: Vec<String>,
    /// At most this many messages, in the order of delivery.
    #[arg(long, value_name = "N")]
    limit: Option<NonZeroU64>,
    /// At most this many messages a second.
    #[arg(long, value_name = "N")]
    rate: Option<NonZeroU32>,
    #[command(flatten)]
    manner: Manner,
}

impl Manner {
    /// `deed` says what would be done to so many messages. A null `body` is for a route that takes none.
    pub fn run(
        self,
        remote: &Remote,
        format: &Format,
        path: &str,
        body: Value,
        deed: impl Fn(String) -> String,
    ) -> Result<(), Failure> {
        let rehearse = || match body.clone() {
            Value::Null => remote.wait_for(&format!("{path}?dry_run=true"), &body),
            mut body => {
                body["dry_run"] = json!(true);
                remote.wait_for(path, &body)
            }
        };
        let plan = |counted: &Value| deed(cell(&counted["count"])) + &audit::skips(counted, "skipping");
        if self.dry_run {
            return format.show(&rehearse()?, |counted| format!("Dry run: {}.", plan(counted)));
        }
        let why = self.consent.ask(|| Ok(format!("{}?", plan(&rehearse()?))))?;
        let begun = remote.send(Method::POST, &why.add_to(path), &body)?;
        if self.no_wait { format.show(&begun, audit::sentence) } else { audit::follow(remote, format, begun) }
    }
}

impl Choice {
    fn into_parts(self, from: &Target) -> (Manner, Value) {
        let mut body = object([from.fields(), self.filter.fields()].concat());
        (body["limit"], body["rate"]) = (json!(self.limit), json!(self.rate));
        body["keys"] = json!((!self.keys.is_empty()).then_some(self.keys));
        (self.manner, body)
    }

    pub fn remove(self, remote: &Remote, format: &Format, from: &Target) -> Result<(), Failure> {
        let (manner, body) = self.into_parts(from);
        manner.run(remote, format, "/api/v1/messages/delete", body, |count| {
            format!("Delete {count} messages of {from}")
        })
    }

    pub fn shift(self, remote: &Remote, format: &Format, from: &Target, to: &str) -> Result<(), Failure> {
        let (manner, mut body) = self.into_parts(from);
        body["to"] = json!(to);
        let deed = |count| format!("Move {count} messages from {from} to {to:?}");
        manner.run(remote, format, "/api/v1/messages/move", body, deed)
    }

    pub fn replay(self, remote: &Remote, format: &Format, from: &Target) -> Result<(), Failure> {
        let (manner, body) = self.into_parts(from);
        manner.run(remote, format, "/api/v1/messages/replay", body, |count| {
            format!("Replay {count} messages of {from}")
        })
    }
}
