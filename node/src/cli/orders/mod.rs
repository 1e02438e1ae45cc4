//! The commands that act on a running broker, and those that show its messages.

mod audit;
mod backlog;
mod messages;
mod selection;
mod send;
mod sweep;
mod transfer;

use serde_json::{Value, json};

pub use self::backlog::{QueueOrder, SubscriptionOrder};
use self::messages::Paging;
use self::selection::{Filter, Target};
use self::sweep::{Choice, Manner};
use super::Failure;
use super::consent::Consent;
use super::output::{Format, cell, items, table};
use super::remote::{Method, Remote, segment};
use super::views::Call;

const DEFAULT_DLQ: &str = "ActiveMQ.DLQ";

#[derive(clap::Subcommand)]
pub enum Command {
    /// Find, read and send messages.
    Message(Call<MessageOrder>),
    /// Sort out dead letters, and replay them to where they died.
    Dlq(Call<DlqOrder>),
    /// List and cancel scheduled messages.
    Schedule(Call<ScheduleOrder>),
    /// List prepared XA transactions, and end one by hand.
    Tx(Call<TxOrder>),
    /// Show who did what, when and why.
    Audit(Box<audit::Command>),
}

#[derive(clap::Subcommand)]
pub enum MessageOrder {
    /// Look through the whole broker, and say where each match is and who has it. Exits with 4 if there is none.
    Find {
        /// A message id. Or use the options below.
        #[arg(value_name = "ID", conflicts_with = "id")]
        wanted: Option<String>,
        #[command(flatten)]
        filter: Filter,
        #[command(flatten)]
        paging: Paging,
    },
    /// Show one message in full.
    Show {
        /// As browse and find give it.
        key: String,
        /// Write only the whole body, as it is, to standard output.
        #[arg(long, conflicts_with = "json")]
        body: bool,
    },
    /// Send a message to a queue or a topic.
    Send(send::NewMessage),
}

#[derive(clap::Subcommand)]
pub enum DlqOrder {
    /// Count dead letters by where and why they died.
    List {
        /// Any queue, such as one behind a dead-letter exchange [default: all that a policy has filled].
        queue: Option<String>,
        #[command(flatten)]
        filter: Filter,
    },
    /// List dead letters, each with its origin and cause.
    Browse {
        #[arg(default_value = DEFAULT_DLQ)]
        queue: String,
        #[command(flatten)]
        filter: Filter,
        #[command(flatten)]
        paging: Paging,
    },
    /// Return dead letters, each to the one queue or durable subscription that it died in.
    Replay {
        #[arg(default_value = DEFAULT_DLQ)]
        queue: String,
        #[command(flatten)]
        choice: Choice,
    },
    /// Delete some dead letters. `queue purge` deletes all.
    Remove {
        #[arg(default_value = DEFAULT_DLQ)]
        queue: String,
        #[command(flatten)]
        choice: Choice,
    },
}

#[derive(clap::Subcommand)]
pub enum ScheduleOrder {
    /// List scheduled messages, by when they are due.
    List {
        #[command(flatten)]
        filter: Filter,
        #[command(flatten)]
        paging: Paging,
    },
    /// Cancel schedules, with all their repeats.
    Cancel {
        /// The id of a scheduled message. Or use the options below.
        #[arg(value_name = "ID", conflicts_with = "id")]
        wanted: Option<String>,
        #[command(flatten)]
        filter: Filter,
        /// Only the schedule with this key. May be repeated.
        #[arg(long = "key", value_name = "KEY")]
        keys: Vec<String>,
        /// Every schedule.
        #[arg(long)]
        all: bool,
        #[command(flatten)]
        manner: Manner,
    },
}

#[derive(clap::Subcommand)]
pub enum TxOrder {
    /// List the transactions that wait for their transaction manager.
    List,
    /// Commit one. Do so only if its other branches have committed.
    Commit {
        id: u64,
        #[command(flatten)]
        consent: Consent,
    },
    /// Roll one back. Do so only if none of its other branches has committed.
    Rollback {
        id: u64,
        #[command(flatten)]
        consent: Consent,
    },
}

#[derive(clap::Subcommand)]
pub enum ConnectionOrder {
    /// Close a connection. What it has not acknowledged is delivered again, and its client may reconnect.
    Drop {
        id: String,
        #[command(flatten)]
        consent: Consent,
    },
}

