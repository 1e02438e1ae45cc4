//! One client's frames as the core's commands, and the core's events as frames. No I/O.
//!
//! [`Peer::read`] and [`Peer::hear`] take input, and [`Peer::flush`] ends a batch of either. Then
//! [`Peer::next_command`] and [`Peer::output`] give what has come of it. The broker answers on the client's own
//! numbers for channels and handles.
//!
//! While the core has yet to answer about an attach, a detach or an end, no further frame is read. So whatever
//! the client has sent ahead finds its link in a known state.

mod attach;
mod consumer;
mod producer;
mod session;
mod transaction;

use std::collections::VecDeque;

use bytes::BytesMut;
use fe2o3_amqp_types::definitions::{AmqpError, ConnectionError, Handle};
use fe2o3_amqp_types::messaging::DeliveryState;
use fe2o3_amqp_types::performatives::{Attach, Close, End, Performative};
use ferrymq_core::command::{Command, ConsumerId, Event, Reply, RequestId, Seen};
use ferrymq_core::message::Message;
use ferrymq_core::{Destination, Refusal};
use rustc_hash::FxHashMap;

use self::consumer::Consumer;
use self::producer::{Producer, Receipt};
use self::session::Session;
use self::transaction::Transaction;
use crate::Fault;
use crate::frame::{self, FRAME_BYTES_MAX, Frame, Output};
use crate::handshake::Terms;

/// No more is taken from the broker while this much waits for the client's session windows or credit.
const WAITING_BYTES_MAX: usize = 16 << 20;

/// Never used twice in a connection. It is also the core's id of the link's consumer, or producer and lane.
type LinkId = u64;

struct Link {
    channel: u16,
    handle: Handle,
    /// The destination that was made for it, and ends with it.
    temporary: Option<Destination>,
    role: Role,
}

enum Role {
    Producer(Producer),
    Consumer(Box<Consumer>),
    /// It holds nothing in the core: it is being attached, or the broker has detached it.
    Vacant,
}

/// Why the core has been asked.
enum Purpose {
    Transfer(Receipt),
    Declare(Receipt, u64),
    Discharge(Receipt, Transaction),
    /// No delivery is on its way that the consumer's lowered credit would not allow.
    Restraint(LinkId),
    /// The client's outcome for these deliveries is durable.
    Outcome {
        session: u64,
        channel: u16,
        first: u32,
        last: u32,
        state: Option<DeliveryState>,
    },
    Close,
}

/// What reading waits for. Each has one or more commands, of which the first refusal counts.
enum Step {
    Find(LinkId, Box<Attach>),
    /// With the answer, and what the link becomes.
    Attach(LinkId, Box<Attach>, Role),
    Detach {
        channel: u16,
        handle: Handle,
        closed: bool,
    },
    End(u16),
}

struct Pause {
    step: Step,
    requests: Vec<RequestId>,
    result: Result<Reply, Refusal>,
}

#[derive(PartialEq, Eq)]
enum Phase {
    Open,
    /// The client has sent its close, and waits for ours.
    Closing,
    /// The client has gone or failed, and only its last commands are still to be carried out.
    Abandoned,
    Over,
}

pub(crate) struct Peer {
    pub output: Output,
    /// Why the broker has closed the connection.
    pub failure: Option<Fault>,
    terms: Terms,
    phase: Phase,
    sessions: FxHashMap<u16, Session>,
    links: FxHashMap<LinkId, Link>,
    transactions: FxHashMap<u64, Transaction>,
    requests: FxHashMap<RequestId, Purpose>,
    pause: Option<Pause>,
    commands: VecDeque<(Option<RequestId>, Command)>,
    /// Consumers that have something to do at the next flush.
    stirred: Vec<LinkId>,
    /// Consecutive transfers that have been accepted, and wait to be told so in one frame.
    accepted: Option<(u16, u32, u32)>,
    /// Numbers requests, sessions, links and transactions.
    last_number: u64,
    sent: u64,
    /// Of the messages that are arriving in several frames.
    assembling_bytes: usize,
    waiting_bytes: usize,
    is_delivering: bool,
}

