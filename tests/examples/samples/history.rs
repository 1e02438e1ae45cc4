//! What clients, operators and bridges do to a broker so that it writes every kind of record of format level 1.

use std::any::Any;
use std::fs;
use std::time::{Duration, SystemTime};

use ferrymq_core::Destination;
use ferrymq_core::message::Value;
use ferrymq_openwire::codec::{RemoveSubscriptionInfo, TransactionOperation as Xa};
use ferrymq_tests::{Cluster, Node, Proxy, wait_until};

use crate::clients::{Amqp, Mqtt, OpenWire, large_body, message, named};

pub const SETTINGS: &str =
    "[limits]\naudit_ranges = 200\n[[policy]]\nqueue = '*.failing'\nmax_deliveries = 1";
/// As many as that limit lets the duplicate audit hold.
const PRODUCERS_KEPT: usize = 225;
const CENTURY: Duration = Duration::from_secs(100 * 365 * 86_400);

/// Connections that must stay open until the node is killed.
type Open = Vec<Box<dyn Any>>;

/// The broker at the other end of one part's bridges.
pub struct Peer {
    part: &'static str,
    cluster: Cluster,
    proxy: Proxy,
}

impl Peer {
    pub fn prepare(part: &'static str) -> Self {
        let cluster = Cluster::builder().name(&format!("{part}-peer")).prepare();
        let proxy = Proxy::to([cluster.nodes()[0].grpc]);
        Self { part, cluster, proxy }
    }

    /// For the sample's broker.
    pub fn bridge(&self) -> String {
        let (part, address) = (self.part, self.proxy.addresses[0]);
        format!(
            "[[bridge]]\nname = '{part}-out'\nuri = 'failover:(grpc://{address})?maxReconnectDelay=100'\n\
             include = ['topic://{part}.roaming']\nstatic_include = ['queue://{part}.exported']"
        )
    }

    fn start(&self, sample: &Node) {
        let (part, uri, config) = (self.part, sample.grpc_url(), &self.cluster.nodes()[0].config);
        let bridge = format!(
            "[[bridge]]\nname = '{part}-in'\nuri = 'failover:({uri})?maxReconnectDelay=100'\n\
             include = ['queue://{part}.imported']\nstatic_include = ['queue://{part}.imported']"
        );
        fs::write(config, fs::read_to_string(config).unwrap() + &bridge).unwrap();
        self.cluster.start_all();
    }
}

#[track_caller]
fn order(node: &Node, words: &str) {
    let (code, _command) = node.command(&Vec::from_iter(words.split(' ')));
    assert_eq!(code, Some(0));
}

#[track_caller]
fn await_ready(cluster: &Cluster, queue: &str, count: u64) {
    wait_until(&format!("{count} in {queue}"), || cluster.queue(queue)["ready"] == count);
}

fn send_from_new_producers(client: &OpenWire, name: &str, count: usize) {
    for number in 0..count {
        client.send(named("crowd", &format!("{name}-{number}")), None);
    }
}

/// Fills the duplicate audit, and leaves a message that an earlier epoch may have delivered.
pub fn begin(cluster: &Cluster) {
    let node = cluster.master();
    let client = OpenWire::connect(node, None);
    send_from_new_producers(&client, "first", PRODUCERS_KEPT);
    client.send(named("suspected", "suspect"), None);
    let mut consumer = client.consume("suspected");
    client.next(&mut consumer);
    node.kill();
    cluster.start_all();
}

pub fn part(cluster: &Cluster, peer: &Peer) -> Open {
    let (node, part) = (cluster.master(), peer.part);
    peer.start(node);
    let client = OpenWire::connect(node, None);
    send_from_new_producers(&client, part, 30);
    queues(&client, part);
    schedules(cluster, &client, part);
    subscriptions(node, &client, part);
    topology(node, part);
    bridges(cluster, &client, peer);
    let open: Open = vec![Box::new(transactions(node, part)), Box::new(sessions(node, part))];
    orders(node, part);
    open
}

fn queues(client: &OpenWire, part: &str) {
    let queue = format!("{part}.orders");
    for name in ["consumed", "failed", "waiting"] {
        client.send(named(&queue, &format!("{part}-{name}")), None);
    }
    client.send(message(Destination::queue(queue.as_str()), &format!("{part}-large"), large_body()), None);
    let mut consumer = client.consume(&queue);
    let first = client.next(&mut consumer);
    client.wait(consumer.ack(&first, None));
    client.next(&mut consumer);
    client.wait(consumer.close());

    let failing = format!("{part}.failing");
    client.send(named(&failing, &format!("{part}-dead")), None);
    let mut consumer = client.consume(&failing);
    client.next(&mut consumer);
    client.wait(consumer.close());
}

fn schedules(cluster: &Cluster, client: &OpenWire, part: &str) {
    let queue = format!("{part}.later");
    for (name, delay) in [("fired", Duration::from_millis(1)), ("due", CENTURY), ("cancelled", 3 * CENTURY)] {
        let mut scheduled = named(&queue, &format!("{part}-{name}"));
        scheduled.head.properties.set("AMQ_SCHEDULED_DELAY", Value::Long(delay.as_millis() as i64));
        client.send(scheduled, None);
    }
    await_ready(cluster, &queue, 1);
    let from = (SystemTime::UNIX_EPOCH.elapsed().unwrap() + 2 * CENTURY).as_millis() as i64;
    let mut cancel =
        message(Destination::topic("ActiveMQ.Scheduler.Management"), &format!("{part}-cancel"), "");
    cancel.head.properties.set("AMQ_SCHEDULER_ACTION", Value::Text("REMOVEALL".into()));
    cancel.head.properties.set("ACTION_START_TIME", Value::Long(from));
    cancel.head.properties.set("ACTION_END_TIME", Value::Long(i64::MAX));
    client.send(cancel, None);
}

