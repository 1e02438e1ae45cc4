//! One user cannot pass for another, a bridge is held to its user's rights, and new settings apply to what is open.

use bytes::Bytes;
use ferrymq_core::command::*;
use ferrymq_core::settings::{PolicyRule, Settings, VirtualTopic};
use ferrymq_core::{Destination, DestinationKind, Refusal};

use crate::net::{Net, name, rules};
use crate::permissions::{access, as_user, denied};
use crate::rig::*;

const PEERS: [(&str, &str, &str); 5] = [
    ("ann", "rwa", "queue://>"),
    ("ann", "r", "topic://t"),
    ("eve", "rwa", "queue://>"),
    ("eve", "r", "topic://>"),
    ("root", "ra", "topic://>"),
];

impl Rig {
    fn open_as(&mut self, user: &str, id: &str, client_id: Option<&str>) -> Result<ConnectionId, Refusal> {
        let connection = ConnectionId(self.next_id());
        let (id, client_id) = (id.to_owned(), client_id.map(Into::into));
        let mut client = Client { id, client_id, reconnects: true, resumed: true, ..Client::default() };
        as_user(user)(&mut client);
        self.call(connection, Command::Open(client)).map(|_| connection)
    }

    fn regrant(&mut self, grants: &[(&str, &str, &str)]) {
        self.reconfigure(Settings { access: access(grants), ..Settings::new("") });
    }

    fn eviction(&self, connection: ConnectionId) -> Option<&str> {
        self.events.iter().find_map(|event| match event {
            (to, Event::Evicted(reason)) if *to == connection => Some(reason.as_str()),
            _ => None,
        })
    }
}

fn lasting() -> Subscription {
    Subscription { durable: Some("sub".into()), ..from(topic("t")) }
}

#[test]
fn a_durable_subscription_and_its_client_id_stay_with_their_user() {
    let mut rig = Rig::granting(&PEERS);
    let ann = rig.open_as("ann", "1", Some("app")).unwrap();
    rig.try_consume(ann, lasting()).unwrap();
    rig.fail_over();
    rig.send_all([message(topic("t"), "kept")]);
    denied(rig.open_as("eve", "2", Some("app")), "another user's subscriptions");

    let root = rig.open_as("root", "3", Some("app")).unwrap();
    let consumer = rig.try_consume(root, lasting()).unwrap();
    assert_eq!(texts(&rig.received(consumer)), ["kept"]);
    rig.close(root, Seen::None);
    denied(rig.open_as("ann", "4", Some("app")), "another user's subscriptions");

    // What a removed user leaves is for those who may read it.
    rig.regrant(&PEERS[..3]);
    let eve = rig.open_as("eve", "5", Some("app")).unwrap();
    denied(rig.call(eve, Command::Unsubscribe { name: "sub".into() }), "no read");
    rig.close(eve, Seen::None);
    let ann = rig.open_as("ann", "6", Some("app")).unwrap();
    let consumer = rig.try_consume(ann, lasting()).unwrap();
    assert_eq!(texts(&rig.received(consumer)), ["kept"]);
}

#[test]
fn another_users_connection_id_and_producer_id_are_worth_nothing() {
    let mut rig = Rig::granting(&PEERS);
    let replies = Destination::new(DestinationKind::TemporaryQueue, "replies");
    let ann = rig.open_as("ann", "same", None).unwrap();
    rig.call(ann, Command::CreateDestination(replies.clone())).unwrap();
    let eve = rig.open_as("eve", "same", None).unwrap();
    assert_eq!(rig.eviction(ann), None);
    rig.try_send(eve, message(queue("q"), "one id")).unwrap();
    rig.try_send(ann, message(queue("q"), "one id")).unwrap();

    rig.crash(ann);
    assert!(rig.call(eve, Command::CreateDestination(replies.clone())).is_err());
    assert!(rig.try_consume(eve, from(replies.clone())).is_err());
    let ann = rig.open_as("ann", "same", None).unwrap();
    rig.call(ann, Command::CreateDestination(replies)).unwrap();
    rig.fail_over();
    let ann = rig.log_in("ann");
    rig.try_send(ann, message(queue("q"), "one id")).unwrap();
    assert_eq!(rig.drain("q").len(), 2);
}

#[test]
fn an_xa_branch_is_found_and_ended_only_by_its_user() {
    let xid = Xid { format: 1, global: Bytes::from_static(b"g"), branch: Bytes::new() };
    let xa = || TransactionId::Xa(xid.clone());
    let commit = || Command::Commit { transaction: xa(), one_phase: false };
    let mut rig = Rig::granting(&PEERS);
    let [ann, eve] = ["ann", "eve"].map(|user| rig.log_in(user));
    rig.call(ann, Command::Begin(xa())).unwrap();
    rig.call(ann, send(0, Some(xa()), message(queue("q"), "paid"))).unwrap();
    let doom = Command::Doom { transaction: xa(), reason: String::new() };
    let intrusion = send(0, Some(xa()), message(queue("q"), "x"));
    for command in [Command::Begin(xa()), doom, intrusion, Command::Prepare(xid.clone())] {
        denied(rig.call(eve, command), "another user's XA branch");
    }
    rig.call(ann, Command::Prepare(xid.clone())).unwrap();
    rig.fail_over();
    let [ann, eve] = ["ann", "eve"].map(|user| rig.log_in(user));
    assert_eq!(rig.call(eve, Command::Recover), Ok(Reply::InDoubt(Vec::new())));
    denied(rig.call(eve, Command::Rollback(xa())), "XA branch");
    denied(rig.call(eve, commit()), "XA branch");
    assert_eq!(rig.call(ann, Command::Recover), Ok(Reply::InDoubt(vec![xid.clone()])));
    rig.call(ann, commit()).unwrap();
    rig.try_send(ann, message(queue("q"), "paid")).unwrap();
    assert_eq!(texts(&rig.drain("q")), ["paid"]);
}

