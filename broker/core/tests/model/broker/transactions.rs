//! Local transactions and XA branches while they are open or prepared.

use ferrymq_core::command::{ConnectionId, TransactionId};

use super::branches::Fate;
use super::lanes::{Lane, What};
use super::queues::State;
use super::settling::Held;
use super::{Asker, Broker};
use crate::situations::Situation::*;
use crate::trace::{Answer, Message, Name};

#[derive(Clone, Hash)]
pub struct Transaction {
    /// The clock at its `Begin`. Unlike its id, this is never used again.
    pub serial: u64,
    pub id: TransactionId,
    /// A local one whose commit has arrived, so that its number is free.
    is_ending: bool,
    pub members: Vec<ConnectionId>,
    pub lanes: Vec<Lane>,
    /// Each with whether it is logged.
    pub sends: Vec<(Message, bool)>,
    /// An entry for each copy that it will put in a queue that refuses when full.
    pub sent_to: Vec<Name>,
    has_acknowledged: bool,
    pub is_doomed: bool,
    /// It is being replayed, and is whole only once this `End` has been repeated.
    pub awaited_end: Option<(ConnectionId, u64)>,
    pub is_prepared: bool,
}

impl Transaction {
    pub fn is_xa(&self) -> bool {
        matches!(self.id, TransactionId::Xa(_))
    }
}

impl Broker {
    pub(super) fn transaction(&self, serial: u64) -> Option<&Transaction> {
        self.transactions.iter().find(|it| it.serial == serial)
    }

    pub(super) fn transaction_mut(&mut self, serial: u64) -> &mut Transaction {
        self.transactions.iter_mut().find(|it| it.serial == serial).expect("it has not ended")
    }

    /// The one that the connection means by this id.
    fn named(&self, from: ConnectionId, id: &TransactionId) -> Option<&Transaction> {
        self.transactions
            .iter()
            .find(|it| it.id == *id && (it.is_xa() || (it.members == [from] && !it.is_ending)))
    }

    pub(super) fn open_named(&self, from: ConnectionId, id: &TransactionId) -> Option<u64> {
        self.named(from, id).filter(|it| !it.is_prepared).map(|it| it.serial)
    }

    /// A client that has reconnected replays a branch whose end it has not heard of, however far that had got.
    fn is_replay(&self, from: ConnectionId, id: &TransactionId) -> bool {
        let is_over = self
            .named(from, id)
            .map_or(matches!(self.fate(id), Some(Fate::Ended { .. })), |it| it.is_prepared);
        is_over && self.connection(from).resumed
    }

    pub(super) fn begin(&mut self, from: Asker, id: &TransactionId) {
        let connection = from.connection;
        match self.named(connection, id).map(|it| (it.serial, it.is_prepared)) {
            _ if self.is_replay(connection, id) => self.reached.add(ReplayAbsorbed),
            Some((_, true)) => return self.answer(from, Answer::IllegalState),
            Some((serial, false)) => {
                let members = &mut self.transaction_mut(serial).members;
                let joins = !members.contains(&connection);
                members.extend(joins.then_some(connection));
                self.reached.add_if(joins, BranchJoined);
                self.set_fate(id, Some(Fate::Spoiled));
            }
            None => {
                let is_reuse = self.transactions.iter().any(|it| it.id == *id && it.members == [connection]);
                self.reached.add_if(is_reuse, NumberReusedWhileCommitWaits);
                self.transactions.push(Transaction {
                    serial: self.clock,
                    id: id.clone(),
                    is_ending: false,
                    members: vec![connection],
                    lanes: Vec::new(),
                    sends: Vec::new(),
                    sent_to: Vec::new(),
                    has_acknowledged: false,
                    is_doomed: false,
                    awaited_end: None,
                    is_prepared: false,
                });
                self.judge_replay(connection, self.clock, id);
            }
        }
        self.answer(from, Answer::Done);
    }

    /// A send has arrived. Gives its transaction, or its answer if that is not open.
    pub(super) fn add_lane(&mut self, id: &TransactionId, lane: Lane) -> Result<u64, Answer> {
        let answer = if self.is_replay(lane.0, id) { Answer::Done } else { Answer::UnknownTransaction };
        let serial = self.open_named(lane.0, id).ok_or(answer)?;
        self.transaction_mut(serial).lanes.push(lane);
        Ok(serial)
    }

    pub(super) fn add_send(&mut self, serial: u64, message: Message, is_logged: bool, targets: &[usize]) {
        let refusing = targets.iter().map(|&q| &self.queues[q]).filter(|queue| queue.refuses_when_full());
        let names: Vec<_> = refusing.map(|queue| queue.name.clone()).collect();
        let transaction = self.transaction_mut(serial);
        transaction.sends.push((message, is_logged));
        transaction.sends.sort_by_key(|(message, _)| message.producer);
        transaction.sent_to.extend(names);
        transaction.sent_to.sort();
    }

    pub(super) fn acknowledge_in(&mut self, serial: u64, taken: Vec<Held>) {
        let transaction = self.transaction_mut(serial);
        transaction.has_acknowledged |= !taken.is_empty();
        let id = transaction.id.clone();
        self.set_fate(&id, Some(Fate::Spoiled));
        for held @ Held { consumer, since, .. } in taken {
            let (q, c) = self.locate(held);
            self.queues[q].copies[c].state = State::Out { consumer, since, acknowledged_in: Some(serial) };
        }
    }

