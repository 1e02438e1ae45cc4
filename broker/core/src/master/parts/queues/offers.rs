//! What dispatch needs of queues: which are awake, and how far each may be delivered.

use super::{Cursor, Kind, Queues};
use crate::Sequence;
use crate::command::{ConsumerId, Delivery};
use crate::entry::{Entry, Position, QueueId};
use crate::master::epoch::{Epoch, Unit};
use crate::master::key::ConsumerKey;
use crate::message::Locator;

impl Queues {
    pub fn wake(&mut self, id: QueueId) {
        let Some(queue) = self.all.get_mut(&id).filter(|queue| !queue.awake) else { return };
        queue.awake = true;
        // A client must hear of a temporary destination before it gets a message that names it.
        if queue.destination.is_advisory() { self.awake.push_front(id) } else { self.awake.push_back(id) }
    }

    /// Has dispatch serve the consumer from the queues that wait for it.
    pub fn ask_for_turns(&mut self, consumer: ConsumerKey) {
        self.askers.push(consumer);
    }

    pub fn take_askers(&mut self) -> Vec<ConsumerKey> {
        std::mem::take(&mut self.askers)
    }

    pub fn has_work(&self) -> bool {
        !(self.awake.is_empty() && self.askers.is_empty() && self.abandoned.is_empty())
    }

    /// Nothing is delivered from the queue until as many calls of [`Self::taken_back`], so that nothing overtakes the
    /// messages that are coming back.
    pub fn begin_taking_back(&mut self, id: QueueId) {
        if let Some(queue) = self.all.get_mut(&id) {
            queue.returns += 1;
        }
    }

    pub fn taken_back(&mut self, id: QueueId) {
        if let Some(queue) = self.all.get_mut(&id) {
            queue.returns -= 1;
        }
        self.wake(id);
    }

    pub fn awake_count(&self) -> usize {
        self.awake.len()
    }

    /// The next queue to dispatch. It may have been deleted since it woke.
    pub fn next_awake(&mut self) -> Option<QueueId> {
        let id = self.awake.pop_front()?;
        if let Some(queue) = self.all.get_mut(&id) {
            queue.awake = false;
            queue.lookahead.stop_waiting();
        }
        Some(id)
    }

    /// For a new selection.
    pub fn cursor_at_first_ready(&mut self, epoch: &Epoch, id: QueueId) -> Cursor {
        let Some(queue) = self.all.get_mut(&id) else { return Cursor::default() };
        queue.sweeper.at_first_ready(queue.contents.view(epoch.durable().queue(id)))
    }

    /// The entry as any recipient is told of it.
    pub fn describe(&self, epoch: &Epoch, id: QueueId, entry: &Entry) -> Option<Delivery<Locator>> {
        let queue = self.get(id)?;
        Some(Delivery {
            consumer: ConsumerId(0),
            sequence: entry.sequence(),
            message: entry.locator(),
            queue: queue.own_name().cloned(),
            redeliveries: queue.contents.view(epoch.durable().queue(id)).redeliveries(entry),
            failures: entry.failures.into(),
            starts_group: false,
            transfer: None,
            ticket: None,
        })
    }

    /// Whether a durable mark covers the entry, or it needs none. If not, the queue wakes when one does.
    pub fn clear_for_delivery(
        &mut self,
        unit: &mut Unit,
        id: QueueId,
        position: Position,
        window: u64,
    ) -> bool {
        let Some(queue) = self.all.get_mut(&id) else { return false };
        queue.contents.transient.get(position).is_some()
            || queue.lookahead.clear_for_delivery(unit, id, position, window)
    }

    /// The queue has no consumers left.
    pub fn clear_marks(&mut self, unit: &mut Unit, id: QueueId) {
        if let Some(queue) = self.all.get_mut(&id).filter(|queue| queue.contents.held.messages == 0) {
            queue.lookahead.clear(unit, id);
        }
    }

    /// Leaves the next master to flag only what is out now. Whatever has come back carries its own flag or count.
    pub fn lower_marks(&mut self, epoch: &mut Epoch) {
        let mut ids =
            Vec::from_iter(self.iter().filter(|(_, queue)| queue.lookahead.can_fall()).map(|(id, _)| id));
        ids.sort_unstable();
        for id in ids {
            let queue = &self[id];
            let (marks, scattered) = queue.lookahead.lowest(queue.contents.view(epoch.durable().queue(id)));
            for position in scattered {
                self.flag(&mut epoch.unit(), id, position);
            }
            if let Some(queue) = self.all.get_mut(&id) {
                queue.lookahead.lower(&mut epoch.unit(), id, marks);
            }
        }
    }

    pub fn marks_lowered(&mut self, id: QueueId) {
        if let Some(queue) = self.all.get_mut(&id) {
            queue.lookahead.lowered();
        }
        self.wake(id);
    }

    /// Dispatch has done what it could, so what is ready has had its first offer.
    pub fn end_offers(&mut self, epoch: &Epoch, id: QueueId) {
        let Some(queue) = self.all.get_mut(&id).filter(|queue| !queue.lookahead.is_awaited()) else { return };
        if queue.contents.ready().messages > 0 && queue.may_shed() {
            self.lagging.insert(id);
        }
        if let Kind::Declared(declaration) = &mut queue.kind {
            let hidden_from = Sequence(queue.contents.view(None).horizon().0.saturating_add(1));
            declaration.offered_below = epoch.next_sequence().min(hidden_from);
        }
    }
}
