//! Remembers which sequence numbers each producer has had stored, so that a resend is stored once.
//!
//! The ranges are exact: a number is never taken for stored because a higher one was. Reads no clock.

use std::collections::VecDeque;

use ferrymq_proto::record as pb;
use rustc_hash::FxHashMap;
use xxhash_rust::xxh3::xxh3_128;

use crate::message::MessageId;

/// A producer that keeps leaving gaps loses its lowest ranges beyond this many. Part of the stored format.
const RANGES_PER_PRODUCER: usize = 4096;

/// Identifies one send.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct Stamp {
    producer: u128,
    sequence: u64,
}

impl Stamp {
    pub fn of(id: &MessageId) -> Option<Self> {
        (!id.producer.is_empty())
            .then(|| Self { producer: xxh3_128(id.producer.as_bytes()), sequence: id.sequence })
    }

    pub fn record(self) -> pb::Audit {
        record(self.producer, (self.sequence, self.sequence))
    }
}

fn record(producer: u128, (first, last): (u64, u64)) -> pb::Audit {
    pb::Audit {
        producer_high: (producer >> 64) as u64,
        producer_low: producer as u64,
        first,
        more: last - first,
    }
}

#[derive(Clone, Debug, Default)]
pub(crate) struct Audit {
    producers: FxHashMap<u128, Producer>,
    ranges: u64,
    additions: u64,
}

#[derive(Clone, Debug)]
struct Producer {
    /// Sorted and apart from each other, both ends included.
    ranges: VecDeque<(u64, u64)>,
    last_addition: u64,
}

impl Audit {
    pub fn contains(&self, stamp: Stamp) -> bool {
        self.producers.get(&stamp.producer).is_some_and(|Producer { ranges, .. }| {
            let at = ranges.partition_point(|&(_, last)| last < stamp.sequence);
            ranges.get(at).is_some_and(|&(first, _)| first <= stamp.sequence)
        })
    }

    pub fn add(&mut self, record: &pb::Audit) {
        let key = u128::from(record.producer_high) << 64 | u128::from(record.producer_low);
        let producer = self
            .producers
            .entry(key)
            .or_insert_with(|| Producer { ranges: VecDeque::with_capacity(1), last_addition: 0 });
        self.additions += 1;
        producer.last_addition = self.additions;
        let ranges = &mut producer.ranges;
        self.ranges -= ranges.len() as u64;
        let (mut first, mut last) = (record.first, record.first.saturating_add(record.more));
        let at = ranges.partition_point(|&(_, end)| end.saturating_add(1) < first);
        while let Some(&(start, end)) = ranges.get(at).filter(|&&(start, _)| start <= last.saturating_add(1))
        {
            (first, last) = (first.min(start), last.max(end));
            ranges.remove(at);
        }
        ranges.insert(at, (first, last));
        if ranges.len() > RANGES_PER_PRODUCER {
            ranges.pop_front();
        }
        self.ranges += ranges.len() as u64;
    }

    /// How many producers to forget now, to keep `ranges_max` ranges and not many more.
    pub fn excess(&self, ranges_max: u64) -> Option<u64> {
        let producers = self.producers.len() as u64;
        (self.ranges > ranges_max + ranges_max / 8 && producers > 1).then(|| producers.div_ceil(9))
    }

    /// Drops the producers that have been silent longest.
    pub fn forget(&mut self, count: u64) {
        let mut ages: Vec<u64> = self.producers.values().map(|producer| producer.last_addition).collect();
        let oldest_kept =
            if count < ages.len() as u64 { *ages.select_nth_unstable(count as usize).1 } else { u64::MAX };
        self.producers.retain(|_, producer| producer.last_addition >= oldest_kept);
        self.ranges = self.producers.values().map(|producer| producer.ranges.len() as u64).sum();
    }

    /// The records that rebuild this audit, the order of forgetting included.
    pub fn records(&self) -> impl Iterator<Item = pb::Audit> {
        let mut producers: Vec<_> = self.producers.iter().collect();
        producers.sort_unstable_by_key(|(_, producer)| producer.last_addition);
        producers
            .into_iter()
            .flat_map(|(&key, producer)| producer.ranges.iter().map(move |&range| record(key, range)))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn stamp(producer: u128, sequence: u64) -> Stamp {
        Stamp { producer, sequence }
    }

    #[test]
    fn numbers_in_any_order_are_remembered_exactly() {
        let mut numbers: Vec<u64> = (0..500).chain([u64::MAX]).collect();
        fastrand::Rng::with_seed(2).shuffle(&mut numbers);
        let mut audit = Audit::default();
        for (count, &number) in numbers.iter().enumerate() {
            assert!(!audit.contains(stamp(1, number)));
            audit.add(&stamp(1, number).record());
            assert!(numbers[..=count].iter().all(|&earlier| audit.contains(stamp(1, earlier))));
        }
        assert_eq!(audit.ranges, 2);
    }

    #[test]
    fn a_rebuilt_audit_forgets_the_same_producers() {
        let mut audit = Audit::default();
        [(3, 1), (1, 1), (2, 1), (3, 5)]
            .into_iter()
            .for_each(|(key, number)| audit.add(&stamp(key, number).record()));
        let mut rebuilt = Audit::default();
        audit.records().for_each(|record| rebuilt.add(&record));
        for mut audit in [audit, rebuilt] {
            audit.forget(2);
            assert_eq!([1, 2, 3].map(|producer| audit.contains(stamp(producer, 1))), [false, false, true]);
        }
    }
}
