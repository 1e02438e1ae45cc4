//! The handle on a broker: connecting, sending and closing.

use std::fmt;
use std::pin::Pin;
use std::sync::Arc;
use std::task::{Context, Poll};
use std::time::{Duration, SystemTime};

use ferrymq_proto::client as pb;
use ferrymq_proto::client::request::Kind;
use parking_lot::{Mutex, MutexGuard};
use prost::Message as _;
use tokio::sync::{Notify, OwnedSemaphorePermit, Semaphore};
use tokio_util::task::AbortOnDropHandle;

use crate::driver::{Driver, Shared};
use crate::state::{Answer, Generation, OnLoss, State};
use crate::tls::{Authorities, Tls};
use crate::url::{BrokerUrl, Scheme};
use crate::{Consumer, Error, Message, Subscription, Transaction, consumer};

/// Less than the broker takes before it stops reading, so that held sends leave acks a way through.
const UNCONFIRMED_BYTES_MAX: u32 = 3 << 20;
/// A send counts for its size and what the broker adds to it, up to a third of the whole.
const WEIGHT_ADDED: usize = 512;
const WEIGHT_MAX: usize = 1 << 20;

/// How to log in, and when to give a node up.
#[derive(Clone, Default)]
pub struct Options {
    /// Owns durable subscriptions. One client at a time may use it.
    pub client_id: Option<String>,
    /// The name to log in with.
    pub user: Option<String>,
    /// Encrypted on its way only with a `grpcs://` URL.
    pub password: Option<String>,
    /// How long a node may be silent; at least 250 ms. By default 1 s with a `failover:` URL, and otherwise 30 s.
    pub silence_max: Option<Duration>,
    /// For a `grpcs://` URL. By default the system's CAs are trusted, and no certificate is shown.
    pub tls: Option<Tls>,
}

/// A connection to a broker. Clones share it.
///
/// It lasts until [`Self::close`], or until every clone, consumer, delivery and transaction has been dropped, which
/// the broker takes for a crash.
#[derive(Clone)]
pub struct Client(Arc<Inner>);

struct Inner {
    shared: Arc<Shared>,
    session_id: String,
    driver: Mutex<Option<AbortOnDropHandle<Result<(), Error>>>>,
}

impl Drop for Inner {
    fn drop(&mut self) {
        self.shared.finish(Error::Closed);
    }
}

impl fmt::Debug for Client {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("Client").field(&self.0.session_id).finish()
    }
}

/// The broker's answer to a send. Dropping it does not take the message back.
#[derive(Debug)]
#[must_use = "the message may be refused"]
pub struct Confirm(pub(crate) Answer);

impl Future for Confirm {
    type Output = Result<(), Error>;

    fn poll(mut self: Pin<&mut Self>, context: &mut Context) -> Poll<Self::Output> {
        Pin::new(&mut self.0).poll(context).map(|answer| answer.unwrap_or(Err(Error::Closed)))
    }
}

impl Client {
    /// Connects to `grpc://HOST:PORT`, or to some node of a `failover:(...)` list. See [`url`](crate::url).
    pub async fn connect(url: &str) -> Result<Self, Error> {
        Self::connect_with(url.parse()?, Options::default()).await
    }

    /// The same, with a login, a client id or certificates.
    pub async fn connect_with(url: BrokerUrl, options: Options) -> Result<Self, Error> {
        if url.scheme != Scheme::Grpc {
            return Err(Error::NotGrpc);
        }
        let Options { client_id, user, password, silence_max, tls } = options;
        let tls = match (url.tls, tls) {
            (false, Some(_)) => return Err(Error::NotTls),
            (true, None) => Some(Tls::new(&Authorities::system()?, None)),
            (_, tls) => tls,
        };
        let usual = Duration::from_secs(if url.failover { 1 } else { 30 });
        let silence_max = silence_max.unwrap_or(usual).max(Duration::from_millis(250));
        let nanos = SystemTime::UNIX_EPOCH.elapsed().unwrap_or_default().as_nanos();
        let session_id = format!("ID:ferrymq-{:016x}-{nanos:x}", fastrand::u64(..));
        let open =
            pb::Open { session_id: session_id.clone(), client_id, user, password, ..Default::default() };
        let room = Arc::new(Semaphore::new(UNCONFIRMED_BYTES_MAX as usize));
        let shared = Arc::new(Shared { url, state: Mutex::default(), room, changed: Notify::new() });
        let driver = Driver { shared: shared.clone(), open, silence_max, tls };
        let (node, session) = within(shared.url.timeout, driver.connect(None)).await?;
        let driver = Some(AbortOnDropHandle::new(tokio::spawn(driver.run(node, session)))).into();
        Ok(Self(Arc::new(Inner { shared, session_id, driver })))
    }

    /// Returns once the broker has confirmed the message: if it is persistent, it is durable.
    pub async fn send(&self, message: Message) -> Result<(), Error> {
        self.publish(message).await?.await
    }

