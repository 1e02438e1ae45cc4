//! A broker that has lost its quorum stays down until an operator says otherwise, and data founds a new one.

use std::fs;
use std::io::Write;

use ferrymq_tests::{Node, PATIENCE, Process, ferrymq, wait_until};

use crate::client::{assert_holds, send};
use crate::members::{add, assert_exits_saying, raft, transfer, voters};
use crate::{assert_mentions, refused, succeeds};

/// Runs `cluster recover` and answers its question.
fn recover_typing(node: &Node, answer: &str) -> (Option<i32>, String) {
    let mut process = Process::spawn(ferrymq().args(["cluster", "recover", "--url", &node.http_url()]));
    process.stdin().write_all(answer.as_bytes()).unwrap();
    (process.wait(PATIENCE).code(), process.stderr())
}

fn await_no_master(node: &Node) {
    wait_until("the master to be missed", || node.status()["master"].is_null());
}

#[test]
fn two_wiped_nodes_found_nothing_beside_the_survivor_which_recovers_when_told_to() {
    let cluster = raft(3).start();
    let [a, b, survivor] = cluster.nodes() else { unreachable!() };
    transfer(&cluster, a, survivor);
    send(survivor, "q", 0..20);
    survivor.terminate();
    for node in [a, b] {
        node.kill();
        node.wipe();
    }
    [a, b].into_iter().for_each(Node::start);
    a.await_log(r#"waiting to hear from ["c"]"#);
    survivor.start();
    for node in [a, b] {
        node.await_log(r#"the broker exists on ["c"]"#);
    }
    assert!(cluster.nodes().iter().all(|node| node.status()["master"].is_null()));
    assert_mentions(&refused(a, &["cluster", "recover", "--yes"]), &["has no data"]);

    let (code, said) = recover_typing(survivor, "y\n");
    assert_mentions(&said, &["without their data: a, b", "are lost", "nothing was changed"]);
    assert_eq!((code, survivor.command(&["status"]).0), (Some(1), Some(3)));

    assert_eq!(recover_typing(survivor, "recover\r\n").0, Some(0));
    assert_eq!(voters(survivor), "c");
    send(survivor, "q", 20..30);
    for node in [a, b] {
        add(survivor, node);
    }
    survivor.kill();
    assert_holds(&cluster, "q", 0..30);
    assert_eq!(a.log().matches("founded broker").count(), 1);
}

#[test]
fn former_members_do_not_return_as_a_broker_of_their_own() {
    let cluster = raft(3).start();
    let (survivor, former) = (cluster.master(), cluster.standbys());
    send(survivor, "q", 0..10);
    former.iter().for_each(|node| node.kill());
    await_no_master(survivor);
    succeeds(survivor, &["cluster", "recover", "--yes"]);
    send(survivor, "q", 10..20);

    let come_back = || {
        former.iter().for_each(|node| node.spawn());
        former.iter().for_each(|node| assert_exits_saying(node, "was recovered without this node"));
    };
    come_back();
    survivor.kill();
    come_back();
    survivor.start();
    assert_holds(&cluster, "q", 0..20);
}

#[test]
fn recovery_goes_to_the_survivor_with_the_newest_log() {
    let cluster = raft(4).start();
    let (master, standbys) = (cluster.master(), cluster.standbys());
    let behind = standbys[0];
    behind.kill();
    send(master, "q", 0..10);
    [master, standbys[1], standbys[2]].into_iter().for_each(Node::freeze);
    [master, standbys[1], standbys[2]].into_iter().for_each(Node::kill);
    let ahead = standbys[1];
    for node in [behind, ahead] {
        node.start();
        wait_until("its recovery", || !node.status()["raft"].is_null());
    }

    let advice = format!("node {:?} has a newer log", ahead.name);
    assert_mentions(&refused(behind, &["cluster", "recover", "--yes"]), &[&advice]);
    succeeds(ahead, &["cluster", "recover", "--yes"]);
    assert_exits_saying(behind, "was recovered without this node");
    assert_holds(&cluster, "q", 0..10);
}

#[test]
fn a_standalone_broker_becomes_a_raft_broker_and_grows() {
    let cluster = raft(3).prepare();
    let [a, b, c] = cluster.nodes() else { unreachable!() };
    a.list_peers([a]);
    let as_raft = fs::read_to_string(&a.config).unwrap();
    let standalone = as_raft.split("[ha]").next().unwrap().replace("data_dir = \"a\"", "data_dir = \"old\"");
    fs::write(&a.config, standalone).unwrap();
    a.start();
    wait_until("the node to be ready", || a.get("/readyz").0 == 200);
    send(a, "q", 0..20);
    a.terminate();

    let mut salvage = ferrymq();
    salvage.args(["store", "salvage", "--data-dir", "old", "--into", "a"]).current_dir(cluster.dir());
    assert_eq!(Process::run(&mut salvage).0, Some(0));
    fs::write(&a.config, as_raft).unwrap();
    a.start();
    cluster.await_ready();
    for node in [b, c] {
        node.start();
        add(a, node);
    }
    a.kill();
    assert_holds(&cluster, "q", 0..20);
}

#[test]
fn a_backup_through_a_standby_founds_a_new_broker_once_all_its_peers_are_empty() {
    let (old, new) = (raft(2).start(), raft(3).prepare());
    let [a, b, seeded] = new.nodes() else { unreachable!() };
    send(old.master(), "q", 0..20);
    let file = new.dir().join("backup");
    succeeds(old.standbys()[0], &["backup", file.to_str().unwrap()]);
    let (code, _output) =
        Process::run(ferrymq().arg("restore").arg(file).arg("--data-dir").arg(&seeded.data_dir));
    assert_eq!(code, Some(0));

    [seeded, a].into_iter().for_each(Node::start);
    seeded.await_log(r#"restored data: waiting to hear from ["b"]"#);
    seeded.terminate();
    [b, seeded].into_iter().for_each(Node::start);
    new.await_ready();
    assert!(!a.log().contains("founded broker"));
    seeded.kill();
    assert_holds(&new, "q", 0..20);
}
