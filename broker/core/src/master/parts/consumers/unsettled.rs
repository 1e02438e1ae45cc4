//! The messages that one consumer holds, in the order they were delivered to it.

use std::collections::{BTreeMap, VecDeque};
use std::ops::Range;

use crate::command::{Seen, Span};
use crate::entry::{Position, QueueId};
use crate::{Sequence, Timestamp};

#[derive(Clone, Copy, Debug)]
pub struct Held {
    pub queue: QueueId,
    pub position: Position,
    /// Counts the consumer's deliveries.
    serial: u64,
}

/// A span that transactions have acknowledged, one after another, although it does not match.
#[derive(Clone, Copy)]
pub struct FailedClaim {
    span: Span,
    pub tries: u64,
    pub since: Timestamp,
}

#[derive(Default)]
pub struct Unsettled {
    list: VecDeque<Held>,
    /// By serial, the deliveries that unfinished transactions have acknowledged. They are not in `list`.
    claimed: BTreeMap<u64, Held>,
    /// Set if the latest acknowledgement in a transaction did not match.
    failed_claim: Option<FailedClaim>,
    deliveries: u64,
    deliveries_last_asked: u64,
    /// The application has had the deliveries with lower serials. They take no room in the window.
    seen_below: u64,
    /// The latest delivery that has been taken out again.
    latest_taken: Option<Held>,
}

impl Unsettled {
    pub fn push(&mut self, queue: QueueId, position: Position) {
        self.list.push_back(Held { queue, position, serial: self.deliveries });
        self.deliveries += 1;
    }

    pub fn len(&self) -> usize {
        self.list.len()
    }

    pub fn deliveries(&self) -> u64 {
        self.deliveries
    }

    pub fn places(&self) -> impl Iterator<Item = (QueueId, Position)> {
        self.list.iter().map(|held| (held.queue, held.position))
    }

    /// Whether it holds a message of this queue, or would after a rollback.
    pub fn holds_from(&self, queue: QueueId) -> bool {
        self.list.iter().chain(self.claimed.values()).any(|held| held.queue == queue)
    }

    /// Whether anything has been delivered since this was last asked.
    pub fn has_grown(&mut self) -> bool {
        std::mem::replace(&mut self.deliveries_last_asked, self.deliveries) != self.deliveries
    }

    fn count_below(&self, serial: u64) -> usize {
        match self.list.front() {
            Some(first) if first.serial < serial => self.list.partition_point(|held| held.serial < serial),
            _ => 0,
        }
    }

    /// How many take room in the prefetch window.
    pub fn unseen(&self) -> usize {
        self.list.len() - self.count_below(self.seen_below)
    }

    /// Looks where acknowledgements usually fall: at the front, or where the application has got to.
    fn find(&self, sequence: Sequence) -> Option<usize> {
        let is_wanted = |&index: &usize| self.list[index].position.sequence() == sequence;
        let seen = self.count_below(self.seen_below);
        (0..seen.min(1)).chain(seen.saturating_sub(1)..self.list.len()).chain(0..seen).find(is_wanted)
    }

    /// The serial of a delivery that is held or claimed.
    fn serial_of(&self, sequence: Sequence) -> Option<u64> {
        let claimed = || self.claimed.iter().find(|(_, held)| held.position.sequence() == sequence);
        self.find(sequence).map(|index| self.list[index].serial).or_else(|| Some(*claimed()?.0))
    }

    /// The indices of the deliveries that the span takes, if it matches.
    fn locate(&self, span: Span) -> Option<Range<usize>> {
        let (first, last, count) = match span {
            Span::One(sequence) => return self.find(sequence).map(|index| index..index + 1),
            Span::Range { first, last, count } => (first, self.serial_of(last)?, count),
        };
        let first = first.map_or(Some(0), |first| self.serial_of(first)).filter(|&first| first <= last)?;
        let taken = self.count_below(first)..self.count_below(last + 1);
        let Some(count) = count else { return Some(taken) };
        // A client's next branch names the messages of its prepared one again, but before its own. A claimed
        // message anywhere else has been given to the application twice.
        let first_taken = self.list.range(taken.clone()).next()?.serial;
        let is_in_order = self.claimed.range(first_taken..=last).next().is_none();
        let covered = self.claimed.range(first..first_taken).count() + taken.len();
        (is_in_order && covered == count as usize).then_some(taken)
    }

    /// `None`, and no change, unless the span matches.
    pub fn take(&mut self, span: Span) -> Option<Vec<Held>> {
        let taken: Vec<_> = self.list.drain(self.locate(span)?).collect();
        self.latest_taken =
            self.latest_taken.into_iter().chain(taken.last().copied()).max_by_key(|held| held.serial);
        Some(taken)
    }

    /// Takes for a transaction, which must end with [`Self::forget_claims`] or [`Self::restore`].
    pub fn claim(&mut self, span: Span) -> Option<Vec<Held>> {
        let taken = self.take(span)?;
        self.claimed.extend(taken.iter().map(|held| (held.serial, *held)));
        self.failed_claim = None;
        Some(taken)
    }

    pub fn forget_claims(&mut self, taken: &[Held]) {
        for held in taken {
            self.claimed.remove(&held.serial);
        }
    }

