//! Making, changing and deleting queues.

use std::time::Duration;

use ferrymq_proto::record::{self as pb, record::Kind as Record};

use super::contents::Contents;
use super::{Declaration, Filter, Kind, Queue, Queues};
use crate::entry::{Position, QueueId};
use crate::master::epoch::{SLICE, Timer, Unit};
use crate::settings::Settings;
use crate::topology::QueueOptions;
use crate::{Destination, Timestamp};

impl Queues {
    /// Takes over the durable queues, at a cost that does not depend on how much they hold.
    pub fn adopt(unit: &mut Unit) -> Self {
        let mut adopted = Vec::new();
        for (id, stored) in unit.durable().queues() {
            let kind = match (&stored.subscription, unit.durable().topology().declarations.get(&id.0)) {
                (Some(durable), _) => {
                    Kind::Subscription(Filter::durable(&stored.destination, durable).into())
                }
                (None, Some(record)) => Kind::declared(unit, (&**record).into(), None, &record.declarer),
                (None, None) => Kind::Plain,
            };
            let mut queue = Queue::new(stored.destination.clone(), kind, true, unit.now());
            queue.contents = Contents::over(&stored.backlog);
            queue.paused = stored.paused;
            adopted.push((id, queue, stored.backlog.earliest_expiry()));
        }
        let mut queues = Self::default();
        for (id, queue, expires) in adopted {
            queues.messages += queue.contents.total.messages;
            queues.install(unit, id, queue);
            queues.watch_expiry(unit, id, expires);
        }
        queues
    }

    pub fn create(
        &mut self,
        unit: &mut Unit,
        destination: Destination,
        kind: Kind,
        durable: bool,
    ) -> QueueId {
        let id = QueueId(unit.allocate(1).0);
        let queue = Queue::new(destination, kind, durable, unit.now());
        if durable {
            let destination = Some(queue.destination.clone().into());
            let subscription = queue.definition().cloned();
            unit.write(Record::CreateQueue(pb::CreateQueue { queue: id.0, destination, subscription }));
            if let Some(declaration) = queue.declaration() {
                unit.write(Record::Declare(declaration.options.record(id.0, &declaration.declarer)));
            }
        }
        self.install(unit, id, queue);
        id
    }

    fn install(&mut self, unit: &mut Unit, id: QueueId, mut queue: Queue) {
        queue.apply_policy(unit.settings());
        if queue.durable && queue.filter().is_none() {
            unit.set_timer(unit.now() + queue.policy.idle_timeout, Timer::RemoveIdleQueue(id));
        }
        self.names.add(id, &queue, &unit.settings().virtual_topics);
        let is_declared = queue.declaration().is_some();
        self.all.insert(id, Box::new(queue));
        if is_declared {
            self.extend_lease(unit, id, true);
            self.wake(id);
        }
    }

    /// Whatever has a lower number was made before a queue was last deleted.
    pub fn last_deletion(&self) -> crate::Sequence {
        self.last_deletion
    }

    pub fn delete(&mut self, unit: &mut Unit, id: QueueId) -> Option<Queue> {
        self.last_deletion = unit.next_sequence();
        let mut queue = *self.all.remove(&id)?;
        self.lagging.remove(&id);
        self.names.remove(id, &queue, &unit.settings().virtual_topics);
        self.messages -= queue.contents.total.messages;
        unit.cancel_timer(queue.expiry_timer, Timer::Expire(id));
        unit.cancel_timer(queue.declaration().and_then(|it| it.lease_timer), Timer::ReviewLease(id));
        self.abandoned.push(std::mem::take(&mut queue.contents.transient));
        self.release_abandoned(unit);
        if queue.durable {
            unit.write(Record::DeleteQueue(id.0));
        }
        Some(queue)
    }

    /// Releases a slice of the bodies that deleted queues held.
    pub fn release_abandoned(&mut self, unit: &mut Unit) {
        let Some(backlog) = self.abandoned.last_mut() else { return };
        for _ in 0..SLICE {
            let first = backlog.first_from(Position(0)).map(|entry| entry.position);
            let Some(entry) = first.and_then(|position| backlog.remove(position)) else {
                self.abandoned.pop();
                return;
            };
            unit.release_entry(&entry);
        }
    }

    /// Gives options to a durable queue that has had none.
    pub fn declare(&mut self, unit: &mut Unit, id: QueueId, options: QueueOptions, declarer: &str) {
        let Some(queue) = self.all.get_mut(&id) else { return };
        unit.write(Record::Declare(options.record(id.0, declarer)));
        queue.kind = Kind::declared(unit, options, None, declarer);
        self.apply_policy(unit, id);
        self.extend_lease(unit, id, true);
    }

