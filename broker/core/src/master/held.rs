//! Sends that cannot go on yet, and the commands that must follow them.
//!
//! A lane runs its commands in the order they came. A commit or prepare has a place in every lane in which its
//! transaction has sent, and a close in every lane of its connection. Held lanes are retried in turn.

use std::collections::{BTreeMap, BTreeSet, VecDeque};

use super::send::{Origin, Send};
use super::staging::Staging;
use super::transaction::TransactionKey;
use super::{Answer, Master, Waiter};
use crate::command::{Command, ConnectionId, LaneId, Reply, Seen, TransactionId, Xid};
use crate::message::Envelope;
use crate::{Refusal, Request};

pub(super) type Lane = (ConnectionId, LaneId);

/// A commit, prepare or close that waits for its turn.
struct Deferred {
    ticket: u64,
    from: ConnectionId,
    request: Request,
    lanes: BTreeSet<Lane>,
    ending: Ending,
}

enum Ending {
    Commit { key: TransactionKey, one_phase: bool },
    Prepare(Xid),
    Close(Seen),
}

impl Deferred {
    fn has_place_in(&self, lane: Lane) -> bool {
        self.lanes.contains(&lane) || (self.is_close() && lane.0 == self.from)
    }

    fn is_close(&self) -> bool {
        matches!(self.ending, Ending::Close(_))
    }

    fn transaction(&self) -> Option<TransactionKey> {
        match &self.ending {
            Ending::Commit { key, .. } => Some(key.clone()),
            Ending::Prepare(xid) => Some(TransactionKey::Xa(xid.clone())),
            Ending::Close(_) => None,
        }
    }

    fn follows(&self, earlier: &Self) -> bool {
        let meets = |one: &Self, other: &Self| one.lanes.iter().any(|&lane| other.has_place_in(lane));
        meets(self, earlier)
            || meets(earlier, self)
            || (self.is_close() && self.from == earlier.from)
            || self.transaction().is_some_and(|key| Some(key) == earlier.transaction())
    }
}

#[derive(Default)]
pub(super) struct Admission {
    /// None is empty.
    lanes: BTreeMap<(ConnectionId, LaneId), VecDeque<Send>>,
    /// In the order they came.
    deferred: Vec<Deferred>,
    /// Numbers what waits, in the order it came.
    tickets: u64,
    /// Something has changed that may let a held send go on.
    retry: bool,
    /// The last lane that got anywhere, so that the next retry starts after it.
    last_served: Option<(ConnectionId, LaneId)>,
    pub awaits_log: bool,
    pub awaits_index: bool,
    pub log_full: bool,
    pub scratch_full: bool,
}

impl Admission {
    fn take_ticket(&mut self) -> u64 {
        self.tickets += 1;
        self.tickets
    }

    /// Whether a send with this ticket is behind a commit, prepare or close.
    fn is_behind_deferred(&self, lane: Lane, ticket: u64) -> bool {
        self.deferred.iter().any(|deferred| deferred.ticket < ticket && deferred.has_place_in(lane))
    }

    pub fn is_closing(&self, connection: ConnectionId) -> bool {
        self.deferred.iter().any(|deferred| deferred.is_close() && deferred.from == connection)
    }

    fn must_wait(&self, command: &Deferred) -> bool {
        let mut firsts = self.lanes.iter().filter_map(|(&lane, sends)| Some((lane, sends.front()?.ticket)));
        firsts.any(|(lane, ticket)| ticket < command.ticket && command.has_place_in(lane))
            || self.deferred.iter().any(|earlier| earlier.ticket < command.ticket && command.follows(earlier))
    }

    pub fn has_retries(&self) -> bool {
        self.retry
    }

    pub fn holds_sends(&self) -> bool {
        !self.lanes.is_empty()
    }

    /// Those of the connections from `first` to `last`.
    pub fn held_sends(&self, first: ConnectionId, last: ConnectionId) -> u64 {
        let lanes = self.lanes.range((first, LaneId(0))..=(last, LaneId(u64::MAX)));
        lanes.map(|(_, sends)| sends.len() as u64).sum()
    }

