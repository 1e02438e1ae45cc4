//! A broker without I/O. After every commit it checks that the standby equals the master, restarts the standby from
//! its checkpoint, and drops every body that the checkpoints call dead.

use std::collections::{BTreeMap, VecDeque};
use std::sync::Arc;
use std::time::Duration;

use bytes::Bytes;
use ferrymq_core::admin::{Action, Objection};
use ferrymq_core::command::*;
use ferrymq_core::message::{Envelope, Head, Home, Locator, Message, MessageId, Value};
use ferrymq_core::settings::{PolicyRule, Settings};
use ferrymq_core::stats::QueueStats;
use ferrymq_core::{Core, Destination, Effect, FormatLevel, Proposal, Refusal, Request, Sequence, Timestamp};

pub type Got = Delivery<Message>;

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Consumer(pub ConnectionId, pub ConsumerId);

struct Node {
    core: Core,
    bodies: BTreeMap<u64, Bytes>,
}

impl Node {
    fn apply(&mut self, proposal: &Proposal) -> Vec<u8> {
        for (id, body) in &proposal.bodies {
            assert!(self.bodies.insert(id.0, body.clone()).is_none(), "body {id:?} is written twice");
        }
        self.core.apply(proposal.records.clone()).unwrap();
        let checkpoint = self.core.checkpoint();
        let live = checkpoint.live_bodies();
        self.bodies.retain(|id, _| {
            live.get(live.partition_point(|ids| ids.end <= *id)).is_some_and(|ids| ids.contains(id))
        });
        let mut bytes = Vec::new();
        checkpoint.write_to(&mut bytes).unwrap();
        bytes
    }
}

pub struct Rig {
    master: Node,
    standby: Node,
    pub scratch: BTreeMap<u64, Bytes>,
    pub in_flight: VecDeque<Proposal>,
    /// While set, nothing is committed.
    pub stalled: bool,
    /// Unless this is set, the standby is left out and no body is dropped, so that a commit costs only its own work.
    pub is_checked: bool,
    /// The size of each batch that has been committed.
    pub batches: Vec<usize>,
    pub now: Timestamp,
    pub events: Vec<(ConnectionId, Event<Message>)>,
    /// To operators' orders.
    pub answers: BTreeMap<u64, Result<Arc<Action>, Objection>>,
    pub broker_id: String,
    pub founding_level: FormatLevel,
    ids: u64,
}

pub fn queue(name: &str) -> Destination {
    Destination::queue(name)
}

pub fn topic(name: &str) -> Destination {
    Destination::topic(name)
}

/// A persistent message whose body, and whose producer's name, is `text`.
pub fn message(to: Destination, text: &str) -> Message {
    let id = MessageId { producer: text.to_owned(), sequence: 1, text: None };
    let head = Head { id, destination: to, persistent: true, priority: 4, ..Head::default() };
    Message { head, body: Bytes::copy_from_slice(text.as_bytes()) }
}

pub fn with(mut message: Message, change: impl FnOnce(&mut Head)) -> Message {
    change(&mut message.head);
    message
}

pub fn fleeting(to: Destination, text: &str) -> Message {
    with(message(to, text), |head| head.persistent = false)
}

pub fn tagged(to: Destination, text: &str, name: &str, value: Value) -> Message {
    with(message(to, text), |head| head.properties.set(name, value))
}

pub fn text(delivery: &Got) -> &str {
    std::str::from_utf8(&delivery.message.body).unwrap()
}

pub fn texts(deliveries: &[Got]) -> Vec<&str> {
    deliveries.iter().map(text).collect()
}

pub fn counts(deliveries: &[Got]) -> Vec<(&str, u32)> {
    deliveries.iter().map(|delivery| (text(delivery), delivery.redeliveries)).collect()
}

pub fn from(destination: Destination) -> Subscription {
    Subscription { destination, prefetch: 1000, ..Subscription::default() }
}

pub fn send(lane: u64, transaction: Option<TransactionId>, message: Message) -> Command {
    Command::Send { lane: LaneId(lane), transaction, message: Box::new(Envelope::seal(message)) }
}

pub fn settle(consumer: Consumer, sequence: Sequence, outcome: Outcome) -> Command {
    Command::Settle { consumer: consumer.1, span: Span::One(sequence), outcome }
}

impl Rig {
    pub fn new() -> Self {
        Self::with(|_| {})
    }

    /// The rule covers every queue, unless `change` gives it another pattern.
    pub fn with_policy(change: impl FnOnce(&mut PolicyRule)) -> Self {
        let mut rule = PolicyRule { pattern: queue(">"), ..PolicyRule::default() };
        change(&mut rule);
        Self::with(|settings| settings.policies.push(rule))
    }

    pub fn with(change: impl FnOnce(&mut Settings)) -> Self {
        Self::at_level(FormatLevel::HIGHEST, change)
    }

