//! The schedules that are due but cannot fire yet, by what they wait for. They hold up no other schedule.
//!
//! This is live state: the next master finds them due, and sorts them again. A key may outlast its schedule.

use std::collections::{BTreeMap, BTreeSet};
use std::ops::Bound;

use crate::Destination;
use crate::durable::ScheduleKey;
use crate::entry::QueueId;
use crate::master::epoch::Epoch;
use crate::master::parts::Parts;
use crate::master::rules::{admission, destinations};

const OBSTACLES_PER_LOOK: usize = 256;
const RETRIED_AT_ONCE: usize = 128;

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Obstacle {
    /// The queue is at its limit, or has its share of a full disk.
    Queue(QueueId),
    /// The limit on destinations has no room for so many new queues, of which this is the first.
    Missing(Destination, usize),
    /// Its user may not send it. Only new settings change that.
    Rights,
}

#[derive(Default)]
pub struct Overdue {
    /// No set is empty.
    waiting: BTreeMap<Obstacle, BTreeSet<ScheduleKey>>,
    len: usize,
    looked_at_last: Option<Obstacle>,
}

impl Overdue {
    pub fn len(&self) -> usize {
        self.len
    }

    /// Whether anything waits for more than new settings.
    pub fn needs_looking_at(&self) -> bool {
        self.waiting.first_key_value().is_some_and(|(first, _)| *first != Obstacle::Rights)
    }

    /// Returns whether it is the first to wait for this.
    pub fn add(&mut self, obstacle: Obstacle, key: ScheduleKey) -> bool {
        let keys = self.waiting.entry(obstacle).or_default();
        let is_first = keys.is_empty();
        self.len += usize::from(keys.insert(key));
        is_first
    }

    pub fn remove(&mut self, obstacle: &Obstacle, key: ScheduleKey) {
        let Some(keys) = self.waiting.get_mut(obstacle) else { return };
        self.len -= usize::from(keys.remove(&key));
        if keys.is_empty() {
            self.waiting.remove(obstacle);
        }
    }

    /// Whether a schedule that was due before `key` waits for the queue.
    pub fn is_behind_another(&self, queue: QueueId, key: ScheduleKey) -> bool {
        self.waiting.get(&Obstacle::Queue(queue)).and_then(BTreeSet::first).is_some_and(|&first| first < key)
    }

    /// An obstacle that has cleared, and the first schedules that wait for it. Obstacles take turns.
    pub fn next_cleared(&mut self, epoch: &Epoch, parts: &Parts) -> Option<(Obstacle, Vec<ScheduleKey>)> {
        let after = self.looked_at_last.take().map_or(Bound::Unbounded, Bound::Excluded);
        let in_turn = self.waiting.range((after, Bound::Unbounded)).chain(&self.waiting);
        let (mut last, mut cleared) = (None, None);
        for (obstacle, keys) in in_turn.take(OBSTACLES_PER_LOOK.min(self.waiting.len())) {
            last = Some(obstacle);
            let first = keys.first().and_then(|key| epoch.durable().schedules().get(key));
            if first.is_none_or(|first| has_cleared(epoch, parts, obstacle, first.size)) {
                cleared = Some((obstacle.clone(), keys.iter().copied().take(RETRIED_AT_ONCE).collect()));
                break;
            }
        }
        self.looked_at_last = last.cloned();
        cleared
    }
}

fn has_cleared(epoch: &Epoch, parts: &Parts, obstacle: &Obstacle, size: u32) -> bool {
    match obstacle {
        Obstacle::Queue(id) => admission::takes_turn(epoch, parts, *id, size),
        Obstacle::Missing(name, count) => {
            parts.queues.named(name).is_some() || destinations::check_room_for(epoch, parts, *count).is_ok()
        }
        Obstacle::Rights => false,
    }
}
