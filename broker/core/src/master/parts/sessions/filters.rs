//! What one session takes: its own filters, which lead to its queue, and shared ones, whose queues it consumes from.

use std::collections::BTreeMap;

use crate::session::{Qos, TopicFilter, is_hidden, starts_with_wildcard};
use crate::trie::Trie;
use crate::{Destination, DestinationKind};

#[derive(Default)]
pub struct Filters {
    /// By topic.
    own: BTreeMap<String, Subscribed>,
    /// What those in `own` that have wildcards offer.
    patterns: Trie<Grant>,
    /// By the name of the share.
    shared: BTreeMap<String, Subscribed>,
}

pub struct Subscribed {
    pub filter: TopicFilter,
    /// The id under which the network knows of it.
    pub interest: Option<u64>,
}

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
struct Grant {
    qos: Qos,
    no_local: bool,
    retain_as_published: bool,
    starts_with_wildcard: bool,
}

impl From<&TopicFilter> for Grant {
    fn from(filter: &TopicFilter) -> Self {
        let &TopicFilter { no_local, retain_as_published, .. } = filter;
        let starts_with_wildcard = starts_with_wildcard(&filter.topic);
        Self { qos: filter.qos(), no_local, retain_as_published, starts_with_wildcard }
    }
}

pub fn share_name(filter: &TopicFilter) -> Option<String> {
    (!filter.share.is_empty()).then(|| format!("{}/{}", filter.share, filter.topic))
}

pub fn topic_of(filter: &TopicFilter) -> Destination {
    Destination::topic(filter.topic.as_str())
}

impl Filters {
    pub fn len(&self) -> usize {
        self.own.len() + self.shared.len()
    }

    pub fn all(&self) -> impl Iterator<Item = &TopicFilter> {
        self.own.values().chain(self.shared.values()).map(|subscribed| &subscribed.filter)
    }

    pub fn into_all(self) -> impl Iterator<Item = Subscribed> {
        self.own.into_values().chain(self.shared.into_values())
    }

    pub fn topics(&self) -> impl Iterator<Item = Destination> {
        self.all().map(topic_of)
    }

    pub fn of_share(&self, name: &str) -> Option<&TopicFilter> {
        self.shared.get(name).map(|subscribed| &subscribed.filter)
    }

    /// The one of the same topic and share.
    pub fn like(&self, filter: &TopicFilter) -> Option<&Subscribed> {
        match share_name(filter) {
            Some(name) => self.shared.get(&name),
            None => self.own.get(&filter.topic),
        }
    }

    /// Returns the one that it replaces.
    pub fn insert(&mut self, subscribed: Subscribed) -> Option<Subscribed> {
        let filter = &subscribed.filter;
        if let Some(name) = share_name(filter) {
            return self.shared.insert(name, subscribed);
        }
        let replaced = self.remove(filter);
        if topic_of(filter).is_pattern() {
            self.patterns.insert(&filter.topic, filter.into());
        }
        self.own.insert(filter.topic.clone(), subscribed);
        replaced
    }

    pub fn remove(&mut self, filter: &TopicFilter) -> Option<Subscribed> {
        if let Some(name) = share_name(filter) {
            return self.shared.remove(&name);
        }
        self.own
            .remove(&filter.topic)
            .inspect(|gone| self.patterns.remove(&filter.topic, (&gone.filter).into()))
    }

    /// The best that any of its own filters offers, and whether one of them wants the retain flag.
    pub fn offer(&self, topic: &Destination, is_own_message: bool) -> Option<(Qos, bool)> {
        let exact = self.own.get(&*topic.name).map(|subscribed| Grant::from(&subscribed.filter));
        let matching = exact.into_iter().chain(self.patterns.matching(&topic.name));
        matching
            .filter(|_| topic.kind == DestinationKind::Topic)
            .filter(|it| !((is_own_message && it.no_local) || (it.starts_with_wildcard && is_hidden(topic))))
            .map(|it| (it.qos, it.retain_as_published))
            .reduce(|one, other| (one.0.max(other.0), one.1 || other.1))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn overlapping_filters_offer_the_best_of_those_that_apply() {
        let mut filters = Filters::default();
        for (topic, qos, no_local) in [("a.b", Qos::AtLeastOnce, false), ("a.*", Qos::ExactlyOnce, true)] {
            let filter =
                TopicFilter { topic: topic.to_owned(), qos: qos.into(), no_local, ..Default::default() };
            filters.insert(Subscribed { filter, interest: None });
        }
        let best = |topic, is_own| filters.offer(&Destination::topic(topic), is_own).map(|(qos, _)| qos);
        let offers = [best("a.b", false), best("a.b", true), best("a.c", true)];
        assert_eq!(offers, [Some(Qos::ExactlyOnce), Some(Qos::AtLeastOnce), None]);
    }
}
