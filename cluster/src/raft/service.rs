//! The peer port: takes connections, checks each call's envelope and hands the call to Raft.

use std::net::{IpAddr, SocketAddr};
use std::sync::Arc;
use std::time::Duration;

use ferrymq_host::{Listener, Socket};
use ferrymq_log::Epoch;
use ferrymq_proto::FormatLevel;
use ferrymq_proto::peer as wire;
use ferrymq_proto::peer::peer_server::{Peer, PeerServer};
use futures_util::stream::{self, BoxStream};
use futures_util::{StreamExt, TryStreamExt};
use hyper::server::conn::http2;
use hyper_util::rt::{TokioExecutor, TokioIo, TokioTimer};
use hyper_util::service::TowerToHyperService;
use openraft::raft::{AppendError, TransferLeaderRequest, VoteRequest};
use prost::Message;
use tokio::sync::{Semaphore, mpsc};
use tokio::time::{Instant, sleep};
use tonic::{Request, Response, Status, Streaming};
use tracing::debug;

use super::link::{ENVELOPE_KEY, MESSAGE_BYTES_MAX, PING_INTERVAL, WINDOW_BYTES};
use super::types::Vote;
use super::{Shared, catch_up, codec, room, whereabouts};
use crate::peer::{self, Purpose, Refusal};
use crate::relay::{Incoming, Master};

/// An append of any usual size travels as one HTTP/2 frame.
const FRAME_BYTES_MAX: u32 = 1 << 20;
/// The pause after a failed accept, as when descriptors have run out.
const ACCEPT_AGAIN: Duration = Duration::from_millis(100);

type Reply<T> = Result<Response<T>, Status>;
type Replies<T> = BoxStream<'static, Result<T, Status>>;

pub(super) async fn serve(shared: Arc<Shared>, mut listener: Listener, offers: mpsc::Sender<Incoming>) {
    let importing = Arc::new(Semaphore::new(1));
    loop {
        match listener.accept().await {
            Ok((socket, from)) => {
                let service =
                    Service { shared: shared.clone(), importing: importing.clone(), caller: from.ip() };
                let server = PeerServer::new(service).max_decoding_message_size(MESSAGE_BYTES_MAX);
                shared.spawn(serve_connection(shared.clone(), server, offers.clone(), socket, from));
            }
            Err(error) => {
                shared.gate.warn_once(format!("cannot accept on the peer port: {error}"));
                sleep(ACCEPT_AGAIN).await;
            }
        }
    }
}

async fn serve_connection(
    shared: Arc<Shared>,
    server: PeerServer<Service>,
    offers: mpsc::Sender<Incoming>,
    socket: Socket,
    from: SocketAddr,
) {
    match peer::accept(&shared.gate.guard, socket, from).await {
        Ok(Some((Purpose::Calls, stream))) => {
            let connection = http2::Builder::new(TokioExecutor::new())
                .timer(TokioTimer::new())
                .initial_stream_window_size(WINDOW_BYTES)
                .initial_connection_window_size(WINDOW_BYTES)
                .max_frame_size(FRAME_BYTES_MAX)
                .keep_alive_interval(PING_INTERVAL)
                .keep_alive_timeout(shared.timeouts.stall)
                .serve_connection(TokioIo::new(stream), TowerToHyperService::new(server));
            if let Err(error) = connection.await {
                debug!(%from, %error, "a peer's connection ended");
            }
        }
        Ok(Some((Purpose::Relay, stream))) => {
            if let Some(incoming) = shared.relay().read_offer(stream).await {
                // If the node has no room for the offer it is refused, and the standby makes it again.
                offers.try_send(incoming).ok();
            }
        }
        Ok(None) => {}
        Err(refusal) => shared.gate.warn_once(refusal.to_string()),
    }
}

struct Service {
    shared: Arc<Shared>,
    /// One snapshot is staged at a time.
    importing: Arc<Semaphore>,
    caller: IpAddr,
}

