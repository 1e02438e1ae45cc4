//! Seeded histories of every command in any order. Nothing may panic, go unanswered, stay held or be left behind.

mod ill_formed;

use std::collections::BTreeMap;
use std::time::Duration;

use ferrymq_core::bridge::*;
use ferrymq_core::command::*;
use ferrymq_core::message::{Envelope, Message, MessageId, Route, Value};
use ferrymq_core::settings::*;
use ferrymq_core::topology::*;
use ferrymq_core::{Destination, DestinationKind, Sequence};
use ferrymq_proto::network::{Interest, SubscriptionName, interest};
use ferrymq_proto::record::{CreateQueue, DurableSubscription};

use crate::exchanges::binding;
use crate::net::rules;
use crate::rig::*;

const PLAIN: &[&str] = &[
    "q",
    "q",
    "q",
    "r.x",
    "topic://t",
    "topic://t",
    "topic://VirtualTopic.v",
    "Consumer.A.VirtualTopic.v",
    "temp-queue://one",
    "temp-topic://two",
    "ActiveMQ.DLQ",
    "q,topic://t,r.x",
    "forwarding",
];
const UNUSUAL: &[&str] = &[
    ">",
    "topic://>",
    "r.*",
    "Consumer.B.VirtualTopic.>",
    "topic://ActiveMQ.Advisory.>",
    "",
    "temp-queue://one,two",
];
const DECLARED: [&str; 4] = ["q", "d", "e", "ActiveMQ.DLQ"];
const EXCHANGES: [&str; 4] = ["", "x", "y", "amq.fanout"];
const PEERS: [&str; 2] = ["b", "c"];

struct History {
    rig: Rig,
    random: fastrand::Rng,
    connections: Vec<ConnectionId>,
    /// With the peer of each.
    links: BTreeMap<ConnectionId, &'static str>,
    /// What each consumer has been sent, and the transfers that each link has.
    consumers: BTreeMap<Consumer, Vec<Sequence>>,
    transfers: Vec<(ConnectionId, u64)>,
    unanswered: BTreeMap<u64, ConnectionId>,
    /// Whether a policy can hold a send for good.
    may_hold: bool,
}

fn settings(random: &mut fastrand::Rng, settings: &mut Settings) {
    let when_full = [WhenFull::Block, WhenFull::Refuse, WhenFull::DropOldest];
    for pattern in [queue(">"), topic(">")] {
        let dead_letter = [DeadLetterTarget::Individual("DLQ.".into()), DeadLetterTarget::Discard];
        settings.policies.push(PolicyRule {
            pattern,
            dead_letter: random.choice(dead_letter).filter(|_| random.bool()),
            process_non_persistent: Some(random.bool()),
            max_deliveries: random.bool().then(|| random.u32(1..4)),
            redelivery_delay: random.bool().then_some(Duration::from_millis(20)),
            max_messages: random.bool().then(|| random.u64(1..12)),
            when_full: random.choice(when_full),
            subscriber_max_messages: random.bool().then(|| random.u64(1..6)),
            slow_subscriber: random.choice(when_full),
            max_prefetch: random.bool().then_some(2),
            prioritized: Some(random.bool()),
            idle_timeout: random.bool().then_some(Duration::from_millis(150)),
            ..PolicyRule::default()
        });
    }
    let forward_to = [queue("q"), topic("t")].map(|to| Forward { to, selector: None }).into();
    settings.composites.push(Composite {
        from: queue("forwarding"),
        forward_to,
        forward_only: random.bool(),
    });
    settings.limits.temporary_grace = Duration::from_millis(200);
    if random.u8(..4) == 0 {
        let limits = &mut settings.limits;
        (limits.destinations, limits.audit_ranges, limits.transaction_messages) = (6, 4, 3);
    }
}

