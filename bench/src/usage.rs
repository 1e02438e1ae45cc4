//! What processes cost, from `/proc`.

use std::fs;
use std::time::Duration;

/// Linux reports CPU time in these, whatever its own clock is.
const TICK: Duration = Duration::from_millis(10);
/// Of user time and then system time, among the fields that follow the name in `stat`.
const USER_TIME_FIELD: usize = 11;

/// Of all its threads. `None` once it has ended.
pub fn cpu_time(pid: u32) -> Option<Duration> {
    let stat = fs::read_to_string(format!("/proc/{pid}/stat")).ok()?;
    let fields = stat.rsplit_once(')')?.1.split_whitespace().skip(USER_TIME_FIELD).take(2);
    Some(TICK * fields.map(|ticks| ticks.parse::<u32>().ok()).sum::<Option<u32>>()?)
}

pub fn resident_mib(pid: u32) -> Option<f64> {
    mib(&format!("/proc/{pid}/status"), "VmRSS:")
}

/// From a file with lines such as `MemTotal: 1024 kB`.
pub fn mib(file: &str, key: &str) -> Option<f64> {
    let text = fs::read_to_string(file).ok()?;
    let kib = text.lines().find_map(|line| line.strip_prefix(key))?.split_whitespace().next()?;
    Some(kib.parse::<f64>().ok()? / 1024.0)
}

/// Of some processes, since it was made. One that ends keeps its last reading.
pub struct Usage {
    /// Each one's id, and its first and latest CPU time.
    processes: Vec<(u32, Duration, Duration)>,
    peak_mib: f64,
}

impl Usage {
    pub fn of(pids: &[u32]) -> Self {
        let processes = pids.iter().filter_map(|&pid| cpu_time(pid).map(|time| (pid, time, time))).collect();
        Self { processes, peak_mib: 0.0 }
    }

    pub fn sample(&mut self) {
        for (pid, _, latest) in &mut self.processes {
            *latest = cpu_time(*pid).unwrap_or(*latest);
        }
        let resident = self.processes.iter().filter_map(|&(pid, ..)| resident_mib(pid));
        self.peak_mib = self.peak_mib.max(resident.sum());
    }

    /// `None` without a process or a message.
    pub fn cpu_us_each(&self, messages: u64) -> Option<f64> {
        let spent: Duration =
            self.processes.iter().map(|&(_, first, latest)| latest.saturating_sub(first)).sum();
        (messages > 0 && !self.processes.is_empty()).then(|| spent.as_secs_f64() * 1e6 / messages as f64)
    }

    /// The most that they held together.
    pub fn peak_mib(&self) -> Option<f64> {
        (!self.processes.is_empty()).then_some(self.peak_mib)
    }
}
