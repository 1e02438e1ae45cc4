//! What a run found, and the files that show it.

mod aims;
mod chart;
mod machine;
mod table;

use std::fmt::Display;
use std::fs;
use std::io::{self, Write};
use std::path::Path;

use serde::Serialize;

pub use self::machine::Machine;
use crate::flow::{Account, Percentiles, Shape};
use crate::measure::Settings;

/// A line of progress, on standard error.
pub fn say(line: impl Display) {
    writeln!(io::stderr(), "{}", plain(&line.to_string())).ok();
}

/// A broker's words must not steer the terminal.
fn plain(text: &str) -> String {
    text.replace(char::is_control, " ")
}

#[derive(Clone, Copy, Default, Serialize)]
pub struct Figures {
    pub seconds: Option<f64>,
    pub msgs_per_s: Option<f64>,
    pub broker_cpu_us_per_msg: Option<f64>,
    pub client_cpu_us_per_msg: Option<f64>,
    pub broker_peak_rss_mib: Option<f64>,
    pub send_ms: Option<Percentiles>,
    pub confirm_ms: Option<Percentiles>,
    pub delivery_ms: Option<Percentiles>,
    pub max_confirm_gap_ms: Option<f64>,
    pub checkpoints: Option<f64>,
    pub compactions: Option<f64>,
    pub start_ms: Option<f64>,
    pub idle_rss_mib: Option<f64>,
}

/// One of the figures.
#[derive(Clone, Copy)]
struct Metric {
    title: &'static str,
    of: fn(&Figures) -> Option<f64>,
}

const RATE: Metric = Metric { title: "msg/s", of: |it| it.msgs_per_s };
const BROKER_CPU: Metric = Metric { title: "broker CPU, µs/msg", of: |it| it.broker_cpu_us_per_msg };
const CLIENT_CPU: Metric = Metric { title: "client CPU, µs/msg", of: |it| it.client_cpu_us_per_msg };
const MEMORY: Metric = Metric { title: "memory, MiB", of: |it| it.broker_peak_rss_mib };
const CONFIRM_P99: Metric = Metric { title: "confirm p99, ms", of: |it| Some(it.confirm_ms?.p99) };
const P50: Metric = Metric { title: "p50, ms", of: |it| Some(it.delivery_ms?.p50) };
const P99: Metric = Metric { title: "p99, ms", of: |it| Some(it.delivery_ms?.p99) };
const P99_9: Metric = Metric { title: "p99.9, ms", of: |it| Some(it.delivery_ms?.p99_9) };
const GAP: Metric = Metric { title: "longest gap, ms", of: |it| it.max_confirm_gap_ms };
const CHECKPOINTS: Metric = Metric { title: "checkpoints", of: |it| it.checkpoints };
const COMPACTIONS: Metric = Metric { title: "compactions", of: |it| it.compactions };
const START: Metric = Metric { title: "start, ms", of: |it| it.start_ms };
const IDLE_MEMORY: Metric = Metric { title: "largest node, MiB", of: |it| it.idle_rss_mib };

#[derive(Serialize)]
pub struct Measurement {
    pub workload: &'static str,
    pub shape: Option<Shape>,
    #[serde(flatten)]
    pub figures: Figures,
    #[serde(rename = "messages")]
    pub account: Option<Account>,
}

#[derive(Serialize)]
pub struct Row {
    side: &'static str,
    run: u32,
    /// Whether every message is accounted for. Only then do its figures count.
    ok: bool,
    #[serde(flatten)]
    measurement: Measurement,
}

/// Why a side has no figures for a workload.
#[derive(Serialize)]
pub struct Note {
    pub side: &'static str,
    pub workload: &'static str,
    pub reason: String,
}

#[derive(Serialize)]
pub struct Report {
    pub began: String,
    pub machine: Machine,
    pub settings: Settings,
    pub results: Vec<Row>,
    /// Could not be measured.
    pub errors: Vec<Note>,
    /// Do not apply.
    pub skipped: Vec<Note>,
}

impl Report {
    pub fn add(&mut self, side: &'static str, run: u32, measurement: Measurement) {
        let Measurement { workload, figures, account, .. } = measurement;
        let ok = account.is_none_or(|account| account.is_sound());
        let headline = [RATE, START].into_iter().find_map(|it| Some((it.title, (it.of)(&figures)?)));
        match (account.filter(|_| !ok), headline) {
            (Some(account), _) => say(format_args!("{side} {workload}: FAILED: {account}")),
            (None, Some((title, value))) => say(format_args!("{side} {workload}: {title} {}", number(value))),
            (None, None) => {}
        }
        self.results.push(Row { side, run, ok, measurement });
    }

    pub fn is_sound(&self) -> bool {
        self.results.iter().all(|row| row.ok)
    }

    pub fn json(&self) -> String {
        let mut json = serde_json::to_value(self).expect("a report is plain data");
        json["aims"] = serde_json::to_value(aims::judge(self)).expect("a report is plain data");
        format!("{json:#}\n")
    }

    pub fn markdown(&self) -> String {
        table::write(self)
    }

    pub fn save(&self, dir: &Path) -> io::Result<()> {
        fs::create_dir_all(dir)?;
        let texts = [("report.json", self.json()), ("report.md", self.markdown())];
        texts
            .into_iter()
            .chain(chart::draw(self))
            .try_for_each(|(name, text)| fs::write(dir.join(name), text))
    }

    /// Over the runs in which every message is accounted for.
    fn median(&self, side: &str, workload: &str, metric: Metric) -> Option<f64> {
        let rows = self.rows(side, workload).filter(|row| row.ok);
        let mut values = Vec::from_iter(rows.filter_map(|row| (metric.of)(&row.measurement.figures)));
        values.sort_by(f64::total_cmp);
        let (low, high) = (values.len().checked_sub(1)? / 2, values.len() / 2);
        Some(values[low].midpoint(values[high]))
    }

    fn rows(&self, side: &str, workload: &str) -> impl Iterator<Item = &Row> {
        self.results.iter().filter(move |row| row.side == side && row.measurement.workload == workload)
    }

    fn sides(&self) -> Vec<&'static str> {
        distinct(self.results.iter().map(|row| row.side))
    }

    fn workloads(&self) -> Vec<&'static str> {
        distinct(self.results.iter().map(|row| row.measurement.workload))
    }
}

/// In the order of their first appearance.
fn distinct(names: impl Iterator<Item = &'static str>) -> Vec<&'static str> {
    let mut seen = std::collections::HashSet::new();
    names.filter(|name| seen.insert(*name)).collect()
}

/// With about three digits that matter.
fn number(value: f64) -> String {
    match value {
        _ if value >= 100.0 || value.fract() == 0.0 => {
            indicatif::HumanCount(value.round() as u64).to_string()
        }
        10.0.. => format!("{value:.1}"),
        _ => format!("{value:.2}"),
    }
}
