//! A send: checked, routed, stored once, and confirmed.
//!
//! It is [held](super::held) while there is no room for it, and so is a large message while it goes to the log
//! piece by piece between other traffic. Each attempt decides afresh.

use super::room::Room;
use super::routing::Target;
use super::schedule::is_scheduler_command;
use super::staging::Staging;
use super::transaction::TransactionKey;
use super::{Answer, Master};
use crate::audit::Stamp;
use crate::bridge::Transfer;
use crate::command::{ConnectionId, Event};
use crate::entry::{Body, Entry};
use crate::message::{Amendment, Envelope, Head, PIECE_BYTES};
use crate::timetable::Timetable;
use crate::{Effect, Refusal, Request};

/// What brokers may add to a message that was within the limit when it was sent.
const FORWARDING_BYTES: u64 = 64 * 1024;

pub(super) struct Send {
    pub request: Request,
    pub origin: Origin,
    pub envelope: Box<Envelope>,
    pub staging: Staging,
    /// Its connection has been told that it is held.
    pub told: bool,
    /// Orders it among all that waits.
    pub ticket: u64,
    pub waited: bool,
}

pub(super) enum Origin {
    Client(Option<TransactionKey>),
    Bridge(Box<Transfer>),
}

impl Origin {
    pub fn transaction(&self) -> Option<&TransactionKey> {
        if let Self::Client(transaction) = self { transaction.as_ref() } else { None }
    }
}

/// Where a message is to go.
pub(super) enum Plan {
    Queues(Vec<Target>),
    Schedule(Timetable),
}

impl Master {
    pub(super) fn check_size(&self, envelope: &Envelope) -> Result<(), Refusal> {
        let (head, size) = (&envelope.head, envelope.size());
        let limit = self.settings.limits.message_bytes.min(1 << 30);
        if size as u64 > limit + if head.path.is_empty() { 0 } else { FORWARDING_BYTES } {
            return Err(Refusal::OverLimit(format!(
                "the message has {size} bytes; the broker's limit is {limit}"
            )));
        }
        Ok(())
    }

    pub(super) fn store(&mut self, from: ConnectionId, send: &mut Send) -> Result<Answer, Refusal> {
        let (envelope, transaction) = (&*send.envelope, send.origin.transaction());
        let (head, size) = (&envelope.head, envelope.size());
        self.check_size(envelope)?;
        let plan = match &send.origin {
            Origin::Client(transaction) => self.plan_send(from, transaction.as_ref(), envelope)?,
            Origin::Bridge(transfer) => self.plan_transfer(from, transfer, head)?.map(Plan::Queues),
        };
        let Some(mut plan) = plan else { return Ok(Answer::DONE) };
        // Outside a transaction, each queue of an exchange refuses for itself.
        let mut refusals = Vec::new();
        if let (Plan::Queues(targets), Origin::Client(None), Some(_)) = (&mut plan, &send.origin, &head.route)
        {
            targets.retain(|target| {
                let room = self.room_for(false, envelope, std::slice::from_ref(target), &send.origin);
                room.map_err(|refusal| refusals.push(refusal)).is_ok()
            });
            if targets.is_empty() && !refusals.is_empty() {
                return self.refuse(refusals, envelope);
            }
        }
        let targets = if let Plan::Queues(targets) = &plan { targets.as_slice() } else { &[] };

        // A transaction's messages are routed again at commit, and an XA branch may have to outlive this master.
        let lasting =
            transaction.is_some() || targets.iter().any(|target| self.queues[&target.queue].durable);
        let logged = (head.persistent && lasting)
            || self.has_quorum_queue(targets)
            || (matches!(send.origin, Origin::Client(_)) && head.is_to_be_retained())
            || matches!(transaction, Some(TransactionKey::Xa(_)))
            || matches!(plan, Plan::Schedule(_))
            || send.staging.progress.is_some();
        if send.staging.progress.is_none() {
            match (self.room_for(logged, envelope, targets, &send.origin)?, send.request.id) {
                (Room::Enough, _) => {}
                (Room::Lacking(reason), Some(request))
                    if head.route.is_some() && head.path.is_empty() && !send.told =>
                {
                    send.told = true;
                    self.effects.push(Effect::Tell(from, Event::Held { request, reason }));
                    return Ok(Answer::Later);
                }
                _ => return Ok(Answer::Later),
            }
        }
        let in_pieces = logged && (size > PIECE_BYTES || transaction.is_some());
        if in_pieces && !self.stage(envelope, &mut send.staging) {
            return Ok(Answer::Later);
        }

        let staged = send.staging.progress.take().map(|(body, _)| body);
        if let Some(transaction) = transaction {
            let body = staged.unwrap_or_else(|| self.keep(envelope));
            self.add_to_transaction(
                from,
                transaction,
                std::mem::take(&mut send.envelope.head),
                body,
                targets,
            );
            return Ok(Answer::DONE);
        }
        let durable = logged || head.persistent;
        match &send.origin {
            Origin::Client(_) if !refusals.is_empty() => {
                let names = targets.iter().map(|target| &self.queues[&target.queue].destination);
                let stamps = Vec::from_iter(names.filter_map(|name| Stamp::of_copy(head, name)));
                self.audit(stamps.into_iter(), durable);
            }
            Origin::Client(_) => self.audit(Stamp::all_of(head, self.owner(from)), durable),
            Origin::Bridge(transfer) => self.audit_transfer(from, transfer, head, logged),
        }
        self.note_received(from, envelope);
        let body = match staged {
            Some(body) => {
                self.unstage(body);
                body
            }
            None if logged => {
                let body = self.allocate_logged(envelope);
                self.write_piece(body, envelope, 0);
                body
            }
            None => self.keep(envelope),
        };
        match (&send.origin, plan) {
            (Origin::Bridge(transfer), Plan::Queues(targets)) => {
                self.publish_transfer(transfer, head, body, targets)
            }
            (_, plan) if send.waited => self.carry_out_late(plan, head, body),
            (_, plan) => self.carry_out(plan, head, body),
        }
        if !refusals.is_empty() {
            return self.refuse(refusals, envelope);
        }
        Ok(if durable { Answer::DONE } else { Answer::Now })
    }

