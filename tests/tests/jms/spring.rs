//! A Spring Boot worker with a connection pool, `JmsTemplate` and transacted listeners, on a Raft broker.

use std::io::Write;

use ferrymq_tests::spring::Application;
use ferrymq_tests::{Cluster, wait_until};

const JOBS: &str = "acme.order.prod.jobs";
const POLICY: &str = "[[policy]]\nqueue = \"acme.order.>\"\ndead_letter = { prefix = \"DLQ.\" }\n";
/// The client retries at once, and does not hide the broker's duplicates.
const OPTIONS: &str = "jms.checkForDuplicates=false\
    &jms.redeliveryPolicy.initialRedeliveryDelay=0&jms.redeliveryPolicy.redeliveryDelay=0";

#[test]
#[ignore = "needs Java; run tests/run"]
fn one_send_is_consumed_once() {
    let cluster = cluster();
    let mut worker = start(&cluster);
    send(&mut worker, &["only".to_owned()]);
    await_settled(&cluster);
    assert_eq!(worker.stop().printed("received"), ["only 1"]);
}

#[test]
#[ignore = "needs Java; run tests/run"]
fn a_failing_listener_sees_the_count_rise_until_the_job_is_dead_lettered() {
    let cluster = cluster();
    let mut worker = start(&cluster);
    send(&mut worker, &["poison".to_owned()]);
    wait_until("the dead letter", || worker.printed("dead") == ["poison"]);
    await_settled(&cluster);
    let deliveries: Vec<_> = (1..=7).map(|count| format!("poison {count}")).collect();
    assert_eq!(worker.stop().printed("received"), deliveries);
}

#[test]
#[ignore = "needs Java; run tests/run"]
fn the_pool_recovers_after_the_master_is_killed() {
    let cluster = cluster();
    let mut worker = start(&cluster);
    let (before, after) = (jobs("slow", 40), jobs("then", 20));
    send(&mut worker, &before);

    cluster.master().kill();
    cluster.master();
    send(&mut worker, &after);
    await_settled(&cluster);

    let worker = worker.stop();
    let mut unflagged = worker.printed("received");
    unflagged.retain(|line| line.ends_with(" 1"));
    unflagged.sort();
    assert!(unflagged.windows(2).all(|pair| pair[0] != pair[1]), "a repeat was not flagged: {unflagged:?}");
    let mut received = received_jobs(&[worker]);
    received.dedup();
    assert_eq!(received, [before, after].concat());
}

#[test]
#[ignore = "needs Java; run tests/run"]
fn a_graceful_stop_redelivers_nothing_that_was_committed() {
    let cluster = cluster();
    let mut jobs = jobs("slow", 100);
    jobs[10].push_str("-hold");
    let mut first = start(&cluster);
    send(&mut first, &jobs);
    wait_until("the listeners to be busy", || {
        first.printed("received").iter().any(|job| job.contains("-hold"))
    });
    let first = first.stop();
    assert!(first.printed("received").len() < jobs.len(), "the stop came too late to interrupt anything");

    let second = start(&cluster);
    await_settled(&cluster);
    assert_eq!(received_jobs(&[first, second.stop()]), jobs);
}

fn cluster() -> Cluster {
    Cluster::builder().raft(3).config(POLICY).start()
}

fn await_settled(cluster: &Cluster) {
    wait_until("every job to be settled", || {
        let queue = cluster.queue(JOBS);
        queue["ready"] == 0 && queue["in_flight"] == 0
    });
}

/// In sorted order.
fn jobs(name: &str, count: usize) -> Vec<String> {
    (0..count).map(|number| format!("{name}{number:03}")).collect()
}

/// One entry for each time that a listener was called, sorted.
fn received_jobs(workers: &[Application]) -> Vec<String> {
    let lines = workers.iter().flat_map(|worker| worker.printed("received"));
    let mut jobs: Vec<_> = lines.filter_map(|line| Some(line.split_once(' ')?.0.to_owned())).collect();
    jobs.sort();
    jobs
}

fn start(cluster: &Cluster) -> Application {
    let setting = format!("--spring.activemq.broker-url={}?{OPTIONS}", cluster.failover_url());
    Application::start(cluster, "spring", "jobs.JobsApplication", &setting)
}

/// Returns once each send is committed.
fn send(worker: &mut Application, jobs: &[String]) {
    writeln!(worker.stdin(), "{}", jobs.join("\n")).expect("the worker reads its input");
    wait_until("the jobs to be sent", || worker.printed("sent").ends_with(jobs));
}
