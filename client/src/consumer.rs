//! Receiving messages and settling them.

use std::pin::Pin;
use std::task::{Context, Poll, ready};

use ferrymq_proto::client as pb;
use ferrymq_proto::client::request::Kind;
use ferrymq_proto::client::settle::Outcome;
use futures_util::Stream;

use crate::inbox::{Fingerprint, Inbox};
use crate::state::{Generation, OnLoss, State};
use crate::{Client, Confirm, Error, Message};

/// What to consume, and how.
///
/// ```
/// # use ferrymq_client::Subscription;
/// let large = Subscription { selector: Some("amount > 100".into()), ..Subscription::new("queue://orders") };
/// ```
#[derive(Clone, Debug)]
pub struct Subscription {
    /// `queue://NAME` or `topic://NAME`, with wildcards if wanted. A bare name is a queue.
    pub destination: String,
    /// A JMS selector.
    pub selector: Option<String>,
    /// The name of a durable subscription to a topic. Needs [`Options::client_id`](crate::Options::client_id).
    pub durable: Option<String>,
    /// How many unsettled messages the consumer may hold; 100 by default.
    pub credit: u32,
    /// While this consumer lasts, the queue's others get nothing.
    pub exclusive: bool,
    /// Leaves out what this client sends to the topic.
    pub no_local: bool,
    /// A consumer with credit is served before those of lower priority.
    pub priority: i8,
}

impl Subscription {
    /// Everything that comes to the destination, with the default credit.
    pub fn new(destination: impl Into<String>) -> Self {
        Self {
            destination: destination.into(),
            selector: None,
            durable: None,
            credit: 100,
            exclusive: false,
            no_local: false,
            priority: 0,
        }
    }
}

/// Receives the messages of one subscription, by [`Self::recv`] or as a [`Stream`] that ends after its first error.
/// Dropping it returns what is unsettled.
#[derive(Debug)]
pub struct Consumer {
    client: Client,
    number: u64,
    has_failed: bool,
}

impl Consumer {
    pub(crate) async fn open(client: &Client, subscription: Subscription) -> Result<Self, Error> {
        let Subscription { destination, selector, durable, credit, exclusive, no_local, priority } =
            subscription;
        let (consumer, answer) = {
            let mut state = client.state();
            let number = state.next_number();
            let subscribe = pb::Subscribe {
                subscription: number,
                destination,
                selector,
                durable,
                credit: Some(credit),
                exclusive,
                no_local,
                priority: priority.into(),
            };
            state.inboxes.insert(number, Inbox::new(subscribe.clone()));
            let answer = state.ask(Kind::Subscribe(subscribe), OnLoss::Fail(Error::OutcomeUnknown), None);
            (Self { client: client.clone(), number, has_failed: false }, answer)
        };
        Confirm(answer).await.map(|()| consumer)
    }

    /// Waits for the next message, through reconnects. Cancel-safe.
    pub async fn recv(&mut self) -> Result<Delivery, Error> {
        std::future::poll_fn(|context| self.poll_recv(context)).await
    }

    fn poll_recv(&self, context: &Context) -> Poll<Result<Delivery, Error>> {
        let mut state = self.client.state();
        let connection = state.connection();
        let delivery = ready!(state.inboxes.get_mut(&self.number).ok_or(Error::Closed)?.poll(context))?;
        drop(state);
        let (subscription, tag, fingerprint) = (self.number, delivery.tag, Fingerprint::of(&delivery));
        Poll::Ready(Ok(Delivery {
            message: Message::from_wire(delivery.message.unwrap_or_default()),
            redeliveries: delivery.redeliveries,
            client: self.client.clone(),
            receipt: Receipt { connection, subscription, tag, fingerprint },
        }))
    }

    /// Replaces [`Subscription::credit`]. With 0, the broker sends no more.
    pub fn set_credit(&self, credit: u32) {
        let mut state = self.client.state();
        if let Some(inbox) = state.inboxes.get_mut(&self.number) {
            inbox.subscribe.credit = Some(credit);
            state.tell(Kind::Credit(pb::Credit { subscription: self.number, credit }));
        }
    }

