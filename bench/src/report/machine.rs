//! What the figures were measured on.

use std::fmt;
use std::os::unix::fs::FileExt;
use std::time::Instant;
use std::{env, fs, io, thread};

use serde::Serialize;

use crate::usage::mib;

const SYNCS: usize = 51;
const TMPFS: rustix::fs::FsWord = 0x0102_1994;

#[derive(Serialize)]
pub struct Machine {
    cpu: String,
    cores: usize,
    memory_mib: f64,
    /// The median for rewriting 4 KiB in `TMPDIR`.
    sync_ms: f64,
    /// What makes the figures misleading.
    pub warnings: Vec<&'static str>,
}

impl Machine {
    pub fn probe() -> io::Result<Self> {
        let cpus = fs::read_to_string("/proc/cpuinfo")?;
        let model = cpus.lines().find_map(|line| line.strip_prefix("model name")?.split_once(": "));
        let (file, mut syncs) = (tempfile::tempfile()?, Vec::new());
        for _ in 0..SYNCS {
            let began = Instant::now();
            file.write_all_at(&[1; 4096], 0)?;
            file.sync_data()?;
            syncs.push(began.elapsed());
        }
        syncs.sort();
        let is_in_memory = rustix::fs::statfs(env::temp_dir())?.f_type == TMPFS;
        let warnings = [
            (
                cfg!(debug_assertions),
                "This is a debug build. Build with --release for figures that mean something.",
            ),
            (is_in_memory, "TMPDIR is in memory, where a sync costs nothing. Point it at a disk."),
        ];
        Ok(Self {
            cpu: model.map_or(env::consts::ARCH, |(_, model)| model).to_owned(),
            cores: thread::available_parallelism()?.get(),
            memory_mib: mib("/proc/meminfo", "MemTotal:").unwrap_or_default(),
            sync_ms: syncs[SYNCS / 2].as_secs_f64() * 1e3,
            warnings: warnings.into_iter().filter_map(|(applies, text)| applies.then_some(text)).collect(),
        })
    }
}

impl fmt::Display for Machine {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Self { cpu, cores, memory_mib, sync_ms, .. } = self;
        write!(f, "{cores} cores of {cpu}, {:.0} GiB, {sync_ms:.2} ms for a sync", memory_mib / 1024.0)
    }
}
