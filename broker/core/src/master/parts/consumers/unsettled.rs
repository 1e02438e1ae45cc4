//! The messages that one consumer holds, in the order they were delivered to it.

use std::collections::BTreeMap;
use std::ops::Range;

use super::deliveries::{Deliveries, Held};
use crate::command::{Seen, Span};
use crate::entry::{Position, QueueId};
use crate::{Sequence, Timestamp};

/// A span that transactions have acknowledged, one after another, although it does not match.
#[derive(Clone, Copy)]
pub struct FailedClaim {
    span: Span,
    pub tries: u64,
    pub since: Timestamp,
}

#[derive(Default)]
pub struct Unsettled {
    list: Deliveries,
    /// By serial, the deliveries that unfinished transactions have acknowledged. They are not in `list`.
    claimed: BTreeMap<u64, Held>,
    /// Set if the latest acknowledgement in a transaction did not match.
    failed_claim: Option<FailedClaim>,
    deliveries: u64,
    deliveries_last_asked: u64,
    /// The application has had the deliveries with lower serials. They take no room in the window.
    seen_below: u64,
    /// How many of those are in `list`.
    seen: usize,
    /// The latest delivery that has been taken out again.
    latest_taken: Option<Held>,
}

impl Unsettled {
    pub fn push(&mut self, queue: QueueId, position: Position) {
        self.list.push(Held { queue, position, serial: self.deliveries });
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

    /// How many take room in the prefetch window.
    pub fn unseen(&self) -> usize {
        self.list.len() - self.seen
    }

    /// The serial of a delivery that is held or claimed.
    fn serial_of(&self, sequence: Sequence) -> Option<u64> {
        let claimed = || self.claimed.iter().find(|(_, held)| held.position.sequence() == sequence);
        self.list.serial_of(sequence).or_else(|| Some(*claimed()?.0))
    }

    /// The serials that the span covers, if it matches.
    fn locate(&self, span: Span) -> Option<Range<u64>> {
        let (first, last, count) = match span {
            Span::One(sequence) => return self.list.serial_of(sequence).map(|serial| serial..serial + 1),
            Span::Range { first, last, count } => (first, self.serial_of(last)?, count),
        };
        let first = first.map_or(Some(0), |first| self.serial_of(first)).filter(|&first| first <= last)?;
        let serials = first..last + 1;
        let Some(count) = count else { return Some(serials) };
        // A client's next branch names the messages of its prepared one again, but before its own. A claimed
        // message anywhere else has been given to the application twice.
        let first_taken = self.list.range(serials.clone()).next()?.serial;
        let is_in_order = self.claimed.range(first_taken..=last).next().is_none();
        let covered =
            self.claimed.range(first..first_taken).count() + self.list.range(serials.clone()).count();
        (is_in_order && covered == count as usize).then_some(serials)
    }

    fn remove(&mut self, serials: Range<u64>) -> Vec<Held> {
        let removed = self.list.take(serials);
        self.seen -= removed.partition_point(|held| held.serial < self.seen_below);
        removed
    }

    /// `None`, and no change, unless the span matches.
    pub fn take(&mut self, span: Span) -> Option<Vec<Held>> {
        let taken = self.remove(self.locate(span)?);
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
        let oldest = Vec::from_iter(self.list.iter().take(count as usize).copied());
        if let Some(end) = oldest.iter().find(|held| held.position.sequence() == last) {
            return self.remove(0..end.serial + 1);
        }
        let named = first.unwrap_or_default()..=last;
        let dropped = oldest.iter().filter(|held| named.contains(&held.position.sequence()));
        dropped.flat_map(|held| self.remove(held.serial..held.serial + 1)).collect()
    }

    /// The serial that follows the span's end.
    fn end_of(&self, span: Span) -> Option<u64> {
        let (Span::One(last) | Span::Range { last, .. }) = span;
        Some(self.list.serial_of(last)? + 1)
    }

    fn see_below(&mut self, serial: u64) {
        self.seen += self.list.range(self.seen_below..serial).count();
        self.seen_below = self.seen_below.max(serial);
    }

    pub fn mark_seen(&mut self, span: Span) {
        self.see_below(self.end_of(span).unwrap_or(0));
    }

    /// Forgets everything up to the span's end.
    pub fn drop_through(&mut self, span: Span) {
        self.remove(0..self.end_of(span).unwrap_or(0));
    }

    /// Puts back what a rolled-back transaction had taken. The client redelivers it from its own buffer.
    pub fn restore(&mut self, taken: Vec<Held>) {
        self.see_below(taken.iter().map(|held| held.serial + 1).max().unwrap_or(0));
        self.forget_claims(&taken);
        self.seen += taken.len();
        self.list.put_back(taken);
    }

    /// Everything, in runs that have the same held against them.
    pub fn into_returns(mut self, seen: Seen) -> [(Verdict, Vec<Held>); 3] {
        let after_oldest = self.list.iter().next().map_or(0, |oldest| oldest.serial + 1);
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
        [(Verdict::Blamed, blamed_below), (Verdict::Flagged, flagged_below), (Verdict::Untouched, u64::MAX)]
            .map(|(verdict, end)| (verdict, self.list.take(0..end)))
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
