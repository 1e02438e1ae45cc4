//! One channel: the order in which its methods take effect, and how it ends.
//!
//! Publishes and acknowledgements flow without waiting. Any other method waits until the publishes before it have
//! been answered, and holds up the channel until it has been answered itself. Other channels go on meanwhile.

use std::collections::VecDeque;

use amq_protocol::protocol::{AMQPClass, access, basic, channel, confirm, tx};
use ferrymq_core::Refusal;
use ferrymq_core::command::{Command, ConsumerId, LaneId, Reply};
use ferrymq_core::topology::QueueSummary;

use super::assembly::Assembly;
use super::consume::Consumers;
use super::publish::{Publication, Publishing};
use super::settle::Deliveries;
use super::shared::Shared;
use crate::exception::{Code, Exception, MethodId};
use crate::frame::Payload;

/// What an input that waits is counted as, beyond its bytes.
const INPUT_BYTES: usize = 512;

pub(super) struct Channel {
    pub number: u16,
    pub lane: LaneId,
    pub phase: Phase,
    assembly: Assembly,
    /// The bytes of the frames in the assembly.
    assembled: usize,
    /// Each with its bytes.
    backlog: VecDeque<(Input, usize)>,
    /// The method that is being carried out, while it waits for the core.
    pub pending: Option<MethodId>,
    pub publishing: Publishing,
    pub consumers: Consumers,
    pub deliveries: Deliveries,
    /// What an empty queue name stands for.
    pub last_declared: Option<String>,
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Phase {
    Open,
    /// The broker has closed it, and ignores what the client sent before it knew.
    Failed,
    Closed,
}

pub(super) enum Input {
    Method(MethodId, Box<AMQPClass>),
    Publication(Box<Publication>),
}

/// What to do with the core's reply.
pub(super) enum Awaited {
    /// With the message, if it may have to be returned.
    Publish {
        number: u64,
        returnable: Option<Box<Publication>>,
    },
    /// Answer with this, if anything.
    Done(Option<Box<AMQPClass>>),
    /// The same, from what the core says about a queue.
    Summary(Box<dyn FnOnce(QueueSummary) -> Option<AMQPClass> + Send>),
    /// Whether the queue that gets direct replies is there. It belongs to another connection.
    ReplyQueue(Option<Box<AMQPClass>>),
    Consume {
        consumer: ConsumerId,
        nowait: bool,
    },
    Cancel {
        consumer: ConsumerId,
        answer: Option<Box<AMQPClass>>,
    },
    Get,
    Close,
}

impl Input {
    fn flows(&self) -> bool {
        use basic::AMQPMethod::{Ack, Nack, Reject};
        match self {
            Self::Method(_, method) => matches!(
                **method,
                AMQPClass::Basic(Ack(_) | Nack(_) | Reject(_)) | AMQPClass::Tx(tx::AMQPMethod::Rollback(_))
            ),
            Self::Publication(_) => true,
        }
    }

    /// Whether it may be a step of a client that gives back what it has prefetched.
    fn is_requeue_or_cancel(&self) -> bool {
        use basic::AMQPMethod::{Cancel, Reject};
        let Self::Method(_, method) = self else { return false };
        matches!(**method, AMQPClass::Basic(Reject(basic::Reject { requeue: true, .. }) | Cancel(_)))
    }
}

fn close_ok() -> AMQPClass {
    AMQPClass::Channel(channel::AMQPMethod::CloseOk(channel::CloseOk {}))
}

impl Channel {
    pub fn new(number: u16, shared: &mut Shared) -> Self {
        Self {
            number,
            lane: LaneId(shared.new_id()),
            phase: Phase::Open,
            assembly: Assembly::Idle,
            assembled: 0,
            backlog: VecDeque::new(),
            pending: None,
            publishing: Publishing::default(),
            consumers: Consumers::default(),
            deliveries: Deliveries::default(),
            last_declared: None,
        }
    }

    pub fn is_drained(&self) -> bool {
        self.backlog.is_empty() && self.pending.is_none()
    }

