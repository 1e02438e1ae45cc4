//! A blocking OpenWire client that sends numbered, persistent messages and checks each one that it receives.

use std::net::SocketAddr;
use std::ops::Range;

use bytes::Bytes;
use ferrymq_core::Destination;
use ferrymq_core::command::Subscription;
use ferrymq_core::message::{BodyKind, Head, Message};
use ferrymq_openwire::client::{Client, ClientError, Confirm, Consumer, Login, Received};
use ferrymq_tests::{Cluster, Node, PATIENCE};
use tokio::net::TcpStream;
use tokio::runtime::{Builder, Runtime};

pub const KIB: usize = 1 << 10;
pub const MIB: usize = 1 << 20;
/// A body starts with its number and its length.
const HEADER: usize = 16;

pub struct Connection {
    pub client: Client,
    runtime: Runtime,
}

impl Connection {
    pub fn open(address: SocketAddr) -> Self {
        Self::try_open(address).expect("a login")
    }

    pub fn try_open(address: SocketAddr) -> Result<Self, ClientError> {
        let runtime = Builder::new_multi_thread().worker_threads(1).enable_all().build().unwrap();
        let client = runtime.block_on(async {
            let stream = TcpStream::connect(address).await?;
            stream.set_nodelay(true)?;
            Client::connect(stream, Login::default()).await
        });
        Ok(Self { client: client?, runtime })
    }

    #[track_caller]
    pub fn wait<T>(&self, future: impl Future<Output = T>) -> T {
        let answer = self.runtime.block_on(async { tokio::time::timeout(PATIENCE, future).await });
        answer.expect("the broker answers in time")
    }

    /// Waits for nothing but room in the client's own queue.
    pub fn offer(&self, queue: &str, number: u64, bytes: usize) -> Confirm {
        self.wait(self.client.send(message(queue, number, bytes), None)).unwrap()
    }

    /// Returns once all are confirmed.
    #[track_caller]
    pub fn send(&self, queue: &str, numbers: Range<u64>, bytes: usize) {
        let confirms: Vec<_> = numbers.map(|number| self.offer(queue, number, bytes)).collect();
        for confirm in confirms {
            self.wait(confirm).expect("a confirm");
        }
    }

    pub async fn try_consume(&self, queue: &str) -> Result<Consumer, ClientError> {
        let destination = Destination::queue(queue);
        self.client.consume(Subscription { destination, prefetch: 50, ..Default::default() }).await
    }

    pub fn consume(&self, queue: &str) -> Consumer {
        self.wait(self.try_consume(queue)).unwrap()
    }

    #[track_caller]
    pub fn next(&self, consumer: &mut Consumer) -> Result<Received, ClientError> {
        Ok(self.wait(consumer.next())?.expect("only a browser comes to an end"))
    }

    /// Consumes this many messages for good, and returns their numbers.
    #[track_caller]
    pub fn receive(&self, queue: &str, count: usize) -> Vec<u64> {
        let mut consumer = self.consume(queue);
        let mut numbers = Vec::new();
        while numbers.len() < count {
            let received = self.next(&mut consumer).expect("a message");
            numbers.push(number_of(&received));
            self.wait(consumer.ack(&received, None)).unwrap();
        }
        self.wait(consumer.close()).unwrap();
        numbers
    }
}

pub fn message(queue: &str, number: u64, bytes: usize) -> Message {
    let destination = Destination::queue(queue);
    let head = Head { destination, persistent: true, body_kind: BodyKind::Bytes, ..Head::default() };
    Message { head, body: body(number, bytes) }
}

/// Noise that repeats with a prime period, so that a piece in the wrong place is noticed.
pub fn body(number: u64, bytes: usize) -> Bytes {
    let mut noise = vec![0; bytes.min(4099)];
    fastrand::Rng::with_seed(number).fill(&mut noise);
    let mut body = noise.repeat(bytes.div_ceil(noise.len()));
    body.truncate(bytes);
    body[..HEADER].copy_from_slice(&[number.to_be_bytes(), (bytes as u64).to_be_bytes()].concat());
    body.into()
}

/// Panics unless the body is exactly as it was sent.
pub fn number_of(received: &Received) -> u64 {
    let found = &received.message.body;
    let number = u64::from_be_bytes(found[..8].try_into().unwrap());
    assert!(*found == body(number, found.len()), "the body of message {number} has changed");
    number
}

#[track_caller]
pub fn send(node: &Node, queue: &str, numbers: Range<u64>) {
    Connection::open(node.openwire).send(queue, numbers, KIB);
}

/// Drains the queue, which must hold exactly these messages, in order.
#[track_caller]
pub fn assert_holds(cluster: &Cluster, queue: &str, numbers: Range<u64>) {
    let expected = Vec::from_iter(numbers);
    cluster.await_ready();
    assert_eq!(cluster.queue(queue)["ready"], expected.len(), "messages in {queue}");
    assert_eq!(Connection::open(cluster.master().openwire).receive(queue, expected.len()), expected);
}
