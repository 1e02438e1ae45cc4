//! Which queues and topics exist. They come into being when first used, and go on request or when idle.

use std::collections::{BTreeMap, HashMap};
use std::time::Duration;

use ferrymq_proto::record::{self as pb, record::Kind};

use super::Master;
use super::queue::Queue;
use super::routing::Filter;
use super::stock::Stock;
use super::subscriptions::{SubscriptionName, name_of};
use super::tally::Meter;
use super::temporary::Temporary;
use super::timers::Timer;
use crate::command::ConnectionId;
use crate::entry::QueueId;
use crate::{Destination, DestinationKind, Refusal, Timestamp};

/// The least time between two looks at whether a destination is idle.
const IDLE_INTERVAL: Duration = Duration::from_millis(100);

pub(super) struct Names {
    /// Temporary ones too.
    queues: HashMap<Destination, QueueId>,
    pub topics: BTreeMap<Destination, Topic>,
    pub temporaries: BTreeMap<Destination, Temporary>,
    pub subscriptions: BTreeMap<SubscriptionName, QueueId>,
    /// Only for destinations that have some.
    pub users: HashMap<Destination, Users>,
    /// Until then, the owner of a temporary destination may still be on its way from the last master.
    pub takeover_ends: Timestamp,
}

/// A topic is only a name, remembered for advisories and for operators.
#[derive(Default)]
pub(super) struct Topic {
    last_used: Timestamp,
    pub published: u64,
    pub meter: Meter,
}

#[derive(Clone, Copy, Default, PartialEq, Eq)]
pub(super) struct Users {
    pub producers: i32,
    pub consumers: i32,
}

impl Names {
    pub fn new(takeover_ends: Timestamp) -> Self {
        Self {
            queues: HashMap::new(),
            topics: BTreeMap::new(),
            temporaries: BTreeMap::new(),
            subscriptions: BTreeMap::new(),
            users: HashMap::new(),
            takeover_ends,
        }
    }

    pub fn queue(&self, name: &Destination) -> Option<QueueId> {
        self.queues.get(name).copied()
    }

    /// In the order they were created.
    pub fn queues_where(&self, wanted: impl Fn(&Destination) -> bool) -> Vec<QueueId> {
        let mut ids: Vec<_> =
            self.queues.iter().filter(|(name, _)| wanted(name)).map(|(_, &id)| id).collect();
        ids.sort_unstable();
        ids
    }

    /// Returns the new counts.
    pub fn count_users(&mut self, destination: &Destination, change: impl FnOnce(&mut Users)) -> Users {
        let mut users = self.users.remove(destination).unwrap_or_default();
        change(&mut users);
        if users != Users::default() {
            self.users.insert(destination.clone(), users);
        }
        users
    }
}

impl Master {
    /// Takes over the durable queues, at a cost that does not depend on how much they hold.
    pub(super) fn adopt_queues(&mut self) {
        let mut adopted = Vec::new();
        for (id, stored) in self.durable.queues() {
            let filter =
                stored.subscription.as_ref().map(|durable| Filter::durable(&stored.destination, durable));
            let mut queue = self.new_queue(stored.destination.clone(), filter, true);
            queue.stock = Stock::over(&stored.backlog);
            queue.paused = stored.paused;
            adopted.push((id, queue, stored.backlog.earliest_expiry()));
        }
        for (id, queue, expires) in adopted {
            self.messages += queue.stock.total.messages;
            self.install(id, queue);
            self.watch_expiry(id, expires);
        }
    }

    fn new_queue(&self, destination: Destination, filter: Option<Filter>, durable: bool) -> Queue {
        let governing = filter.as_ref().and_then(|filter| filter.topics.first()).unwrap_or(&destination);
        let policy = self.settings.policy_for(governing);
        Queue::new(destination, filter, durable, policy, self.now)
    }

    fn install(&mut self, id: QueueId, queue: Queue) {
        if let Some(definition) = queue.definition() {
            self.names.subscriptions.insert(name_of(definition), id);
        } else if queue.filter.is_none() {
            self.names.queues.insert(queue.destination.clone(), id);
            if queue.durable {
                self.timers.set(self.now + queue.policy.idle_timeout, Timer::RemoveIdleQueue(id));
            }
        }
        self.queues.insert(id, queue);
        self.set_routes(id, true);
    }

