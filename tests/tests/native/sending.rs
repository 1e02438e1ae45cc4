//! Confirms, returns, deduplication and limits.

use std::collections::BTreeMap;
use std::time::{Duration, UNIX_EPOCH};

use ferrymq_client::{Body, Message, RefusalCode, Value};
use ferrymq_tests::Cluster;
use futures_util::FutureExt;

use crate::rig::*;

#[test]
fn every_body_header_and_property_arrives_as_it_was_sent_and_outlasts_a_kill() {
    story(async {
        let broker = Cluster::standalone();
        let client = connect(&broker).await;
        let flat = [Value::Null, true.into(), (-1).into(), i64::MIN.into(), 0.5_f32.into(), 0.25.into()];
        let flat = [&flat[..], &["héllo \0 🚢".into(), vec![0, 255].into()]].concat();
        let mut values = BTreeMap::from_iter(('a'..).map(String::from).zip(flat.clone()));
        values.insert("nested".into(), Value::List(vec![Value::Map(values.clone())]));
        let bodies = [
            Body::Empty,
            "".into(),
            "héllo \0 🚢".into(),
            vec![7; 5 << 20].into(),
            Body::Map(values.clone()),
            Body::Stream(flat),
            Body::JavaObject(vec![0xac, 0xed].into()),
        ];
        let messages = Vec::from_iter(bodies.into_iter().zip(0..).map(|(body, number)| Message {
            properties: values.clone(),
            priority: 9,
            id: format!("ID:mine-{number}"),
            correlation_id: Some("c".into()),
            reply_to: Some("topic://replies".into()),
            type_name: Some("t".into()),
            group: Some("g".into()),
            group_sequence: number,
            timestamp: Some(UNIX_EPOCH + Duration::from_millis(1234)),
            expires: Some(UNIX_EPOCH + Duration::from_secs(1 << 33)),
            deduplication_key: Some(format!("key {number}")),
            ..Message::new("queue://q", body)
        }));
        for message in &messages {
            client.send(message.clone()).await.unwrap();
        }
        broker.kill_all();
        broker.start_all();

        let mut consumer = subscribe(&client, "q").await;
        for sent in messages {
            let got = consumer.recv().await.unwrap().message;
            assert!(got.body == sent.body, "the body of {}", sent.id);
            assert_eq!(Message { body: Body::Empty, ..got }, Message { body: Body::Empty, ..sent });
        }
    });
}

#[test]
fn a_mandatory_message_that_nothing_takes_is_returned() {
    story(async {
        let broker = Cluster::standalone();
        let client = connect(&broker).await;
        let mandatory = |to, number| client.send(Message { mandatory: true, ..numbered(to, number) });
        for to in ["queue://q", "topic://t"] {
            assert_eq!(refusal(mandatory(to, 0).await), RefusalCode::Unroutable);
            assert!(to != "queue://q" || broker.queue("q").is_null());
            let mut consumer = subscribe(&client, to).await;
            mandatory(to, 1).await.unwrap();
            expect(&mut consumer, [1]).await;
        }
        client.send(numbered("topic://unheard", 2)).await.unwrap();
    });
}

#[test]
fn a_deduplication_key_stores_one_message_whoever_sends_it_and_whichever_node_is_master() {
    story(async {
        let broker = group();
        let keyed =
            |to, number, key: &str| Message { deduplication_key: Some(key.into()), ..numbered(to, number) };
        connect(&broker).await.send(keyed("q", 0, "order-1")).await.unwrap();
        broker.master().kill();
        let other = connect(&broker).await;
        for message in [keyed("q", 1, "order-1"), keyed("q", 2, "order-2"), keyed("elsewhere", 3, "order-1")]
        {
            other.send(message).await.unwrap();
        }
        expect(&mut subscribe(&other, "q").await, [0, 2]).await;
        expect(&mut subscribe(&other, "elsewhere").await, [3]).await;
    });
}

#[test]
fn a_refused_message_costs_only_itself() {
    story(async {
        let tables = "[limits]\nmessage_bytes = '64KiB'\n\
                      [[policy]]\nqueue = 'small'\nmax_messages = 1\nwhen_full = 'refuse'";
        let broker = Cluster::builder().config(tables).start();
        let client = connect_with(&broker.master().grpc_url(), patient()).await;
        send(&client, "small", 0..1).await;
        let nested = (0..20).fold(Value::Null, |inner, _| Value::List(vec![inner]));
        for (message, code) in [
            (numbered("small", 1), RefusalCode::Full),
            (numbered("", 1), RefusalCode::InvalidDestination),
            (numbered("quue://q", 1), RefusalCode::InvalidDestination),
            (Message { priority: 10, ..numbered("q", 1) }, RefusalCode::InvalidMessage),
            (numbered("q", 1).with_property("AMQ_SCHEDULED_CRON", "soon"), RefusalCode::InvalidMessage),
            (numbered("q", 1).with_property("deep", nested), RefusalCode::OverLimit),
            (Message::new("q", vec![0; 65 << 10]), RefusalCode::OverLimit),
            (Message::new("q", vec![0; 8 << 20]), RefusalCode::OverLimit),
        ] {
            assert_eq!(refusal(client.send(message).await), code);
        }
        send(&client, "q", 2..3).await;
        expect(&mut subscribe(&client, "q").await, [2]).await;
    });
}

#[test]
fn a_full_queue_holds_its_producer_and_the_same_client_can_free_it() {
    story(async {
        let broker = Cluster::builder().config("[[policy]]\nqueue = 'q'\nmax_messages = 3").start();
        let client = connect(&broker).await;
        send(&client, "q", 0..3).await;
        let padded = |number| numbered("q", number).with_property("padding", "x".repeat(100_000));
        let mut held = client.publish(padded(3)).await.unwrap();
        let mut consumer = subscribe(&client, "q").await;
        await_counts(&broker, "q", [0, 3]);
        assert_eq!((&mut held).now_or_never(), None);

        // Twice as much as the broker would read ahead.
        let produce = async {
            for number in 4..84 {
                drop(client.publish(padded(number)).await.unwrap());
            }
        };
        tokio::join!(produce, expect(&mut consumer, 0..84));
        held.await.unwrap();
    });
}

#[test]
fn a_message_expires_into_the_dead_letter_queue_and_a_transient_one_ends_with_the_master() {
    story(async {
        let broker = Cluster::standalone();
        let client = connect(&broker).await;
        client.send(numbered("q", 0).with_ttl(Duration::from_millis(50))).await.unwrap();
        client.send(Message { persistent: false, ..numbered("q", 1) }).await.unwrap();
        expect(&mut subscribe(&client, "ActiveMQ.DLQ").await, [0]).await;
        send(&client, "q", 2..3).await;
        assert_eq!(counts(&broker, "q"), [2, 0]);
        broker.kill_all();
        broker.start_all();
        expect(&mut subscribe(&client, "q").await, [2]).await;
    });
}
