//! Where each durable entry lies. The writer and recovery build it from the same steps.

use std::collections::VecDeque;
use std::ops::Range;
use std::sync::Arc;

pub(crate) use ferrymq_proto::store::step::Kind as Step;

use crate::catalog::DataFile;
use crate::entry::{Detail, Point};

#[derive(Clone)]
pub(crate) struct Position {
    pub file: Arc<DataFile>,
    offset: u32,
    head_length: u32,
    length: u32,
}

impl Position {
    pub fn bytes(&self, detail: Detail) -> u64 {
        match detail {
            Detail::Whole => self.length.into(),
            Detail::WithoutBodies => self.head_length.into(),
        }
    }

    pub fn span(&self, detail: Detail) -> Range<u64> {
        self.offset.into()..u64::from(self.offset) + self.bytes(detail)
    }
}

/// An entry did not follow the one before it.
#[derive(Debug)]
pub(crate) struct Gap;

pub(crate) struct Positions {
    first: u64,
    list: VecDeque<Position>,
    pub purged: Option<Point>,
}

impl Positions {
    pub fn new(purged: Option<Point>) -> Self {
        Self { first: 0, list: VecDeque::new(), purged }
    }

    pub fn indexes(&self) -> Range<u64> {
        self.first..self.first + self.list.len() as u64
    }

    pub fn get(&self, index: u64) -> Option<&Position> {
        self.list.get(index.checked_sub(self.first)? as usize)
    }

    pub fn first_segment(&self) -> Option<u64> {
        Some(self.list.front()?.file.id.number)
    }

    fn is_purged(&self, index: u64) -> bool {
        self.purged.as_ref().is_some_and(|purged| index <= purged.index)
    }

    pub fn apply(&mut self, file: &Arc<DataFile>, step: &Step) -> Result<(), Gap> {
        match step {
            Step::Entry(place) if self.is_purged(place.index) => {}
            Step::Entry(place) => {
                // Recovery may start among entries that a later step cuts, so an empty log takes any index.
                if self.list.is_empty() {
                    self.first = place.index;
                } else if place.index != self.indexes().end {
                    return Err(Gap);
                }
                let (offset, head_length, length) = (place.offset, place.head_length, place.length);
                self.list.push_back(Position { file: file.clone(), offset, head_length, length });
            }
            Step::Cut(from) => self.list.truncate(from.saturating_sub(self.first) as usize),
            Step::Purge(point) if self.is_purged(point.index) => {}
            Step::Purge(point) => {
                let count = (point.index + 1).saturating_sub(self.first).min(self.list.len() as u64);
                self.list.drain(..count as usize);
                self.first += count;
                self.purged = Some(point.clone().into());
            }
        }
        Ok(())
    }
}
