//! Confirmed messages outlive processes, absences and disks, once each and in order.

use std::fs;
use std::path::PathBuf;
use std::time::Duration;

use ferrymq_openwire::client::ClientError;
use ferrymq_tests::{Builder, Cluster, Node, wait_until};
use tokio::time::timeout;

use crate::assert_mentions;
use crate::client::{Connection, KIB, MIB, assert_holds, body, message, number_of, send};
use crate::members::transfer;

/// Small enough that a little traffic fills the disk, or takes the log past what is kept for an absent node.
const SMALL_DISK: &str = "[limits]\ndisk_bytes = '8MiB'";

/// These clients do not fail over, and on a crowded machine unoptimised standbys under load can be silent for longer
/// than the default timeout, at which the master rightly steps down.
fn three_nodes() -> Builder {
    Cluster::builder().raft(3).ha("election_timeout = '3s'")
}

fn both_modes(config: &str) -> impl Iterator<Item = Cluster> {
    [Cluster::builder(), three_nodes()].into_iter().map(|builder| builder.config(config).start())
}

/// Makes `node` master of its three, so that what is read next comes from its disk.
fn make_master(cluster: &Cluster, node: &Node) {
    cluster.await_ready();
    let master = cluster.master();
    if master.name == node.name {
        return;
    }
    // The third node misses a message, and so cannot win.
    let third = cluster.standbys().into_iter().find(|other| other.name != node.name).unwrap();
    third.kill();
    send(master, "filler", 0..1);
    master.kill();
    third.start();
    assert_eq!(cluster.master().name, node.name);
}

#[test]
fn killing_every_node_keeps_what_was_confirmed_and_not_what_was_consumed() {
    for cluster in both_modes("") {
        for round in 0..3 {
            send(cluster.master(), "q", round * 200..(round + 1) * 200);
            let consumed = Connection::open(cluster.master().openwire).receive("q", 50);
            assert_eq!(consumed, Vec::from_iter(round * 50..(round + 1) * 50));
            cluster.kill_all();
            cluster.start_all();
        }
        assert_holds(&cluster, "q", 150..600);
    }
}

#[test]
fn killing_every_node_amid_sends_leaves_an_unbroken_run_that_covers_the_confirmed() {
    for cluster in both_modes("") {
        let connection = Connection::open(cluster.master().openwire);
        let mut confirms: Vec<_> = (0..2000).map(|number| connection.offer("q", number, 4 * KIB)).collect();
        connection.wait(confirms.remove(0)).unwrap();
        cluster.kill_all();
        let confirmed = 1 + confirms.into_iter().map_while(|confirm| connection.wait(confirm).ok()).count();

        cluster.start_all();
        let stored = cluster.queue("q")["ready"].as_u64().unwrap();
        assert!(stored >= confirmed as u64, "{stored} stored of {confirmed} confirmed");
        assert_holds(&cluster, "q", 0..stored);
    }
}

#[test]
fn what_was_sent_through_a_standby_outlives_the_master() {
    let cluster = three_nodes().start();
    send(cluster.standbys()[0], "q", 0..100);
    cluster.master().kill();
    assert_holds(&cluster, "q", 0..100);
}

#[test]
fn a_message_that_a_consumer_held_comes_back_flagged_after_a_kill() {
    for cluster in both_modes("") {
        let master = cluster.master();
        send(master, "q", 0..1);
        let first_delivery = |node: &Node| {
            let connection = Connection::open(node.openwire);
            let received = connection.next(&mut connection.consume("q")).unwrap();
            (connection, received.redeliveries > 0)
        };
        let (_holding, flagged) = first_delivery(master);
        assert!(!flagged);
        master.kill();
        master.start();
        cluster.await_ready();
        assert!(first_delivery(cluster.master()).1);
    }
}

#[test]
fn a_master_without_a_quorum_confirms_nothing() {
    let cluster = three_nodes().start();
    let connection = Connection::open(cluster.master().openwire);
    cluster.standbys().into_iter().for_each(Node::kill);
    let outcome = connection.wait(async { connection.client.send(message("q", 0, KIB), None).await?.await });
    assert!(matches!(outcome, Err(ClientError::Closed | ClientError::Stream(_))), "{outcome:?}");
}

#[test]
fn a_node_that_was_away_while_the_log_moved_on_catches_up() {
    let cluster = three_nodes().config(SMALL_DISK).start();
    let away = cluster.standbys()[0];
    send(cluster.master(), "kept", 0..50);
    away.kill();
    let connection = Connection::open(cluster.master().openwire);
    connection.send("kept", 50..100, KIB);
    assert_eq!(connection.receive("kept", 10), Vec::from_iter(0..10));
    for _ in 0..16 {
        connection.send("passing", 0..16, 64 * KIB);
        connection.receive("passing", 16);
    }

    away.start();
    away.await_log("installed the checkpoint");
    make_master(&cluster, away);
    assert_holds(&cluster, "kept", 10..100);
    assert_holds(&cluster, "passing", 0..0);
}

