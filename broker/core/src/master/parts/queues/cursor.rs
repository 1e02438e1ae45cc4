//! Walks a queue in order, visiting each entry once, and once more each time it comes back.

use std::collections::BTreeSet;

use super::contents::{Claim, View};
use crate::Sequence;
use crate::entry::{Entry, Marks, Position};

/// With more than this to revisit, starting over is as quick and takes no memory.
const REVISITS_MAX: usize = 65_536;

#[derive(Default)]
pub struct Cursor {
    passed: Marks,
    revisit: BTreeSet<Position>,
    /// A browser's cursor shows held entries too, and ends here.
    browse_until: Option<Sequence>,
}

impl Cursor {
    pub fn browsing(until: Sequence) -> Self {
        Self { browse_until: Some(until), ..Self::default() }
    }

    pub fn restart(&mut self) {
        *self = Self { browse_until: self.browse_until, ..Self::default() };
    }

    /// The entry at `position`, if this cursor would stop at it.
    pub fn eligible(&self, view: View, position: Position) -> Option<Entry> {
        view.get(position).filter(|_| !self.skips(view, position))
    }

    fn skips(&self, view: View, position: Position) -> bool {
        view.claim(position).is_some_and(|claim| claim == Claim::Leaving || self.browse_until.is_none())
    }

    /// The next entry in dispatch order. It stays next until it is passed or claimed.
    pub fn peek(&mut self, view: View) -> Option<Entry> {
        view.contents.last.ranks().find_map(|rank| self.peek_rank(view, rank))
    }

    /// The next entry by age, whatever its priority.
    pub fn peek_oldest(&mut self, view: View) -> Option<Entry> {
        view.contents.last.ranks().filter_map(|rank| self.peek_rank(view, rank)).min_by_key(Entry::sequence)
    }

    /// A new cursor that need not walk past all that is held, as this one has. This one must have passed nothing ready.
    pub fn at_first_ready(&mut self, view: View) -> Self {
        let mut passed = Marks::default();
        for rank in view.contents.last.ranks() {
            let before_first = self.peek_rank(view, rank).map(|first| Sequence(first.sequence().0 - 1));
            passed.raise(Position::new(rank, before_first.unwrap_or(self.passed[rank])));
        }
        Self { passed, ..Self::default() }
    }

    fn peek_rank(&mut self, view: View, rank: usize) -> Option<Entry> {
        let end =
            view.contents.last[rank].min(view.horizon()).min(self.browse_until.unwrap_or(Sequence(u64::MAX)));
        while let Some(&position) =
            self.revisit.range(Position::new(rank, Sequence(0))..=Position::end_of(rank)).next()
        {
            match self.eligible(view, position) {
                Some(entry) => return Some(entry),
                None => self.revisit.remove(&position),
            };
        }
        while self.passed[rank] < end {
            let next = view.first_from(Position::new(rank, Sequence(self.passed[rank].0 + 1)));
            match next.filter(|entry| entry.position <= Position::new(rank, end)) {
                Some(entry) if self.skips(view, entry.position) => self.passed.raise(entry.position),
                Some(entry) => return Some(entry),
                None => self.passed.raise(Position::new(rank, end)),
            }
        }
        None
    }

    pub fn pass(&mut self, position: Position) {
        self.revisit.remove(&position);
        self.passed.raise(position);
    }

    /// Whether the cursor has passed all of a rank, given the rank's last entry.
    pub fn has_passed(&self, rank: usize, last: Sequence) -> bool {
        self.passed[rank] >= last
    }

    pub fn has_visited(&self, position: Position) -> bool {
        self.passed.covers(position) && !self.revisit.contains(&position)
    }

    /// The entry is ready again.
    pub fn returned(&mut self, position: Position) {
        if self.revisit.len() == REVISITS_MAX {
            self.restart();
        } else if self.passed.covers(position) {
            self.revisit.insert(position);
        }
    }
}
