//! The log as its users see it: what has been appended, whether or not it has reached the disk.
//!
//! Changes take effect here at once and queue for the writer. The newest entries stay in memory: all that are
//! unflushed, and as many more as the cache has room for.

use std::ops::Range;
use std::sync::Arc;

use bytes::Bytes;
use ferrymq_log::BodyId;

use crate::entry::{Detail, Entry, Point};
use crate::error::{Error, Result};
use crate::positions::{Position, Positions};
use crate::recent::Recent;

/// Keeps every offset in a segment within 32 bits.
const ENTRY_BYTES_MAX: u64 = 1 << 30;

pub(crate) type Done = Box<dyn FnOnce(Result<()>) + Send>;

/// Work for the writer.
pub(crate) enum Op {
    Append(Arc<Entry>),
    Cut(u64),
    Purge(Point),
    Vote(Bytes),
    /// Called once all earlier work is durable.
    Done(Done),
}

/// Where a reader finds an entry.
pub(crate) enum Source {
    Memory(Arc<Entry>),
    Disk(Position),
}

pub(crate) struct Tail {
    pub indexes: Range<u64>,
    pub purged: Option<Point>,
    pub vote: Option<Bytes>,
    /// The disk's view, which lags by the work in flight.
    pub durable: Positions,
    /// The segment being written, and how much of it is synced.
    pub synced: (u64, u64),
    pub queue: Vec<Op>,
    /// Why no more work is taken.
    pub stopped: Option<Error>,
    /// Consecutive entries up to the last one. Purged ones linger for the sake of their bodies.
    recent: Recent,
    unflushed_entries: usize,
    pub unflushed_bytes: u64,
}

impl Tail {
    pub fn new(durable: Positions, synced: (u64, u64), vote: Option<Bytes>) -> Self {
        let purged = durable.purged.clone();
        let indexes = match &purged {
            Some(purged) if durable.indexes().is_empty() => purged.index + 1..purged.index + 1,
            _ => durable.indexes(),
        };
        Self {
            indexes,
            purged,
            vote,
            durable,
            synced,
            queue: Vec::new(),
            stopped: None,
            recent: Recent::default(),
            unflushed_entries: 0,
            unflushed_bytes: 0,
        }
    }

    fn is_purged(&self, index: u64) -> bool {
        self.purged.as_ref().is_some_and(|purged| index <= purged.index)
    }

    /// Takes all of the entries or none.
    pub fn append(&mut self, mut entries: Vec<Entry>) -> Result<()> {
        entries.retain(|entry| !self.is_purged(entry.index));
        if let (Some(first), None, true) = (entries.first(), &self.purged, self.indexes.is_empty()) {
            self.indexes = first.index..first.index;
        }
        for (entry, expected) in entries.iter().zip(self.indexes.end..) {
            let bytes = entry.weight(Detail::Whole);
            if entry.index != expected {
                return Err(Error::OutOfOrder { index: entry.index, expected });
            } else if bytes > ENTRY_BYTES_MAX {
                return Err(Error::TooLong { what: "a log entry", bytes, limit: ENTRY_BYTES_MAX });
            }
        }
        for entry in entries.into_iter().map(Arc::new) {
            self.indexes.end += 1;
            self.unflushed_bytes += entry.weight(Detail::Whole);
            self.unflushed_entries += 1;
            self.recent.push(entry.clone());
            self.queue.push(Op::Append(entry));
        }
        Ok(())
    }

    pub fn cut(&mut self, from: u64) {
        let from = from.max(self.indexes.start);
        if from < self.indexes.end {
            self.indexes.end = from;
            self.recent.cut(from);
            self.queue.push(Op::Cut(from));
        }
    }

    pub fn purge(&mut self, through: Point) {
        if self.is_purged(through.index) {
            return;
        }
        let next = through.index + 1;
        if next > self.indexes.end || self.indexes.is_empty() {
            self.indexes = next..next;
            self.recent = Recent::default();
        }
        self.indexes.start = self.indexes.start.max(next);
        self.purged = Some(through.clone());
        self.queue.push(Op::Purge(through));
    }

    /// Notes that entries have become durable, and returns those that the cache now lets go of, for the caller to
    /// free outside the lock.
    pub fn flushed(&mut self, entries: &[Arc<Entry>], cache_bytes: u64) -> Vec<Arc<Entry>> {
        self.unflushed_entries -= entries.len();
        self.unflushed_bytes -= entries.iter().map(|entry| entry.weight(Detail::Whole)).sum::<u64>();
        self.recent.evict(cache_bytes, self.unflushed_entries)
    }

    pub fn body(&self, id: BodyId) -> Option<Bytes> {
        self.recent.body(id).cloned()
    }

    fn source(&self, index: u64) -> Source {
        match self.recent.get(index) {
            Some(entry) => Source::Memory(entry.clone()),
            None => Source::Disk(self.durable.get(index).expect("only durable entries leave memory").clone()),
        }
    }

    /// The held entries of the range that fit within `max_bytes`, and at least one.
    pub fn sources(&self, range: Range<u64>, max_bytes: u64, detail: Detail) -> Vec<Source> {
        let mut sources = Vec::new();
        let mut bytes = 0;
        for index in range.start.max(self.indexes.start)..range.end.min(self.indexes.end) {
            let source = self.source(index);
            bytes += match &source {
                Source::Memory(entry) => entry.weight(detail),
                Source::Disk(position) => position.bytes(detail),
            };
            if bytes > max_bytes && !sources.is_empty() {
                break;
            }
            sources.push(source);
        }
        sources
    }
}
