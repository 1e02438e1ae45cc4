//! Transactions, local and XA.
//!
//! Bodies go to the log (or to scratch) as they are sent, and only their heads stay here. The commit routes them
//! and writes one unit of small records. An open transaction is live state: it ends with its connection or epoch.

use std::collections::{BTreeMap, BTreeSet};

use super::Master;
use super::consumer::ConsumerKey;
use super::held::Lane;
use super::queue::Queue;
use super::routing::Target;
use super::send::Plan;
use super::stock::Amount;
use super::unsettled::Held;
use crate::Refusal;
use crate::audit::Stamp;
use crate::command::{ConnectionId, Span, TransactionId, Xid};
use crate::entry::{Body, Position, QueueId};
use crate::message::{Head, Home};
use crate::settings::WhenFull;
use crate::timetable::Timetable;

/// XA itself allows 64. The broker remembers many XIDs after their connections have gone.
const XID_PART_BYTES_MAX: usize = 256;

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum TransactionKey {
    Local(ConnectionId, u64),
    /// A local one whose commit is waiting. Its number is free again.
    Committing(u64),
    Xa(Xid),
}

impl TransactionKey {
    pub fn new(connection: ConnectionId, id: TransactionId) -> Self {
        match id {
            TransactionId::Local(number) => Self::Local(connection, number),
            TransactionId::Xa(xid) => Self::Xa(xid.detached()),
        }
    }
}

#[derive(Default)]
pub(super) struct Transaction {
    /// The connections that have begun or joined it.
    pub members: Vec<ConnectionId>,
    /// Those in which it has sent, until it is prepared.
    pub lanes: BTreeSet<Lane>,
    /// The user who began it; empty without logins.
    pub owner: String,
    /// Each with its sender, for `noLocal`.
    pub sends: Vec<(Body, Head, Option<String>)>,
    bytes: u64,
    /// What it has sent to queues that refuse when full.
    sent_to: BTreeMap<QueueId, Amount>,
    settled: BTreeMap<ConsumerKey, Vec<Held>>,
    /// Settlements of a branch that an earlier master prepared.
    pub inherited: Vec<(QueueId, Position)>,
    settlements: u64,
    /// Why it cannot commit.
    pub doomed: Option<String>,
    /// A branch that is being replayed is whole only once this connection has repeated this `End`.
    pub awaited_end: Option<(ConnectionId, u64)>,
    /// Its number in durable state.
    pub prepared: Option<u64>,
}

impl Transaction {
    pub fn holds(&self, consumer: ConsumerKey, queue: QueueId) -> bool {
        self.settled.get(&consumer).is_some_and(|taken| taken.iter().any(|held| held.queue == queue))
    }

    pub fn settlements(&self) -> impl Iterator<Item = (QueueId, Position)> {
        self.settled
            .values()
            .flatten()
            .map(|held| (held.queue, held.position))
            .chain(self.inherited.iter().copied())
    }
}

impl Master {
    pub(super) fn begin(&mut self, from: ConnectionId, id: TransactionId) -> Result<(), Refusal> {
        if let TransactionId::Xa(xid) = &id
            && xid.global.len().max(xid.branch.len()) > XID_PART_BYTES_MAX
        {
            return Err(Refusal::OverLimit(format!(
                "each part of an XID may have {XID_PART_BYTES_MAX} bytes"
            )));
        }
        let key = TransactionKey::new(from, id);
        if self.is_replay(from, &key) {
            return Ok(());
        }
        self.check_per_connection("open transactions", self.connection(from).transactions.len())?;
        let new = Transaction { owner: self.owner(from).to_owned(), ..Transaction::default() };
        let was_open = self.transactions.contains_key(&key);
        let transaction = self.transactions.entry(key.clone()).or_insert(new);
        if transaction.prepared.is_some() {
            return Err(Refusal::IllegalState("the branch is already prepared".to_owned()));
        }
        if !transaction.members.contains(&from) {
            transaction.members.push(from);
            self.connection_mut(from).transactions.insert(key.clone());
        }
        if let TransactionKey::Xa(xid) = &key {
            self.branch_begun(from, xid, was_open);
        }
        Ok(())
    }

