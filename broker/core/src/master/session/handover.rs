//! The numbers by which a session and its client tell a repeat from a new message, in both directions.
//!
//! A message gets its number when it enters the session's queue, in the same record. So delivering it logs nothing, and
//! any master repeats it under the same number. The number of an exactly-once delivery is used again only once the
//! client has answered its release, and that is durable. Shared messages are numbered as they are delivered.

use std::collections::{BTreeSet, VecDeque};

use ferrymq_proto::record::{self as pb, record::Kind};
use rustc_hash::FxHashMap;

use crate::backlog::Backlog;
use crate::command::{ConnectionId, Outcome, Rejection, Span};
use crate::durable::StoredSession;
use crate::entry::{Entry, Position, QueueId};
use crate::master::consumer::ConsumerKey;
use crate::master::queue::Queue;
use crate::master::{Answer, Master, Waiter};
use crate::message::Envelope;
use crate::session::{Qos, Ticket};
use crate::{Sequence, Timestamp};

/// The numbers from here up are for shared messages.
const SHARED: u16 = 1 << 15;

#[derive(Default)]
pub(in crate::master) struct Numbers {
    last_own: u16,
    last_shared: u16,
    taken: FxHashMap<u16, Stage>,
    /// Those that the client has yet to answer, oldest first.
    releases: VecDeque<u16>,
    /// Of the client's sends that are stored, and that it may repeat.
    received: BTreeSet<u16>,
}

#[derive(Clone, Copy)]
enum Stage {
    Sent(Sequence, Qos),
    Released,
}

impl Numbers {
    pub(super) fn adopted(stored: &StoredSession, backlog: &Backlog, now: Timestamp) -> Self {
        let newest = backlog.last_until(Position::end_of(0)).and_then(Entry::ticket).map(|it| it.number);
        Self {
            last_own: newest.or(stored.releases.back().copied()).unwrap_or(0),
            // Anywhere but where the last master began, whose numbers a client may still acknowledge.
            last_shared: now.0 as u16,
            taken: stored.releases.iter().map(|&number| (number, Stage::Released)).collect(),
            releases: stored.releases.clone(),
            received: stored.received.clone(),
        }
    }

    pub(super) fn releases(&self) -> Vec<u16> {
        self.releases.iter().copied().collect()
    }

    /// A window is far smaller than the range, so only a number that the client has never answered is taken twice.
    fn next_shared(&mut self) -> u16 {
        let mut candidates = (1..=SHARED).map(|step| self.last_shared.wrapping_add(step) | SHARED);
        self.last_shared = candidates.find(|number| !self.taken.contains_key(number)).unwrap_or(SHARED);
        self.last_shared
    }
}

impl Queue {
    /// Gives an entry for a session or a share its ticket. Priorities would mix up the numbers.
    pub(in crate::master) fn issue_ticket(&mut self, entry: Entry) -> Entry {
        if !self.serves_sessions() {
            return entry;
        }
        let qos = if entry.is_persistent() { Qos::AtLeastOnce } else { Qos::AtMostOnce };
        let mut ticket = entry.ticket().unwrap_or(Ticket { qos, ..Ticket::default() });
        let Some(session) = &mut self.session else { return entry.with_ticket(ticket) };
        if ticket.qos != Qos::AtMostOnce {
            session.numbers.last_own = session.numbers.last_own % (SHARED - 1) + 1;
            ticket.number = session.numbers.last_own;
        }
        entry.with_ticket(ticket).ranked(0)
    }

    /// Whether the entry must wait for a much earlier one of the same number.
    pub(in crate::master) fn lacks_number_for(&self, entry: &Entry) -> bool {
        let asked = self.session.as_ref().zip(entry.ticket());
        asked.is_some_and(|(session, ticket)| session.numbers.taken.contains_key(&ticket.number))
    }
}

impl Master {
    fn log_number(&mut self, id: QueueId, number: u16, outbound: bool, freed: bool) {
        let record = pb::SessionNumber { queue: id.0, number: number.into(), outbound, freed };
        self.log_for(id, Kind::SessionNumber(record));
    }

    /// The entry of the queue `source` is being delivered.
    pub(in crate::master) fn present_ticket(
        &mut self,
        to: ConsumerKey,
        source: QueueId,
        entry: &Entry,
    ) -> Option<Ticket> {
        let mut ticket = entry.ticket()?;
        let id = self.connections.get(&to.0)?.session?;
        if source != id {
            let filter = self.session(id)?.filters.of_share(self.queues.get(&source)?.share_name()?)?;
            ticket.qos = ticket.qos.min(filter.qos());
            ticket.retained &= filter.retain_as_published;
            ticket.shared = Some(filter.identifier);
        }
        let numbers = &mut self.session_mut(id)?.numbers;
        if ticket.qos != Qos::AtMostOnce {
            if source != id {
                ticket.number = numbers.next_shared();
            }
            numbers.taken.insert(ticket.number, Stage::Sent(entry.sequence(), ticket.qos));
        }
        Some(ticket)
    }

