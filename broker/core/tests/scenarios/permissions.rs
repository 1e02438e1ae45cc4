//! Permissions, and the ways round them that must be closed. Each user is in the group of its own name.

use ferrymq_core::access::{Access, Grantee, Permission, Resource};
use ferrymq_core::command::*;
use ferrymq_core::message::{Envelope, Message, Value};
use ferrymq_core::settings::{Composite, Forward, Settings};
use ferrymq_core::topology::*;
use ferrymq_core::{Destination, DestinationKind, Refusal};

use crate::exchanges::{binding, durable, routed};
use crate::rig::*;

/// Each grant is a user, some of the letters r, w and a, and `queue://`, `topic://` or `exchange://` with a pattern.
/// The letter b lets the user dial in as a bridge.
pub fn access(grants: &[(&str, &str, &str)]) -> Access {
    let permission = |&(user, rights, subject): &(&str, &str, &str)| {
        let (resource, pattern) = subject.split_once("://").unwrap();
        let resource = match resource {
            "queue" => Resource::Queue,
            "topic" => Resource::Topic,
            _ => Resource::Exchange,
        };
        let [read, write, admin] =
            ['r', 'w', 'a'].map(|it| Vec::from_iter(rights.contains(it).then(|| user.into())));
        Permission { resource, pattern: pattern.into(), read, write, admin }
    };
    let grantee = |&(user, ..): &(&str, &str, &str)| Grantee {
        name: user.into(),
        groups: vec![user.into()],
        bridge: grants.iter().any(|&(holder, rights, _)| holder == user && rights.contains('b')),
    };
    Access::new(grants.iter().map(grantee), &Vec::from_iter(grants.iter().map(permission)))
}

pub fn as_user(user: &str) -> impl FnOnce(&mut Client) {
    |client| (client.user, client.login) = (Some(user.to_owned()), Login::Checked)
}

#[track_caller]
pub fn denied<T: std::fmt::Debug>(result: Result<T, Refusal>, why: &str) {
    assert!(
        matches!(&result, Err(Refusal::Denied(text)) if text.contains(why)),
        "{why:?} is not in {result:?}"
    );
}

impl Rig {
    pub fn granting(grants: &[(&str, &str, &str)]) -> Self {
        Self::with(|settings| settings.access = access(grants))
    }

    pub fn log_in(&mut self, user: &str) -> ConnectionId {
        self.connect_as(as_user(user))
    }

    pub fn try_send(&mut self, on: ConnectionId, message: Message) -> Result<Reply, Refusal> {
        self.call(on, send(0, None, message))
    }
}

fn declare(name: &str, options: QueueOptions) -> TopologyCommand {
    TopologyCommand::DeclareQueue { name: name.into(), options: Some(options) }
}

#[test]
fn no_right_implies_another_and_only_admin_creates_or_deletes() {
    let mut rig =
        Rig::granting(&[("r", "r", "queue://a.>"), ("w", "w", "queue://a.>"), ("a", "a", "queue://a.>")]);
    let [reader, writer, admin] = ["r", "w", "a"].map(|user| rig.log_in(user));
    let producer = || Command::AddProducer {
        producer: ProducerId(1),
        name: "p".into(),
        destination: Some(queue("a.b")),
    };
    denied(rig.try_send(writer, message(queue("a.b"), "1")), "to create queue \"a.b\"");
    denied(rig.call(writer, producer()), "to create");
    denied(rig.try_consume(reader, from(queue("a.b"))), "to create");
    denied(rig.try_consume(reader, Subscription { browser: true, ..from(queue("a.b")) }), "to create");
    denied(rig.change(writer, declare("a.b", durable())), "no admin");
    assert!(rig.stats("a.b").is_none());

    rig.call(admin, Command::CreateDestination(queue("a.b"))).unwrap();
    rig.change(writer, declare("a.b", durable())).unwrap();
    rig.try_send(writer, message(queue("a.b"), "1")).unwrap();
    for other in [reader, admin] {
        denied(rig.try_send(other, message(queue("a.b"), "2")), "no write permission on queue \"a.b\"");
        denied(rig.call(other, producer()), "no write");
    }
    for other in [writer, admin] {
        denied(rig.try_consume(other, from(queue("a.b"))), "no read");
        denied(rig.try_consume(other, Subscription { browser: true, ..from(queue("a.b")) }), "no read");
        denied(rig.call(other, Command::Get { consumer: ConsumerId(1), queue: "a.b".into() }), "no read");
        denied(rig.change(other, TopologyCommand::PurgeQueue { name: "a.b".into() }), "no read");
    }
    denied(rig.try_send(writer, message(topic("a.b"), "3")), "on topic");
    denied(rig.call(reader, Command::DeleteDestination(queue("a.b"))), "no admin");
    denied(rig.call(admin, Command::DeleteDestination(queue(">"))), "no admin");
    let consumer = rig.try_consume(reader, from(queue("a.*"))).unwrap();
    assert_eq!(texts(&rig.received(consumer)), ["1"]);
}

