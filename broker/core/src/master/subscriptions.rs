//! Finds or makes the queues behind what a consumer asks for: queues, patterns, topics and durable subscriptions.

use ferrymq_proto::record as pb;

use super::Master;
use super::network::Coverage;
use super::routing::Filter;
use crate::command::{ConnectionId, Reply, Subscription};
use crate::entry::QueueId;
use crate::selector::Selector;
use crate::session::{SESSION, SHARE, is_reserved};
use crate::{Destination, DestinationKind, Refusal};

/// The client id and the name of a durable subscription.
pub(super) type SubscriptionName = (String, String);

pub(super) fn name_of(definition: &pb::DurableSubscription) -> SubscriptionName {
    (definition.client_id.clone(), definition.name.clone())
}

fn missing((client_id, name): &SubscriptionName) -> Refusal {
    Refusal::InvalidDestination(format!("client {client_id:?} has no durable subscription {name:?}"))
}

impl Filter {
    /// The name and the selector were checked when the subscription was made.
    pub fn durable(topic: &Destination, durable: &pb::DurableSubscription) -> Self {
        Self {
            // A session's topics come with its filters.
            topics: if durable.name == SESSION { Vec::new() } else { topic.parts().unwrap_or_default() },
            selector: durable.selector.as_deref().and_then(|text| Selector::parse(text).ok()),
            except_from: durable.no_local.then(|| durable.client_id.clone()),
            definition: Some(durable.clone()),
            reach: durable.reach.iter().map(Coverage::from).collect(),
        }
    }
}

impl Master {
    pub(super) fn queues_to_consume(
        &mut self,
        from: ConnectionId,
        subscription: &Subscription,
        parts: &[Destination],
        selector: Option<&Selector>,
    ) -> Result<Vec<QueueId>, Refusal> {
        let (queues, topics): (Vec<_>, Vec<_>) = parts.iter().cloned().partition(|part| part.kind.is_queue());
        let refuse = |why: &str| Err(Refusal::InvalidDestination(why.to_owned()));
        if subscription.browser && !topics.is_empty() {
            return refuse("only queues can be browsed");
        }
        if subscription.durable.is_some() && parts.iter().any(|part| part.kind != DestinationKind::Topic) {
            return refuse("a durable subscription needs a topic that is not temporary");
        }
        for part in parts {
            self.check_temporary_owner(from, part)?;
            if part.kind.is_temporary() && !self.names.temporaries.contains_key(part) {
                return refuse(&format!("the temporary destination {:?} does not exist", part.to_string()));
            }
        }
        if let Some(name) = &subscription.durable {
            let durable = pb::DurableSubscription {
                client_id: self.client_id(from)?,
                name: name.clone(),
                selector: selector.map(|selector| selector.text().to_owned()),
                no_local: subscription.no_local,
                owner: self.owner(from).to_owned(),
                ..Default::default()
            };
            let id = self.durable_subscription(&subscription.destination, durable)?;
            self.create_destination(from, &subscription.destination)?;
            return Ok(vec![id]);
        }

        let mut ids = Vec::new();
        for queue in &queues {
            ids.extend(self.queues_named(queue, !subscription.browser)?);
        }
        ids.sort_unstable();
        ids.dedup();
        if let Some(first) = topics.first().cloned() {
            topics.iter().filter(|topic| !topic.is_pattern()).for_each(|topic| self.touch_topic(topic));
            let except_from = subscription.no_local.then(|| self.connection(from).sender.to_string());
            ids.push(self.create_live_queue(
                first,
                Some(Filter { topics, selector: selector.cloned(), except_from, ..Filter::default() }),
            ));
        }
        Ok(ids)
    }

    /// The queue of a plain name, which is created if need be, or the queues that a pattern matches.
    pub(super) fn queues_named(
        &mut self,
        name: &Destination,
        consuming: bool,
    ) -> Result<Vec<QueueId>, Refusal> {
        if name.kind.is_temporary() {
            return Ok(self.names.queue(name).into_iter().collect());
        }
        if !name.is_pattern() {
            return Ok(vec![self.checked_queue(name)?]);
        }
        // A pattern on the consumer side of a virtual topic is also a queue, which collects what it matches.
        if consuming && self.settings.virtual_topics.iter().any(|rule| rule.feed_of(&name.name).is_some()) {
            self.checked_queue(name)?;
        }
        Ok(self.names.queues_where(|queue| name.matches(queue)))
    }

    pub(super) fn client_id(&self, from: ConnectionId) -> Result<String, Refusal> {
        let missing = || Refusal::IllegalState("a durable subscription needs a client id".to_owned());
        self.connection(from).client.client_id.clone().ok_or_else(missing)
    }

    /// A change of topic, selector or `noLocal` starts the subscription afresh.
    fn durable_subscription(
        &mut self,
        topic: &Destination,
        durable: pb::DurableSubscription,
    ) -> Result<QueueId, Refusal> {
        let name = name_of(&durable);
        let existing = self.idle_subscription(&name)?;
        match existing.filter(|&id| self.is_defined_as(id, topic, &durable)) {
            Some(id) => {
                self.bring_home(id);
                self.hand_subscription(id, durable.owner);
                Ok(id)
            }
            None => {
                if existing.is_none() {
                    self.check_room_for_destination()?;
                }
                let version = self.next_version(&name);
                Ok(self.replace_subscription(topic, pb::DurableSubscription { version, ..durable }))
            }
        }
    }

    pub(super) fn is_defined_as(
        &self,
        id: QueueId,
        topic: &Destination,
        other: &pb::DurableSubscription,
    ) -> bool {
        let queue = &self.queues[&id];
        let same =
            |own: &pb::DurableSubscription| own.selector == other.selector && own.no_local == other.no_local;
        queue.destination == *topic && queue.definition().is_some_and(same)
    }

    /// Refuses if the subscription has a consumer, or is not for a consumer to name.
    fn idle_subscription(&self, key: &SubscriptionName) -> Result<Option<QueueId>, Refusal> {
        if is_reserved(&key.0, &key.1) {
            let text = format!(
                "the name {SESSION:?} and the client id {SHARE:?} are reserved for MQTT's subscriptions"
            );
            return Err(Refusal::Forbidden(text));
        }
        match self.names.subscriptions.get(key) {
            Some(id) if self.queues[id].is_attended() => Err(Refusal::InUse(format!(
                "the durable subscription {:?} of client {:?} is in use",
                key.1, key.0
            ))),
            id => Ok(id.copied()),
        }
    }

    pub(super) fn find_subscription(&self, from: ConnectionId, name: String) -> Result<Reply, Refusal> {
        let key = (self.client_id(from)?, name);
        let queue = &self.queues[self.names.subscriptions.get(&key).ok_or_else(|| missing(&key))?];
        let pb::DurableSubscription { selector, no_local, .. } =
            queue.definition().ok_or_else(|| missing(&key))?;
        Ok(Reply::Subscription {
            topic: queue.destination.clone(),
            selector: selector.clone(),
            no_local: *no_local,
        })
    }

    pub(super) fn unsubscribe(&mut self, from: ConnectionId, name: String) -> Result<(), Refusal> {
        let key = (self.client_id(from)?, name);
        let id = self.idle_subscription(&key)?.ok_or_else(|| missing(&key))?;
        self.end_subscription(id);
        self.delete_queue(id);
        Ok(())
    }
}
