//! Real file systems that fill up, and disks that are slow.

use std::fs::{self, File};
use std::io::{self, ErrorKind};
use std::path::{Path, PathBuf};
use std::process::Command;
use std::sync::atomic::{AtomicU64, Ordering::SeqCst};
use std::thread;
use std::time::{Duration, SystemTime};

use ferrymq_core::Timestamp;
use ferrymq_tests::{Builder, Cluster, Node, Process, wait_until};

use crate::bulk::{block_on, drain, flood, peak_bytes};
use crate::client::{Connection, KIB, MIB, assert_holds, message};
use crate::raft;

const DISK_MIB: usize = 24;
const MESSAGE_BYTES: usize = 32 * KIB;
/// So many messages fill a disk.
const DISKFUL: u64 = (DISK_MIB * MIB / MESSAGE_BYTES) as u64;
const FULL: &str = "at its disk limit";
const OUT_OF_SPACE: &str = "out of disk space";

struct Tmpfs(PathBuf);

impl Tmpfs {
    fn mount(dir: &Path) -> Self {
        fs::create_dir(dir).unwrap();
        let size = format!("size={DISK_MIB}m");
        let (code, mount) =
            Process::run(Command::new("mount").args(["-t", "tmpfs", "-o", &size, "tmpfs"]).arg(dir));
        assert_eq!(code, Some(0), "CANNOT MOUNT A TMPFS, so a full disk is NOT TESTED: {}", mount.stderr());
        Self(dir.to_owned())
    }

    /// Takes every block that is left, as another program might.
    fn fill(&self) {
        let copied = io::copy(
            &mut io::repeat(1),
            &mut File::options().create(true).append(true).open(self.0.join("filler")).unwrap(),
        );
        assert_eq!(copied.unwrap_err().kind(), ErrorKind::StorageFull);
    }
}

impl Drop for Tmpfs {
    /// Lazily, since the nodes may still be running.
    fn drop(&mut self) {
        let unmounted = Command::new("umount").arg("--lazy").arg(&self.0).status();
        assert!(thread::panicking() || unmounted.unwrap().success());
    }
}

/// Runs the test in both modes, with default settings and a small file system for each node.
fn on_small_disks(test: impl Fn(&Cluster, &[Tmpfs])) {
    for cluster in [Cluster::builder(), raft()].map(Builder::prepare) {
        let disks = Vec::from_iter(cluster.nodes().iter().map(|node| Tmpfs::mount(&node.data_dir)));
        cluster.start_all();
        test(&cluster, &disks);
    }
}

/// Sends from `first` on until the connection ends, with a few in flight, and counts the confirmed.
fn produce(node: &Node, first: u64, confirmed: &AtomicU64) {
    let connection = Connection::open(node.openwire);
    block_on(async {
        let send = |number| connection.client.send(message("q", number, MESSAGE_BYTES), None);
        let mut confirms = std::collections::VecDeque::new();
        for number in first.. {
            confirms.push_back(send(number).await.ok()?);
            if confirms.len() > 64 {
                confirms.pop_front()?.await.ok()?;
                confirmed.fetch_add(1, SeqCst);
            }
        }
        Some(())
    });
}

/// Kills the nodes when dropped, which ends a producer even if the test is failing.
struct Outage<'a>(&'a Cluster);

impl Drop for Outage<'_> {
    fn drop(&mut self) {
        self.0.nodes().iter().filter(|node| !node.has_ended()).for_each(Node::kill);
    }
}

#[test]
#[ignore = "needs the right to mount a tmpfs; run tests/run"]
fn a_disk_full_of_messages_holds_producers_restarts_and_resumes_when_drained() {
    on_small_disks(|cluster, _| {
        let (master, confirmed) = (cluster.master(), AtomicU64::new(0));
        thread::scope(|scope| {
            let _outage = Outage(cluster);
            scope.spawn(|| produce(master, 0, &confirmed));
            master.await_log(FULL);
            // Disk that is only prepared ahead may come back, and let a few more in.
            wait_until("the producer to be held", || {
                let before = confirmed.load(SeqCst);
                thread::sleep(Duration::from_secs(1));
                confirmed.load(SeqCst) == before
            });
            cluster.await_ready();
        });
        cluster.start_all();
        let stored = cluster.queue("q")["ready"].as_u64().unwrap();
        assert!(
            stored >= confirmed.into_inner() && stored as usize * MESSAGE_BYTES > DISK_MIB * MIB / 3,
            "{stored}"
        );

        let end = stored + DISKFUL;
        thread::scope(|scope| {
            scope.spawn(|| flood(cluster.master(), "q", stored..end, MESSAGE_BYTES));
            drain(cluster.master(), "q", 0..end, |_| true);
        });
        cluster.await_ready();
    });
}

