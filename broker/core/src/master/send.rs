//! A send from a client or a bridge: checked, admitted, stored once, and confirmed.
//!
//! It is held while there is no room for it, and so is a large message while it goes to the log piece by piece. Each
//! attempt decides afresh.

use std::time::Duration;

use super::epoch::{Answer, Unit};
use super::parts::Parts;
use super::parts::room::Shortage;
use super::rules::access::Permissions;
use super::rules::admission::{self, Admitted, Candidate, NotAdmitted, Source};
use super::rules::dead_letters;
use super::rules::network::inbound;
use super::rules::publishing::{self, Plan};
use super::scheduler::Scheduler;
use super::staging::Staging;
use super::transactions::{TransactionKey, Transactions};
use super::waitlist::Need;
use crate::audit::Stamp;
use crate::bridge::Transfer;
use crate::command::{ConnectionId, Event, Request};
use crate::entry::Body;
use crate::message::{Envelope, Home, PIECE_BYTES};
use crate::{Refusal, Timestamp};

/// A hold that is shorter than this is not worth an amendment to the message's expiry.
const NOTICEABLE_HOLD: Duration = Duration::from_millis(10);

pub struct Send {
    pub from: ConnectionId,
    pub request: Request,
    origin: Origin,
    envelope: Box<Envelope>,
    arrived: Timestamp,
    pub staging: Staging,
    /// What its last attempt lacked.
    shortage: Shortage,
    /// Its connection has been told that it is held.
    told: bool,
}

pub enum Origin {
    Client(Option<TransactionKey>),
    Bridge(Box<Transfer>),
}

/// What a send works on.
pub struct Receivers<'a> {
    pub parts: &'a mut Parts,
    pub transactions: &'a mut Transactions,
    pub scheduler: &'a mut Scheduler,
}

impl Send {
    pub fn new(
        from: ConnectionId,
        request: Request,
        origin: Origin,
        envelope: Box<Envelope>,
        now: Timestamp,
    ) -> Self {
        Self {
            from,
            request,
            origin,
            envelope,
            arrived: now,
            staging: Staging::default(),
            shortage: Shortage::Log,
            told: false,
        }
    }

    pub fn transaction(&self) -> Option<&TransactionKey> {
        if let Origin::Client(transaction) = &self.origin { transaction.as_ref() } else { None }
    }

    pub fn size(&self) -> usize {
        self.envelope.size()
    }

    /// For one that is held.
    pub fn need(&self) -> Need {
        Need { shortage: self.shortage, is_forwarded: matches!(self.origin, Origin::Bridge(_)) }
    }

    /// With [`Answer::Later`] it must be attempted again when there may be more room.
    pub fn attempt(&mut self, unit: &mut Unit, to: &mut Receivers) -> Result<Answer, Refusal> {
        // That is what one lacks that is admitted, and is then held between its pieces.
        self.shortage = Shortage::Log;
        let result = match self.admit(unit, to) {
            Ok(None) => Ok(Answer::DONE),
            Ok(Some(admitted)) => self.store(unit, to, admitted),
            Err(NotAdmitted::Short(shortage)) => Ok(self.hold(unit, shortage)),
            Err(NotAdmitted::Refused(refusal)) => Err(self.refuse(unit, to, refusal)),
        };
        if !matches!(result, Ok(Answer::Later)) {
            self.staging.abandon(unit);
        }
        result
    }

    /// `None` if there is nothing to store.
    fn admit(&self, unit: &mut Unit, to: &mut Receivers) -> Result<Option<Admitted>, NotAdmitted> {
        let (Self { from, envelope, .. }, parts) = (self, &mut *to.parts);
        let head = &envelope.head;
        admission::check_size(unit, envelope)?;
        let candidate = match &self.origin {
            Origin::Bridge(transfer) => {
                let Some(targets) = inbound::targets(unit, parts, *from, transfer, head)? else {
                    return Ok(None);
                };
                Candidate::new(Source::Bridge, envelope).bound_for(targets)
            }
            Origin::Client(key) => {
                Permissions::of(unit, parts, *from).map_or(Ok(()), |user| user.may_send(head))?;
                let transaction = match key {
                    Some(key) => match to.transactions.check_send(unit, key, envelope.size())? {
                        None => return Ok(None),
                        uncommitted => uncommitted,
                    },
                    None if self.is_repeat(unit, parts) => {
                        parts.duplicates.count_dropped();
                        return Ok(None);
                    }
                    None => None,
                };
                if head.is_scheduler_command() {
                    return Ok(to.scheduler.command(unit, head).map(|()| None)?);
                }
                Candidate::new(
                    Source::Client { from: *from, mandatory: envelope.mandatory, transaction },
                    envelope,
                )
            }
        };
        let stored = self.staging.pieces().map(|_| Home::Log);
        admission::admit(unit, parts, Candidate { stored, ..candidate }).map(Some)
    }

