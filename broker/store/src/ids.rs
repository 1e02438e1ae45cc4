//! The ids of the bodies that a backup or a surveyed directory really holds.

use std::ops::Range;

#[derive(Default)]
pub struct BodyIds(Vec<u64>);

impl BodyIds {
    pub(crate) fn new(mut ids: Vec<u64>) -> Self {
        ids.sort_unstable();
        ids.dedup();
        Self(ids)
    }

    /// Whether every id of the range is held.
    pub fn covers(&self, range: Range<u64>) -> bool {
        let below = |end| self.0.partition_point(|&id| id < end) as u64;
        below(range.end) - below(range.start) == range.end - range.start
    }
}
