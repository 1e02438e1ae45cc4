//! `ferrymq dev-cluster`, followed as a user follows its output.

use std::net::{SocketAddr, TcpListener};
use std::path::Path;
use std::process::Command;

use ferrymq_tests::{PATIENCE, Process, Signal, ferrymq, http_get, wait_for, wait_until};
use rustix::process::{Pid, kill_process, test_kill_process};

use crate::assert_mentions;
use crate::client::{Connection, KIB};

struct Shown {
    name: String,
    pid: Pid,
    openwire: SocketAddr,
    status_url: String,
}

fn command(dir: &Path) -> Command {
    let mut command = ferrymq();
    command.args(["dev-cluster", "--dir"]).arg(dir);
    command
}

/// Waits for the `count`th line that holds this text.
fn await_line(process: &mut Process, text: &str, count: usize) -> String {
    wait_for(text, || {
        assert_eq!(process.exit_status(), None);
        process.stdout().lines().filter(|line| line.contains(text)).nth(count - 1).map(str::to_owned)
    })
}

/// Returns the nodes as printed, the master first.
fn start(dir: &Path) -> (Process, Vec<Shown>) {
    let mut process = Process::spawn(&mut command(dir));
    let master = await_line(&mut process, " is master.", 1);
    let url = await_line(&mut process, "failover:(", 1);
    let addresses = url.trim_end_matches(')').split("tcp://").skip(1);
    let output = process.stdout();
    let show = |(line, address): (&str, &str)| {
        let words: Vec<_> = line.split_whitespace().collect();
        Shown {
            name: words[1].to_owned(),
            pid: Pid::from_raw(words[3].parse().unwrap()).unwrap(),
            openwire: address.trim_end_matches(',').parse().unwrap(),
            status_url: format!("{}api/v1/status", words[4]),
        }
    };
    let mut nodes: Vec<_> =
        output.lines().filter(|line| line.starts_with("  node")).zip(addresses).map(show).collect();
    nodes.sort_by_key(|node| master != format!("Node {} is master.", node.name));
    (process, nodes)
}

fn stop(mut process: Process, signal: Signal, nodes: &[Shown]) {
    process.signal(signal);
    assert_eq!(process.wait(PATIENCE).code(), Some(0));
    assert!(nodes.iter().all(|node| test_kill_process(node.pid).is_err()), "a node was left running");
}

/// One story, since two clusters that start at once could choose the same ports.
#[test]
fn dev_cluster_outlives_a_node_resumes_its_messages_and_leaves_no_orphan() {
    let parent = tempfile::tempdir().unwrap();
    let dir = parent.path().join("it's a folder");
    let (mut first, nodes) = start(&dir);
    assert_eq!(nodes.len(), 3);
    Connection::open(nodes[0].openwire).send("q", 0..5, KIB);

    kill_process(nodes[0].pid, Signal::KILL).unwrap();
    await_line(&mut first, &format!("Node {} has ended", nodes[0].name), 1);
    await_line(&mut first, " is master.", 2);
    Connection::open(nodes[1].openwire).send("q", 5..10, KIB);
    let again = await_line(&mut first, "serve --config", 1);
    let mut restarted = Process::spawn(Command::new("sh").args(["-c", &format!("exec {again}")]));
    wait_until("the node to be back", || {
        http_get(&nodes[0].status_url).is_some_and(|(_, s)| s["master"].is_string())
    });
    restarted.signal(Signal::TERM);
    restarted.wait(PATIENCE);
    stop(first, Signal::INT, &nodes);

    let (status, refused) = Process::run(command(&dir).args(["--nodes", "5"]));
    assert_eq!(status, Some(1));
    assert_mentions(&refused.stderr(), &["3 nodes, not 5"]);
    let taken = TcpListener::bind(nodes[2].openwire).unwrap();
    let (status, refused) = Process::run(&mut command(&dir));
    assert_eq!(status, Some(1));
    assert_mentions(&refused.stderr(), &[&format!("cannot listen on {}", nodes[2].openwire)]);
    drop(taken);

    let (second, nodes) = start(&dir);
    assert_eq!(Connection::open(nodes[2].openwire).receive("q", 10), Vec::from_iter(0..10));
    let (mut beside, others) = start(&parent.path().join("beside"));
    assert!(others.iter().all(|other| nodes.iter().all(|node| node.openwire != other.openwire)));
    kill_process(nodes[1].pid, Signal::STOP).unwrap();
    stop(second, Signal::TERM, &nodes);

    beside.signal(Signal::KILL);
    wait_until("its nodes to stop", || others.iter().all(|node| http_get(&node.status_url).is_none()));
}
