//! Nodes join, leave, move and come back without their data while the broker serves.

use std::fs;

use ferrymq_tests::{Builder, Cluster, Node, Port, wait_until};
use serde_json::Value;

use crate::client::{Connection, KIB, assert_holds, body, send};
use crate::durability::damage;
use crate::traffic::Traffic;
use crate::{assert_mentions, refused, succeeds};

/// Five debug builds and their load can starve each other for longer than the default.
pub fn raft(nodes: usize) -> Builder {
    Cluster::builder().raft(nodes).ha("election_timeout = '2s'")
}

pub fn members(asked: &Node) -> Vec<Value> {
    serde_json::from_str(&succeeds(asked, &["cluster", "members", "--json"])).unwrap()
}

/// The names, in one word.
pub fn voters(asked: &Node) -> String {
    let voters = members(asked).into_iter().filter(|member| member["voter"] == true);
    voters.map(|member| member["name"].as_str().unwrap().to_owned()).collect()
}

pub fn add(asked: &Node, new: &Node) -> String {
    succeeds(asked, &["cluster", "add", &new.name, &new.peer.to_string()])
}

pub fn transfer(cluster: &Cluster, asked: &Node, to: &Node) {
    cluster.await_ready();
    succeeds(asked, &["cluster", "transfer", &to.name]);
    assert_eq!(cluster.master().name, to.name);
}

#[track_caller]
pub fn assert_exits_saying(node: &Node, text: &str) {
    assert_eq!(node.wait().code(), Some(1));
    assert_mentions(node.log().lines().last().unwrap(), &[text]);
}

fn id_of(cluster: &Cluster, node: &Node) -> Vec<Value> {
    let seats = members(cluster.master()).into_iter().filter(|member| member["name"] == node.name);
    seats.map(|member| member["id"].clone()).collect()
}

fn await_new_id(cluster: &Cluster, node: &Node, old: &[Value]) {
    wait_until("the old id to be replaced", || !id_of(cluster, node).contains(&old[0]));
    cluster.await_ready();
}

#[test]
fn one_node_grows_to_five_and_shrinks_to_another_one_under_load() {
    let cluster = raft(5).prepare();
    let [a, b, c, d, e] = cluster.nodes() else { unreachable!() };
    a.list_peers([a]);
    a.start();
    let traffic = Traffic::during(&cluster, |traffic| {
        for (asked, new, expected) in [(a, b, "ab"), (b, c, "abc"), (a, d, "abcd"), (c, e, "abcde")] {
            new.list_peers([a, new]);
            new.start();
            assert_mentions(&add(asked, new), &[&format!("{:?} = \"{}\"", new.name, new.peer)]);
            assert_eq!(voters(new), expected);
            traffic.await_confirms();
        }
        // Neither has the other in its file.
        transfer(&cluster, b, e);
        b.terminate();
        b.start();
        b.await_log("`ha.peers` is out of date");
        transfer(&cluster, e, c);

        // The master through itself, a standby through itself, and then each through another.
        for (asked, gone, expected) in [(c, c, "abde"), (d, d, "abe"), (b, a, "be"), (e, b, "e")] {
            succeeds(asked, &["cluster", "remove", "--yes", &gone.name]);
            assert_exits_saying(gone, "has been removed from the broker");
            cluster.await_ready();
            assert_eq!(voters(e), expected);
            traffic.await_confirms();
        }
        e.kill();
        e.start();
    });
    traffic.assert_nothing_lost(&cluster);
}

#[test]
fn a_node_that_was_removed_while_down_finds_out_disturbs_nobody_and_can_be_added_again() {
    let cluster = raft(3).start();
    let (master, gone) = (cluster.master(), cluster.standbys()[0]);
    send(master, "q", 0..10);
    gone.kill();
    succeeds(master, &["cluster", "remove", "--yes", &gone.name]);
    let epoch = master.status()["epoch"].clone();

    gone.spawn();
    assert_exits_saying(gone, "has been removed from the broker");
    assert_eq!(master.status()["epoch"], epoch);

    gone.wipe();
    gone.start();
    gone.await_log("needs `ferrymq cluster add`");
    add(master, gone);
    transfer(&cluster, gone, gone);
    assert_holds(&cluster, "q", 0..10);
}