impl History {
    fn new(seed: u64) -> Self {
        let mut random = fastrand::Rng::with_seed(seed);
        let mut may_hold = false;
        let rig = Rig::with(|all| {
            settings(&mut random, all);
            let holds = |rule: &PolicyRule| rule.max_messages.or(rule.subscriber_max_messages).is_some();
            may_hold = all.policies.iter().any(holds);
        });
        Self {
            rig,
            may_hold,
            random,
            connections: Vec::new(),
            links: BTreeMap::new(),
            consumers: BTreeMap::new(),
            transfers: Vec::new(),
            unanswered: BTreeMap::new(),
        }
    }

    fn pick<T: Clone>(&mut self, from: &[T]) -> T {
        from[self.random.usize(..from.len())].clone()
    }

    fn rarely(&mut self) -> bool {
        self.random.u8(..8) == 0
    }

    fn destination(&mut self) -> Destination {
        let names = if self.rarely() { UNUSUAL } else { PLAIN };
        Destination::parse(self.pick(names), DestinationKind::Queue)
    }

    fn selector(&mut self) -> Option<String> {
        self.pick(&[None, None, None, Some("n = 0"), Some("n > 0")]).map(Into::into)
    }

    fn xid(&mut self) -> Xid {
        Xid { format: self.random.i32(0..3), global: "g".into(), branch: "b".into() }
    }

    fn transaction(&mut self) -> TransactionId {
        if self.random.bool() { TransactionId::Local(1) } else { TransactionId::Xa(self.xid()) }
    }

    fn message(&mut self) -> Message {
        let mut message = tagged(self.destination(), "m", "n", Value::Int(self.random.i32(0..3)));
        let head = &mut message.head;
        head.id = MessageId {
            producer: self.pick(&["p", "o", ""]).into(),
            sequence: self.random.u64(..200),
            text: None,
        };
        (head.persistent, head.priority) = (self.random.u8(..3) > 0, self.random.u8(..12));
        head.group = self.pick(&[None, None, Some("g"), Some("h")]).map(Into::into);
        head.group_sequence = -i32::from(self.rarely());
        head.timestamp = Some(self.rig.now);
        head.expires = self.rarely().then(|| self.rig.now + Duration::from_millis(self.random.u64(..200)));
        head.reply_to = self.rarely().then(|| self.destination());
        match self.random.u8(..60) {
            0..3 => head.properties.set("AMQ_SCHEDULED_DELAY", Value::Long(50)),
            3..5 => {
                head.properties.set("AMQ_SCHEDULED_PERIOD", Value::Long(40));
                head.properties.set("AMQ_SCHEDULED_REPEAT", Value::Int(2));
            }
            5 => {
                (head.destination, head.reply_to) =
                    (topic("ActiveMQ.Scheduler.Management"), Some(self.destination()));
                head.properties.set("AMQ_SCHEDULER_ACTION", self.pick(&["BROWSE", "REMOVEALL"]).into());
            }
            6 => message.body = vec![0; 700_000].into(),
            _ => {}
        }
        if self.random.u8(..3) == 0 {
            let (exchange, key) = (self.pick(&EXCHANGES).into(), self.pick(&DECLARED).into());
            message.head.route = Some(Route { exchange, key, body_bytes: 1, ..Route::default() }.into());
        }
        message
    }

    fn seen(&mut self, consumer: Consumer) -> Seen {
        let through = Seen::Through(self.sequence(consumer));
        let at_most = Seen::AtMost(self.sequence(consumer));
        self.pick(&[Seen::None, Seen::Unknown, Seen::Interrupted, through, at_most])
    }

    fn sequence(&mut self, consumer: Consumer) -> Sequence {
        let latest = self.consumers.get(&consumer).into_iter().flat_map(|got| got.iter().rev().take(4));
        self.random.choice(latest.copied().collect::<Vec<_>>()).unwrap_or_default()
    }

    fn post(&mut self, from: ConnectionId, command: Command) {
        let request = self.rig.post(from, command);
        self.unanswered.insert(request.0, from);
    }

    fn forget(&mut self, connection: ConnectionId) {
        self.connections.retain(|&other| other != connection);
        self.links.remove(&connection);
        self.consumers.retain(|consumer, _| consumer.0 != connection);
        self.unanswered.retain(|_, from| *from != connection);
    }

