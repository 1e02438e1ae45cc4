//! `ferrymq producer` and `ferrymq consumer`, over both protocols.

use std::collections::BTreeSet;
use std::fs;
use std::time::Duration;

use ferrymq_client::{Body, Message};
use ferrymq_tests::{Cluster, PATIENCE, Port, Process, ferrymq, wait_until};

use crate::rig::*;

/// `line` is the command and its flags.
fn start(url: &str, line: &str) -> Process {
    Process::spawn(ferrymq().args(shlex::split(line).unwrap()).args(["--brokerUrl", url]))
}

/// What it printed before its summary, which must count this many.
#[track_caller]
fn finish(mut process: Process, count: usize) -> Vec<String> {
    assert_eq!(process.wait(PATIENCE).code(), Some(0));
    let mut lines = Vec::from_iter(process.stdout().lines().map(str::to_owned));
    let summary = lines.pop().unwrap();
    assert!(summary.contains(&format!("ed {count} messages in ")), "{summary}");
    lines
}

#[track_caller]
fn run(url: &str, line: &str, count: usize) -> Vec<String> {
    finish(start(url, line), count)
}

fn urls(broker: &Cluster) -> [String; 2] {
    [broker.master().url(), broker.master().grpc_url()]
}

fn received(numbers: std::ops::Range<u32>) -> Vec<String> {
    numbers.map(|number| format!("consumer-1 Received test message: {number}")).collect()
}

#[test]
fn by_default_a_thousand_messages_go_through_the_queue_test_from_either_protocol_to_either() {
    let broker = Cluster::standalone();
    for from in urls(&broker) {
        for to in urls(&broker) {
            run(&from, "producer", 1000);
            assert_eq!(counts(&broker, "TEST"), [1000, 0]);
            assert_eq!(run(&to, "consumer", 1000), received(0..1000));
        }
    }
}

#[test]
fn the_producers_flags_shape_its_messages_in_either_spelling() {
    story(async {
        let broker = Cluster::standalone();
        let mut consumer = subscribe(&connect(&broker).await, "topic://t").await;
        let file = broker.dir().join("pay load");
        fs::write(&file, "from a file").unwrap();
        for url in urls(&broker) {
            let mut produce = async |flags: &str| -> Message {
                run(&url, &format!("producer --destination topic://t --message-count 1 {flags}"), 1);
                consumer.recv().await.unwrap().message
            };
            let plain = produce("--message '-héllo there'").await;
            assert_eq!((plain.body, plain.persistent, plain.priority), ("-héllo there".into(), true, 4));
            let flagged =
                produce("--persistent false --msgTTL 600000 --msgGroupID g --messagePriority 7").await;
            assert_eq!(
                (flagged.persistent, flagged.group.as_deref(), flagged.priority),
                (false, Some("g"), 7)
            );
            let lifetime = flagged.expires.unwrap().duration_since(flagged.timestamp.unwrap()).unwrap();
            assert!((Duration::from_secs(600)..Duration::from_secs(660)).contains(&lifetime), "{lifetime:?}");
            assert_eq!(produce("--disableMessageTimestamp").await.timestamp, None);
            assert!(
                matches!(produce("--messageSize 70000").await.body, Body::Bytes(it) if it.len() == 70000)
            );
            assert!(matches!(produce("--text-message-size 99").await.body, Body::Text(it) if it.len() == 99));
            let payload = format!("--payloadUrl 'file://{}'", file.display());
            assert_eq!(produce(&payload).await.body, "from a file".into());
        }
    });
}

#[test]
fn a_consumer_takes_exactly_its_count_in_every_mode_and_leaves_the_rest_unflagged() {
    let broker = Cluster::standalone();
    let modes = [
        "",
        "--transacted true --batchSize 3",
        "--ackMode CLIENT_ACKNOWLEDGE --batchSize 4",
        "--ackMode DUPS_OK_ACKNOWLEDGE",
        "--ack-mode SESSION_TRANSACTED",
    ];
    for url in urls(&broker) {
        run(&url, "producer --messageCount 35 --transactionBatchSize 8", 35);
        for (mode, first) in modes.into_iter().zip((0..).step_by(7)) {
            assert_eq!(
                run(&url, &format!("consumer --messageCount 7 {mode}"), 7),
                received(first..first + 7)
            );
        }
        assert_eq!(counts(&broker, "TEST"), [0, 0]);
    }
}

