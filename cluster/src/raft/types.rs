//! The types that openraft is instantiated with.

use std::fmt;

use ferrymq_log::{Batch, FormatLevel};
use openraft::type_config::alias;

use super::machine::StateMachine;

openraft::declare_raft_types!(
    /// The response to a proposal says whether the epoch fence let it through.
    pub(crate) Types: D = Proposal, R = bool, Node = Seat,
);

pub(crate) type Raft = openraft::Raft<Types, StateMachine>;
pub(crate) type Metrics = openraft::RaftMetrics<Types>;
pub(crate) type Entry = alias::EntryOf<Types>;
pub(crate) type LeaderId = alias::LeaderIdOf<Types>;
pub(crate) type LogId = alias::LogIdOf<Types>;
pub(crate) type Vote = alias::VoteOf<Types>;
pub(crate) type Membership = openraft::Membership<u64, Seat>;
pub(crate) type StoredMembership = alias::StoredMembershipOf<Types>;
pub(crate) type SnapshotMeta = alias::SnapshotMetaOf<Types>;

/// What a leader puts in the log.
#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) enum Proposal {
    BeginEpoch,
    Batch(Batch),
}

impl fmt::Display for Proposal {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Proposal::BeginEpoch => f.write_str("begin epoch"),
            Proposal::Batch(batch) => write!(f, "batch {} of epoch {}", batch.number.0, batch.epoch),
        }
    }
}

/// What the log says about a member.
#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) struct Seat {
    pub name: String,
    /// "host:port". The seats of one name share it.
    pub address: String,
    /// The level that the broker was founded at, which every founder knows. The first for a member that came later.
    pub format_level: FormatLevel,
}

impl Seat {
    pub fn new(name: &str, address: &str) -> Seat {
        Seat { name: name.to_owned(), address: address.to_owned(), format_level: FormatLevel::FIRST }
    }
}
