//! Dead-letter exchanges, and the history of deaths that a message carries in its `x-death` header.
//!
//! Routing needs the message's head, so the entry is held while that is read. Then it leaves its queue and enters
//! the others in one unit of records. A durable message moves by reference, under a new head.

use crate::entry::{Body, Entry, Position, QueueId};
use crate::master::Master;
use crate::master::dead_letter::Cause;
use crate::master::job::Job;
use crate::master::routing::Target;
use crate::master::tally::Count;
use crate::message::{Amendment, Envelope, Head, Message, Properties, Route, Value};
use crate::topology::Overflow;
use crate::{Destination, Timestamp};

const HISTORY: &str = "x-death";
const REJECTED: &str = "rejected";

struct Death {
    queue: Destination,
    reason: &'static str,
    at: Timestamp,
    exchange: String,
    key: Option<String>,
}

/// A message on its way to a dead-letter exchange.
pub(in crate::master) struct Rerouting {
    death: Death,
    cause: Cause,
    /// Where it is held meanwhile. A refused message has never been in its queue.
    held: Option<(QueueId, Position)>,
    body: Body,
    by_reference: bool,
    read: Option<Reborn>,
}

enum Reborn {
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
fn is_cycle(head: &Head, queue: &Destination) -> bool {
    let mut unattended = history(head).iter().take_while(|record| text(record, "reason") != Some(REJECTED));
    unattended.any(|record| text(record, "queue") == Some(&queue.name))
}

impl Death {
    fn first_record(&self, route: &Route) -> Value {
        let keys = [&route.key].into_iter().chain(&route.cc).map(|key| key.as_str().into());
        let fields = [
            ("count", Value::Long(1)),
            ("exchange", route.exchange.as_str().into()),
            ("queue", (*self.queue.name).into()),
            ("reason", self.reason.into()),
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
            text(record, "queue") == Some(&self.queue.name) && text(record, "reason") == Some(self.reason)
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
                [("exchange", &*route.exchange), ("queue", &*self.queue.name), ("reason", self.reason)];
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

impl Rerouting {
    /// Runs off the core's thread.
    pub fn feed(&mut self, mut message: Message) {
        self.death.record_in(&mut message);
        self.read = Some(match self.by_reference {
            true => Reborn::Head(Box::new(message.head)),
            false => Reborn::Copy(Box::new(Envelope::seal(message))),
        });
    }
}

impl Master {
    /// `None` if the queue has no dead-letter exchange.
    fn rerouting(&self, id: QueueId, cause: &Cause, body: Body) -> Option<Rerouting> {
        let queue = self.queues.get(&id)?;
        let options = queue.options()?;
        let reason = match cause {
            Cause::Expired => "expired",
            Cause::Rejected(_) | Cause::Discarded => REJECTED,
            Cause::Undeliverable => "delivery_limit",
            Cause::Overflow => "maxlen",
        };
        let death = Death {
            queue: queue.destination.clone(),
            reason,
            at: self.now,
            exchange: options.dead_letter_exchange.clone()?,
            key: options.dead_letter_routing_key.clone(),
        };
        Some(Rerouting { death, cause: cause.clone(), held: None, body, by_reference: false, read: None })
    }

    /// Whether the queue's declaration has taken care of the entry. If not, its policy decides.
    pub(in crate::master) fn dead_letter_as_declared(
        &mut self,
        id: QueueId,
        entry: Entry,
        cause: &Cause,
    ) -> bool {
        let (rerouting, by_reference) =
            (self.rerouting(id, cause, entry.body()), self.is_durable(id, entry.position));
        let Some(queue) = self.queues.get_mut(&id) else { return false };
        let Some(declared) = &queue.declared else { return false };
        if let Some(rerouting) = rerouting {
            if queue.stock.view(None).claim(entry.position).is_none() {
                queue.stock.hold(&entry);
            }
            let rerouting = Rerouting { held: Some((id, entry.position)), by_reference, ..rerouting };
            self.topology.reroutings += 1;
            self.start_job(Job::reroute(entry.locator(), rerouting));
            return true;
        }
        // A JMS client counts on finding what it has given up on, and an operator on what `max_deliveries` stops.
        let dropped = match cause {
            Cause::Rejected(_) => false,
            Cause::Undeliverable => declared.drops_dead_letters && declared.options.delivery_limit.is_some(),
            _ => declared.drops_dead_letters,
        };
        if dropped {
            if matches!(cause, Cause::Expired) {
                self.tally(id, Count::Expired);
            }
            self.remove(id, entry);
        }
        dropped
    }

    /// A send has been refused for want of room in this queue.
    pub(in crate::master) fn dead_letter_refused(&mut self, full: &Destination, envelope: &Envelope) {
        let wants = |id: &QueueId| {
            self.queues[id].options().is_some_and(|options| options.overflow == Overflow::RejectPublishDlx)
        };
        let Some(id) = self.names.queue(full).filter(wants) else { return };
        let body = self.keep(envelope);
        let Some(rerouting) = self.rerouting(id, &Cause::Overflow, body) else { return self.release(body) };
        self.topology.reroutings += 1;
        self.start_job(Job::reroute(body.locator(), rerouting));
    }

    pub(in crate::master) fn is_rerouting(&self) -> bool {
        self.topology.reroutings > 0
    }

    pub(in crate::master) fn finish_rerouting(&mut self, rerouting: Rerouting) {
        self.topology.reroutings -= 1;
        let Rerouting { death, cause, held, body: read_from, read, .. } = rerouting;
        let source = held.and_then(|(id, position)| Some((id, self.entry(id, position)?)));
        match (held, source) {
            (None, _) => self.release(read_from),
            // Its queue has been deleted.
            (Some(_), None) => return,
            _ => {}
        }
        let head = match &read {
            Some(Reborn::Head(head)) => head,
            Some(Reborn::Copy(copy)) => &copy.head,
            None => return source.into_iter().for_each(|(id, entry)| self.remove(id, entry)),
        };
        let mut targets: Vec<Target> =
            head.route.iter().flat_map(|route| self.follow_route(route, head)).collect();
        targets.retain(|target| !is_cycle(head, &self.queues[&target.queue].destination));
        if let Err(refusal) = self.may_reroute(&death.queue, &targets) {
            tracing::warn!(queue = ?death.queue.name, "kept a dead letter from its exchange: {refusal}");
            return source
                .into_iter()
                .for_each(|(id, entry)| self.dead_letter_by_policy(id, entry, cause.clone()));
        }
        if let Some((id, entry)) = source {
            let keeps = self.queues[&id].options().is_some_and(|options| options.keeps_dead_letters);
            if targets.is_empty() && keeps {
                return self.dead_letter_by_policy(id, entry, cause);
            }
            if matches!(cause, Cause::Expired) {
                self.tally(id, Count::Expired);
            }
            if !targets.is_empty() {
                self.tally(id, Count::DeadLettered { repeat: false });
            }
        }
        let lasting = targets.iter().any(|target| self.queues[&target.queue].durable);
        let logged = (head.persistent && lasting) || self.has_quorum_queue(&targets);
        let (body, amendment) = match &read {
            Some(Reborn::Copy(copy)) if logged => (self.log_copy(copy), None),
            Some(Reborn::Copy(copy)) => (self.keep(copy), None),
            _ => (read_from, Some(Amendment { head: Some(Box::new(head.clone())), ..Amendment::default() })),
        };
        source.into_iter().for_each(|(id, entry)| self.remove(id, entry));
        self.publish(head, Entry::new(head, body, self.now), targets, amendment.as_ref());
    }
}
