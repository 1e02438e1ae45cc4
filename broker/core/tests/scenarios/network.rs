//! Brokers joined by bridges.

use ferrymq_core::bridge::*;
use ferrymq_core::command::*;
use ferrymq_core::message::Value;
use ferrymq_core::{Destination, DestinationKind};

use crate::net::*;
use crate::rig::*;

const PAIR: &[[usize; 2]] = &[[0, 1]];
const LINE: &[[usize; 2]] = &[[0, 1], [1, 2]];
const MESH: &[[usize; 2]] = &[[0, 1], [1, 2], [2, 0], [2, 3], [1, 3]];
const NONE: [&str; 0] = [];

fn selecting(to: Destination, selector: &str) -> Subscription {
    Subscription { selector: Some(selector.into()), ..from(to) }
}

fn numbered(to: Destination, n: i32) -> ferrymq_core::message::Message {
    tagged(to, &n.to_string(), "n", Value::Int(n))
}

fn subscribe_durably(net: &mut Net, broker: usize) -> Consumer {
    let connection = net[broker].connect_as(|client| client.client_id = Some("app".into()));
    let consumer =
        net[broker].try_consume(connection, Subscription { durable: Some("sub".into()), ..from(topic("t")) });
    net.flow();
    consumer.unwrap()
}

#[test]
fn messages_follow_interest_as_far_as_the_ttl_goes() {
    for (ttl, depths) in [(1, [2, 0, 0]), (2, [0, 0, 2])] {
        let mut net = Net::new(LINE, &rules(ttl));
        net[0].fill("q", &["1", "2"]);
        net.wait(2000);
        assert_eq!(net.depths("q"), [2, 0, 0]);
        net.consume(2, from(queue("q")));
        net.wait(2000);
        assert_eq!(net.depths("q"), depths);
    }
}

#[test]
fn local_consumers_come_first_then_nearer_ones_and_nothing_in_transit_turns_back() {
    let mut net = Net::new(LINE, &Rules { prefetch: 2, ..rules(2) });
    let far = net.consume(2, from(queue("q")));
    let near = net.consume(1, Subscription { prefetch: 0, ..from(queue("q")) });
    let local = net.consume(0, Subscription { prefetch: 1, ..from(queue("q")) });
    net[0].fill("q", &["1", "2", "3", "4", "5"]);
    net.wait(2000);
    assert_eq!((net.texts(0, local), net.texts(1, near)), (vec!["1".to_owned()], vec![]));
    assert_eq!(net.texts(2, far), ["4", "5"]);
    assert_eq!(net.depths("q"), [1, 2, 2]);
}

#[test]
fn what_was_forwarded_comes_back_when_its_consumer_moves() {
    let mut net = Net::new(PAIR, &rules(1));
    let first = net.consume(1, Subscription { prefetch: 1, ..from(queue("q")) });
    net[0].send_all((1..=3).map(|n| numbered(queue("q"), n)));
    net.flow();
    net.consume(1, selecting(queue("q"), "n = 3"));
    net[1].crash(first.0);
    let second = net.consume(0, from(queue("q")));
    net.wait(2000);
    assert_eq!(counts(&net[0].received(second)), [("1", 1), ("2", 0)]);
}

#[test]
fn only_what_is_selected_and_in_scope_is_forwarded() {
    let scope = Scope { include: vec![queue("in.>").into()], exclude: vec![queue("in.secret").into()] };
    let mut net = Net::new(
        PAIR,
        &Rules { scope: Some(scope), static_include: vec![queue("in.static").into()], ..rules(1) },
    );
    let consumer = net.consume(1, selecting(queue("*.secret,*.x"), "n > 1"));
    let sends = [("in.x", 1), ("in.x", 2), ("in.secret", 3), ("out.x", 4), ("in.static", 5)];
    net[0].send_all(sends.map(|(to, n)| numbered(queue(to), n)));
    assert_eq!(net.texts(1, consumer), ["2"]);
    assert_eq!([net.depths("in.x"), net.depths("in.static")], [[1, 1], [0, 1]]);
}

