//! A small client for tools and tests: confirmed and pipelined sends, consumers, and local transactions.
//!
//! It uses one connection and does not fail over. When that ends, every call fails with the reason.

pub mod classic;
mod consumer;
mod driver;

use std::pin::Pin;
use std::sync::Arc;
use std::sync::atomic::{AtomicI64, Ordering};
use std::task::{Context, Poll};
use std::time::{Duration, SystemTime};

use ferrymq_core::command::Subscription;
use ferrymq_core::message::{self as model, Content, Message};
use ferrymq_core::{Sequence, Timestamp};
use tokio::io::{AsyncRead, AsyncWrite};
use tokio::sync::oneshot;

pub use self::consumer::{Consumer, Received};
use self::driver::Driver;
use crate::codec::{
    Command, ConnectionId, ConnectionInfo, ConsumerId, ConsumerInfo, Exception, Key, LocalTransactionId,
    Offer, ProducerId, ProducerInfo, RemoveInfo, SessionId, SessionInfo, ShutdownInfo, TransactionId,
    TransactionInfo, TransactionOperation, XaTransactionId,
};
use crate::message;
use crate::stream::{StreamError, greet};

const SESSION: i64 = 1;
const GREETING_TIMEOUT: Duration = Duration::from_secs(15);
/// The largest frame taken from a broker that names no limit.
const FRAME_BYTES_MAX: usize = i32::MAX as usize;

#[derive(Clone, Debug, thiserror::Error)]
pub enum ClientError {
    /// The connection lives on.
    #[error("the broker refused: {message} ({class})")]
    Refused { class: String, message: String },
    /// From a broker that names its largest frame, as Classic does.
    #[error("a message of {size} bytes is over the broker's frame limit of {limit}")]
    TooLarge { size: usize, limit: usize },
    /// What was not answered may or may not have been carried out.
    #[error("the connection to the broker has closed")]
    Closed,
    /// Likewise.
    #[error(transparent)]
    Stream(Arc<StreamError>),
}

impl<E: Into<StreamError>> From<E> for ClientError {
    fn from(error: E) -> Self {
        Self::Stream(Arc::new(error.into()))
    }
}

impl ClientError {
    fn refused(exception: Option<Exception>) -> Self {
        let Exception { class, message } = exception.unwrap_or_default();
        Self::Refused { class: class.unwrap_or_default(), message: message.unwrap_or_default() }
    }
}

#[derive(Clone, Default)]
pub struct Login {
    pub user: Option<String>,
    pub password: Option<String>,
    /// Needed for durable subscriptions. By default, the connection's id.
    pub client_id: Option<String>,
    pub offer: Offer,
    pub failover: Option<Failover>,
}

/// For a caller that reconnects by itself, as Classic's failover transport does.
#[derive(Clone)]
pub struct Failover {
    /// The same for each of its connections, in the form `ID:NAME:1`. A new connection ends the older one.
    pub connection_id: String,
    /// Whether it has connected before.
    pub resumed: bool,
}

/// Dropping it closes the socket at once, which the broker takes for a crash. See [`Self::close`].
pub struct Client {
    driver: Arc<Driver>,
    id: Arc<str>,
    frame_bytes_max: usize,
    last_message: AtomicI64,
    /// Numbers consumers and transactions.
    last_number: AtomicI64,
}

/// A local transaction. It ends with [`Client::commit`] or [`Client::rollback`].
#[derive(Debug)]
pub struct Transaction(TransactionId);

/// For sends and acknowledgements in an XA branch, which the caller begins and ends with [`Client::request`].
impl From<XaTransactionId> for Transaction {
    fn from(xid: XaTransactionId) -> Self {
        Self(xid.into())
    }
}

/// The broker's answer to a send. Dropping it does not take the message back.
#[must_use = "the message may be refused"]
pub struct Confirm(Answer);

type Answer = oneshot::Receiver<Result<Command, ClientError>>;

impl Future for Confirm {
    type Output = Result<(), ClientError>;

