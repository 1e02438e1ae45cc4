//! Finds or makes the queues behind what a consumer asks for: queues, patterns, topics and durable subscriptions.

use ferrymq_proto::record as pb;

use super::Master;
use super::routing::Filter;
use crate::command::{ConnectionId, Subscription};
use crate::entry::QueueId;
use crate::selector::Selector;
use crate::{Destination, DestinationKind, Refusal};

impl Filter {
    /// The name and the selector were checked when the subscription was made.
    pub fn durable(topic: &Destination, durable: &pb::DurableSubscription) -> Self {
        Self {
            topics: topic.parts().unwrap_or_default(),
            selector: durable.selector.as_deref().and_then(|text| Selector::parse(text).ok()),
            except_from: durable.no_local.then(|| durable.client_id.clone()),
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
..Default::default()
            };
            let id = self.durable_subscription(&subscription.destination, durable)?;
            self.create_destination(from, &subscription.destination)?;
            return Ok(vec![id]);
        }

        let mut ids = Vec::new();
        for queue in &queues {
            // A pattern on the consumer side of a virtual topic is also a queue, which collects what it matches.
            let collects =
                self.settings.virtual_topics.iter().any(|rule| rule.feed_of(&queue.name).is_some());
            if !queue.is_pattern() || (collects && !subscription.browser) {
                ids.push(self.checked_queue(queue)?);
            }
            if queue.is_pattern() {
                ids.extend(self.names.queues_where(|name| queue.matches(name)));
            }
        }
        ids.sort_unstable();
        ids.dedup();
        if let Some(first) = topics.first().cloned() {
            let plain =
                topics.iter().filter(|topic| topic.kind == DestinationKind::Topic && !topic.is_pattern());
            plain.for_each(|topic| self.touch_topic(topic));
            let except_from = subscription.no_local.then(|| self.connection(from).sender.to_string());
            ids.push(
                self.create_live_queue(
                    first,
                    Some(Filter { topics, selector: selector.cloned(), except_from }),
                ),
            );
        }
        Ok(ids)
    }

    fn client_id(&self, from: ConnectionId) -> Result<String, Refusal> {
        let missing = || Refusal::IllegalState("a durable subscription needs a client id".to_owned());
        self.connection(from).client.client_id.clone().ok_or_else(missing)
    }

    /// A change of topic, selector or `noLocal` starts the subscription afresh.
    fn durable_subscription(
        &mut self,
        topic: &Destination,
        durable: pb::DurableSubscription,
    ) -> Result<QueueId, Refusal> {
        let key = (durable.client_id.clone(), durable.name.clone());
        match self.idle_subscription(&key)? {
            Some(id) => {
                let queue = &self.queues[&id];
                let same = queue.filter.as_ref().is_some_and(|filter| {
                    filter.selector.as_ref().map(Selector::text) == durable.selector.as_deref()
                        && filter.except_from.is_some() == durable.no_local
                });
                if same && queue.destination == *topic {
                    return Ok(id);
                }
                self.delete_queue(id);
            }
            None => self.check_room_for_destination()?,
        }
        let id = self.create_durable_queue(topic, Some(durable));
        self.names.subscriptions.insert(key, id);
        Ok(id)
    }

    /// Refuses if the subscription has a consumer.
    fn idle_subscription(&self, key: &(String, String)) -> Result<Option<QueueId>, Refusal> {
        match self.names.subscriptions.get(key) {
            Some(id) if self.queues[id].consumers().next().is_some() => Err(Refusal::InUse(format!(
                "the durable subscription {:?} of client {:?} is in use",
                key.1, key.0
            ))),
            id => Ok(id.copied()),
        }
    }

    pub(super) fn unsubscribe(&mut self, from: ConnectionId, name: String) -> Result<(), Refusal> {
        let key = (self.client_id(from)?, name);
        let missing = || {
            Refusal::InvalidDestination(format!("client {:?} has no durable subscription {:?}", key.0, key.1))
        };
        self.delete_queue(self.idle_subscription(&key)?.ok_or_else(missing)?);
        Ok(())
    }
}
