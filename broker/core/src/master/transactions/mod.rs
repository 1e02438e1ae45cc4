//! The transactions that are open or prepared, local and XA.
//!
//! An open one is live state and has at least one member: it is undone when the last of those connections ends, and
//! with the epoch. A prepared one has none, and lasts until it is committed or rolled back.

mod budget;
mod replays;
mod transaction;

use std::collections::{BTreeMap, BTreeSet};

use rustc_hash::FxHashMap;

pub use transaction::Transaction;

use super::epoch::{Epoch, Unit};
use super::key::ConsumerKey;
use super::parts::Parts;
use super::rules::access::Permissions;
use super::rules::admission::{self, Uncommitted};
use super::rules::routing::Target;
use super::rules::stale_batches::{self, Stuck};
use crate::Refusal;
use crate::command::{Client, ConnectionId, LaneId, Reply, Span, TransactionId, Xid};
use crate::entry::Body;
use crate::message::Head;
use budget::Budget;
use replays::{Beginning, Replays};

/// XA itself allows 64. The broker remembers many XIDs after their connections have gone.
const XID_PART_BYTES_MAX: usize = 256;

/// Names one transaction. A client may use a local transaction's number again while its commit is still waiting, so
/// the broker has a number of its own for it.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum TransactionKey {
    Local(u64),
    Xa(Xid),
}

#[derive(Default)]
struct Membership {
    /// Those that the connection has begun or joined.
    open: BTreeSet<TransactionKey>,
    /// The broker's numbers, by the client's.
    local: FxHashMap<u64, u64>,
}

pub struct Transactions {
    all: BTreeMap<TransactionKey, Transaction>,
    by_connection: FxHashMap<ConnectionId, Membership>,
    last_local: u64,
    replays: Replays,
    /// The sums of their costs.
    budget: Budget,
    /// Those that have just been undone, each with the lanes in which it may have commands waiting.
    undone: Vec<(TransactionKey, Vec<(ConnectionId, LaneId)>)>,
}

fn already_prepared() -> Refusal {
    Refusal::IllegalState("the branch is already prepared".to_owned())
}

fn given_up() -> Refusal {
    Refusal::RolledBack("it was given up before this connection replayed it".to_owned())
}

impl Transactions {
    pub fn adopt(epoch: &Epoch, parts: &mut Parts) -> Self {
        let prepared = epoch.durable().branches().prepared.iter().map(|(&number, branch)| {
            (TransactionKey::Xa(branch.xid.clone()), Transaction::adopt(epoch, parts, number, branch))
        });
        let (all, mut budget) = (BTreeMap::from_iter(prepared), Budget::default());
        budget.charge(all.values().map(|branch| branch.cost).sum(), true);
        Self {
            all,
            budget,
            by_connection: FxHashMap::default(),
            last_local: 0,
            replays: Replays::adopt(epoch),
            undone: Vec::new(),
        }
    }

    pub fn get(&self, key: &TransactionKey) -> Option<&Transaction> {
        self.all.get(key)
    }

    pub fn branch(&self, xid: &Xid) -> Option<&Transaction> {
        self.get(&TransactionKey::Xa(xid.clone()))
    }

    pub fn iter(&self) -> impl ExactSizeIterator<Item = (&TransactionKey, &Transaction)> {
        self.all.iter()
    }

    /// The memory that they take, or will while they commit.
    pub fn bytes(&self) -> u64 {
        self.budget.used()
    }

    pub fn count_of(&self, connection: ConnectionId) -> usize {
        self.by_connection.get(&connection).map_or(0, |membership| membership.open.len())
    }

    /// The transaction that the connection means by this id. `None` for a local one that is not open.
    pub fn key(&self, from: ConnectionId, id: &TransactionId) -> Option<TransactionKey> {
        match id {
            TransactionId::Local(number) => {
                self.by_connection.get(&from)?.local.get(number).copied().map(TransactionKey::Local)
            }
            TransactionId::Xa(xid) => Some(TransactionKey::Xa(xid.detached())),
        }
    }

    /// The same for a commit or a rollback, after which a local transaction's number is free for the next.
    pub fn take_key(&mut self, from: ConnectionId, id: &TransactionId) -> Option<TransactionKey> {
        let TransactionId::Local(number) = id else { return self.key(from, id) };
        self.by_connection.get_mut(&from)?.local.remove(number).map(TransactionKey::Local)
    }

    fn open(&mut self, key: &TransactionKey) -> Option<&mut Transaction> {
        self.all.get_mut(key).filter(|transaction| transaction.prepared.is_none())
    }

