//! AMQP 0-9-1 with pika, through what needs a broker of its own: failover, backups and full queues.

use ferrymq_tests::{Node, Process, ferrymq};
use serde_json::json;

use crate::broker;
use crate::kit::pytest;

fn step(node: &Node, name: &str) {
    pytest(node, &[&format!("steps_amqp091.py::test_{name}")]);
}

#[test]
#[ignore = "needs Python; run tests/run"]
fn topology_and_what_was_confirmed_outlive_the_master_and_come_back_from_a_backup() {
    let (cluster, restored) = (broker().raft(3).start(), broker().prepare());
    step(cluster.standbys()[0], "declare_and_publish");
    let bindings = cluster.master().get("/api/v1/bindings?queue=orders").1;
    let binding = json!({ "exchange": "shop", "target": "orders", "target_type": "queue", "key": "order.*", "arguments": {} });
    assert_eq!(bindings, json!([binding]));
    let shop = &cluster.master().get("/api/v1/exchanges?name=shop").1[0];
    assert_eq!(json!([shop["type"], shop["alternate"], shop["bindings"]]), json!(["topic", "dead", 1]));
    cluster.master().kill();
    let (file, node) = (restored.dir().join("backup"), &restored.nodes()[0]);
    assert_eq!(cluster.master().command(&["backup", file.to_str().unwrap()]).0, Some(0));
    step(cluster.master(), "find_all_as_it_was");

    assert_eq!(
        Process::run(ferrymq().arg("restore").arg(file).arg("--data-dir").arg(&node.data_dir)).0,
        Some(0)
    );
    restored.start_all();
    step(node, "find_all_as_it_was");
}

#[test]
#[ignore = "needs Python; run tests/run"]
fn a_held_publisher_is_told_can_roll_back_and_holds_up_no_other_channel() {
    let cluster = broker().config("[[policy]]\nqueue = 'small'\nmax_messages = 1").start();
    step(cluster.master(), "roll_back_a_held_publish");
    step(cluster.master(), "block_until_there_is_room");
}