    /// Changes a durable subscription's version, reach or owner.
    pub fn redefine(&mut self, unit: &mut Unit, id: QueueId, definition: pb::DurableSubscription) {
        let Some(filter) = self.filter_mut(id) else { return };
        filter.reach = definition.reach.iter().map(Into::into).collect();
        filter.definition = Some(definition.clone());
        let record = pb::CreateQueue { queue: id.0, destination: None, subscription: Some(definition) };
        unit.write(Record::Redefine(record));
    }

    fn filter_mut(&mut self, id: QueueId) -> Option<&mut Filter> {
        if let Kind::Subscription(filter) = &mut self.all.get_mut(&id)?.kind { Some(filter) } else { None }
    }

    /// For a session, whose topics come and go.
    pub fn add_topic(&mut self, id: QueueId, topic: &Destination) {
        let Some(Filter { topics, .. }) = self.filter_mut(id) else { return };
        topics.insert(topics.partition_point(|other| other < topic), topic.clone());
        self.names.by_topic.insert(&topic.name, id);
    }

    pub fn remove_topic(&mut self, id: QueueId, topic: &str) {
        let Some(filter) = self.filter_mut(id) else { return };
        if let Ok(at) = filter.topics.binary_search_by(|other| (*other.name).cmp(topic)) {
            filter.topics.remove(at);
        }
        self.names.by_topic.remove(topic, id);
    }

    /// Changes what operators see as a session's topic.
    pub fn rename_subscription(&mut self, unit: &mut Unit, id: QueueId, topic: Destination) {
        if let Some(queue) = self.all.get_mut(&id).filter(|queue| queue.filter().is_some()) {
            queue.destination = topic;
            self.apply_policy(unit, id);
        }
    }

    pub fn set_paused(&mut self, unit: &mut Unit, id: QueueId, paused: bool) {
        let Some(queue) = self.all.get_mut(&id) else { return };
        queue.paused = paused;
        if queue.durable {
            unit.write(Record::PauseQueue(pb::PauseQueue { queue: id.0, paused }));
        }
        self.wake(id);
    }

    /// The settings have changed from `old`.
    pub fn reconfigure(&mut self, unit: &mut Unit, old: &Settings) {
        let mut ids = Vec::from_iter(self.all.keys().copied());
        ids.sort_unstable();
        let reroutes = old.virtual_topics != unit.settings().virtual_topics;
        let has_new_policies = old.policies != unit.settings().policies;
        for id in ids {
            if reroutes {
                self.names.remove(id, &self.all[&id], &old.virtual_topics);
                self.names.add(id, &self.all[&id], &unit.settings().virtual_topics);
            }
            if has_new_policies {
                self.apply_policy(unit, id);
            }
        }
    }

    fn apply_policy(&mut self, unit: &mut Unit, id: QueueId) {
        let Some(queue) = self.all.get_mut(&id) else { return };
        let idle_timeout = queue.policy.idle_timeout;
        queue.apply_policy(unit.settings());
        if queue.policy.idle_timeout != idle_timeout && queue.durable && queue.filter().is_none() {
            unit.set_timer(unit.now(), Timer::RemoveIdleQueue(id));
        }
        self.wake(id);
    }

    pub fn touch(&mut self, id: QueueId, now: Timestamp) {
        if let Some(queue) = self.all.get_mut(&id) {
            queue.last_used = now;
        }
    }

    fn declaration_mut(&mut self, id: QueueId) -> Option<&mut Declaration> {
        if let Kind::Declared(declaration) = &mut self.all.get_mut(&id)?.kind {
            Some(declaration)
        } else {
            None
        }
    }

    /// A declared queue has been declared again, fetched from or left by a consumer.
    pub fn renew_lease(&mut self, id: QueueId, now: Timestamp) {
        if let Some(declaration) = self.declaration_mut(id) {
            declaration.last_wanted = now;
        }
    }

    /// Sets a timer for when the queue will have gone unwanted for as long as it may. False if that is so already.
    pub fn extend_lease(&mut self, unit: &mut Unit, id: QueueId, is_wanted: bool) -> bool {
        let Some(declaration) = self.declaration_mut(id) else { return true };
        let Some(lease) = declaration.options.expires else { return true };
        let since = if is_wanted { unit.now() } else { declaration.last_wanted };
        let end = since + lease.max(Duration::from_millis(1));
        declaration.lease_timer = Some(end);
        unit.set_timer(end, Timer::ReviewLease(id));
        end > unit.now()
    }
}
