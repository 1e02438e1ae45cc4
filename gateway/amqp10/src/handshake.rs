//! From the protocol header, through SASL, to an open connection.

use std::net::SocketAddr;
use std::time::Duration;

use bytes::{Buf, BytesMut};
use fe2o3_amqp_types::definitions::{AmqpError, Error, Fields, MIN_MAX_FRAME_SIZE};
use fe2o3_amqp_types::performatives::{ChannelMax, Close, MaxFrameSize, Open, Performative};
use fe2o3_amqp_types::sasl::{SaslChallenge, SaslCode, SaslMechanisms, SaslOutcome};
use ferrymq_broker::Link;
use ferrymq_core::Refusal;
use ferrymq_core::command::{Client, Command, Event, RequestId};
use serde_amqp::Value;
use serde_amqp::primitives::{Binary, Symbol};
use tokio::io::{AsyncRead, AsyncReadExt, AsyncWrite, AsyncWriteExt};

use crate::address::{has, symbols};
use crate::frame::{self, AMQP_HEADER, FRAME_BYTES_MAX, Frame, Output, SASL_HEADER};
use crate::{ConnectionError, Fault, Settings, now};

const FRAME_BYTES_BEFORE_LOGIN: usize = 16 * 1024;
pub(crate) const CHANNEL_MAX: u16 = 2047;
/// Classic's limit on silence, by which applications have learnt how long they may ignore their connection.
const USUAL_IDLE_TIMEOUT: Duration = Duration::from_secs(30);
const IDLE_TIMEOUT_MIN: Duration = Duration::from_millis(100);
const SOLE_CONNECTION: &str = "sole-connection-for-container";

/// What the two sides have agreed on.
pub(crate) struct Terms {
    /// The core's name for the connection, in the form of a Java client's.
    pub id: String,
    /// `None` if the broker has no users.
    pub user: Option<String>,
    /// Why the container's id is not the connection's client id.
    pub no_client_id: Option<Refusal>,
    /// The client detaches a link only once it has settled all that its application has seen. The same goes for
    /// the end of a session or of the connection, except in its mode of individual acknowledgement.
    pub settles_what_was_seen: bool,
    /// Of frames to the client.
    pub frame_bytes_max: usize,
    pub message_bytes_max: usize,
    /// How long the broker may be silent.
    pub idle_timeout: Option<Duration>,
    /// How long the client may be silent: twice what it has been told.
    pub patience: Option<Duration>,
}

#[derive(Default)]
struct Login {
    user: Option<String>,
    password: Option<String>,
}

/// The peer has hung up, as a health check does, or this node has stopped serving.
fn gone() -> ConnectionError {
    std::io::Error::from(std::io::ErrorKind::UnexpectedEof).into()
}

pub(crate) struct Handshake<'a, S> {
    pub stream: &'a mut S,
    pub input: &'a mut BytesMut,
    pub link: &'a mut Link,
    pub peer: SocketAddr,
    pub settings: &'a Settings,
    pub has_users: bool,
    pub output: Output,
}

