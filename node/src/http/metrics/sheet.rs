//! The readings of one scrape.

use std::fmt;
use std::sync::Arc;

use prometheus_client::encoding::{EncodeMetric, MetricEncoder, NoLabelSet, text};
use prometheus_client::metrics::MetricType;
use prometheus_client::metrics::histogram::Histogram;
use prometheus_client::registry::Registry;

/// Shared by all the series of one thing.
pub(super) type Labels = Arc<[(&'static str, String)]>;

pub(super) fn labels<const N: usize>(pairs: [(&'static str, &str); N]) -> Labels {
    pairs.into_iter().map(|(key, value)| (key, value.to_owned())).collect()
}

pub(super) fn flag(set: bool) -> f64 {
    u8::from(set).into()
}

#[derive(Debug)]
struct Family {
    kind: MetricType,
    series: Vec<(Labels, f64)>,
}

impl EncodeMetric for Family {
    fn encode(&self, mut encoder: MetricEncoder) -> fmt::Result {
        let write = |encoder: &mut MetricEncoder, value| match self.kind {
            MetricType::Counter => encoder.encode_counter::<NoLabelSet, f64, f64>(value, None),
            _ => encoder.encode_gauge(value),
        };
        self.series.iter().try_for_each(|(labels, value)| match &**labels {
            [] => write(&mut encoder, value),
            labels => write(&mut encoder.encode_family(&labels)?, value),
        })
    }

    fn metric_type(&self) -> MetricType {
        self.kind
    }
}

/// Names go without `ferrymq_`, and a counter's without `_total`. Help texts go without their full stop.
pub(super) struct Sheet(Registry);

impl Sheet {
    /// Every series is labelled with the broker's name.
    pub fn new(broker: &str) -> Self {
        let broker = broker.to_owned();
        Self(Registry::with_prefix_and_labels("ferrymq", [("broker".into(), broker.into())].into_iter()))
    }

    pub fn gauges(&mut self, name: &str, help: &str, series: impl IntoIterator<Item = (Labels, f64)>) {
        self.0.register(name, help, Family { kind: MetricType::Gauge, series: series.into_iter().collect() });
    }

    pub fn counters(&mut self, name: &str, help: &str, series: impl IntoIterator<Item = (Labels, u64)>) {
        let series = series.into_iter().map(|(labels, count)| (labels, count as f64)).collect();
        self.0.register(name, help, Family { kind: MetricType::Counter, series });
    }

    /// Has no series if the value is unknown.
    pub fn gauge(&mut self, name: &str, help: &str, value: impl Into<Option<u64>>) {
        self.gauges(name, help, value.into().map(|value| (labels([]), value as f64)));
    }

    pub fn counter(&mut self, name: &str, help: &str, count: u64) {
        self.counters(name, help, [(labels([]), count)]);
    }

    pub fn histogram(&mut self, name: &str, help: &str, histogram: &Histogram) {
        self.0.register(name, help, histogram.clone());
    }

    pub fn encode(self) -> Result<String, fmt::Error> {
        let mut page = String::new();
        text::encode(&mut page, &self.0).map(|()| page)
    }
}
