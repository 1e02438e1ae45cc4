//! Brokers with names, joined by bridges, and what they say about their links.

use std::fs::OpenOptions;
use std::io::Write;
use std::net::SocketAddr;

use ferrymq_tests::{Cluster, Node, Proxy, wait_for, wait_until};
use serde_json::Value;

/// A standalone broker that has not been started.
pub fn broker(name: &str) -> Cluster {
    Cluster::builder().name(name).prepare()
}

/// A broker of three nodes that has not been started. Load alone does not make it change its master.
pub fn group(name: &str) -> Cluster {
    Cluster::builder().name(name).raft(3).ha("election_timeout = '3s'").prepare()
}

/// Adds tables to every node's file.
pub fn configure(broker: &Cluster, tables: &str) {
    for node in broker.nodes() {
        writeln!(OpenOptions::new().append(true).open(&node.config).unwrap(), "{tables}").unwrap();
    }
}

fn failover(nodes: impl IntoIterator<Item = SocketAddr>) -> String {
    let nodes = Vec::from_iter(nodes.into_iter().map(|node| format!("grpc://{node}")));
    format!("failover:({})?maxReconnectDelay=250", nodes.join(","))
}

pub fn uri(broker: &Cluster) -> String {
    failover(broker.nodes().iter().map(|node| node.grpc))
}

/// A way to the broker that the test can break, and its URI.
pub fn proxy_to(broker: &Cluster) -> (Proxy, String) {
    let proxy = Proxy::to(broker.nodes().iter().map(|node| node.grpc));
    let uri = failover(proxy.addresses.clone());
    (proxy, uri)
}

/// Gives the broker a bridge called "link", with further `keys`.
pub fn bridge(from: &Cluster, uri: &str, keys: &str) {
    configure(from, &format!("[[bridge]]\nname = 'link'\nuri = '{uri}'\n{keys}"));
}

#[track_caller]
pub fn start<'a>(brokers: impl IntoIterator<Item = &'a Cluster> + Clone) {
    brokers.clone().into_iter().flat_map(Cluster::nodes).for_each(Node::spawn);
    brokers.into_iter().for_each(Cluster::await_ready);
}

/// Starts standalone brokers "a" and "b", of which the first dials the second, and waits for the link.
#[track_caller]
pub fn pair(keys: &str, tables_of_b: &str) -> [Cluster; 2] {
    let [a, b] = ["a", "b"].map(broker);
    bridge(&a, &uri(&b), keys);
    configure(&b, tables_of_b);
    start([&a, &b]);
    await_state(&a, "up");
    [a, b]
}

#[track_caller]
pub fn links(broker: &Cluster) -> Vec<Value> {
    wait_for("the master to list its bridges", || match broker.master().get("/api/v1/bridges") {
        (200, Value::Array(links)) => Some(links),
        _ => None,
    })
}

/// The sum of one counter over the broker's links.
#[track_caller]
pub fn count(broker: &Cluster, counter: &str) -> u64 {
    links(broker).iter().map(|link| link[counter].as_u64().unwrap()).sum()
}

#[track_caller]
pub fn await_link(broker: &Cluster, what: &str, wanted: impl Fn(&Value) -> bool) -> Value {
    wait_for(&format!("a link with {what}"), || links(broker).into_iter().find(&wanted))
}

#[track_caller]
pub fn await_state(broker: &Cluster, state: &str) -> Value {
    await_link(broker, &format!("the state {state}"), |link| link["state"] == state)
}

#[track_caller]
pub fn await_error(broker: &Cluster, words: &str) -> Value {
    await_link(broker, &format!("the error {words:?}"), |link| {
        link["error"].as_str().is_some_and(|error| error.contains(words))
    })
}

/// Waits until this many links are up, counted at both ends.
#[track_caller]
pub fn await_ends(brokers: &[Cluster], ends: usize) {
    wait_until("every link to be up", || {
        brokers.iter().flat_map(links).filter(|link| link["state"] == "up").count() == ends
    });
}

/// How many messages the broker has in the queue, those in doubt included.
#[track_caller]
pub fn depth(broker: &Cluster, queue: &str) -> u64 {
    let queue = broker.queue(queue);
    ["ready", "in_flight"].iter().filter_map(|key| queue[key].as_u64()).sum()
}

#[track_caller]
pub fn await_depth(broker: &Cluster, queue: &str, messages: u64) {
    wait_until(&format!("{queue} to hold {messages}"), || depth(broker, queue) == messages);
}

/// Runs `ferrymq bridge` against the node. Returns the exit code and all that it printed.
#[track_caller]
pub fn command(node: &Node, arguments: &str) -> (i32, String) {
    let (code, run) = node.command(&Vec::from_iter(["bridge"].into_iter().chain(arguments.split(' '))));
    (code.expect("an exit code"), run.stdout() + &run.stderr())
}

/// The same, for a command that must succeed.
#[track_caller]
pub fn order(node: &Node, arguments: &str) -> String {
    let (code, output) = command(node, arguments);
    assert_eq!(code, 0, "{output}");
    output
}
