//! What the queue of a [session](crate::session) has beyond other queues: its terms, its filters and its packet numbers.
//!
//! Every change to a session that lasts is logged in the same unit. A session has either a connection, or a timer for its
//! end.

mod filters;
mod packets;

use std::collections::HashMap;
use std::sync::Arc;
use std::time::Duration;

use ferrymq_proto::record::{self as pb, record::Kind};
use rustc_hash::FxHashMap;

pub use filters::{Subscribed, share_name, topic_of};

use super::queues::Queue;
use crate::Timestamp;
use crate::command::{ConnectionId, Event};
use crate::entry::{Entry, QueueId};
use crate::master::epoch::{Timer, Unit, Waiter};
use crate::master::key::ConsumerKey;
use crate::session::{CONSUMER, FOR_EVER, Qos, SessionEvent, Terms, Ticket, TopicFilter};
use filters::Filters;
use packets::Packets;

/// The most unfinished deliveries, whatever the client allows.
const WINDOW_MAX: u16 = 1000;

#[derive(Default)]
pub struct Session {
    pub client_id: Arc<str>,
    pub consumer: Option<ConsumerKey>,
    /// Set while it has no connection.
    pub ends: Option<Timestamp>,
    pub filters: Filters,
    pub packets: Packets,
    durable: bool,
    window: u16,
    expiry_seconds: u32,
}

impl Session {
    /// How long it outlives its connection.
    pub fn expiry(&self) -> Duration {
        match self.expiry_seconds {
            FOR_EVER => Duration::MAX,
            seconds => Duration::from_secs(seconds.into()),
        }
    }

    /// A delivery counts against the client's window until its release has been answered.
    pub fn prefetch(&self) -> u32 {
        usize::from(self.window).saturating_sub(self.packets.releases().len()) as u32
    }

    fn log(&self, unit: &mut Unit, record: Kind) {
        if self.durable {
            unit.write(record);
        }
    }

    fn log_terms(&self, unit: &mut Unit, id: QueueId, left: Option<Timestamp>) {
        let left = left.unwrap_or_default().0;
        self.log(unit, Kind::Session(pb::Session { queue: id.0, expiry_seconds: self.expiry_seconds, left }));
    }

    fn log_number(&self, unit: &mut Unit, id: QueueId, number: u16, outbound: bool, freed: bool) {
        let record = pb::SessionNumber { queue: id.0, number: number.into(), outbound, freed };
        self.log(unit, Kind::SessionNumber(record));
    }

    /// Its connection ended at `left`, or if that is not known, now.
    fn start_expiry(&mut self, unit: &mut Unit, id: QueueId, left: Option<Timestamp>) {
        if self.expiry_seconds == FOR_EVER {
            return;
        }
        if left.is_none() {
            self.log_terms(unit, id, Some(unit.now()));
        }
        let ends = left.unwrap_or(unit.now()) + self.expiry();
        self.ends = Some(ends);
        unit.set_timer(ends, Timer::EndSession(id));
    }

    fn tell_identifier(&self, unit: &mut Unit, filter: &TopicFilter, identifier: u32) {
        if let Some(consumer) = self.consumer.filter(|_| filter.share.is_empty()) {
            let event = SessionEvent::Identified { topic: filter.topic.as_str().into(), identifier };
            unit.tell(consumer.0, Event::Session(event));
        }
    }
}

#[derive(Default)]
pub struct Sessions {
    all: FxHashMap<QueueId, Session>,
    by_connection: FxHashMap<ConnectionId, QueueId>,
    /// How many sessions have each share, by its name. None is 0.
    members: HashMap<String, usize>,
}

impl Sessions {
    pub fn get(&self, id: QueueId) -> Option<&Session> {
        self.all.get(&id)
    }

    /// The session that the connection has attached, which an operator may have deleted since.
    pub fn id_of(&self, connection: ConnectionId) -> Option<QueueId> {
        self.by_connection.get(&connection).copied()
    }

    pub fn of(&self, connection: ConnectionId) -> Option<(QueueId, &Session)> {
        let id = self.id_of(connection)?;
        Some((id, self.get(id)?))
    }

    pub fn members_of_share(&self, name: &str) -> usize {
        self.members.get(name).copied().unwrap_or(0)
    }

    /// Takes over a session that an earlier master logged, as yet without its filters.
    pub fn adopt(&mut self, unit: &mut Unit, id: QueueId, client_id: &str) {
        let durable = unit.durable();
        let Some((stored, queue)) = durable.sessions().by_queue.get(&id.0).zip(durable.queue(id)) else {
            return;
        };
        let left = Timestamp::nonzero(stored.terms.left);
        let mut session = Session {
            client_id: client_id.into(),
            packets: Packets::adopted(stored, &queue.backlog, unit.now()),
            durable: true,
            expiry_seconds: stored.terms.expiry_seconds,
            ..Session::default()
        };
        session.start_expiry(unit, id, left);
        self.all.insert(id, session);
    }

