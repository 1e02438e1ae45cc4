//! The `ferrymq-bench` command against real nodes. They are the harness's, so build the workspace with these tests.

use std::fs;
use std::process::Command;
use std::time::Duration;

use ferrymq_client::{Body, Client, Message, Subscription};
use ferrymq_tests::{Cluster, Process, Signal, ferrymq, wait_until};
use serde_json::{Value, json};
use tempfile::TempDir;

/// For a whole invocation, in which the tool itself waits up to a minute for each step.
const PATIENCE: Duration = Duration::from_secs(300);
const BRIEFLY: &str = "--warmup 0s --duration 100ms";

/// An invocation with a working directory of its own, which also holds its temporary files.
struct Bench {
    process: Process,
    dir: TempDir,
}

impl Bench {
    fn start(words: &str) -> Self {
        let (dir, mut command) = (TempDir::new().unwrap(), Command::new(env!("CARGO_BIN_EXE_ferrymq-bench")));
        fs::create_dir(dir.path().join("tmp")).unwrap();
        command.args(words.split(' ')).current_dir(&dir).env("TMPDIR", dir.path().join("tmp"));
        Self { process: Process::spawn(command.env("FERRYMQ_BIN", ferrymq().get_program())), dir }
    }

    /// Waits for this exit code, and returns all that it printed. It must have left nothing behind.
    #[track_caller]
    fn exits(&mut self, code: i32) -> String {
        assert_eq!(self.process.wait(PATIENCE).code(), Some(code));
        assert_eq!(fs::read_dir(self.dir.path().join("tmp")).unwrap().count(), 0, "temporary files are left");
        self.process.stderr() + &self.process.stdout()
    }

    fn file(&self, name: &str) -> String {
        fs::read_to_string(self.dir.path().join("bench-report").join(name)).unwrap()
    }

    fn results(&self) -> Vec<Value> {
        serde_json::from_str::<Value>(&self.file("report.json")).unwrap()["results"]
            .as_array()
            .unwrap()
            .clone()
    }
}

#[track_caller]
fn assert_mentions(text: &str, parts: &[&str]) {
    for part in parts {
        assert!(text.contains(part), "{part:?} is not in:\n{text}");
    }
}

#[test]
fn every_protocol_carries_queues_topics_and_transactions_and_leaves_nothing() {
    let cluster = Cluster::standalone();
    let node = cluster.master();
    for url in [node.url(), format!("amqp://{}", node.amqp), node.grpc_url()] {
        let words = format!("run sync1 fanout transactions backlog {BRIEFLY} --backlog 100 --url {url}");
        let mut bench = Bench::start(&format!("{words} --pids {}", node.pid()));
        assert_mentions(&bench.exits(0), &["## sync1", "## fill", "all 100 arrived"]);
        let results = bench.results();
        let names = Vec::from_iter(results.iter().map(|row| row["workload"].as_str().unwrap()));
        assert_eq!(names, ["sync1", "fanout", "transactions", "fill", "drain"]);
        for (row, copies) in results.iter().zip([1, 8, 1, 1, 1]) {
            let sent = row["messages"]["sent"].as_u64().unwrap();
            assert!(sent > 0 && row["broker_peak_rss_mib"].as_f64().unwrap() > 1.0, "{row}");
            assert_eq!(row["messages"]["received"], sent * copies, "{row}");
        }
        assert_mentions(&bench.file("throughput.svg"), &["<svg", "fanout: msg/s", ">given<"]);
        assert_eq!(node.get("/api/v1/queues").1, json!([]), "after {url}");
    }
}

#[test]
fn nothing_is_lost_across_a_kill_of_the_master() {
    let mut bench =
        Bench::start("run failover --sides raft-amqp --prewarm 0s --warmup 0s --duration 600ms --rate 200");
    bench.exits(0);
    let [row] = &bench.results()[..] else { panic!("there is one result") };
    assert!(row["max_confirm_gap_ms"].is_number() && row["messages"]["reconnects"] != 0, "{row}");
    assert_eq!(row["messages"]["received"], row["messages"]["sent"]);
}

