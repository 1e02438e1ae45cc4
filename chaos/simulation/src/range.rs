//! Starts the process of each seed, and sums up what they report.

use std::fs::{self, File};
use std::num::NonZeroUsize;
use std::ops::Range;
use std::process::{Command, ExitStatus};
use std::{io, thread};

use parking_lot::Mutex;

/// What is counted, and the words of a transcript that show it.
const TALLIES: [(&str, &str); 12] = [
    ("faults", "fault: "),
    ("processes ended", "has ended by"),
    ("power losses that took writes", "has lost unsynced writes"),
    ("torn tails cut", "torn"),
    ("epochs", ", is master: epoch"),
    ("catch-ups from a checkpoint", "installed"),
    ("wiped nodes replaced", "votes again"),
    ("bridge links made", "bridge is up"),
    ("confirms", " Confirmed("),
    ("resends", "resending #"),
    ("deliveries", " Delivered {"),
    ("deliveries flagged", "flagged: true"),
];

pub fn parse(text: &str) -> Result<Range<u64>, &'static str> {
    let range = text.split_once("..").and_then(|(from, to)| Some(from.parse().ok()?..to.parse().ok()?));
    range.filter(|range| !range.is_empty()).ok_or("write FROM..TO, with FROM below TO")
}

/// Returns the transcript, whose last line is the verdict. The files are in memory, where a sync costs nothing.
pub fn launch(seed: u64, log: &str) -> io::Result<(String, ExitStatus)> {
    let dir = tempfile::Builder::new()
        .prefix(&format!("ferrymq-{}-", std::process::id()))
        .tempdir_in("/dev/shm")?;
    let transcript = dir.path().join("transcript");
    let mut command = Command::new("/proc/self/exe");
    command.args(["here", &seed.to_string(), log]).current_dir(&dir).stdout(File::create(&transcript)?);
    let status = command.status()?;
    let mut transcript = fs::read_to_string(transcript)?;
    if status.code().is_none() {
        transcript += &format!("ended by {status}; a seed that spins gets {} s\n", crate::CPU_SECONDS_MAX);
    }
    Ok((transcript, status))
}

/// Whether every seed passed.
pub fn run(seeds: Range<u64>, jobs: Option<NonZeroUsize>) -> io::Result<bool> {
    let jobs = jobs.map_or_else(thread::available_parallelism, Ok)?;
    let (left, totals, failed) = (Mutex::new(seeds.clone()), Mutex::new([0; TALLIES.len()]), Mutex::new(0));
    let work = || {
        while let Some(seed) = { left.lock().next() } {
            let (transcript, status) = launch(seed, crate::LOG)?;
            if !status.success() {
                *failed.lock() += 1;
                println!("seed {seed}: {}", transcript.lines().last().unwrap_or_default());
            }
            let counts = TALLIES.map(|(_, words)| transcript.matches(words).count());
            totals.lock().iter_mut().zip(counts).for_each(|(total, count)| *total += count);
            if seed > seeds.start && seed % 1000 == 0 {
                eprintln!("at seed {seed}");
            }
        }
        io::Result::Ok(())
    };
    thread::scope(|scope| {
        let workers = Vec::from_iter((0..jobs.get()).map(|_| scope.spawn(work)));
        workers.into_iter().try_for_each(|worker| worker.join().expect("a worker does not panic"))
    })?;
    for ((name, _), total) in TALLIES.iter().zip(totals.into_inner()) {
        println!("{total:>9} {name}");
    }
    let failed = failed.into_inner();
    println!("{failed} of {} seeds broke a promise", seeds.end - seeds.start);
    Ok(failed == 0)
}