#[test]
fn a_mesh_gives_each_subscriber_each_topic_message_once() {
    let mut net = Net::new(MESH, &rules(HOPS_MAX));
    let subscribers = [0, 1, 2, 3].map(|broker| net.consume(broker, from(topic("t.>"))));
    net[0].send_all([message(topic("t.x"), "1"), fleeting(topic("t.y"), "2")]);
    for (broker, subscriber) in subscribers.into_iter().enumerate() {
        assert_eq!(net.texts(broker, subscriber), ["1", "2"]);
    }
}

#[test]
fn a_virtual_topic_feeds_a_remote_queue_once_beside_a_plain_subscriber() {
    let mut net = Net::new(PAIR, &rules(1));
    let consumers =
        [queue("Consumer.A.VirtualTopic.x"), topic("VirtualTopic.x")].map(|to| net.consume(1, from(to)));
    net[0].send_all([message(topic("VirtualTopic.x"), "1")]);
    assert_eq!(consumers.map(|consumer| net.texts(1, consumer)), [["1"], ["1"]]);
}

#[test]
fn a_durable_subscriber_finds_its_backlog_at_any_broker_until_it_unsubscribes() {
    let mut net = Net::new(LINE, &rules(2));
    let first = subscribe_durably(&mut net, 2);
    net.consume(2, from(topic("t")));
    net[0].send_all([message(topic("t"), "forwarded")]);
    assert_eq!(net.texts(2, first), ["forwarded"]);
    net[2].crash(first.0);
    net.fail_over(1);
    net[1].send_all([message(topic("t"), "while cut off")]);
    net.heal();
    net.flow();
    let second = subscribe_durably(&mut net, 0);
    net.wait(2000);
    let mut got = net.texts(0, second);
    got.sort();
    assert_eq!(got, ["forwarded", "while cut off"]);

    net.cut(1);
    net[0].ask(second.0, Command::RemoveConsumer { consumer: second.1, seen: Seen::None });
    net[0].call(second.0, Command::Unsubscribe { name: "sub".into() }).unwrap();
    net.wait(100);
    net.fail_over(1);
    net.heal();
    net.wait(100);
    assert!(net.brokers.iter_mut().all(|rig| rig.core().inventory().queues.is_empty()));
}

#[test]
fn a_reply_finds_a_temporary_queue_two_brokers_away() {
    let mut net = Net::new(LINE, &rules(2));
    let replies = Destination::new(DestinationKind::TemporaryQueue, "ID:client:1");
    let (client, server) = (net[0].connect(), net[2].connect());
    net[0].call(client, Command::CreateDestination(replies.clone())).unwrap();
    net.flow();
    net[2].call(server, send(0, None, message(replies.clone(), "pong"))).unwrap();
    assert!(net[2].try_consume(server, from(replies.clone())).is_err());
    let consumer = net[0].try_consume(client, from(replies.clone())).unwrap();
    assert_eq!(net.texts(0, consumer), ["pong"]);
    net[0].close(client, Seen::None);
    net.flow();
    assert!(net[2].call(server, send(0, None, message(replies, "late"))).is_err());
}

/// One message has reached `b`, and its answer has been lost.
fn in_doubt() -> (Net, Consumer) {
    let mut net = Net::new(PAIR, &rules(1));
    let remote = net.consume(1, from(queue("q")));
    net[0].fill("q", &["1"]);
    net.carry(0, 0, usize::MAX);
    net.fail_over(0);
    assert_eq!(net.texts(1, remote), ["1"]);
    assert_eq!((net[0].drain("q").len(), net.link(0).in_doubt), (0, 1));
    (net, remote)
}

#[test]
fn a_transfer_in_doubt_goes_nowhere_else_and_its_resend_is_dropped() {
    let (mut net, _) = in_doubt();
    net.fail_over(1);
    net.heal();
    net.flow();
    assert_eq!((net.depths("q"), net.link(1).duplicates_dropped, net.link(0).in_doubt), (vec![0, 1], 1, 0));
}

#[test]
fn a_queue_says_that_it_waits_for_a_bridge() {
    let (mut net, _) = in_doubt();
    net[0].wait(11_000);
    assert_eq!(net[0].stats("q").unwrap().obstacle, Some(ferrymq_core::stats::Obstacle::Bridge));
}

