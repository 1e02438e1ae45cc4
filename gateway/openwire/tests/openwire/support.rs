//! A standalone broker in a temporary directory, and a peer that speaks to it frame by frame.

use std::time::Duration;

use bytes::{Bytes, BytesMut};
use ferrymq_broker::Broker;
use ferrymq_core::Destination;
use ferrymq_core::message::BodyKind;
use ferrymq_core::settings::Settings as CoreSettings;
use ferrymq_openwire::client::{Client, Login};
use ferrymq_openwire::codec::*;
use ferrymq_openwire::{ConnectionError, Settings, serve};
use ferrymq_store::{LocalLog, Mode, Scratch, ScratchLimits, StoreConfig};
use tokio::io::{AsyncReadExt, AsyncWriteExt, DuplexStream};
use tokio::task::JoinHandle;

pub type Served = JoinHandle<Result<(), ConnectionError>>;

/// Fails the test instead of letting it hang.
pub async fn soon<T>(future: impl Future<Output = T>) -> T {
    tokio::time::timeout(Duration::from_secs(60), future).await.expect("waited a minute")
}

pub fn queue() -> Destination {
    Destination::queue("orders")
}

pub struct Node {
    pub broker: Broker,
    pub settings: Settings,
    _log: LocalLog,
    _dir: tempfile::TempDir,
}

impl Node {
    pub async fn start() -> Self {
        Self::with(|_| {}).await
    }

    pub async fn with(configure: impl FnOnce(&mut CoreSettings)) -> Self {
        let dir = tempfile::tempdir().unwrap();
        let mut core = CoreSettings::new("test");
        configure(&mut core);
        let message_bytes_max = core.limits.message_bytes as usize;
        let settings = Settings { broker_name: "test".to_owned(), message_bytes_max, ..Settings::default() };
        let limits = ScratchLimits { memory_bytes: 64 << 20, disk_bytes: 64 << 20 };
        let (events, incoming) = tokio::sync::mpsc::channel(64);
        let (broker, run) = Broker::new(core, Scratch::open(dir.path(), limits).unwrap(), incoming);
        tokio::spawn(run);
        let config = StoreConfig {
            segment_bytes: 1 << 20,
            min_free_bytes: 0,
            ..StoreConfig::new(dir.path(), "test", Mode::Standalone)
        };
        let log = LocalLog::open(config, events).await.unwrap();
        soon(broker.serving().wait_for(Option::is_some)).await.unwrap();
        Self { broker, settings, _log: log, _dir: dir }
    }

    pub fn socket(&self) -> (DuplexStream, Served) {
        let (ours, theirs) = tokio::io::duplex(64 * 1024);
        let (broker, settings) = (self.broker.clone(), self.settings.clone());
        let address = "127.0.0.1:40000".parse().unwrap();
        (ours, tokio::spawn(async move { serve(theirs, address, &broker, &settings).await }))
    }

    pub async fn client(&self) -> Client {
        soon(Client::connect(self.socket().0, Login::default())).await.unwrap()
    }

    /// A peer that has exchanged greetings and read the `BrokerInfo`.
    pub async fn greet(&self, offer: Offer) -> Peer {
        let (mut stream, served) = self.socket();
        stream.write_all(&offer.encode()).await.unwrap();
        let mut input = BytesMut::new();
        let theirs = loop {
            if let Some(theirs) = Offer::decode(&mut input).unwrap() {
                break theirs;
            }
            assert_ne!(soon(stream.read_buf(&mut input)).await.unwrap(), 0);
        };
        let format = offer.agree(&theirs).unwrap().format;
        let (encoder, decoder) = (Encoder::new(format), Decoder::new(format, usize::MAX));
        let id = format!("ID:peer-{}:1", fastrand::u64(..));
        let mut peer =
            Peer { stream, served, theirs, id, input, encoder, decoder, last_command: 0, last_message: 0 };
        let Command::BrokerInfo(info) = peer.next().await else { panic!("BrokerInfo comes first") };
        assert_eq!(info.name.as_deref(), Some("test"));
        peer
    }

    pub async fn peer(&self) -> Peer {
        let mut peer = self.greet(Offer::default()).await;
        peer.done(peer.login()).await;
        peer
    }
}

pub struct Peer {
    pub stream: DuplexStream,
    pub served: Served,
    pub theirs: Offer,
    pub id: String,
    input: BytesMut,
    encoder: Encoder,
    decoder: Decoder,
    last_command: i32,
    last_message: i64,
}

impl Peer {
    pub async fn tell(&mut self, command: impl Into<Command>) {
        let mut output = Output::default();
        self.encoder.encode(&command.into(), &mut output);
        soon(self.stream.write_all_buf(&mut output)).await.unwrap();
    }

