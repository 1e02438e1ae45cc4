//! The consumers of one queue that have the same selector, and their common search for the next message.
//!
//! A selector sees the whole queue, and each entry once. A selection that has caught up tests new messages as they
//! come, while their heads are at hand. Otherwise it has slices of the backlog read and tested by a [`Job`].

use std::collections::{BTreeSet, VecDeque};

use crate::Sequence;
use crate::entry::{Entry, Position, QueueId};
use crate::job::Job;
use crate::master::key::ConsumerKey;
use crate::master::parts::network::window::Addressee;
use crate::master::parts::queues::{Cursor, View};
use crate::message::Head;
use crate::selector::Selector;

const SCAN_ENTRIES: usize = 1024;
const SCAN_BYTES: u64 = 8 << 20;
const MATCHES_MAX: usize = 4096;

#[derive(Clone, Copy, Debug)]
pub struct Member {
    pub key: ConsumerKey,
    pub priority: i8,
    /// When its consumer was attached to the queue.
    pub joined: u64,
    /// When it joined or was last served, in the queue's count of both.
    pub turn: u64,
}

pub struct Selection {
    pub id: Sequence,
    pub selector: Option<Selector>,
    /// Set where the members stand for another broker's consumers.
    pub bound_for: Option<Addressee>,
    /// By priority, then by who has waited longest.
    pub members: VecDeque<Member>,
    /// With a selector, it runs over what has not been tested.
    cursor: Cursor,
    matches: BTreeSet<Position>,
    /// The entries that a job is testing.
    under_test: Vec<Position>,
}

pub enum Next {
    Entry(Entry),
    /// Ask again when this job is back.
    Scan(Job),
    /// A job or a commit is under way.
    Wait,
    Nothing,
}

impl Selection {
    pub fn new(
        id: Sequence,
        selector: Option<Selector>,
        bound_for: Option<Addressee>,
        cursor: Cursor,
    ) -> Self {
        Self {
            id,
            selector,
            bound_for,
            members: VecDeque::new(),
            cursor,
            matches: BTreeSet::new(),
            under_test: Vec::new(),
        }
    }

    /// Puts the member behind all others of its priority.
    pub fn join(&mut self, member: Member) {
        self.members.insert(self.members.partition_point(|other| other.priority >= member.priority), member);
    }

    pub fn has_member(&self, key: ConsumerKey) -> bool {
        self.members.iter().any(|member| member.key == key)
    }

    pub fn is_scanning(&self) -> bool {
        !self.under_test.is_empty()
    }

    pub fn peek(&mut self, queue: QueueId, view: View) -> Next {
        if self.is_scanning() {
            return Next::Wait;
        }
        let untested = self.cursor.peek(view);
        let Some(selector) = self.selector.clone() else {
            return untested.map_or(Next::Nothing, Next::Entry);
        };
        while let Some(&position) = self.matches.first() {
            if untested.is_some_and(|untested| untested.position < position) {
                break;
            }
            if position.sequence() > view.horizon() {
                return Next::Wait;
            }
            match self.cursor.eligible(view, position) {
                Some(entry) => return Next::Entry(entry),
                None => self.matches.pop_first(),
            };
        }
        if untested.is_none() {
            return Next::Nothing;
        }
        let (mut slice, mut bytes) = (Vec::new(), 0);
        while let Some(entry) =
            self.cursor.peek(view).filter(|_| slice.len() < SCAN_ENTRIES && bytes < SCAN_BYTES)
        {
            self.cursor.pass(entry.position);
            bytes += u64::from(entry.size);
            slice.push((entry, view.redeliveries(&entry)));
        }
        self.under_test = slice.iter().map(|(entry, _)| entry.position).collect();
        Next::Scan(Job::scan(queue, self.id, selector, &slice))
    }

    pub fn scanned(&mut self, matches: Vec<Position>) {
        self.under_test = Vec::new();
        self.matches.extend(matches);
    }

    /// Whether the selector has been tried on the entry, and does not want it.
    pub fn has_refused(&self, position: Position) -> bool {
        self.selector.is_some()
            && self.under_test.binary_search(&position).is_err()
            && !self.matches.contains(&position)
            && self.cursor.has_visited(position)
    }

    /// Moves on from the entry that [`Self::peek`] gave.
    pub fn pass(&mut self, position: Position) {
        if self.selector.is_some() {
            self.matches.remove(&position);
        } else {
            self.cursor.pass(position);
        }
    }

    /// An entry is being added, after `previous` in its rank.
    pub fn adding(&mut self, position: Position, previous: Sequence, head: &Head) {
        let Some(selector) = &self.selector else { return };
        if self.cursor.has_passed(position.rank(), previous) && self.matches.len() < MATCHES_MAX {
            self.cursor.pass(position);
            if selector.matches(head, 0) {
                self.matches.insert(position);
            }
        }
    }

    pub fn returned(&mut self, position: Position) {
        self.matches.remove(&position);
        self.cursor.returned(position);
    }

    pub fn restart(&mut self) {
        self.matches.clear();
        self.cursor.restart();
    }
}