    fn open(&mut self) {
        let connection = ConnectionId(self.rig.next_id());
        let client = Client {
            id: self.random.u8(..12).to_string(),
            client_id: self.pick(&[None, Some("x"), Some("y")]).map(Into::into),
            reconnects: self.random.bool(),
            resumed: self.random.bool(),
            ..Client::default()
        };
        self.post(connection, Command::Open(client));
        self.connections.push(connection);
    }

    fn client_command(&mut self, from: ConnectionId) {
        let command = match self.random.u8(..100) {
            0..42 => {
                let transaction = (self.random.u8(..3) == 0).then(|| self.transaction());
                transaction.iter().for_each(|id| self.post(from, Command::Begin(id.clone())));
                let envelope = Envelope::seal(self.message());
                let envelope = if self.rarely() { envelope.mandatory() } else { envelope };
                Command::Send { lane: LaneId(self.random.u64(..2)), transaction, message: envelope.into() }
            }
            42..58 => {
                let durable = self.rarely().then(|| "s".to_owned());
                let subscription = Subscription {
                    selector: self.selector(),
                    prefetch: self.pick(&[0, 1, 3, 100]),
                    priority: self.random.i8(-1..2),
                    exclusive: self.rarely(),
                    no_local: self.rarely(),
                    browser: self.rarely(),
                    destination: if durable.is_some() && !self.rarely() {
                        topic("t")
                    } else {
                        self.destination()
                    },
                    durable,
                    ..Subscription::default()
                };
                let consumer = ConsumerId(self.rig.next_id());
                self.consumers.insert(Consumer(from, consumer), Vec::new());
                Command::AddConsumer { consumer, subscription: subscription.into() }
            }
            58..68 => Command::Commit { transaction: self.transaction(), one_phase: self.random.u8(..4) > 0 },
            68..74 => Command::Prepare(self.xid()),
            74..78 => Command::Rollback(self.transaction()),
            78 => Command::Doom { transaction: self.transaction(), reason: "doomed".into() },
            79 => Command::Recover,
            80..86 => Command::CreateDestination(self.destination()),
            86..91 => Command::DeleteDestination(self.destination()),
            91..93 => Command::Unsubscribe { name: "s".into() },
            93..95 => {
                let (producer, destination) = (ProducerId(self.random.u64(..2)), Some(self.destination()));
                Command::AddProducer { producer, name: "p".into(), destination }
            }
            95 => Command::RemoveProducer(ProducerId(self.random.u64(..2))),
            96 => {
                Command::Bridge(BridgeCommand::SetPaused { bridge: "bridge".into(), paused: self.rarely() })
            }
            97 => {
                let (peer, delivered) = (self.pick(&PEERS).into(), self.random.bool());
                Command::Bridge(BridgeCommand::Resolve { bridge: "bridge".into(), peer, delivered })
            }
            _ => Command::Close { seen: self.pick(&[Seen::None, Seen::Unknown]) },
        };
        self.post(from, command);
    }

    fn queue_options(&mut self) -> QueueOptions {
        let mut millis =
            |max| (self.random.u8(..3) == 0).then(|| Duration::from_millis(self.random.u64(1..max)));
        QueueOptions {
            message_ttl: millis(100),
            expires: millis(2000),
            durable: self.random.bool(),
            exclusive: self.rarely(),
            auto_delete: self.rarely(),
            max_length: self.random.bool().then(|| self.random.u64(..4)),
            max_length_bytes: self.rarely().then_some(3),
            overflow: self.pick(&[Overflow::DropHead, Overflow::RejectPublish, Overflow::RejectPublishDlx]),
            dead_letter_exchange: (!self.rarely()).then(|| self.pick(&EXCHANGES).into()),
            dead_letter_routing_key: self.random.bool().then(|| self.pick(&DECLARED).into()),
            keeps_dead_letters: self.random.bool(),
            max_priority: self.pick(&[None, Some(3), Some(255)]),
            delivery_limit: self.random.bool().then_some(1),
            single_active_consumer: self.rarely(),
            ..QueueOptions::default()
        }
    }

