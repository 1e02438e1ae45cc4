//! Runs every workload on every side. One broker runs at a time, and the report is saved after each step.

use std::path::PathBuf;
use std::process::Command;
use std::time::SystemTime;

use crate::client::Endpoint;
use crate::error::{Doing, Error, Result};
use crate::flow::Shape;
use crate::measure::{Bench, Settings};
use crate::report::{Machine, Note, Report, say};
use crate::side::{Broker, Side};
use crate::site::{self, Programs, Site};
use crate::workload::{Method, Workload};

/// The Java driver knows no other.
const JAVA_BODY_BYTES: u32 = 1024;

pub struct Plan {
    pub workloads: Vec<(&'static Workload, Shape)>,
    pub sides: Vec<Side>,
    pub runs: u32,
    pub settings: Settings,
    pub programs: Programs,
    pub url: Option<Endpoint>,
    pub consumer_url: Option<Endpoint>,
    pub pids: Vec<u32>,
    pub out: PathBuf,
}

/// A side's broker, which one workload leaves to the next.
struct Standing {
    site: Site,
    is_warm: bool,
}

impl Plan {
    /// Finds what would stop the run later, fetches the peers, and begins the report.
    pub fn prepare(&self) -> Result<Report> {
        let pairs = self.sides.iter().flat_map(|side| self.workloads.iter().map(move |(it, _)| (side, it)));
        let skipped = Vec::from_iter(pairs.filter_map(|(side, workload)| {
            let reason = self.obstacle(side, workload)?.to_owned();
            Some(Note { side: side.name, workload: workload.name, reason })
        }));
        if skipped.len() == self.sides.len() * self.workloads.len() {
            let Note { side, workload, reason } = &skipped[0];
            return Err(Error::Unfit(format!("{workload} cannot run on {side}: {reason}")));
        }
        if self.sides.iter().any(Side::is_ferrymq) {
            let (program, mut command) =
                (self.programs.ferrymq.display(), Command::new(&self.programs.ferrymq));
            let version = command.arg("--version").output();
            if !version
                .doing(format!("run {program}; build it, or name it with --ferrymq"))?
                .stdout
                .starts_with(b"ferrymq ")
            {
                return Err(Error::Unfit(format!("{program} is not the ferrymq program")));
            }
        }
        for &side in self.sides.iter().filter(|side| !side.is_ferrymq() && side.broker != Broker::Given) {
            say(format_args!("{}: fetching", side.name));
            site::fetch(side, &self.programs.source)?;
        }
        let report = Report {
            began: humantime::format_rfc3339_seconds(SystemTime::now()).to_string(),
            machine: Machine::probe().doing("try the disk in TMPDIR")?,
            settings: self.settings,
            results: Vec::new(),
            errors: Vec::new(),
            skipped,
        };
        report.machine.warnings.iter().for_each(say);
        self.save(&report).map(|()| report)
    }

    pub async fn run(&self, report: &mut Report) -> Result<()> {
        for (run, &side) in (1..=self.runs).flat_map(|run| self.sides.iter().map(move |side| (run, side))) {
            let mut standing = None;
            for &(workload, shape) in self.workloads.iter().filter(|it| self.obstacle(&side, it.0).is_none())
            {
                if let Err(error) = self.step(run, side, (workload, shape), &mut standing, report).await {
                    say(format_args!("{} {}: {error}", side.name, workload.name));
                    report.errors.push(Note {
                        side: side.name,
                        workload: workload.name,
                        reason: error.to_string(),
                    });
                }
                self.save(report)?;
            }
        }
        Ok(())
    }

    /// A broker that has met an error or a fault, or has a bridge, is not used again.
    async fn step(
        &self,
        run: u32,
        side: Side,
        (workload, shape): (&Workload, Shape),
        standing: &mut Option<Standing>,
        report: &mut Report,
    ) -> Result<()> {
        let bridged = workload.method == Method::Bridge;
        let Standing { mut site, mut is_warm } = match standing.take().filter(|_| !bridged) {
            Some(standing) => standing,
            None => {
                Standing { site: self.start(side, bridged).await?, is_warm: self.settings.prewarm.is_zero() }
            }
        };
        let mut bench = Bench::new(&mut site, self.settings, format!("{} {}", side.name, workload.name));
        let result = async {
            if !is_warm && workload.method != Method::Idle {
                bench.prewarm().await?;
                is_warm = true;
            }
            bench.run(workload, shape, &self.programs.source).await
        };
        let result = result.await;
        bench.measurements.into_iter().for_each(|measurement| report.add(side.name, run, measurement));
        if result.is_ok() && !bridged && !shape.fails_over {
            *standing = Some(Standing { site, is_warm });
        }
        result
    }

    async fn start(&self, side: Side, bridged: bool) -> Result<Site> {
        let Some(url) = &self.url else {
            say(format_args!("{}: starting", side.name));
            return Site::start(side, bridged, &self.programs).await;
        };
        let consumers = self.consumer_url.as_ref().filter(|_| bridged).unwrap_or(url);
        Ok(Site::given(url.clone(), consumers.clone(), self.pids.clone()))
    }

    fn obstacle(&self, side: &Side, workload: &Workload) -> Option<&'static str> {
        let is_other_size = workload.method == Method::Java && self.settings.body_bytes != JAVA_BODY_BYTES;
        let obstacle = side.obstacle(workload.method, self.consumer_url.is_some());
        obstacle.or(is_other_size.then_some("the Java driver sends 1024 bytes"))
    }

    fn save(&self, report: &Report) -> Result<()> {
        report.save(&self.out).doing(format!("write to {}", self.out.display()))
    }
}
