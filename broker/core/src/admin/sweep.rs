//! Deleting, moving or replaying many messages: the part that needs each message, and runs beside the core.

use std::num::{NonZeroU32, NonZeroU64};

use super::listing::{Filter, Listed, Place, Scope};
use super::terms::{Label, Objection, QueueName};
use crate::message::{Envelope, Head, Message};

#[derive(Clone, Debug)]
pub struct Sweep {
    /// One queue, or the schedules.
    pub scope: Scope,
    pub filter: Filter,
    pub keys: Option<Vec<Place>>,
    pub limit: Option<NonZeroU64>,
    /// Messages a second.
    pub rate: Option<NonZeroU32>,
    pub treatment: Treatment,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Treatment {
    Delete,
    /// Into that queue alone, unchanged.
    Move(QueueName),
    /// Into the one queue or subscription that it died in, as a first delivery.
    Replay,
}

/// One message, and what is to become of it.
#[derive(Debug)]
pub struct Parcel {
    pub(crate) from: Place,
    pub(crate) fate: Fate,
}

#[derive(Debug)]
pub(crate) enum Fate {
    Delete,
    Stay(&'static str),
    Go { to: QueueName, cargo: Cargo, replayed: bool },
}

#[derive(Debug)]
pub(crate) enum Cargo {
    /// The body stays where it is in the log. If `amended`, this is not the head that is stored with it.
    Reference {
        head: Box<Head>,
        amended: bool,
    },
    Copy(Box<Envelope>),
}

impl Cargo {
    pub fn head(&self) -> &Head {
        match self {
            Self::Reference { head, .. } => head,
            Self::Copy(copy) => &copy.head,
        }
    }
}

impl Sweep {
    /// Of everything in the scope, at once.
    pub fn new(scope: Scope, treatment: Treatment) -> Self {
        Self { scope, filter: Filter::default(), keys: None, limit: None, rate: None, treatment }
    }

    pub fn takes_all(&self) -> bool {
        self.filter.is_empty() && self.keys.is_none() && self.limit.is_none()
    }

    /// Refuses a sweep that makes no sense.
    pub fn label(&self) -> Result<Label, Objection> {
        let label = match (&self.scope, &self.treatment) {
            (Scope::Queue(from), Treatment::Move(to)) if from == to => {
                return Err(Objection::Invalid("the messages are in that queue already".to_owned()));
            }
            (Scope::Queue(from), Treatment::Move(_)) => Label::new("move", from),
            (Scope::Queue(from), Treatment::Replay) => Label::new("replay", from),
            (Scope::Queue(from), Treatment::Delete) if self.takes_all() => Label::new("purge", from),
            (Scope::Queue(from), Treatment::Delete) => Label::new("delete", from),
            (Scope::Schedules, Treatment::Delete) => Label::new("cancel-schedules", "schedules"),
            _ => return Err(Objection::Invalid("name a queue or a durable subscription".to_owned())),
        };
        let keys = |keys: &Vec<Place>| Vec::from_iter(keys.iter().map(Place::to_string)).join(" ");
        let terms = [
            if let Treatment::Move(to) = &self.treatment { Some(format!("to {to}")) } else { None },
            self.limit.map(|limit| format!("limit {limit}")),
            self.rate.map(|rate| format!("rate {rate}/s")),
            self.keys.as_ref().map(|places| format!("keys {}", keys(places))),
        ];
        Ok(label
            .with_detail(Vec::from_iter(terms.into_iter().flatten().chain(self.filter.terms())).join(", ")))
    }

    /// If not, [`Parcel::deleting`] does for every message.
    pub fn needs_messages(&self) -> bool {
        self.treatment != Treatment::Delete || !self.filter.is_empty()
    }

    /// For a message that the filter has passed.
    pub fn pack(&self, listed: &Listed, mut message: Message) -> Parcel {
        let stays = |why| Parcel { from: listed.place, fate: Fate::Stay(why) };
        let (to, replayed) = match &self.treatment {
            Treatment::Delete => return Parcel::deleting(listed),
            Treatment::Move(to) => (to.clone(), false),
            Treatment::Replay => match listed.death(&message.head).zip(listed.queue.as_deref()) {
                None => return stays("it is not a dead letter"),
                Some((death, queue)) if death.origin == *queue => return stays("it died in this same queue"),
                // Whoever may send to this queue can make a message look like a dead letter from anywhere.
                Some(_) if !listed.is_dead(&message.head) && self.filter.origin.is_none() => {
                    return stays("the broker did not put it here; name its origin to replay it");
                }
                Some((death, queue)) => {
                    death.undo(&mut message.head, queue);
                    (death.origin, true)
                }
            },
        };
        let amended = replayed || listed.locator.amendments.iter().any(Option::is_some);
        let cargo = if listed.durable && (!amended || message.head_fits_amendment(listed.locator.size)) {
            Cargo::Reference { head: Box::new(message.head), amended }
        } else {
            Cargo::Copy(Box::new(Envelope::seal(message)))
        };
        Parcel { from: listed.place, fate: Fate::Go { to, cargo, replayed } }
    }
}

impl Parcel {
    pub fn deleting(listed: &Listed) -> Self {
        Self { from: listed.place, fate: Fate::Delete }
    }
}
