//! Times each kind of command beside N and 10 N of each kind of state, and prints the pairs whose cost grows.
//!
//! `cargo bench -p ferrymq-core --bench scaling [-- STATE]`. It fails if a cost more than triples.

#[allow(dead_code, reason = "the scenarios use the rest")]
#[path = "../tests/scenarios/rig.rs"]
mod rig;

use std::process::ExitCode;
use std::time::{Duration, Instant};

use ferrymq_core::command::*;
use ferrymq_core::message::{BodyKind, Message, Route, Value};
use ferrymq_core::session::{Greeting, RETAIN_PROPERTY, SessionCommand, Terms, TopicFilter};
use ferrymq_core::topology::{Binding, BindingTarget, QueueOptions, TopologyCommand};
use ferrymq_core::{Destination, DestinationKind};
use rig::*;

const N: u64 = 1500;
const GROWTH_MAX: f64 = 3.0;
const LOCAL: TransactionId = TransactionId::Local(1);

/// A broker, and the clients whose commands are timed.
struct Bench {
    rig: Rig,
    client: ConnectionId,
    session: ConnectionId,
    /// Of the queues `work`, `full` and `wide.>`.
    worker: Consumer,
    drainer: Consumer,
    wide: Consumer,
    getter: Consumer,
}

impl Bench {
    fn new() -> Self {
        let mut rig = Rig::with_policy(|rule| {
            rule.pattern = queue("full");
            rule.max_messages = Some(1);
        });
        rig.is_checked = false;
        let (client, session) =
            (rig.connect(), rig.connect_as(|client| client.client_id = Some("device".into())));
        let terms = Terms { window: 100, ..Terms::default() };
        rig.call(session, Command::Session(SessionCommand::Attach(terms.into()))).unwrap();
        let [worker, drainer, wide] = [("work", u32::MAX), ("full", 0), ("wide.>", 1)]
            .map(|(name, prefetch)| rig.consume(Subscription { prefetch, ..from(queue(name)) }));
        let getter = Consumer(rig.connect(), ConsumerId(0));
        let mut bench = Self { rig, client, session, worker, drainer, wide, getter };
        bench.send(queue("full"));
        bench.run(Command::CreateDestination(queue("fetched")));
        bench.subscribe("news");
        bench
    }

    fn name(&mut self, prefix: &str) -> String {
        format!("{prefix}.{}", self.rig.next_id())
    }

    fn message(&mut self, to: Destination) -> Message {
        let sequence = self.rig.next_id();
        with(message(to, "body"), |head| head.id.sequence = sequence)
    }

    fn run(&mut self, command: Command) {
        self.rig.call(self.client, command).unwrap();
    }

    fn send(&mut self, to: Destination) {
        self.send_with(to, |_| {});
    }

    fn send_with(&mut self, to: Destination, change: impl FnOnce(&mut ferrymq_core::message::Head)) {
        let message = with(self.message(to), change);
        self.run(send(0, None, message));
    }

    fn acknowledge(&mut self, consumer: Consumer) {
        let got = self.rig.received(consumer).pop().expect("a message has been delivered");
        self.rig.ack(consumer, &got);
    }

    fn get(&mut self) {
        self.send(queue("fetched"));
        self.rig.ask(self.getter.0, Command::Get { consumer: self.getter.1, queue: "fetched".into() });
    }

    fn hold_producer(&mut self) -> ConnectionId {
        let (producer, message) = (self.rig.connect(), self.message(queue("full")));
        self.rig.ask(producer, send(0, None, message));
        producer
    }

    fn begin(&mut self, on: ConnectionId, id: TransactionId, to: &str) {
        let message = self.message(queue(to));
        self.rig.post(on, Command::Begin(id.clone()));
        self.rig.ask(on, send(0, Some(id), message));
    }

    fn prepare(&mut self, to: &str) -> TransactionId {
        let xid = Xid { format: 1, global: self.name("xid").into(), branch: "b".into() };
        self.begin(self.client, TransactionId::Xa(xid.clone()), to);
        self.run(Command::Prepare(xid.clone()));
        TransactionId::Xa(xid)
    }

