//! Consumers, gets, prefetch and direct replies.
//!
//! A message stays with its channel until it is settled, so a cancelled consumer lives on in the core, retired, for
//! as long as it holds any. A channel's gets share one consumer, which is retired between them.

use std::collections::{BTreeMap, HashMap};
use std::time::Duration;

use amq_protocol::protocol::AMQPClass;
use amq_protocol::protocol::basic::{self, AMQPMethod as Basic};
use amq_protocol::types::ShortString;
use ferrymq_core::command::{Command, ConsumerId, Delivery, LaneId, Outcome, Seen, Span, Subscription};
use ferrymq_core::message::Message;
use ferrymq_core::topology::{QueueOptions, QueueSummary, TopologyCommand};
use ferrymq_core::{Destination, Sequence};

use super::channel::{Awaited, Channel, Step};
use super::settle::Unacked;
use super::shared::Shared;
use super::topology::count;
use crate::arguments::consumer_options;
use crate::exception::{Code, Exception};
use crate::message::{Outgoing, to_wire_message};
use crate::random_name;

pub(super) const DIRECT_REPLY_TO: &str = "amq.rabbitmq.reply-to";
/// How far the core may run ahead of the socket for a consumer that has no prefetch limit.
const WINDOW: u32 = 1000;

#[derive(Default)]
pub(super) struct Consumers {
    all: BTreeMap<ConsumerId, Consumer>,
    /// Those that have not been cancelled.
    by_tag: HashMap<ShortString, ConsumerId>,
    getter: Option<ConsumerId>,
    /// What the queue of the current get holds beside its message.
    remaining: u64,
    /// The consumer of direct replies, and its queue.
    replies: Option<(ConsumerId, String)>,
    /// For consumers to come; 0 for no limit.
    prefetch: u16,
    is_limited: bool,
    /// Those without a limit that have had deliveries written since the last flush.
    unreported: Vec<ConsumerId>,
}

#[derive(Default)]
struct Consumer {
    tag: ShortString,
    no_ack: bool,
    /// Its window moves on as messages are written, not as they are acknowledged.
    is_unlimited: bool,
    is_retired: bool,
    counts_deliveries: bool,
    timeout: Option<Duration>,
    /// How many messages the core lets it hold.
    prefetch: u32,
    deliveries: u64,
    last_written: Option<Sequence>,
    unsettled: usize,
}

impl Consumer {
    /// A new prefetch, if the present one no longer lets the core run about [`WINDOW`] ahead of what is written.
    /// Reporting the written as [`Outcome::Seen`] would do that too, but would blame them all for a crash.
    fn move_window(&mut self) -> Option<u32> {
        let written = u32::try_from(self.unsettled).unwrap_or(u32::MAX);
        if (WINDOW / 2..=2 * WINDOW).contains(&self.prefetch.saturating_sub(written)) {
            return None;
        }
        self.prefetch = written.saturating_add(WINDOW);
        Some(self.prefetch)
    }
}

impl Consumers {
    pub fn reply_queue(&self) -> Option<&str> {
        self.replies.as_ref().map(|(_, queue)| queue.as_str())
    }

    pub fn is_retired(&self, id: ConsumerId) -> bool {
        self.all.get(&id).is_some_and(|consumer| consumer.is_retired)
    }

    fn add(&mut self, shared: &mut Shared, channel: u16, consumer: Consumer) -> ConsumerId {
        let id = ConsumerId(shared.new_id());
        shared.consumers.insert(id, channel);
        self.all.insert(id, consumer);
        id
    }

    pub fn flush(&mut self, shared: &mut Shared) {
        self.unreported.sort_unstable();
        self.unreported.dedup();
        for consumer in self.unreported.drain(..) {
            match self.all.get_mut(&consumer) {
                Some(&mut Consumer { no_ack: true, last_written: Some(last), .. }) => {
                    let span = Span::Range { first: None, last, count: None };
                    shared.tell(Command::Settle { consumer, span, outcome: Outcome::Consumed(None) });
                }
                Some(unlimited) => {
                    if let Some(prefetch) = unlimited.move_window() {
                        shared.tell(Command::SetPrefetch { consumer, prefetch });
                    }
                }
                None => {}
            }
        }
    }

    pub fn settled(&mut self, shared: &mut Shared, id: ConsumerId, count: usize) {
        let Some(consumer) = self.all.get_mut(&id) else { return };
        consumer.unsettled -= count;
        if consumer.is_retired && consumer.unsettled == 0 {
            self.remove(shared, id, false);
        }
    }

    /// With `is_blamed`, the delivery of its oldest unsettled message has failed.
    fn remove(&mut self, shared: &mut Shared, id: ConsumerId, is_blamed: bool) {
        let Some(consumer) = self.all.remove(&id) else { return };
        shared.consumers.remove(&id);
        let seen = match consumer.last_written.filter(|_| consumer.unsettled > 0) {
            None => Seen::None,
            Some(last) if is_blamed => Seen::AtMost(last),
            Some(_) => Seen::Unlikely,
        };
        shared.tell(Command::RemoveConsumer { consumer: id, seen });
    }

