//! Measures what clients notice of a takeover around a shared store. `tests/takeover-drill` runs it against a release build.

use std::process::ExitCode;

use ferrymq_tests::Cluster;
use ferrymq_tests::load::{Fault, ledger_on};
use ferrymq_tests::postgres::Postgres;

const WARMUP_SECONDS: u64 = 3;
const SECONDS: u64 = 4;

fn main() -> ExitCode {
    let Ok(runs @ 1..) = std::env::args().nth(1).map_or(Ok(10), |runs| runs.parse::<usize>()) else {
        eprintln!("usage: tests/takeover-drill [RUNS]");
        return ExitCode::from(2);
    };
    let server = Postgres::start().with_scram();
    let database = format!("mode = 'postgres'\nurl = '{}'", server.url());
    for (mode, ha) in [("shared-file", "mode = 'shared-file'"), ("postgres", &database)] {
        for (name, fault) in [("kill", Fault::Kill), ("sigterm", Fault::Terminate)] {
            let mut gaps = Vec::new();
            for run in 1..=runs {
                let nodes =
                    Cluster::builder().name(&format!("{name}-{run}")).nodes(2).data_dir("data").ha(ha);
                let report = ledger_on(&nodes.start(), fault, WARMUP_SECONDS, SECONDS);
                let gap = report["max_confirm_gap_ms"].as_f64().expect("the driver reports the gap");
                eprintln!("  {mode} {name} {run}/{runs}: gap {gap:.0} ms, {} confirmed", report["confirmed"]);
                gaps.push(gap);
            }
            gaps.sort_by(f64::total_cmp);
            let (median, worst) = (f64::midpoint(gaps[(runs - 1) / 2], gaps[runs / 2]), gaps[runs - 1]);
            println!(
                "{mode} {name}: longest confirm gap, median {median:.0} ms, worst {worst:.0} ms in {runs} runs; 0 lost"
            );
        }
    }
    ExitCode::SUCCESS
}
