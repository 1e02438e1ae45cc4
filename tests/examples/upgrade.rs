//! Mixes this release with the last one of format level 1, which `FERRYMQ_FORMER_BIN` names. `tests/upgrade-drill`
//! builds both and runs it.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};
use std::process::{Command, ExitCode};
use std::time::Instant;
use std::{env, fs};

use ferrymq_tests::load::Load;
use ferrymq_tests::postgres::Postgres;
use ferrymq_tests::{Builder, Cluster, Node, Process, ferrymq, wait_until};

const WARMUP_SECONDS: u64 = 2;
/// The rolls must end within this.
const LOAD_SECONDS: u64 = 60;

const DRILLS: [(&str, fn()); 5] = [
    ("raft", raft),
    ("shared-file", shared_file),
    ("postgres", postgres),
    ("founding", founding),
    ("standalone", standalone),
];

fn former() -> Command {
    Command::new(env::var_os("FERRYMQ_FORMER_BIN").expect("run tests/upgrade-drill"))
}

fn three_voters() -> Builder {
    Cluster::builder().raft(3).ha("election_timeout = '1s'")
}

/// Starts the nodes, one by each release in turn.
fn start(builder: Builder, releases: &[fn() -> Command]) -> Cluster {
    let cluster = builder.prepare();
    for (node, release) in cluster.nodes().iter().zip(releases.iter().cycle()) {
        node.spawn_with(release());
    }
    cluster.await_ready();
    cluster
}

fn upgrade(node: &Node) -> (Option<i32>, String) {
    let (code, process) = node.command(&["cluster", "upgrade", "--yes"]);
    (code, process.stdout() + &process.stderr())
}

#[track_caller]
fn assert_blocked_by(asked: &Node, culprit: &str) {
    let (code, said) = upgrade(asked);
    assert!(code == Some(1) && said.contains(culprit) && said.contains("stays at format level 1"), "{said}");
}

/// Restarts the node, and waits until messages are consumed again.
fn switch(cluster: &Cluster, node: &Node, release: Command) {
    node.terminate();
    node.spawn_with(release);
    cluster.await_ready();
    let consumed = || cluster.queue("load.ledger")["dequeued"].as_u64().unwrap_or(0);
    let before = consumed();
    wait_until("the load to go on", || consumed().abs_diff(before) >= 300);
}

/// Up, back and up again, then to the new level, all under load. `is_blocked` is called before the last roll's last
/// node, and is told that node.
fn roll(name: &str, builder: Builder, is_blocked: impl Fn(&Cluster, &Node)) -> Cluster {
    let cluster = start(builder, &[former]);
    let load = Load::start("ledger", &cluster.failover_url(), WARMUP_SECONDS, LOAD_SECONDS);
    let began = Instant::now();
    for release in [ferrymq, former] {
        for node in cluster.standbys().into_iter().chain([cluster.master()]) {
            switch(&cluster, node, release());
        }
    }
    // The master goes before the last standby, so that masters of each release serve standbys of the other.
    let (master, mut standbys) = (cluster.master(), cluster.standbys());
    let last = standbys.pop().expect("a standby");
    for node in standbys.into_iter().chain([master]) {
        switch(&cluster, node, ferrymq());
    }
    if cluster.master().name == last.name {
        switch(&cluster, last, former());
    }
    is_blocked(&cluster, last);
    switch(&cluster, last, ferrymq());
    assert_eq!(cluster.master().status()["format"]["level"], 1);
    let (code, said) = upgrade(cluster.master());
    assert!(code == Some(0) && said.contains("Raised"), "{said}");
    switch(&cluster, cluster.master(), ferrymq());
    let took = began.elapsed();
    assert!(took.as_secs() < LOAD_SECONDS, "the load ended before the rolls did");

    let report = load.finish();
    assert_eq!(report["out_of_order"], 0, "{report}");
    assert!(cluster.queue("ActiveMQ.DLQ").is_null(), "messages were dead-lettered");
    println!(
        "{name}: rolled in {took:.0?}; {} confirmed, 0 lost, {} flagged duplicates, longest confirm gap {} ms",
        report["confirmed"], report["duplicates"], report["max_confirm_gap_ms"]
    );
    cluster
}

fn files(dir: &Path) -> BTreeMap<PathBuf, Vec<u8>> {
    let mut all = BTreeMap::new();
    for path in fs::read_dir(dir).unwrap().map(|entry| entry.unwrap().path()) {
        if path.is_dir() {
            all.extend(files(&path));
        } else {
            all.insert(path.clone(), fs::read(path).unwrap());
        }
    }
    all
}

