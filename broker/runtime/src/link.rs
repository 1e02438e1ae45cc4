//! One connection's way to the core and back.
//!
//! Each command counts against the connection's account with the node until it is finished and its reply has been
//! taken, and so do the messages being delivered. So a held producer or a client that does not read costs bounded
//! memory, and slows only its own socket.

use std::cmp::Ordering;
use std::collections::VecDeque;
use std::fmt::Display;
use std::sync::Arc;

use ferrymq_core::Request;
use ferrymq_core::bridge::BridgeCommand;
use ferrymq_core::command::{Command, ConnectionId, Delivery, Event, Login, RequestId};
use ferrymq_core::message::{BodyEncoding, Locator, Message};
use ferrymq_log::Epoch;
use futures_util::future::BoxFuture;
use parking_lot::Mutex;
use tokio::sync::{mpsc, watch};

use crate::reader::Reader;
use crate::transit::{ALLOWANCE_BYTES, Account, Charge, Intake, Written};
use crate::{BrokerError, Credentials, Input, LoginRefused, Logins};

const READ_AHEAD_EVENTS: usize = 512;
const READ_AHEAD_BYTES: usize = 1 << 20;

pub struct Link {
    /// The same on every node of the broker.
    pub broker_id: Arc<str>,
    pub epoch: Epoch,
    pub commands: Commands,
    pub events: Events,
}

#[derive(Debug, thiserror::Error)]
#[error("this node has stopped serving the connection")]
pub struct Closed;

/// An event, and whether it is a reply that counts against the window until it is taken.
type Outgoing = (Event<Locator>, bool);

/// The core's end of a link. Dropping it ends the link.
pub(crate) struct Outlet {
    events: mpsc::UnboundedSender<Outgoing>,
    pub account: Arc<Account>,
    pub written: Written,
    _alive: watch::Sender<()>,
}

impl Outlet {
    pub fn open(
        id: ConnectionId,
        broker_id: Arc<str>,
        epoch: Epoch,
        reader: Reader,
        mailbox: mpsc::UnboundedSender<Input>,
        account: Account,
        written: Written,
    ) -> (Self, Link) {
        let account = Arc::new(account);
        let (sender, incoming) = mpsc::unbounded_channel();
        let (alive, ended) = watch::channel(());
        let events = Events {
            incoming,
            unread: VecDeque::new(),
            reading: None,
            read: VecDeque::new(),
            reader,
            account: account.clone(),
            unwritten: 0,
            inflated_bytes_max: None,
            has_room_to_inflate: false,
            ended,
            mailbox: mailbox.clone(),
        };
        let commands = Commands {
            id,
            mailbox,
            account: account.clone(),
            opener: Opener::Node,
            certified: None,
            relay: None,
        };
        (
            Self { events: sender, account, written, _alive: alive },
            Link { broker_id, epoch, commands, events },
        )
    }

    pub fn tell(&self, event: Option<Event<Locator>>, weight: u32) {
        let charge = Charge::from_weight(weight);
        if let Some(charge) = charge {
            self.account.window.finish(charge, event.is_some());
            if let Some(bytes) = charge.large_bytes() {
                self.account.inbound.finish(bytes);
            }
        }
        if let Some(event) = event
            && self.events.send((event, charge.is_some())).is_err()
            && charge.is_some()
        {
            self.account.window.reply_taken();
        }
    }
}

impl Drop for Outlet {
    fn drop(&mut self) {
        self.account.close();
    }
}

/// Tells the loss of a standby that relays a connection from the loss of its client. A gateway sees only that the
/// stream ends.
pub trait RelayWatch: Send + Sync {
    /// Whether the standby has gone, without having said that the client had.
    fn is_lost(&self) -> bool;
}

impl<F: Fn() -> bool + Send + Sync> RelayWatch for F {
    fn is_lost(&self) -> bool {
        self()
    }
}

/// Dropping this tells the core that the connection is gone: a crash, unless [`Command::Close`] came first or its
/// relay is lost.
pub struct Commands {
    id: ConnectionId,
    mailbox: mpsc::UnboundedSender<Input>,
    account: Arc<Account>,
    opener: Opener,
    certified: Option<Arc<str>>,
    relay: Option<Arc<dyn RelayWatch>>,
}

/// Whom a [`Command::Open`] speaks for.
enum Opener {
    Node,
    NodeAs(String),
    /// With the user who has just logged in.
    Client(Arc<Logins>, Mutex<Option<String>>),
}

impl Commands {
    pub(crate) fn require_login(&mut self, logins: Arc<Logins>, certified: Option<Arc<str>>) {
        (self.opener, self.certified) = (Opener::Client(logins, None.into()), certified);
    }

    pub(crate) fn watch(&mut self, relay: Option<Arc<dyn RelayWatch>>) {
        self.relay = relay;
    }

    fn has_lost_relay(&self) -> bool {
        self.relay.as_ref().is_some_and(|relay| relay.is_lost())
    }

    pub(crate) fn act_as(&mut self, user: &str) {
        self.opener = Opener::NodeAs(user.to_owned());
    }

