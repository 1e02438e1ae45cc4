//! Offering a queue's ready messages to its consumers, and handing them over.

use super::flow::NUDGE_PAUSE_MIN;
use super::selection::{Next, Selection};
use super::{Consumers, Handover, Offer};
use crate::Sequence;
use crate::command::{Delivery, Event};
use crate::entry::{Position, QueueId};
use crate::job::Scan;
use crate::master::epoch::{Epoch, SLICE, Timer, Unit};
use crate::master::key::ConsumerKey;
use crate::master::parts::network::transfers::Transfers;
use crate::master::parts::queues::{Count, Queues};
use crate::message::Head;

impl Consumers {
    /// An entry is being added to the queue, after `previous` in its rank.
    pub fn adding(&mut self, queue: QueueId, position: Position, previous: Sequence, head: &Head) {
        if let Some(audience) = self.audiences.get_mut(&queue) {
            audience.adding(position, previous, head);
        }
    }

    /// Puts a held entry back in its old place.
    pub fn make_ready(&mut self, epoch: &Epoch, queues: &mut Queues, id: QueueId, position: Position) {
        if queues.unhold(epoch, id, position)
            && let Some(audience) = self.audiences.get_mut(&id)
        {
            audience.returned(position);
        }
    }

    pub fn scanned(&mut self, queues: &mut Queues, scan: Scan) {
        let audience = self.audiences.get_mut(&scan.queue).into_iter();
        let mut selections = audience.flat_map(|it| it.selections.iter_mut().chain(&mut it.browsers));
        if let Some(selection) = selections.find(|selection| selection.id == scan.selection) {
            selection.scanned(scan.matches);
        }
        queues.wake(scan.queue);
    }

    /// Has the queue's proxies look again at what they have passed over.
    pub fn restart_proxies(&mut self, queues: &mut Queues, id: QueueId) {
        let selections = self.audiences.get_mut(&id).into_iter().flat_map(|it| &mut it.selections);
        selections.filter(|selection| selection.bound_for.is_some()).for_each(Selection::restart);
        queues.wake(id);
    }

    /// The next message of the queue that a consumer with room asks for. It stays next until it is accepted, declined
    /// or left to its group's owner, or has left the queue.
    pub fn next_offer(
        &mut self,
        unit: &mut Unit,
        queues: &mut Queues,
        transfers: &Transfers,
        id: QueueId,
    ) -> Option<Offer> {
        let audience = self.audiences.get_mut(&id)?;
        if let Some(outgoing) = audience.outgoing().and_then(|key| self.all.get_mut(&key))
            && outgoing.credit.unsettled.holds_from(id)
        {
            if !outgoing.credit.is_handing_over {
                outgoing.credit.change(queues, |window| window.is_handing_over = true);
            }
            return None;
        }
        let view = queues
            .get(id)
            .filter(|queue| !queue.paused && !queue.is_taking_back())?
            .contents
            .view(unit.durable().queue(id));
        let mut scans = Vec::new();
        let offer = audience.next_offer(id, view, |key| self.all[&key].has_room(id, transfers), &mut scans);
        for scan in scans {
            unit.start_job(scan);
        }
        offer
    }

    /// The queue has been dispatched. If it has messages left, it waits for those of its wide consumers that have no room.
    pub fn give_turns(&mut self, queues: &Queues, id: QueueId) {
        let has_messages = queues.get(id).is_some_and(|queue| queue.contents.ready().messages > 0);
        for key in self.audiences.get(&id).iter().filter(|_| has_messages).flat_map(|it| &it.wide) {
            if let Some(consumer) = self.all.get_mut(key) {
                consumer.credit.give_turn(id);
            }
        }
    }

    /// The next queue that has been waiting for this wide consumer, if that has room.
    pub fn next_turn(&mut self, key: ConsumerKey) -> Option<QueueId> {
        self.all.get_mut(&key)?.credit.next_turn()
    }

    /// The consumers that the offer came from do not get its message.
    pub fn decline(&mut self, id: QueueId, offer: &Offer) {
        if let Some(audience) = self.audiences.get_mut(&id) {
            audience.decline(offer);
        }
    }

    /// For an offer without a recipient.
    pub fn leave_to_owner(&mut self, epoch: &Epoch, queues: &Queues, id: QueueId, offer: &Offer) {
        if let Some((audience, view)) = self.audiences.get_mut(&id).zip(queues.view(epoch, id)) {
            audience.leave_to_owner(offer, view);
        }
    }

    /// Holds the offer's message for its recipient. Returns whether that makes it the owner of the message's group.
    pub fn accept(
        &mut self,
        epoch: &Epoch,
        queues: &mut Queues,
        id: QueueId,
        offer: &Offer,
        recipient: ConsumerKey,
    ) -> bool {
        queues.hold(id, &offer.entry);
        queues.count(id, Count::Delivered, epoch.now());
        let asked = self.audiences.get_mut(&id).zip(queues.view(epoch, id));
        asked.is_some_and(|(audience, view)| audience.accept(offer, recipient, view))
    }

    /// Sends a message of the queue `id` to a client's consumer, which holds it from now on.
    pub fn deliver(
        &mut self,
        unit: &mut Unit,
        queues: &mut Queues,
        key: ConsumerKey,
        id: QueueId,
        handover: Handover,
    ) {
        let Handover { entry, starts_group, ticket } = handover;
        let Some(delivery) = queues.describe(unit, id, &entry) else { return };
        unit.tell(key.0, Event::Delivery(Delivery { consumer: key.1, starts_group, ticket, ..delivery }));
        if let Some(consumer) = self.all.get_mut(&key)
            && consumer.is_capped()
            && !std::mem::replace(&mut consumer.nudging, true)
        {
            unit.set_timer(unit.now() + NUDGE_PAUSE_MIN, Timer::Nudge(key, NUDGE_PAUSE_MIN));
        }
        self.change(queues, key, |window| {
            window.unsettled.push(id, entry.position);
            unit.cancel_timer(window.pull.take(), Timer::EndPull(key));
        });
    }

    /// Shows each of the queue's browsers a slice of it.
    pub fn serve_browsers(&mut self, unit: &mut Unit, queues: &mut Queues, id: QueueId) {
        // Backwards, since a browser that is done is removed.
        for index in (0..self.audience(id).map_or(0, |audience| audience.browsers.len())).rev() {
            if (0..SLICE).all(|_| self.show_next(unit, queues, id, index)) {
                queues.wake(id);
            }
        }
    }

    /// Whether the browser may be ready for another.
    fn show_next(&mut self, unit: &mut Unit, queues: &mut Queues, id: QueueId, index: usize) -> bool {
        let Some((audience, view)) = self.audiences.get_mut(&id).zip(queues.view(unit, id)) else {
            return false;
        };
        let browser = &mut audience.browsers[index];
        let key = browser.members[0].key;
        let credit = &self.all[&key].credit;
        if !credit.active {
            return false;
        }
        match browser.peek(id, view) {
            Next::Entry(entry) if entry.is_expired(unit.now()) => {
                browser.pass(entry.position);
                return true;
            }
            Next::Entry(entry) if credit.has_room() => {
                browser.pass(entry.position);
                self.deliver(unit, queues, key, id, Handover { entry, starts_group: false, ticket: None });
                return true;
            }
            Next::Entry(_) | Next::Wait => {}
            Next::Scan(job) => unit.start_job(job),
            Next::Nothing => {
                self.leave_audience(queues, key, id, 0);
                self.drop_queue(unit, key, id);
            }
        }
        false
    }
}
