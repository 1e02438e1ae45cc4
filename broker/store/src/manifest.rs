//! The directory as a whole: its manifest and vote, making it, and setting it aside.
//!
//! Replacing the manifest is the one atomic step by which files come to count or cease to.

use std::path::PathBuf;

use bytes::Bytes;
use ferrymq_log::FormatLevel;
use ferrymq_proto::store::{self as pb, Origin};

use crate::config::StoreConfig;
use crate::disk::{Disk, File};
use crate::error::{Error, Result};
use crate::format::{FileId, Kind, PREAMBLE_BYTES, put_frame, read_frame};
use crate::spare::create_segment;

/// The manifest's name until the directory is complete. It tells an interrupted creation from a lost manifest.
const FIRST_DRAFT: &str = "manifest.first";
const NEXT_DRAFT: &str = "manifest.next";
const SET_ASIDE_PREFIX: &str = "damaged-";

/// The vote file is one sector, which a disk writes wholly or not at all.
const VOTE_FILE_BYTES: usize = 512;
pub(crate) const VOTE_BYTES_MAX: usize = 448;

/// The packs and the segments that have an index, each with the offset of that.
pub(crate) fn indexed(manifest: &pb::Manifest) -> impl Iterator<Item = (FileId, u64)> {
    [(Kind::Pack, &manifest.packs), (Kind::Segment, &manifest.segments)].into_iter().flat_map(
        |(kind, files)| {
            files.iter().map(move |file| (FileId { kind, number: file.number }, file.index_offset.into()))
        },
    )
}

pub(crate) fn read(disk: &Disk) -> Result<pb::Manifest> {
    let file = disk.open(&FileId::MANIFEST.name())?;
    FileId::MANIFEST.check_preamble(&file, 0)?;
    let (manifest, _) = read_frame::<pb::Manifest>(&file, PREAMBLE_BYTES)?;
    manifest.identity.as_ref().ok_or_else(|| file.damaged(PREAMBLE_BYTES, "it has no identity"))?;
    Ok(manifest)
}

/// Reads the manifest, after making the directory's files with this origin if it has none.
pub(crate) fn load_or_create(disk: &Disk, config: &StoreConfig, origin: Origin) -> Result<pb::Manifest> {
    let names = disk.list()?;
    let has = |wanted: &str| names.iter().any(|name| name == wanted);
    let is_new = !names.iter().any(|name| FileId::parse(name).is_some());
    if !has(&FileId::MANIFEST.name()) && (is_new || has(FIRST_DRAFT)) {
        create(disk, config, origin, names.iter().any(|name| name.starts_with(SET_ASIDE_PREFIX)))?;
    } else if origin == Origin::Unfinished {
        return Err(Error::NotEmpty { dir: config.dir.clone(), found: FileId::MANIFEST.name() });
    }
    let manifest = read(disk)?;
    let identity = manifest.identity.clone().unwrap_or_default();
    if identity.origin() == Origin::Unfinished && origin != Origin::Unfinished {
        return Err(Error::Unfinished { dir: config.dir.clone() });
    }
    let found = (identity.broker_name.as_str(), identity.node_name.as_deref());
    let wanted = (config.broker_name.as_str(), config.node_name());
    if found != wanted && identity.origin() == Origin::Node {
        return Err(Error::WrongDirectory {
            dir: config.dir.clone(),
            found: owner(found),
            wanted: owner(wanted),
        });
    }
    // The last process may have died between a rename and its sync.
    disk.sync()?;
    Ok(manifest)
}

/// A level that this release does not know has been refused with the manifest's preamble.
pub(crate) fn level_of(identity: &pb::Identity) -> FormatLevel {
    FormatLevel::shared_with(identity.format_level)
}

fn owner((broker, node): (&str, Option<&str>)) -> String {
    match node {
        Some(node) => format!("node {node:?} of the Raft broker {broker:?}"),
        None => format!("the standalone broker {broker:?}"),
    }
}

fn random(disk: &Disk) -> Result<u64> {
    getrandom::u64().map_err(|e| disk.error("draw an id for", std::io::Error::other(e)))
}

pub(crate) fn draw_broker_id(disk: &Disk) -> Result<String> {
    Ok(format!("{:016x}", random(disk)?))
}

