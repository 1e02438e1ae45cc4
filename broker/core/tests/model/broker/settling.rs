//! How a copy leaves its queue, or comes back to it.

use ferrymq_core::Sequence;
use ferrymq_core::command::{ConnectionId, ConsumerId, Outcome, Seen, Span};
use ferrymq_core::settings::WhenFull;

use super::Broker;
use super::connections::Consumer;
use super::queues::{Queue, State};
use crate::program::{DEAD, DLQ};
use crate::situations::Situation::*;
use crate::trace::Message;

/// A delivery that is not settled for good.
#[derive(Clone, Copy, Hash)]
pub struct Held {
    pub sequence: Sequence,
    pub consumer: ConsumerId,
    pub since: u64,
    pub acknowledged_in: Option<u64>,
}

#[derive(Clone, Copy, PartialEq)]
enum Cause {
    Expired,
    Rejected,
    Discarded,
    Undeliverable,
    Overflow,
}

impl Broker {
    pub(super) fn deliveries(&self) -> impl Iterator<Item = Held> {
        self.queues.iter().flat_map(|queue| &queue.copies).filter_map(|copy| match copy.state {
            State::Out { consumer, since, acknowledged_in } => {
                Some(Held { sequence: copy.sequence?, consumer, since, acknowledged_in })
            }
            _ => None,
        })
    }

    /// Its deliveries that no transaction has acknowledged, in no order.
    pub(super) fn unsettled(&self, id: ConsumerId) -> impl Iterator<Item = Held> {
        self.deliveries().filter(move |held| held.consumer == id && held.acknowledged_in.is_none())
    }

    /// All its deliveries, the oldest first.
    fn held_by(&self, id: ConsumerId) -> Vec<Held> {
        let mut held: Vec<_> = self.deliveries().filter(|held| held.consumer == id).collect();
        held.sort_by_key(|held| held.since);
        held
    }

    pub(super) fn locate(&self, held: Held) -> (usize, usize) {
        let place = |(q, queue): (usize, &Queue)| {
            Some((q, queue.copies.iter().position(|copy| copy.sequence == Some(held.sequence))?))
        };
        self.queues.iter().enumerate().find_map(place).expect("it is in a queue")
    }

    /// What the span takes, or `None` if it does not match. Deliveries that a transaction has acknowledged may be
    /// its ends and are not taken again. With a count they count, and must all come before some that are taken.
    fn covered(&mut self, id: ConsumerId, span: Span) -> Option<Vec<Held>> {
        let held = self.held_by(id);
        let index = |sequence| held.iter().position(|held| held.sequence == sequence);
        let (first, last, count) = match span {
            Span::One(only) => (index(only), index(only), Some(1)),
            Span::Range { first, last, count } => (first.map_or(Some(0), index), index(last), count),
        };
        self.reached.add_if(last.is_none(), StaleSettlement);
        let covered = held.get(first?..=last?).filter(|covered| !covered.is_empty())?;
        let taken: Vec<_> = covered.iter().copied().filter(|held| held.acknowledged_in.is_none()).collect();
        let Some(count) = count else { return Some(taken) };
        let is_in_order = covered.is_sorted_by_key(|held| held.acknowledged_in.is_none());
        self.reached.add_if(count as usize != covered.len(), WrongCount);
        if count as usize != covered.len() || taken.is_empty() || !is_in_order {
            return None;
        }
        self.reached.add_if(taken.len() > 1, RangeMatched);
        self.reached.add_if(taken.len() < covered.len(), RangeSpansBranches);
        Some(taken)
    }

    fn take_span(&mut self, id: ConsumerId, span: Span) -> Option<Vec<Held>> {
        let taken = self.covered(id, span)?;
        self.change(id, |it| {
            it.last_settled = taken.iter().copied().chain(it.last_settled).max_by_key(|held| held.since)
        });
        Some(taken)
    }

