//! The ways of a message into a queue, between its states there, and out again.

use std::time::Duration;

use ferrymq_proto::record::{self as pb, record::Kind as Record};

use super::{Count, Queue, Queues, Tally, View};
use crate::Timestamp;
use crate::backlog::Frozen;
use crate::entry::{Entry, Position, QueueId};
use crate::master::epoch::{Epoch, SLICE, Timer, Unit, Waiter};
use crate::message::Home;
use crate::settings::WhenFull;

/// The least time between two looks at one queue for expired messages. Dispatch makes its own check.
const EXPIRY_INTERVAL: Duration = Duration::from_millis(100);

impl Queues {
    pub fn view<'a>(&'a self, epoch: &'a Epoch, id: QueueId) -> Option<View<'a>> {
        Some(self.get(id)?.contents.view(epoch.durable().queue(id)))
    }

    /// `None` if the queue has been deleted.
    pub fn entry(&self, epoch: &Epoch, id: QueueId, position: Position) -> Option<Entry> {
        self.view(epoch, id)?.get(position)
    }

    pub fn is_durable(&self, epoch: &Epoch, id: QueueId, position: Position) -> bool {
        self.view(epoch, id).is_some_and(|view| view.is_durable(position))
    }

    /// The entries that are live state. They may refer to logged bodies.
    pub fn freeze_transient(&self) -> Vec<Frozen> {
        self.all.values().map(|queue| queue.contents.transient.freeze()).collect()
    }

    pub fn count(&mut self, id: QueueId, count: Count, now: Timestamp) {
        if let Some(queue) = self.all.get_mut(&id) {
            count_in(queue, &mut self.tally, count, now);
        }
    }

    /// Adds an entry that has its place. It is durable if both its body and the queue are, unless it is to come at most
    /// once. Either way it is ready only once the unit is committed, unless it `is_news`, an advisory that must not fall
    /// behind the message that it concerns. `window` is how much the queue's consumers prefetch together.
    pub fn add(&mut self, unit: &mut Unit, id: QueueId, entry: Entry, window: u64, is_news: bool) {
        let queue = self.all.get_mut(&id).expect("routing names only queues that exist");
        let is_logged = entry.body().home == Home::Log;
        if queue.durable && is_logged && !entry.is_at_most_once() {
            let is_delivered_soon = queue.contents.total.messages < window;
            if is_delivered_soon {
                queue.lookahead.ride_along(entry.position);
            }
            unit.write(Record::Enqueue(entry.record(id, is_delivered_soon)));
        } else {
            queue.contents.transient.insert(entry);
        }
        queue.contents.add(&entry);
        queue.last_used = unit.now();
        count_in(queue, &mut self.tally, Count::Enqueued, unit.now());
        self.messages += 1;
        // A retained message may be copied, with no record, before its own is committed.
        if (unit.has_records() && !is_news) || (is_logged && unit.has_pending_records()) {
            if queue.contents.expect(&entry, unit.has_records().then(|| unit.number())) {
                unit.urgently(Waiter::Arrived(id));
            }
        } else {
            self.watch_expiry(unit, id, entry.expires());
            self.wake(id);
        }
    }

    /// The unit of the queue's oldest pending arrival is committed.
    pub fn arrived(&mut self, unit: &mut Unit, id: QueueId) {
        let expires = self.all.get_mut(&id).and_then(|queue| queue.contents.arrived());
        self.watch_expiry(unit, id, expires);
        self.wake(id);
    }

    /// Keeps a ready entry from everybody else.
    pub fn hold(&mut self, id: QueueId, entry: &Entry) {
        if let Some(queue) = self.all.get_mut(&id) {
            queue.contents.hold(entry);
        }
    }

    /// Makes a held entry ready again, in its old place. The consumers' cursors must be told.
    pub(in crate::master::parts) fn unhold(
        &mut self,
        epoch: &Epoch,
        id: QueueId,
        position: Position,
    ) -> bool {
        let (Some(entry), Some(queue)) = (self.entry(epoch, id, position), self.all.get_mut(&id)) else {
            return false;
        };
        queue.contents.unhold(&entry);
        queue.sweeper.returned(position);
        self.wake(id);
        true
    }

    /// Stops counting the entry. It keeps its body until it is [erased](Self::erase).
    pub fn leave(&mut self, id: QueueId, entry: &Entry, now: Timestamp) {
        if let Some(queue) = self.all.get_mut(&id) {
            queue.contents.leave(entry);
            queue.last_used = now;
            self.messages -= 1;
        }
    }