    pub(super) fn doom(&mut self, serial: u64) {
        let transaction = self.transaction_mut(serial);
        transaction.is_doomed = true;
        let id = transaction.id.clone();
        self.set_fate(&id, Some(Fate::Spoiled));
    }

    /// A commit in one phase or two, or with `None` a prepare, has arrived.
    pub(super) fn ask_to_end(&mut self, from: Asker, id: &TransactionId, one_phase: Option<bool>) {
        let Some(serial) = self.named(from.connection, id).map(|it| it.serial) else {
            return self.answer(from, self.answer_when_gone(from.connection, id, one_phase));
        };
        let transaction = self.transaction_mut(serial);
        transaction.is_ending = !transaction.is_xa();
        let lanes = transaction.lanes.clone();
        self.wait_in(lanes, from, What::End { transaction: serial, id: id.clone(), one_phase });
    }

    /// Its turn has come.
    pub(super) fn end(&mut self, from: Asker, serial: u64, id: &TransactionId, one_phase: Option<bool>) {
        let Some(transaction) = self.transaction(serial) else {
            let answer = self.answer_when_gone(from.connection, id, one_phase);
            let is_undone = self.fate(id) != Some(&Fate::Ended { committed: true });
            return self.owe(
                from,
                [answer].into_iter().chain(is_undone.then_some(Answer::RolledBack)).collect(),
                false,
            );
        };
        let answer = match (transaction.is_prepared, one_phase) {
            (true, None) if self.connection(from.connection).resumed => Answer::Prepared,
            (true, None) | (false, Some(false)) => return self.answer(from, Answer::IllegalState),
            (false, _) if transaction.is_doomed || transaction.awaited_end.is_some() => {
                self.reached.add(DoomedRolledBack);
                self.set_fate(id, Some(Fate::Ended { committed: false }));
                self.undo(serial);
                return self.answer(from, Answer::RolledBack);
            }
            (false, None) if transaction.sends.is_empty() && !transaction.has_acknowledged => {
                self.commit(serial);
                Answer::ReadOnly
            }
            (false, None) => {
                // From here on its commit waits for no lane, where a later transaction's send could be held.
                let transaction = self.transaction_mut(serial);
                transaction.is_prepared = true;
                transaction.members.clear();
                transaction.lanes.clear();
                self.set_fate(id, None);
                Answer::Prepared
            }
            (_, Some(_)) => {
                self.commit(serial);
                Answer::Done
            }
        };
        self.confirm(from, answer);
    }

    /// Takes the transaction out, with what it has acknowledged: each consumer's together, the oldest first.
    fn take_transaction(&mut self, serial: u64) -> (Transaction, Vec<Held>) {
        let mut taken: Vec<_> =
            self.deliveries().filter(|held| held.acknowledged_in == Some(serial)).collect();
        taken.sort_by_key(|held| (held.consumer, held.since));
        let at = self.transactions.iter().position(|it| it.serial == serial).expect("it has not ended");
        (self.transactions.remove(at), taken)
    }

    fn commit(&mut self, serial: u64) {
        let (transaction, taken) = self.take_transaction(serial);
        if !taken.is_empty() && !transaction.sends.is_empty() {
            self.reached.add(if transaction.is_xa() { BranchCommitted } else { LocalCommitted });
        }
        self.set_fate(&transaction.id, Some(Fate::Ended { committed: true }));
        for held in taken {
            let (q, c) = self.locate(held);
            self.consume(q, c);
        }
        for (message, is_logged) in transaction.sends {
            self.publish_committed(message, is_logged);
        }
    }

    pub(super) fn rollback(&mut self, from: Asker, id: &TransactionId) {
        let Some(serial) = self.named(from.connection, id).map(|it| it.serial) else {
            return self.answer(from, self.answer_to_late_rollback(from.connection, id));
        };
        self.set_fate(id, Some(Fate::Ended { committed: false }));
        self.undo(serial);
        self.confirm(from, Answer::Done);
    }

    /// What it has acknowledged stays with its consumer, whose application has seen it. If that has gone, it has failed.
    fn undo(&mut self, serial: u64) {
        self.cancel_sends(serial);
        for held @ Held { consumer, since, .. } in self.take_transaction(serial).1 {
            let (q, c) = self.locate(held);
            let Some(had_room) = self.consumer(consumer).map(|it| self.has_room(it)) else {
                self.blame(q, c);
                continue;
            };
            self.queues[q].copies[c].state = State::Out { consumer, since, acknowledged_in: None };
            self.mark_seen(held);
            self.reached.add_if(
                !had_room && self.consumer(consumer).is_some_and(|it| self.has_room(it)),
                RollbackGivesRoom,
            );
        }
    }

    /// A transaction ends with its last member. One that loses a member cannot know that it has all of its work.
    pub(super) fn leave_transactions(&mut self, connection: ConnectionId, is_lost: bool) {
        while let Some(transaction) = self.transactions.iter_mut().find(|it| it.members.contains(&connection))
        {
            transaction.members.retain(|&member| member != connection);
            let serial = transaction.serial;
            if transaction.members.is_empty() {
                self.undo(serial);
            } else if is_lost {
                self.reached.add(MemberLost);
                self.doom(serial);
            } else {
                self.reached.add(MemberLeft);
            }
        }
    }
}
