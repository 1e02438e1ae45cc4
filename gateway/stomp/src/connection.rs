//! The broker's side of one connection: a login, then a loop that reads and a loop that writes, in one task.
//!
//! Either loop may wait while the other carries on. So heart-beats and deliveries flow to a client whose sends are
//! held, and a client that has hung up still has its last frames carried out.

use std::future::pending;
use std::net::SocketAddr;
use std::time::Duration;

use ferrymq_broker::{Broker, Commands, Events, Intake, Link};
use ferrymq_core::Refusal;
use ferrymq_core::command::{Client, Command, Delivery, Event, RequestId};
use ferrymq_core::message::Message;
use ferrymq_socket::Settings;
use futures_util::future::OptionFuture;
use parking_lot::Mutex;
use tokio::io::{AsyncRead, AsyncWrite};
use tokio::sync::{Notify, mpsc};
use tokio::task::{JoinError, spawn_blocking};
use tokio::time::{Instant, sleep, sleep_until, timeout, timeout_at};

use crate::codec::Frame;
use crate::message::Plain;
use crate::session::{ConnectError, Session, Step, Terms, Told, error};
use crate::transport::{self, Reader, TransportError, Writer};

/// Answers that need no word from the core, waiting to be written.
const ANSWERS_MAX: usize = 16;
/// How long the last frames may take to leave.
const FAREWELL: Duration = Duration::from_secs(1);
/// How long the broker may take to store the last sends of a client that has gone.
const LAST_COMMANDS: Duration = Duration::from_secs(10);

