//! Nodes that fall behind, lose their data or find it damaged.

use std::fs::File;
use std::os::unix::fs::FileExt;
use std::time::Duration;

use ferrymq_cluster::raft::{StartError, Timeouts};

use crate::harness::{CHECKPOINT_BYTES, Cluster, Node, wait_until, without_timers};

const SNAPSHOT_SENT: &str = "needs more than the log holds";

/// Sends until the master has dropped a body stored while the other node was away, and so the entry too.
fn purge_past_now(cluster: &Cluster) {
    cluster.outrun_the_log();
    let stored = cluster.master().toy().stored();
    let old = stored[stored.len() - 200];
    wait_until("the log to be purged", || {
        cluster.send(4);
        cluster.read_body(old).is_none()
    });
}

/// Flips a bit every kilobyte in the front half of each large file, in place: the node may be running.
pub fn damage(node: &Node) {
    for (path, size) in node.files().into_iter().filter(|(_, size)| *size >= CHECKPOINT_BYTES / 8) {
        let Ok(file) = File::options().read(true).write(true).open(path) else { continue };
        for offset in (1000..size / 2).step_by(1000) {
            let mut byte = [0];
            file.read_exact_at(&mut byte, offset).unwrap();
            file.write_all_at(&[byte[0] ^ 1], offset).unwrap();
        }
    }
}

pub fn await_replacement(cluster: &Cluster, node: &Node, old: u64) {
    wait_until(
        "the new id to replace the old",
        || matches!(cluster.master().ids_of(&node.name)[..], [(id, true)] if id != old),
    );
    cluster.await_voters();
}

#[test]
fn a_node_that_was_briefly_away_catches_up_from_the_log_across_a_checkpoint() {
    let cluster = Cluster::raft(3, without_timers());
    let [master, away, _] = cluster.roles();
    away.kill();
    cluster.send(2 * CHECKPOINT_BYTES / crate::toy::BODY_BYTES as u64);
    away.start();
    cluster.assert_nothing_lost();
    assert!(!master.log().contains(SNAPSHOT_SENT));
}

#[test]
fn a_node_that_was_away_while_the_log_moved_on_is_sent_one_snapshot_under_load() {
    let cluster = Cluster::raft(3, Timeouts { election: Duration::from_secs(2), ..Timeouts::default() });
    let [master, away, _] = cluster.roles();
    cluster.send(10);
    away.kill();
    purge_past_now(&cluster);
    cluster.under_load(|| {
        away.start();
        away.await_log("installed the checkpoint");
        cluster.await_voters();
    });
    cluster.assert_nothing_lost();
    assert_eq!(master.log().matches(SNAPSHOT_SENT).count(), 1);

    cluster.make_master(away);
    cluster.assert_nothing_lost();
}

#[test]
fn a_frozen_standby_holds_up_neither_commits_nor_purging() {
    let cluster = Cluster::raft(3, Timeouts { stall: Duration::from_secs(2), ..Timeouts::default() });
    let [_, frozen, _] = cluster.roles();
    cluster.send(10);
    frozen.freeze();
    purge_past_now(&cluster);
    frozen.thaw();
    cluster.assert_nothing_lost();
}

#[test]
fn a_wiped_node_replaces_the_voter_of_its_name_under_load() {
    let cluster = Cluster::raft(3, Timeouts::default());
    purge_past_now(&cluster);
    let wiped = cluster.master();
    let (old, _) = wiped.ids_of(&wiped.name)[0];
    cluster.under_load(|| {
        wiped.wipe();
        wiped.start();
        await_replacement(&cluster, wiped, old);
    });
    cluster.make_master(wiped);
    cluster.assert_nothing_lost();
}

#[test]
fn a_wiped_node_does_not_help_elect_a_node_that_lacks_confirmed_messages() {
    let cluster = Cluster::raft(3, Timeouts::default());
    let [master, wiped, stale] = cluster.roles();
    let (old, _) = master.ids_of(&wiped.name)[0];
    stale.kill();
    cluster.send(10);
    master.kill();
    wiped.wipe();

    wiped.start();
    stale.start();
    stale.await_log("but its data directory has the id");
    assert_eq!(stale.status().master, None);

    master.start();
    await_replacement(&cluster, wiped, old);
    cluster.assert_nothing_lost();
}

#[test]
fn a_damaged_node_sets_its_data_aside_and_is_refilled_under_a_new_id() {
    let cluster = Cluster::raft(3, Timeouts::default());
    cluster.send(20);
    cluster.assert_nothing_lost();
    let [master, damaged, _] = cluster.roles();
    let (old, _) = master.ids_of(&damaged.name)[0];
    damaged.kill();
    damage(damaged);

    damaged.start();
    damaged.await_log("moved this node's data to");
    await_replacement(&cluster, damaged, old);
    cluster.make_master(damaged);
    cluster.assert_nothing_lost();
}

#[test]
fn nodes_that_are_all_damaged_do_not_found_an_empty_broker() {
    let cluster = Cluster::raft(3, Timeouts::default());
    cluster.send(20);
    cluster.assert_nothing_lost();
    cluster.nodes.iter().for_each(Node::kill);
    cluster.nodes.iter().for_each(damage);
    cluster.nodes.iter().for_each(Node::start);
    cluster.nodes[0].await_log("set damaged data aside");
    assert_eq!(cluster.nodes[0].status().members, []);
}

#[test]
fn a_damaged_node_without_peers_refuses_to_start_and_moves_nothing() {
    let cluster = Cluster::raft(1, Timeouts::default());
    let node = &cluster.nodes[0];
    cluster.send(20);
    node.kill();
    damage(node);
    assert!(matches!(node.try_start(), Err(StartError::Store(error)) if error.is_damage()));
    assert!(node.files().iter().all(|(path, _)| !path.to_string_lossy().contains("damaged-")));
}
