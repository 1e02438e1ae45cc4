//! Which files the store has, and where in them each body lies.
//!
//! A file lives for as long as someone holds its [`DataFile`], so a reader or an export pins what it needs just by
//! having looked it up.

use std::collections::{BTreeMap, BTreeSet};
use std::ops::{Range, RangeInclusive};
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};

use bytes::{Buf, BufMut, Bytes};
use ferrymq_log::BodyId;
use ferrymq_proto::store as pb;

use crate::checkpoint::Checkpoint;
use crate::format::{BODY_HEADER_BYTES, FileId, Kind};

/// A claim on a file.
pub(crate) struct DataFile {
    pub id: FileId,
    size: AtomicU64,
}

impl DataFile {
    pub fn size(&self) -> u64 {
        self.size.load(Ordering::Relaxed)
    }

    pub fn set_size(&self, bytes: u64) {
        self.size.store(bytes, Ordering::Relaxed);
    }
}

/// All that memory keeps of a stored body: 16 bytes.
#[derive(Clone, Copy)]
pub(crate) struct Slot {
    pub id: BodyId,
    pub offset: u32,
    pub length: u32,
}

impl Slot {
    pub fn parse(mut bytes: &[u8]) -> Self {
        Self { id: BodyId(bytes.get_u64_le()), offset: bytes.get_u32_le(), length: bytes.get_u32_le() }
    }

    pub fn read_index(index: &pb::BodyIndex) -> impl Iterator<Item = Self> {
        index.slots.chunks_exact(size_of::<Self>()).map(Self::parse)
    }

    /// The body with its checksum.
    pub fn span(&self) -> Range<u64> {
        self.offset.into()..u64::from(self.offset) + self.stored_bytes()
    }

    pub fn stored_bytes(&self) -> u64 {
        u64::from(BODY_HEADER_BYTES) + u64::from(self.length)
    }

    /// The slots of bodies that lie one after another from `offset` on.
    pub fn lay_out(mut offset: u32, bodies: &[(BodyId, Bytes)]) -> impl Iterator<Item = Self> {
        bodies.iter().map(move |(id, body)| {
            let slot = Self { id: *id, offset, length: body.len() as u32 };
            offset += BODY_HEADER_BYTES + slot.length;
            slot
        })
    }
}

/// A segment or pack with its bodies.
#[derive(Clone)]
pub(crate) struct Shelf {
    pub file: Arc<DataFile>,
    /// Where the records or bodies end and the index, once written, begins.
    pub data_end: u64,
    /// Sorted by id. Cheap to clone.
    slots: Arc<Vec<Slot>>,
    /// Spares a lookup from touching the slots of every file.
    ids: Option<RangeInclusive<BodyId>>,
}

impl Shelf {
    pub fn new(file: Arc<DataFile>, data_end: u64) -> Self {
        Self { file, data_end, slots: Arc::default(), ids: None }
    }

    pub fn from_index(file: Arc<DataFile>, data_end: u64, index: &pb::BodyIndex) -> Self {
        let mut shelf = Self::new(file, data_end);
        shelf.extend(Slot::read_index(index));
        shelf
    }

    pub fn index(&self) -> pb::BodyIndex {
        let mut bytes = Vec::with_capacity(size_of_val(self.slots()));
        for slot in self.slots() {
            bytes.put_u64_le(slot.id.0);
            bytes.put_u32_le(slot.offset);
            bytes.put_u32_le(slot.length);
        }
        pb::BodyIndex { slots: bytes.into() }
    }

    /// Ids mostly rise, so most slots go at the end. An id comes twice if its entry was cut and appended again.
    pub fn extend(&mut self, new: impl Iterator<Item = Slot>) {
        let slots = Arc::make_mut(&mut self.slots);
        let old = slots.len();
        slots.extend(new);
        if let Some(lowest) = slots[old..].iter().map(|slot| slot.id).min() {
            let unsorted = slots[..old].partition_point(|slot| slot.id <= lowest);
            slots[unsorted..].sort_by_key(|slot| slot.id);
            self.ids = Some(slots[0].id..=slots[slots.len() - 1].id);
        }
    }

    pub fn shrink(&mut self) {
        Arc::make_mut(&mut self.slots).shrink_to_fit();
    }

    pub fn slots(&self) -> &[Slot] {
        &self.slots
    }

    fn find(&self, id: BodyId) -> Option<Slot> {
        self.ids.as_ref().filter(|ids| ids.contains(&id))?;
        Some(self.slots[self.slots.binary_search_by_key(&id, |slot| slot.id).ok()?])
    }
}

#[derive(Default)]
pub(crate) struct Catalog {
    /// Every numbered file on disk, whether or not it is still of use.
    files: Vec<Arc<DataFile>>,
    /// Packs and checkpoints share one numbering.
    last_number: u64,
    pub shelves: BTreeMap<FileId, Shelf>,
    pub checkpoint: Option<Arc<Checkpoint>>,
    /// The files that are stored compressed. Their sizes here are those of the originals.
    pub compressed: BTreeSet<FileId>,
}

impl Catalog {
    /// Takes charge of a file, which is deleted when the last clone of the result is gone.
    pub fn register(&mut self, id: FileId, size: u64) -> Arc<DataFile> {
        if id.kind != Kind::Segment {
            self.last_number = self.last_number.max(id.number);
        }
        let file = Arc::new(DataFile { id, size: size.into() });
        self.files.push(file.clone());
        file
    }

    pub fn next_id(&mut self, kind: Kind) -> FileId {
        self.last_number += 1;
        FileId { kind, number: self.last_number }
    }

    /// The files that nobody holds any more. They count towards [`Catalog::disk_bytes`] until forgotten.
    pub fn unclaimed(&self) -> Vec<FileId> {
        self.files.iter().filter(|file| Arc::strong_count(file) == 1).map(|file| file.id).collect()
    }

    pub fn forget(&mut self, id: FileId) {
        self.files.retain(|file| file.id != id);
        self.compressed.remove(&id);
    }

    pub fn disk_bytes(&self) -> u64 {
        self.files.iter().map(|file| file.size()).sum()
    }

    /// Looks up each id, trying first the file that held the one before.
    pub fn locate(&self, ids: impl Iterator<Item = BodyId>) -> Vec<Option<(Arc<DataFile>, Slot)>> {
        let mut last: Option<&Shelf> = None;
        ids.map(|id| {
            let mut shelves = last.into_iter().chain(self.shelves.values());
            let (shelf, slot) = shelves.find_map(|shelf| Some((shelf, shelf.find(id)?)))?;
            last = Some(shelf);
            Some((shelf.file.clone(), slot))
        })
        .collect()
    }
}