#[test]
#[ignore = "needs the right to mount a tmpfs; run tests/run"]
fn a_disk_that_another_program_fills_can_be_restarted_on_and_drained() {
    on_small_disks(|cluster, disks| {
        flood(cluster.master(), "q", 0..2000, KIB);
        disks.iter().for_each(Tmpfs::fill);
        cluster.nodes().iter().for_each(|node| drop(node.await_log(FULL)));
        drain(cluster.master(), "q", 0..1000, |_| true);
        cluster.kill_all();
        disks.iter().for_each(Tmpfs::fill);
        cluster.start_all();

        let producer = Connection::open(cluster.master().openwire);
        let held = producer.offer("held", 0, KIB);
        drain(cluster.master(), "q", 1000..2000, |_| true);
        assert_eq!(cluster.queue("held")["ready"].as_u64().unwrap_or(0), 0);
        disks.iter().for_each(|disk| fs::remove_file(disk.0.join("filler")).unwrap());
        producer.wait(held).unwrap();
        assert_holds(cluster, "held", 0..1);
    });
}

/// Their dead letters take more than the reserve of these disks.
const EXPIRING: u64 = 16_000;
const DEAD: &str = "ActiveMQ.DLQ";

/// Returns when they expire.
fn send_expiring(node: &Node, after: Duration) -> SystemTime {
    let (connection, due) = (Connection::open(node.openwire), SystemTime::now() + after);
    let expires = Timestamp::default() + due.duration_since(SystemTime::UNIX_EPOCH).unwrap();
    let send = |number| {
        let mut message = message("q", number, 16);
        message.head.expires = Some(expires);
        connection.wait(connection.client.send(message, None)).unwrap()
    };
    for confirm in Vec::from_iter((0..EXPIRING).map(send)) {
        connection.wait(confirm).unwrap();
    }
    due
}

fn ready(cluster: &Cluster, queue: &str) -> u64 {
    cluster.queue(queue)["ready"].as_u64().unwrap_or(0)
}

#[test]
#[ignore = "needs the right to mount a tmpfs; run tests/run"]
fn a_backlog_that_expires_on_a_full_disk_can_be_restarted_on_and_drained() {
    on_small_disks(|cluster, disks| {
        let due = send_expiring(cluster.master(), Duration::from_secs(4));
        disks.iter().for_each(Tmpfs::fill);
        wait_until("the backlog to expire", || SystemTime::now() > due && ready(cluster, DEAD) > 0);
        cluster.kill_all();
        cluster.start_all();
        drain(cluster.master(), DEAD, 0..EXPIRING, |_| true);
        assert_eq!([ready(cluster, "q"), ready(cluster, DEAD)], [0, 0]);
    });
}

/// A release that did not hold dead letters back left its stores so.
#[test]
#[ignore = "needs the right to mount a tmpfs; run tests/run"]
fn a_store_whose_dead_letters_have_taken_its_last_block_and_its_reserve_recovers() {
    on_small_disks(|cluster, disks| {
        send_expiring(cluster.master(), Duration::ZERO);
        wait_until("the backlog to expire", || ready(cluster, DEAD) == EXPIRING);
        let has_checkpoint = |node: &Node| {
            let mut files = fs::read_dir(&node.data_dir).unwrap().flatten();
            files.any(|file| {
                file.path().extension() == Some("checkpoint".as_ref())
                    && file.metadata().is_ok_and(|found| found.len() > 40 * EXPIRING)
            })
        };
        wait_until("a checkpoint on each node", || cluster.nodes().iter().all(has_checkpoint));
        let has_compressed = |node: &Node| {
            let files = fs::read_dir(&node.data_dir).unwrap();
            let mut contents = files.filter_map(|file| fs::read(file.ok()?.path()).ok());
            contents.any(|content| content.get(8..12) == Some(b"zlib"))
        };
        // A start may find room enough in the spare segment that it deletes. The next one does not.
        wait_until("every node to have had to make room", || {
            cluster.kill_all();
            for (node, disk) in cluster.nodes().iter().zip(disks).filter(|(node, _)| !has_compressed(node)) {
                fs::write(node.data_dir.join("reserve"), "").unwrap();
                disk.fill();
            }
            cluster.start_all();
            cluster.nodes().iter().all(has_compressed)
        });
        drain(cluster.master(), DEAD, 0..EXPIRING / 2, |_| true);
        cluster.kill_all();
        cluster.start_all();

        disks.iter().for_each(|disk| fs::remove_file(disk.0.join("filler")).unwrap());
        wait_until("the compressed files to be copied out", || !cluster.nodes().iter().any(has_compressed));
        drain(cluster.master(), DEAD, EXPIRING / 2..EXPIRING, |_| true);
        flood(cluster.master(), "q", 0..10, KIB);
    });
}

