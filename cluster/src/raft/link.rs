//! One gRPC connection to one peer.
//!
//! A link dials when first used, and anew after any failure: the name may resolve differently by then.

use std::io;
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

use ferrymq_proto::peer::peer_client::PeerClient;
use ferrymq_proto::peer::{ProbeReply, ProbeRequest};
use hyper_util::rt::TokioIo;
use openraft::errors::Unreachable;
use prost::Message;
use tokio::time::timeout;
use tonic::metadata::MetadataValue;
use tonic::transport::{Channel, Endpoint};
use tonic::{Code, Request, Status};
use tracing::debug;

use super::types::Types;
use crate::peer::{self, Gate, Purpose};

pub(super) const ENVELOPE_KEY: &str = "ferrymq-envelope-bin";
/// Far above any batch or snapshot chunk.
pub(super) const MESSAGE_BYTES_MAX: usize = 128 << 20;
/// HTTP/2 flow control, for a stream and for a connection.
pub(super) const WINDOW_BYTES: u32 = 8 << 20;
pub(super) const PING_INTERVAL: Duration = Duration::from_secs(1);
pub(super) const PROBE_PATIENCE: Duration = Duration::from_secs(2);

#[derive(Clone)]
pub(super) struct Link {
    gate: Arc<Gate>,
    pub name: String,
    id: Option<u64>,
    /// In place of the address that the name has.
    address: Option<String>,
    /// How long the peer may be silent before the connection is given up.
    pub stall: Duration,
    client: Option<PeerClient<Channel>>,
}

impl Link {
    /// Without an `id` the link can only probe.
    pub fn new(gate: Arc<Gate>, name: &str, id: Option<u64>, stall: Duration) -> Link {
        Link { gate, name: name.to_owned(), id, address: None, stall, client: None }
    }

    pub fn at(self, address: &str) -> Link {
        Link { address: Some(address.to_owned()), ..self }
    }

    pub fn client(&mut self) -> PeerClient<Channel> {
        let connect = || {
            let (gate, name, address) = (self.gate.clone(), self.name.clone(), self.address.clone());
            let connector = tower::service_fn(move |_| {
                let address = address.clone().map_or_else(|| gate.address_of(&name), Ok);
                let gate = gate.clone();
                async move { io::Result::Ok(TokioIo::new(peer::dial(&gate, &address?, Purpose::Calls).await?)) }
            });
            let channel = Endpoint::from_static("http://peer")
                .initial_stream_window_size(WINDOW_BYTES)
                .initial_connection_window_size(WINDOW_BYTES)
                .http2_keep_alive_interval(PING_INTERVAL)
                .keep_alive_timeout(self.stall)
                .keep_alive_while_idle(true)
                .connect_with_connector_lazy(connector);
            PeerClient::new(channel)
        };
        self.client.get_or_insert_with(connect).clone()
    }

    /// Puts `message` in its envelope.
    pub fn request<T>(&self, message: T) -> Request<T> {
        let envelope = self.gate.envelope(&self.name, self.id).encode_to_vec();
        let mut request = Request::new(message);
        request.metadata_mut().insert_bin(ENVELOPE_KEY, MetadataValue::from_bytes(&envelope));
        request
    }

    /// Drops the connection after a failed call. A refusal is logged, once; a peer that is merely down is not.
    pub fn failed(&mut self, status: impl Into<Status>) -> Unreachable<Types> {
        let status = status.into();
        self.client = None;
        if matches!(status.code(), Code::FailedPrecondition | Code::InvalidArgument | Code::OutOfRange) {
            let reason = status.message().replace(char::is_control, " ");
            self.gate.warn_once(format!("a call to node {:?} was refused: {reason}", self.name));
        } else {
            debug!(node = ?self.name, %status, "a call failed");
        }
        Unreachable::new(&status)
    }

    /// Asks who is at the peer's address. `None` if nobody answers in time, or nobody who fits this broker.
    pub async fn probe(&mut self, patience: Duration) -> Option<ProbeReply> {
        self.try_probe(patience).await.map_err(|status| self.failed(status)).ok()
    }

    pub async fn try_probe(&mut self, patience: Duration) -> Result<ProbeReply, Status> {
        let peers = self.gate.peers.keys().cloned().collect();
        let request = self.request(ProbeRequest { peers, has_log: self.gate.has_log.load(Relaxed) });
        let answer = timeout(patience, self.client().probe(request)).await;
        let reply = answer.map_err(|_| stalled())??.into_inner();
        let checked =
            self.gate.levels.check(&self.gate.node, &self.name, reply.format_level, reply.highest_level);
        checked.map(|()| reply).map_err(|mismatch| Status::failed_precondition(mismatch.to_string()))
    }
}

pub(super) fn stalled() -> Status {
    Status::deadline_exceeded("the peer makes no progress")
}
