//! The few steps of OpenWire, MQTT 3.1.1 and AMQP 0-9-1 that writing the samples and reading them back take.

use std::io::{Read, Write};
use std::net::{SocketAddr, TcpStream};

use bytes::Bytes;
use ferrymq_core::Destination;
use ferrymq_core::command::Subscription;
use ferrymq_core::message::{BodyKind, Head, Message, MessageId};
use ferrymq_openwire::client::{Client, Consumer, Login, Received, Transaction};
use ferrymq_openwire::codec::{TransactionInfo, TransactionOperation, XaTransactionId};
use ferrymq_tests::{Node, PATIENCE};
use tokio::runtime::{Builder, Runtime};

/// A persistent message, whose id follows from `producer`.
pub fn message(destination: Destination, producer: &str, body: impl Into<Bytes>) -> Message {
    let id = MessageId { producer: format!("ID:{producer}:1:1:1"), sequence: 1, text: None };
    let head = Head {
        id,
        destination,
        persistent: true,
        priority: 4,
        body_kind: BodyKind::Bytes,
        ..Head::default()
    };
    Message { head, body: body.into() }
}

/// The same to a queue, with its name as its producer and its body.
pub fn named(queue: &str, name: &str) -> Message {
    message(Destination::queue(queue), name, name.to_owned())
}

/// It is stored in two pieces, which differ.
pub fn large_body() -> Bytes {
    (0..300_000_u32).map(|at| (at / 1201) as u8).collect()
}

pub struct OpenWire {
    pub client: Client,
    runtime: Runtime,
}

impl OpenWire {
    pub fn connect(node: &Node, client_id: Option<&str>) -> Self {
        let runtime = Builder::new_multi_thread().worker_threads(1).enable_all().build().unwrap();
        let login = Login { client_id: client_id.map(String::from), ..Login::default() };
        let client = runtime.block_on(async {
            let stream = tokio::net::TcpStream::connect(node.openwire).await.unwrap();
            stream.set_nodelay(true).unwrap();
            Client::connect(stream, login).await.unwrap()
        });
        Self { client, runtime }
    }

    #[track_caller]
    pub fn wait<T, E: std::fmt::Debug>(&self, call: impl Future<Output = Result<T, E>>) -> T {
        self.runtime
            .block_on(async { tokio::time::timeout(PATIENCE, call).await })
            .expect("an answer")
            .unwrap()
    }

    #[track_caller]
    pub fn send(&self, message: Message, transaction: Option<&Transaction>) {
        self.wait(self.wait(self.client.send_with_id(message, transaction)));
    }

    #[track_caller]
    pub fn consume(&self, queue: &str) -> Consumer {
        let destination = Destination::queue(queue);
        self.wait(self.client.consume(Subscription { destination, prefetch: 10, ..Default::default() }))
    }

    /// Its durable subscription of this name, which selects the priority 4.
    #[track_caller]
    pub fn subscribe(&self, topic: &str, name: &str) -> Consumer {
        self.wait(self.client.consume(Subscription {
            destination: Destination::topic(topic),
            durable: Some(name.to_owned()),
            selector: Some("JMSPriority = 4".to_owned()),
            prefetch: 10,
            ..Default::default()
        }))
    }

    #[track_caller]
    pub fn next(&self, consumer: &mut Consumer) -> Received {
        self.wait(consumer.next()).expect("a message")
    }

    #[track_caller]
    pub fn xa(&self, global: &str, operation: TransactionOperation) -> Transaction {
        let xid = XaTransactionId { format: 1, global: global.to_owned().into(), branch: "b".into() };
        let info = TransactionInfo { transaction: Some(xid.clone().into()), operation, ..Default::default() };
        self.wait(self.client.request(info.into()));
        xid.into()
    }

    pub fn close(self) {
        self.runtime.block_on(self.client.close()).unwrap();
    }
}

fn dial(address: SocketAddr) -> TcpStream {
    let stream = TcpStream::connect(address).unwrap();
    stream.set_read_timeout(Some(PATIENCE)).unwrap();
    stream.set_nodelay(true).unwrap();
    stream
}

fn read(stream: &mut TcpStream, length: usize) -> Vec<u8> {
    let mut bytes = vec![0; length];
    stream.read_exact(&mut bytes).unwrap();
    bytes
}

/// Every packet is under 128 bytes.
pub struct Mqtt {
    stream: TcpStream,
    pub session_present: bool,
}

impl Mqtt {
    pub const QOS_1: u8 = 2;
    pub const QOS_2: u8 = 4;
    pub const RETAIN: u8 = 1;

    fn string(text: &str) -> Vec<u8> {
        [&(text.len() as u16).to_be_bytes(), text.as_bytes()].concat()
    }

    /// To a session that lasts. A will has the client id as its body.
    pub fn connect(node: &Node, id: &str, will_topic: Option<&str>) -> Self {
        let mut client = Self { stream: dial(node.mqtt), session_present: false };
        let will = will_topic.map(|topic| [topic, id].map(Self::string).concat());
        let flags = if will.is_some() { 0x0C } else { 0 };
        let head = [Self::string("MQTT"), vec![4, flags, 0, 0], Self::string(id)].concat();
        client.write(0x10, &[head, will.unwrap_or_default()].concat());
        let (kind, body) = client.next();
        assert_eq!((kind, body[1]), (0x20, 0));
        client.session_present = body[0] == 1;
        client
    }

