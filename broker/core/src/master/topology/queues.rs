//! The life of a declared queue: from its declaration until a client, its last consumer, its owner or time ends it.

use std::time::Duration;

use ferrymq_proto::record::record::Kind;

use super::Declared;
use crate::command::ConnectionId;
use crate::entry::QueueId;
use crate::master::class::Member;
use crate::master::consumer::ConsumerKey;
use crate::master::queue::Queue;
use crate::master::timers::Timer;
use crate::master::{Master, Waiter};
use crate::topology::{Overflow, QueueOptions, QueueSummary};
use crate::{Destination, Refusal};

const LEASE_MIN: Duration = Duration::from_millis(1);

fn locked(name: &str) -> Refusal {
    Refusal::Locked(format!(
        "cannot obtain exclusive access to locked queue '{name}' in vhost '/'. It could be originally declared on \
         another connection or the exclusive property value does not match that of the original declaration."
    ))
}

impl Queue {
    /// Whether it is another connection's exclusive queue.
    pub fn is_closed_to(&self, connection: ConnectionId) -> bool {
        self.declared.as_ref().and_then(|declared| declared.owner).is_some_and(|owner| owner != connection)
    }
}

impl Master {
    pub(in crate::master) fn check_owner(
        &self,
        from: ConnectionId,
        name: &Destination,
    ) -> Result<(), Refusal> {
        match self.names.queue(name) {
            Some(id) if self.queues[&id].is_closed_to(from) => Err(locked(&name.name)),
            _ => Ok(()),
        }
    }

    /// A queue that the connection may use.
    pub(super) fn existing_queue(&self, from: ConnectionId, name: &str) -> Result<QueueId, Refusal> {
        let queue = Destination::queue(name);
        self.check_owner(from, &queue)?;
        self.names
            .queue(&queue)
            .ok_or_else(|| Refusal::InvalidDestination(format!("no queue '{name}' in vhost '/'")))
    }

    /// Those who wait for its messages: no browser, bridge or get.
    pub(super) fn subscribed_to(&self, id: QueueId) -> impl Iterator<Item = ConsumerKey> {
        let classes = self.queues[&id].classes.iter().filter(|class| class.bound_for.is_none());
        let members = classes.flat_map(|class| &class.members).map(|member| member.key);
        members.filter(|key| self.consumers.get(key).is_some_and(|consumer| consumer.announced))
    }

    pub(super) fn summary(&self, id: QueueId) -> QueueSummary {
        let queue = &self.queues[&id];
        QueueSummary {
            messages: queue.stock.ready().messages,
            consumers: self.subscribed_to(id).count() as u64,
            quorum: queue.options().is_some_and(|options| options.quorum),
            consumer_timeout: queue.options().and_then(|options| options.consumer_timeout),
        }
    }

    pub(super) fn declare_queue(
        &mut self,
        from: ConnectionId,
        name: &str,
        asked: Option<QueueOptions>,
    ) -> Result<QueueSummary, Refusal> {
        let id = match (self.existing_queue(from, name), asked) {
            (Ok(id), Some(asked)) => self.redeclare(from, id, name, asked).map(|()| id)?,
            (Err(Refusal::InvalidDestination(_)), Some(asked)) => self.create_declared(from, name, asked)?,
            (found, _) => found?,
        };
        self.renew_lease(id);
        Ok(self.summary(id))
    }

    fn create_declared(
        &mut self,
        from: ConnectionId,
        name: &str,
        options: QueueOptions,
    ) -> Result<QueueId, Refusal> {
        self.check_room_for_destination()?;
        let name = Destination::queue(name);
        let id = if options.is_lasting() {
            let id = self.create_durable_queue(&name, None);
            self.journal.write(Kind::Declare(options.record(id.0, self.owner(from))));
            id
        } else {
            self.create_live_queue(name.clone(), None)
        };
        let owner = options.exclusive.then_some(from);
        self.topology.owned.extend(owner.map(|owner| (owner, id)));
        self.apply_options(id, options, owner, self.owner(from).to_owned());
        self.attach_watchers(id, &name);
        self.advise_destination(&name, false);
        Ok(id)
    }

    fn redeclare(
        &mut self,
        from: ConnectionId,
        id: QueueId,
        name: &str,
        asked: QueueOptions,
    ) -> Result<(), Refusal> {
        let current = self.queues[&id].options();
        if asked.exclusive != current.is_some_and(|current| current.exclusive) {
            return Err(locked(name));
        }
        if let Some(current) = current {
            return super::check_equivalent("queue", name, asked.difference(current));
        }
        // Another protocol has made it. Its first declaration with arguments gives it those.
        let plain = QueueOptions { durable: asked.durable, ..QueueOptions::default() };
        if asked.auto_delete {
            return super::check_equivalent("queue", name, asked.difference(&plain));
        }
        let total = self.queues[&id].stock.total;
        let is_too_short = asked.max_length.is_some_and(|max| max < total.messages)
            || asked.max_length_bytes.is_some_and(|max| max < total.bytes);
        if (is_too_short && asked.overflow == Overflow::DropHead)
            || (asked.expires.is_some() && total.messages > 0)
        {
            return Err(Refusal::IllegalState(format!(
                "these arguments could discard the {} messages that queue '{name}' in vhost '/' holds; drain it first",
                total.messages
            )));
        }
        if asked != plain {
            self.journal.write(Kind::Declare(asked.record(id.0, self.owner(from))));
            self.apply_options(id, asked, None, self.owner(from).to_owned());
        }
        Ok(())
    }

