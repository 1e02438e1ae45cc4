//! The consumers that stand here for other brokers' consumers.
//!
//! Each queue interest has a proxy, which with conduit subscriptions it shares with those of the same broker and
//! selector. All the topic interests of a link share one subscription, its *outbox*, so a message crosses once.

use std::collections::BTreeMap;

use super::interest::Way;
use super::window::{Tied, Window};
use super::{Addressee, Demand, InterestKey, Link};
use crate::Destination;
use crate::access::Right;
use crate::bridge::Peering;
use crate::command::{ConnectionId, ConsumerId, Seen, Subscription};
use crate::entry::QueueId;
use crate::master::Master;
use crate::master::consumer::{Consumer, ConsumerKey};
use crate::master::routing::{Filter, Target};
use crate::master::subscriptions::SubscriptionName;
use crate::message::Head;
use crate::selector::Selector;
use crate::trie::Trie;

/// The priority of the nearest proxies where local consumers go first, as on Classic.
const DECREASED_PRIORITY: i8 = -5;

pub(in crate::master) struct Proxy {
    /// The broker whose consumers it stands for; empty if it forwards unasked.
    pub origin: String,
    pub(super) window: Window,
    pub prefetch: u32,
}

impl Proxy {
    pub fn has_credit(&self, tied: &Tied) -> bool {
        tied.has_room(self.window, self.prefetch)
    }

    pub fn addressee(&self) -> Addressee {
        self.window.1
    }
}

/// Interests that agree in all this share a proxy.
#[derive(PartialEq, Eq, PartialOrd, Ord)]
struct Purpose {
    queue: Result<Destination, SubscriptionName>,
    selector: Option<String>,
    origin: String,
    hops: usize,
    /// The interest's id, where it shares with no other.
    alone: Option<u64>,
}

struct TopicInterest {
    pattern: Destination,
    selector: Option<Selector>,
    hops: usize,
}

/// Those of one link.
#[derive(Default)]
pub(super) struct Proxies {
    /// Each with how many interests it serves.
    queues: BTreeMap<Purpose, (ConsumerKey, usize)>,
    outbox: Option<(ConsumerKey, QueueId)>,
    /// Interests are numbered for the trie.
    topic_numbers: BTreeMap<InterestKey, u64>,
    topics: BTreeMap<u64, TopicInterest>,
    by_topic: Trie<u64>,
}

impl Master {
    fn purpose(&self, key: &InterestKey, demand: &Demand, (link, hops): Way) -> Option<Purpose> {
        let (queue, selector) = match demand {
            Demand::Consumer(queue, selector) if queue.kind.is_queue() => {
                (Ok(queue.clone()), selector.as_ref())
            }
            Demand::Subscriber(name) => (Err(name.clone()), None),
            _ => return None,
        };
        let alone = (!self.network.links.get(&link)?.peering.rules.conduit_subscriptions).then_some(key.id);
        Some(Purpose {
            queue,
            selector: selector.map(|selector| selector.text().to_owned()),
            origin: key.origin.clone(),
            hops,
            alone,
        })
    }

    fn proxies(&mut self, link: ConnectionId) -> Option<&mut Proxies> {
        self.network.links.get_mut(&link).map(|link| &mut link.proxies)
    }

    pub(super) fn serve(&mut self, key: &InterestKey, demand: &Demand, way @ (link, hops): Way) {
        let Some(purpose) = self.purpose(key, demand, way) else {
            if let Demand::Consumer(pattern, selector) = demand.clone() {
                self.serve_topic(key, link, TopicInterest { pattern, selector, hops });
            }
            return;
        };
        if let Some((_, users)) = self.proxies(link).and_then(|proxies| proxies.queues.get_mut(&purpose)) {
            *users += 1;
            return;
        }
        // At the limit on destinations, or without the right to make its queue, the proxy waits for it to be made.
        let queues = match &purpose.queue {
            Ok(name) if !self.can(link, Right::Admin, name) && name.is_pattern() => {
                self.names.queues_where(|queue| name.matches(queue))
            }
            Ok(name) if !self.can(link, Right::Admin, name) => self.names.queue(name).into_iter().collect(),
            Ok(name) => self.queues_named(name, self.network.carries(link, name)).unwrap_or_default(),
            Err(name) => self.names.subscriptions.get(name).copied().into_iter().collect(),
        };
        let selector = if let Demand::Consumer(_, selector) = demand { selector.clone() } else { None };
        let proxy = self.add_proxy(way, &key.origin, purpose.queue.clone().ok(), selector, queues);
        self.proxies(link).map(|proxies| proxies.queues.insert(purpose, (proxy, 1)));
    }