    /// An unknown number is how an answer from before a reconnect looks. The message comes again.
    pub(super) fn handed_over(&mut self, id: QueueId, number: u16, declined: Option<String>) -> Answer {
        let Some(session) = self.session(id) else { return Answer::Now };
        if let (Some(key), Some(&Stage::Sent(sequence, qos))) =
            (session.attached, session.numbers.taken.get(&number))
        {
            let is_released = qos == Qos::ExactlyOnce && declined.is_none();
            let rejected =
                declined.map(|cause| Outcome::Rejected(Rejection { cause, ..Rejection::default() }));
            self.settle(key, Span::One(sequence), rejected.unwrap_or(Outcome::Consumed(None)));
            if is_released { self.release_number(id, number) } else { self.free_number(id, number) }
        }
        Answer::Now
    }

    fn release_number(&mut self, id: QueueId, number: u16) {
        let Some(session) = self.session_mut(id) else { return };
        session.numbers.taken.insert(number, Stage::Released);
        session.numbers.releases.push_back(number);
        let attached = session.attached;
        self.log_number(id, number, true, false);
        self.fit_window(id);
        if let Some(ConsumerKey(connection, _)) = attached {
            self.urgently(Waiter::Released(connection, number));
        }
    }

    pub(super) fn complete(&mut self, id: QueueId, number: u16) -> Answer {
        let releases = self.session_mut(id).map(|session| &mut session.numbers.releases);
        if releases.and_then(|all| all.remove(all.iter().position(|&it| it == number)?)).is_some() {
            self.log_number(id, number, true, true);
            self.fit_window(id);
            self.eventually(Waiter::Completed(id, number));
        }
        Answer::Now
    }

    pub(in crate::master) fn free_number(&mut self, id: QueueId, number: u16) {
        self.session_mut(id).and_then(|session| session.numbers.taken.remove(&number));
        self.wake(id);
    }

    /// A delivery counts against the window until its release has been answered.
    pub(super) fn fit_window(&mut self, id: QueueId) {
        let Some(session) = self.session(id) else { return };
        let room = usize::from(session.window).saturating_sub(session.numbers.releases.len());
        if let Some(key) = session.attached {
            self.set_prefetch(key, room as u32);
        }
    }

    /// The entry is leaving unanswered: expired, dropped or purged. If the client has its number, it would take the
    /// next message of that number for a repeat.
    pub(in crate::master) fn release_if_abandoned(&mut self, id: QueueId, entry: &Entry) {
        let Some(ticket) = entry.ticket().filter(|ticket| ticket.qos == Qos::ExactlyOnce) else { return };
        let Some(queue) = self.queues.get(&id).filter(|queue| !queue.lacks_number_for(entry)) else { return };
        let view = queue.stock.view(self.durable.queue(id));
        if view.claim(entry.position).is_some() || view.redeliveries(entry) > 0 {
            self.release_number(id, ticket.number);
        }
    }

    /// The session's consumer is about to go. What it was given at most once does not come again.
    pub(in crate::master) fn vacate_session(&mut self, from: ConnectionId) {
        let Some(session) = self.connection(from).session.and_then(|id| self.session_mut(id)) else { return };
        session.numbers.taken.retain(|_, stage| matches!(stage, Stage::Released));
        let Some(key) = session.attached.take() else { return };
        let held = self.consumers.get(&key).into_iter().flat_map(|consumer| consumer.unsettled.places());
        let entries = held.filter_map(|(queue, position)| self.entry(queue, position));
        for entry in Vec::from_iter(entries.filter(Entry::is_at_most_once)) {
            self.settle(key, Span::One(entry.sequence()), Outcome::Consumed(None));
        }
    }

    pub(in crate::master) fn is_repeat(&self, from: ConnectionId, envelope: &Envelope) -> bool {
        envelope.number.is_some_and(|number| {
            let session = self.connection(from).session.and_then(|id| self.session(id));
            session.is_some_and(|session| session.numbers.received.contains(&number))
        })
    }

    /// The send is being stored.
    pub(in crate::master) fn note_received(&mut self, from: ConnectionId, envelope: &Envelope) {
        let Some(number) = envelope.number else { return };
        let Some(id) = self.connection(from).session else { return };
        if self.session_mut(id).is_some_and(|session| session.numbers.received.insert(number)) {
            self.log_number(id, number, false, false);
        }
    }

    pub(super) fn forget_received(&mut self, id: QueueId, number: u16) {
        if self.session_mut(id).is_some_and(|session| session.numbers.received.remove(&number)) {
            self.log_number(id, number, false, true);
        }
    }
}
