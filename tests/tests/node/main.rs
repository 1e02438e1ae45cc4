//! Real `ferrymq` processes, as operators and clients meet them.

mod admin;
mod client;
mod commands;
mod connections;
mod dev_cluster;
mod durability;
mod http;
mod init;
mod jolokia;
mod ledger;
mod logins;
mod members;
mod metrics;
mod migrate_config;
mod pods;
mod recovery;
mod reloading;
mod roles;
mod startup;
mod systemd;
mod tls;
mod traffic;
mod transit;
mod views;

use ferrymq_tests::Node;

#[track_caller]
fn assert_mentions(text: &str, parts: &[&str]) {
    for part in parts {
        assert!(text.contains(part), "{part:?} is not in:\n{text}");
    }
}

/// What the command prints.
#[track_caller]
fn succeeds(node: &Node, arguments: &[&str]) -> String {
    let (code, process) = node.command(arguments);
    assert_eq!(code, Some(0), "{arguments:?}");
    process.stdout()
}

/// Why the command was refused.
#[track_caller]
fn refused(node: &Node, arguments: &[&str]) -> String {
    let (code, process) = node.command(arguments);
    assert_eq!(code, Some(1), "{arguments:?}");
    process.stderr()
}
