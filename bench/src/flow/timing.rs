//! Latencies and gaps within the measured time. Times are nanoseconds since the flow began.

use hdrhistogram::Histogram;
use serde::Serialize;

const NANOS_A_MILLI: f64 = 1e6;

#[derive(Clone, Copy, Debug, Serialize)]
pub struct Percentiles {
    pub p50: f64,
    pub p90: f64,
    pub p99: f64,
    pub p99_9: f64,
    pub max: f64,
}

pub struct Latency(Histogram<u64>);

impl Default for Latency {
    fn default() -> Self {
        Self(Histogram::new(3).expect("three digits are supported"))
    }
}

impl Latency {
    pub fn record(&mut self, nanos: u64) {
        self.0.record(nanos).expect("the histogram grows as needed");
    }

    /// In milliseconds; `None` if nothing was recorded.
    pub fn percentiles(&self) -> Option<Percentiles> {
        let [p50, p90, p99, p99_9, max] =
            [0.5, 0.9, 0.99, 0.999, 1.0].map(|share| self.0.value_at_quantile(share) as f64 / NANOS_A_MILLI);
        (!self.0.is_empty()).then_some(Percentiles { p50, p90, p99, p99_9, max })
    }
}

pub struct Timing {
    /// Messages that are due from now on are measured.
    pub from: u64,
    /// No message is due after this.
    pub until: u64,
    /// From when a message was due until the client took it up.
    pub send: Latency,
    pub confirm: Latency,
    pub delivery: Latency,
    confirm_gap: u64,
}

impl Default for Timing {
    fn default() -> Self {
        let [send, confirm, delivery] = Default::default();
        Self { from: u64::MAX, until: u64::MAX, send, confirm, delivery, confirm_gap: 0 }
    }
}

impl Timing {
    /// `previous` is when the same producer last had a confirm.
    pub fn confirmed(&mut self, due: u64, previous: u64, now: u64) {
        self.confirm_gap = self.confirm_gap.max(now.saturating_sub(previous.max(self.from)));
        if due >= self.from {
            self.confirm.record(now - due);
        }
    }

    pub fn confirm_gap_ms(&self) -> f64 {
        self.confirm_gap as f64 / NANOS_A_MILLI
    }
}
