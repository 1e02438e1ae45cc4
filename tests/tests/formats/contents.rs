//! What clients and operators must find in a sample. `tests/examples/samples/history.rs` is how it came there.

use std::fs;

use ferrymq_openwire::codec::TransactionOperation;
use ferrymq_tests::{Cluster, Node};
use serde_json::Value;

use crate::clients::{Amqp, Mqtt, OpenWire, large_body, named};
use crate::run;
use crate::sample::Sample;

/// Restarts the broker first, with so short a grace that the wills are published.
pub fn assert_clients_find_everything(cluster: &Cluster, sample: Sample) {
    let node = cluster.master();
    node.kill();
    fs::write(&node.config, fs::read_to_string(&node.config).unwrap().replace("'10min'", "'1s'")).unwrap();
    cluster.start_all();

    let client = OpenWire::connect(node, None);
    let mut suspected = client.consume("suspected");
    assert_eq!(client.next(&mut suspected).redeliveries, 1);
    assert_holds(cluster, &client, "crowd", &[]);
    let dead = Vec::from_iter(sample.parts().iter().map(|part| format!("{part}-dead")));
    assert_holds(cluster, &client, "ActiveMQ.DLQ", &Vec::from_iter(dead.iter().map(String::as_str)));
    assert_eq!(node.get("/api/v1/storage").1["schedules"]["count"], sample.parts().len());
    for part in sample.parts() {
        queues(cluster, &client, part);
        schedules(cluster, &client, part);
        transactions(cluster, &client, part);
        subscriptions(node, part);
        topology(cluster, &client, part);
        bridges(cluster, &client, part);
        sessions(node, part);
    }
}

/// Without consuming them.
#[track_caller]
fn assert_holds(cluster: &Cluster, client: &OpenWire, queue: &str, bodies: &[&str]) {
    assert_eq!(cluster.queue(queue)["ready"].as_u64().unwrap_or(0), bodies.len() as u64, "in {queue}");
    let mut consumer = client.consume(queue);
    for body in bodies {
        assert_eq!(client.next(&mut consumer).message.body, body.as_bytes());
    }
    client.wait(consumer.give_back());
}

fn json(node: &Node, words: &str) -> Value {
    let (code, process) = node.command(&Vec::from_iter(words.split(' ').chain(["--json"])));
    assert_eq!(code, Some(0));
    serde_json::from_str(&process.stdout()).unwrap()
}

fn queues(cluster: &Cluster, client: &OpenWire, part: &str) {
    let (node, queue) = (cluster.master(), format!("{part}.orders"));
    assert!(run(node, 0, "audit list --json").contains(&format!("{part}-reason")));
    assert_eq!(cluster.queue(&format!("{part}.gone")), Value::Null);
    // The duplicate audit knows this one, although it has been consumed.
    client.send(named(&queue, &format!("{part}-consumed")), None);
    assert_eq!(cluster.queue(&queue)["ready"], 3);
    assert_eq!(cluster.queue(&queue)["paused"], true);

    run(node, 0, &format!("queue resume {queue}"));
    let mut consumer = client.consume(&queue);
    let [failed, waiting, large] = [(); 3].map(|()| client.next(&mut consumer));
    assert_eq!((failed.message.body, failed.redeliveries), (format!("{part}-failed").into(), 1));
    assert_eq!(waiting.message.body, format!("{part}-waiting"));
    assert!(large.message.body == large_body());
}

fn schedules(cluster: &Cluster, client: &OpenWire, part: &str) {
    assert_holds(cluster, client, &format!("{part}.later"), &[&format!("{part}-fired")]);
    let waiting = json(cluster.master(), "schedule list").to_string();
    assert!(waiting.contains(&format!("ID:{part}-due:")), "{waiting}");
}

fn transactions(cluster: &Cluster, client: &OpenWire, part: &str) {
    let [from, to, nowhere] = ["xa-from", "xa-to", "uncommitted"].map(|name| format!("{part}.{name}"));
    let [committed, prepared] = ["committed", "prepared"].map(|name| format!("{part}-{name}"));
    assert_holds(cluster, client, &nowhere, &[]);
    assert_holds(cluster, client, &to, &[&committed]);
    assert_eq!(cluster.queue(&from)["in_flight"], 1);
    client.xa(&prepared, TransactionOperation::CommitTwoPhase);
    assert_holds(cluster, client, &to, &[&committed, &prepared]);
    assert_holds(cluster, client, &from, &[]);
    assert_eq!(cluster.queue(&from)["in_flight"], 0);
}

fn subscriptions(node: &Node, part: &str) {
    assert_eq!(node.get(&format!("/api/v1/subscriptions/{part}/ended")).0, 404);
    assert_eq!(node.get(&format!("/api/v1/subscriptions/{part}.roaming/moved")).0, 200);
    let subscriber = OpenWire::connect(node, Some(part));
    let mut consumer = subscriber.subscribe(&format!("{part}.news"), "kept");
    assert_eq!(subscriber.next(&mut consumer).message.body, format!("{part}-news"));
}

fn topology(cluster: &Cluster, client: &OpenWire, part: &str) {
    let [exchange, deleted, queue] = ["exchange", "deleted", "short"].map(|name| format!("{part}.{name}"));
    assert!(!json(cluster.master(), "exchange list").to_string().contains(&deleted));
    assert_holds(cluster, client, &queue, &["old"]);
    let mut publisher = Amqp::connect(cluster.master());
    publisher.publish(&exchange, "bound.new", "new");
    publisher.publish(&exchange, "unbound.new", "unrouted");
    assert_holds(cluster, client, &queue, &["new"]);
}

fn bridges(cluster: &Cluster, client: &OpenWire, part: &str) {
    let (node, name, exported) = (cluster.master(), format!("{part}-out"), format!("{part}.exported"));
    assert_holds(cluster, client, &format!("{part}.imported"), &[&format!("{part}-imported")]);
    let links = json(node, "bridge list");
    let link = links.as_array().unwrap().iter().find(|link| link["name"] == name).unwrap();
    assert!(link["state"] == "paused" && link["in_doubt"] == 1, "{link}");
    assert_holds(cluster, client, &exported, &[]);
    run(node, 0, &format!("bridge resolve {name} --peer {part}-peer --not-delivered --yes"));
    assert_holds(cluster, client, &exported, &[&format!("{part}-tied")]);
}

fn sessions(node: &Node, part: &str) {
    let mut mourner = Mqtt::connect(node, &format!("{part}-mourner"), None);
    assert_eq!(mourner.receive(), format!("{part}-speaker"));
    mourner.subscribe(&format!("{part}/retained"));
    assert_eq!(mourner.receive(), "retained");

    let mut speaker = Mqtt::connect(node, &format!("{part}-speaker"), None);
    speaker.publish(Mqtt::QOS_2, &format!("{part}/heard/once"), "a resend under the same number");
    mourner.publish(Mqtt::QOS_1, &format!("{part}/heard/new"), "new");
    let mut listener = Mqtt::connect(node, &format!("{part}-listener"), None);
    assert!(mourner.session_present && speaker.session_present && listener.session_present);
    assert_eq!([listener.receive(), listener.receive()], ["once", "new"]);
}
