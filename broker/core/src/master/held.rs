//! Sends that cannot go on yet, and the commands that must follow them.
//!
//! A held send holds the later sends of its lane and nothing else. Held lanes are retried in turn.

use std::collections::{BTreeMap, VecDeque};

use super::send::{Origin, Send};
use super::staging::Staging;
use super::transaction::TransactionKey;
use super::{Answer, Master};
use crate::command::{Command, ConnectionId, LaneId, TransactionId};
use crate::message::Envelope;
use crate::{Refusal, Request};

#[derive(Default)]
pub(super) struct Admission {
    /// None is empty.
    lanes: BTreeMap<(ConnectionId, LaneId), VecDeque<Send>>,
    /// Commands that must follow held sends.
    deferred: Vec<(ConnectionId, Request, Command)>,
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
        let mut send = Send { request, origin, envelope, staging: Staging::default(), told: false };
        let lane_is_held = self.admission.lanes.contains_key(&(from, lane));
        let answer = if lane_is_held { Answer::Later } else { self.attempt(from, &mut send)? };
        if let Answer::Later = answer {
            self.admission.lanes.entry((from, lane)).or_default().push_back(send);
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
                let answer = match self.attempt(from, send) {
                    // A rollback has overtaken it, which is no fault of the client's.
                    Err(Refusal::UnknownTransaction) => Ok(Answer::Now),
                    answer => answer,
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
        for (from, request, command) in std::mem::take(&mut self.admission.deferred) {
            self.handle(from, request, command);
        }
    }

    /// Whether the command would overtake a held send that belongs before it.
    pub(super) fn must_wait_for_sends(&self, from: ConnectionId, command: &Command) -> bool {
        let Admission { lanes, deferred, .. } = &self.admission;
        let holds = |id| {
            let key = TransactionKey::new(from, id);
            lanes.values().flatten().any(|send| send.origin.transaction() == Some(&key))
        };
        match command {
            Command::Commit { transaction, .. } => holds(transaction.clone()),
            Command::Prepare(xid) => holds(TransactionId::Xa(xid.clone())),
            Command::Close { .. } => {
                lanes.keys().any(|&(owner, _)| owner == from)
                    || deferred.iter().any(|&(owner, ..)| owner == from)
            }
            _ => false,
        }
    }

    pub(super) fn defer(&mut self, from: ConnectionId, request: Request, command: Command) {
        if let Command::Close { seen } = command {
            // What they hold may be what keeps the queue full.
            self.remove_consumers(from, seen);
        }
        self.admission.deferred.push((from, request, command));
    }

    /// A transaction or a pause has ended, so held sends may be dropped or go on.
    pub(super) fn reconsider_held(&mut self) {
        self.admission.retry |= !self.admission.lanes.is_empty();
    }

    /// Forgets what a lost connection had waiting.
    pub(super) fn drop_held(&mut self, from: ConnectionId) {
        let keys: Vec<_> = self.admission.lanes.keys().copied().filter(|&(owner, _)| owner == from).collect();
        for key in keys {
            for mut send in self.admission.lanes.remove(&key).unwrap_or_default() {
                self.abandon_pieces(&mut send.staging);
            }
        }
        self.admission.deferred.retain(|&(owner, ..)| owner != from);
        self.admission.retry |= !self.admission.deferred.is_empty();
    }
}