    /// A broker that was founded at this format level.
    pub fn at_level(founding_level: FormatLevel, change: impl FnOnce(&mut Settings)) -> Self {
        let mut settings = Settings::new("test");
        change(&mut settings);
        let node = || Node { core: Core::new(settings.clone()), bodies: BTreeMap::new() };
        let mut rig = Self {
            master: node(),
            standby: node(),
            scratch: BTreeMap::new(),
            in_flight: VecDeque::new(),
            stalled: false,
            is_checked: true,
            batches: Vec::new(),
            now: Timestamp(1_700_000_000_000),
            events: Vec::new(),
            answers: BTreeMap::new(),
            broker_id: format!("id of {}", settings.broker_name),
            founding_level,
            ids: 0,
        };
        rig.fail_over();
        rig
    }

    pub fn core(&mut self) -> &mut Core {
        &mut self.master.core
    }

    pub fn stored_bodies(&self) -> usize {
        self.standby.bodies.len()
    }

    /// What a checkpoint of the master would keep now.
    #[allow(dead_code, reason = "only the model uses it")]
    pub fn live_bodies(&mut self) -> impl Iterator<Item = &Bytes> {
        let live = self.master.core.checkpoint().live_bodies();
        live.into_iter().flat_map(|ids| self.master.bodies.range(ids)).map(|(_, body)| body)
    }

    /// The master dies with whatever is not committed, and the standby takes over.
    pub fn fail_over(&mut self) {
        std::mem::swap(&mut self.master, &mut self.standby);
        (self.in_flight, self.scratch, self.stalled) = Default::default();
        self.standby.core.begin_epoch();
        self.master.core.begin_epoch();
        self.master.core.set_time(self.now);
        self.master.core.lead(&self.broker_id, self.founding_level);
        self.run();
    }

    pub fn reconfigure(&mut self, settings: Settings) {
        self.standby.core.reconfigure(settings.clone());
        self.master.core.reconfigure(settings);
        self.run();
    }

    pub fn commit_one(&mut self) -> bool {
        let Some(proposal) = self.in_flight.pop_front() else { return false };
        self.batches
            .push(proposal.records.len() + proposal.bodies.iter().map(|(_, body)| body.len()).sum::<usize>());
        if !self.is_checked {
            self.master.bodies.extend(proposal.bodies.into_iter().map(|(id, body)| (id.0, body)));
            self.master.core.apply(proposal.records).unwrap();
            return true;
        }
        let state = self.standby.apply(&proposal);
        assert!(state == self.master.apply(&proposal), "the standby differs from the master");
        self.standby.core.restore(&mut state.as_slice()).unwrap();
        true
    }

    pub fn bodies_at(&self, locator: &Locator) -> Option<Vec<Bytes>> {
        let home = if locator.home == Home::Log { &self.master.bodies } else { &self.scratch };
        locator.ids().map(|id| home.get(&id).cloned()).collect()
    }

    pub fn read(&self, locator: &Locator) -> Option<Message> {
        Some(locator.open(self.bodies_at(locator)?).unwrap())
    }

    fn tell(&mut self, connection: ConnectionId, event: Event<Locator>) {
        let event = event.read_with(|delivery| {
            let message = self.read(&delivery.message)?;
            Some(delivery.with(message))
        });
        self.events.push((connection, event.expect("a delivered message can be read")));
    }

    /// Runs until nothing more happens without input or the passing of time.
    pub fn run(&mut self) {
        assert!((0..100_000).any(|_| !self.step()), "the core never comes to rest");
    }

    /// One step of the core, and the commit of one batch. Returns whether there may be more to do.
    pub fn step(&mut self) -> bool {
        let core = &mut self.master.core;
        core.advance();
        self.in_flight.extend(std::iter::from_fn(|| core.poll_proposal()));
        let mut effects = Vec::new();
        core.take_effects(&mut effects);
        let mut busy = core.next_deadline().is_some_and(|at| at <= self.now);
        for effect in effects {
            match effect {
                Effect::Tell(connection, event) | Effect::Finished { connection, reply: Some(event), .. } => {
                    self.tell(connection, event);
                }
                Effect::Finished { .. } => {}
                Effect::Answer(order, answer) => drop(self.answers.insert(order.0, answer)),
                Effect::Keep(id, body) => assert!(self.scratch.insert(id.0, body).is_none()),
                Effect::Release(id) => {
                    assert!(self.scratch.remove(&id.0).is_some(), "{id:?} is released twice")
                }
                Effect::Run(mut job) => {
                    for (index, locator) in job.locators().to_vec().iter().enumerate() {
                        self.read(locator).into_iter().for_each(|message| job.feed(index, message));
                    }
                    self.master.core.finish_job(*job);
                    busy = true;
                }
            }
        }
        (!self.stalled && self.commit_one()) || busy
    }

    pub fn resume(&mut self) {
        self.stalled = false;
        self.run();
    }

