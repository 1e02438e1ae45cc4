//! One client's frames as the core's commands, and the core's events as frames. No I/O.
//!
//! [`Session::receive`] and [`Session::close`] queue [`Step`]s, to be taken in order. [`Session::tell`] gives the frames
//! to write; say with [`Session::written`] when they have left. What a session remembers is bounded by the core, which
//! limits subscriptions, transactions and temporary destinations, and takes no commands while replies pile up.

mod inbound;
mod login;
mod subscriptions;

use std::collections::HashMap;
use std::fmt::Display;

use ferrymq_core::command::{Command, ConsumerId, Delivery, Event, Reply, RequestId, Seen};
use ferrymq_core::{Destination, Refusal};

pub use self::login::ConnectError;
pub(crate) use self::login::Terms;
use self::subscriptions::{Subscriptions, Unacknowledged};
use crate::codec::{Frame, Verb, Version};
use crate::destination::Names;
use crate::message::{Plain, now};

pub(crate) enum Step {
    Tell(Option<RequestId>, Command),
    /// Answer without the core.
    Answer(Frame),
}

/// What an event means for the client.
pub(crate) enum Told {
    Nothing,
    Frame(Frame),
    /// The session has closed. Nothing follows this frame.
    Last(Option<Frame>),
    Evicted(String),
}

pub(crate) struct Session {
    /// In the form of a Java client's connection id.
    pub id: String,
    version: Version,
    names: Names,
    subscriptions: Subscriptions,
    transactions: HashMap<String, Transaction>,
    /// Those that the core has yet to answer, with the receipt to give.
    requests: HashMap<RequestId, (Option<String>, Purpose)>,
    /// Numbers requests, subscriptions and transactions.
    last_number: u64,
    sent: u64,
    steps: Vec<Step>,
    is_closed: bool,
}

struct Transaction {
    number: u64,
    /// If it is undone, the client may acknowledge these again.
    acknowledged: Vec<Unacknowledged>,
}

/// What a refusal must undo.
enum Purpose {
    Plain,
    Create(Destination),
    Subscribe(ConsumerId),
    Begin(String, u64),
    Commit(Vec<Unacknowledged>),
    /// With the client's last frame.
    Close(Option<Frame>),
}

pub(crate) fn error(cause: impl Display, receipt: Option<impl ToString>) -> Frame {
    let text = cause.to_string();
    let frame = Frame::new(Verb::Error).with("message", &text).with_any("receipt-id", receipt);
    Frame {
        body: text.clone().into(),
        ..frame.with("content-type", "text/plain").with("content-length", text.len())
    }
}

fn receipt_frame(receipt: String) -> Frame {
    Frame::new(Verb::Receipt).with("receipt-id", receipt)
}

impl Session {
    pub fn new(version: Version) -> Self {
        let id = format!("ID:ferrymq-{:016x}-{}:1", fastrand::u64(..), now().0);
        Self {
            names: Names::new(id.clone()),
            id,
            version,
            subscriptions: Subscriptions::default(),
            transactions: HashMap::new(),
            requests: HashMap::new(),
            last_number: 0,
            sent: 0,
            steps: Vec::new(),
            is_closed: false,
        }
    }

    pub fn is_closed(&self) -> bool {
        self.is_closed
    }

    /// Among them are the acknowledgements that `ack:auto` owes for what has been written.
    pub fn take_steps(&mut self) -> Vec<Step> {
        self.acknowledge_written();
        std::mem::take(&mut self.steps)
    }

    /// Every frame so far has left. Returns whether that has made steps.
    pub fn written(&mut self) -> bool {
        self.subscriptions.written()
    }

    /// Nothing more can be written, so no further delivery counts as received.
    pub fn write_failed(&mut self) {
        self.subscriptions.stop_acknowledging();
    }

    /// Ends a session whose client has not said DISCONNECT. Its held sends are still stored.
    pub fn close(&mut self, last: Option<Frame>) {
        self.write_failed();
        self.leave(last);
    }

