//! Delivery tags, and what acknowledging or rejecting them tells the core.
//!
//! Before pika cancels a consumer, it rejects every message that it has not yet shown to the application. Those are no
//! failed deliveries. So a `basic.reject` that requeues is put off for a moment, to see whether a cancel follows.

use std::collections::BTreeMap;

use ferrymq_core::command::{Command, ConsumerId, Outcome, Span, TransactionId};
use ferrymq_core::{Sequence, Timestamp};

use super::channel::{Channel, Step};
use super::shared::Shared;
use crate::exception::{Code, Exception};

#[derive(Default)]
pub(super) struct Deliveries {
    last_tag: u64,
    unacked: BTreeMap<u64, Unacked>,
    /// Settled in the open transaction, each with its tag.
    deferred: Vec<(u64, Unacked, Verdict)>,
    /// Rejected with requeue a moment ago, each with its tag.
    postponed: Vec<(u64, Unacked, Verdict)>,
    /// Some delivery has had a deadline.
    has_deadlines: bool,
}

#[derive(Clone, Copy)]
pub(super) struct Unacked {
    pub consumer: ConsumerId,
    /// Counts that consumer's deliveries.
    pub serial: u64,
    pub sequence: Sequence,
    pub deadline: Option<Timestamp>,
}

#[derive(Clone, Copy, PartialEq, Eq)]
enum Verdict {
    Ack,
    Requeue,
    /// Requeue, but not as a failed delivery.
    Return,
    Discard,
}

impl Deliveries {
    /// The tag of a new delivery. `unacked` is `None` for one that needs no acknowledgement.
    pub fn add(&mut self, unacked: Option<Unacked>) -> u64 {
        self.last_tag += 1;
        self.has_deadlines |= unacked.is_some_and(|unacked| unacked.deadline.is_some());
        self.unacked.extend(unacked.map(|unacked| (self.last_tag, unacked)));
        self.last_tag
    }

    fn first_overdue(&self, now: Timestamp) -> Option<(&u64, &Unacked)> {
        let mut unacked = self.unacked.iter().take_while(|_| self.has_deadlines);
        unacked.find(|(_, unacked)| unacked.deadline.is_some_and(|deadline| deadline <= now))
    }

    /// The consumer whose message the application was most likely working on, if the channel ends now. Clients hand
    /// over a channel's deliveries in order, so the later ones may merely have lain in a buffer.
    pub fn blamed_consumer(&self, now: Timestamp) -> Option<ConsumerId> {
        let unacked = self.first_overdue(now).or(self.unacked.first_key_value()).map(|(_, unacked)| unacked);
        unacked.or(self.deferred.first().map(|(_, unacked, _)| unacked)).map(|unacked| unacked.consumer)
    }

    /// The consumer is being cancelled. Of what it has just rejected, only the channel's oldest message has failed.
    pub fn excuse_rejects(&mut self, consumer: ConsumerId) {
        let postponed = self.postponed.iter().map(|&(tag, ..)| tag);
        let oldest = postponed.chain(self.unacked.keys().next().copied()).min();
        for (tag, unacked, verdict) in &mut self.postponed {
            if unacked.consumer == consumer && Some(*tag) != oldest {
                *verdict = Verdict::Return;
            }
        }
    }

    pub fn restore_deferred(&mut self) {
        self.unacked.extend(self.deferred.drain(..).map(|(tag, unacked, _)| (tag, unacked)));
    }

    fn take(
        &mut self,
        tag: u64,
        multiple: bool,
        verdict: Verdict,
    ) -> Result<Vec<(u64, Unacked, Verdict)>, Exception> {
        let is_all = multiple && tag == 0;
        if !is_all && !self.unacked.contains_key(&tag) {
            return Err(Code::PreconditionFailed.because(format!("unknown delivery tag {tag}")));
        }
        let taken: Vec<_> = if multiple {
            let later = if is_all { BTreeMap::new() } else { self.unacked.split_off(&(tag + 1)) };
            std::mem::replace(&mut self.unacked, later).into_iter().collect()
        } else {
            self.unacked.remove_entry(&tag).into_iter().collect()
        };
        Ok(taken.into_iter().map(|(tag, unacked)| (tag, unacked, verdict)).collect())
    }
}

