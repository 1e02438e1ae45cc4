//! Orders given to a standby, while the master changes.

use ferrymq_tests::{Cluster, PATIENCE, Process, ferrymq, wait_until};
use serde_json::json;

use super::{column, json, pick, ready, run, send_numbered};
use crate::assert_mentions;
use crate::client::{Connection, MIB, assert_holds};

const COUNT: u64 = 1500;

#[test]
fn a_move_that_loses_its_master_leaves_each_message_once_and_counts_exactly() {
    let cluster = Cluster::raft(3);
    let (master, standby) = (cluster.master(), cluster.standbys()[0]);
    send_numbered(master, "from", COUNT, false);
    run(standby, "queue pause from");
    let line = "queue move from --to to --rate 20 --yes --reason drill --url";
    let mut moving = Process::spawn(ferrymq().args(line.split(' ')).arg(standby.http_url()));
    wait_until("the move to be under way", || ready(standby, "to") > 0);
    master.kill();
    assert_eq!(moving.wait(PATIENCE).code(), Some(3));
    cluster.await_ready();

    let (moved, action) = (ready(standby, "to"), json(standby, "audit")["actions"][0].clone());
    assert_eq!(pick(&action, "action reason state count"), json!(["move", "drill", "interrupted", moved]));
    assert_mentions(&moving.stderr(), &["master changed"]);
    assert_eq!(pick(&json(standby, "queue show from"), "paused ready"), json!([true, COUNT - moved]));
    assert_eq!(json(standby, "queue move from --to to --yes")["count"], COUNT - moved);
    assert_holds(&cluster, "to", 0..COUNT);

    // Both streams pass through a standby.
    let (master, standby, file) = (cluster.master(), cluster.standbys()[0], cluster.dir().join("export"));
    Connection::open(master.openwire).send("large", 0..2, MIB);
    run(standby, &format!("queue export large {file:?}"));
    run(standby, &format!("queue import copy {file:?}"));
    run(master, &format!("cluster transfer {} --reason upkeep", standby.name));
    assert_holds(&cluster, "copy", 0..2);
    let trail = json(master, "audit")["actions"].clone();
    assert_eq!(
        column(&trail, "action"),
        json!(["cluster-transfer", "import", "export", "move", "move", "pause"])
    );
    assert_eq!(pick(&trail[0], "target reason"), json!([format!("node {}", standby.name), "upkeep"]));
}
