//! Between HTTP/2 and a session's requests and responses.
//!
//! This stands in for the generated server, which would decode whatever fits the limit on a message. Decoded values
//! are many times larger than their encoding, so a request is measured first.

use std::convert::Infallible;
use std::net::SocketAddr;
use std::sync::Arc;
use std::task::{Context, Poll};

use bytes::Bytes;
use ferrymq_broker::Broker;
use ferrymq_core::Refusal;
use ferrymq_proto::client as pb;
use futures_util::FutureExt;
use futures_util::future::{BoxFuture, ready};
use prost::Message;
use tokio::sync::Notify;
use tokio_util::sync::CancellationToken;
use tonic::Status;
use tonic::body::Body;
use tonic::server::NamedService;

use crate::framing::{self, Requests};
use crate::request::Refused;
use crate::{Settings, session};

/// All of a request but a flat body.
const STRUCTURE_BYTES_MAX: usize = 4 << 20;

#[derive(Clone)]
pub(crate) struct SessionService {
    pub settings: Arc<Settings>,
}

impl NamedService for SessionService {
    const NAME: &'static str = pb::broker_server::SERVICE_NAME;
}

impl tower::Service<hyper::Request<Body>> for SessionService {
    type Response = hyper::Response<Body>;
    type Error = Infallible;
    type Future = BoxFuture<'static, Result<Self::Response, Infallible>>;

    fn poll_ready(&mut self, _: &mut Context) -> Poll<Result<(), Infallible>> {
        Poll::Ready(Ok(()))
    }

    fn call(&mut self, request: hyper::Request<Body>) -> Self::Future {
        let is_session = request.uri().path().ends_with("/Session");
        let caller = request.extensions().get::<SocketAddr>().zip(request.extensions().get::<Broker>());
        let Some((&peer, broker)) = caller.filter(|_| is_session) else {
            return ready(Ok(Status::unimplemented("the only method is Session").into_http())).boxed();
        };
        let logged_in: Arc<Notify> = request.extensions().get().cloned().unwrap_or_default();
        let hang_up: CancellationToken = request.extensions().get().cloned().unwrap_or_default();
        let (broker, settings) = (broker.clone(), self.settings.clone());
        let requests = Requests::new(request.into_body(), settings.request_bytes_max());
        ready(Ok(framing::respond(session::run(requests, peer, broker, settings, logged_in, hang_up))))
            .boxed()
    }
}

/// The fields of a `Request` that it takes to measure and to refuse it. Reading them allocates nothing.
#[derive(Message)]
struct Outline {
    #[prost(uint64, tag = "1")]
    id: u64,
    #[prost(message, tag = "3")]
    publish: Option<PublishOutline>,
    #[prost(message, tag = "6")]
    settle: Option<SettleOutline>,
}

#[derive(Message)]
struct PublishOutline {
    #[prost(message, tag = "1")]
    message: Option<FlatBody>,
    #[prost(uint64, tag = "5")]
    transaction: u64,
}

#[derive(Message)]
struct SettleOutline {
    #[prost(uint64, tag = "4")]
    transaction: u64,
}

#[derive(Message)]
struct FlatBody {
    #[prost(bytes = "bytes", tag = "2")]
    text: Bytes,
    #[prost(bytes = "bytes", tag = "3")]
    bytes: Bytes,
    #[prost(bytes = "bytes", tag = "6")]
    java_object: Bytes,
}

/// Fails if the bytes are not even the outline of a request, so that there is no id to answer.
pub(crate) fn decode(bytes: Bytes) -> Result<Result<pb::Request, Refused>, Status> {
    let Outline { id, publish, settle } = Outline::decode(bytes.clone()).map_err(|error| {
        Status::invalid_argument(format!("this is not a ferrymq.client.Request: {error}"))
    })?;
    let PublishOutline { message, transaction } = publish.unwrap_or_default();
    let transaction = transaction.max(settle.unwrap_or_default().transaction);
    let flat = message.map_or(0, |body| body.text.len() + body.bytes.len() + body.java_object.len());
    let request = match bytes.len() - flat {
        size if size > STRUCTURE_BYTES_MAX => Err(Refusal::OverLimit(format!(
            "apart from a text or bytes body the request has {size} bytes; the limit is {STRUCTURE_BYTES_MAX}"
        ))),
        _ => pb::Request::decode(bytes).map_err(|error| Refusal::IllegalState(error.to_string())),
    };
    Ok(request.map_err(|refusal| Refused { id, transaction, refusal }))
}
