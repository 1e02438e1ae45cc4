//! What the broker is short of, and who waits for it.
//!
//! Whoever is told to wait for something is woken when more of it comes: [`Room::has_grown`] is then true.

use rustc_hash::FxHashSet;

use crate::entry::QueueId;
use crate::message::Home;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Shortage {
    Disk,
    /// Memory for the index of waiting messages.
    Index,
    /// A queue is at the limit of its policy.
    Queue,
    /// The next batch is full. That passes in a moment.
    Log,
}

impl Shortage {
    /// `None` if it is not worth telling a client.
    pub fn reason(self) -> Option<&'static str> {
        match self {
            Self::Disk => Some("low on disk"),
            Self::Index => Some("low on memory"),
            Self::Queue => Some("a queue is at the limit of its policy"),
            Self::Log => None,
        }
    }
}

#[derive(Default)]
pub struct Room {
    log_full: bool,
    scratch_full: bool,
    awaits_log: bool,
    awaits_index: bool,
    awaited_queues: FxHashSet<QueueId>,
    has_grown: bool,
}

impl Room {
    pub fn is_full(&self, store: Home) -> bool {
        match store {
            Home::Log => self.log_full,
            Home::Scratch => self.scratch_full,
        }
    }

    pub fn set_pressure(&mut self, log_full: bool, scratch_full: bool) {
        self.log_full = log_full;
        self.scratch_full = scratch_full;
        self.has_grown = true;
    }

    pub fn has_full_store(&self) -> bool {
        self.log_full || self.scratch_full
    }

    /// Somebody lacks this, and after that these `full` queues. A store that has room again says so by itself.
    pub fn wait(&mut self, shortage: Shortage, full: &[QueueId]) {
        self.awaits_log |= shortage == Shortage::Log;
        self.awaits_index |= shortage == Shortage::Index;
        self.awaited_queues.extend(full);
    }

    pub fn is_awaited(&self, queue: QueueId) -> bool {
        self.awaited_queues.contains(&queue)
    }

    pub fn log_freed(&mut self) {
        self.has_grown |= std::mem::take(&mut self.awaits_log);
    }

    pub fn index_freed(&mut self) {
        self.has_grown |= std::mem::take(&mut self.awaits_index);
    }

    pub fn queue_freed(&mut self, queue: QueueId) {
        self.has_grown |= self.awaited_queues.remove(&queue);
    }

    /// Something else has changed that may let a held command go on.
    pub fn reconsider(&mut self) {
        self.has_grown = true;
    }

    pub fn has_grown(&self) -> bool {
        self.has_grown
    }

    /// For the one who retries what is held.
    pub fn take_growth(&mut self) -> bool {
        std::mem::take(&mut self.has_grown)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_room_that_somebody_awaits_causes_a_retry() {
        let mut room = Room::default();
        room.wait(Shortage::Queue, &[QueueId(1)]);
        room.queue_freed(QueueId(2));
        room.index_freed();
        room.log_freed();
        assert!(!room.take_growth());

        room.queue_freed(QueueId(1));
        assert!(room.take_growth());
        room.queue_freed(QueueId(1));
        assert!(!room.take_growth());
    }
}
