//! Makes room, at a start, in a store that has used up its disk and its reserve.
//!
//! Only a checkpoint gives disk back, so without room for one no amount of consuming helps. What has taken that room is
//! mostly the amendments of dead letters, which are much alike. So the newest files are compressed, each replacing its
//! original by one rename. The keeper deletes them as they die, and copies them out again once the disk is not full.

use std::io::ErrorKind;

use crate::compressed;
use crate::error::{Error, Result};
use crate::format::FileId;
use crate::manifest;
use crate::shared::Shared;

const DRAFT: &str = "compressing";
/// Enough to compress the first small segment into.
const FOOTHOLD_BYTES: u64 = 128 << 10;

/// No thread may be running yet.
pub(crate) fn run(shared: &Shared) -> Result<()> {
    let Shared { disk, config, .. } = shared;
    if disk.list()?.iter().any(|name| name == DRAFT) {
        disk.remove(DRAFT)?;
    }
    let room = || Ok::<_, Error>(disk.free_bytes()?.saturating_add(disk.reserve_bytes()));
    // Writing stops well before the last block is gone: dead letters leave part of the reserve to acknowledgements,
    // and a Raft node takes no entries into half of it.
    let least = config.reserve_bytes(shared.checkpoint_bytes()) - config.reserve_bytes(0) / 4;
    if config.is_on_share || !shared.is_full() || room()? >= least {
        return Ok(());
    }
    if room()? < FOOTHOLD_BYTES {
        drop_parity(shared)?;
    }
    let wanted = config.reserve_bytes(shared.checkpoint_bytes()) + config.reserve_bytes(0);
    let mut files = Vec::from_iter(manifest::indexed(&shared.manifest.lock()).map(|(id, _)| id));
    files.retain(|id| !shared.catalog.lock().compressed.contains(id));
    // Segments before packs, and the newest first.
    files.sort_unstable_by(|one, other| other.cmp(one));
    let mut count = 0;
    // A file that did not fit may fit after the others.
    for _ in 0..2 {
        for id in std::mem::take(&mut files) {
            if room()? >= wanted {
                break;
            }
            match compress(shared, id) {
                Ok(is_done) => count += usize::from(is_done),
                Err(Error::Io { cause, .. })
                    if matches!(cause.kind(), ErrorKind::StorageFull | ErrorKind::QuotaExceeded) =>
                {
                    disk.remove(DRAFT).ok();
                    files.push(id);
                }
                Err(error) => return Err(error),
            }
        }
    }
    tracing::warn!(
        files = count,
        room = room()?,
        "the disk was used up; compressed files to make room for draining"
    );
    shared.review_space()
}

/// Only salvage reads a checkpoint's parity, and the next checkpoint has its own.
fn drop_parity(shared: &Shared) -> Result<()> {
    let Some(checkpoint) = shared.catalog.lock().checkpoint.clone() else { return Ok(()) };
    shared.disk.open(&checkpoint.file.id.name())?.set_len(checkpoint.end())?;
    checkpoint.file.set_size(checkpoint.end());
    Ok(())
}

/// False if the file would not shrink enough.
fn compress(shared: &Shared, id: FileId) -> Result<bool> {
    let disk = &shared.disk;
    let draft = disk.create(DRAFT)?;
    if !compressed::write(&disk.open(&id.name())?, &draft, id, shared.salt)? {
        return disk.remove(DRAFT).map(|()| false);
    }
    draft.sync()?;
    disk.rename(DRAFT, &disk.path(&id.name()))?;
    disk.sync()?;
    shared.catalog.lock().compressed.insert(id);
    Ok(true)
}
