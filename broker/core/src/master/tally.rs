//! Counts what happens to messages, for each queue and for the broker, and how fast.

use super::Master;
use super::queue::Queue;
use crate::Timestamp;
use crate::entry::QueueId;
use crate::stats::{Counters, Rates};

const SLOT_MILLIS: u64 = 5000;

/// Events in the current slot of time and the one before. It needs no timer.
#[derive(Default)]
pub(super) struct Meter {
    slot: u64,
    current: u64,
    previous: u64,
}

impl Meter {
    /// The counts of this slot and the one before it.
    fn counts(&self, slot: u64) -> (u64, u64) {
        match slot.checked_sub(self.slot) {
            Some(0) => (self.current, self.previous),
            Some(1) => (0, self.current),
            _ => (0, 0),
        }
    }

    pub fn tick(&mut self, now: Timestamp) {
        let slot = now.0 / SLOT_MILLIS;
        let (current, previous) = self.counts(slot);
        *self = Self { slot, current: current + 1, previous };
    }

    pub fn per_second(&self, now: Timestamp) -> f64 {
        let (current, previous) = self.counts(now.0 / SLOT_MILLIS);
        1000.0 * (current + previous) as f64 / (SLOT_MILLIS + now.0 % SLOT_MILLIS) as f64
    }
}

#[derive(Clone, Copy)]
pub(super) enum Count {
    Enqueued,
    Dequeued,
    Expired,
    DeadLettered { repeat: bool },
    Dropped,
}

#[derive(Default)]
pub(super) struct Tally {
    pub counters: Counters,
    enqueues: Meter,
    dequeues: Meter,
}

impl Tally {
    fn add(&mut self, count: Count, now: Timestamp) {
        let counters = &mut self.counters;
        match count {
            Count::Enqueued => {
                counters.enqueued += 1;
                self.enqueues.tick(now);
            }
            Count::Dequeued => {
                counters.dequeued += 1;
                self.dequeues.tick(now);
            }
            Count::Expired => counters.expired += 1,
            Count::DeadLettered { repeat } => {
                counters.dead_lettered += 1;
                counters.repeats_dead_lettered += u64::from(repeat);
            }
            Count::Dropped => counters.dropped += 1,
        }
    }

    pub fn rates(&self, now: Timestamp) -> Rates {
        Rates { enqueue: self.enqueues.per_second(now), dequeue: self.dequeues.per_second(now) }
    }
}

/// The whole broker's. They outlast the queues that they were counted in.
#[derive(Default)]
pub(super) struct Totals {
    pub since: Timestamp,
    /// Leaves out advisories.
    pub tally: Tally,
    pub duplicates_dropped: u64,
}

impl Totals {
    pub fn count(&mut self, queue: &mut Queue, count: Count, now: Timestamp) {
        queue.tally.add(count, now);
        if queue.filter.is_none() || !queue.destination.is_advisory() {
            self.tally.add(count, now);
        }
    }
}

impl Master {
    pub(super) fn tally(&mut self, id: QueueId, count: Count) {
        if let Some(queue) = self.queues.get_mut(&id) {
            self.totals.count(queue, count, self.now);
        }
    }
}
