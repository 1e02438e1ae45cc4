//! Cases for the orders that are not about single messages, and for the audit trail.

use std::fs;

use ferrymq_core::Destination;
use ferrymq_core::command::Subscription;
use ferrymq_openwire::codec::{
    self, ProducerId, TransactionId, TransactionInfo, TransactionOperation, XaTransactionId,
};
use ferrymq_tests::{Cluster, Node, Process, ferrymq, wait_until};
use serde_json::json;

use super::{column, fails, json, pick, ready, run, send_numbered};
use crate::assert_mentions;
use crate::client::Connection;

pub fn a_queue_is_created_paused_and_deleted(node: &Node) {
    run(node, "queue create q --reason 'ticket 7 & 8'");
    run(node, "queue pause q");
    let connection = Connection::open(node.openwire);
    let mut consumer = connection.consume("q");
    send_numbered(node, "q", 2, false);
    assert_eq!(pick(&json(node, "queue show q"), "paused ready in_flight"), json!([true, 2, 0]));
    run(node, "queue resume q");
    connection.next(&mut consumer).unwrap();
    fails(node, "queue delete q --yes", 1, "has a consumer");
    connection.wait(consumer.close()).unwrap();
    assert_eq!(json(node, "queue delete q --yes")["count"], 2);
    fails(node, "queue delete q --yes", 4, "there is no queue");
}

pub fn a_subscription_is_dropped_once_its_connection_is(node: &Node) {
    let connection = Connection::open(node.openwire);
    let durable = Subscription {
        destination: Destination::topic("t"),
        durable: Some("s/1".into()),
        ..Default::default()
    };
    let _consumer = connection.wait(connection.client.consume(durable)).unwrap();
    let listed = json(node, "subscription list")[0].clone();
    let name = format!("{} s/1", listed["client_id"]);
    for text in ["a", "b"] {
        run(node, &format!("message send topic://t {text}"));
    }
    run(node, &format!("subscription move {name} --to rescued --limit 1 --yes"));
    let left = json(node, &format!("subscription browse {name}"))["messages"].clone();
    assert_eq!((column(&column(&left, "body"), "content"), ready(node, "rescued")), (json!(["b"]), 1));

    fails(node, &format!("subscription drop {name} --yes"), 1, "has a consumer");
    let id = json(node, &format!("subscription show {name}"))["consumer_list"][0]["connection"].clone();
    run(node, &format!("connection drop {id} --yes"));
    wait_until("the socket to close", || connection.wait(connection.try_consume("other")).is_err());
    fails(node, &format!("connection drop {id} --yes"), 4, "no such connection");
    assert_eq!(json(node, &format!("subscription drop {name} --yes"))["count"], 1);
}

pub fn schedules_are_listed_and_cancelled(node: &Node) {
    let schedule = |hours: u64| {
        json(node, &format!("queue send later x --property AMQ_SCHEDULED_DELAY:={}", hours * 3_600_000))["detail"].clone()
    };
    let [late, soon] = [2, 1].map(schedule);
    assert_eq!(column(&json(node, "schedule list")["messages"], "id"), json!([soon, late]));
    assert_mentions(&run(node, &format!("message find {late}")), &["for queue://later", "scheduled", "due "]);
    fails(node, "schedule cancel --yes", 2, "say which schedules");
    assert_eq!(json(node, &format!("schedule cancel {soon} --yes"))["count"], 1);
    assert_eq!(column(&json(node, "schedule list")["messages"], "id"), json!([late]));
    assert_eq!(json(node, "schedule cancel --all --yes")["count"], 1);
}

fn prepare(node: &Node, global: &'static str) {
    let xid = XaTransactionId { format: 7, global: global.into(), branch: "b".into() };
    let (connection, transaction) = (Connection::open(node.openwire), Some(TransactionId::from(xid)));
    let step = |operation| {
        TransactionInfo { transaction: transaction.clone(), operation, ..Default::default() }.into()
    };
    let producer = Some(ProducerId { connection: global.into(), session: 1, value: 1 });
    let message = codec::Message {
        id: Some(codec::MessageId { producer: producer.clone(), producer_sequence: 1, ..Default::default() }),
        producer,
        destination: Some(Destination::queue("xa")),
        transaction: transaction.clone(),
        persistent: true,
        ..Default::default()
    };
    for command in
        [step(TransactionOperation::Begin), Box::new(message).into(), step(TransactionOperation::Prepare)]
    {
        connection.wait(connection.client.request(command)).unwrap();
    }
}

