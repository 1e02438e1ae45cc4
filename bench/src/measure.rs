//! Carries out one workload on one site.

use std::ffi::OsString;
use std::path::Path;
use std::time::Duration;

use serde::Serialize;
use serde_json::Value;

use crate::error::{Doing, Error, Result};
use crate::flow::{Account, Flow, Shape};
use crate::meter::{Meter, Until};
use crate::report::{Figures, Measurement, say};
use crate::site::{Site, last_lines};
use crate::usage::resident_mib;
use crate::workload::{BACKLOG, Method, PIPELINED, SYNC16, Workload};

/// How long a new broker is left alone before its memory is read.
const REST: Duration = Duration::from_secs(2);
/// How long consumers wait for a late duplicate.
const LINGER: Duration = Duration::from_millis(200);
/// During `upkeep`, one message in this many stays behind, so that no segment can simply be deleted.
const STRAGGLER_SHARE: u32 = 100;
/// `upkeep` takes this many times as long as the others, to meet several checkpoints.
const UPKEEP_LENGTH: u32 = 4;

#[derive(Clone, Copy, Serialize)]
pub struct Settings {
    pub body_bytes: u32,
    #[serde(serialize_with = "seconds")]
    pub warmup: Duration,
    #[serde(serialize_with = "seconds")]
    pub duration: Duration,
    #[serde(serialize_with = "seconds")]
    pub prewarm: Duration,
    #[serde(serialize_with = "seconds")]
    pub timeout: Duration,
    pub backlog: u32,
    pub deep_backlog: u32,
}

fn seconds<S: serde::Serializer>(duration: &Duration, serializer: S) -> Result<S::Ok, S::Error> {
    serializer.serialize_f64(duration.as_secs_f64())
}

pub struct Bench<'a> {
    site: &'a mut Site,
    settings: Settings,
    meter: Meter,
    /// Those made so far, which outlast an error.
    pub measurements: Vec<Measurement>,
}

impl<'a> Bench<'a> {
    pub fn new(site: &'a mut Site, settings: Settings, label: String) -> Self {
        let meter = Meter::new(label, &site.pids, settings.timeout);
        Self { site, settings, meter, measurements: Vec::new() }
    }

    /// Load that is not measured, for a JIT compiler to work on. Every broker gets the same.
    pub async fn prewarm(&mut self) -> Result<()> {
        for shape in [SYNC16, PIPELINED] {
            let mut flow = self.start(shape).await?;
            self.watch("warming", &mut flow, Until::Elapsed(self.settings.prewarm / 2)).await?;
            flow.stop_producers();
            self.watch("settling", &mut flow, Until::Delivered).await?;
            let account = self.close(flow).await?;
            if !account.is_sound() {
                self.enter("prewarm", shape, Figures::default(), account);
            }
        }
        Ok(())
    }

    pub async fn run(&mut self, workload: &Workload, shape: Shape, source: &Path) -> Result<()> {
        let Settings { duration, backlog, deep_backlog, .. } = self.settings;
        let name = workload.name;
        match workload.method {
            Method::Idle => self.idle(name).await,
            Method::Timed | Method::Bridge | Method::Failover => self.timed(name, shape, duration).await?,
            Method::Java => self.java(name, shape, source).await?,
            Method::Backlog => {
                let filled = self.fill(shape, backlog).await?;
                self.drain(filled, Some(["fill", "drain"])).await?;
            }
            Method::BesideBacklog => {
                let filled = self.fill(BACKLOG, deep_backlog).await?;
                self.timed(name, shape, duration).await?;
                self.drain(filled, Some(["deep-fill", "deep-drain"])).await?;
            }
            Method::Upkeep => {
                let filled = self.fill(BACKLOG, backlog).await?;
                let rate = shape.rate.map(|rate| rate.div_ceil(STRAGGLER_SHARE));
                let mut stragglers = self.flow(Shape { producers: 1, rate, ..BACKLOG }).await?;
                stragglers.start_producers(None).await?;
                self.timed(name, shape, duration * UPKEEP_LENGTH).await?;
                stragglers.stop_producers();
                self.drain((stragglers, Figures::default()), None).await?;
                self.drain(filled, None).await?;
            }
        }
        Ok(())
    }

    async fn idle(&mut self, name: &'static str) {
        tokio::time::sleep(REST).await;
        let figures = Figures {
            start_ms: self.site.start_time.map(|time| time.as_secs_f64() * 1e3),
            idle_rss_mib: self.site.pids.iter().filter_map(|&pid| resident_mib(pid)).reduce(f64::max),
            ..Figures::default()
        };
        self.measurements.push(Measurement { workload: name, shape: None, figures, account: None });
    }

