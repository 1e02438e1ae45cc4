//! Carries a checkpoint and its live bodies from one store to another, as a stream of self-checking chunks.

use std::ops::Range;
use std::sync::Arc;

use bytes::Bytes;
use ferrymq_log::BodyId;
use ferrymq_proto::store as pb;
use ferrymq_proto::store::snapshot_chunk::Kind as Chunk;
use parking_lot::Mutex;

use crate::backup::Piece;
use crate::catalog::{Shelf, Slot};
use crate::checkpoint::{Checkpoint, CheckpointInfo, Live};
use crate::draft::{Draft, Packer};
use crate::error::{Error, Result};
use crate::format::{Kind, PREAMBLE_BYTES, VERSION, frame, pack_bodies, parse_bodies, parse_frame};
use crate::read::{read_slots, slots_within};
use crate::shared::Shared;

const CHUNK_BYTES: u64 = 1 << 20;

/// A snapshot being read out. Its files stay on disk until it has passed them or is dropped.
pub struct Export {
    shared: Arc<Shared>,
    info: CheckpointInfo,
    cursor: Arc<Mutex<Cursor>>,
}

struct Cursor {
    checkpoint: Arc<Checkpoint>,
    /// Those still to be sent, the next one last.
    shelves: Vec<Shelf>,
    sequence: u64,
    stage: Stage,
}

enum Stage {
    Begin,
    Checkpoint {
        rest: Range<u64>,
        crc: crc32fast::Hasher,
    },
    /// `slots` are the live ones of the last shelf, of which `sent` are done.
    Bodies {
        live: Live,
        slots: Vec<Slot>,
        sent: usize,
    },
    Done,
}

enum Part {
    Begin,
    Checkpoint { offset: u64, bytes: Bytes },
    Bodies(Vec<(BodyId, Bytes)>),
    End,
}

impl Export {
    pub(crate) fn new(shared: &Arc<Shared>) -> Option<Self> {
        let catalog = shared.catalog.lock();
        let checkpoint = catalog.checkpoint.clone()?;
        let shelves = catalog.shelves.values().rev().cloned().collect();
        let info = checkpoint.info.clone();
        let cursor = Cursor { checkpoint, shelves, sequence: 0, stage: Stage::Begin };
        Some(Self { shared: shared.clone(), info, cursor: Arc::new(Mutex::new(cursor)) })
    }

    pub fn info(&self) -> &CheckpointInfo {
        &self.info
    }

    /// The next chunk for [`Import::push`]: about 1 MiB, or one larger body. Cancelling the call loses that chunk.
    pub async fn next(&mut self) -> Result<Option<Bytes>> {
        let cursor = self.cursor.clone();
        let next = move |shared: &Shared| {
            let mut cursor = cursor.lock();
            let chunk = match cursor.advance(shared)? {
                None => return Ok(None),
                Some(Part::Begin) => {
                    let checkpoint = Some(cursor.checkpoint.digest);
                    Chunk::Begin(pb::SnapshotBegin { format_version: VERSION, checkpoint })
                }
                Some(Part::Checkpoint { bytes, .. }) => Chunk::Checkpoint(bytes),
                Some(Part::Bodies(bodies)) => Chunk::Bodies(pack_bodies(&bodies)),
                Some(Part::End) => Chunk::End(pb::Unit {}),
            };
            cursor.sequence += 1;
            Ok(Some(frame(&pb::SnapshotChunk { sequence: cursor.sequence, kind: Some(chunk) }).into()))
        };
        self.shared.run(next).await
    }

    /// The size of the broker's state and the live bodies. Ask before reading any.
    pub(crate) async fn bytes(&self) -> Result<u64> {
        self.measure(|checkpoint| checkpoint.end() - checkpoint.state_offset, |slot| slot.length.into()).await
    }

    /// What its files take in the store that imports it.
    pub(crate) async fn stored_bytes(&self) -> Result<u64> {
        self.measure(
            |checkpoint| checkpoint.file.size(),
            |slot| slot.stored_bytes() + size_of::<Slot>() as u64,
        )
        .await
    }

    async fn measure(&self, state: fn(&Checkpoint) -> u64, body: fn(Slot) -> u64) -> Result<u64> {
        let cursor = self.cursor.clone();
        let measure = move |shared: &Shared| {
            let Cursor { checkpoint, shelves, .. } = &*cursor.lock();
            let live = checkpoint.live(&shared.disk)?;
            let slots = shelves.iter().flat_map(|shelf| live.filter(shelf.slots()));
            Ok(state(checkpoint) + slots.map(body).sum::<u64>())
        };
        self.shared.run(measure).await
    }

    /// Like [`Export::next`], but without what only a store needs.
    pub(crate) async fn next_piece(&mut self) -> Result<Option<Piece>> {
        let cursor = self.cursor.clone();
        let next = move |shared: &Shared| {
            let mut cursor = cursor.lock();
            loop {
                match cursor.advance(shared)? {
                    None | Some(Part::End) => return Ok(None),
                    Some(Part::Begin) => {}
                    Some(Part::Checkpoint { offset, bytes }) => {
                        let before_state = cursor.checkpoint.state_offset.saturating_sub(offset) as usize;
                        if before_state < bytes.len() {
                            return Ok(Some(Piece::State(bytes.slice(before_state..))));
                        }
                    }
                    Some(Part::Bodies(bodies)) => return Ok(Some(Piece::Bodies(bodies))),
                }
            }
        };
        self.shared.run(next).await
    }
}