    /// Moves the clock on, stopping at each of the core's deadlines.
    pub fn wait(&mut self, millis: u64) {
        let end = self.now + Duration::from_millis(millis);
        while self.now < end {
            self.now = self.master.core.next_deadline().unwrap_or(end).clamp(Timestamp(self.now.0 + 1), end);
            self.master.core.set_time(self.now);
            self.run();
        }
    }

    pub fn next_id(&mut self) -> u64 {
        self.ids += 1;
        self.ids
    }

    /// Hands the command to the core, which does nothing more until it is run.
    pub fn post(&mut self, connection: ConnectionId, command: Command) -> RequestId {
        let id = RequestId(self.next_id());
        self.master.core.handle(connection, Request { id: Some(id), weight: 0 }, command);
        id
    }

    pub fn ask(&mut self, connection: ConnectionId, command: Command) -> RequestId {
        let id = self.post(connection, command);
        self.run();
        id
    }

    pub fn reply(&mut self, id: RequestId) -> Option<Result<Reply, Refusal>> {
        let wanted =
            |(_, event): &mut _| matches!(event, Event::Reply { request, .. } if *request == Some(id));
        let Some((_, Event::Reply { result, .. })) = self.events.extract_if(.., wanted).next() else {
            return None;
        };
        Some(result)
    }

    pub fn call(&mut self, connection: ConnectionId, command: Command) -> Result<Reply, Refusal> {
        let id = self.ask(connection, command);
        self.reply(id).expect("the command is answered")
    }

    pub fn connect_as(&mut self, change: impl FnOnce(&mut Client)) -> ConnectionId {
        let id = ConnectionId(self.next_id());
        let mut client =
            Client { id: format!("connection-{}", id.0), login: Login::Trusted, ..Client::default() };
        change(&mut client);
        self.call(id, Command::Open(client)).unwrap();
        id
    }

    pub fn connect(&mut self) -> ConnectionId {
        self.connect_as(|_| {})
    }

    pub fn crash(&mut self, connection: ConnectionId) {
        self.master.core.disconnect(connection);
        self.run();
    }

    pub fn close(&mut self, connection: ConnectionId, seen: Seen) {
        self.call(connection, Command::Close { seen }).unwrap();
    }

    /// Sends from a connection of its own, and expects the confirms.
    pub fn send_all(&mut self, messages: impl IntoIterator<Item = Message>) {
        let connection = self.connect();
        messages.into_iter().for_each(|message| {
            self.master.core.handle(connection, Request::default(), send(0, None, message));
        });
        self.close(connection, Seen::None);
        assert!(
            !self.events.iter().any(|(to, _)| *to == connection),
            "a send was refused: {:?}",
            self.events
        );
    }

    pub fn fill(&mut self, to: &str, texts: &[&str]) {
        self.send_all(texts.iter().map(|text| message(queue(to), text)));
    }

    pub fn try_consume(&mut self, on: ConnectionId, subscription: Subscription) -> Result<Consumer, Refusal> {
        let consumer = ConsumerId(self.next_id());
        self.call(on, Command::AddConsumer { consumer, subscription: Box::new(subscription) })?;
        Ok(Consumer(on, consumer))
    }

    /// A consumer on a connection of its own.
    pub fn consume(&mut self, subscription: Subscription) -> Consumer {
        let connection = self.connect();
        self.try_consume(connection, subscription).unwrap()
    }

    /// What has been delivered since the last call.
    pub fn received(&mut self, Consumer(connection, id): Consumer) -> Vec<Got> {
        let wanted = |(to, event): &mut _| {
            *to == connection && matches!(event, Event::Delivery(got) if got.consumer == id)
        };
        let events = self.events.extract_if(.., wanted);
        events
            .filter_map(|(_, event)| if let Event::Delivery(got) = event { Some(got) } else { None })
            .collect()
    }

    pub fn was_told(&mut self, connection: ConnectionId, event: &Event<Message>) -> bool {
        self.events.extract_if(.., |(to, told)| *to == connection && told == event).count() == 1
    }

    pub fn settle(&mut self, consumer: Consumer, got: &Got, outcome: Outcome) {
        self.call(consumer.0, settle(consumer, got.sequence, outcome)).unwrap();
    }

    pub fn ack(&mut self, consumer: Consumer, got: &Got) {
        self.settle(consumer, got, Outcome::Consumed(None));
    }

    /// Consumes all that the queue will give now.
    pub fn drain(&mut self, name: &str) -> Vec<Got> {
        let consumer = self.consume(Subscription { prefetch: u32::MAX, ..from(queue(name)) });
        let all = self.received(consumer);
        if let Some(last) = all.last() {
            let span = Span::Range { first: None, last: last.sequence, count: None };
            self.post(
                consumer.0,
                Command::Settle { consumer: consumer.1, span, outcome: Outcome::Consumed(None) },
            );
        }
        self.close(consumer.0, Seen::None);
        all
    }

    pub fn stats(&mut self, name: &str) -> Option<QueueStats> {
        self.core().queues().unwrap().into_iter().find(|stats| &*stats.destination.name == name)
    }
}
