//! Master and standby around a shared store, with real processes: on a share, and on a real PostgreSQL.

mod both;
#[allow(dead_code, reason = "the node's tests use the rest")]
#[path = "../node/client.rs"]
mod client;
mod database;
mod file;
#[allow(dead_code, reason = "the JMS tests use the rest")]
#[path = "../jms/kit.rs"]
mod kit;

use std::fs;
use std::net::TcpStream;

use ferrymq_tests::postgres::Postgres;
use ferrymq_tests::{Builder, Cluster, Node, wait_until};

/// No test lasts as long, so only a freed lock or a fence changes the master.
const LONG_LEASE: &str = "lease = '10min'";

#[derive(Clone, Copy)]
enum Store<'a> {
    File,
    Database(&'a Postgres),
}

impl Store<'_> {
    /// Two nodes, with further keys for `[ha]`.
    fn pair(self, keys: &str) -> Builder {
        let nodes = Cluster::builder().nodes(2);
        match self {
            Self::File => nodes.data_dir("share").ha(&format!("mode = 'shared-file'\n{keys}")),
            Self::Database(server) => {
                nodes.ha(&format!("mode = 'postgres'\nurl = '{}'\n{keys}", server.url()))
            }
        }
    }
}

/// The master, once it takes clients, and the standby.
#[track_caller]
fn roles(cluster: &Cluster) -> (&Node, &Node) {
    cluster.await_ready();
    (cluster.master(), cluster.standbys()[0])
}

#[track_caller]
fn await_takeover(cluster: &Cluster, by: &Node) {
    cluster.await_ready();
    assert_eq!(cluster.master().name, by.name);
}

/// Waits until the node says that it is a standby, and turns clients away.
#[track_caller]
fn await_standby(node: &Node) {
    wait_until("a standby with a closed port", || {
        node.status()["role"] == "standby" && TcpStream::connect(node.openwire).is_err()
    });
    assert_eq!(node.get("/readyz").0, 503);
}

/// Starts a node that must refuse to run, and returns what it says.
#[track_caller]
fn refusal(node: &Node) -> String {
    node.spawn();
    assert_eq!(node.wait().code(), Some(1));
    node.log()
}

fn reconfigure(node: &Node, from: &str, to: &str) {
    let text = fs::read_to_string(&node.config).unwrap();
    assert!(text.contains(from), "{from:?} is not in:\n{text}");
    fs::write(&node.config, text.replace(from, to)).unwrap();
}

#[track_caller]
fn assert_mentions(text: &str, parts: &[&str]) {
    for part in parts {
        assert!(text.contains(part), "{part:?} is not in:\n{text}");
    }
}
