//! Empties queues for clients, in slices between other work.

use super::epoch::{Answer, Epoch, SLICE, Unit};
use super::parts::Parts;
use super::parts::queues::{Cursor, Queue};
use super::rules::removal;
use crate::Sequence;
use crate::command::{ConnectionId, Reply, Request};
use crate::entry::QueueId;
use crate::topology::QueueSummary;

#[derive(Default)]
pub struct Purges(Vec<Purge>);

struct Purge {
    from: ConnectionId,
    request: Request,
    queue: QueueId,
    /// Messages from this one on came after the command.
    end: Sequence,
    cursor: Cursor,
    removed: u64,
}

impl Purges {
    /// The command is answered when the purge has ended.
    pub fn start(&mut self, epoch: &Epoch, from: ConnectionId, request: Request, queue: QueueId) -> Answer {
        let end = epoch.next_sequence();
        self.0.push(Purge { from, request, queue, end, cursor: Cursor::default(), removed: 0 });
        Answer::Later
    }

    pub fn can_run(&self, epoch: &Epoch) -> bool {
        !self.0.is_empty() && !epoch.is_congested()
    }

    pub fn run(&mut self, epoch: &mut Epoch, parts: &mut Parts) {
        if !self.can_run(epoch) {
            return;
        }
        self.0.retain_mut(|purge| {
            if parts.queues.get(purge.queue).is_some_and(Queue::is_taking_back) {
                return true;
            }
            let has_more = (0..SLICE).all(|_| purge.remove_one(&mut epoch.unit(), parts));
            if !has_more {
                let summary = QueueSummary { messages: purge.removed, ..QueueSummary::default() };
                epoch.unit().answer(purge.from, purge.request, Ok(Answer::Durably(Reply::Queue(summary))));
            }
            has_more
        });
    }
}

impl Purge {
    fn remove_one(&mut self, unit: &mut Unit, parts: &mut Parts) -> bool {
        let next = parts.queues.view(unit, self.queue).and_then(|view| self.cursor.peek_oldest(view));
        let Some(entry) = next.filter(|entry| entry.sequence() < self.end) else { return false };
        removal::remove(unit, parts, self.queue, entry);
        self.removed += 1;
        true
    }
}
