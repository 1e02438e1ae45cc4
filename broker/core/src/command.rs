//! What a connection can ask of the broker, and what it is told. Every gateway translates to and from these.
//!
//! Commands of one connection take effect in order, except that a send may be held (by a full queue, or while
//! it is logged in pieces) and then holds what follows it in its [`LaneId`]: sends, the commit or prepare of a
//! transaction that has sent there, and [`Command::Close`]. Those hold what follows them in turn. Replies wait until
//! what they relied on is durable, so they may come in another order.

use std::time::Duration;

use bytes::Bytes;

use crate::bridge::{BridgeCommand, Signal, Transfer};
pub use crate::id::{ConnectionId, ConsumerId, LaneId, ProducerId, RequestId};
use crate::message::{Envelope, Locator, Message};
use crate::session::{SessionCommand, SessionEvent, SessionReply, Ticket};
use crate::topology::{QueueSummary, TopologyCommand};
use crate::{Destination, Refusal, Sequence};

/// What comes with each command, and goes back with its [`Effect::Finished`].
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Request {
    /// `None` asks for no reply unless the command is refused.
    pub id: Option<RequestId>,
    /// The runtime's measure of what the command costs until it is finished.
    pub weight: u32,
}

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Xid {
    pub format: i32,
    pub global: Bytes,
    pub branch: Bytes,
}

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub enum TransactionId {
    /// Unique within its connection.
    Local(u64),
    Xa(Xid),
}

#[derive(Clone, Debug)]
pub enum Command {
    /// Must come first. Evicts an older connection with the same [`Client::id`]. Repeating it changes nothing.
    Open(Client),
    /// Ends the connection in order: waits for its held sends, drops what it owns, and replies once its
    /// settlements are durable. Merely dropping a connection counts as a crash.
    Close {
        seen: Seen,
    },
    /// Announces a producer, for advisories, and creates its destination. Sending needs no producer.
    AddProducer {
        producer: ProducerId,
        name: String,
        destination: Option<Destination>,
    },
    RemoveProducer(ProducerId),
    /// The reply is the confirm.
    Send {
        lane: LaneId,
        transaction: Option<TransactionId>,
        message: Box<Envelope>,
    },
    /// Nothing is delivered before the reply. Repeating it changes nothing.
    AddConsumer {
        consumer: ConsumerId,
        subscription: Box<Subscription>,
    },
    /// Adds a consumer to the one queue of that literal name, which must exist, and replies [`Reply::Queue`].
    /// With [`Subscription::exclusive`] it must be, and stay, the only one. It may be [`Event::Cancelled`].
    Consume {
        consumer: ConsumerId,
        lane: LaneId,
        subscription: Box<Subscription>,
    },
    /// Takes one message for a consumer that is new or retired, and that does not count as the queue's. After
    /// [`Reply::Queue`] comes the delivery or [`Event::Nothing`]. Retire the consumer then.
    Get {
        consumer: ConsumerId,
        queue: String,
    },
    /// Ends the consumer's deliveries, but leaves it what it holds until that is settled or it is removed.
    RetireConsumer(ConsumerId),
    /// Limits what the consumers that came by [`Command::Consume`] on this lane hold together; 0 for no limit.
    /// The reply waits until the connection's settlements are durable.
    LimitLane {
        lane: LaneId,
        prefetch: u32,
    },
    /// Returns what the consumer has not settled.
    RemoveConsumer {
        consumer: ConsumerId,
        seen: Seen,
    },
    SetPrefetch {
        consumer: ConsumerId,
        prefetch: u32,
    },
    /// Grants one message to a consumer with a prefetch of 0, replacing its earlier grant. If none has come
    /// after `wait`, the answer is [`Event::Nothing`]; `None` waits for ever.
    Pull {
        consumer: ConsumerId,
        wait: Option<Duration>,
    },
    /// A span that does not match what the consumer holds settles nothing and dooms the transaction, if there
    /// is one. That is no error: it is how an acknowledgement from before a reconnect looks. Without a transaction,
    /// the messages that a counted range may have meant are delivered again. A client that has reconnected, and
    /// rejects or keeps repeating the span of a transaction that failed so, is evicted to make it empty its buffers.
    Settle {
        consumer: ConsumerId,
        span: Span,
        outcome: Outcome,
    },
    /// Repeating it joins or resumes the transaction. An XA branch that was lost with a connection or a master starts
    /// doomed, unless it had one `Begin` and no acknowledgement, and that same client begins it again.
    Begin(TransactionId),
    /// The connection has done its work in the branch, for now. The reply waits until a later master would know
    /// whether the branch can be replayed. `command` is the client's number for this command, the same in a replay.
    End {
        xid: Xid,
        command: u64,
    },
    /// Makes the transaction fail when it ends, because the gateway had to refuse one of its commands.
    Doom {
        transaction: TransactionId,
        reason: String,
    },
    /// Replies [`Reply::Prepared`].
    Prepare(Xid),
    /// `one_phase` is true for every local transaction.
    Commit {
        transaction: TransactionId,
        one_phase: bool,
    },
    /// Undoes sends, held ones too, and settlements. Messages stay with their consumer if it is still there.
    Rollback(TransactionId),
    /// Replies [`Reply::InDoubt`].
    Recover,
    /// A temporary destination belongs to the connection that creates it.
    CreateDestination(Destination),
    DeleteDestination(Destination),
    /// Replies [`Reply::Subscription`], for this connection's durable subscription of that name.
    FindSubscription {
        name: String,
    },
    /// Deletes this connection's durable subscription of that name, with its backlog.
    Unsubscribe {
        name: String,
    },
    Topology(Box<TopologyCommand>),
    Bridge(BridgeCommand),
    Session(SessionCommand),
}

