//! Cases that look at messages and move them about. Each has queues of its own.

use std::fs;
use std::io::{BufRead, BufReader, Write};
use std::net::TcpStream;
use std::path::Path;

use ferrymq_core::Destination;
use ferrymq_core::message::{Content, Head, Message, Properties, Value};
use ferrymq_tests::{Node, PATIENCE, wait_until};
use serde_json::json;

use super::{column, fails, json, pick, ready, run, send_numbered};
use crate::assert_mentions;
use crate::client::{Connection, MIB};

fn numbers(page: &serde_json::Value) -> serde_json::Value {
    column(&column(&page["messages"], "properties"), "n")
}

pub fn browsing_pages_through_a_queue(node: &Node) {
    send_numbered(node, "deep", 1100, false);
    let first = json(node, "queue browse deep --limit 1098");
    assert_eq!(numbers(&first), json!(Vec::from_iter(0..1098)));
    let rest = json(node, &format!("queue browse deep --limit 2 --after {}", first["next"]));
    assert_eq!((numbers(&rest), &rest["next"]), (json!([1098, 1099]), &json!(null)));
    assert_eq!(numbers(&json(node, "queue browse deep --selector 'n % 500 = 99'")), json!([99, 599, 1099]));
    assert_eq!(ready(node, "deep"), 1100);

    fails(node, "queue browse deep --selector 'n >'", 2, "invalid selector at character");
    fails(node, "queue browse deep --after 12", 2, "is not a message's key");
    fails(node, "queue browse absent", 4, "there is no queue \"absent\"");
}

pub fn a_search_says_who_has_a_message(node: &Node) {
    let id = json(node, "queue send held x --property order-id:=77")["detail"].clone();
    let found = json(node, &format!("message find {id}"));
    assert_eq!(pick(&found["messages"][0], "queue state holder"), json!(["held", "ready", null]));

    let connection = Connection::open(node.openwire);
    let mut consumer = connection.consume("held");
    let received = connection.next(&mut consumer).unwrap();
    assert_eq!(id, received.message.head.id.to_string());
    let found = json(node, "message find --property order-id=77")["messages"][0].clone();
    assert_eq!((&found["id"], &found["state"]), (&id, &json!("in_flight")));
    let holder = found["holder"]["connection"].as_str().unwrap();
    assert_eq!(node.get(&format!("/api/v1/connections/{holder}")).1["unacked"], 1);
    assert_mentions(&run(node, &format!("message find {id}")), &["queue://held", "in_flight", holder]);

    connection.wait(consumer.ack(&received, None)).unwrap();
    connection.wait(consumer.close()).unwrap();
    fails(node, &format!("message find {id}"), 4, "it may have been consumed");
    fails(node, &format!("message show {}", found["key"]), 4, "no message has the key");
}

pub fn what_is_sent_by_hand_is_shown_as_text(node: &Node, dir: &Path) {
    run(node, "queue send 'a/b?' 'red\x1b[31m\nsecond line' --priority 7 --property 'k\x1b=v' --ttl 1h");
    let file = dir.join("large");
    fs::write(&file, "x".repeat(2 * MIB)).unwrap();
    run(node, &format!("message send 'a/b?' --file {file:?} --non-persistent"));

    let page = json(node, "queue browse 'a/b?'")["messages"].clone();
    assert_eq!(pick(&page[0], "priority persistent properties"), json!([7, true, { "k\x1b": "v" }]));
    assert_eq!(page[0]["expires_ms"], page[0]["timestamp_ms"].as_u64().unwrap() + 3_600_000);
    assert_eq!(pick(&page[1]["body"], "kind content truncated"), json!(["bytes", "x".repeat(256), true]));
    let shown = run(node, &format!("message show {}", page[0]["key"])) + &run(node, "queue browse 'a/b?'");
    assert!(!shown.contains('\x1b') && shown.contains("red\\u{1b}[31m\nsecond line"), "{shown}");
    assert_eq!(run(node, &format!("message show {} --body", page[1]["key"])).len(), 2 * MIB);
    fails(node, "queue send 'a.*' x", 2, "wildcards are for consumers");
}

