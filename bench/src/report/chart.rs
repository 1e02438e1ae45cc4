//! Bar charts in SVG: a panel for each workload or figure, with a bar for each side.

use super::{BROKER_CPU, GAP, IDLE_MEMORY, MEMORY, Metric, P50, P99, P99_9, RATE, Report, number};
use crate::side::SIDES;

const WIDTH: usize = 720;
const LINE: usize = 20;
const BARS_AT: usize = 170;
const BAR_MAX: f64 = 470.0;
const OURS: &str = "#1f6fb2";
const THEIRS: &str = "#9aa3ad";

/// Each file's name and text.
pub fn draw(report: &Report) -> [(&'static str, String); 4] {
    let workloads = report.workloads();
    let (paced, flat_out): (Vec<_>, Vec<_>) =
        workloads.iter().partition(|name| ["latency", "upkeep", "failover"].contains(name));
    let panels = |workloads: &[&'static str], metrics: &[Metric]| {
        Vec::from_iter(workloads.iter().flat_map(|&name| metrics.iter().map(move |&metric| (name, metric))))
    };
    [
        ("throughput.svg", "Throughput: more is better", panels(&flat_out, &[RATE])),
        ("cpu.svg", "CPU time of all nodes: less is better", panels(&flat_out, &[BROKER_CPU])),
        (
            "latency.svg",
            "From when a send was due to its delivery: less is better",
            [panels(&paced, &[P50, P99, P99_9]), panels(&["failover"], &[GAP])].concat(),
        ),
        ("memory.svg", "Resident memory: less is better", panels(&flat_out, &[IDLE_MEMORY, MEMORY])),
    ]
    .map(|(file, title, panels)| (file, chart(report, title, &panels)))
}

fn chart(report: &Report, title: &str, panels: &[(&str, Metric)]) -> String {
    let mut y = LINE + 6;
    let mut shapes = format!("<text x='12' y='{y}' font-size='16' font-weight='bold'>{title}</text>\n");
    for &(workload, metric) in panels {
        let sides = report.sides().into_iter();
        let bars =
            Vec::from_iter(sides.filter_map(|side| Some((side, report.median(side, workload, metric)?))));
        let Some(longest) = bars.iter().map(|bar| bar.1).reduce(f64::max) else { continue };
        y += LINE * 3 / 2;
        shapes += &format!("<text x='12' y='{y}' font-weight='bold'>{workload}: {}</text>\n", metric.title);
        for (side, value) in bars {
            y += LINE;
            let length = (value / longest.max(f64::MIN_POSITIVE) * BAR_MAX).ceil() as usize;
            let fill = if SIDES.iter().any(|it| it.name == side && it.is_ferrymq()) { OURS } else { THEIRS };
            let (top, label_at, value_at) = (y - 12, BARS_AT - 8, BARS_AT + length + 6);
            shapes += &format!(
                "<text x='{label_at}' y='{y}' text-anchor='end'>{side}</text>\
                 <rect x='{BARS_AT}' y='{top}' width='{length}' height='15' fill='{fill}'/>\
                 <text x='{value_at}' y='{y}'>{}</text>\n",
                number(value)
            );
        }
    }
    let height = y + LINE;
    format!(
        "<svg xmlns='http://www.w3.org/2000/svg' width='{WIDTH}' height='{height}' viewBox='0 0 {WIDTH} {height}' \
         font-family='sans-serif' font-size='13' fill='#1c2329' role='img'>\n<title>{title}</title>\n\
         <rect width='100%' height='100%' fill='white'/>\n{shapes}</svg>\n"
    )
}
