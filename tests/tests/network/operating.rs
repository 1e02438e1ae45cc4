//! `ferrymq bridge`: list, pause, resume and resolve.

use ferrymq_tests::{Cluster, Process, Proxy, ferrymq, wait_until};
use serde_json::{Value, json};

use crate::client::{Connection, KIB};
use crate::rig::*;

#[test]
fn both_ends_list_the_link_with_its_interest_and_counts() {
    let [a, b] = pair("", "");
    let at_b = Connection::to(&b);
    let mut consumer = at_b.consume("q", 10);
    Connection::to(&a).send("q", 0..7, KIB);
    at_b.expect(&mut consumer, 0..7, KIB);
    await_depth(&a, "q", 0);

    let listed: Value = serde_json::from_str(&order(a.master(), "list --json")).unwrap();
    let expected = json!([{
        "name": "link", "peer": "b", "dials": true, "duplex": false, "state": "up", "error": null,
        "address": b.master().grpc.to_string(), "interest": ["queue://q"],
        "forwarded": 7, "received": 0, "in_doubt": 0, "duplicates_dropped": 0,
    }]);
    assert_eq!(listed, expected);
    let table = order(b.master(), "list");
    let row = Vec::from_iter(table.lines().nth(1).unwrap().split_whitespace());
    assert_eq!(row, ["link", "a", "no", "up", "0", "0", "7", "0", "0"], "{table}");
}

#[test]
fn a_pause_at_either_end_stops_the_bridge_through_failover_until_it_is_resumed() {
    let (a, b) = (group("a"), broker("b"));
    bridge(&a, &uri(&b), "static_include = ['queue://q']");
    start([&a, &b]);
    await_state(&b, "up");
    assert!(order(a.standbys()[0], "pause link").contains("paused"));
    await_error(&b, "paused");
    Connection::to(&a).send("q", 0..5, KIB);
    a.master().kill();
    assert_eq!(await_state(&a, "paused")["peer"], "b");

    order(b.master(), "pause link");
    order(a.master(), "resume link");
    await_error(&a, "paused at broker \"b\"");
    assert_eq!((depth(&a, "q"), depth(&b, "q"), count(&a, "in_doubt")), (5, 0, 0));
    order(b.master(), "resume link");
    await_depth(&b, "q", 5);
}

#[test]
fn orders_that_cannot_be_carried_out_say_why() {
    let [a, _b] = pair("", "");
    for (arguments, code, words) in [
        ("pause l/i?nk", 4, "there is no bridge \"l/i?nk\""),
        ("resolve link --yes --peer c --delivered", 4, "never reached"),
        ("resolve link --yes --peer b --delivered", 1, "is up"),
        ("resolve link --yes --peer b", 2, "--delivered|--not-delivered"),
        ("resolve link --yes --peer b --delivered --not-delivered", 2, "cannot be used with"),
    ] {
        let (found, output) = command(a.master(), arguments);
        assert!(found == code && output.contains(words), "{arguments} gave {found}: {output}");
    }
}

/// Five messages of the queue "q" that "b" has stored, though "a" never hears of it.
fn in_doubt() -> ([Cluster; 2], Proxy) {
    let [a, b] = ["a", "b"].map(broker);
    let (proxy, proxied) = proxy_to(&b);
    bridge(&a, &proxied, "static_include = ['queue://q']");
    start([&a, &b]);
    let at_a = Connection::to(&a);
    await_state(&b, "up");
    proxy.mute();
    at_a.send("q", 0..5, KIB);
    wait_until("the messages to arrive", || b.queue("q")["ready"] == 5);
    assert_eq!(count(&a, "in_doubt"), 5);
    ([a, b], proxy)
}

#[test]
fn a_transfer_whose_answer_was_lost_is_stored_once_though_both_brokers_restart() {
    let ([a, b], proxy) = in_doubt();
    [&a, &b].into_iter().for_each(Cluster::kill_all);
    proxy.cut();
    start([&a]);
    assert_eq!(count(&a, "in_doubt"), 5);
    let at_a = Connection::to(&a);
    let _waiting = at_a.consume("q", 10);
    start([&b]);
    await_depth(&a, "q", 0);
    assert_eq!((depth(&b, "q"), count(&b, "duplicates_dropped"), count(&a, "forwarded")), (5, 5, 5));
}

#[test]
fn resolving_drops_or_frees_what_is_in_doubt_with_a_dead_peer() {
    for (verdict, left) in [("--delivered", 0), ("--not-delivered", 5)] {
        let ([a, b], proxy) = in_doubt();
        b.kill_all();
        proxy.cut();
        await_state(&a, "connecting");
        order(a.master(), &format!("resolve link --yes --peer b {verdict}"));
        a.kill_all();
        start([&a]);
        assert_eq!((count(&a, "in_doubt"), depth(&a, "q")), (0, left), "{verdict}");
        let at_a = Connection::to(&a);
        at_a.expect(&mut at_a.consume("q", 10), 0..left, KIB);
    }
}

#[test]
fn a_restored_broker_forwards_nothing_until_its_bridge_is_resumed() {
    let [a, b] = pair("", "");
    let (node, file) = (a.master(), a.dir().join("backup"));
    Connection::to(&a).send("q", 0..5, KIB);
    assert_eq!(node.command(&["backup", file.to_str().unwrap()]).0, Some(0));
    node.kill();
    node.wipe();
    let (code, _) = Process::run(ferrymq().arg("restore").arg(&file).arg("--data-dir").arg(&node.data_dir));
    assert_eq!(code, Some(0));
    start([&a]);

    let at_b = Connection::to(&b);
    let mut consumer = at_b.consume("q", 10);
    assert_eq!((links(&a)[0]["state"].as_str(), depth(&a, "q")), (Some("paused"), 5));
    order(node, "resume link");
    at_b.expect(&mut consumer, 0..5, KIB);
}

#[test]
fn a_broker_sees_its_links_and_the_brokers_beyond_them() {
    let brokers = ["a", "b", "c"].map(broker);
    let [a, b, c] = &brokers;
    bridge(a, &uri(b), "network_ttl = 2");
    bridge(b, &uri(c), "network_ttl = 2");
    start(&brokers);
    let far = Connection::to(c);
    let mut consumer = far.consume("q", 10);
    Connection::to(a).send("q", 0..3, KIB);
    far.expect(&mut consumer, 0..3, KIB);
    wait_until("the answers", || count(a, "forwarded") == 3);

    let network = a.master().get("/api/v1/network").1;
    let hops = [("a", 0), ("b", 1), ("c", 2)].map(|(name, hops)| json!({ "name": name, "hops": hops }));
    assert_eq!(network["brokers"], json!(hops));
    let ends = |link: &Value| json!(["from", "to", "bridge", "state", "forwarded"].map(|key| &link[key]));
    let links = Value::from_iter(network["links"].as_array().unwrap().iter().map(ends));
    assert_eq!(links, json!([["a", "b", "link", "up", 3], ["b", "c", null, "up", 0]]));
    let proxy = &a.master().get("/api/v1/queues/q").1["consumer_list"][0];
    assert_eq!(json!([proxy["bridge"], proxy["name"]]), json!([true, "c"]));
    let series = r#"ferrymq_bridge_forwarded_total{broker="a",bridge="link",peer="b",dials="true"} 3"#;
    assert!(a.master().get("/metrics").1.as_str().unwrap().contains(series));
}
