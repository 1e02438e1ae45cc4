//! Each protocol to each, as `docs/mapping.md` states.
//!
//! The parties, each with its protocol's usual client, send text, bytes and if they can a map to every party's queue,
//! all with the same headers. Then each describes what it has received, one line a message.
//!
//! MQTT has only topics. So its party listens to one, and composites lead what it sends into the others' queues.

use std::collections::BTreeMap;
use std::process::Command;
use std::time::{Duration, SystemTime};

use ferrymq_client::{Body, Client, Consumer, Message, Options, Subscription, Value};
use ferrymq_tests::{Cluster, PATIENCE, Process, java, python};

use crate::GUEST;

const QUEUES: [&str; 5] = ["to.openwire", "to.grpc", "to.stomp", "to.amqp", "to.amqp10"];
const TOPIC: &str = "topic://to.mqtt";
const TEXT: &str = "订单 🚢";
const HOUR: Duration = Duration::from_secs(3600);

fn expected(receiver: &str) -> Vec<String> {
    let mut lines = Vec::new();
    for sender in ["amqp", "amqp10", "grpc", "mqtt", "openwire", "stomp"] {
        let map = if matches!(receiver, "stomp" | "amqp" | "mqtt") { r#"json {"n":1}"# } else { "map 1" };
        let map = matches!(sender, "amqp10" | "grpc" | "openwire").then_some(("map", map));
        let is_untyped = [sender, receiver].iter().any(|party| matches!(*party, "stomp" | "mqtt"));
        let count = if is_untyped { "\"42\"" } else { "42" };
        // MQTT has no priority, type or time of sending, and cannot reply to a queue.
        let headers = match (sender, receiver) {
            ("mqtt", "mqtt") => "||topic://replies|g1|",
            ("mqtt", _) => "4||topic://replies|g1|0",
            (_, "mqtt") => "|||g1|",
            _ => "7|order|queue://replies|g1|0",
        };
        let text = format!("text {TEXT}");
        for (kind, body) in
            [Some(("bytes", "bytes 00ff0a")), map, Some(("text", &text))].into_iter().flatten()
        {
            lines.push(format!("{sender} {kind}|{body}|persistent|{headers}|1|north|{count}"));
        }
    }
    lines
}

#[test]
#[ignore = "needs Java and Python; run tests/run"]
fn every_protocol_receives_from_every_other() {
    let composites =
        QUEUES.map(|name| format!("[[composite]]\ntopic = '{name}'\nforward_to = ['queue://{name}']\n"));
    let cluster = Cluster::builder().config(&format!("{GUEST}\n{}", composites.concat())).start();
    let (node, count) = (cluster.master(), expected("grpc").len());
    let runtime = tokio::runtime::Runtime::new().unwrap();
    let login = Options { user: Some("guest".into()), password: Some("guest".into()), ..Options::default() };
    let client = runtime.block_on(Client::connect_with(node.grpc_url().parse().unwrap(), login)).unwrap();
    let script = |protocol: &str, port: u16| {
        let mut command = python();
        command.arg(java::tests_dir().join("python/mapping/peer.py")).args([protocol, &port.to_string()]);
        command
    };
    // With nothing to send or receive, it only begins its session.
    assert_eq!(Process::run(script("mqtt", node.mqtt.port()).arg("0")).0, Some(0));
    // This also makes the queues, which AMQP would not.
    runtime.block_on(send(&client));

    let mut jms = Command::new("java");
    jms.args(["-Xmx256m", "-XX:TieredStopAtLevel=1", "-cp", &java::classpath("6.2.7")]);
    jms.arg(java::tests_dir().join("java/mapping/Peer.java")).arg(format!("failover:({})", node.url()));
    let parties = [
        ("openwire", jms),
        ("stomp", script("stomp", node.stomp.port())),
        ("amqp", script("amqp", node.amqp.port())),
        ("amqp10", script("amqp10", node.amqp.port())),
        ("mqtt", script("mqtt", node.mqtt.port())),
    ];
    let parties = parties.map(|(name, mut command)| {
        (name, Process::spawn(command.arg(count.to_string()).args(QUEUES).arg(TOPIC)))
    });
    let assert_received = |name, mut lines: Vec<String>| {
        lines.sort();
        assert_eq!(lines, expected(name), "{name}");
    };
    for (name, mut party) in parties {
        assert!(party.wait(2 * PATIENCE).success(), "{name}: {}", party.stderr());
        assert_received(name, party.stdout().lines().map(str::to_owned).collect());
    }
    let mut consumer = runtime.block_on(client.subscribe(Subscription::new("to.grpc"))).unwrap();
    assert_received("grpc", (0..count).map(|_| runtime.block_on(describe(&mut consumer))).collect());
}

async fn send(client: &Client) {
    let map = Body::Map(BTreeMap::from([("n".to_owned(), 1.into())]));
    for (kind, body) in
        [("text", TEXT.into()), ("bytes", Body::Bytes(vec![0, 0xff, 10].into())), ("map", map)]
    {
        let message = Message {
            correlation_id: Some(format!("grpc {kind}")),
            priority: 7,
            type_name: Some("order".into()),
            reply_to: Some("replies".into()),
            group: Some("g1".into()),
            ..Message::new(format!("{},{TOPIC}", QUEUES.join(",")), body)
                .with_property("tenant", "north")
                .with_property("count", 42)
        };
        client.send(message.with_ttl(HOUR)).await.unwrap();
    }
}

async fn describe(consumer: &mut Consumer) -> String {
    let message = tokio::time::timeout(PATIENCE, consumer.recv()).await.unwrap().unwrap().message.clone();
    let value = |value: &Value| match value {
        Value::Text(text) => format!("{text:?}"),
        Value::Int(number) => number.to_string(),
        other => panic!("{other:?}"),
    };
    let body = match &message.body {
        Body::Text(text) => format!("text {text}"),
        Body::Bytes(bytes) => format!("bytes {bytes:x}"),
        Body::Map(entries) => format!("map {}", value(&entries["n"])),
        other => panic!("{other:?}"),
    };
    let hours = |time: Option<SystemTime>| {
        let ahead = (time.unwrap() + HOUR / 2).duration_since(SystemTime::now()).unwrap();
        (ahead.as_secs() / HOUR.as_secs()).to_string()
    };
    [
        message.correlation_id.unwrap(),
        body,
        if message.persistent { "persistent" } else { "" }.to_owned(),
        message.priority.to_string(),
        message.type_name.unwrap_or_default(),
        message.reply_to.unwrap(),
        message.group.unwrap(),
        hours(message.timestamp),
        hours(message.expires),
        value(&message.properties["tenant"]).replace('"', ""),
        value(&message.properties["count"]),
    ]
    .join("|")
}