    fn write(&mut self, first: u8, body: &[u8]) {
        self.stream.write_all(&[&[first, body.len() as u8], body].concat()).unwrap();
    }

    fn next(&mut self) -> (u8, Vec<u8>) {
        let head = read(&mut self.stream, 2);
        (head[0], read(&mut self.stream, head[1].into()))
    }

    pub fn subscribe(&mut self, filter: &str) {
        self.write(0x82, &[&[0, 1], &Self::string(filter)[..], &[1]].concat());
        assert_eq!(self.next(), (0x90, vec![0, 1, 1]));
    }

    /// Under the number 7. Waits for the PUBACK or PUBREC, and releases nothing.
    pub fn publish(&mut self, flags: u8, topic: &str, text: &str) {
        self.write(0x30 | flags, &[&Self::string(topic), &[0, 7][..], text.as_bytes()].concat());
        assert_eq!(self.next(), (if flags & Self::QOS_2 == 0 { 0x40 } else { 0x50 }, vec![0, 7]));
    }

    /// The body of the next message, which is of QoS 1.
    pub fn receive(&mut self) -> String {
        let (kind, body) = self.next();
        assert_eq!(kind & 0xF6, 0x30 | Self::QOS_1);
        String::from_utf8(body[2 + usize::from(body[1]) + 2..].to_vec()).unwrap()
    }

    /// Drops its will.
    pub fn leave(mut self) {
        self.write(0xE0, &[]);
        self.stream.read_to_end(&mut Vec::new()).unwrap();
    }
}

/// On channel 1. Whatever it declares is durable.
pub struct Amqp(TcpStream);

impl Amqp {
    const NO_ARGUMENTS: &[u8] = &[0; 4];

    fn strings(texts: &[&str]) -> Vec<u8> {
        texts.iter().flat_map(|text| [&[text.len() as u8], text.as_bytes()].concat()).collect()
    }

    pub fn connect(node: &Node) -> Self {
        let mut client = Self(dial(node.amqp));
        client.0.write_all(b"AMQP\0\0\x09\x01").unwrap();
        client.expect([10, 10]);
        let login = [Self::NO_ARGUMENTS, b"\x05PLAIN\0\0\0\x0c\0guest\0guest\x05en_US"].concat();
        client.tell(0, [10, 11], &login);
        client.expect([10, 30]);
        client.tell(0, [10, 31], &[0, 1, 0, 2, 0, 0, 0, 0]);
        client.tell(0, [10, 40], b"\x01/\0\0");
        client.expect([10, 41]);
        client.tell(1, [20, 10], &[0]);
        client.expect([20, 11]);
        client
    }

    fn frame(&mut self, kind: u8, channel: u8, payload: &[u8]) {
        let length = (payload.len() as u32).to_be_bytes();
        self.0.write_all(&[&[kind, 0, channel], &length[..], payload, &[0xCE]].concat()).unwrap();
    }

    fn tell(&mut self, channel: u8, [class, method]: [u8; 2], fields: &[u8]) {
        self.frame(1, channel, &[&[0, class, 0, method], fields].concat());
    }

    #[track_caller]
    fn expect(&mut self, wanted: [u8; 2]) {
        let head = read(&mut self.0, 7);
        let payload = read(&mut self.0, u32::from_be_bytes(head[3..].try_into().unwrap()) as usize + 1);
        assert_eq!([payload[1], payload[3]], wanted, "{}", String::from_utf8_lossy(&payload));
    }

    #[track_caller]
    fn call(&mut self, [class, method]: [u8; 2], names: &[&str], rest: &[&[u8]]) {
        self.tell(1, [class, method], &[vec![0, 0], Self::strings(names), rest.concat()].concat());
        self.expect([class, method + 1]);
    }

    pub fn declare_exchange(&mut self, name: &str) {
        self.call([40, 10], &[name, "topic"], &[&[2], Self::NO_ARGUMENTS]);
    }

    pub fn delete_exchange(&mut self, name: &str) {
        self.call([40, 20], &[name], &[&[0]]);
    }

    /// With an `x-max-length` of 1.
    pub fn declare_short_queue(&mut self, name: &str) {
        self.call([50, 10], &[name], &[&[2], b"\0\0\0\x12\x0cx-max-lengthI\0\0\0\x01"]);
    }

    pub fn bind(&mut self, queue: &str, exchange: &str, key: &str) {
        self.call([50, 20], &[queue, exchange, key], &[&[0], Self::NO_ARGUMENTS]);
    }

    pub fn unbind(&mut self, queue: &str, exchange: &str, key: &str) {
        self.call([50, 50], &[queue, exchange, key], &[Self::NO_ARGUMENTS]);
    }

    /// A persistent message. Returns once it has been routed.
    pub fn publish(&mut self, exchange: &str, key: &str, text: &str) {
        self.tell(1, [90, 10], &[]);
        self.expect([90, 11]);
        self.tell(1, [60, 40], &[vec![0, 0], Self::strings(&[exchange, key]), vec![0]].concat());
        self.frame(2, 1, &[&[0, 60, 0, 0], &(text.len() as u64).to_be_bytes()[..], &[0x10, 0, 2]].concat());
        self.frame(3, 1, text.as_bytes());
        self.tell(1, [90, 20], &[]);
        self.expect([90, 21]);
    }
}
