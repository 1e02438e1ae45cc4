//! Finds the queues that a message goes to: composites, forwards, subscriptions and virtual topics.

use ferrymq_proto::record as pb;

use super::Master;
use super::consumer::ConsumerKey;
use super::network::Coverage;
use crate::destination::pattern_matches;
use crate::entry::QueueId;
use crate::message::Head;
use crate::selector::Selector;
use crate::session::Ticket;
use crate::settings::VirtualTopic;
use crate::trie::Trie;
use crate::{Destination, DestinationKind, Refusal};

#[derive(Default)]
pub(super) struct Routes {
    /// By topic, temporary or not.
    pub subscriptions: Trie<QueueId>,
    /// By the topic in the queue's name, with the index of the rule that says so.
    virtual_queues: Trie<(QueueId, usize)>,
    /// Consumers of queue patterns, who are attached to each new queue that matches.
    pub queue_watchers: Trie<ConsumerKey>,
}

/// What a subscription takes.
#[derive(Default)]
pub(super) struct Filter {
    pub topics: Vec<Destination>,
    pub selector: Option<Selector>,
    /// For `noLocal`: the subscriber's own name as a sender.
    pub except_from: Option<String>,
    /// Set on durable subscriptions.
    pub definition: Option<pb::DurableSubscription>,
    /// The bridges by which a durable subscription came here.
    pub reach: Vec<Coverage>,
}

impl Filter {
    pub fn accepts(&self, topic: &Destination, head: &Head, sender: Option<&str>) -> bool {
        // A durable subscription collects each message once, at the broker where it is published.
        (self.definition.is_none() || head.path.is_empty())
            && self.reach.iter().all(|bridge| bridge.carries(topic))
            && (sender.is_none() || self.except_from.as_deref() != sender)
            && self.selects(topic, head)
    }

    /// By topic and selector alone.
    pub fn selects(&self, topic: &Destination, head: &Head) -> bool {
        self.topics.iter().any(|pattern| pattern.matches(topic))
            && self.selector.as_ref().is_none_or(|selector| selector.matches(head, 0))
    }
}

#[derive(Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(super) struct Target {
    pub queue: QueueId,
    /// The topic of a subscription's copy, where the message itself names another destination.
    pub renamed: Option<Destination>,
    /// Set for a session or a share. It has no number yet.
    pub ticket: Option<Ticket>,
}

impl Target {
    pub fn whole(queue: QueueId) -> Self {
        Self { queue, renamed: None, ticket: None }
    }

    pub fn subscription(queue: QueueId, topic: &Destination, head: &Head) -> Self {
        Self { queue, renamed: (*topic != head.destination).then(|| topic.clone()), ticket: None }
    }
}

impl VirtualTopic {
    /// The topic, or topic pattern, that a queue of this name collects under this rule.
    pub(super) fn feed_of<'a>(&self, queue: &'a str) -> Option<&'a str> {
        let mut rest = queue;
        for wanted in self.prefix.split_terminator('.') {
            let (segment, after) = rest.split_once('.')?;
            if matches!(segment, "*" | ">") || (wanted != "*" && wanted != segment) {
                return None;
            }
            rest = after;
        }
        pattern_matches(&self.topic, rest).then_some(rest)
    }
}

impl Master {
    /// Adds or removes the queue's ways in, other than its name.
    pub(super) fn set_routes(&mut self, id: QueueId, present: bool) {
        let queue = &self.queues[&id];
        let Routes { subscriptions, virtual_queues, .. } = &mut self.routes;
        for topic in queue.filter.iter().flat_map(|filter| &filter.topics) {
            if present {
                subscriptions.insert(&topic.name, id)
            } else {
                subscriptions.remove(&topic.name, id)
            }
        }
        if queue.filter.is_none() && queue.durable {
            for (index, rule) in self.settings.virtual_topics.iter().enumerate() {
                match rule.feed_of(&queue.destination.name) {
                    Some(topic) if present => virtual_queues.insert(topic, (id, index)),
                    Some(topic) => virtual_queues.remove(topic, (id, index)),
                    None => {}
                }
            }
        }
    }