/// Why the broker ended a connection.
#[derive(Debug, thiserror::Error)]
pub enum ConnectionError {
    #[error("this node is not the master")]
    NotServing,
    #[error(transparent)]
    Transport(#[from] TransportError),
    #[error("the client did not log in within {0:?}")]
    NoLogin(Duration),
    #[error(transparent)]
    Connect(#[from] ConnectError),
    #[error(transparent)]
    Refused(#[from] Refusal),
    #[error("the broker dropped the connection: {0}")]
    Evicted(String),
    #[error("a message could not be converted: {0}")]
    Task(#[from] JoinError),
}

/// Serves one client until it leaves, its login is refused or this node stops being master, which are all `Ok`.
///
/// In the last case the socket just closes, since an ERROR would pass for the answer to a frame.
pub async fn serve<S: AsyncRead + AsyncWrite>(
    stream: S,
    peer: SocketAddr,
    broker: &Broker,
    settings: &Settings,
) -> Result<(), ConnectionError> {
    let mut link = broker.connect().await.ok_or(ConnectionError::NotServing)?;
    link.events.count_inflated(settings.message_bytes_max);
    let (deadline, too_late) =
        (Instant::now() + settings.login_timeout, ConnectionError::NoLogin(settings.login_timeout));
    let link_ended = link.events.ended();
    let intake = link.commands.intake();
    let mut fault = None;
    let serving = async {
        let Ok(opened) = timeout_at(deadline, transport::open(stream, settings, intake.clone())).await else {
            return Err(too_late);
        };
        let (mut reader, mut writer) = opened?;
        let login = timeout_at(deadline, log_in(&mut reader, &mut writer, &mut link, peer)).await;
        let result = match login.unwrap_or(Err(too_late)) {
            Ok(Some((session, terms))) => {
                let shared = &Shared { session: Mutex::new(session), has_steps: Notify::new() };
                let (Link { commands, events, .. }, (answer, answers)) = (link, mpsc::channel(ANSWERS_MAX));
                let reading = Reading { reader: &mut reader, commands, answer, shared };
                let bytes_max = settings.message_bytes_max;
                let writing =
                    Writing { writer: &mut writer, events, answers, shared, terms, intake, bytes_max };
                tokio::select! {
                    () = reading.run(&mut fault) => Ok(()),
                    result = writing.run() => result,
                }
            }
            Ok(None) => Ok(()),
            Err(cause) => Err(cause),
        };
        if let Err(cause) = &result {
            writer.push(&error(cause, reader.receipt()));
        }
        let _ = timeout(FAREWELL, async { tokio::join!(writer.socket.close(), reader.socket.drain()) }).await;
        result
    };
    tokio::select! {
        result = serving => result?,
        () = async { link_ended.await; sleep(FAREWELL).await } => {}
    }
    fault.map_or(Ok(()), |fault| Err(fault.into()))
}

/// `None` if there is nothing more to say: the client or the link has gone, or a wrong password has been answered.
async fn log_in<S: AsyncRead + AsyncWrite>(
    reader: &mut Reader<S>,
    writer: &mut Writer<S>,
    link: &mut Link,
    peer: SocketAddr,
) -> Result<Option<(Session, Terms)>, ConnectionError> {
    let Some(connect) = reader.next().await? else { return Ok(None) };
    let terms = Terms::of(&connect)?;
    if let Err(refused) = link.commands.log_in(peer, connect.get("login"), connect.get("passcode")).await {
        writer.push(&error(refused, connect.get("receipt")));
        return Ok(None);
    }
    let session = Session::new(terms.version);
    let text = |name| connect.get(name).filter(|text| !text.is_empty()).map(str::to_owned);
    let client = Client {
        id: session.id.clone(),
        client_id: text("client-id"),
        user: text("login"),
        address: peer.to_string(),
        protocol: "stomp",
        ..Client::default()
    };
    let Ok(()) = link.commands.send(Some(RequestId(0)), Command::Open(client)).await else { return Ok(None) };
    let Some(Event::Reply { result, .. }) = link.events.next().await else { return Ok(None) };
    result?;
    writer.push(&terms.connected(&connect, &session.id));
    writer.version = terms.version;
    reader.logged_in(terms.version, terms.patience());
    Ok(Some((session, terms)))
}

struct Shared {
    session: Mutex<Session>,
    /// Only the reading loop sends commands, so that they keep their order.
    has_steps: Notify,
}

struct Reading<'a, S> {
    reader: &'a mut Reader<S>,
    commands: Commands,
    answer: mpsc::Sender<Frame>,
    shared: &'a Shared,
}

impl<S: AsyncRead + AsyncWrite> Reading<'_, S> {
    /// The writing loop ends the connection once the core has closed the session. This returns if that takes too long.
    async fn run(mut self, fault: &mut Option<TransportError>) {
        *fault = self.read().await.err();
        let last = fault.as_ref().map(|cause| error(cause, self.reader.receipt()));
        self.shared.session.lock().close(last);
        let closing = async {
            self.take_steps().await;
            pending::<()>().await
        };
        let _ = timeout(LAST_COMMANDS, closing).await;
    }

    async fn read(&mut self) -> Result<(), TransportError> {
        while !self.shared.session.lock().is_closed() {
            tokio::select! {
                biased;
                frame = self.reader.next() => match frame? {
                    Some(frame) => self.shared.session.lock().receive(frame),
                    None => return Ok(()),
                },
                () = self.shared.has_steps.notified() => {}
            }
            self.take_steps().await;
        }
        // After DISCONNECT the client may wait for its receipt as long as it likes.
        self.reader.socket.drain().await;
        Ok(())
    }

    async fn take_steps(&mut self) {
        let steps = self.shared.session.lock().take_steps();
        for step in steps {
            match step {
                Step::Tell(request, command) => {
                    if self.commands.send(request, command).await.is_err() {
                        // The link is ending. The writing loop closes the socket after the replies owed.
                        return pending().await;
                    }
                }
                // This fails only once nothing can be written.
                Step::Answer(frame) => drop(self.answer.send(frame).await),
            }
        }
    }
}

struct Writing<'a, S> {
    writer: &'a mut Writer<S>,
    events: Events,
    answers: mpsc::Receiver<Frame>,
    shared: &'a Shared,
    terms: Terms,
    intake: Intake,
    bytes_max: usize,
}

impl<S: AsyncRead + AsyncWrite> Writing<'_, S> {
    /// Ends with the session or the link, and may leave its last frames to be flushed.
    async fn run(mut self) -> Result<(), ConnectionError> {
        let mut beat = None;
        while let Ok(has_written) = self.writer.socket.flush().await {
            if has_written {
                beat = self.terms.pause().map(|pause| Instant::now() + pause);
            }
            if self.shared.session.lock().written() {
                self.shared.has_steps.notify_one();
            }
            let mut next = None;
            tokio::select! {
                biased;
                Some(answer) = self.answers.recv() => self.writer.push(&answer),
                event = self.events.next() => match event {
                    Some(event) => next = Some(event),
                    None => return Ok(()),
                },
                Some(()) = OptionFuture::from(beat.map(sleep_until)) => self.writer.push_heart_beat(),
                () = self.intake.probe_due() => self.writer.push_heart_beat(),
            }
            while let Some(event) = next {
                let event = self.convert(event).await?;
                match self.shared.session.lock().tell(event) {
                    Told::Nothing => {}
                    Told::Frame(frame) => self.writer.push(&frame),
                    Told::Last(frame) => {
                        let owed = std::iter::from_fn(|| self.answers.try_recv().ok());
                        owed.chain(frame).for_each(|frame| self.writer.push(&frame));
                        return Ok(());
                    }
                    Told::Evicted(reason) => return Err(ConnectionError::Evicted(reason)),
                }
                next = self.writer.socket.has_room().then(|| self.events.try_next()).flatten();
            }
        }
        let _ = timeout(LAST_COMMANDS, self.discard()).await;
        Ok(())
    }

    async fn convert(&mut self, event: Event<Message>) -> Result<Event<Plain>, JoinError> {
        let is_costly = matches!(&event, Event::Delivery(delivery) if Plain::is_costly(&delivery.message));
        let bytes_max = self.bytes_max;
        let convert = move || {
            event.read_with(|delivery| Some(plain(delivery, bytes_max))).expect("every delivery is converted")
        };
        if is_costly { spawn_blocking(convert).await } else { Ok(convert()) }
    }

    /// Events are still taken, since the broker accepts no commands while replies pile up.
    async fn discard(&mut self) {
        self.answers.close();
        while self.answers.try_recv().is_ok() {}
        self.shared.session.lock().write_failed();
        while let Some(event) = self.events.next().await {
            let told = event.read_with(|_| None).map(|event| self.shared.session.lock().tell(event));
            if let Some(Told::Last(_) | Told::Evicted(_)) = told {
                return;
            }
        }
    }
}

fn plain(delivery: Delivery<Message>, bytes_max: usize) -> Delivery<Plain> {
    let Delivery {
        consumer,
        sequence,
        message,
        queue,
        redeliveries,
        failures,
        starts_group,
        transfer,
        ticket,
    } = delivery;
    Delivery {
        consumer,
        sequence,
        message: Plain::of(message, bytes_max),
        queue,
        redeliveries,
        failures,
        starts_group,
        transfer,
        ticket,
    }
}