    pub(super) fn apply_options(
        &mut self,
        id: QueueId,
        options: QueueOptions,
        owner: Option<ConnectionId>,
        declarer: String,
    ) {
        let Some(queue) = self.queues.get_mut(&id) else { return };
        queue.policy.max_deliveries = options.deliveries_within(queue.policy.max_deliveries);
        if options.single_active_consumer {
            let local = queue.classes.iter().filter(|class| class.bound_for.is_none());
            queue.exclusives = local.flat_map(|class| &class.members).copied().collect();
            queue.exclusives.retain(|member| self.consumers[&member.key].announced);
            queue.exclusives.sort_by_key(Member::seniority);
            queue.reconsider_groups();
        }
        queue.declared = Some(Box::new(Declared {
            options,
            owner,
            declarer,
            last_wanted: self.now,
            lease_timer: None,
            drops_dead_letters: !self.settings.names_dead_letter_queue(&queue.destination),
            offered_below: self.next_sequence,
        }));
        self.wake(id);
        self.review_lease(id);
    }

    pub(super) fn renew_lease(&mut self, id: QueueId) {
        if let Some(declared) = self.queues.get_mut(&id).and_then(|queue| queue.declared.as_mut()) {
            declared.last_wanted = self.now;
        }
    }

    /// Deletes a queue that has gone unwanted for as long as it may, or looks again when that could be so.
    pub(in crate::master) fn review_lease(&mut self, id: QueueId) {
        let is_wanted = self.queues.contains_key(&id) && self.subscribed_to(id).next().is_some();
        let Some(declared) = self.queues.get_mut(&id).and_then(|queue| queue.declared.as_mut()) else {
            return;
        };
        let since = if is_wanted { self.now } else { declared.last_wanted };
        declared.lease_timer = declared.options.expires.map(|lease| since + lease.max(LEASE_MIN));
        match declared.lease_timer {
            Some(end) if end > self.now => self.timers.set(end, Timer::ReviewLease(id)),
            Some(_) => self.delete_queue(id),
            None => {}
        }
    }

    /// A consumer that was not a browser, a bridge or a get has left.
    pub(in crate::master) fn subscriber_left(&mut self, id: QueueId) {
        self.renew_lease(id);
        let auto_delete =
            self.queues.get(&id).and_then(Queue::options).is_some_and(|options| options.auto_delete);
        if auto_delete && self.subscribed_to(id).next().is_none() {
            self.delete_queue(id);
        }
    }

    pub(super) fn delete_named_queue(
        &mut self,
        from: ConnectionId,
        name: &str,
        if_unused: bool,
        if_empty: bool,
    ) -> Result<QueueSummary, Refusal> {
        let id = match self.existing_queue(from, name) {
            Err(Refusal::InvalidDestination(_)) => return Ok(QueueSummary::default()),
            found => found?,
        };
        let summary = self.summary(id);
        let obstacle = match () {
            () if if_unused && summary.consumers > 0 => Some("in use"),
            () if if_empty && summary.messages > 0 => Some("not empty"),
            () if self.would_starve_consumers(id) => Some("in use by a consumer of another protocol"),
            () => None,
        };
        if let Some(obstacle) = obstacle {
            return Err(Refusal::InUse(format!("queue '{name}' in vhost '/' {obstacle}")));
        }
        self.delete_and_cancel(id);
        Ok(summary)
    }

    /// Other protocols have no way to tell a consumer that its queue has gone.
    pub(in crate::master) fn would_starve_consumers(&self, id: QueueId) -> bool {
        let mut consumers = self.subscribed_to(id).map(|key| &self.consumers[&key]);
        consumers.any(|one| one.seat.is_none() && one.parts.contains(&self.queues[&id].destination))
    }

    /// Deletes the queue, and tells the consumers that can be told.
    pub(in crate::master) fn delete_and_cancel(&mut self, id: QueueId) {
        let subscribed: Vec<_> = self.subscribed_to(id).collect();
        self.delete_queue(id);
        for key in subscribed {
            if self.consumers[&key].seat.is_some() {
                self.retire_consumer(key);
                self.urgently(Waiter::Cancelled(key));
            }
        }
    }

    pub(in crate::master) fn is_bound(&self, id: QueueId) -> bool {
        self.topology.exchanges.leads_to(id)
    }

    /// The queue is being deleted.
    pub(in crate::master) fn forget_queue(&mut self, id: QueueId, queue: &Queue) {
        self.unbind_queue(id);
        let Some(declared) = &queue.declared else { return };
        self.timers.cancel(declared.lease_timer, Timer::ReviewLease(id));
        if let Some(owner) = declared.owner {
            self.topology.owned.remove(&(owner, id));
        }
    }
}