impl<S: AsyncRead + AsyncWrite + Unpin> Handshake<'_, S> {
    /// After a refusal, [`Self::farewell`] sends the reason.
    pub async fn run(&mut self) -> Result<Terms, ConnectionError> {
        let login = self.log_in().await?;
        self.output.header(AMQP_HEADER);
        let opened = self.open(&login).await;
        let mut open = self.own_open();
        if let Err(ConnectionError::Fault(fault)) = &opened {
            // A close must follow an open. This tells the client not to take that for a welcome.
            let failed = (Symbol::from("amqp:connection-establishment-failed"), Value::Bool(true));
            open.properties = Some(Fields::from_iter([failed]));
            self.output.frame(0, &open);
            let mut error = Error::from(fault.clone());
            if error.condition == AmqpError::InvalidField.into() {
                let field = (Symbol::from("invalid-field"), Value::Symbol("container-id".into()));
                error.info = Some(Box::new(Fields::from_iter([field])));
            }
            self.output.frame(0, &Close { error: Some(error) });
        } else if opened.is_ok() {
            self.output.frame(0, &open);
            self.flush().await?;
        }
        opened
    }

    /// Closing with bytes unread would reset the connection, and the peer might lose the reason.
    pub async fn farewell(&mut self) -> std::io::Result<()> {
        self.flush().await?;
        self.stream.shutdown().await?;
        let mut rest = AsyncReadExt::take(&mut *self.stream, FRAME_BYTES_BEFORE_LOGIN as u64);
        tokio::io::copy(&mut rest, &mut tokio::io::sink()).await.map(drop)
    }

    /// Ends with the client's AMQP header taken.
    async fn log_in(&mut self) -> Result<Login, ConnectionError> {
        let header = self.header().await?;
        if header == AMQP_HEADER && self.is_accepted(&Login::default()).await {
            return Ok(Login::default());
        }
        self.output.header(SASL_HEADER);
        match header {
            SASL_HEADER => {}
            AMQP_HEADER => return Err(ConnectionError::NoSasl),
            other => return Err(ConnectionError::WrongHeader(other)),
        }
        let login = match self.sasl().await? {
            Some(login) if self.is_accepted(&login).await => Some(login),
            _ => None,
        };
        let code = if login.is_some() { SaslCode::Ok } else { SaslCode::Auth };
        self.output.sasl(&SaslOutcome { code, additional_data: None });
        let login = login.ok_or(ConnectionError::LoginRefused)?;
        match self.header().await? {
            AMQP_HEADER => Ok(login),
            other => {
                self.output.header(AMQP_HEADER);
                Err(ConnectionError::WrongHeader(other))
            }
        }
    }

    /// `None` if the client's answer names nobody.
    async fn sasl(&mut self) -> Result<Option<Login>, ConnectionError> {
        // Qpid's clients choose EXTERNAL whenever it is offered, even if they have been given a password.
        let is_certified = self.link.commands.has_certified_user();
        let mechanisms = [("EXTERNAL", is_certified), ("PLAIN", true), ("ANONYMOUS", !self.has_users)];
        let offered =
            Vec::from_iter(mechanisms.into_iter().filter_map(|(name, is_on)| is_on.then_some(name)));
        self.output.sasl(&SaslMechanisms { sasl_server_mechanisms: symbols(&offered) });
        let Frame::SaslInit(init) = self.receive().await? else { return Err(unexpected("sasl-init")) };
        let response = match (init.mechanism.as_str(), init.initial_response) {
            ("PLAIN", Some(response)) if !response.is_empty() => response,
            ("PLAIN", _) => {
                self.output.sasl(&SaslChallenge { challenge: Binary::new() });
                let Frame::SaslResponse(answer) = self.receive().await? else {
                    return Err(unexpected("sasl-response"));
                };
                answer.response
            }
            // The certificate says who it is.
            (other, _) => return Ok(offered.contains(&other).then(Login::default)),
        };
        Ok(match Vec::from_iter(str::from_utf8(&response).unwrap_or_default().splitn(3, '\0'))[..] {
            [_, user, password] => Some(Login { user: Some(user.into()), password: Some(password.into()) }),
            _ => None,
        })
    }

    async fn is_accepted(&mut self, login: &Login) -> bool {
        self.link.commands.log_in(self.peer, login.user.as_deref(), login.password.as_deref()).await.is_ok()
    }

    fn idle_timeout(&self) -> Option<Duration> {
        Some(self.settings.keep_alive).filter(|it| !it.is_zero()).map(|it| it.max(USUAL_IDLE_TIMEOUT))
    }

    fn own_open(&self) -> Open {
        let properties = [
            ("product", "FerryMQ"),
            ("version", env!("CARGO_PKG_VERSION")),
            ("queue-prefix", "queue://"),
            ("topic-prefix", "topic://"),
        ];
        Open {
            container_id: self.settings.broker_name.clone(),
            hostname: None,
            max_frame_size: MaxFrameSize(FRAME_BYTES_MAX as u32),
            channel_max: ChannelMax(CHANNEL_MAX),
            idle_time_out: self.idle_timeout().map(|it| it.as_millis().try_into().unwrap_or(u32::MAX)),
            outgoing_locales: None,
            incoming_locales: None,
            offered_capabilities: Some(symbols(&["ANONYMOUS-RELAY", "DELAYED_DELIVERY", SOLE_CONNECTION])),
            desired_capabilities: None,
            properties: Some(
                properties
                    .into_iter()
                    .map(|(name, text)| (name.into(), Value::String(text.into())))
                    .collect(),
            ),
        }
    }

    async fn open(&mut self, login: &Login) -> Result<Terms, ConnectionError> {
        let Frame::Amqp(_, Performative::Open(open), _) = self.receive().await? else {
            return Err(unexpected("open"));
        };
        let frame_bytes_max = FRAME_BYTES_MAX.min(open.max_frame_size.0 as usize);
        let idle_timeout =
            open.idle_time_out.filter(|&it| it != 0).map(|it| Duration::from_millis(it.into()));
        if frame_bytes_max < MIN_MAX_FRAME_SIZE || idle_timeout.is_some_and(|it| it < IDLE_TIMEOUT_MIN) {
            let text = format!(
                "max-frame-size must be at least {MIN_MAX_FRAME_SIZE}, and idle-time-out at least {IDLE_TIMEOUT_MIN:?}"
            );
            return Err(Fault::new(AmqpError::NotAllowed, text).into());
        }
        let user = login.user.clone().filter(|user| !user.is_empty());
        let user = user.or_else(|| self.link.commands.certified().map(str::to_owned));
        let mut client = Client {
            id: format!("ID:ferrymq-{:016x}-{}:1", fastrand::u64(..), now().0),
            client_id: Some(open.container_id).filter(|id| !id.is_empty()),
            user: user.clone(),
            address: self.peer.to_string(),
            protocol: "amqp10",
            ..Client::default()
        };
        let mut opened = self.tell_core(&client).await?;
        let mut no_client_id = None;
        // A container may have several connections, unless it says otherwise as JMS clients do.
        if matches!(opened, Err(Refusal::ClientIdInUse { .. }))
            && !has(&open.desired_capabilities, SOLE_CONNECTION)
            && self.is_accepted(login).await
        {
            client.client_id = None;
            no_client_id = std::mem::replace(&mut opened, self.tell_core(&client).await?).err();
        }
        opened.map_err(Fault::from)?;
        let product = open.properties.as_ref().and_then(|properties| properties.get("product"));
        Ok(Terms {
            id: client.id,
            user: user.filter(|_| self.has_users),
            no_client_id,
            settles_what_was_seen: product == Some(&Value::String("QpidJMS".into())),
            frame_bytes_max,
            message_bytes_max: self.settings.message_bytes_max,
            idle_timeout,
            patience: self.idle_timeout().map(|it| 2 * it),
        })
    }

    async fn tell_core(&mut self, client: &Client) -> Result<Result<(), Refusal>, ConnectionError> {
        self.link
            .commands
            .send(Some(RequestId(0)), Command::Open(client.clone()))
            .await
            .map_err(|_| gone())?;
        match self.link.events.next().await {
            Some(Event::Reply { result, .. }) => Ok(result.map(drop)),
            _ => Err(gone()),
        }
    }

    async fn header(&mut self) -> Result<[u8; 8], ConnectionError> {
        let mut header = [0; 8];
        while self.input.len() < header.len() {
            self.fill().await?;
        }
        self.input.copy_to_slice(&mut header);
        Ok(header)
    }

    async fn receive(&mut self) -> Result<Frame, ConnectionError> {
        loop {
            match frame::decode(self.input, FRAME_BYTES_BEFORE_LOGIN)? {
                None => self.fill().await?,
                Some(Frame::Empty) => {}
                Some(frame) => return Ok(frame),
            }
        }
    }

    /// The client may be waiting for what has not been sent yet.
    async fn fill(&mut self) -> Result<(), ConnectionError> {
        self.flush().await?;
        self.input.reserve(1024);
        if self.stream.read_buf(self.input).await? == 0 { Err(gone()) } else { Ok(()) }
    }

    async fn flush(&mut self) -> std::io::Result<()> {
        self.stream.write_all(std::mem::take(&mut self.output).unwritten()).await?;
        self.stream.flush().await
    }
}

fn unexpected(expected: &str) -> ConnectionError {
    Fault::new(AmqpError::IllegalState, format!("expected {expected}")).into()
}
