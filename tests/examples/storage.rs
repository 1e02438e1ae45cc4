//! Measures disk, memory and recovery at full size. `tests/storage-drill` runs it against a release build.

#[path = "../tests/storage/bulk.rs"]
mod bulk;
#[allow(dead_code, reason = "the node's tests use the rest")]
#[path = "../tests/node/client.rs"]
mod client;
#[path = "../tests/storage/scale.rs"]
mod scale;

use std::process::ExitCode;

use ferrymq_tests::{Builder, Cluster};

use crate::client::{KIB, MIB};

type Drill = fn(&str, Builder);

const DRILLS: [(&str, Drill); 3] = [("compaction", compaction), ("backlog", backlog), ("breadth", breadth)];
const MODES: [&str; 2] = ["standalone", "raft"];

fn main() -> ExitCode {
    let (modes, drills): (Vec<_>, Vec<_>) =
        std::env::args().skip(1).partition(|word| MODES.contains(&&**word));
    if !drills.iter().all(|word| DRILLS.iter().any(|(name, _)| name == word)) {
        eprintln!("usage: tests/storage-drill [compaction | backlog | breadth | standalone | raft]...");
        return ExitCode::from(2);
    }
    let is_chosen =
        |chosen: &[String], name: &str| chosen.is_empty() || chosen.iter().any(|word| word == name);
    for (name, drill) in DRILLS.into_iter().filter(|(name, _)| is_chosen(&drills, name)) {
        for mode in MODES.into_iter().filter(|mode| is_chosen(&modes, mode)) {
            drill(
                &format!("{name}, {mode}"),
                if mode == "raft" { Cluster::builder().raft(3) } else { Cluster::builder() },
            );
        }
    }
    ExitCode::SUCCESS
}

fn mib(bytes: u64) -> String {
    format!("{:.1} MiB", bytes as f64 / MIB as f64)
}

fn compaction(title: &str, builder: Builder) {
    let cluster = builder.config(scale::ONE_DELIVERY).start();
    let (live, disks) = scale::compaction(&cluster, 2_000_000, KIB, 10_000, 200 * MIB as u64);
    let disks = Vec::from_iter(disks.into_iter().map(mib)).join(", ");
    println!("{title}: after 2,000,000 messages of 1 KiB, {} are live and the disks hold {disks}", mib(live));
}

fn backlog(title: &str, builder: Builder) {
    let cluster = builder.start();
    let mut before = (0, 0);
    for messages in [0, 300_000, 5_000_000] {
        let found = scale::backlog(&cluster, before.0, messages);
        let [resident, peak, restarted] =
            [found.resident_bytes, found.peak_bytes, found.restarted_bytes].map(mib);
        let failover = found
            .failover
            .map_or(String::new(), |gap| format!("failover {gap:.2?} ({:.2?} to die), ", found.death));
        println!(
            "{title}: {messages} messages: {resident} resident (peak {peak}); {failover}restart {:.2?}, then {restarted}",
            found.restart
        );
        // From here on the cache is full, so what is added is the index.
        if before.0 > 0 {
            println!(
                "{title}: {} bytes for each further message",
                (found.resident_bytes - before.1) / (messages - before.0)
            );
        }
        before = (messages, found.resident_bytes);
    }
}

fn breadth(title: &str, builder: Builder) {
    let resident = scale::breadth(&builder.start(), 10_000, 5_000);
    println!(
        "{title}: 10,000 queues, each with a consumer, on 5,000 connections: {} resident",
        mib(resident)
    );
}
