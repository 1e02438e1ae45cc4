//! What the broker durably remembers of XA branches, so that a client's replay never commits a part of one.

use ferrymq_core::command::{ConnectionId, TransactionId};

use super::{Asker, Broker};
use crate::situations::Situation::*;
use crate::trace::Answer;

#[derive(Clone, PartialEq, Hash)]
pub enum Fate {
    /// It has had one `Begin` and only sends, so this client can rebuild it. It must repeat the `End`, if there was one.
    Replayable {
        by: String,
        end: Option<u64>,
    },
    /// It has, or had, something that no replay brings back.
    Spoiled,
    Ended {
        committed: bool,
    },
}

impl Broker {
    pub(super) fn fate(&self, id: &TransactionId) -> Option<&Fate> {
        self.fates.iter().find(|(known, _)| known == id).map(|(_, fate)| fate)
    }

    /// Nothing is remembered of a local transaction, and nothing besides the branch itself while it is prepared.
    pub(super) fn set_fate(&mut self, id: &TransactionId, fate: Option<Fate>) {
        if let TransactionId::Xa(_) = id {
            self.fates.retain(|(known, _)| known != id);
            self.fates.extend(fate.map(|fate| (id.clone(), fate)));
            self.fates.sort_by(|a, b| a.0.cmp(&b.0));
        }
    }

    /// The connection has opened a transaction, which may be one that was lost before.
    pub(super) fn judge_replay(&mut self, from: ConnectionId, serial: u64, id: &TransactionId) {
        let name = self.connection(from).name.clone();
        match self.fate(id).cloned() {
            None => self.set_fate(id, Some(Fate::Replayable { by: name, end: None })),
            Some(Fate::Replayable { by, end }) if by == name => {
                self.transaction_mut(serial).awaited_end = end.map(|end| (from, end));
                self.reached.add(BranchRebuilt);
            }
            Some(_) => {
                self.doom(serial);
                self.reached.add(ReplayDoomed);
            }
        }
    }

    pub(super) fn end_work(&mut self, from: Asker, id: &TransactionId, command: u64) {
        if let Some(serial) = self.open_named(from.connection, id) {
            self.transaction_mut(serial)
                .awaited_end
                .take_if(|awaited| *awaited == (from.connection, command));
            if let Some(Fate::Replayable { by, end: None }) = self.fate(id).cloned() {
                self.set_fate(id, Some(Fate::Replayable { by, end: Some(command) }));
            }
        }
        self.confirm(from, Answer::Done);
    }

    /// Whether the branch was committed, for a client that may be replaying its end.
    fn replayed_outcome(&self, from: ConnectionId, id: &TransactionId) -> Option<bool> {
        match self.fate(id) {
            Some(&Fate::Ended { committed }) if self.connection(from).resumed => Some(committed),
            _ => None,
        }
    }

    /// To a commit in one phase or two, or with `None` a prepare, of a transaction that is neither open nor prepared.
    pub(super) fn answer_when_gone(
        &self,
        from: ConnectionId,
        id: &TransactionId,
        one_phase: Option<bool>,
    ) -> Answer {
        match (self.replayed_outcome(from, id), one_phase) {
            _ if matches!(id, TransactionId::Local(_)) => Answer::RolledBack,
            (Some(true), None) => Answer::Prepared,
            (Some(true), Some(_)) => Answer::Done,
            (Some(false), None | Some(true)) => Answer::RolledBack,
            _ => Answer::UnknownTransaction,
        }
    }

    pub(super) fn answer_to_late_rollback(&self, from: ConnectionId, id: &TransactionId) -> Answer {
        let was_lost = matches!(self.fate(id), Some(Fate::Replayable { .. } | Fate::Spoiled));
        match was_lost
            || matches!(id, TransactionId::Local(_))
            || self.replayed_outcome(from, id) == Some(false)
        {
            true => Answer::Done,
            false => Answer::UnknownTransaction,
        }
    }
}
