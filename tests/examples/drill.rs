//! Measures what clients notice of a failover. `tests/drill` runs it against a release build.

use std::process::ExitCode;

use ferrymq_tests::load::{Fault, Load, ledger_through};
use ferrymq_tests::{Cluster, failover_url};

const FAULTS: [(&str, Fault); 3] =
    [("kill", Fault::Kill), ("freeze", Fault::Freeze), ("sigterm", Fault::Terminate)];
const SATURATE: &str = "saturate";
const WARMUP_SECONDS: u64 = 3;

fn main() -> ExitCode {
    let mut runs = 10;
    let mut chosen = Vec::new();
    for argument in std::env::args().skip(1) {
        match argument.parse() {
            Ok(number @ 1..) => runs = number,
            _ if argument == SATURATE || FAULTS.iter().any(|(name, _)| *name == argument) => {
                chosen.push(argument)
            }
            _ => {
                eprintln!("usage: tests/drill [RUNS] [kill | freeze | sigterm | saturate]...");
                return ExitCode::from(2);
            }
        }
    }
    let is_chosen = |name: &str| chosen.is_empty() || chosen.iter().any(|choice| choice == name);
    for (name, fault) in FAULTS.into_iter().filter(|(name, _)| is_chosen(name)) {
        measure(name, fault, runs);
    }
    if is_chosen(SATURATE) {
        saturate();
    }
    ExitCode::SUCCESS
}

fn measure(name: &str, fault: Fault, runs: usize) {
    let mut gaps = Vec::new();
    for run in 1..=runs {
        let report = ledger_through(fault, WARMUP_SECONDS, 4);
        let gap = report["max_confirm_gap_ms"].as_f64().expect("the driver reports the gap");
        let (confirmed, repeats) = (&report["confirmed"], &report["duplicates"]);
        eprintln!("  {name} {run}/{runs}: gap {gap:.0} ms, {confirmed} confirmed, {repeats} flagged repeats");
        gaps.push(gap);
    }
    gaps.sort_by(f64::total_cmp);
    let (median, worst) = (f64::midpoint(gaps[(runs - 1) / 2], gaps[runs / 2]), gaps[runs - 1]);
    println!(
        "{name}: longest confirm gap, median {median:.0} ms, worst {worst:.0} ms in {runs} runs; \
         0 lost, 0 unflagged duplicates, 0 out of order"
    );
}

fn saturate() {
    let cluster = Cluster::raft(3);
    let master = cluster.master();
    let before = master.status();
    let report = Load::start("pipelined", &failover_url([master]), WARMUP_SECONDS, 60).finish();
    for after in cluster.nodes().iter().map(|node| node.status()) {
        assert_eq!(after["raft"]["term"], before["raft"]["term"], "load caused an election");
        assert_eq!(after["epoch"], before["epoch"], "load made the master step down");
    }
    let [rate, gap] = ["msgs_per_s", "max_confirm_gap_ms"].map(|key| report[key].as_f64().expect("a figure"));
    println!("{SATURATE}: no election in 60 s at {rate:.0} messages/s; longest confirm gap {gap:.0} ms");
}
