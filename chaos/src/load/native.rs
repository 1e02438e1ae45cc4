//! A [`Session`] on the native API's stream.

use std::collections::HashMap;
use std::sync::Arc;
use std::time::Duration;

use ferrymq_proto::client::broker_client::BrokerClient;
use ferrymq_proto::client::request::Kind;
use ferrymq_proto::client::{self as pb, response};
use parking_lot::Mutex;
use tokio::sync::{mpsc, oneshot};
use tokio::time::timeout;
use tokio_stream::wrappers::ReceiverStream;
use tokio_util::task::AbortOnDropHandle;
use tonic::Streaming;

use super::session::{Answer, Broken, Delivery, Identity, Outgoing, PREFETCH, Protocol, Session, Source};
use crate::history::Outcome;

const HEARTBEAT: Duration = Duration::from_millis(500);
const SILENCE_MAX: Duration = Duration::from_secs(2);
const QUEUED_MAX: usize = 1024;
const SUBSCRIPTION: u64 = 1;

/// `None` once the stream has ended.
type Waiters = Arc<Mutex<Option<HashMap<u64, oneshot::Sender<Outcome>>>>>;

pub struct Native {
    _reading: AbortOnDropHandle<()>,
    requests: mpsc::Sender<pb::Request>,
    waiters: Waiters,
    deliveries: mpsc::Receiver<pb::Delivery>,
    last_id: u64,
    /// 0 outside a transaction.
    transaction: u64,
}

impl Native {
    async fn ask(&mut self, kind: Kind) -> Result<Answer, Broken> {
        self.last_id += 1;
        let (waiter, answer) = oneshot::channel();
        self.waiters.lock().as_mut().ok_or(Broken)?.insert(self.last_id, waiter);
        self.requests.send(pb::Request { id: self.last_id, kind: Some(kind) }).await.map_err(|_| Broken)?;
        Ok(Box::pin(async { answer.await.map_err(|_| Broken) }))
    }

    async fn demand(&mut self, kind: Kind) -> Result<(), Broken> {
        (self.ask(kind).await?.await? == Outcome::Confirmed).then_some(()).ok_or(Broken)
    }
}

async fn read(
    mut responses: Streaming<pb::Response>,
    silence_max: Duration,
    waiters: Waiters,
    deliveries: mpsc::Sender<pb::Delivery>,
) {
    while let Ok(Ok(Some(response))) = timeout(silence_max, responses.message()).await {
        match response.kind {
            Some(response::Kind::Reply(reply)) => {
                let outcome = if reply.refusal.is_some() { Outcome::Refused } else { Outcome::Confirmed };
                let waiter = waiters.lock().as_mut().and_then(|waiters| waiters.remove(&reply.id));
                waiter.map(|waiter| waiter.send(outcome));
            }
            Some(response::Kind::Delivery(delivery)) => drop(deliveries.send(delivery).await),
            _ => {}
        }
    }
    *waiters.lock() = None;
}

impl Session for Native {
    const PROTOCOL: Protocol = Protocol::Native;
    type Receipt = u64;

    async fn open(address: &str, identity: &Identity) -> Result<Self, Broken> {
        let (requests, queued) = mpsc::channel(QUEUED_MAX);
        let open = pb::Open {
            session_id: identity.name.clone(),
            resumed: identity.resumed,
            client_id: Some(identity.name.clone()),
            user: identity.login.clone().map(|login| login.user),
            password: identity.login.clone().map(|login| login.password),
            heartbeat_ms: HEARTBEAT.as_millis() as u32,
        };
        requests.send(pb::Request { id: 0, kind: Some(Kind::Open(open)) }).await.map_err(|_| Broken)?;
        let endpoint =
            tonic::transport::Endpoint::from_shared(format!("http://{address}")).map_err(|_| Broken)?;
        let mut client = BrokerClient::new(endpoint.connect().await.map_err(|_| Broken)?);
        let mut responses =
            client.session(ReceiverStream::new(queued)).await.map_err(|_| Broken)?.into_inner();
        let Ok(Some(pb::Response { kind: Some(response::Kind::Opened(_)) })) = responses.message().await
        else {
            return Err(Broken);
        };
        let waiters = Arc::new(Mutex::new(Some(HashMap::new())));
        let (delivered, deliveries) = mpsc::channel(QUEUED_MAX);
        let silence_max = if identity.patient { Duration::MAX } else { SILENCE_MAX };
        let reading = tokio::spawn(read(responses, silence_max, waiters.clone(), delivered));
        let _reading = AbortOnDropHandle::new(reading);
        Ok(Self { _reading, requests, waiters, deliveries, last_id: 0, transaction: 0 })
    }

    async fn send(&mut self, outgoing: Outgoing<'_>) -> Result<Answer, Broken> {
        let text = |(name, text)| (name, pb::Value { kind: Some(pb::value::Kind::Text(text)) });
        let message = pb::Message {
            destination: outgoing.destination.to_string(),
            properties: outgoing.properties().map(text).collect(),
            body: Some(pb::message::Body::Bytes(outgoing.body)),
            ..Default::default()
        };
        let (message, sequence, transaction) = (Some(message), outgoing.sequence, self.transaction);
        self.ask(Kind::Publish(pb::Publish { message, sequence, transaction, ..Default::default() })).await
    }

    async fn subscribe(&mut self, source: &Source) -> Result<(), Broken> {
        let subscribe = pb::Subscribe {
            subscription: SUBSCRIPTION,
            destination: source.destination.to_string(),
            selector: source.selector.clone(),
            durable: source.durable.clone(),
            credit: Some(PREFETCH),
            ..Default::default()
        };
        self.demand(Kind::Subscribe(subscribe)).await
    }

    async fn next(&mut self) -> Result<Delivery<u64>, Broken> {
        let delivery = self.deliveries.recv().await.ok_or(Broken)?;
        let body = match delivery.message.and_then(|message| message.body) {
            Some(pb::message::Body::Bytes(body)) => body,
            _ => Default::default(),
        };
        Ok(Delivery { body, flagged: delivery.redeliveries > 0, receipt: delivery.tag })
    }

    async fn settle(&mut self, &tag: &u64, reject: bool) -> Result<Option<Answer>, Broken> {
        let outcome = if reject { pb::settle::Outcome::Reject } else { pb::settle::Outcome::Ack }.into();
        let (subscription, transaction) = (SUBSCRIPTION, self.transaction);
        let settle = pb::Settle { subscription, tag, outcome, transaction, cause: String::new() };
        self.ask(Kind::Settle(settle)).await.map(Some)
    }

    async fn begin(&mut self) -> Result<(), Broken> {
        self.transaction = self.last_id + 1;
        self.ask(Kind::Begin(self.transaction)).await.map(drop)
    }

    async fn commit(&mut self) -> Result<Outcome, Broken> {
        let transaction = std::mem::take(&mut self.transaction);
        self.ask(Kind::Commit(transaction)).await?.await
    }

    async fn rollback(&mut self) -> Result<(), Broken> {
        let transaction = std::mem::take(&mut self.transaction);
        self.demand(Kind::Rollback(transaction)).await
    }

    async fn delete(&mut self, source: &Source) -> Result<Outcome, Broken> {
        let destination = Kind::DeleteDestination(source.destination.to_string());
        self.ask(source.durable.clone().map_or(destination, Kind::Unsubscribe)).await?.await
    }
}
