//! Links on which the client receives: credit, drain, deliveries and their outcomes.
//!
//! AMQP's credit counts deliveries to come, while the core's prefetch limits those that are held. So the prefetch is
//! kept at what the client holds plus its credit, and is lowered before each settlement. A drain sets it to 0 and
//! pulls one message at a time, until the core says that there is nothing.

use std::collections::VecDeque;
use std::time::Duration;

use bytes::Buf;
use fe2o3_amqp_types::definitions::{AmqpError, DeliveryTag, LinkError, Role as Side};
use fe2o3_amqp_types::messaging::{DeliveryState, Modified, Outcome as Wire, Rejected};
use fe2o3_amqp_types::performatives::{Disposition, Flow, Transfer};
use fe2o3_amqp_types::transaction::TransactionalState;
use ferrymq_core::Sequence;
use ferrymq_core::command::{
    Command, ConsumerId, Delivery, LaneId, Outcome, Rejection, Seen, Span, Subscription, TransactionId,
};
use ferrymq_core::message::Message;

use super::session::remaining;
use super::{Link, LinkId, Pause, Peer, Purpose, Role, Step};
use crate::message::{self, Payload};
use crate::{Fault, now};

/// How much of the credit the core is told of at a time.
const AHEAD_MAX: u32 = 1000;
/// Of the reason that a client gives for a rejection.
const CAUSE_CHARACTERS_MAX: usize = 512;
/// How many deliveries of its ended links a session remembers.
const RETURNED_MAX: usize = 16_384;

/// One delivery, as the core knows it.
#[derive(Clone, Copy)]
pub(super) struct Held {
    link: LinkId,
    sequence: Sequence,
    /// Counts the core's deliveries to the link.
    serial: u64,
}

#[derive(Default)]
pub(super) struct Consumer {
    pub durable: Option<String>,
    is_browser: bool,
    /// Deliveries are settled as they are sent.
    is_settled: bool,
    default_outcome: Option<Wire>,
    bytes_max: Option<u64>,
    count: u32,
    credit: u32,
    is_draining: bool,
    owes_flow: bool,
    /// Delivered by the core, and not sent yet.
    waiting: VecDeque<(Held, Payload)>,
    heard: u64,
    /// How many have been sent, and not settled.
    unsettled: u32,
    /// Those that the core has yet to be told of.
    settlements: Vec<(Held, Outcome)>,
    /// As the core has last been told.
    prefetch: u32,
    /// The credit has fallen or a drain has begun, and the core is to confirm that it knows.
    needs_restraint: bool,
    is_restraining: bool,
    is_pulling: bool,
    /// The drain, or the browser, has had all there is.
    is_dry: bool,
    is_stirred: bool,
    /// It is in its session's line.
    awaits_window: bool,
}

impl Consumer {
    pub fn new(
        subscription: &Subscription,
        is_settled: bool,
        default_outcome: Option<Wire>,
        bytes_max: Option<u64>,
    ) -> Self {
        let (durable, is_browser) = (subscription.durable.clone(), subscription.browser);
        Self { durable, is_browser, is_settled, default_outcome, bytes_max, ..Self::default() }
    }

    fn stir(&mut self, id: LinkId, stirred: &mut Vec<LinkId>) {
        if !std::mem::replace(&mut self.is_stirred, true) {
            stirred.push(id);
        }
    }

    fn is_pulled(&self) -> bool {
        self.is_draining && !self.is_browser
    }
}

fn consumer(link: Option<&mut Link>) -> Option<&mut Consumer> {
    if let Role::Consumer(consumer) = &mut link?.role { Some(consumer) } else { None }
}

/// The outcome without its error or annotations, which are neither kept nor sent back.
pub(super) fn bare(wire: &Wire) -> Option<Wire> {
    match wire {
        Wire::Accepted(_) | Wire::Released(_) => Some(wire.clone()),
        Wire::Rejected(_) => Some(Wire::Rejected(Rejected { error: None })),
        &Wire::Modified(Modified { delivery_failed, undeliverable_here, .. }) => {
            Some(Wire::Modified(Modified { delivery_failed, undeliverable_here, message_annotations: None }))
        }
        Wire::Declared(_) => None,
    }
}

