//! A blocking OpenWire client for numbered messages.

use std::collections::VecDeque;
use std::ops::Range;
use std::time::Duration;

use bytes::Bytes;
use ferrymq_core::command::Subscription;
use ferrymq_core::message::{BodyKind, Head, Message};
use ferrymq_core::{Destination, DestinationKind};
use ferrymq_openwire::client::{Client, ClientError, Consumer, Login, Received};
use ferrymq_tests::{Cluster, Node, PATIENCE};
use tokio::net::TcpStream;
use tokio::runtime::{Builder, Runtime};

pub const KIB: usize = 1 << 10;
pub const MIB: usize = 1 << 20;
/// How many sends may be unconfirmed.
const WINDOW: usize = 1024;

pub struct Connection {
    pub client: Client,
    runtime: Runtime,
}

impl Connection {
    #[track_caller]
    pub fn to(broker: &Cluster) -> Self {
        Self::open(broker.master(), None).expect("a login")
    }

    pub fn open(node: &Node, client_id: Option<&str>) -> Result<Self, ClientError> {
        let login = Login { client_id: client_id.map(str::to_owned), ..Login::default() };
        let runtime = Builder::new_multi_thread().worker_threads(1).enable_all().build()?;
        let client = runtime.block_on(async {
            let stream = TcpStream::connect(node.openwire).await?;
            stream.set_nodelay(true)?;
            Client::connect(stream, login).await
        })?;
        Ok(Self { client, runtime })
    }

    /// `None` if the future takes longer.
    pub fn within<T>(&self, limit: Duration, future: impl Future<Output = T>) -> Option<T> {
        self.runtime.block_on(async { tokio::time::timeout(limit, future).await.ok() })
    }

    #[track_caller]
    pub fn wait<T>(&self, future: impl Future<Output = T>) -> T {
        self.within(PATIENCE, future).expect("the broker answers in time")
    }

    /// Pipelines the messages, and returns once all are confirmed. A bare name is a queue's.
    #[track_caller]
    pub fn send(&self, to: &str, numbers: Range<u64>, bytes: usize) {
        let mut confirms = VecDeque::new();
        for number in numbers {
            confirms.push_back(self.wait(self.client.send(message(to, body(number, bytes)), None)).unwrap());
            if confirms.len() == WINDOW {
                self.wait(confirms.pop_front().unwrap()).expect("a confirm");
            }
        }
        confirms.into_iter().for_each(|confirm| self.wait(confirm).expect("a confirm"));
    }

    /// With a prefetch of 0 it draws messages to its broker, and takes none until asked to.
    pub fn try_consume(&self, from: &str, prefetch: u32) -> Result<Consumer, ClientError> {
        let destination = Destination::parse(from, DestinationKind::Queue);
        self.wait(self.client.consume(Subscription { destination, prefetch, ..Default::default() }))
    }

    #[track_caller]
    pub fn consume(&self, from: &str, prefetch: u32) -> Consumer {
        self.try_consume(from, prefetch).expect("a consumer")
    }

    /// Consumes one message.
    #[track_caller]
    pub fn take(&self, consumer: &mut Consumer) -> Bytes {
        self.wait(async {
            let received = consumer.next().await.unwrap().expect("only a browser comes to an end");
            consumer.ack(&received, None).await.unwrap();
            received.message.body
        })
    }

    /// Consumes exactly these messages, unchanged and in order.
    #[track_caller]
    pub fn expect(&self, consumer: &mut Consumer, numbers: Range<u64>, bytes: usize) {
        for number in numbers {
            let found = self.take(consumer);
            assert!(found == body(number, bytes), "expected message {number}, got {:?}", found.get(..8));
        }
    }
}

pub fn message(to: &str, body: Bytes) -> Message {
    let destination = Destination::parse(to, DestinationKind::Queue);
    Message {
        head: Head { destination, persistent: true, body_kind: BodyKind::Bytes, ..Head::default() },
        body,
    }
}

/// The number over and over, with a period that makes a piece in the wrong place show.
pub fn body(number: u64, bytes: usize) -> Bytes {
    let mut body = [&number.to_be_bytes()[..], b"ferry"].concat().repeat(bytes.div_ceil(13));
    body.truncate(bytes);
    body.into()
}

pub fn number_of(received: &Received) -> u64 {
    u64::from_be_bytes(received.message.body[..8].try_into().unwrap())
}
