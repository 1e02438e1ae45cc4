//! The cases in `tests/java/network`, with the Java client, on each shape of network.

use std::process::Command;
use std::time::Duration;

use ferrymq_tests::{Cluster, Process, java, wait_until};
use serde_json::Value;

use crate::rig::*;

const NAMES: [&str; 4] = ["a", "b", "c", "d"];
const RUN_LIMIT: Duration = Duration::from_secs(300);

/// Each pair is a broker, by its place in `NAMES`, and the brokers that its bridge dials.
fn passes(groups: &[&str], size: usize, dials: &[(usize, &[usize])], keys: &str) {
    let brokers = Vec::from_iter(NAMES[..size].iter().copied().map(broker));
    for (from, peers) in dials {
        let uris = Vec::from_iter(peers.iter().map(|&peer| uri(&brokers[peer])));
        bridge(&brokers[*from], &format!("static:({})", uris.join(",")), keys);
    }
    start(&brokers);
    await_ends(&brokers, dials.iter().map(|(_, peers)| 2 * peers.len()).sum());

    let nodes = Vec::from_iter(brokers.iter().map(Cluster::master));
    let mut command = Command::new(java::tests_dir().join("java/jms/run"));
    command.arg(nodes[0].url()).args(groups);
    command.env("JMS_CASES", "../network").env("JMS_CLASSPATH", java::classpath("6.2.7"));
    let addresses = Vec::from_iter(nodes.iter().map(|node| format!("{} http://{}", node.url(), node.http)));
    let mut kit = Process::spawn(command.env("JMS_BROKERS", addresses.join(",")));
    assert!(kit.wait(RUN_LIMIT).success(), "{}", kit.stdout());

    for broker in &brokers {
        wait_until("every transfer to be answered", || count(broker, "in_doubt") == 0);
        assert_eq!(broker.queue("ActiveMQ.DLQ"), Value::Null);
    }
}

const LINE: &[(usize, &[usize])] = &[(0, &[1]), (1, &[2])];

#[test]
#[ignore = "needs Java; run tests/run"]
fn line_of_three_with_ttl_1() {
    passes(&["neighbour", "onehop"], 3, LINE, "duplex = true");
}

#[test]
#[ignore = "needs Java; run tests/run"]
fn line_of_three_with_ttl_2() {
    passes(&["reach", "nearest"], 3, LINE, "duplex = true\nnetwork_ttl = 2");
}

#[test]
#[ignore = "needs Java; run tests/run"]
fn spokes_that_dial_a_hub_with_duplex() {
    passes(&["reach", "nearest"], 4, &[(0, &[1]), (2, &[1]), (3, &[1])], "duplex = true\nnetwork_ttl = 2");
}

#[test]
#[ignore = "needs Java; run tests/run"]
fn ring_of_duplex_bridges() {
    let ring: &[(usize, &[usize])] = &[(0, &[1]), (1, &[2]), (2, &[3]), (3, &[0])];
    passes(&["reach", "nearest"], 4, ring, "duplex = true\nnetwork_ttl = -1");
}

#[test]
#[ignore = "needs Java; run tests/run"]
fn mesh_of_one_way_bridges() {
    let mesh: &[(usize, &[usize])] = &[(0, &[1, 2, 3]), (1, &[0, 2, 3]), (2, &[0, 1, 3]), (3, &[0, 1, 2])];
    passes(&["reach", "neighbour"], 4, mesh, "network_ttl = 3");
}

#[test]
#[ignore = "needs Java; run tests/run"]
fn one_way_bridge_for_some_destinations() {
    let keys = "include = ['queue://*.shared.>', 'topic://*.shared.>', 'topic://VirtualTopic.>']\n\
                exclude = ['queue://*.shared.secret', 'topic://*.shared.secret']\n\
                static_include = ['queue://*.always']";
    passes(&["scope"], 2, &[(0, &[1])], keys);
}

#[test]
#[ignore = "needs Java; run tests/run"]
fn bridge_without_conduit_or_decreased_priority() {
    let keys = "conduit_subscriptions = false\ndecrease_consumer_priority = false";
    passes(&["equal"], 2, &[(0, &[1])], keys);
}
