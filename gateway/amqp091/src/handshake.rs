//! From the protocol header to an open connection.

use std::net::SocketAddr;
use std::time::Duration;

use amq_protocol::protocol::AMQPClass;
use amq_protocol::protocol::connection::{AMQPMethod, CloseOk, OpenOk, Start, StartOk, Tune, TuneOk};
use amq_protocol::types::parsing::parse_field_table;
use amq_protocol::types::{AMQPValue, FieldTable};
use bytes::{Buf, BytesMut};
use ferrymq_broker::Link;
use ferrymq_core::command::{Client, Command, Event, RequestId};
use tokio::io::{AsyncRead, AsyncReadExt, AsyncWrite, AsyncWriteExt};

use crate::exception::{Code, Exception};
use crate::frame::{self, FRAME_BYTES_MAX, FRAME_BYTES_MIN, Frame, Output, PROTOCOL_HEADER, Payload};
use crate::table::{table, text};
use crate::{ConnectionError, Settings, nesting, random_name};

const FRAME_BYTES_BEFORE_LOGIN: usize = 16 * 1024;
const CHANNELS_MAX: u16 = 2047;
/// RabbitMQ's heartbeat timeout, by which applications have learnt how long they may ignore their connection.
const USUAL_HEARTBEAT: u16 = 60;
const CAPABILITIES: [&str; 9] = [
    "publisher_confirms",
    "exchange_exchange_bindings",
    "basic.nack",
    "consumer_cancel_notify",
    "connection.blocked",
    "consumer_priorities",
    "authentication_failure_close",
    "per_consumer_qos",
    "direct_reply_to",
];

/// What the two sides have agreed on.
pub(crate) struct Terms {
    /// The core's name for the connection.
    pub id: String,
    pub user: String,
    pub channels_max: u16,
    pub frame_bytes_max: usize,
    pub message_bytes_max: usize,
    pub heartbeat: Option<Heartbeat>,
    pub hears_of_blocking: bool,
    pub hears_of_cancels: bool,
    /// The client takes every `basic.qos` for a limit on the whole channel, as the specification has it.
    pub shares_prefetch: bool,
}

#[derive(Clone, Copy)]
pub(crate) struct Heartbeat {
    pub timeout: Duration,
    /// How long the client may be silent.
    pub patience: Duration,
}

pub(crate) struct Handshake<'a, S> {
    pub stream: &'a mut S,
    pub input: &'a mut BytesMut,
}

/// A user and a password, which is empty for a login by certificate.
fn credentials(start: &StartOk, certified: Option<&str>) -> Result<(String, String), Exception> {
    let response = start.response.as_bytes();
    let read = match start.mechanism.as_str() {
        "PLAIN" => {
            match std::str::from_utf8(response).unwrap_or_default().splitn(3, '\0').collect::<Vec<_>>()[..] {
                [_, user, password] => Some((user.to_owned(), password.to_owned())),
                _ => None,
            }
        }
        "AMQPLAIN" => {
            // A table without its length.
            let bytes = [&(response.len() as u32).to_be_bytes(), response].concat();
            nesting::check_table(&bytes)?;
            let fields = parse_field_table(&bytes[..]).map(|(_, fields)| fields).unwrap_or_default();
            let field = |name| Some(fields.inner().get(name)?.as_long_string()?.to_string());
            field("LOGIN").zip(field("PASSWORD"))
        }
        // As in RabbitMQ, the response counts for nothing: Java's client sends none, and others send filler.
        "EXTERNAL" => {
            let missing =
                || Code::AccessRefused.because("EXTERNAL needs a client certificate with a common name");
            Some((certified.ok_or_else(missing)?.to_owned(), String::new()))
        }
        other => {
            return Err(Code::CommandInvalid.because(format!("unknown authentication mechanism '{other}'")));
        }
    };
    read.ok_or_else(|| {
        Code::SyntaxError.because(format!("the {} response names no user and password", start.mechanism))
    })
}

fn can(client: &FieldTable, capability: &str) -> bool {
    let capabilities = client.inner().get("capabilities").and_then(AMQPValue::as_field_table);
    capabilities.and_then(|all| all.inner().get(capability)?.as_bool()).unwrap_or(false)
}