    pub(super) fn create_live_queue(&mut self, destination: Destination, filter: Option<Filter>) -> QueueId {
        let id = QueueId(self.allocate(1).0);
        self.install(id, self.new_queue(destination, filter, false));
        id
    }

    pub(super) fn create_durable_queue(
        &mut self,
        name: &Destination,
        subscription: Option<pb::DurableSubscription>,
    ) -> QueueId {
        let id = QueueId(self.allocate(1).0);
        let filter = subscription.as_ref().map(|durable| Filter::durable(name, durable));
        let destination = Some(name.clone().into());
        self.journal.write(Kind::CreateQueue(pb::CreateQueue { queue: id.0, destination, subscription }));
        self.install(id, self.new_queue(name.clone(), filter, true));
        id
    }

    /// The queue of this name, which is created if need be.
    pub(super) fn named_queue(&mut self, name: &Destination) -> QueueId {
        self.names.queue(name).unwrap_or_else(|| {
            let id = self.create_durable_queue(name, None);
            self.attach_watchers(id, name);
            self.advise_destination(name, false);
            id
        })
    }

    pub(super) fn touch_topic(&mut self, topic: &Destination) {
        if let Some(known) = self.names.topics.get_mut(topic) {
            known.last_used = self.now;
        } else if !topic.is_advisory()
            && !topic.kind.is_temporary()
            && (self.names.topics.len() as u64) < self.settings.limits.destinations
        {
            self.names.topics.insert(topic.clone(), Topic { last_used: self.now, ..Topic::default() });
            let timeout = self.settings.policy_for(topic).idle_timeout;
            self.timers.set(self.now + timeout, Timer::RemoveIdleTopic(topic.clone()));
            self.advise_destination(topic, false);
        }
    }

    pub(super) fn check_room_for_destination(&self) -> Result<(), Refusal> {
        let names = &self.names;
        let limit = self.settings.limits.destinations;
        if names.queues.len().max(names.temporaries.len()) as u64 + names.subscriptions.len() as u64 >= limit
        {
            let text = format!(
                "the broker has reached its limit of {limit} destinations; remove some or raise the limit"
            );
            return Err(Refusal::OverLimit(text));
        }
        Ok(())
    }

    /// Refuses a send that would reach a temporary destination that has gone, or create one queue too many.
    pub(super) fn check_addressees(
        &mut self,
        from: ConnectionId,
        addressees: &[Destination],
    ) -> Result<(), Refusal> {
        addressees.iter().try_for_each(|addressee| match addressee.kind {
            DestinationKind::Queue if self.names.queue(addressee).is_none() => {
                self.check_room_for_destination()
            }
            DestinationKind::Queue | DestinationKind::Topic => Ok(()),
            _ => self.check_temporary_addressee(from, addressee),
        })
    }

    pub(super) fn create_destination(
        &mut self,
        from: ConnectionId,
        destination: &Destination,
    ) -> Result<(), Refusal> {
        for part in destination.parts()?.iter().filter(|part| !part.is_pattern()) {
            match part.kind {
                DestinationKind::Topic => self.touch_topic(part),
                DestinationKind::Queue => drop(self.checked_queue(part)?),
                _ => self.create_temporary(from, part)?,
            }
        }
        Ok(())
    }

    /// [`Self::named_queue`], within the limit on destinations.
    pub(super) fn checked_queue(&mut self, name: &Destination) -> Result<QueueId, Refusal> {
        if self.names.queue(name).is_none() {
            self.check_room_for_destination()?;
        }
        Ok(self.named_queue(name))
    }