    /// The name in the client's verified certificate.
    pub fn certified(&self) -> Option<&str> {
        self.certified.as_deref()
    }

    /// Whether the client has a certificate with which [`Self::log_in`] needs no password.
    pub fn has_certified_user(&self) -> bool {
        let (Opener::Client(logins, _), Some(name)) = (&self.opener, self.certified()) else { return false };
        let users = logins.users();
        users.is_empty() || users.takes_certificate(name) == Some(true)
    }

    /// Must succeed before each [`Command::Open`], which the core otherwise refuses. A refusal has been logged
    /// and delayed: tell the client, and close its socket.
    pub async fn log_in(
        &self,
        peer: impl Display,
        user: Option<&str>,
        password: Option<&str>,
    ) -> Result<(), LoginRefused> {
        if let Opener::Client(logins, logged_in) = &self.opener
            && !logins.users().is_empty()
        {
            let verdict =
                logins.check(peer, Credentials { user, password, certified: self.certified() }).await;
            *logged_in.lock() = Some(verdict?.user);
        }
        Ok(())
    }

    /// Waits while the connection has too much unfinished work: keep taking [`Events`] meanwhile. A cancelled call
    /// sends nothing.
    pub async fn send(&self, request: Option<RequestId>, mut command: Command) -> Result<(), Closed> {
        let charge = match &mut command {
            Command::Send { message, .. } | Command::Bridge(BridgeCommand::Transfer { message, .. }) => {
                Charge::Send(message.size())
            }
            Command::Bridge(BridgeCommand::Join(_)) => {
                self.account.window.widen_for_bridge();
                Charge::Other
            }
            Command::Open(client) => {
                let (user, otherwise) = match &self.opener {
                    Opener::Node => (None, Login::Trusted),
                    Opener::NodeAs(user) => (Some(user.clone()), Login::Unchecked),
                    Opener::Client(_, logged_in) => (logged_in.lock().take(), Login::Unchecked),
                };
                client.login = if user.is_some() { Login::Checked } else { otherwise };
                client.user = user.or(client.user.take());
                Charge::Other
            }
            // The gateway is tidying up after a client that it takes to have hung up.
            Command::RemoveConsumer { .. } | Command::Close { .. } if self.has_lost_relay() => {
                let _ = self.mailbox.send(Input::Interrupt(self.id));
                return Err(Closed);
            }
            _ => Charge::Other,
        };
        if let Some(bytes) = charge.large_bytes()
            && !self.account.inbound.reserve(bytes).await
        {
            return Err(Closed);
        }
        if !self.account.window.take(charge).await {
            return Err(Closed);
        }
        if let Some(bytes) = charge.large_bytes() {
            self.account.inbound.pass_on(bytes);
        }
        let request = Request { id: request, weight: charge.to_weight() };
        self.mailbox.send(Input::Command(self.id, request, command)).map_err(|_| Closed)
    }

    pub fn intake(&self) -> Intake {
        Intake(self.account.clone())
    }
}

impl Drop for Commands {
    fn drop(&mut self) {
        let end = if self.has_lost_relay() { Input::Interrupt(self.id) } else { Input::Disconnect(self.id) };
        let _ = self.mailbox.send(end);
    }
}

/// What the core tells one connection, in order. Messages are read as they are taken, a little ahead.
///
/// A large message counts against the budget until the next event is asked for, so write it before asking.
pub struct Events {
    incoming: mpsc::UnboundedReceiver<Outgoing>,
    /// Taken from `incoming`, and next to be given out.
    unread: VecDeque<Outgoing>,
    reading: Option<BoxFuture<'static, Result<Vec<Option<Message>>, BrokerError>>>,
    /// The messages of the first deliveries in `unread`.
    read: VecDeque<Option<Message>>,
    reader: Reader,
    account: Arc<Account>,
    /// See [`Self::set_unwritten`].
    unwritten: usize,
    /// See [`Self::count_inflated`].
    inflated_bytes_max: Option<usize>,
    /// For the first message in `read`.
    has_room_to_inflate: bool,
    ended: watch::Receiver<()>,
    mailbox: mpsc::UnboundedSender<Input>,
}

impl Events {
    /// `None` once the link has ended and its last replies have been taken: close the socket without an error
    /// reply. Cancel-safe.
    pub async fn next(&mut self) -> Option<Event<Message>> {
        loop {
            if let Some(reading) = &mut self.reading {
                let messages = reading.await;
                self.reading = None;
                match messages {
                    Ok(messages) => self.read = messages.into(),
                    Err(error) => self.fail(error),
                }
            }
            if let Some(event) = self.try_next() {
                return Some(event);
            }
            if self.reading.is_none() {
                self.unread.push_back(self.incoming.recv().await?);
            }
        }
    }

