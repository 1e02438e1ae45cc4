//! The newest entries of the log, in memory, and their bodies by id.
//!
//! Ids mostly rise along the log, so a body is found by two binary searches and costs nothing to add or drop. Only the
//! bodies of an entry that breaks the order are put in a table.

use std::collections::VecDeque;
use std::sync::Arc;

use bytes::Bytes;
use ferrymq_log::BodyId;
use rustc_hash::FxHashMap;

use crate::entry::{Detail, Entry};

#[derive(Default)]
pub(crate) struct Recent {
    /// With consecutive indexes.
    entries: VecDeque<Kept>,
    bytes: u64,
    strays: FxHashMap<BodyId, Bytes>,
}

struct Kept {
    entry: Arc<Entry>,
    weight: u64,
    /// Among the bodies of this entry and those before it.
    highest: Option<BodyId>,
    is_stray: bool,
}

impl Recent {
    pub fn push(&mut self, entry: Arc<Entry>) {
        let before = self.entries.back().and_then(|last| last.highest);
        let ids = || before.into_iter().chain(entry.bodies().iter().map(|(id, _)| *id));
        let (highest, is_stray) = (ids().max(), !ids().is_sorted_by(|a, b| a < b));
        if is_stray {
            self.strays.extend(entry.bodies().iter().cloned());
        }
        let weight = entry.weight(Detail::Whole);
        self.bytes += weight;
        self.entries.push_back(Kept { entry, weight, highest, is_stray });
    }

    /// Drops the entries from this index on.
    pub fn cut(&mut self, from: u64) {
        while self.entries.back().is_some_and(|last| last.entry.index >= from) {
            self.entries.pop_back().map(|last| self.forget(last));
        }
    }

    /// Takes out the oldest entries until `bytes_max` are left, or only `kept` entries.
    pub fn evict(&mut self, bytes_max: u64, kept: usize) -> Vec<Arc<Entry>> {
        let mut evicted = Vec::new();
        while self.bytes > bytes_max && self.entries.len() > kept {
            evicted.extend(self.entries.pop_front().map(|first| self.forget(first)));
        }
        evicted
    }

    fn forget(&mut self, Kept { entry, weight, is_stray, .. }: Kept) -> Arc<Entry> {
        self.bytes -= weight;
        if is_stray {
            entry.bodies().iter().for_each(|(id, _)| drop(self.strays.remove(id)));
        }
        entry
    }

    pub fn get(&self, index: u64) -> Option<&Arc<Entry>> {
        let distance = index.checked_sub(self.entries.front()?.entry.index)?;
        Some(&self.entries.get(distance as usize)?.entry)
    }

    pub fn body(&self, id: BodyId) -> Option<&Bytes> {
        self.strays.get(&id).or_else(|| {
            let at = self.entries.partition_point(|kept| kept.highest < Some(id));
            let bodies = self.entries.get(at)?.entry.bodies();
            Some(&bodies[bodies.binary_search_by_key(&id, |(id, _)| *id).ok()?].1)
        })
    }
}

#[cfg(test)]
mod tests {
    use ferrymq_log::{Batch, BatchNumber, Epoch};

    use super::*;
    use crate::entry::Payload;

    fn entry(index: u64, ids: &[u64]) -> Arc<Entry> {
        let bodies = ids.iter().map(|id| (BodyId(*id), id.to_string().into())).collect();
        let batch = Batch { epoch: Epoch(1), number: BatchNumber(index), records: Bytes::new(), bodies };
        Arc::new(Entry { index, tag: Bytes::new(), payload: Payload::Batch(batch) })
    }

    #[test]
    fn exactly_the_bodies_of_the_entries_kept_are_found_in_whatever_order_their_ids_came() {
        for seed in 0..50 {
            let mut random = fastrand::Rng::with_seed(seed);
            let mut ids = Vec::from_iter(0..200);
            for _ in 0..10 {
                ids.swap(random.usize(..200), random.usize(..200));
            }
            let (mut recent, mut model) = (Recent::default(), VecDeque::<Arc<Entry>>::new());
            let (mut index, mut rest) = (0, &ids[..]);
            while let Some((taken, after)) = rest.split_at_checked(random.usize(..5)) {
                model.push_back(entry(index, taken));
                recent.push(entry(index, taken));
                (index, rest) = (index + 1, after);
                match random.u8(..8) {
                    0 => {
                        index = index.saturating_sub(2).max(model[0].index);
                        recent.cut(index);
                        model.retain(|entry| entry.index < index);
                    }
                    1 => {
                        let old = Vec::from_iter(model.drain(..model.len().saturating_sub(6)));
                        assert_eq!(recent.evict(0, 6), old);
                    }
                    _ => {}
                }
                let held = FxHashMap::from_iter(model.iter().flat_map(|entry| entry.bodies()).cloned());
                assert!((0..200).map(BodyId).all(|id| recent.body(id) == held.get(&id)), "seed {seed}");
                assert!(model.iter().all(|entry| recent.get(entry.index) == Some(entry)));
            }
        }
    }
}