    /// Deleting a topic deletes the durable subscriptions to exactly that topic.
    pub(super) fn delete_destination(
        &mut self,
        from: ConnectionId,
        destination: &Destination,
    ) -> Result<(), Refusal> {
        let parts = destination.parts()?;
        parts.iter().try_for_each(|part| self.check_temporary_owner(from, part))?;
        let named = |name: &Destination| parts.iter().any(|part| part.matches(name));
        let mut doomed: Vec<_> = parts.iter().filter_map(|part| self.names.queue(part)).collect();
        if parts.iter().any(|part| part.is_pattern() || part.kind == DestinationKind::Topic) {
            doomed.extend(self.names.queues_where(named));
            doomed.extend(self.names.subscriptions.values().filter(|id| named(&self.queues[id].destination)));
        }
        let subscribed =
            parts.iter().any(|part| self.names.users.get(part).is_some_and(|users| users.consumers > 0));
        if subscribed || doomed.iter().any(|id| self.queues[id].is_attended()) {
            let name = destination.to_string();
            return Err(Refusal::InUse(format!(
                "{name:?} still has an active subscription; close its consumers first"
            )));
        }
        for id in doomed {
            self.end_subscription(id);
            self.delete_queue(id);
        }
        parts.iter().for_each(|part| self.remove_temporary(part));
        if parts.iter().any(|part| part.kind == DestinationKind::Topic) {
            let topics: Vec<_> = self.names.topics.keys().filter(|topic| named(topic)).cloned().collect();
            topics.iter().for_each(|topic| self.remove_topic(topic));
        }
        Ok(())
    }

    /// Its consumers are not told.
    pub(super) fn delete_queue(&mut self, id: QueueId) {
        if !self.queues.contains_key(&id) {
            return;
        }
        self.set_routes(id, false);
        let Some(mut queue) = self.queues.remove(&id) else { return };
        for proxy in queue.consumers() {
            self.consumers
                .get_mut(&proxy)
                .into_iter()
                .for_each(|proxy| proxy.queues.retain(|&other| other != id));
        }
        queue
            .browsers
            .iter()
            .flat_map(|class| &class.members)
            .for_each(|member| self.end_browse_if_done(member.key));
        self.forget_queue(id, &queue);
        self.untie_all(id, &queue);
        self.timers.cancel(queue.expiry_timer, Timer::Expire(id));
        self.messages -= queue.stock.total.messages;
        self.admission.message_left(queue.holds_producers);
        queue.stock.transient.freeze().entries().for_each(|entry| self.release_entry(entry));
        if queue.durable {
            self.journal.write(Kind::DeleteQueue(id.0));
        }
        if let Some(definition) = queue.definition() {
            self.names.subscriptions.remove(&name_of(definition));
        } else if queue.filter.is_none() {
            self.names.queues.remove(&queue.destination);
            if !queue.destination.kind.is_temporary() {
                self.advise_destination(&queue.destination, true);
            }
        }
        self.forget_session(id, &mut queue);
    }

    fn remove_topic(&mut self, topic: &Destination) {
        self.names.topics.remove(topic);
        self.advise_destination(topic, true);
    }

    /// When to look again at a destination that is not idle yet.
    fn idle_check_after(&self, in_use: bool, last_used: Timestamp, timeout: Duration) -> Option<Timestamp> {
        let at = if in_use { self.now + timeout.max(IDLE_INTERVAL) } else { last_used + timeout };
        (at > self.now).then_some(at)
    }

    pub(super) fn remove_queue_if_idle(&mut self, id: QueueId) {
        let Some(queue) = self.queues.get(&id) else { return };
        let in_use = queue.stock.total.messages > 0
            || queue.consumers().next().is_some()
            || queue.paused
            || self.is_bound(id)
            || self.names.users.contains_key(&queue.destination);
        match self.idle_check_after(in_use, queue.last_used, queue.policy.idle_timeout) {
            Some(at) => self.timers.set(at, Timer::RemoveIdleQueue(id)),
            None => self.delete_queue(id),
        }
    }

    pub(super) fn remove_topic_if_idle(&mut self, topic: Destination) {
        let Some(&Topic { last_used, .. }) = self.names.topics.get(&topic) else { return };
        let in_use = self.has_subscribers(&topic) || self.names.users.contains_key(&topic);
        match self.idle_check_after(in_use, last_used, self.settings.policy_for(&topic).idle_timeout) {
            Some(at) => self.timers.set(at, Timer::RemoveIdleTopic(topic)),
            None => self.remove_topic(&topic),
        }
    }
}