    fn poll(mut self: Pin<&mut Self>, context: &mut Context) -> Poll<Self::Output> {
        Pin::new(&mut self.0).poll(context).map(|answer| answer.map_err(|_| ClientError::Closed)?.map(drop))
    }
}

impl Client {
    /// Greets the broker and logs in. Spawns a task that lasts as long as the client.
    pub async fn connect<S>(stream: S, login: Login) -> Result<Self, ClientError>
    where
        S: AsyncRead + AsyncWrite + Send + 'static,
    {
        Self::connect_after(None, stream, login).await
    }

    /// `first` goes between the greeting and the login.
    async fn connect_after<S>(first: Option<Command>, stream: S, login: Login) -> Result<Self, ClientError>
    where
        S: AsyncRead + AsyncWrite + Send + 'static,
    {
        let (read, write) = tokio::io::split(stream);
        let greeting =
            tokio::time::timeout(GREETING_TIMEOUT, greet(read, write, &login.offer, FRAME_BYTES_MAX));
        let greeted = greeting.await.map_err(|_| StreamError::Silent(GREETING_TIMEOUT))??;
        let mut greeted = greeted.ok_or(ClientError::Closed)?;
        let frame_bytes_max = match greeted.theirs.frame_bytes_max {
            0 => FRAME_BYTES_MAX,
            limit => limit.min(FRAME_BYTES_MAX),
        };
        greeted.reader.decoder.set_frame_bytes_max(frame_bytes_max);
        let client = Self {
            driver: Driver::spawn(greeted),
            id: match &login.failover {
                Some(failover) => failover.connection_id.as_str().into(),
                None => format!("ID:ferrymq-{:016x}-{}:1", fastrand::u64(..), now().0).into(),
            },
            frame_bytes_max,
            last_message: AtomicI64::new(0),
            last_number: AtomicI64::new(0),
        };
        if let Some(first) = first {
            client.driver.tell(first).await?;
        }
        let info = ConnectionInfo {
            connection: client.connection(),
            client_id: login.client_id.or_else(|| Some(client.id.to_string())),
            user: login.user,
            password: login.password,
            fault_tolerant: login.failover.is_some(),
            failover_reconnect: login.failover.is_some_and(|failover| failover.resumed),
            ..Default::default()
        };
        client.request(info.into()).await?;
        client.driver.tell(client.session()).await?;
        client.request(ProducerInfo { producer: client.producer(), ..Default::default() }.into()).await?;
        Ok(client)
    }

    /// Queues the message, to `message.head.destination`, without waiting for the broker: await the [`Confirm`] at
    /// once or after further sends. The message gets a new id, and the time if it has none.
    pub async fn send(
        &self,
        message: Message,
        transaction: Option<&Transaction>,
    ) -> Result<Confirm, ClientError> {
        let sequence = self.last_message.fetch_add(1, Ordering::Relaxed) as u64 + 1;
        self.send_numbered(sequence, message, transaction).await
    }

    /// The same, for a caller that numbers its messages, from 1, and repeats the number in a resend.
    pub async fn send_numbered(
        &self,
        sequence: u64,
        mut message: Message,
        transaction: Option<&Transaction>,
    ) -> Result<Confirm, ClientError> {
        message.head.id = model::MessageId { producer: self.producer().to_string(), sequence, text: None };
        message.head.timestamp.get_or_insert_with(now);
        self.send_with_id(message, transaction).await
    }

    /// The same, but the message keeps its time and its id, whose producer has the form `NAME:1:1`. Sent again
    /// over another connection, it is stored once.
    pub async fn send_with_id(
        &self,
        message: Message,
        transaction: Option<&Transaction>,
    ) -> Result<Confirm, ClientError> {
        let mut message = message::to_wire(message, Sequence(0));
        let size = message.content.iter().chain(&message.properties).map(|bytes| bytes.len()).sum();
        if size >= self.frame_bytes_max {
            return Err(ClientError::TooLarge { size, limit: self.frame_bytes_max });
        }
        message.producer = Some(self.producer());
        message.transaction = transaction.map(|transaction| transaction.0.clone());
        self.driver.ask(message.into()).await.map(Confirm)
    }

