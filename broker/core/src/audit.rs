//! Remembers which sequence numbers each producer has had stored, so that a resend is stored once.
//!
//! The ranges are exact: a number is never taken for stored because a higher one was. Reads no clock.
//!
//! Producers lie in shards that are shared copy-on-write, so a checkpoint freezes the audit without copying it.

use std::sync::Arc;

use ferrymq_proto::record as pb;
use rustc_hash::FxHashMap;
use xxhash_rust::xxh3::{xxh3_64, xxh3_64_with_seed, xxh3_128_with_seed};

use crate::Destination;
use crate::message::{Head, MessageId, Value};
use crate::runs::Runs;

/// The property by which an application names a message, whoever sends it.
const DEDUPLICATION_KEY: &str = "x-deduplication-id";

/// A producer that keeps leaving gaps loses its lowest ranges beyond this many. Part of the stored format.
const RANGES_PER_PRODUCER: usize = 4096;
const SHARDS: usize = 256;

/// Identifies one send.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct Stamp {
    producer: u128,
    sequence: u64,
}

impl Stamp {
    /// By its producer's sequence number, which counts for one user, and by the application's key, which counts for
    /// one destination.
    pub fn all_of(head: &Head, user: &str) -> impl Iterator<Item = Self> + use<> {
        let MessageId { producer, sequence, .. } = &head.id;
        let seed = if user.is_empty() { 0 } else { xxh3_64(user.as_bytes()) };
        // A message for an exchange is numbered by its gateway, so a resend never has the same number.
        let numbered = (!producer.is_empty() && head.route.is_none())
            .then(|| Self { producer: xxh3_128_with_seed(producer.as_bytes(), seed), sequence: *sequence });
        numbered.into_iter().chain(Self::of_key(head))
    }

    /// By the application's key alone.
    pub fn of_key(head: &Head) -> Option<Self> {
        match head.properties.get(DEDUPLICATION_KEY) {
            Some(Value::Text(key)) if !key.is_empty() => Some(Self::within(key, &head.destination, 0, 0)),
            _ => None,
        }
    }

    /// The copy in one queue of a message with this key, where other queues have refused theirs.
    pub fn in_queue(self, queue: u64) -> Self {
        Self { sequence: queue, ..self }
    }

    /// A topic message that has come over this many bridges; with 0, over any number.
    pub fn of_forwarded(head: &Head, hops: usize) -> Option<Self> {
        let MessageId { producer, sequence, .. } = &head.id;
        (!producer.is_empty()).then(|| Self::within(producer, &head.destination, 1 + hops as u64, *sequence))
    }

    /// The message of this number in an import.
    pub fn of_imported(source: &str, number: u64) -> Self {
        Self { producer: xxh3_128_with_seed(source.as_bytes(), u64::MAX), sequence: number }
    }

    fn within(name: &str, destination: &Destination, purpose: u64, sequence: u64) -> Self {
        let seed = xxh3_64_with_seed(destination.name.as_bytes(), purpose << 8 | destination.kind as u64);
        Self { producer: xxh3_128_with_seed(name.as_bytes(), seed), sequence }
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

#[derive(Clone, Debug)]
pub(crate) struct Audit {
    shards: Box<[Arc<FxHashMap<u128, Producer>>; SHARDS]>,
    ranges: u64,
    additions: u64,
}

#[derive(Clone, Debug, Default)]
struct Producer {
    ranges: Runs,
    last_addition: u64,
}

impl Default for Audit {
    fn default() -> Self {
        let empty = Arc::default();
        Self { shards: Box::new(std::array::from_fn(|_| Arc::clone(&empty))), ranges: 0, additions: 0 }
    }
}

/// A producer's key is a hash already.
fn shard_of(producer: u128) -> usize {
    producer as usize % SHARDS
}

impl Audit {
    fn producers(&self) -> impl Iterator<Item = (&u128, &Producer)> {
        self.shards.iter().flat_map(|shard| shard.iter())
    }

    pub fn contains(&self, stamp: Stamp) -> bool {
        self.shards[shard_of(stamp.producer)]
            .get(&stamp.producer)
            .is_some_and(|producer| producer.ranges.contains(stamp.sequence))
    }

    pub fn add(&mut self, record: &pb::Audit) {
        let key = u128::from(record.producer_high) << 64 | u128::from(record.producer_low);
        let Producer { ranges, last_addition } =
            Arc::make_mut(&mut self.shards[shard_of(key)]).entry(key).or_default();
        self.additions += 1;
        *last_addition = self.additions;
        self.ranges -= ranges.len() as u64;
        ranges.add(record.first, record.first.saturating_add(record.more));
        ranges.keep_highest(RANGES_PER_PRODUCER);
        self.ranges += ranges.len() as u64;
    }

    /// How many producers to forget now, to keep `ranges_max` ranges and not many more.
    pub fn excess(&self, ranges_max: u64) -> Option<u64> {
        if self.ranges <= ranges_max + ranges_max / 8 {
            return None;
        }
        let producers: u64 = self.shards.iter().map(|shard| shard.len() as u64).sum();
        (producers > 1).then(|| producers.div_ceil(9))
    }

    /// Drops the producers that have been silent longest.
    pub fn forget(&mut self, count: u64) {
        let mut ages: Vec<u64> = self.producers().map(|(_, producer)| producer.last_addition).collect();
        let oldest_kept =
            if count < ages.len() as u64 { *ages.select_nth_unstable(count as usize).1 } else { u64::MAX };
        for shard in self.shards.iter_mut().filter(|shard| !shard.is_empty()) {
            Arc::make_mut(shard).retain(|_, producer| producer.last_addition >= oldest_kept);
        }
        self.ranges = self.producers().map(|(_, producer)| producer.ranges.len() as u64).sum();
    }

    /// The records that rebuild this audit, the order of forgetting included.
    pub fn records(&self) -> impl Iterator<Item = pb::Audit> {
        let mut producers: Vec<_> = self.producers().collect();
        producers.sort_unstable_by_key(|(_, producer)| producer.last_addition);
        producers
            .into_iter()
            .flat_map(|(&key, producer)| producer.ranges.iter().map(move |range| record(key, range)))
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
