//! MQTT 3.1.1 on a plain socket, through what needs a broker of its own: failover, restarts, backups and limits.

use std::io::{Read, Write};
use std::net::TcpStream;

use ferrymq_tests::{Cluster, Node, PATIENCE, Process, ferrymq, wait_until};

const PUBLISH: u8 = 0x30;
const QOS_1: u8 = 2;
const QOS_2: u8 = 4;
const DUP: u8 = 8;
const RETAIN: u8 = 1;
const PUBACK: u8 = 0x40;
const PUBREC: u8 = 0x50;
const PUBREL: u8 = 0x62;
const PUBCOMP: u8 = 0x70;

struct Client(TcpStream);

fn string(text: &str) -> Vec<u8> {
    [&(text.len() as u16).to_be_bytes(), text.as_bytes()].concat()
}

impl Client {
    /// To a session that lasts, with the will `ID` on the topic `wills`. Says whether the session was present.
    fn connect(node: &Node, id: &str) -> (Self, bool) {
        let mut client = Self(TcpStream::connect(node.mqtt).unwrap());
        client.0.set_read_timeout(Some(PATIENCE)).unwrap();
        client.0.set_nodelay(true).unwrap();
        let payload = [id, "wills", id, "guest", "guest"].map(string).concat();
        client.write(0x10, &[&string("MQTT"), &[4, 0xCC, 0, 0][..], &payload].concat());
        let (kind, body) = client.next().unwrap();
        assert_eq!((kind, body[1]), (0x20, 0));
        (client, body[0] == 1)
    }

    fn write(&mut self, first: u8, body: &[u8]) {
        let length = [body.len() as u8 | 0x80, (body.len() >> 7) as u8];
        self.0.write_all(&[&[first], &length[..], body].concat()).unwrap();
    }

    /// `None` once the broker has hung up.
    fn next(&mut self) -> Option<(u8, Vec<u8>)> {
        let mut head = [0; 2];
        match self.0.read_exact(&mut head) {
            Err(error) if error.kind() == std::io::ErrorKind::WouldBlock => panic!("no packet came"),
            result => result.ok()?,
        }
        let mut body = vec![0; head[1].into()];
        self.0.read_exact(&mut body).unwrap();
        Some((head[0], body))
    }

    fn tell(&mut self, kind: u8, number: u16) {
        self.write(kind, &number.to_be_bytes());
    }

    #[track_caller]
    fn expect(&mut self, kind: u8, number: u16) {
        assert_eq!(self.next(), Some((kind, number.to_be_bytes().into())));
    }

    fn subscribe(&mut self, filter: &str) {
        self.write(0x82, &[&[0, 1], &string(filter)[..], &[2]].concat());
        assert_eq!(self.next(), Some((0x90, vec![0, 1, 2])));
    }

    fn publish(&mut self, flags: u8, number: u16, topic: &str, text: &str) {
        self.write(PUBLISH | flags, &[&string(topic), &number.to_be_bytes()[..], text.as_bytes()].concat());
    }

    /// Returns its number.
    #[track_caller]
    fn receive(&mut self, flags: u8, text: &str) -> u16 {
        let (first, body) = self.next().unwrap();
        let (number, payload) = body[2 + usize::from(body[1])..].split_first_chunk().unwrap();
        assert_eq!((first, str::from_utf8(payload).unwrap()), (PUBLISH | flags, text));
        u16::from_be_bytes(*number)
    }
}

/// Leaves an exactly-once exchange at each of its stages, a retained message and two wills.
fn begin(node: &Node) -> ([Client; 3], [u16; 2]) {
    let [mut reader, mut writer, dead] = ["reader", "writer", "dead"].map(|id| Client::connect(node, id).0);
    reader.subscribe("orders/#");
    writer.publish(QOS_1 | RETAIN, 9, "state", "open");
    writer.expect(PUBACK, 9);
    for (number, text) in [(1, "released"), (2, "sent")] {
        writer.publish(QOS_2, number, "orders/new", text);
        writer.expect(PUBREC, number);
    }
    writer.tell(PUBREL, 1);
    writer.expect(PUBCOMP, 1);
    let numbers = ["released", "sent"].map(|text| reader.receive(QOS_2, text));
    reader.tell(PUBREC, numbers[0]);
    reader.expect(PUBREL, numbers[0]);
    ([reader, writer, dead], numbers)
}

fn resume(node: &Node, [released, sent]: [u16; 2]) -> [Client; 2] {
    let [(mut reader, true), (mut writer, true)] = ["reader", "writer"].map(|id| Client::connect(node, id))
    else {
        panic!("a session is not present")
    };
    reader.expect(PUBREL, released);
    assert_eq!(reader.receive(QOS_2 | DUP, "sent"), sent);
    for (flags, number, text) in [(DUP, 2, "sent"), (0, 1, "new")] {
        writer.publish(QOS_2 | flags, number, "orders/new", text);
        writer.expect(PUBREC, number);
    }
    reader.receive(QOS_2, "new");
    reader.subscribe("state");
    reader.receive(QOS_1 | RETAIN, "open");
    [reader, writer]
}

