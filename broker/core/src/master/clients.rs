//! What connections have under way, held commands and transactions, and how connections begin and end with all that
//! they own.

use super::epoch::{Answer, Epoch, Unit};
use super::lanes::{Barrier, Ending, Lanes};
use super::parts::Parts;
use super::parts::network::links::Link;
use super::rules::access::{self, Permissions};
use super::rules::network::links;
use super::rules::{advisories, consuming, destinations, naming, sessions, temporaries};
use super::scheduler::Scheduler;
use super::send::{Origin, Receivers, Send};
use super::transactions::{TransactionKey, Transactions};
use crate::Refusal;
use crate::command::{Client, ConnectionId, Event, LaneId, Request, Seen, TransactionId};
use crate::session::SessionEvent;

pub struct Clients {
    lanes: Lanes,
    pub transactions: Transactions,
}

impl Clients {
    pub fn adopt(epoch: &Epoch, parts: &mut Parts) -> Self {
        Self { lanes: Lanes::default(), transactions: Transactions::adopt(epoch, parts) }
    }

    pub fn lanes(&self) -> &Lanes {
        &self.lanes
    }

    /// The origin of a client's send that has just come in this lane.
    pub fn origin(
        &mut self,
        parts: &Parts,
        from: ConnectionId,
        lane: LaneId,
        transaction: Option<TransactionId>,
    ) -> Result<Origin, Refusal> {
        let Some(id) = transaction else { return Ok(Origin::Client(None)) };
        let key = self.transactions.key(from, &id).ok_or(Refusal::UnknownTransaction)?;
        self.transactions.enter_lane(&parts.connections[from].client, &key, (from, lane))?;
        Ok(Origin::Client(Some(key)))
    }

    pub fn send(
        &mut self,
        unit: &mut Unit,
        parts: &mut Parts,
        scheduler: &mut Scheduler,
        lane: LaneId,
        send: Send,
    ) -> Result<Answer, Refusal> {
        let to = &mut Receivers { parts, transactions: &mut self.transactions, scheduler };
        self.lanes.send(unit, to, lane, send)
    }

    /// Gives the held commands another attempt, if there may be room for them now.
    pub fn retry_held(&mut self, epoch: &mut Epoch, parts: &mut Parts, scheduler: &mut Scheduler) {
        if !self.lanes.can_retry(&parts.room) {
            return;
        }
        self.lanes.start_retry(parts.room.take_growth());
        while let Some(barrier) =
            self.lanes.retry(epoch, &mut Receivers { parts, transactions: &mut self.transactions, scheduler })
        {
            let (from, request, unit) = (barrier.from, barrier.request, &mut epoch.unit());
            let answer = self.run(unit, parts, barrier);
            parts.answer(unit, from, request, answer);
        }
    }

    /// Runs a prepare, a commit or a close, once the commands before it in its lanes have gone on.
    pub fn end(
        &mut self,
        unit: &mut Unit,
        parts: &mut Parts,
        from: ConnectionId,
        request: Request,
        command: Ending,
    ) -> Result<Answer, Refusal> {
        let lanes_of = |key| self.transactions.get(key).map(|it| it.lanes.clone()).unwrap_or_default();
        let lanes = match &command {
            Ending::Prepare(xid) => lanes_of(&TransactionKey::Xa(xid.clone())),
            Ending::Commit { key, .. } => key.as_ref().map(lanes_of).unwrap_or_default(),
            &Ending::Close(seen) if self.lanes.hold_up(from) => {
                // What they hold may be what keeps the queue full.
                remove_consumers(unit, parts, from, seen);
                self.lanes.close_later(Barrier { from, request, command });
                return Ok(Answer::Later);
            }
            Ending::Close(_) => Vec::new(),
        };
        match self.lanes.pass(Barrier { from, request, command }, &lanes) {
            Some(barrier) => self.run(unit, parts, barrier),
            None => Ok(Answer::Later),
        }
    }

    fn run(
        &mut self,
        unit: &mut Unit,
        parts: &mut Parts,
        Barrier { from, request, command }: Barrier,
    ) -> Result<Answer, Refusal> {
        let done = if request.id.is_some() { Answer::Settled } else { Answer::Now };
        let answer = match command {
            Ending::Prepare(xid) => self.transactions.prepare(unit, parts, from, &xid).map(Answer::Durably),
            Ending::Commit { key, one_phase } => {
                self.transactions.commit(unit, parts, from, key.as_ref(), one_phase).map(|()| done)
            }
            Ending::Close(seen) => {
                self.remove(unit, parts, from, seen, false);
                Ok(done)
            }
        };
        self.drop_undone(unit);
        answer
    }

    /// A transaction that is undone takes its held commands with it, and what waited behind them goes on.
    fn drop_undone(&mut self, unit: &mut Unit) {
        for (key, lanes) in self.transactions.take_undone() {
            self.lanes.drop_transaction(unit, &key, &lanes);
        }
    }

    /// It waits for nothing.
    pub fn rollback(
        &mut self,
        unit: &mut Unit,
        parts: &mut Parts,
        from: ConnectionId,
        id: &TransactionId,
    ) -> Result<(), Refusal> {
        let Some(key) = self.transactions.take_key(from, id) else { return Ok(()) };
        self.transactions.rollback(unit, parts, from, &key)?;
        self.drop_undone(unit);
        Ok(())
    }