#[test]
#[ignore = "needs the right to mount a tmpfs; run tests/run"]
fn a_message_larger_than_the_disk_leaves_room_to_restart_drain_and_resume() {
    let cluster = Cluster::builder().prepare();
    let node = &cluster.nodes()[0];
    let _disk = Tmpfs::mount(&node.data_dir);
    cluster.start_all();
    flood(node, "q", 0..100, KIB);
    let producer = Connection::open(node.openwire);
    let confirm = producer.offer("large", 0, (DISK_MIB + 4) * MIB);
    node.await_log(FULL);
    node.kill();
    assert!(producer.wait(confirm).is_err());
    cluster.start_all();
    drain(node, "q", 0..100, |_| true);
    flood(node, "q", 0..DISKFUL / 4, MESSAGE_BYTES);
}

#[test]
#[ignore = "needs the right to mount a tmpfs; run tests/run"]
fn spilled_non_persistent_messages_leave_the_disk_to_persistent_ones() {
    let cluster = Cluster::builder().config("[limits]\nnon_persistent_memory_bytes = '1MiB'").prepare();
    let node = &cluster.nodes()[0];
    let _disk = Tmpfs::mount(&node.data_dir);
    cluster.start_all();
    let producer = Connection::open(node.openwire);
    thread::scope(|scope| {
        let _outage = Outage(&cluster);
        scope.spawn(|| {
            block_on(async {
                for number in 0..DISKFUL {
                    let mut fleeting = message("fleeting", number, MESSAGE_BYTES);
                    fleeting.head.persistent = false;
                    drop(producer.client.send(fleeting, None).await.ok()?);
                }
                Some(())
            })
        });
        node.await_log("kept for persistent messages");
        flood(node, "q", 0..10, KIB);
        assert!(!node.log().contains(FULL));
    });
}

/// Node a is master and has a large disk. So many of the others have small ones.
fn with_small_standbys(count: usize) -> (Cluster, Vec<Tmpfs>) {
    let cluster = raft().prepare();
    let disks = Vec::from_iter(cluster.nodes()[3 - count..].iter().map(|node| Tmpfs::mount(&node.data_dir)));
    cluster.start_all();
    assert_eq!(cluster.master().command(&["cluster", "transfer", "a"]).0, Some(0));
    cluster.await_ready();
    (cluster, disks)
}

#[test]
#[ignore = "needs the right to mount a tmpfs; run tests/run"]
fn a_standby_whose_disk_another_program_fills_holds_up_nobody_and_resumes_when_space_is_freed() {
    let (cluster, disks) = with_small_standbys(1);
    let [master, _, small] = cluster.nodes() else { unreachable!() };
    disks[0].fill();
    flood(master, "q", 0..300, MESSAGE_BYTES);
    small.await_log(OUT_OF_SPACE);
    small.kill();
    small.start();
    flood(master, "q", 300..310, MESSAGE_BYTES);
    fs::remove_file(disks[0].0.join("filler")).unwrap();
    cluster.await_ready();
    assert_eq!(master.command(&["cluster", "transfer", &small.name]).0, Some(0));
    assert_holds(&cluster, "q", 0..310);
}

#[test]
#[ignore = "needs the right to mount a tmpfs; run tests/run"]
fn a_standby_that_is_too_small_for_the_backlog_resumes_when_it_is_drained() {
    let (cluster, _disks) = with_small_standbys(1);
    let [master, roomy, small] = cluster.nodes() else { unreachable!() };
    flood(master, "q", 0..DISKFUL * 3 / 2, MESSAGE_BYTES);
    small.await_log(OUT_OF_SPACE);
    drain(master, "q", 0..DISKFUL * 3 / 2, |_| true);
    small.await_log("installed the checkpoint");
    roomy.kill();
    flood(master, "q", 0..10, MESSAGE_BYTES);
    assert_holds(&cluster, "q", 0..10);
}

#[test]
#[ignore = "needs the right to mount a tmpfs; run tests/run"]
fn a_quorum_of_full_disks_holds_producers_while_consumers_drain() {
    let (cluster, _disks) = with_small_standbys(2);
    let master = cluster.master();
    thread::scope(|scope| {
        scope.spawn(|| flood(master, "q", 0..DISKFUL * 3 / 2, MESSAGE_BYTES));
        master.await_log("too few voters have room");
        assert!(cluster.queue("q")["ready"].as_u64().unwrap() < DISKFUL);
        drain(master, "q", 0..DISKFUL * 3 / 2, |_| true);
    });
    cluster.await_ready();
}

