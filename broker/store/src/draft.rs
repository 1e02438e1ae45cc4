//! Writes the files that are made once, front to back: checkpoints and packs.
//!
//! A draft counts only when a manifest names it. Until then, dropping it or crashing deletes it.

use std::sync::Arc;

use bytes::Bytes;
use ferrymq_log::BodyId;
use ferrymq_proto::store as pb;

use crate::catalog::{DataFile, Shelf, Slot};
use crate::disk::File;
use crate::error::Result;
use crate::format::{Kind, PREAMBLE_BYTES, body_header, frame};
use crate::parity::Parity;
use crate::shared::Shared;

const BUFFER_BYTES: usize = 256 << 10;
/// Syncing as we go keeps a sync of the log from queueing behind one huge flush.
const UNSYNCED_BYTES_MAX: u64 = 1 << 20;

pub(crate) struct Draft {
    file: File,
    data: Arc<DataFile>,
    buffer: Vec<u8>,
    synced: u64,
    crc: crc32fast::Hasher,
    /// Only of a checkpoint.
    parity: Option<Parity>,
}

impl Draft {
    pub fn create(shared: &Shared, kind: Kind) -> Result<Self> {
        let id = shared.catalog.lock().next_id(kind);
        let file = shared.disk.create(&id.name())?;
        let data = shared.catalog.lock().register(id, PREAMBLE_BYTES);
        let preamble = id.preamble(shared.salt);
        file.write(0, &preamble)?;
        let mut parity = (kind == Kind::Checkpoint).then(Parity::default);
        parity.iter_mut().for_each(|parity| parity.update(&preamble));
        Ok(Self { file, data, buffer: Vec::new(), synced: 0, crc: crc32fast::Hasher::new(), parity })
    }

    pub fn len(&self) -> u64 {
        self.data.size() + self.buffer.len() as u64
    }

    pub fn push(&mut self, bytes: &[u8]) -> Result<()> {
        for piece in bytes.chunks(BUFFER_BYTES) {
            self.buffer.extend_from_slice(piece);
            if self.buffer.len() >= BUFFER_BYTES {
                self.write_buffer()?;
            }
            if self.data.size() - self.synced >= UNSYNCED_BYTES_MAX {
                self.file.sync()?;
                self.synced = self.data.size();
            }
        }
        Ok(())
    }

    fn write_buffer(&mut self) -> Result<()> {
        self.file.write(self.data.size(), &self.buffer)?;
        self.crc.update(&self.buffer);
        self.parity.iter_mut().for_each(|parity| parity.update(&self.buffer));
        self.data.set_size(self.len());
        self.buffer.clear();
        Ok(())
    }

    /// Makes the file and its name durable.
    pub fn finish(mut self, shared: &Shared) -> Result<(File, Arc<DataFile>, pb::Digest)> {
        self.write_buffer()?;
        let digest = pb::Digest { length: self.len() - PREAMBLE_BYTES, crc: self.crc.clone().finalize() };
        if let Some(parity) = self.parity.take() {
            self.buffer = parity.trailer(digest);
            self.write_buffer()?;
        }
        self.file.sync()?;
        shared.disk.sync()?;
        Ok((self.file, self.data, digest))
    }
}

/// Writes bodies into as many packs as they need, each about the size of a segment.
#[derive(Default)]
pub(crate) struct Packer {
    open: Option<(Draft, Vec<Slot>)>,
    packs: Vec<Shelf>,
}

impl Packer {
    pub fn push(&mut self, shared: &Shared, bodies: &[(BodyId, Bytes)]) -> Result<()> {
        for (id, body) in bodies {
            let (draft, slots) = match &mut self.open {
                Some(open) => open,
                None => self.open.insert((Draft::create(shared, Kind::Pack)?, Vec::new())),
            };
            slots.push(Slot { id: *id, offset: draft.len() as u32, length: body.len() as u32 });
            draft.push(&body_header(*id, body))?;
            draft.push(body)?;
            if draft.len() >= shared.config.segment_bytes {
                self.close_pack(shared)?;
            }
        }
        Ok(())
    }

    fn close_pack(&mut self, shared: &Shared) -> Result<()> {
        if let Some((mut draft, mut slots)) = self.open.take() {
            let mut shelf = Shelf::new(draft.data.clone(), draft.len());
            slots.sort_by_key(|slot| slot.id);
            shelf.extend(slots.into_iter());
            draft.push(&frame(&shelf.index()))?;
            draft.finish(shared)?;
            self.packs.push(shelf);
        }
        Ok(())
    }

    /// The packs, all durable.
    pub fn finish(mut self, shared: &Shared) -> Result<Vec<Shelf>> {
        self.close_pack(shared)?;
        Ok(self.packs)
    }
}
