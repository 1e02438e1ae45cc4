//! The crate's client against the gateway.

use bytes::Bytes;
use ferrymq_core::command::Subscription;
use ferrymq_core::message::{BodyKind, Head, Message};
use ferrymq_openwire::client::{self, Client, ClientError, Consumer, Login, Received};
use ferrymq_openwire::codec::Offer;

use crate::support::{Node, queue, soon};

fn text(body: impl Into<Bytes>) -> Message {
    let head = with!(Head { destination: queue(), persistent: true, body_kind: BodyKind::Text });
    Message { head, body: body.into() }
}

async fn consume(client: &Client, prefetch: u32) -> Consumer {
    soon(client.consume(with!(Subscription { destination: queue(), prefetch: prefetch }))).await.unwrap()
}

async fn expect(consumer: &mut Consumer, body: &str) -> Received {
    let received = soon(consumer.next()).await.unwrap().unwrap();
    assert!(client::text(&received.message).as_deref() == Some(body), "expected {body:.20}");
    received
}

#[tokio::test]
async fn pipelined_sends_arrive_in_order_whatever_the_two_formats() {
    let node = Node::start().await;
    let connect =
        async |offer: Offer| Client::connect(node.socket().0, with!(Login { offer: offer })).await.unwrap();
    let old = connect(Offer { version: 10, tight: false, cache: false, ..Offer::default() }).await;
    let new = connect(Offer::default()).await;
    let body = |number| if number == 100 { "é".repeat(1 << 20) } else { format!("🚢 {number}") };
    for (producer, consumer) in [(&old, &new), (&new, &old)] {
        let mut consumer = consume(consumer, 10).await;
        let mut confirms = Vec::new();
        for number in 0..500 {
            confirms.push(producer.send(text(body(number)), None).await.unwrap());
        }
        for (number, confirm) in confirms.into_iter().enumerate() {
            soon(confirm).await.unwrap();
            let received = expect(&mut consumer, &body(number)).await;
            consumer.ack(&received, None).await.unwrap();
        }
        soon(consumer.close()).await.unwrap();
    }
    soon(old.close()).await.unwrap();
}

#[tokio::test]
async fn a_transaction_sends_and_consumes_only_at_commit() {
    let node = Node::start().await;
    let client = node.client().await;
    client.send(text("job"), None).await.unwrap().await.unwrap();
    for (commits, result) in [(false, "undone"), (true, "result")] {
        let mut consumer = consume(&client, 0).await;
        let transaction = client.begin().await.unwrap();
        let job = expect(&mut consumer, "job").await;
        assert_eq!(job.redeliveries, u32::from(commits));
        consumer.ack(&job, Some(&transaction)).await.unwrap();
        soon(client.send(text(result), Some(&transaction)).await.unwrap()).await.unwrap();
        if commits { client.commit(transaction).await } else { client.rollback(transaction).await }.unwrap();
        consumer.close().await.unwrap();
    }
    let mut browser = client
        .consume(with!(Subscription { destination: queue(), prefetch: 5_u32, browser: true }))
        .await
        .unwrap();
    expect(&mut browser, "result").await;
    assert!(soon(browser.next()).await.unwrap().is_none());
}

#[tokio::test]
async fn a_message_over_the_limit_is_refused_and_the_connection_lives() {
    let node = Node::with(|settings| settings.limits.message_bytes = 10_000).await;
    let client = node.client().await;
    // The first is skipped, yet fills the cache slot of the destination that the others name.
    for size in [5 << 20, 500_000] {
        let refusal =
            soon(client.send(text("x".repeat(size)), None).await.unwrap()).await.unwrap_err().to_string();
        assert!(refusal.ends_with("limit is 10000 (javax.jms.ResourceAllocationException)"), "{refusal}");
    }
    soon(client.send(text("small"), None).await.unwrap()).await.unwrap();
}

#[tokio::test]
async fn every_call_fails_once_the_broker_has_gone() {
    let node = Node::start().await;
    let client = node.client().await;
    let mut consumer = consume(&client, 1).await;
    soon(node.broker.retire()).await;
    assert!(matches!(soon(consumer.next()).await, Err(ClientError::Closed)));
    assert!(matches!(client.send(text("late"), None).await, Err(ClientError::Closed)));
}