fn start(settings: &Settings, is_certified: bool) -> Start {
    let capabilities = table(CAPABILITIES.map(|name| (name, AMQPValue::Boolean(true))));
    let server_properties = table([
        ("product", text("FerryMQ")),
        ("version", text(env!("CARGO_PKG_VERSION"))),
        ("cluster_name", text(&settings.broker_name)),
        ("capabilities", AMQPValue::FieldTable(capabilities)),
    ]);
    let mechanisms = if is_certified { "PLAIN AMQPLAIN EXTERNAL" } else { "PLAIN AMQPLAIN" };
    let (mechanisms, locales) = (mechanisms.into(), "en_US".into());
    Start { version_major: 0, version_minor: 9, server_properties, mechanisms, locales }
}

/// A client's 0 asks for no limit, and gets ours.
fn check_tuning(tuned: &TuneOk) -> Result<(u16, usize), Exception> {
    let channels = if tuned.channel_max == 0 { CHANNELS_MAX } else { tuned.channel_max };
    let frame_bytes = if tuned.frame_max == 0 { FRAME_BYTES_MAX } else { tuned.frame_max as usize };
    if channels > CHANNELS_MAX || !(FRAME_BYTES_MIN..=FRAME_BYTES_MAX).contains(&frame_bytes) {
        return Err(Code::NotAllowed.because(format!(
            "channel_max may be at most {CHANNELS_MAX}, and frame_max from {FRAME_BYTES_MIN} to {FRAME_BYTES_MAX}"
        )));
    }
    Ok((channels, frame_bytes))
}

