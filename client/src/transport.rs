//! One session with one node, and the watch on its silence.
//!
//! Any byte from the node is a sign of life, so a large message on its way in raises no alarm, and the node's
//! heartbeats cover one on its way out. Silence is counted in ticks, not by the clock: a stall of this process does
//! not count against the node.

use std::error::Error as _;
use std::io;
use std::net::Shutdown;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Duration;

use ferrymq_proto::client as pb;
use ferrymq_proto::client::broker_client::BrokerClient;
use hyper_util::rt::TokioIo;
use tokio::net::TcpStream;
use tokio::sync::mpsc;
use tokio::time::{sleep, timeout};
use tokio_stream::wrappers::UnboundedReceiverStream;
use tokio_util::either::Either;
use tokio_util::io::InspectReader;
use tonic::transport::Endpoint;
use tonic::{Status, Streaming};

use crate::tls::Tls;
use crate::url::{Address, Scheme};

/// The longest silence is this many heartbeats.
const TICKS: u32 = 5;
const WINDOW_BYTES: u32 = 8 << 20;
const FRAME_BYTES_MAX: u32 = 256 << 10;

/// Why a session could not begin, or has ended.
#[derive(Debug, thiserror::Error)]
pub(crate) enum Fault {
    #[error(transparent)]
    Socket(#[from] io::Error),
    #[error("{}", with_causes(.0.to_string(), .0.source()))]
    Transport(#[from] tonic::transport::Error),
    #[error("{}", with_causes(.0.message().to_owned(), .0.source()))]
    Call(#[from] Status),
    #[error(
        "{0} (is this the listen.grpc port of a broker that has a master, and does it want TLS or a certificate?)"
    )]
    NoSession(Box<Self>),
    #[error("no answer for {0:?}")]
    Silent(Duration),
    #[error("the node ended the session")]
    Ended,
    /// Another node would say the same.
    #[error(transparent)]
    Refused(crate::Error),
}

fn with_causes(text: String, source: Option<&(dyn std::error::Error + 'static)>) -> String {
    match std::iter::successors(source, |&error| error.source()).last() {
        Some(root) if root.to_string() != text => format!("{text}: {root}"),
        _ => text,
    }
}

/// The way to the node. Dropping it closes the session in order.
pub(crate) struct Outbox {
    /// Bounded by those who fill it: sends take permits, settlements answer deliveries, and other calls wait.
    pub requests: mpsc::UnboundedSender<pb::Request>,
    pub request_bytes_max: usize,
}

/// Dropping it cuts the connection.
pub(crate) struct Session {
    pub responses: Streaming<pb::Response>,
    heard: Arc<AtomicBool>,
    silence_max: Duration,
    _socket: Hangup,
}

/// The HTTP/2 task would keep a socket to a frozen node, with whatever it has not written.
struct Hangup(std::net::TcpStream);

impl Drop for Hangup {
    fn drop(&mut self) {
        let _ = self.0.shutdown(Shutdown::Both);
    }
}

impl Session {
    /// Gives the node `patience` to accept `open`.
    pub async fn open(
        node: &Address,
        tls: Option<&Tls>,
        mut open: pb::Open,
        patience: Duration,
        silence_max: Duration,
    ) -> Result<(Self, Outbox), Fault> {
        open.heartbeat_ms = (silence_max / TICKS).as_millis().clamp(1, u32::MAX.into()) as u32;
        timeout(patience, Self::dial(node, tls, open, silence_max))
            .await
            .map_err(|_| Fault::Silent(patience))?
    }

    async fn dial(
        node: &Address,
        tls: Option<&Tls>,
        open: pb::Open,
        silence_max: Duration,
    ) -> Result<(Self, Outbox), Fault> {
        let socket = Hangup(TcpStream::connect(node.to_string()).await?.into_std()?);
        socket.0.set_nodelay(true)?;
        let heard = Arc::new(AtomicBool::new(false));
        let hear = heard.clone();
        let stream = TcpStream::from_std(socket.0.try_clone()?)?;
        let stream = InspectReader::new(stream, move |_: &[u8]| hear.store(true, Ordering::Relaxed));
        let mut stream = Some(match tls {
            Some(tls) => Either::Left(tls.secure(stream, node, Scheme::Grpc).await?),
            None => Either::Right(stream),
        });
        let once = tower::service_fn(move |_| {
            std::future::ready(
                stream.take().map(TokioIo::new).ok_or_else(|| io::Error::other("the node hung up")),
            )
        });
        let channel = Endpoint::from_shared(format!("http://{node}"))?
            .initial_stream_window_size(WINDOW_BYTES)
            .initial_connection_window_size(WINDOW_BYTES)
            .max_frame_size(FRAME_BYTES_MAX)
            .connect_with_connector(once)
            .await?;

        let (requests, queued) = mpsc::unbounded_channel();
        let _ = requests.send(pb::Request { id: 0, kind: Some(pb::request::Kind::Open(open)) });
        // The broker's limit on a message applies, and it may have been higher when a message was stored.
        let mut broker = BrokerClient::new(channel).max_decoding_message_size(i32::MAX as usize);
        let call = broker.session(UnboundedReceiverStream::new(queued)).await;
        let mut responses = call.map_err(|status| Fault::NoSession(Box::new(status.into())))?.into_inner();
        match responses.message().await?.and_then(|response| response.kind) {
            Some(pb::response::Kind::Opened(opened)) => {
                let request_bytes_max = opened.request_bytes_max.try_into().unwrap_or(usize::MAX);
                let session = Self { responses, heard, silence_max, _socket: socket };
                Ok((session, Outbox { requests, request_bytes_max }))
            }
            Some(pb::response::Kind::Reply(pb::Reply { refusal: Some(refusal), .. })) => {
                Err(Fault::Refused(refusal.into()))
            }
            _ => Err(Fault::Ended),
        }
    }

    /// Resolves when the node has been silent for too long.
    pub fn silence(&self) -> impl Future<Output = Fault> + use<> {
        let (heard, silence_max) = (self.heard.clone(), self.silence_max);
        async move {
            let mut quiet = 0;
            while quiet < TICKS {
                sleep(silence_max / TICKS).await;
                quiet = if heard.swap(false, Ordering::Relaxed) { 0 } else { quiet + 1 };
            }
            Fault::Silent(silence_max)
        }
    }
}