#[test]
fn wildcards_composites_and_forwards_reach_nothing_more() {
    let mut rig = Rig::with(|settings: &mut Settings| {
        settings.access = access(&[("eve", "rwa", "queue://mine.*")]);
        let forward_to = vec![Forward { to: queue("secret"), selector: None }];
        settings.composites.push(Composite { from: queue("mine.in"), forward_to, forward_only: false });
    });
    rig.fill("secret", &["kept"]);
    let eve = rig.log_in("eve");
    for name in [">", "*", "mine.>", "*.a", "mine.a,secret", "mine.a, topic://mine.a"] {
        denied(rig.try_consume(eve, from(queue(name))), "no read");
    }
    for name in ["mine.a,secret", "mine.a,topic://mine.a", "mine.in"] {
        denied(rig.try_send(eve, message(queue(name), name)), "no write");
    }
    let disguised = Destination::new(DestinationKind::TemporaryQueue, "t,queue://secret");
    denied(rig.try_send(eve, message(disguised.clone(), "x")), "no write");
    denied(rig.call(eve, Command::DeleteDestination(disguised)), "no admin");
    assert_eq!(rig.core().queues().unwrap().len(), 1);
    assert_eq!(texts(&rig.drain("secret")), ["kept"]);
}

#[test]
fn the_queue_of_a_virtual_topic_is_only_for_readers_of_the_topic() {
    let mut rig =
        Rig::granting(&[("eve", "rwa", "queue://Consumer.eve.>"), ("eve", "r", "topic://VirtualTopic.open")]);
    let eve = rig.log_in("eve");
    for name in ["Consumer.eve.VirtualTopic.secret", "Consumer.eve.VirtualTopic.>"] {
        denied(rig.try_consume(eve, from(queue(name))), "no read permission on topic");
    }
    let all = rig.try_consume(eve, from(queue("Consumer.eve.>"))).unwrap();
    for name in ["open", "secret"] {
        rig.call(eve, Command::CreateDestination(queue(&format!("Consumer.eve.VirtualTopic.{name}"))))
            .unwrap();
        rig.send_all([message(topic(&format!("VirtualTopic.{name}")), name)]);
    }
    assert_eq!(texts(&rig.received(all)), ["open"]);
    let leaking = QueueOptions { dead_letter_exchange: Some(String::new()), ..durable() };
    denied(
        rig.change(eve, declare("Consumer.eve.VirtualTopic.secret", leaking)),
        "no read permission on topic",
    );
}

#[test]
fn exchanges_lead_only_where_the_user_may_write_and_from_where_it_may_read() {
    let mut rig = Rig::granting(&[
        ("eve", "rwa", "queue://mine"),
        ("eve", "rwa", "exchange://mine"),
        ("eve", "w", "exchange://amq.direct"),
    ]);
    rig.bound_queue("secret", "amq.direct", "secret");
    rig.bound_queue("mine", "amq.direct", "mine");
    let eve = rig.log_in("eve");
    let exchange = |alternate: Option<&str>| {
        let options = ExchangeOptions { alternate: alternate.map(Into::into), ..Default::default() };
        TopologyCommand::DeclareExchange { name: "mine".into(), options: Some(options) }
    };
    denied(rig.change(eve, exchange(Some("amq.fanout"))), "no write permission on exchange");
    rig.change(eve, exchange(None)).unwrap();
    denied(rig.change(eve, TopologyCommand::Bind(binding("amq.direct", "mine", "secret"))), "no read");
    denied(rig.change(eve, TopologyCommand::Bind(binding("mine", "secret", ""))), "no admin");
    denied(rig.change(eve, TopologyCommand::Unbind(binding("amq.direct", "secret", "secret"))), "no admin");
    rig.change(eve, TopologyCommand::Bind(binding("amq.direct", "mine", "mine"))).unwrap();

    denied(rig.try_send(eve, routed("amq.fanout", "", "x")), "on exchange \"amq.fanout\"");
    for exchange in ["", "amq.direct"] {
        let blind = with(routed(exchange, "mine", "x"), |head| {
            head.route.as_mut().unwrap().bcc = vec!["secret".into()]
        });
        denied(rig.try_send(eve, blind), "on queue \"secret\"");
        rig.try_send(eve, routed(exchange, "mine", "fine")).unwrap();
    }
    assert_eq!((rig.drain("secret").len(), rig.drain("mine").len()), (0, 2));

    // A queue that the broker names for one connection needs no permission.
    rig.change(eve, declare("amq.gen-1", QueueOptions { exclusive: true, ..Default::default() })).unwrap();
    rig.change(eve, TopologyCommand::Bind(binding("mine", "amq.gen-1", "k"))).unwrap();
    rig.try_send(eve, routed("mine", "k", "private")).unwrap();
    rig.try_send(eve, routed("", "amq.gen-gone", "unroutable")).unwrap();
    let consumer = rig.try_consume(eve, from(queue("amq.gen-1"))).unwrap();
    assert_eq!(texts(&rig.received(consumer)), ["private"]);
    denied(rig.change(eve, declare("amq.gen-2", durable())), "no admin");
}