    fn leave(&mut self, last: Option<Frame>) {
        if !std::mem::replace(&mut self.is_closed, true) {
            for consumer in self.subscriptions.all() {
                let removal = self.remove(consumer);
                self.steps.push(Step::Tell(None, removal));
            }
            self.ask(None, Purpose::Close(last), Command::Close { seen: Seen::Unknown });
        }
    }

    /// What the subscription has been given will be written before any answer, so `ack:auto` settles it first.
    fn remove(&mut self, consumer: ConsumerId) -> Command {
        self.subscriptions.presume_written(consumer);
        self.acknowledge_written();
        Command::RemoveConsumer { consumer, seen: self.subscriptions.remove(consumer) }
    }

    fn acknowledge_written(&mut self) {
        self.steps.extend(self.subscriptions.settlements().map(|settle| Step::Tell(None, settle)));
    }

    fn next_number(&mut self) -> u64 {
        self.last_number += 1;
        self.last_number
    }

    fn ask(&mut self, receipt: Option<String>, purpose: Purpose, command: Command) {
        let needs_reply = receipt.is_some() || !matches!(purpose, Purpose::Plain);
        let request = needs_reply.then(|| RequestId(self.next_number()));
        self.requests.extend(request.map(|request| (request, (receipt, purpose))));
        self.steps.push(Step::Tell(request, command));
    }

    /// Events for a subscription that has ended are dropped: the core takes its messages back.
    pub fn tell(&mut self, event: Event<Plain>) -> Told {
        let frame = match event {
            Event::Delivery(delivery) => self.deliver(delivery),
            Event::Reply { request, result } => return self.reply(request, result),
            Event::Nothing(browser) => self.subscriptions.get(browser).map(|subscription| {
                Frame::new(Verb::Message)
                    .with_any("subscription", subscription.id.as_ref())
                    .with("browser", "end")
                    .with("destination", self.names.write(&subscription.destination))
                    .with("message-id", 0)
            }),
            Event::Evicted(reason) => return Told::Evicted(reason),
            _ => None,
        };
        frame.map_or(Told::Nothing, Told::Frame)
    }

    fn deliver(&mut self, delivery: Delivery<Plain>) -> Option<Frame> {
        let Delivery { consumer, sequence, message, redeliveries, .. } = delivery;
        let (subscription, ack) = self.subscriptions.deliver(consumer, sequence, &message.head.id)?;
        let frame = message
            .into_frame(&self.names, subscription.wants_transformation)
            .with_any("subscription", subscription.id.as_ref())
            .with_any("ack", ack.filter(|_| self.version == Version::V1_2))
            .with_any("redelivered", (redeliveries > 0).then_some(true));
        Some(frame)
    }

    fn reply(&mut self, request: Option<RequestId>, result: Result<Reply, Refusal>) -> Told {
        let (receipt, purpose) =
            request.and_then(|id| self.requests.remove(&id)).unwrap_or((None, Purpose::Plain));
        let Err(refusal) = result else {
            return match purpose {
                Purpose::Close(last) => Told::Last(last),
                _ => receipt.map_or(Told::Nothing, |receipt| Told::Frame(receipt_frame(receipt))),
            };
        };
        match purpose {
            Purpose::Plain => {}
            Purpose::Create(destination) => self.names.forget(&destination),
            Purpose::Subscribe(consumer) => drop(self.subscriptions.remove(consumer)),
            Purpose::Begin(name, number) => {
                if self.transactions.get(&name).is_some_and(|open| open.number == number) {
                    self.transactions.remove(&name);
                }
            }
            Purpose::Commit(acknowledged) => self.subscriptions.restore(acknowledged),
            Purpose::Close(_) => return Told::Last(Some(error(refusal, receipt))),
        }
        Told::Frame(error(refusal, receipt))
    }
}
