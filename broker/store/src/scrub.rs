//! Reads old bodies for no reason but their checksums, so that damage is found while a peer or a backup can mend it.
//!
//! A start checks what it can in a moment, and a thread then goes over everything at a set pace, once a day. Damage
//! found in a running store leaves a note, which makes every later start check that file in full.

use std::path::Path;
use std::sync::Arc;
use std::time::{Duration, Instant};

use ferrymq_proto::store as pb;

use crate::catalog::{Catalog, Shelf, Slot};
use crate::checkpoint::Checkpoint;
use crate::config::StoreConfig;
use crate::disk::Disk;
use crate::error::Result;
use crate::format::{FileId, Kind, parse_body};
use crate::manifest::indexed;
use crate::read::{BAD_BODY, read_spans, slots_within};
use crate::shared::Shared;

const NOTE_SUFFIX: &str = ".suspect";
/// A start reads as much as the thread does in this many seconds.
const START_SECONDS: u64 = 2;
const STEP_BYTES: u64 = 1 << 20;
const PASS_INTERVAL: Duration = Duration::from_secs(24 * 3600);

/// Without the note, the next start finds the damage a little later.
pub(crate) fn leave_note(file: &Path) {
    let mut note = file.as_os_str().to_owned();
    note.push(NOTE_SUFFIX);
    let _ = std::fs::File::create(note);
}

/// The checkpoint that says which of a file's bodies matter. Without one, all do.
fn judge(manifest: &pb::Manifest, catalog: &Catalog, id: FileId) -> Option<Arc<Checkpoint>> {
    catalog.checkpoint.clone().filter(|_| id.kind == Kind::Pack || id.number < manifest.log_start)
}

/// Fails at the first bad body that still matters. `go_on` is told the bytes of each step.
fn check(
    disk: &Disk,
    shelf: &Shelf,
    judge: Option<&Checkpoint>,
    mut go_on: impl FnMut(u64) -> bool,
) -> Result<()> {
    let file = disk.open(&shelf.file.id.name())?;
    let mut rest = shelf.slots();
    while !rest.is_empty() {
        let (step, later) = rest.split_at(slots_within(rest, STEP_BYTES));
        let stored = read_spans(&file, &step.iter().map(Slot::span).collect::<Vec<_>>())?;
        let unsound = |(slot, stored): (&Slot, _)| parse_body(slot.id, stored).is_none().then_some(*slot);
        let mut bad: Vec<Slot> = step.iter().zip(stored).filter_map(unsound).collect();
        if let (Some(checkpoint), Some(first)) = (judge, bad.first()) {
            tracing::warn!(file = ?file.path(), offset = first.offset, "{BAD_BODY}; check the health of that disk");
            bad = checkpoint.live(disk)?.filter(&bad);
        }
        if let Some(slot) = bad.first() {
            return Err(file.damaged(slot.offset.into(), BAD_BODY));
        }
        rest = if go_on(step.iter().map(Slot::stored_bytes).sum()) { later } else { &[] };
    }
    Ok(())
}

/// Checks the suspect files, and as many others as a start has time for. Changes nothing if one is damaged.
pub(crate) fn at_start(
    disk: &Disk,
    config: &StoreConfig,
    manifest: &pb::Manifest,
    catalog: &Catalog,
) -> Result<()> {
    let notes: Vec<String> = disk.list()?.into_iter().filter(|name| name.ends_with(NOTE_SUFFIX)).collect();
    let mut budget = config.scrub_bytes_per_second.saturating_mul(START_SECONDS);
    for (id, _) in indexed(manifest) {
        let is_suspect = notes.contains(&(id.name() + NOTE_SUFFIX));
        if is_suspect || budget > 0 {
            check(disk, &catalog.shelves[&id], judge(manifest, catalog, id).as_deref(), |bytes| {
                budget = budget.saturating_sub(bytes);
                is_suspect || budget > 0
            })?;
        }
    }
    notes.iter().try_for_each(|name| disk.remove(name))
}

/// The scrubbing thread. A pass covers the files that were indexed when it began.
pub(crate) fn run(shared: &Shared, mut files: Vec<FileId>) -> Result<()> {
    let pace = shared.config.scrub_bytes_per_second as f64;
    loop {
        let next_pass = Instant::now() + PASS_INTERVAL;
        for id in files {
            let (manifest, catalog) = (shared.manifest.lock(), shared.catalog.lock());
            let (shelf, judge) = (catalog.shelves.get(&id).cloned(), judge(&manifest, &catalog, id));
            drop((catalog, manifest));
            let pause =
                |bytes| shared.sleep_until(Instant::now() + Duration::from_secs_f64(bytes as f64 / pace));
            if let (Some(shelf), Ok(())) = (shelf, shared.check_running()) {
                check(&shared.disk, &shelf, judge.as_deref(), pause)?;
            }
        }
        if !shared.sleep_until(next_pass) {
            return Ok(());
        }
        files = pass(shared);
    }
}

pub(crate) fn pass(shared: &Shared) -> Vec<FileId> {
    indexed(&shared.manifest.lock()).map(|(id, _)| id).collect()
}
