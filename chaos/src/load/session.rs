//! One connection, in any protocol. It never reconnects or retries, so the history has every attempt.

use bytes::Bytes;
use ferrymq_core::Destination;
use futures_util::future::BoxFuture;

use crate::history::Outcome;
use crate::site::Login;

/// A property of every message, by which a run picks its own out of a dead-letter queue.
pub const RUN_PROPERTY: &str = "ferrymqChaosRun";
/// A schedule that cannot be read, which makes the broker refuse the message.
const UNACCEPTABLE: (&str, &str) = ("AMQ_SCHEDULED_CRON", "never");
pub const PREFETCH: u32 = 100;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Protocol {
    Native,
    OpenWire,
    Amqp,
}

/// The connection has ended. What was not answered has an unknown outcome.
#[derive(Debug)]
pub struct Broken;

pub type Answer = BoxFuture<'static, Result<Outcome, Broken>>;

pub struct Identity {
    /// Names the producer and owns durable subscriptions. A new connection under it ends the older one.
    pub name: String,
    pub resumed: bool,
    /// Whether to stay with a node that has gone silent.
    pub patient: bool,
    pub login: Option<Login>,
}

pub struct Outgoing<'a> {
    pub destination: &'a Destination,
    /// From 1. A resend repeats it.
    pub sequence: u64,
    pub body: Bytes,
    pub run: &'a str,
    pub unacceptable: bool,
}

impl Outgoing<'_> {
    pub fn properties(&self) -> impl Iterator<Item = (String, String)> {
        let properties =
            [(RUN_PROPERTY, self.run)].into_iter().chain(self.unacceptable.then_some(UNACCEPTABLE));
        properties.map(|(name, value)| (name.to_owned(), value.to_owned()))
    }
}

#[derive(Clone)]
pub struct Source {
    pub destination: Destination,
    pub durable: Option<String>,
    pub selector: Option<String>,
}

pub struct Delivery<Receipt> {
    pub body: Bytes,
    pub flagged: bool,
    pub receipt: Receipt,
}

/// It has at most one subscription and one open transaction, which sends and acknowledgements join.
pub trait Session: Sized + Send + 'static {
    const PROTOCOL: Protocol;
    type Receipt: Send + Sync;

    fn open(address: &str, identity: &Identity) -> impl Future<Output = Result<Self, Broken>> + Send;
    fn send(&mut self, message: Outgoing) -> impl Future<Output = Result<Answer, Broken>> + Send;
    fn subscribe(&mut self, source: &Source) -> impl Future<Output = Result<(), Broken>> + Send;
    /// Cancel-safe.
    fn next(&mut self) -> impl Future<Output = Result<Delivery<Self::Receipt>, Broken>> + Send;
    /// Consumes or dead-letters a message. `None` where the protocol gives no answer.
    fn settle(
        &mut self,
        receipt: &Self::Receipt,
        reject: bool,
    ) -> impl Future<Output = Result<Option<Answer>, Broken>> + Send;
    fn begin(&mut self) -> impl Future<Output = Result<(), Broken>> + Send;
    fn commit(&mut self) -> impl Future<Output = Result<Outcome, Broken>> + Send;
    fn rollback(&mut self) -> impl Future<Output = Result<(), Broken>> + Send;
    /// Deletes the durable subscription, or else the destination.
    fn delete(&mut self, source: &Source) -> impl Future<Output = Result<Outcome, Broken>> + Send;
}