/// As in Classic, a message that is undeliverable here is a dead letter.
fn outcome(wire: Option<&Wire>, transaction: Option<u64>) -> Outcome {
    let rejected = |cause: &str| {
        Outcome::Rejected(Rejection {
            cause: cause.chars().take(CAUSE_CHARACTERS_MAX).collect(),
            ..Rejection::default()
        })
    };
    match wire {
        Some(Wire::Accepted(_)) => Outcome::Consumed(transaction.map(TransactionId::Local)),
        Some(Wire::Rejected(rejection)) => {
            let description = rejection.error.as_ref().and_then(|error| error.description.as_deref());
            rejected(description.unwrap_or("rejected by the consumer"))
        }
        Some(Wire::Modified(modified)) if modified.undeliverable_here == Some(true) => {
            rejected("undeliverable to the consumer")
        }
        Some(Wire::Modified(modified)) if modified.delivery_failed != Some(true) => Outcome::Untouched,
        Some(Wire::Released(_)) => Outcome::Untouched,
        _ => Outcome::Released,
    }
}

impl Peer {
    pub(super) fn grant(&mut self, id: LinkId, flow: &Flow) {
        let Some(consumer) = consumer(self.links.get_mut(&id)) else { return };
        let then = flow.delivery_count.unwrap_or(0);
        let credit =
            flow.link_credit.map_or(consumer.credit, |credit| remaining(credit, then, consumer.count));
        if !consumer.is_browser {
            consumer.needs_restraint |= credit < consumer.credit || flow.drain;
            (consumer.is_pulling, consumer.is_dry) = (false, false);
        }
        (consumer.credit, consumer.is_draining) = (credit, flow.drain);
        consumer.owes_flow |= flow.echo;
        consumer.stir(id, &mut self.stirred);
    }

    /// A delivery for a link that has gone is dropped: the core takes it back.
    pub(super) fn deliver(&mut self, delivery: &Delivery<Message>) {
        let ConsumerId(link) = delivery.consumer;
        let Some(consumer) = consumer(self.links.get_mut(&link)).filter(|_| self.is_delivering) else {
            return;
        };
        let payload =
            message::to_wire(&delivery.message, delivery.redeliveries, now(), self.terms.message_bytes_max);
        let size = payload.remaining();
        if let Some(limit) = consumer.bytes_max.filter(|&limit| size as u64 > limit) {
            let text = format!("the next message has {size} bytes, and the link takes {limit}");
            return self.expel(link, Fault::new(LinkError::MessageSizeExceeded, text));
        }
        self.waiting_bytes += size;
        consumer
            .waiting
            .push_back((Held { link, sequence: delivery.sequence, serial: consumer.heard }, payload));
        (consumer.heard, consumer.is_pulling) = (consumer.heard + 1, false);
        consumer.stir(link, &mut self.stirred);
        self.send_waiting(link);
    }

    pub(super) fn run_dry(&mut self, id: LinkId) {
        // A browser whose pattern matches no queue is done before its attach is answered.
        if let Some(Pause { step: Step::Attach(own, _, Role::Consumer(browser)), .. }) = &mut self.pause
            && *own == id
        {
            browser.is_dry = true;
        }
        if let Some(consumer) = consumer(self.links.get_mut(&id)).filter(|it| it.is_pulling || it.is_browser)
        {
            (consumer.is_pulling, consumer.is_dry) = (false, true);
            consumer.stir(id, &mut self.stirred);
        }
    }

    /// Nothing more is on its way, so what exceeds the credit can go back without being overtaken.
    pub(super) fn restrained(&mut self, id: LinkId) {
        let Some(consumer) = consumer(self.links.get_mut(&id)) else { return };
        consumer.is_restraining = false;
        let kept = consumer.waiting.len().min(consumer.credit as usize);
        for (held, payload) in consumer.waiting.drain(kept..) {
            self.waiting_bytes -= payload.remaining();
            consumer.settlements.push((held, Outcome::Untouched));
        }
        consumer.stir(id, &mut self.stirred);
        self.pass_on_settlements(id);
    }

    fn send_waiting(&mut self, id: LinkId) {
        let Some(Link { channel, handle, role: Role::Consumer(consumer), .. }) = self.links.get_mut(&id)
        else {
            return;
        };
        let Some(session) = self.sessions.get_mut(channel).filter(|_| self.is_delivering) else { return };
        while consumer.credit > 0
            && !session.is_blocked()
            && let Some((held, payload)) = consumer.waiting.pop_front()
        {
            let transfer = Transfer {
                handle: handle.clone(),
                delivery_id: Some(session.deliveries as u32),
                delivery_tag: Some(DeliveryTag::from(held.serial.to_be_bytes().to_vec())),
                message_format: Some(0),
                settled: Some(consumer.is_settled),
                more: false,
                rcv_settle_mode: None,
                state: None,
                resume: false,
                aborted: false,
                batchable: false,
            };
            if consumer.is_settled || consumer.is_browser {
                consumer.settlements.push((held, Outcome::Consumed(None)));
            } else {
                session.unsettled.insert(session.deliveries, held);
                consumer.unsettled += 1;
            }
            session.deliveries += 1;
            (consumer.credit, consumer.count) = (consumer.credit - 1, consumer.count.wrapping_add(1));
            session.unfinished = Some((id, transfer, payload));
            self.waiting_bytes -= session.write(&mut self.output, self.terms.frame_bytes_max);
        }
        if consumer.credit > 0
            && !consumer.waiting.is_empty()
            && !std::mem::replace(&mut consumer.awaits_window, true)
        {
            session.line.push_back(id);
        }
    }

