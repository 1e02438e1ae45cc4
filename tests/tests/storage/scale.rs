//! Scenarios whose size is a parameter. The tests run them small, and `examples/storage.rs` at full size.

use std::thread;
use std::time::{Duration, Instant};

use ferrymq_openwire::client::{Client, Login};
use ferrymq_tests::{Cluster, Node, wait_for, wait_until};
use rustix::process::{Resource, Rlimit, getrlimit, setrlimit};
use tokio::net::TcpStream;

use crate::bulk::{block_on, consume, disk_bytes, drain, flood, peak_bytes, resident_bytes};
use crate::client::{Connection, KIB, message, number_of};

/// What [`compaction`] needs.
pub const ONE_DELIVERY: &str = "[[policy]]\nqueue = 'passing'\nmax_deliveries = 1";

/// Pushes messages through a queue, leaving one in `dead_every` in the DLQ and one unacknowledged, and waits until
/// every node's disk is within `slack` of the live size. Returns that size and each node's.
pub fn compaction(
    cluster: &Cluster,
    messages: u64,
    bytes: usize,
    dead_every: u64,
    slack: u64,
) -> (u64, Vec<u64>) {
    let master = cluster.master();
    let holder = Connection::open(master.openwire);
    let mut holding = holder.wait(consume(&holder.client, "passing", 1));
    holder.send("passing", 0..1, bytes);
    holder.next(&mut holding).unwrap();
    thread::scope(|scope| {
        scope.spawn(|| flood(master, "passing", 1..messages + 1, bytes));
        drain(master, "passing", 1..messages + 1, |number| number % dead_every != 0);
    });

    let dead = messages / dead_every;
    let settle = |node: &Node| {
        let storage = wait_for("the dead letters to hold the space", || {
            let storage = node.get("/api/v1/storage").1;
            (storage["queues"][0]["dead_letters"] == dead && storage["queues"][1]["messages"] == 1)
                .then_some(storage)
        });
        assert_eq!(
            [&storage["queues"][0]["name"], &storage["queues"][1]["name"]],
            ["ActiveMQ.DLQ", "passing"]
        );
        let live = storage["live_bytes"].as_u64().unwrap();
        assert!(live > (dead + 1) * bytes as u64);
        wait_until("the disk to be given back", || disk_bytes(node) <= live + slack);
        // What follows the first fall below the limit belongs in the figure too.
        let settled = wait_for("the store to come to rest", || {
            let before = disk_bytes(node);
            thread::sleep(Duration::from_millis(500));
            (disk_bytes(node) == before).then_some(before)
        });
        (live, settled)
    };
    let (live, disks): (Vec<_>, Vec<_>) = cluster.nodes().iter().map(settle).unzip();

    cluster.kill_all();
    cluster.start_all();
    let connection = Connection::open(cluster.master().openwire);
    assert_eq!(
        connection.receive("ActiveMQ.DLQ", dead as usize),
        Vec::from_iter((1..=dead).map(|nth| nth * dead_every))
    );
    assert_eq!(connection.receive("passing", 1), [0]);
    (live[0], disks)
}

/// Memory is that of the node which takes most.
#[allow(dead_code, reason = "the tests make no claims about time")]
pub struct Backlog {
    pub resident_bytes: u64,
    pub peak_bytes: u64,
    /// From `kill -9` of the master until it has gone. Linux frees its memory before it closes its sockets.
    pub death: Duration,
    /// From `kill -9` of the master until another confirms a message.
    pub failover: Option<Duration>,
    /// From starting the killed master until it has the whole backlog and, if it is alone, confirms a message.
    pub restart: Duration,
    pub restarted_bytes: u64,
}

/// Grows the queue "deep" from `held` to `messages` of 1 KiB, then kills the master and starts it again.
pub fn backlog(cluster: &Cluster, held: u64, messages: u64) -> Backlog {
    let master = cluster.master();
    flood(master, "deep", held..messages, KIB);
    let most = |measure: fn(&Node) -> u64| cluster.nodes().iter().map(measure).max().unwrap();
    let (resident, peak) = (most(resident_bytes), most(peak_bytes));

    let probe = |node: &Node| Connection::open(node.openwire).send("probe", 0..1, KIB);
    let killed = Instant::now();
    master.kill();
    let death = killed.elapsed();
    let failover = (cluster.nodes().len() > 1).then(|| {
        probe(cluster.master());
        killed.elapsed()
    });
    let started = Instant::now();
    master.start();
    wait_until("the backlog to be back", || {
        let storage = master.get("/api/v1/storage").1;
        storage["queues"].is_array() && (messages == 0 || storage["queues"][0]["messages"] == messages)
    });
    probe(cluster.master());
    let restart = started.elapsed();
    cluster.await_ready();
    Backlog {
        resident_bytes: resident,
        peak_bytes: peak,
        death,
        failover,
        restart,
        restarted_bytes: resident_bytes(master),
    }
}

/// Holds all connections open at once, passes two messages through every queue and leaves the second there over a
/// `kill -9`. Returns the master's memory at the widest.
pub fn breadth(cluster: &Cluster, queues: u64, connections: usize) -> u64 {
    let Rlimit { maximum, .. } = getrlimit(Resource::Nofile);
    setrlimit(Resource::Nofile, Rlimit { current: maximum, maximum }).unwrap();
    let master = cluster.master();
    let name = |queue| format!("wide.{queue}");
    let widest = block_on(async {
        let mut clients = Vec::new();
        for _ in 0..connections {
            let stream = TcpStream::connect(master.openwire).await.unwrap();
            stream.set_nodelay(true).unwrap();
            clients.push(Client::connect(stream, Login::default()).await.unwrap());
        }
        let pairs = || (0..queues).zip(clients.iter().cycle());
        let mut confirms = Vec::new();
        for number in 0..2 {
            for (queue, client) in pairs() {
                confirms
                    .push(client.send(message(&name(queue), 2 * queue + number, KIB), None).await.unwrap());
            }
        }
        for confirm in confirms {
            confirm.await.unwrap();
        }
        let mut consumers = Vec::new();
        for (queue, client) in pairs() {
            let mut consumer = consume(client, &name(queue), 1).await;
            let received = consumer.next().await.unwrap().unwrap();
            assert_eq!(number_of(&received), 2 * queue);
            consumer.ack(&received, None).await.unwrap();
            consumers.push(consumer);
        }
        assert_eq!(master.status()["connections"], connections);
        let widest = resident_bytes(master);
        for client in clients {
            client.close().await.unwrap();
        }
        widest
    });
    cluster.kill_all();
    cluster.start_all();
    let storage = cluster.master().get("/api/v1/storage").1;
    let holding_one = storage["queues"].as_array().unwrap().iter().filter(|queue| queue["messages"] == 1);
    assert_eq!(holding_one.count() as u64, queues);
    assert_eq!(Connection::open(cluster.master().openwire).receive(&name(queues - 1), 1), [2 * queues - 1]);
    widest
}