    /// A transaction has failed to claim the span.
    pub fn note_failed_claim(&mut self, span: Span, now: Timestamp) -> FailedClaim {
        let earlier = self.failed_claim.filter(|failed| failed.span == span);
        let mut failed = earlier.unwrap_or(FailedClaim { span, tries: 0, since: now });
        failed.tries += 1;
        *self.failed_claim.insert(failed)
    }

    pub fn has_failed_to_claim(&self, span: Span) -> bool {
        self.failed_claim.is_some_and(|failed| failed.span == span)
    }

    /// Takes what a client may have let go of with a counted range that did not match. A client works from the front
    /// of its buffer, so only the oldest `count` deliveries can be among those.
    pub fn take_dropped(&mut self, span: Span) -> Vec<Held> {
        let Span::Range { first, last, count: Some(count) } = span else { return Vec::new() };
        let oldest = self.list.len().min(count as usize);
        if let Some(end) = self.find(last).filter(|&end| end < oldest) {
            return self.list.drain(..=end).collect();
        }
        let named = first.unwrap_or_default()..=last;
        let (dropped, kept): (Vec<_>, Vec<_>) =
            self.list.drain(..oldest).partition(|held| named.contains(&held.position.sequence()));
        for held in kept.into_iter().rev() {
            self.list.push_front(held);
        }
        dropped
    }

    fn end_of(&self, span: Span) -> Option<usize> {
        let (Span::One(last) | Span::Range { last, .. }) = span;
        self.find(last)
    }

    pub fn mark_seen(&mut self, span: Span) {
        if let Some(index) = self.end_of(span) {
            self.seen_below = self.seen_below.max(self.list[index].serial + 1);
        }
    }

    /// Forgets everything up to the span's end.
    pub fn drop_through(&mut self, span: Span) {
        if let Some(index) = self.end_of(span) {
            self.list.drain(..=index);
        }
    }

    /// Puts back what a rolled-back transaction had taken. The client redelivers it from its own buffer.
    pub fn restore(&mut self, taken: Vec<Held>) {
        self.seen_below = taken.iter().map(|held| held.serial + 1).fold(self.seen_below, u64::max);
        self.forget_claims(&taken);
        self.list.extend(taken);
        self.list.make_contiguous().sort_by_key(|held| held.serial);
    }

    /// Everything, each with what is held against it.
    pub fn into_returns(self, seen: Seen) -> impl Iterator<Item = (Held, Verdict)> {
        let after_oldest = self.list.front().map_or(0, |oldest| oldest.serial + 1);
        let (blamed_below, flagged_below) = match seen {
            Seen::None => (self.seen_below, 0),
            Seen::Through(last) => (self.seen_below.max(self.serial_after(last)), 0),
            Seen::Unknown => (self.seen_below.max(after_oldest), u64::MAX),
            Seen::AtMost(last) => {
                let end = self.serial_after(last);
                (self.seen_below.max(after_oldest.min(end)), end)
            }
            Seen::Unlikely => (self.seen_below, u64::MAX),
            Seen::Interrupted => (0, u64::MAX),
        };
        self.list.into_iter().map(move |held| match held.serial {
            serial if serial < blamed_below => (held, Verdict::Blamed),
            serial if serial < flagged_below => (held, Verdict::Flagged),
            _ => (held, Verdict::Untouched),
        })
    }

    /// The serial that follows the delivery of this number, or 0 if all that is held came later.
    fn serial_after(&self, last: Sequence) -> u64 {
        let exact = self.list.iter().chain(&self.latest_taken).find(|held| held.position.sequence() == last);
        // A session reports only the highest number that any of its consumers saw.
        let latest = exact.or_else(|| self.list.iter().rev().find(|held| held.position.sequence() < last));
        latest.map_or(0, |held| held.serial + 1)
    }
}

/// What becomes of a message that a departing consumer held.
pub enum Verdict {
    /// Its delivery has failed.
    Blamed,
    /// It may have reached the application.
    Flagged,
    Untouched,
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_range_counts_claimed_deliveries_and_takes_only_the_others() {
        let mut unsettled = Unsettled::default();
        (1..=4).for_each(|sequence| unsettled.push(QueueId(1), Position::new(0, Sequence(sequence))));
        let through = |last, count| Span::Range { first: None, last: Sequence(last), count: Some(count) };
        let numbers = |taken: &[Held]| Vec::from_iter(taken.iter().map(|held| held.position.sequence().0));

        let prepared = unsettled.claim(through(2, 2)).unwrap();
        assert!(unsettled.claim(through(3, 1)).is_none() && unsettled.claim(through(2, 2)).is_none());
        let second = unsettled.claim(through(3, 3)).unwrap();
        assert_eq!((numbers(&prepared), numbers(&second), unsettled.len()), (vec![1, 2], vec![3], 1));

        unsettled.forget_claims(&prepared);
        unsettled.restore(second);
        assert_eq!(unsettled.unseen(), 1, "what a rollback puts back takes no room");
        assert!(unsettled.take(through(4, 4)).is_none());
        assert_eq!(numbers(&unsettled.take(through(4, 2)).unwrap()), [3, 4]);
    }
}