impl Peer {
    pub fn new(terms: Terms) -> Self {
        Self {
            output: Output::default(),
            failure: None,
            terms,
            phase: Phase::Open,
            sessions: FxHashMap::default(),
            links: FxHashMap::default(),
            transactions: FxHashMap::default(),
            requests: FxHashMap::default(),
            pause: None,
            commands: VecDeque::new(),
            stirred: Vec::new(),
            accepted: None,
            last_number: 0,
            sent: 0,
            assembling_bytes: 0,
            waiting_bytes: 0,
            is_delivering: true,
        }
    }

    pub fn is_over(&self) -> bool {
        self.phase == Phase::Over
    }

    pub fn is_abandoned(&self) -> bool {
        self.phase == Phase::Abandoned
    }

    pub fn wants_input(&self) -> bool {
        self.phase == Phase::Open && self.pause.is_none() && !self.output.is_clogged()
    }

    /// Whether to take more events. The frame that opens a window cannot be read during a pause, so that must end.
    pub fn has_room(&self) -> bool {
        self.phase != Phase::Open
            || (self.output.has_room() && (self.waiting_bytes < WAITING_BYTES_MAX || self.pause.is_some()))
    }

    /// Of messages whose last frame is still to come.
    pub fn assembling_bytes(&self) -> usize {
        self.assembling_bytes
    }

    /// Of deliveries that wait for credit, for the session's window or for room in the output. They do not count
    /// while the frame that frees them cannot be read, lest they hold up the reply that ends the pause.
    pub fn waiting_bytes(&self) -> usize {
        if self.phase == Phase::Open && self.pause.is_none() { self.waiting_bytes } else { 0 }
    }

    pub fn next_command(&mut self) -> Option<(Option<RequestId>, Command)> {
        self.commands.pop_front()
    }

    pub fn keep_alive(&mut self) {
        if self.failure.is_none() {
            self.output.empty();
        }
    }

    /// Nothing more can be written, so no further delivery counts as sent.
    pub fn stop_delivering(&mut self) {
        self.is_delivering = false;
    }

    /// Deals with one frame. False if there is none, or it must wait.
    pub fn read(&mut self, input: &mut BytesMut) -> bool {
        if !self.wants_input() {
            return false;
        }
        let Some(frame) = frame::decode(input, FRAME_BYTES_MAX).transpose() else { return false };
        if let Err(fault) = frame.and_then(|frame| self.receive(frame)) {
            self.abandon(Some(fault));
        }
        true
    }

    /// A fault here ends the connection.
    fn receive(&mut self, frame: Frame) -> Result<(), Fault> {
        let (channel, performative, payload) = match frame {
            Frame::Empty => return Ok(()),
            Frame::Amqp(channel, performative, payload) => (channel, performative, payload),
            _ => return Err(Fault::new(ConnectionError::FramingError, "SASL is over")),
        };
        match performative {
            Performative::Open(_) => {
                Err(Fault::new(AmqpError::IllegalState, "the connection is already open"))
            }
            Performative::Begin(begin) => self.begin(channel, &begin),
            Performative::Attach(attach) => self.attach(channel, attach),
            Performative::Flow(flow) => self.flow(channel, &flow),
            Performative::Transfer(transfer) => self.transfer(channel, transfer, payload),
            Performative::Disposition(disposition) => self.disposition(channel, disposition),
            Performative::Detach(detach) => self.detach(channel, &detach),
            Performative::End(_) => self.end(channel),
            Performative::Close(_) => {
                self.leave(Phase::Closing);
                Ok(())
            }
        }
    }

    /// Ends a connection whose client has not closed it. What it has sent is still stored.
    pub fn abandon(&mut self, fault: Option<Fault>) {
        if self.phase == Phase::Open {
            self.stop_delivering();
            self.leave(Phase::Abandoned);
            fault.into_iter().for_each(|fault| self.fail(fault));
        }
    }

    fn fail(&mut self, fault: Fault) {
        self.sessions.clear();
        self.output.frame(0, &Close { error: Some(fault.clone().into()) });
        self.failure = Some(fault);
    }

