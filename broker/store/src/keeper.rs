//! Changes the set of files: indexes ended segments, adopts checkpoints, drops dead files and compacts sparse ones.
//!
//! Each change writes its new files, then the manifest, and only then lets go of the old files. A body is dead once
//! its entry is purged and the newest checkpoint does not list it.

use std::collections::BTreeSet;
use std::sync::Arc;
use std::time::Duration;

use ferrymq_host::Next;
use ferrymq_log::FormatLevel;
use ferrymq_proto::store as pb;

use crate::catalog::{Shelf, Slot};
use crate::checkpoint::{Checkpoint, CheckpointInfo, Live};
use crate::draft::Packer;
use crate::error::{Error, Result};
use crate::format::{FileId, Kind, PREAMBLE_BYTES, put_frame};
use crate::manifest;
use crate::read::{read_slots, slots_within};
use crate::shared::{Ended, Shared};

/// Nobody announces that a file's last reader has gone, so the keeper also looks by itself.
const SWEEP_INTERVAL: Duration = Duration::from_millis(250);
const COPY_STEP_BYTES: u64 = 1 << 20;
/// How much of a deleted file is freed at once, for every few files that wait. So deleting keeps up with any load.
const FREE_STEP_BYTES: usize = 512 << 10;
const FILES_PER_FREE_STEP: usize = 8;
/// This many packs of under a sixteenth of a segment are merged.
const SMALL_PACKS_MAX: usize = 8;

/// One atomic change to the set of files.
#[derive(Default)]
struct Change {
    checkpoint: Option<Checkpoint>,
    packs: Vec<Shelf>,
    dropped: BTreeSet<FileId>,
}

fn listing(shelf: &Shelf) -> pb::IndexedFile {
    pb::IndexedFile { number: shelf.file.id.number, index_offset: shelf.data_end as u32 }
}

/// The files that are kept for their bodies alone.
fn body_files(manifest: &pb::Manifest) -> impl Iterator<Item = FileId> {
    let segments = manifest.segments.iter().filter(|file| file.number < manifest.log_start);
    let packs = manifest.packs.iter().map(|file| FileId { kind: Kind::Pack, number: file.number });
    packs.chain(segments.map(|file| FileId::segment(file.number)))
}

fn purged_index(manifest: &pb::Manifest) -> Option<u64> {
    manifest.purged.as_ref().map(|point| point.index)
}

/// Writes the manifest with the change and the log's present extent, then updates the catalog to match.
fn commit(shared: &Shared, manifest: &mut pb::Manifest, change: Change) -> Result<()> {
    shared.check_sound()?;
    let tail = shared.tail.lock();
    let (segment, offset) = tail.synced;
    (manifest.synced_segment, manifest.synced_offset) = (segment, offset as u32);
    manifest.log_start = tail.durable.first_segment().unwrap_or(segment);
    if tail.durable.purged.as_ref().map(|point| point.index) > purged_index(manifest) {
        manifest.purged = tail.durable.purged.clone().map(Into::into);
    }
    drop(tail);

    let is_kept =
        |kind, file: &pb::IndexedFile| !change.dropped.contains(&FileId { kind, number: file.number });
    manifest.segments.retain(|file| is_kept(Kind::Segment, file));
    manifest.packs.retain(|file| is_kept(Kind::Pack, file));
    manifest.packs.extend(change.packs.iter().map(listing));
    if let Some(Checkpoint { file, digest, .. }) = &change.checkpoint {
        manifest.checkpoint = Some(pb::CheckpointFile { number: file.id.number, digest: Some(*digest) });
    }
    // Fail while the manifest is locked: nobody may build on, or sweep up after, a change of unknown outcome.
    manifest::replace(&shared.disk, manifest).inspect_err(|error| shared.fail(error))?;

    let mut catalog = shared.catalog.lock();
    let dropped: Vec<_> = change.dropped.iter().map(|id| catalog.shelves.remove(id)).collect();
    catalog.shelves.extend(change.packs.into_iter().map(|shelf| (shelf.file.id, shelf)));
    if let Some(checkpoint) = change.checkpoint {
        catalog.checkpoint = Some(Arc::new(checkpoint));
    }
    drop(catalog);
    drop(dropped);
    shared.wake_keeper();
    Ok(())
}

pub(crate) fn set_broker_id(shared: &Shared, id: String) -> Result<()> {
    let mut manifest = shared.manifest.lock();
    manifest.identity.get_or_insert_default().broker_id = Some(id.clone());
    commit(shared, &mut manifest, Change::default())?;
    shared.identity.lock().broker_id = Some(id);
    Ok(())
}

pub(crate) fn raise_level(shared: &Shared, level: FormatLevel) -> Result<()> {
    let mut manifest = shared.manifest.lock();
    let identity = manifest.identity.get_or_insert_default();
    if level <= manifest::level_of(identity) {
        return Ok(());
    }
    identity.format_level = level.number();
    commit(shared, &mut manifest, Change::default())?;
    shared.identity.lock().format_level = level.number();
    Ok(())
}