    fn topology_command(&mut self, from: ConnectionId) {
        let (name, exchange) = (self.pick(&DECLARED).to_owned(), self.pick(&EXCHANGES).to_owned());
        let mut binding = binding(&exchange, &name, self.pick(&["#", "q"]));
        if self.rarely() {
            binding.target = BindingTarget::Exchange(self.pick(&EXCHANGES).into());
        }
        let (consumer, lane) = (ConsumerId(self.rig.next_id()), LaneId(self.random.u64(..2)));
        let topology = |command| Command::Topology(Box::new(command));
        let command = match self.random.u8(..30) {
            0..8 => topology(TopologyCommand::DeclareQueue { name, options: Some(self.queue_options()) }),
            8..11 => {
                let kind = self.pick(&[ExchangeKind::Direct, ExchangeKind::Topic, ExchangeKind::Headers]);
                let alternate = self.rarely().then(|| self.pick(&EXCHANGES).into());
                let options =
                    ExchangeOptions { kind, alternate, auto_delete: self.rarely(), ..Default::default() };
                topology(TopologyCommand::DeclareExchange { name: exchange, options: Some(options) })
            }
            11..17 => topology(TopologyCommand::Bind(binding)),
            17 => topology(TopologyCommand::Unbind(binding)),
            18 => topology(TopologyCommand::DeleteExchange { name: exchange, if_unused: false }),
            19 => topology(TopologyCommand::PurgeQueue { name }),
            20..22 => topology(TopologyCommand::DeleteQueue { name, if_unused: false, if_empty: false }),
            22 => Command::LimitLane { lane, prefetch: self.random.u32(..3) },
            23..26 => Command::Get { consumer, queue: name },
            _ => {
                let (prefetch, exclusive) = (self.pick(&[1, 100]), self.rarely());
                let subscription =
                    Subscription { destination: queue(&name), prefetch, exclusive, ..Default::default() };
                Command::Consume { consumer, lane, subscription: subscription.into() }
            }
        };
        if matches!(command, Command::Get { .. } | Command::Consume { .. }) {
            self.consumers.insert(Consumer(from, consumer), Vec::new());
        }
        self.post(from, command);
    }

    fn consumer_command(&mut self, key @ Consumer(from, consumer): Consumer) {
        let command = match self.random.u8(..20) {
            0..3 => Command::RemoveConsumer { consumer, seen: self.seen(key) },
            3 => Command::SetPrefetch { consumer, prefetch: self.pick(&[0, 1, u32::MAX]) },
            6 => Command::RetireConsumer(consumer),
            4..6 => {
                let wait = self.pick(&[None, Some(0), Some(30)]).map(Duration::from_millis);
                Command::Pull { consumer, wait }
            }
            _ => {
                let (first, last) = (self.random.bool().then(|| self.sequence(key)), self.sequence(key));
                let count = self.pick(&[None, None, Some(2), Some(3)]);
                let span = self.pick(&[Span::One(last), Span::Range { first, last, count }]);
                let outcome = match self.random.u8(..11) {
                    0 => Outcome::Seen,
                    1 => self.pick(&[Outcome::Released, Outcome::Returned]),
                    2 => Outcome::Expired,
                    3 => Outcome::Rejected(Rejection::default()),
                    4..6 => Outcome::Consumed(None),
                    6..8 => Outcome::Discarded,
                    _ => {
                        let transaction = self.transaction();
                        self.post(from, Command::Begin(transaction.clone()));
                        Outcome::Consumed(Some(transaction))
                    }
                };
                Command::Settle { consumer, span, outcome }
            }
        };
        self.post(from, command);
    }