impl<S: AsyncRead + AsyncWrite + Unpin> Handshake<'_, S> {
    /// `None` if the peer hangs up first, as a health check does, or this node stops serving.
    pub async fn run(
        &mut self,
        peer: SocketAddr,
        link: &mut Link,
        settings: &Settings,
    ) -> Result<Option<Terms>, ConnectionError> {
        if !self.protocol_header().await? {
            return Ok(None);
        }
        self.send(AMQPMethod::Start(start(settings, link.commands.certified().is_some()))).await?;
        let started = match self.receive().await? {
            Some(AMQPMethod::StartOk(started)) => started,
            other => return unexpected(other, "connection.start-ok"),
        };
        let (user, password) = credentials(&started, link.commands.certified())?;
        if link.commands.log_in(peer, Some(&user), Some(&password)).await.is_err() {
            let text = format!("Login was refused using authentication mechanism {}", started.mechanism);
            return Err(Code::AccessRefused.because(text).into());
        }

        // Celery's client reads its socket only between tasks, so it would miss short heartbeats. It also expects
        // RabbitMQ's own reading of `basic.qos` only from a broker of that name.
        let client = &started.client_properties;
        let is_py_amqp = client.inner().get("product") == Some(&text("py-amqp"));
        let offered = match u16::try_from(settings.keep_alive.as_millis().div_ceil(1000)) {
            Ok(seconds) if seconds == 0 || !is_py_amqp => seconds,
            _ => USUAL_HEARTBEAT,
        };
        let tune = Tune { channel_max: CHANNELS_MAX, frame_max: FRAME_BYTES_MAX as u32, heartbeat: offered };
        self.send(AMQPMethod::Tune(tune)).await?;
        let tuned = match self.receive().await? {
            Some(AMQPMethod::TuneOk(tuned)) => tuned,
            other => return unexpected(other, "connection.tune-ok"),
        };
        let (channels_max, frame_bytes_max) = check_tuning(&tuned)?;
        // A short timeout is offered so that clients notice a frozen broker, not to hurry them.
        let tolerated =
            if tuned.heartbeat == offered { offered.max(USUAL_HEARTBEAT) } else { tuned.heartbeat };
        let heartbeat = (tuned.heartbeat != 0).then(|| Heartbeat {
            timeout: Duration::from_secs(tuned.heartbeat.into()),
            patience: Duration::from_secs(2 * u64::from(tolerated)),
        });

        match self.receive().await? {
            Some(AMQPMethod::Open(open)) if open.virtual_host.as_str() == "/" => {}
            Some(AMQPMethod::Open(open)) => {
                let text = format!("vhost '{}' not found; the only virtual host is '/'", open.virtual_host);
                return Err(Code::NotAllowed.because(text).during((10, 40)).into());
            }
            other => return unexpected(other, "connection.open"),
        }
        let id = format!("amqp-{}", random_name());
        let opening = Client {
            id: id.clone(),
            user: Some(user.clone()),
            address: peer.to_string(),
            protocol: "amqp",
            ..Client::default()
        };
        if link.commands.send(Some(RequestId(0)), Command::Open(opening)).await.is_err() {
            return Ok(None);
        }
        let Some(Event::Reply { result, .. }) = link.events.next().await else { return Ok(None) };
        result.map_err(|refusal| Code::NotAllowed.because(refusal.to_string()))?;
        self.send(AMQPMethod::OpenOk(OpenOk {})).await?;
        Ok(Some(Terms {
            id,
            user,
            channels_max,
            frame_bytes_max,
            message_bytes_max: settings.message_bytes_max,
            heartbeat,
            hears_of_blocking: can(client, "connection.blocked"),
            hears_of_cancels: can(client, "consumer_cancel_notify"),
            shares_prefetch: is_py_amqp,
        }))
    }

    /// Tells the peer why it is refused, and waits for it to take note.
    pub async fn refuse(&mut self, exception: &Exception) -> Result<(), ConnectionError> {
        self.write(exception.connection_close()).await?;
        loop {
            match self.receive().await {
                Ok(None | Some(AMQPMethod::CloseOk(_))) => return Ok(()),
                Ok(Some(_)) => {}
                // Closing with bytes unread would reset the connection, and the peer might lose the reason.
                Err(_) => return Ok(tokio::io::copy(self.stream, &mut tokio::io::sink()).await.map(drop)?),
            }
        }
    }

    async fn protocol_header(&mut self) -> Result<bool, ConnectionError> {
        while self.input.len() < PROTOCOL_HEADER.len() {
            if !self.fill().await? {
                return Ok(false);
            }
        }
        let mut header = [0; PROTOCOL_HEADER.len()];
        self.input.copy_to_slice(&mut header);
        if header != PROTOCOL_HEADER {
            // If this fails the peer has gone, and what it sent says best why.
            let _ = self.stream.write_all(&PROTOCOL_HEADER).await;
            let _ = self.stream.shutdown().await;
            return Err(ConnectionError::WrongProtocol(header));
        }
        Ok(true)
    }

    async fn fill(&mut self) -> std::io::Result<bool> {
        self.input.reserve(FRAME_BYTES_MIN);
        match self.stream.read_buf(self.input).await {
            Err(error) if error.kind() == std::io::ErrorKind::ConnectionReset => Ok(false),
            read => Ok(read? > 0),
        }
    }

    async fn write(&mut self, method: AMQPClass) -> std::io::Result<()> {
        let mut output = Output::new();
        output.method(0, method);
        self.stream.write_all(output.unwritten()).await?;
        self.stream.flush().await
    }

    async fn send(&mut self, method: AMQPMethod) -> std::io::Result<()> {
        self.write(AMQPClass::Connection(method)).await
    }

    /// `None` if the peer hangs up or closes the connection.
    async fn receive(&mut self) -> Result<Option<AMQPMethod>, ConnectionError> {
        loop {
            match frame::decode(self.input, FRAME_BYTES_BEFORE_LOGIN)? {
                None if self.fill().await? => {}
                None => return Ok(None),
                Some(Frame { payload: Payload::Heartbeat, .. }) => {}
                Some(Frame {
                    channel: 0,
                    payload: Payload::Method(_, AMQPClass::Connection(method)),
                    ..
                }) => {
                    if let AMQPMethod::Close(_) = method {
                        self.send(AMQPMethod::CloseOk(CloseOk {})).await?;
                        return Ok(None);
                    }
                    return Ok(Some(method));
                }
                Some(_) => return Err(Code::ChannelError.because("the connection is not open yet").into()),
            }
        }
    }
}

fn unexpected(method: Option<AMQPMethod>, expected: &str) -> Result<Option<Terms>, ConnectionError> {
    method.map_or(Ok(None), |_| Err(Code::CommandInvalid.because(format!("expected {expected}")).into()))
}
