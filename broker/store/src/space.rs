//! How much a disk that is full can still take.
//!
//! The *room* is the free space and the reserve together. Entries leave enough of it for a checkpoint and half of the
//! rest of the reserve, so that the store can always tidy up, or take a small snapshot in place of what it holds.

use std::sync::atomic::Ordering;

use crate::error::Result;
use crate::shared::Shared;
use crate::store::Store;

const BLOCK_BYTES: u64 = 4096;

impl Shared {
    /// In whole blocks: a checkpoint somewhat larger than the last, a manifest and a segment for its purge.
    pub fn next_checkpoint_bytes(&self) -> u64 {
        (self.checkpoint_bytes() / 8 * 9).next_multiple_of(BLOCK_BYTES) + 3 * BLOCK_BYTES
    }

    pub fn has_room_for_checkpoint(&self) -> bool {
        self.room.load(Ordering::Relaxed) >= self.next_checkpoint_bytes()
    }

    /// The part of the reserve that messages never take.
    pub fn kept_for_draining(&self) -> u64 {
        self.next_checkpoint_bytes() + self.config.reserve_bytes(0) / 4
    }

    /// The room that a Raft node takes no entries into.
    pub fn kept_from_entries(&self) -> u64 {
        self.next_checkpoint_bytes() + self.config.reserve_bytes(0) / 2
    }

    /// What a snapshot may take beside the store's content.
    pub fn import_room_bytes(&self) -> u64 {
        self.room.load(Ordering::Relaxed).saturating_sub(self.config.reserve_bytes(0) / 8)
    }
}

impl Store {
    /// Brings the answers below up to date while the disk is full, when a quarter of a second is too long ago.
    pub async fn measure_space(&self) -> Result<()> {
        match self.shared.is_full() {
            true => self.shared.run(Shared::review_space).await,
            false => Ok(()),
        }
    }

    /// Whether a caller that can refuse entries should.
    pub fn is_out_of_space(&self) -> bool {
        let shared = &self.shared;
        let unflushed = shared.tail.lock().unflushed_bytes;
        shared.is_full() && shared.room.load(Ordering::Relaxed) <= shared.kept_from_entries() + unflushed
    }

    /// The largest snapshot that this store can import.
    pub fn import_room_bytes(&self) -> u64 {
        self.shared.import_room_bytes()
    }

    /// About how much disk another store needs to import the newest snapshot.
    pub async fn snapshot_bytes(&self) -> Result<u64> {
        match self.export() {
            Some(export) => export.stored_bytes().await,
            None => Ok(0),
        }
    }
}