    /// Whether a held send has pieces in the log.
    pub fn is_staging(&self) -> bool {
        self.lanes.values().filter_map(VecDeque::front).any(|send| send.staging.progress.is_some())
    }

    pub fn log_has_room(&mut self) {
        self.retry |= std::mem::take(&mut self.awaits_log);
    }

    pub fn message_left(&mut self, queue_held_producers: bool) {
        self.retry |= queue_held_producers || std::mem::take(&mut self.awaits_index);
    }
}

impl Master {
    pub fn set_pressure(&mut self, log_full: bool, scratch_full: bool) {
        let admission = &mut self.admission;
        (admission.log_full, admission.scratch_full, admission.retry) = (log_full, scratch_full, true);
    }

    pub(super) fn send(
        &mut self,
        from: ConnectionId,
        request: Request,
        lane: LaneId,
        origin: Origin,
        envelope: Box<Envelope>,
    ) -> Result<Answer, Refusal> {
        let (lane, ticket) = ((from, lane), self.admission.take_ticket());
        // A send for a transaction that is not open stores nothing, and must not join a later one of that name.
        let is_void = origin.transaction().is_some_and(|key| {
            self.open_transaction(key).map(|transaction| transaction.lanes.insert(lane)).is_none()
        });
        let is_behind =
            self.admission.lanes.contains_key(&lane) || self.admission.is_behind_deferred(lane, ticket);
        let mut send = Send {
            request,
            origin,
            envelope,
            staging: Staging::default(),
            told: false,
            ticket,
            waited: false,
        };
        let answer = if is_behind && !is_void { Answer::Later } else { self.attempt(from, &mut send)? };
        if let Answer::Later = answer {
            send.waited = true;
            self.admission.lanes.entry(lane).or_default().push_back(send);
        }
        Ok(answer)
    }

    fn attempt(&mut self, from: ConnectionId, send: &mut Send) -> Result<Answer, Refusal> {
        let result = self.store(from, send);
        if !matches!(result, Ok(Answer::Later)) {
            self.abandon_pieces(&mut send.staging);
        }
        match (&result, send.origin.transaction()) {
            // It goes back to its publisher, whose transaction goes on.
            (Err(Refusal::Unroutable(_)), _) if send.envelope.returnable => {}
            // Most transacted sends ask for no reply, so the commit must bring the news.
            (Err(refusal), Some(transaction)) => self.doom(transaction, refusal.to_string()),
            (Err(Refusal::Full { destination, .. }), None) => {
                self.dead_letter_refused(destination, &send.envelope)
            }
            _ => {}
        }
        result
    }

    pub(super) fn retry_held(&mut self) {
        if !std::mem::take(&mut self.admission.retry) {
            return;
        }
        let mut keys: Vec<_> = self.admission.lanes.keys().copied().collect();
        let served = keys.partition_point(|&key| Some(key) <= self.admission.last_served);
        keys.rotate_left(served);
        for key @ (from, _) in keys {
            let mut lane = self.admission.lanes.remove(&key).unwrap_or_default();
            while let Some(send) = lane.front_mut() {
                let (request, pieces) = (send.request, send.staging.progress);
                let answer = match self.admission.is_behind_deferred(key, send.ticket) {
                    true => Ok(Answer::Later),
                    false => self.attempt(from, send),
                };
                let held = matches!(answer, Ok(Answer::Later));
                if !held || send.staging.progress != pieces {
                    self.admission.last_served = Some(key);
                }
                self.answer(from, request, answer);
                if held {
                    self.admission.lanes.insert(key, lane);
                    break;
                }
                lane.pop_front();
            }
        }
        while let Some(at) = self.admission.deferred.iter().position(|it| !self.admission.must_wait(it)) {
            let Deferred { from, request, ending, .. } = self.admission.deferred.remove(at);
            let answer = match ending {
                Ending::Commit { key, one_phase } => {
                    self.commit(from, key, one_phase).map(|()| Answer::Settled)
                }
                Ending::Prepare(xid) => self.prepare(from, xid).map(Answer::Durably),
                Ending::Close(seen) => {
                    self.close(from, seen);
                    Ok(Answer::Settled)
                }
            };
            self.answer(from, request, answer);
            self.reconsider_held();
        }
    }