    /// Takes a connection that is ending out of its open transactions. One with no other member is undone.
    pub(super) fn leave_transactions(&mut self, id: ConnectionId, is_lost: bool) {
        let Some(connection) = self.connections.get_mut(&id) else { return };
        for key in std::mem::take(&mut connection.transactions) {
            let Some(transaction) = self.open_transaction(&key) else { continue };
            transaction.members.retain(|&member| member != id);
            if transaction.members.is_empty() {
                self.undo(&key);
            } else if is_lost {
                self.doom(&key, "one of the connections that worked in it was lost".to_owned());
            }
        }
    }

    pub(super) fn open_transaction(&mut self, key: &TransactionKey) -> Option<&mut Transaction> {
        self.transactions.get_mut(key).filter(|transaction| transaction.prepared.is_none())
    }

    pub(super) fn doom(&mut self, key: &TransactionKey, reason: String) {
        let Some(transaction) = self.open_transaction(key) else { return };
        transaction.doomed.get_or_insert(reason);
        if let TransactionKey::Xa(xid) = key {
            self.forbid_replay(xid);
        }
    }

    /// Whether the send is worth storing.
    pub(super) fn check_transacted_send(
        &mut self,
        from: ConnectionId,
        key: &TransactionKey,
        size: usize,
    ) -> Result<bool, Refusal> {
        if self.is_replay(from, key) {
            return Ok(false);
        }
        let limits = self.settings.limits.clone();
        let transaction = self.open_transaction(key).ok_or(Refusal::UnknownTransaction)?;
        if transaction.doomed.is_some() {
            return Ok(false);
        }
        let (messages, bytes) = (limits.transaction_messages, limits.transaction_bytes);
        if transaction.sends.len() as u64 >= messages || transaction.bytes + size as u64 > bytes {
            let text = format!(
                "a transaction may send at most {messages} messages and {bytes} bytes; commit sooner"
            );
            return Err(Refusal::OverLimit(text));
        }
        Ok(true)
    }

    pub(super) fn sent_in(&self, key: &TransactionKey, queue: QueueId) -> Amount {
        self.transactions
            .get(key)
            .and_then(|transaction| transaction.sent_to.get(&queue).copied())
            .unwrap_or_default()
    }

    pub(super) fn add_to_transaction(
        &mut self,
        from: ConnectionId,
        key: &TransactionKey,
        head: Head,
        body: Body,
        to: &[Target],
    ) {
        let sender = self.connection(from).sender.to_string();
        let transaction = self.transactions.get_mut(key).expect("the send has just been checked");
        transaction.bytes += u64::from(body.size);
        transaction.sends.push((body, head, Some(sender)));
        let refuses = |queue: &Queue| queue.limit().1 == WhenFull::Refuse || queue.rejects_publishes();
        for target in to.iter().filter(|target| refuses(&self.queues[&target.queue])) {
            *transaction.sent_to.entry(target.queue).or_default() += Amount::of(body.size);
        }
    }

    pub(super) fn settle_in(&mut self, key: TransactionKey, consumer: ConsumerKey, span: Span) {
        if self.open_transaction(&key).is_none() {
            return;
        }
        if let TransactionKey::Xa(xid) = &key {
            self.forbid_replay(xid);
        }
        let limit = self.settings.limits.transaction_messages;
        let Some(taken) = self.change_credit(consumer, |consumer| consumer.unsettled.claim(span)).flatten()
        else {
            self.doom(&key, "it acknowledged messages that its consumer no longer holds".to_owned());
            return self.claim_mismatched(consumer, span);
        };
        let Some(transaction) = self.open_transaction(&key) else { return };
        transaction.settlements += taken.len() as u64;
        transaction.settled.entry(consumer).or_default().extend(taken);
        if transaction.settlements > limit {
            self.doom(&key, format!("a transaction may consume at most {limit} messages; commit sooner"));
        }
    }

    pub(super) fn take_transaction(&mut self, key: &TransactionKey) -> Option<Transaction> {
        let transaction = self.transactions.remove(key)?;
        for member in &transaction.members {
            if let Some(connection) = self.connections.get_mut(member) {
                connection.transactions.remove(key);
            }
        }
        self.reconsider_held();
        Some(transaction)
    }