/// Makes this the newest checkpoint unless a later one has overtaken it, and says which is.
pub(crate) fn adopt(shared: &Shared, checkpoint: Checkpoint) -> Result<CheckpointInfo> {
    let mut manifest = shared.manifest.lock();
    let current = shared.catalog.lock().checkpoint.clone();
    if let Some(current) = current.filter(|current| current.info.point.index > checkpoint.info.point.index) {
        return Ok(current.info.clone());
    }
    let info = checkpoint.info.clone();
    commit(shared, &mut manifest, Change { checkpoint: Some(checkpoint), ..Change::default() })?;
    Ok(info)
}

/// Replaces the store's content with a snapshot.
pub(crate) fn install(shared: &Shared, checkpoint: Checkpoint, packs: Vec<Shelf>) -> Result<()> {
    let mut manifest = shared.manifest.lock();
    let point = checkpoint.info.point.clone();
    let current = shared.catalog.lock().checkpoint.as_ref().map(|current| current.info.point.index);
    if Some(point.index) < current.max(purged_index(&manifest)) {
        return Err(Error::BadSnapshot("it is older than what the store holds"));
    }
    let dropped = body_files(&manifest).collect();
    manifest.purged = Some(point.clone().into());
    commit(shared, &mut manifest, Change { checkpoint: Some(checkpoint), packs, dropped })?;
    shared.submit(|tail| {
        tail.purge(point);
        Ok(())
    })
}

/// Turns an unfinished directory into a seed.
pub(crate) fn finish_seed(shared: &Shared, checkpoint: Checkpoint, packs: Vec<Shelf>) -> Result<()> {
    let mut manifest = shared.manifest.lock();
    manifest.identity.get_or_insert_default().set_origin(pb::Origin::Seed);
    commit(shared, &mut manifest, Change { checkpoint: Some(checkpoint), packs, ..Change::default() })
}

/// Turns a seed into the configured node's directory, whose log goes on after the checkpoint.
pub(crate) fn plant(shared: &Shared, checkpoint: Checkpoint, broker_id: String) -> Result<()> {
    let mut manifest = shared.manifest.lock();
    let point = checkpoint.info.point.clone();
    let identity = pb::Identity {
        broker_name: shared.config.broker_name.clone(),
        node_name: shared.config.node_name().map(String::from),
        broker_id: Some(broker_id),
        origin: pb::Origin::Node.into(),
        ..shared.identity.lock().clone()
    };
    (manifest.identity, manifest.purged) = (Some(identity.clone()), Some(point.clone().into()));
    commit(shared, &mut manifest, Change { checkpoint: Some(checkpoint), ..Change::default() })?;
    *shared.identity.lock() = identity;
    shared.submit(|tail| {
        tail.purge(point);
        Ok(())
    })
}

/// One round of the keeper's thread.
pub(crate) fn step(shared: &Shared, collected: &mut Option<Occasion>) -> Result<Next> {
    if shared.check_running().is_err() {
        return Ok(Next::Never);
    }
    index_segments(shared)?;
    collect(shared, collected)?;
    sweep(shared)?;
    Ok(Next::After(SWEEP_INTERVAL))
}

/// Gives each ended segment its index, and records where the log now starts.
fn index_segments(shared: &Shared) -> Result<()> {
    let ended = std::mem::take(&mut *shared.ended.lock());
    let indexed = ended.into_iter().map(|ended| write_index(shared, ended)).collect::<Result<Vec<_>>>()?;
    let mut manifest = shared.manifest.lock();
    let tail = shared.tail.lock();
    let log_start = tail.durable.first_segment().unwrap_or(tail.synced.0);
    drop(tail);
    if indexed.is_empty() && log_start == manifest.log_start {
        return Ok(());
    }
    manifest.scan_start += indexed.len() as u64;
    manifest.segments.extend(indexed);
    commit(shared, &mut manifest, Change::default())
}

fn write_index(shared: &Shared, Ended { number, steps }: Ended) -> Result<pb::IndexedFile> {
    let id = FileId::segment(number);
    let mut catalog = shared.catalog.lock();
    let shelf = catalog.shelves.get_mut(&id).expect("a segment is dropped only after it is indexed");
    shelf.shrink();
    let shelf = shelf.clone();
    drop(catalog);

    let mut index = Vec::new();
    put_frame(&mut index, &shelf.index());
    let steps = steps.into_iter().map(|step| pb::Step { kind: Some(step) }).collect();
    put_frame(&mut index, &pb::LogIndex { steps });
    let file = shared.disk.open(&id.name())?;
    file.write(shelf.data_end, &index)?;
    shelf.file.set_size(shelf.data_end + index.len() as u64);
    file.set_len(shelf.file.size())?;
    file.sync()?;
    Ok(listing(&shelf))
}

/// All that decides what a collection finds.
#[derive(Clone, Copy, PartialEq)]
pub(crate) struct Occasion {
    checkpoint: FileId,
    /// Every segment before this one is indexed and purged.
    segments_end: u64,
    full: bool,
}

