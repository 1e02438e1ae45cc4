//! A consumer's deliveries in their order, of which any can be found and taken out at a cost that hardly grows with
//! their number.
//!
//! One that is taken from the middle leaves a gap, until the gaps are half of all. Sequence numbers mostly rise, so a
//! delivery is found by a binary search, and only those that break that order need a table.

use std::collections::VecDeque;
use std::ops::Range;

use rustc_hash::FxHashMap;

use crate::Sequence;
use crate::entry::{Position, QueueId};

/// Room for more slots than this is given back after a burst.
const SLOTS_KEPT: usize = 4096;

#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Held {
    pub queue: QueueId,
    pub position: Position,
    /// Counts the consumer's deliveries.
    pub(super) serial: u64,
}

struct Slot {
    held: Held,
    /// The highest sequence number up to here.
    highest: Sequence,
    is_gap: bool,
}

#[derive(Default)]
pub struct Deliveries {
    /// By serial. The first is no gap.
    slots: VecDeque<Slot>,
    gaps: usize,
    /// The serials of those that came after a higher or equal sequence number.
    stragglers: FxHashMap<Sequence, u64>,
}

impl Deliveries {
    pub fn len(&self) -> usize {
        self.slots.len() - self.gaps
    }

    pub fn iter(&self) -> impl DoubleEndedIterator<Item = &Held> {
        self.range(0..u64::MAX)
    }

    pub fn range(&self, serials: Range<u64>) -> impl DoubleEndedIterator<Item = &Held> {
        self.slots.range(self.indices(serials)).filter(|slot| !slot.is_gap).map(|slot| &slot.held)
    }

    fn indices(&self, serials: Range<u64>) -> Range<usize> {
        let start = self.index_from(serials.start);
        start..self.index_from(serials.end).max(start)
    }

    /// Where the slots from this serial on begin.
    fn index_from(&self, serial: u64) -> usize {
        let Some(first) = self.slots.front() else { return 0 };
        // Until gaps have been closed, the serials are consecutive.
        let guess = serial.saturating_sub(first.held.serial).min(self.slots.len() as u64) as usize;
        match guess == 0 || self.slots[guess - 1].held.serial < serial {
            true => guess,
            false => self.slots.partition_point(|slot| slot.held.serial < serial),
        }
    }

    pub fn serial_of(&self, sequence: Sequence) -> Option<u64> {
        let is_wanted = |slot: &&Slot| !slot.is_gap && slot.held.position.sequence() == sequence;
        let search = || self.slots.get(self.slots.partition_point(|slot| slot.highest < sequence));
        let slot = self.slots.front().filter(is_wanted).or_else(|| search().filter(is_wanted));
        slot.map(|slot| slot.held.serial).or_else(|| self.stragglers.get(&sequence).copied())
    }

    /// Its serial must be above all others.
    pub fn push(&mut self, held: Held) {
        let (sequence, before) = (held.position.sequence(), self.slots.back().map(|last| last.highest));
        if before >= Some(sequence) {
            self.stragglers.insert(sequence, held.serial);
        }
        self.slots.push_back(Slot { held, highest: sequence.max(before.unwrap_or_default()), is_gap: false });
    }

    pub fn take(&mut self, serials: Range<u64>) -> Vec<Held> {
        let slots = self.slots.range_mut(self.indices(serials)).filter(|slot| !slot.is_gap);
        let taken = Vec::from_iter(slots.map(|slot| {
            slot.is_gap = true;
            slot.held
        }));
        self.gaps += taken.len();
        for held in taken.iter().take(if self.stragglers.is_empty() { 0 } else { usize::MAX }) {
            self.stragglers.remove(&held.position.sequence());
        }
        self.close_gaps();
        taken
    }

    fn close_gaps(&mut self) {
        while self.slots.front().is_some_and(|first| first.is_gap) {
            self.slots.pop_front();
            self.gaps -= 1;
        }
        if self.gaps > self.slots.len() / 2 {
            self.slots.retain(|slot| !slot.is_gap);
            self.gaps = 0;
        }
        if self.slots.capacity() > SLOTS_KEPT.max(8 * self.slots.len()) {
            self.slots.shrink_to(2 * self.slots.len());
            self.stragglers.shrink_to_fit();
        }
    }

    /// Puts back what was taken, at a cost that grows with how far from the front it belongs.
    pub fn put_back(&mut self, mut returned: Vec<Held>) {
        let end = returned.iter().map(|held| held.serial + 1).max().unwrap_or(0);
        returned.extend(self.take(0..end));
        returned.sort_unstable_by_key(|held| held.serial);
        for held in returned.into_iter().rev() {
            self.stragglers.insert(held.position.sequence(), held.serial);
            self.slots.push_front(Slot { held, highest: Sequence(0), is_gap: false });
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn behaves_as_a_plain_list() {
        let mut random = fastrand::Rng::with_seed(1);
        let (mut deliveries, mut plain, mut taken) = (Deliveries::default(), Vec::<Held>::new(), Vec::new());
        for serial in 0..20_000u64 {
            let sequence =
                Sequence(1 + serial.saturating_sub(if random.bool() { random.u64(..60) } else { 0 }));
            let serial_in = |list: &[Held]| {
                list.iter().find(|held| held.position.sequence() == sequence).map(|held| held.serial)
            };
            assert_eq!(deliveries.serial_of(sequence), serial_in(&plain));
            if serial_in(&plain).or(serial_in(&taken)).is_none() {
                let held = Held { queue: QueueId(1), position: Position::new(0, sequence), serial };
                deliveries.push(held);
                plain.push(held);
            }
            if random.u8(..8) == 0 {
                deliveries.put_back(taken.clone());
                plain.append(&mut taken);
                plain.sort_by_key(|held| held.serial);
            }
            let start = random.choice(&plain).map_or(0, |held| held.serial);
            let serials = start..start + random.u64(..4);
            taken = deliveries.take(serials.clone());
            assert_eq!(taken, Vec::from_iter(plain.extract_if(.., |held| serials.contains(&held.serial))));
            assert!(deliveries.iter().eq(&plain) && deliveries.len() == plain.len());
        }
    }
}
