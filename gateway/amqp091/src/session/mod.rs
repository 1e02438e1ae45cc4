//! One open connection, without I/O: frames and the core's events go in, frames and commands come out.
//!
//! The loop that drives it keeps its time, takes each [`Session::next_command`] before it calls [`Session::read`]
//! again, and calls [`Session::flush`] after a run of [`Session::hear`].

mod assembly;
mod channel;
mod consume;
mod publish;
mod settle;
mod shared;
mod topology;

use amq_protocol::protocol::{AMQPClass, channel as channel_class, connection};
use bytes::BytesMut;
use ferrymq_core::Timestamp;
use ferrymq_core::command::{Command, ConsumerId, Event, RequestId, Seen};
use ferrymq_core::message::Message;
use rustc_hash::FxHashMap;

use self::channel::{Channel, Phase};
use self::shared::Shared;
use crate::exception::{Code, Exception};
use crate::frame::{self, Frame, Output, Payload};
use crate::handshake::Terms;

/// Reading pauses while this much waits in channels for its turn.
const BACKLOG_BYTES_MAX: usize = 4 << 20;
/// Reading pauses after this many answers to a client that takes none.
const ANSWERS_MAX: usize = 4096;
/// The reply to [`Command::Close`].
const CLOSED: RequestId = RequestId(0);

pub(crate) struct Session {
    shared: Shared,
    channels: FxHashMap<u16, Channel>,
    state: State,
}

enum State {
    Open,
    /// The client has closed or gone, and its channels are finishing what it had sent.
    Draining,
    /// The core has been told to close.
    Closing,
    Closed,
    /// The client has been told why. Past a bad frame nothing is `legible`, not even its answer.
    Failed {
        exception: Exception,
        legible: bool,
        acknowledged: bool,
    },
}

impl Session {
    pub fn new(terms: Terms, now: Timestamp) -> Self {
        Self { shared: Shared::new(terms, now), channels: FxHashMap::default(), state: State::Open }
    }

    pub fn set_time(&mut self, now: Timestamp) {
        self.shared.now = now;
    }

    pub fn output(&mut self) -> &mut Output {
        &mut self.shared.output
    }

    pub fn next_command(&mut self) -> Option<(Option<RequestId>, Command)> {
        self.shared.commands.pop_front()
    }

    pub fn is_over(&self) -> bool {
        matches!(self.state, State::Closed | State::Failed { acknowledged: true, .. })
    }

    pub fn has_failed(&self) -> bool {
        matches!(self.state, State::Failed { .. })
    }

    pub fn into_failure(self) -> Option<Exception> {
        if let State::Failed { exception, .. } = self.state { Some(exception) } else { None }
    }

    /// What has been read, and is not yet part of a command.
    pub fn buffered_bytes(&self) -> usize {
        self.shared.assembling_bytes + self.shared.backlog_bytes
    }

    /// Sees that something is written. While the socket is not read, only a failed write shows that the client has gone.
    pub fn probe(&mut self) {
        if self.shared.output.unwritten().is_empty() {
            self.shared.output.heartbeat();
        }
    }

    pub fn wants_input(&mut self) -> bool {
        if self.shared.output.has_room() {
            self.shared.answers = 0;
        }
        self.shared.backlog_bytes < BACKLOG_BYTES_MAX && self.shared.answers < ANSWERS_MAX
    }

    /// Deals with the first frame in `input`. False if there is none, or it must wait.
    pub fn read(&mut self, input: &mut BytesMut) -> bool {
        if !matches!(self.state, State::Open | State::Failed { legible: true, .. }) {
            input.clear();
        }
        if !self.wants_input() {
            return false;
        }
        match (frame::decode(input, self.shared.terms.frame_bytes_max), &mut self.state) {
            (Ok(None), _) => return false,
            (Ok(Some(frame)), State::Failed { acknowledged, .. }) => {
                use connection::AMQPMethod::{Close, CloseOk};
                *acknowledged |=
                    matches!(frame.payload, Payload::Method(_, AMQPClass::Connection(Close(_) | CloseOk(_))));
            }
            (Ok(Some(frame)), _) => {
                if let Err(exception) = self.receive(frame) {
                    self.fail(exception, true);
                }
            }
            (Err(_), State::Failed { legible, .. }) => *legible = false,
            (Err(exception), _) => self.fail(exception, false),
        }
        true
    }

    fn receive(&mut self, Frame { channel: number, size, payload }: Frame) -> Result<(), Exception> {
        use channel_class::AMQPMethod::{CloseOk, Open, OpenOk};
        match (number, payload, self.channels.contains_key(&number)) {
            (_, Payload::Heartbeat, _) => {}
            (0, Payload::Method(_, AMQPClass::Connection(connection::AMQPMethod::Close(_))), _) => {
                self.hang_up()
            }
            (0, Payload::Method(id, AMQPClass::Connection(connection::AMQPMethod::UpdateSecret(_))), _) => {
                return Err(Code::NotImplemented
                    .because("passwords do not expire, so none is updated")
                    .during(id));
            }
            (0, Payload::Method(id, _), _) => {
                return Err(Code::CommandInvalid.because("unexpected method on channel 0").during(id));
            }
            (0, ..) => return Err(Code::UnexpectedFrame.because("content on channel 0")),
            (_, payload, true) => {
                self.on_channel(number, |channel, shared| channel.receive(shared, payload, size))
            }
            (_, Payload::Method(id, AMQPClass::Channel(Open(_))), false) => {
                let limit = self.shared.terms.channels_max;
                if number > limit {
                    let text = format!("channel {number} is beyond the negotiated channel_max of {limit}");
                    return Err(Code::NotAllowed.because(text).during(id));
                }
                self.channels.insert(number, Channel::new(number, &mut self.shared));
                self.shared.answer(number, AMQPClass::Channel(OpenOk(channel_class::OpenOk {})));
            }
            // Both sides closed at once.
            (_, Payload::Method(_, AMQPClass::Channel(CloseOk(_))), false) => {}
            (_, _, false) => return Err(Code::ChannelError.because("expected 'channel.open'")),
        }
        Ok(())
    }

