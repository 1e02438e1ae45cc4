//! The calls that openraft makes to other nodes.
//!
//! Appends, heartbeats, snapshots and votes each have a connection of their own, so none waits behind another.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use ferrymq_proto::peer as wire;
use ferrymq_store::Store;
use futures_util::future::BoxFuture;
use futures_util::stream::{self, BoxStream};
use futures_util::{Stream, StreamExt};
use openraft::RaftNetworkFactory;
use openraft::errors::{RPCError, ReplicationClosed, StreamingError};
use openraft::network::{
    Backoff, NetBackoff, NetSnapshot, NetStreamAppend, NetTransferLeader, NetVote, RPCOption,
};
use openraft::raft::{
    AppendEntriesRequest, SnapshotResponse, StreamAppendError, StreamAppendResult, TransferLeaderRequest,
    TransferLeaderResponse, VoteRequest, VoteResponse,
};
use parking_lot::Mutex;
use tokio::sync::watch;
use tokio::time::{Instant, sleep, timeout};
use tokio_util::task::AbortOnDropHandle;
use tonic::{Response, Status};

use super::link::{Link, stalled};
use super::machine::{Image, Snapshot};
use super::retention::Retention;
use super::room::{self, FullMembers};
use super::types::{LogId, Seat, Types, Vote};
use super::{Timeouts, catch_up, codec, pipeline};
use crate::peer::Gate;
use crate::relay::Master;

const ROOM_RETRY_INTERVAL: Duration = Duration::from_secs(1);
/// For how many election timeouts a vote is waited for, and its connection then trusted.
const VOTE_LINK_ELECTIONS: u32 = 4;

type RpcResult<T> = Result<T, RPCError<Types>>;

#[derive(Clone)]
pub(super) struct Network {
    pub gate: Arc<Gate>,
    pub timeouts: Timeouts,
    pub master: watch::Receiver<Option<Master>>,
    pub retention: Arc<Retention>,
    pub full: Arc<FullMembers>,
    pub store: Store,
    /// By member: the link on which it last answered a vote, and when.
    pub vote_links: Arc<Mutex<BTreeMap<u64, (Link, Instant)>>>,
}

impl Network {
    fn caller(&self, id: u64, seat: &Seat, heartbeats: bool) -> Caller {
        let link = Link::new(self.gate.clone(), &seat.name, Some(id), self.timeouts.stall);
        Caller { network: self.clone(), id, link, heartbeats, beat: None }
    }
}

impl RaftNetworkFactory<Types> for Network {
    type Network = Caller;

    async fn new_client(&mut self, id: u64, seat: &Seat) -> Caller {
        self.caller(id, seat, false)
    }

    async fn new_heartbeat_client(&mut self, id: u64, seat: &Seat) -> Caller {
        self.caller(id, seat, true)
    }
}

/// Calls one node.
pub(super) struct Caller {
    network: Network,
    id: u64,
    link: Link,
    /// Whether what openraft appends through this caller are heartbeats.
    heartbeats: bool,
    beat: Option<Beat>,
}

/// A heartbeat that has not been answered.
struct Beat {
    sent: Instant,
    reply: AbortOnDropHandle<Result<Response<wire::AppendReply>, Status>>,
}

impl Caller {
    /// openraft abandons a heartbeat after one interval. The call itself is kept, and the next heartbeat waits for
    /// its reply instead of making another: a busy or distant peer still counts as heard, and a frozen one does not
    /// collect a heap of reset streams.
    async fn heartbeat(
        &mut self,
        append: AppendEntriesRequest<Types>,
    ) -> RpcResult<StreamAppendResult<Types>> {
        let (term, previous) = (append.vote.leader_id.term, append.prev_log_id);
        let append = codec::write_append(append);
        loop {
            let beat = self.beat.take().unwrap_or_else(|| self.send_heartbeat(term, append.clone()));
            let fresh_until = beat.sent + self.network.timeouts.election / 2;
            let reply = (&mut self.beat.insert(beat).reply).await;
            self.beat = None;
            let reply = reply.unwrap_or_else(|error| Err(Status::from_error(error.into())));
            let reply = reply.map_err(|status| self.link.failed(status))?.into_inner();
            self.network.full.note(self.id, reply.full_disk);
            if Instant::now() < fresh_until {
                let result = codec::read_append_reply(reply).map_err(|error| self.link.failed(error))?;
                return Ok(as_answer_to(previous, result));
            }
        }
    }

    fn send_heartbeat(&mut self, term: u64, append: wire::AppendRequest) -> Beat {
        let Network { gate, master, retention, .. } = &self.network;
        let serving =
            master.borrow().as_ref().filter(|m| m.id == gate.node_id && m.term == term).map(|m| m.epoch.0);
        let heartbeat = wire::HeartbeatRequest {
            append: Some(append),
            epoch: serving,
            needed_from: retention.needed_from(),
        };
        let (mut client, request) = (self.link.client(), self.link.request(heartbeat));
        let reply = tokio::spawn(async move { client.heartbeat(request).await });
        Beat { sent: Instant::now(), reply: AbortOnDropHandle::new(reply) }
    }

