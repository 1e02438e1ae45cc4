//! How a delivered message leaves its queue, or comes back to it.

use std::time::Duration;

use ferrymq_proto::record::{self as pb, record::Kind};

use super::consumer::ConsumerKey;
use super::dead_letter::Cause;
use super::tally::Count;
use super::timers::Timer;
use super::transaction::TransactionKey;
use super::unsettled::{Unsettled, Verdict};
use super::{Master, Waiter};
use crate::command::{Outcome, Seen, Span};
use crate::entry::{Entry, Position, QueueId};
use crate::settings::{Policy, WhenFull};

impl Master {
    /// `None` if the queue has been deleted.
    pub(super) fn entry(&self, id: QueueId, position: Position) -> Option<Entry> {
        self.queues.get(&id)?.stock.view(self.durable.queue(id)).get(position)
    }

    pub(super) fn is_durable(&self, id: QueueId, position: Position) -> bool {
        self.queues
            .get(&id)
            .is_some_and(|queue| queue.stock.view(self.durable.queue(id)).is_durable(position))
    }

    pub(super) fn settle(&mut self, key: ConsumerKey, span: Span, outcome: Outcome) {
        if self.consumers.get(&key).is_some_and(|consumer| consumer.subscription.browser) {
            self.change_credit(key, |browser| browser.unsettled.drop_through(span));
            return;
        }
        match outcome {
            Outcome::Seen => drop(self.change_credit(key, |consumer| consumer.unsettled.mark_seen(span))),
            Outcome::Consumed(Some(id)) => self.settle_in(TransactionKey::new(key.0, id), key, span),
            Outcome::Consumed(None) => self.settle_each(key, span, Self::consume),
            Outcome::Released => {
                self.settle_each(key, span, |master, queue, entry| master.fail(queue, entry.position))
            }
            Outcome::Returned => self
                .settle_each(key, span, |master, queue, entry| master.flag_and_return(queue, entry.position)),
            Outcome::Untouched => {
                self.settle_each(key, span, |master, queue, entry| master.make_ready(queue, entry.position))
            }
            Outcome::Postponed(delay) => self.settle_each(key, span, |master, queue, entry| {
                master.redeliver_after(delay, queue, entry.position);
            }),
            Outcome::Expired => self.settle_each(key, span, Self::expire),
            Outcome::Rejected(rejection) => self.settle_each(key, span, |master, queue, entry| {
                master.dead_letter(queue, entry, Cause::Rejected(rejection.clone()));
            }),
            Outcome::Discarded => self.settle_each(key, span, |master, queue, entry| {
                master.dead_letter(queue, entry, Cause::Discarded)
            }),
        }
        self.holdings_changed(key);
    }

    fn settle_each(&mut self, key: ConsumerKey, span: Span, settle: impl Fn(&mut Self, QueueId, Entry)) {
        let Some(taken) = self.change_credit(key, |consumer| consumer.unsettled.take(span)).flatten() else {
            return self.range_mismatched(key, span);
        };
        for held in taken {
            if let Some(entry) = self.entry(held.queue, held.position) {
                settle(self, held.queue, entry);
            }
        }
    }

    pub(super) fn consume(&mut self, id: QueueId, entry: Entry) {
        self.tally(id, Count::Dequeued);
        self.remove(id, entry);
    }

    pub(super) fn remove(&mut self, id: QueueId, entry: Entry) {
        self.leave(id, entry);
        if self.is_durable(id, entry.position) {
            self.journal.write(Kind::Remove(entry.position.in_queue(id)));
            self.eventually(Waiter::Removed(id, entry.position));
        } else {
            self.discard_transient(id, entry.position);
        }
    }

    /// The entry no longer counts, which may make room for producers.
    pub(super) fn leave(&mut self, id: QueueId, entry: Entry) {
        self.release_if_abandoned(id, &entry);
        let Some(queue) = self.queues.get_mut(&id) else { return };
        queue.stock.leave(&entry);
        queue.forwarding.left(&entry);
        queue.last_used = self.now;
        self.messages -= 1;
        self.admission.message_left(std::mem::take(&mut queue.holds_producers));
    }

    pub(super) fn discard_transient(&mut self, id: QueueId, position: Position) {
        let Some(queue) = self.queues.get_mut(&id) else { return };
        queue.stock.forget(position);
        if let Some(entry) = queue.stock.transient.remove(position) {
            self.release_entry(&entry);
        }
    }

