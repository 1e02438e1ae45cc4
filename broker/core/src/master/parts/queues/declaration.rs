//! What a queue's declared options do to the messages in it: their rank, their time to live and their number.

use std::time::Duration;

use super::contents::Amount;
use crate::command::ConnectionId;
use crate::entry::{Entry, RANKS};
use crate::message::Head;
use crate::topology::{Overflow, QueueOptions};
use crate::{Sequence, Timestamp};

/// Priorities up to this one have a rank each. Those above share the ranks that are left.
const EXACT_PRIORITY_MAX: usize = 10;
/// How long past its time a message may be on its way into a queue, and still get its first offer.
const FIRST_OFFER_GRACE: Duration = Duration::from_secs(1);

pub struct Declaration {
    pub options: QueueOptions,
    /// The connection that has an exclusive queue.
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

impl QueueOptions {
    pub(in crate::master) fn length_limit(&self) -> Amount {
        Amount {
            messages: self.max_length.unwrap_or(u64::MAX),
            bytes: self.max_length_bytes.unwrap_or(u64::MAX),
        }
    }
}

impl Declaration {
    pub fn rejects_publishes(&self) -> bool {
        self.options.overflow != Overflow::DropHead
    }

    /// The size of the body, where that is what this queue counts and the index has room to remember it.
    pub fn body_weight(&self, head: &Head) -> Option<u32> {
        self.options.max_length_bytes?;
        Some(head.route.as_ref().filter(|_| head.group.is_none())?.body_bytes)
    }

    /// Fits an entry that has just been placed to the options.
    pub fn tailor(&self, mut entry: Entry, head: Option<&Head>, now: Timestamp) -> Entry {
        if self.options.quorum {
            entry = entry.as_persistent();
        }
        if let Some(max) = self.options.max_priority {
            entry = entry.ranked(rank(head.map_or(entry.priority(), |head| head.priority), max));
        }
        if let Some(ttl) = self.options.message_ttl {
            entry = entry.expiring_by(now + ttl);
        }
        head.and_then(|head| self.body_weight(head)).map_or(entry, |weight| entry.weighing(weight))
    }

    /// A message that finds a consumer waiting is delivered, however short its time to live.
    pub fn is_first_offer(&self, entry: &Entry, now: Timestamp) -> bool {
        entry.sequence() >= self.offered_below
            && entry.expires().is_none_or(|at| at + FIRST_OFFER_GRACE >= now)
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