#[test]
fn a_revoked_right_stops_applying_to_what_is_open_and_others_notice_nothing() {
    let mut rig = Rig::with(|settings| {
        settings.access = access(&["kept", "cut", "gone"].map(|user| (user, "rwa", "queue://>")));
        settings.policies.push(PolicyRule {
            pattern: queue("full"),
            max_messages: Some(1),
            ..Default::default()
        });
    });
    let [kept, reader, writer, gone] = ["kept", "cut", "cut", "gone"].map(|user| rig.log_in(user));
    rig.fill("q", &["held"]);
    rig.fill("full", &["first"]);
    rig.try_consume(reader, from(queue("q"))).unwrap();
    let successor = rig.try_consume(kept, from(queue("q"))).unwrap();
    let transaction = TransactionId::Local(1);
    rig.call(writer, Command::Begin(transaction.clone())).unwrap();
    rig.call(writer, send(0, Some(transaction.clone()), message(queue("q"), "uncommitted"))).unwrap();
    let waiting = rig.ask(writer, send(1, None, message(queue("full"), "waiting")));

    rig.regrant(&[("kept", "rwa", "queue://>"), ("cut", "rw", "queue://other")]);
    assert_eq!(rig.eviction(reader), Some("user \"cut\" has no read permission on queue \"q\""));
    assert_eq!(rig.eviction(gone), Some("user \"gone\" has been removed"));
    assert_eq!([kept, writer].map(|connection| rig.eviction(connection)), [None, None]);
    denied(rig.reply(waiting).unwrap(), "no write");
    assert!(matches!(
        rig.call(writer, Command::Commit { transaction, one_phase: true }),
        Err(Refusal::RolledBack(_))
    ));
    assert_eq!(counts(&rig.received(successor)), [("held", 1)]);
}

#[test]
fn the_first_user_ends_the_connections_that_never_logged_in() {
    let mut rig = Rig::new();
    let claimant =
        rig.connect_as(|client| (client.user, client.login) = (Some("ann".into()), Login::Unchecked));
    let own = rig.connect();
    rig.regrant(&PEERS);
    assert_eq!([claimant, own].map(|it| rig.eviction(it)), [Some("the broker now asks for a login"), None]);
    denied(rig.call(ConnectionId(999), Command::Open(Client::default())), "asks for a login");
}

#[test]
fn new_policies_and_virtual_topics_apply_to_existing_queues_and_consumers() {
    let mut rig = Rig::with_policy(|rule| (rule.max_messages, rule.max_prefetch) = (Some(2), Some(1)));
    let producer = rig.connect();
    rig.call(producer, Command::CreateDestination(queue("idle,Team.a.news"))).unwrap();
    rig.fill("q", &["1", "2"]);
    let consumer = rig.consume(from(queue("q")));
    let waiting = rig.ask(producer, send(0, None, message(queue("q"), "3")));
    assert_eq!((rig.received(consumer).len(), rig.reply(waiting)), (1, None));

    let idle_timeout = Some(std::time::Duration::from_secs(1));
    let mut settings = Settings::new("");
    settings.policies.push(PolicyRule { pattern: queue("idle"), idle_timeout, ..Default::default() });
    settings.virtual_topics.push(VirtualTopic { topic: "news".into(), prefix: "Team.*.".into() });
    rig.reconfigure(settings);
    assert_eq!((rig.received(consumer).len(), rig.reply(waiting)), (2, Some(Ok(Reply::Done))));
    rig.send_all([message(topic("news"), "fed")]);
    rig.wait(2000);
    assert!(rig.stats("idle").is_none());
    assert_eq!(texts(&rig.drain("Team.a.news")), ["fed"]);
}

#[test]
fn a_bridge_takes_and_brings_only_what_its_user_may() {
    let mut net = Net::new(&[[0, 1]], &rules(1));
    net.cut(0);
    let grants = [
        ("spoke", "wb", "queue://up.>"),
        ("spoke", "r", "queue://down.>"),
        ("spoke", "r", "topic://open"),
        ("eve", "rb", "queue://eve"),
        ("app", "rwa", "topic://>"),
    ];
    net[1].regrant(&grants);
    net.bridges[0].user = Some("spoke");
    net.heal();
    for (broker, names) in [(0, ["up.known", "up.unknown", "raw"]), (1, ["down.a", "secret", "up.known"])] {
        net[broker].send_all(names.map(|to| message(queue(to), &format!("{to} from {}", name(broker)))));
    }
    let at_spoke = net.consume(0, from(queue("down.*,down.unmade,secret,topic://*")));
    let subscriber = net[0].connect_as(|client| client.client_id = Some("app".into()));
    let durable = net[0].try_consume(subscriber, lasting()).unwrap();
    let at_hub = net.consume(1, from(queue("up.*,raw")));
    net[1].send_all(["open", "t"].map(|to| message(topic(to), to)));
    net.wait(1000);
    assert_eq!(net.texts(0, at_spoke), ["down.a from b", "open"]);
    assert_eq!(net.texts(0, durable).len(), 0);
    assert_eq!(net.texts(1, at_hub), ["up.known from b", "up.known from a"]);
    assert_eq!([net.depths("raw"), net.depths("up.unknown"), net.depths("secret")], [[1, 0], [1, 0], [0, 1]]);
    assert!(net[1].stats("down.unmade").is_none());

    net.cut(0);
    net.fail_over(1);
    net.bridges[0].user = Some("eve");
    denied(net.connect(0), "another user's bridge");
    net.bridges[0].user = Some("app");
    denied(net.connect(0), "may not connect as a bridge");
}