#[derive(Clone, Debug, Default)]
pub struct Client {
    /// The client's own name for the connection, the same after a reconnect.
    pub id: String,
    /// Names durable subscriptions; only one connection at a time may use it.
    pub client_id: Option<String>,
    pub user: Option<String>,
    pub address: String,
    /// For operators to see.
    pub protocol: &'static str,
    /// The client reconnects by itself, so its temporary destinations outlast a lost socket for a while.
    pub reconnects: bool,
    /// This is such a reconnect, so commands may be replays.
    pub resumed: bool,
    /// Set by the runtime, whatever a gateway puts here.
    pub login: Login,
}

impl Client {
    pub(crate) fn checked_user(&self) -> Option<&str> {
        self.user.as_deref().filter(|_| self.login == Login::Checked)
    }
}

/// What a connection's [`Client::user`] is worth.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Login {
    /// The broker had no users to check it against.
    #[default]
    Unchecked,
    Checked,
    /// The connection is the node's own, and no permission applies to it.
    Trusted,
}

#[derive(Clone, Debug, Default)]
pub struct Subscription {
    /// The client's name for the consumer, for advisories.
    pub name: String,
    pub destination: Destination,
    pub selector: Option<String>,
    /// The name of a durable subscription to a topic.
    pub durable: Option<String>,
    /// How many messages the consumer may hold that are neither settled nor [`Outcome::Seen`].
    pub prefetch: u32,
    pub priority: i8,
    pub exclusive: bool,
    pub no_local: bool,
    /// Shows what the queue holds now, then [`Event::Nothing`]. Settling removes nothing.
    pub browser: bool,
}

/// Which of a departing consumer's unsettled messages may have reached the application.
///
/// All of those are flagged as redelivered. Only some are *blamed*: their delivery counts as failed, so that they
/// rest before the next and can be dead-lettered. What the client has reported before, by [`Outcome::Seen`] or by
/// an acknowledgement that was rolled back, is blamed in every case but [`Self::Interrupted`].
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Seen {
    None,
    /// Those delivered up to this one, which may be another consumer's. They are blamed.
    Through(Sequence),
    /// Any of them. The oldest is blamed, as the one that the application was most likely working on.
    Unknown,
    /// Like [`Self::Unknown`], but none that was delivered after this one.
    AtMost(Sequence),
    /// Any of them, but the client has left in order and reports its failures itself.
    Unlikely,
    /// Any of them, and it is not the client that has failed. None is blamed.
    Interrupted,
}