    /// Takes an entry that has left out of its backlog.
    pub fn erase(&mut self, unit: &mut Unit, id: QueueId, position: Position) {
        let Some(queue) = self.all.get_mut(&id) else { return };
        match queue.contents.transient.remove(position) {
            Some(entry) => {
                queue.contents.forget(position);
                unit.release_entry(&entry);
            }
            None => {
                unit.write(Record::Remove(position.in_queue(id)));
                unit.eventually(Waiter::Removed(id, position));
            }
        }
    }

    /// The removal of a durable entry is committed.
    pub fn removed(&mut self, id: QueueId, position: Position) {
        if let Some(queue) = self.all.get_mut(&id) {
            queue.contents.forget(position);
        }
    }

    pub fn count_failure(&mut self, unit: &mut Unit, id: QueueId, entry: Entry) {
        let (position, failures) = (entry.position, entry.failures.saturating_add(1));
        let is_durable = self.is_durable(unit, id, position);
        let Some(queue) = self.all.get_mut(&id) else { return };
        if is_durable {
            queue.contents.set_pending_failures(position, failures);
            unit.write(Record::Fail(pb::Fail {
                place: Some(position.in_queue(id)),
                failures: failures.into(),
            }));
            unit.eventually(Waiter::FailuresLogged(id, position, failures));
        } else {
            queue.contents.transient.set_failures(position, failures);
        }
    }

    pub fn failures_logged(&mut self, id: QueueId, position: Position, failures: u16) {
        if let Some(queue) = self.all.get_mut(&id) {
            queue.contents.failures_logged(position, failures);
        }
    }

    /// Makes a held entry count as redelivered from now on, under any master, without counting a failure.
    pub fn flag(&mut self, unit: &mut Unit, id: QueueId, position: Position) {
        let Some(queue) = self.all.get_mut(&id) else { return };
        let view = queue.contents.view(unit.durable().queue(id));
        let Some(entry) = view.get(position).filter(|entry| view.redeliveries(entry) == 0) else { return };
        if view.is_durable(position) {
            queue.contents.set_pending_flag(position);
            // No record changes an entry's flags, so the entry is replaced, within one unit.
            unit.write(Record::Remove(position.in_queue(id)));
            unit.write(Record::Enqueue(entry.as_suspect().record(id, false)));
            unit.eventually(Waiter::FlagLogged(id, position));
        } else {
            queue.contents.transient.remove(position);
            queue.contents.transient.insert(entry.as_suspect());
        }
    }

    pub fn flag_logged(&mut self, id: QueueId, position: Position) {
        if let Some(queue) = self.all.get_mut(&id) {
            queue.contents.flag_logged(position);
        }
    }

    /// Makes sure that the queue is looked at once `expires` has come.
    pub fn watch_expiry(&mut self, unit: &mut Unit, id: QueueId, expires: Option<Timestamp>) {
        let Some(at) = expires else { return };
        let Some(queue) = self.all.get_mut(&id) else { return };
        if queue.expiry_timer.is_none_or(|set| at + EXPIRY_INTERVAL < set) {
            unit.cancel_timer(queue.expiry_timer.replace(at), Timer::Expire(id));
            unit.set_timer(at, Timer::Expire(id));
        }
    }

    /// The queue is not looked at again until [`Self::expired`] is called, or an entry that expires arrives.
    pub fn stop_watching_expiry(&mut self, unit: &mut Unit, id: QueueId) {
        if let Some(queue) = self.all.get_mut(&id) {
            unit.cancel_timer(queue.expiry_timer.take(), Timer::Expire(id));
        }
    }

    /// A slice of the ready entries that have expired. The queue's timer, which has fired, is set for the rest.
    pub fn expired(&mut self, unit: &mut Unit, id: QueueId) -> Vec<Entry> {
        let Some(queue) = self.all.get_mut(&id) else { return Vec::new() };
        unit.cancel_timer(queue.expiry_timer.take(), Timer::Expire(id));
        let (view, now) = (queue.contents.view(unit.durable().queue(id)), unit.now());
        let expired = view.backlogs().flat_map(|backlog| backlog.expired(now));
        let arrived = expired.filter(|entry| entry.sequence() <= view.horizon());
        let due = Vec::from_iter(arrived.filter_map(|entry| view.ready(entry.position)).take(SLICE));
        let pause = if due.len() == SLICE { Duration::from_millis(1) } else { EXPIRY_INTERVAL };
        let next = view.backlogs().filter_map(|backlog| backlog.earliest_expiry()).min();
        self.watch_expiry(unit, id, next.map(|at| at.max(now + pause)));
        self.wake(id);
        due
    }

