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
    AppendEntriesRequest, AppendResult, SnapshotResponse, TransferLeaderRequest, TransferLeaderResponse,
    VoteRequest, VoteResponse,
};
use parking_lot::Mutex;
use tokio::sync::watch;
use tokio::time::{Instant, sleep, timeout};
use tonic::Status;

use super::link::{Link, stalled};
use super::machine::{Image, Snapshot};
use super::pace::Pace;
use super::retention::Retention;
use super::room::{self, FullMembers};
use super::stall::Stall;
use super::types::{Seat, Types, Vote};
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
    pub pace: Arc<Pace>,
    pub stall: Arc<Stall>,
    pub store: Store,
    /// By member: the link on which it last answered a vote, and when.
    pub vote_links: Arc<Mutex<BTreeMap<u64, (Link, Instant)>>>,
}

impl Network {
    fn caller(&self, id: u64, seat: &Seat, heartbeats: bool) -> Caller {
        let link = Link::new(self.gate.clone(), &seat.name, Some(id), self.timeouts.stall);
        Caller { network: self.clone(), id, link, heartbeats }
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
}

impl Caller {
    async fn heartbeat(
        &mut self,
        append: AppendEntriesRequest<Types>,
    ) -> Result<AppendResult<Types>, Status> {
        let Network { gate, master, retention, full, .. } = &self.network;
        let term = append.vote.leader_id.term;
        let serving =
            master.borrow().as_ref().filter(|m| m.id == gate.node_id && m.term == term).map(|m| m.epoch.0);
        let request = self.link.request(wire::HeartbeatRequest {
            append: Some(codec::write_append(append)),
            epoch: serving,
            needed_from: retention.needed_from(),
            stalled: self.network.stall.is_stalled(),
        });
        let reply = timeout(self.link.stall, self.link.client().heartbeat(request)).await;
        let reply = reply.map_err(|_| stalled())??.into_inner();
        full.note(self.id, reply.full_disk);
        Ok(codec::read_append_reply(reply)?)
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
            handed_over_by: request.leadership_transfer_from.and_then(|by| codec::write_leader(by.leader_id)),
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

impl NetStreamAppend<Types> for Caller {
    fn stream_append<'s, S>(
        &'s mut self,
        mut input: S,
        _: RPCOption,
    ) -> BoxFuture<'s, RpcResult<BoxStream<'s, RpcResult<AppendResult<Types>>>>>
    where
        S: Stream<Item = AppendEntriesRequest<Types>> + Send + Unpin + 'static,
    {
        Box::pin(async move {
            // openraft's back-off is served inside `input`, so nothing may fail before the first request is in hand.
            let Some(first) = input.next().await else { return Ok(stream::empty().boxed()) };
            if self.heartbeats {
                let reply = self.heartbeat(first).await.map_err(|status| self.link.failed(status))?;
                return Ok(stream::iter([Ok(reply)]).boxed());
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
