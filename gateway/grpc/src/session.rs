//! One `Session` call: a task that reads requests, and the stream of responses, which owns that task.
//!
//! Either may wait while the other carries on, so heartbeats and deliveries flow to a client whose publishes are held
//! or still arriving. Responses are made only as HTTP/2 takes them, and all that are ready leave in one write.

use std::net::SocketAddr;
use std::sync::Arc;
use std::time::Duration;

use ferrymq_broker::{Broker, Commands, Events, Link};
use ferrymq_core::Refusal;
use ferrymq_core::command::{Command, Delivery, Event, RequestId, Seen};
use ferrymq_core::message::{BodyEncoding, Message};
use ferrymq_proto::client as pb;
use ferrymq_proto::client::response::Kind;
use futures_util::stream::{self, BoxStream, StreamExt, TryStreamExt};
use tokio::sync::{Notify, mpsc};
use tokio::task::{JoinError, JoinHandle, spawn_blocking};
use tokio::time::{sleep, timeout};
use tokio_util::sync::CancellationToken;
use tokio_util::task::AbortOnDropHandle;
use tonic::Status;

use crate::framing::Requests;
use crate::request::{self, Refused, Translator, reply};
use crate::{Settings, codec, message};

/// Marks the gateway's own `Open` and `Close`. A client's id of 0 asks for no reply, so it never reaches the core.
const OWN: RequestId = RequestId(0);
/// Refusals that need no word from the core, waiting to be written.
const REFUSALS_MAX: usize = 64;
/// A call whose client takes no responses cannot be ended by itself. So long after its link, its connection is closed.
const LAST_RESPONSES: Duration = Duration::from_secs(3);
const HEARTBEAT_MIN: Duration = Duration::from_millis(50);
/// Copying more than this is left to another thread, lest it delay the heartbeats of any session.
const INLINE_BYTES_MAX: usize = 1 << 20;

type Responses = BoxStream<'static, Result<Kind, Status>>;

pub(crate) fn run(
    requests: Requests,
    peer: SocketAddr,
    broker: Broker,
    settings: Arc<Settings>,
    logged_in: Arc<Notify>,
    hang_up: CancellationToken,
) -> BoxStream<'static, Result<pb::Response, Status>> {
    let session = async move {
        let limit = settings.login_timeout;
        timeout(limit, open(requests, peer, &broker, &settings, &logged_in, hang_up))
            .await
            .map_err(|_| Status::deadline_exceeded(format!("the session sent no Open within {limit:?}")))?
    };
    stream::once(session).try_flatten().map_ok(|kind| pb::Response { kind: Some(kind) }).boxed()
}

async fn open(
    mut requests: Requests,
    peer: SocketAddr,
    broker: &Broker,
    settings: &Settings,
    logged_in: &Notify,
    hang_up: CancellationToken,
) -> Result<Responses, Status> {
    let first = requests.next().await?.map(codec::decode).transpose()?;
    let Some(Ok(pb::Request { id, kind: Some(pb::request::Kind::Open(open)) })) = first else {
        return Err(Status::invalid_argument("the first request must be Open"));
    };
    let refuse = |refusal: Refusal| {
        let end = Status::failed_precondition(refusal.to_string());
        Ok(stream::iter([Ok(reply(id, Some(refusal))), Err(end)]).boxed())
    };
    let heartbeat = match open.heartbeat_ms {
        0 => Duration::MAX,
        millis => Duration::from_millis(millis.into()).max(HEARTBEAT_MIN),
    };
    let Link { commands, mut events, .. } = broker.connect().await.ok_or_else(not_master)?;
    events.count_inflated(settings.message_bytes_max);
    if let Err(error) = commands.log_in(peer, open.user.as_deref(), open.password.as_deref()).await {
        let refusal = pb::Refusal { code: pb::refusal::Code::LoginRefused.into(), reason: error.to_string() };
        let reply = Kind::Reply(pb::Reply { id, refusal: Some(refusal) });
        return Ok(stream::iter([Ok(reply), Err(Status::unauthenticated(error.to_string()))]).boxed());
    }
    logged_in.notify_one();
    let (translator, command) = match Translator::open(open, peer) {
        Ok(opening) => opening,
        Err(refusal) => return refuse(refusal),
    };
    commands.send(Some(OWN), command).await.map_err(|_| not_master())?;
    match events.next().await {
        Some(Event::Reply { result: Ok(_), .. }) => requests.opened(commands.intake()),
        Some(Event::Reply { result: Err(refusal), .. }) => return refuse(refusal),
        _ => return Err(not_master()),
    }

    let (refuse, refusals) = mpsc::channel(REFUSALS_MAX);
    let reading = Reading { requests, commands, refuse };
    let link_ended = events.ended();
    let reading = async move {
        tokio::select! {
            () = reading.run(translator) => {}
            () = async { link_ended.await; sleep(LAST_RESPONSES).await } => hang_up.cancel(),
        }
    };
    let writing = Writing {
        events,
        refusals,
        heartbeat,
        message_bytes_max: settings.message_bytes_max,
        inflating: None,
        _reading: AbortOnDropHandle::new(tokio::spawn(reading)),
    };
    let broker = settings.broker_name.clone();
    let opened = Kind::Opened(pb::Opened { broker, request_bytes_max: settings.request_bytes_max() as u64 });
    let rest = stream::try_unfold(writing, |mut writing| async move {
        Ok(writing.next().await?.map(|response| (response, writing)))
    });
    Ok(stream::iter([Ok(opened)]).chain(rest).boxed())
}

