//! The commands that look at a broker, and who may call the routes behind them.

use std::io::{Read, Write};
use std::net::TcpStream;

use ferrymq_tests::{Cluster, Node, Process, ferrymq};
use serde_json::Value;

use crate::client::send;
use crate::{assert_mentions, refused, succeeds};

#[test]
fn queue_names_reach_the_terminal_as_text_and_scripts_unchanged() {
    const NAME: &str = "red\x1b[31m\u{9b}\u{202e}";
    let cluster = Cluster::standalone();
    let node = cluster.master();
    send(node, NAME, 0..3);

    let (table, json) = (succeeds(node, &["queue", "list"]), succeeds(node, &["queue", "list", "--json"]));
    assert!(table.is_ascii() && json.is_ascii() && !(table.clone() + &json).contains('\x1b'));
    let row = Vec::from_iter(table.lines().nth(1).unwrap().split_whitespace());
    assert_eq!(row[..3], [r"red\u{1b}[31m\u{9b}\u{202e}", "3", "0"]);
    assert_eq!(serde_json::from_str::<Value>(&json).unwrap()[0]["name"], NAME);
}

#[test]
fn the_exit_status_tells_a_mistake_from_a_refusal_from_an_outage() {
    let cluster = Cluster::standalone();
    let node = cluster.master();
    assert_mentions(&succeeds(node, &["status"]), &["broker       test", "role         master"]);
    assert_mentions(&refused(node, &["cluster", "members"]), &["ha.mode = \"raft\""]);

    let (code, process) = Process::run(ferrymq().args(["status", "--url", &node.url()]));
    assert_eq!(code, Some(2));
    assert_mentions(&process.stderr(), &["http://HOST:PORT"]);

    node.kill();
    let (code, process) = node.command(&["queue", "list"]);
    assert_eq!(code, Some(3));
    assert_mentions(&process.stderr(), &[&node.http_url(), "is the node running"]);
}

/// The status code of the answer to a request with these header lines.
fn ask(node: &Node, request: &str, headers: &str, body: &str) -> u16 {
    let mut stream = TcpStream::connect(node.http).unwrap();
    let framing = format!("content-type: application/json\r\ncontent-length: {}", body.len());
    stream
        .write_all(format!("{request} HTTP/1.1\r\n{headers}\r\n{framing}\r\n\r\n{body}").as_bytes())
        .unwrap();
    let mut start = [0; 12];
    stream.read_exact(&mut start).unwrap();
    String::from_utf8_lossy(&start[9..]).parse().unwrap()
}

#[test]
fn web_pages_can_neither_change_anything_nor_take_a_backup() {
    let cluster = Cluster::raft(2);
    let body = format!(r#"{{"node": {:?}}}"#, cluster.master().name);
    for node in cluster.nodes() {
        for headers in ["host: localhost\r\norigin: http://page.example", "host: page.example:8161"] {
            assert_eq!(ask(node, "PUT /api/v1/cluster/master", headers, &body), 403);
            assert_eq!(ask(node, "GET /api/v1/backup", headers, ""), 403);
            assert_eq!(ask(node, "GET /healthz", headers, ""), 200);
        }
        assert_eq!(ask(node, "PUT /api/v1/cluster/master", "host: localhost", &body), 200);
        assert_eq!(ask(node, "POST /api/v1/cluster/recovery", "host: localhost", "{}"), 400);
    }
}

#[test]
fn the_exit_status_holds_when_standard_error_cannot_be_written() {
    let full = std::fs::File::create("/dev/full").unwrap();
    let status = ferrymq().args(["check", "--config", "missing.toml"]).stderr(full).status().unwrap();
    assert_eq!(status.code(), Some(2));
}