    fn is_repeat(&self, unit: &Unit, parts: &Parts) -> bool {
        let has_come =
            |number| parts.sessions.of(self.from).is_some_and(|(_, it)| it.packets.has_received(number));
        parts.duplicates.is_resend(unit, &self.envelope.head, parts.connections[self.from].owner())
            || self.envelope.number.is_some_and(has_come)
    }

    /// A publisher to an exchange is told once that it waits.
    fn hold(&mut self, unit: &mut Unit, shortage: Shortage) -> Answer {
        self.shortage = shortage;
        let head = &self.envelope.head;
        if let Some((request, reason)) = self.request.id.zip(shortage.reason())
            && head.route.is_some()
            && head.path.is_empty()
            && !std::mem::replace(&mut self.told, true)
        {
            unit.tell(self.from, Event::Held { request, reason });
        }
        Answer::Later
    }

    fn refuse(&self, unit: &mut Unit, to: &mut Receivers, refusal: Refusal) -> Refusal {
        match (&refusal, self.transaction()) {
            // It goes back to its publisher, whose transaction goes on.
            (Refusal::Unroutable(_), _) if self.envelope.returnable => {}
            // Most transacted sends ask for no reply, so the commit must bring the news.
            (_, Some(key)) => to.transactions.doom(unit, to.parts, key, refusal.to_string()),
            (Refusal::Full { destination, .. }, None) => {
                if let Some(full) = to.parts.queues.named(destination) {
                    dead_letters::refused(unit, to.parts, full, &self.envelope);
                }
            }
            _ => {}
        }
        refusal
    }

    fn store(&mut self, unit: &mut Unit, to: &mut Receivers, admitted: Admitted) -> Result<Answer, Refusal> {
        let Admitted { plan, home, refused } = admitted;
        let parts = &mut *to.parts;
        let mut answer = Answer::Now;
        if refused.is_empty() || !plan.targets().is_empty() {
            // A transaction's body waits for its commit, and a large one lets other traffic in between its pieces.
            let is_staged =
                home == Home::Log && (self.envelope.size() > PIECE_BYTES || self.transaction().is_some());
            let staged =
                if is_staged { self.staging.advance(unit, &mut parts.room, &self.envelope) } else { None };
            if is_staged && staged.is_none() {
                return Ok(Answer::Later);
            }
            if let Origin::Client(Some(key)) = &self.origin {
                let body = staged.unwrap_or_else(|| unit.store(&self.envelope, home));
                let head = std::mem::take(&mut self.envelope.head);
                to.transactions.add_send(unit, parts, self.from, key, (head, body), plan.targets())?;
                return Ok(Answer::DONE);
            }
            if home == Home::Log || self.envelope.head.persistent {
                answer = Answer::DONE;
            }
            self.remember(unit, parts, home, (!refused.is_empty()).then_some(&plan));
            self.publish(unit, parts, plan, home, staged);
        }
        for &(full, _) in &refused {
            dead_letters::refused(unit, parts, full, &self.envelope);
        }
        refused.into_iter().next().map_or(Ok(answer), |(_, refusal)| Err(refusal))
    }

    /// Makes a resend a repeat. If the message reaches only the queues of a `partial` plan, it is one only for those.
    fn remember(&self, unit: &mut Unit, parts: &mut Parts, home: Home, partial: Option<&Plan>) {
        let head = &self.envelope.head;
        let durable = home == Home::Log || head.persistent;
        match (&self.origin, partial) {
            (Origin::Bridge(transfer), _) => inbound::remember(unit, parts, self.from, transfer, head, home),
            (Origin::Client(_), Some(plan)) => {
                let key = Stamp::of_key(head);
                let copies = plan.targets().iter().filter_map(|target| Some(key?.in_queue(target.queue.0)));
                parts.duplicates.remember(unit, copies, durable);
            }
            (Origin::Client(_), None) => {
                let stamps = Stamp::all_of(head, parts.connections[self.from].owner());
                parts.duplicates.remember(unit, stamps, durable);
            }
        }
        if let Some(number) = self.envelope.number {
            parts.sessions.set_received(unit, self.from, number, true);
        }
    }

    fn publish(&self, unit: &mut Unit, parts: &mut Parts, plan: Plan, home: Home, staged: Option<Body>) {
        let body =
            staged.inspect(|&body| unit.unstage(body)).unwrap_or_else(|| unit.store(&self.envelope, home));
        let head = &self.envelope.head;
        match &self.origin {
            Origin::Bridge(transfer) => {
                inbound::publish(unit, parts, transfer, head, body, plan.into_targets())
            }
            Origin::Client(_) => {
                let is_late = unit.now().since(self.arrived) >= NOTICEABLE_HOLD;
                publishing::carry_out(unit, parts, plan, head, body, is_late);
            }
        }
    }
}