    fn leave(&mut self, phase: Phase) {
        self.flush();
        let consumers = self.links.iter().filter(|(_, link)| matches!(link.role, Role::Consumer(_)));
        let seen = if phase == Phase::Closing { self.seen_at_end() } else { Seen::Unknown };
        for id in Vec::from_iter(consumers.map(|(&id, _)| id)) {
            self.vacate(id, seen).into_iter().for_each(|command| self.tell(command));
        }
        self.phase = phase;
        self.ask(Purpose::Close, Command::Close { seen: Seen::Unknown });
    }

    /// What the application has had of the unsettled, when the client ends their session or connection in order.
    fn seen_at_end(&self) -> Seen {
        if self.terms.settles_what_was_seen { Seen::Unlikely } else { Seen::Unknown }
    }

    /// Ends a batch of frames or of events. Returns whether there are commands.
    pub fn flush(&mut self) -> bool {
        self.flush_accepted();
        while let Some(id) = self.stirred.pop() {
            self.serve_consumer(id);
        }
        !self.commands.is_empty()
    }

    pub fn hear(&mut self, event: Event<Message>) {
        match event {
            Event::Delivery(delivery) => self.deliver(&delivery),
            Event::Nothing(ConsumerId(id)) => self.run_dry(id),
            Event::Reply { request: Some(request), result } => self.reply(request, result),
            Event::Reply { request: None, result } => tracing::debug!("a command was refused: {result:?}"),
            Event::Evicted(reason) => {
                if self.failure.is_none() {
                    self.flush_accepted();
                    self.fail(Fault::new(ConnectionError::ConnectionForced, reason));
                }
                self.phase = Phase::Over;
            }
            _ => {}
        }
    }

    fn reply(&mut self, request: RequestId, result: Result<Reply, Refusal>) {
        match self.requests.remove(&request) {
            _ if self.is_over() => {}
            Some(Purpose::Transfer(receipt)) => {
                self.answer(&receipt, result.map(|_| None).map_err(Fault::from))
            }
            Some(Purpose::Declare(receipt, number)) => self.declared(&receipt, number, result),
            Some(Purpose::Discharge(receipt, transaction)) => self.discharged(&receipt, transaction, result),
            Some(Purpose::Restraint(id)) => self.restrained(id),
            Some(Purpose::Outcome { session, channel, first, last, state }) => {
                self.confirm_outcome(session, channel, first, last, state);
            }
            Some(Purpose::Close) => {
                self.flush_accepted();
                if self.phase == Phase::Closing {
                    self.output.frame(0, &Close { error: result.err().map(|it| Fault::from(it).into()) });
                }
                self.phase = Phase::Over;
            }
            None => {
                let Some(pause) = &mut self.pause else { return };
                pause.requests.retain(|&other| other != request);
                if pause.result.is_ok() {
                    pause.result = result;
                }
                self.resume();
            }
        }
    }

    /// Reads no further until the core has answered all the commands.
    fn pause(&mut self, step: Step, commands: impl IntoIterator<Item = Command>) {
        let requests = commands.into_iter().map(|command| self.request(command)).collect();
        self.pause = Some(Pause { step, requests, result: Ok(Reply::Done) });
        self.resume();
    }

    fn resume(&mut self) {
        let Some(Pause { step, result, .. }) = self.pause.take_if(|pause| pause.requests.is_empty()) else {
            return;
        };
        self.flush_accepted();
        match step {
            Step::Find(id, attach) => self.found(id, *attach, result),
            Step::Attach(id, answer, role) => {
                self.attached(id, *answer, result.map(|_| role).map_err(Fault::from))
            }
            Step::Detach { channel, handle, closed } => self.detached(channel, handle, closed, result),
            Step::End(channel) => {
                self.drop_session(channel);
                self.output.frame(channel, &End { error: None });
            }
        }
    }

    fn next_number(&mut self) -> u64 {
        self.last_number += 1;
        self.last_number
    }

    fn tell(&mut self, command: Command) {
        self.commands.push_back((None, command));
    }

    fn request(&mut self, command: Command) -> RequestId {
        let request = RequestId(self.next_number());
        self.commands.push_back((Some(request), command));
        request
    }

    fn ask(&mut self, purpose: Purpose, command: Command) {
        let request = self.request(command);
        self.requests.insert(request, purpose);
    }
}
