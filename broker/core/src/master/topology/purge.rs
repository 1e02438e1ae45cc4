//! Empties a queue in slices, between other work.

use crate::command::{ConnectionId, Reply};
use crate::entry::QueueId;
use crate::master::cursor::Cursor;
use crate::master::dispatch::SLICE;
use crate::master::{Answer, Master};
use crate::topology::QueueSummary;
use crate::{Refusal, Request, Sequence};

pub(super) struct Purge {
    from: ConnectionId,
    request: Request,
    queue: QueueId,
    /// Messages from this one on came after the command.
    end: Sequence,
    cursor: Cursor,
    removed: u64,
}

impl Master {
    pub(super) fn purge(
        &mut self,
        from: ConnectionId,
        request: Request,
        name: &str,
    ) -> Result<Answer, Refusal> {
        let (queue, end) = (self.existing_queue(from, name)?, self.next_sequence);
        self.topology.purges.push(Purge { from, request, queue, end, cursor: Cursor::default(), removed: 0 });
        Ok(Answer::Later)
    }

    pub(in crate::master) fn can_purge(&self) -> bool {
        !self.topology.purges.is_empty() && !self.journal.is_congested()
    }

    pub(in crate::master) fn run_purges(&mut self) {
        if !self.can_purge() {
            return;
        }
        for mut purge in std::mem::take(&mut self.topology.purges) {
            if (0..SLICE).all(|_| self.purge_one(&mut purge)) {
                self.topology.purges.push(purge);
            } else {
                let summary = QueueSummary { messages: purge.removed, ..QueueSummary::default() };
                self.answer(purge.from, purge.request, Ok(Answer::Durably(Reply::Queue(summary))));
            }
        }
    }

    fn purge_one(&mut self, purge: &mut Purge) -> bool {
        let view =
            self.queues.get(&purge.queue).map(|queue| queue.stock.view(self.durable.queue(purge.queue)));
        let next = view.and_then(|view| purge.cursor.peek_oldest(view));
        let Some(entry) = next.filter(|entry| entry.sequence() < purge.end) else { return false };
        self.remove(purge.queue, entry);
        self.journal.seal();
        purge.removed += 1;
        true
    }
}
