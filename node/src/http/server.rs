//! Takes HTTP connections, from the port and from standbys. Each carries one request.
//!
//! An answer may take hours, so nothing limits a connection's age; it is closed when the caller stalls. Only a
//! request that has arrived whole counts against the limit, and a probe never does, so probes are always answered.

use std::sync::Arc;
use std::time::Duration;

use axum::body::{Body, to_bytes};
use axum::extract::{Request, State};
use axum::http::StatusCode;
use axum::middleware::{self, Next};
use axum::response::Response;
use axum::{Extension, Router};
use ferrymq_cluster::relay::{Client, Incoming};
use hyper::server::conn::http1;
use hyper_util::rt::{TokioIo, TokioTimer};
use hyper_util::service::TowerToHyperService;
use tokio::io::{AsyncRead, AsyncWrite};
use tokio::net::TcpListener;
use tokio::sync::mpsc;
use tokio::time::timeout;
use tokio_io_timeout::TimeoutWriter;
use tower::Layer;

use super::forward::{self, Caller};
use super::pending::{Connection, PENDING_MAX, Pending};
use super::{Routes, View, refusal, status};
use crate::listener::Admission;
use crate::tls::Tls;

const REQUESTS: u32 = 128;
/// Not reached, unless connections that have been displaced are slow to close.
const CONNECTIONS: u32 = REQUESTS + 2 * PENDING_MAX as u32;
const REQUEST_HEAD_BYTES: usize = 64 << 10;
pub(super) const REQUEST_BODY_BYTES: usize = 64 << 10;
/// For a request's head to arrive, and again for its body.
const REQUEST_TIMEOUT: Duration = Duration::from_secs(15);
/// How long a caller may take none of its answer.
const STALL_TIMEOUT: Duration = Duration::from_secs(60);

pub struct Server {
    routes: Router,
    connections: Admission,
    pending: Pending,
    requests: Arc<Admission>,
    tls: Arc<Tls>,
    handshake_timeout: Duration,
}

impl Server {
    pub fn new(view: Arc<View>) -> Arc<Self> {
        tokio::spawn(super::session::keep_sharing(view.clone()));
        let (tls, handshake_timeout) = (view.config.tls.clone(), view.config.openwire.login_timeout);
        let requests = Arc::new(Admission::new("the limit for HTTP requests", REQUESTS));
        let routes = Routes::all(view)
            .layer(middleware::from_fn_with_state(requests.clone(), count))
            .layer(middleware::from_fn(read_whole));
        Arc::new(Self {
            routes,
            connections: Admission::new("the limit for HTTP", CONNECTIONS),
            pending: Pending::default(),
            requests,
            tls,
            handshake_timeout,
        })
    }

    pub async fn listen(self: Arc<Self>, listener: TcpListener) {
        loop {
            let (stream, address, place) = self.connections.accept(&listener).await;
            let server = self.clone();
            let direct = Arc::new(self.pending.add());
            tokio::spawn(async move {
                let accepted =
                    server.tls.accept(forward::PROTOCOL, stream, address, server.handshake_timeout);
                let served = async {
                    if let Some((stream, client)) = accepted.await {
                        server.serve(stream, client, Some(direct.clone())).await;
                    }
                };
                tokio::select! {
                    () = served => {}
                    () = direct.displaced() => {}
                }
                drop(place);
            });
        }
    }

    /// Takes the requests among what standbys offer, and returns the other offers.
    pub fn take_relayed(self: Arc<Self>, mut offers: mpsc::Receiver<Incoming>) -> mpsc::Receiver<Incoming> {
        let (others, rest) = mpsc::channel(1);
        tokio::spawn(async move {
            while let Some(offer) = offers.recv().await {
                let address = offer.client().address;
                if offer.client().protocol != forward::PROTOCOL {
                    others.send(offer).await.ok();
                } else if let Some(place) = self.requests.admit(address) {
                    let (server, client) = (self.clone(), offer.client().clone());
                    tokio::spawn(async move {
                        if let Ok(stream) = offer.accept().await {
                            server.serve(stream, client, None).await;
                        }
                        drop(place);
                    });
                }
            }
        });
        rest
    }

    /// A relayed request has no `direct` connection, and has been counted.
    async fn serve(
        &self,
        stream: impl AsyncRead + AsyncWrite,
        client: Client,
        direct: Option<Arc<Connection>>,
    ) {
        let relayed = direct.is_none();
        let caller =
            Caller { address: client.address, relayed, certified: client.certified, tls: client.tls };
        let mut stream = TimeoutWriter::new(stream);
        stream.set_timeout(Some(STALL_TIMEOUT));
        let service =
            TowerToHyperService::new((Extension(caller), Extension(direct)).layer(self.routes.clone()));
        let connection = http1::Builder::new()
            .timer(TokioTimer::new())
            .header_read_timeout(REQUEST_TIMEOUT)
            .keep_alive(false)
            .max_buf_size(REQUEST_HEAD_BYTES)
            .serve_connection(TokioIo::new(Box::pin(stream)), service);
        connection.await.ok();
    }
}

/// Counts a request against the limit until its connection ends.
async fn count(
    State(requests): State<Arc<Admission>>,
    Extension(caller): Extension<Caller>,
    Extension(direct): Extension<Option<Arc<Connection>>>,
    request: Request,
    next: Next,
) -> Response {
    if let Some(direct) = direct.filter(|_| !status::is_probe(request.uri().path()))
        && !requests.admit(caller.address).is_some_and(|place| direct.take(place))
    {
        let text = format!("this node answers {REQUESTS} requests at a time; try again shortly");
        return refusal(StatusCode::SERVICE_UNAVAILABLE, text);
    }
    next.run(request).await
}

/// Lets no handler wait for a caller that sends slowly.
async fn read_whole(request: Request, next: Next) -> Response {
    if super::admin::is_streamed(&request) {
        return next.run(request).await;
    }
    let (head, body) = request.into_parts();
    match timeout(REQUEST_TIMEOUT, to_bytes(body, REQUEST_BODY_BYTES)).await {
        Ok(Ok(body)) => next.run(Request::from_parts(head, Body::from(body))).await,
        Ok(Err(_)) => refusal(
            StatusCode::PAYLOAD_TOO_LARGE,
            format!("the request's body broke off or is over {REQUEST_BODY_BYTES} bytes"),
        ),
        Err(_) => refusal(StatusCode::REQUEST_TIMEOUT, "the request's body did not arrive"),
    }
}
