//! Making links, refusing them, and noticing that they have ended.

use ferrymq_core::Destination;
use ferrymq_core::command::Subscription;
use ferrymq_tests::{Cluster, wait_until};

use crate::client::{Connection, KIB};
use crate::rig::*;

fn times_logged(broker: &Cluster, words: &str) -> usize {
    broker.master().log().matches(words).count()
}

#[test]
fn a_bridge_to_itself_is_refused_with_the_reason() {
    let a = broker("a");
    bridge(&a, &uri(&a), "");
    start([&a]);
    await_link(&a, "the reason", |link| {
        link["state"] == "connecting" && link["error"].as_str().is_some_and(|why| why.contains("to itself"))
    });
    assert!(order(a.master(), "list").contains("point its uri at another broker"));
}

#[test]
fn two_brokers_of_one_name_are_refused_at_both_ends_and_logged_once() {
    const REASON: &str = "two different brokers are named";
    let [a, twin] = ["a", "a"].map(broker);
    let (proxy, proxied) = proxy_to(&twin);
    bridge(&a, &proxied, "");
    start([&twin]);
    start([&a]);
    wait_until("several attempts", || proxy.connections() > 5);
    for end in [&a, &twin] {
        await_error(end, REASON);
        assert_eq!(times_logged(end, REASON), 1);
    }
}

#[test]
fn a_second_spoke_of_one_name_is_refused_and_the_first_keeps_its_link() {
    let [spoke, hub] = pair("duplex = true", "");
    let twin = broker("a");
    bridge(&twin, &uri(&hub), "duplex = true");
    start([&twin]);
    await_error(&twin, "two different brokers are named");
    assert_eq!(times_logged(&spoke, "a bridge is up"), 1);
    await_state(&spoke, "up");
}

#[test]
fn a_bridge_waits_for_its_peer_and_says_what_is_in_the_way() {
    let [a, b] = ["a", "b"].map(broker);
    bridge(&a, &uri(&b), "");
    let astray = format!("[[bridge]]\nname = 'astray'\nuri = 'grpc://{}'", a.nodes()[0].http);
    configure(&a, &astray);
    start([&a]);
    assert_eq!(await_error(&a, "Connection refused")["name"], "link");
    assert_eq!(await_error(&a, "listen.grpc")["name"], "astray");
    start([&b]);
    assert_eq!(await_state(&a, "up")["peer"], "b");
    assert_eq!(await_state(&b, "up")["peer"], "a");
}

#[test]
fn either_end_drops_a_silent_peer_and_goes_on_when_it_wakes() {
    let pairs = [pair("", ""), pair("", "")];
    let ends = [(&pairs[0][0], &pairs[0][1]), (&pairs[1][1], &pairs[1][0])];
    ends.iter().for_each(|(_, sleeper)| sleeper.nodes()[0].freeze());
    for (watcher, sleeper) in ends {
        await_error(watcher, "silent");
        sleeper.nodes()[0].thaw();
    }
    for [a, b] in &pairs {
        let at_b = Connection::to(b);
        Connection::to(a).send("q", 0..3, KIB);
        at_b.expect(&mut at_b.consume("q", 10), 0..3, KIB);
    }
}

#[test]
fn a_standby_leads_a_bridge_to_whichever_node_is_master() {
    let (a, b) = (broker("a"), group("b"));
    start([&b]);
    bridge(&a, &format!("grpc://{}", b.standbys()[0].grpc), "static_include = ['queue://q']");
    start([&a]);
    let at_a = Connection::to(&a);
    at_a.send("q", 0..10, KIB);
    await_depth(&a, "q", 0);
    b.master().kill();
    at_a.send("q", 10..20, KIB);
    await_depth(&a, "q", 0);
    assert_eq!(depth(&b, "q"), 20);
}

#[test]
fn a_durable_subscription_collects_while_the_link_is_down_and_through_a_restart() {
    let [a, b] = pair("", "");
    let subscribe = || {
        let connection = Connection::open(b.master(), Some("app")).unwrap();
        let (destination, durable) = (Destination::topic("t"), Some("s".to_owned()));
        let subscription = Subscription { destination, durable, prefetch: 10, ..Default::default() };
        (connection.wait(connection.client.consume(subscription)).unwrap(), connection)
    };
    let first = subscribe();
    await_link(&a, "the subscriber's interest", |link| link["interest"][0] == "subscription://app/s");
    b.kill_all();
    drop(first);
    Connection::to(&a).send("topic://t", 0..5, KIB);
    a.kill_all();
    start([&a]);
    Connection::to(&a).send("topic://t", 5..10, KIB);
    start([&b]);
    let (mut subscriber, connection) = subscribe();
    connection.expect(&mut subscriber, 0..10, KIB);
}
