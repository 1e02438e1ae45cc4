//! Reads a directory that no node is running on, checking every checksum and going on past whatever is damaged.
//!
//! It opens every file read-only. Where a start would refuse, so does a survey's list of damage; where a start would
//! cut a torn tail, a survey ends the log there too.

mod files;
pub(crate) mod unreadable;

use std::collections::BTreeMap;
use std::io::Read;
use std::ops::Range;
use std::path::{Path, PathBuf};

use bytes::Bytes;
use ferrymq_log::BodyId;
use ferrymq_proto::store::{self as pb, Origin};

use crate::catalog::Slot;
use crate::checkpoint::Live;
use crate::disk::{Disk, Lock};
use crate::entry::{Detail, Payload};
use crate::error::{Error, Result};
use crate::format::{FileId, Kind, PREAMBLE_BYTES};
use crate::ids::BodyIds;
use crate::manifest;
use crate::read::{parse_entry, read_slots, slots_within};
use crate::record::Site;
use crate::recovery::Recovery;

const COPY_STEP_BYTES: u64 = 1 << 20;

/// Whose directory it is.
#[derive(Clone, Debug)]
pub struct Identity {
    pub broker_name: String,
    pub broker_id: Option<String>,
    /// `None` in standalone mode.
    pub node_name: Option<String>,
    pub node_id: u64,
    /// Restored or salvaged, and not yet run.
    pub is_seed: bool,
}

#[derive(Clone, Debug)]
pub struct FileSummary {
    pub name: String,
    pub bytes: u64,
    /// The sound ones, whether or not they are still needed.
    pub bodies: u64,
}

/// The history that a directory holds, in order.
pub enum Event<'a> {
    Checkpoint(&'a mut dyn Read),
    EpochBegan,
    Batch(Bytes),
    Hole(Hole),
}

/// Log entries that cannot be read.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Hole {
    /// The checkpoint, and with it all that was stored before this entry. `None` if no entry is left.
    Before(Option<u64>),
    Entries {
        first: u64,
        last: u64,
    },
    /// Whatever came after the last readable entry, which may be nothing.
    End,
}

pub struct Survey {
    /// `None` if the manifest is unreadable.
    pub identity: Option<Identity>,
    pub files: Vec<FileSummary>,
    /// Each is [`Error::Damaged`] or [`Error::Missing`].
    pub damage: Vec<Error>,
    /// The file and offset at which the next start will cut what was never confirmed.
    pub torn_tail: Option<(PathBuf, u64)>,
    pub bodies: BodyIds,
    disk: Disk,
    _lock: Option<Lock>,
    salt: u64,
    /// The head and the state.
    checkpoint: Option<(pb::CheckpointHead, Bytes)>,
    checkpoint_is_lost: bool,
    /// The segment of each readable entry, and where its head lies.
    entries: BTreeMap<u64, (u64, Range<u64>)>,
    /// The last place where a record cannot be read.
    last_break: Option<(u64, u64)>,
    /// The sound bodies, sorted by id.
    shelves: Vec<(FileId, Vec<Slot>)>,
}