    /// A client that reconnects replays a whole branch whose end it has not seen, however far the broker had got.
    fn is_replay(&self, client: &Client, key: &TransactionKey) -> bool {
        match (self.get(key), key) {
            (Some(transaction), _) => transaction.prepared.is_some() && client.resumed,
            (None, TransactionKey::Xa(xid)) => self.replays.outcome_for(client, xid).is_some(),
            (None, TransactionKey::Local(_)) => false,
        }
    }

    pub fn begin(
        &mut self,
        unit: &mut Unit,
        parts: &mut Parts,
        from: ConnectionId,
        id: TransactionId,
    ) -> Result<(), Refusal> {
        if matches!(&id, TransactionId::Xa(xid) if xid.global.len().max(xid.branch.len()) > XID_PART_BYTES_MAX)
        {
            return Err(Refusal::OverLimit(format!(
                "each part of an XID may have {XID_PART_BYTES_MAX} bytes"
            )));
        }
        let (connection, known) = (&parts.connections[from], self.key(from, &id));
        if known.as_ref().is_some_and(|key| self.is_replay(&connection.client, key)) {
            return Ok(());
        }
        unit.settings().limits.check_per_connection("open transactions", self.count_of(from))?;
        let key = known.unwrap_or_else(|| {
            self.last_local += 1;
            TransactionKey::Local(self.last_local)
        });
        let was_open = self.all.contains_key(&key);
        let transaction = self.all.entry(key.clone()).or_insert_with(|| Transaction::new(connection.owner()));
        if transaction.prepared.is_some() {
            return Err(already_prepared());
        }
        let membership = self.by_connection.entry(from).or_default();
        if membership.open.insert(key.clone()) {
            transaction.members.push(from);
        }
        match (&key, id) {
            (&TransactionKey::Local(own), TransactionId::Local(number)) => {
                membership.local.insert(number, own);
            }
            (TransactionKey::Xa(xid), _) => match self.replays.begin(unit, &connection.client, xid, was_open)
            {
                Beginning::Whole => {}
                Beginning::Replay { end_command } => {
                    transaction.awaited_end = end_command.map(|it| (from, it))
                }
                Beginning::Partial => {
                    self.doom(
                        unit,
                        parts,
                        &key,
                        "some of its work was lost with a connection or a master".to_owned(),
                    );
                }
            },
            (TransactionKey::Local(_), TransactionId::Xa(_)) => unreachable!("a branch is known by its XID"),
        }
        Ok(())
    }

    /// The connection has done its work in the branch, with its command of this number.
    pub fn end_work(&mut self, unit: &mut Unit, from: ConnectionId, xid: &Xid, command: u64) {
        if let Some(transaction) = self.open(&TransactionKey::Xa(xid.clone())) {
            transaction.awaited_end.take_if(|awaited| *awaited == (from, command));
            self.replays.end_work(unit, xid, command);
        }
    }

    /// Makes an open transaction fail when it ends. Its held sends need wait no longer.
    pub fn doom(&mut self, unit: &mut Unit, parts: &mut Parts, key: &TransactionKey, reason: String) {
        let Some(transaction) = self.open(key) else { return };
        transaction.doomed.get_or_insert(reason);
        parts.room.reconsider();
        if let TransactionKey::Xa(xid) = key {
            self.replays.forbid(unit, xid);
        }
    }

    /// A send of the transaction has come in this lane.
    pub fn enter_lane(
        &mut self,
        client: &Client,
        key: &TransactionKey,
        lane: (ConnectionId, LaneId),
    ) -> Result<(), Refusal> {
        if !self.is_replay(client, key) {
            let lanes = &mut self.open(key).ok_or(Refusal::UnknownTransaction)?.lanes;
            lanes.extend(Some(lane).filter(|lane| !lanes.contains(lane)));
        }
        Ok(())
    }

