//! Reads a directory back, and gives each kind of damage its one verdict. `docs/storage.md` has the table.
//!
//! Only the segments that have no index yet are scanned. The log ends at the first record there that is not sound.
//! That is a torn tail unless something testifies that the spot had been synced: a later record, a later segment, or
//! the manifest. No content is changed until every check has passed.

use std::collections::BTreeSet;
use std::ops::Range;
use std::sync::Arc;

use bytes::Bytes;
use ferrymq_proto::store as pb;

use crate::catalog::{Catalog, DataFile, Shelf, Slot};
use crate::checkpoint::Checkpoint;
use crate::config::StoreConfig;
use crate::disk::{Disk, File};
use crate::entry::Detail;
use crate::error::{Error, Result};
use crate::format::{FileId, Kind, PREAMBLE_BYTES, read_frame};
use crate::positions::{Positions, Step};
use crate::record::{Header, Record, Site, find_headers};
use crate::scrub;
use crate::shared::Ended;
use crate::writer::OpenSegment;

pub(crate) struct Recovery<'a> {
    disk: &'a Disk,
    manifest: &'a pb::Manifest,
    salt: u64,
    on_disk: BTreeSet<FileId>,
    pub catalog: Catalog,
    pub positions: Positions,
    pub ended: Vec<Ended>,
}

/// A segment as far as its records are sound.
struct Scan {
    file: File,
    content: Bytes,
    shelf: Shelf,
    steps: Vec<Step>,
    /// How far the records testify that the segment was synced.
    synced: u64,
    has_end: bool,
}

impl<'a> Recovery<'a> {
    /// Changes nothing. Also returns the last segment, and where its torn bytes end.
    fn examine(disk: &'a Disk, manifest: &'a pb::Manifest, salt: u64) -> Result<(Self, Scan, u64)> {
        let mut recovery = Self {
            disk,
            manifest,
            salt,
            on_disk: disk.list()?.iter().filter_map(|name| FileId::parse(name)).collect(),
            catalog: Catalog::default(),
            positions: Positions::new(manifest.purged.clone().map(Into::into)),
            ended: Vec::new(),
        };
        recovery.load_checkpoint()?;
        recovery.load_indexes(Kind::Pack, &manifest.packs)?;
        recovery.load_indexes(Kind::Segment, &manifest.segments)?;
        let last = recovery.scan_log()?;
        let torn_end = recovery.judge_tail(&last)?;
        Ok((recovery, last, torn_end))
    }

    /// The segment in which the log ends, and the torn bytes that follow the end. Changes nothing.
    pub fn find_end(disk: &'a Disk, manifest: &'a pb::Manifest, salt: u64) -> Result<(u64, Range<u64>)> {
        let (_, last, torn_end) = Self::examine(disk, manifest, salt)?;
        Ok((last.shelf.file.id.number, last.shelf.data_end..torn_end))
    }

    pub fn run(
        disk: &'a Disk,
        config: &StoreConfig,
        manifest: &'a pb::Manifest,
        salt: u64,
    ) -> Result<(Self, OpenSegment)> {
        let (recovery, last, torn_end) = Self::examine(disk, manifest, salt)?;
        scrub::at_start(disk, config, manifest, &recovery.catalog)?;

        let (file, end) = (&last.file, last.shelf.data_end);
        if torn_end > end {
            tracing::warn!(file = ?file.path(), offset = end, bytes = torn_end - end, "cutting a torn tail");
            file.write(end, &vec![0; (torn_end - end) as usize])?;
        }
        last.make_durable()?;
        recovery.remove_leftovers()?;
        let Scan { file, content, shelf, steps, .. } = last;
        let capacity = (content.len() as u64).clamp(config.small_segment_bytes(), config.segment_bytes);
        Ok((recovery, OpenSegment { file, data: shelf.file, capacity, end, steps }))
    }

    fn open(&mut self, id: FileId) -> Result<(File, Arc<DataFile>)> {
        let file = self.disk.open(&id.name())?;
        id.check_preamble(&file, self.salt)?;
        let data = self.catalog.register(id, file.len()?);
        if file.is_compressed() {
            self.catalog.compressed.insert(id);
        }
        self.on_disk.remove(&id);
        Ok((file, data))
    }

    fn load_checkpoint(&mut self) -> Result<()> {
        if let Some(pb::CheckpointFile { number, digest }) = self.manifest.checkpoint {
            let (file, data) = self.open(FileId { kind: Kind::Checkpoint, number })?;
            let checkpoint = Checkpoint::load(&file, data, digest.unwrap_or_default())?;
            checkpoint.verify(&file)?;
            self.catalog.checkpoint = Some(Arc::new(checkpoint));
        }
        Ok(())
    }

    fn load_indexes(&mut self, kind: Kind, listed: &[pb::IndexedFile]) -> Result<()> {
        for &pb::IndexedFile { number, index_offset } in listed {
            let (file, data) = self.open(FileId { kind, number })?;
            let (bodies, next) = read_frame(&file, index_offset.into())?;
            if kind == Kind::Segment && number >= self.manifest.log_start {
                let (pb::LogIndex { steps }, _) = read_frame(&file, next)?;
                self.replay(&file, &data, steps.iter().filter_map(|step| step.kind.as_ref()))?;
            }
            self.catalog.shelves.insert(data.id, Shelf::from_index(data, index_offset.into(), &bodies));
        }
        Ok(())
    }