#[test]
#[ignore = "needs strace and the right to attach it; run tests/run"]
fn a_write_that_finds_no_space_even_in_the_reserve_is_not_confirmed_and_waits() {
    let cluster = Cluster::standalone();
    let node = cluster.master();
    let connection = Connection::open(node.openwire);
    let full = node.strace(&["-o", "/dev/null", "-e", "trace=pwritev", "-e", "inject=pwritev:error=ENOSPC"]);
    let confirm = connection.offer("q", 0, KIB);
    node.await_log("writing waits until space is freed");
    assert_eq!(cluster.queue("q")["ready"].as_u64().unwrap_or(0), 0);
    wait_until("the node to say that it serves nobody", || node.command(&["ready"]).0 == Some(3));
    drop(full);
    connection.wait(confirm).unwrap();
    node.kill();
    node.start();
    assert_holds(&cluster, "q", 0..1);
}

/// Delays each of the node's fdatasync calls for as long as the result lives.
fn slow_down(node: &Node, delay: &str) -> Process {
    let inject = format!("inject=fdatasync:delay_enter={delay}");
    node.strace(&["-o", "/dev/null", "-e", "trace=fdatasync", "-e", &inject])
}

#[test]
#[ignore = "needs strace and the right to attach it; run tests/run"]
fn a_slow_disk_on_one_standby_does_not_set_the_pace() {
    let cluster = raft().start();
    let (master, standby) = (cluster.master(), cluster.standbys()[0]);
    let slow = slow_down(standby, "600s");
    let connection = Connection::open(master.openwire);
    (0..100).for_each(|number| connection.send("q", number..number + 1, KIB));
    let members = master.status()["raft"]["members"].as_array().unwrap().clone();
    assert!(
        members.iter().any(|member| member["name"] == standby.name && member["lag"].as_u64() >= Some(90)),
        "{members:?}"
    );
    drop(slow);
    assert_holds(&cluster, "q", 0..100);
}

#[test]
#[ignore = "needs the right to mount a tmpfs; run tests/run"]
fn no_node_is_ready_while_too_few_have_space_to_commit() {
    let (cluster, disks) = with_small_standbys(2);
    let master = cluster.master();
    for disk in &disks {
        disk.fill();
        fs::rename(disk.0.join("reserve"), disk.0.join("taken")).unwrap();
    }
    cluster.standbys().into_iter().for_each(|node| drop(node.await_log(OUT_OF_SPACE)));
    let consumer = thread::scope(|scope| {
        let consumer = scope.spawn(|| Connection::open(master.openwire).receive("new", 0));
        let is_ready = |node: &Node| node.command(&["ready"]).0 == Some(0);
        wait_until("every node to say that it serves nobody", || !cluster.nodes().iter().any(is_ready));
        disks.iter().for_each(|disk| fs::remove_file(disk.0.join("filler")).unwrap());
        consumer.join()
    });
    consumer.unwrap();
    cluster.await_ready();
}

#[test]
#[ignore = "needs strace and the right to attach it; run tests/run"]
fn with_every_disk_slow_producers_wait_and_memory_stays_bounded() {
    let cluster = raft().config("[limits]\ncache_bytes = '1MiB'").start();
    let before = Vec::from_iter(cluster.nodes().iter().map(peak_bytes));
    let _slow = Vec::from_iter(cluster.nodes().iter().map(|node| slow_down(node, "500ms")));
    let (connection, offered) = (Connection::open(cluster.master().openwire), AtomicU64::new(0));
    connection.wait(async {
        // This producer never waits for a confirm.
        let pour = async {
            loop {
                drop(
                    connection
                        .client
                        .send(message("q", offered.fetch_add(1, SeqCst), 128 * KIB), None)
                        .await
                        .unwrap(),
                );
            }
        };
        tokio::time::timeout(Duration::from_secs(6), pour).await.unwrap_err();
    });
    let stored = cluster.queue("q")["enqueued"].as_u64().unwrap();
    assert!(stored > 0 && offered.into_inner() > 2 * stored, "the disks were not the limit");
    for (node, before) in cluster.nodes().iter().zip(before) {
        assert!(
            peak_bytes(node) - before < 40 * MIB as u64,
            "{} grew by {}",
            node.name,
            peak_bytes(node) - before
        );
    }
}