/// Gives an order that takes one step and has no body.
fn order(remote: &Remote, format: &Format, method: Method, path: &str) -> Result<(), Failure> {
    format.show(&remote.send(method, path, &Value::Null)?, audit::sentence)
}

impl Command {
    pub fn run(self) -> Result<(), Failure> {
        match self {
            Self::Message(Call { action, remote, format }) => action.run(&remote, &format),
            Self::Dlq(Call { action, remote, format }) => action.run(&remote, &format),
            Self::Schedule(Call { action, remote, format }) => action.run(&remote, &format),
            Self::Tx(Call { action, remote, format }) => action.run(&remote, &format),
            Self::Audit(command) => command.run(),
        }
    }
}

impl MessageOrder {
    fn run(self, remote: &Remote, format: &Format) -> Result<(), Failure> {
        match self {
            Self::Find { wanted, filter, paging } => {
                messages::find(remote, format, filter.or_id(wanted), paging)
            }
            Self::Show { key, body } => messages::show(remote, format, &key, body),
            Self::Send(message) => message.send(remote, format),
        }
    }
}

impl DlqOrder {
    fn run(self, remote: &Remote, format: &Format) -> Result<(), Failure> {
        match self {
            Self::List { queue, filter } => {
                let query =
                    selection::query(filter.fields().into_iter().chain(queue.map(|name| ("queue", name))));
                format.show(&remote.get(&format!("/api/v1/dead-letters?{query}"))?, messages::groups)
            }
            Self::Browse { queue, filter, paging } => {
                let fields = [Target::Queue(queue).fields(), filter.fields()].concat();
                format.show(&paging.fetch(remote, "messages", fields)?, messages::dead_letters)
            }
            Self::Replay { queue, choice } => choice.replay(remote, format, &Target::Queue(queue)),
            Self::Remove { queue, choice } => choice.remove(remote, format, &Target::Queue(queue)),
        }
    }
}

impl ScheduleOrder {
    fn run(self, remote: &Remote, format: &Format) -> Result<(), Failure> {
        match self {
            Self::List { filter, paging } => {
                format.show(&paging.fetch(remote, "schedules", filter.fields())?, messages::schedules)
            }
            Self::Cancel { wanted, filter, keys, all, manner } => {
                let mut body = selection::object(filter.or_id(wanted).fields());
                (body["all"], body["keys"]) = (json!(all), json!((!keys.is_empty()).then_some(keys)));
                manner.run(remote, format, "/api/v1/schedules/cancel", body, |count| {
                    format!("Cancel {count} schedules")
                })
            }
        }
    }
}

impl TxOrder {
    fn run(self, remote: &Remote, format: &Format) -> Result<(), Failure> {
        const ALL: &str = "/api/v1/transactions";
        let (id, consent, route, verb) = match self {
            Self::List => return format.show(&remote.get(ALL)?, transactions),
            Self::Commit { id, consent } => (id, consent, "commit", "Commit"),
            Self::Rollback { id, consent } => (id, consent, "rollback", "Roll back"),
        };
        let why = consent.ask(|| {
            Ok(format!("If its transaction manager has decided otherwise, the data will disagree. {verb} transaction {id}?"))
        })?;
        order(remote, format, Method::POST, &why.add_to(&format!("{ALL}/{id}/{route}")))
    }
}

fn transactions(list: &Value) -> String {
    let row = |one: &Value| {
        let xid = ["format", "global", "branch"].map(|key| cell(&one["xid"][key])).join(":");
        let destinations = Vec::from_iter(items(&one["destinations"]).map(cell)).join(" ");
        let [id, user, sends, settlements] =
            ["id", "user", "sends", "settlements"].map(|key| one[key].clone());
        [id, audit::time(&one["prepared_ms"]), user, sends, settlements, json!(xid), json!(destinations)]
    };
    table(["ID", "PREPARED", "USER", "SENT", "CONSUMED", "XID", "DESTINATIONS"], items(list).map(row))
}

impl ConnectionOrder {
    pub fn run(self, remote: &Remote, format: &Format) -> Result<(), Failure> {
        let Self::Drop { id, consent } = self;
        let path = format!("/api/v1/connections/{}", segment(&id));
        let why = consent.ask(|| {
            let found = remote.get(&path)?;
            let [address, unacked] = ["address", "unacked"].map(|key| cell(&found[key]));
            Ok(format!("Drop the connection from {address}, which holds {unacked} messages?"))
        })?;
        order(remote, format, Method::DELETE, &why.add_to(&path))
    }
}