    /// The plain destinations that a message reaches, after the configured forwards.
    pub(super) fn addressees(&self, head: &Head) -> Result<Vec<Destination>, Refusal> {
        let parts = head.destination.parts()?;
        if let Some(pattern) = parts.iter().find(|part| part.is_pattern()) {
            let name = pattern.to_string();
            return Err(Refusal::InvalidDestination(format!(
                "cannot send to {name:?}: wildcards are for consumers"
            )));
        }
        if self.settings.composites.is_empty() {
            return Ok(parts);
        }
        let mut reached = Vec::new();
        parts.into_iter().for_each(|part| self.forward(part, head, &mut Vec::new(), &mut reached));
        Ok(reached)
    }

    fn forward(
        &self,
        to: Destination,
        head: &Head,
        path: &mut Vec<Destination>,
        reached: &mut Vec<Destination>,
    ) {
        let rule = self
            .settings
            .composites
            .iter()
            .find(|rule| rule.from.matches(&to))
            .filter(|_| !path.contains(&to));
        if rule.is_none_or(|rule| !rule.forward_only) && !reached.contains(&to) {
            reached.push(to.clone());
        }
        path.push(to);
        for next in rule.iter().flat_map(|rule| &rule.forward_to) {
            if next.selector.as_ref().is_none_or(|selector| selector.matches(head, 0)) {
                self.forward(next.to.clone(), head, path, reached);
            }
        }
        path.pop();
    }

    /// Creates the queues among the addressees that do not exist. A temporary destination that has gone gets nothing.
    pub(super) fn targets(
        &mut self,
        addressees: &[Destination],
        head: &Head,
        sender: Option<&str>,
    ) -> Vec<Target> {
        let mut targets = Vec::new();
        for addressee in addressees {
            match addressee.kind {
                DestinationKind::Queue => targets.push(Target::whole(self.named_queue(addressee))),
                DestinationKind::TemporaryQueue => {
                    targets.extend(self.names.queue(addressee).map(Target::whole))
                }
                DestinationKind::Topic | DestinationKind::TemporaryTopic => {
                    self.touch_topic(addressee);
                    targets.extend(self.subscribers(addressee, head, sender));
                    targets.extend(self.virtual_queues(addressee).into_iter().map(Target::whole));
                    targets.extend(self.outboxes(addressee, head));
                }
            }
        }
        // A queue that is reached twice gets one copy.
        targets.sort();
        targets.dedup();
        targets
    }

    pub(super) fn virtual_queues(&self, topic: &Destination) -> Vec<QueueId> {
        let rules = &self.settings.virtual_topics;
        let feeds =
            |rule: usize| !topic.kind.is_temporary() && pattern_matches(&rules[rule].topic, &topic.name);
        let fed = self.routes.virtual_queues.matching(&topic.name).into_iter();
        fed.filter_map(|(queue, rule)| feeds(rule).then_some(queue)).collect()
    }

    /// Routes a message that was accepted earlier, and so cannot be refused any more.
    pub(super) fn route_accepted(&mut self, head: &Head, sender: Option<&str>) -> Vec<Target> {
        if let Some(route) = &head.route {
            return self.lacking(head, self.follow_route(route, head));
        }
        let addressees = self.addressees(head).unwrap_or_default();
        self.targets(&addressees, head, sender)
    }

    pub(super) fn subscribers(&self, topic: &Destination, head: &Head, sender: Option<&str>) -> Vec<Target> {
        let target = |id: QueueId| {
            let queue = &self.queues[&id];
            if queue.serves_sessions() {
                let ticket = Some(queue.grant(topic, head, sender)?);
                return Some(Target { ticket, ..Target::subscription(id, topic, head) });
            }
            queue.filter.as_ref()?.accepts(topic, head, sender).then(|| Target::subscription(id, topic, head))
        };
        self.routes.subscriptions.matching(&topic.name).into_iter().filter_map(target).collect()
    }

    pub(super) fn subscriptions_to(&self, topic: &Destination) -> Vec<QueueId> {
        self.routes.subscriptions.matching(&topic.name)
    }

    pub(super) fn has_subscribers(&self, topic: &Destination) -> bool {
        !self.subscriptions_to(topic).is_empty()
    }
}
