//! STOMP on a plain socket, through what needs a broker of its own: failover, full queues and time limits.

use std::io::{BufRead, BufReader, Write};
use std::net::TcpStream;

use ferrymq_tests::{Cluster, Node, PATIENCE, wait_until};

struct Client(BufReader<TcpStream>);

impl Client {
    fn dial(node: &Node) -> Self {
        let socket = TcpStream::connect(node.stomp).unwrap();
        socket.set_read_timeout(Some(PATIENCE)).unwrap();
        Self(BufReader::new(socket))
    }

    fn connect(node: &Node) -> Self {
        let mut client = Self::dial(node);
        client.write("CONNECT\naccept-version:1.2\nlogin:guest\npasscode:guest", "");
        assert!(client.next().unwrap().starts_with("CONNECTED"));
        client
    }

    fn write(&mut self, head: &str, body: &str) {
        self.0.get_mut().write_all(format!("{head}\n\n{body}\0").as_bytes()).unwrap();
    }

    /// `None` once the broker has hung up.
    fn next(&mut self) -> Option<String> {
        let mut frame = Vec::new();
        self.0.read_until(0, &mut frame).unwrap();
        Some(String::from_utf8(frame).unwrap().trim_start().strip_suffix('\0')?.to_owned())
    }

    fn send(&mut self, number: u32) {
        let head = format!("SEND\ndestination:orders\npersistent:true\nx-deduplication-id:{number}");
        self.write(&format!("{head}\nreceipt:{number}"), &number.to_string());
    }

    fn expect_receipt(&mut self, receipt: impl ToString) {
        assert_eq!(self.next(), Some(format!("RECEIPT\nreceipt-id:{}\n\n", receipt.to_string())));
    }

    fn expect_message(&mut self, number: u32) -> String {
        let frame = self.next().unwrap();
        assert!(frame.starts_with("MESSAGE") && frame.ends_with(&format!("\n\n{number}")), "{frame}");
        frame
    }
}

const SUBSCRIBE: &str = "SUBSCRIBE\ndestination:orders\nid:1\nack:client";

#[test]
fn receipts_outlive_the_master_and_a_resend_is_stored_once() {
    let cluster = crate::raft();
    let standby = cluster.standbys()[0];
    let (mut producer, mut consumer) = (Client::connect(standby), Client::connect(standby));
    (0..100).for_each(|number| producer.send(number));
    (0..100).for_each(|number| producer.expect_receipt(number));
    consumer.write(SUBSCRIBE, "");
    let frames = Vec::from_iter((0..100).map(|number| consumer.expect_message(number)));
    let ack = frames[49].lines().find_map(|line| line.strip_prefix("ack:")).unwrap();
    consumer.write(&format!("ACK\nid:{ack}\nreceipt:acked"), "");
    consumer.expect_receipt("acked");

    cluster.master().kill();
    assert_eq!((producer.next(), consumer.next()), (None, None));
    let mut client = Client::connect(cluster.master());
    (90..110).for_each(|number| client.send(number));
    (90..110).for_each(|number| client.expect_receipt(number));
    assert_eq!(cluster.queue("orders")["ready"], 60);
    client.write(SUBSCRIBE, "");
    assert!((50..100).all(|number| client.expect_message(number).contains("\nredelivered:true\n")));
}

#[test]
fn a_held_send_has_no_receipt_and_delays_the_disconnect() {
    let cluster = Cluster::builder().config("[[policy]]\nqueue = 'orders'\nmax_messages = 1").start();
    let mut producer = Client::connect(cluster.master());
    (0..2).for_each(|number| producer.send(number));
    producer.write("BEGIN\ntransaction:1\nreceipt:overtakes", "");
    producer.write("DISCONNECT\nreceipt:gone", "");
    producer.expect_receipt(0);
    producer.expect_receipt("overtakes");

    let mut consumer = Client::connect(cluster.master());
    consumer.write("SUBSCRIBE\ndestination:orders\nid:1", "");
    (0..2).for_each(|number| drop(consumer.expect_message(number)));
    producer.expect_receipt(1);
    producer.expect_receipt("gone");
    assert_eq!(producer.next(), None);
}

#[test]
fn a_silent_peer_and_a_body_past_the_limit_are_named() {
    let cluster = Cluster::builder().config("[limits]\nlogin_timeout = '2s'\nmessage_bytes = '1KiB'").start();
    let node = cluster.master();
    let _silent = Client::dial(node);
    let mut client = Client::connect(node);
    client.write("SEND\ndestination:orders\nreceipt:large", &"x".repeat(100_000));
    let error = client.next().unwrap();
    assert!(error.contains("receipt-id:large") && error.contains("more than 1024 bytes"), "{error}");
    assert_eq!(client.next(), None);
    node.await_log("closed a STOMP connection: the client did not log in within 2s");
}

#[test]
fn auto_ack_consumes_no_more_than_the_socket_has_taken() {
    let cluster = Cluster::standalone();
    let mut client = Client::connect(cluster.master());
    let body = "x".repeat(1 << 20);
    (0..40).for_each(|_| client.write("SEND\ndestination:orders", &body));
    client.write("SUBSCRIBE\ndestination:orders\nid:1", "");
    client.next().unwrap();
    drop(client);
    wait_until("the consumer to go", || cluster.queue("orders")["consumers"] == 0);
    assert!(cluster.queue("orders")["ready"].as_u64().unwrap() >= 20);
}