#[test]
fn an_operator_resolves_what_is_in_doubt_either_way() {
    for (delivered, left) in [(true, vec![]), (false, vec![("1", 1)])] {
        let (mut net, _) = in_doubt();
        let operator = net[0].connect();
        let resolve = BridgeCommand::Resolve { bridge: "bridge".into(), peer: name(1), delivered };
        net[0].call(operator, Command::Bridge(resolve)).unwrap();
        net.fail_over(0);
        assert_eq!(counts(&net[0].drain("q")), left);
    }
}

#[test]
fn a_restored_broker_forwards_nothing_until_it_is_resumed() {
    let mut net = Net::new(PAIR, &rules(1));
    let remote = net.consume(1, from(queue("q")));
    net[0].broker_id = "restored".into();
    net.fail_over(0);
    net[0].fill("q", &["1"]);
    net.fail_over(0);
    assert!(net.connect(0).unwrap_err().to_string().contains("paused"));
    assert_eq!(net.texts(1, remote), NONE);
    let operator = net[0].connect();
    net[0]
        .call(operator, Command::Bridge(BridgeCommand::SetPaused { bridge: "bridge".into(), paused: false }))
        .unwrap();
    net.heal();
    assert_eq!(net.texts(1, remote), ["1"]);
}

#[test]
fn a_bridge_to_itself_or_to_a_namesake_is_refused() {
    let mut rig = Rig::new();
    for (peer_id, reason) in [(rig.broker_id.clone(), "to itself"), ("other".into(), "its own name")] {
        let peering = Peering {
            bridge: "b".into(),
            dialed: true,
            rules: rules(1),
            peer: "test".into(),
            peer_id,
            peer_epoch: 1,
        };
        let connection = rig.connect();
        let refusal =
            rig.call(connection, Command::Bridge(BridgeCommand::Join(Box::new(peering)))).unwrap_err();
        assert!(refusal.to_string().contains(reason), "{refusal}");
    }
}

#[test]
fn through_any_cuts_and_failovers_each_message_ends_up_once_with_the_last_consumer() {
    for seed in 0..25 {
        println!("seed {seed}");
        let mut random = fastrand::Rng::with_seed(seed);
        let mut net = Net::new(
            MESH,
            &Rules { prefetch: 5, conduit_subscriptions: seed % 2 == 0, ..rules(2 + seed as u32 % 3) },
        );
        let (mut sent, mut consumers) = (0, Vec::new());
        for _ in 0..400 {
            let (broker, bridge) = (random.usize(..4), random.usize(..MESH.len()));
            match random.u8(..100) {
                0..8 => {
                    net[broker].resume();
                    net[broker].send_all((sent..sent + 2).map(|n| numbered(queue("q"), n)));
                    sent += 2;
                }
                8..11 => {
                    net[broker].resume();
                    let selector = random.bool().then(|| "n < 20".to_owned());
                    consumers.push((
                        broker,
                        net[broker].consume(Subscription { selector, prefetch: 2, ..from(queue("q")) }),
                    ));
                }
                11..14 if !consumers.is_empty() => {
                    let (broker, consumer) = consumers.swap_remove(random.usize(..consumers.len()));
                    net[broker].crash(consumer.0);
                }
                14..16 => net.cut(bridge),
                16..18 => net.fail_over(broker),
                18..26 => net.heal(),
                26..32 => net[broker].stalled = random.bool(),
                32..42 => net[broker].wait(300),
                42..50 => _ = net[broker].commit_one(),
                _ => _ = net.carry(bridge, random.usize(..2), random.usize(1..8)),
            }
        }
        net.brokers.iter_mut().for_each(Rig::resume);
        consumers.into_iter().for_each(|(broker, consumer)| net[broker].crash(consumer.0));
        net.heal();
        let last = net.consume(3, from(queue("q")));
        net.wait(5000);
        let mut got: Vec<i32> = net.texts(3, last).iter().map(|text| text.parse().unwrap()).collect();
        got.sort_unstable();
        assert_eq!(got, (0..sent).collect::<Vec<_>>());
        assert_eq!(net.depths("q"), [0, 0, 0, sent as u64]);
    }
}
