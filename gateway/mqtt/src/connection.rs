//! The broker's side of one connection: a login, then loops that read, write and settle, in one task.
//!
//! Each loop may wait while the others carry on. So deliveries flow to a client whose sends are held, and a client that
//! has hung up still has its last packets carried out.

use std::future::pending;
use std::net::SocketAddr;
use std::time::Duration;

use ferrymq_broker::{Broker, Commands, Events, Intake, Link};
use ferrymq_core::command::{Client, Command, Delivery, Event, Reply, RequestId, Seen};
use ferrymq_core::message::Message;
use ferrymq_core::session::{SessionCommand, SessionEvent, SessionReply};
use ferrymq_socket::{Reader, Settings, SocketError, Writer};
use mqtt_proto::v5::{Connack, Connect, ConnectProperties, ConnectReasonCode, Packet};
use mqtt_proto::{Pid, Protocol};
use tokio::io::{AsyncRead, AsyncWrite};
use tokio::sync::mpsc;
use tokio::task::spawn_blocking;
use tokio::time::{Instant, sleep, timeout, timeout_at};

use crate::codec::Decoder;
use crate::inbound::{Inbound, Next, Purpose};
use crate::outbound::Outbound;
use crate::{Fault, login, message};

const MQTT: ferrymq_socket::Protocol =
    ferrymq_socket::Protocol { subprotocols: &["mqtt", "mqttv3.1"], prefers_text: false };
/// PINGRESPs waiting to be written.
const PONGS_MAX: usize = 16;
/// How long the last packets may take to leave.
const FAREWELL: Duration = Duration::from_secs(1);
/// How long the broker may take to store the last sends of a client that has gone.
const LAST_COMMANDS: Duration = Duration::from_secs(10);

/// Serves one client until it leaves, its password is refused or this node stops being master, which are all `Ok`.
pub async fn serve<S: AsyncRead + AsyncWrite>(
    stream: S,
    peer: SocketAddr,
    broker: &Broker,
    settings: &Settings,
) -> Result<(), Fault> {
    let mut link = broker.connect().await.ok_or(Fault::NotServing)?;
    link.events.count_inflated(settings.message_bytes_max);
    let (deadline, too_late) =
        (Instant::now() + settings.login_timeout, || Fault::NoLogin(settings.login_timeout));
    let link_ended = link.events.ended();
    let serving = async {
        let (read, write) =
            timeout_at(deadline, ferrymq_socket::open(stream, settings, MQTT, link.commands.intake()))
                .await
                .map_err(|_| too_late())??;
        let bytes_max = settings.message_bytes_max;
        let mut reading = Reading { socket: read, decoder: Decoder::new(bytes_max) };
        let outbound = Outbound::new(None, &ConnectProperties::default());
        let mut writing = Writing { socket: write, outbound, bytes_max };
        let login = timeout_at(deadline, log_in(&mut reading, &mut writing, &mut link, peer)).await;
        let result = match login.unwrap_or_else(|_| Err(too_late())) {
            Ok(Some(inbound)) => {
                let result = converse(&mut reading, &mut writing, link, inbound).await;
                result.inspect_err(|fault| writing.push(fault.disconnect()))
            }
            Ok(None) => Ok(()),
            Err(fault) => {
                writing.outbound.protocol = reading.decoder.protocol.unwrap_or(Protocol::V311);
                writing.push(fault.connack());
                Err(fault)
            }
        };
        let _ =
            timeout(FAREWELL, async { tokio::join!(writing.socket.close(), reading.socket.drain()) }).await;
        result
    };
    tokio::select! {
        biased;
        result = serving => result,
        () = async { link_ended.await; sleep(2 * FAREWELL).await } => Ok(()),
    }
}