#[test]
fn sessions_retained_messages_and_exactly_once_outlive_the_master() {
    let cluster = crate::raft();
    let (clients, numbers) = begin(cluster.standbys()[0]);
    cluster.master().kill();
    assert_eq!(clients.map(|mut client| client.next()), [None, None, None]);
    cluster.master();
    resume(cluster.standbys()[0], numbers);
}

#[test]
fn they_are_in_a_backup_and_so_is_the_will_of_a_client_that_never_returns() {
    let (source, target) = (crate::broker().start(), crate::broker().prepare());
    let (_clients, numbers) = begin(source.master());
    let file = source.dir().join("backup");
    assert_eq!(source.master().command(&["backup", file.to_str().unwrap()]).0, Some(0));
    let node = &target.nodes()[0];
    assert_eq!(
        Process::run(ferrymq().arg("restore").arg(&file).arg("--data-dir").arg(&node.data_dir)).0,
        Some(0)
    );
    target.start_all();
    let [mut reader, _writer] = resume(node, numbers);
    reader.subscribe("wills");

    node.kill();
    let config = std::fs::read_to_string(&node.config).unwrap();
    std::fs::write(&node.config, config + "[limits]\ntemporary_grace = '100ms'").unwrap();
    target.start_all();
    wait_until("the three wills beside the three messages", || {
        node.get("/api/v1/subscriptions").1.as_array().unwrap().iter().any(|it| it["ready"] == 6)
    });
}

#[test]
fn a_refused_publish_is_never_acknowledged_and_operators_see_the_session() {
    let limits = "[limits]\nmessage_bytes = '4KiB'\nlogin_timeout = '2s'";
    let cluster = Cluster::builder().config(limits).start();
    let node = cluster.master();
    let mut silent = Client(TcpStream::connect(node.mqtt).unwrap());
    let (mut client, _) = Client::connect(node, "device");
    client.subscribe("orders/+");
    client.publish(QOS_1 | RETAIN, 1, "state", "open");
    client.expect(PUBACK, 1);
    let listed = node.command(&["subscription", "list"]).1.stdout();
    assert!(["device", "$mqtt", "orders.*"].iter().all(|word| listed.contains(word)), "{listed}");
    assert_eq!(node.get("/api/v1/connections").1[0]["protocol"], "mqtt");

    client.publish(QOS_1, 2, "orders/new", &"x".repeat(5000));
    assert_eq!((client.next(), silent.next()), (None, None));
    node.await_log("the broker's limit is 4096");
    node.await_log("closed an MQTT connection: the client did not log in within 2s");
    assert_eq!(node.command(&["subscription", "drop", "device", "$mqtt", "--yes"]).0, Some(0));
    assert!(!Client::connect(node, "device").1);
}

#[test]
fn stopping_the_master_in_order_publishes_no_will_of_a_client_that_returns() {
    for cluster in [crate::broker().start(), crate::raft()] {
        let mut clients =
            Vec::from_iter(cluster.nodes().iter().map(|node| Client::connect(node, &node.name).0));
        clients[0].subscribe("wills");
        let master = cluster.master();
        master.terminate();
        assert!(clients.iter_mut().all(|client| client.next().is_none()));
        master.start();
        cluster.await_ready();
        let mut clients =
            Vec::from_iter(cluster.nodes().iter().map(|node| Client::connect(node, &node.name).0));
        let first = [&string("wills")[..], b"none came before"].concat();
        clients[0].write(PUBLISH, &first);
        assert_eq!(clients[0].next(), Some((PUBLISH, first)));
    }
}

#[test]
fn operators_see_a_retained_message_after_a_restart_and_can_clear_it() {
    let cluster = Cluster::standalone();
    let node = cluster.master();
    let (mut client, _) = Client::connect(node, "device");
    client.publish(QOS_1 | RETAIN, 1, "doors/front", "open");
    client.expect(PUBACK, 1);
    node.kill();
    cluster.start_all();
    let topics = node.get("/api/v1/topics?sort=-retained_bytes").1;
    assert!(topics[0]["name"] == "doors.front" && topics[0]["retained_bytes"].is_u64(), "{topics}");
    assert_eq!(node.get("/api/v1/overview").1["retained_messages"], 1);
    assert!(node.command(&["topic", "list"]).1.stdout().contains("RETAINED"));

    let clear = ["message", "send", "topic://doors.front", "--no-body", "--property", "ActiveMQ.Retain=true"];
    assert_eq!(node.command(&clear).0, Some(0));
    assert!(node.get("/api/v1/topics").1[0]["retained_bytes"].is_null());
}
