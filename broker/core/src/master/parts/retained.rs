//! The last message that each topic was asked to keep for later subscribers, with what is pending.
//!
//! Its body is logged once, whatever its quality of service, and each has a timer for its expiry.

use std::collections::BTreeMap;
use std::sync::Arc;

use super::segments::Segments;
use crate::durable::retain_record;
use crate::entry::Entry;
use crate::master::epoch::{Epoch, Timer, Unit};
use crate::message::{BodyKind, Head, Home};
use crate::session::{Ticket, covers};
use crate::timetable::Timetable;
use crate::{Destination, Refusal, Timestamp};

pub struct Retained {
    all: BTreeMap<Arc<str>, Entry>,
    /// The same topics.
    segments: Segments,
}

impl Retained {
    pub fn adopt(unit: &mut Unit) -> Self {
        let (all, mut segments) = (unit.durable().sessions().retained.clone(), Segments::default());
        for (topic, entry) in &all {
            segments.insert(topic);
            if let Some(at) = entry.expires() {
                unit.set_timer(at, Timer::EndRetained(topic.clone()));
            }
        }
        Self { all, segments }
    }

    pub fn get(&self, topic: &str) -> Option<&Entry> {
        self.all.get(topic)
    }

    pub fn topics(&self) -> impl ExactSizeIterator<Item = &Arc<str>> {
        self.all.keys()
    }

    pub fn check_room(&self, epoch: &Epoch, head: &Head) -> Result<(), Refusal> {
        let limit = epoch.settings().limits.destinations;
        if self.all.len() as u64 >= limit
            && head.is_to_be_retained()
            && head.body_kind != BodyKind::Empty
            && !self.all.contains_key(&head.destination.name)
        {
            return Err(Refusal::OverLimit(format!(
                "{limit} topics have a retained message; clear some or raise limits.destinations"
            )));
        }
        Ok(())
    }

    /// Whether storing the message would at once free a retained one.
    pub fn is_cleared_by(&self, head: &Head) -> bool {
        head.body_kind == BodyKind::Empty
            && head.is_to_be_retained()
            && self.all.contains_key(&head.destination.name)
            && matches!(Timetable::of(&head.properties), Ok(None))
    }

    /// Keeps the message if it asks for that. One without a body clears its topic's.
    pub fn offer(&mut self, unit: &mut Unit, head: &Head, entry: Entry) {
        if entry.body().home == Home::Log && head.is_to_be_retained() {
            let ticket = Ticket { qos: head.qos(), retained: true, ..Ticket::default() };
            let kept = (head.body_kind != BodyKind::Empty).then(|| entry.with_ticket(ticket));
            self.set(unit, head.destination.name.clone(), kept);
        }
    }

    pub fn set(&mut self, unit: &mut Unit, topic: Arc<str>, entry: Option<Entry>) {
        unit.write(retain_record(&topic, entry));
        let before = match entry {
            Some(entry) => self.all.insert(topic.clone(), entry),
            None => self.all.remove(&topic),
        };
        match (before, entry) {
            (None, Some(_)) => self.segments.insert(&topic),
            (Some(_), None) => self.segments.remove(&topic),
            _ => {}
        }
        unit.cancel_timer(before.and_then(|before| before.expires()), Timer::EndRetained(topic.clone()));
        if let Some(at) = entry.and_then(|entry| entry.expires()) {
            unit.set_timer(at, Timer::EndRetained(topic));
        }
    }

    /// Those that the filter covers and that have not expired, by topic.
    pub fn covered_by(&self, filter: &Destination, now: Timestamp) -> Vec<Entry> {
        let topics = match self.segments.candidates(&filter.name) {
            Some(candidates) => Vec::from_iter(candidates),
            None => Vec::from_iter(self.all.keys()),
        };
        let covered =
            topics.into_iter().filter(|&topic| covers(&filter.name, &Destination::topic(topic.clone())));
        covered.map(|topic| self.all[topic]).filter(|entry| !entry.is_expired(now)).collect()
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::entry::Body;

    #[test]
    fn a_filter_finds_its_own_topics_and_the_next_master_finds_the_same() {
        let mut epoch = Epoch::for_test();
        let mut retained = Retained::adopt(&mut epoch.unit());
        for (size, topic) in (1..).zip(["a", "a.b", "a.b.c", "ab"]) {
            let entry = Entry::new(&Head::default(), Body::logged(1, size), epoch.now());
            retained.set(&mut epoch.unit(), topic.into(), Some(entry));
        }
        epoch.commit_all();
        for retained in [retained, Retained::adopt(&mut epoch.unit())] {
            let sizes = |filter| {
                let found = retained.covered_by(&Destination::topic(filter), Timestamp(0));
                Vec::from_iter(found.iter().map(|entry| entry.size))
            };
            assert_eq!([sizes("a.>"), sizes("a.*"), sizes("a.c")], [vec![1, 2, 3], vec![2], vec![]]);
        }
    }
}
