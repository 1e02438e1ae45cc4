//! What the log holds.

use bytes::Bytes;
use ferrymq_log::{Batch, BodyId};
use ferrymq_proto::store as pb;

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Entry {
    pub index: u64,
    /// A few bytes for the log's owner, such as a Raft term and membership.
    pub tag: Bytes,
    pub payload: Payload,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Payload {
    Blank,
    /// Begins the epoch named by this entry's index.
    BeginEpoch,
    Batch(Batch),
}

/// An entry's place in the log.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Point {
    pub index: u64,
    pub tag: Bytes,
}

/// How much of an entry a reader wants.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Detail {
    Whole,
    WithoutBodies,
}

impl Entry {
    pub(crate) fn point(&self) -> Point {
        Point { index: self.index, tag: self.tag.clone() }
    }

    pub(crate) fn bodies(&self) -> &[(BodyId, Bytes)] {
        match &self.payload {
            Payload::Batch(batch) => &batch.bodies,
            Payload::Blank | Payload::BeginEpoch => &[],
        }
    }

    /// About the memory that the entry takes, which is more than its length on disk.
    pub(crate) fn weight(&self, detail: Detail) -> u64 {
        let mut bytes = 192 + self.tag.len();
        if let Payload::Batch(batch) = &self.payload {
            bytes += batch.records.len();
        }
        if detail == Detail::Whole {
            bytes += self.bodies().iter().map(|(_, body)| 96 + body.len()).sum::<usize>();
        }
        bytes as u64
    }

    pub(crate) fn copy(&self, detail: Detail) -> Self {
        match (&self.payload, detail) {
            (Payload::Batch(batch), Detail::WithoutBodies) => {
                let batch = Batch { records: batch.records.clone(), bodies: Vec::new(), ..*batch };
                Self { index: self.index, tag: self.tag.clone(), payload: Payload::Batch(batch) }
            }
            _ => self.clone(),
        }
    }
}

impl From<Point> for pb::Point {
    fn from(Point { index, tag }: Point) -> Self {
        Self { index, tag }
    }
}

impl From<pb::Point> for Point {
    fn from(pb::Point { index, tag }: pb::Point) -> Self {
        Self { index, tag }
    }
}
