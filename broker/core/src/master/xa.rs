//! The first phase of XA, which makes a branch outlive its connection and its master, and clients' replays of it.
//!
//! A Java client that reconnects replays a branch's latest `Begin` and the sends after it. It replays neither
//! acknowledgements, nor what it sent before a suspension, nor another connection's work. So the broker remembers of
//! each unprepared branch whether a replay would be the whole of it, and dooms any other branch that is begun anew.

use ferrymq_proto::record::{self as pb, record::Kind};

use super::Master;
use super::connection::identity;
use super::transaction::{Transaction, TransactionKey};
use crate::command::{ConnectionId, Reply, Xid};
use crate::durable::Branch;
use crate::{FormatLevel, Refusal};

/// A client with longer names is not remembered, and so cannot replay its branches.
const REPLAYER_BYTES_MAX: usize = 1024;

impl Master {
    /// Takes over the branches that earlier masters prepared.
    pub(super) fn adopt_branches(&mut self) {
        for (number, branch) in self.durable.branches().prepared.clone() {
            let Branch { xid, owner, sends, settlements, .. } = Branch::clone(&branch);
            for &(id, position) in &settlements {
                if let Some(entry) = self.entry(id, position) {
                    self.with_queue(id, |queue| queue.stock.hold(&entry));
                }
            }
            let mut transaction = Transaction::default();
            transaction.owner = owner;
            (transaction.sends, transaction.inherited, transaction.prepared) =
                (sends, settlements, Some(number));
            self.transactions.insert(TransactionKey::Xa(xid), transaction);
        }
    }

    /// The connection has just begun the branch, or has joined or resumed it if it `was_open`.
    pub(super) fn branch_begun(&mut self, from: ConnectionId, xid: &Xid, was_open: bool) {
        let key = TransactionKey::Xa(xid.clone());
        let (user, connection) = identity(&self.connection(from).client);
        let was_given_up = self.replayed_outcome(from, &key) == Some(false);
        match self.begun.get(xid).cloned() {
            _ if was_open && !was_given_up => self.forbid_replay(xid),
            None if !was_open => {
                let is_short = user.len() + connection.len() <= REPLAYER_BYTES_MAX;
                self.set_replayer(
                    xid,
                    is_short.then_some(pb::Replayer { user, connection, end_command: None }),
                );
            }
            Some(Some(replayer))
                if !was_open && replayer.user == user && replayer.connection == connection =>
            {
                if let Some(transaction) = self.open_transaction(&key) {
                    transaction.awaited_end = replayer.end_command.map(|command| (from, command));
                }
            }
            _ => self.doom(&key, "some of its work was lost with a connection or a master".to_owned()),
        }
    }

    pub(super) fn end_work(&mut self, from: ConnectionId, xid: Xid, command: u64) {
        let xid = xid.detached();
        let Some(transaction) = self.open_transaction(&TransactionKey::Xa(xid.clone())) else { return };
        transaction.awaited_end.take_if(|awaited| *awaited == (from, command));
        if let Some(Some(replayer @ pb::Replayer { end_command: None, .. })) = self.begun.get(&xid) {
            self.set_replayer(&xid, Some(pb::Replayer { end_command: Some(command), ..replayer.clone() }));
        }
    }

    /// The open branch now has something that a replay would not bring back.
    pub(super) fn forbid_replay(&mut self, xid: &Xid) {
        if self.begun.get(xid) != Some(&None) {
            self.set_replayer(xid, None);
        }
    }

    fn set_replayer(&mut self, xid: &Xid, replayer: Option<pb::Replayer>) {
        self.begun.set(xid.detached(), replayer.clone());
        let xid = Some(xid.record());
        if self.level >= FormatLevel::SECOND {
            self.journal.write(Kind::BeginBranch(pb::BeginBranch { xid, replayer }));
        } else if replayer.is_none() {
            // A later master takes the branch for rolled back, unless its prepare or commit follows in the log.
            self.journal.write(Kind::Resolve(pb::Resolve { branch: 0, xid, committed: false }));
        }
    }

    /// Remembers how a branch ended that was never prepared.
    pub(super) fn conclude(&mut self, key: &TransactionKey, committed: bool) {
        if let TransactionKey::Xa(xid) = key {
            self.resolve(0, xid, committed);
        }
    }