    /// Returns what is unsettled. `Ok` means that the settlements made since the last reconnect are durable.
    pub async fn close(self) -> Result<(), Error> {
        let answer = {
            let mut state = self.client.state();
            let inbox = state.inboxes.remove(&self.number).ok_or(Error::Closed)?;
            state.ask(cancel(&inbox), OnLoss::Fail(Error::OutcomeUnknown), None)
        };
        Confirm(answer).await
    }
}

pub(crate) fn cancel(inbox: &Inbox) -> Kind {
    Kind::Cancel(pb::Cancel { subscription: inbox.subscribe.subscription, seen_tag: Some(inbox.seen_tag) })
}

impl Drop for Consumer {
    fn drop(&mut self) {
        let mut state = self.client.state();
        if let Some(inbox) = state.inboxes.remove(&self.number) {
            state.tell(cancel(&inbox));
        }
    }
}

impl Stream for Consumer {
    type Item = Result<Delivery, Error>;

    fn poll_next(mut self: Pin<&mut Self>, context: &mut Context) -> Poll<Option<Self::Item>> {
        if self.has_failed {
            return Poll::Ready(None);
        }
        let next = ready!(self.poll_recv(context));
        self.has_failed = next.is_err();
        Poll::Ready(Some(next))
    }
}

/// A received message. It takes up one of its consumer's credits until it is settled, or the consumer ends.
#[derive(Debug)]
#[must_use = "a delivery must be acked, nacked or rejected"]
pub struct Delivery {
    pub message: Message,
    /// How often it may have reached an application before.
    pub redeliveries: u32,
    pub(crate) client: Client,
    pub(crate) receipt: Receipt,
}

/// What it takes to settle a delivery.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Receipt {
    connection: Option<Generation>,
    subscription: u64,
    tag: u64,
    fingerprint: Fingerprint,
}

impl Receipt {
    /// Whether the broker still counts the message as this consumer's.
    pub fn is_held(&self, state: &State) -> bool {
        self.connection.is_some()
            && self.connection == state.connection()
            && state.inboxes.contains_key(&self.subscription)
    }

    pub fn settle(&self, outcome: Outcome) -> pb::Settle {
        let Self { subscription, tag, .. } = *self;
        pb::Settle { subscription, tag, outcome: outcome.into(), ..Default::default() }
    }

    /// From now on a repeat of the message is acked and not shown. `None` if there is nothing to ack yet.
    fn ack(&self, state: &mut State) -> Option<Kind> {
        let is_held = self.is_held(state);
        let inbox = state.inboxes.get_mut(&self.subscription)?;
        inbox.remember_ack(self.fingerprint);
        (is_held || inbox.withdraw(self.tag, self.fingerprint))
            .then(|| Kind::Settle(self.settle(Outcome::Ack)))
    }
}

impl Delivery {
    /// Consumes the message, without waiting for the broker.
    pub fn ack(self) {
        let mut state = self.client.state();
        if let Some(ack) = self.receipt.ack(&mut state) {
            state.tell(ack);
        }
    }

    /// Consumes the message, and returns once that is durable. After [`Error::OutcomeUnknown`] another consumer may
    /// get the message.
    pub async fn ack_confirmed(self) -> Result<(), Error> {
        self.confirmed(Receipt::ack).await
    }

    /// Has the message delivered again, as a failed delivery: the policy's delay and `max_deliveries` apply.
    pub fn nack(self) {
        let state = self.client.state();
        if self.receipt.is_held(&state) {
            state.tell(Kind::Settle(self.receipt.settle(Outcome::Nack)));
        }
    }

    /// Moves the message to the dead-letter queue, and returns once that is durable. After
    /// [`Error::OutcomeUnknown`] it may be delivered again.
    pub async fn reject(self, cause: impl Into<String>) -> Result<(), Error> {
        let reject = pb::Settle { cause: cause.into(), ..self.receipt.settle(Outcome::Reject) };
        self.confirmed(|receipt, state| receipt.is_held(state).then_some(Kind::Settle(reject))).await
    }

    async fn confirmed(
        &self,
        settle: impl FnOnce(&Receipt, &mut State) -> Option<Kind>,
    ) -> Result<(), Error> {
        let answer = {
            let mut state = self.client.state();
            let settle = settle(&self.receipt, &mut state).ok_or(Error::OutcomeUnknown)?;
            state.ask(settle, OnLoss::Fail(Error::OutcomeUnknown), None)
        };
        Confirm(answer).await
    }
}