    async fn timed(&mut self, name: &'static str, shape: Shape, duration: Duration) -> Result<()> {
        let mut flow = self.start(shape).await?;
        self.watch("warming", &mut flow, Until::Elapsed(self.settings.warmup)).await?;
        if shape.fails_over && self.site.is_given() {
            say(format_args!("kill the master within {}", humantime::format_duration(duration)));
        }
        flow.start_timing();
        let mut kill_at = shape.fails_over.then_some(duration / 3);
        // Only a steady rate leaves time to look at the files.
        let before = shape.rate.and_then(|_| self.site.store_files());
        let (mut files, mut listed) = (before.clone(), 0);
        let poll = |elapsed: Duration| {
            if kill_at.take_if(|at| elapsed >= *at).is_some() {
                self.site.kill_master();
            }
            if let Some(files) = files.as_mut().filter(|_| elapsed.as_secs() > listed) {
                listed = elapsed.as_secs();
                files.extend(self.site.store_files().into_iter().flatten());
            }
        };
        let mut figures = self.meter.watch("measuring", &mut flow, Until::Elapsed(duration), poll).await?;
        flow.stop_producers();
        self.watch("settling", &mut flow, Until::Delivered).await?;

        let made = |kind: &str| {
            let is_of_kind = |file: &&OsString| Path::new(file).extension().is_some_and(|it| it == kind);
            Some(files.as_ref()?.difference(before.as_ref()?).filter(is_of_kind).count() as f64)
        };
        (figures.checkpoints, figures.compactions) = (made("checkpoint"), made("pack"));
        figures.send_ms = flow.timing().send.percentiles();
        figures.confirm_ms = flow.timing().confirm.percentiles();
        figures.delivery_ms = flow.timing().delivery.percentiles().filter(|_| !shape.fails_over);
        figures.max_confirm_gap_ms = Some(flow.timing().confirm_gap_ms());
        let account = self.close(flow).await?;
        self.enter(name, shape, figures, account);
        Ok(())
    }

    async fn fill(&mut self, shape: Shape, messages: u32) -> Result<(Flow, Figures)> {
        let mut flow = self.flow(shape).await?;
        flow.start_producers(Some(messages)).await?;
        let figures = self.watch("filling", &mut flow, Until::Sent(messages.into())).await?;
        Ok((flow, figures))
    }

    /// Without `names`, only a fault is entered.
    async fn drain(
        &mut self,
        (mut flow, fill): (Flow, Figures),
        names: Option<[&'static str; 2]>,
    ) -> Result<()> {
        flow.start_consumers().await?;
        let drain = self.watch("draining", &mut flow, Until::Delivered).await?;
        let (shape, account) = (flow.shape(), self.close(flow).await?);
        match names {
            Some(names) => {
                names.into_iter().zip([fill, drain]).for_each(|it| self.enter(it.0, shape, it.1, account))
            }
            None if account.is_sound() => {}
            None => self.enter("background", shape, Figures::default(), account),
        }
        Ok(())
    }

    /// Through the load driver of the tests, which keeps its own books.
    async fn java(&mut self, name: &'static str, shape: Shape, source: &Path) -> Result<()> {
        let whole = |duration: Duration| duration.as_secs_f64().ceil().to_string();
        let pids = Vec::from_iter(self.site.pids.iter().map(u32::to_string)).join(",");
        let mut driver = tokio::process::Command::new(source.join("tests/load/run"));
        driver.args([
            "pipelined",
            "--url",
            &format!("tcp://{}", self.site.producers.addresses[0]),
            "--pids",
            &pids,
        ]);
        driver.args(["--warmup", &whole(self.settings.warmup), "--seconds", &whole(self.settings.duration)]);
        let output = driver.kill_on_drop(true).output().await.doing("run tests/load/run")?;
        let report: Value = serde_json::from_slice(&output.stdout).unwrap_or_default();
        let count = |key: &str| report[key].as_u64().unwrap_or(0);
        let account = Account {
            sent: count("sent"),
            confirmed: count("confirmed"),
            received: count("received"),
            lost: count("lost"),
            duplicates: count("duplicates"),
            corrupt: count("corrupt"),
            ..Account::default()
        };
        if !output.status.success() && account.is_sound() {
            let said = String::from_utf8_lossy(&[output.stderr, output.stdout].concat()).into_owned();
            return Err(Error::Unfit(format!("the Java driver failed: {}", last_lines(&said))));
        }
        let figures = Figures {
            seconds: report["seconds"].as_f64(),
            msgs_per_s: report["msgs_per_s"].as_f64(),
            broker_cpu_us_per_msg: report["broker_cpu_us_per_msg"].as_f64(),
            client_cpu_us_per_msg: report["client_cpu_us_per_msg"].as_f64(),
            broker_peak_rss_mib: report["broker_peak_rss_mib"].as_f64(),
            ..Figures::default()
        };
        self.enter(name, shape, figures, account);
        Ok(())
    }

    async fn flow(&self, shape: Shape) -> Result<Flow> {
        Flow::new(shape, self.settings.body_bytes, &self.site.producers, &self.site.consumers).await
    }

    async fn start(&self, shape: Shape) -> Result<Flow> {
        let mut flow = self.flow(shape).await?;
        flow.start_consumers().await?;
        flow.start_producers(None).await?;
        Ok(flow)
    }

    async fn watch(&self, phase: &str, flow: &mut Flow, until: Until) -> Result<Figures> {
        self.meter.watch(phase, flow, until, drop).await
    }

    /// The destinations of a flow that went wrong are left to be looked at.
    async fn close(&self, mut flow: Flow) -> Result<Account> {
        tokio::time::sleep(LINGER).await;
        flow.check()?;
        let account = flow.account();
        if account.is_sound()
            && let Err(error) = flow.remove().await
        {
            say(format_args!("some destinations named bench.* are left: {error}"));
        }
        Ok(account)
    }

    fn enter(&mut self, workload: &'static str, shape: Shape, figures: Figures, account: Account) {
        self.measurements.push(Measurement { workload, shape: Some(shape), figures, account: Some(account) });
    }
}
