//! A backup holds everything confirmed before it, or is refused.

use std::fs;
use std::io::{Read, Write};
use std::net::TcpListener;
use std::path::{Path, PathBuf};
use std::sync::atomic::{AtomicBool, AtomicU64, Ordering::SeqCst};
use std::thread;

use ferrymq_core::Destination;
use ferrymq_core::command::Subscription;
use ferrymq_core::message::Value as Property;
use ferrymq_openwire::client::{Client, Login};
use ferrymq_openwire::codec::{self, TransactionInfo, TransactionOperation, XaTransactionId};
use ferrymq_tests::{Builder, Cluster, Node, Process, Signal, ferrymq, wait_until};
use serde_json::{Value, json};
use tokio::net::TcpStream;

use crate::bulk::{consume, flood};
use crate::client::{Connection, KIB, MIB, assert_holds, message, number_of, send};
use crate::{assert_says, count, image, raft, run, run_json};

const MOVED: u64 = 1000;
const SHARE: &str = "share";

fn back_up(cluster: &Cluster, node: &Node) -> (PathBuf, Value) {
    let file = cluster.dir().join("first backup");
    let manifest = run_json(0, &[&"backup", &"--url", &node.http.to_string(), &file]);
    (file, manifest)
}

/// A new broker, whose last node has the backup.
fn restored(builder: Builder, file: &Path, manifest: &Value) -> Cluster {
    let cluster = builder.prepare();
    let dir = &cluster.nodes().last().unwrap().data_dir;
    let dir = if dir.ends_with(SHARE) { dir.join("epoch-0/store") } else { dir.clone() };
    assert_eq!(run_json(0, &[&"restore", &file, &"--data-dir", &dir]), *manifest);
    cluster.start_all();
    cluster
}

/// Moves messages from "from" to "to", one transaction each, and sends to "growing", until told to stop.
fn keep_busy(node: &Node, confirmed: &AtomicU64, stop: &AtomicBool) {
    let connection = Connection::open(node.openwire);
    let client = &connection.client;
    let mut consumer = connection.consume("from");
    for number in (0..).take_while(|_| !stop.load(SeqCst)) {
        connection.wait(async {
            if number < MOVED {
                let (transaction, received) =
                    (client.begin().await.unwrap(), consumer.next().await.unwrap().unwrap());
                consumer.ack(&received, Some(&transaction)).await.unwrap();
                client.send(message("to", number, 4 * KIB), Some(&transaction)).await.unwrap().await.unwrap();
                client.commit(transaction).await.unwrap();
            }
            client.send(message("growing", number, KIB), None).await.unwrap().await.unwrap();
        });
        confirmed.store(number + 1, SeqCst);
    }
}

/// Asks a standby where that forwards to the master.
fn a_backup_under_load_is_one_moment(source: Builder, target: Builder) -> Cluster {
    let cluster = source.start();
    let master = cluster.master();
    let asked =
        cluster.standbys().into_iter().find(|node| !node.status()["raft"].is_null()).unwrap_or(master);
    flood(master, "from", 0..MOVED, 4 * KIB);
    flood(master, "large", 0..2, 3 * MIB);
    let (confirmed, stop) = (AtomicU64::new(0), AtomicBool::new(false));
    let (before, backup) = thread::scope(|scope| {
        scope.spawn(|| keep_busy(master, &confirmed, &stop));
        let backup = scope.spawn(|| {
            wait_until("some load", || confirmed.load(SeqCst) >= 20);
            (confirmed.load(SeqCst), back_up(&cluster, asked))
        });
        let outcome = backup.join();
        stop.store(true, SeqCst);
        outcome.unwrap()
    });
    let (file, manifest) = backup;
    let [moved, grown] = ["to", "growing"].map(|queue| count(&manifest, queue).unwrap());
    assert!(grown >= before, "{grown} of {before} confirmed");
    assert!([grown, grown + 1].map(|count| count.min(MOVED)).contains(&moved), "{manifest}");

    let restored = restored(target, &file, &manifest);
    // What a seed holds must outlive the node that it was planted on.
    if let [_, .., seeded] = restored.nodes() {
        seeded.kill();
    }
    assert_holds(&restored, "from", moved..MOVED);
    assert_holds(&restored, "to", 0..moved);
    assert_holds(&restored, "growing", 0..grown);
    assert_holds(&restored, "large", 0..2);
    restored
}

#[test]
fn a_standalone_broker_under_load_is_backed_up_and_seeds_a_raft_group() {
    a_backup_under_load_is_one_moment(Cluster::builder(), raft());
}