    pub(super) fn prepare(&mut self, from: ConnectionId, xid: Xid) -> Result<Reply, Refusal> {
        let xid = xid.detached();
        let key = TransactionKey::Xa(xid.clone());
        if self.is_replay(from, &key) {
            self.fail_if_rolled_back(from, &key)?;
            return Ok(Reply::Prepared { read_only: false });
        }
        self.fail_if_doomed(&key)?;
        let transaction = self.transactions.get(&key).ok_or(Refusal::UnknownTransaction)?;
        if transaction.prepared.is_some() {
            return Err(Refusal::IllegalState("the branch is already prepared".to_owned()));
        }
        if transaction.sends.is_empty() && transaction.settlements().next().is_none() {
            self.take_transaction(&key);
            self.conclude(&key, true);
            return Ok(Reply::Prepared { read_only: true });
        }
        let settlements =
            transaction.settlements().filter(|&(queue, position)| self.is_durable(queue, position));
        let branch = Branch {
            xid,
            owner: transaction.owner.clone(),
            since: self.now.0,
            sends: transaction.sends.clone(),
            settlements: settlements.collect(),
        };
        self.begun.remove(&branch.xid);
        let number = self.allocate(1).0;
        branch.records(number).for_each(|record| self.journal.write(record));
        branch.sends.iter().for_each(|&(body, ..)| self.unstage(body));
        if let Some(mut transaction) = self.take_transaction(&key) {
            (transaction.members, transaction.prepared) = (Vec::new(), Some(number));
            transaction.lanes.clear();
            self.transactions.insert(key, transaction);
        }
        Ok(Reply::Prepared { read_only: false })
    }

    pub(super) fn resolve(&mut self, branch: u64, xid: &Xid, committed: bool) {
        self.journal.write(Kind::Resolve(pb::Resolve { branch, xid: Some(xid.record()), committed }));
        self.begun.remove(xid);
        self.outcomes.set(xid.clone(), committed);
    }

    pub(super) fn in_doubt(&self, from: ConnectionId) -> Vec<Xid> {
        let prepared = self.transactions.iter().filter(|(_, transaction)| transaction.prepared.is_some());
        prepared
            .filter(|(_, branch)| Self::can_see_branch(self.rights(from), branch))
            .filter_map(|(key, _)| if let TransactionKey::Xa(xid) = key { Some(xid.clone()) } else { None })
            .collect()
    }

    /// How the branch ended, if a client that has reconnected may be replaying it.
    fn replayed_outcome(&self, from: ConnectionId, key: &TransactionKey) -> Option<bool> {
        match key {
            TransactionKey::Xa(xid) if self.connection(from).client.resumed => {
                self.outcomes.get(xid).copied()
            }
            _ => None,
        }
    }

    /// A client that reconnects replays a whole branch whose end it has not seen, however far the broker had got.
    pub(super) fn is_replay(&self, from: ConnectionId, key: &TransactionKey) -> bool {
        match self.transactions.get(key) {
            Some(transaction) => transaction.prepared.is_some() && self.connection(from).client.resumed,
            None => self.replayed_outcome(from, key).is_some(),
        }
    }

    /// For the prepare or one-phase commit of a branch that may have been rolled back before a reconnect.
    pub(super) fn fail_if_rolled_back(
        &self,
        from: ConnectionId,
        key: &TransactionKey,
    ) -> Result<(), Refusal> {
        if !self.transactions.contains_key(key) && self.replayed_outcome(from, key) == Some(false) {
            return Err(Refusal::RolledBack("it was given up before this connection replayed it".to_owned()));
        }
        Ok(())
    }

    /// The commit or rollback of a branch that is not here any more.
    pub(super) fn replayed_end(
        &self,
        from: ConnectionId,
        key: &TransactionKey,
        commit: bool,
    ) -> Result<(), Refusal> {
        let was_lost = matches!(key, TransactionKey::Xa(xid) if self.begun.get(xid).is_some());
        if was_lost && !commit {
            // A client forgets what it received in a branch only if the rollback succeeds.
            return Ok(());
        }
        if self.replayed_outcome(from, key) == Some(commit) {
            Ok(())
        } else {
            Err(Refusal::UnknownTransaction)
        }
    }
}