/// The former release must exit with these words, and leave the store to this one as it was.
fn assert_former_refuses_the_store(cluster: &Cluster, words: &str) {
    for node in cluster.standbys().into_iter().chain([cluster.master()]) {
        node.terminate();
    }
    let node = &cluster.nodes()[0];
    let before = files(&node.data_dir);
    node.retire();
    node.spawn_with(former());
    assert_eq!(node.wait().code(), Some(1));
    println!("  the former release: {}", node.await_log(words));
    assert!(files(&node.data_dir) == before, "it has changed the files");
    cluster.start_all();
}

fn raft() {
    let cluster = roll("raft", three_voters(), |cluster, last| {
        for asked in cluster.nodes() {
            assert_blocked_by(asked, &format!("node {:?} knows only", last.name));
        }
    });
    assert_former_refuses_the_store(&cluster, "has format version 2");

    let (master, standby) = (cluster.master(), cluster.standbys()[0]);
    standby.terminate();
    standby.wipe();
    standby.spawn_with(former());
    println!("  as an empty peer: {}", standby.await_log("uses format level 2"));
    master.await_log(&format!("node {:?} knows only levels up to 1", standby.name));
    standby.terminate();
    standby.spawn();
    cluster.await_ready();
}

fn shared_file() {
    let builder = Cluster::builder().nodes(3).data_dir("share").ha("mode = 'shared-file'");
    let cluster = roll("shared-file", builder, |cluster, last| {
        assert_blocked_by(cluster.master(), &format!("node {:?} cannot be asked", last.name));
    });
    assert_former_refuses_the_store(&cluster, "has format version 2");
}

fn in_database(server: &Postgres) -> Builder {
    Cluster::builder().nodes(3).ha(&format!("mode = 'postgres'\nurl = '{}'", server.url()))
}

fn postgres() {
    let server = Postgres::start();
    let cluster = roll("postgres", in_database(&server), |cluster, _| {
        assert_blocked_by(cluster.master(), "the standby that connects from 127.0.0.1:");
    });
    assert_former_refuses_the_store(&cluster, "have schema version 2");
}

/// Whichever release founds a Raft broker with a node of the former one, it starts at the first level.
fn founding() {
    for (releases, new, old) in [([ferrymq, former], 0, 1), ([former, ferrymq], 1, 0)] {
        let cluster = start(three_voters(), &releases);
        let (new, old) = (&cluster.nodes()[new], &cluster.nodes()[old]);
        for master in [old, new] {
            assert_eq!(new.command(&["cluster", "transfer", &master.name]).0, Some(0));
            cluster.await_ready();
            assert_blocked_by(new, &format!("node {:?} knows only", old.name));
        }
        assert_eq!(new.status()["format"]["level"], 1);
    }
    println!("founding: both mixed brokers started at level 1");
}

/// An empty store stays at the first level, and backups go both ways until the upgrade.
fn standalone() {
    let cluster = start(Cluster::builder(), &[former]);
    let node = cluster.master();
    let former_reads_a_backup = |name: &str| {
        let file = cluster.dir().join(name);
        assert_eq!(node.command(&["backup", file.to_str().unwrap()]).0, Some(0));
        let (code, restore) = Process::run(former().arg("restore").arg(file).arg("--check"));
        (code == Some(0)).then_some(()).ok_or(restore.stderr())
    };
    for release in [ferrymq, former, ferrymq] {
        node.terminate();
        node.spawn_with(release());
        cluster.await_ready();
        former_reads_a_backup(&node.pid().to_string()).unwrap();
    }
    assert!(upgrade(node).1.contains("Raised"));
    println!("standalone: went up, back and up");
    print!("  the former release, of a backup: {}", former_reads_a_backup("upgraded").unwrap_err());
    assert_former_refuses_the_store(&cluster, "has format version 2");
}

fn main() -> ExitCode {
    let wanted = Vec::from_iter(env::args().skip(1));
    if !wanted.iter().all(|name| DRILLS.iter().any(|(known, _)| known == name)) {
        eprintln!("usage: tests/upgrade-drill [{}]...", DRILLS.map(|(name, _)| name).join(" | "));
        return ExitCode::from(2);
    }
    for (name, drill) in DRILLS {
        if wanted.is_empty() || wanted.iter().any(|wanted| wanted == name) {
            drill();
        }
    }
    ExitCode::SUCCESS
}
