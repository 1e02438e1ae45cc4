//! The broker's side of one connection: a loop that reads and a loop that writes, in one task.
//!
//! Either loop may wait, for the broker or for the socket, while the other carries on. So keep-alives and deliveries
//! flow to a client whose sends are held, and a client that has hung up still has its last commands carried out.

mod ack;
mod exception;
mod excuse;
mod inbound;
mod outbound;
mod replay;
mod state;
mod window;

use std::net::SocketAddr;
use std::pin::pin;
use std::time::Duration;

use ferrymq_broker::{Broker, Commands, Events, Intake, Link};
use ferrymq_core::command::Event;
use ferrymq_core::message::Message;
use parking_lot::Mutex;
use tokio::io::{AsyncRead, AsyncWrite};
use tokio::sync::mpsc;
use tokio::time::{Instant, Interval, MissedTickBehavior, interval, sleep, timeout, timeout_at};

use self::inbound::Step;
use self::state::State;
use crate::codec::{BrokerId, BrokerInfo, CodecError, Command, KeepAliveInfo, Offer};
use crate::stream::{FrameReader, FrameWriter, Greeted, StreamError, greet};

const FRAME_BYTES_BEFORE_LOGIN: usize = 64 * 1024;
/// Above any limit that can be configured. A larger frame is taken for garbage, not for a message to refuse.
const SKIPPED_BYTES_MAX: usize = 3 << 29;
/// Answers that need no word from the core, waiting to be written.
const ANSWERS_MAX: usize = 64;
/// How long the last frames may take to leave.
const FAREWELL: Duration = Duration::from_secs(1);
/// How long the broker may take to accept the last commands of a client that can no longer be written to.
const LAST_COMMANDS: Duration = Duration::from_secs(10);

#[derive(Clone, Debug)]
pub struct Settings {
    pub broker_name: String,
    /// The core's limit on one message.
    pub message_bytes_max: usize,
    /// From the first byte to an accepted login.
    pub login_timeout: Duration,
    /// The longest silence of the broker that a client is asked to bear. A silent client is dropped by the duration
    /// that it asked for itself. Zero turns both off.
    pub keep_alive: Duration,
}

impl Default for Settings {
    fn default() -> Self {
        Self {
            broker_name: "ferrymq".to_owned(),
            message_bytes_max: 100 << 20,
            login_timeout: Duration::from_secs(10),
            keep_alive: Duration::from_secs(30),
        }
    }
}

impl Settings {
    /// Leaves room for what a frame has beyond the stored message, so that the core decides the close cases.
    fn frame_bytes_max(&self) -> usize {
        self.message_bytes_max.saturating_add(1 << 20)
    }

    /// Names no largest frame. A Java client that refuses a message itself believes that it has sent that message's
    /// cache entries, and its next message may then name a slot that holds another destination.
    fn offer(&self) -> Offer {
        let usual = Offer::default();
        Offer {
            inactivity: self.keep_alive,
            initial_delay: usual.initial_delay.min(self.keep_alive),
            ..usual
        }
    }
}

/// Why the broker ended a connection.
#[derive(Debug, thiserror::Error)]
pub enum ConnectionError {
    #[error("this node is not the master")]
    NotServing,
    #[error(transparent)]
    Stream(#[from] StreamError),
    #[error("the peer did not log in within {0:?}")]
    NoLogin(Duration),
    #[error(
        "the ActiveMQ Classic broker {0:?} tried to open a network bridge, which FerryMQ does not accept over \
         OpenWire; remove its networkConnector"
    )]
    Bridge(String),
    #[error("the broker dropped the connection: {0}")]
    Evicted(String),
}

