//! The first phase of XA, which makes a branch outlive its connection and its master, and clients' replays of it.

use ferrymq_proto::record::{self as pb, record::Kind};

use super::Master;
use super::transaction::{Transaction, TransactionKey};
use crate::Refusal;
use crate::command::{ConnectionId, Reply, Xid};
use crate::durable::Branch;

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

    pub(super) fn prepare(&mut self, from: ConnectionId, xid: Xid) -> Result<Reply, Refusal> {
        let xid = xid.detached();
        let key = TransactionKey::Xa(xid.clone());
        if self.is_replay(from, &key) {
            return Ok(Reply::Prepared { read_only: false });
        }
        self.fail_if_doomed(&key)?;
        let transaction = self.transactions.get(&key).ok_or(Refusal::UnknownTransaction)?;
        if transaction.prepared.is_some() {
            return Err(Refusal::IllegalState("the branch is already prepared".to_owned()));
        }
        if transaction.sends.is_empty() && transaction.settlements().next().is_none() {
            self.take_transaction(&key);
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
        let number = self.allocate(1).0;
        branch.records(number).for_each(|record| self.journal.write(record));
        branch.sends.iter().for_each(|&(body, ..)| self.unstage(body));
        if let Some(mut transaction) = self.take_transaction(&key) {
            (transaction.members, transaction.prepared) = (Vec::new(), Some(number));
            self.transactions.insert(key, transaction);
        }
        Ok(Reply::Prepared { read_only: false })
    }

    pub(super) fn resolve(&mut self, branch: u64, xid: &Xid, committed: bool) {
        self.journal.write(Kind::Resolve(pb::Resolve { branch, xid: Some(xid.record()), committed }));
        self.outcomes.add(xid.clone(), committed);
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
                self.outcomes.was_committed(xid)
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

    /// The commit or rollback of a branch that is not here any more.
    pub(super) fn replayed_end(
        &self,
        from: ConnectionId,
        key: &TransactionKey,
        commit: bool,
    ) -> Result<(), Refusal> {
        if self.replayed_outcome(from, key) == Some(commit) {
            Ok(())
        } else {
            Err(Refusal::UnknownTransaction)
        }
    }
}