    /// An event that is ready now, for filling one write with many.
    pub fn try_next(&mut self) -> Option<Event<Message>> {
        while self.reading.is_none() {
            if self.read.is_empty() {
                self.account.outbound.release();
            }
            let (event, is_counted) = self.unread.pop_front().or_else(|| self.incoming.try_recv().ok())?;
            // Once the link has ended, the next master delivers.
            if self.account.window.is_closed() && matches!(event, Event::Delivery(_) | Event::Nothing(_)) {
                continue;
            }
            let Some(event) = event.read_with(|delivery| self.open(delivery)) else { continue };
            if is_counted {
                self.account.window.reply_taken();
            }
            return Some(event);
        }
        None
    }

    /// `None` if the message has gone, or must be read first.
    fn open(&mut self, delivery: Delivery<Locator>) -> Option<Delivery<Message>> {
        let message = match self.read.pop_front() {
            Some(message) => message?,
            None => {
                let size = delivery.message.size as usize;
                let has_room = |_: &_| size <= ALLOWANCE_BYTES || self.account.outbound.try_spare(size);
                let Some(cached) = self.reader.cached(&delivery.message).filter(has_room) else {
                    self.unread.push_front((Event::Delivery(delivery), false));
                    self.read_ahead();
                    return None;
                };
                cached.map_err(|error| self.fail(error)).ok()?
            }
        };
        if let Some(bytes_max) = self.inflated_bytes_max
            && message.head.body_encoding == BodyEncoding::JavaDeflated
            && !std::mem::take(&mut self.has_room_to_inflate)
            && message.inflated_bytes(ALLOWANCE_BYTES + 1) > ALLOWANCE_BYTES
        {
            self.unread.push_front((Event::Delivery(delivery), false));
            self.make_room_to_inflate(message, bytes_max);
            return None;
        }
        Some(delivery.with(message))
    }

    /// Puts the message back, to be taken once the budget has room for what it will become.
    fn make_room_to_inflate(&mut self, message: Message, bytes_max: usize) {
        let (account, host) = (self.account.clone(), self.reader.host.clone());
        let later = std::mem::take(&mut self.read);
        self.has_room_to_inflate = true;
        self.reading = Some(Box::pin(async move {
            let (bytes, message) =
                host.spawn_blocking(move || (message.inflated_bytes(bytes_max), message)).await?;
            if !account.outbound.reserve(bytes).await {
                return Ok(Vec::new());
            }
            Ok([Some(message)].into_iter().chain(later).collect())
        }));
    }

    /// For a gateway that inflates compressed bodies, to at most `bytes_max`: they count as what they become.
    pub fn count_inflated(&mut self, bytes_max: usize) {
        self.inflated_bytes_max = Some(bytes_max);
    }

    fn read_ahead(&mut self) {
        let room = READ_AHEAD_EVENTS.saturating_sub(self.unread.len());
        self.unread.extend(std::iter::from_fn(|| self.incoming.try_recv().ok()).take(room));
        let (mut locators, mut bytes) = self.first_locators(READ_AHEAD_BYTES);
        if locators.len() > 1 && bytes > ALLOWANCE_BYTES && !self.account.outbound.try_spare(bytes) {
            (locators, bytes) = self.first_locators(ALLOWANCE_BYTES);
        }
        let (account, reader) = (self.account.clone(), self.reader.clone());
        self.reading = Some(Box::pin(async move {
            if locators.len() == 1 && bytes > ALLOWANCE_BYTES && !account.outbound.reserve(bytes).await {
                return Ok(Vec::new());
            }
            reader.read(locators).await
        }));
    }

    /// Those of the next deliveries that fit in so many bytes, but at least one, and their size.
    fn first_locators(&self, bytes_max: usize) -> (Vec<Locator>, usize) {
        let (mut locators, mut bytes) = (Vec::new(), 0);
        for (event, _) in &self.unread {
            if let Event::Delivery(delivery) = event {
                let size = delivery.message.size as usize;
                if bytes + size > bytes_max && !locators.is_empty() {
                    break;
                }
                bytes += size;
                locators.push(delivery.message);
            }
        }
        (locators, bytes)
    }

    /// For a connection whose writes are not [counted](crate::Broker::counting): it has written more of a large message.
    pub fn note_progress(&self) {
        self.account.outbound.note_progress();
    }

    /// For a gateway that takes further events while so many bytes of earlier deliveries wait in it.
    pub fn set_unwritten(&mut self, bytes: usize) {
        let bytes = if bytes > ALLOWANCE_BYTES { bytes } else { 0 };
        match bytes.cmp(&self.unwritten) {
            Ordering::Greater => self.account.outbound.pass_on(bytes - self.unwritten),
            Ordering::Less => self.account.outbound.finish(self.unwritten - bytes),
            Ordering::Equal => {}
        }
        self.unwritten = bytes;
    }

    /// Delivers nothing more, so that no message overtakes the one that could not be read.
    fn fail(&self, error: BrokerError) {
        self.account.close();
        let _ = self.mailbox.send(Input::Fault(error));
    }

    /// Resolves when the link has ended, even if nobody takes its events.
    pub fn ended(&self) -> impl Future<Output = ()> + Send + 'static {
        let mut ended = self.ended.clone();
        async move { drop(ended.changed().await) }
    }
}