fn create(disk: &Disk, config: &StoreConfig, origin: Origin, replaces_damaged: bool) -> Result<()> {
    let salt = random(disk)?;
    let node_name = config.node_name().map(String::from);
    let identity = pb::Identity {
        broker_name: config.broker_name.clone(),
        broker_id: (node_name.is_none() && origin == Origin::Node).then_some(draw_broker_id(disk)?),
        node_name,
        node_id: random(disk)?.max(1),
        salt,
        replaces_damaged,
        origin: origin.into(),
        format_level: 0,
    };
    let manifest =
        pb::Manifest { identity: Some(identity), log_start: 1, scan_start: 1, ..Default::default() };
    write_draft(disk, FIRST_DRAFT, &manifest)?;
    disk.sync()?;
    write_vote(&disk.create(&FileId::VOTE.name())?, salt, None)?;
    create_segment(disk, 1, salt, config.small_segment_bytes())?;
    disk.sync()?;
    disk.rename(FIRST_DRAFT, &disk.path(&FileId::MANIFEST.name()))
}

fn write_draft(disk: &Disk, name: &str, manifest: &pb::Manifest) -> Result<()> {
    let level = manifest.identity.as_ref().map(level_of).unwrap_or_default();
    let mut content = FileId::MANIFEST.preamble_of(level.number(), 0);
    put_frame(&mut content, manifest);
    let file = disk.create(name)?;
    file.write(0, &content)?;
    file.sync()
}

/// Replaces the manifest. Every file it names must be durable, name included.
pub(crate) fn replace(disk: &Disk, manifest: &pb::Manifest) -> Result<()> {
    write_draft(disk, NEXT_DRAFT, manifest)?;
    disk.rename(NEXT_DRAFT, &disk.path(&FileId::MANIFEST.name()))?;
    disk.sync()
}

pub(crate) fn write_vote(file: &File, salt: u64, vote: Option<Bytes>) -> Result<()> {
    let mut content = FileId::VOTE.preamble(salt);
    put_frame(&mut content, &pb::Vote { vote });
    assert!(content.len() <= VOTE_FILE_BYTES, "a vote fits one sector");
    content.resize(VOTE_FILE_BYTES, 0);
    file.write(0, &content)?;
    file.sync()
}

pub(crate) fn read_vote(disk: &Disk, salt: u64) -> Result<(File, Option<Bytes>)> {
    let file = disk.open(&FileId::VOTE.name())?;
    FileId::VOTE.check_preamble(&file, salt)?;
    let (pb::Vote { vote }, _) = read_frame(&file, PREAMBLE_BYTES)?;
    // The last process may have died before its sync, or of a failed one.
    file.write(0, &file.read(0, file.len()?.min(VOTE_FILE_BYTES as u64))?)?;
    file.sync()?;
    Ok((file, vote))
}

/// Removes the files of a closed store. The manifest goes last, since it says what the others are.
pub(crate) fn remove_all(disk: &Disk) -> Result<()> {
    let mut names = disk.list()?;
    names.retain(|name| {
        FileId::parse(name).is_some() || [FIRST_DRAFT, NEXT_DRAFT, "lock"].contains(&name.as_str())
    });
    names.sort_by_key(|name| *name == FileId::MANIFEST.name());
    names.iter().try_for_each(|name| disk.remove(name))
}

/// Moves the store's files into a new subdirectory.
pub(crate) fn set_aside(disk: &Disk) -> Result<PathBuf> {
    let _lock = disk.lock()?;
    let names = disk.list()?;
    let name = (1..).map(|count| format!("{SET_ASIDE_PREFIX}{count}")).find(|name| !names.contains(name));
    let name = name.expect("some number is free");
    let target = disk.create_directory(&name)?;
    // The manifest goes first, so that what an interruption leaves behind is still seen as damaged.
    let mut files: Vec<_> = names.iter().filter_map(|name| FileId::parse(name)).collect();
    files.sort_by_key(|&id| id != FileId::MANIFEST);
    for id in files {
        disk.rename(&id.name(), &target.path(&id.name()))?;
        if id == FileId::MANIFEST {
            disk.sync()?;
        }
    }
    target.sync()?;
    disk.sync()?;
    Ok(disk.path(&name))
}
