//! Tells from the rest of the trace which moves are worth trying. This only shortens the search for a timing.

use super::lanes::What;
use super::{Broker, Move};
use crate::trace::{Input, Item, Name};

impl Broker {
    /// A move that nothing could be gained by putting off: no limit counts the message, and no crash can undo it.
    pub fn harmless_move(&self, ahead: &[Item]) -> Option<Move> {
        let is_calm = self.policy.limit.is_none()
            && !ahead
                .iter()
                .any(|item| matches!(item, Item::Failover { .. } | Item::Asked(.., Input::Declare(..))));
        // A durable subscription that is deleted first makes no dead letters.
        let is_plain =
            |q: usize| self.queues[q].arguments.is_none() && matches!(self.queues[q].name, Name::Queue(_));
        self.moves().into_iter().find(|&step| is_calm && matches!(step, Move::Expire(q, _) if is_plain(q)))
    }

    /// Whether the move removes a message that the core still delivers or holds. `ahead` goes up to the next rest or
    /// failover.
    pub fn loses_what_is_needed(&self, step: Move, ahead: &[Item]) -> bool {
        let (Move::Expire(q, c) | Move::Drop(q, c)) = step else { return false };
        let queue = &self.queues[q];
        let number = queue.copies[c].message.number;
        let is_needed = ahead.iter().any(|item| match item {
            Item::Delivered(got) => {
                got.number == number
                    && got.queue.as_ref().map_or(queue.has(got.consumer), |name| *name == queue.name)
            }
            Item::Rested(census) => {
                census.queues.iter().any(|it| it.name == queue.name && it.messages.contains(&number))
            }
            _ => false,
        });
        let is_resend = |item: &Item| matches!(item, Item::Asked(.., Input::Send { message, .. }) if message.number == number);
        let may_come_again = ahead.iter().any(is_resend)
            || queue.copies.iter().filter(|copy| copy.message.number == number).count() > 1
            || self.schedules.iter().any(|(_, message)| message.number == number)
            || self.transactions.iter().flat_map(|it| &it.sends).any(|(message, _)| message.number == number)
            || self
                .waiting
                .iter()
                .any(|it| matches!(it.what, What::Send(send) if send.message.number == number));
        is_needed && !may_come_again
    }

    /// Whether it has decided on another answer than the core gives, or has counted more than the core will have.
    pub fn has_gone_astray(&self, ahead: &[Item]) -> bool {
        ahead.iter().any(|item| match item {
            Item::Answered(request, answer) => {
                let owed = self.owed.iter().find(|owed| owed.to.request == Some(*request));
                owed.is_some_and(|owed| owed.is_lost || !owed.allowed.contains(answer))
            }
            // A durable subscription's counts may start afresh before then.
            Item::Rested(census) => {
                census.queues.iter().filter(|it| matches!(it.name, Name::Queue(_))).any(|core| {
                    self.find(&core.name).map(|q| self.queues[q].tally).is_some_and(|own| {
                        own.enqueued > core.tally.enqueued
                            || own.expired > core.tally.expired
                            || own.dropped > core.tally.dropped
                    })
                })
            }
            _ => false,
        })
    }
}
