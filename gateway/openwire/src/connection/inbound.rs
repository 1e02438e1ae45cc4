//! Translates what a client sends into the core's commands.
//!
//! A replay after a reconnect needs little here: the core takes repeated adds as one, and commands for a consumer
//! that has gone are dropped. Only the gateway can tell, though, that a [replay](super::replay) lacks commands.

use std::time::{Duration, Instant};

use bytes::Bytes;
use ferrymq_broker::LoginRefused;
use ferrymq_core::Refusal;
use ferrymq_core::command::{
    Client, Command, ConsumerId, LaneId, Outcome, ProducerId, Rejection, Reply, RequestId, Span,
    Subscription, TransactionId, Xid,
};
use ferrymq_core::message::Envelope;
use tokio::sync::oneshot;

use super::exception::security_exception;
use super::outbound::failure;
use super::replay::Replay;
use super::state::{Consumer, Place, Producer, Purpose, State};
use super::window::{Credit, Window};
use super::{ack, excuse};
use crate::codec::{self as wire, DestinationOperation, Key, TransactionOperation};
use crate::message;

/// The session of consumers that belong to the connection itself.
const CONNECTION_SESSION: i64 = -1;
const TEMPORARY_ADVISORIES: &str = "ActiveMQ.Advisory.Temp";
/// What a client adds to the bytes of a message when it counts it against a producer's window.
const WINDOW_BYTES_PER_MESSAGE: usize = 1024;
/// How long a message rests that a client has withheld as a repeat, if that client may yet roll back its first delivery.
const REPEAT_PAUSE: Duration = Duration::from_millis(250);

/// One thing to do about a client's command. Steps are taken in order, before the next command is read.
pub(super) enum Step {
    Tell(Option<RequestId>, Command),
    /// Answer without the core.
    Answer(Box<wire::Command>),
    /// Check the login. If it is refused, answer with `refusal` and take no further step.
    LogIn {
        user: Option<String>,
        password: Option<String>,
        refusal: Box<wire::Command>,
    },
    /// Read no further until it is known whether the login was accepted: a replay does not wait for that.
    AwaitLogin(oneshot::Receiver<bool>),
    /// The client has said goodbye.
    End,
    /// The peer is a Classic broker of this name.
    RefuseBridge(String),
}

impl Step {
    fn answer(command: impl Into<wire::Command>) -> Self {
        Self::Answer(Box::new(command.into()))
    }
}

pub(super) fn translate(state: &mut State, command: wire::Command, steps: &mut Vec<Step>) {
    if let Some(replay) = &mut state.replay {
        replay.observe(&command);
    }
    let header = command.header();
    let command_id = header.response_required.then_some(header.command_id);
    Inbound { state, command_id, steps }.translate(command);
}

/// For a message of `size` bytes that was skipped.
pub(super) fn refuse_oversized(
    state: &mut State,
    start: wire::MessageStart,
    size: usize,
    limit: usize,
    steps: &mut Vec<Step>,
) {
    if let Some(replay) = &mut state.replay {
        replay.observe_number(start.header.command_id);
    }
    let command_id = start.header.response_required.then_some(start.header.command_id);
    let mut inbound = Inbound { state, command_id, steps };
    let credit = inbound.credit(start.producer.as_ref(), size);
    let refusal = Refusal::OverLimit(format!("the message has {size} bytes; the broker's limit is {limit}"));
    inbound.refuse_send(start.transaction.map(transaction_id), refusal);
    inbound.give_back(credit);
}

struct Inbound<'a> {
    state: &'a mut State,
    /// Set if the client waits for a response, which exactly one of `ask` and `answer` must then arrange.
    command_id: Option<i32>,
    steps: &'a mut Vec<Step>,
}

