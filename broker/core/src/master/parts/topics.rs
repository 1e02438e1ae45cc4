//! The topics that have been used, and how many producers and consumers name each destination.
//!
//! A topic is only a name, remembered for advisories and for operators.

use std::collections::{BTreeMap, HashMap};

use super::queues::Meter;
use crate::master::epoch::{Timer, Unit};
use crate::settings::Settings;
use crate::{Destination, Timestamp};

#[derive(Default)]
pub struct Topic {
    pub last_used: Timestamp,
    pub published: u64,
    pub meter: Meter,
}

/// At most `limits.destinations`; further topics work, but are not listed.
#[derive(Default)]
pub struct Topics(BTreeMap<Destination, Topic>);

impl Topics {
    pub fn get(&self, topic: &Destination) -> Option<&Topic> {
        self.0.get(topic)
    }

    pub fn names(&self) -> impl ExactSizeIterator<Item = &Destination> {
        self.0.keys()
    }

    /// Returns whether the topic has just been added.
    pub fn touch(&mut self, unit: &mut Unit, topic: &Destination) -> bool {
        if let Some(known) = self.0.get_mut(topic) {
            known.last_used = unit.now();
            return false;
        }
        let is_listed = !topic.is_advisory()
            && !topic.kind.is_temporary()
            && (self.0.len() as u64) < unit.settings().limits.destinations;
        if is_listed {
            self.0.insert(topic.clone(), Topic { last_used: unit.now(), ..Topic::default() });
            let idle_at = unit.now() + unit.settings().policy_for(topic).idle_timeout;
            unit.set_timer(idle_at, Timer::RemoveIdleTopic(topic.clone()));
        }
        is_listed
    }

    /// The policies have changed from those of `old`.
    pub fn review_idle_timeouts(&self, unit: &mut Unit, old: &Settings) {
        for topic in self.names() {
            if old.policy_for(topic).idle_timeout != unit.settings().policy_for(topic).idle_timeout {
                unit.set_timer(unit.now(), Timer::RemoveIdleTopic(topic.clone()));
            }
        }
    }

    pub fn count_published(&mut self, topic: &Destination, now: Timestamp) {
        if let Some(topic) = self.0.get_mut(topic) {
            topic.published += 1;
            topic.meter.tick(now);
        }
    }

    pub fn remove(&mut self, topic: &Destination) {
        self.0.remove(topic);
    }
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Clients {
    pub producers: i32,
    pub consumers: i32,
}

/// Only for destinations that have some, by the name that their clients wrote.
#[derive(Default)]
pub struct Usage(HashMap<Destination, Clients>);

impl Usage {
    pub fn of(&self, destination: &Destination) -> Clients {
        self.0.get(destination).copied().unwrap_or_default()
    }

    pub fn is_used(&self, destination: &Destination) -> bool {
        self.0.contains_key(destination)
    }

    pub fn change(&mut self, destination: &Destination, change: impl FnOnce(&mut Clients)) {
        let mut clients = self.0.remove(destination).unwrap_or_default();
        change(&mut clients);
        if clients != Clients::default() {
            self.0.insert(destination.clone(), clients);
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::master::epoch::Epoch;

    #[test]
    fn a_topic_is_news_once_and_an_advisory_topic_never() {
        let (mut epoch, mut topics) = (Epoch::for_test(), Topics::default());
        let mut touch = |name| topics.touch(&mut epoch.unit(), &Destination::topic(name));
        assert_eq!([touch("a"), touch("a"), touch("ActiveMQ.Advisory.Queue")], [true, false, false]);
    }

    #[test]
    fn a_destination_is_forgotten_with_its_last_client() {
        let (mut usage, queue) = (Usage::default(), Destination::queue("q"));
        usage.change(&queue, |clients| clients.producers += 1);
        assert!(usage.is_used(&queue));
        usage.change(&queue, |clients| clients.producers -= 1);
        assert!(!usage.is_used(&queue));
    }
}