/// Runs `sync1` while another client takes its first message and puts back what `replace` makes of it.
async fn tamper(options: &str, replace: fn(Message) -> Vec<Message>) -> (String, Value) {
    let cluster = Cluster::standalone();
    let client = Client::connect(&cluster.master().grpc_url()).await.unwrap();
    let first_served = Subscription { priority: 9, credit: 1, ..Subscription::new("queue://bench.>") };
    let mut thief = client.subscribe(first_served).await.unwrap();
    let mut bench = Bench::start(&format!("run sync1 {BRIEFLY} --url {} {options}", cluster.master().url()));
    let taken = tokio::time::timeout(PATIENCE, thief.recv()).await.unwrap().unwrap();
    thief.set_credit(0);
    let mut transaction = client.begin().await.unwrap();
    for message in replace(Message::new(&taken.message.destination, taken.message.body.clone())) {
        transaction.send(message).await.unwrap();
    }
    transaction.ack(taken);
    transaction.commit().await.unwrap();
    (bench.exits(1), bench.results()[0]["messages"].clone())
}

#[tokio::test(flavor = "multi_thread")]
async fn a_lost_message_fails_the_run() {
    let (output, messages) = tamper("--timeout 2s", |_| Vec::new()).await;
    assert_mentions(&output, &["FAILED: "]);
    assert!(messages["received"].as_u64() < messages["sent"].as_u64(), "{messages}");
    assert!(messages["lost"] != 0 || messages["confirmed"] == 0, "{messages}");
}

#[tokio::test(flavor = "multi_thread")]
async fn a_doubled_and_a_damaged_message_fail_the_run() {
    let (output, messages) = tamper("--timeout 60s", |message| {
        let mut body = message.body.as_bytes().unwrap().to_vec();
        body[500] ^= 1;
        vec![Message { body: Body::from(body), ..message.clone() }, message.clone(), message]
    })
    .await;
    assert_mentions(&output, &["FAILED: 1 corrupt, 1 doubled"]);
    assert_eq!([&messages["lost"], &messages["duplicates"], &messages["corrupt"]], [0, 1, 1]);
}

#[test]
fn an_interrupt_keeps_what_was_measured_and_ends_the_broker() {
    let mut bench =
        Bench::start("run idle latency --sides standalone-grpc --prewarm 0s --duration 1h --rate 10");
    wait_until("the first result", || bench.process.stderr().contains("idle: "));
    bench.process.signal(Signal::INT);
    assert_mentions(&bench.exits(130), &["## idle", "## Aims", "at most 20"]);
    assert!(bench.results()[0]["idle_rss_mib"].as_f64().unwrap() > 1.0);
}

#[test]
fn the_manual_describes_every_workload_and_side() {
    let listed: Value = serde_json::from_str(&Bench::start("list --json").exits(0)).unwrap();
    let table = Bench::start("list").exits(0);
    for section in ["workloads", "groups", "sides"] {
        for name in listed[section].as_array().unwrap().iter().map(|it| it["name"].as_str().unwrap()) {
            assert_mentions(&table, &[name]);
            assert_mentions(include_str!("../../docs/benchmarks.md"), &[&format!("`{name}`")]);
        }
    }
}

#[test]
fn a_mistake_is_named_before_anything_starts() {
    for (words, expected) in [
        ("run pipelind", "a similar value exists: 'pipelined'"),
        ("run sync1 --duration 20", "time unit needed"),
        ("run sync1 --size 8", "32..=1048576"),
        ("run sync1 --rate 100", "--rate is for latency"),
        ("run sync1 --url 127.0.0.1:1", "write tcp://, amqp:// or grpc://"),
        ("run sync1 --url amqp://ann:secret@127.0.0.1:1", "--user and --password"),
        ("run sync1 --ferrymq ./missing", "name it with --ferrymq"),
        ("run sync1 --ferrymq true", "is not the ferrymq program"),
        ("run sync1 --sides classic --source missing", "--source"),
        ("run failover --sides standalone-amqp", "it has one node"),
    ] {
        assert_mentions(&Bench::start(words).exits(2), &[expected]);
    }
}