impl Inbound<'_> {
    fn translate(&mut self, command: wire::Command) {
        use wire::Command as Wire;
        match command {
            Wire::Message(message) => self.send(*message),
            Wire::MessageAck(ack) => self.acknowledge(ack),
            Wire::MessagePull(pull) => self.pull(&pull),
            Wire::TransactionInfo(info) => self.transact(info),
            Wire::ConnectionInfo(info) => self.log_in(info),
            Wire::ProducerInfo(info) => self.add_producer(info),
            Wire::ConsumerInfo(info) => self.add_consumer(info),
            Wire::ConsumerControl(control) => self.set_prefetch(&control),
            Wire::RemoveInfo(removal) => self.remove(&removal),
            Wire::DestinationInfo(info) => {
                let destination = info.destination.unwrap_or_default();
                self.forward(Some(match info.operation {
                    DestinationOperation::Add => Command::CreateDestination(destination),
                    DestinationOperation::Remove => Command::DeleteDestination(destination),
                }));
            }
            Wire::RemoveSubscriptionInfo(info) => {
                self.forward(Some(Command::Unsubscribe { name: info.subscription.unwrap_or_default() }));
            }
            // A keep-alive is answered by another, not by a response.
            Wire::KeepAliveInfo(_) => {
                self.steps.extend(self.command_id.map(|_| Step::answer(wire::KeepAliveInfo::default())));
            }
            Wire::ShutdownInfo(_) => {
                self.forward(None);
                self.steps.push(Step::End);
            }
            Wire::BrokerInfo(info) => {
                let name = info.name.unwrap_or_default();
                self.answer(Err(Refusal::IllegalState(
                    super::ConnectionError::Bridge(name.clone()).to_string(),
                )));
                self.steps.push(Step::RefuseBridge(name));
            }
            // A session is only a part of its members' ids, and a replay may hold stray responses.
            Wire::SessionInfo(_)
            | Wire::ConnectionControl(_)
            | Wire::ConnectionError(_)
            | Wire::Response(_)
            | Wire::ExceptionResponse(_)
            | Wire::DataArrayResponse(_)
            | Wire::IntegerResponse(_) => self.forward(None),
            Wire::MessageDispatch(_) | Wire::ProducerAck(_) | Wire::BrokerSubscriptionInfo(_) => {
                self.answer(Err(Refusal::IllegalState("only a broker may send this command".to_owned())));
            }
        }
    }

    /// Leaves the response to the core's reply.
    fn ask(&mut self, command: Command, purpose: Purpose) {
        let request = self.state.requests.open(self.command_id, purpose);
        self.steps.push(Step::Tell(request, command));
    }

    fn answer(&mut self, result: Result<Reply, Refusal>) {
        self.steps.extend(self.state.response(self.command_id, result, false).map(Step::answer));
    }

    /// With no command, there is nothing to do and the client is told that it is done.
    fn forward(&mut self, command: Option<Command>) {
        match command {
            Some(command) => self.ask(command, Purpose::Plain),
            None => self.answer(Ok(Reply::Done)),
        }
    }

    fn doom(&mut self, transaction: Option<TransactionId>, reason: String) {
        let doom = transaction.map(|transaction| Command::Doom { transaction, reason });
        self.steps.extend(doom.map(|doom| Step::Tell(None, doom)));
    }

    fn log_in(&mut self, info: wire::ConnectionInfo) {
        let refusal = Box::new(failure(self.command_id, security_exception(LoginRefused)));
        self.steps.push(Step::LogIn { user: info.user.clone(), password: info.password, refusal });
        if info.failover_reconnect {
            self.state.is_restoring = true;
            self.state.excuses.note_reconnect();
        }
        let client = Client {
            id: info.connection.value.to_string(),
            client_id: info.client_id,
            user: info.user,
            address: self.state.address.clone(),
            protocol: "openwire",
            reconnects: info.fault_tolerant || info.failover_reconnect,
            resumed: info.failover_reconnect,
            ..Client::default()
        };
        if info.failover_reconnect {
            self.state.replay.get_or_insert_with(Replay::new);
        }
        let (verdict, accepted) = oneshot::channel();
        self.ask(Command::Open(client), Purpose::Login(verdict));
        self.steps.push(Step::AwaitLogin(accepted));
    }

    fn add_producer(&mut self, info: wire::ProducerInfo) {
        let place = (info.producer.session, info.producer.value);
        let window = (info.window_size > 0).then(|| Window::new(info.window_size));
        let number = self.state.producers.add(place, Producer { id: info.producer.clone(), window });
        if self.state.is_restoring {
            self.restore_window(place);
        }
        let (producer, name) = (ProducerId(number), info.producer.to_string());
        let command = Command::AddProducer { producer, name, destination: info.destination };
        self.ask(command, Purpose::AddProducer(number));
    }

    fn restore_window(&mut self, place: Place) {
        let Some(producer) = self.state.producers.find_mut(place) else { return };
        if let Some(size) = producer.window.as_mut().and_then(|window| window.restore(self.state.is_java)) {
            self.state.needs_ticks = true;
            self.steps.push(Step::answer(producer.acknowledgement(size)));
        }
    }

    fn send(&mut self, mut message: wire::Message) {
        self.state.is_restoring = false;
        let lane = LaneId(message.producer.as_ref().map_or(0, |producer| producer.session as u64));
        let transaction = message.transaction.take().map(transaction_id);
        if let (Some(replay), Some(transaction), Some(producer)) =
            (&mut self.state.replay, &transaction, &message.producer)
        {
            replay.send(transaction, (producer.session, producer.value), message.header.command_id);
        }
        let bytes = message.content.iter().chain(&message.properties).map(Bytes::len).sum();
        let credit = self.credit(message.producer.as_ref(), bytes);
        match message::from_wire(message) {
            Ok(mut message) => {
                excuse::remove(&mut message.head.properties);
                let is_transacted = transaction.is_some();
                let command = Command::Send { lane, transaction, message: Box::new(Envelope::seal(message)) };
                match credit {
                    Some(credit) if !is_transacted => return self.ask(command, Purpose::Window(credit)),
                    // In a transaction it must stay a one-way send, whose failure the core holds against the commit.
                    _ => self.ask(command, Purpose::Plain),
                }
            }
            Err(error) => {
                let reason = format!("the properties of a message cannot be read: {error}");
                self.refuse_send(transaction, Refusal::InvalidMessage(reason));
            }
        }
        self.give_back(credit);
    }

    fn give_back(&mut self, credit: Option<wire::ProducerAck>) {
        self.steps.extend(credit.map(|credit| Step::answer(self.state.give_back(credit))));
    }

    fn refuse_send(&mut self, transaction: Option<TransactionId>, refusal: Refusal) {
        if self.command_id.is_none() {
            self.doom(transaction, refusal.to_string());
        }
        self.answer(Err(refusal));
    }

    /// What a message with `bytes` of body and properties takes from its producer's window, if it does.
    fn credit(&mut self, producer: Option<&wire::ProducerId>, bytes: usize) -> Option<wire::ProducerAck> {
        let id = producer.filter(|_| self.command_id.is_none())?;
        let producer = self.state.producers.find_mut((id.session, id.value))?;
        let window = producer.window.as_mut()?;
        let Credit { correction, due } =
            window.sent((WINDOW_BYTES_PER_MESSAGE + bytes).try_into().unwrap_or(i32::MAX));
        self.state.needs_ticks |= window.needs_ticks();
        if correction != 0 {
            self.steps.push(Step::answer(producer.acknowledgement(correction)));
        }
        Some(producer.acknowledgement(due))
    }

    fn add_consumer(&mut self, info: wire::ConsumerInfo) {
        let destination = info.destination.unwrap_or_default();
        let is_built_in =
            info.consumer.session == CONNECTION_SESSION && destination.name.starts_with(TEMPORARY_ADVISORIES);
        let subscription = Subscription {
            name: info.consumer.to_string(),
            destination: destination.clone(),
            selector: info.selector.filter(|selector| !selector.trim().is_empty()),
            durable: info.subscription,
            // An advisory that waited for room could be overtaken by a message that names its destination.
            prefetch: if is_built_in { u32::MAX } else { info.prefetch.try_into().unwrap_or(0) },
            priority: info.priority,
            exclusive: info.exclusive,
            no_local: info.no_local,
            browser: info.browser,
        };
        let place = place(&info.consumer);
        let opened_by = info.header.command_id;
        let number = self
            .state
            .consumers
            .add(place, Consumer { id: info.consumer, destination, is_built_in, opened_by });
        let command =
            Command::AddConsumer { consumer: ConsumerId(number), subscription: subscription.into() };
        self.ask(command, Purpose::AddConsumer(number));
    }

    fn set_prefetch(&mut self, control: &wire::ConsumerControl) {
        let prefetch = control.prefetch.try_into().unwrap_or(0);
        let found = self.state.consumers.find(place(&control.consumer));
        let found = found.filter(|(_, consumer)| !consumer.is_built_in);
        self.forward(
            found.map(|(number, _)| Command::SetPrefetch { consumer: ConsumerId(number), prefetch }),
        );
    }

    fn pull(&mut self, pull: &wire::MessagePull) {
        let wait = (pull.timeout != 0).then(|| Duration::from_millis(pull.timeout.try_into().unwrap_or(0)));
        let found = self.state.consumers.find(place(&pull.consumer));
        self.forward(found.map(|(number, _)| Command::Pull { consumer: ConsumerId(number), wait }));
    }

    fn acknowledge(&mut self, mut ack: wire::MessageAck) {
        let transaction = ack.transaction.take().map(transaction_id);
        let Some((mut span, mut outcome)) = ack::settlement(&ack, transaction) else {
            return self.forward(None);
        };
        let Some((number, consumer)) = self.state.consumers.find(place(&ack.consumer)) else {
            if let Outcome::Consumed(transaction) = outcome {
                self.doom(transaction, "it acknowledged messages of a consumer that had closed".to_owned());
            }
            return self.forward(None);
        };
        // It consumes everything in order, but its count runs on across reconnects.
        if let (true, Span::Range { count, .. }) = (consumer.is_built_in, &mut span) {
            *count = None;
        }
        // A client withholds a message that it has had until the transaction that had it is rolled back. With XA, or
        // in a resource adapter, that can be long after the reconnect that has made the broker send it again.
        if let (Outcome::Rejected(Rejection { repeat: true, .. }), Some(replay)) =
            (&outcome, &self.state.replay)
            && (consumer.id.session == CONNECTION_SESSION || replay.has_used_xa())
            && replay.may_await_rollback(Instant::now())
        {
            outcome = Outcome::Postponed(REPEAT_PAUSE);
        }
        self.forward(Some(Command::Settle { consumer: ConsumerId(number), span, outcome }));
    }

    fn remove(&mut self, removal: &wire::RemoveInfo) {
        let seen = ack::seen(removal);
        let remove_consumer = |number| Command::RemoveConsumer { consumer: ConsumerId(number), seen };
        let remove_producer = |number| Command::RemoveProducer(ProducerId(number));
        let State { consumers, producers, .. } = self.state;
        let last = match &removal.object {
            Some(Key::Consumer(id)) => consumers.remove(place(id)).map(remove_consumer),
            Some(Key::Producer(id)) => producers.remove((id.session, id.value)).map(remove_producer),
            Some(Key::Session(id)) => {
                let producers = producers.remove_session(id.value).into_iter().map(remove_producer);
                let consumers = consumers.remove_session(id.value).into_iter().map(remove_consumer);
                let mut commands = producers.chain(consumers);
                let last = commands.next_back();
                self.steps.extend(commands.map(|command| Step::Tell(None, command)));
                last
            }
            Some(Key::Connection(_)) => {
                consumers.clear();
                producers.clear();
                Some(Command::Close { seen })
            }
            _ => {
                let reason = "only a connection, session, producer or consumer can be removed";
                return self.answer(Err(Refusal::IllegalState(reason.to_owned())));
            }
        };
        self.forward(last);
    }

    fn transact(&mut self, info: wire::TransactionInfo) {
        use TransactionOperation as Operation;
        let transaction = info.transaction.map(transaction_id);
        let purpose =
            if matches!(transaction, Some(TransactionId::Local(_))) { Purpose::Plain } else { Purpose::Xa };
        let number = info.header.command_id;
        if let (
            Operation::End | Operation::CommitOnePhase | Operation::Prepare | Operation::Rollback,
            Some(transaction),
        ) = (info.operation, &transaction)
        {
            self.doom_if_incomplete(transaction, number);
        }
        let command = match (info.operation, transaction) {
            (Operation::Recover, _) => Command::Recover,
            (Operation::Begin, Some(transaction)) => return self.begin(transaction, number, purpose),
            (Operation::Prepare, Some(TransactionId::Xa(xid))) => Command::Prepare(xid),
            (Operation::CommitOnePhase, Some(transaction)) => {
                Command::Commit { transaction, one_phase: true }
            }
            (Operation::CommitTwoPhase, Some(transaction @ TransactionId::Xa(_))) => {
                Command::Commit { transaction, one_phase: false }
            }
            (Operation::Rollback, Some(transaction)) => Command::Rollback(transaction),
            (Operation::End, Some(TransactionId::Xa(xid))) => {
                Command::End { xid, command: number.cast_unsigned().into() }
            }
            // Every command names its branch, and no branch is ever completed heuristically.
            (Operation::End | Operation::Forget, _) => return self.forward(None),
            (operation, _) => {
                let reason = format!("{operation:?} lacks a transaction id of the right kind");
                return self.answer(Err(Refusal::IllegalState(reason)));
            }
        };
        self.ask(command, purpose);
    }

    fn begin(&mut self, transaction: TransactionId, number: i32, purpose: Purpose) {
        let is_followed = self.state.replay.as_mut().is_none_or(|replay| replay.begin(&transaction, number));
        self.ask(Command::Begin(transaction.clone()), purpose);
        if !is_followed {
            self.doom(Some(transaction), "the client replayed too many transactions".to_owned());
        }
    }

    /// The client has done its work in the transaction, with the command of this number.
    fn doom_if_incomplete(&mut self, transaction: &TransactionId, number: i32) {
        let replay = self.state.replay.as_mut();
        let Some(incomplete) = replay.and_then(|replay| replay.end(transaction, number)) else { return };
        // A consumer of the connection itself delivers to any of its sessions.
        let may_have_consumed = self
            .state
            .consumers
            .iter()
            .filter(|it| !it.is_built_in && incomplete.has_gap_after(it.opened_by))
            .any(|consumer| {
                consumer.id.session == CONNECTION_SESSION || incomplete.may_have_used(consumer.id.session)
            });
        if may_have_consumed {
            let reason = "its acknowledgements may have been lost with the connection";
            self.doom(Some(transaction.clone()), reason.to_owned());
        }
    }
}

fn place(id: &wire::ConsumerId) -> Place {
    (id.session, id.value)
}

fn transaction_id(id: wire::TransactionId) -> TransactionId {
    match id {
        wire::TransactionId::Local(id) => TransactionId::Local(id.value as u64),
        wire::TransactionId::Xa(wire::XaTransactionId { format, global, branch }) => {
            TransactionId::Xa(Xid { format, global, branch })
        }
    }
}
