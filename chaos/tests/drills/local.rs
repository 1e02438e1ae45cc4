//! Drills on nodes that the tool starts.

use std::fs::{self, Permissions};
use std::os::unix::fs::PermissionsExt;

use ferrymq_tests::{Signal, ferrymq, wait_until};
use tempfile::TempDir;

use crate::{Chaos, assert_mentions};

fn drill(words: &str) -> Chaos {
    Chaos::start(&format!("run {words} --rate 100 --ferrymq"), |it| it.arg(ferrymq().get_program()))
}

/// One injection of each.
#[track_caller]
fn passes(words: &str) -> String {
    drill(&format!("{words} --seed 0 --duration 0s")).exits(0)
}

#[test]
fn a_run_reports_as_a_table_as_json_and_as_a_page() {
    let mut chaos = drill("kill-master --seed 7 --duration 0s");
    assert_mentions(
        &chaos.exits(0),
        &["killed the master", "became master", "VERDICT", "1 passed, 0 failed"],
    );
    let run = &chaos.report()["runs"][0];
    assert_eq!(
        (&run["drill"], &run["seed"], &run["verdict"]),
        (&"kill-master".into(), &7.into(), &"pass".into())
    );
    assert!(run["masters"].as_array().unwrap().len() >= 2 && run["faults"][0]["pause_us"].as_u64() > Some(0));
    for check in run["checks"].as_array().unwrap().iter().filter(|check| check["check"] != "repeats-flagged")
    {
        assert!(check["cases"].as_u64() > Some(0), "{check}");
    }
    let page = chaos.file("report.html");
    assert_mentions(&page, &["kill-master, seed 7", "<svg", "is master, epoch"]);
    assert!(!page.contains("http") && !page.contains("<script"));
}

#[test]
fn a_master_is_cut_off_by_proxies() {
    assert_mentions(&passes("partition-master partition-one-way"), &["became master", "held bytes back"]);
}

#[test]
fn a_damaged_node_is_refilled() {
    assert_mentions(&passes("corrupt-node"), &["under a new id"]);
}

#[test]
fn a_master_on_a_share_is_fenced() {
    assert_mentions(&passes("shared-file-takeover"), &["replaced the lock file"]);
}

#[test]
fn a_bridge_is_cut() {
    assert_mentions(&passes("bridge-cut"), &["held bytes back"]);
}

#[test]
#[ignore = "needs root and nftables; run tests/run"]
fn packets_are_dropped_between_namespaces() {
    assert_mentions(&passes("partition-one-way --netns"), &["nftables dropped"]);
}

#[test]
#[ignore = "needs FUSE; run tests/run"]
fn disks_fill_up_and_lose_power() {
    assert_mentions(&passes("disk-full power-loss"), &["reached its disk limit", "sectors were discarded"]);
}

#[test]
#[ignore = "needs FUSE and strace; run tests/run"]
fn a_broker_that_does_not_sync_fails_the_power_loss() {
    let dir = TempDir::new().unwrap();
    let liar = dir.path().join("ferrymq");
    let strace = "strace -Df --seccomp-bpf -o /dev/null -e fdatasync -e inject=fdatasync:retval=0";
    fs::write(&liar, format!("#!/bin/sh\nexec {strace} \"$REAL\" \"$@\"\n")).unwrap();
    fs::set_permissions(&liar, Permissions::from_mode(0o755)).unwrap();
    let words = "run power-loss --seed 0 --duration 0s --rate 100 --ferrymq";
    let mut chaos = Chaos::start(words, |it| it.arg(&liar).env("REAL", ferrymq().get_program()));
    assert_mentions(&chaos.exits(1), &["FAIL"]);
    assert_eq!(chaos.report()["runs"][0]["faults"][0]["fault"], "power-loss", "it failed before the cut");
}

#[test]
fn a_pause_over_the_limit_fails_the_run_and_keeps_its_evidence() {
    let mut chaos = drill("kill-all --seed 0 --duration 0s --max-pause 1ms --json");
    assert_mentions(&chaos.exits(1), &["\"verdict\":\"fail\"", "no confirm for"]);
    assert_mentions(&chaos.file("kill-all-0/history.jsonl"), &["\"event\":\"delivered\""]);
    assert_mentions(&chaos.file("kill-all-0/a.log"), &["is master"]);
}

#[test]
fn ctrl_c_ends_every_node_even_a_frozen_one() {
    let mut chaos = drill("freeze-master --duration 1h --runs 2");
    let children = format!("/proc/{0}/task/{0}/children", chaos.process.pid());
    let states = |pids: &str| {
        String::from_iter(
            pids.split_whitespace().flat_map(|pid| fs::read_to_string(format!("/proc/{pid}/status"))),
        )
    };
    let mut nodes = String::new();
    wait_until("a frozen node", || {
        nodes = fs::read_to_string(&children).unwrap();
        states(&nodes).contains("(stopped)")
    });
    chaos.process.signal(Signal::INT);
    assert_mentions(&chaos.exits(130), &["interrupted", "0 passed, 0 failed, 1 not run"]);
    assert_eq!(states(&nodes), "");
}
