//! Starting and stopping: a node that cannot run says why at once, and one that can stops only when told.

use std::fs;
use std::net::TcpListener;
use std::path::Path;

use ferrymq_tests::{Cluster, Process, Signal, ferrymq};

use crate::assert_mentions;

/// Runs a command that must end by itself with this code, and returns its last line of standard error.
#[track_caller]
fn refusal(command: &str, config: &Path, code: i32) -> String {
    let (status, process) = Process::run(ferrymq().args([command, "--config"]).arg(config));
    assert_eq!(status, Some(code));
    process.stderr().lines().last().unwrap_or_default().to_owned()
}

#[test]
fn check_accepts_a_good_file_and_touches_nothing() {
    let cluster = Cluster::builder().raft(3).prepare();
    let node = &cluster.nodes()[1];
    let (status, process) = Process::run(ferrymq().args(["check", "--config"]).arg(&node.config));
    assert_eq!(status, Some(0));
    assert_mentions(&process.stdout(), &["is valid", "node \"b\""]);
    assert!(!node.data_dir.exists());
}

#[test]
fn a_bad_file_exits_2_with_line_key_and_remedy() {
    let dir = tempfile::tempdir().unwrap();
    let file = dir.path().join("node.toml");
    for command in ["check", "serve"] {
        fs::write(&file, "name = 'x'\n\n[[policy]]\nqueue = '>'\nmax_bytes = 1000\n").unwrap();
        assert_mentions(&refusal(command, &file, 2), &["node.toml, line 5: policy.max_bytes", "\"512MiB\""]);
        fs::write(&file, b"name = 'caf\xe9'").unwrap();
        assert_mentions(&refusal(command, &file, 2), &["node.toml", "saved as UTF-8"]);
        assert_mentions(
            &refusal(command, &dir.path().join("absent.toml"), 2),
            &["cannot read", "absent.toml"],
        );
    }
}

#[test]
fn a_taken_port_is_named_with_its_key() {
    let cluster = Cluster::builder().prepare();
    let node = &cluster.nodes()[0];
    for (address, key) in [(node.openwire, "listen.openwire"), (node.http, "listen.http")] {
        let _taken = TcpListener::bind(address).unwrap();
        assert_mentions(&refusal("serve", &node.config, 1), &[&address.to_string(), "choose another", key]);
    }
}

#[test]
fn a_second_process_is_kept_out_of_the_data_directory() {
    let cluster = Cluster::standalone();
    let file = cluster.dir().join("second.toml");
    fs::write(
        &file,
        "name = 'test'\ndata_dir = 'a'\n\
         listen = { openwire = false, amqp = false, grpc = false, stomp = false, mqtt = false, http = false }",
    )
    .unwrap();
    let data_dir = cluster.master().data_dir.to_string_lossy();
    assert_mentions(&refusal("serve", &file, 1), &[&data_dir, "in use by another process"]);
    cluster.await_ready();
}

#[test]
fn a_data_directory_that_cannot_be_made_is_named() {
    for cluster in [Cluster::builder().prepare(), Cluster::builder().raft(3).prepare()] {
        let node = &cluster.nodes()[0];
        fs::write(&node.data_dir, "a file in its place, which stops root too").unwrap();
        assert_mentions(
            &refusal("serve", &node.config, 1),
            &[&node.data_dir.to_string_lossy(), "permissions"],
        );
    }
}

#[test]
fn the_data_of_another_broker_is_refused() {
    let cluster = Cluster::standalone();
    let node = cluster.master();
    node.terminate();
    fs::write(&node.config, fs::read_to_string(&node.config).unwrap().replace("\"test\"", "\"other\""))
        .unwrap();
    assert_mentions(&refusal("serve", &node.config, 1), &["\"test\"", "\"other\"", "data_dir"]);
}

#[test]
fn sighup_is_survived_and_sigint_stops_in_order() {
    let cluster = Cluster::standalone();
    let node = cluster.master();
    node.signal(Signal::HUP);
    assert_mentions(&node.await_log("SIGHUP"), &["reloaded"]);
    assert_eq!(node.get("/readyz").0, 200);
    node.signal(Signal::INT);
    assert_eq!(node.wait().code(), Some(0));
}

#[test]
fn a_node_that_waits_for_its_peers_can_be_stopped() {
    let cluster = Cluster::builder().raft(3).prepare();
    let node = &cluster.nodes()[0];
    node.start();
    node.await_log("no data yet");
    node.terminate();
}

#[test]
fn sigterm_hands_mastership_over_before_the_node_exits() {
    let cluster = Cluster::raft(3);
    let old = cluster.master();
    old.terminate();
    let new = cluster.master();
    assert_mentions(&old.log(), &[&format!("handing mastership over to node {:?}", new.name)]);
}
