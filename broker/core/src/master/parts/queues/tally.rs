//! Counts what happens to messages, for each queue and for the broker, and how fast.

use crate::Timestamp;
use crate::stats::{Counters, Rates};

const SLOT_MILLIS: u64 = 5000;

/// Events in the current slot of time and the one before. It needs no timer.
#[derive(Default)]
pub struct Meter {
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
pub enum Count {
    Enqueued,
    Delivered,
    Dequeued,
    Expired,
    DeadLettered { repeat: bool },
    Dropped,
}

#[derive(Default)]
pub struct Tally {
    pub counters: Counters,
    /// Repeats included.
    pub deliveries: u64,
    enqueues: Meter,
    dequeues: Meter,
}

impl Tally {
    pub fn add(&mut self, count: Count, now: Timestamp) {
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
            Count::Delivered => self.deliveries += 1,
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
