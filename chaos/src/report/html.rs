//! The report as one page, with no script and nothing to fetch.

use std::fmt::{self, Display, Formatter, Write};

use super::chart::Chart;
use super::{HEADINGS, Report, Run, Verdict, time_text};
use crate::check::Counts;
use crate::history::seconds;

/// Stays text, whatever it holds.
pub struct Text<'a>(pub &'a str);

impl Display for Text<'_> {
    fn fmt(&self, f: &mut Formatter) -> fmt::Result {
        self.0.chars().try_for_each(|c| match c {
            '<' | '>' | '&' | '"' | '\'' => write!(f, "&#{};", u32::from(c)),
            _ => f.write_char(c),
        })
    }
}

pub struct Page<'a>(pub &'a Report);

impl Display for Page<'_> {
    fn fmt(&self, f: &mut Formatter) -> fmt::Result {
        let Report { began, subject, rate, runs } = self.0;
        let (summary, style) = (self.0.summary(), include_str!("style.css"));
        write!(f, "<!doctype html><html lang='en'><meta charset='utf-8'>")?;
        write!(f, "<meta name='viewport' content='width=device-width, initial-scale=1'>")?;
        write!(f, "<title>FerryMQ drills: {summary}</title><style>{style}</style>")?;
        write!(f, "<h1>FerryMQ drills: {summary}</h1>")?;
        write!(f, "<p>{}, at {rate} messages a second. Begun at {began}.</p><section>", Text(subject))?;
        headings(f, "runs", &HEADINGS)?;
        for run in runs {
            let [drill, cells @ .., _] = run.row();
            write!(f, "<tr><td><a href='#{}'>{drill}</a>", run.name())?;
            cells.iter().try_for_each(|cell| write!(f, "<td>{cell}"))?;
            write!(f, "<td>{}", Badge(run.verdict))?;
        }
        write!(
            f,
            "</table><p>An <b>outage</b> is the longest time in which no producer got a confirm, and a "
        )?;
        write!(
            f,
            "<b>pause</b> the longest for any one producer. <b>Unknown</b> sends were never answered, and may "
        )?;
        write!(
            f,
            "or may not have been stored. <b>Repeats</b> are allowed if they are flagged.</p></section>"
        )?;
        runs.iter().try_for_each(|run| section(f, run))?;
        writeln!(f, "</html>")
    }
}

struct Badge(Verdict);

impl Display for Badge {
    fn fmt(&self, f: &mut Formatter) -> fmt::Result {
        write!(f, "<span class='badge {:?}'>{}</span>", self.0, self.0.word())
    }
}

fn headings(f: &mut Formatter, class: &str, headings: &[&str]) -> fmt::Result {
    write!(f, "<table class='{class}'><tr>")?;
    headings.iter().try_for_each(|heading| write!(f, "<th>{heading}"))
}

fn section(f: &mut Formatter, run: &Run) -> fmt::Result {
    write!(
        f,
        "\n<section id='{}'><h2>{}, seed {} {}</h2>",
        run.name(),
        run.drill,
        run.seed,
        Badge(run.verdict)
    )?;
    run.error.iter().try_for_each(|error| write!(f, "<p>{}</p>", Text(error)))?;
    if !run.timeline.steps.is_empty() {
        write!(f, "{}", Chart(run))?;
        totals(f, run)?;
        checks(f, run)?;
        faults(f, run)?;
    }
    write!(f, "</section>")
}

fn totals(f: &mut Formatter, run: &Run) -> fmt::Result {
    let Counts { confirmed, refused, rolled_back, unknown, resent, delivered, repeats, dead_letters } =
        run.judgement.counts;
    write!(f, "<p><b>Sent:</b> {confirmed} confirmed, {refused} refused, {rolled_back} rolled back, ")?;
    write!(f, "{unknown} unknown; {resent} were sent again.<br><b>Delivered:</b> {delivered} copies, ")?;
    write!(f, "with {repeats} repeats and {dead_letters} dead letters.")?;
    if let Some(latency) = &run.timeline.latency {
        let [p50, p99, p999, max] =
            [latency.p50_us, latency.p99_us, latency.p999_us, latency.max_us].map(time_text);
        write!(f, "<br><b>Time to confirm:</b> median {p50}, 99% {p99}, 99.9% {p999}, slowest {max}.")?;
    }
    write!(f, "</p>")
}

fn checks(f: &mut Formatter, run: &Run) -> fmt::Result {
    headings(f, "checks", &["Check", "Cases", "Violations"])?;
    for finding in &run.judgement.checks {
        let class = if finding.violations > 0 { "broken" } else { "" };
        write!(f, "<tr class='{class}'><td>{}", finding.promise)?;
        finding.examples.iter().try_for_each(|example| write!(f, "<br><code>{}</code>", Text(example)))?;
        write!(f, "<td>{}<td>{}", finding.cases, finding.violations)?;
    }
    write!(f, "</table>")
}

fn faults(f: &mut Formatter, run: &Run) -> fmt::Result {
    let faults = &run.judgement.faults;
    let open = if faults.len() <= 20 { " open" } else { "" };
    write!(f, "<details{open}><summary>Faults injected: {}</summary>", faults.len())?;
    headings(f, "faults", &["Fault", "Seen", "At", "Outage", "Pause"])?;
    for (number, impact) in (1..).zip(faults) {
        let fault = &impact.injection;
        let (action, evidence) =
            (Text(&fault.action), Text(fault.evidence.as_deref().unwrap_or("no effect")));
        write!(
            f,
            "<tr><td>{number}. {}: {action}<td>{evidence}<td>{:.1} s",
            fault.fault,
            seconds(fault.from)
        )?;
        write!(f, "<td>{}<td>{}", time_text(impact.outage), time_text(impact.pause))?;
    }
    write!(f, "</table></details>")
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::history::{Event, History, Injection, Lane, Master};

    #[test]
    fn what_a_node_or_a_command_says_stays_text() {
        let text = || "<img src='x'>".to_owned();
        let master = Master { broker: text(), epoch: 1, node: text() }.into();
        let history = History {
            lanes: vec![Lane { events: vec![(5, Event::Witnessed { master, asked: 1 })], ..Lane::default() }],
            injections: vec![Injection {
                fault: "kill",
                from: 2,
                to: 9,
                action: text(),
                evidence: Some(text()),
            }],
            breakdown: Some(text()),
            ..History::default()
        };
        let runs =
            vec![Run::new("kill", 1, &history, None), Run::new("kill", 2, &History::default(), Some(text()))];
        let page = Page(&Report { began: String::new(), subject: text(), rate: 1, runs }).to_string();
        assert!(
            page.contains("0 passed, 1 failed, 1 not run") && page.contains("&#60;img src=&#39;x&#39;&#62;")
        );
        assert!(!page.contains("<img") && !page.contains("NaN"), "{page}");
    }
}
