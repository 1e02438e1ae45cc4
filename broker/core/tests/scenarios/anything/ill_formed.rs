//! Histories that no gateway would make: any command on any connection, with ids in use and values at their extremes,
//! among sessions and operators' orders. Nothing may panic, and the standby must stay equal to the master.

use std::time::Duration;

use ferrymq_core::admin::{self, Deed, Import, Label, Order, OrderId, QueueName, Scope, Sweep, Treatment};
use ferrymq_core::bridge::BridgeCommand;
use ferrymq_core::command::*;
use ferrymq_core::message::{Envelope, Message, Value};
use ferrymq_core::session::*;
use ferrymq_core::topology::{QueueOptions, TopologyCommand};
use ferrymq_core::{Destination, DestinationKind, FormatLevel, Sequence, Timestamp};

use super::{DECLARED, History, PEERS};
use crate::operator::ann;
use crate::rig::*;

const NUMBERS: [u64; 8] = [0, 1, 2, 3, 40, u32::MAX as u64, i64::MAX as u64, u64::MAX];
const NAMES: [&str; 10] =
    ["t", "t", "t.u", ">", "*", "", "t,u", "$s", "VirtualTopic.v", "ActiveMQ.Advisory.>"];
const CLIENT_IDS: [&str; 4] = ["x", "y", "", SHARE];
const SUBSCRIPTIONS: [&str; 4] = ["s", "s", "", SESSION];

impl History {
    fn number(&mut self) -> u64 {
        self.pick(&NUMBERS)
    }

    fn duration(&mut self) -> Duration {
        Duration::from_millis(self.number())
    }

    fn odd_destination(&mut self) -> Destination {
        use DestinationKind::*;
        match self.random.bool() {
            true => self.destination(),
            false => Destination::new(self.pick(&[Queue, Topic, Topic, TemporaryQueue]), self.pick(&NAMES)),
        }
    }

    fn odd_message(&mut self) -> Message {
        let mut message = self.message();
        let head = &mut message.head;
        for _ in 0..self.random.u8(..4) {
            match self.random.u8(..14) {
                0..3 => head.destination = self.odd_destination(),
                3 => head.id.sequence = self.number(),
                4 => head.timestamp = Some(Timestamp(self.number())),
                5 => head.expires = Some(Timestamp(self.number())),
                6 => head.priority = u8::MAX,
                7 => head.properties.set(RETAIN_PROPERTY, Value::Bool(true)),
                8 => head.properties.set(QOS_PROPERTY, Value::Int(2)),
                9 => message.body.clear(),
                10 => head.original_destination = Some(self.odd_destination()),
                11 => {
                    if let Some(route) = &mut head.route {
                        route.ttl = Some(self.duration());
                        route.body_bytes = self.number() as u32;
                        route.cc = vec![self.pick(&DECLARED).into(); 2];
                    }
                }
                _ => {
                    let name = self.pick(&[
                        "AMQ_SCHEDULED_DELAY",
                        "AMQ_SCHEDULED_PERIOD",
                        "AMQ_SCHEDULED_CRON",
                        "scheduledJobId",
                        "x-deduplication-id",
                        "x-death",
                        "dlqDeliveryFailureCause",
                    ]);
                    let number = Value::Long(self.number() as i64);
                    let value = self.pick(&[number, Value::Null, "* * * * *".into(), Value::List(vec![])]);
                    head.properties.set(name, value);
                }
            }
        }
        message
    }

    fn session_command(&mut self) -> SessionCommand {
        let filter = Box::new(TopicFilter {
            topic: self.pick(&NAMES).into(),
            share: self.pick(&["", "", "g"]).into(),
            qos: self.random.i32(0..3),
            no_local: self.rarely(),
            retain_as_published: self.rarely(),
            identifier: self.number() as u32,
        });
        let number = self.random.u16(..5);
        match self.random.u8(..14) {
            0..3 => SessionCommand::Attach(Box::new(Terms {
                clean: self.rarely(),
                expiry_seconds: self.number() as u32,
                window: self.number() as u16,
                will: self.random.bool().then(|| Will {
                    message: Envelope::seal(self.odd_message()),
                    delay: self.duration(),
                    time_to_live: self.rarely().then(|| self.duration()),
                }),
            })),
            3..7 => SessionCommand::Subscribe(
                filter,
                self.pick(&[Greeting::Always, Greeting::IfNew, Greeting::Never]),
            ),
            7 => SessionCommand::Unsubscribe(filter),
            8..10 => SessionCommand::Accept(number),
            10 => SessionCommand::Decline(number, "no".into()),
            11 => SessionCommand::Complete(number),
            12 => SessionCommand::Release(number),
            _ => SessionCommand::Leave {
                expiry_seconds: self.random.bool().then(|| self.number() as u32),
                keeps_will: self.random.bool(),
            },
        }
    }

