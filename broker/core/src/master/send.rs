//! A producer's send: checked, held while there is no room for it, stored once, and confirmed.
//!
//! A held send holds the later sends of its lane and nothing else. A large message is held too, while it goes to
//! the log piece by piece between other traffic.

use std::collections::{BTreeMap, VecDeque};

use super::routing::Target;
use super::schedule::is_scheduler_command;
use super::stock::Amount;
use super::transaction::TransactionKey;
use super::{Answer, Master};
use crate::command::{Command, ConnectionId, LaneId, TransactionId};
use crate::entry::Body;
use crate::message::{Envelope, Head, PIECE_BYTES};
use crate::settings::{Limits, WhenFull};
use crate::timetable::Timetable;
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
    awaits_log: bool,
    awaits_index: bool,
    log_full: bool,
    scratch_full: bool,
}

struct Send {
    request: Request,
    transaction: Option<TransactionKey>,
    envelope: Box<Envelope>,
    /// Its place in the log, and how many pieces are there.
    staged: Option<(Body, usize)>,
}

impl Admission {
    pub fn has_retries(&self) -> bool {
        self.retry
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
        transaction: Option<TransactionId>,
        envelope: Box<Envelope>,
    ) -> Result<Answer, Refusal> {
        let transaction = transaction.map(|id| TransactionKey::new(from, id));
        let mut send = Send { request, transaction, envelope, staged: None };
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
            self.abandon_pieces(send);
        }
        // Most transacted sends ask for no reply, so the commit must bring the news.
        if let (Err(refusal), Some(transaction)) = (&result, &send.transaction) {
            self.doom(transaction, refusal.to_string());
        }
        result
    }

    fn abandon_pieces(&mut self, send: &mut Send) {
        if let Some((body, _)) = send.staged.take() {
            self.unstage(body);
        }
    }

    fn store(&mut self, from: ConnectionId, send: &mut Send) -> Result<Answer, Refusal> {
        let (envelope, transaction) = (&*send.envelope, send.transaction.as_ref());
        let (head, size, limit) = (&envelope.head, envelope.size(), self.settings.limits.message_bytes);
        if size as u64 > limit.min(u32::MAX.into()) {
            return Err(Refusal::OverLimit(format!(
                "the message has {size} bytes; the broker's limit is {limit}"
            )));
        }
        let wanted = match transaction {
            Some(transaction) => self.check_transacted_send(from, transaction, size)?,
            None => !self.is_resend(head),
        };
        if !wanted {
            return Ok(Answer::DONE);
        }
        if is_scheduler_command(head) {
            return self.command_scheduler(head).map(|()| Answer::DONE);
        }
        let timetable =
            Timetable::of(&head.properties).map_err(|error| Refusal::InvalidMessage(error.to_string()))?;
        let addressees = self.addressees(head)?;
        self.check_addressees(from, &addressees)?;
        let sender = self.connection(from).sender.clone();
        let targets =
            if timetable.is_some() { Vec::new() } else { self.targets(&addressees, head, Some(&sender)) };

        // A transaction's messages are routed again at commit, and an XA branch may have to outlive this master.
        let lasting =
            transaction.is_some() || targets.iter().any(|target| self.queues[&target.queue].durable);
        let logged = (head.persistent && lasting)
            || matches!(transaction, Some(TransactionKey::Xa(_)))
            || timetable.is_some()
            || send.staged.is_some();
        if send.staged.is_none() && !self.has_room(logged, size as u32, &targets, transaction)? {
            return Ok(Answer::Later);
        }
        let in_pieces = logged && (size > PIECE_BYTES || transaction.is_some());
        if in_pieces && !self.stage(envelope, &mut send.staged) {
            return Ok(Answer::Later);
        }

        let staged = send.staged.take().map(|(body, _)| body);
        if let Some(transaction) = transaction {
            let body = staged.unwrap_or_else(|| self.keep(envelope));
            self.add_to_transaction(
                transaction,
                std::mem::take(&mut send.envelope.head),
                body,
                &sender,
                &targets,
            );
            return Ok(Answer::DONE);
        }
        let durable = logged || head.persistent;
        self.audit(head, durable);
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
        self.release_to_queues(head, body, timetable, targets);
        Ok(if durable { Answer::DONE } else { Answer::Now })
    }

    /// Publishes a stored message now, or schedules it.
    pub(super) fn release_to_queues(
        &mut self,
        head: &Head,
        body: Body,
        at: Option<Timetable>,
        targets: Vec<Target>,
    ) {
        match at {
            Some(timetable) => self.schedule(head, body, &timetable),
            None => self.publish(head, body, targets, None),
        }
    }

    /// Logs as many pieces as there is room for, and says whether that was the last.
    fn stage(&mut self, envelope: &Envelope, staged: &mut Option<(Body, usize)>) -> bool {
        let (body, done) = staged.get_or_insert_with(|| (self.allocate_logged(envelope), 0));
        let pieces = body.pieces().count();
        while *done < pieces && (pieces == 1 || self.journal.has_room()) {
            self.stage_piece(*body, envelope, *done);
            self.journal.seal();
            *done += 1;
        }
        self.admission.awaits_log |= *done < pieces;
        *done == pieces
    }

    fn has_room(
        &mut self,
        logged: bool,
        size: u32,
        targets: &[Target],
        transaction: Option<&TransactionKey>,
    ) -> Result<bool, Refusal> {
        let mut room = true;
        for target in targets {
            let uncommitted = transaction.map(|key| self.sent_in(key, target.queue)).unwrap_or_default();
            let Some(queue) = self.queues.get_mut(&target.queue) else { continue };
            let (limit, when_full) = queue.limit();
            let mut after = Amount::of(size);
            let never_fits = after.exceeds(limit) && (queue.durable || when_full != WhenFull::DropOldest);
            after += queue.stock.total;
            if when_full == WhenFull::Refuse {
                after += uncommitted;
            }
            if never_fits || (when_full == WhenFull::Refuse && after.exceeds(limit)) {
                let limit = if after.bytes > limit.bytes {
                    format!("{} bytes", limit.bytes)
                } else {
                    format!("{} messages", limit.messages)
                };
                return Err(Refusal::Full { destination: queue.destination.clone(), limit });
            }
            if when_full == WhenFull::Block && after.exceeds(limit) {
                queue.holds_producers = true;
                room = false;
            }
        }
        if targets.is_empty() && !logged && transaction.is_none() {
            return Ok(true);
        }
        let indexed = self.messages + self.durable.schedules().len() as u64;
        let index_full = indexed >= self.settings.limits.index_bytes / Limits::INDEX_BYTES_PER_MESSAGE;
        self.admission.awaits_index |= index_full;
        Ok(room && !index_full && !if logged { self.admission.log_full } else { self.admission.scratch_full })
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
                let (request, pieces) = (send.request, send.staged);
                let answer = self.attempt(from, send);
                let held = matches!(answer, Ok(Answer::Later));
                if !held || send.staged != pieces {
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
            let key = Some(TransactionKey::new(from, id));
            lanes.values().flatten().any(|send| send.transaction == key)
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

    /// A transaction has ended, so its held sends can be refused.
    pub(super) fn reconsider_held(&mut self) {
        self.admission.retry |= !self.admission.lanes.is_empty();
    }

    /// Forgets what a lost connection had waiting.
    pub(super) fn drop_held(&mut self, from: ConnectionId) {
        let keys: Vec<_> = self.admission.lanes.keys().copied().filter(|&(owner, _)| owner == from).collect();
        for key in keys {
            for mut send in self.admission.lanes.remove(&key).unwrap_or_default() {
                self.abandon_pieces(&mut send);
            }
        }
        self.admission.deferred.retain(|&(owner, ..)| owner != from);
        self.admission.retry |= !self.admission.deferred.is_empty();
    }
}
