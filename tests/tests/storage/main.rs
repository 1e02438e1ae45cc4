//! What an operator does to a store over the years: backups, damage, full and slow disks, and deep backlogs.

mod backup;
mod bulk;
#[allow(dead_code, reason = "the node's tests use the rest")]
#[path = "../node/client.rs"]
mod client;
mod damage;
mod disks;
mod fence;
mod scale;
mod sizes;

use std::collections::BTreeMap;
use std::ffi::OsStr;
use std::fs;
use std::path::{Path, PathBuf};

use ferrymq_tests::{Builder, Cluster, Process, ferrymq};
use serde_json::Value;

/// These tests load a debug build through clients that do not fail over, so a slow answer must cause no election.
fn raft() -> Builder {
    Cluster::builder().raft(3).ha("election_timeout = '3s'")
}

/// Runs a command that must exit with `code`, and returns all that it printed.
#[track_caller]
fn run(code: i32, arguments: &[&dyn AsRef<OsStr>]) -> String {
    let (found, process) = Process::run(ferrymq().args(arguments));
    assert_eq!(found, Some(code));
    process.stdout() + &process.stderr()
}

#[track_caller]
fn run_json(code: i32, arguments: &[&dyn AsRef<OsStr>]) -> Value {
    let (found, process) = Process::run(ferrymq().args(arguments).arg("--json"));
    assert_eq!(found, Some(code));
    serde_json::from_str(&process.stdout()).expect("JSON")
}

#[track_caller]
fn assert_says(text: &str, parts: &[&str]) {
    assert!(parts.iter().all(|part| text.contains(part)), "{parts:?} in {text}");
}

/// The messages that a manifest or a report counts in a queue.
fn count(report: &Value, queue: &str) -> Option<u64> {
    report["queues"].as_array()?.iter().find(|found| found["name"] == queue)?["messages"].as_u64()
}

/// The files of a directory with their content.
fn image(dir: &Path) -> BTreeMap<PathBuf, Vec<u8>> {
    let files = fs::read_dir(dir).unwrap().map(|item| item.unwrap().path()).filter(|path| path.is_file());
    files.map(|path| (path.clone(), fs::read(path).unwrap())).collect()
}