#[test]
fn threads_selectors_durable_subscriptions_and_timeouts_work_over_both_protocols() {
    let broker = Cluster::standalone();
    for (url, id) in urls(&broker).iter().zip(["one", "two"]) {
        run(url, "producer --parallelThreads 3 --messageCount 4 --messageSize 2", 12);
        run(url, "producer --messageCount 1 --messagePriority 9 --message 'urgent\u{1b}'", 1);
        let urgent = run(url, "consumer --messageCount 1 --selector 'JMSPriority = 9'", 1);
        assert_eq!(urgent, [r"consumer-1 Received urgent\u{1b}"]);
        let lines = run(url, "consumer --parallelThreads 2 --messageCount 6 --bytesAsText true", 12);
        let expected = ["consumer-1 Received ..", "consumer-2 Received .."].map(String::from);
        assert_eq!(BTreeSet::from_iter(lines), expected.into());

        let durable = format!("consumer --destination topic://t --durable true --clientId {id}");
        run(url, &format!("{durable} --receiveTimeout 50"), 0);
        run(url, "producer --destination topic://t --messageCount 3", 3);
        assert_eq!(run(url, &format!("{durable} --messageCount 3"), 3), received(0..3));
    }
}

#[test]
fn a_mistake_a_refusal_and_an_absent_broker_each_have_their_exit_status() {
    let broker = Cluster::builder().config("[limits]\nmessage_bytes = '64KiB'").start();
    let closed = Port::reserve();
    let mut cases = vec![
        ("tcp://127.0.0.1".to_owned(), "producer --tls-ca ca.pem", 2, "write ssl://"),
        (format!("{}?timeot=1", broker.failover_url()), "producer", 2, "\"timeot\" is unknown"),
    ];
    for (url, scheme) in urls(&broker).into_iter().zip(["tcp", "grpc"]) {
        let absent = format!("{scheme}://{}", closed.address());
        cases.extend([
            (url.clone(), "consumer --durable true", 2, "--client-id"),
            (url.clone(), "producer --destination qeue://x", 2, "no kind of destination"),
            (url.clone(), "consumer --selector 'a ='", 1, "selector"),
            (url.clone(), "producer --messageSize 100000", 1, "limit"),
            (url, "producer --messageSize 100000 --transactionBatchSize 2", 1, "limit"),
            (format!("failover:({absent})?maxReconnectAttempts=2"), "consumer", 3, "Connection refused"),
            (format!("failover:({absent})?timeout=100"), "producer", 3, "no connection"),
            (absent, "producer", 3, "Connection refused"),
        ]);
    }
    for (url, line, status, words) in cases {
        let mut process = start(&url, line);
        assert_eq!(process.wait(PATIENCE).code(), Some(status));
        assert!(process.stderr().contains(words), "{line} at {url}");
    }
}

/// The README's example, with fewer messages.
fn both_carry_on_when_the_master_is_killed(url_of: fn(&Cluster) -> String) {
    let broker = group();
    let consumer = start(&url_of(&broker), "consumer --messageCount 60");
    let producer = start(&url_of(&broker), "producer --messageCount 60 --sleep 20");
    wait_until("messages to flow", || consumer.stdout().lines().count() > 5);
    broker.master().kill();
    finish(producer, 60);
    let lines = finish(consumer, 60);
    let mut lines = Vec::from_iter(lines.iter().map(|line| line.replace("Redelivered", "Received")));
    // One that was printed as the connection broke is printed again.
    lines.dedup();
    assert_eq!(lines, received(0..60));
    assert_eq!(counts(&broker, "TEST"), [0, 0]);
}

#[test]
fn both_carry_on_over_openwire() {
    both_carry_on_when_the_master_is_killed(Cluster::failover_url);
}

#[test]
fn both_carry_on_over_grpc() {
    both_carry_on_when_the_master_is_killed(Cluster::grpc_failover_url);
}

#[test]
fn a_consumer_counts_a_message_once_though_a_crash_undoes_its_ack() {
    for protocol in 0..2 {
        let broker = Cluster::standalone();
        let url = format!("failover:({})?maxReconnectDelay=50", urls(&broker)[protocol]);
        run(&url, "producer --messageCount 20", 20);
        let consumer = start(&url, "consumer --messageCount 20 --sleep 50");
        wait_until("the first message", || !consumer.stdout().is_empty());
        broker.nodes()[0].freeze();
        let before = consumer.stdout().lines().count();
        wait_until("acks that the broker never reads", || {
            consumer.stdout().lines().count() >= 20.min(before + 3)
        });
        broker.nodes()[0].kill();
        broker.start_all();
        assert!(finish(consumer, 20).last().unwrap().ends_with("test message: 19"));
        assert_eq!(counts(&broker, "TEST"), [0, 0]);
    }
}

#[test]
fn counts_are_true_at_a_full_queue_and_a_batch_may_be_larger_than_the_prefetch_cap() {
    let policy = "[[policy]]\nqueue = '>'\nmax_messages = 5\nwhen_full = 'refuse'\nmax_prefetch = 3";
    let broker = Cluster::builder().config(policy).start();
    for url in urls(&broker) {
        let mut producer = start(&url, "producer --messageCount 20");
        assert_eq!(producer.wait(PATIENCE).code(), Some(1));
        assert!(producer.stdout().starts_with("Produced 5 messages"), "{}", producer.stdout());
        assert_eq!(run(&url, "consumer --messageCount 5 --transacted true", 5), received(0..5));
    }
}