    fn serve_topic(&mut self, key: &InterestKey, link: ConnectionId, interest: TopicInterest) {
        if self.proxies(link).is_some_and(|proxies| proxies.outbox.is_none()) {
            let outbox = self.create_live_queue(Destination::topic(">"), Some(Filter::default()));
            let proxy = self.add_proxy((link, 1), "", None, None, vec![outbox]);
            self.proxies(link).map(|proxies| proxies.outbox.replace((proxy, outbox)));
        }
        let number = self.allocate(1).0;
        let Some(proxies) = self.proxies(link) else { return };
        proxies.by_topic.insert(&interest.pattern.name, number);
        proxies.topics.insert(number, interest);
        proxies.topic_numbers.insert(key.clone(), number);
    }

    fn add_proxy(
        &mut self,
        (link, hops): Way,
        origin: &str,
        name: Option<Destination>,
        selector: Option<Selector>,
        queues: Vec<QueueId>,
    ) -> ConsumerKey {
        let key = ConsumerKey(link, ConsumerId(self.allocate(1).0));
        let Link { key: link, peering: Peering { rules, .. }, .. } = &self.network.links[&link];
        let priority =
            if rules.decrease_consumer_priority { DECREASED_PRIORITY } else { 0 } - (hops - 1) as i8;
        let mut consumer = Consumer::new(
            Subscription { priority, ..Subscription::default() },
            name.into_iter().collect(),
            selector,
        );
        consumer.proxy = Some(Proxy {
            origin: origin.to_owned(),
            window: (*link, Addressee::named(origin)),
            prefetch: rules.prefetch,
        });
        self.install_consumer(key, consumer, queues);
        key
    }

    pub(super) fn stop_serving(&mut self, key: &InterestKey, demand: &Demand, way: Way) {
        let purpose = self.purpose(key, demand, way);
        let Some(proxies) = self.proxies(way.0) else { return };
        let Some(purpose) = purpose else {
            let number = proxies.topic_numbers.remove(key);
            if let Some((number, interest)) = number.and_then(|number| proxies.topics.remove_entry(&number)) {
                proxies.by_topic.remove(&interest.pattern.name, number);
            }
            return;
        };
        match proxies.queues.get_mut(&purpose) {
            Some(&mut (proxy, 1)) => {
                proxies.queues.remove(&purpose);
                self.remove_consumer(proxy, Seen::None);
            }
            Some((_, users)) => *users -= 1,
            None => {}
        }
    }

    pub(super) fn remove_proxies(&mut self, proxies: Proxies) {
        let keys = proxies.queues.into_values().map(|(key, _)| key).chain(proxies.outbox.map(|(key, _)| key));
        keys.for_each(|key| self.remove_consumer(key, Seen::None));
    }

    pub(super) fn add_static_proxies(&mut self, id: ConnectionId) {
        let named: Vec<_> = self.network.links[&id].static_include().collect();
        for (number, destination) in (0..).zip(named) {
            self.serve(
                &InterestKey { origin: String::new(), id: number },
                &Demand::Consumer(destination, None),
                (id, 1),
            );
        }
    }

    /// Those that stand for a durable subscriber elsewhere, each with its broker.
    pub(super) fn subscriber_proxies(&self, name: SubscriptionName) -> Vec<(&str, ConsumerKey)> {
        let first = Purpose { queue: Err(name), selector: None, origin: String::new(), hops: 0, alone: None };
        let mut found = Vec::new();
        for link in self.network.links.values() {
            let named =
                link.proxies.queues.range(&first..).take_while(|(purpose, _)| purpose.queue == first.queue);
            found.extend(named.map(|(purpose, &(key, _))| (purpose.origin.as_str(), key)));
        }
        found
    }

    /// The links that a topic message goes on by.
    pub(in crate::master) fn outboxes(&self, topic: &Destination, head: &Head) -> Vec<Target> {
        let links = self
            .network
            .links
            .values()
            .filter(|link| !head.path.contains(&link.peering.peer) && link.coverage.carries(topic));
        let wanted = links.filter(|link| {
            let mut interests = link
                .proxies
                .by_topic
                .matching(&topic.name)
                .into_iter()
                .map(|number| &link.proxies.topics[&number]);
            interests.any(|TopicInterest { pattern, selector, hops }| {
                head.path.len() + hops <= link.peering.rules.message_ttl as usize
                    && pattern.matches(topic)
                    && selector.as_ref().is_none_or(|selector| selector.matches(head, 0))
            })
        });
        wanted
            .filter_map(|link| link.proxies.outbox)
            .filter(|(proxy, _)| self.can(proxy.0, Right::Read, topic))
            .map(|(_, outbox)| Target::subscription(outbox, topic, head))
            .collect()
    }
}