    /// Gives back all that they hold. Only the oldest message of the `blamed` one counts as a failed delivery.
    pub fn release(&mut self, shared: &mut Shared, lane: LaneId, blamed: Option<ConsumerId>) {
        // Retired first, or one would be handed what another gives back.
        let ids: Vec<_> = self.all.keys().copied().collect();
        self.by_tag
            .values()
            .filter(|_| ids.len() > 1)
            .for_each(|&id| shared.tell(Command::RetireConsumer(id)));
        for id in ids {
            self.remove(shared, id, blamed == Some(id));
        }
        if std::mem::take(self).is_limited {
            shared.tell(Command::LimitLane { lane, prefetch: 0 });
        }
    }
}

impl Channel {
    pub fn qos(&mut self, shared: &mut Shared, qos: &basic::Qos) -> Result<Step, Exception> {
        if qos.global || shared.terms.shares_prefetch {
            self.consumers.is_limited = qos.prefetch_count != 0;
            shared.tell(Command::LimitLane { lane: self.lane, prefetch: qos.prefetch_count.into() });
        } else {
            self.consumers.prefetch = qos.prefetch_count;
        }
        self.answer(shared, AMQPClass::Basic(Basic::QosOk(basic::QosOk {})))
    }

    pub fn consume(&mut self, shared: &mut Shared, consume: &basic::Consume) -> Result<Step, Exception> {
        let &basic::Consume { no_ack, exclusive, nowait, .. } = consume;
        let mut queue = self.queue_name(&consume.queue)?;
        let (priority, timeout) = consumer_options(&queue, &consume.arguments)?;
        let tag = match consume.consumer_tag.as_str() {
            "" => format!("amq.ctag-{}", random_name()).into(),
            _ => consume.consumer_tag.clone(),
        };
        let consumers = &mut self.consumers;
        if consumers.by_tag.contains_key(&tag) {
            return Err(Code::NotAllowed.because(format!("attempt to reuse consumer tag '{tag}'")));
        }
        let takes_replies = queue == DIRECT_REPLY_TO;
        if takes_replies {
            if consumers.replies.is_some() || !no_ack {
                let text =
                    if no_ack { "reply consumer already set" } else { "reply consumer cannot acknowledge" };
                return Err(Code::PreconditionFailed.because(text));
            }
            queue = format!("{DIRECT_REPLY_TO}.{}", random_name());
            let options =
                Some(QueueOptions { exclusive: true, auto_delete: true, ..QueueOptions::default() });
            shared.tell(Command::Topology(Box::new(TopologyCommand::DeclareQueue {
                name: queue.clone(),
                options,
            })));
        }
        let is_unlimited = no_ack || consumers.prefetch == 0;
        let prefetch = if is_unlimited { WINDOW } else { consumers.prefetch.into() };
        let subscription = Subscription {
            name: format!("{}/{}/{tag}", shared.terms.id, self.number),
            destination: Destination::queue(queue.as_str()),
            prefetch,
            priority,
            exclusive,
            ..Subscription::default()
        };
        let consumer =
            Consumer { tag: tag.clone(), no_ack, is_unlimited, timeout, prefetch, ..Consumer::default() };
        let consumer = consumers.add(shared, self.number, consumer);
        consumers.by_tag.insert(tag, consumer);
        if takes_replies {
            consumers.replies = Some((consumer, queue));
        }
        // The channel's limit is on messages that await an acknowledgement.
        let lane = if no_ack { LaneId(0) } else { self.lane };
        let command = Command::Consume { consumer, lane, subscription: Box::new(subscription) };
        Ok(Some((Awaited::Consume { consumer, nowait }, command)))
    }

    /// The core has added the consumer. Returns the answer.
    pub fn consuming(&mut self, id: ConsumerId, queue: &QueueSummary) -> Option<AMQPClass> {
        let consumer = self.consumers.all.get_mut(&id)?;
        consumer.counts_deliveries = queue.quorum;
        consumer.timeout = consumer.timeout.or(queue.consumer_timeout);
        Some(AMQPClass::Basic(Basic::ConsumeOk(basic::ConsumeOk { consumer_tag: consumer.tag.clone() })))
    }

