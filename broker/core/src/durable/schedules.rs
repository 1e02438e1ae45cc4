//! The messages that wait for their time, by when they are due and by job id.
//!
//! They lie in chunks that are shared copy-on-write, so a checkpoint freezes them without copying them.

use std::collections::{BTreeMap, BTreeSet};
use std::ops::{Bound, RangeBounds, RangeInclusive};
use std::sync::Arc;

use ferrymq_proto::record as pb;

use crate::entry::Body;
use crate::{Sequence, Timestamp};

const CHUNK_SCHEDULES: usize = 128;
pub(crate) const FIRST_KEY: ScheduleKey = (Timestamp(0), Sequence(0));

/// When it is due, and its body.
pub(crate) type ScheduleKey = (Timestamp, Sequence);

#[derive(Clone, Copy, Debug)]
pub(crate) struct Schedule {
    pub size: u32,
    pub repeats_left: i64,
    pub job: u64,
    /// The hash of the user whose rights its repeats need, or 0.
    pub owner: u64,
    /// The hash of what `noLocal` knows its sender by, or 0.
    pub sender: u64,
}

impl Schedule {
    pub fn body(&self, (_, id): ScheduleKey) -> Body {
        Body::logged(id.0, self.size)
    }

    pub fn record(&self, (due, body): ScheduleKey) -> pb::Schedule {
        pb::Schedule {
            due: due.0,
            body: body.0,
            size: self.size,
            repeats_left: self.repeats_left,
            job: self.job,
            owner: self.owner,
            sender: self.sender,
        }
    }
}

type Chunk = Arc<Vec<(ScheduleKey, Schedule)>>;

#[derive(Debug, Default)]
pub(crate) struct Schedules {
    /// Each is sorted and not empty. It holds no key below its own here, nor any from the next chunk's on.
    chunks: BTreeMap<ScheduleKey, Chunk>,
    by_job: BTreeSet<(u64, ScheduleKey)>,
    bytes: u64,
}

/// The schedules as they were at one moment.
pub(super) struct FrozenSchedules(Vec<Chunk>);

impl FrozenSchedules {
    pub fn iter(&self) -> impl Iterator<Item = (ScheduleKey, Schedule)> {
        self.0.iter().flat_map(|chunk| chunk.iter().copied())
    }
}

impl Schedules {
    pub fn len(&self) -> usize {
        self.by_job.len()
    }

    pub fn bytes(&self) -> u64 {
        self.bytes
    }

    pub fn get(&self, key: &ScheduleKey) -> Option<&Schedule> {
        let (_, chunk) = self.chunks.range(..=key).next_back()?;
        chunk.binary_search_by_key(key, |&(key, _)| key).ok().map(|at| &chunk[at].1)
    }

    /// In the order in which they are due.
    pub fn range(
        &self,
        keys: impl RangeBounds<ScheduleKey>,
    ) -> impl Iterator<Item = (&ScheduleKey, &Schedule)> {
        let from = match keys.start_bound() {
            Bound::Included(&key) | Bound::Excluded(&key) => key,
            Bound::Unbounded => FIRST_KEY,
        };
        let first = self.chunks.range(..=from).next_back().map_or(from, |(&start, _)| start);
        let chunks = self.chunks.range(first..);
        let all = chunks.flat_map(move |(_, chunk)| &chunk[chunk.partition_point(|&(key, _)| key < from)..]);
        let skipped = matches!(keys.start_bound(), Bound::Excluded(_)).then_some(from);
        all.skip_while(move |&&(key, _)| Some(key) == skipped)
            .take_while(move |(key, _)| keys.contains(key))
            .map(|(key, schedule)| (key, schedule))
    }

    pub(super) fn freeze(&self) -> FrozenSchedules {
        FrozenSchedules(self.chunks.values().cloned().collect())
    }