#[test]
fn a_wiped_node_comes_back_under_a_new_id_with_every_message() {
    let cluster = three_nodes().start();
    let wiped = cluster.master();
    let members = || cluster.master().status()["raft"]["members"].as_array().unwrap().clone();
    let old_id = members().into_iter().find(|member| member["name"] == wiped.name).unwrap()["id"].clone();
    send(wiped, "q", 0..100);
    wiped.kill();
    wiped.wipe();
    wiped.start();

    wait_until("the old id to be replaced", || members().iter().all(|member| member["id"] != old_id));
    make_master(&cluster, wiped);
    assert_eq!(members().iter().filter(|member| member["voter"] == true).count(), 3);
    assert_holds(&cluster, "q", 0..100);
}

#[test]
fn a_damaged_message_stops_the_node_instead_of_being_delivered() {
    let cluster = Cluster::standalone();
    let node = cluster.master();
    send(node, "q", 0..1);
    send(node, "q", 1..2);
    node.terminate();
    let file = damage(node, &body(0, KIB)[100..132]);

    // Recovery finds it, or else the read for a consumer does.
    node.spawn();
    wait_until("the node to start or give up", || {
        node.log().matches("started").count() == 2 || node.has_ended()
    });
    if !node.has_ended() {
        let connection = Connection::open(node.openwire);
        let delivery = connection.wait(async { connection.try_consume("q").await?.next().await });
        assert!(delivery.is_err(), "{delivery:?}");
    }
    assert_eq!(node.wait().code(), Some(1));
    assert_mentions(node.log().lines().last().unwrap(), &[&file.to_string_lossy(), "damaged"]);
}

/// Flips a bit of these bytes in the file that holds them.
pub fn damage(node: &Node, bytes: &[u8]) -> PathBuf {
    for file in fs::read_dir(&node.data_dir).unwrap().map(|entry| entry.unwrap().path()) {
        let mut content = fs::read(&file).unwrap_or_default();
        if let Some(offset) = content.windows(bytes.len()).position(|window| window == bytes) {
            content[offset] ^= 1;
            fs::write(&file, content).unwrap();
            return file;
        }
    }
    panic!("no file holds the message");
}

#[test]
fn a_full_disk_holds_producers_until_a_consumer_makes_room() {
    const TWICE_THE_DISK: u64 = 256;
    for cluster in both_modes(SMALL_DISK) {
        let master = cluster.master();
        let producer = Connection::open(master.openwire);
        let confirms: Vec<_> =
            (0..TWICE_THE_DISK).map(|number| producer.offer("q", number, 64 * KIB)).collect();
        master.await_log("at its disk limit");
        let stored = cluster.queue("q")["bytes"].as_u64().unwrap();
        // What was on its way to the disk at that moment is still written.
        assert!(stored <= 13 * MIB as u64, "{stored} bytes are stored");

        let received = Connection::open(master.openwire).receive("q", confirms.len());
        assert_eq!(received, Vec::from_iter(0..TWICE_THE_DISK));
        confirms.into_iter().for_each(|confirm| producer.wait(confirm).expect("held, not refused"));
    }
}

#[test]
fn standbys_with_full_disks_hold_producers_though_the_master_has_room() {
    let cluster = three_nodes().prepare();
    let [master, standbys @ ..] = cluster.nodes() else { unreachable!() };
    for node in standbys {
        fs::write(&node.config, fs::read_to_string(&node.config).unwrap() + SMALL_DISK).unwrap();
    }
    cluster.start_all();
    transfer(&cluster, master, master);

    let producer = Connection::open(master.openwire);
    let mut confirms = Vec::new();
    wait_until("a send to be held", || {
        let mut confirm = producer.offer("q", confirms.len() as u64, 256 * KIB);
        let held = loop {
            if producer.wait(async { timeout(Duration::from_secs(1), &mut confirm).await }).is_ok() {
                break None;
            } else if master.log().contains("too few voters have room") {
                break Some(confirm);
            }
        };
        confirms.push(held);
        confirms.last().is_some_and(Option::is_some)
    });

    let received = Connection::open(master.openwire).receive("q", confirms.len());
    assert_eq!(received, Vec::from_iter(0..confirms.len() as u64));
    producer.wait(confirms.pop().flatten().unwrap()).expect("held, not refused");
}

#[test]
fn a_message_near_the_default_limit_arrives_whole_after_a_kill() {
    for cluster in both_modes("") {
        let master = cluster.master();
        let connection = Connection::open(master.openwire);
        let confirms =
            [(0, KIB), (1, 99 * MIB), (2, KIB)].map(|(number, bytes)| connection.offer("q", number, bytes));
        confirms.into_iter().for_each(|confirm| connection.wait(confirm).unwrap());
        master.kill();
        master.start();
        assert_holds(&cluster, "q", 0..3);
    }
}

#[test]
fn a_message_over_the_limit_is_refused_and_the_connection_lives_on() {
    let cluster = Cluster::builder().config("[limits]\nmessage_bytes = '1MiB'").start();
    let connection = Connection::open(cluster.master().openwire);
    let refusal = connection.wait(connection.offer("q", 0, MIB + 1)).unwrap_err();
    assert_mentions(&refusal.to_string(), &["refused", "limit"]);
    connection.send("q", 1..2, MIB - KIB);
    assert_eq!(number_of(&connection.next(&mut connection.consume("q")).unwrap()), 1);
}
