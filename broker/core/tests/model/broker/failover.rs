//! What the next master finds.
//!
//! An orderly stop loses nothing that is durable in kind. A crash *cuts* the log after some step of the model's: that
//! step has happened wholly, the later ones not at all, and none of those may have been confirmed.

use ferrymq_core::Sequence;

use super::queues::State;
use super::{Broker, Verdict};
use crate::census::Tally;
use crate::situations::Situation::*;

impl Broker {
    pub fn is_log_cut(&self) -> bool {
        self.survivor.is_some()
    }

    pub fn cut_log(&mut self) {
        let mut next = Broker {
            queues: self.queues.iter().filter(|queue| queue.is_durable()).cloned().collect(),
            schedules: self.schedules.clone(),
            audit: self.audit.iter().filter(|(_, durable)| *durable).cloned().collect(),
            transactions: self.transactions.iter().filter(|it| it.is_prepared).cloned().collect(),
            fates: self.fates.clone(),
            ..Broker::new(self.policy)
        };
        for queue in &mut next.queues {
            queue.members.clear();
            queue.groups.clear();
            queue.last_served = None;
            queue.was_attended = false;
            queue.deliveries = 0;
            queue.tally = Tally::default();
            queue.copies.retain(|copy| copy.is_logged);
            for copy in &mut queue.copies {
                let is_prepared = |serial| next.transactions.iter().any(|it| it.serial == serial);
                match copy.state {
                    State::Out { acknowledged_in: Some(serial), .. } if is_prepared(serial) => continue,
                    State::Out { .. } => copy.flagged = Some(true),
                    // The core need not tell these from what is with a consumer.
                    State::Dying { .. } | State::Resting { .. } => {
                        copy.flagged = copy.flagged.filter(|&flagged| flagged)
                    }
                    State::Ready => {}
                }
                copy.state = State::Ready;
            }
        }
        self.survivor = Some(Box::new(next));
    }

    /// A logged copy that is delivered after the cut must have been durable before it, and stays flagged.
    pub(super) fn flag_in_survivor(&mut self, q: usize, c: usize, sequence: Sequence) -> Verdict {
        let (queue, copy) = (&self.queues[q], &self.queues[q].copies[c]);
        let Some(survivor) = self.survivor.as_mut().filter(|_| copy.is_logged && queue.is_durable()) else {
            return Ok(());
        };
        let copies =
            survivor.queues.iter_mut().filter(|it| it.name == queue.name).flat_map(|it| &mut it.copies);
        let mut same =
            copies.filter(|it| (it.message.number, it.arrival) == (copy.message.number, copy.arrival));
        let kept = same.find(|it| it.sequence == copy.sequence).ok_or("the message is not durable yet")?;
        kept.flagged = Some(true);
        kept.sequence = Some(sequence);
        Ok(())
    }

    pub(super) fn fail_over(&mut self, orderly: bool) {
        let unanswered = |is_lost| self.owed.iter().any(|owed| owed.is_lost == is_lost);
        self.reached.add_if(unanswered(true), UnansweredLost);
        self.reached.add_if(!orderly && unanswered(false) && unanswered(true), UnansweredSurvived);
        self.reached.add_if(orderly, OrderlyFailover);
        if !self.is_log_cut() {
            self.cut_log();
        }
        let mut next = *self.survivor.take().expect("the log has been cut");
        // A master that crashes has not said how far it had got, so any queue that had a consumer is in doubt.
        for old in self.queues.iter().filter(|queue| queue.was_attended && !orderly) {
            for copy in next.queues.iter_mut().filter(|it| it.name == old.name).flat_map(|it| &mut it.copies)
            {
                copy.flagged = copy.flagged.filter(|&flagged| flagged);
            }
        }
        self.reached.add_if(!next.transactions.is_empty(), BranchInherited);
        *self = Broker { now: self.now, clock: self.clock, rests: self.rests, reached: self.reached, ..next };
    }
}
