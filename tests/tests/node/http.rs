//! The HTTP routes, on masters, standbys and nodes without a master.

use std::io::Write;
use std::net::TcpStream;

use ferrymq_tests::{Cluster, wait_until};
use serde_json::{Value, json};

use crate::client::send;

pub fn fields<const N: usize>(object: &Value, keys: [&str; N]) -> Value {
    keys.iter().map(|key| object[key].clone()).collect()
}

#[track_caller]
pub fn column(list: &Value, key: &str) -> Value {
    list.as_array()
        .unwrap_or_else(|| panic!("{list} is no list"))
        .iter()
        .map(|row| row[key].clone())
        .collect()
}

#[test]
fn a_standalone_node_is_its_own_master_and_a_voter() {
    let cluster = Cluster::standalone();
    let node = cluster.master();
    let status = fields(&node.status(), ["broker", "node", "role", "master", "mode", "raft", "pid"]);
    assert_eq!(status, json!(["test", "a", "master", "a", "none", null, node.pid()]));
    assert_eq!(["/healthz", "/readyz", "/readyz?voter"].map(|path| node.get(path).0), [200; 3]);
    assert_eq!(["/nothing", "/readyz?votre"].map(|path| node.get(path).0), [404, 400]);
}

#[test]
fn idle_and_slow_callers_keep_out_neither_probes_nor_requests() {
    let cluster = Cluster::standalone();
    let node = cluster.master();
    let address = node.http_url().replace("http://", "");
    let crowd = |start: &str| {
        let connect = |_| {
            let mut stream = TcpStream::connect(&address).unwrap();
            stream.write_all(start.as_bytes()).unwrap();
            stream
        };
        Vec::from_iter((0..300).map(connect))
    };
    let unfinished = |path| format!("POST {path} HTTP/1.1\r\nHost: {address}\r\nContent-Length: 9\r\n\r\n");
    for start in ["", "GET /healthz HT", &unfinished("/healthz"), &unfinished("/api/v1/queues")] {
        let _crowd = crowd(start);
        assert_eq!(
            ["/healthz", "/readyz", "/api/v1/queues"].map(|path| node.get(path).0),
            [200; 3],
            "{start}"
        );
    }

    let imports = crowd(&unfinished("/api/v1/messages/import?queue=q"));
    wait_until("the imports to reach the limit", || node.get("/api/v1/queues").0 == 503);
    assert_eq!(["/healthz", "/readyz"].map(|path| node.get(path).0), [200; 2]);
    drop(imports);
    wait_until("their places to be free", || node.get("/api/v1/queues").0 == 200);
}

#[test]
fn queues_are_listed_and_found_whatever_their_names_hold() {
    let cluster = Cluster::standalone();
    let node = cluster.master();
    send(node, "plain", 0..1);
    send(node, "a/b \"é\"?", 0..3);

    let (code, queue) = node.get("/api/v1/queues/a%2Fb%20%22%C3%A9%22%3F");
    let counts = fields(&queue, ["name", "ready", "in_flight", "consumers", "enqueued", "dequeued"]);
    assert_eq!((code, counts), (200, json!(["a/b \"é\"?", 3, 0, 0, 3, 0])));
    assert!(queue["oldest_age_ms"].is_u64());
    let (_, all) = node.get("/api/v1/queues");
    let names: Vec<_> = all.as_array().unwrap().iter().map(|queue| &queue["name"]).collect();
    assert_eq!(names, ["a/b \"é\"?", "plain"]);
    assert_eq!(node.get("/api/v1/queues/absent").0, 404);
}

#[test]
fn a_standby_is_ready_names_the_master_and_answers_for_it() {
    let cluster = Cluster::raft(3);
    let master = cluster.master();
    send(master, "q", 0..2);
    for standby in cluster.standbys() {
        let status = standby.status();
        assert_eq!(
            fields(&status, ["node", "role", "master"]),
            json!([standby.name, "standby", master.name])
        );
        assert_eq!(status["raft"]["members"].as_array().map(Vec::len), Some(3));
        assert_eq!(standby.get("/readyz?voter").0, 200);
        assert_eq!(standby.get("/api/v1/queues/q").1["ready"], 2);
        assert_eq!(standby.get("/api/v1/queues/absent").0, 404);
    }
}

#[test]
fn without_a_quorum_a_node_is_healthy_but_not_ready() {
    let cluster = Cluster::raft(3);
    let (master, standbys) = (cluster.master(), cluster.standbys());
    standbys[0].kill();
    master.kill();
    let survivor = standbys[1];
    wait_until("the master to be missed", || survivor.status()["master"].is_null());
    assert_eq!(["/healthz", "/readyz", "/api/v1/queues"].map(|path| survivor.get(path).0), [200, 503, 503]);
}

#[test]
fn the_consoles_files_are_served_and_nothing_beside_them() {
    let cluster = Cluster::standalone();
    let node = cluster.master();
    assert!(node.get("/").1.as_str().is_some_and(|page| page.contains("console/main.js")));
    let paths =
        ["/console/main.js", "/console/tsconfig.json", "/console/lib", "/console/%2E%2E/console/main.js"];
    assert_eq!(paths.map(|path| node.get(path).0), [200, 404, 404, 404]);
}
