//! Bridges where they meet limits, groups, failovers, durable subscriptions and temporary queues.

use ferrymq_core::bridge::*;
use ferrymq_core::command::*;
use ferrymq_core::message::Message;
use ferrymq_core::settings::{PolicyRule, Settings};
use ferrymq_core::{Destination, DestinationKind};
use ferrymq_proto::record::{CreateQueue, DurableSubscription};

use crate::net::*;
use crate::rig::*;

const PAIR: &[[usize; 2]] = &[[0, 1]];
const LINE: &[[usize; 2]] = &[[0, 1], [1, 2]];

fn subscribe_durably(net: &mut Net, broker: usize, to: &str) -> Consumer {
    let connection = net[broker].connect_as(|client| client.client_id = Some("app".into()));
    net[broker]
        .try_consume(connection, Subscription { durable: Some("sub".into()), ..from(topic(to)) })
        .unwrap()
}

fn configured(pairs: &[[usize; 2]], rules: &Rules, change: impl Fn(&mut Settings)) -> Net {
    let mut net = Net::new(pairs, rules);
    (0..pairs.len()).for_each(|bridge| net.cut(bridge));
    for (broker, rig) in net.brokers.iter_mut().enumerate() {
        *rig = Rig::with(|settings| {
            settings.broker_name = name(broker);
            change(settings);
        });
    }
    net.heal();
    net
}

fn stored(net: &mut Net) -> Vec<u64> {
    let count = |rig: &mut Rig| rig.core().inventory().queues.iter().map(|queue| queue.messages).sum();
    net.brokers.iter_mut().map(count).collect()
}

fn grouped(text: &str) -> Message {
    with(message(queue("q"), text), |head| head.group = Some("g".into()))
}

fn temporary(name: &str) -> Destination {
    Destination::new(DestinationKind::TemporaryQueue, name)
}

#[test]
fn a_durable_subscribers_message_survives_the_failover_of_a_broker_on_its_way() {
    let mut net = Net::new(LINE, &rules(2));
    net.flow();
    net[1].stalled = true;
    let subscriber = subscribe_durably(&mut net, 2, "t");
    net.flow();
    net[0].send_all([message(topic("t"), "1")]);
    net.fail_over(1);
    net.connect(0).unwrap();
    net.flow();
    net.heal();
    net.wait(7000);
    assert_eq!((net.texts(2, subscriber), stored(&mut net)), (vec!["1".to_owned()], vec![0, 0, 1]));
}

#[test]
fn the_backlog_of_an_excluded_topic_stays_where_it_is() {
    let scope = Scope { include: vec![], exclude: vec![topic("t").into()] };
    let mut net = Net::new(LINE, &Rules { scope: Some(scope), ..rules(2) });
    let first = subscribe_durably(&mut net, 0, "t");
    net[0].close(first.0, Seen::None);
    net[0].send_all([message(topic("t"), "1")]);
    subscribe_durably(&mut net, 2, "t");
    net.wait(2000);
    assert_eq!(stored(&mut net), [1, 0, 0]);
}

#[test]
fn two_connected_subscribers_that_disagree_do_not_argue_for_ever() {
    let mut net = Net::new(PAIR, &rules(1));
    let first = subscribe_durably(&mut net, 0, "t");
    net.wait(100);
    let second = subscribe_durably(&mut net, 1, "u");
    net.flow();
    net[1].close(second.0, Seen::None);
    net.flow();
    net[1].send_all([message(topic("t"), "1")]);
    assert_eq!(net.texts(0, first), ["1"]);
}

#[test]
fn a_subscriber_gets_nothing_of_the_topic_that_it_has_left() {
    let mut net = Net::new(PAIR, &rules(1));
    let first = subscribe_durably(&mut net, 1, "t");
    net.flow();
    net[0].send_all([message(topic("t"), "old")]);
    net[1].close(first.0, Seen::None);
    let second = subscribe_durably(&mut net, 1, "u");
    net.carry(0, 0, usize::MAX);
    assert_eq!(net.texts(1, second), [""; 0]);
}

#[test]
fn an_ending_too_old_to_be_kept_is_not_passed_on_again_and_again() {
    let mut net = Net::new(PAIR, &rules(1));
    let rig = &mut net[0];
    let peering = Peering {
        bridge: "x".into(),
        dialed: true,
        rules: rules(1),
        peer: "x".into(),
        peer_id: "x".into(),
        peer_epoch: 1,
    };
    let link = rig.connect();
    rig.call(link, Command::Bridge(BridgeCommand::Join(peering.into()))).unwrap();
    let ending = |version: u64| {
        let ended = DurableSubscription { name: version.to_string(), version, ..Default::default() };
        let kind = signal::Kind::Definition(CreateQueue { subscription: Some(ended), ..Default::default() });
        Command::Bridge(BridgeCommand::Signal(Box::new(Signal { kind: Some(kind) })))
    };
    (1..=10_001).for_each(|version| _ = rig.post(link, ending(version)));
    rig.run();
    rig.events.clear();
    rig.ask(link, ending(1));
    assert!(!rig.events.iter().any(|(to, event)| *to == link && matches!(event, Event::Signal(_))));
}

#[test]
fn two_full_queues_do_not_wait_for_each_other() {
    let limit = PolicyRule { pattern: queue(">"), max_messages: Some(2), ..PolicyRule::default() };
    let mut net = configured(PAIR, &rules(1), |settings| settings.policies.push(limit.clone()));
    let first = net.consume(1, Subscription { prefetch: 0, ..from(queue("q")) });
    for texts in [["1", "2"], ["3", "4"]] {
        net[0].fill("q", &texts);
        net.flow();
    }
    net[1].crash(first.0);
    let second = net.consume(0, from(queue("q")));
    net.wait(20_000);
    assert!(!net.texts(0, second).is_empty(), "nothing moves: {:?}", net.depths("q"));
}

