//! The checkpoint file: the broker's state at one point of the log, the fence there, and the bodies still needed.

use std::io::{self, BufReader, Read, Write};
use std::ops::Range;
use std::sync::Arc;

use bytes::Bytes;
use ferrymq_log::StateView;
use ferrymq_proto::store as pb;

use crate::catalog::{DataFile, Slot};
use crate::disk::{Disk, File};
use crate::draft::Draft;
use crate::entry::Point;
use crate::error::{Error, Result};
use crate::format::{Kind, PREAMBLE_BYTES, frame, read_frame};
use crate::shared::Shared;

const READ_BYTES: usize = 256 << 10;

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct CheckpointInfo {
    /// The last entry that it includes.
    pub point: Point,
    /// What the log's owner stored with it, such as the Raft membership.
    pub meta: Bytes,
}

pub(crate) struct Checkpoint {
    pub file: Arc<DataFile>,
    pub digest: pb::Digest,
    pub info: CheckpointInfo,
    pub fence: Option<pb::Fence>,
    live_offset: u64,
    pub state_offset: u64,
}

impl Checkpoint {
    pub fn write(shared: &Shared, head: &pb::CheckpointHead, view: &dyn StateView) -> Result<Self> {
        let mut draft = Draft::create(shared, Kind::Checkpoint)?;
        draft.push(&frame(head))?;
        draft.push(&frame(&Live(view.live_bodies()).encode()))?;
        view.write_to(&mut StateWriter(&mut draft)).map_err(|cause| {
            cause
                .downcast::<Error>()
                .unwrap_or_else(|cause| shared.disk.error("write a checkpoint in", cause))
        })?;
        let (file, data, digest) = draft.finish(shared)?;
        Self::load(&file, data, digest)
    }

    pub fn load(file: &File, data: Arc<DataFile>, digest: pb::Digest) -> Result<Self> {
        let (head, live_offset) = read_frame::<pb::CheckpointHead>(file, PREAMBLE_BYTES)?;
        let (_, state_offset) = read_frame::<pb::Unit>(file, live_offset)?;
        let info = CheckpointInfo { point: head.point.unwrap_or_default().into(), meta: head.meta };
        Ok(Self { file: data, digest, info, fence: head.fence, live_offset, state_offset })
    }

    pub fn end(&self) -> u64 {
        PREAMBLE_BYTES + self.digest.length
    }

    pub fn verify(&self, file: &File) -> Result<()> {
        let mut crc = crc32fast::Hasher::new();
        for offset in (PREAMBLE_BYTES..self.end()).step_by(READ_BYTES) {
            crc.update(&file.read(offset, (self.end() - offset).min(READ_BYTES as u64))?);
        }
        self.check_crc(file, crc.finalize())
    }

    pub fn check_crc(&self, file: &File, crc: u32) -> Result<()> {
        match crc == self.digest.crc {
            true => Ok(()),
            false => Err(file.damaged(self.state_offset, "the broker's state has a bad checksum")),
        }
    }

    /// Read on demand, since there can be a range for every body.
    pub fn live(&self, disk: &Disk) -> Result<Live> {
        let (live, _) = read_frame(&disk.open(&self.file.id.name())?, self.live_offset)?;
        Ok(Live::decode(&live))
    }

    pub fn state(&self, disk: &Disk) -> Result<Box<dyn Read + Send>> {
        let file = disk.open(&self.file.id.name())?;
        let reader = StateReader { file, rest: self.state_offset..self.end(), _claim: self.file.clone() };
        Ok(Box::new(BufReader::with_capacity(READ_BYTES, reader)))
    }
}

/// Sorted, disjoint ranges of the ids of bodies that are still needed.
pub(crate) struct Live(pub Vec<Range<u64>>);

impl Live {
    fn encode(&self) -> pb::LiveBodies {
        let mut last = 0;
        let bounds = self.0.iter().flat_map(|range| [range.start, range.end]);
        let step = |bound: u64| bound.checked_sub(std::mem::replace(&mut last, bound));
        pb::LiveBodies { steps: bounds.map(step).collect::<Option<_>>().expect("live ranges are sorted") }
    }

    fn decode(live: &pb::LiveBodies) -> Self {
        let mut last = 0u64;
        let range = |steps: &[u64]| {
            let start = last.saturating_add(steps[0]);
            last = start.saturating_add(steps[1]);
            start..last
        };
        Self(live.steps.chunks_exact(2).map(range).collect())
    }

    /// The live ones of slots that are sorted by id, each id once.
    pub fn filter(&self, mut slots: &[Slot]) -> Vec<Slot> {
        let mut live = Vec::new();
        let mut ranges = self.0.as_slice();
        while let Some(first) = slots.first() {
            ranges = &ranges[ranges.partition_point(|range| range.end <= first.id.0)..];
            let Some(range) = ranges.first() else { break };
            let (near, rest) = slots.split_at(slots.partition_point(|slot| slot.id.0 < range.end));
            live.extend_from_slice(&near[near.partition_point(|slot| slot.id.0 < range.start)..]);
            slots = rest;
        }
        live.dedup_by_key(|slot| slot.id);
        live
    }
}

struct StateWriter<'a>(&'a mut Draft);

impl Write for StateWriter<'_> {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        self.0.push(bytes)?;
        Ok(bytes.len())
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}

struct StateReader {
    file: File,
    rest: Range<u64>,
    /// Being open does not keep a deleted file's content.
    _claim: Arc<DataFile>,
}

impl Read for StateReader {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        let length = (self.rest.end - self.rest.start).min(buffer.len() as u64) as usize;
        self.file.read_into(self.rest.start, &mut buffer[..length])?;
        self.rest.start += length as u64;
        Ok(length)
    }
}