/// `None` if there is nothing more to say: the client or the link has gone, or a wrong password has been answered.
async fn log_in<S: AsyncRead + AsyncWrite>(
    reading: &mut Reading<S>,
    writing: &mut Writing<S>,
    link: &mut Link,
    peer: SocketAddr,
) -> Result<Option<Inbound>, Fault> {
    let Some(Packet::Connect(connect)) = reading.next().await? else { return Ok(None) };
    writing.outbound = Outbound::new(Some(connect.protocol), &connect.properties);
    let (client_id, terms) = (login::client_id(&connect)?, login::terms(&connect)?);
    let Connect { username, password, .. } = &connect;
    let password = password.as_deref().map(String::from_utf8_lossy);
    if link.commands.log_in(peer, username.as_deref(), password.as_deref()).await.is_err() {
        writing.push(Connack::new(false, ConnectReasonCode::BadUserNameOrPassword).into());
        return Ok(None);
    }
    let client = Client {
        // A second connection of the same user and name takes the place of the first.
        id: format!("mqtt:{client_id}"),
        client_id: Some(client_id.to_string()),
        user: username.as_deref().map(str::to_owned),
        address: peer.to_string(),
        protocol: "mqtt",
        ..Client::default()
    };
    let inbound = Inbound::new(terms.expiry_seconds > 0);
    let outbound = &mut writing.outbound;
    let Some(_) = call(link, outbound, Command::Open(client)).await? else { return Ok(None) };
    let attached = call(link, outbound, Command::Session(SessionCommand::Attach(terms.into()))).await?;
    let Some(Reply::Session(reply)) = attached else { return Ok(None) };
    let SessionReply::Attached { resumed, releases } = *reply else { return Ok(None) };
    writing.push(login::accepted(&connect, client_id, resumed, writing.bytes_max).into());
    releases.into_iter().try_for_each(|number| writing.hear(SessionEvent::Release(number)))?;
    reading.socket.logged_in(login::patience(&connect));
    Ok(Some(inbound))
}

/// For the commands before which nothing is delivered. `None` if the link has ended.
async fn call(link: &mut Link, outbound: &mut Outbound, command: Command) -> Result<Option<Reply>, Fault> {
    let Ok(()) = link.commands.send(Some(RequestId(0)), command).await else { return Ok(None) };
    while let Some(event) = link.events.next().await {
        match event {
            Event::Reply { result, .. } => return Ok(Some(result?)),
            Event::Session(event) => drop(outbound.hear(event)?),
            _ => {}
        }
    }
    Ok(None)
}

/// Dropping the link without a close counts as a crash, as does a close without DISCONNECT.
async fn converse<S: AsyncRead + AsyncWrite>(
    reading: &mut Reading<S>,
    writing: &mut Writing<S>,
    Link { commands, mut events, .. }: Link,
    inbound: Inbound,
) -> Result<(), Fault> {
    let (pong, pongs) = mpsc::channel(PONGS_MAX);
    // The session's window bounds these.
    let (settle, mut settlements) = mpsc::unbounded_channel();
    let mut read = Ok(());
    let reads = async {
        read = reading.run(inbound, &commands, pong).await;
        let closing = async {
            let close = Command::Close { seen: Seen::Unknown };
            let _ = commands.send(Purpose::Close.request(Pid::default()), close).await;
            pending::<()>().await
        };
        let _ = timeout(LAST_COMMANDS, closing).await;
    };
    let settles = async {
        while let Some(settlement) = settlements.recv().await {
            let _ = commands.send(None, settlement).await;
        }
        pending::<()>().await
    };
    tokio::select! {
        () = reads => {}
        () = settles => {}
        written = writing.run(&mut events, commands.intake(), pongs, settle) => written?,
    }
    read
}

struct Reading<S> {
    socket: Reader<S>,
    decoder: Decoder,
}

impl<S: AsyncRead + AsyncWrite> Reading<S> {
    /// `None` once the client has hung up.
    async fn next(&mut self) -> Result<Option<Packet>, Fault> {
        loop {
            let before = self.socket.buffer.len();
            if let Some(packet) = self.decoder.decode(&mut self.socket.buffer)? {
                self.socket.took(before - self.socket.buffer.len());
                return Ok(Some(packet));
            }
            if !self.socket.read_more().await? {
                return if self.socket.buffer.is_empty() {
                    Ok(None)
                } else {
                    Err(SocketError::CutShort.into())
                };
            }
        }
    }