impl Cursor {
    fn advance(&mut self, shared: &Shared) -> Result<Option<Part>> {
        let Self { checkpoint, shelves, stage, .. } = self;
        let live_slots =
            |live: &Live, shelves: &[Shelf]| live.filter(shelves.last().map_or(&[], Shelf::slots));
        let chunk = match stage {
            Stage::Begin => {
                let rest = PREAMBLE_BYTES..checkpoint.end();
                *stage = Stage::Checkpoint { rest, crc: crc32fast::Hasher::new() };
                Part::Begin
            }
            Stage::Checkpoint { rest, crc } => {
                let file = shared.disk.open(&checkpoint.file.id.name())?;
                let offset = rest.start;
                let piece = file.read(rest.start, CHUNK_BYTES.min(rest.end - rest.start))?;
                rest.start += piece.len() as u64;
                crc.update(&piece);
                if rest.is_empty() {
                    checkpoint.check_crc(&file, crc.clone().finalize())?;
                    let live = checkpoint.live(&shared.disk)?;
                    *stage = Stage::Bodies { slots: live_slots(&live, shelves), live, sent: 0 };
                }
                Part::Checkpoint { offset, bytes: piece.into() }
            }
            Stage::Bodies { live, slots, sent } => {
                while *sent == slots.len() && shelves.pop().is_some() {
                    (*slots, *sent) = (live_slots(live, shelves), 0);
                }
                let Some(shelf) = shelves.last() else {
                    *stage = Stage::Done;
                    return Ok(Some(Part::End));
                };
                let rest = &slots[*sent..];
                let bodies =
                    read_slots(&shared.disk, shelf.file.id, &rest[..slots_within(rest, CHUNK_BYTES)])?;
                *sent += bodies.len();
                Part::Bodies(bodies)
            }
            Stage::Done => return Ok(None),
        };
        Ok(Some(chunk))
    }
}

/// A snapshot being written beside the store's content. Dropping it, or a crash, discards it.
pub struct Import {
    shared: Arc<Shared>,
    intake: Arc<Mutex<Intake>>,
}

#[derive(Default)]
struct Intake {
    sequence: u64,
    checkpoint: Option<(Draft, pb::Digest)>,
    packer: Packer,
    complete: bool,
}

/// A complete snapshot, verified and durable, for [`Applier::install`](crate::Applier::install).
pub struct Staged {
    pub(crate) checkpoint: Checkpoint,
    pub(crate) packs: Vec<Shelf>,
}

impl Staged {
    pub fn info(&self) -> &CheckpointInfo {
        &self.checkpoint.info
    }
}

impl Import {
    pub(crate) fn new(shared: &Arc<Shared>) -> Self {
        Self { shared: shared.clone(), intake: Arc::default() }
    }

    pub async fn push(&mut self, chunk: Bytes) -> Result<()> {
        let intake = self.intake.clone();
        self.shared.run(move |shared| intake.lock().push(shared, chunk)).await
    }

    pub async fn finish(self) -> Result<Staged> {
        let intake = self.intake;
        self.shared.run(move |shared| std::mem::take(&mut *intake.lock()).finish(shared)).await
    }
}

impl Intake {
    fn push(&mut self, shared: &Shared, bytes: Bytes) -> Result<()> {
        const OUT_OF_ORDER: Error = Error::BadSnapshot("a chunk is missing or out of order");
        const DAMAGED: Error = Error::BadSnapshot("a chunk was damaged on its way; it will be sent again");
        shared.review_space()?;
        if shared.import_room_bytes() < bytes.len() as u64 {
            return Err(Error::BadSnapshot("the disk has no room for it; free some space"));
        }
        let chunk: pb::SnapshotChunk = parse_frame(bytes).ok_or(DAMAGED)?;
        if chunk.sequence != self.sequence + 1 || self.complete {
            return Err(OUT_OF_ORDER);
        }
        match (chunk.kind, &mut self.checkpoint) {
            (Some(Chunk::Begin(begin)), None) if begin.format_version != VERSION => {
                return Err(Error::BadSnapshot("its format is unknown; run the same release on every node"));
            }
            (Some(Chunk::Begin(begin)), None) => {
                let draft = Draft::create(shared, Kind::Checkpoint)?;
                self.checkpoint = Some((draft, begin.checkpoint.unwrap_or_default()));
            }
            (Some(Chunk::Checkpoint(piece)), Some((draft, _))) => draft.push(&piece)?,
            (Some(Chunk::Bodies(pb::SnapshotBodies { list: Some(list), data })), Some(_)) => {
                self.packer.push(shared, &parse_bodies(&list, data).ok_or(DAMAGED)?)?;
            }
            (Some(Chunk::End(_)), Some(_)) => self.complete = true,
            _ => return Err(OUT_OF_ORDER),
        }
        self.sequence += 1;
        Ok(())
    }

    fn finish(self, shared: &Shared) -> Result<Staged> {
        const DAMAGED: Error = Error::BadSnapshot("its checkpoint arrived damaged; it will be sent again");
        let (Some((draft, promised)), true) = (self.checkpoint, self.complete) else {
            return Err(Error::BadSnapshot("it ends too soon"));
        };
        let (file, data, digest) = draft.finish(shared)?;
        if digest != promised {
            return Err(DAMAGED);
        }
        let checkpoint = Checkpoint::load(&file, data, digest);
        let checkpoint = checkpoint.map_err(|error| if error.is_damage() { DAMAGED } else { error })?;
        Ok(Staged { checkpoint, packs: self.packer.finish(shared)? })
    }
}
