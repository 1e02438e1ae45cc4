//! What FerryMQ aims for, judged by the figures of one run.

use std::fmt;

use serde::Serialize;

use super::{
    BROKER_CPU, CHECKPOINTS, COMPACTIONS, CONFIRM_P99, IDLE_MEMORY, Metric, P99, P99_9, RATE, Report, START,
};
use crate::side::SIDES;

#[derive(Clone, Copy, Serialize)]
#[serde(rename_all = "snake_case")]
pub enum Bound {
    AtLeast(f64),
    AtMost(f64),
}

use Bound::{AtLeast, AtMost};

impl fmt::Display for Bound {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            AtLeast(bound) => write!(f, "at least {bound}"),
            AtMost(bound) => write!(f, "at most {bound}"),
        }
    }
}

/// The factors by which a side must compare with the best of some peers.
struct Contest {
    side: &'static str,
    peers: &'static [&'static str],
    sync1: f64,
    sync16: f64,
    pipelined: f64,
    java: Option<f64>,
    cpu: f64,
    p99: f64,
}

#[rustfmt::skip]
const CONTESTS: [Contest; 3] = [
    Contest { side: "raft-amqp", peers: &["rabbitmq"],
        sync1: 3.0, sync16: 3.0, pipelined: 5.0, java: None, cpu: 0.2, p99: 0.5 },
    Contest { side: "raft-openwire", peers: &["classic"],
        sync1: 0.7, sync16: 1.5, pipelined: 5.0, java: Some(3.0), cpu: 0.2, p99: 1.0 },
    Contest { side: "standalone-openwire", peers: &["classic", "artemis"],
        sync1: 1.5, sync16: 2.0, pipelined: 5.0, java: None, cpu: 0.125, p99: 0.5 },
];

const IDLE_MIB_MAX: f64 = 20.0;
const START_MS_MAX: f64 = 100.0;
/// Of the `pipelined` rate.
const SHARE_AT_SCALE_MIN: f64 = 0.8;
const UPKEEP_MS_MAX: f64 = 20.0;

#[derive(Serialize)]
pub struct Verdict {
    pub side: &'static str,
    pub workload: &'static str,
    pub figure: &'static str,
    /// A peer, or the side's own workload, that `value` is a ratio to.
    pub against: Option<&'static str>,
    pub value: f64,
    pub aim: Bound,
    pub met: bool,
}

/// One verdict for each aim whose figures are all there.
pub fn judge(report: &Report) -> Vec<Verdict> {
    let mut verdicts = Vec::new();
    let mut judge = |side, workload, metric: Metric, against: Option<(&'static str, f64)>, aim| {
        let Some(ours) = report.median(side, workload, metric) else { return };
        let (against, value) = against.map_or((None, ours), |(name, theirs)| (Some(name), ours / theirs));
        let met = match aim {
            AtLeast(bound) => value >= bound,
            AtMost(bound) => value <= bound,
        };
        verdicts.push(Verdict { side, workload, figure: metric.title, against, value, aim, met });
    };

    for Contest { side, peers, sync1, sync16, pipelined, java, cpu, p99 } in CONTESTS {
        let aims = [
            Some(("sync1", RATE, AtLeast(sync1))),
            Some(("sync16", RATE, AtLeast(sync16))),
            Some(("pipelined", RATE, AtLeast(pipelined))),
            java.map(|java| ("pipelined-java", RATE, AtLeast(java))),
            Some(("pipelined", BROKER_CPU, AtMost(cpu))),
            Some(("latency", P99, AtMost(p99))),
            Some(("latency", CONFIRM_P99, AtMost(p99))),
        ];
        for (workload, metric, aim) in aims.into_iter().flatten() {
            let theirs = peers.iter().map(|&peer| Some((peer, report.median(peer, workload, metric)?)));
            let theirs = theirs.collect::<Option<Vec<_>>>().into_iter().flatten();
            let best = match aim {
                AtLeast(_) => theirs.max_by(|a, b| a.1.total_cmp(&b.1)),
                AtMost(_) => theirs.min_by(|a, b| a.1.total_cmp(&b.1)),
            };
            if best.is_some() {
                judge(side, workload, metric, best, aim);
            }
        }
    }

    for side in SIDES.iter().filter(|side| side.is_ferrymq()) {
        let side = side.name;
        judge(side, "idle", IDLE_MEMORY, None, AtMost(IDLE_MIB_MAX));
        judge(side, "idle", START, None, AtMost(START_MS_MAX));
        if let Some(rate) = report.median(side, "pipelined", RATE) {
            for workload in ["queues", "beside-backlog"] {
                judge(side, workload, RATE, Some(("pipelined", rate)), AtLeast(SHARE_AT_SCALE_MIN));
            }
        }
        judge(side, "upkeep", P99_9, None, AtMost(UPKEEP_MS_MAX));
        // Without them, that latency proves nothing.
        judge(side, "upkeep", CHECKPOINTS, None, AtLeast(1.0));
        judge(side, "upkeep", COMPACTIONS, None, AtLeast(1.0));
    }
    verdicts
}
