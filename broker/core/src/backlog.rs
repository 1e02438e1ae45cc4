//! The entries of one queue, ordered by position, in as little memory as they take themselves.
//!
//! Entries lie in chunks that are shared copy-on-write, so a checkpoint freezes a deep queue without copying it.
//! Each chunk knows its earliest expiry, so expiry visits only the chunks that have something due.

use std::cell::Cell;
use std::collections::VecDeque;
use std::sync::Arc;

use crate::Timestamp;
use crate::entry::{Entry, Marks, Position, RANKS};

const CHUNK_ENTRIES: usize = 256;
const NEVER: Timestamp = Timestamp(u64::MAX);

#[derive(Debug, Default)]
pub(crate) struct Backlog {
    /// None is empty.
    chunks: VecDeque<Chunk>,
    len: u64,
    bytes: u64,
    dead_letters: u64,
}

#[derive(Debug)]
struct Chunk {
    entries: Arc<VecDeque<Entry>>,
    /// The position of the last entry.
    last: Position,
    /// No entry expires before this.
    earliest_expiry: Cell<Timestamp>,
}

impl Chunk {
    fn new(entries: VecDeque<Entry>) -> Self {
        let last = entries.back().expect("a chunk is never empty").position;
        Self { earliest_expiry: Cell::new(earliest_expiry(&entries)), entries: Arc::new(entries), last }
    }

    /// The index of the first entry at or after `position`.
    fn seek(&self, position: Position) -> usize {
        match self.entries.front() {
            Some(front) if front.position >= position => 0,
            _ => self.entries.partition_point(|entry| entry.position < position),
        }
    }
}

fn earliest_expiry(entries: &VecDeque<Entry>) -> Timestamp {
    entries.iter().filter_map(Entry::expires).min().unwrap_or(NEVER)
}

/// A backlog as it was at one moment.
pub(crate) struct Frozen(Vec<Arc<VecDeque<Entry>>>);

impl Frozen {
    pub fn entries(&self) -> impl Iterator<Item = &Entry> {
        self.0.iter().flat_map(|chunk| chunk.iter())
    }
}

impl Backlog {
    pub fn len(&self) -> u64 {
        self.len
    }

    pub fn bytes(&self) -> u64 {
        self.bytes
    }

    pub fn dead_letters(&self) -> u64 {
        self.dead_letters
    }

    pub fn freeze(&self) -> Frozen {
        Frozen(self.chunks.iter().map(|chunk| Arc::clone(&chunk.entries)).collect())
    }

    /// The index of the first chunk that reaches `position`.
    fn seek(&self, position: Position) -> usize {
        match (self.chunks.front(), self.chunks.back()) {
            (Some(front), _) if front.last >= position => 0,
            (_, Some(back)) if back.last < position => self.chunks.len(),
            _ => self.chunks.partition_point(|chunk| chunk.last < position),
        }
    }

    /// The chunk and the index in it of the entry at exactly this position.
    fn find(&self, position: Position) -> Option<(usize, usize)> {
        let at = self.seek(position);
        let chunk = self.chunks.get(at)?;
        let index = chunk.seek(position);
        (chunk.entries[index].position == position).then_some((at, index))
    }

    pub fn get(&self, position: Position) -> Option<&Entry> {
        self.first_from(position).filter(|entry| entry.position == position)
    }

    pub fn first_from(&self, position: Position) -> Option<&Entry> {
        let chunk = self.chunks.get(self.seek(position))?;
        chunk.entries.get(chunk.seek(position))
    }

    pub fn last_until(&self, position: Position) -> Option<&Entry> {
        let at = self.seek(position);
        let within = self.chunks.get(at).and_then(|chunk| {
            chunk
                .entries
                .get(chunk.entries.partition_point(|entry| entry.position <= position).checked_sub(1)?)
        });
        within.or_else(|| self.chunks.get(at.checked_sub(1)?)?.entries.back())
    }

    pub fn last_of_each_rank(&self) -> Marks {
        let mut marks = Marks::default();
        (0..RANKS)
            .filter_map(|rank| self.last_until(Position::end_of(rank)))
            .for_each(|last| marks.raise(last.position));
        marks
    }

    /// The entry `steps` places after the first at or after `position`.
    pub fn nth_from(&self, position: Position, steps: usize) -> Option<&Entry> {
        let at = self.seek(position);
        let mut index = self.chunks.get(at)?.seek(position) + steps;
        for chunk in self.chunks.range(at..) {
            match index.checked_sub(chunk.entries.len()) {
                None => return chunk.entries.get(index),
                Some(rest) => index = rest,
            }
        }
        None
    }