#[test]
fn changes_that_would_lose_the_quorum_or_cannot_work_are_refused() {
    let cluster = raft(3).start();
    let (master, standbys) = (cluster.master(), cluster.standbys());
    let (live, dead) = (standbys[0], standbys[1]);
    dead.kill();
    master.await_log("is not answering");
    wait_until("the node to be missed", || members(master).iter().any(|member| member["answers"] == false));

    let (live_address, nobody) = (live.peer.to_string(), Port::reserve());
    for (arguments, reason) in [
        (&["remove", "--yes", &live.name][..], "too few voters would answer"),
        (&["remove", "--yes", &master.name], "too few voters would answer"),
        (&["transfer", &dead.name], "cannot be master now"),
        (&["add", "x", &nobody.address().to_string()], "start it first"),
        (&["add", "x", &live_address], "but reached node"),
        (&["recover", "--yes"], "has a quorum"),
    ] {
        assert_mentions(&refused(live, &[&["cluster"], arguments].concat()), &[reason]);
    }
    let (code, process) = live.command(&["cluster", "remove", "--yes", "x/../y"]);
    assert_eq!(code, Some(4));
    assert_mentions(&process.stderr(), &["there is no member \"x/../y\""]);
    assert_eq!(voters(live), "abc");

    for node in [dead, live] {
        succeeds(master, &["cluster", "remove", "--yes", &node.name]);
    }
    assert_mentions(&refused(master, &["cluster", "remove", "--yes", &master.name]), &["the only voter"]);
}

#[test]
fn a_node_that_has_founded_a_broker_of_its_own_is_not_added() {
    let cluster = raft(2).prepare();
    let [a, b] = cluster.nodes() else { unreachable!() };
    for node in [a, b] {
        node.list_peers([node]);
        node.start();
    }
    wait_until("both to serve", || [a, b].iter().all(|node| node.status()["role"] == "master"));
    assert_mentions(&refused(a, &["cluster", "add", "b", &b.peer.to_string()]), &["already holds data"]);
}

#[test]
fn a_member_moves_to_another_address_and_keeps_its_id() {
    let cluster = raft(3).start();
    let (master, moved, port) = (cluster.master(), cluster.standbys()[0], Port::reserve());
    let (id, address) = (id_of(&cluster, moved), port.address().to_string());
    moved.terminate();
    let config = fs::read_to_string(&moved.config).unwrap();
    fs::write(&moved.config, config.replace(&format!("\"{}\"", moved.peer), &format!("{address:?}")))
        .unwrap();
    moved.start();
    send(master, "q", 0..10);

    succeeds(master, &["cluster", "add", &moved.name, &address]);
    transfer(&cluster, master, moved);
    assert_eq!(id_of(&cluster, moved), id);
    master.kill();
    assert_holds(&cluster, "q", 0..10);
}

#[test]
fn a_transfer_first_commits_the_acknowledgements_that_it_has() {
    let cluster = raft(3).start();
    let (master, next) = (cluster.master(), cluster.standbys()[0]);
    send(master, "q", 0..10);
    let connection = Connection::open(master.openwire);
    let mut consumer = connection.consume("q");
    for _ in 0..4 {
        let received = connection.next(&mut consumer).unwrap();
        connection.wait(consumer.ack(&received, None)).unwrap();
    }
    wait_until("the acknowledgements to arrive", || cluster.queue("q")["in_flight"] == 6);
    transfer(&cluster, next, next);
    transfer(&cluster, next, master);
    assert_holds(&cluster, "q", 4..10);
}

#[test]
fn a_wiped_master_rejoins_by_itself_under_load_even_if_it_lists_only_itself() {
    let cluster = raft(3).start();
    let wiped = cluster.master();
    let old = id_of(&cluster, wiped);
    let traffic = Traffic::during(&cluster, |_| {
        wiped.kill();
        wiped.wipe();
        wiped.list_peers([wiped]);
        let foundings = wiped.log().matches("founded broker").count();
        wiped.start();
        await_new_id(&cluster, wiped, &old);
        assert_eq!(wiped.log().matches("founded broker").count(), foundings);
        transfer(&cluster, wiped, wiped);
    });
    traffic.assert_nothing_lost(&cluster);
}

#[test]
fn a_node_with_a_flipped_bit_is_refilled_and_never_leads_on_a_short_log() {
    let cluster = raft(3).start();
    let (master, standbys) = (cluster.master(), cluster.standbys());
    let (damaged, stale) = (standbys[0], standbys[1]);
    let old = id_of(&cluster, damaged);
    stale.kill();
    (0..5).for_each(|number| send(master, "q", number..number + 1));
    master.freeze();
    damaged.kill();
    master.kill();
    damage(damaged, &body(2, KIB)[100..132]);

    // Cut at the damage, its log would be the longest of a quorum, and lack three confirmed messages.
    damaged.start();
    stale.start();
    damaged.await_log("moved this node's data to");
    stale.await_log("but its data directory has the id");
    assert!([damaged, stale].iter().all(|node| node.status()["master"].is_null()));

    master.start();
    await_new_id(&cluster, damaged, &old);
    transfer(&cluster, damaged, damaged);
    assert_holds(&cluster, "q", 0..5);
}