    pub fn begin(&mut self, id: QueueId, client_id: &str, durable: bool) {
        self.all.insert(id, Session { client_id: client_id.into(), durable, ..Session::default() });
    }

    /// Gives the session to a connection, and tells that the identifiers of its filters.
    pub fn attach(&mut self, unit: &mut Unit, id: QueueId, to: ConnectionId, terms: &Terms) {
        let Some(session) = self.all.get_mut(&id) else { return };
        self.by_connection.insert(to, id);
        session.consumer = Some(ConsumerKey(to, CONSUMER));
        session.window = terms.window.clamp(1, WINDOW_MAX);
        let expiry_before = std::mem::replace(&mut session.expiry_seconds, terms.expiry_seconds);
        unit.cancel_timer(session.ends.take(), Timer::EndSession(id));
        if expiry_before != FOR_EVER || terms.expiry_seconds != FOR_EVER {
            session.log_terms(unit, id, None);
        }
        for filter in session.filters.all().filter(|filter| filter.identifier != 0) {
            session.tell_identifier(unit, filter, filter.identifier);
        }
    }

    /// A session that was to end with its connection cannot be made to last.
    pub fn set_expiry(&mut self, unit: &mut Unit, id: QueueId, seconds: u32) {
        if let Some(session) = self.all.get_mut(&id).filter(|session| session.expiry_seconds > 0) {
            session.expiry_seconds = seconds;
            session.log_terms(unit, id, None);
        }
    }

    /// The connection's consumer is about to go. Returns it.
    pub fn take_consumer(&mut self, connection: ConnectionId) -> Option<ConsumerKey> {
        let session = self.all.get_mut(self.by_connection.get(&connection)?)?;
        session.packets.forget_sent();
        session.consumer.take()
    }

    /// The connection has ended. Returns its session, and for how long that lasts.
    pub fn detach(&mut self, unit: &mut Unit, connection: ConnectionId) -> Option<(QueueId, Duration)> {
        let id = self.by_connection.remove(&connection)?;
        let Some(session) = self.all.get_mut(&id).filter(|session| session.expiry_seconds > 0) else {
            return Some((id, Duration::ZERO));
        };
        session.start_expiry(unit, id, None);
        Some((id, session.expiry()))
    }

    /// Its queue has been deleted. Returns its filters.
    pub fn remove(&mut self, unit: &mut Unit, id: QueueId) -> Vec<Subscribed> {
        let Some(session) = self.all.remove(&id) else { return Vec::new() };
        unit.cancel_timer(session.ends, Timer::EndSession(id));
        let filters = Vec::from_iter(session.filters.into_all());
        for subscribed in &filters {
            self.leave_share(&subscribed.filter);
        }
        filters
    }

    /// Adds a filter that is logged already.
    pub fn restore_filter(&mut self, id: QueueId, subscribed: Subscribed) {
        let Some(session) = self.all.get_mut(&id) else { return };
        let share = share_name(&subscribed.filter);
        if let (None, Some(name)) = (session.filters.insert(subscribed), share) {
            *self.members.entry(name).or_default() += 1;
        }
    }

    /// Adds a filter, or replaces the one of the same topic and share.
    pub fn set_filter(&mut self, unit: &mut Unit, id: QueueId, subscribed: Subscribed) {
        let Some(session) = self.get(id) else { return };
        let filter = &subscribed.filter;
        let before = session.filters.like(filter).map(|before| &before.filter);
        if before != Some(filter) {
            let record = pb::SessionFilter { queue: id.0, filter: Some(filter.clone()), removed: false };
            session.log(unit, Kind::SessionFilter(record));
        }
        if before.map_or(0, |before| before.identifier) != filter.identifier {
            session.tell_identifier(unit, filter, filter.identifier);
        }
        self.restore_filter(id, subscribed);
    }

    pub fn remove_filter(&mut self, unit: &mut Unit, id: QueueId, filter: TopicFilter) -> Option<Subscribed> {
        let session = self.all.get_mut(&id)?;
        let removed = session.filters.remove(&filter)?;
        if removed.filter.identifier != 0 {
            session.tell_identifier(unit, &filter, 0);
        }
        session.log(
            unit,
            Kind::SessionFilter(pb::SessionFilter { queue: id.0, filter: Some(filter), removed: true }),
        );
        self.leave_share(&removed.filter);
        Some(removed)
    }

