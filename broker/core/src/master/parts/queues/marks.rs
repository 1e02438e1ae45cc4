//! Keeps the redelivered flag honest across failover, without logging each delivery.
//!
//! The master logs how far a queue may be delivered, and dispatch never passes that mark. The next master flags
//! everything up to it. Marks are raised ahead of need, by about as much as the consumers prefetch, and they ride
//! along with new messages while the consumers keep up. A master that hands over lowers them to what is really out.

use ferrymq_proto::record::record::Kind;

use super::contents::View;
use crate::Sequence;
use crate::entry::{Marks, Position, QueueId};
use crate::master::epoch::{Unit, Waiter};

const LOOKAHEAD_MIN: u64 = 32;
const LOOKAHEAD_MAX: u64 = 1024;

#[derive(Default)]
pub struct Lookahead {
    /// The marks once everything pending is committed.
    written: Marks,
    /// Delivering past this raises the mark again.
    renew_after: Marks,
    /// Dispatch has stopped at a mark that is not durable yet.
    awaited: bool,
    /// The committed marks are about to fall, so nothing may be delivered on their strength.
    is_falling: bool,
}

impl Lookahead {
    pub fn is_awaited(&self) -> bool {
        self.awaited
    }

    /// Dispatch starts on the queue afresh.
    pub fn stop_waiting(&mut self) {
        self.awaited = false;
    }

    /// The record that adds the entry at `position` carries a mark.
    pub fn ride_along(&mut self, position: Position) {
        self.written.raise(position);
        self.renew_after.raise(position);
    }

    /// Whether the durable entry may be delivered now. If not, the queue wakes when it may.
    /// `window` is how much the queue's consumers prefetch together.
    pub fn clear_for_delivery(
        &mut self,
        unit: &mut Unit,
        id: QueueId,
        position: Position,
        window: u64,
    ) -> bool {
        let Some(stored) = unit.durable().queue(id) else { return true };
        if self.is_falling {
            self.awaited = true;
            return false;
        }
        let cleared = stored.marks.covers(position);
        let mut raised = None;
        if !self.renew_after.covers(position) {
            let distance = window.clamp(LOOKAHEAD_MIN, LOOKAHEAD_MAX) as usize;
            let last = stored.backlog.last_until(Position::end_of(position.rank()));
            let end = last.map_or(position, |last| last.position);
            let ahead =
                |steps| stored.backlog.nth_from(position, steps).map_or(end, |entry| entry.position.min(end));
            self.renew_after.raise(ahead(distance / 2));
            raised = Some(ahead(distance)).filter(|&mark| !self.written.covers(mark));
        }
        if let Some(mark) = raised {
            self.written.raise(mark);
            unit.write(Kind::Mark(mark.in_queue(id)));
        }
        self.awaited = !cleared;
        if raised.is_some() || !cleared {
            unit.urgently(Waiter::Marked(id));
        }
        cleared
    }

    /// For a queue with nothing out and nobody to deliver to, whose entries then tell the whole truth themselves. A
    /// later consumer starts only once this is committed, so it cannot slip through under the old marks.
    pub fn clear(&mut self, unit: &mut Unit, id: QueueId) {
        if !self.written.is_empty() {
            *self = Self { is_falling: self.is_falling, ..Self::default() };
            unit.write(Kind::ClearMarks(id.0));
        }
    }

    /// Whether the marks have been raised since they were last lowered, and that lowering is committed.
    pub fn can_fall(&self) -> bool {
        !self.renew_after.is_empty() && !self.is_falling
    }

    /// The marks that stand for what is out at the front of each rank, and the entries that are out behind a ready one.
    /// Those must be flagged singly before the marks fall.
    pub fn lowest(&self, view: View) -> (Marks, Vec<Position>) {
        let is_out = |&position: &Position| view.is_durable(position) && self.written.covers(position);
        let mut out = Vec::from_iter(view.contents.held_positions().filter(is_out));
        out.sort_unstable();
        let (mut marks, mut scattered) = (Marks::default(), Vec::new());
        for rank in out.chunk_by(|one, next| one.rank() == next.rank()) {
            let first_ready = first_ready(view, rank[0].rank());
            for &position in rank {
                if first_ready.is_none_or(|ready| position < ready) {
                    marks.raise(position);
                } else {
                    scattered.push(position);
                }
            }
        }
        (marks, scattered)
    }

    pub fn lower(&mut self, unit: &mut Unit, id: QueueId, marks: Marks) {
        *self = Self { written: marks.clone(), is_falling: true, ..Self::default() };
        unit.write(Kind::ClearMarks(id.0));
        for mark in marks.positions() {
            unit.write(Kind::Mark(mark.in_queue(id)));
        }
        unit.eventually(Waiter::MarksLowered(id));
    }

    pub fn lowered(&mut self) {
        self.is_falling = false;
    }
}

/// The first durable entry that nobody holds, in this rank or a later one.
fn first_ready(view: View, rank: usize) -> Option<Position> {
    let backlog = &view.stored?.backlog;
    let mut position = backlog.first_from(Position::new(rank, Sequence(0)))?.position;
    while view.claim(position).is_some() {
        position = backlog.first_from(Position(position.0 + 1))?.position;
    }
    Some(position)
}
