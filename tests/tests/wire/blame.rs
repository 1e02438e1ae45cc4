//! Who is blamed when relayed consumers of every protocol are lost, under a policy by which one failure is fatal.

use ferrymq_client::{Client, Message, Options, Subscription};
use ferrymq_core::Destination;
use ferrymq_core::command;
use ferrymq_openwire::client::{self as openwire, Login};
use ferrymq_tests::{Cluster, Node, Process, Proxy, wait_until};
use serde_json::{Value, json};
use tokio::net::TcpStream;
use tokio::runtime::{Builder, Runtime};

use crate::kit::python_for;
use crate::{GUEST, broker};

const QUEUES: [&str; 5] = ["amqp091", "amqp10", "stomp", "grpc", "openwire"];
/// The queues, and an MQTT session.
const HOLDERS: u64 = QUEUES.len() as u64 + 1;
const POLICIES: &str =
    "[[policy]]\nqueue = '>'\nmax_deliveries = 1\n[[policy]]\ntopic = '>'\nmax_deliveries = 1";

/// A consumer of each protocol, each with three messages that it has not settled.
struct Consumers {
    python: Process,
    proxy: Proxy,
    _native: (ferrymq_client::Consumer, Vec<ferrymq_client::Delivery>),
    _openwire: (openwire::Client, openwire::Consumer),
    _runtime: Runtime,
}

impl Consumers {
    fn on(node: &Node) -> Self {
        let runtime = Builder::new_multi_thread().worker_threads(1).enable_all().build().unwrap();
        let proxy = Proxy::to([node.grpc, node.openwire]);
        let guest = || Some("guest".to_owned());
        let (native, openwire) = runtime.block_on(async {
            let url = format!("grpc://{}", proxy.addresses[0]).parse().unwrap();
            let options = Options { user: guest(), password: guest(), ..Options::default() };
            let client = Client::connect_with(url, options).await.unwrap();
            for queue in QUEUES.repeat(3) {
                client.send(Message::new(queue, "held")).await.unwrap();
            }
            let mut native = client.subscribe(Subscription::new("grpc")).await.unwrap();

            let stream = TcpStream::connect(proxy.addresses[1]).await.unwrap();
            let login = Login { user: guest(), password: guest(), ..Login::default() };
            let client = openwire::Client::connect(stream, login).await.unwrap();
            let destination = Destination::queue("openwire");
            let subscription = command::Subscription { destination, prefetch: 10, ..Default::default() };
            let mut consumer = client.consume(subscription).await.unwrap();
            let mut deliveries = Vec::new();
            for _ in 0..3 {
                deliveries.push(native.recv().await.unwrap());
                consumer.next().await.unwrap();
            }
            ((native, deliveries), (client, consumer))
        });
        let mut python =
            Process::spawn(python_for(node).args(["hold.py", "amqp091", "amqp10", "stomp", "mqtt"]));
        wait_until("the Python clients to hold their messages", || {
            assert!(python.exit_status().is_none(), "{}", python.stderr());
            python.stdout().contains("holding")
        });
        Self { python, proxy, _native: native, _openwire: openwire, _runtime: runtime }
    }
}

fn cluster() -> Cluster {
    broker().raft(3).ha("election_timeout = '5s'").config(&format!("{GUEST}\n{POLICIES}")).start()
}

/// How many messages each holder's queue is left with, and how many have died.
fn outcome(master: &Node) -> (Vec<u64>, u64) {
    wait_until("the master to lose the consumers", || master.get("/api/v1/connections").1 == json!([]));
    let count = |list: &Value, name: &str| {
        let found = list.as_array().unwrap().iter().find(|queue| queue["name"] == name);
        found.map_or(0, |queue| queue["ready"].as_u64().unwrap())
    };
    let queues = master.get("/api/v1/queues").1;
    let mut left = QUEUES.map(|name| count(&queues, name)).to_vec();
    left.push(master.get("/api/v1/subscriptions").1[0]["ready"].as_u64().unwrap());
    (left, count(&queues, "ActiveMQ.DLQ"))
}

fn assert_outcome(master: &Node, dead_of_each: u64) {
    let expected = (vec![3 - dead_of_each; HOLDERS as usize], dead_of_each * HOLDERS);
    wait_until("every message to be ready", || {
        let (left, dead) = outcome(master);
        left.iter().sum::<u64>() + dead == 3 * HOLDERS
    });
    assert_eq!(outcome(master), expected);
}

#[test]
#[ignore = "needs Python; run tests/run"]
fn a_standby_that_stops_or_dies_fails_no_delivery() {
    for end in [Node::terminate, Node::kill] {
        let cluster = cluster();
        let standby = cluster.standbys()[0];
        let _consumers = Consumers::on(standby);
        end(standby);
        assert_outcome(cluster.master(), 0);
    }
}

#[test]
#[ignore = "needs Python; run tests/run"]
fn a_client_that_crashes_behind_a_standby_fails_its_oldest_delivery() {
    let cluster = cluster();
    let consumers = Consumers::on(cluster.standbys()[0]);
    drop(consumers.python);
    consumers.proxy.shut();
    assert_outcome(cluster.master(), 1);
}