    /// `None` if the send is not worth storing: it is a replay, or its transaction is doomed or has ended meanwhile.
    pub fn check_send(
        &self,
        epoch: &Epoch,
        key: &TransactionKey,
        size: usize,
    ) -> Result<Option<Uncommitted<'_>>, Refusal> {
        let Some(transaction) = self.get(key).filter(|it| it.prepared.is_none() && it.doomed.is_none())
        else {
            return Ok(None);
        };
        transaction.check_room_to_send(&epoch.settings().limits, size)?;
        Ok(Some(Uncommitted { is_xa: matches!(key, TransactionKey::Xa(_)), sent_to: &transaction.sent_to }))
    }

    /// It fails if that takes the transactions past their budget, and its own is the largest.
    pub fn add_send(
        &mut self,
        unit: &mut Unit,
        parts: &mut Parts,
        from: ConnectionId,
        key: &TransactionKey,
        (head, body): (Head, Body),
        targets: &[Target],
    ) -> Result<(), Refusal> {
        let transaction = self.open(key).expect("the send has just been checked");
        let before = transaction.cost;
        transaction.add_send(parts, from, head, body, targets);
        let added = transaction.cost - before;
        self.budget.charge(added, false);
        while let Some(reason) = self.budget.excess(&unit.settings().limits) {
            if self.fail_largest(unit, parts, &reason) == *key {
                return Err(Refusal::OverLimit(reason));
            }
        }
        Ok(())
    }

    fn fail_largest(&mut self, unit: &mut Unit, parts: &mut Parts, reason: &str) -> TransactionKey {
        let open = self.all.iter_mut().filter(|(_, transaction)| transaction.prepared.is_none());
        let (key, largest) = open.max_by_key(|(_, it)| it.cost).expect("what is charged has a transaction");
        let client = largest.members.first().map(|&member| &parts.connections[member].client.address);
        tracing::warn!(client = ?client.map_or("", String::as_str), "a transaction fails: {reason}");
        self.budget.refund(largest.cost, false);
        largest.drop_sends(unit);
        let key = key.clone();
        self.doom(unit, parts, &key, reason.to_owned());
        key
    }

    fn take(&mut self, key: &TransactionKey) -> Option<Transaction> {
        self.all.remove(key).inspect(|gone| self.budget.refund(gone.cost, gone.prepared.is_some()))
    }

    pub fn acknowledge(
        &mut self,
        unit: &mut Unit,
        parts: &mut Parts,
        key: &TransactionKey,
        consumer: ConsumerKey,
        span: Span,
    ) -> Result<(), Stuck> {
        let Some(transaction) = self.all.get_mut(key).filter(|it| it.prepared.is_none()) else {
            return Ok(());
        };
        if let TransactionKey::Xa(xid) = key {
            self.replays.forbid(unit, xid);
        }
        let claimed = parts.consumers.change_holdings(&mut parts.queues, consumer, |held| held.claim(span));
        let Some(taken) = claimed.flatten() else {
            self.doom(
                unit,
                parts,
                key,
                "it acknowledged messages that its consumer no longer holds".to_owned(),
            );
            return stale_batches::claim_failed(unit, parts, consumer, span);
        };
        let limit = unit.settings().limits.transaction_messages;
        if transaction.add_acknowledged(consumer, taken) > limit {
            self.doom(
                unit,
                parts,
                key,
                format!("a transaction may consume at most {limit} messages; commit sooner"),
            );
        }
        Ok(())
    }

    fn release_members(&mut self, key: &TransactionKey) {
        for member in self.all.get(key).into_iter().flat_map(|transaction| &transaction.members) {
            if let Some(membership) = self.by_connection.get_mut(member) {
                membership.open.remove(key);
            }
        }
    }

    /// Commits or undoes a transaction that may end so, and remembers the outcome of a branch.
    pub fn end(&mut self, unit: &mut Unit, parts: &mut Parts, key: &TransactionKey, commit: bool) {
        self.release_members(key);
        let Some(transaction) = self.take(key) else { return };
        if let TransactionKey::Xa(xid) = key {
            self.replays.resolve(unit, xid, transaction.prepared, commit);
        }
        if commit {
            transaction.commit(unit, parts)
        } else {
            self.undo(unit, parts, key.clone(), transaction)
        }
    }

    fn undo(
        &mut self,
        unit: &mut Unit,
        parts: &mut Parts,
        key: TransactionKey,
        mut transaction: Transaction,
    ) {
        if !transaction.lanes.is_empty() {
            self.undone.push((key, std::mem::take(&mut transaction.lanes)));
        }
        transaction.undo(unit, parts);
    }

    pub fn take_undone(&mut self) -> Vec<(TransactionKey, Vec<(ConnectionId, LaneId)>)> {
        std::mem::take(&mut self.undone)
    }

    /// Undoes an open transaction that may not commit.
    fn fail_if_doomed(
        &mut self,
        unit: &mut Unit,
        parts: &mut Parts,
        key: &TransactionKey,
    ) -> Result<(), Refusal> {
        let deleted = parts.queues.last_deletion();
        let Some(reason) = self.open(key).and_then(|transaction| {
            let heads =
                transaction.sends.iter().filter(|sent| sent.body.id < deleted).map(|sent| sent.head());
            transaction
                .obstacle()
                .or_else(|| Some(admission::check_queues_fit(unit, parts, heads).err()?.to_string()))
        }) else {
            return Ok(());
        };
        self.end(unit, parts, key, false);
        Err(Refusal::RolledBack(reason))
    }

    pub fn prepare(
        &mut self,
        unit: &mut Unit,
        parts: &mut Parts,
        from: ConnectionId,
        xid: &Xid,
    ) -> Result<Reply, Refusal> {
        let (key, client) = (TransactionKey::Xa(xid.clone()), &parts.connections[from].client);
        if self.is_replay(client, &key) {
            let was_given_up =
                self.get(&key).is_none() && self.replays.outcome_for(client, xid) == Some(false);
            return if was_given_up { Err(given_up()) } else { Ok(Reply::Prepared { read_only: false }) };
        }
        let has_sent = self.get(&key).is_some_and(|transaction| transaction.cost > 0);
        if let Some(reason) = self.budget.obstacle_to_prepare(&unit.settings().limits).filter(|_| has_sent) {
            self.doom(unit, parts, &key, reason);
        }
        self.fail_if_doomed(unit, parts, &key)?;
        let transaction = self.get(&key).ok_or(Refusal::UnknownTransaction)?;
        if transaction.prepared.is_some() {
            return Err(already_prepared());
        }
        let read_only = transaction.sends.is_empty() && transaction.settlements().next().is_none();
        if read_only {
            self.end(unit, parts, &key, true);
        } else {
            let cost = transaction.cost;
            self.budget.refund(cost, false);
            self.budget.charge(cost, true);
            self.release_members(&key);
            self.replays.prepared(xid);
            self.open(&key).expect("it has just been found").prepare(unit, parts, xid);
        }
        Ok(Reply::Prepared { read_only })
    }

    pub fn commit(
        &mut self,
        unit: &mut Unit,
        parts: &mut Parts,
        from: ConnectionId,
        key: Option<&TransactionKey>,
        one_phase: bool,
    ) -> Result<(), Refusal> {
        let Some((key, transaction)) = key.and_then(|key| self.all.get_key_value(key)) else {
            let Some(TransactionKey::Xa(xid)) = key else {
                return Err(Refusal::RolledBack("it was not open on this connection".to_owned()));
            };
            return match self.replays.outcome_for(&parts.connections[from].client, xid) {
                Some(true) => Ok(()),
                Some(false) if one_phase => Err(given_up()),
                _ => Err(Refusal::UnknownTransaction),
            };
        };
        if transaction.prepared.is_none() && !one_phase {
            return Err(Refusal::IllegalState("a two-phase commit needs a prepare first".to_owned()));
        }
        let key = key.clone();
        self.fail_if_doomed(unit, parts, &key)?;
        self.end(unit, parts, &key, true);
        Ok(())
    }

    pub fn rollback(
        &mut self,
        unit: &mut Unit,
        parts: &mut Parts,
        from: ConnectionId,
        key: &TransactionKey,
    ) -> Result<(), Refusal> {
        if let (TransactionKey::Xa(xid), None) = (key, self.get(key)) {
            // A client forgets what it received in a branch only if the rollback succeeds, so a lost branch passes too.
            let is_known = self.replays.is_unfinished(xid)
                || self.replays.outcome_for(&parts.connections[from].client, xid) == Some(false);
            return if is_known { Ok(()) } else { Err(Refusal::UnknownTransaction) };
        }
        self.end(unit, parts, key, false);
        Ok(())
    }

    /// Takes a connection that is ending out of its open transactions. One with no other member is undone, though a
    /// branch stays unfinished, to be replayed or rolled back.
    pub fn leave(&mut self, unit: &mut Unit, parts: &mut Parts, id: ConnectionId, is_lost: bool) {
        for key in self.by_connection.remove(&id).unwrap_or_default().open {
            let Some(transaction) = self.open(&key) else { continue };
            transaction.members.retain(|&member| member != id);
            if !transaction.members.is_empty() {
                transaction.lanes.retain(|lane| lane.0 != id);
                if is_lost {
                    self.doom(
                        unit,
                        parts,
                        &key,
                        "one of the connections that worked in it was lost".to_owned(),
                    );
                }
            } else if let Some(transaction) = self.take(&key) {
                self.undo(unit, parts, key, transaction);
            }
        }
    }

    /// Dooms the connection's transactions that hold a send which its new permissions would not allow.
    pub fn review_sends(&mut self, unit: &mut Unit, parts: &mut Parts, id: ConnectionId) {
        for key in self.by_connection.get(&id).map(|membership| membership.open.clone()).unwrap_or_default() {
            let Some(user) = Permissions::of(unit, parts, id) else { return };
            if let Err(refusal) =
                self.all[&key].sends.iter().try_for_each(|sent| user.may_still_send(&sent.head()))
            {
                self.doom(unit, parts, &key, refusal.to_string());
            }
        }
    }

    /// The prepared branches that the user may see.
    pub fn in_doubt(&self, user: Option<Permissions>) -> Vec<Xid> {
        let visible = self.all.iter().filter(|(_, branch)| {
            branch.prepared.is_some() && user.is_none_or(|user| user.may_use_branch_of(&branch.owner).is_ok())
        });
        visible
            .filter_map(|(key, _)| if let TransactionKey::Xa(xid) = key { Some(xid.clone()) } else { None })
            .collect()
    }
}