    /// Goes on with the delivery that the session's window had closed on, and then with the links in its line.
    pub(super) fn use_window(&mut self, channel: u16) {
        let Some(session) = self.sessions.get_mut(&channel).filter(|_| self.is_delivering) else { return };
        if let Some(&(id, ..)) = session.unfinished.as_ref() {
            self.waiting_bytes -= session.write(&mut self.output, self.terms.frame_bytes_max);
            if let Some(consumer) = consumer(self.links.get_mut(&id)) {
                consumer.stir(id, &mut self.stirred);
            }
        }
        while let Some(session) = self.sessions.get_mut(&channel).filter(|session| !session.is_blocked())
            && let Some(id) = session.line.pop_front()
        {
            if let Some(consumer) = consumer(self.links.get_mut(&id)) {
                consumer.awaits_window = false;
                consumer.stir(id, &mut self.stirred);
            }
            self.send_waiting(id);
        }
    }

    /// Does whatever the link's state calls for.
    pub(super) fn serve_consumer(&mut self, id: LinkId) {
        self.send_waiting(id);
        let Some(Link { channel, handle, role: Role::Consumer(consumer), .. }) = self.links.get_mut(&id)
        else {
            return;
        };
        let Some(session) = self.sessions.get(channel) else { return };
        consumer.is_stirred = false;
        // The client must have the whole of the last delivery before it hears the count.
        if session.unfinished.as_ref().is_none_or(|(link, ..)| *link != id) {
            let is_drained = consumer.is_draining
                && (consumer.credit == 0 || (consumer.is_dry && consumer.waiting.is_empty()));
            if is_drained {
                consumer.count = consumer.count.wrapping_add(std::mem::take(&mut consumer.credit));
                consumer.is_draining = false;
            }
            if std::mem::take(&mut consumer.owes_flow) || is_drained {
                let flow = session.link_flow(handle, consumer.count, consumer.credit);
                self.output.frame(*channel, &Flow { drain: is_drained || consumer.is_draining, ..flow });
            }
        }
        self.pass_on_settlements(id);
        if let Some(consumer) = self::consumer(self.links.get_mut(&id))
            && consumer.is_pulled()
            && consumer.credit > 0
            && consumer.waiting.is_empty()
            && !(consumer.is_restraining || consumer.is_pulling || consumer.is_dry)
        {
            consumer.is_pulling = true;
            self.tell(Command::Pull { consumer: ConsumerId(id), wait: Some(Duration::ZERO) });
        }
    }

    /// Brings the prefetch up to date, and then settles, with one command for each run of like outcomes.
    pub(super) fn pass_on_settlements(&mut self, id: LinkId) {
        let Some(state) = consumer(self.links.get_mut(&id)) else { return };
        let (consumer, settlements) = (ConsumerId(id), std::mem::take(&mut state.settlements));
        let prefetch =
            if state.is_pulled() { 0 } else { state.unsettled.saturating_add(state.credit.min(AHEAD_MAX)) };
        let has_changed = std::mem::replace(&mut state.prefetch, prefetch) != prefetch;
        if state.needs_restraint && !state.is_restraining {
            (state.needs_restraint, state.is_restraining) = (false, true);
            self.ask(Purpose::Restraint(id), Command::SetPrefetch { consumer, prefetch });
        } else if has_changed {
            self.tell(Command::SetPrefetch { consumer, prefetch });
        }
        for run in
            settlements.chunk_by(|(one, own), (next, other)| one.serial + 1 == next.serial && own == other)
        {
            let ((first, outcome), (last, _)) = (&run[0], &run[run.len() - 1]);
            let span = Span::Range { first: Some(first.sequence), last: last.sequence, count: None };
            self.tell(Command::Settle { consumer, span, outcome: outcome.clone() });
        }
    }

    /// A rollback has left these with their consumers, but an AMQP client waits to be sent them again.
    pub(super) fn redeliver(&mut self, mut consumed: Vec<Held>) {
        consumed.sort_unstable_by_key(|held| (held.link, held.serial));
        for held in consumed {
            if let Some(consumer) = consumer(self.links.get_mut(&held.link)) {
                consumer.settlements.push((held, Outcome::Released));
                consumer.stir(held.link, &mut self.stirred);
            }
        }
    }