    pub fn cancel(&mut self, shared: &mut Shared, cancel: basic::Cancel) -> Result<Step, Exception> {
        let consumer = self.consumers.by_tag.remove(&cancel.consumer_tag);
        if let Some(consumer) = consumer {
            self.deliveries.excuse_rejects(consumer);
        }
        let answer = AMQPClass::Basic(Basic::CancelOk(basic::CancelOk { consumer_tag: cancel.consumer_tag }));
        match (consumer, (!cancel.nowait).then_some(answer)) {
            (Some(consumer), answer) => Ok(Some((
                Awaited::Cancel { consumer, answer: answer.map(Box::new) },
                Command::RetireConsumer(consumer),
            ))),
            (None, Some(answer)) => self.answer(shared, answer),
            (None, None) => Ok(None),
        }
    }

    /// Nothing more comes for the consumer.
    pub fn retired(&mut self, shared: &mut Shared, id: ConsumerId) {
        self.settle_postponed(shared);
        let consumers = &mut self.consumers;
        consumers.flush(shared);
        consumers.replies.take_if(|(consumer, _)| *consumer == id);
        consumers.all.get_mut(&id).into_iter().for_each(|consumer| consumer.is_retired = true);
        consumers.settled(shared, id, 0);
    }

    /// Its queue has been deleted.
    pub fn cancelled(&mut self, shared: &mut Shared, id: ConsumerId) {
        let Some(consumer_tag) = self.consumers.all.get(&id).map(|consumer| consumer.tag.clone()) else {
            return;
        };
        if self.consumers.by_tag.remove(&consumer_tag).is_some() && shared.terms.hears_of_cancels {
            let cancel = basic::Cancel { consumer_tag, nowait: true };
            shared.output.method(self.number, AMQPClass::Basic(Basic::Cancel(cancel)));
        }
        self.retired(shared, id);
    }

    pub fn get(&mut self, shared: &mut Shared, get: &basic::Get) -> Result<Step, Exception> {
        let (queue, consumers) = (self.queue_name(&get.queue)?, &mut self.consumers);
        let consumer =
            consumers.getter.unwrap_or_else(|| consumers.add(shared, self.number, Consumer::default()));
        consumers.getter = Some(consumer);
        consumers.all.get_mut(&consumer).into_iter().for_each(|getter| getter.no_ack = get.no_ack);
        Ok(Some((Awaited::Get, Command::Get { consumer, queue })))
    }

    /// The core has begun to look for a message.
    pub fn getting(&mut self, queue: &QueueSummary) {
        let consumers = &mut self.consumers;
        consumers.remaining = queue.messages.saturating_sub(1);
        if let Some(getter) = consumers.getter.and_then(|id| consumers.all.get_mut(&id)) {
            (getter.counts_deliveries, getter.timeout) = (queue.quorum, queue.consumer_timeout);
        }
    }

    fn end_get(&mut self, shared: &mut Shared) {
        self.pending = None;
        self.consumers.getter.into_iter().for_each(|getter| shared.tell(Command::RetireConsumer(getter)));
    }

    pub fn found_nothing(&mut self, shared: &mut Shared) {
        shared.output.method(self.number, AMQPClass::Basic(Basic::GetEmpty(basic::GetEmpty {})));
        self.end_get(shared);
    }

    pub fn deliver(&mut self, shared: &mut Shared, delivery: Delivery<Message>) {
        let Delivery { consumer: id, sequence, message, redeliveries, .. } = delivery;
        let is_get = self.consumers.getter == Some(id);
        let Some(consumer) = self.consumers.all.get_mut(&id).filter(|_| is_get || shared.is_delivering)
        else {
            return;
        };
        consumer.deliveries += 1;
        consumer.last_written = Some(sequence);
        consumer.unsettled += usize::from(!consumer.no_ack);
        let deadline = consumer.timeout.map(|timeout| shared.now + timeout);
        let unacked = Unacked { consumer: id, serial: consumer.deliveries, sequence, deadline };
        let (delivery_tag, redelivered) =
            (self.deliveries.add((!consumer.no_ack).then_some(unacked)), redeliveries > 0);
        let delivery_count = (redelivered && consumer.counts_deliveries).then_some(redeliveries);
        let Outgoing { exchange, routing_key, properties, body } =
            to_wire_message(message, delivery_count, shared.now, shared.terms.message_bytes_max);
        let method = if is_get {
            if consumer.no_ack {
                shared.tell(Command::Settle {
                    consumer: id,
                    span: Span::One(sequence),
                    outcome: Outcome::Consumed(None),
                });
            }
            self.end_get(shared);
            let message_count = count(self.consumers.remaining);
            Basic::GetOk(basic::GetOk { delivery_tag, redelivered, exchange, routing_key, message_count })
        } else {
            let consumer_tag = consumer.tag.clone();
            if consumer.is_unlimited {
                self.consumers.unreported.push(id);
                shared.unflushed.insert(self.number);
            }
            Basic::Deliver(basic::Deliver { consumer_tag, delivery_tag, redelivered, exchange, routing_key })
        };
        shared.output.method(self.number, AMQPClass::Basic(method));
        shared.output.content(self.number, properties, &body);
    }
}