    fn odd_command(&mut self, from: ConnectionId) -> Command {
        let own = self.consumers.keys().filter(|key| key.0 == from).map(|key| key.1);
        let consumer = self.random.choice(Vec::from_iter(own.chain([CONSUMER]))).unwrap();
        let lane = LaneId(self.random.u64(..2));
        let subscription = Box::new(Subscription {
            destination: self.odd_destination(),
            selector: self.selector(),
            durable: self.rarely().then(|| self.pick(&SUBSCRIPTIONS).into()),
            prefetch: self.number() as u32,
            exclusive: self.rarely(),
            browser: self.rarely(),
            ..Subscription::default()
        });
        match self.random.u8(..40) {
            0..14 => Command::Session(self.session_command()),
            14..24 => {
                let envelope = Envelope::seal(self.odd_message());
                let envelope = match self.random.u8(..6) {
                    0 => envelope.numbered(self.random.u16(..5)),
                    1 => envelope.returnable(),
                    _ => envelope,
                };
                let transaction = self.rarely().then(|| self.transaction());
                Command::Send { lane, transaction, message: envelope.into() }
            }
            24..26 => Command::AddConsumer { consumer, subscription },
            26 => Command::Consume { consumer, lane, subscription },
            27 => Command::Get { consumer, queue: self.pick(&DECLARED).into() },
            28 => Command::Pull { consumer, wait: Some(self.duration()) },
            29..33 => {
                let any = self.random.choice(self.consumers.keys().copied()).filter(|_| self.rarely());
                let last = self.sequence(any.unwrap_or(Consumer(from, consumer)));
                let first = self.random.bool().then(|| Sequence(self.number()));
                let count = self.rarely().then(|| self.number() as u32);
                let rejection =
                    Rejection { deliveries: Some(self.number() as u32), repeat: true, cause: "".into() };
                let outcomes = [
                    Outcome::Untouched,
                    Outcome::Postponed(self.duration()),
                    Outcome::Rejected(rejection),
                    Outcome::Consumed(Some(self.transaction())),
                ];
                let span = self.pick(&[Span::One(last), Span::Range { first, last, count }]);
                Command::Settle { consumer, span, outcome: self.pick(&outcomes) }
            }
            33 => Command::End { xid: self.xid(), command: self.number() },
            34 => Command::Begin(self.transaction()),
            35 => Command::FindSubscription { name: self.pick(&SUBSCRIPTIONS).into() },
            36 => Command::Unsubscribe { name: self.pick(&SUBSCRIPTIONS).into() },
            37 => Command::DeleteDestination(self.odd_destination()),
            38 => Command::Open(self.odd_client()),
            _ => {
                let options = QueueOptions {
                    message_ttl: self.random.bool().then(|| self.duration()),
                    expires: self.random.bool().then(|| self.duration()),
                    max_length_bytes: self.random.bool().then(|| self.number()),
                    max_priority: self.random.bool().then_some(0),
                    delivery_limit: self.random.bool().then(|| self.number() as u32),
                    quorum: self.random.bool(),
                    ..self.queue_options()
                };
                let name = self.odd_destination().name.to_string();
                Command::Topology(TopologyCommand::DeclareQueue { name, options: Some(options) }.into())
            }
        }
    }

    fn odd_client(&mut self) -> Client {
        Client {
            id: self.random.u8(..30).to_string(),
            client_id: (!self.rarely()).then(|| self.pick(&CLIENT_IDS).into()),
            reconnects: self.random.bool(),
            resumed: self.random.bool(),
            ..Client::default()
        }
    }

    fn queue_name(&mut self) -> QueueName {
        if self.random.u8(..4) > 0 {
            return QueueName::queue(self.pick(&[
                "q",
                "q",
                "r.x",
                "d",
                "ActiveMQ.DLQ",
                "ActiveMQ.DLQ",
                "DLQ.q",
            ]));
        }
        QueueName::Subscription {
            client_id: self.pick(&CLIENT_IDS).into(),
            name: self.pick(&SUBSCRIPTIONS).into(),
        }
    }

    /// What a sweep would treat, were it to come at once.
    fn parcels(&mut self) -> Vec<admin::Parcel> {
        let treatments = [Treatment::Delete, Treatment::Replay, Treatment::Move(self.queue_name())];
        let scope = if self.rarely() { Scope::Schedules } else { Scope::Queue(self.queue_name()) };
        let sweep = Sweep::new(scope, self.pick(&treatments));
        let listed = if sweep.label().is_ok() { self.list(&sweep.scope) } else { Vec::new() };
        listed.iter().filter_map(|one| Some(sweep.pack(one, self.rig.read(&one.locator)?))).collect()
    }