/// Some of a consumer's unsettled messages, in the order they were delivered to it.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Span {
    One(Sequence),
    /// With no `first`, from the oldest. It takes none of the messages that an unfinished transaction has
    /// acknowledged, but they may be its ends. With a `count` it matches only if it covers exactly that many, those
    /// included, and those come before all the others, of which there is at least one.
    Range {
        first: Option<Sequence>,
        last: Sequence,
        count: Option<u32>,
    },
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Outcome {
    /// The application holds everything up to the span's end. Frees the window and settles nothing.
    Seen,
    /// Consumed: now, or when the transaction commits.
    Consumed(Option<TransactionId>),
    /// Not consumed. It returns to its place, as a failed delivery.
    Released,
    /// The application may have had it. It returns to its place, flagged, but not as a failed delivery.
    Returned,
    /// The application has not had it. It returns to its place, as if it had not been delivered.
    Untouched,
    /// Like [`Self::Untouched`], but it is not delivered again before this time has passed.
    Postponed(Duration),
    /// The client's clock says that it has expired.
    Expired,
    /// To be dead-lettered.
    Rejected(Rejection),
    /// The same, except that a declared queue with nowhere to put it drops it.
    Discarded,
}

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Rejection {
    pub cause: String,
    /// How often the client says it delivered the message, its own retries included.
    pub deliveries: Option<u32>,
    /// The client withheld it as a repeat after a reconnect. Such dead letters are counted apart.
    pub repeat: bool,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Reply {
    Done,
    /// With `read_only` the branch did no work and is finished.
    Prepared {
        read_only: bool,
    },
    Subscription {
        topic: Destination,
        selector: Option<String>,
        no_local: bool,
    },
    InDoubt(Vec<Xid>),
    Queue(QueueSummary),
    Session(Box<SessionReply>),
}

/// What a connection is told, in order. The core names messages by locator; the runtime reads them.
#[derive(Clone, Debug, PartialEq)]
pub enum Event<M> {
    /// `request` is `None` only for the refusal of a command that asked for no reply.
    Reply {
        request: Option<RequestId>,
        result: Result<Reply, Refusal>,
    },
    Delivery(Delivery<M>),
    /// A pull has timed out, or a browser has seen everything.
    Nothing(ConsumerId),
    /// Policy allows the consumer a smaller prefetch than it asked for. Repeated while its window stays full, since
    /// a client that acknowledges in batches may need prompting; it may also [`Command::Pull`] beyond the cap.
    PrefetchCapped {
        consumer: ConsumerId,
        prefetch: u32,
    },
    /// The queue of a consumer that came by [`Command::Consume`] has been deleted, and the consumer retired.
    Cancelled(ConsumerId),
    /// A send to an exchange has met a limit, and waits until there is room.
    Held {
        request: RequestId,
        reason: &'static str,
    },
    /// The broker has dropped the connection, for this reason. Close the socket.
    Evicted(String),
    /// Only for a [bridge](crate::bridge).
    Signal(Box<Signal>),
    /// Only for a [session](crate::session).
    Session(SessionEvent),
}

#[derive(Clone, Debug, PartialEq)]
pub struct Delivery<M> {
    pub consumer: ConsumerId,
    /// Names this copy in a [`Span`]. Positive, below 2^60, and the same after a reconnect or a failover.
    pub sequence: Sequence,
    pub message: M,
    /// The queue that the copy sits in; `None` for a subscription to a topic.
    pub queue: Option<Destination>,
    /// How often it may have reached an application before.
    pub redeliveries: u32,
    /// How many of those deliveries it is blamed for. See [`Seen`].
    pub failures: u32,
    /// The consumer has just become the owner of the message's group.
    pub starts_group: bool,
    /// Only for a [bridge](crate::bridge).
    pub transfer: Option<Box<Transfer>>,
    /// Only for a [session](crate::session).
    pub ticket: Option<Ticket>,
}

impl<M> Event<M> {
    /// The same event with another kind of message, if `read` gives one.
    pub fn read_with<N>(self, read: impl FnOnce(Delivery<M>) -> Option<Delivery<N>>) -> Option<Event<N>> {
        Some(match self {
            Self::Delivery(delivery) => Event::Delivery(read(delivery)?),
            Self::Reply { request, result } => Event::Reply { request, result },
            Self::Nothing(consumer) => Event::Nothing(consumer),
            Self::PrefetchCapped { consumer, prefetch } => Event::PrefetchCapped { consumer, prefetch },
            Self::Cancelled(consumer) => Event::Cancelled(consumer),
            Self::Held { request, reason } => Event::Held { request, reason },
            Self::Evicted(reason) => Event::Evicted(reason),
            Self::Signal(signal) => Event::Signal(signal),
            Self::Session(event) => Event::Session(event),
        })
    }
}

impl Delivery<Locator> {
    /// Takes the message that the locator leads to.
    pub fn with(self, mut message: Message) -> Delivery<Message> {
        let Self {
            consumer, sequence, queue, redeliveries, failures, starts_group, transfer, ticket, ..
        } = self;
        if let Some(queue) = &queue {
            message.head.arrive_at(queue.clone());
        }
        Delivery {
            consumer,
            sequence,
            message,
            queue,
            redeliveries,
            failures,
            starts_group,
            transfer,
            ticket,
        }
    }
}