    pub(super) fn disposition(&mut self, channel: u16, disposition: Disposition) -> Result<(), Fault> {
        let Disposition { role, first, last, settled, state, .. } = disposition;
        let (session, last) = (self.session(channel)?, last.unwrap_or(first));
        let (given, txn_id) = match state {
            Some(DeliveryState::Accepted(it)) => (Some(Wire::Accepted(it)), None),
            Some(DeliveryState::Rejected(it)) => (Some(Wire::Rejected(it)), None),
            Some(DeliveryState::Released(it)) => (Some(Wire::Released(it)), None),
            Some(DeliveryState::Modified(it)) => (Some(Wire::Modified(it)), None),
            Some(DeliveryState::TransactionalState(it)) => (it.outcome, Some(it.txn_id)),
            _ => (None, None),
        };
        // The broker settles what it receives, so a sender has nothing to add.
        if role == Side::Sender || (given.is_none() && !settled) {
            return Ok(());
        }
        // Ids wrap around, so `first` is the latest delivery with that lower half.
        let age = (session.deliveries as u32).wrapping_sub(first);
        let Some(start) = session.deliveries.checked_sub(age.into()) else { return Ok(()) };
        let length = u64::try_from(last.wrapping_sub(first).cast_signed()).unwrap_or(0);
        let keys = Vec::from_iter(session.unsettled.range(start..=start + length).map(|(&key, _)| key));
        let taken = Vec::from_iter(keys.iter().filter_map(|key| session.unsettled.remove(key)));
        let is_late = session.returned.range(start..=start + length).next().is_some();
        let session = session.id;
        if is_late && matches!(given, Some(Wire::Accepted(_))) {
            let text = "it accepted a message that had gone back to its queue when the link ended";
            self.doom(txn_id.as_ref(), &Fault::new(AmqpError::IllegalState, text));
        }
        let transaction = match txn_id.as_ref().map(|id| self.open_transaction(id)).transpose() {
            Ok(transaction) => transaction,
            Err(fault) => {
                taken.iter().for_each(|held| self.expel(held.link, fault.clone()));
                return Ok(());
            }
        };
        for held in taken {
            let Some(consumer) = consumer(self.links.get_mut(&held.link)) else { continue };
            let outcome = outcome(given.as_ref().or(consumer.default_outcome.as_ref()), transaction);
            if let Outcome::Consumed(Some(TransactionId::Local(number))) = &outcome
                && let Some(transaction) = self.transactions.get_mut(number)
            {
                transaction.consumed.push(held);
            }
            consumer.unsettled -= 1;
            consumer.settlements.push((held, outcome));
            consumer.stir(held.link, &mut self.stirred);
        }
        if !settled {
            self.flush();
            let state = given.as_ref().and_then(bare).filter(|_| !is_late).map(|outcome| match txn_id {
                Some(txn_id) => {
                    DeliveryState::TransactionalState(TransactionalState { txn_id, outcome: Some(outcome) })
                }
                None => outcome.into(),
            });
            // This limits nothing, and is answered once the settlements are durable.
            let command = Command::LimitLane { lane: LaneId(0), prefetch: 0 };
            self.ask(Purpose::Outcome { session, channel, first, last, state }, command);
        }
        Ok(())
    }

    pub(super) fn confirm_outcome(
        &mut self,
        session: u64,
        channel: u16,
        first: u32,
        last: u32,
        state: Option<DeliveryState>,
    ) {
        if self.sessions.get(&channel).is_some_and(|own| own.id == session) {
            self.settle_with_client(channel, Side::Sender, first, last, state);
        }
    }

    pub(super) fn remove_consumer(
        &mut self,
        id: LinkId,
        channel: u16,
        consumer: &Consumer,
        seen: Seen,
    ) -> Command {
        self.waiting_bytes -= consumer.waiting.iter().map(|(_, payload)| payload.remaining()).sum::<usize>();
        if let Some(session) = self.sessions.get_mut(&channel) {
            if consumer.unsettled > 0 {
                session.unsettled.retain(|&key, held| {
                    // A client that has seen none of them will say nothing about them.
                    if held.link == id && seen != Seen::None {
                        session.returned.insert(key);
                    }
                    held.link != id
                });
                while session.returned.len() > RETURNED_MAX {
                    session.returned.pop_first();
                }
            }
            if consumer.awaits_window {
                session.line.retain(|&link| link != id);
            }
            if let Some((.., payload)) = session.unfinished.take_if(|(link, ..)| *link == id) {
                self.waiting_bytes -= payload.remaining();
            }
        }
        let seen = if consumer.unsettled == 0 { Seen::None } else { seen };
        Command::RemoveConsumer { consumer: ConsumerId(id), seen }
    }
}