    /// Makes a commit, prepare or close wait if something that came before it is waiting, and says whether it does.
    pub(super) fn defer(&mut self, from: ConnectionId, request: Request, command: &Command) -> bool {
        if self.admission.lanes.is_empty() && self.admission.deferred.is_empty() {
            return false;
        }
        let ending = match command {
            Command::Commit { transaction, one_phase } => {
                Ending::Commit { key: TransactionKey::new(from, transaction.clone()), one_phase: *one_phase }
            }
            Command::Prepare(xid) => Ending::Prepare(xid.detached()),
            Command::Close { seen } if self.connections.contains_key(&from) => Ending::Close(*seen),
            _ => return false,
        };
        let ticket = self.admission.take_ticket();
        let mut deferred = Deferred { ticket, from, request, lanes: BTreeSet::new(), ending };
        if let Some(key) = deferred.transaction() {
            let Some(transaction) = self.transactions.get(&key) else { return false };
            deferred.lanes.clone_from(&transaction.lanes);
        }
        if !self.admission.must_wait(&deferred) {
            return false;
        }
        match (&mut deferred.ending, command) {
            // What they hold may be what keeps the queue full.
            (Ending::Close(seen), _) => self.remove_consumers(from, *seen),
            (Ending::Commit { key, .. }, Command::Commit { transaction: TransactionId::Local(_), .. }) => {
                let old = std::mem::replace(key, TransactionKey::Committing(ticket));
                self.rename_transaction(from, &old, key);
            }
            _ => {}
        }
        self.admission.deferred.push(deferred);
        true
    }

    fn rename_transaction(&mut self, from: ConnectionId, old: &TransactionKey, new: &TransactionKey) {
        let Some(transaction) = self.transactions.remove(old) else { return };
        self.transactions.insert(new.clone(), transaction);
        self.connection_mut(from).transactions.remove(old);
        self.connection_mut(from).transactions.insert(new.clone());
        for send in self.admission.lanes.values_mut().flatten() {
            if send.origin.transaction() == Some(old) {
                send.origin = Origin::Client(Some(new.clone()));
            }
        }
    }

    /// Answers what was waiting for a transaction that has been undone.
    pub(super) fn cancel_held(&mut self, key: &TransactionKey) {
        let mut cancelled = Vec::new();
        self.admission.lanes.retain(|&(from, _), sends| {
            let (own, others) = sends.drain(..).partition(|send| send.origin.transaction() == Some(key));
            *sends = others;
            cancelled.extend(own.into_iter().map(|send| (from, send)));
            !sends.is_empty()
        });
        for (from, mut send) in cancelled {
            self.abandon_pieces(&mut send.staging);
            self.finish(from, send.request, Ok(Reply::Done));
        }
        let ends = self.admission.deferred.extract_if(.., |it| it.transaction().as_ref() == Some(key));
        for Deferred { from, request, .. } in Vec::from_iter(ends) {
            let refusal = Refusal::RolledBack("it was undone while this command waited".to_owned());
            self.urgently(Waiter::Finish(from, request, Err(refusal)));
        }
        self.reconsider_held();
    }

    /// A transaction or a pause has ended, so held sends may be dropped or go on.
    pub(super) fn reconsider_held(&mut self) {
        self.admission.retry |= !self.admission.lanes.is_empty() || !self.admission.deferred.is_empty();
    }

    /// Forgets what a lost connection had waiting.
    pub(super) fn drop_held(&mut self, from: ConnectionId) {
        let keys: Vec<_> = self.admission.lanes.keys().copied().filter(|&(owner, _)| owner == from).collect();
        for key in keys {
            for mut send in self.admission.lanes.remove(&key).unwrap_or_default() {
                self.abandon_pieces(&mut send.staging);
            }
        }
        self.admission.deferred.retain(|deferred| deferred.from != from);
        for deferred in &mut self.admission.deferred {
            deferred.lanes.retain(|lane| lane.0 != from);
        }
        for transaction in self.transactions.values_mut() {
            transaction.lanes.retain(|lane| lane.0 != from);
        }
        self.reconsider_held();
    }
}