    fn peering(&mut self, peer: &str) -> Peering {
        let rules = Rules {
            duplex: !self.rarely(),
            prefetch: self.random.u32(1..4),
            conduit_subscriptions: self.random.bool(),
            static_include: self.rarely().then(|| self.destination().into()).into_iter().collect(),
            scope: self.rarely().then(|| Scope { include: vec![], exclude: vec![self.destination().into()] }),
            ..rules(self.random.u32(1..4))
        };
        let (bridge, dialed) = ("bridge".into(), self.random.bool());
        Peering { bridge, dialed, rules, peer: peer.into(), peer_id: peer.into(), peer_epoch: 1 }
    }

    fn join(&mut self) {
        let (connection, peer) = (self.rig.connect(), self.pick(&PEERS));
        let peering = self.peering(peer);
        self.post(connection, Command::Bridge(BridgeCommand::Join(peering.into())));
        self.links.insert(connection, peer);
    }

    fn peer_command(&mut self, mut from: ConnectionId, peer: &str) {
        let name = SubscriptionName { client_id: self.pick(&["x", "y"]).into(), name: "s".into() };
        let kind = match self.random.u8(..10) {
            0..3 => {
                let transfer = Transfer {
                    number: if self.rarely() { u64::MAX } else { self.random.u64(..500) },
                    floor: 0,
                    subscription: self.rarely().then_some(name),
                    addressee: self.pick(&["", "test", "b", "c"]).into(),
                    failures: self.pick(&[0, 1, u32::MAX]),
                    suspect: self.rarely(),
                    subscription_version: self.pick(&[0, 5, u64::MAX]),
                };
                let mut message = self.message();
                message.head.destination =
                    message.head.destination.parts().map_or(queue(""), |parts| parts[0].clone());
                return self.post(from, Command::Bridge(BridgeCommand::transfer(peer, transfer, message)));
            }
            3..6 if !self.transfers.is_empty() => {
                let number;
                (from, number) = self.transfers.remove(self.random.usize(..self.transfers.len()));
                signal::Kind::Answer(Answer {
                    number,
                    refusal: self.rarely().then(|| "no".into()),
                    more: if self.rarely() { u64::MAX } else { 0 },
                })
            }
            6 => {
                let subscription = DurableSubscription {
                    client_id: name.client_id,
                    name: name.name,
                    selector: self.selector(),
                    version: self.rig.now.0 + self.random.u64(..20) - 10,
                    ..Default::default()
                };
                let destination = (!self.rarely()).then(|| topic("t").into());
                signal::Kind::Definition(CreateQueue {
                    queue: 0,
                    destination,
                    subscription: Some(subscription),
                })
            }
            _ => {
                let destination = self.destination();
                let subject = match self.random.u8(..8) {
                    0..2 => None,
                    2 => Some(interest::Subject::Subscriber(name)),
                    3 => Some(interest::Subject::Temporary(
                        Destination::new(DestinationKind::TemporaryQueue, "one").into(),
                    )),
                    _ => Some(interest::Subject::Consumer(interest::Consumer {
                        destination: Some(destination.into()),
                        selector: self.selector(),
                    })),
                };
                let path = ["far", peer][self.random.usize(..2)..]
                    .iter()
                    .map(|&name| name.to_owned())
                    .collect::<Vec<_>>();
                signal::Kind::Interest(Interest {
                    origin: path[0].clone(),
                    id: self.random.u64(..4),
                    path,
                    subject,
                })
            }
        };
        self.post(from, Command::Bridge(BridgeCommand::Signal(Box::new(Signal { kind: Some(kind) }))));
    }

    fn observe(&mut self) {
        for (to, event) in std::mem::take(&mut self.rig.events) {
            match event {
                Event::Reply { request, .. } => _ = request.map(|id| self.unanswered.remove(&id.0)),
                Event::Evicted(_) => self.forget(to),
                Event::Delivery(Delivery { transfer: Some(transfer), .. }) => {
                    self.transfers.push((to, transfer.number))
                }
                Event::Delivery(got) => {
                    self.consumers.entry(Consumer(to, got.consumer)).or_default().push(got.sequence);
                }
                _ => {}
            }
        }
    }