    /// openraft makes a caller for each round, and abandons it well within an election timeout: a slow lookup or
    /// handshake may take longer every time. So the call is finished regardless, and the next round gets its link.
    async fn request_vote(
        &mut self,
        request: VoteRequest<Types>,
        pre_vote: bool,
    ) -> Result<VoteResponse<Types>, Status> {
        let request = self.link.request(wire::VoteRequest {
            candidate: codec::write_leader(request.vote.leader_id),
            last: request.last_log_id.map(codec::write_log_id),
            pre_vote,
            handed_over: request.leadership_transfer,
        });
        let (id, links) = (self.id, self.network.vote_links.clone());
        let patience = self.network.timeouts.election * VOTE_LINK_ELECTIONS;
        let kept = links.lock().remove(&id).filter(|(_, since)| since.elapsed() < patience);
        let mut link = kept.map_or_else(|| self.link.clone(), |(link, _)| link);
        let call = tokio::spawn(async move {
            let reply =
                timeout(patience, link.client().request_vote(request)).await.map_err(|_| stalled())??;
            links.lock().insert(id, (link, Instant::now()));
            Ok::<_, Status>(reply.into_inner())
        });
        let reply = call.await.map_err(|error| Status::from_error(error.into()))??;
        let vote = codec::read_vote(reply.vote.unwrap_or_default())?;
        Ok(VoteResponse::new(vote, codec::read_optional_log_id(reply.last)?, reply.granted))
    }
}

/// A kept heartbeat's conflict may be about an entry that the present one does not name. openraft would hold it against
/// the entry that this one names, and panic if there is none.
fn as_answer_to(previous: Option<LogId>, result: StreamAppendResult<Types>) -> StreamAppendResult<Types> {
    match result {
        Err(StreamAppendError::Conflict(at)) if Some(at) != previous => Ok(None),
        result => result,
    }
}

impl NetStreamAppend<Types> for Caller {
    fn stream_append<'s, S>(
        &'s mut self,
        mut input: S,
        _: RPCOption,
    ) -> BoxFuture<'s, RpcResult<BoxStream<'s, RpcResult<StreamAppendResult<Types>>>>>
    where
        S: Stream<Item = AppendEntriesRequest<Types>> + Send + Unpin + 'static,
    {
        Box::pin(async move {
            // openraft's back-off is served inside `input`, so nothing may fail before the first request is in hand.
            let Some(first) = input.next().await else { return Ok(stream::empty().boxed()) };
            if self.heartbeats {
                return Ok(stream::once(self.heartbeat(first)).boxed());
            }
            Ok(pipeline::replicate(&mut self.link, &self.network, self.id, first, input))
        })
    }
}

impl NetVote<Types> for Caller {
    async fn vote(&mut self, request: VoteRequest<Types>, _: RPCOption) -> RpcResult<VoteResponse<Types>> {
        Ok(self.request_vote(request, false).await.map_err(|status| self.link.failed(status))?)
    }

    async fn pre_vote(
        &mut self,
        request: VoteRequest<Types>,
        _: RPCOption,
    ) -> RpcResult<VoteResponse<Types>> {
        Ok(self.request_vote(request, true).await.map_err(|status| self.link.failed(status))?)
    }
}

impl NetTransferLeader<Types> for Caller {
    async fn transfer_leader(
        &mut self,
        request: TransferLeaderRequest<Types>,
        _: RPCOption,
    ) -> RpcResult<TransferLeaderResponse<Types>> {
        let request = self.link.request(wire::HandOverRequest {
            from: codec::write_leader(request.from_leader().leader_id),
            to_id: *request.to_node_id(),
            last: request.last_log_id().copied().map(codec::write_log_id),
        });
        self.link.client().hand_over(request).await.map_err(|status| self.link.failed(status))?;
        Ok(Ok(()))
    }
}

impl NetSnapshot<Types> for Caller {
    type SnapshotData = Image;

    async fn full_snapshot(
        &mut self,
        vote: Vote,
        snapshot: Snapshot,
        cancel: impl Future<Output = ReplicationClosed> + Send + 'static,
        _: RPCOption,
    ) -> Result<SnapshotResponse<Types>, StreamingError<Types>> {
        let Image::Exported(export) = snapshot.snapshot else {
            unreachable!("openraft sends only the state machine's current snapshot")
        };
        let Network { gate, full, store, .. } = &self.network;
        if let Some(disk) = full.get(self.id)
            && !room::snapshot_fits(store, disk).await
        {
            drop(export);
            gate.warn_once(format!(
                "node {:?} needs a checkpoint and has no room for it beside its data; free some space there, or \
                 start it on an empty directory",
                self.link.name
            ));
            sleep(ROOM_RETRY_INTERVAL).await;
            return Err(self.link.failed(Status::resource_exhausted("the peer's disk is full")).into());
        }
        let sent = tokio::select! {
            closed = cancel => return Err(closed.into()),
            sent = catch_up::send(&mut self.link, self.id, &self.network.retention, vote, export) => sent,
        };
        Ok(SnapshotResponse::new(sent.map_err(|status| self.link.failed(status))?))
    }
}

impl NetBackoff<Types> for Caller {
    fn backoff(&self) -> Option<Backoff> {
        let millis = [10, 20, 40, 80].into_iter().chain(std::iter::repeat(200));
        Some(Backoff::new(millis.map(Duration::from_millis)))
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::raft::types::LeaderId;

    #[test]
    fn a_conflict_counts_only_against_the_entry_that_it_is_about() {
        let entry = |index| LogId::new(LeaderId { term: 1, node_id: 1 }, index);
        let conflict = || Err(StreamAppendError::Conflict(entry(7)));
        assert_eq!(as_answer_to(Some(entry(7)), conflict()), conflict());
        assert_eq!(as_answer_to(Some(entry(3)), conflict()), Ok(None));
        assert_eq!(as_answer_to(None, conflict()), Ok(None));
    }
}
