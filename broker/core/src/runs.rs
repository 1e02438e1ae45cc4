//! A set of numbers that mostly follow one another.

use std::collections::VecDeque;

/// Sorted runs that are apart from each other, both ends included.
#[derive(Clone, Debug, Default)]
pub struct Runs(VecDeque<(u64, u64)>);

impl Runs {
    pub(crate) fn len(&self) -> usize {
        self.0.len()
    }

    pub fn iter(&self) -> impl Iterator<Item = (u64, u64)> {
        self.0.iter().copied()
    }

    pub fn contains(&self, number: u64) -> bool {
        self.covers(number, number)
    }

    /// Whether it has every number from `first` to `last`.
    pub fn covers(&self, first: u64, last: u64) -> bool {
        self.0.get(self.0.partition_point(|&(_, end)| end < last)).is_some_and(|&(start, _)| start <= first)
    }

    pub fn add(&mut self, mut first: u64, mut last: u64) {
        let from = self.0.partition_point(|&(_, end)| end.saturating_add(1) < first);
        let to = self.0.partition_point(|&(start, _)| start <= last.saturating_add(1));
        for (start, end) in self.0.drain(from..to) {
            (first, last) = (first.min(start), last.max(end));
        }
        // Most sets have one run for their whole life.
        if self.0.capacity() == 0 {
            self.0.reserve_exact(1);
        }
        self.0.insert(from, (first, last));
    }

    pub fn keep_highest(&mut self, runs: usize) {
        self.0.drain(..self.0.len().saturating_sub(runs));
    }
}