pub fn a_prepared_transaction_is_ended_by_hand(node: &Node) {
    prepare(node, "1");
    prepare(node, "2");
    assert_mentions(&run(node, "tx list"), &["7:31:62", "7:32:62", "queue://xa"]);
    let ids = column(&json(node, "tx list"), "id");
    fails(node, &format!("tx commit {}", ids[0]), 2, "add --yes");
    run(node, &format!("tx commit {} --yes", ids[0]));
    run(node, &format!("tx rollback {} --yes", ids[1]));
    fails(node, &format!("tx commit {} --yes", ids[1]), 4, "no prepared transaction");
    assert_eq!(column(&json(node, "queue browse xa")["messages"], "id"), json!(["1:1:1:1"]));
}

pub fn a_slow_action_is_stopped(node: &Node) {
    send_numbered(node, "slow", 500, false);
    let running = json(node, "queue move slow --to there --rate 1 --yes --no-wait");
    assert_eq!(running["state"], "running");
    run(node, &format!("audit stop {}", running["id"]));
    let stopped = json(node, &format!("audit show {}", running["id"]));
    assert_eq!(pick(&stopped, "state count"), json!(["stopped", ready(node, "there")]));
    assert_eq!(ready(node, "slow") + ready(node, "there"), 500);
}

pub fn a_request_that_could_be_misread_is_refused(node: &Node) {
    let before = ready(node, "slow");
    let agent = ureq::config::Config::builder().proxy(None).http_status_as_error(false).build().new_agent();
    let long = format!("queues/slow/purge?reason={}", "x".repeat(1025));
    for (path, body, status) in [
        ("queues/slow/purge?selector=n%3D1", "", 400),
        ("queues/slow/purge", r#"{"dry_run": true}"#, 400),
        (&long, "", 400),
        ("messages/delete", r#"{"queue": "slow", "limit": 9, "selectr": "n = 1"}"#, 422),
        ("messages/delete", r#"{"queue": "slow", "selector": " "}"#, 400),
        ("messages/delete", r#"{"selector": "n > 0"}"#, 400),
        ("messages/move?dry_run=true", r#"{"queue": "slow", "to": "there"}"#, 400),
        ("messages/move", r#"{"queue": "slow", "to": "there", "rate": 0}"#, 422),
        ("messages/import?queue=slow", "not an export", 400),
    ] {
        let request =
            agent.post(format!("{}/api/v1/{path}", node.http_url())).content_type("application/json");
        assert_eq!(request.send(body).unwrap().status(), status, "{path} with {body}");
    }
    assert_eq!(ready(node, "slow"), before);
}

pub fn the_trail_is_searched_and_is_in_a_backup(cluster: &Cluster) {
    let (node, file) = (cluster.master(), cluster.dir().join("backup"));
    let first = json(node, "audit --search TICKET")["actions"][0].clone();
    let expected = json!([1, "anonymous", "create-queue", "queue://q", "ticket 7 & 8", "done"]);
    assert_eq!(pick(&first, "id user action target reason state"), expected);
    let page = json(node, "audit --before 4 --limit 2");
    assert_eq!((column(&page["actions"], "action"), &page["next"]), (json!(["resume", "pause"]), &json!(2)));

    run(node, "queue pause slow");
    run(node, &format!("backup {file:?} --reason nightly"));
    let trail = json(node, "audit");
    assert_eq!(pick(&trail["actions"][0], "action reason state"), json!(["backup", "nightly", "done"]));
    node.kill();
    fs::remove_dir_all(&node.data_dir).unwrap();
    assert_eq!(
        Process::run(ferrymq().arg("restore").arg(&file).arg("--data-dir").arg(&node.data_dir)).0,
        Some(0)
    );
    node.start();
    cluster.await_ready();
    assert_eq!(column(&json(node, "audit")["actions"], "target"), column(&trail["actions"], "target"));
    assert_eq!(json(node, "queue show slow")["paused"], true);
}
