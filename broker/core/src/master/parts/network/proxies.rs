//! Which consumer here stands for which interest of another broker.
//!
//! Each queue interest has a proxy, which with conduit subscriptions it shares with those of the same broker and
//! selector. All the topic interests of a link share one subscription, its *outbox*, so a message crosses once.

use std::collections::BTreeMap;

use super::interests::{Demand, InterestKey};
use super::links::Link;
use crate::Destination;
use crate::command::ConnectionId;
use crate::entry::QueueId;
use crate::master::key::ConsumerKey;
use crate::master::parts::queues::SubscriptionName;
use crate::message::Head;
use crate::selector::Selector;
use crate::trie::Trie;

#[derive(Clone, PartialEq, Eq, PartialOrd, Ord)]
pub enum Wanted {
    /// One name or pattern.
    Queues(Destination),
    Subscription(SubscriptionName),
}

/// Interests that agree in all this share a proxy.
#[derive(PartialEq, Eq, PartialOrd, Ord)]
pub struct Purpose {
    pub wanted: Wanted,
    selector: Option<String>,
    origin: String,
    hops: usize,
    /// The interest's id, where it shares with no other.
    alone: Option<u64>,
}

impl Purpose {
    /// `None` for an interest in topics.
    pub fn of(key: &InterestKey, demand: &Demand, link: &Link, hops: usize) -> Option<Self> {
        let (wanted, selector) = match demand {
            Demand::Consumer(queue, selector) if queue.kind.is_queue() => {
                (Wanted::Queues(queue.clone()), selector.as_ref())
            }
            Demand::Subscriber(name) => (Wanted::Subscription(name.clone()), None),
            _ => return None,
        };
        Some(Self {
            wanted,
            selector: selector.map(|selector| selector.text().to_owned()),
            origin: key.origin.clone(),
            hops,
            alone: (!link.peering.rules.conduit_subscriptions).then_some(key.id),
        })
    }
}

pub struct TopicInterest {
    pub pattern: Destination,
    pub selector: Option<Selector>,
    pub hops: usize,
}

#[derive(Default)]
struct OfLink {
    /// Each with how many interests it serves.
    queues: BTreeMap<Purpose, (ConsumerKey, usize)>,
    outbox: Option<(ConsumerKey, QueueId)>,
    /// Interests are numbered for the trie.
    topic_numbers: BTreeMap<InterestKey, u64>,
    topics: BTreeMap<u64, TopicInterest>,
    by_topic: Trie<u64>,
}

#[derive(Default)]
pub struct Proxies {
    by_link: BTreeMap<ConnectionId, OfLink>,
    last_number: u64,
}

impl Proxies {
    /// Has a proxy that exists serve one more interest. False if there is none.
    pub fn share(&mut self, link: ConnectionId, purpose: &Purpose) -> bool {
        let shared = self.by_link.get_mut(&link).and_then(|own| own.queues.get_mut(purpose));
        shared.map(|(_, interests)| *interests += 1).is_some()
    }

    pub fn add(&mut self, purpose: Purpose, proxy: ConsumerKey) {
        self.by_link.entry(proxy.0).or_default().queues.insert(purpose, (proxy, 1));
    }

    /// One interest has gone. Returns its proxy if that was the last.
    pub fn release(&mut self, link: ConnectionId, purpose: &Purpose) -> Option<ConsumerKey> {
        let queues = &mut self.by_link.get_mut(&link)?.queues;
        let (_, interests) = queues.get_mut(purpose)?;
        *interests -= 1;
        if *interests == 0 { queues.remove(purpose).map(|(proxy, _)| proxy) } else { None }
    }

    pub fn has_outbox(&self, link: ConnectionId) -> bool {
        self.by_link.get(&link).is_some_and(|own| own.outbox.is_some())
    }

    pub fn set_outbox(&mut self, proxy: ConsumerKey, outbox: QueueId) {
        self.by_link.entry(proxy.0).or_default().outbox = Some((proxy, outbox));
    }

    pub fn add_topic(&mut self, link: ConnectionId, key: InterestKey, interest: TopicInterest) {
        let own = self.by_link.entry(link).or_default();
        self.last_number += 1;
        own.by_topic.insert(&interest.pattern.name, self.last_number);
        own.topics.insert(self.last_number, interest);
        own.topic_numbers.insert(key, self.last_number);
    }

    pub fn remove_topic(&mut self, link: ConnectionId, key: &InterestKey) {
        let Some(own) = self.by_link.get_mut(&link) else { return };
        if let Some((number, interest)) =
            own.topic_numbers.remove(key).and_then(|it| own.topics.remove_entry(&it))
        {
            own.by_topic.remove(&interest.pattern.name, number);
        }
    }

    /// Returns the link's proxies.
    pub fn remove_link(&mut self, link: ConnectionId) -> Vec<ConsumerKey> {
        let OfLink { queues, outbox, .. } = self.by_link.remove(&link).unwrap_or_default();
        queues.into_values().map(|(key, _)| key).chain(outbox.map(|(key, _)| key)).collect()
    }

    /// Those that stand for a durable subscriber elsewhere, each with its broker.
    pub fn of_subscription(&self, name: SubscriptionName) -> Vec<(&str, ConsumerKey)> {
        let wanted = Wanted::Subscription(name);
        let first = Purpose { wanted, selector: None, origin: String::new(), hops: 0, alone: None };
        let mut found = Vec::new();
        for own in self.by_link.values() {
            let named = own.queues.range(&first..).take_while(|(purpose, _)| purpose.wanted == first.wanted);
            found.extend(named.map(|(purpose, &(key, _))| (purpose.origin.as_str(), key)));
        }
        found
    }

    /// The link's outbox, if a consumer within `hops_left` of here wants the message.
    pub fn outbox_for(
        &self,
        link: ConnectionId,
        topic: &Destination,
        head: &Head,
        hops_left: usize,
    ) -> Option<QueueId> {
        let own = self.by_link.get(&link)?;
        let mut interests = own.by_topic.matching(&topic.name).into_iter().map(|number| &own.topics[&number]);
        let is_wanted = interests.any(|TopicInterest { pattern, selector, hops }| {
            *hops <= hops_left
                && pattern.matches(topic)
                && selector.as_ref().is_none_or(|selector| selector.matches(head, 0))
        });
        own.outbox.filter(|_| is_wanted).map(|(_, outbox)| outbox)
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::command::ConsumerId;

    #[test]
    fn a_shared_proxy_goes_with_its_last_interest() {
        let wanted = || Wanted::Queues(Destination::queue("q"));
        let purpose =
            || Purpose { wanted: wanted(), selector: None, origin: "b".to_owned(), hops: 1, alone: None };
        let (mut proxies, proxy) = (Proxies::default(), ConsumerKey(ConnectionId(1), ConsumerId(1)));
        assert!(!proxies.share(proxy.0, &purpose()));
        proxies.add(purpose(), proxy);
        assert!(proxies.share(proxy.0, &purpose()));
        assert_eq!([(); 3].map(|()| proxies.release(proxy.0, &purpose())), [None, Some(proxy), None]);
    }
}
