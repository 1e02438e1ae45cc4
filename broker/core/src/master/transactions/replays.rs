//! What the broker remembers about XA branches, to judge a client's replay after a reconnect.
//!
//! A Java client that reconnects replays a branch's latest `Begin` and the sends after it. It replays neither
//! acknowledgements, nor what it sent before a suspension, nor another connection's work. So the broker remembers of
//! each unprepared branch whether a replay would be the whole of it, and how the latest branches ended. Each change is
//! logged in the same unit.

use ferrymq_proto::record::{self as pb, record::Kind};

use crate::FormatLevel;
use crate::command::{Client, Xid};
use crate::durable::{Begun, Outcomes};
use crate::master::epoch::{Epoch, Unit};
use crate::master::parts::connections::identity;

/// A client with longer names is not remembered, and so cannot replay its branches.
const REPLAYER_BYTES_MAX: usize = 1024;

/// With what is pending.
pub struct Replays {
    begun: Begun,
    outcomes: Outcomes,
}

/// What a `Begin` amounts to.
#[derive(Debug, PartialEq, Eq)]
pub enum Beginning {
    /// The branch is new, or the client joins or resumes one that is open.
    Whole,
    /// The client rebuilds a branch. If it had ended its work there, the replay must repeat that command.
    Replay { end_command: Option<u64> },
    /// Some of the branch's work has been lost.
    Partial,
}

impl Replays {
    pub fn adopt(epoch: &Epoch) -> Self {
        let branches = epoch.durable().branches();
        Self { begun: branches.begun.clone(), outcomes: branches.outcomes.clone() }
    }

    /// Whether the branch was committed, if it has ended and this client may be replaying it.
    pub fn outcome_for(&self, client: &Client, xid: &Xid) -> Option<bool> {
        self.outcomes.get(xid).copied().filter(|_| client.resumed)
    }

    /// Whether it was begun, and has neither been prepared nor ended.
    pub fn is_unfinished(&self, xid: &Xid) -> bool {
        self.begun.get(xid).is_some()
    }

    pub fn begin(&mut self, unit: &mut Unit, client: &Client, xid: &Xid, was_open: bool) -> Beginning {
        let (user, connection) = identity(client);
        match self.begun.get(xid) {
            _ if was_open && self.outcome_for(client, xid) != Some(false) => self.forbid(unit, xid),
            None if !was_open => {
                let is_short = user.len() + connection.len() <= REPLAYER_BYTES_MAX;
                self.set(unit, xid, is_short.then_some(pb::Replayer { user, connection, end_command: None }));
            }
            Some(Some(known)) if !was_open && known.user == user && known.connection == connection => {
                return Beginning::Replay { end_command: known.end_command };
            }
            _ => return Beginning::Partial,
        }
        Beginning::Whole
    }

    /// The client has ended its work in the branch, with its command of this number.
    pub fn end_work(&mut self, unit: &mut Unit, xid: &Xid, command: u64) {
        if let Some(Some(replayer @ pb::Replayer { end_command: None, .. })) = self.begun.get(xid) {
            self.set(unit, xid, Some(pb::Replayer { end_command: Some(command), ..replayer.clone() }));
        }
    }

    /// The open branch now has something that a replay would not bring back.
    pub fn forbid(&mut self, unit: &mut Unit, xid: &Xid) {
        if self.begun.get(xid) != Some(&None) {
            self.set(unit, xid, None);
        }
    }

    fn set(&mut self, unit: &mut Unit, xid: &Xid, replayer: Option<pb::Replayer>) {
        self.begun.set(xid.detached(), replayer.clone());
        let xid = Some(xid.record());
        if unit.level() >= FormatLevel::SECOND {
            unit.write(Kind::BeginBranch(pb::BeginBranch { xid, replayer }));
        } else if replayer.is_none() {
            // A later master takes the branch for rolled back, unless its prepare or commit follows in the log.
            unit.write(Kind::Resolve(pb::Resolve { branch: 0, xid, committed: false }));
        }
    }

    /// The unit holds the branch's `Prepare` record.
    pub fn prepared(&mut self, xid: &Xid) {
        self.begun.remove(xid);
    }

    /// `number` is the branch's in durable state, if it was prepared.
    pub fn resolve(&mut self, unit: &mut Unit, xid: &Xid, number: Option<u64>, committed: bool) {
        unit.write(Kind::Resolve(pb::Resolve {
            branch: number.unwrap_or(0),
            xid: Some(xid.record()),
            committed,
        }));
        self.begun.remove(xid);
        self.outcomes.set(xid.clone(), committed);
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_next_master_lets_only_its_founder_replay_a_branch_and_only_until_that_is_forbidden() {
        let xid = Xid { format: 1, global: "g".into(), branch: "b".into() };
        let client = |id: &str| Client { id: id.to_owned(), resumed: true, ..Client::default() };
        let mut epoch = Epoch::for_test();
        epoch.unit().raise_level(FormatLevel::SECOND);
        let mut begin_at_next_master = |id, was_open| {
            epoch.commit_all();
            Replays::adopt(&epoch).begin(&mut epoch.unit(), &client(id), &xid, was_open)
        };
        assert_eq!(begin_at_next_master("founder", false), Beginning::Whole);
        assert_eq!(begin_at_next_master("founder", false), Beginning::Replay { end_command: None });
        assert_eq!(begin_at_next_master("other", false), Beginning::Partial);
        assert_eq!(begin_at_next_master("other", true), Beginning::Whole);
        assert_eq!(begin_at_next_master("founder", false), Beginning::Partial);
    }
}
