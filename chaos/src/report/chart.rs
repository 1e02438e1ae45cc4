//! One run as a drawing: faults, mastership, throughput and latency over one axis of time.

use std::collections::BTreeSet;
use std::fmt::{self, Display, Formatter};

use super::html::Text;
use super::timeline::Step;
use super::{Run, time_text};
use crate::history::{Micros, seconds};

const WIDTH: f64 = 1000.0;
const LEFT: f64 = 90.0;
const PLOT_WIDTH: f64 = WIDTH - LEFT - 20.0;
const ROW: f64 = 18.0;
const PANEL: f64 = 120.0;
/// Above a panel, for its title.
const GAP: f64 = 36.0;
const CHARACTER_WIDTH: f64 = 6.2;

pub struct Chart<'a>(pub &'a Run);

/// A name, a class, and the height at each step as a share of the panel's.
type Series<'a> = (&'a str, &'a str, &'a dyn Fn(&Step) -> Option<f64>);

impl Chart<'_> {
    fn end(&self) -> Micros {
        self.0.timeline.step_us * self.0.timeline.steps.len() as u64
    }

    fn x(&self, at: Micros) -> f64 {
        LEFT + PLOT_WIDTH * at as f64 / self.end() as f64
    }

    fn bar(
        &self,
        f: &mut Formatter,
        class: &str,
        span: [Micros; 2],
        [y, height]: [f64; 2],
        tip: &str,
    ) -> fmt::Result {
        let (x, width) = (self.x(span[0]), (self.x(span[1]) - self.x(span[0])).max(1.0));
        write!(f, "<rect class='{class}' x='{x:.1}' y='{y}' width='{width:.1}' height='{height}'>")?;
        write!(f, "<title>{}</title></rect>", Text(tip))
    }

    fn faults(&self, f: &mut Formatter, bottom: f64) -> fmt::Result {
        label(f, "end", LEFT - 8.0, 11.0, "fault")?;
        for (number, fault) in (1..).zip(self.0.judgement.faults.iter().map(|impact| &impact.injection)) {
            let (span, tip) =
                ([fault.from, fault.to], format!("{number}. {}: {}", fault.fault, fault.action));
            self.bar(f, "shade", span, [0.0, bottom], &tip)?;
            self.bar(f, "fault", span, [0.0, ROW - 4.0], &tip)?;
            let fits =
                |text: &String| text.len() as f64 * CHARACTER_WIDTH < self.x(fault.to) - self.x(fault.from);
            if let Some(text) =
                [format!("{number}. {}", fault.fault), number.to_string()].into_iter().find(fits)
            {
                label(f, "middle over", self.x(fault.from.midpoint(fault.to)), 11.0, &text)?;
            }
        }
        Ok(())
    }

    fn masters(&self, f: &mut Formatter, nodes: &BTreeSet<&String>) -> fmt::Result {
        for (row, &node) in (1..).zip(nodes) {
            let y = f64::from(row) * ROW;
            label(f, "end", LEFT - 8.0, y + 11.0, node)?;
            for reign in self.0.judgement.masters.iter().filter(|reign| reign.master.node == *node) {
                let tip = format!("{node} is master, epoch {}", reign.master.epoch);
                self.bar(f, "master", [reign.from, reign.to], [y + 2.0, ROW - 8.0], &tip)?;
            }
        }
        Ok(())
    }

    /// `marks` are spread evenly from the bottom to the top.
    fn panel(
        &self,
        f: &mut Formatter,
        top: f64,
        title: &str,
        marks: &[String],
        series: [Series; 2],
    ) -> fmt::Result {
        let y = |share: f64| top + PANEL * (1.0 - share);
        label(f, "title", LEFT, top - 10.0, title)?;
        for (index, mark) in marks.iter().enumerate() {
            let y = y(index as f64 / (marks.len() - 1) as f64);
            write!(f, "<path class='grid' d='M{LEFT} {y:.1}h{PLOT_WIDTH}'/>")?;
            label(f, "end", LEFT - 8.0, y + 4.0, mark)?;
        }
        for ((name, class, share), x) in series.into_iter().zip([WIDTH - 220.0, WIDTH - 120.0]) {
            write!(f, "<path class='{class}' d='M{x} {}h14", top - 14.0)?;
            let (step_us, mut pen) = (self.0.timeline.step_us, 'M');
            for (index, step) in (0..).zip(&self.0.timeline.steps) {
                if let Some(share) = share(step) {
                    write!(f, "{pen}{:.1} {:.1}h0", self.x(index * step_us + step_us / 2), y(share))?;
                }
                pen = if share(step).is_some() { 'L' } else { 'M' };
            }
            write!(f, "'/>")?;
            label(f, "", x + 19.0, top - 10.0, name)?;
        }
        Ok(())
    }

    fn throughput(&self, f: &mut Formatter, top: f64) -> fmt::Result {
        let timeline = &self.0.timeline;
        let rate = |messages: u64| messages as f64 / seconds(timeline.step_us);
        let peak = timeline.steps.iter().map(|step| step.confirmed.max(step.delivered)).max().unwrap_or(0);
        let mark = round_up(rate(peak) / 3.0);
        let marks = Vec::from_iter(
            (0..=(rate(peak) / mark).ceil().max(1.0) as u32).map(|index| f64::from(index) * mark),
        );
        let share = |messages| Some(rate(messages) / marks[marks.len() - 1]);
        let series: [Series; 2] = [
            ("delivered", "second", &|step| share(step.delivered)),
            ("confirmed", "first", &|step| share(step.confirmed)),
        ];
        self.panel(f, top, "Messages a second", &Vec::from_iter(marks.iter().map(f64::to_string)), series)
    }

    fn latency(&self, f: &mut Formatter, top: f64) -> fmt::Result {
        let marks = ["0.1 ms", "1 ms", "10 ms", "100 ms", "1 s", "10 s", "100 s"].map(str::to_owned);
        let decades_up = |time: Micros| (time as f64 / 100.0).log10().clamp(0.0, 6.0);
        let decades =
            decades_up(self.0.timeline.latency.as_ref().map_or(0, |all| all.max_us)).ceil().max(2.0);
        let series: [Series; 2] = [
            ("slowest", "second", &|step| Some(decades_up(step.latency.as_ref()?.max_us) / decades)),
            ("median", "first", &|step| Some(decades_up(step.latency.as_ref()?.p50_us) / decades)),
        ];
        self.panel(f, top, "Time to confirm", &marks[..=decades as usize], series)
    }
}

