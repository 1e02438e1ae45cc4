//! Throughput and latency over the time of a run.

use hdrhistogram::Histogram;
use serde::Serialize;

use crate::history::{Event, History, Micros};

const STEPS_MAX: u64 = 400;
const STEP_MIN: Micros = 200_000;

/// From a send's first attempt to its confirm.
#[derive(Serialize)]
pub struct Latency {
    pub p50_us: Micros,
    pub p99_us: Micros,
    pub p999_us: Micros,
    pub max_us: Micros,
}

impl Latency {
    fn of(times: impl IntoIterator<Item = Micros>) -> Option<Self> {
        let mut histogram = Histogram::<u64>::new(2).expect("two digits are allowed");
        times.into_iter().for_each(|time| histogram.record(time).expect("the histogram grows"));
        let [p50_us, p99_us, p999_us, max_us] =
            [0.5, 0.99, 0.999, 1.0].map(|share| histogram.value_at_quantile(share));
        (!histogram.is_empty()).then_some(Self { p50_us, p99_us, p999_us, max_us })
    }
}

#[derive(Default, Serialize)]
pub struct Step {
    pub confirmed: u64,
    pub delivered: u64,
    pub latency: Option<Latency>,
}

/// Witnesses are left out, since they wait on purpose.
#[derive(Serialize)]
pub struct Timeline {
    pub latency: Option<Latency>,
    pub step_us: Micros,
    pub steps: Vec<Step>,
}

impl Timeline {
    pub fn of(history: &History) -> Self {
        let ends = history.lanes.iter().filter_map(|lane| lane.events.last().map(|(at, _)| *at));
        let end = ends.chain(history.injections.last().map(|injection| injection.to)).max();
        let step_us = end.unwrap_or(0).div_ceil(STEPS_MAX).max(1).next_multiple_of(STEP_MIN);
        let count = end.map_or(0, |end| end / step_us + 1) as usize;
        let (mut steps, mut times) =
            (Vec::from_iter((0..count).map(|_| Step::default())), vec![Vec::new(); count]);
        let step_of = |at: Micros| (at / step_us) as usize;
        for lane in history.lanes.iter().filter(|lane| !lane.witness) {
            for (at, took, messages) in lane.confirms() {
                steps[step_of(at)].confirmed += messages;
                times[step_of(at)].push(took);
            }
            for (at, event) in &lane.events {
                steps[step_of(*at)].delivered += u64::from(matches!(event, Event::Delivered { .. }));
            }
        }
        for (step, times) in steps.iter_mut().zip(&times) {
            step.latency = Latency::of(times.iter().copied());
        }
        Self { latency: Latency::of(times.into_iter().flatten()), step_us, steps }
    }
}
