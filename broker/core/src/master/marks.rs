//! Keeps the redelivered flag honest across failover, without logging each delivery.
//!
//! The master logs how far a queue may be delivered, and dispatch never passes that mark. The next master flags
//! everything up to it. Marks are raised ahead of need, by about as much as the consumers prefetch, and they ride
//! along with new messages while the consumers keep up.

use ferrymq_proto::record::record::Kind;

use super::queue::Queue;
use super::{Master, Waiter};
use crate::entry::{Marks, Position, QueueId};

const LOOKAHEAD_MIN: u64 = 32;
const LOOKAHEAD_MAX: u64 = 1024;

#[derive(Default)]
pub(super) struct Lookahead {
    /// The marks once everything pending is committed.
    written: Marks,
    /// Delivering past this raises the mark again.
    renew_after: Marks,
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
            queue.lookahead = Lookahead::default();
            self.journal.write(Kind::ClearMarks(id.0));
        }
    }
}