    /// Asks for a response, and returns the next frame, whatever it is.
    pub async fn ask(&mut self, command: impl Into<Command>) -> Command {
        let mut command = command.into();
        self.last_command += 1;
        *command.header_mut() = Header { command_id: self.last_command, response_required: true };
        self.tell(command).await;
        self.next().await
    }

    pub async fn done(&mut self, command: impl Into<Command>) {
        let response = self.ask(command).await;
        assert_eq!(response, with!(Response { correlation_id: self.last_command }).into());
    }

    /// The class and text of the exception.
    pub async fn refused(&mut self, command: impl Into<Command>) -> (String, String) {
        match self.ask(command).await {
            Command::ExceptionResponse(ExceptionResponse { exception: Some(exception), .. }) => {
                (exception.class.unwrap(), exception.message.unwrap())
            }
            other => panic!("expected an exception, got {other:?}"),
        }
    }

    /// `None` once the broker has closed the socket.
    pub async fn frame(&mut self) -> Option<Command> {
        loop {
            if let Some(command) = self.decoder.decode(&mut self.input).unwrap() {
                return Some(command);
            }
            if soon(self.stream.read_buf(&mut self.input)).await.unwrap() == 0 {
                return None;
            }
        }
    }

    /// The next frame that is not a keep-alive.
    pub async fn next(&mut self) -> Command {
        loop {
            match self.frame().await.expect("the socket is open") {
                Command::KeepAliveInfo(_) => {}
                command => return command,
            }
        }
    }

    pub async fn dispatch(&mut self) -> MessageDispatch {
        match self.next().await {
            Command::MessageDispatch(dispatch) => dispatch,
            other => panic!("expected a dispatch, got {other:?}"),
        }
    }

    /// The body and redelivery counter of the next dispatch.
    pub async fn delivery(&mut self) -> (Bytes, i32) {
        let dispatch = self.dispatch().await;
        (dispatch.message.unwrap().content.unwrap(), dispatch.redelivery_counter)
    }

    pub async fn error(self) -> String {
        soon(self.served).await.unwrap().unwrap_err().to_string()
    }

    pub fn login(&self) -> ConnectionInfo {
        with!(ConnectionInfo {
            connection: ConnectionId { value: self.id.as_str().into() },
            client_id: self.id.clone()
        })
    }

    pub fn producer(&self) -> ProducerId {
        ProducerId { connection: self.id.as_str().into(), session: 1, value: 1 }
    }

    /// A consumer of [`queue`].
    pub fn consumer(&self, session: i64, prefetch: i32) -> ConsumerInfo {
        let consumer = ConsumerId { connection: self.id.as_str().into(), session, value: 1 };
        with!(ConsumerInfo { consumer: consumer, destination: queue(), prefetch: prefetch })
    }

    /// A persistent message for [`queue`].
    pub fn message(&mut self, body: impl Into<Bytes>) -> Box<Message> {
        self.last_message += 1;
        Box::new(with!(Message {
            kind: BodyKind::Bytes,
            producer: self.producer(),
            id: with!(MessageId { producer: self.producer(), producer_sequence: self.last_message }),
            destination: queue(),
            persistent: true,
            content: body.into(),
        }))
    }

    pub async fn send(&mut self, bodies: &[&'static str]) {
        for &body in bodies {
            let message = self.message(body);
            self.done(message).await;
        }
    }

    /// Pulls from `destination` until nothing is left, consuming nothing. Returns bodies and redelivery counters.
    pub async fn drain(&mut self, destination: Destination) -> Vec<(String, i32)> {
        let info = ConsumerInfo { destination: Some(destination), ..self.consumer(99, 0) };
        self.done(info.clone()).await;
        let mut found = Vec::new();
        loop {
            self.tell(with!(MessagePull { consumer: info.consumer.clone(), timeout: -1 })).await;
            let dispatch = self.dispatch().await;
            let Some(message) = dispatch.message else { break };
            found.push((
                String::from_utf8(message.content.unwrap().into()).unwrap(),
                dispatch.redelivery_counter,
            ));
        }
        let object = Key::from(info.consumer);
        self.done(with!(RemoveInfo { object: object, last_delivered: RemoveInfo::NONE_DELIVERED })).await;
        found
    }

    pub async fn expect_queue(&mut self, expected: &[(&str, i32)]) {
        let found = self.drain(queue()).await;
        assert_eq!(found.iter().map(|(body, count)| (body.as_str(), *count)).collect::<Vec<_>>(), expected);
    }
}

pub fn ack(kind: AckKind, dispatches: &[MessageDispatch]) -> MessageAck {
    let id = |dispatch: &MessageDispatch| dispatch.message.as_ref().unwrap().id.clone();
    MessageAck {
        consumer: dispatches[0].consumer.clone(),
        kind,
        first: id(&dispatches[0]),
        last: id(dispatches.last().unwrap()),
        count: dispatches.len() as i32,
        ..Default::default()
    }
}