impl Service {
    /// Returns the caller's name and its message if the call is meant for this node.
    async fn admit<T>(&self, request: Request<T>) -> Result<(String, T), Status> {
        let envelope = envelope_of(&request)?;
        let mut verdict = self.shared.gate.check(&envelope);
        if matches!(verdict, Err(Refusal::BrokerId { .. })) && !envelope.broker_id.is_empty() {
            self.shared.join_if_empty(&envelope.broker_id).await.map_err(unavailable)?;
            verdict = self.shared.gate.check(&envelope);
        }
        verdict.map_err(|refusal| self.refuse(refusal))?;
        Ok((envelope.from, request.into_inner()))
    }

    fn refuse(&self, refusal: Refusal) -> Status {
        self.shared.gate.warn_once(format!("refused a call: {refusal}"));
        Status::failed_precondition(refusal.to_string())
    }
}

fn envelope_of<T>(request: &Request<T>) -> Result<wire::Envelope, Status> {
    let bytes = request.metadata().get_bin(ENVELOPE_KEY).and_then(|value| value.to_bytes().ok());
    let envelope = bytes.and_then(|bytes| wire::Envelope::decode(bytes).ok());
    envelope.ok_or_else(|| Status::invalid_argument("the call has no envelope"))
}

fn unavailable(error: impl ToString) -> Status {
    Status::unavailable(error.to_string())
}

#[tonic::async_trait]
impl Peer for Service {
    type AppendStream = Replies<wire::AppendReply>;
    type SnapshotStream = Replies<wire::Vote>;
    type AttendStream = Replies<wire::Empty>;

    async fn probe(&self, request: Request<wire::ProbeRequest>) -> Reply<wire::ProbeReply> {
        let (shared, envelope) = (&self.shared, envelope_of(&request)?);
        let (asked, has_log) = (request.into_inner(), shared.has_log());
        let founders = (!asked.has_log && !has_log).then_some(asked.peers);
        shared.gate.check_probe(&envelope, founders).map_err(|refusal| self.refuse(refusal))?;
        if asked.has_log && envelope.broker_id == shared.gate.broker_id() {
            whereabouts::note_call(shared, &envelope.from, self.caller);
        }
        if asked.has_log {
            *shared.called_by.lock() = Some((envelope.from, Instant::now()));
        }
        let metrics = shared.metrics();
        let (committed, newest) = (&metrics.committed_membership_config, &metrics.membership_config);
        let knows_master = shared.view.master.borrow().is_some();
        Ok(Response::new(wire::ProbeReply {
            knows_master,
            sightings: whereabouts::tell(shared).collect(),
            node_id: shared.gate.node_id,
            format_level: shared.gate.levels.in_force().number(),
            highest_level: FormatLevel::HIGHEST.number(),
            has_log,
            broker_id: shared.gate.broker_id(),
            was_damaged: shared.store.replaces_damaged(),
            retiring: shared.retiring.is_cancelled(),
            is_master: shared.view.is_master(),
            last: shared.last_log_id().await.map_err(unavailable)?.map(codec::write_log_id),
            membership_index: committed.log_id().map(|id| id.index),
            member_ids: committed.nodes().chain(newest.nodes()).map(|(&id, _)| id).collect(),
        }))
    }

    async fn append(&self, request: Request<Streaming<wire::AppendRequest>>) -> Reply<Self::AppendStream> {
        let (from, requests) = self.admit(request).await?;
        let gate = self.shared.gate.clone();
        let requests = tokio_stream::StreamExt::map_while(requests, move |request| {
            let refuse = |error: &_| gate.warn_once(format!("refused entries from node {from:?}: {error}"));
            codec::read_append(request.ok()?).inspect_err(refuse).ok()
        });
        let shared = self.shared.clone();
        let requests = requests.take_while(move |_| {
            let shared = shared.clone();
            async move { room::has_space(&shared).await }
        });
        let store = self.shared.store.clone();
        let reply = move |result| wire::AppendReply {
            full_disk: room::report(&store),
            ..codec::write_append_reply(result)
        };
        let results = self.shared.raft.stream_append(requests);
        Ok(Response::new(results.map_ok(reply).map_err(unavailable).boxed()))
    }