impl Channel {
    /// `requeue` is `None` for an ack.
    pub fn acknowledge(
        &mut self,
        shared: &mut Shared,
        tag: u64,
        multiple: bool,
        requeue: Option<bool>,
    ) -> Result<Step, Exception> {
        let verdict =
            requeue.map_or(Verdict::Ack, |requeue| if requeue { Verdict::Requeue } else { Verdict::Discard });
        let taken = self.deliveries.take(tag, multiple, verdict)?;
        if self.publishing.is_transacted() {
            self.deliveries.deferred.extend(taken);
        } else {
            self.settle(shared, taken, None);
        }
        Ok(None)
    }

    /// A `basic.reject` with requeue.
    pub fn requeue(&mut self, shared: &mut Shared, tag: u64) -> Result<Step, Exception> {
        let holds_others = self.deliveries.unacked.len() > 1 || !self.deliveries.postponed.is_empty();
        if self.publishing.is_transacted() || !holds_others {
            return self.acknowledge(shared, tag, false, Some(true));
        }
        let taken = self.deliveries.take(tag, false, Verdict::Requeue)?;
        let mut consumers = taken.iter().map(|(_, unacked, _)| unacked.consumer);
        // What was on its way to a consumer that is being cancelled is rejected afterwards.
        let cancelled = consumers.find(|&consumer| self.consumers.is_retired(consumer));
        self.deliveries.postponed.extend(taken);
        shared.postponing.insert(self.number);
        if let Some(consumer) = cancelled {
            self.deliveries.excuse_rejects(consumer);
            self.settle_postponed(shared);
        }
        Ok(None)
    }

    pub fn settle_postponed(&mut self, shared: &mut Shared) {
        if !self.deliveries.postponed.is_empty() {
            let postponed = std::mem::take(&mut self.deliveries.postponed);
            self.settle(shared, postponed, None);
        }
    }

    pub fn recover(&mut self, shared: &mut Shared, requeue: bool) -> Result<Step, Exception> {
        if !requeue {
            return Err(Code::NotImplemented.because("requeue=false"));
        }
        let mut all = self.deliveries.take(0, true, Verdict::Return)?;
        // The application was most likely working on the oldest, and the rest may have lain in its buffer.
        if let Some((.., verdict)) = all.first_mut() {
            *verdict = Verdict::Requeue;
        }
        self.settle(shared, all, None);
        Ok(None)
    }

    pub fn settle_deferred(&mut self, shared: &mut Shared, transaction: &TransactionId) {
        let deferred = std::mem::take(&mut self.deliveries.deferred);
        self.settle(shared, deferred, Some(transaction));
    }

    /// One command for each run of a consumer's deliveries that share a verdict.
    fn settle(
        &mut self,
        shared: &mut Shared,
        mut all: Vec<(u64, Unacked, Verdict)>,
        transaction: Option<&TransactionId>,
    ) {
        all.sort_unstable_by_key(|(_, unacked, _)| (unacked.consumer, unacked.serial));
        let runs = all.chunk_by(|(_, a, on_a), (_, b, on_b)| {
            a.consumer == b.consumer && a.serial + 1 == b.serial && on_a == on_b
        });
        for run in runs {
            let ((_, first, verdict), (_, last, _)) = (run[0], run[run.len() - 1]);
            let span = Span::Range { first: Some(first.sequence), last: last.sequence, count: None };
            let outcome = match verdict {
                Verdict::Ack => Outcome::Consumed(transaction.cloned()),
                Verdict::Requeue => Outcome::Released,
                Verdict::Return => Outcome::Returned,
                Verdict::Discard => Outcome::Discarded,
            };
            shared.tell(Command::Settle { consumer: first.consumer, span, outcome });
            self.consumers.settled(shared, first.consumer, run.len());
        }
    }

    pub fn overdue(&self, now: Timestamp) -> Option<Exception> {
        let (tag, _) = self.deliveries.first_overdue(now)?;
        let text = format!(
            "the acknowledgement of delivery {tag} on channel {} timed out (x-consumer-timeout)",
            self.number
        );
        Some(Code::PreconditionFailed.because(text))
    }
}