    /// Outside a transaction, the client has let go of whatever it meant by a counted range that does not match. It
    /// works from the front of its buffer, so that is among the oldest.
    fn return_mismatched(&mut self, id: ConsumerId, span: Span) {
        let Span::Range { first, last, count: Some(count) } = span else { return };
        let unsettled = self.held_by(id).into_iter().filter(|held| held.acknowledged_in.is_none());
        let mut oldest: Vec<_> = unsettled.take(count as usize).collect();
        match oldest.iter().position(|held| held.sequence == last) {
            Some(end) => oldest.truncate(end + 1),
            None => oldest.retain(|held| (first.unwrap_or_default()..=last).contains(&held.sequence)),
        }
        for held in oldest {
            let (q, c) = self.locate(held);
            self.flag(q, c);
        }
    }

    pub(super) fn settle(&mut self, from: ConnectionId, id: ConsumerId, span: Span, outcome: &Outcome) {
        if let Outcome::Seen = outcome {
            let (Span::One(last) | Span::Range { last, .. }) = span;
            let held = self.unsettled(id).find(|held| held.sequence == last);
            return held.map_or((), |held| self.mark_seen(held));
        }
        if let Outcome::Consumed(Some(transaction)) = outcome {
            let Some(serial) = self.open_named(from, transaction) else { return };
            let Some(taken) = self.take_span(id, span) else { return self.doom(serial) };
            return self.acknowledge_in(serial, taken);
        }
        let Some(taken) = self.take_span(id, span) else { return self.return_mismatched(id, span) };
        for held in taken {
            let (q, c) = self.locate(held);
            match outcome {
                Outcome::Consumed(_) | Outcome::Seen => self.consume(q, c),
                Outcome::Released => self.blame(q, c),
                Outcome::Returned => self.flag(q, c),
                Outcome::Untouched => self.queues[q].copies[c].state = State::Ready,
                Outcome::Postponed(_) => {
                    self.queues[q].copies[c].state = State::Resting { until: self.now + 1 }
                }
                Outcome::Expired => self.expire(q, c),
                Outcome::Rejected(_) => self.kill(q, c, Cause::Rejected),
                Outcome::Discarded => self.kill(q, c, Cause::Discarded),
            }
        }
    }

    /// The application has had this delivery, and so all before it.
    pub(super) fn mark_seen(&mut self, held: Held) {
        self.change(held.consumer, |consumer| consumer.seen_through = consumer.seen_through.max(held.since));
    }

    /// Returns what a departing consumer holds: blamed, only flagged, or as if it had not been delivered.
    pub(super) fn take_back(&mut self, id: ConsumerId, seen: Seen) {
        let Some(&Consumer { seen_through: reported, last_settled, .. }) = self.consumer(id) else { return };
        let mut held = self.held_by(id);
        held.retain(|held| held.acknowledged_in.is_none());
        let oldest = held.first().map_or(0, |held| held.since);
        // The sequence may be that of another consumer's delivery.
        let through = |last| {
            let lower = held.iter().rfind(|held| held.sequence < last);
            held.iter()
                .chain(&last_settled)
                .find(|held| held.sequence == last)
                .or(lower)
                .map_or(0, |held| held.since)
        };
        let (blamed_through, flagged_through) = match seen {
            Seen::None => (reported, 0),
            Seen::Through(last) => (reported.max(through(last)), 0),
            Seen::Unknown => (reported.max(oldest), u64::MAX),
            Seen::AtMost(last) => (reported.max(oldest.min(through(last))), through(last)),
            Seen::Unlikely => (reported, u64::MAX),
            Seen::Interrupted => (0, u64::MAX),
        };
        for held in held {
            let (q, c) = self.locate(held);
            match held.since {
                since if since <= blamed_through => self.blame(q, c),
                since if since <= flagged_through => self.flag(q, c),
                _ => self.queues[q].copies[c].state = State::Ready,
            }
        }
    }

    pub(super) fn consume(&mut self, q: usize, c: usize) {
        self.queues[q].copies.remove(c);
        self.count(q, |tally| &mut tally.dequeued);
    }

    fn flag(&mut self, q: usize, c: usize) {
        let copy = &mut self.queues[q].copies[c];
        copy.flagged = Some(true);
        copy.state = State::Ready;
        self.reached.add(FlaggedOnly);
    }

