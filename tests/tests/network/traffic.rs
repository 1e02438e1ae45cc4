//! Sizes, limits and volume on links.

use ferrymq_tests::wait_until;

use crate::client::{Connection, KIB, MIB};
use crate::rig::*;

#[test]
fn a_message_up_to_the_peers_limit_crosses_and_a_larger_one_stays_and_holds_up_nothing() {
    let [a, b] = pair("", "[limits]\nmessage_bytes = '9MiB'");
    let (at_a, at_b) = (Connection::to(&a), Connection::to(&b));
    let mut consumer = at_b.consume("q", 10);
    at_a.send("q", 0..1, 10 * MIB);
    at_a.send("q", 1..2, 9 * MIB - KIB);
    at_b.expect(&mut consumer, 1..2, 9 * MIB - KIB);
    a.master().await_log("over limits.message_bytes");
    at_b.wait(consumer.close()).unwrap();
    at_a.expect(&mut at_a.consume("q", 10), 0..1, 10 * MIB);
}

#[test]
fn a_full_queue_holds_only_its_own_transfers() {
    let [a, b] = pair("", "[[policy]]\nqueue = 'full'\nmax_messages = 10");
    let (at_a, at_b) = (Connection::to(&a), Connection::to(&b));
    let mut idle = at_b.consume("full", 0);
    at_a.send("full", 0..200, 64 * KIB);
    await_depth(&b, "full", 10);
    at_a.send("free", 0..100, KIB);
    at_b.expect(&mut at_b.consume("free", 100), 0..100, KIB);
    assert_eq!(depth(&b, "full"), 10);
    at_b.expect(&mut idle, 0..200, 64 * KIB);
}

/// Each broker has more waiting for the link, when it comes up, than the other takes in at a time.
#[test]
fn a_duplex_link_that_is_saturated_both_ways_keeps_moving() {
    const QUEUES: usize = 40;
    let [a, b] = pair("duplex = true", "");
    order(a.master(), "pause link");
    let mut clients = Vec::new();
    for (here, outward, inward) in [(&a, "east", "west"), (&b, "west", "east")] {
        let client = Connection::to(here);
        let queues = Vec::from_iter((0..QUEUES).map(|number| format!("{outward}.{number}")));
        client.send(&queues.join(","), 0..4, MIB);
        let lure = client.consume(&format!("{inward}.*"), 0);
        clients.push((lure, client));
    }
    order(a.master(), "resume link");
    for end in [&a, &b] {
        wait_until("everything to cross", || count(end, "forwarded") == 4 * QUEUES as u64);
    }
}

#[test]
fn a_topic_message_goes_round_a_ring_once() {
    const MESSAGES: u64 = 200;
    let ring = ["a", "b", "c", "d"].map(broker);
    for (from, to) in ring.iter().zip(ring.iter().cycle().skip(1)) {
        bridge(from, &uri(to), "duplex = true\nnetwork_ttl = 'unlimited'");
    }
    start(&ring);
    await_ends(&ring, 8);
    let clients = ring.each_ref().map(Connection::to);
    let mut subscribers = clients.each_ref().map(|client| client.consume("topic://t", 1000));
    // Interests travel in order, so each of these follows its broker's subscriber by both ways round.
    let _marks = Vec::from_iter((1..4).map(|at| clients[at].consume(&format!("topic://mark.{at}"), 1)));
    wait_until("every interest to come by both ways", || {
        links(&ring[0]).iter().all(|link| link["interest"].as_array().unwrap().len() == 4)
    });

    clients[0].send("topic://t", 0..MESSAGES, KIB);
    let total = |counter| ring.iter().map(|broker| count(broker, counter)).sum::<u64>();
    for (client, subscriber) in clients.iter().zip(&mut subscribers) {
        client.expect(subscriber, 0..MESSAGES, KIB);
    }
    wait_until("the ring to fall quiet", || {
        total("duplicates_dropped") >= MESSAGES && total("in_doubt") == 0
    });
    clients[0].send("topic://t", MESSAGES..MESSAGES + 1, KIB);
    for (client, subscriber) in clients.iter().zip(&mut subscribers) {
        client.expect(subscriber, MESSAGES..MESSAGES + 1, KIB);
    }
    // Three hops in each direction, at the most.
    assert!(total("forwarded") <= 6 * (MESSAGES + 1), "{} transfers", total("forwarded"));
}

#[test]
fn a_static_topic_crosses_for_virtual_queues_that_are_not_bridged() {
    let keys = "static_include = ['topic://VirtualTopic.t']\nexclude = ['queue://Consumer.>']";
    let [a, b] = pair(keys, "");
    let at_b = Connection::to(&b);
    let mut group = at_b.consume("Consumer.g.VirtualTopic.t", 10);
    Connection::to(&a).send("topic://VirtualTopic.t", 0..5, KIB);
    at_b.expect(&mut group, 0..5, KIB);
}

#[test]
fn a_message_ttl_below_the_consumer_ttl_keeps_messages_from_consumers_that_are_known() {
    let line = ["a", "b", "c"].map(broker);
    let [a, b, c] = &line;
    for (from, to) in [(a, b), (b, c)] {
        bridge(from, &uri(to), "consumer_ttl = 2\nmessage_ttl = 1");
    }
    start(&line);
    let [at_a, at_b, at_c] = line.each_ref().map(Connection::to);
    let _far = at_c.consume("q", 10);
    await_link(a, "the far consumer's interest", |link| link["interest"][0] == "queue://q");
    at_a.send("q", 0..5, KIB);
    at_a.send("later", 0..1, KIB);
    at_b.expect(&mut at_b.consume("later", 1), 0..1, KIB);
    assert_eq!((depth(a, "q"), count(b, "received")), (5, 1));
}
