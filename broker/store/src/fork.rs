//! Gives a new directory the content of a store that another process may still be writing to.
//!
//! The files that the manifest lists are never written again, so they are linked. The rest is copied, and read a
//! second time to see that it stood still. The result is what a crash of the writer would have left at one moment
//! during the call, and nothing that the writer does later reaches it.

use std::fs;
use std::io::ErrorKind;
use std::path::Path;

use ferrymq_proto::store as pb;

use crate::disk::{Disk, File};
use crate::error::{Error, Result};
use crate::format::{FileId, Kind};
use crate::manifest;
use crate::shared::blocking;
use crate::store::Store;

const STEP_BYTES: u64 = 256 << 10;

impl Store {
    /// Durably fills `to`, an empty directory on the same file system, and changes nothing in `from`. False if `from`
    /// changed meanwhile; `to` is then of no use.
    pub async fn fork(from: &Path, to: &Path) -> Result<bool> {
        let (from, to) = (Disk::new(from), Disk::new(to));
        blocking(move || fork(&from, &to)).await
    }

    /// Whose store the directory holds; `None` for a seed, which any broker may plant. This takes no lock and changes
    /// nothing, but it blocks.
    pub fn broker_name_in(dir: &Path) -> Result<Option<String>> {
        let identity = manifest::read(&Disk::new(dir))?.identity.unwrap_or_default();
        match identity.origin() {
            pb::Origin::Node => Ok(Some(identity.broker_name)),
            pb::Origin::Seed => Ok(None),
            pb::Origin::Unfinished => Err(Error::Unfinished { dir: dir.into() }),
        }
    }
}

fn fork(from: &Disk, to: &Disk) -> Result<bool> {
    let manifest = manifest::read(from)?;
    let mut copies = Vec::new();
    let mut attempt = || {
        listed(&manifest).try_for_each(|id| link(from, to, id))?;
        let copied = read_unlisted(from, &manifest, |id, file| {
            let copy = to.create(&id.name())?;
            let digest = digest(file, Some(&copy))?;
            copies.push(copy);
            Ok(digest)
        })?;
        Ok(copied == read_unlisted(from, &manifest, |_, file| digest(file, None))?)
    };
    let stood_still: Result<bool> = attempt();
    // A file may have gone because a newer manifest let go of it.
    if manifest::read(from)? != manifest || !stood_still? {
        return Ok(false);
    }
    for note in from.list()?.iter().filter(|name| name.ends_with(".suspect")) {
        to.create(note)?;
    }
    copies.iter().try_for_each(File::sync)?;
    to.sync()?;
    Ok(true)
}

fn listed(manifest: &pb::Manifest) -> impl Iterator<Item = FileId> {
    let checkpoint = manifest.checkpoint.map(|file| FileId { kind: Kind::Checkpoint, number: file.number });
    manifest::indexed(manifest).map(|(id, _)| id).chain(checkpoint)
}

fn link(from: &Disk, to: &Disk, id: FileId) -> Result<()> {
    let file = from.path(&id.name());
    fs::hard_link(&file, to.path(&id.name())).map_err(|cause| match cause.kind() {
        ErrorKind::NotFound => Error::Missing { file },
        _ => Error::Io { action: "make a hard link to", file, cause: cause.into() },
    })
}

/// Calls `read` on each file that can still change.
fn read_unlisted(
    disk: &Disk,
    manifest: &pb::Manifest,
    mut read: impl FnMut(FileId, &File) -> Result<Option<pb::Digest>>,
) -> Result<Vec<(FileId, Option<pb::Digest>)>> {
    let mut ids: Vec<_> = disk.list()?.iter().filter_map(|name| FileId::parse(name)).collect();
    ids.retain(|id| match id.kind {
        Kind::Segment => id.number >= manifest.scan_start,
        kind => matches!(kind, Kind::Manifest | Kind::Vote),
    });
    ids.sort();
    ids.into_iter().map(|id| Ok((id, read(id, &disk.open(&id.name())?)?))).collect()
}

/// `None` if the file shrank while it was read. Runs of zeros become holes in the copy.
fn digest(file: &File, copy: Option<&File>) -> Result<Option<pb::Digest>> {
    let (length, zeros) = (file.len()?, vec![0; STEP_BYTES as usize]);
    let mut crc = crc32fast::Hasher::new();
    for offset in (0..length).step_by(STEP_BYTES as usize) {
        let bytes = match file.read(offset, STEP_BYTES.min(length - offset)) {
            Err(error) if error.is_damage() => return Ok(None),
            other => other?,
        };
        crc.update(&bytes);
        if let Some(copy) = copy.filter(|_| !zeros.starts_with(&bytes)) {
            copy.write(offset, &bytes)?;
        }
    }
    copy.map_or(Ok(()), |copy| copy.set_len(length))?;
    Ok(Some(pb::Digest { length, crc: crc.finalize() }))
}