    fn replay<'s>(
        &mut self,
        file: &File,
        data: &Arc<DataFile>,
        mut steps: impl Iterator<Item = &'s Step>,
    ) -> Result<()> {
        steps
            .try_for_each(|step| self.positions.apply(data, step))
            .map_err(|_| file.damaged(PREAMBLE_BYTES, "its entries do not follow those before them"))
    }

    /// Follows the unindexed segments to the one in which the log ends.
    fn scan_log(&mut self) -> Result<Scan> {
        let mut number = self.manifest.scan_start;
        loop {
            let scan = self.scan(number)?;
            if number >= self.manifest.log_start {
                self.replay(&scan.file, &scan.shelf.file, scan.steps.iter())?;
            }
            self.catalog.shelves.insert(scan.shelf.file.id, scan.shelf.clone());
            if !scan.has_end {
                return Ok(scan);
            }
            if self.disk.is_writable() {
                scan.make_durable()?;
            }
            self.ended.push(Ended { number, steps: scan.steps });
            number += 1;
        }
    }

    fn scan(&mut self, segment: u64) -> Result<Scan> {
        let (file, data) = self.open(FileId::segment(segment))?;
        let content = Bytes::from(file.read(0, data.size())?);
        let shelf = Shelf::new(data, PREAMBLE_BYTES);
        let mut scan =
            Scan { file, content, shelf, steps: Vec::new(), synced: PREAMBLE_BYTES, has_end: false };
        while !scan.has_end && scan.take_record(self.salt).is_some() {}
        Ok(scan)
    }

    /// Refuses a log that ends within what was synced. Otherwise says where the torn bytes end.
    fn judge_tail(&self, last: &Scan) -> Result<u64> {
        let (segment, offset) = (last.shelf.file.id.number, last.shelf.data_end);
        let written = written_length(&last.content);
        let site = Site { salt: self.salt, segment, offset };
        if (segment, offset) < (self.manifest.synced_segment, self.manifest.synced_offset.into())
            || find_headers(site, &last.content, written).any(|(_, header)| header.synced > offset)
            || self.log_goes_on_after(segment)?
        {
            return Err(last.file.damaged(offset, "a record that had been synced is unreadable"));
        }
        let indexes = self.positions.indexes();
        let purged = self.positions.purged.as_ref();
        if !indexes.is_empty() && purged.is_some_and(|purged| indexes.start != purged.index + 1) {
            return Err(Error::Damaged {
                file: self.disk.path(&FileId::segment(self.manifest.log_start).name()),
                offset: PREAMBLE_BYTES,
                what: "the first entries of the log are missing",
            });
        }
        Ok(written as u64)
    }

    /// Whether anything but one unused spare follows the segment.
    fn log_goes_on_after(&self, segment: u64) -> Result<bool> {
        let spare = FileId::segment(segment + 1);
        let mut later = self.on_disk.iter().filter(|id| id.kind == Kind::Segment && id.number > spare.number);
        if !self.on_disk.contains(&spare) {
            return Ok(later.next().is_some());
        }
        // Only a record in the spare could have led to a later segment, so an empty file there never held any.
        for id in later {
            if self.disk.open(&id.name())?.len()? > 0 {
                return Ok(true);
            }
        }
        let file = self.disk.open(&spare.name())?;
        let content = file.read(0, file.len()?)?;
        let site = Site { salt: self.salt, segment: spare.number, offset: PREAMBLE_BYTES };
        Ok(find_headers(site, &content, written_length(&content)).next().is_some())
    }

    /// Removes the spare, and the files that were not yet or no longer in the manifest.
    fn remove_leftovers(&self) -> Result<()> {
        let leftovers = self.on_disk.iter().filter(|id| !matches!(id.kind, Kind::Manifest | Kind::Vote));
        leftovers.into_iter().try_for_each(|id| self.disk.remove(&id.name()))
    }
}

impl Scan {
    /// The last process may have died before its sync, or of a failed one. Linux then keeps the pages but counts them
    /// as written, so they are written again.
    fn make_durable(&self) -> Result<()> {
        self.file.write(self.synced, &self.content[self.synced as usize..self.shelf.data_end as usize])?;
        self.file.sync()
    }

    /// Moves past the next record if all of it is sound.
    fn take_record(&mut self, salt: u64) -> Option<()> {
        let site = Site { salt, segment: self.shelf.file.id.number, offset: self.shelf.data_end };
        let bytes = self.content.slice(site.offset as usize..);
        let header = Header::parse(site, &bytes)?;
        match header.record(&bytes)? {
            Record::Entry(head) => {
                let entry = header.entry(head, &bytes, Detail::Whole)?;
                let (offset, head_length) = (site.offset as u32, header.head_length as u32);
                self.shelf.extend(Slot::lay_out(offset + head_length, entry.bodies()));
                let length = header.length as u32;
                self.steps.push(Step::Entry(pb::EntryPlace {
                    index: entry.index,
                    offset,
                    head_length,
                    length,
                }));
            }
            Record::Cut(from) => self.steps.push(Step::Cut(from)),
            Record::Purge(point) => self.steps.push(Step::Purge(point)),
            Record::Mark(_) => {}
            Record::End(_) => self.has_end = true,
        }
        self.synced = header.synced.min(site.offset);
        self.shelf.data_end += header.length as u64;
        Some(())
    }
}

/// The length without trailing zeros.
pub(crate) fn written_length(mut content: &[u8]) -> usize {
    while let Some(rest) = content.strip_suffix(&[0; 4096]) {
        content = rest;
    }
    content.iter().rposition(|&byte| byte != 0).map_or(0, |last| last + 1)
}