#[test]
fn a_raft_group_under_load_is_backed_up_through_a_standby_and_seeds_a_standalone_node() {
    a_backup_under_load_is_one_moment(raft(), Cluster::builder());
}

#[test]
fn a_share_under_load_is_backed_up_and_seeds_another() {
    let share = || Cluster::builder().nodes(2).data_dir(SHARE).ha("mode = 'shared-file'\nlease = '5s'");
    let restored = a_backup_under_load_is_one_moment(share(), share());
    send(restored.master(), "q", 0..3);
    restored.master().kill();
    let report = run_json(0, &[&"store", &"verify", &"--data-dir", &restored.dir().join(SHARE)]);
    assert_eq!(count(&report, "q"), Some(3));
}

async fn xa(client: &Client, operation: TransactionOperation) -> codec::TransactionId {
    let id =
        codec::TransactionId::from(XaTransactionId { format: 1, global: "g".into(), branch: "b".into() });
    client
        .request(TransactionInfo { transaction: Some(id.clone()), operation, ..Default::default() }.into())
        .await
        .unwrap();
    id
}

async fn subscriber(node: &Node) -> (Client, ferrymq_openwire::client::Consumer) {
    let login = Login { client_id: Some("app".into()), ..Login::default() };
    let client = Client::connect(TcpStream::connect(node.openwire).await.unwrap(), login).await.unwrap();
    let (destination, durable) = (Destination::topic("news"), Some("all".into()));
    let consumer =
        client.consume(Subscription { destination, durable, prefetch: 10, ..Default::default() }).await;
    (client, consumer.unwrap())
}

#[test]
fn every_kind_of_state_is_counted_and_comes_back_in_a_new_incarnation() {
    let cluster = Cluster::builder().config("[[policy]]\nqueue = 'failing'\nmax_deliveries = 1").start();
    let node = cluster.master();
    let connection = Connection::open(node.openwire);
    let client = &connection.client;
    connection.send("failing", 0..1, KIB);
    connection.wait(async {
        subscriber(node).await.0.close().await.unwrap();
        let (mut published, mut scheduled) = (message("", 7, KIB), message("later", 8, KIB));
        published.head.destination = Destination::topic("news");
        scheduled.head.properties.set("AMQ_SCHEDULED_DELAY", Property::Long(3_600_000));
        for message in [published, scheduled] {
            client.send(message, None).await.unwrap().await.unwrap();
        }
        let mut failing = consume(client, "failing", 1).await;
        failing.next().await.unwrap();
        failing.close().await.unwrap();

        let transaction = Some(xa(client, TransactionOperation::Begin).await);
        let (destination, id) = (Some(Destination::queue("in doubt")), Some(Default::default()));
        let sent = codec::Message { destination, id, transaction, persistent: true, ..Default::default() };
        client.request(Box::new(sent).into()).await.unwrap();
        xa(client, TransactionOperation::Prepare).await;
    });
    let (file, manifest) = back_up(&cluster, node);
    let [dead, durable] = [&manifest["queues"][0], &manifest["subscriptions"][0]];
    assert_eq!(json!([dead["name"], dead["dead_letters"]]), json!(["ActiveMQ.DLQ", 1]));
    assert_eq!(json!([durable["client_id"], durable["name"], durable["messages"]]), json!(["app", "all", 1]));
    assert_eq!([&manifest["schedules"]["count"], &manifest["prepared_transactions"]["count"]], [1, 1]);
    assert_says(&run(0, &[&"restore", &file, &"--check"]), &["app:all on news", "ActiveMQ.DLQ", "is sound"]);

    let restored = restored(Cluster::builder(), &file, &manifest);
    let connection = Connection::open(restored.master().openwire);
    connection.wait(async {
        let (_client, mut consumer) = subscriber(restored.master()).await;
        let received = consumer.next().await.unwrap().unwrap();
        assert_eq!(number_of(&received), 7);
        assert!(received.redeliveries > 0, "it may have been delivered since the backup");
        xa(&connection.client, TransactionOperation::CommitTwoPhase).await;
    });
    assert_eq!(restored.queue("in doubt")["ready"], 1);
    assert_eq!(restored.master().get("/api/v1/storage").1["schedules"]["count"], 1);
    assert_holds(&restored, "ActiveMQ.DLQ", 0..1);

    let [old, new] = [node, restored.master()].map(|node| {
        node.terminate();
        run_json(0, &[&"store", &"inspect", &"--data-dir", &node.data_dir])["store"]["broker_id"].clone()
    });
    assert!(new.is_string() && old != new);
}