/// Drops the dead files and compacts the sparse ones, if anything has changed since the last time.
fn collect(shared: &Shared, last: &mut Option<Occasion>) -> Result<()> {
    let full = shared.is_full();
    let manifest = shared.manifest.lock();
    let catalog = shared.catalog.lock();
    let Some(checkpoint) = catalog.checkpoint.clone() else { return Ok(()) };
    let segments_end = manifest.log_start.min(manifest.scan_start);
    let occasion = Some(Occasion { checkpoint: checkpoint.file.id, segments_end, full });
    // A checkpoint says nothing of the bodies that came after it.
    if purged_index(&manifest) > Some(checkpoint.info.point.index) || occasion == *last {
        return Ok(());
    }
    *last = occasion;
    let shelves: Vec<Shelf> = body_files(&manifest).map(|id| catalog.shelves[&id].clone()).collect();
    drop((catalog, manifest));

    let live = checkpoint.live(&shared.disk)?;
    let (dead, sparse) = plan(shared, &live, shelves, full);
    if !dead.is_empty() {
        commit(shared, &mut shared.manifest.lock(), Change { dropped: dead, ..Change::default() })?;
    }
    // One pack's worth at a time, so that compaction needs little room and holds up no other work for long.
    let mut sparse = sparse.into_iter().peekable();
    while sparse.peek().is_some() && shared.check_running().is_ok() {
        sweep(shared)?;
        index_segments(shared)?;
        let mut round = Vec::new();
        let mut bytes = 0;
        while let Some((shelf, live_bytes)) =
            sparse.next_if(|(_, live_bytes)| bytes == 0 || bytes + live_bytes <= shared.config.segment_bytes)
        {
            round.push(shelf);
            bytes += live_bytes;
        }
        let is_compressed = |shelf: &Shelf| shared.catalog.lock().compressed.contains(&shelf.file.id);
        // Copying a compressed file out takes more disk than it frees.
        round.retain(|shelf| !(shared.is_full() && is_compressed(shelf)));
        if !round.is_empty() && shared.disk.free_bytes()? + shared.disk.reserve_bytes() > 2 * bytes {
            compact(shared, &live, round)?;
        }
    }
    Ok(())
}

/// Picks the files without a live body, and those worth compacting with their live bytes.
fn plan(
    shared: &Shared,
    live: &Live,
    shelves: Vec<Shelf>,
    full: bool,
) -> (BTreeSet<FileId>, Vec<(Shelf, u64)>) {
    let sparse_eighths = if full { 7 } else { 4 };
    let (mut dead, mut sparse, mut small) = (BTreeSet::new(), Vec::new(), Vec::new());
    for shelf in shelves {
        let bytes = shelf.data_end - PREAMBLE_BYTES;
        let live_bytes: u64 = live.filter(shelf.slots()).iter().map(Slot::stored_bytes).sum();
        if live_bytes == 0 {
            dead.insert(shelf.file.id);
        } else if 8 * live_bytes < sparse_eighths * bytes
            || shared.catalog.lock().compressed.contains(&shelf.file.id)
        {
            sparse.push((shelf, live_bytes));
        } else if shelf.file.id.kind == Kind::Pack && 16 * bytes < shared.config.segment_bytes {
            small.push((shelf, live_bytes));
        }
    }
    if small.len() >= SMALL_PACKS_MAX {
        sparse.append(&mut small);
    }
    (dead, sparse)
}

fn compact(shared: &Shared, live: &Live, shelves: Vec<Shelf>) -> Result<()> {
    let mut packer = Packer::default();
    for shelf in &shelves {
        let slots = live.filter(shelf.slots());
        let mut rest = slots.as_slice();
        while !rest.is_empty() {
            let (step, later) = rest.split_at(slots_within(rest, COPY_STEP_BYTES));
            packer.push(shared, &read_slots(&shared.disk, shelf.file.id, step)?)?;
            rest = later;
        }
    }
    let packs = packer.finish(shared)?;
    let dropped: BTreeSet<_> = shelves.into_iter().map(|shelf| shelf.file.id).collect();
    let mut manifest = shared.manifest.lock();
    // An install meanwhile has replaced all of these files, and the copies with them.
    if !body_files(&manifest).any(|id| dropped.contains(&id)) {
        return Ok(());
    }
    commit(shared, &mut manifest, Change { checkpoint: None, packs, dropped })
}

/// Deletes the files that nobody holds.
fn sweep(shared: &Shared) -> Result<()> {
    let unclaimed = shared.catalog.lock().unclaimed();
    if unclaimed.is_empty() {
        return Ok(());
    }
    // After a failure, the manifest on disk may name files that nobody holds.
    shared.check_sound()?;
    let step = FREE_STEP_BYTES * unclaimed.len().div_ceil(FILES_PER_FREE_STEP);
    for id in unclaimed {
        match shared.config.is_on_share {
            true => shared.disk.remove(&id.name())?,
            false => shared.disk.remove_gradually(&id.name(), step)?,
        }
        shared.catalog.lock().forget(id);
    }
    shared.review_space()
}
