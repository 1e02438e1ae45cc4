//! Translates between openraft's types and those of `peer.proto` and the store.
//!
//! Bodies are shared, never copied. Whatever is missing or unknown in a peer's or a disk's bytes is [`Malformed`].

use std::collections::BTreeMap;
use std::io;

use bytes::Bytes;
use ferrymq_log::{Batch, BatchNumber, BodyId, Epoch};
use ferrymq_proto::peer as wire;
use ferrymq_proto::peer::append_reply::Outcome;
use ferrymq_proto::peer::entry::Payload as WirePayload;
use ferrymq_proto::{FormatLevel, UnknownLevel};
use ferrymq_store as store;
use openraft::EntryPayload;
use openraft::raft::{AppendEntriesRequest, AppendError, AppendResult};
use prost::Message;

use super::types::{
    Entry, LeaderId, LogId, Membership, Proposal, Seat, SnapshotMeta, StoredMembership, Types, Vote,
};

#[derive(Debug, thiserror::Error)]
pub(crate) enum Malformed {
    #[error("a Raft record has no valid {0}")]
    Field(&'static str),
    #[error("a Raft record cannot be decoded: {0}")]
    Decode(#[from] prost::DecodeError),
    #[error("member {name:?} uses {level}")]
    FormatLevel { name: String, level: UnknownLevel },
}

impl From<Malformed> for io::Error {
    fn from(error: Malformed) -> io::Error {
        io::Error::new(io::ErrorKind::InvalidData, error)
    }
}

impl From<Malformed> for tonic::Status {
    fn from(error: Malformed) -> tonic::Status {
        tonic::Status::invalid_argument(error.to_string())
    }
}

type Result<T> = std::result::Result<T, Malformed>;

pub fn write_leader(leader: LeaderId) -> Option<wire::Leader> {
    Some(wire::Leader { term: leader.term, node_id: leader.node_id })
}

pub fn read_leader(leader: Option<wire::Leader>) -> Result<LeaderId> {
    let wire::Leader { term, node_id } = leader.ok_or(Malformed::Field("leader"))?;
    Ok(LeaderId { term, node_id })
}

/// The vote of a node that speaks as leader.
pub fn read_leader_vote(leader: Option<wire::Leader>) -> Result<Vote> {
    Ok(Vote { leader_id: read_leader(leader)?, committed: true })
}

pub fn write_vote(vote: Vote) -> wire::Vote {
    wire::Vote { leader: write_leader(vote.leader_id), committed: vote.committed }
}

pub fn read_vote(vote: wire::Vote) -> Result<Vote> {
    Ok(Vote { leader_id: read_leader(vote.leader)?, committed: vote.committed })
}

pub fn write_log_id(id: LogId) -> wire::LogId {
    wire::LogId { leader: write_leader(id.leader_id), index: id.index }
}

pub fn read_log_id(id: wire::LogId) -> Result<LogId> {
    // Leaves room to count on from any index that is accepted.
    if id.index > u64::MAX / 2 {
        return Err(Malformed::Field("index"));
    }
    Ok(LogId::new(read_leader(id.leader)?, id.index))
}

pub fn read_optional_log_id(id: Option<wire::LogId>) -> Result<Option<LogId>> {
    id.map(read_log_id).transpose()
}

fn write_membership(membership: &Membership) -> wire::Membership {
    let voters = membership.get_joint_config().iter();
    let members = membership.nodes().map(|(&node_id, seat)| wire::Member {
        node_id,
        name: seat.name.clone(),
        address: seat.address.clone(),
        format_level: seat.format_level.number(),
    });
    wire::Membership {
        voters: voters.map(|ids| wire::Voters { node_ids: ids.iter().copied().collect() }).collect(),
        members: members.collect(),
    }
}

fn read_membership(membership: wire::Membership) -> Result<Membership> {
    let mut seats = BTreeMap::new();
    for wire::Member { node_id, name, address, format_level } in membership.members {
        let format_level = FormatLevel::new(format_level)
            .map_err(|level| Malformed::FormatLevel { name: name.clone(), level })?;
        seats.insert(node_id, Seat { name, address, format_level });
    }
    let voters = membership.voters.into_iter().map(|voters| voters.node_ids.into_iter().collect());
    Membership::new(voters.collect(), seats).map_err(|_| Malformed::Field("membership"))
}

pub fn write_append(request: AppendEntriesRequest<Types>) -> wire::AppendRequest {
    wire::AppendRequest {
        leader: write_leader(request.vote.leader_id),
        previous: request.prev_log_id.map(write_log_id),
        committed: request.leader_commit.map(write_log_id),
        entries: request.entries.into_iter().map(write_entry).collect(),
    }
}

pub fn read_append(request: wire::AppendRequest) -> Result<AppendEntriesRequest<Types>> {
    let prev_log_id = read_optional_log_id(request.previous)?;
    let first = prev_log_id.map_or(0, |id| id.index + 1);
    let entries = request.entries.into_iter().zip(first..).map(|(entry, index)| read_entry(entry, index));
    Ok(AppendEntriesRequest {
        vote: read_leader_vote(request.leader)?,
        prev_log_id,
        leader_commit: read_optional_log_id(request.committed)?,
        entries: entries.collect::<Result<_>>()?,
    })
}

fn write_entry(entry: Entry) -> wire::Entry {
    let payload = match entry.payload {
        EntryPayload::Blank => WirePayload::Blank(wire::Empty {}),
        EntryPayload::Membership(membership) => WirePayload::Membership(write_membership(&membership)),
        EntryPayload::Normal(Proposal::BeginEpoch) => WirePayload::BeginEpoch(wire::Empty {}),
        EntryPayload::Normal(Proposal::Batch(batch)) => WirePayload::Batch(wire::Batch {
            epoch: batch.epoch.0,
            number: batch.number.0,
            records: batch.records,
            bodies: batch.bodies.into_iter().map(|(id, content)| wire::Body { id: id.0, content }).collect(),
        }),
    };
    wire::Entry { leader: write_leader(entry.log_id.leader_id), payload: Some(payload) }
}

fn read_entry(entry: wire::Entry, index: u64) -> Result<Entry> {
    let payload = match entry.payload.ok_or(Malformed::Field("payload"))? {
        WirePayload::Blank(_) => EntryPayload::Blank,
        WirePayload::Membership(membership) => EntryPayload::Membership(read_membership(membership)?),
        WirePayload::BeginEpoch(_) => EntryPayload::Normal(Proposal::BeginEpoch),
        WirePayload::Batch(batch) => EntryPayload::Normal(Proposal::Batch(Batch {
            epoch: Epoch(batch.epoch),
            number: BatchNumber(batch.number),
            records: batch.records,
            bodies: batch.bodies.into_iter().map(|body| (BodyId(body.id), body.content)).collect(),
        })),
    };
    Ok(Entry { log_id: LogId::new(read_leader(entry.leader)?, index), payload })
}

pub fn write_append_reply(result: AppendResult<Types>) -> wire::AppendReply {
    let outcome = match result {
        Ok(Some(id)) => Outcome::Matched(write_log_id(id)),
        Ok(None) => Outcome::MatchedNothing(wire::Empty {}),
        Err(AppendError::Conflict { log_id, hint: _ }) => Outcome::Conflict(write_log_id(log_id)),
        Err(AppendError::HigherVote(vote)) => Outcome::HigherVote(write_vote(vote)),
    };
    wire::AppendReply { outcome: Some(outcome), full_disk: None }
}

pub fn read_append_reply(reply: wire::AppendReply) -> Result<AppendResult<Types>> {
    Ok(match reply.outcome.ok_or(Malformed::Field("outcome"))? {
        Outcome::Matched(id) => Ok(Some(read_log_id(id)?)),
        Outcome::MatchedNothing(_) => Ok(None),
        Outcome::Conflict(id) => Err(AppendError::Conflict { log_id: read_log_id(id)?, hint: None }),
        Outcome::HigherVote(vote) => Err(AppendError::HigherVote(read_vote(vote)?)),
    })
}

fn tag(leader: LeaderId, membership: Option<&Membership>) -> Bytes {
    let tag = wire::EntryTag { leader: write_leader(leader), membership: membership.map(write_membership) };
    tag.encode_to_vec().into()
}

pub fn store_entry(entry: Entry) -> store::Entry {
    let (payload, membership) = match entry.payload {
        EntryPayload::Blank => (store::Payload::Blank, None),
        EntryPayload::Membership(membership) => (store::Payload::Blank, Some(membership)),
        EntryPayload::Normal(Proposal::BeginEpoch) => (store::Payload::BeginEpoch, None),
        EntryPayload::Normal(Proposal::Batch(batch)) => (store::Payload::Batch(batch), None),
    };
    store::Entry { index: entry.log_id.index, tag: tag(entry.log_id.leader_id, membership.as_ref()), payload }
}

pub fn load_entry(entry: store::Entry) -> Result<Entry> {
    let tag = wire::EntryTag::decode(entry.tag)?;
    let payload = match (entry.payload, tag.membership) {
        (store::Payload::Blank, None) => EntryPayload::Blank,
        (store::Payload::Blank, Some(membership)) => EntryPayload::Membership(read_membership(membership)?),
        (store::Payload::BeginEpoch, _) => EntryPayload::Normal(Proposal::BeginEpoch),
        (store::Payload::Batch(batch), _) => EntryPayload::Normal(Proposal::Batch(batch)),
    };
    Ok(Entry { log_id: LogId::new(read_leader(tag.leader)?, entry.index), payload })
}

pub fn store_point(id: LogId) -> store::Point {
    store::Point { index: id.index, tag: tag(id.leader_id, None) }
}

pub fn load_point(point: &store::Point) -> Result<LogId> {
    Ok(LogId::new(read_leader(wire::EntryTag::decode(&*point.tag)?.leader)?, point.index))
}

pub fn store_checkpoint_meta(stored: &StoredMembership) -> Bytes {
    let membership_log_id = stored.log_id().map(write_log_id);
    let membership = membership_log_id.map(|_| write_membership(stored.membership()));
    wire::CheckpointMeta { membership_log_id, membership }.encode_to_vec().into()
}

pub fn load_checkpoint_meta(info: &store::CheckpointInfo) -> Result<SnapshotMeta> {
    let meta = wire::CheckpointMeta::decode(&*info.meta)?;
    let membership = meta.membership.map(read_membership).transpose()?.unwrap_or_default();
    Ok(SnapshotMeta {
        last_log_id: Some(load_point(&info.point)?),
        last_membership: StoredMembership::new(read_optional_log_id(meta.membership_log_id)?, membership),
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_member_of_an_unknown_format_level_is_refused() {
        let member = wire::Member { format_level: FormatLevel::HIGHEST.number() + 1, ..Default::default() };
        let membership = wire::Membership { voters: Vec::new(), members: vec![member] };
        assert!(matches!(read_membership(membership), Err(Malformed::FormatLevel { .. })));
    }

    #[test]
    fn an_entry_of_an_unknown_kind_is_refused_rather_than_read_as_blank() {
        let entry = wire::Entry { leader: Some(wire::Leader::default()), payload: None };
        assert!(matches!(read_entry(entry, 0), Err(Malformed::Field("payload"))));
    }
}