    /// Drops one message if the queue's policy says so.
    pub(super) fn drop_oldest(&mut self, id: QueueId) -> bool {
        let Some(queue) = self.queues.get_mut(&id) else { return false };
        let (limit, when_full) = queue.limit();
        if when_full != WhenFull::DropOldest || !queue.stock.ready().exceeds(limit) || queue.awaits_mark {
            return false;
        }
        let Some(entry) = queue.sweeper.peek_oldest(queue.stock.view(self.durable.queue(id))) else {
            return false;
        };
        if queue.tally.counters.dropped == 0 {
            tracing::warn!(destination = ?queue.destination.to_string(), "at its limit; dropping the oldest messages");
        }
        self.totals.count(queue, Count::Dropped, self.now);
        self.remove(id, entry);
        self.journal.seal();
        true
    }

    /// Returns what a departing consumer held.
    pub(super) fn take_back(&mut self, unsettled: Unsettled, seen: Seen) {
        for (held, verdict) in unsettled.into_returns(seen) {
            match verdict {
                Verdict::Blamed => self.fail(held.queue, held.position),
                Verdict::Flagged => self.flag_and_return(held.queue, held.position),
                Verdict::Untouched => self.make_ready(held.queue, held.position),
            }
        }
    }

    /// A delivery has ended without a settlement, and the message is blamed for that.
    pub(super) fn fail(&mut self, id: QueueId, position: Position) {
        let (Some(entry), Some(queue)) = (self.entry(id, position), self.queues.get(&id)) else { return };
        let failures = entry.failures.saturating_add(1);
        if u32::from(failures) >= queue.policy.max_deliveries && !entry.is_dead_letter() {
            return self.dead_letter(id, entry, Cause::Undeliverable);
        }
        let delay = redelivery_delay(&queue.policy, failures);
        self.count_failure(id, entry);
        self.redeliver_after(delay, id, position);
    }

    pub(super) fn count_failure(&mut self, id: QueueId, entry: Entry) {
        let (position, failures) = (entry.position, entry.failures.saturating_add(1));
        if self.is_durable(id, position) {
            self.with_queue(id, |queue| queue.stock.set_pending_failures(position, failures));
            self.journal.write(Kind::Fail(pb::Fail {
                place: Some(position.in_queue(id)),
                failures: failures.into(),
            }));
            self.eventually(Waiter::FailuresLogged(id, position, failures));
        } else {
            self.with_queue(id, |queue| queue.stock.transient.set_failures(position, failures));
        }
    }

    /// A delivery has ended through no fault of the message's.
    pub(super) fn flag_and_return(&mut self, id: QueueId, position: Position) {
        self.flag(id, position);
        self.make_ready(id, position);
    }

    /// Makes a held entry count as redelivered from now on, under any master, without counting a failure.
    pub(super) fn flag(&mut self, id: QueueId, position: Position) {
        let Some(queue) = self.queues.get_mut(&id) else { return };
        let view = queue.stock.view(self.durable.queue(id));
        let Some(entry) = view.get(position).filter(|entry| view.redeliveries(entry) == 0) else { return };
        if view.is_durable(position) {
            queue.stock.set_pending_flag(position);
            // No record changes an entry's flags, so the entry is replaced, within one unit.
            self.journal.write(Kind::Remove(position.in_queue(id)));
            self.journal.write(Kind::Enqueue(entry.as_suspect().record(id, false)));
            self.eventually(Waiter::FlagLogged(id, position));
        } else {
            queue.stock.transient.remove(position);
            queue.stock.transient.insert(entry.as_suspect());
        }
    }

    pub(super) fn redeliver_after(&mut self, delay: Duration, id: QueueId, position: Position) {
        if delay.is_zero() {
            self.make_ready(id, position);
        } else {
            self.timers.set(self.now + delay, Timer::Redeliver(id, position));
        }
    }

    /// Puts a held entry back in its old place.
    pub(super) fn make_ready(&mut self, id: QueueId, position: Position) {
        let (Some(entry), Some(queue)) = (self.entry(id, position), self.queues.get_mut(&id)) else { return };
        queue.stock.unhold(&entry);
        queue.classes.iter_mut().for_each(|class| class.returned(position));
        queue.sweeper.returned(position);
        self.wake(id);
    }
}

fn redelivery_delay(policy: &Policy, failures: u16) -> Duration {
    if policy.redelivery_delay.is_zero() {
        return Duration::ZERO;
    }
    let seconds =
        policy.redelivery_delay.as_secs_f64() * policy.redelivery_backoff.powi(i32::from(failures) - 1);
    Duration::try_from_secs_f64(seconds).unwrap_or(Duration::MAX).min(policy.max_redelivery_delay)
}