    /// Gives the last refusal, whose queue the caller lets dead-letter the message. The other queues do so here.
    fn refuse(&mut self, mut refusals: Vec<Refusal>, envelope: &Envelope) -> Result<Answer, Refusal> {
        let last = refusals.pop();
        for refusal in refusals {
            if let Refusal::Full { destination, .. } = refusal {
                self.dead_letter_refused(&destination, envelope);
            }
        }
        last.map_or(Ok(Answer::DONE), Err)
    }

    /// Leaves out the queues that took an earlier send of the message, which others refused.
    pub(super) fn lacking(&self, head: &Head, mut targets: Vec<Target>) -> Vec<Target> {
        targets.retain(|target| {
            Stamp::of_copy(head, &self.queues[&target.queue].destination)
                .is_none_or(|it| !self.is_audited(it))
        });
        targets
    }

    /// `None` if there is nothing to store.
    fn plan_send(
        &mut self,
        from: ConnectionId,
        transaction: Option<&TransactionKey>,
        envelope: &Envelope,
    ) -> Result<Option<Plan>, Refusal> {
        let head = &envelope.head;
        self.may_send(from, head)?;
        let wanted = match transaction {
            Some(transaction) => self.check_transacted_send(from, transaction, envelope.size())?,
            None => !self.is_resend(head, self.owner(from)) && !self.is_repeat(from, envelope),
        };
        if !wanted {
            self.totals.duplicates_dropped += u64::from(transaction.is_none());
            return Ok(None);
        }
        if is_scheduler_command(head) {
            return self.command_scheduler(head).map(|()| None);
        }
        let timetable =
            Timetable::of(&head.properties).map_err(|error| Refusal::InvalidMessage(error.to_string()))?;
        if let Some(route) = &head.route {
            self.check_route(route)?;
            let targets = self.follow_route(route, head);
            self.may_reach(self.rights(from), &targets)?;
            if envelope.mandatory && targets.is_empty() {
                return Err(Refusal::Unroutable(head.destination.clone()));
            }
            return Ok(Some(timetable.map_or(Plan::Queues(self.lacking(head, targets)), Plan::Schedule)));
        }
        let mut addressees = self.addressees(head)?;
        self.may_address(from, &addressees, envelope.mandatory)?;
        if envelope.mandatory {
            addressees
                .retain(|addressee| !addressee.kind.is_queue() || self.names.queue(addressee).is_some());
        }
        self.check_addressees(from, &addressees)?;
        self.check_room_to_retain(head)?;
        let sender = self.connection(from).sender.clone();
        let plan = timetable
            .map_or_else(|| Plan::Queues(self.targets(&addressees, head, Some(&sender))), Plan::Schedule);
        if envelope.mandatory
            && (addressees.is_empty() || matches!(&plan, Plan::Queues(targets) if targets.is_empty()))
        {
            return Err(Refusal::Unroutable(head.destination.clone()));
        }
        Ok(Some(plan))
    }

    /// For a message that has waited, or was sent in a transaction. One for an exchange lives from now.
    pub(super) fn carry_out_late(&mut self, plan: Plan, head: &Head, body: Body) {
        match (plan, head.route.as_ref().and_then(|route| route.ttl)) {
            (Plan::Queues(targets), Some(ttl)) => {
                let head = Head { expires: Some(self.now + ttl), ..head.clone() };
                let amendment = Amendment { expires: Some(head.expires), ..Amendment::default() };
                self.publish(&head, Entry::new(&head, body, self.now), targets, Some(&amendment));
            }
            (plan, _) => self.carry_out(plan, head, body),
        }
    }

    pub(super) fn carry_out(&mut self, plan: Plan, head: &Head, body: Body) {
        match plan {
            Plan::Schedule(timetable) => self.schedule(head, body, &timetable),
            Plan::Queues(targets) => {
                let entry = Entry::new(head, body, self.now);
                self.retain(head, entry);
                self.publish(head, entry, targets, None);
            }
        }
    }
}