    pub fn receive(&mut self, shared: &mut Shared, payload: Payload, size: usize) -> Result<(), Exception> {
        if self.phase == Phase::Failed {
            match payload {
                Payload::Method(_, AMQPClass::Channel(channel::AMQPMethod::CloseOk(_))) => {
                    self.phase = Phase::Closed
                }
                Payload::Method(_, AMQPClass::Channel(channel::AMQPMethod::Close(_))) => {
                    shared.answer(self.number, close_ok());
                    self.phase = Phase::Closed;
                }
                _ => {}
            }
            return Ok(());
        }
        self.assembled += size;
        if let Some(input) = self.assembly.add(shared, payload)? {
            let bytes = INPUT_BYTES + std::mem::take(&mut self.assembled);
            shared.backlog_bytes += bytes;
            self.backlog.push_back((input, bytes));
        }
        Ok(())
    }

    /// Carries out what need not wait any longer.
    pub fn proceed(&mut self, shared: &mut Shared) -> Result<(), Exception> {
        while self.pending.is_none()
            && self.backlog.front().is_some_and(|(input, _)| input.flows() || self.publishing.is_answered())
            && let Some((input, bytes)) = self.backlog.pop_front()
        {
            shared.backlog_bytes -= bytes;
            self.flush(shared);
            if !input.is_requeue_or_cancel() {
                self.settle_postponed(shared);
            }
            match input {
                Input::Publication(publication) => self.publish(shared, publication)?,
                Input::Method(id, method) => {
                    let awaits = self.execute(shared, *method).map_err(|exception| exception.during(id))?;
                    if let Some((awaited, command)) = awaits {
                        self.pending = Some(id);
                        shared.ask(self.number, self.lane, awaited, command);
                    }
                }
            }
        }
        Ok(())
    }

    fn execute(&mut self, shared: &mut Shared, method: AMQPClass) -> Result<Step, Exception> {
        use basic::AMQPMethod as Basic;
        match method {
            AMQPClass::Basic(Basic::Ack(ack)) => {
                self.acknowledge(shared, ack.delivery_tag, ack.multiple, None)
            }
            AMQPClass::Basic(Basic::Nack(nack)) => {
                self.acknowledge(shared, nack.delivery_tag, nack.multiple, Some(nack.requeue))
            }
            AMQPClass::Basic(Basic::Reject(reject)) if reject.requeue => {
                self.requeue(shared, reject.delivery_tag)
            }
            AMQPClass::Basic(Basic::Reject(reject)) => {
                self.acknowledge(shared, reject.delivery_tag, false, Some(false))
            }
            AMQPClass::Basic(Basic::Recover(recover)) => {
                self.recover(shared, recover.requeue)?;
                self.answer(shared, AMQPClass::Basic(Basic::RecoverOk(basic::RecoverOk {})))
            }
            AMQPClass::Basic(Basic::RecoverAsync(recover)) => self.recover(shared, recover.requeue),
            AMQPClass::Basic(Basic::Qos(qos)) => self.qos(shared, &qos),
            AMQPClass::Basic(Basic::Consume(consume)) => self.consume(shared, &consume),
            AMQPClass::Basic(Basic::Cancel(cancel)) => self.cancel(shared, cancel),
            // Some clients answer the broker's cancel.
            AMQPClass::Basic(Basic::CancelOk(_)) => Ok(None),
            AMQPClass::Basic(Basic::Get(get)) => self.get(shared, &get),
            AMQPClass::Exchange(method) => super::topology::exchange_method(method),
            AMQPClass::Queue(method) => self.queue_method(shared, method),
            AMQPClass::Confirm(confirm::AMQPMethod::Select(select)) => {
                self.select_confirms(shared, select.nowait)
            }
            AMQPClass::Tx(tx::AMQPMethod::Select(_)) => self.select_transactions(shared),
            AMQPClass::Tx(tx::AMQPMethod::Commit(_)) => self.commit(shared),
            AMQPClass::Tx(tx::AMQPMethod::Rollback(_)) => self.rollback(shared),
            AMQPClass::Channel(channel::AMQPMethod::Close(_)) => {
                self.release(shared);
                // Its reply waits until the channel's settlements are durable.
                Ok(Some((Awaited::Close, Command::LimitLane { lane: self.lane, prefetch: 0 })))
            }
            AMQPClass::Channel(channel::AMQPMethod::Flow(channel::Flow { active: true })) => self.answer(
                shared,
                AMQPClass::Channel(channel::AMQPMethod::FlowOk(channel::FlowOk { active: true })),
            ),
            AMQPClass::Channel(channel::AMQPMethod::Flow(_)) => {
                Err(Code::NotImplemented.because("active=false"))
            }
            AMQPClass::Channel(channel::AMQPMethod::Open(_)) => {
                Err(Code::ChannelError.because("second 'channel.open' seen"))
            }
            AMQPClass::Access(access::AMQPMethod::Request(_)) => {
                self.answer(shared, AMQPClass::Access(access::AMQPMethod::RequestOk(access::RequestOk {})))
            }
            _ => Err(unexpected()),
        }
    }

