//! A Spring Boot worker with a connection pool, `JmsTemplate` and transacted listeners, on a Raft broker.

use std::io::Write;
use std::process::Command;
use std::time::Duration;

use ferrymq_tests::{Cluster, Process, Signal, java, wait_until};

const JOBS: &str = "acme.order.prod.jobs";
const POLICY: &str = "[[policy]]\nqueue = \"acme.order.>\"\ndead_letter = { prefix = \"DLQ.\" }\n";
/// The client retries at once, and does not hide the broker's duplicates.
const OPTIONS: &str = "jms.checkForDuplicates=false\
    &jms.redeliveryPolicy.initialRedeliveryDelay=0&jms.redeliveryPolicy.redeliveryDelay=0";
const JVM_LIMIT: Duration = Duration::from_secs(60);

#[test]
#[ignore = "needs Java; run tests/run"]
fn one_send_is_consumed_once() {
    let cluster = cluster();
    let mut worker = Worker::start(&cluster);
    worker.send(&["only".to_owned()]);
    await_settled(&cluster);
    assert_eq!(worker.stop().printed("received"), ["only 1"]);
}

#[test]
#[ignore = "needs Java; run tests/run"]
fn a_failing_listener_sees_the_count_rise_until_the_job_is_dead_lettered() {
    let cluster = cluster();
    let mut worker = Worker::start(&cluster);
    worker.send(&["poison".to_owned()]);
    wait_until("the dead letter", || worker.printed("dead") == ["poison"]);
    await_settled(&cluster);
    let deliveries: Vec<_> = (1..=7).map(|count| format!("poison {count}")).collect();
    assert_eq!(worker.stop().printed("received"), deliveries);
}

#[test]
#[ignore = "needs Java; run tests/run"]
fn the_pool_recovers_after_the_master_is_killed() {
    let cluster = cluster();
    let mut worker = Worker::start(&cluster);
    let (before, after) = (jobs("slow", 40), jobs("then", 20));
    worker.send(&before);

    cluster.master().kill();
    cluster.master();
    worker.send(&after);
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
    let jobs = jobs("slow", 200);
    let mut first = Worker::start(&cluster);
    first.send(&jobs);
    wait_until("some work to be done", || first.printed("received").len() >= 10);
    let first = first.stop();
    assert!(first.printed("received").len() < jobs.len(), "the stop came too late to interrupt anything");

    let second = Worker::start(&cluster);
    await_settled(&cluster);
    assert_eq!(received_jobs(&[first, second.stop()]), jobs);
}

/// A broker, with the application compiled into its directory.
fn cluster() -> Cluster {
    let cluster = Cluster::builder().raft(3).config(POLICY).start();
    let mut javac = Command::new("javac");
    javac.args(["-J-XX:TieredStopAtLevel=1", "-parameters", "-proc:none", "-cp", &java::classpath("spring")]);
    javac.arg("-d").arg(cluster.dir().join("classes"));
    javac.arg(java::tests_dir().join("java/spring/src/main/java/jobs/JobsApplication.java"));
    assert!(Process::spawn(&mut javac).wait(JVM_LIMIT).success(), "the application does not compile");
    cluster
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
fn received_jobs(workers: &[Worker]) -> Vec<String> {
    let lines = workers.iter().flat_map(|worker| worker.printed("received"));
    let mut jobs: Vec<_> = lines.filter_map(|line| Some(line.split_once(' ')?.0.to_owned())).collect();
    jobs.sort();
    jobs
}

struct Worker(Process);

impl Worker {
    fn start(cluster: &Cluster) -> Self {
        let classes = cluster.dir().join("classes");
        let resources = java::tests_dir().join("java/spring/src/main/resources");
        let classpath =
            format!("{}:{}:{}", classes.display(), resources.display(), java::classpath("spring"));
        let mut command = Command::new("java");
        command.args(["-Xmx256m", "-XX:+UseSerialGC", "-XX:TieredStopAtLevel=1", "-cp", &classpath]);
        command.arg("jobs.JobsApplication");
        command.arg(format!("--spring.activemq.broker-url={}?{OPTIONS}", cluster.failover_url()));
        Self(Process::spawn(&mut command))
    }

    /// Returns once each send is committed.
    fn send(&mut self, jobs: &[String]) {
        writeln!(self.0.stdin(), "{}", jobs.join("\n")).expect("the worker reads its input");
        wait_until("the jobs to be sent", || self.printed("sent").ends_with(jobs));
    }

    fn stop(mut self) -> Self {
        self.0.signal(Signal::TERM);
        self.0.wait(JVM_LIMIT);
        self
    }

    /// The rest of each line that starts with this word.
    fn printed(&self, word: &str) -> Vec<String> {
        let output = self.0.stdout();
        output.lines().filter_map(|line| Some(line.strip_prefix(word)?.trim().to_owned())).collect()
    }
}