fn subscriptions(node: &Node, client: &OpenWire, part: &str) {
    let (topic, subscriber) = (format!("{part}.news"), OpenWire::connect(node, Some(part)));
    for name in ["kept", "ended"] {
        subscriber.wait(subscriber.subscribe(&topic, name).close());
    }
    let (subscription, client_id) = (Some("ended".to_owned()), Some(part.to_owned()));
    let unsubscribe = RemoveSubscriptionInfo { subscription, client_id, ..Default::default() };
    subscriber.wait(subscriber.client.request(unsubscribe.into()));
    subscriber.close();
    client.send(message(Destination::topic(topic), &format!("{part}-news"), format!("{part}-news")), None);
}

fn topology(node: &Node, part: &str) {
    let [exchange, deleted, queue] = ["exchange", "deleted", "short"].map(|name| format!("{part}.{name}"));
    let mut client = Amqp::connect(node);
    client.declare_exchange(&exchange);
    client.declare_exchange(&deleted);
    client.delete_exchange(&deleted);
    client.declare_short_queue(&queue);
    client.bind(&queue, &exchange, "bound.*");
    client.bind(&queue, &exchange, "unbound.*");
    client.unbind(&queue, &exchange, "unbound.*");
    client.publish(&exchange, "bound.old", "old");
}

/// One message comes in, one goes out, and one stays in doubt behind a paused bridge.
fn bridges(cluster: &Cluster, client: &OpenWire, Peer { part, cluster: far, proxy }: &Peer) {
    let [imported, exported, roaming] =
        ["imported", "exported", "roaming"].map(|name| format!("{part}.{name}"));
    let node = cluster.master();
    let link = || {
        let links = node.get("/api/v1/bridges").1;
        links.as_array().unwrap().iter().find(|link| link["name"] == format!("{part}-out")).unwrap().clone()
    };
    // A durable subscriber that moves from the peer to this broker has its subscription redefined.
    let abroad = OpenWire::connect(far.master(), Some(&roaming));
    abroad.wait(abroad.subscribe(&roaming, "moved").close());
    wait_until("news of it", || node.get(&format!("/api/v1/subscriptions/{roaming}/moved")).0 == 200);
    let at_home = OpenWire::connect(node, Some(&roaming));
    at_home.wait(at_home.subscribe(&roaming, "moved").close());
    at_home.close();

    abroad.send(named(&imported, &format!("{part}-imported")), None);
    await_ready(cluster, &imported, 1);
    client.send(named(&exported, &format!("{part}-exported")), None);
    await_ready(far, &exported, 1);
    wait_until("the peer's answer", || link()["in_doubt"] == 0);
    proxy.mute();
    client.send(named(&exported, &format!("{part}-tied")), None);
    await_ready(far, &exported, 2);
    order(node, &format!("bridge pause {part}-out"));
    proxy.shut();
}

/// One XA branch is committed and one is left prepared. One local transaction is rolled back and one left open.
fn transactions(node: &Node, part: &str) -> impl Any + use<> {
    let [from, to, nowhere] = ["xa-from", "xa-to", "uncommitted"].map(|name| format!("{part}.{name}"));
    let client = OpenWire::connect(node, None);
    let mut consumer = client.consume(&from);
    for name in ["committed", "prepared"] {
        let name = format!("{part}-{name}");
        client.send(named(&from, &format!("{name}-input")), None);
        let branch = client.xa(&name, Xa::Begin);
        let input = client.next(&mut consumer);
        client.wait(consumer.ack(&input, Some(&branch)));
        client.send(named(&to, &name), Some(&branch));
        client.xa(&name, Xa::End);
        client.xa(&name, Xa::Prepare);
        if name.ends_with("committed") {
            client.xa(&name, Xa::CommitTwoPhase);
        }
    }
    let undone = client.wait(client.client.begin());
    client.send(named(&nowhere, &format!("{part}-undone")), Some(&undone));
    client.wait(client.client.rollback(undone));
    let unfinished = client.wait(client.client.begin());
    client.send(named(&nowhere, &format!("{part}-unfinished")), Some(&unfinished));
    (consumer, client)
}

/// The listener is away, and the speaker has a will and an exactly-once message that it has not released.
fn sessions(node: &Node, part: &str) -> Mqtt {
    let wills = format!("{part}/wills");
    let mut listener = Mqtt::connect(node, &format!("{part}-listener"), Some(&wills));
    listener.subscribe(&format!("{part}/heard/#"));
    listener.leave();
    let mut mourner = Mqtt::connect(node, &format!("{part}-mourner"), None);
    mourner.subscribe(&wills);
    mourner.leave();
    let mut speaker = Mqtt::connect(node, &format!("{part}-speaker"), Some(&wills));
    speaker.publish(Mqtt::QOS_1 | Mqtt::RETAIN, &format!("{part}/retained"), "retained");
    speaker.publish(Mqtt::QOS_2, &format!("{part}/heard/once"), "once");
    speaker
}

fn orders(node: &Node, part: &str) {
    order(node, "queue purge crowd --yes");
    order(node, &format!("queue create {part}.gone"));
    order(node, &format!("queue delete {part}.gone --yes"));
    order(node, &format!("queue pause {part}.orders --reason {part}-reason"));
}
