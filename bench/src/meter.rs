//! Watches one phase of a flow: shows its progress, and measures its rate and cost.

use std::time::{Duration, Instant};

use indicatif::{ProgressBar, ProgressStyle};

use crate::error::Result;
use crate::flow::Flow;
use crate::report::Figures;
use crate::usage::Usage;

const POLL: Duration = Duration::from_millis(10);
const SAMPLE: Duration = Duration::from_millis(250);
const BAR_STEPS: u64 = 1000;

/// When a phase is over.
#[derive(Clone, Copy)]
pub enum Until {
    /// Counts what is both confirmed and delivered.
    Elapsed(Duration),
    /// The producers have ended, after about this many messages.
    Sent(u64),
    Delivered,
}

pub struct Meter {
    label: String,
    pids: Vec<u32>,
    /// How long a phase that waits for messages may go without any.
    timeout: Duration,
}

impl Meter {
    pub fn new(label: String, pids: &[u32], timeout: Duration) -> Self {
        Self { label, pids: pids.to_vec(), timeout }
    }

    /// A phase that times out ends like any other: the flow's account says what is missing. `poll` is called often,
    /// with the time so far.
    pub async fn watch(
        &self,
        phase: &str,
        flow: &mut Flow,
        until: Until,
        mut poll: impl FnMut(Duration),
    ) -> Result<Figures> {
        let count = |flow: &Flow| match until {
            Until::Elapsed(_) => flow.confirmed().min(flow.delivered()),
            Until::Sent(_) => flow.confirmed(),
            Until::Delivered => flow.delivered(),
        };
        let style = ProgressStyle::with_template("{prefix} [{bar:20}] {wide_msg}").expect("a sound template");
        let bar = ProgressBar::new(BAR_STEPS).with_style(style.progress_chars("=> "));
        let bar = bar.with_prefix(format!("{}: {phase}", self.label));
        let (mut broker, mut client) = (Usage::of(&self.pids), Usage::of(&[std::process::id()]));
        let (began, before) = (Instant::now(), count(flow));
        let (mut sampled, mut moved) = (Duration::ZERO, (Duration::ZERO, 0));
        let (elapsed, messages) = loop {
            tokio::time::sleep(POLL).await;
            flow.check()?;
            let (elapsed, messages) = (began.elapsed(), count(flow) - before);
            poll(elapsed);
            if moved.1 != flow.confirmed() + flow.delivered() {
                moved = (elapsed, flow.confirmed() + flow.delivered());
            }
            let is_stalled = elapsed - moved.0 > self.timeout;
            let (is_over, share) = match until {
                Until::Elapsed(length) => (elapsed >= length, elapsed.div_duration_f64(length)),
                Until::Sent(all) => (is_stalled || flow.is_sent(), count(flow) as f64 / all as f64),
                Until::Delivered => {
                    (is_stalled || flow.is_delivered(), count(flow) as f64 / flow.confirmed() as f64)
                }
            };
            if is_over {
                break (elapsed, messages);
            }
            if elapsed - sampled >= SAMPLE {
                sampled = elapsed;
                broker.sample();
                bar.set_position((share * BAR_STEPS as f64) as u64);
                bar.set_message(format!("{:.0} a second", messages as f64 / elapsed.as_secs_f64()));
            }
        };
        broker.sample();
        client.sample();
        Ok(Figures {
            seconds: Some(elapsed.as_secs_f64()),
            msgs_per_s: Some(messages as f64 / elapsed.as_secs_f64()),
            broker_cpu_us_per_msg: broker.cpu_us_each(messages),
            client_cpu_us_per_msg: client.cpu_us_each(messages),
            broker_peak_rss_mib: broker.peak_mib(),
            ..Figures::default()
        })
    }
}