    async fn heartbeat(&self, request: Request<wire::HeartbeatRequest>) -> Reply<wire::AppendReply> {
        let (from, heartbeat) = self.admit(request).await?;
        let append = codec::read_append(heartbeat.append.unwrap_or_default())?;
        let vote = append.vote;
        let result = self.shared.raft.append_entries(append).await.map_err(unavailable)?;
        if matches!(result, Err(AppendError::HigherVote(_))) {
            return Ok(Response::new(codec::write_append_reply(result)));
        }

        let (id, term) = (vote.leader_id.node_id, vote.leader_id.term);
        self.shared.retention.set_needed_from(heartbeat.needed_from);
        self.shared.view.set_master_stalled(heartbeat.stalled);
        self.shared.view.heard(heartbeat.epoch.map(|epoch| Master {
            name: from,
            id,
            term,
            epoch: Epoch(epoch),
        }));
        let full_disk = room::report(&self.shared.store);
        Ok(Response::new(wire::AppendReply { full_disk, ..codec::write_append_reply(result) }))
    }

    async fn request_vote(&self, request: Request<wire::VoteRequest>) -> Reply<wire::VoteReply> {
        let (_, asked) = self.admit(request).await?;
        let request = VoteRequest {
            vote: Vote { leader_id: codec::read_leader(asked.candidate)?, committed: false },
            last_log_id: codec::read_optional_log_id(asked.last)?,
            leadership_transfer_from: asked
                .handed_over_by
                .map(|by| codec::read_leader_vote(Some(by)))
                .transpose()?,
        };
        let raft = &self.shared.raft;
        let response = if asked.pre_vote { raft.pre_vote(request).await } else { raft.vote(request).await };
        let response = response.map_err(unavailable)?;
        Ok(Response::new(wire::VoteReply {
            vote: Some(codec::write_vote(response.vote)),
            granted: response.vote_granted,
            last: response.last_log_id.map(codec::write_log_id),
        }))
    }

    async fn hand_over(&self, request: Request<wire::HandOverRequest>) -> Reply<wire::Empty> {
        let (_, asked) = self.admit(request).await?;
        if asked.to_id == self.shared.gate.node_id && self.shared.retiring.is_cancelled() {
            return Err(unavailable("the node is stopping"));
        }
        let (from, last) = (codec::read_leader_vote(asked.from)?, codec::read_optional_log_id(asked.last)?);
        let handled =
            self.shared.raft.handle_transfer_leader(TransferLeaderRequest::new(from, asked.to_id, last));
        handled.await.map_err(unavailable)?.map_err(unavailable)?;
        Ok(Response::new(wire::Empty {}))
    }

    async fn snapshot(&self, request: Request<Streaming<wire::SnapshotPart>>) -> Reply<Self::SnapshotStream> {
        let (from, parts) = self.admit(request).await?;
        let permit = self.importing.clone().try_acquire_owned();
        let permit = permit.map_err(|_| unavailable("another snapshot is being received"))?;
        let shared = self.shared.clone();
        let installed = async move {
            let _permit = permit;
            let received = catch_up::receive(&shared, &from, parts).await;
            received.map(codec::write_vote).inspect_err(|status| {
                let reason = status.message();
                shared.gate.warn_once(format!("a checkpoint from node {from:?} broke off: {reason:?}"));
            })
        };
        Ok(Response::new(stream::once(installed).boxed()))
    }

    async fn attend(&self, request: Request<wire::Leader>) -> Reply<Self::AttendStream> {
        let (_, leader) = self.admit(request).await?;
        let vote = codec::read_leader_vote(Some(leader))?;
        let leads = self.shared.raft.with_raft_state(move |state| *state.vote_ref() == vote).await;
        if !leads.map_err(unavailable)? {
            return Err(Status::not_found("the node no longer leads in that term"));
        }
        Ok(Response::new(stream::pending().boxed()))
    }
}
