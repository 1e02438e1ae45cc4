//! The report as Markdown that also reads well in a terminal.

use super::{
    BROKER_CPU, CHECKPOINTS, CLIENT_CPU, COMPACTIONS, CONFIRM_P99, GAP, IDLE_MEMORY, MEMORY, Metric, Note,
    P50, P99, P99_9, RATE, Report, START, aims, number, plain,
};

/// Flat out, a delivery's latency is only the length of the queue.
fn metrics(workload: &str) -> &'static [Metric] {
    match workload {
        "idle" => &[START, IDLE_MEMORY],
        "latency" => &[RATE, P50, P99, P99_9, CONFIRM_P99, BROKER_CPU],
        "upkeep" => &[RATE, P50, P99, P99_9, CHECKPOINTS, COMPACTIONS],
        "failover" => &[GAP],
        _ => &[RATE, BROKER_CPU, CLIENT_CPU, MEMORY, CONFIRM_P99],
    }
}

pub fn write(report: &Report) -> String {
    let runs = report.results.iter().map(|row| row.run).max().unwrap_or(1);
    let mut text = format!(
        "# Benchmark of {}\n\n{}. Persistent messages of {} bytes. {}\n",
        report.began,
        report.machine,
        report.settings.body_bytes,
        if runs > 1 { format!("Medians of {runs} runs.") } else { "One run.".to_owned() },
    );
    text.extend(report.machine.warnings.iter().map(|warning| format!("\n**{warning}**\n")));
    for workload in report.workloads() {
        text += &format!("\n## {workload}\n\n{}", figures(report, workload));
    }
    let verdicts = aims::judge(report);
    if !verdicts.is_empty() {
        let mut rows = vec![["side", "workload", "figure", "value", "aim", ""].map(String::from).to_vec()];
        rows.extend(verdicts.iter().map(|it| {
            let value = number(it.value);
            vec![
                it.side.to_owned(),
                it.workload.to_owned(),
                it.figure.to_owned(),
                it.against.map_or(value.clone(), |against| format!("{value} x {against}")),
                it.aim.to_string(),
                if it.met { "met" } else { "MISSED" }.to_owned(),
            ]
        }));
        text += &format!("\n## Aims\n\n{}", table(&rows, 0..0));
    }
    for (title, notes) in [("Not applicable", &report.skipped), ("Could not be measured", &report.errors)] {
        if !notes.is_empty() {
            text += &format!("\n## {title}\n\n");
        }
        for Note { side, workload, reason } in notes {
            text += &format!("- {side} {workload}: `{}`\n", plain(reason).replace('`', "'"));
        }
    }
    text
}

fn figures(report: &Report, workload: &'static str) -> String {
    let sides = Vec::from_iter(report.sides().into_iter().filter(|it| report.rows(it, workload).count() > 0));
    let is_there =
        |metric: &&Metric| sides.iter().any(|side| report.median(side, workload, **metric).is_some());
    let metrics = Vec::from_iter(metrics(workload).iter().filter(is_there));
    let titles = ["side"].into_iter().chain(metrics.iter().map(|metric| metric.title)).chain(["messages"]);
    let mut rows = vec![Vec::from_iter(titles.map(String::from))];
    for side in sides {
        let values = metrics.iter().map(|metric| report.median(side, workload, **metric).map(number));
        let cells = values.map(Option::unwrap_or_default);
        rows.push(
            [side.to_owned()].into_iter().chain(cells).chain([verdict(report, side, workload)]).collect(),
        );
    }
    table(&rows, 1..metrics.len() + 1)
}

fn verdict(report: &Report, side: &str, workload: &str) -> String {
    let accounts = Vec::from_iter(report.rows(side, workload).filter_map(|row| row.measurement.account));
    let [confirmed, doubled] = accounts
        .iter()
        .fold([0, 0], |[confirmed, doubled], it| [confirmed + it.confirmed, doubled + it.duplicates]);
    match accounts.iter().find(|account| !account.is_sound()) {
        Some(account) => format!("FAILED: {account}"),
        None if accounts.is_empty() => "none".to_owned(),
        None if doubled > 0 => format!("all {} arrived, {doubled} again", number(confirmed as f64)),
        None => format!("all {} arrived", number(confirmed as f64)),
    }
}

/// The first row has the titles. The columns of `numeric` are aligned to the right.
fn table(rows: &[Vec<String>], numeric: std::ops::Range<usize>) -> String {
    let width = |column: usize| rows.iter().map(|row| row[column].chars().count()).fold(3, usize::max);
    let line = |cell: &dyn Fn(usize, usize) -> String| {
        format!("| {} |\n", Vec::from_iter((0..rows[0].len()).map(|it| cell(it, width(it)))).join(" | "))
    };
    let mut lines = Vec::from_iter(rows.iter().map(|row| {
        line(&|column, width| match numeric.contains(&column) {
            true => format!("{:>width$}", row[column]),
            false => format!("{:width$}", row[column]),
        })
    }));
    let rule = |column, width| format!("{:->width$}", if numeric.contains(&column) { ":" } else { "" });
    lines.insert(1, line(&rule));
    lines.concat()
}