    /// A delivery has failed.
    pub(super) fn blame(&mut self, q: usize, c: usize) {
        let policy = self.queues[q].policy;
        let copy = &mut self.queues[q].copies[c];
        if policy.max_deliveries.is_some_and(|max| copy.failures + 1 >= max) {
            self.reached.add(OutOfDeliveries);
            return self.kill(q, c, Cause::Undeliverable);
        }
        copy.failures += 1;
        copy.state =
            if policy.delays_redelivery { State::Resting { until: self.now + 1 } } else { State::Ready };
        self.reached.add(if policy.delays_redelivery { RedeliveryDelayed } else { Blamed });
    }

    pub(super) fn expire(&mut self, q: usize, c: usize) {
        self.reached.add_if(self.queues[q].copies[c].state == State::Ready, Expired);
        self.kill(q, c, Cause::Expired);
    }

    /// The copies that the queue may drop now: the oldest by its policy, or the next as it was declared.
    pub(super) fn victims(&self, queue: &Queue) -> Vec<usize> {
        let is_victim = |&c: &usize| {
            let is_oldest =
                self.is_over_policy(queue) && !queue.ready().any(|other| queue.is_older(other, c));
            let is_next = self.is_over_length(queue) && !queue.ready().any(|other| queue.precedes(other, c));
            // A message is offered before it is dropped, but nothing waits for a consumer to start or to search.
            (is_oldest || is_next)
                && self.takers(queue, &queue.copies[c]).all(|it| it.is_fresh || it.selector.is_some())
        };
        queue.ready().filter(is_victim).collect()
    }

    fn is_over_policy(&self, queue: &Queue) -> bool {
        matches!(queue.policy.limit, Some((max, WhenFull::DropOldest)) if queue.ready().count() > max)
    }

    fn is_over_length(&self, queue: &Queue) -> bool {
        let max = queue.arguments.and_then(|arguments| arguments.max_length);
        queue.rejects_at().is_none() && max.is_some_and(|max| queue.ready().count() > max)
    }

    pub(super) fn drop_copy(&mut self, q: usize, c: usize) {
        self.count(q, |tally| &mut tally.dropped);
        if self.is_over_policy(&self.queues[q]) {
            self.reached.add(OldestDropped);
            self.queues[q].copies.remove(c);
        } else {
            self.reached.add(HeadDropped);
            self.kill(q, c, Cause::Overflow);
        }
    }

    fn kill(&mut self, q: usize, c: usize, cause: Cause) {
        let (arguments, is_durable) = (self.queues[q].arguments, self.queues[q].is_durable());
        let copy = &mut self.queues[q].copies[c];
        if arguments.is_some_and(|arguments| arguments.dead_letters) {
            copy.state = State::Dying { expired: cause == Cause::Expired };
            return;
        }
        // A dead letter has nowhere further to go. It rests for less than a tick.
        if copy.is_dead_letter && cause != Cause::Discarded {
            copy.failures += 1;
            copy.state = State::Resting { until: self.now };
            return self.reached.add(DeadLetterRejectedAgain);
        }
        let copy = self.queues[q].copies.remove(c);
        if cause == Cause::Expired {
            self.count(q, |tally| &mut tally.expired);
        }
        // A declared queue drops its dead letters, but for those that JMS clients and operators count on finding.
        let is_wanted = arguments.is_none() || matches!(cause, Cause::Rejected | Cause::Undeliverable);
        if is_wanted && is_durable && copy.message.draft.persistent && !copy.is_dead_letter {
            self.count(q, |tally| &mut tally.dead_lettered);
            let dlq = self.queue_named(DLQ);
            self.enqueue(dlq, Message { producer: None, ..copy.message }, true, None).is_dead_letter = true;
        }
    }

    pub(super) fn forward(&mut self, q: usize, c: usize) {
        let copy = self.queues[q].copies.remove(c);
        if copy.state == (State::Dying { expired: true }) {
            self.count(q, |tally| &mut tally.expired);
        }
        self.count(q, |tally| &mut tally.dead_lettered);
        let dead = self.queue_named(DEAD);
        self.enqueue(dead, Message { producer: None, ..copy.message }, copy.is_logged, None);
        self.reached.add(DeadLetterForwarded);
    }

    pub(super) fn forward_refused(&mut self, at: usize) {
        let message = self.refused.remove(at);
        let dead = self.queue_named(DEAD);
        self.enqueue(dead, Message { producer: None, ..message }, message.draft.persistent, None);
        self.reached.add(RefusedForwarded);
    }
}