    /// Lets the channel act, and then go on with what has been waiting in it.
    fn on_channel(
        &mut self,
        number: u16,
        act: impl FnOnce(&mut Channel, &mut Shared) -> Result<(), Exception>,
    ) {
        let Some(channel) = self.channels.get_mut(&number) else { return };
        match act(channel, &mut self.shared).and_then(|()| channel.proceed(&mut self.shared)) {
            Ok(()) => {}
            Err(exception) if exception.ends_connection() => return self.fail(exception, true),
            Err(exception) => channel.fail(&mut self.shared, &exception),
        }
        if channel.phase == Phase::Closed {
            self.channels.remove(&number);
        }
    }

    fn release_channels(&mut self) {
        let mut channels: Vec<_> = self.channels.drain().collect();
        channels.sort_unstable_by_key(|&(number, _)| number);
        channels.into_iter().for_each(|(_, mut channel)| channel.release(&mut self.shared));
    }

    fn fail(&mut self, exception: Exception, legible: bool) {
        self.release_channels();
        self.shared.output.method(0, exception.connection_close());
        self.state = State::Failed { exception, legible, acknowledged: false };
    }

    /// The client will send no more.
    pub fn hang_up(&mut self) {
        match &mut self.state {
            State::Open => self.state = State::Draining,
            State::Failed { acknowledged, .. } => *acknowledged = true,
            _ => {}
        }
        self.stop_delivering();
        self.close_if_drained();
    }

    /// Whatever comes for a consumer from now on goes back when the connection ends.
    pub fn stop_delivering(&mut self) {
        self.shared.is_delivering = false;
    }

    fn close_if_drained(&mut self) {
        if matches!(self.state, State::Draining) && self.channels.values().all(Channel::is_drained) {
            self.release_channels();
            self.shared.commands.push_back((Some(CLOSED), Command::Close { seen: Seen::None }));
            self.state = State::Closing;
        }
    }

    pub fn hear(&mut self, event: Event<Message>) {
        match event {
            _ if self.has_failed() => {}
            Event::Reply { request: Some(CLOSED), .. } => {
                let close_ok = connection::AMQPMethod::CloseOk(connection::CloseOk {});
                self.shared.output.method(0, AMQPClass::Connection(close_ok));
                self.state = State::Closed;
            }
            Event::Reply { request: Some(request), result } => {
                if let Some((number, lane, awaited)) = self.shared.replied(request) {
                    self.on_channel(number, |channel, shared| channel.replied(shared, lane, awaited, result));
                }
            }
            Event::Reply { request: None, result: Err(refusal) } => {
                self.fail(Code::ResourceError.because(refusal.to_string()), true);
            }
            Event::Delivery(delivery) => {
                self.on_consumer(delivery.consumer, |channel, shared| channel.deliver(shared, delivery));
            }
            Event::Nothing(consumer) => self.on_consumer(consumer, Channel::found_nothing),
            Event::Cancelled(id) => self.on_consumer(id, |channel, shared| channel.cancelled(shared, id)),
            Event::Held { request, reason } => self.shared.held(request, reason),
            Event::Evicted(reason) => self.fail(Code::ConnectionForced.because(reason), true),
            Event::Reply { .. } | Event::PrefetchCapped { .. } | Event::Session(_) | Event::Signal(_) => {}
        }
    }

    fn on_consumer(&mut self, consumer: ConsumerId, act: impl FnOnce(&mut Channel, &mut Shared)) {
        if let Some(&number) = self.shared.consumers.get(&consumer) {
            self.on_channel(number, |channel, shared| {
                act(channel, shared);
                Ok(())
            });
        }
    }

    /// Sends what has been put off so that one frame or command can stand for many.
    pub fn flush(&mut self) {
        while let Some(number) = self.shared.unflushed.pop_first() {
            self.channels.get_mut(&number).into_iter().for_each(|channel| channel.flush(&mut self.shared));
        }
        self.close_if_drained();
    }

    /// Whether [`Self::settle_postponed`] is to be called in a moment.
    pub fn has_postponed(&self) -> bool {
        !self.shared.postponing.is_empty()
    }

    pub fn settle_postponed(&mut self) {
        while let Some(number) = self.shared.postponing.pop_first() {
            if let Some(channel) = self.channels.get_mut(&number) {
                channel.settle_postponed(&mut self.shared);
            }
        }
    }

    /// Some seconds have passed, or half the heartbeat timeout.
    pub fn tick(&mut self, is_reading: bool) {
        self.shared.output.rest();
        if self.shared.terms.heartbeat.is_some() || !is_reading {
            self.probe();
        }
        let now = self.shared.now;
        let overdue =
            self.channels.iter().filter_map(|(&number, channel)| Some((number, channel.overdue(now)?)));
        for (number, exception) in overdue.collect::<Vec<_>>() {
            self.on_channel(number, |_, _| Err(exception));
        }
    }
}
