//! A message on its way to a dead-letter exchange, and the history of deaths that it carries in its `x-death` header.

use super::cause::Cause;
use crate::entry::{Body, Position, QueueId};
use crate::message::{Envelope, Head, Message, Properties, Route, Value};
use crate::topology::QueueOptions;
use crate::{Destination, Timestamp};

const HISTORY: &str = "x-death";
const REJECTED: &str = "rejected";

pub struct Rerouting {
    pub queue: Destination,
    pub cause: Cause,
    /// Where it is held meanwhile. A refused message has never been in its queue.
    pub held: Option<(QueueId, Position)>,
    pub body: Body,
    /// Whether the body may stay where it is in the log, and only the head is new.
    pub by_reference: bool,
    /// Set by reading.
    pub rewritten: Option<Rewritten>,
    at: Timestamp,
    exchange: String,
    key: Option<String>,
}

/// The message with this death in its history.
pub enum Rewritten {
    Head(Box<Head>),
    Copy(Box<Envelope>),
}

fn text<'a>(record: &'a Value, name: &str) -> Option<&'a str> {
    match record {
        Value::Map(fields) => match fields.get(name)? {
            Value::Text(text) => Some(text),
            _ => None,
        },
        _ => None,
    }
}

/// The latest death first. What a client has published under that name is no history.
fn history(head: &Head) -> &[Value] {
    match head.properties.get(HISTORY) {
        Some(Value::List(records)) if head.route.as_ref().is_some_and(|route| route.dead_lettered) => records,
        _ => &[],
    }
}

/// Whether the message would come back to a queue that it died in, with no client having rejected it since.
pub fn is_cycle(head: &Head, queue: &Destination) -> bool {
    let mut unattended = history(head).iter().take_while(|record| text(record, "reason") != Some(REJECTED));
    unattended.any(|record| text(record, "queue") == Some(&queue.name))
}

impl Rerouting {
    /// `None` if the queue has no dead-letter exchange.
    pub fn new(
        queue: &Destination,
        options: &QueueOptions,
        cause: &Cause,
        body: Body,
        at: Timestamp,
    ) -> Option<Self> {
        Some(Self {
            exchange: options.dead_letter_exchange.clone()?,
            key: options.dead_letter_routing_key.clone(),
            queue: queue.clone(),
            cause: cause.clone(),
            held: None,
            body,
            by_reference: false,
            rewritten: None,
            at,
        })
    }

    /// Runs off the core's thread.
    pub fn feed(&mut self, mut message: Message) {
        self.record_in(&mut message);
        self.rewritten = Some(match self.by_reference && message.head_fits_amendment(self.body.size) {
            true => Rewritten::Head(Box::new(message.head)),
            false => Rewritten::Copy(Box::new(Envelope::seal(message))),
        });
    }

    fn reason(&self) -> &'static str {
        match self.cause {
            Cause::Expired => "expired",
            Cause::Rejected(_) | Cause::Discarded => REJECTED,
            Cause::Undeliverable => "delivery_limit",
            Cause::Overflow => "maxlen",
        }
    }

    fn first_record(&self, route: &Route) -> Value {
        let keys = [&route.key].into_iter().chain(&route.cc).map(|key| key.as_str().into());
        let fields = [
            ("count", Value::Long(1)),
            ("exchange", route.exchange.as_str().into()),
            ("queue", (*self.queue.name).into()),
            ("reason", self.reason().into()),
            ("routing-keys", Value::List(keys.collect())),
            ("time", Value::Long(self.at.0 as i64)),
        ];
        let ttl = route.ttl.map(|ttl| ("original-expiration", Value::Text(ttl.as_millis().to_string())));
        Value::Map(Properties(
            fields.into_iter().chain(ttl).map(|(name, value)| (name.to_owned(), value)).collect(),
        ))
    }

    fn record_in(&self, message: &mut Message) {
        let Message { head, body } = message;
        let mut records = history(head).to_vec();
        let mut route = head.route.take().unwrap_or_else(|| {
            Box::new(Route {
                key: self.queue.name.to_string(),
                body_bytes: body.len() as u32,
                ..Route::default()
            })
        });
        let is_same = |record: &Value| {
            text(record, "queue") == Some(&self.queue.name) && text(record, "reason") == Some(self.reason())
        };
        let mut record = self.first_record(&route);
        if let Some(Value::Map(mut earlier)) = records.iter().position(is_same).map(|at| records.remove(at)) {
            let count = if let Some(Value::Long(count)) = earlier.get("count") { *count } else { 0 };
            earlier.set("count", Value::Long(count.saturating_add(1)));
            record = Value::Map(earlier);
        }
        records.insert(0, record);
        head.properties.set(HISTORY, Value::List(records));
        for which in (!route.dead_lettered).then_some("first").into_iter().chain(["last"]) {
            let facts =
                [("exchange", &*route.exchange), ("queue", &*self.queue.name), ("reason", self.reason())];
            for (name, value) in facts {
                head.properties.set(&format!("x-{which}-death-{name}"), value.into());
            }
        }
        if let Some(key) = &self.key {
            (route.key, route.cc, route.bcc) = (key.clone(), Vec::new(), Vec::new());
        }
        (route.exchange, route.ttl, route.dead_lettered) = (self.exchange.clone(), None, true);
        (head.route, head.expires, head.original_destination) = (Some(route), None, Some(self.queue.clone()));
    }
}
