//! A connection's subscriptions, and the deliveries that an ACK or NACK may name.
//!
//! With `ack:auto` a message is acknowledged once its frame has been written, and not before.

use std::collections::{BTreeMap, HashMap, VecDeque};
use std::mem::take;

use ferrymq_core::command::{Command, ConsumerId, Outcome, Seen, Span};
use ferrymq_core::message::MessageId;
use ferrymq_core::{Destination, Sequence};

#[derive(Clone, Copy, PartialEq)]
pub(super) enum AckMode {
    Auto,
    Cumulative,
    Individual,
}

pub(super) struct Subscription {
    pub id: Option<String>,
    pub destination: Destination,
    pub wants_transformation: bool,
    mode: AckMode,
    /// In the order of delivery. Empty with [`AckMode::Auto`].
    unacknowledged: VecDeque<Unacknowledged>,
}

impl Subscription {
    pub fn new(
        id: Option<&str>,
        destination: Destination,
        mode: AckMode,
        wants_transformation: bool,
    ) -> Self {
        Self {
            id: id.map(str::to_owned),
            destination,
            wants_transformation,
            mode,
            unacknowledged: VecDeque::new(),
        }
    }
}

pub(super) struct Unacknowledged {
    consumer: ConsumerId,
    sequence: Sequence,
    message_id: String,
    /// Counts the connection's deliveries.
    serial: u64,
}

#[derive(Default)]
pub(super) struct Subscriptions {
    all: BTreeMap<ConsumerId, Subscription>,
    by_id: HashMap<String, ConsumerId>,
    deliveries: u64,
    /// For `ack:auto`: each one's last delivery that is not written yet, and its last that is written but not settled.
    unwritten: BTreeMap<ConsumerId, Sequence>,
    written: BTreeMap<ConsumerId, Sequence>,
    is_cut_off: bool,
}

fn through(last: Sequence) -> Span {
    Span::Range { first: None, last, count: None }
}

impl Subscriptions {
    pub fn add(&mut self, consumer: ConsumerId, subscription: Subscription) {
        self.by_id.extend(subscription.id.clone().map(|id| (id, consumer)));
        self.all.insert(consumer, subscription);
    }

    /// Returns what the application may have seen of the messages that go back.
    pub fn remove(&mut self, consumer: ConsumerId) -> Seen {
        let Some(subscription) = self.all.remove(&consumer) else { return Seen::None };
        subscription.id.and_then(|id| self.by_id.remove(&id));
        let is_in_doubt = self.unwritten.remove(&consumer).is_some() || subscription.mode != AckMode::Auto;
        if is_in_doubt { Seen::Unknown } else { Seen::None }
    }

    pub fn all(&self) -> Vec<ConsumerId> {
        self.all.keys().copied().collect()
    }

    pub fn get(&self, consumer: ConsumerId) -> Option<&Subscription> {
        self.all.get(&consumer)
    }

    pub fn with_id(&self, id: &str) -> Option<ConsumerId> {
        self.by_id.get(id).copied()
    }

    pub fn to(&self, destination: &Destination) -> Option<ConsumerId> {
        self.all.iter().find(|(_, it)| it.destination == *destination).map(|(consumer, _)| *consumer)
    }

    /// Notes a delivery, and gives its `ack` header. That names the copy, so one from before a reconnect can match
    /// no other message.
    pub fn deliver(
        &mut self,
        consumer: ConsumerId,
        sequence: Sequence,
        id: &MessageId,
    ) -> Option<(&Subscription, Option<String>)> {
        let subscription = self.all.get_mut(&consumer)?;
        if subscription.mode == AckMode::Auto {
            self.unwritten.insert(consumer, sequence);
            return Some((subscription, None));
        }
        self.deliveries += 1;
        let delivery =
            Unacknowledged { consumer, sequence, message_id: id.to_string(), serial: self.deliveries };
        subscription.unacknowledged.push_back(delivery);
        Some((subscription, Some(format!("{}-{}", consumer.0, sequence.0))))
    }

    /// Takes the delivery with this `ack` or `message-id`, and those before it if its mode and `may_cumulate` say so.
    pub fn acknowledge(
        &mut self,
        name: &str,
        subscription: Option<&str>,
        may_cumulate: bool,
    ) -> Option<(ConsumerId, Span, Vec<Unacknowledged>)> {
        let (consumer, index) = self.find_ack(name).or_else(|| self.find_message(name, subscription))?;
        let Subscription { mode, unacknowledged, .. } = self.all.get_mut(&consumer)?;
        let last = unacknowledged[index].sequence;
        let (first, span) = match mode {
            AckMode::Cumulative if may_cumulate => (0, through(last)),
            _ => (index, Span::One(last)),
        };
        Some((consumer, span, unacknowledged.drain(first..=index).collect()))
    }

    fn find_ack(&self, ack: &str) -> Option<(ConsumerId, usize)> {
        let (consumer, sequence) = ack.split_once('-')?;
        let (consumer, sequence) = (ConsumerId(consumer.parse().ok()?), Sequence(sequence.parse().ok()?));
        Some((
            consumer,
            self.all.get(&consumer)?.unacknowledged.iter().position(|it| it.sequence == sequence)?,
        ))
    }

    fn find_message(&self, message_id: &str, subscription: Option<&str>) -> Option<(ConsumerId, usize)> {
        let mut candidates = match subscription {
            Some(id) => self.with_id(id).map(|consumer| self.all.range(consumer..=consumer))?,
            None => self.all.range(..),
        };
        candidates.find_map(|(consumer, subscription)| {
            Some((*consumer, subscription.unacknowledged.iter().position(|it| it.message_id == message_id)?))
        })
    }

    /// Puts back what a transaction had acknowledged.
    pub fn restore(&mut self, deliveries: Vec<Unacknowledged>) {
        for delivery in deliveries.into_iter().rev() {
            if let Some(Subscription { unacknowledged, .. }) = self.all.get_mut(&delivery.consumer) {
                unacknowledged
                    .insert(unacknowledged.partition_point(|it| it.serial < delivery.serial), delivery);
            }
        }
    }

    /// Returns whether there are [`Self::settlements`].
    pub fn written(&mut self) -> bool {
        if !self.is_cut_off {
            self.written.append(&mut self.unwritten);
        }
        !self.written.is_empty()
    }

    pub fn presume_written(&mut self, consumer: ConsumerId) {
        if !self.is_cut_off {
            self.written.extend(self.unwritten.remove_entry(&consumer));
        }
    }

    pub fn stop_acknowledging(&mut self) {
        self.is_cut_off = true;
    }

    pub fn settlements(&mut self) -> impl Iterator<Item = Command> + use<> {
        take(&mut self.written).into_iter().map(|(consumer, last)| Command::Settle {
            consumer,
            span: through(last),
            outcome: Outcome::Consumed(None),
        })
    }
}
