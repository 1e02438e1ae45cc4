//! Names for the copies of messages, walks over them, and what picks some out.

use std::collections::BTreeSet;
use std::fmt;
use std::str::FromStr;
use std::sync::Arc;

use super::death::Death;
use super::terms::{Objection, QueueName};
use crate::command::ConnectionId;
use crate::durable::ScheduleKey;
use crate::entry::{Position, QueueId};
use crate::message::{Head, Locator, Value};
use crate::selector::Selector;
use crate::{Sequence, Timestamp};

/// Names one copy of a message for as long as it stays where it is, through failover too. Walks go in this order.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Place(pub(crate) Spot);

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum Spot {
    Queue(QueueId, Position),
    Schedule(ScheduleKey),
    /// The body of a message that a transaction has sent.
    Sent(Sequence),
}

impl fmt::Display for Place {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self.0 {
            Spot::Queue(queue, position) => write!(f, "q{:x}-{:x}", queue.0, position.0),
            Spot::Schedule((due, body)) => write!(f, "s{:x}-{:x}", due.0, body.0),
            Spot::Sent(body) => write!(f, "t{:x}", body.0),
        }
    }
}

impl FromStr for Place {
    type Err = Objection;

    fn from_str(text: &str) -> Result<Self, Objection> {
        let (kind, numbers) = text.trim().split_at_checked(1).unwrap_or_default();
        let numbers: Option<Vec<_>> =
            numbers.split('-').map(|hex| u64::from_str_radix(hex, 16).ok()).collect();
        Ok(Self(match (kind, numbers.as_deref()) {
            ("q", Some(&[queue, position])) => Spot::Queue(QueueId(queue), Position(position)),
            ("s", Some(&[due, body])) => Spot::Schedule((Timestamp(due), Sequence(body))),
            ("t", Some(&[body])) => Spot::Sent(Sequence(body)),
            _ => {
                let text =
                    format!("{text:?} is not a message's key; browsing or finding a message gives its key");
                return Err(Objection::Invalid(text));
            }
        }))
    }
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Scope {
    /// In the order of delivery.
    Queue(QueueName),
    /// By when they are due.
    Schedules,
    /// The queues that hold what a policy has dead-lettered.
    DeadLetters,
    /// Every queue and subscription, then the schedules, then what transactions have sent.
    Everywhere,
}

#[derive(Clone, Copy, Debug)]
pub(crate) enum Extent {
    Queue(QueueId),
    Schedules,
    DeadLetters,
    Everywhere,
}

impl Extent {
    pub fn contains(self, Place(spot): Place) -> bool {
        match (self, spot) {
            (Self::Queue(own), Spot::Queue(queue, _)) => own == queue,
            (Self::Schedules, Spot::Schedule(_)) | (Self::DeadLetters, Spot::Queue(..)) => true,
            (extent, _) => matches!(extent, Self::Everywhere),
        }
    }
}

/// Visits what a scope held when the walk began, except what has left since.
#[derive(Clone, Debug)]
pub struct Walk {
    pub(crate) extent: Extent,
    pub(crate) until: Sequence,
    pub(crate) after: Option<Place>,
    /// What is left of the only places to visit.
    pub(crate) only: Option<BTreeSet<Place>>,
}

impl Walk {
    fn check(&self, place: Place) -> Result<Place, Objection> {
        let foreign = || Objection::Invalid(format!("the key {place} is of a message somewhere else"));
        self.extent.contains(place).then_some(place).ok_or_else(foreign)
    }

    pub fn after(self, place: Place) -> Result<Self, Objection> {
        Ok(Self { after: Some(self.check(place)?), ..self })
    }

    pub fn only(self, places: &[Place]) -> Result<Self, Objection> {
        let only = places.iter().map(|&place| self.check(place)).collect::<Result<_, _>>()?;
        Ok(Self { only: Some(only), ..self })
    }
}

/// What the index knows of one copy.
#[derive(Clone, Debug)]
pub struct Listed {
    pub place: Place,
    pub locator: Locator,
    pub queue: Option<Arc<QueueName>>,
    /// To the second.
    pub arrived: Option<Timestamp>,
    pub redeliveries: u32,
    /// A policy has dead-lettered it.
    pub(crate) buried: bool,
    /// Every node has it.
    pub(crate) durable: bool,
}

impl Listed {
    /// Also for a dead letter that has been moved on, unless to where it died.
    pub fn death(&self, head: &Head) -> Option<Death> {
        Death::of(head, self.queue.as_deref()?, self.buried)
    }

    /// Whether it is in a dead-letter queue.
    pub fn is_dead(&self, head: &Head) -> bool {
        self.buried || self.death(head).is_some_and(|death| death.rerouted)
    }
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Whereabouts {
    Ready,
    InFlight(Holder),
    /// It waits out a redelivery delay, or is on its way to a dead-letter exchange.
    Delayed,
    /// Consumed by an open transaction.
    InTransaction(Option<Holder>),
    /// Sent by an open transaction.
    Uncommitted(Option<Holder>),
    /// Sent or consumed by this [`Prepared`](super::Prepared) transaction.
    Prepared(u64),
    Bridged {
        bridge: String,
        peer: String,
    },
    /// `repeats_left` is -1 for no end.
    Scheduled {
        due: Timestamp,
        repeats_left: i64,
    },
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Holder {
    pub connection: ConnectionId,
    pub consumer: Option<String>,
    pub client_id: Option<String>,
    pub user: Option<String>,
    pub address: String,
}

/// A message must meet all that is set.
#[derive(Clone, Debug, Default)]
pub struct Filter {
    pub selector: Option<Selector>,
    pub id: Option<String>,
    /// Any name, even one that no selector can spell, and a value of any type as text.
    pub property: Option<(String, String)>,
    /// [`Death::origin`] as text, or the bare name of a queue.
    pub origin: Option<String>,
    /// [`Death::kind`].
    pub cause: Option<String>,
}

fn reads_as(value: &Value, text: &str) -> bool {
    match value.clone().into_json() {
        serde_json::Value::String(own) => own == text,
        other => text.parse::<serde_json::Value>().is_ok_and(|typed| typed == other),
    }
}

impl Filter {
    pub fn is_empty(&self) -> bool {
        self.terms().next().is_none()
    }

    pub fn matches(&self, listed: &Listed, head: &Head) -> bool {
        let Self { selector, id, property, origin, cause } = self;
        let died_so = |death: Death| {
            let is_origin =
                |name: &str| death.origin.to_string() == name || death.origin == QueueName::queue(name);
            origin.as_deref().is_none_or(is_origin)
                && cause.as_ref().is_none_or(|cause| *cause == death.kind())
        };
        let has = |(name, text): &(String, String)| {
            head.properties.get(name).is_some_and(|own| reads_as(own, text))
        };
        id.as_ref().is_none_or(|id| *id == head.id.to_string())
            && property.as_ref().is_none_or(has)
            && selector.as_ref().is_none_or(|selector| selector.matches(head, listed.redeliveries))
            && ((origin.is_none() && cause.is_none()) || listed.death(head).is_some_and(died_so))
    }

    /// For the audit trail.
    pub fn terms(&self) -> impl Iterator<Item = String> + use<> {
        let terms = [
            ("id", self.id.clone()),
            ("property", self.property.as_ref().map(|(name, value)| format!("{name}={value}"))),
            ("origin", self.origin.clone()),
            ("cause", self.cause.clone()),
            ("selector", self.selector.as_ref().map(|selector| selector.text().to_owned())),
        ];
        terms.into_iter().filter_map(|(name, value)| Some(format!("{name} {}", value?)))
    }
}