    pub fn answer(&self, shared: &mut Shared, method: AMQPClass) -> Result<Step, Exception> {
        shared.answer(self.number, method);
        Ok(None)
    }

    pub fn replied(
        &mut self,
        shared: &mut Shared,
        lane: LaneId,
        awaited: Awaited,
        result: Result<Reply, Refusal>,
    ) -> Result<(), Exception> {
        if lane != self.lane || self.phase != Phase::Open {
            return Ok(());
        }
        if let Awaited::Publish { number, returnable } = awaited {
            return self.published(shared, number, returnable, result);
        }
        let method = self.pending.take().unwrap_or_default();
        let summary = match result {
            Ok(Reply::Queue(summary)) => summary,
            Err(Refusal::Locked(_)) if matches!(awaited, Awaited::ReplyQueue(_)) => QueueSummary::default(),
            Err(refusal) => return Err(Exception::from(refusal).during(method)),
            Ok(_) => QueueSummary::default(),
        };
        let answer = match awaited {
            Awaited::Publish { .. } => None,
            Awaited::Done(answer) | Awaited::ReplyQueue(answer) => answer.map(|answer| *answer),
            Awaited::Summary(answer) => answer(summary),
            Awaited::Consume { consumer, nowait } => self.consuming(consumer, &summary).filter(|_| !nowait),
            Awaited::Cancel { consumer, answer } => {
                self.retired(shared, consumer);
                answer.map(|answer| *answer)
            }
            Awaited::Get => {
                // The message, or word that there is none, is still to come.
                self.pending = Some(method);
                self.getting(&summary);
                None
            }
            Awaited::Close => {
                self.phase = Phase::Closed;
                self.drop_backlog(shared);
                Some(close_ok())
            }
        };
        answer.into_iter().for_each(|answer| shared.output.method(self.number, answer));
        Ok(())
    }

    pub fn flush(&mut self, shared: &mut Shared) {
        self.flush_confirms(shared);
        self.consumers.flush(shared);
    }

    /// Returns whether a `channel.close` was among what had been waiting.
    fn drop_backlog(&mut self, shared: &mut Shared) -> bool {
        self.assembly.take(shared);
        self.backlog.drain(..).fold(false, |closes, (input, bytes)| {
            shared.backlog_bytes -= bytes;
            let Input::Method(_, method) = input else { return closes };
            closes || matches!(*method, AMQPClass::Channel(channel::AMQPMethod::Close(_)))
        })
    }

    /// Gives back all that the channel holds in the core, and returns whether the client was about to close it.
    fn give_back(&mut self, shared: &mut Shared) -> bool {
        self.flush(shared);
        self.settle_postponed(shared);
        let blamed = self.deliveries.blamed_consumer(shared.now);
        self.abandon_transaction(shared);
        self.deliveries = Deliveries::default();
        self.consumers.release(shared, self.lane, blamed);
        self.drop_backlog(shared)
    }

    pub fn release(&mut self, shared: &mut Shared) {
        self.give_back(shared);
    }

    pub fn fail(&mut self, shared: &mut Shared, exception: &Exception) {
        tracing::debug!(connection = shared.terms.id, channel = self.number, "closed a channel: {exception}");
        let was_closing = self.give_back(shared);
        (self.phase, self.pending) = (Phase::Failed, None);
        shared.answer(self.number, AMQPClass::Channel(channel::AMQPMethod::Close(exception.channel_close())));
        if was_closing {
            shared.answer(self.number, close_ok());
            self.phase = Phase::Closed;
        }
    }
}

/// What a method asks of the core, if the channel is to wait for that.
pub(super) type Step = Option<(Awaited, Command)>;

pub(super) fn unexpected() -> Exception {
    Code::CommandInvalid.because("a client may not send this method on a channel")
}
