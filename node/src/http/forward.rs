//! Gets a request to the master: over the relay if the node has one, or else by naming the master in a refusal.
//!
//! A request travels one hop, and its answer is streamed back. One that is safe to repeat is repeated if the master
//! changes before answering.

use std::net::SocketAddr;
use std::sync::Arc;
use std::time::Duration;

use axum::Extension;
use axum::body::{Body, to_bytes};
use axum::extract::{Request, State};
use axum::http::{Method, StatusCode};
use axum::middleware::Next;
use axum::response::Response;
use ferrymq_cluster::relay::{Client, Route, Upstream};
use hyper::client::conn::http1;
use hyper_util::rt::TokioIo;
use tokio::time::sleep;

use super::server::REQUEST_BODY_BYTES;
use super::{View, refusal};
use crate::mastership::Standing;

/// What a relay calls these connections.
pub(super) const PROTOCOL: &str = "http";
const MEMBERS: &str = "/api/v1/cluster/members/";
const ATTEMPTS: usize = 5;
const PAUSE: Duration = Duration::from_millis(50);
const BUFFER_BYTES: usize = 256 << 10;

/// Who sent a request.
#[derive(Clone)]
pub(super) struct Caller {
    pub address: SocketAddr,
    /// It came through a standby, which has admitted it.
    pub relayed: bool,
    /// The name in its verified certificate.
    pub certified: Option<Arc<str>>,
    /// Its own connection, to whichever node, has TLS.
    pub tls: bool,
}

/// For a request that the node makes itself.
pub(super) fn own_client() -> Client {
    Client::without_tls(SocketAddr::from(([0; 4], 0)), PROTOCOL)
}

pub(super) async fn to_master(
    State(view): State<Arc<View>>,
    Extension(caller): Extension<Caller>,
    request: Request,
    next: Next,
) -> Response {
    let Some(relay) = view.standing.get().and_then(Standing::relay).filter(|_| !caller.relayed) else {
        return if view.is_master() { next.run(request).await } else { view.not_master() };
    };
    let is_streamed = super::admin::is_streamed(&request);
    let (head, body) = request.into_parts();
    // Only a POST is streamed, and that is never repeated.
    let (mut stream, body) = if is_streamed { (Some(body), Body::empty()) } else { (None, body) };
    let body = match to_bytes(body, REQUEST_BODY_BYTES).await {
        Ok(body) => body,
        Err(error) => return refusal(StatusCode::BAD_REQUEST, error),
    };
    let Caller { address, tls, certified, .. } = caller;
    let client = Client { address, protocol: PROTOCOL.to_owned(), tls, certified };
    let mut repeats = if head.method.is_idempotent() { ATTEMPTS - 1 } else { 0 };
    let mut is_repeat = false;
    loop {
        let request =
            Request::from_parts(head.clone(), stream.take().unwrap_or_else(|| Body::from(body.clone())));
        let serving = async { view.broker.serving().wait_for(Option::is_some).await.is_ok() };
        let response = match relay.route(&client, serving).await {
            Ok(Route::Local(_)) => next.clone().run(request).await,
            Ok(Route::Master(upstream)) => send(upstream, request).await.unwrap_or_else(|_| {
                let error = "the master changed before it answered, so the outcome is unknown";
                refusal(StatusCode::BAD_GATEWAY, error)
            }),
            // There was a master a moment ago, and a handover may take longer than one hold.
            Err(_) if is_repeat => view.not_master(),
            Err(_) => return view.not_master(),
        };
        // A deletion that may have happened would be reported as of nothing, or hit what has been made since. But a
        // master that is to be removed only hands over, and leaves the removal to the repeat.
        let may_repeat = match response.status() {
            StatusCode::BAD_GATEWAY => head.method != Method::DELETE || head.uri.path().starts_with(MEMBERS),
            status => status == StatusCode::SERVICE_UNAVAILABLE,
        };
        if repeats == 0 || !may_repeat {
            return response;
        }
        repeats -= 1;
        is_repeat = true;
        sleep(PAUSE).await;
    }
}

/// Both tasks end with the answer's body, or when it is dropped.
pub(super) async fn send(upstream: Upstream, request: Request) -> hyper::Result<Response> {
    let (near, far) = tokio::io::duplex(BUFFER_BYTES);
    tokio::spawn(upstream.carry(far));
    let (mut sender, connection) = http1::handshake(TokioIo::new(near)).await?;
    tokio::spawn(connection);
    Ok(sender.send_request(request).await?.map(Body::new))
}