#[test]
fn dead_letters_pass_an_exchange_with_the_rights_of_who_declared_it_after_failover_too() {
    let mut rig = Rig::granting(&[("eve", "rwa", "queue://mine"), ("eve", "w", "exchange://amq.direct")]);
    rig.bound_queue("secret", "amq.direct", "secret");
    let eve = rig.log_in("eve");
    let by = |exchange: &str| {
        let (dead_letter_exchange, dead_letter_routing_key) = (Some(exchange.into()), Some("secret".into()));
        declare("mine", QueueOptions { dead_letter_exchange, dead_letter_routing_key, ..durable() })
    };
    denied(rig.change(eve, by("")), "no write permission on queue \"secret\"");
    denied(rig.change(eve, by("amq.fanout")), "no write permission on exchange");
    rig.change(eve, by("amq.direct")).unwrap();
    rig.fail_over();
    rig.fill("mine", &["smuggled"]);
    let consumer = rig.consume(from(queue("mine")));
    let got = rig.received(consumer).remove(0);
    rig.settle(consumer, &got, Outcome::Discarded);
    assert_eq!(rig.drain("secret"), []);
    assert_eq!(texts(&rig.drain("ActiveMQ.DLQ")), ["smuggled"]);
}

#[test]
fn advisories_cannot_be_forged_and_quote_only_what_the_listener_may_read() {
    let mut rig = Rig::granting(&[
        ("eve", "rw", "topic://>"),
        ("eve", "r", "queue://open"),
        ("app", "r", "queue://open"),
    ]);
    let [eve, app] = ["eve", "app"].map(|user| rig.log_in(user));
    rig.try_consume(app, from(topic("ActiveMQ.Advisory.TempQueue,ActiveMQ.Advisory.TempTopic"))).unwrap();
    denied(rig.try_consume(app, from(topic("ActiveMQ.Advisory.Connection"))), "no read");
    denied(rig.try_send(eve, message(topic("ActiveMQ.Advisory.TempQueue"), "x")), "advisories");
    let listener = rig.try_consume(eve, from(topic("ActiveMQ.Advisory.Expired.>"))).unwrap();
    let soon = Some(rig.now + std::time::Duration::from_secs(1));
    rig.send_all(["open", "secret"].map(|name| with(message(queue(name), name), |head| head.expires = soon)));
    rig.wait(5000);
    let heard = Vec::from_iter(rig.received(listener).into_iter().map(|got| got.message.head.destination));
    assert_eq!(heard, [topic("ActiveMQ.Advisory.Expired.Queue.open")]);
}

#[test]
fn schedules_and_transactions_are_judged_when_they_are_sent() {
    const MANAGEMENT: &str = "topic://ActiveMQ.Scheduler.Management";
    let mut rig =
        Rig::granting(&[("eve", "w", "queue://>"), ("eve", "rw", "topic://>"), ("ann", "wa", MANAGEMENT)]);
    rig.fill("known", &["0"]);
    let [eve, ann] = ["eve", "ann"].map(|user| rig.log_in(user));
    denied(rig.try_send(ann, tagged(queue("known"), "x", "AMQ_SCHEDULED_DELAY", Value::Long(9))), "no write");
    denied(rig.try_send(eve, tagged(queue("new"), "x", "AMQ_SCHEDULED_DELAY", Value::Long(9))), "to create");
    let order = |action: &str| {
        let to = Destination::typed(MANAGEMENT).unwrap();
        with(tagged(to, action, "AMQ_SCHEDULER_ACTION", action.into()), |head| {
            head.reply_to = Some(topic("mine"));
            head.properties.set("scheduledJobId", "job".into());
        })
    };
    denied(rig.try_send(eve, order("BROWSE")), "no read permission on queue \">\"");
    denied(rig.try_send(eve, order("REMOVE")), "no admin");
    denied(rig.try_send(ann, order("REMOVEALL")), "no admin");
    rig.try_send(ann, order("REMOVE")).unwrap();

    let transaction = TransactionId::Local(1);
    rig.call(eve, Command::Begin(transaction.clone())).unwrap();
    rig.call(eve, send(0, Some(transaction.clone()), message(queue("known"), "1"))).unwrap();
    let message = Envelope::seal(message(queue("known,new"), "2")).returnable().into();
    denied(
        rig.call(eve, Command::Send { lane: LaneId(0), transaction: Some(transaction.clone()), message }),
        "to create",
    );
    assert!(matches!(
        rig.call(eve, Command::Commit { transaction, one_phase: true }),
        Err(Refusal::RolledBack(_))
    ));
    assert_eq!(texts(&rig.drain("known")), ["0"]);
}
