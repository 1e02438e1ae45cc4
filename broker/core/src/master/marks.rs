//! Keeps the redelivered flag honest across failover, without logging each delivery.
//!
//! The master logs how far a queue may be delivered, and dispatch never passes that mark. The next master flags
//! everything up to it. Marks are raised ahead of need, by about as much as the consumers prefetch, and they ride
//! along with new messages while the consumers keep up. A master that hands over lowers them to what is really out.

use ferrymq_proto::record::record::Kind;

use super::queue::Queue;
use super::stock::View;
use super::{Master, Waiter};
use crate::Sequence;
use crate::entry::{Marks, Position, QueueId};

const LOOKAHEAD_MIN: u64 = 32;
const LOOKAHEAD_MAX: u64 = 1024;

#[derive(Default)]
pub(super) struct Lookahead {
    /// The marks once everything pending is committed.
    written: Marks,
    /// Delivering past this raises the mark again.
    renew_after: Marks,
    /// The committed marks are about to fall, so nothing may be delivered on their strength.
    is_falling: bool,
}

impl Lookahead {
    /// Whether the marks have been raised since they were last lowered, and that lowering is committed.
    fn can_fall(&self) -> bool {
        self.renew_after != Marks::default() && !self.is_falling
    }
}

impl Queue {
    /// Whether a durable entry that is being added will be delivered so soon that it should carry a mark.
    pub fn marks_on_arrival(&mut self, position: Position) -> bool {
        let soon = self.stock.total.messages < self.window;
        if soon {
            self.lookahead.written.raise(position);
            self.lookahead.renew_after.raise(position);
        }
        soon
    }
}

impl Master {
    /// Whether the entry may be delivered now. If not, the queue wakes when it may.
    pub(super) fn clear_for_delivery(&mut self, id: QueueId, position: Position) -> bool {
        let (Some(queue), Some(stored)) = (self.queues.get_mut(&id), self.durable.queue(id)) else {
            return true;
        };
        if queue.stock.transient.get(position).is_some() {
            return true;
        }
        if queue.lookahead.is_falling {
            queue.awaits_mark = true;
            return false;
        }
        let mut raised = false;
        if !queue.lookahead.renew_after.covers(position) {
            let distance = queue.window.clamp(LOOKAHEAD_MIN, LOOKAHEAD_MAX) as usize;
            let end = stored
                .backlog
                .last_until(Position::end_of(position.rank()))
                .map_or(position, |last| last.position);
            let ahead =
                |steps| stored.backlog.nth_from(position, steps).map_or(end, |entry| entry.position.min(end));
            queue.lookahead.renew_after.raise(ahead(distance / 2));
            let mark = ahead(distance);
            if !queue.lookahead.written.covers(mark) {
                queue.lookahead.written.raise(mark);
                self.journal.write(Kind::Mark(mark.in_queue(id)));
                self.journal.seal();
                raised = true;
            }
        }
        let cleared = stored.marks.covers(position);
        queue.awaits_mark = !cleared;
        if raised || !cleared {
            self.urgently(Waiter::Marked(id));
        }
        cleared
    }

    /// With nothing out and nobody to deliver to, each entry's count of failures tells the whole truth. A later
    /// consumer starts only once this is committed, so it cannot slip through under the old marks.
    pub(super) fn clear_marks_if_unattended(&mut self, id: QueueId) {
        let Some(queue) = self.queues.get_mut(&id) else { return };
        if queue.classes.is_empty()
            && queue.stock.held.messages == 0
            && queue.lookahead.written != Marks::default()
        {
            queue.lookahead = Lookahead { is_falling: queue.lookahead.is_falling, ..Lookahead::default() };
            self.journal.write(Kind::ClearMarks(id.0));
        }
    }

    /// Leaves the next master to flag only what is out now. Whatever has come back carries its own flag or count.
    pub(super) fn lower_marks(&mut self) {
        let raised = self.queues.iter().filter(|(_, queue)| queue.lookahead.can_fall());
        let mut ids: Vec<_> = raised.map(|(&id, _)| id).collect();
        ids.sort_unstable();
        for id in ids {
            self.lower_marks_of(id);
        }
    }

    fn lower_marks_of(&mut self, id: QueueId) {
        let Some(queue) = self.queues.get_mut(&id) else { return };
        let view = queue.stock.view(self.durable.queue(id));
        let is_out =
            |&position: &Position| view.is_durable(position) && queue.lookahead.written.covers(position);
        let mut out: Vec<_> = queue.stock.held_positions().filter(is_out).collect();
        out.sort_unstable();

        // One mark stands for the run at the front of each rank. What lies behind a ready entry is flagged singly.
        let mut marks = Marks::default();
        let mut scattered = Vec::new();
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
        queue.lookahead = Lookahead { written: marks, renew_after: Marks::default(), is_falling: true };
        for position in scattered {
            self.flag(id, position);
            self.journal.seal();
        }
        self.journal.write(Kind::ClearMarks(id.0));
        for mark in marks.positions() {
            self.journal.write(Kind::Mark(mark.in_queue(id)));
        }
        self.journal.seal();
        self.eventually(Waiter::MarksLowered(id));
    }

    pub(super) fn marks_lowered(&mut self, id: QueueId) {
        self.with_queue(id, |queue| queue.lookahead.is_falling = false);
        self.wake(id);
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