/// Serves one client until it hangs up or this node stops being master, which are both `Ok`.
///
/// In the second case the socket just closes: a failover client takes an error reply as final, but resends what was
/// not answered.
pub async fn serve<S: AsyncRead + AsyncWrite>(
    stream: S,
    peer: SocketAddr,
    broker: &Broker,
    settings: &Settings,
) -> Result<(), ConnectionError> {
    let Link { broker_id, commands, events, .. } =
        broker.connect().await.ok_or(ConnectionError::NotServing)?;
    let login_deadline = Instant::now() + settings.login_timeout;
    let (read, write) = tokio::io::split(stream);
    let ours = settings.offer();
    let greeting = timeout_at(login_deadline, greet(read, write, &ours, FRAME_BYTES_BEFORE_LOGIN));
    let greeted = greeting.await.map_err(|_| ConnectionError::NoLogin(settings.login_timeout))??;
    let Some(Greeted { theirs, agreement, mut reader, mut writer }) = greeted else { return Ok(()) };
    let intake = commands.intake();
    reader.intake = Some(intake.clone());
    if agreement.inactivity.is_some() {
        reader.watch(agreement.initial_delay, theirs.inactivity);
    }
    // The id names the XA resource manager, so it is the same on every node.
    let (broker, name) = (Some(BrokerId { value: broker_id }), Some(settings.broker_name.clone()));
    writer.push(&BrokerInfo { broker, name, ..Default::default() }.into());

    let state = &Mutex::new(State::new(peer.to_string(), &theirs));
    let (answer, answers) = mpsc::channel(ANSWERS_MAX);
    let link_ended = events.ended();
    let reading = Reading { reader, commands, answer, state, steps: Vec::new(), message_bytes_max: None };
    let mut reading = pin!(reading.run(login_deadline, settings));
    let mut ticks = interval(window::TICK);
    ticks.set_missed_tick_behavior(MissedTickBehavior::Delay);
    let mut writing = Writing { writer, events, answers, ticks, intake, state };
    let cut_off = async {
        link_ended.await;
        sleep(FAREWELL).await;
    };
    {
        let mut writing = pin!(writing.run());
        tokio::select! {
            result = &mut reading => {
                let _ = timeout(FAREWELL, writing).await;
                return result;
            }
            stop = &mut writing => {
                if stop? == Stop::Finished {
                    return Ok(());
                }
            }
            () = cut_off => return Ok(()),
        }
    }
    // Events are still taken, since the broker accepts no commands while replies pile up.
    tokio::select! {
        result = timeout(LAST_COMMANDS, reading) => result.unwrap_or(Ok(())),
        result = writing.discard() => result,
    }
}

struct Reading<'a, R> {
    reader: FrameReader<R>,
    commands: Commands,
    answer: mpsc::Sender<Box<Command>>,
    state: &'a Mutex<State>,
    steps: Vec<Step>,
    /// `None` until login.
    message_bytes_max: Option<usize>,
}

#[derive(PartialEq)]
enum Milestone {
    LoggedIn,
    HungUp,
}

