//! What a queue's declared options do to the messages in it: their rank, their time to live and their number.

use std::time::Duration;

use crate::command::ConnectionId;
use crate::entry::{Entry, QueueId, RANKS};
use crate::master::Master;
use crate::master::dead_letter::Cause;
use crate::master::queue::Queue;
use crate::master::routing::Target;
use crate::master::stock::Amount;
use crate::master::tally::Count;
use crate::message::Head;
use crate::topology::{Overflow, QueueOptions};
use crate::{Refusal, Sequence, Timestamp};

/// Priorities up to this one have a rank each. Those above share the ranks that are left.
const EXACT_PRIORITY_MAX: usize = 10;
/// How long past its time a message may be on its way into a queue, and still get its first offer.
const FIRST_OFFER_GRACE: Duration = Duration::from_secs(1);
/// When to try again to drop a message that had to wait for other work.
const RETRY: Duration = Duration::from_millis(10);

pub(in crate::master) struct Declared {
    pub options: QueueOptions,
    pub owner: Option<ConnectionId>,
    /// A user; empty without logins.
    pub declarer: String,
    /// When it was last declared, fetched from or left by a consumer.
    pub last_wanted: Timestamp,
    pub lease_timer: Option<Timestamp>,
    /// No policy names a dead-letter queue for it.
    pub drops_dead_letters: bool,
    /// Dispatch has had its first look at the entries with lower numbers.
    pub offered_below: Sequence,
}

fn rank(priority: u8, max: u8) -> usize {
    let level = |priority: usize| match usize::from(max) {
        max if max < RANKS || priority <= EXACT_PRIORITY_MAX => priority,
        max => {
            let spread = (priority - EXACT_PRIORITY_MAX) * (RANKS - 1 - EXACT_PRIORITY_MAX);
            EXACT_PRIORITY_MAX + spread.div_ceil(max - EXACT_PRIORITY_MAX)
        }
    };
    level(max.into()) - level(priority.min(max).into())
}

fn limit(options: &QueueOptions) -> Amount {
    Amount {
        messages: options.max_length.unwrap_or(u64::MAX),
        bytes: options.max_length_bytes.unwrap_or(u64::MAX),
    }
}

impl Queue {
    pub fn options(&self) -> Option<&QueueOptions> {
        self.declared.as_ref().map(|declared| &declared.options)
    }

    pub fn declared_limit(&self) -> Amount {
        self.options().map_or(Amount { messages: u64::MAX, bytes: u64::MAX }, limit)
    }

    /// The size of the body, where that is what this queue counts and the index has room to remember it.
    fn body_weight(&self, head: &Head) -> Option<u32> {
        self.options()?.max_length_bytes?;
        Some(head.route.as_ref().filter(|_| head.group.is_none())?.body_bytes)
    }

    /// Fits an entry that has just been placed to the options.
    pub fn tailor(&self, mut entry: Entry, head: Option<&Head>, now: Timestamp) -> Entry {
        let Some(options) = self.options() else { return entry };
        if options.quorum {
            entry = entry.as_persistent();
        }
        if let Some(max) = options.max_priority {
            entry = entry.ranked(rank(head.map_or(entry.priority(), |head| head.priority), max));
        }
        if let Some(ttl) = options.message_ttl {
            entry = entry.expiring_by(now + ttl);
        }
        head.and_then(|head| self.body_weight(head)).map_or(entry, |weight| entry.weighing(weight))
    }

    /// A message that finds a consumer waiting is delivered, however short its time to live.
    pub fn is_first_offer(&self, entry: &Entry, now: Timestamp) -> bool {
        entry.expires().is_none_or(|at| at + FIRST_OFFER_GRACE >= now)
            && self.declared.as_ref().is_some_and(|declared| entry.sequence() >= declared.offered_below)
    }

    pub fn rejects_publishes(&self) -> bool {
        self.options().is_some_and(|options| options.overflow != Overflow::DropHead)
    }

    /// Refuses a message that would take the queue past a length at which it rejects publishes.
    pub fn check_length(&self, head: &Head, size: u32, uncommitted: Amount) -> Result<(), Refusal> {
        let Some(options) = self.options().filter(|_| self.rejects_publishes()) else { return Ok(()) };
        let (limit, mut after) = (limit(options), self.stock.total);
        after -= self.stock.held;
        after += uncommitted;
        after += Amount::of(self.body_weight(head).unwrap_or(size));
        let limit = match after.exceeds(limit) {
            false => return Ok(()),
            true if after.bytes > limit.bytes => format!("{} bytes", limit.bytes),
            true => format!("{} messages", limit.messages),
        };
        Err(Refusal::Full { destination: self.destination.clone(), limit })
    }
}

impl Master {
    /// Whether a message for these is logged even if it is not persistent.
    pub(in crate::master) fn has_quorum_queue(&self, targets: &[Target]) -> bool {
        targets
            .iter()
            .any(|target| self.queues[&target.queue].options().is_some_and(|options| options.quorum))
    }

    /// Dispatch has done what it could.
    pub(in crate::master) fn end_offers(&mut self, id: QueueId) {
        let Some(queue) = self.queues.get_mut(&id).filter(|queue| !queue.awaits_mark) else { return };
        let hidden_from = queue.stock.view(None).horizon().0.saturating_add(1);
        if let Some(declared) = &mut queue.declared {
            declared.offered_below = self.next_sequence.min(Sequence(hidden_from));
        }
    }

    /// Dead-letters one message if the queue is longer than declared.
    pub(in crate::master) fn drop_head(&mut self, id: QueueId) -> bool {
        let busy = self.journal.is_congested() || !self.has_room_for_jobs();
        let Some(queue) = self.queues.get_mut(&id) else { return false };
        let too_long = queue.options().is_some_and(|options| queue.stock.ready().exceeds(limit(options)));
        if !too_long || queue.rejects_publishes() || queue.awaits_mark {
            return false;
        }
        if busy {
            self.watch_expiry(id, Some(self.now + RETRY));
            return false;
        }
        let Some(entry) = queue.sweeper.peek(queue.stock.view(self.durable.queue(id))) else {
            return false;
        };
        self.totals.count(queue, Count::Dropped, self.now);
        self.dead_letter(id, entry, Cause::Overflow);
        self.journal.seal();
        true
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn ranks_follow_priorities_and_keep_the_low_ones_apart() {
        for max in 0..=u8::MAX {
            let ranks: Vec<_> = (0..=u8::MAX).map(|priority| rank(priority, max)).collect();
            assert!(ranks[0] < RANKS && ranks[usize::from(max)] == 0 && ranks.is_sorted_by(|a, b| a >= b));
            let exact = if max < 16 { max } else { 11 };
            assert!(ranks[..=usize::from(exact)].is_sorted_by(|a, b| a > b), "{max}");
        }
    }
}