impl Survey {
    /// Blocks. `progress` is told the bytes read and their total, after each file.
    pub fn take(dir: &Path, mut progress: impl FnMut(u64, u64)) -> Result<Self> {
        let disk = Disk::read_only(dir);
        let mut ids: Vec<_> = disk.list()?.iter().filter_map(|name| FileId::parse(name)).collect();
        ids.sort();
        if ids.is_empty() {
            return Err(Error::NoStore { dir: dir.into() });
        }
        let mut survey = Self {
            identity: None,
            files: Vec::new(),
            damage: Vec::new(),
            torn_tail: None,
            bodies: BodyIds::default(),
            _lock: disk.lock_to_read()?,
            disk,
            salt: 0,
            checkpoint: None,
            checkpoint_is_lost: false,
            entries: BTreeMap::new(),
            last_break: None,
            shelves: Vec::new(),
        };
        let manifest = survey.note(manifest::read(&survey.disk))?;
        let verdict = match &manifest {
            Some(manifest) => Some(survey.follow(manifest, &mut ids)?),
            None => {
                survey.salt = ids.iter().find_map(|&id| survey.salt_of(id)).unwrap_or_default();
                None
            }
        };
        let log_end = verdict.as_ref().and_then(|verdict| verdict.as_ref().ok()).copied();
        ids.retain(|id| id.kind != Kind::Segment || log_end.is_none_or(|(last, _)| id.number <= last));

        let size = |id: &FileId| survey.disk.path(&id.name()).metadata().map_or(0, |file| file.len());
        let sizes: Vec<u64> = ids.iter().map(size).collect();
        let (mut done, total) = (0, sizes.iter().sum());
        for (id, bytes) in ids.into_iter().zip(sizes) {
            let slots = survey.read_file(id, manifest.as_ref(), log_end)?;
            survey.files.push(FileSummary { name: id.name(), bytes, bodies: slots.len() as u64 });
            survey.shelves.push((id, slots));
            done += bytes;
            progress(done, total);
        }
        for damage in survey.disk.unreadable.clone().iter().flat_map(|blocks| blocks.damage()) {
            survey.add_break(damage);
        }
        if let Some(Err(refusal)) = verdict {
            survey.add_refusal(refusal);
        }
        let slots = survey.shelves.iter().flat_map(|(_, slots)| slots);
        survey.bodies = BodyIds::new(slots.map(|slot| slot.id.0).collect());
        Ok(survey)
    }

    /// Lists damage, and passes on any other error.
    fn note<T>(&mut self, result: Result<T>) -> Result<Option<T>> {
        match result {
            Ok(value) => Ok(Some(value)),
            Err(error) if error.is_damage() => {
                self.damage.push(error);
                Ok(None)
            }
            Err(error) => Err(error),
        }
    }

    /// Narrows `ids` to the files that count, and returns what a start would say: where the log ends, or its refusal.
    fn follow(&mut self, manifest: &pb::Manifest, ids: &mut Vec<FileId>) -> Result<Result<(u64, u64)>> {
        let identity = manifest.identity.clone().unwrap_or_default();
        if identity.origin() == Origin::Unfinished {
            return Err(Error::Unfinished { dir: self.disk.dir().into() });
        }
        let is_seed = identity.origin() == Origin::Seed;
        let pb::Identity { broker_name, node_name, broker_id, node_id, salt, .. } = identity;
        (self.salt, self.identity) =
            (salt, Some(Identity { broker_name, broker_id, node_name, node_id, is_seed }));

        ids.retain(|id| id.kind == Kind::Segment && id.number >= manifest.scan_start);
        ids.extend([FileId::MANIFEST, FileId::VOTE]);
        ids.extend(manifest.checkpoint.map(|file| FileId { kind: Kind::Checkpoint, number: file.number }));
        ids.extend(manifest::indexed(manifest).map(|(id, _)| id));
        ids.sort();
        match Recovery::find_end(&self.disk, manifest, salt) {
            Ok((segment, torn)) => {
                let file = self.disk.path(&FileId::segment(segment).name());
                self.torn_tail = (!torn.is_empty()).then_some((file, torn.start));
                Ok(Ok((segment, torn.start)))
            }
            Err(error) if error.is_damage() => Ok(Err(error)),
            Err(error) => Err(error),
        }
    }

    /// A start also misses what is not there to be read, such as the end of a shortened segment.
    fn add_refusal(&mut self, refusal: Error) {
        let Some((file, _)) = refusal.place() else { return };
        if self.damage.iter().all(|known| known.place().is_none_or(|(known, _)| known != file)) {
            self.add_break(refusal);
        }
    }

    /// Lists damage that may hide records.
    fn add_break(&mut self, damage: Error) {
        let Some((file, offset)) = damage.place() else { return };
        let id = file.file_name().and_then(|name| FileId::parse(name.to_str()?));
        let place = id.filter(|id| id.kind == Kind::Segment).map(|id| (id.number, offset.unwrap_or(0)));
        self.last_break = self.last_break.max(place);
        self.damage.push(damage);
    }