    pub(super) fn insert(&mut self, key: ScheduleKey, schedule: Schedule) {
        self.remove(key);
        self.by_job.insert((schedule.job, key));
        self.bytes += u64::from(schedule.size);
        let Some((_, chunk)) = self.chunks.range_mut(..=key).next_back() else {
            self.chunks.insert(FIRST_KEY, Arc::new(vec![(key, schedule)]));
            return;
        };
        let chunk = Arc::make_mut(chunk);
        let at = chunk.partition_point(|&(other, _)| other < key);
        if chunk.len() < CHUNK_SCHEDULES {
            return chunk.insert(at, (key, schedule));
        }
        // Most schedules are due after all others. Halving a chunk for them would leave it half empty.
        let split = if at == CHUNK_SCHEDULES { at } else { CHUNK_SCHEDULES / 2 };
        let mut rest = chunk.split_off(split);
        match at.checked_sub(split) {
            Some(at) => rest.insert(at, (key, schedule)),
            None => chunk.insert(at, (key, schedule)),
        }
        self.chunks.insert(rest[0].0, Arc::new(rest));
    }

    pub(super) fn remove(&mut self, key: ScheduleKey) {
        let Some((&start, chunk)) = self.chunks.range_mut(..=key).next_back() else { return };
        let Ok(at) = chunk.binary_search_by_key(&key, |&(key, _)| key) else { return };
        let chunk = Arc::make_mut(chunk);
        let (_, schedule) = chunk.remove(at);
        if chunk.is_empty() {
            self.chunks.remove(&start);
        } else if chunk.len() * 3 < chunk.capacity() {
            chunk.shrink_to_fit();
        }
        self.by_job.remove(&(schedule.job, key));
        self.bytes -= u64::from(schedule.size);
    }

    /// Drops those that are due in this span; with `job`, only that one.
    pub(super) fn cancel(&mut self, due: RangeInclusive<Timestamp>, job: Option<u64>) {
        if due.is_empty() {
            return;
        }
        let (from, to) = ((*due.start(), Sequence(0)), (*due.end(), Sequence(u64::MAX)));
        let keys: Vec<_> = match job {
            Some(job) => self.by_job.range((job, from)..=(job, to)).map(|&(_, key)| key).collect(),
            None => self.range(from..=to).map(|(&key, _)| key).collect(),
        };
        for key in keys.into_iter().rev() {
            self.remove(key);
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn behaves_as_an_ordered_map_and_a_frozen_copy_does_not_change() {
        let mut random = fastrand::Rng::with_seed(3);
        let (mut schedules, mut model) = (Schedules::default(), BTreeMap::new());
        let mut frozen = (schedules.freeze(), model.clone());
        for body in 1..6000 {
            let key = (Timestamp(body / 2 + random.u64(..500)), Sequence(body));
            let job = random.u64(..3000);
            schedules.insert(key, Schedule { size: 10, repeats_left: 0, job, owner: 0, sender: 0 });
            model.insert(key, job);
            let (from, job) = (Timestamp(random.u64(..body)), random.u64(..3000));
            let (due, job) = match random.u8(..50) {
                0 => (from..=Timestamp(from.0 + random.u64(..150)), None),
                1..10 => (Timestamp(0)..=Timestamp(u64::MAX), Some(job)),
                _ => continue,
            };
            schedules.cancel(due.clone(), job);
            model.retain(|key, own| !due.contains(&key.0) || job.is_some_and(|job| job != *own));

            let rest = (Bound::Excluded(key), Bound::Unbounded);
            assert!(schedules.range(rest).map(|(key, it)| (key, &it.job)).eq(model.range(rest)));
            assert_eq!(schedules.get(&key).map(|it| &it.job), model.get(&key));
            assert_eq!((schedules.len(), schedules.bytes()), (model.len(), 10 * model.len() as u64));
            assert!(frozen.0.iter().map(|(key, it)| (key, it.job)).eq(frozen.1));
            frozen = (schedules.freeze(), model.clone());
        }
        assert!(schedules.chunks.len() > 10);
    }
}
