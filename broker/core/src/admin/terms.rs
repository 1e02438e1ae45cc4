//! The terms that orders, listings and sweeps share: a queue's name, an action's label, and an objection.

use std::fmt;

use crate::{Destination, DestinationKind, Refusal};

/// The longest reason, and where the other texts of an [`Action`] are cut.
pub const TEXT_BYTES_MAX: usize = 1024;

/// What the audit trail calls an action.
#[derive(Clone, Debug)]
pub struct Label {
    pub action: &'static str,
    pub target: String,
    pub detail: String,
}

impl Label {
    pub fn new(action: &'static str, target: impl ToString) -> Self {
        Self { action, target: target.to_string(), detail: String::new() }
    }

    pub fn with_detail(self, detail: impl ToString) -> Self {
        Self { detail: detail.to_string(), ..self }
    }
}

/// A queue of any kind, as people name it.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub enum QueueName {
    /// A topic stands for a subscription to it that is not durable.
    Queue(Destination),
    Subscription {
        client_id: String,
        name: String,
    },
}

impl QueueName {
    pub fn queue(name: &str) -> Self {
        Self::Queue(Destination::queue(name))
    }

    /// The name of a queue that may be created: no pattern, composite or topic.
    pub fn plain(name: &str) -> Result<Self, Objection> {
        let queue = Destination::typed(name).map_err(Refusal::from)?;
        if queue.kind != DestinationKind::Queue || queue.is_pattern() || name.contains(',') {
            return Err(Objection::Invalid(format!(
                "{name:?} is not the name of one queue; leave out wildcards, commas and any prefix but queue://"
            )));
        }
        Ok(Self::Queue(queue))
    }
}

impl fmt::Display for QueueName {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Queue(destination) => destination.fmt(f),
            Self::Subscription { client_id, name } => write!(f, "subscription://{client_id}/{name}"),
        }
    }
}

/// Why an order was refused. Nothing was changed, and nothing recorded.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
pub enum Objection {
    #[error("{0}")]
    Missing(String),
    #[error("{0}")]
    Invalid(String),
    /// The same order may work later.
    #[error("{0}")]
    Conflict(String),
}

impl From<Refusal> for Objection {
    fn from(refusal: Refusal) -> Self {
        match refusal {
            Refusal::InvalidDestination(text)
            | Refusal::InvalidSelector(text)
            | Refusal::InvalidMessage(text) => Self::Invalid(text),
            other => Self::Conflict(other.to_string()),
        }
    }
}
