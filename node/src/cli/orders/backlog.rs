//! The orders for a queue or a durable subscription.

use std::path::PathBuf;

use serde_json::Value;

use super::messages::{self, Paging};
use super::selection::{Filter, QueueName, SubscriptionName, Target};
use super::send::NewMessage;
use super::sweep::{Choice, Manner};
use super::{order, transfer};
use crate::cli::Failure;
use crate::cli::consent::{Consent, Why};
use crate::cli::output::{Format, cell};
use crate::cli::remote::{Method, Remote};

#[derive(clap::Subcommand)]
pub enum QueueOrder {
    #[command(flatten)]
    Common(Common<QueueName>),
    /// Send a message.
    Send(NewMessage),
    /// Create a queue, unless it exists.
    Create {
        #[command(flatten)]
        name: QueueName,
        #[command(flatten)]
        why: Why,
    },
    /// Delete a queue with all its messages.
    Delete {
        #[command(flatten)]
        name: QueueName,
        #[command(flatten)]
        consent: Consent,
    },
}

#[derive(clap::Subcommand)]
pub enum SubscriptionOrder {
    #[command(flatten)]
    Common(Common<SubscriptionName>),
    /// Delete a durable subscription with all its messages.
    Drop {
        #[command(flatten)]
        name: SubscriptionName,
        #[command(flatten)]
        consent: Consent,
    },
}

#[derive(clap::Subcommand)]
pub enum Common<Name: clap::Args> {
    /// List messages in the order of delivery, without taking them.
    Browse {
        #[command(flatten)]
        name: Name,
        #[command(flatten)]
        filter: Filter,
        #[command(flatten)]
        paging: Paging,
    },
    /// Move ready messages to the end of another queue.
    Move {
        #[command(flatten)]
        name: Name,
        /// The queue, which is created if need be.
        #[arg(long, value_name = "QUEUE")]
        to: String,
        #[command(flatten)]
        choice: Choice,
    },
    /// Delete some of the ready messages.
    Remove {
        #[command(flatten)]
        name: Name,
        #[command(flatten)]
        choice: Choice,
    },
    /// Delete all the ready messages.
    Purge {
        #[command(flatten)]
        name: Name,
        #[command(flatten)]
        manner: Manner,
    },
    /// Stop deliveries, and go on taking messages. This outlasts failover and restarts.
    Pause {
        #[command(flatten)]
        name: Name,
        #[command(flatten)]
        why: Why,
    },
    /// Deliver again.
    Resume {
        #[command(flatten)]
        name: Name,
        #[command(flatten)]
        why: Why,
    },
    /// Copy messages to a file, with nothing lost of any protocol.
    Export {
        #[command(flatten)]
        name: Name,
        /// A file that does not exist yet.
        file: PathBuf,
        #[command(flatten)]
        filter: Filter,
        #[command(flatten)]
        why: Why,
    },
    /// Check the file of an export, and add its messages.
    Import {
        #[command(flatten)]
        name: Name,
        file: PathBuf,
        /// Finish the import that failed under this key, adding only what is missing.
        #[arg(long, value_name = "KEY")]
        resume: Option<String>,
        #[command(flatten)]
        why: Why,
    },
}

fn delete(remote: &Remote, format: &Format, target: Target, consent: &Consent) -> Result<(), Failure> {
    let why = consent.ask(|| {
        let found = remote.get(&target.path())?;
        let [ready, in_flight] = ["ready", "in_flight"].map(|key| cell(&found[key]));
        Ok(format!("Delete {target}, with {ready} messages ready and {in_flight} in flight?"))
    })?;
    order(remote, format, Method::DELETE, &why.add_to(&target.path()))
}

impl QueueOrder {
    pub fn run(self, remote: &Remote, format: &Format) -> Result<(), Failure> {
        match self {
            Self::Common(common) => common.run(remote, format),
            Self::Send(message) => message.send(remote, format),
            Self::Create { name, why } => {
                order(remote, format, Method::PUT, &why.add_to(&Target::from(name).path()))
            }
            Self::Delete { name, consent } => delete(remote, format, name.into(), &consent),
        }
    }
}

impl SubscriptionOrder {
    pub fn run(self, remote: &Remote, format: &Format) -> Result<(), Failure> {
        match self {
            Self::Common(common) => common.run(remote, format),
            Self::Drop { name, consent } => delete(remote, format, name.into(), &consent),
        }
    }
}

impl<Name: clap::Args + Into<Target>> Common<Name> {
    fn run(self, remote: &Remote, format: &Format) -> Result<(), Failure> {
        let post = |target: Target, verb, why: Why| {
            order(remote, format, Method::POST, &why.add_to(&format!("{}/{verb}", target.path())))
        };
        match self {
            Self::Browse { name, filter, paging } => {
                let fields = [name.into().fields(), filter.fields()].concat();
                format.show(&paging.fetch(remote, "messages", fields)?, messages::backlog)
            }
            Self::Move { name, to, choice } => choice.shift(remote, format, &name.into(), &to),
            Self::Remove { name, choice } => choice.remove(remote, format, &name.into()),
            Self::Purge { name, manner } => {
                let target = name.into();
                let question = |count| format!("Delete all {count} ready messages of {target}");
                manner.run(remote, format, &format!("{}/purge", target.path()), Value::Null, question)
            }
            Self::Pause { name, why } => post(name.into(), "pause", why),
            Self::Resume { name, why } => post(name.into(), "resume", why),
            Self::Export { name, file, filter, why } => {
                transfer::export(remote, format, [name.into().fields(), filter.fields()].concat(), file, &why)
            }
            Self::Import { name, file, resume, why } => {
                transfer::import(remote, format, name.into().fields(), &file, resume, &why)
            }
        }
    }
}