    fn step(&mut self) {
        let connection = self.random.choice(self.connections.iter().rev().take(4).copied());
        let consumer = self.random.choice(self.consumers.keys().copied());
        let link = self.random.choice(self.links.clone());
        match (self.random.u16(..230), connection, consumer, link) {
            (0..80, Some(from), ..) => self.client_command(from),
            (200.., Some(from), ..) => self.topology_command(from),
            (80..115, _, Some(consumer), _) => self.consumer_command(consumer),
            (115..150, .., Some((from, peer))) => self.peer_command(from, peer),
            (150..155, ..) | (_, None, ..) => self.open(),
            (155..158, ..) => self.join(),
            (158..160, Some(lost), ..) | (160, .., Some((lost, _))) => {
                self.rig.core().disconnect(lost);
                self.forget(lost);
            }
            (161, ..) => {
                self.rig.fail_over();
                self.everybody().into_iter().for_each(|lost| self.forget(lost));
                self.unanswered.clear();
            }
            (162..164, ..) => {
                let (log_full, scratch_full) = (self.rarely(), self.rarely());
                self.rig.core().set_pressure(log_full, scratch_full);
            }
            (164..170, ..) => self.rig.stalled = self.random.bool(),
            (170..182, ..) => {
                let millis = self.pick(&[3, 3, 60, 600]);
                self.rig.wait(millis);
            }
            _ => _ = self.rig.commit_one(),
        }
        if self.random.u8(..3) > 0 {
            self.rig.run();
            self.observe();
        }
    }

    fn everybody(&self) -> Vec<ConnectionId> {
        self.connections.iter().chain(self.links.keys()).copied().collect()
    }

    /// With everybody gone and nothing in doubt, every message can be had, and then nothing is left.
    fn clear_up(&mut self) {
        self.rig.core().set_pressure(false, false);
        self.rig.resume();
        self.rig.wait(10);
        self.observe();
        if !self.may_hold {
            assert_eq!(self.unanswered, BTreeMap::new());
        }
        let (everybody, rig) = (self.everybody(), &mut self.rig);
        everybody.into_iter().for_each(|connection| rig.crash(connection));
        let operator = rig.connect();
        for peer in PEERS {
            let resolve =
                BridgeCommand::Resolve { bridge: "bridge".into(), peer: peer.into(), delivered: false };
            rig.ask(operator, Command::Bridge(resolve));
        }
        let Ok(Reply::InDoubt(xids)) = rig.call(operator, Command::Recover) else { panic!("no list") };
        for xid in xids {
            rig.call(operator, Command::Commit { transaction: TransactionId::Xa(xid), one_phase: false })
                .unwrap();
        }
        rig.wait(6000);
        assert!(
            rig.core().queues().unwrap().iter().all(|queue| queue.in_flight == 0 && queue.consumers == 0)
        );
        while !rig.drain(">").is_empty() {}
        assert!(rig.core().queues().unwrap().iter().all(|queue| queue.ready + queue.in_flight == 0));
        let stored = rig.core().inventory().queues;
        assert!(stored.iter().all(|queue| queue.messages == 0 || queue.subscription.is_some()));
        rig.call(operator, Command::DeleteDestination(queue(">,topic://>"))).unwrap();
        // Schedules may have waited for full queues.
        for _ in 0..20 {
            rig.wait(100);
            rig.call(operator, Command::DeleteDestination(queue(">,topic://>"))).unwrap();
        }
        rig.fill("last", &["last"]);
        rig.drain("last");
        assert_eq!((rig.core().queues().unwrap().len(), rig.stored_bodies(), rig.scratch.len()), (1, 0, 0));
    }
}

fn play(seed: u64) {
    let mut history = History::new(seed);
    (0..600).for_each(|_| history.step());
    history.clear_up();
}

#[test]
fn no_order_of_commands_panics_or_leaves_anything_behind() {
    let seeds = std::env::var("FERRYMQ_SEEDS").map_or(20, |count| count.parse().unwrap());
    let failed: Vec<_> =
        (0..seeds).filter(|&seed| std::panic::catch_unwind(|| play(seed)).is_err()).collect();
    assert_eq!(failed, [0; 0], "these seeds failed");
}