    async fn run(
        &mut self,
        mut inbound: Inbound,
        commands: &Commands,
        pong: mpsc::Sender<()>,
    ) -> Result<(), Fault> {
        let mut steps = Vec::new();
        while let Some(packet) = self.next().await? {
            let next = inbound.receive(packet, &mut steps)?;
            for (request, command) in steps.drain(..) {
                if commands.send(request, command).await.is_err() {
                    // The link is ending. The writing loop closes the socket after the replies owed.
                    return pending().await;
                }
            }
            match next {
                Next::Read => {}
                // A client that reads nothing gains nothing by more of them.
                Next::Pong => drop(pong.try_send(())),
                Next::Close => break,
            }
        }
        Ok(())
    }
}

struct Writing<S> {
    socket: Writer<S>,
    outbound: Outbound,
    bytes_max: usize,
}

impl<S: AsyncRead + AsyncWrite> Writing<S> {
    fn push(&mut self, packet: Packet) {
        self.outbound.encode(packet).into_iter().for_each(|bytes| self.socket.push(bytes));
    }

    fn hear(&mut self, event: SessionEvent) -> Result<(), Fault> {
        self.outbound.hear(event)?.into_iter().for_each(|packet| self.push(packet));
        Ok(())
    }

    /// Ends with the connection or the link, and may leave its last packets to be flushed.
    async fn run(
        &mut self,
        events: &mut Events,
        intake: Intake,
        mut pongs: mpsc::Receiver<()>,
        settle: mpsc::UnboundedSender<Command>,
    ) -> Result<(), Fault> {
        let is_close = |request| request == Purpose::Close.request(Pid::default());
        while self.socket.flush().await.is_ok() {
            self.outbound.settlements().into_iter().for_each(|settlement| drop(settle.send(settlement)));
            let mut next = None;
            tokio::select! {
                biased;
                Some(()) = pongs.recv() => self.push(Packet::Pingresp),
                event = events.next() => match event {
                    Some(event) => next = Some(event),
                    None => return Ok(()),
                },
                // It also answers the PINGREQs that wait behind held sends.
                () = intake.probe_due() => self.push(Packet::Pingresp),
            }
            while let Some(event) = next {
                match event {
                    Event::Delivery(delivery) => self.deliver(delivery).await?,
                    Event::Reply { request, .. } if is_close(request) => return Ok(()),
                    Event::Reply { request, result } => {
                        self.outbound
                            .reply(request, result)?
                            .into_iter()
                            .for_each(|packet| self.push(packet));
                    }
                    Event::Session(event) => self.hear(event)?,
                    Event::Evicted(reason) => return Err(Fault::Evicted(reason)),
                    _ => {}
                }
                next = self.socket.has_room().then(|| events.try_next()).flatten();
            }
        }
        // Events are still taken, since the broker accepts no commands while replies pile up.
        let discard = async {
            while let Some(event) = events.next().await {
                if matches!(event, Event::Reply { request, .. } if is_close(request)) {
                    break;
                }
            }
        };
        let _ = timeout(LAST_COMMANDS, discard).await;
        Ok(())
    }

    async fn deliver(&mut self, delivery: Delivery<Message>) -> Result<(), Fault> {
        let (with_properties, bytes_max) = (self.outbound.protocol == Protocol::V500, self.bytes_max);
        let is_costly = message::is_costly(&delivery.message);
        let convert = move || (message::to_publish(&delivery.message, with_properties, bytes_max), delivery);
        let (publish, delivery) = if is_costly { spawn_blocking(convert).await? } else { convert() };
        self.outbound.deliver(&delivery, publish).into_iter().for_each(|bytes| self.socket.push(bytes));
        Ok(())
    }
}