    /// The last entry that the checkpoint includes.
    pub fn checkpoint_index(&self) -> Option<u64> {
        Some(self.checkpoint.as_ref()?.0.point.as_ref()?.index)
    }

    /// The first and last readable entry.
    pub fn log(&self) -> Option<(u64, u64)> {
        Some((*self.entries.first_key_value()?.0, *self.entries.last_key_value()?.0))
    }

    /// Tells the history, with the batches that the fence admits. A Raft node's last entries may never have been
    /// committed: they count, as any request without an answer may.
    pub fn replay<E: From<Error>>(&self, mut tell: impl FnMut(Event) -> Result<(), E>) -> Result<(), E> {
        let mut next = self.checkpoint_index().map(|index| index + 1);
        let mut fence = self.checkpoint.as_ref().and_then(|(head, _)| head.fence);
        let mut after_hole = false;
        // Only a log that was never purged, and so begins at 0 or 1, can do without a checkpoint.
        let first = self.log().map(|(first, _)| first);
        match &self.checkpoint {
            Some((_, state)) => tell(Event::Checkpoint(&mut &state[..]))?,
            None if first.map_or(self.checkpoint_is_lost, |first| first > 1) => {
                tell(Event::Hole(Hole::Before(first)))?;
                after_hole = true;
            }
            None => {}
        }
        for (&index, (segment, span)) in self.entries.range(next.unwrap_or(0)..) {
            if let Some(first) = next.replace(index + 1).filter(|&expected| expected < index) {
                tell(Event::Hole(Hole::Entries { first, last: index - 1 }))?;
                after_hole = true;
            }
            let file = self.disk.open(&FileId::segment(*segment).name())?;
            let bytes = file.read(span.start, span.end - span.start)?.into();
            let site = Site { salt: self.salt, segment: *segment, offset: span.start };
            let entry = parse_entry(site, &bytes, Detail::WithoutBodies);
            match entry
                .ok_or_else(|| file.damaged(span.start, "a log entry reads differently each time"))?
                .payload
            {
                Payload::Blank => {}
                Payload::BeginEpoch => {
                    (fence, after_hole) = (Some(pb::Fence { epoch: index, next_number: 1 }), false);
                    tell(Event::EpochBegan)?;
                }
                Payload::Batch(batch) => {
                    let (found, wanted) =
                        ((batch.epoch.0, batch.number.0), fence.map(|f| (f.epoch, f.next_number)));
                    if Some(found) == wanted || after_hole && Some(found) > wanted {
                        if wanted.is_none_or(|(epoch, _)| epoch != found.0) {
                            tell(Event::EpochBegan)?;
                        }
                        (fence, after_hole) =
                            (Some(pb::Fence { epoch: found.0, next_number: found.1 + 1 }), false);
                        tell(Event::Batch(batch.records))?;
                    }
                }
            }
        }
        let last = self.entries.last_key_value().map(|(_, (segment, span))| (*segment, span.start));
        if self.last_break > last {
            tell(Event::Hole(Hole::End))?;
        }
        Ok(())
    }

    /// Hands over the sound bodies within the sorted ranges, about 1 MiB at a time.
    pub fn copy_bodies<E: From<Error>>(
        &self,
        live: Vec<Range<u64>>,
        mut take: impl FnMut(&[(BodyId, Bytes)]) -> Result<(), E>,
    ) -> Result<(), E> {
        let live = Live(live);
        for (id, slots) in &self.shelves {
            let slots = live.filter(slots);
            let mut rest = slots.as_slice();
            while !rest.is_empty() {
                let (step, later) = rest.split_at(slots_within(rest, COPY_STEP_BYTES));
                take(&read_slots(&self.disk, *id, step)?)?;
                rest = later;
            }
        }
        Ok(())
    }

    /// The salt in a sound preamble.
    fn salt_of(&self, id: FileId) -> Option<u64> {
        let file = self.disk.open(&id.name()).ok().filter(|_| id != FileId::MANIFEST)?;
        let salt = u64::from_le_bytes(file.read(PREAMBLE_BYTES - 12, 8).ok()?.try_into().ok()?);
        id.check_preamble(&file, salt).ok().map(|()| salt)
    }
}