    pub fn open(
        &mut self,
        unit: &mut Unit,
        parts: &mut Parts,
        id: ConnectionId,
        client: Client,
    ) -> Result<(), Refusal> {
        if parts.connections.get(id).is_some() {
            return Ok(());
        }
        let rights = access::rights_for(&unit.settings().access, &client)?;
        if let Some((rights, client_id)) = rights.as_ref().zip(client.client_id.as_ref()) {
            Permissions::new(unit, parts, rights).may_claim(client_id)?;
        }
        if let Some(old) = parts.connections.predecessor(&client) {
            if parts.sessions.id_of(old).is_some() {
                unit.tell(old, Event::Session(SessionEvent::TakenOver));
            }
            unit.tell(
                old,
                Event::Evicted(format!("the client has connected again, from {}", client.address)),
            );
            // A client that begins afresh under its old name may have crashed. One that resumes has not.
            self.lose(unit, parts, old, if client.resumed { Seen::Interrupted } else { Seen::Unknown });
        }
        parts.connections.open(id, client, rights, unit.now())?;
        advisories::connection(unit, parts, id, false);
        Ok(())
    }

    /// The broker ends the connection, and blames none of its messages.
    pub fn evict(&mut self, unit: &mut Unit, parts: &mut Parts, id: ConnectionId, reason: &str) {
        unit.tell(id, Event::Evicted(reason.to_owned()));
        self.lose(unit, parts, id, Seen::Interrupted);
    }

    pub fn evict_links(
        &mut self,
        unit: &mut Unit,
        parts: &mut Parts,
        unwanted: impl Fn(&Link) -> bool,
        reason: &str,
    ) {
        for id in
            Vec::from_iter(parts.network.links.iter().filter(|(_, link)| unwanted(link)).map(|(id, _)| id))
        {
            self.evict(unit, parts, id, reason);
        }
    }

    /// The broker has lost the connection through no fault of the client's, which gets time to come back.
    pub fn interrupt(&mut self, unit: &mut Unit, parts: &mut Parts, id: ConnectionId) {
        let attached = parts.connections.get(id).filter(|_| parts.sessions.id_of(id).is_some());
        if let Some(client_id) = attached.and_then(|connection| connection.client.client_id.as_deref()) {
            parts.wills.interrupt(client_id);
        }
        self.lose(unit, parts, id, Seen::Interrupted);
    }

    /// The connection is gone without a close.
    pub fn lose(&mut self, unit: &mut Unit, parts: &mut Parts, id: ConnectionId, seen: Seen) {
        self.remove(unit, parts, id, seen, true);
    }

    fn remove(&mut self, unit: &mut Unit, parts: &mut Parts, id: ConnectionId, seen: Seen, is_lost: bool) {
        let Some(connection) = parts.connections.get(id) else { return };
        let may_return = is_lost && connection.client.reconnects;
        let producers = Vec::from_iter(connection.producers.keys().copied());
        self.lanes.drop_connection(unit, id);
        self.transactions.leave(unit, parts, id, is_lost);
        self.drop_undone(unit);
        remove_consumers(unit, parts, id, seen);
        sessions::leave(unit, parts, id);
        for queue in parts.queues.owned_by(id) {
            destinations::delete_queue(unit, parts, queue);
        }
        links::leave(unit, parts, id);
        for producer in producers {
            naming::remove_producer(unit, parts, id, producer);
        }
        for temporary in Vec::from_iter(parts.temporaries.owned_by(id).cloned()) {
            let give_up = if may_return { temporaries::orphan } else { temporaries::remove };
            give_up(unit, parts, &temporary);
        }
        advisories::connection(unit, parts, id, true);
        parts.consumers.forget_connection(id);
        parts.connections.remove(id);
    }

    /// The users or permissions may have changed. A connection that has lost a right that it uses is evicted: most
    /// protocols have no other way to end a consumer.
    pub fn review_rights(&mut self, unit: &mut Unit, parts: &mut Parts) {
        for id in Vec::from_iter(parts.connections.iter().map(|(id, _)| id)) {
            if let Err(refusal) = self.review_rights_of(unit, parts, id) {
                self.evict(unit, parts, id, &refusal.to_string());
            }
        }
    }

    fn review_rights_of(
        &mut self,
        unit: &mut Unit,
        parts: &mut Parts,
        id: ConnectionId,
    ) -> Result<(), Refusal> {
        let rights = access::rights_for(&unit.settings().access, &parts.connections[id].client)?;
        let have_changed = parts.connections.set_rights(id, rights);
        if have_changed && parts.network.links.get(id).is_some() {
            let reason = "the permissions of its user have changed, so the bridge starts afresh";
            return Err(Refusal::Denied(reason.to_owned()));
        }
        Permissions::of(unit, parts, id).map_or(Ok(()), |user| access::may_go_on_consuming(user, id))?;
        if have_changed {
            self.transactions.review_sends(unit, parts, id);
        }
        Ok(())
    }
}

fn remove_consumers(unit: &mut Unit, parts: &mut Parts, id: ConnectionId, seen: Seen) {
    sessions::vacate(unit, parts, id);
    for key in Vec::from_iter(parts.consumers.of_connection(id)) {
        consuming::remove(unit, parts, key, seen);
    }
}