    pub fn insert(&mut self, entry: Entry) {
        self.len += 1;
        self.dead_letters += u64::from(entry.is_dead_letter());
        self.bytes += u64::from(entry.weight());
        let mut at = self.seek(entry.position);
        // Each rank grows at its own end. Fill the chunk that ends there, then start another: a split would
        // leave half-empty chunks behind.
        if self.chunks.get(at).is_none_or(|next| next.seek(entry.position) == 0) {
            if at == 0 || self.chunks[at - 1].entries.len() == CHUNK_ENTRIES {
                return self.chunks.insert(at, Chunk::new([entry].into()));
            }
            at -= 1;
        }
        let chunk = &mut self.chunks[at];
        let index =
            if entry.position > chunk.last { chunk.entries.len() } else { chunk.seek(entry.position) };
        let entries = Arc::make_mut(&mut chunk.entries);
        let rest = (entries.len() == CHUNK_ENTRIES).then(|| entries.split_off(index));
        entries.insert(index, entry);
        chunk.last = entries[entries.len() - 1].position;
        chunk.earliest_expiry.set(chunk.earliest_expiry.get().min(entry.expires().unwrap_or(NEVER)));
        if let Some(rest) = rest {
            self.chunks.insert(at + 1, Chunk::new(rest));
        }
    }

    pub fn remove(&mut self, position: Position) -> Option<Entry> {
        let (at, index) = self.find(position)?;
        let chunk = &mut self.chunks[at];
        let entries = Arc::make_mut(&mut chunk.entries);
        let entry = entries.remove(index)?;
        match entries.back() {
            None => drop(self.chunks.remove(at)),
            Some(last) => {
                chunk.last = last.position;
                // A message left behind must not keep a whole chunk's memory.
                if entries.capacity() > 16 && entries.len() * 3 < entries.capacity() {
                    entries.shrink_to_fit();
                }
            }
        }
        self.len -= 1;
        self.dead_letters -= u64::from(entry.is_dead_letter());
        self.bytes -= u64::from(entry.weight());
        Some(entry)
    }

    pub fn set_failures(&mut self, position: Position, failures: u16) {
        if let Some((at, index)) = self.find(position) {
            Arc::make_mut(&mut self.chunks[at].entries)[index].failures = failures;
        }
    }

    pub fn expired(&self, now: Timestamp) -> impl Iterator<Item = &Entry> {
        self.chunks.iter().filter(move |chunk| chunk.earliest_expiry.get() <= now).flat_map(move |chunk| {
            chunk.earliest_expiry.set(earliest_expiry(&chunk.entries));
            chunk.entries.iter().filter(move |entry| entry.is_expired(now))
        })
    }

    /// No entry expires before this.
    pub fn earliest_expiry(&self) -> Option<Timestamp> {
        self.chunks.iter().map(|chunk| chunk.earliest_expiry.get()).min().filter(|&at| at != NEVER)
    }
}

#[cfg(test)]
mod tests {
    use std::collections::BTreeMap;

    use super::*;
    use crate::Sequence;
    use crate::entry::Body;
    use crate::message::Head;

    fn entry(sequence: u64, priority: u8, expires: u64) -> Entry {
        let head = Head { priority, expires: Timestamp::nonzero(expires), ..Head::default() };
        Entry::new(&head, Body::logged(sequence, 10), Timestamp(0)).placed(Sequence(sequence), true, false)
    }

    #[test]
    fn behaves_as_an_ordered_map() {
        let mut random = fastrand::Rng::with_seed(1);
        let (mut backlog, mut model) = (Backlog::default(), BTreeMap::new());
        for sequence in 1..20_000 {
            let added = entry(sequence, random.u8(0..3), random.u64(0..1000));
            backlog.insert(added);
            model.insert(added.position, added);
            let probe = entry(random.u64(1..=sequence), random.u8(0..3), 0).position;
            if random.bool() {
                assert_eq!(backlog.remove(probe), model.remove(&probe));
            }
            assert_eq!(backlog.first_from(probe), model.range(probe..).next().map(|(_, entry)| entry));
            assert_eq!(backlog.last_until(probe), model.range(..=probe).next_back().map(|(_, entry)| entry));
            if sequence % 500 == 0 {
                assert_eq!(
                    backlog.nth_from(probe, 300),
                    model.range(probe..).nth(300).map(|(_, entry)| entry)
                );
                let now = Timestamp(random.u64(0..20));
                assert!(backlog.expired(now).eq(model.values().filter(|entry| entry.is_expired(now))));
            }
        }
        assert!(backlog.freeze().entries().eq(model.values()));
        assert_eq!((backlog.len(), backlog.bytes()), (model.len() as u64, model.len() as u64 * 10));
    }

    #[test]
    fn interleaved_priorities_fill_their_chunks() {
        let mut backlog = Backlog::default();
        (1..=100_000).for_each(|sequence| backlog.insert(entry(sequence, (sequence % 10) as u8, 0)));
        let capacity: usize = backlog.chunks.iter().map(|chunk| chunk.entries.capacity()).sum();
        assert!(capacity < 110_000, "room for {capacity} entries");
    }

    #[test]
    fn a_frozen_backlog_does_not_change() {
        let mut backlog = Backlog::default();
        let first = entry(1, 4, 0);
        backlog.insert(first);
        let frozen = backlog.freeze();
        backlog.set_failures(first.position, 3);
        backlog.insert(entry(2, 4, 0));
        assert!(frozen.entries().eq([&first]));
    }
}
