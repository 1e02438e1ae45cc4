//! What the broker is short of, and who waits for it.
//!
//! Whoever is told to wait for something is woken when more of it comes: it is then part of the [`Growth`].
//!
//! While the log's disk is full, it also counts what the broker writes there of its own accord.

use rustc_hash::FxHashSet;

use crate::entry::QueueId;
use crate::message::Home;

/// About what an entry takes in a record or a checkpoint.
const ENTRY_BYTES: u64 = 64;

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub enum Shortage {
    Disk,
    /// Memory for the index of waiting messages.
    Index,
    /// A queue is at the limit of its policy.
    Queue(QueueId),
    /// The next batch is full. That passes in a moment.
    Log,
}

impl Shortage {
    /// `None` if it is not worth telling a client.
    pub fn reason(self) -> Option<&'static str> {
        match self {
            Self::Disk => Some("low on disk"),
            Self::Index => Some("low on memory"),
            Self::Queue(_) => Some("a queue is at the limit of its policy"),
            Self::Log => None,
        }
    }
}

#[derive(Default)]
pub struct Room {
    log_full: bool,
    scratch_full: bool,
    awaited: FxHashSet<Shortage>,
    growth: Growth,
    /// Own writes since the last checkpoint. Nothing but a checkpoint gives disk back.
    written: u64,
    /// Own writes since the disk became full, less the entries that have left since.
    debt: u64,
}

/// What there is more of than when somebody last waited for it.
#[derive(Debug, Default, PartialEq)]
pub struct Growth {
    pub of: Vec<Shortage>,
    /// Something has changed that may let any held command go on.
    pub of_anything: bool,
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
        self.awaited.remove(&Shortage::Disk);
        self.reconsider();
        if !log_full {
            self.written = 0;
            self.debt = 0;
        }
    }

    pub fn written(&self) -> u64 {
        self.written
    }

    pub fn debt(&self) -> u64 {
        self.debt
    }

    /// The broker has logged so many records of its own accord, with `bytes` of bodies.
    pub fn charge(&mut self, records: u64, bytes: u64) {
        if self.log_full {
            self.written += records * ENTRY_BYTES + bytes;
            self.debt += records * ENTRY_BYTES + bytes;
        }
    }

    /// An entry whose body is logged has left its queue.
    pub fn credit(&mut self) {
        self.debt = self.debt.saturating_sub(ENTRY_BYTES);
    }

    pub fn checkpoint_taken(&mut self) {
        self.written = 0;
    }

    pub fn has_full_store(&self) -> bool {
        self.log_full || self.scratch_full
    }

    /// Somebody lacks this, and after that these `full` queues. A store that has room again says so by itself.
    pub fn wait(&mut self, shortage: Shortage, full: &[QueueId]) {
        self.awaited.insert(shortage);
        self.awaited.extend(full.iter().copied().map(Shortage::Queue));
    }

    pub fn is_awaited(&self, shortage: Shortage) -> bool {
        self.awaited.contains(&shortage)
    }

    fn freed(&mut self, shortage: Shortage) {
        if !self.awaited.is_empty() && self.awaited.remove(&shortage) {
            self.growth.of.push(shortage);
        }
    }

    pub fn log_freed(&mut self) {
        self.freed(Shortage::Log);
    }

    pub fn index_freed(&mut self) {
        self.freed(Shortage::Index);
    }

    pub fn queue_freed(&mut self, queue: QueueId) {
        self.freed(Shortage::Queue(queue));
    }

    /// Something else has changed that may let a held command go on.
    pub fn reconsider(&mut self) {
        self.growth.of_anything = true;
    }

    pub fn has_grown(&self) -> bool {
        self.growth.of_anything || !self.growth.of.is_empty()
    }

    /// For the one who retries what is held.
    pub fn take_growth(&mut self) -> Growth {
        std::mem::take(&mut self.growth)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_room_that_somebody_awaits_causes_a_retry() {
        let mut room = Room::default();
        room.wait(Shortage::Queue(QueueId(1)), &[]);
        room.queue_freed(QueueId(2));
        room.index_freed();
        room.log_freed();
        assert!(!room.has_grown());

        room.queue_freed(QueueId(1));
        assert_eq!(room.take_growth().of, [Shortage::Queue(QueueId(1))]);
        room.queue_freed(QueueId(1));
        assert!(!room.has_grown());
    }
}
