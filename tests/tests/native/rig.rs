//! Clients for numbered messages. A test runs on a thread of its own, so it may block while its clients go on.

use std::fmt::Debug;
use std::ops::Range;

use ferrymq_client::{
    Client, Confirm, Consumer, Delivery, Error, Message, Options, RefusalCode, Subscription,
};
use ferrymq_tests::{Cluster, PATIENCE, Proxy, wait_until};
use tokio::runtime::Builder;

/// Runs a test's story, which fails if it hangs.
pub fn story(story: impl Future<Output = ()>) {
    let runtime = Builder::new_multi_thread().worker_threads(1).enable_all().build().unwrap();
    runtime.block_on(async { tokio::time::timeout(3 * PATIENCE, story).await }).expect("the story ends");
}

/// For a client that a busy machine does not make reconnect.
pub fn patient() -> Options {
    Options { silence_max: Some(PATIENCE), ..Options::default() }
}

pub fn named(client_id: &str) -> Options {
    Options { client_id: Some(client_id.to_owned()), ..patient() }
}

pub async fn connect_with(url: &str, options: Options) -> Client {
    Client::connect_with(url.parse().unwrap(), options).await.unwrap()
}

pub async fn connect(broker: &Cluster) -> Client {
    connect_with(&broker.grpc_failover_url(), patient()).await
}

/// A client whose connection to a standalone node the test can break.
pub async fn through_proxy(broker: &Cluster) -> (Client, Proxy) {
    let proxy = Proxy::to([broker.master().grpc]);
    (connect_with(&format!("failover:(grpc://{})", proxy.addresses[0]), patient()).await, proxy)
}

/// A broker of three nodes that load alone does not make change its master.
pub fn group() -> Cluster {
    Cluster::builder().raft(3).ha("election_timeout = '3s'").start()
}

pub fn numbered(to: &str, number: i32) -> Message {
    Message::new(to, number.to_string()).with_property("number", number)
}

pub fn number_of(delivery: &Delivery) -> i32 {
    delivery.message.body.as_text().unwrap().parse().unwrap()
}

pub async fn publish(client: &Client, to: &str, numbers: Range<i32>) -> Vec<Confirm> {
    let mut confirms = Vec::new();
    for number in numbers {
        confirms.push(client.publish(numbered(to, number)).await.unwrap());
    }
    confirms
}

pub async fn confirmed(confirms: Vec<Confirm>) {
    futures_util::future::try_join_all(confirms).await.unwrap();
}

pub async fn send(client: &Client, to: &str, numbers: Range<i32>) {
    confirmed(publish(client, to, numbers).await).await;
}

pub async fn subscribe(client: &Client, from: &str) -> Consumer {
    client.subscribe(Subscription::new(from)).await.unwrap()
}

/// Consumes exactly these messages, in order.
pub async fn expect(consumer: &mut Consumer, numbers: impl IntoIterator<Item = i32>) {
    for number in numbers {
        let delivery = consumer.recv().await.unwrap();
        assert_eq!(number_of(&delivery), number);
        delivery.ack();
    }
}

/// The next message, unsettled, which must have this number and count of redeliveries.
pub async fn next(consumer: &mut Consumer, number: i32, redeliveries: u32) -> Delivery {
    let delivery = consumer.recv().await.unwrap();
    assert_eq!((number_of(&delivery), delivery.redeliveries), (number, redeliveries));
    delivery
}

/// How many of the queue's messages are ready, and how many in flight.
pub fn counts(broker: &Cluster, queue: &str) -> [u64; 2] {
    let queue = broker.queue(queue);
    ["ready", "in_flight"].map(|key| queue[key].as_u64().unwrap_or(0))
}

#[track_caller]
pub fn await_counts(broker: &Cluster, queue: &str, wanted: [u64; 2]) {
    wait_until(&format!("{queue} to have {wanted:?} ready and in flight"), || {
        counts(broker, queue) == wanted
    });
}

#[track_caller]
pub fn refusal<T: Debug>(result: Result<T, Error>) -> RefusalCode {
    match result {
        Err(Error::Refused { code, .. }) => code,
        other => panic!("expected a refusal, got {other:?}"),
    }
}
