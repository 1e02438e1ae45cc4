//! Translates the core's events into what a client expects.

use ferrymq_core::Refusal;
use ferrymq_core::command::{Delivery, Event, Reply, RequestId, Xid};
use ferrymq_core::message::Message;

use super::ConnectionError;
use super::exception::xa_exception;
use super::state::{Purpose, Request, State};
use crate::codec::{self as wire, Command, Header};
use crate::message;

const XA_OK: i32 = 0;
const XA_RDONLY: i32 = 3;

impl State {
    /// Events for a consumer that the client has closed are dropped: the core takes its messages back.
    pub fn translate(
        &mut self,
        event: Event<Message>,
        mut push: impl FnMut(Command),
    ) -> Result<(), ConnectionError> {
        let command = match event {
            Event::Delivery(delivery) => self.dispatch(delivery),
            Event::Reply { request, result } => self.reply(request, result, &mut push),
            Event::Nothing(consumer) => self.consumers.get(consumer.0).map(|consumer| {
                Command::from(wire::MessageDispatch {
                    consumer: consumer.id.clone(),
                    destination: Some(consumer.destination.clone()),
                    ..Default::default()
                })
            }),
            // The client goes on batching acknowledgements by the prefetch it asked for, whatever it is told. But
            // this makes it send those it has, and with a prefetch of 0 it pulls whenever its buffer is empty.
            Event::PrefetchCapped { consumer, .. } => self.consumers.get(consumer.0).map(|consumer| {
                Command::from(wire::ConsumerControl {
                    consumer: consumer.id.clone(),
                    destination: Some(consumer.destination.clone()),
                    prefetch: 0,
                    ..Default::default()
                })
            }),
            Event::Cancelled(_) | Event::Held { .. } | Event::Session(_) | Event::Signal(_) => None,
            Event::Evicted(reason) => return Err(ConnectionError::Evicted(reason)),
        };
        command.into_iter().for_each(push);
        Ok(())
    }

    fn dispatch(&mut self, mut delivery: Delivery<Message>) -> Option<Command> {
        let consumer = self.consumers.get(delivery.consumer.0)?.id.clone();
        self.excuses.add_if_due(&mut delivery);
        let redelivery_counter = delivery.redeliveries.try_into().unwrap_or(i32::MAX);
        let mut message = message::to_wire(delivery.message, delivery.sequence);
        message.redelivery_counter = redelivery_counter;
        message.first_in_group = delivery.starts_group;
        Some(Command::from(wire::MessageDispatch {
            header: Header::default(),
            consumer,
            destination: delivery.queue.or_else(|| message.destination.clone()),
            message: Some(message),
            redelivery_counter,
        }))
    }

    fn reply(
        &mut self,
        request: Option<RequestId>,
        result: Result<Reply, Refusal>,
        mut push: impl FnMut(Command),
    ) -> Option<Command> {
        let Some(Request { command_id, purpose }) = request.and_then(|id| self.requests.close(id)) else {
            return self.response(None, result, false);
        };
        let is_xa = matches!(purpose, Purpose::Xa);
        match purpose {
            Purpose::Login(verdict) => drop(verdict.send(result.is_ok())),
            Purpose::AddConsumer(number) if result.is_err() => self.consumers.refuse(number),
            Purpose::AddProducer(number) if result.is_err() => self.producers.refuse(number),
            Purpose::Window(credit) => push(self.give_back(credit)),
            _ => {}
        }
        self.response(command_id, result, is_xa)
    }

    /// The broker has dealt with the send that took this from its producer's window.
    pub fn give_back(&mut self, credit: wire::ProducerAck) -> Command {
        let producer = self.producers.find_mut((credit.producer.session, credit.producer.value));
        if let Some(window) = producer.and_then(|producer| producer.window.as_mut()) {
            window.acknowledged(credit.size);
        }
        credit.into()
    }

    pub fn tick(&mut self, mut push: impl FnMut(Command)) {
        self.needs_ticks = false;
        for producer in self.producers.iter_mut() {
            let Some(window) = &mut producer.window else { continue };
            let size = window.tick();
            self.needs_ticks |= window.needs_ticks();
            if let Some(size) = size {
                push(producer.acknowledgement(size).into());
            }
        }
    }

    /// A command that wants no response hears only of its failure, through the client's exception listener.
    pub fn response(
        &self,
        command_id: Option<i32>,
        result: Result<Reply, Refusal>,
        is_xa: bool,
    ) -> Option<Command> {
        let reply = match result {
            Ok(reply) => reply,
            Err(refusal) if is_xa => return Some(failure(command_id, xa_exception(&refusal))),
            Err(refusal) => return Some(failure(command_id, self.jms.exception(&refusal))),
        };
        let (header, correlation_id) = (Header::default(), command_id?);
        Some(match reply {
            Reply::Done | Reply::Queue(_) | Reply::Session(_) | Reply::Subscription { .. } => {
                wire::Response { header, correlation_id }.into()
            }
            Reply::Prepared { read_only } => {
                let result = if read_only { XA_RDONLY } else { XA_OK };
                wire::IntegerResponse { header, correlation_id, result }.into()
            }
            Reply::InDoubt(xids) => {
                let id =
                    |Xid { format, global, branch }| wire::XaTransactionId { format, global, branch }.into();
                let transactions = Some(xids.into_iter().map(id).collect());
                wire::DataArrayResponse { header, correlation_id, transactions }.into()
            }
        })
    }
}

pub(super) fn failure(command_id: Option<i32>, exception: wire::Exception) -> Command {
    let (header, exception) = (Header::default(), Some(exception));
    match command_id {
        Some(correlation_id) => wire::ExceptionResponse { header, correlation_id, exception }.into(),
        None => wire::ConnectionError { header, exception, connection: None }.into(),
    }
}
