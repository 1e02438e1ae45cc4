//! The results: a table for the terminal, JSON for scripts, and a page for a browser.

mod chart;
mod html;
mod timeline;

use std::fmt::Write as _;
use std::fs::{self, File};
use std::io::{self, BufWriter, Write};
use std::path::Path;

use serde::Serialize;
use serde_json::json;

use self::timeline::Timeline;
use crate::check::{self, Impact, Judgement};
use crate::history::{History, Micros};

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize)]
#[serde(rename_all = "kebab-case")]
pub enum Verdict {
    Pass,
    Fail,
    /// It could not be carried out, which says nothing about the broker.
    NotRun,
}

impl Verdict {
    fn word(self) -> &'static str {
        match self {
            Self::Pass => "pass",
            Self::Fail => "FAIL",
            Self::NotRun => "not run",
        }
    }
}

#[derive(Serialize)]
pub struct Run {
    pub drill: &'static str,
    pub seed: u64,
    /// In UTC. Every other time of the run counts from here.
    pub began: String,
    pub verdict: Verdict,
    /// Why it was not run to its end.
    pub error: Option<String>,
    #[serde(flatten)]
    pub judgement: Judgement,
    #[serde(flatten)]
    pub timeline: Timeline,
}

impl Run {
    pub fn new(drill: &'static str, seed: u64, history: &History, error: Option<String>) -> Self {
        let mut judgement = check::judge(history);
        if error.is_some() {
            // What was seen to go wrong still counts. What was left undone does not.
            judgement.checks.retain(|finding| finding.violations > 0 && finding.check.is_safety());
        }
        let verdict = match (judgement.broken().next(), &error) {
            (Some(_), _) => Verdict::Fail,
            (None, Some(_)) => Verdict::NotRun,
            (None, None) => Verdict::Pass,
        };
        Self {
            drill,
            seed,
            began: history.began.clone(),
            verdict,
            error,
            judgement,
            timeline: Timeline::of(history),
        }
    }

    pub fn name(&self) -> String {
        format!("{}-{}", self.drill, self.seed)
    }

    fn row(&self) -> [String; HEADINGS.len()] {
        let Judgement { counts, faults, .. } = &self.judgement;
        let worst =
            |time: fn(&Impact) -> Micros| faults.iter().map(time).max().map_or("-".to_owned(), time_text);
        [
            self.drill.to_owned(),
            self.seed.to_string(),
            faults.len().to_string(),
            counts.confirmed.to_string(),
            counts.unknown.to_string(),
            counts.repeats.to_string(),
            worst(|fault| fault.outage),
            worst(|fault| fault.pause),
            self.verdict.word().to_owned(),
        ]
    }
}

const HEADINGS: [&str; 9] =
    ["Drill", "Seed", "Faults", "Confirmed", "Unknown", "Repeats", "Outage", "Pause", "Verdict"];

fn time_text(time: Micros) -> String {
    match time {
        ..10_000 => format!("{:.1} ms", time as f64 / 1e3),
        10_000..1_000_000 => format!("{} ms", time / 1000),
        _ => format!("{:.2} s", time as f64 / 1e6),
    }
}

#[derive(Serialize)]
pub struct Report {
    /// In UTC.
    pub began: String,
    /// What was drilled.
    pub subject: String,
    /// Messages a second.
    pub rate: u32,
    pub runs: Vec<Run>,
}

impl Report {
    pub fn count(&self, verdict: Verdict) -> usize {
        self.runs.iter().filter(|run| run.verdict == verdict).count()
    }

    fn summary(&self) -> String {
        let counts = format!("{} passed, {} failed", self.count(Verdict::Pass), self.count(Verdict::Fail));
        match self.count(Verdict::NotRun) {
            0 => counts,
            not_run => format!("{counts}, {not_run} not run"),
        }
    }

    pub fn table(&self) -> String {
        let rows = Vec::from_iter(
            [HEADINGS.map(str::to_uppercase)].into_iter().chain(self.runs.iter().map(Run::row)),
        );
        let mut text = String::new();
        for row in &rows {
            let cells = row.iter().enumerate().map(|(column, cell)| {
                let width = rows.iter().map(|row| row[column].len()).max().unwrap_or(0);
                let is_text = column == 0 || column + 1 == row.len();
                if is_text { format!("{cell:width$}") } else { format!("{cell:>width$}") }
            });
            writeln!(text, "{}", Vec::from_iter(cells).join("  ").trim_end()).ok();
        }
        for run in self.runs.iter().filter(|run| run.verdict != Verdict::Pass) {
            writeln!(text, "\n{}, seed {}:", run.drill, run.seed).ok();
            run.error.iter().for_each(|error| _ = writeln!(text, "  {error}"));
            for finding in run.judgement.broken() {
                writeln!(
                    text,
                    "  {}: broken in {} of {}",
                    finding.promise, finding.violations, finding.cases
                )
                .ok();
                finding.examples.iter().for_each(|example| _ = writeln!(text, "    {example}"));
            }
        }
        format!("{text}\n{}", self.summary()).replace(|c: char| c.is_control() && c != '\n', " ")
    }

    pub fn json(&self) -> String {
        serde_json::to_string(self).expect("a report has only text for keys")
    }

    pub fn save(&self, dir: &Path) -> io::Result<()> {
        fs::create_dir_all(dir)?;
        fs::write(dir.join("report.json"), self.json())?;
        fs::write(dir.join("report.html"), html::Page(self).to_string())
    }
}

/// What it takes to follow a failure: every event in order of time, and each node's log by its name.
pub fn save_evidence(dir: &Path, history: &History, logs: &[(String, String)]) -> io::Result<()> {
    fs::create_dir_all(dir)?;
    logs.iter().try_for_each(|(node, log)| fs::write(dir.join(format!("{node}.log")), log))?;
    let events =
        history.lanes.iter().flat_map(|lane| lane.events.iter().map(|(at, event)| (at, &lane.name, event)));
    let mut events = Vec::from_iter(events);
    events.sort_by_key(|(at, ..)| **at);
    let mut file = BufWriter::new(File::create(dir.join("history.jsonl"))?);
    for (at, lane, event) in events {
        let mut line = json!(event);
        (line["at_us"], line["lane"]) = (json!(at), json!(lane));
        writeln!(file, "{line}")?;
    }
    file.flush()
}