pub fn sweeps_ask_count_and_stop_at_a_full_queue(node: &Node) {
    send_numbered(node, "from", 10, false);
    for line in
        ["queue purge from", "queue delete from", "queue move from --to to", "queue remove from --limit 1"]
    {
        fails(node, line, 2, "add --yes");
    }
    fails(node, "queue remove from --yes", 2, "say which messages");
    fails(node, "queue remove from --selector '' --yes", 2, "it is empty");
    fails(node, "queue move from --to from --yes", 2, "in that queue already");
    assert_mentions(&run(node, "queue move from --to to --selector 'n < 4' --dry-run"), &["Move 4 messages"]);
    assert_eq!((ready(node, "from"), node.get("/api/v1/queues/to").0), (10, 404));

    assert_eq!(json(node, "queue move from --to to --selector 'n < 4' --limit 3 --yes")["count"], 3);
    fails(node, "queue move from --to small --yes", 1, "failed after 2 messages");
    let key = json(node, "queue browse from --property n=7")["messages"][0]["key"].clone();
    fails(node, &format!("queue remove to --key {key} --yes"), 2, "somewhere else");
    assert_eq!(json(node, &format!("queue remove from --key {key} --yes"))["count"], 1);
    assert_eq!(numbers(&json(node, "queue browse from")), json!([5, 6, 8, 9]));
    assert_eq!(Connection::open(node.openwire).receive("to", 3), [0, 1, 2]);
    assert_mentions(&run(node, "queue purge deep --yes"), &["purge queue://deep: 1100 messages"]);
}

pub fn dead_letters_are_grouped_and_replayed(node: &Node) {
    send_numbered(node, "one", 5, true);
    send_numbered(node, "two", 3, true);
    wait_until("the dead letters", || ready(node, "ActiveMQ.DLQ") == 8);
    let groups = json(node, "dlq list")["groups"].clone();
    const CAUSE: &str = "Message Expired. Expiration:#";
    assert_eq!(
        pick(&groups[0], "queue origin cause count"),
        json!(["ActiveMQ.DLQ", "queue://one", CAUSE, 5])
    );
    assert_eq!(column(&groups, "count"), json!([5, 3]));
    assert_eq!(
        column(&json(node, "dlq browse --origin two")["messages"], "state"),
        json!(["dead", "dead", "dead"])
    );

    let replay = format!("dlq replay --origin queue://one --cause '{CAUSE}' --selector 'n > 0'");
    assert_eq!(json(node, &format!("{replay} --dry-run"))["count"], 4);
    let done = json(node, &format!("{replay} --rate 10 --yes"));
    let took = done["ended_ms"].as_u64().unwrap() - done["time_ms"].as_u64().unwrap();
    assert!(done["count"] == 4 && took >= 290, "{done}");
    assert_eq!(Connection::open(node.openwire).receive("one", 4), [1, 2, 3, 4]);
    assert_eq!(json(node, "dlq remove --origin two --yes")["count"], 3);
    assert_eq!((ready(node, "two"), ready(node, "ActiveMQ.DLQ")), (0, 1));
}

pub fn an_import_gives_back_what_each_protocol_sent(node: &Node, dir: &Path) {
    let connection = Connection::open(node.openwire);
    let typed =
        Properties(vec![("short".into(), Value::Short(1)), ("nan".into(), Value::Double(f64::INFINITY))]);
    let head = Head {
        destination: Destination::queue("mixed"),
        persistent: true,
        reply_to: Some(Destination::topic("r")),
        properties: typed.clone(),
        ..Head::default()
    };
    for content in [Content::Map(typed), Content::Object(vec![0xac; MIB].into())] {
        let confirm =
            connection.wait(connection.client.send(Message::with_content(head.clone(), content), None));
        connection.wait(confirm.unwrap()).unwrap();
    }
    let mut stomp = TcpStream::connect(node.stomp).unwrap();
    stomp.set_read_timeout(Some(PATIENCE)).unwrap();
    let frames =
        "CONNECT\naccept-version:1.2\n\n\0SEND\ndestination:mixed\nreceipt:1\nx:y\n\nnot persistent\0";
    stomp.write_all(frames.as_bytes()).unwrap();
    assert_eq!(BufReader::new(&stomp).split(0).take(2).flatten().count(), 2);

    let [file, again, cut] = ["export", "again", "cut"].map(|name| dir.join(name));
    assert_eq!(json(node, &format!("queue export mixed {file:?}"))["count"], 3);
    fails(node, &format!("queue export mixed {file:?}"), 2, "replaces nothing");
    let text = fs::read_to_string(&file).unwrap();
    fs::write(&cut, &text[..text.len() - 30]).unwrap();
    fails(node, &format!("queue import mixed {cut:?}"), 2, "cut short");
    fails(node, &format!("queue import small {file:?}"), 1, "--resume");

    let drain = || {
        let mut consumer = connection.consume("mixed");
        let received = [(); 3].map(|()| connection.next(&mut consumer).unwrap());
        received.iter().for_each(|one| connection.wait(consumer.ack(one, None)).unwrap());
        connection.wait(consumer.close()).unwrap();
        received.map(|one| (one.message, one.redeliveries))
    };
    let originals = drain();
    let import = format!("queue import mixed {file:?} --resume k");
    assert_eq!([(); 2].map(|()| pick(&json(node, &import), "count skipped")), [json!([3, 0]), json!([0, 3])]);
    run(node, &format!("queue export mixed {again:?}"));
    assert!(fs::read_to_string(&again).unwrap() == text, "the second export differs");
    assert!(drain() == originals, "the imported messages differ");
}
