//! The marshal cache: one table of ids and destinations for each direction, whose slots the sender assigns.
//!
//! Null takes a slot like any other value. Entries own their bytes, so they keep no frame alive.

use std::hash::{BuildHasher, Hash};

use rustc_hash::FxBuildHasher;

use super::field::Object;
use super::{CodecError, Key};

/// Marks an object that the reader is not to keep.
pub(super) const NO_SLOT: i16 = -1;
/// The most that a peer can make us keep.
pub(super) const READ_BYTES_MAX: usize = 4 << 20;
const WRITE_SLOTS_MAX: usize = 256;
const WRITE_ENTRY_BYTES_MAX: usize = 1024;

pub(crate) trait Cacheable: Object + Clone + Eq + Hash {
    fn into_key(self) -> Key;
    fn from_key(key: &Key) -> Option<&Self>;
    /// The bytes that it holds on the heap.
    fn weight(&self) -> usize;
}

/// `None` until it is filled; then the object, or `None` for null.
type Slot = Option<Option<Key>>;

pub(super) struct ReadCache {
    slots: Vec<Slot>,
    slots_max: usize,
    weight: usize,
}

impl ReadCache {
    pub fn new(slots_max: usize) -> Self {
        Self { slots: Vec::new(), slots_max, weight: 0 }
    }

    pub fn get<T: Cacheable>(&self, slot: i16) -> Result<Option<T>, CodecError> {
        let bad = || CodecError::BadCacheSlot(slot);
        let entry = usize::try_from(slot).ok().and_then(|index| self.slots.get(index)?.as_ref());
        entry.ok_or_else(bad)?.as_ref().map(|key| T::from_key(key).cloned().ok_or_else(bad)).transpose()
    }

    pub fn put(&mut self, slot: i16, key: Option<Key>) -> Result<(), CodecError> {
        if slot == NO_SLOT {
            return Ok(());
        }
        let index = usize::try_from(slot).ok().filter(|&index| index < self.slots_max);
        let index = index.ok_or(CodecError::BadCacheSlot(slot))?;
        if index >= self.slots.len() {
            self.slots.resize(index + 1, None);
        }
        self.weight += key.as_ref().map_or(0, Key::weight);
        self.weight -= self.slots[index].replace(key).flatten().map_or(0, |old| old.weight());
        if self.weight > READ_BYTES_MAX { Err(CodecError::CacheTooLarge(READ_BYTES_MAX)) } else { Ok(()) }
    }
}

/// An object's hash is its slot, so nothing is ever searched or evicted: a collision only sends it again.
pub(super) struct WriteCache {
    slots: Vec<Slot>,
}

impl WriteCache {
    pub fn new(slots: usize) -> Self {
        Self { slots: vec![None; slots.clamp(1, WRITE_SLOTS_MAX)] }
    }

    /// The slot for `object`, and whether the peer already has it there.
    pub fn find<T: Cacheable>(&self, object: Option<&T>) -> (i16, bool) {
        if object.is_some_and(|object| object.weight() > WRITE_ENTRY_BYTES_MAX) {
            return (NO_SLOT, false);
        }
        let index = object.map_or(0, |object| FxBuildHasher.hash_one(object) as usize % self.slots.len());
        let is_known = match (&self.slots[index], object) {
            (Some(None), None) => true,
            (Some(Some(key)), Some(object)) => T::from_key(key) == Some(object),
            _ => false,
        };
        (index as i16, is_known)
    }

    pub fn put(&mut self, slot: i16, key: Option<Key>) {
        self.slots[slot as usize] = Some(key);
    }
}
