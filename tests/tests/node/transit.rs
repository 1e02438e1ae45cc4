//! The budget for messages in transit, against producers that are held and subscribers that do not read.

use std::io::{BufRead, BufReader, Write};
use std::net::{SocketAddr, TcpStream};
use std::time::Duration;

use ferrymq_tests::{Cluster, Node, PATIENCE, wait_until};

use crate::assert_mentions;
use crate::metrics::scrape;

const MIB: usize = 1 << 20;
const CONFIG: &str = "[limits]\ntransit_bytes = '16MiB'\n[[policy]]\nqueue = 'full'\nmax_messages = 1";

struct Stomp(BufReader<TcpStream>);

fn frame(head: &str, bytes: usize) -> Vec<u8> {
    [head.as_bytes(), b"\n\n", &vec![b'x'; bytes], b"\0"].concat()
}

/// Writes until the node stops reading.
fn flood(mut stream: &TcpStream, frame: &[u8]) {
    let burst = frame.repeat(MIB.div_ceil(frame.len()));
    stream.set_write_timeout(Some(Duration::from_millis(200))).unwrap();
    while stream.write_all(&burst).is_ok() {}
}

impl Stomp {
    fn open(address: SocketAddr) -> Self {
        let stream = TcpStream::connect(address).unwrap();
        stream.set_read_timeout(Some(PATIENCE)).unwrap();
        stream.set_write_timeout(Some(PATIENCE)).unwrap();
        let mut client = Self(BufReader::new(stream));
        client.write(&frame("CONNECT\naccept-version:1.2", 0));
        client.expect("CONNECTED");
        client
    }

    fn write(&self, bytes: &[u8]) {
        self.0.get_ref().write_all(bytes).unwrap();
    }

    /// The size of the next frame.
    fn expect(&mut self, verb: &str) -> usize {
        let mut frame = Vec::new();
        self.0.read_until(0, &mut frame).unwrap();
        assert!(frame.trim_ascii_start().starts_with(verb.as_bytes()), "no {verb} came");
        frame.len()
    }

    fn send(&mut self, destination: &str, bytes: usize) {
        self.write(&frame(&format!("SEND\nreceipt:1\ndestination:{destination}"), bytes));
        self.expect("RECEIPT");
    }

    fn subscribe(mut self, destination: &str) -> Self {
        self.write(&frame(&format!("SUBSCRIBE\nreceipt:1\nid:1\nack:client\ndestination:{destination}"), 0));
        self.expect("RECEIPT");
        self
    }

    fn address(&self) -> String {
        self.0.get_ref().local_addr().unwrap().to_string()
    }
}

fn metric(node: &Node, name: &str) -> usize {
    scrape(node)[name] as usize
}

fn in_transit(node: &Node, part: &str) -> usize {
    metric(node, &format!("transit_bytes{{part=\"{part}\"}}"))
}

#[test]
fn held_producers_are_named_and_leave_room_for_others_and_for_draining() {
    let cluster = Cluster::builder().config(CONFIG).start();
    let node = cluster.master();
    let held = Vec::from_iter((0..8).map(|_| Stomp::open(node.stomp)));
    for producer in &held {
        producer.write(&frame("SEND\ndestination:/queue/full", 100).repeat(700));
    }
    wait_until("all to be held", || metric(node, "held_connections") == held.len());
    assert_mentions(&node.await_log(&held[7].address()), &["holding a connection", "wait for room"]);
    assert!((1..=MIB).contains(&in_transit(node, "commands")));

    Stomp::open(node.stomp).send("/queue/other", 8 * MIB);
    Stomp::open(node.stomp).subscribe("/queue/full").expect("MESSAGE");
}

#[test]
fn a_held_producer_and_a_subscriber_that_never_reads_give_way_to_those_that_need_their_memory() {
    let cluster = Cluster::builder().config(CONFIG).start();
    let node = cluster.master();
    let deaf = Stomp::open(node.stomp).subscribe("/topic/images");
    let mut producer = Stomp::open(node.stomp);
    producer.send("/topic/images", 12 * MIB);
    producer.send("/queue/full", 1);
    let held = Stomp::open(node.stomp);
    held.write(&frame("SEND\ndestination:/queue/full", 12 * MIB));
    wait_until("both to take memory", || {
        in_transit(node, "receiving") > 12 * MIB && in_transit(node, "delivering") > 12 * MIB
    });

    let mut consumer = Stomp::open(node.stomp).subscribe("/queue/other");
    producer.send("/queue/other", 100);
    consumer.expect("MESSAGE");
    assert_eq!(metric(node, "transit_connections_dropped_total"), 0);
    producer.send("/queue/other", 12 * MIB);
    assert!(consumer.expect("MESSAGE") > 12 * MIB);

    let log = node.log();
    for client in [deaf, held] {
        let address = client.address();
        assert!(log.lines().any(|line| line.contains("dropping") && line.contains(&address)), "{log}");
    }
    assert_eq!(metric(node, "transit_connections_dropped_total"), 2);
    wait_until("the memory to be free", || {
        in_transit(node, "receiving") + in_transit(node, "delivering") == 0
    });
}

#[test]
fn a_held_client_that_has_gone_is_dropped_at_the_master_and_behind_a_relay() {
    let cluster = Cluster::builder().raft(3).config(CONFIG).start();
    let master = cluster.master();
    let clients = [master, cluster.standbys()[0]].map(|node| Stomp::open(node.stomp));
    for client in &clients {
        flood(client.0.get_ref(), &frame("SEND\ndestination:/queue/full", 1000));
    }
    wait_until("both to be held", || metric(master, "held_connections") == 2);
    drop(clients);
    wait_until("both to be dropped", || metric(master, "connections{protocol=\"stomp\"}") == 0);
    assert_eq!(metric(master, "held_sends"), 0);
}