impl Display for Chart<'_> {
    fn fmt(&self, f: &mut Formatter) -> fmt::Result {
        let nodes = BTreeSet::from_iter(self.0.judgement.masters.iter().map(|reign| &reign.master.node));
        let top = (nodes.len() + 1) as f64 * ROW + GAP;
        let bottom = top + 2.0 * PANEL + GAP;
        let about = format!("Faults, mastership, throughput and latency over {}", time_text(self.end()));
        write!(f, "<svg viewBox='0 0 {WIDTH} {}' role='img' aria-label='{about}'>", bottom + 22.0)?;
        self.faults(f, bottom)?;
        self.masters(f, &nodes)?;
        self.throughput(f, top)?;
        self.latency(f, top + PANEL + GAP)?;
        for second in (0..=self.end() / 1_000_000).step_by(round_up(seconds(self.end()) / 12.0) as usize) {
            label(f, "middle", self.x(second * 1_000_000), bottom + 17.0, &format!("{second} s"))?;
        }
        write!(f, "</svg>")
    }
}

fn label(f: &mut Formatter, class: &str, x: f64, y: f64, text: &str) -> fmt::Result {
    write!(f, "<text class='{class}' x='{x:.1}' y='{y:.1}'>{}</text>", Text(text))
}

/// To 1, 2, 5, 10, 20 and so on.
fn round_up(value: f64) -> f64 {
    let decade = 10_f64.powf(value.max(1.0).log10().floor());
    [1.0, 2.0, 5.0]
        .into_iter()
        .map(|digit| digit * decade)
        .find(|&round| round >= value)
        .unwrap_or(10.0 * decade)
}
