//! TLS with the project's own clients. `wire/tls.rs` has those of Java and Python.

mod certs;
mod listeners;
mod peers;
mod rotation;

use ferrymq_tests::{Node, Process, ferrymq};

/// Lets the harness see the nodes.
const PLAIN_HTTP: &str = "allow_plain = ['http']";
/// A busy machine then deposes no master, and drops no client.
const PATIENT: &str = "election_timeout = '5s'\nkeep_alive = '30s'\nhold_timeout = '30s'";

fn urls(node: &Node) -> [String; 2] {
    [format!("ssl://{}", node.openwire), format!("grpcs://{}", node.grpc)]
}

/// Sends one message to the queue `orders`, and returns the exit code and what went wrong.
fn produce(url: &str, flags: &[String]) -> (Option<i32>, String) {
    let arguments = ["producer", "--destination", "orders", "--messageCount", "1", "--brokerUrl", url];
    let (code, process) = Process::run(ferrymq().args(arguments).args(flags));
    (code, process.stderr())
}

#[track_caller]
fn assert_sends(url: &str, flags: &[String]) {
    let (code, error) = produce(url, flags);
    assert_eq!(code, Some(0), "{url} {flags:?}: {error}");
}

#[track_caller]
fn assert_fails(url: &str, flags: &[String], words: &str) {
    let (code, error) = produce(url, flags);
    assert!(code != Some(0) && error.contains(words), "{url} {flags:?}: {code:?} {error}");
}