    /// `subscription.name` is not used.
    pub async fn consume(&self, subscription: Subscription) -> Result<Consumer, ClientError> {
        self.add_consumer(subscription, true).await
    }

    async fn add_consumer(
        &self,
        subscription: Subscription,
        dispatch_async: bool,
    ) -> Result<Consumer, ClientError> {
        let id = ConsumerId { connection: self.id.clone(), session: SESSION, value: self.next_number() };
        let consumer = Consumer::new(self.driver.clone(), id.clone(), &subscription);
        let info = ConsumerInfo {
            consumer: id,
            destination: Some(subscription.destination),
            selector: subscription.selector,
            subscription: subscription.durable,
            prefetch: subscription.prefetch.try_into().unwrap_or(i32::MAX),
            priority: subscription.priority,
            exclusive: subscription.exclusive,
            no_local: subscription.no_local,
            browser: subscription.browser,
            dispatch_async,
            ..Default::default()
        };
        self.request(info.into()).await?;
        Ok(consumer)
    }

    pub async fn begin(&self) -> Result<Transaction, ClientError> {
        let id = LocalTransactionId { value: self.next_number(), connection: Some(self.connection()) };
        self.driver.tell(self.transact(id.clone().into(), TransactionOperation::Begin)).await?;
        Ok(Transaction(id.into()))
    }

    pub async fn commit(&self, transaction: Transaction) -> Result<(), ClientError> {
        self.request(self.transact(transaction.0, TransactionOperation::CommitOnePhase)).await.map(drop)
    }

    /// Messages acknowledged in the transaction stay with their consumer, unacknowledged, until it closes.
    pub async fn rollback(&self, transaction: Transaction) -> Result<(), ClientError> {
        self.request(self.transact(transaction.0, TransactionOperation::Rollback)).await.map(drop)
    }

    /// Sends any command and returns the response.
    pub async fn request(&self, command: Command) -> Result<Command, ClientError> {
        self.driver.request(command).await
    }

    /// Returns once the broker has made every acknowledgement durable.
    pub async fn close(self) -> Result<(), ClientError> {
        let object = Some(Key::Connection(self.connection()));
        let last_delivered = RemoveInfo::UNKNOWN_DELIVERED;
        self.request(RemoveInfo { object, last_delivered, ..Default::default() }.into()).await?;
        self.driver.finish(ShutdownInfo::default().into()).await;
        Ok(())
    }

    fn transact(&self, id: TransactionId, operation: TransactionOperation) -> Command {
        let (connection, transaction) = (Some(self.connection()), Some(id));
        TransactionInfo { connection, transaction, operation, ..Default::default() }.into()
    }

    fn connection(&self) -> ConnectionId {
        ConnectionId { value: self.id.clone() }
    }

    fn session(&self) -> Command {
        let session = SessionId { connection: self.id.clone(), value: SESSION };
        SessionInfo { session, ..Default::default() }.into()
    }

    fn producer(&self) -> ProducerId {
        ProducerId { connection: self.id.clone(), session: SESSION, value: 1 }
    }

    fn next_number(&self) -> i64 {
        self.last_number.fetch_add(1, Ordering::Relaxed) + 1
    }
}

impl Drop for Client {
    fn drop(&mut self) {
        self.driver.stop();
    }
}

/// The text of a text message, unless it is null or unreadable. [`Message::content`] reads every kind of body.
pub fn text(message: &Message) -> Option<String> {
    match message.content(FRAME_BYTES_MAX) {
        Ok(Content::Text(text)) => Some(text),
        _ => None,
    }
}

fn now() -> Timestamp {
    Timestamp(0) + SystemTime::UNIX_EPOCH.elapsed().unwrap_or_default()
}