impl<R: AsyncRead + Unpin> Reading<'_, R> {
    async fn run(mut self, login_deadline: Instant, settings: &Settings) -> Result<(), ConnectionError> {
        let login = timeout_at(login_deadline, self.advance()).await;
        let mut milestone = login.map_err(|_| ConnectionError::NoLogin(settings.login_timeout))??;
        self.reader.decoder.set_frame_bytes_max(settings.frame_bytes_max());
        self.message_bytes_max = Some(settings.message_bytes_max);
        while milestone != Milestone::HungUp {
            milestone = self.advance().await?;
        }
        Ok(())
    }

    /// Turns one frame into steps. False once the client has hung up.
    async fn read(&mut self) -> Result<bool, StreamError> {
        match (self.reader.next().await, self.message_bytes_max) {
            (Ok(None), _) => return Ok(false),
            (Ok(Some(command)), _) => inbound::translate(&mut self.state.lock(), command, &mut self.steps),
            // A failover client would answer a closed socket by sending the message again, for ever.
            (Err(error @ StreamError::Codec(CodecError::FrameTooLarge { size, .. })), Some(limit))
                if size <= SKIPPED_BYTES_MAX =>
            {
                let start = self.reader.skip_message(size).await?.ok_or(error)?;
                inbound::refuse_oversized(&mut self.state.lock(), start, size, limit, &mut self.steps);
            }
            (Err(error), _) => return Err(error),
        }
        Ok(true)
    }

    async fn advance(&mut self) -> Result<Milestone, ConnectionError> {
        while self.read().await? {
            for step in self.steps.drain(..) {
                match step {
                    Step::Tell(request, command) => {
                        if self.commands.send(request, command).await.is_err() {
                            // The link is ending. The writing loop closes the socket after the replies owed.
                            return std::future::pending().await;
                        }
                    }
                    // This fails only once nothing can be written.
                    Step::Answer(command) => drop(self.answer.send(command).await),
                    Step::LogIn { user, password, refusal } => {
                        let peer = self.state.lock().address.clone();
                        if self.commands.log_in(peer, user.as_deref(), password.as_deref()).await.is_err() {
                            drop(self.answer.send(refusal).await);
                            return Ok(Milestone::HungUp);
                        }
                    }
                    Step::AwaitLogin(accepted) => {
                        if accepted.await == Ok(true) {
                            return Ok(Milestone::LoggedIn);
                        }
                    }
                    Step::End => return Ok(Milestone::HungUp),
                    Step::RefuseBridge(name) => return Err(ConnectionError::Bridge(name)),
                }
            }
        }
        Ok(Milestone::HungUp)
    }
}

struct Writing<'a, W> {
    writer: FrameWriter<W>,
    events: Events,
    answers: mpsc::Receiver<Box<Command>>,
    /// For producers' windows, while they need them.
    ticks: Interval,
    intake: Intake,
    state: &'a Mutex<State>,
}

#[derive(PartialEq)]
enum Stop {
    /// The link or the reading loop has ended, and everything before that is written.
    Finished,
    WriteFailed,
}

impl<W: AsyncWrite + Unpin> Writing<'_, W> {
    async fn run(&mut self) -> Result<Stop, ConnectionError> {
        while self.writer.flush().await.is_ok() {
            let mut event = None;
            let needs_ticks = self.state.lock().needs_ticks;
            let command = tokio::select! {
                biased;
                _ = self.ticks.tick(), if needs_ticks => {
                    self.state.lock().tick(|command| self.writer.push(&command));
                    continue;
                }
                answer = self.answers.recv() => answer.map(|answer| *answer),
                next = self.events.next() => {
                    event = next;
                    None
                }
                keep_alive = self.writer.idle() => Some(keep_alive),
                () = self.intake.probe_due() => Some(KeepAliveInfo::default().into()),
            };
            if command.is_none() && event.is_none() {
                let _ = self.writer.close().await;
                return Ok(Stop::Finished);
            }
            command.iter().for_each(|command| self.writer.push(command));
            while let Ok(answer) = self.answers.try_recv() {
                self.writer.push(&answer);
            }
            if let Err(eviction) = self.translate(event) {
                // A client repeats after its reconnect whatever has not been answered.
                let _ = timeout(FAREWELL, self.writer.flush()).await;
                return Err(eviction);
            }
        }
        Ok(Stop::WriteFailed)
    }

    /// Takes this event, and as many more as are waiting and fit.
    fn translate(&mut self, mut event: Option<Event<Message>>) -> Result<(), ConnectionError> {
        let mut state = self.state.lock();
        while let Some(next) = event.take().or_else(|| self.events.try_next()) {
            state.translate(next, |command| self.writer.push(&command))?;
            if !self.writer.has_room() {
                break;
            }
        }
        Ok(())
    }

    async fn discard(&mut self) -> Result<(), ConnectionError> {
        self.answers.close();
        while let Some(event) = self.events.next().await {
            self.state.lock().translate(event, drop)?;
        }
        Ok(())
    }
}
