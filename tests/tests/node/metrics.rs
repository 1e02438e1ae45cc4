//! `/metrics`, and the alert rules and the dashboard that read it.

use std::collections::{BTreeMap, BTreeSet};
use std::fs::{self, File};
use std::path::PathBuf;
use std::process::Command;

use ferrymq_tests::java::tests_dir;
use ferrymq_tests::{Cluster, Node, Process, wait_for};
use serde_json::Value;

use crate::client::{Connection, KIB};

fn deployed(file: &str) -> PathBuf {
    tests_dir().join("../deploy/monitoring").join(file)
}

fn page(node: &Node) -> String {
    node.get("/metrics").1.as_str().expect("text").to_owned()
}

/// Each series by its name and labels, less the prefix and the broker's label.
pub fn scrape(node: &Node) -> BTreeMap<String, f64> {
    let mut series = BTreeMap::new();
    for line in page(node).lines().filter(|line| !line.starts_with('#')) {
        let (name, value) = line.strip_prefix("ferrymq_").unwrap().rsplit_once(' ').unwrap();
        let name = name.replace("{broker=\"test\"}", "").replace("broker=\"test\",", "");
        assert!(series.insert(name, value.parse().unwrap()).is_none(), "{line} is there twice");
    }
    series
}

#[test]
fn each_node_reports_itself_and_only_the_master_the_broker() {
    let limit = "[limits]\nmetric_destinations = 2";
    let cluster = Cluster::builder().raft(3).ha("election_timeout = '5s'").config(limit).start();
    let (master, standby) = (cluster.master(), cluster.standbys()[0]);
    let client = Connection::open(standby.openwire);
    for (queue, count) in [("small", 1), ("a \"b\"\\\n", 3), ("large", 5), ("tiny", 1)] {
        client.send(queue, 0..count, KIB);
    }
    client.receive("large", 1);

    let series = scrape(master);
    for (name, value) in [
        ("master", 1.0),
        ("queues", 4.0),
        ("ready_messages", 9.0),
        ("enqueued_total", 10.0),
        ("dequeued_total", 1.0),
        ("connections{protocol=\"openwire\"}", 1.0),
        ("queue_ready_messages{queue=\"large\"}", 4.0),
        (r#"queue_enqueued_total{queue="a \"b\"\\\n"}"#, 3.0),
        ("queue_obstacle{queue=\"large\",reason=\"no_consumers\"}", 1.0),
        ("unlisted_destinations", 2.0),
        ("disk_full", 0.0),
    ] {
        assert_eq!(series.get(name), Some(&value), "{name}");
    }
    let named = |start: &str| series.keys().filter(|name| name.starts_with(start)).count();
    assert_eq!((named("queue_ready_messages{"), named("raft_member_lag_entries{")), (2, 3));
    for name in ["commit_seconds_count", "fsync_seconds_sum", "disk_used_bytes", "raft_elections_total"] {
        assert!(series[name] > 0.0, "{name}");
    }

    let series =
        wait_for("a sync", || Some(scrape(standby)).filter(|series| series["fsync_seconds_count"] > 0.0));
    assert_eq!(["master", "master_known", "node_connections"].map(|name| series[name]), [0.0, 1.0, 1.0]);
    assert!(!series.keys().any(|name| name.starts_with("queue") || name == "enqueued_total"));

    let exported = exported(&page(master));
    for file in
        [deployed("alerts.yml"), deployed("dashboard.json"), tests_dir().join("../docs/monitoring.md")]
    {
        let text = fs::read_to_string(&file).unwrap();
        let words = text.split(|c: char| !c.is_ascii_alphanumeric() && c != '_');
        let named =
            BTreeSet::from_iter(words.filter(|word| word.starts_with("ferrymq_") && !word.ends_with('_')));
        assert!(!named.is_empty(), "{file:?}");
        assert_eq!(
            Vec::from_iter(named.iter().filter(|name| !exported.contains(**name))),
            [&""; 0],
            "{file:?}"
        );
    }
}

/// The names of the series that the page declares, whether or not it has any now.
fn exported(page: &str) -> BTreeSet<String> {
    let families = page.lines().filter_map(|line| line.strip_prefix("# TYPE ")?.split_once(' '));
    let names = families.flat_map(|(name, kind)| {
        let endings = match kind {
            "counter" => &["_total"][..],
            "histogram" => &["", "_bucket", "_sum", "_count"],
            _ => &[""],
        };
        endings.iter().map(move |ending| format!("{name}{ending}"))
    });
    names.collect()
}

fn promtool() -> Command {
    Command::new(tests_dir().join(".cache/promtool"))
}

#[track_caller]
fn passes(command: &mut Command) {
    let (code, process) = Process::run(command);
    assert_eq!(code, Some(0), "{}{}", process.stdout(), process.stderr());
}

#[test]
#[ignore = "needs promtool; run tests/run"]
fn prometheus_accepts_the_alerts_and_the_dashboards_queries() {
    passes(promtool().args(["check", "rules"]).arg(deployed("alerts.yml")));
    passes(promtool().args(["test", "rules"]).arg(deployed("alerts-test.yml")));

    let dashboard: Value = serde_json::from_reader(File::open(deployed("dashboard.json")).unwrap()).unwrap();
    let targets =
        dashboard["panels"].as_array().unwrap().iter().filter_map(|panel| panel["targets"].as_array());
    let rules = targets.flatten().enumerate().map(|(number, target)| {
        let query = target["expr"].as_str().unwrap().replace("$__rate_interval", "1m");
        serde_json::json!({ "record": format!("query{number}"), "expr": query })
    });
    let file = tempfile::NamedTempFile::new().unwrap();
    let groups = serde_json::json!({ "groups": [{ "name": "dashboard", "rules": Value::from_iter(rules) }] });
    fs::write(&file, groups.to_string()).unwrap();
    passes(promtool().args(["check", "rules"]).arg(file.path()));
}
