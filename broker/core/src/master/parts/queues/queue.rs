//! The one kind of queue. A named queue, a temporary one and a subscription differ only in their way in.

use ferrymq_proto::record as pb;

use super::contents::{Amount, Contents};
use super::cursor::Cursor;
use super::declaration::Declaration;
use super::filter::Filter;
use super::marks::Lookahead;
use super::tally::Tally;
use crate::admin::QueueName;
use crate::command::ConnectionId;
use crate::session::{SESSION, SHARE};
use crate::settings::{Policy, Settings, WhenFull};
use crate::topology::QueueOptions;
use crate::{Destination, Timestamp};

pub enum Kind {
    /// It was made by being used.
    Plain,
    /// A client has declared it with options.
    Declared(Box<Declaration>),
    Subscription(Box<Filter>),
}

/// Only [`Queues`](super::Queues) can change one.
pub struct Queue {
    /// For a subscription, its topic.
    pub destination: Destination,
    pub kind: Kind,
    /// Whether it exists in durable state.
    pub durable: bool,
    pub policy: Policy,
    pub contents: Contents,
    pub tally: Tally,
    pub last_used: Timestamp,
    /// By an operator. It gives nothing to consumers or bridges.
    pub paused: bool,
    pub(super) lookahead: Lookahead,
    /// Stays at the first ready message: the one to drop when the queue is too long.
    pub(super) sweeper: Cursor,
    pub(super) expiry_timer: Option<Timestamp>,
    pub(super) awake: bool,
    /// How many large sets of held messages are on their way back to it.
    pub(super) returns: u32,
}

impl Queue {
    pub(super) fn new(destination: Destination, kind: Kind, durable: bool, now: Timestamp) -> Self {
        Self {
            destination,
            kind,
            durable,
            policy: Policy::default(),
            contents: Contents::default(),
            tally: Tally::default(),
            last_used: now,
            paused: false,
            lookahead: Lookahead::default(),
            sweeper: Cursor::default(),
            expiry_timer: None,
            awake: false,
            returns: 0,
        }
    }

    /// A subscription follows the policy of its first topic.
    pub(super) fn apply_policy(&mut self, settings: &Settings) {
        let governing = self.filter().and_then(|filter| filter.topics.first());
        self.policy = settings.policy_for(governing.unwrap_or(&self.destination));
        if let Kind::Declared(declaration) = &mut self.kind {
            self.policy.max_deliveries = declaration.options.deliveries_within(self.policy.max_deliveries);
            declaration.drops_dead_letters = !settings.names_dead_letter_queue(&self.destination);
        }
    }

    /// Set on subscriptions.
    pub fn filter(&self) -> Option<&Filter> {
        if let Kind::Subscription(filter) = &self.kind { Some(filter) } else { None }
    }

    /// What defines it, if it is a durable subscription.
    pub fn definition(&self) -> Option<&pb::DurableSubscription> {
        self.filter()?.definition.as_ref()
    }

    /// Set if it is the queue of a shared MQTT filter.
    pub fn share_name(&self) -> Option<&str> {
        self.definition().filter(|own| own.client_id == SHARE && own.name != SESSION).map(|own| &*own.name)
    }

    pub fn declaration(&self) -> Option<&Declaration> {
        if let Kind::Declared(declaration) = &self.kind { Some(declaration) } else { None }
    }

    pub fn options(&self) -> Option<&QueueOptions> {
        self.declaration().map(|declaration| &declaration.options)
    }

    pub fn name(&self) -> QueueName {
        match self.definition() {
            Some(own) => QueueName::Subscription { client_id: own.client_id.clone(), name: own.name.clone() },
            None => QueueName::Queue(self.destination.clone()),
        }
    }

    /// The name that its messages are delivered under. Those of a subscription keep their own topics.
    pub fn own_name(&self) -> Option<&Destination> {
        self.filter().is_none().then_some(&self.destination)
    }

    /// Whether this is a subscription that ends with its consumer.
    pub fn is_fleeting_subscription(&self) -> bool {
        self.filter().is_some() && !self.durable
    }

    /// Whether it is another connection's exclusive queue.
    pub fn is_closed_to(&self, connection: ConnectionId) -> bool {
        self.declaration().and_then(|declaration| declaration.owner).is_some_and(|owner| owner != connection)
    }

    /// By its policy.
    pub fn limit(&self) -> (Amount, WhenFull) {
        let policy = &self.policy;
        if self.is_fleeting_subscription() {
            let limit =
                Amount { messages: policy.subscriber_max_messages, bytes: policy.subscriber_max_bytes };
            (limit, policy.slow_subscriber)
        } else {
            (Amount { messages: policy.max_messages, bytes: policy.max_bytes }, policy.when_full)
        }
    }

    pub fn declared_limit(&self) -> Amount {
        self.options().map_or(Amount::UNLIMITED, QueueOptions::length_limit)
    }

    /// Whether a send fails when it is full, by its policy or by its declaration.
    pub fn refuses_when_full(&self) -> bool {
        self.limit().1 == WhenFull::Refuse || self.declaration().is_some_and(Declaration::rejects_publishes)
    }

    /// Whether dispatch has yet to look at it, or has stopped at a mark that is not durable yet.
    pub fn awaits_dispatch(&self) -> bool {
        self.awake || self.lookahead.is_awaited() || self.is_taking_back()
    }

    pub fn is_taking_back(&self) -> bool {
        self.returns > 0
    }

    /// Whether its oldest messages give way when the broker is short of room.
    pub fn may_shed(&self) -> bool {
        self.is_fleeting_subscription() && self.policy.slow_subscriber == WhenFull::DropOldest
    }
}