#[test]
fn a_truncated_or_altered_backup_is_refused_and_leaves_nothing_behind() {
    let cluster = Cluster::standalone();
    flood(cluster.master(), "q", 0..40, 64 * KIB);
    let (file, _) = back_up(&cluster, cluster.master());
    let whole = fs::read(&file).unwrap();
    let flipped = |offset: usize| [&whole[..offset], &[whole[offset] ^ 4], &whole[offset + 1..]].concat();
    let (bad, new, empty) =
        (cluster.dir().join("bad"), cluster.dir().join("new"), cluster.dir().join("empty"));
    fs::create_dir(&empty).unwrap();
    for (content, verdict) in [
        (vec![], "cut short"),
        (whole[..whole.len() / 2].to_vec(), "cut short"),
        (whole[..whole.len() - 1].to_vec(), "cut short"),
        (flipped(2), "does not begin as a FerryMQ backup"),
        (flipped(30), "damaged or altered"),
        (flipped(whole.len() - 1000), "damaged or altered"),
        ([&whole[..], b"\n"].concat(), "damaged or altered"),
    ] {
        fs::write(&bad, content).unwrap();
        for dir in [&new.join("deeper"), &empty] {
            assert_says(&run(1, &[&"restore", &bad, &"--data-dir", dir]), &[verdict, "nothing was restored"]);
        }
        assert!(!new.exists());
        assert_eq!(fs::read_dir(&empty).unwrap().count(), 0);
    }
}

#[test]
fn neither_a_backup_nor_a_restore_replaces_anything() {
    let cluster = Cluster::standalone();
    let node = cluster.master();
    send(node, "q", 0..3);
    let (file, _) = back_up(&cluster, node);
    assert_says(&run(2, &[&"backup", &"--url", &node.http.to_string(), &file]), &["exists"]);
    node.terminate();
    let before = image(&node.data_dir);
    assert_says(&run(1, &[&"restore", &file, &"--data-dir", &node.data_dir]), &["is not empty"]);
    assert!(image(&node.data_dir) == before);
}

#[test]
fn a_restore_that_is_killed_leaves_a_directory_on_which_no_node_starts() {
    let cluster = Cluster::standalone();
    flood(cluster.master(), "q", 0..3, 100);
    let whole = fs::read(back_up(&cluster, cluster.master()).0).unwrap();
    let target = Cluster::builder().prepare();
    let node = &target.nodes()[0];
    let mut restore =
        Process::spawn(ferrymq().args(["restore", "/dev/stdin", "--data-dir"]).arg(&node.data_dir));
    restore.stdin().write_all(&whole[..whole.len() - 1]).unwrap();
    wait_until("the restore to begin", || node.data_dir.join("manifest").exists());
    drop(restore);
    node.spawn();
    assert_eq!(node.wait().code(), Some(1));
    assert_says(&node.log(), &["interrupted restore"]);
}

#[test]
fn a_backup_that_breaks_off_or_is_interrupted_leaves_no_file() {
    let cluster = Cluster::standalone();
    flood(cluster.master(), "q", 0..3, KIB);
    let whole = fs::read(back_up(&cluster, cluster.master()).0).unwrap();
    let (listener, dir) = (TcpListener::bind("127.0.0.1:0").unwrap(), tempfile::tempdir().unwrap());
    for interrupt in [false, true] {
        let url = listener.local_addr().unwrap().to_string();
        let mut backup =
            Process::spawn(ferrymq().args(["backup", "--url", &url]).arg(dir.path().join("backup")));
        let (mut stream, _) = listener.accept().unwrap();
        assert!(stream.read(&mut [0; 4096]).unwrap() > 0);
        stream
            .write_all(&[b"HTTP/1.1 200 OK\r\nconnection: close\r\n\r\n", &whole[..whole.len() / 2]].concat())
            .unwrap();
        wait_until("the download to begin", || image(dir.path()).values().any(|content| !content.is_empty()));
        assert!(!dir.path().join("backup").exists());
        if interrupt {
            backup.signal(Signal::INT)
        } else {
            drop(stream)
        }
        assert_eq!(backup.wait(ferrymq_tests::PATIENCE).code(), Some(1));
        assert_says(&backup.stderr(), &["no backup was made"]);
        assert!(image(dir.path()).is_empty());
    }
}
