//! How long each fault kept producers waiting.

use serde::Serialize;

use super::{Check, Judgement};
use crate::history::{History, Injection, Micros, seconds};

/// Both times are gaps between confirms, from this fault until the next.
#[derive(Debug, Serialize)]
pub struct Impact {
    #[serde(flatten)]
    pub injection: Injection,
    /// The longest for all producers together.
    #[serde(rename = "outage_us")]
    pub outage: Micros,
    /// The longest for any one producer.
    #[serde(rename = "pause_us")]
    pub pause: Micros,
}

pub(super) fn judge(history: &History, judgement: &mut Judgement) {
    let steady = history.lanes.iter().filter(|lane| !lane.witness);
    let lanes =
        Vec::from_iter(steady.map(|lane| (&lane.name, Vec::from_iter(lane.confirms().map(|(at, ..)| at)))));
    let mut all = Vec::from_iter(lanes.iter().flat_map(|(_, confirms)| confirms).copied());
    all.sort_unstable();
    for (index, injection) in history.injections.iter().enumerate() {
        let until = history.injections.get(index + 1).map_or(Micros::MAX, |next| next.from);
        let longest = |confirms: &[Micros]| {
            let [first, end] = [injection.from, until].map(|time| confirms.partition_point(|&at| at < time));
            confirms[first.saturating_sub(1)..end].windows(2).map(|pair| pair[1] - pair[0]).max().unwrap_or(0)
        };
        let Some((pause, lane)) = lanes.iter().map(|(name, confirms)| (longest(confirms), name)).max() else {
            continue;
        };
        if let Some(limit) = history.pause_max {
            judgement.require(Check::Progress, pause <= limit, || {
                let (pause, from) = (seconds(pause), seconds(injection.from));
                format!("{lane}: no confirm for {pause:.3} s after the {} at {from:.3} s", injection.fault)
            });
        }
        judgement.faults.push(Impact { injection: injection.clone(), outage: longest(&all), pause });
    }
}