    pub(super) fn commit(
        &mut self,
        from: ConnectionId,
        key: TransactionKey,
        one_phase: bool,
    ) -> Result<(), Refusal> {
        match self.transactions.get(&key) {
            None if matches!(key, TransactionKey::Local(..)) => {
                return Err(Refusal::RolledBack("it was not open on this connection".to_owned()));
            }
            None => {
                if one_phase {
                    self.fail_if_rolled_back(from, &key)?;
                }
                return self.replayed_end(from, &key, true);
            }
            Some(transaction) if transaction.prepared.is_some() => {}
            Some(_) if !one_phase => {
                return Err(Refusal::IllegalState("a two-phase commit needs a prepare first".to_owned()));
            }
            Some(_) => {
                self.fail_if_doomed(&key)?;
                self.conclude(&key, true);
            }
        }
        self.carry_through(&key);
        Ok(())
    }

    /// Commits a transaction that may commit.
    pub(super) fn carry_through(&mut self, key: &TransactionKey) {
        let Some(transaction) = self.take_transaction(key) else { return };
        // Whatever is durable about it is written first, so that its live messages wait for the commit as well.
        self.close_out(key, &transaction, true);
        for (consumer, taken) in &transaction.settled {
            if let Some(consumer) = self.consumers.get_mut(consumer) {
                consumer.unsettled.forget_claims(taken);
            }
        }
        self.review_handovers();
        for (queue, position) in transaction.settlements() {
            if let Some(entry) = self.entry(queue, position) {
                self.consume(queue, entry);
            }
        }
        for (body, head, sender) in transaction.sends {
            if self.is_resend(&head, &transaction.owner) {
                self.totals.duplicates_dropped += 1;
                self.release(body);
                continue;
            }
            self.audit(Stamp::all_of(&head, &transaction.owner), body.home == Home::Log);
            let plan = match Timetable::of(&head.properties) {
                Ok(Some(timetable)) => Plan::Schedule(timetable),
                _ => Plan::Queues(self.route_accepted(&head, sender.as_deref())),
            };
            self.carry_out_late(plan, &head, body);
        }
    }

    pub(super) fn fail_if_doomed(&mut self, key: &TransactionKey) -> Result<(), Refusal> {
        let Some(transaction) = self.open_transaction(key) else { return Ok(()) };
        let partial = transaction.awaited_end.map(|_| "its client replayed only a part of it".to_owned());
        let Some(reason) = transaction.doomed.take().or(partial) else { return Ok(()) };
        self.conclude(key, false);
        self.undo(key);
        Err(Refusal::RolledBack(reason))
    }

    pub(super) fn rollback(&mut self, from: ConnectionId, id: TransactionId) -> Result<(), Refusal> {
        let key = TransactionKey::new(from, id);
        if matches!(key, TransactionKey::Xa(_)) && !self.transactions.contains_key(&key) {
            return self.replayed_end(from, &key, false);
        }
        if self.open_transaction(&key).is_some() {
            self.conclude(&key, false);
        }
        self.undo(&key);
        Ok(())
    }

    pub(super) fn undo(&mut self, key: &TransactionKey) {
        let Some(transaction) = self.take_transaction(key) else { return };
        self.close_out(key, &transaction, false);
        self.cancel_held(key);
        transaction.sends.into_iter().for_each(|(body, ..)| self.release(body));
        let mut returned = transaction.inherited;
        for (key, taken) in transaction.settled {
            if self.consumers.contains_key(&key) {
                self.change_credit(key, |consumer| consumer.unsettled.restore(taken));
                self.holdings_changed(key);
            } else {
                returned.extend(taken.iter().map(|held| (held.queue, held.position)));
            }
        }
        returned.into_iter().for_each(|(queue, position)| self.fail(queue, position));
    }

    /// Lets go of what kept the transaction's bodies: their staging, or the prepared branch.
    fn close_out(&mut self, key: &TransactionKey, transaction: &Transaction, committed: bool) {
        match (key, transaction.prepared) {
            (TransactionKey::Xa(xid), Some(branch)) => self.resolve(branch, xid, committed),
            _ => transaction.sends.iter().for_each(|&(body, ..)| self.unstage(body)),
        }
    }
}