    /// Queues the message behind earlier ones, and returns its confirm to be awaited later: the fast way to send
    /// many. Waits while about 3 MiB are unconfirmed. A cancelled call sends nothing.
    ///
    /// ```no_run
    /// # async fn run(client: ferrymq_client::Client) -> Result<(), ferrymq_client::Error> {
    /// let mut confirms = Vec::new();
    /// for number in 0..1000 {
    ///     confirms.push(client.publish(ferrymq_client::Message::new("orders", number.to_string())).await?);
    /// }
    /// for confirm in confirms {
    ///     confirm.await?;
    /// }
    /// # Ok(())
    /// # }
    /// ```
    pub async fn publish(&self, message: Message) -> Result<Confirm, Error> {
        let mut publish = message.into_wire();
        let room = self.room_for(&publish).await?;
        let mut state = self.state();
        publish.sequence = state.next_sequence();
        Ok(Confirm(state.ask(Kind::Publish(publish), OnLoss::Resend, Some(room))))
    }

    /// Returns once the broker has the subscription.
    pub async fn subscribe(&self, subscription: Subscription) -> Result<Consumer, Error> {
        loop {
            self.connection().await?;
            match Consumer::open(self, subscription.clone()).await {
                Err(Error::OutcomeUnknown) => {}
                result => return result,
            }
        }
    }

    /// Opens a transaction. A client may have several at once.
    pub async fn begin(&self) -> Result<Transaction, Error> {
        loop {
            match Transaction::begin(self, self.connection().await?).await {
                Err(Error::RolledBack(_)) => {}
                result => return result,
            }
        }
    }

    /// Makes a queue that only this client can consume from and that ends with it, and returns its name, for
    /// [`Message::reply_to`]. The queue outlasts a change of master; its messages do not.
    pub async fn temporary_queue(&self) -> Result<String, Error> {
        let (name, answer) = {
            let mut state = self.state();
            let name = format!("temp-queue://{}:{}", self.0.session_id, state.next_number());
            state.temporaries.push(name.clone());
            (name.clone(), state.ask(Kind::CreateDestination(name), OnLoss::Resend, None))
        };
        Confirm(answer).await.inspect_err(|_| self.state().temporaries.retain(|other| *other != name))?;
        Ok(name)
    }

    /// Deletes a destination that has no consumers, with its messages.
    pub async fn delete_destination(&self, destination: &str) -> Result<(), Error> {
        self.call(Kind::DeleteDestination(destination.to_owned())).await?;
        self.state().temporaries.retain(|name| name != destination);
        Ok(())
    }

    /// Deletes the durable subscription of this name and this client's id, with its messages.
    pub async fn unsubscribe(&self, name: &str) -> Result<(), Error> {
        self.call(Kind::Unsubscribe(name.to_owned())).await
    }

    /// Waits until every send has been answered, then ends the connection, for all clones. `Ok` means that the
    /// settlements made since the last reconnect are durable. Between connections it waits like any other call; to
    /// leave at once, drop the client.
    pub async fn close(self) -> Result<(), Error> {
        let _all = self.0.shared.room.acquire_many(UNCONFIRMED_BYTES_MAX).await;
        let connection = self.connection().await?;
        {
            let mut state = self.state();
            if state.connection() != Some(connection) {
                state.finish(Error::Closed);
                self.0.driver.lock().take();
                return Err(Error::OutcomeUnknown);
            }
            state.inboxes.values().for_each(|inbox| state.tell(consumer::cancel(inbox)));
            state.close();
        }
        let driver = self.0.driver.lock().take().ok_or(Error::Closed)?;
        driver.await.unwrap_or(Err(Error::Closed))
    }

    pub(crate) fn is(&self, other: &Self) -> bool {
        Arc::ptr_eq(&self.0, &other.0)
    }

    pub(crate) fn state(&self) -> MutexGuard<'_, State> {
        self.0.shared.state.lock()
    }

    pub(crate) async fn room_for(&self, publish: &pb::Publish) -> Result<OwnedSemaphorePermit, Error> {
        let weight = (publish.encoded_len() + WEIGHT_ADDED).min(WEIGHT_MAX) as u32;
        self.0.shared.room.clone().acquire_many_owned(weight).await.map_err(|_| Error::Closed)
    }

    /// A request that cannot be repeated.
    async fn call(&self, kind: Kind) -> Result<(), Error> {
        self.connection().await?;
        let answer = self.state().ask(kind, OnLoss::Fail(Error::OutcomeUnknown), None);
        Confirm(answer).await
    }

    /// Waits until there is one.
    async fn connection(&self) -> Result<Generation, Error> {
        let shared = &self.0.shared;
        let wait = async {
            loop {
                let changed = shared.changed.notified();
                let now = {
                    let state = self.state();
                    state.end.clone().map(Err).or(state.connection().map(Ok))
                };
                match now {
                    Some(result) => return result,
                    None => changed.await,
                }
            }
        };
        within(shared.url.timeout, wait).await
    }
}

async fn within<T>(
    limit: Option<Duration>,
    work: impl Future<Output = Result<T, Error>>,
) -> Result<T, Error> {
    let limit = limit.unwrap_or(Duration::MAX);
    tokio::time::timeout(limit, work).await.map_err(|_| Error::Timeout(limit))?
}