    fn leave_share(&mut self, filter: &TopicFilter) {
        let Some(name) = share_name(filter) else { return };
        match self.members.get_mut(&name) {
            Some(members @ 2..) => *members -= 1,
            _ => drop(self.members.remove(&name)),
        }
    }

    /// Gives an entry for a session or a share its ticket. Priorities would mix up the numbers.
    pub fn issue_ticket(&mut self, id: QueueId, queue: &Queue, entry: Entry) -> Entry {
        let session = self.all.get_mut(&id);
        if session.is_none() && queue.share_name().is_none() {
            return entry;
        }
        let qos = if entry.is_persistent() { Qos::AtLeastOnce } else { Qos::AtMostOnce };
        let mut ticket = entry.ticket().unwrap_or(Ticket { qos, ..Ticket::default() });
        let Some(session) = session else { return entry.with_ticket(ticket) };
        if ticket.qos != Qos::AtMostOnce {
            ticket.number = session.packets.next_own();
        }
        entry.with_ticket(ticket).ranked(0)
    }

    /// Whether the entry of this queue must wait for a much earlier one of the same number.
    pub fn lacks_number_for(&self, id: QueueId, entry: &Entry) -> bool {
        entry.ticket().is_some_and(|ticket| self.get(id).is_some_and(|it| it.packets.is_taken(ticket.number)))
    }

    /// An entry of `source`, the session's own queue or a share, is being delivered to the connection.
    pub fn present_ticket(&mut self, to: ConnectionId, source: &Queue, entry: &Entry) -> Option<Ticket> {
        let mut ticket = entry.ticket()?;
        let session = self.all.get_mut(self.by_connection.get(&to)?)?;
        if let Some(share) = source.share_name() {
            let filter = session.filters.of_share(share)?;
            ticket.qos = ticket.qos.min(filter.qos());
            ticket.retained &= filter.retain_as_published;
            ticket.shared = Some(filter.identifier);
        }
        if ticket.qos != Qos::AtMostOnce {
            if ticket.shared.is_some() {
                ticket.number = session.packets.next_shared();
            }
            session.packets.send(ticket.number, entry.sequence(), ticket.qos);
        }
        Some(ticket)
    }

    /// The exactly-once delivery of this number will not be repeated. The client is told once that is durable.
    pub fn release_number(&mut self, unit: &mut Unit, id: QueueId, number: u16) {
        let Some(session) = self.all.get_mut(&id) else { return };
        session.packets.release(number);
        session.log_number(unit, id, number, true, false);
        if let Some(consumer) = session.consumer {
            unit.urgently(Waiter::Tell(consumer.0, Event::Session(SessionEvent::Release(number)).into()));
        }
    }

    /// The client has answered a release.
    pub fn complete(&mut self, unit: &mut Unit, id: QueueId, number: u16) {
        if let Some(session) = self.all.get_mut(&id)
            && session.packets.complete(number)
        {
            session.log_number(unit, id, number, true, true);
            unit.eventually(Waiter::PacketCompleted(id, number));
        }
    }

    pub fn free_number(&mut self, id: QueueId, number: u16) {
        if let Some(session) = self.all.get_mut(&id) {
            session.packets.free(number);
        }
    }

    /// Notes whether the client's send of this number is stored, so that a further one would be a repeat.
    pub fn set_received(&mut self, unit: &mut Unit, from: ConnectionId, number: u16, is_received: bool) {
        let Some(id) = self.id_of(from) else { return };
        if let Some(session) = self.all.get_mut(&id)
            && session.packets.set_received(number, is_received)
        {
            session.log_number(unit, id, number, false, !is_received);
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::master::epoch::Epoch;

    #[test]
    fn a_session_has_either_a_connection_or_a_timer_for_its_end() {
        let (mut epoch, mut sessions, id) = (Epoch::for_test(), Sessions::default(), QueueId(1));
        let terms = Terms { clean: false, expiry_seconds: 60, window: 10, will: None };
        sessions.begin(id, "client", false);
        for connection in [ConnectionId(1), ConnectionId(2)] {
            sessions.attach(&mut epoch.unit(), id, connection, &terms);
            assert_eq!((sessions.id_of(connection), epoch.next_deadline()), (Some(id), None));
            sessions.detach(&mut epoch.unit(), connection);
            let end = epoch.now() + Duration::from_secs(60);
            assert_eq!((sessions.id_of(connection), epoch.next_deadline()), (None, Some(end)));
        }
        sessions.remove(&mut epoch.unit(), id);
        assert_eq!(epoch.next_deadline(), None);
    }
}