    fn subscribe(&mut self, topic: &str) -> TopicFilter {
        let filter = TopicFilter { topic: topic.into(), qos: 1, ..TopicFilter::default() };
        let command = SessionCommand::Subscribe(filter.clone().into(), Greeting::Always);
        self.rig.call(self.session, Command::Session(command)).unwrap();
        filter
    }

    fn bind(&mut self, queue: &str, key: &str) {
        let (source, target) = ("amq.topic".into(), BindingTarget::Queue(queue.into()));
        let binding = Binding { source, target, key: key.into(), arguments: Default::default() };
        self.run(Command::Topology(TopologyCommand::Bind(binding).into()));
    }

    fn temporary(&mut self) -> Destination {
        let name = Destination { kind: DestinationKind::TemporaryQueue, name: self.name("replies").into() };
        self.run(Command::CreateDestination(name.clone()));
        name
    }

    /// Returns its job id.
    fn schedule(&mut self) -> String {
        let message = self.message(queue("later"));
        let id = message.head.id.to_string();
        self.run(send(
            0,
            None,
            with(message, |head| head.properties.set("AMQ_SCHEDULED_DELAY", Value::Long(1 << 40))),
        ));
        id
    }
}

type Named = (&'static str, fn(&mut Bench));

/// Each adds one more of its kind.
const STATES: &[Named] = &[
    ("connections", |it| _ = it.rig.connect()),
    ("empty queues", |it| {
        let name = it.name("wide");
        it.run(Command::CreateDestination(queue(&name)));
    }),
    ("waiting messages", |it| it.send(queue("backlog"))),
    ("unacknowledged messages", |it| {
        it.send(queue("work"));
        it.get();
    }),
    ("groups", |it| {
        let group = it.name("group");
        it.send_with(queue("work"), |head| head.group = Some(group));
        it.acknowledge(it.worker);
    }),
    ("consumers", |it| {
        let name = it.name("other");
        it.rig.consume(from(queue(&name)));
    }),
    ("subscribers", |it| {
        let name = it.name("other") + ".*";
        it.rig.consume(from(topic(&name)));
    }),
    ("filters", |it| {
        let name = it.name("other") + ".*";
        it.subscribe(&name);
    }),
    ("retained messages", |it| {
        let name = it.name("device") + ".state";
        it.send_with(topic(&name), |head| {
            head.body_kind = BodyKind::Bytes;
            head.properties.set(RETAIN_PROPERTY, Value::Bool(true));
        });
    }),
    ("schedules", |it| _ = it.schedule()),
    ("held producers", |it| _ = it.hold_producer()),
    ("open transactions", |it| {
        let connection = it.rig.connect();
        it.begin(connection, LOCAL, "other");
    }),
    ("prepared branches", |it| _ = it.prepare("other")),
    ("bindings", |it| {
        let key = it.name("other") + ".*";
        it.bind("work", &key);
    }),
    ("temporary queues", |it| _ = it.temporary()),
];

/// Each leaves the broker much as it found it.
const COMMANDS: &[Named] = &[
    ("connect and close", |it| {
        let connection = it.rig.connect();
        it.rig.close(connection, Seen::None);
    }),
    ("send and acknowledge", |it| {
        it.send(queue("work"));
        it.acknowledge(it.worker);
    }),
    ("get", |it| {
        it.get();
        it.acknowledge(it.getter);
    }),
    ("deliver by a pattern", |it| {
        it.send(queue("wide.busy"));
        it.acknowledge(it.wide);
    }),
    ("consume from a full queue", |it| {
        let producer = it.hold_producer();
        it.rig.ask(it.drainer.0, Command::Pull { consumer: it.drainer.1, wait: None });
        it.acknowledge(it.drainer);
        it.rig.post(producer, Command::Close { seen: Seen::None });
    }),
    ("commit", |it| {
        it.begin(it.client, LOCAL, "work");
        it.run(Command::Commit { transaction: LOCAL, one_phase: true });
        it.acknowledge(it.worker);
    }),
    ("roll back", |it| {
        it.begin(it.client, LOCAL, "work");
        it.run(Command::Rollback(LOCAL));
    }),
    ("prepare and commit", |it| {
        let transaction = it.prepare("work");
        it.run(Command::Commit { transaction, one_phase: false });
        it.acknowledge(it.worker);
    }),
    ("add and remove consumers", |it| {
        for destination in [queue("work"), queue("backlog"), topic("news")] {
            let subscription = Subscription { prefetch: 0, ..from(destination) };
            let consumer = it.rig.try_consume(it.client, subscription).unwrap().1;
            it.run(Command::RemoveConsumer { consumer, seen: Seen::None });
        }
    }),
    ("publish to a session", |it| {
        it.send(topic("news"));
        it.acknowledge(Consumer(it.session, ferrymq_core::session::CONSUMER));
    }),
    ("add and remove a filter", |it| {
        let filter = it.subscribe("*.*.alarm");
        it.rig.call(it.session, Command::Session(SessionCommand::Unsubscribe(filter.into()))).unwrap();
    }),
    ("declare, bind, publish and delete", |it| {
        let (name, options) = ("wide.declared".to_owned(), Some(QueueOptions::default()));
        it.run(Command::Topology(TopologyCommand::DeclareQueue { name: name.clone(), options }.into()));
        it.bind(&name, "key.#");
        let route = Route { exchange: "amq.topic".into(), key: "key.one".into(), ..Route::default() };
        it.send_with(topic("amq.topic"), |head| head.route = Some(route.into()));
        it.acknowledge(it.wide);
        it.run(Command::Topology(
            TopologyCommand::DeleteQueue { name, if_unused: false, if_empty: false }.into(),
        ));
    }),
    ("create and delete a temporary queue", |it| {
        let name = it.temporary();
        it.run(Command::DeleteDestination(name));
    }),
    ("schedule and cancel", |it| {
        let id = it.schedule();
        it.send_with(topic("ActiveMQ.Scheduler.Management"), |head| {
            head.properties.set("AMQ_SCHEDULER_ACTION", "REMOVE".into());
            head.properties.set("scheduledJobId", Value::Text(id));
        });
    }),
    ("read the totals", |it| _ = it.rig.core().survey().unwrap().broker()),
];

/// The least that each command takes, in several tries.
fn costs(bench: &mut Bench) -> Vec<Duration> {
    let mut time = |command: fn(&mut Bench)| {
        bench.rig.events.clear();
        let start = Instant::now();
        command(bench);
        start.elapsed()
    };
    COMMANDS.iter().map(|&(_, command)| (0..30).map(|_| time(command)).min().unwrap()).collect()
}

fn main() -> ExitCode {
    let wanted = std::env::args().skip(1).find(|argument| !argument.starts_with('-')).unwrap_or_default();
    let mut status = ExitCode::SUCCESS;
    for &(state, add) in STATES.iter().filter(|(state, _)| state.contains(&wanted)) {
        let mut bench = Bench::new();
        let [few, many] = [N, 9 * N].map(|count| {
            for _ in 0..count {
                add(&mut bench);
                bench.rig.events.clear();
            }
            costs(&mut bench)
        });
        let growth = |at: &usize| many[*at].div_duration_f64(few[*at]);
        let mut worst_first = Vec::from_iter(0..COMMANDS.len());
        worst_first.sort_by(|one, other| growth(other).total_cmp(&growth(one)));
        let excessive = worst_first.iter().filter(|at| growth(at) > GROWTH_MAX).count();
        for at in &worst_first[..excessive.max(1)] {
            println!(
                "{state:24} {:36} {:9.1?} {:9.1?} {:5.1}x",
                COMMANDS[*at].0,
                few[*at],
                many[*at],
                growth(at)
            );
        }
        if excessive > 0 {
            status = ExitCode::FAILURE;
        }
    }
    status
}