    fn list(&mut self, scope: &Scope) -> Vec<admin::Listed> {
        let index = self.rig.index();
        index.walk(scope).map(|mut walk| index.list(&mut walk, 100)).unwrap_or_default()
    }

    fn order(&mut self, from: ConnectionId) -> Order {
        let latest =
            self.rig.index().trail().values().rev().take(3).map(|action| action.id).collect::<Vec<_>>();
        let action = self.random.choice(latest).unwrap_or(0);
        let deed = match self.random.u8(..24) {
            0..5 => return Order::Begin(ann(), Label::new("work", "anything")),
            5..12 => return Order::Treat { action, parcels: self.parcels() },
            12..14 => {
                let message = Envelope::seal(self.odd_message());
                let messages =
                    vec![Import { number: self.number(), message, redeliveries: self.number() as u32 }];
                return Order::Import { action, into: self.queue_name(), key: "k".into(), messages };
            }
            14 => return Order::End { action, state: admin::State::Done, count: 0, note: None },
            15 => Deed::CreateQueue(self.odd_destination().name.to_string()),
            16 => Deed::Delete(self.queue_name()),
            17..19 => Deed::SetPaused(self.queue_name(), self.random.bool()),
            19 => Deed::Send(Envelope::seal(self.odd_message()).into()),
            20 => Deed::DropConnection(from),
            21 => {
                let prepared = self.rig.index().prepared().first().map(|prepared| prepared.id);
                Deed::Resolve { transaction: prepared.unwrap_or(1), commit: self.random.bool() }
            }
            22 => Deed::RaiseLevel(FormatLevel::HIGHEST),
            _ => Deed::Stop { action },
        };
        Order::Perform(ann(), deed)
    }

    /// `orders` wait for their turn, so that what they name may have changed.
    fn odd_step(&mut self, orders: &mut Vec<Order>) {
        let recent = self.connections.iter().rev().take(3).chain(self.links.keys().next_back());
        let Some(from) = self.random.choice(Vec::from_iter(recent.copied())) else { return self.open() };
        match self.random.u8(..40) {
            0..20 => {
                let command = self.odd_command(from);
                self.post(from, command);
            }
            20..24 => {
                let order = self.order(from);
                orders.push(order);
            }
            24..29 if !orders.is_empty() => {
                let id = OrderId(self.rig.next_id());
                self.rig.core().administer(id, orders.remove(0));
            }
            29..32 => {
                let connection = ConnectionId(self.rig.next_id());
                self.connections.push(connection);
                let commands = [
                    Command::Open(self.odd_client()),
                    Command::Session(SessionCommand::Attach(
                        Terms { expiry_seconds: self.number() as u32, window: 2, ..Terms::default() }.into(),
                    )),
                ];
                for command in commands.into_iter().take(self.random.usize(..5)) {
                    self.post(connection, command);
                }
            }
            32..34 => self.client_command(from),
            34 => self.topology_command(from),
            35 => self.consumer_command(Consumer(from, CONSUMER)),
            36 => self.peer_command(from, PEERS[0]),
            37 if self.rarely() => {
                self.rig.core().interrupt(from);
                self.forget(from);
            }
            38 if self.rarely() => {
                let peering = self.peering(PEERS[0]);
                self.post(from, Command::Bridge(BridgeCommand::Join(peering.into())));
            }
            _ => {
                self.rig.core().queues();
                self.rig.core().network();
                let found = self.list(&Scope::Everywhere);
                self.rig.index().whereabouts(&Vec::from_iter(found.iter().map(|listed| listed.place)));
            }
        }
    }
}

fn play(seed: u64) {
    let mut history = History::new(seed);
    let mut orders = Vec::new();
    for _ in 0..600 {
        if history.random.bool() {
            history.step();
        } else {
            history.odd_step(&mut orders);
        }
    }
    let rig = &mut history.rig;
    rig.resume();
    rig.fail_over();
    rig.wait(1000);
}

#[test]
fn no_ill_formed_history_panics() {
    let number = |name, default| std::env::var(name).map_or(default, |text| text.parse().unwrap());
    let first = number("FERRYMQ_FIRST_SEED", 0);
    let seeds = first..first + number("FERRYMQ_SEEDS", 20);
    let failed: Vec<_> = seeds.filter(|&seed| std::panic::catch_unwind(|| play(seed)).is_err()).collect();
    assert_eq!(failed, [0; 0], "these seeds failed");
}
