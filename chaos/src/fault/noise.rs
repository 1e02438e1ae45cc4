//! Lets all the [neighbours](super::neighbours) loose at once, and holds the broker to its bounds meanwhile.

use std::time::{Duration, Instant};
use std::{fs, thread};

use super::neighbours::{self, Street};
use super::{Blow, Stage};
use crate::error::{Doing, Error, Result};
use crate::history::Micros;
use crate::wait;

/// One injection. Every neighbour then hangs up, and comes back with the next.
const STORM: Duration = Duration::from_secs(30);
/// Before a neighbour that has been dropped comes back.
const SULK: Duration = Duration::from_secs(1);
const MEMORY_MIB_MAX: u64 = 512;
const P99_MAX: Micros = 50_000;
const WAIT_MAX: Micros = 500_000;

/// What a cgroup of 512 MiB makes of the limits.
pub const LIMITS: &str = "
[limits]
index_bytes = '128MiB'
transit_bytes = '64MiB'
non_persistent_memory_bytes = '32MiB'
message_bytes = '16MiB'
connections = 2048
destinations = 16384
";

pub fn storm(stage: &mut Stage) -> Result<Blow> {
    let (index, master) = stage.master()?;
    let (from, node) = (stage.load.recorder().now(), stage.node(index));
    let member = stage.local().member(index);
    let street = Street { stomp: member.stomp, http: member.http, until: Instant::now() + STORM };
    let logged_before = member.log().len();
    for neighbour in neighbours::ALL {
        // None outlasts the storm, and an interrupted drill does not wait for them.
        thread::spawn(move || {
            while Instant::now() < street.until {
                thread::sleep(if neighbour(street).is_ok() { Duration::ZERO } else { SULK });
            }
        });
    }
    let mut unanswered_probes = 0;
    while Instant::now() < street.until {
        stage.local().check()?;
        let probe = ferrymq_tests::http_get(&format!("http://{}/healthz", node.http));
        unanswered_probes += u32::from(probe.is_none_or(|(status, _)| status != 200));
        wait::pause(Duration::from_secs(1))?;
    }
    stage.await_service()?;

    let (p99, longest) = confirm_times(stage, from);
    let peaks = stage.everyone().into_iter().map(|index| peak_mib(stage.local().member(index).pid()));
    let peak = peaks.collect::<Result<Vec<_>>>()?.into_iter().max().unwrap_or(0);
    let has_elected = node.as_master() != Some(master);
    let figures = format!(
        "p99 {} ms, longest wait {} ms, {peak} MiB at most, {unanswered_probes} probes unanswered, {} election",
        p99 / 1000,
        longest / 1000,
        if has_elected { "an" } else { "no" }
    );
    if p99 > P99_MAX || longest > WAIT_MAX || peak > MEMORY_MIB_MAX || unanswered_probes > 0 || has_elected {
        return Err(Error::Overrun(figures));
    }
    let log = stage.local().member(index).log();
    let warnings = log.get(logged_before..).unwrap_or_default().matches("WARN").count();
    let evidence = (warnings > 0).then(|| format!("the master warned of them {warnings} times; {figures}"));
    Ok(Blow { action: format!("let {} kinds of client misbehave", neighbours::ALL.len()), evidence })
}

/// The 99th percentile and the longest, of how long the load has waited for its confirms since `from`.
fn confirm_times(stage: &Stage, from: Micros) -> (Micros, Micros) {
    let lanes = stage.load.recorder().history().lanes.clone();
    let confirms = lanes.iter().filter(|lane| !lane.witness).flat_map(|lane| lane.confirms());
    let mut times = Vec::from_iter(confirms.filter(|&(at, ..)| at >= from).map(|(_, time, _)| time));
    times.sort_unstable();
    let at =
        |share: usize| times.get(times.len().saturating_sub(1) * share / 100).copied().unwrap_or(Micros::MAX);
    (at(99), at(100))
}

/// The most memory that the process has ever had.
fn peak_mib(pid: u32) -> Result<u64> {
    let status = fs::read_to_string(format!("/proc/{pid}/status")).doing("read a node's memory")?;
    let kib =
        status.lines().find_map(|line| line.strip_prefix("VmHWM:")?.trim().strip_suffix(" kB")?.parse().ok());
    kib.map(|kib: u64| kib / 1024).ok_or_else(|| Error::Unfit("the kernel does not report VmHWM".to_owned()))
}