    /// The oldest ready entry, if the queue's policy says that it is one too many.
    pub fn over_policy_limit(&mut self, epoch: &Epoch, id: QueueId) -> Option<Entry> {
        let queue = self.all.get_mut(&id).filter(|queue| !queue.lookahead.is_awaited())?;
        let (limit, when_full) = queue.limit();
        (when_full == WhenFull::DropOldest && queue.contents.ready().exceeds(limit)).then_some(())?;
        self.oldest_ready(epoch, id)
    }

    /// Of the subscriptions that may shed and that are `wanted`, the one with the most ready.
    pub fn furthest_behind(&mut self, wanted: impl Fn(&Queue) -> bool) -> Option<QueueId> {
        let ready = |id: &QueueId| self.all[id].contents.ready().messages;
        self.lagging.retain(|id| ready(id) > 0 && self.all[id].may_shed());
        self.lagging.iter().copied().filter(|id| wanted(&self.all[id])).max_by_key(ready)
    }

    pub fn oldest_ready(&mut self, epoch: &Epoch, id: QueueId) -> Option<Entry> {
        let queue = self.all.get_mut(&id)?;
        queue.sweeper.peek_oldest(queue.contents.view(epoch.durable().queue(id)))
    }

    /// The entry that would be delivered next, if the queue is longer than declared and drops its head.
    pub fn over_declared_limit(&mut self, epoch: &Epoch, id: QueueId) -> Option<Entry> {
        let queue = self.all.get_mut(&id).filter(|queue| !queue.lookahead.is_awaited())?;
        let drops_head = !queue.declaration()?.rejects_publishes();
        (drops_head && queue.contents.ready().exceeds(queue.declared_limit())).then_some(())?;
        queue.sweeper.peek(queue.contents.view(epoch.durable().queue(id)))
    }
}

fn count_in(queue: &mut Queue, total: &mut Tally, count: Count, now: Timestamp) {
    queue.tally.add(count, now);
    if queue.filter().is_none() || !queue.destination.is_advisory() {
        total.add(count, now);
    }
}

#[cfg(test)]
impl Queues {
    /// Adds a logged message of 10 bytes to the end of the queue.
    pub fn add_for_test(&mut self, epoch: &mut Epoch, id: QueueId, head: &crate::message::Head) -> Entry {
        let unit = &mut epoch.unit();
        let sequence = unit.allocate(1);
        let entry = Entry::new(head, crate::entry::Body::logged(sequence.0, 10), unit.now());
        let entry = entry.placed(sequence, false, false);
        self.add(unit, id, entry, 0, false);
        entry
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::Destination;
    use crate::master::parts::queues::Kind;
    use crate::message::Head;

    /// Total, ready and held.
    fn counts(queues: &Queues, id: QueueId) -> [u64; 3] {
        let contents = &queues[id].contents;
        assert_eq!(
            (queues.messages(), contents.total.bytes),
            (contents.total.messages, 10 * queues.messages())
        );
        [contents.total, contents.ready(), contents.held].map(|amount| amount.messages)
    }

    #[test]
    fn counts_follow_an_entry_and_it_becomes_ready_only_with_a_wake_up() {
        let (mut epoch, mut queues) = (Epoch::for_test(), Queues::default());
        let id = queues.create(&mut epoch.unit(), Destination::queue("q"), Kind::Plain, true);
        let entry = queues.add_for_test(&mut epoch, id, &Head::default());
        assert_eq!((counts(&queues, id), queues.next_awake()), ([1, 0, 0], None), "it is not durable yet");

        epoch.commit_all();
        queues.arrived(&mut epoch.unit(), id);
        assert_eq!((counts(&queues, id), queues.next_awake()), ([1, 1, 0], Some(id)));
        queues.hold(id, &entry);
        assert_eq!((counts(&queues, id), queues.next_awake()), ([1, 0, 1], None));
        assert_eq!(counts(&Queues::adopt(&mut epoch.unit()), id), [1, 1, 0], "for the next master");
        queues.unhold(&epoch, id, entry.position);
        assert_eq!((counts(&queues, id), queues.next_awake()), ([1, 1, 0], Some(id)));

        queues.leave(id, &entry, epoch.now());
        queues.erase(&mut epoch.unit(), id, entry.position);
        assert_eq!(counts(&queues, id), [0, 0, 0]);
        assert_eq!(queues.view(&epoch, id).unwrap().ready(entry.position), None, "though it is still stored");
        epoch.commit_all();
        assert_eq!(counts(&Queues::adopt(&mut epoch.unit()), id), [0, 0, 0]);
    }
}
