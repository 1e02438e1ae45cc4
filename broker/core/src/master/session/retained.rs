//! The last message that each topic was asked to keep, and the copies that greet new subscribers.
//!
//! Its body is logged once, whatever its quality of service. A greeting is one more reference to it.

use std::collections::BTreeMap;
use std::ops::Bound;
use std::sync::Arc;

use crate::durable::retain_record;
use crate::entry::{Entry, QueueId};
use crate::master::Master;
use crate::master::timers::Timer;
use crate::message::{BodyKind, Head, Home};
use crate::session::{Qos, Ticket, covers};
use crate::settings::WhenFull;
use crate::timetable::Timetable;
use crate::{Destination, Refusal};

impl Master {
    pub(super) fn adopt_retained(&mut self, retained: BTreeMap<Arc<str>, Entry>) {
        for (topic, at) in retained.iter().filter_map(|(topic, entry)| Some((topic, entry.expires()?))) {
            self.timers.set(at, Timer::EndRetained(topic.clone()));
        }
        self.sessions.retained = retained;
    }

    pub(in crate::master) fn check_room_to_retain(&self, head: &Head) -> Result<(), Refusal> {
        let (retained, limit) = (&self.sessions.retained, self.settings.limits.destinations);
        if retained.len() as u64 >= limit
            && head.is_to_be_retained()
            && head.body_kind != BodyKind::Empty
            && !retained.contains_key(&head.destination.name)
        {
            return Err(Refusal::OverLimit(format!(
                "{limit} topics have a retained message; clear some or raise limits.destinations"
            )));
        }
        Ok(())
    }

    /// Whether storing the message would at once free a retained one.
    pub(in crate::master) fn clears_retained(&self, head: &Head) -> bool {
        head.body_kind == BodyKind::Empty
            && head.is_to_be_retained()
            && self.sessions.retained.contains_key(&head.destination.name)
            && matches!(Timetable::of(&head.properties), Ok(None))
    }

    /// If the message asks for it.
    pub(in crate::master) fn retain(&mut self, head: &Head, entry: Entry) {
        if entry.body().home == Home::Log && head.is_to_be_retained() {
            let ticket = Ticket { qos: head.qos(), retained: true, ..Ticket::default() };
            let kept = (head.body_kind != BodyKind::Empty).then(|| entry.with_ticket(ticket));
            self.set_retained(head.destination.name.clone(), kept);
        }
    }

    pub(in crate::master) fn set_retained(&mut self, topic: Arc<str>, entry: Option<Entry>) {
        self.journal.write(retain_record(&topic, entry));
        let before = match entry {
            Some(entry) => self.sessions.retained.insert(topic.clone(), entry),
            None => self.sessions.retained.remove(&topic),
        };
        self.timers.cancel(before.and_then(|before| before.expires()), Timer::EndRetained(topic.clone()));
        if let Some(at) = entry.and_then(|entry| entry.expires()) {
            self.timers.set(at, Timer::EndRetained(topic));
        }
    }

    /// Refuses if the index has no room for their copies.
    pub(super) fn retained_for(&self, filter: &Destination) -> Result<Vec<Entry>, Refusal> {
        let plain = filter.name.split('.').take_while(|segment| !matches!(*segment, "*" | ">"));
        let prefix = Vec::from_iter(plain).join(".");
        let from_prefix =
            self.sessions.retained.range::<str, _>((Bound::Included(&*prefix), Bound::Unbounded));
        let candidates = from_prefix
            .take(if filter.is_pattern() { usize::MAX } else { 1 })
            .take_while(|(topic, _)| topic.starts_with(&prefix));
        let covered =
            candidates.filter(|(topic, _)| covers(&filter.name, &Destination::topic(Arc::clone(topic))));
        let found =
            Vec::from_iter(covered.map(|(_, &entry)| entry).filter(|entry| !entry.is_expired(self.now)));
        if !found.is_empty() && self.messages + found.len() as u64 > self.index_limit() {
            let text =
                "there is no memory for the retained messages; consume some or raise limits.index_bytes";
            return Err(Refusal::OverLimit(text.to_owned()));
        }
        Ok(found)
    }

    /// A greeting comes whole, so one may take the session past its limit. The next may not take it further.
    pub(super) fn check_room_to_greet(&self, id: QueueId) -> Result<(), Refusal> {
        let queue = &self.queues[&id];
        let (limit, when_full) = queue.limit();
        if when_full != WhenFull::DropOldest && queue.stock.total.exceeds(limit) {
            let text = "the session is past its policy's limit; acknowledge its messages and subscribe again";
            return Err(Refusal::OverLimit(text.to_owned()));
        }
        Ok(())
    }

    pub(super) fn greet(&mut self, id: QueueId, retained: Vec<Entry>, best: Qos) {
        for entry in retained {
            let ticket = entry.ticket().unwrap_or_default();
            let copy = entry.arriving(self.now).with_ticket(Ticket { qos: ticket.qos.min(best), ..ticket });
            self.enqueue(id, copy, None, None);
        }
    }
}
