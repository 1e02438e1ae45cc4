//! Where and why a dead letter died, as its head tells it, and the head that it has when it is replayed.

use super::terms::QueueName;
use crate::message::{Head, Properties, Value};

/// The properties that a dead letter gains.
pub(crate) mod obituary {
    pub const CAUSE: &str = "dlqDeliveryFailureCause";
    pub const DELIVERIES: &str = "originalDeliveryCount";
    pub const EXPIRATION: &str = "originalExpiration";
    pub const MODE: &str = "originalDeliveryMode";
    /// These two name the durable subscription that it died in.
    pub const CLIENT_ID: &str = "originalClientId";
    pub const SUBSCRIPTION: &str = "originalSubscription";
    pub const ALL: [&str; 6] = [CAUSE, DELIVERIES, EXPIRATION, MODE, CLIENT_ID, SUBSCRIPTION];
}

const REPLAYS: &str = "dlqReplayCount";
const KIND_CHARS_MAX: usize = 300;

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Death {
    pub origin: QueueName,
    pub cause: String,
    /// It came through a dead-letter exchange.
    pub(crate) rerouted: bool,
}

fn text<'a>(properties: &'a Properties, name: &str) -> Option<&'a str> {
    if let Value::Text(text) = properties.get(name)? { Some(text) } else { None }
}

/// The records of its `x-death` header, the latest first.
fn reroutings(head: &Head) -> impl Iterator<Item = &Properties> {
    let history =
        head.properties.get("x-death").filter(|_| head.route.as_ref().is_some_and(|r| r.dead_lettered));
    let records = if let Some(Value::List(records)) = history { records.as_slice() } else { &[] };
    records.iter().filter_map(|record| if let Value::Map(fields) = record { Some(fields) } else { None })
}

impl Death {
    /// `None` for a message that has not died, or is back where it did. One that is `buried` is dead in any case.
    pub(crate) fn of(head: &Head, queue: &QueueName, buried: bool) -> Option<Self> {
        let died_in = |record| text(record, "queue").map(QueueName::queue);
        if let Some(latest) = reroutings(head).next().filter(|_| !buried) {
            let is_back = reroutings(head).any(|record| died_in(record).as_ref() == Some(queue));
            let cause = text(latest, "reason")?.to_owned();
            return Some(Self { origin: died_in(latest)?, cause, rerouted: true }).filter(|_| !is_back);
        }
        let property = |name| text(&head.properties, name).map(str::to_owned);
        let origin = match property(obituary::CLIENT_ID).zip(property(obituary::SUBSCRIPTION)) {
            Some((client_id, name)) => QueueName::Subscription { client_id, name },
            None => QueueName::Queue(head.original_destination.as_ref().unwrap_or(&head.destination).clone()),
        };
        let cause = property(obituary::CAUSE).filter(|_| buried || origin != *queue)?;
        Some(Self { origin, cause, rerouted: false })
    }

    /// The cause without what differs from one message to the next: numbers, ids, settings and a stack trace.
    pub fn kind(&self) -> String {
        let mut depth = 0_usize;
        let outside_braces = |c: &char| {
            depth += usize::from(*c == '{');
            let outside = depth == 0;
            depth = depth.saturating_sub(usize::from(*c == '}'));
            outside
        };
        let line: String =
            self.cause.lines().next().unwrap_or_default().chars().filter(outside_braces).collect();
        let mask = |word: &str| {
            let masked = word.split_inclusive(|c: char| !c.is_alphanumeric() && c != '-').map(|token| {
                let end = token.trim_end_matches(|c: char| !c.is_alphanumeric() && c != '-').len();
                let varies = token.contains(|c: char| c.is_ascii_digit());
                if varies { format!("#{}", &token[end..]) } else { token.to_owned() }
            });
            if word.starts_with("ID:") { "ID:#".to_owned() } else { masked.collect() }
        };
        Vec::from_iter(line.split_whitespace().map(mask)).join(" ").chars().take(KIND_CHARS_MAX).collect()
    }

    /// Makes the head of a dead letter in `queue` that of a message in its origin.
    pub(crate) fn undo(&self, head: &mut Head, queue: &QueueName) {
        let before = reroutings(head).next().filter(|_| self.rerouted).and_then(|latest| {
            let Value::List(keys) = latest.get("routing-keys")? else { return None };
            let Value::Text(key) = keys.first()? else { return None };
            Some((text(latest, "exchange")?.to_owned(), key.clone()))
        });
        if let Some((route, before)) = head.route.as_mut().zip(before) {
            (route.exchange, route.key) = before;
        }
        // A bridge has carried it from one dead-letter queue to another.
        if matches!(queue, QueueName::Queue(queue) if *queue == head.destination) {
            head.destination = head.original_destination.take().unwrap_or_else(|| head.destination.clone());
        }
        if matches!(self.origin, QueueName::Queue(_)) {
            head.original_destination = None;
        }
        head.expires = None;
        obituary::ALL.into_iter().for_each(|name| head.properties.remove(name));
        let replays = if let Some(Value::Int(count)) = head.properties.get(REPLAYS) { *count } else { 0 };
        head.properties.set(REPLAYS, Value::Int(replays.saturating_add(1)));
    }
}
