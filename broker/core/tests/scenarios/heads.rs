//! Large heads and costly selectors.

use std::time::Duration;

use ferrymq_core::Refusal;
use ferrymq_core::bridge::{BridgeCommand, Peering, Signal, signal};
use ferrymq_core::command::*;
use ferrymq_core::message::{Extras, HEAD_BYTES_MAX, Message, Value};
use ferrymq_core::topology::{QueueOptions, TopologyCommand};
use ferrymq_proto::record::{CreateQueue, DurableSubscription};

use crate::net::rules;
use crate::rig::*;

#[test]
fn a_head_over_its_limit_is_refused_whatever_the_size_of_body_and_extras() {
    let mut rig = Rig::new();
    let producer = rig.connect();
    let mut send_with = |property_bytes| {
        let message =
            with(Message { body: vec![0; 2 * HEAD_BYTES_MAX].into(), ..message(queue("q"), "m") }, |head| {
                head.id.sequence = property_bytes as u64;
                head.extras = Some(Extras::Amqp10(vec![0; 2 * HEAD_BYTES_MAX].into()));
                head.properties.set("p", Value::Text("x".repeat(property_bytes)));
            });
        rig.call(producer, send(0, None, message))
    };
    assert_eq!(send_with(HEAD_BYTES_MAX - 100), Ok(Reply::Done));
    assert!(
        matches!(send_with(HEAD_BYTES_MAX), Err(Refusal::OverLimit(text)) if text.contains("properties"))
    );
}

#[test]
fn a_large_head_goes_to_a_dead_letter_exchange_in_pieces() {
    let mut rig = Rig::new();
    let client = rig.connect();
    let dying = QueueOptions {
        dead_letter_exchange: Some(String::new()),
        dead_letter_routing_key: Some("dead".into()),
        message_ttl: Some(Duration::from_millis(10)),
        ..QueueOptions::default()
    };
    for (name, options) in [("dead", QueueOptions::default()), ("q", dying)] {
        let options = Some(QueueOptions { durable: true, ..options });
        let declare = TopologyCommand::DeclareQueue { name: name.into(), options };
        rig.call(client, Command::Topology(declare.into())).unwrap();
    }
    let extras = Some(Extras::Amqp10(vec![7; 4 << 20].into()));
    rig.send_all([with(message(queue("q"), "m"), |head| head.extras = extras.clone())]);
    rig.wait(2000);
    rig.fail_over();
    assert!(rig.batches.iter().all(|&bytes| bytes < 1 << 20), "{:?}", rig.batches);
    assert!(matches!(&rig.drain("dead")[..], [dead] if dead.message.head.extras == extras));
    assert!(rig.drain("q").is_empty());
}

#[test]
fn a_costly_selector_is_refused_unless_its_durable_subscription_has_it() {
    let selector = vec!["p LIKE '%a_b%'"; 20].join(" OR ");
    let wish = |name: &str| Subscription {
        selector: Some(selector.clone()),
        durable: Some(name.into()),
        ..from(topic("t"))
    };
    let mut rig = Rig::new();
    // A peer's definition is the one way left to store such a subscription.
    let link = rig.connect();
    let (bridge, peer, peer_id) = ("b".into(), "peer".into(), "peer".into());
    let peering = Peering { bridge, dialed: true, rules: rules(3), peer, peer_id, peer_epoch: 1 };
    rig.call(link, Command::Bridge(BridgeCommand::Join(peering.into()))).unwrap();
    let stored = DurableSubscription {
        client_id: "c".into(),
        name: "old".into(),
        selector: Some(selector.clone()),
        version: 1,
        ..Default::default()
    };
    let definition =
        CreateQueue { queue: 0, destination: Some(topic("t").into()), subscription: Some(stored) };
    let signal = Signal { kind: Some(signal::Kind::Definition(definition)) };
    rig.call(link, Command::Bridge(BridgeCommand::Signal(signal.into()))).unwrap();
    rig.wait(10);
    rig.fail_over();

    let client = rig.connect_as(|client| client.client_id = Some("c".into()));
    let refused = rig.try_consume(client, wish("new"));
    assert!(matches!(refused, Err(Refusal::InvalidSelector(text)) if text.contains("costs 160")));
    let resumed = rig.try_consume(client, wish("old")).unwrap();
    rig.send_all(["-a-b-", "-ab-"].map(|text| tagged(topic("t"), text, "p", text.into())));
    assert_eq!(texts(&rig.received(resumed)), ["-a-b-"]);
}
