//! XA branches: which were begun, what the prepared ones hold, and how the latest ones ended.

use std::collections::BTreeMap;
use std::sync::Arc;

use bytes::Bytes;
use ferrymq_proto::record::{self as pb, record::Kind};

use crate::command::Xid;
use crate::entry::{Body, Position, QueueId};
use crate::latest::Latest;
use crate::message::{FormatError, Head};

// Both are part of the stored format.
const OUTCOMES_KEPT: usize = 4096;
const BEGUN_KEPT: usize = 65_536;

#[derive(Clone, Debug, Default)]
pub(crate) struct Branches {
    /// Shared copy-on-write with checkpoints.
    pub prepared: BTreeMap<u64, Arc<Branch>>,
    pub begun: Begun,
    pub outcomes: Outcomes,
}

#[derive(Clone, Debug)]
pub(crate) struct Branch {
    pub xid: Xid,
    pub owner: String,
    /// When it was prepared, in milliseconds since 1970.
    pub since: u64,
    pub sends: Vec<Sent>,
    pub settlements: Vec<(QueueId, Position)>,
}

/// A message that waits for its transaction's commit.
#[derive(Clone, Debug)]
pub(crate) struct Sent {
    pub body: Body,
    /// Encoded, which takes a fraction of the memory. It can be decoded.
    head: Bytes,
    /// Its client id, for `noLocal`.
    pub sender: Option<Arc<str>>,
}

impl Sent {
    pub fn new(body: Body, head: Head, sender: Option<Arc<str>>) -> Self {
        Self { body, head: head.encode(), sender }
    }

    pub fn head(&self) -> Head {
        Head::decode(self.head.clone()).expect("a head decodes as it was encoded")
    }

    pub fn head_bytes(&self) -> u64 {
        self.head.len() as u64
    }
}

/// Whether each of the latest branches was committed, so that a client's replay of it can be absorbed.
pub(crate) type Outcomes = Latest<Xid, bool, OUTCOMES_KEPT>;

/// The branches that were begun and have neither been prepared nor ended, each with the client that may replay it.
pub(crate) type Begun = Latest<Xid, Option<pb::Replayer>, BEGUN_KEPT>;

impl Xid {
    pub(crate) fn record(&self) -> pb::Xid {
        pb::Xid { format: self.format, global: self.global.clone(), branch: self.branch.clone() }
    }

    /// A copy that does not keep alive the batch or frame that this one came in.
    pub(crate) fn detached(&self) -> Self {
        let copy = |bytes| Bytes::copy_from_slice(bytes);
        Self { format: self.format, global: copy(&self.global), branch: copy(&self.branch) }
    }

    fn read(record: Option<pb::Xid>) -> Result<Self, FormatError> {
        let pb::Xid { format, global, branch } = record.ok_or(FormatError::Unknown("xid"))?;
        Ok(Self { format, global, branch }.detached())
    }
}

impl Branch {
    pub fn records(&self, branch: u64) -> impl Iterator<Item = Kind> {
        let sends = self.sends.iter().map(move |Sent { body, head, sender }| {
            let (body, head, sender) =
                (Some(body.record()), head.clone(), sender.as_deref().map(str::to_owned));
            Kind::PreparedSend(pb::PreparedSend { branch, body, head, sender })
        });
        let settlements = self.settlements.iter().map(move |&(queue, position)| {
            Kind::PreparedSettlement(pb::PreparedSettlement { branch, place: Some(position.in_queue(queue)) })
        });
        [Kind::Prepare(pb::Prepare {
            branch,
            xid: Some(self.xid.record()),
            owner: self.owner.clone(),
            time: self.since,
        })]
        .into_iter()
        .chain(sends)
        .chain(settlements)
    }
}

impl Branches {
    pub(super) fn begin(&mut self, record: pb::BeginBranch) -> Result<(), FormatError> {
        self.begun.set(Xid::read(record.xid)?, record.replayer);
        Ok(())
    }

    pub(super) fn prepare(&mut self, record: pb::Prepare) -> Result<(), FormatError> {
        let branch = Branch {
            xid: Xid::read(record.xid)?,
            owner: record.owner,
            since: record.time,
            sends: Vec::new(),
            settlements: Vec::new(),
        };
        self.begun.remove(&branch.xid);
        self.prepared.insert(record.branch, Arc::new(branch));
        Ok(())
    }

    pub(super) fn add_send(&mut self, record: pb::PreparedSend) -> Result<(), FormatError> {
        let body = record.body.ok_or(FormatError::Unknown("body"))?;
        let (body, sender) = (Body::logged(body.id, body.size), record.sender.map(Into::into));
        let send = Sent::new(body, Head::decode(record.head)?.detach(), sender);
        if let Some(branch) = self.prepared.get_mut(&record.branch) {
            Arc::make_mut(branch).sends.push(send);
        }
        Ok(())
    }

    pub(super) fn add_settlement(&mut self, record: pb::PreparedSettlement) -> Result<(), FormatError> {
        let place = record.place.ok_or(FormatError::Unknown("place"))?;
        if let Some(branch) = self.prepared.get_mut(&record.branch) {
            Arc::make_mut(branch).settlements.push((QueueId(place.queue), Position(place.position)));
        }
        Ok(())
    }

    pub(super) fn resolve(&mut self, record: pb::Resolve) -> Result<(), FormatError> {
        self.prepared.remove(&record.branch);
        let xid = Xid::read(record.xid)?;
        self.begun.remove(&xid);
        self.outcomes.set(xid, record.committed);
        Ok(())
    }

    /// The records that rebuild this state.
    pub(super) fn records(&self) -> impl Iterator<Item = Kind> {
        let outcomes = self.outcomes.iter().map(|(xid, committed)| {
            Kind::Resolve(pb::Resolve { branch: 0, xid: Some(xid.record()), committed: *committed })
        });
        let begun = self.begun.iter().map(|(xid, replayer)| {
            Kind::BeginBranch(pb::BeginBranch { xid: Some(xid.record()), replayer: replayer.clone() })
        });
        outcomes.chain(self.prepared.iter().flat_map(|(&id, branch)| branch.records(id))).chain(begun)
    }
}
