//! Runs the Java load driver in `tests/load`, which accounts for every message, and injects faults under it.

use std::process::Command;
use std::time::Duration;

use serde_json::Value;

use crate::{Cluster, PATIENCE, Process, failover_url, java, wait_until};

/// The queue of the `ledger` workload.
const LEDGER_QUEUE: &str = "load.ledger";

pub struct Load {
    driver: Process,
    seconds: u64,
}

impl Load {
    /// Returns once the warm-up is over. The client's own filter for duplicates is off, so that all are seen.
    #[track_caller]
    pub fn start(workload: &str, url: &str, warmup: u64, seconds: u64) -> Self {
        let mut driver = Process::spawn(Command::new(java::tests_dir().join("load/run")).args([
            workload,
            "--url",
            &format!("{url}?randomize=false&jms.checkForDuplicates=false"),
            "--warmup",
            &warmup.to_string(),
            "--seconds",
            &seconds.to_string(),
        ]));
        wait_until("the load to start", || {
            assert_eq!(driver.exit_status(), None, "the load driver has ended");
            driver.stderr().contains("measuring")
        });
        Self { driver, seconds }
    }

    /// Waits for the driver's report, which must show that no promise was broken.
    #[track_caller]
    pub fn finish(mut self) -> Value {
        let status = self.driver.wait(Duration::from_secs(self.seconds) + PATIENCE * 2);
        let report: Value = serde_json::from_str(&self.driver.stdout()).expect("the driver prints JSON");
        assert!(status.success(), "{report}");
        for count in ["lost", "refused", "duplicates_unflagged", "corrupt", "foreign"] {
            assert_eq!(report[count], 0, "{count} in {report}");
        }
        report
    }
}

/// What happens to the master.
#[derive(Clone, Copy, Debug)]
pub enum Fault {
    /// `kill -9`, with the clients on it.
    Kill,
    /// SIGSTOP, with the clients on a standby.
    Freeze,
    /// SIGTERM, with the clients on it.
    Terminate,
}

/// Runs the ledger on three new nodes, through one fault, and returns its report if every message is accounted for.
#[track_caller]
pub fn ledger_through(fault: Fault, warmup: u64, seconds: u64) -> Value {
    ledger_on(&Cluster::raft(3), fault, warmup, seconds)
}

/// The same, on a broker of several nodes that has seen no load.
#[track_caller]
pub fn ledger_on(cluster: &Cluster, fault: Fault, warmup: u64, seconds: u64) -> Value {
    let master = cluster.master();
    let mut nodes = cluster.standbys();
    if !matches!(fault, Fault::Freeze) {
        nodes.insert(0, master);
    }
    let load = Load::start("ledger", &failover_url(nodes), warmup, seconds);
    wait_until("messages to be consumed", || cluster.queue(LEDGER_QUEUE)["dequeued"].as_u64() > Some(0));
    assert_eq!(cluster.master().name, master.name, "the master changed before the fault");
    match fault {
        Fault::Kill => master.kill(),
        Fault::Freeze => master.freeze(),
        Fault::Terminate => master.terminate(),
    }
    let report = load.finish();
    assert_eq!(report["out_of_order"], 0, "{report}");
    let queue = cluster.queue(LEDGER_QUEUE);
    assert!(queue["enqueued"].as_u64() > Some(0), "the load did not go on after the fault: {queue}");
    assert_eq!(cluster.queue("ActiveMQ.DLQ"), Value::Null, "messages were dead-lettered");
    report
}
