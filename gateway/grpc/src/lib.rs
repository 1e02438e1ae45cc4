//! The native API of `proto/ferrymq/client.proto`, with health and reflection, over any byte stream.
//!
//! A [`Gateway`] speaks HTTP/2 on each stream it is given. Every `Session` call on it is one connection to the core,
//! whose requests and events it translates. It holds no messaging rules.

mod allowance;
mod codec;
mod framing;
mod message;
mod request;
mod session;

use std::net::SocketAddr;
use std::pin::pin;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Duration;

use ferrymq_broker::Broker;
use ferrymq_proto::client::DESCRIPTORS;
use hyper::server::conn::http2;
use hyper_util::rt::{TokioExecutor, TokioIo, TokioTimer};
use hyper_util::service::TowerToHyperService;
use tokio::io::{AsyncRead, AsyncWrite};
use tokio::sync::Notify;
use tokio::time::timeout;
use tokio_util::sync::CancellationToken;
use tonic::service::Routes;
use tonic_health::server::health_reporter;
use tower::ServiceExt;

use crate::allowance::Allowance;
use crate::codec::SessionService;

/// What one call may send ahead of the broker's reading. A call that is held keeps that much in memory.
const WINDOW_BYTES: u32 = 1 << 20;
const FRAME_BYTES_MAX: u32 = 256 << 10;
/// On one connection. Further calls wait in the client.
const CALLS_MAX: u32 = 32;
const PING_AFTER: Duration = Duration::from_secs(10);
const PING_TIMEOUT: Duration = Duration::from_secs(20);
/// How long the last responses of an epoch may take to leave.
const FAREWELL: Duration = Duration::from_secs(1);

#[derive(Clone, Debug)]
pub struct Settings {
    pub broker_name: String,
    /// The core's limit on one message.
    pub message_bytes_max: usize,
    /// For a connection to make its first call or, with users, to log in; and for a session to be opened.
    pub login_timeout: Duration,
}

impl Settings {
    /// Leaves room for what a request has beyond the stored message, so that the core decides the close cases.
    fn request_bytes_max(&self) -> usize {
        self.message_bytes_max.saturating_add(1 << 20)
    }
}

/// Why the broker ended a connection.
#[derive(Debug, thiserror::Error)]
pub enum ConnectionError {
    #[error("this node is not the master")]
    NotServing,
    #[error("the peer made no call within {0:?}")]
    NoCall(Duration),
    #[error("{0}; this port is for gRPC, so check the port and scheme in the peer's URL")]
    Http(hyper::Error),
}

pub struct Gateway {
    routes: Routes,
    login_timeout: Duration,
}

impl Gateway {
    /// `others` are further services for the same port. Each finds in the extensions of a request its caller's
    /// [`SocketAddr`], the [`Broker`] handle that knows its certificate,
    /// and an `Arc<Notify>` to notify once the caller has logged in: if the broker has users, a connection
    /// on which nobody does so in time is closed.
    pub async fn new(settings: Settings, others: Routes) -> Self {
        // Only a master speaks, so whoever gets an answer is served.
        let (reporter, health) = health_reporter();
        reporter.set_serving::<SessionService>().await;
        let reflection = || {
            tonic_reflection::server::Builder::configure()
                .register_encoded_file_descriptor_set(DESCRIPTORS)
                .register_encoded_file_descriptor_set(tonic_health::pb::FILE_DESCRIPTOR_SET)
        };
        let login_timeout = settings.login_timeout;
        let routes = others
            .add_service(SessionService { settings: settings.into() })
            .add_service(health)
            .add_service(reflection().build_v1().expect("the descriptors are generated"))
            .add_service(reflection().build_v1alpha().expect("the descriptors are generated"));
        Self { routes: routes.prepare(), login_timeout }
    }

    /// Serves one connection until the peer hangs up or this node stops being master, which are both `Ok`.
    pub async fn serve<S>(&self, stream: S, peer: SocketAddr, broker: &Broker) -> Result<(), ConnectionError>
    where
        S: AsyncRead + AsyncWrite + Unpin + Send + 'static,
    {
        let mut serving = broker.serving();
        let epoch = serving.borrow().ok_or(ConnectionError::NotServing)?;
        let (logged_in, is_grpc) = (Arc::new(Notify::new()), Arc::new(AtomicBool::new(false)));
        let (announce, has_called, needs_login) = (logged_in.clone(), is_grpc.clone(), broker.has_users());
        let broker = broker.clone();
        let hang_up = CancellationToken::new();
        let for_calls = hang_up.clone();
        let service = self.routes.clone().map_request(move |mut request: hyper::Request<_>| {
            has_called.store(true, Ordering::Relaxed);
            if !needs_login {
                announce.notify_one();
            }
            request.extensions_mut().insert(announce.clone());
            request.extensions_mut().insert(peer);
            request.extensions_mut().insert(for_calls.clone());
            request.extensions_mut().insert(broker.clone());
            request
        });
        let (lifted, (read, write)) = (Arc::new(AtomicBool::new(false)), tokio::io::split(stream));
        let stream = tokio::io::join(Allowance::new(read, lifted.clone()), write);
        let login = async {
            logged_in.notified().await;
            lifted.store(true, Ordering::Relaxed);
        };
        let connection = http2::Builder::new(TokioExecutor::new())
            .timer(TokioTimer::new())
            .initial_stream_window_size(WINDOW_BYTES)
            // A call that is held must leave the others their windows.
            .initial_connection_window_size(WINDOW_BYTES * CALLS_MAX)
            .max_concurrent_streams(CALLS_MAX)
            .max_frame_size(FRAME_BYTES_MAX)
            .keep_alive_interval(PING_AFTER)
            .keep_alive_timeout(PING_TIMEOUT)
            .serve_connection(TokioIo::new(stream), TowerToHyperService::new(service));
        let mut connection = pin!(connection);
        let is_grpc = || is_grpc.load(Ordering::Relaxed);
        let ended = tokio::select! {
            biased;
            Err(_) = timeout(self.login_timeout, login) => match is_grpc() {
                true => None,
                false => return Err(ConnectionError::NoCall(self.login_timeout)),
            },
            result = &mut connection => Some(result),
            () = hang_up.cancelled() => return Ok(()),
            _ = serving.wait_for(|now| *now != Some(epoch)) => None,
        };
        match ended {
            Some(Err(error)) if !is_grpc() && !is_hangup(&error) => return Err(ConnectionError::Http(error)),
            Some(Err(error)) => tracing::debug!(%peer, ?error, "a gRPC connection broke"),
            Some(Ok(())) => {}
            None => {
                connection.as_mut().graceful_shutdown();
                let _ = timeout(FAREWELL, connection).await;
            }
        }
        Ok(())
    }
}

/// Such as a port check causes.
fn is_hangup(error: &hyper::Error) -> bool {
    std::error::Error::source(error).is_some_and(|cause| cause.is::<std::io::Error>())
}