#[test]
fn a_forwarded_message_is_delivered_though_a_bridge_owns_its_group() {
    let mut net = Net::new(LINE, &rules(1));
    let far = net.consume(2, from(queue("q")));
    net[1].send_all([grouped("1")]);
    let near = net.consume(1, from(queue("q")));
    net[0].send_all([grouped("2")]);
    net.wait(10_000);
    assert_eq!([net.texts(2, far), net.texts(1, near)].concat(), ["1", "2"]);
}

#[test]
fn a_static_line_forwards_a_resend_to_its_end() {
    let mut net = Net::new(LINE, &Rules { static_include: vec![queue("q").into()], ..rules(2) });
    net[0].fill("q", &["1"]);
    net.cut(0);
    net.heal();
    net.wait(5000);
    assert_eq!(net.depths("q"), [0, 0, 1]);
}

#[test]
fn a_temporary_queue_follows_its_owner_before_the_old_socket_is_missed() {
    let mut net = Net::new(PAIR, &rules(1));
    let connect = |rig: &mut Rig, resumed| {
        let connection = rig.connect_as(|client| {
            (client.id, client.reconnects, client.resumed) = ("c".into(), true, resumed)
        });
        rig.call(connection, Command::CreateDestination(temporary("r"))).unwrap();
        connection
    };
    let old = connect(&mut net[0], false);
    net.flow();
    connect(&mut net[1], true);
    net.flow();
    net[0].crash(old);
    net.wait(31_000);
    for broker in [0, 1] {
        let server = net[broker].connect();
        assert_eq!(net[broker].call(server, send(0, None, message(temporary("r"), "pong"))), Ok(Reply::Done));
    }
}

#[test]
fn a_remote_reply_waits_for_an_owner_that_is_reconnecting() {
    let mut net = Net::new(PAIR, &rules(1));
    let owner = net[0].connect_as(|client| client.reconnects = true);
    net[0].call(owner, Command::CreateDestination(temporary("r"))).unwrap();
    net.flow();
    net[0].crash(owner);
    net.flow();
    let server = net[1].connect();
    assert_eq!(net[1].call(server, send(0, None, message(temporary("r"), "pong"))), Ok(Reply::Done));
}

#[test]
fn news_of_a_remote_temporary_queue_comes_before_the_request_that_names_it() {
    let mut net = Net::new(PAIR, &rules(1));
    let server = net.consume(1, from(queue("q")));
    let news = net[1].try_consume(server.0, from(topic("ActiveMQ.Advisory.TempQueue"))).unwrap();
    net[1].fill("other", &["x"]);
    let leaver = net.consume(1, from(queue("other")));
    net[1].call(leaver.0, Command::CreateDestination(temporary("old"))).unwrap();
    net[1].received(news);
    net[1].stalled = true;
    net[1].crash(leaver.0);

    let client = net[0].connect();
    net[0].call(client, Command::CreateDestination(temporary("r"))).unwrap();
    let request = with(fleeting(queue("q"), "ping"), |head| head.reply_to = Some(temporary("r")));
    net[0].call(client, send(0, None, request)).unwrap();
    let requests = net.texts(1, server).len();
    assert!(requests == 0 || net[1].received(news).len() == 2);
}

#[test]
fn a_failover_before_forwarding_counts_as_no_failed_delivery() {
    let limit = PolicyRule { pattern: queue(">"), max_deliveries: Some(2), ..PolicyRule::default() };
    let mut net = configured(PAIR, &rules(1), |settings| settings.policies.push(limit.clone()));
    net.consume(0, from(queue("q")));
    net[0].fill("q", &["1"]);
    net.fail_over(0);
    net.heal();
    let remote = net.consume(1, from(queue("q")));
    assert_eq!(net[1].received(remote)[0].redeliveries, 1);
    net[1].crash(remote.0);
    assert_eq!(net.depths("q"), [0, 1]);
}

#[test]
fn consumers_that_come_and_go_do_not_widen_a_bridges_window() {
    let limit = PolicyRule { pattern: queue(">"), max_messages: Some(1), ..PolicyRule::default() };
    let mut net = configured(PAIR, &Rules { prefetch: 2, ..rules(1) }, |settings| {
        settings.policies.extend((settings.broker_name == "b").then(|| limit.clone()))
    });
    net[0].send_all((0..50).map(|n| message(queue("q"), &n.to_string())));
    for _ in 0..20 {
        let consumer = net.consume(1, Subscription { prefetch: 0, ..from(queue("q")) });
        net[1].close(consumer.0, Seen::None);
    }
    assert!(net.link(0).in_doubt <= 2, "{} are in doubt", net.link(0).in_doubt);
}

#[test]
fn a_group_waits_in_order_for_the_window_of_its_bridge() {
    let mut net = Net::new(PAIR, &Rules { prefetch: 1, ..rules(1) });
    let far = net.consume(1, from(queue("q")));
    net[0].send_all([grouped("1")]);
    net[0].consume(from(queue("q")));
    net[0].send_all(["2", "3", "4"].map(grouped));
    assert_eq!(net.link(0).in_doubt, 1);
    assert_eq!(net.texts(1, far), ["1", "2", "3", "4"]);
}
