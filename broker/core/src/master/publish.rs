//! Stores a message's bytes once, and puts references to them in queues.

use ferrymq_proto::record::record::Kind;

use super::routing::Target;
use super::tally::Count;
use super::{Master, Waiter};
use crate::audit::Stamp;
use crate::entry::{Body, Entry, QueueId};
use crate::message::{Amendment, Envelope, Head, Home, Locator, PIECE_BYTES};
use crate::{DestinationKind, Effect};

impl Master {
    /// Gives the envelope numbers in the log, and writes nothing yet.
    pub(super) fn allocate_logged(&mut self, envelope: &Envelope) -> Body {
        let size = envelope.size() as u32;
        Body::logged(self.allocate(Locator::pieces(size)).0, size)
    }

    pub(super) fn write_piece(&mut self, body: Body, envelope: &Envelope, piece: usize) {
        let bytes =
            envelope.stored.slice(piece * PIECE_BYTES..envelope.size().min((piece + 1) * PIECE_BYTES));
        self.journal.write_body(crate::Sequence(body.id.0 + piece as u64), bytes);
    }

    /// Writes a piece of a body that will be published later, or never.
    pub(super) fn stage_piece(&mut self, body: Body, envelope: &Envelope, piece: usize) {
        self.write_piece(body, envelope, piece);
        self.journal.write(Kind::Stage(body.record()));
    }

    pub(super) fn unstage(&mut self, body: Body) {
        if body.home == Home::Log {
            self.journal.write(Kind::Unstage(body.id.0));
        }
    }

    /// Puts the envelope in the scratch store, with one reference to it.
    pub(super) fn keep(&mut self, envelope: &Envelope) -> Body {
        let body = Body { id: self.allocate(1), size: envelope.size() as u32, home: Home::Scratch };
        self.effects.push(Effect::Keep(body.id, envelope.stored.clone()));
        body
    }

    /// Gives up one reference to a scratch body. A logged body lives for as long as a checkpoint finds it named.
    pub(super) fn release(&mut self, body: Body) {
        match self.shared_scratch.get_mut(&body.id) {
            _ if body.home == Home::Log => {}
            None => self.effects.push(Effect::Release(body.id)),
            Some(1) => drop(self.shared_scratch.remove(&body.id)),
            Some(others) => *others -= 1,
        }
    }

    pub(super) fn release_entry(&mut self, entry: &Entry) {
        self.release(entry.body());
        if entry.body().home == Home::Scratch {
            self.effects.extend(entry.amendment().map(Effect::Release));
        }
    }

    pub(super) fn is_audited(&self, stamp: Stamp) -> bool {
        self.recent.contains(stamp) || self.durable.audit().contains(stamp)
    }

    pub(super) fn is_resend(&self, head: &Head, user: &str) -> bool {
        Stamp::all_of(head, user).any(|stamp| self.is_audited(stamp))
    }

    /// Remembers a send that is being stored: across failover too, if it is `durable`.
    pub(super) fn audit(&mut self, stamps: impl Iterator<Item = Stamp>, durable: bool) {
        stamps.for_each(|stamp| self.audit_stamp(stamp, durable));
    }

    pub(super) fn audit_stamp(&mut self, stamp: Stamp, durable: bool) {
        self.recent.add(&stamp.record());
        if let Some(count) = self.recent.excess(self.settings.limits.audit_ranges) {
            self.recent.forget(count);
        }
        if durable {
            self.journal.write(Kind::Audit(stamp.record()));
        }
    }

    /// Adds a copy of the entry to each target, taking over the caller's reference to the body. `head` is as amended.
    pub(super) fn publish(
        &mut self,
        head: &Head,
        entry: Entry,
        targets: Vec<Target>,
        amendment: Option<&Amendment>,
    ) {
        if head.destination.kind == DestinationKind::Topic
            && let Some(topic) = self.names.topics.get_mut(&head.destination)
        {
            topic.published += 1;
            topic.meter.tick(self.now);
        }
        let body = entry.body();
        match targets.len() {
            0 => self.release(body),
            copies @ 2.. if body.home == Home::Scratch => {
                self.shared_scratch.insert(body.id, copies - 1);
            }
            _ => {}
        }
        for Target { queue, renamed, ticket } in targets {
            let mut amendment = amendment.cloned();
            if renamed.is_some() {
                amendment.get_or_insert_default().destination = renamed;
            }
            self.enqueue(
                queue,
                ticket.map_or(entry, |ticket| entry.with_ticket(ticket)),
                amendment,
                Some(head),
            );
        }
    }

    /// The entry is durable if both its body and the queue are, unless it is to come at most once. Either way it is
    /// dispatched only once the records that this operation has written are committed.
    pub(super) fn enqueue(
        &mut self,
        id: QueueId,
        entry: Entry,
        amendment: Option<Amendment>,
        head: Option<&Head>,
    ) {
        let sequence = self.allocate(1);
        let queue = self.queues.get_mut(&id).expect("routing names only queues that exist");
        let entry = entry.placed(sequence, queue.policy.prioritized, amendment.is_some());
        let entry = queue.tailor(entry, head, self.now);
        let entry = queue.issue_ticket(entry);
        let home = entry.body().home;
        match amendment.map(Amendment::encode) {
            Some(bytes) if home == Home::Log => self.journal.write_body(sequence, bytes),
            Some(bytes) => self.effects.push(Effect::Keep(sequence, bytes)),
            None => {}
        }
        if queue.durable && home == Home::Log && !entry.is_at_most_once() {
            let marked = queue.marks_on_arrival(entry.position);
            self.journal.write(Kind::Enqueue(entry.record(id, marked)));
        } else {
            queue.stock.transient.insert(entry);
        }
        if let Some(head) = head {
            let previous = queue.stock.last[entry.position.rank()];
            queue.classes.iter_mut().for_each(|class| class.adding(entry.position, previous, head));
        }
        queue.stock.add(&entry);
        self.totals.count(queue, Count::Enqueued, self.now);
        queue.last_used = self.now;
        self.messages += 1;
        // News of a temporary destination must not fall behind a message that names it.
        let is_news = home == Home::Scratch && head.is_some_and(|head| head.notice.is_some());
        // A retained message may be copied, with no record, before its own is committed.
        let may_be_pending = home == Home::Log && !self.journal.is_settled();
        if (self.journal.in_unit() && !is_news) || may_be_pending {
            queue.stock.expect(&entry);
            self.urgently(Waiter::Arrived(id));
        } else {
            self.watch_expiry(id, entry.expires());
            self.wake(id);
        }
    }

    pub(super) fn arrived(&mut self, id: QueueId) {
        let expires = self.queues.get_mut(&id).and_then(|queue| queue.stock.arrived());
        self.watch_expiry(id, expires);
        self.wake(id);
    }
}