fn not_master() -> Status {
    Status::unavailable("this node has stopped being master; connect again")
}

fn crashed(error: JoinError) -> Status {
    Status::internal(error.to_string())
}

struct Reading {
    requests: Requests,
    commands: Commands,
    /// An error ends the session.
    refuse: mpsc::Sender<Result<Kind, Status>>,
}

impl Reading {
    /// Never returns: the link must last until the last reply has been written.
    async fn run(mut self, translator: Translator) {
        if let Err(status) = self.read(translator).await {
            let _ = self.refuse.send(Err(status)).await;
        }
        std::future::pending().await
    }

    async fn read(&mut self, mut translator: Translator) -> Result<(), Status> {
        while let Some(bytes) = self.requests.next().await? {
            let is_large = bytes.len() > INLINE_BYTES_MAX;
            let translate = move || {
                let command = codec::decode(bytes)?.and_then(|request| translator.translate(request));
                Ok::<_, Status>((translator, command))
            };
            let command;
            (translator, command) =
                if is_large { spawn_blocking(translate).await.map_err(crashed)? } else { translate() }?;
            match command {
                Ok((id, command)) => self.tell((id != 0).then_some(RequestId(id)), command).await,
                Err(Refused { id, transaction, refusal }) => {
                    if let Some(transaction) = request::transaction(transaction) {
                        self.tell(None, Command::Doom { transaction, reason: refusal.to_string() }).await;
                    }
                    let _ = self.refuse.send(Ok(reply(id, Some(refusal)))).await;
                }
            }
        }
        self.tell(Some(OWN), Command::Close { seen: Seen::Unknown }).await;
        Ok(())
    }

    async fn tell(&mut self, request: Option<RequestId>, command: Command) {
        if self.commands.send(request, command).await.is_err() {
            // The link is ending. The responses end the session, after the replies owed.
            std::future::pending().await
        }
    }
}

struct Writing {
    events: Events,
    refusals: mpsc::Receiver<Result<Kind, Status>>,
    heartbeat: Duration,
    message_bytes_max: usize,
    /// The next response, if it is being made on another thread.
    inflating: Option<JoinHandle<Kind>>,
    _reading: AbortOnDropHandle<()>,
}

impl Writing {
    /// `None` once the session has closed in order.
    async fn next(&mut self) -> Result<Option<Kind>, Status> {
        let heartbeat = Ok(Some(Kind::Heartbeat(pb::Heartbeat {})));
        loop {
            if let Some(work) = &mut self.inflating {
                let Ok(delivery) = timeout(self.heartbeat, work).await else { return heartbeat };
                self.inflating = None;
                return delivery.map(Some).map_err(crashed);
            }
            let event = tokio::select! {
                biased;
                Some(refusal) = self.refusals.recv() => return refusal.map(Some),
                event = self.events.next() => event.ok_or_else(not_master)?,
                () = sleep(self.heartbeat) => return heartbeat,
            };
            match event {
                Event::Reply { request: Some(OWN), .. } => return Ok(None),
                Event::Reply { request, result } => {
                    return Ok(Some(reply(request.map_or(0, |id| id.0), result.err())));
                }
                Event::Delivery(delivery) => {
                    let (Message { head, body }, bytes_max) = (&delivery.message, self.message_bytes_max);
                    if body.len() <= INLINE_BYTES_MAX && head.body_encoding != BodyEncoding::JavaDeflated {
                        return Ok(Some(deliver(delivery, bytes_max)));
                    }
                    self.inflating = Some(spawn_blocking(move || deliver(delivery, bytes_max)));
                }
                Event::Evicted(reason) => return Err(Status::aborted(reason)),
                // A session neither pulls, browses nor bridges, and settles each message by itself.
                Event::Nothing(_)
                | Event::PrefetchCapped { .. }
                | Event::Cancelled(_)
                | Event::Held { .. }
                | Event::Session(_)
                | Event::Signal(_) => {}
            }
        }
    }
}

fn deliver(delivery: Delivery<Message>, bytes_max: usize) -> Kind {
    Kind::Delivery(pb::Delivery {
        subscription: delivery.consumer.0,
        tag: delivery.sequence.0,
        message: Some(message::to_wire(delivery.message, bytes_max)),
        redeliveries: delivery.redeliveries,
    })
}
