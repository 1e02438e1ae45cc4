//! Disks that stall or turn out to be damaged while a node runs.

use std::thread;
use std::time::Duration;

use ferrymq_cluster::raft::{Failure, Timeouts};
use ferrymq_log::{BodyId, Epoch};

use crate::catch_up::{await_replacement, damage};
use crate::harness::{Cluster, wait_until, without_timers};
use crate::toy;

#[test]
fn stalled_disks_delay_the_confirm_but_do_not_end_the_epoch() {
    let election = Duration::from_secs(2);
    let cluster = Cluster::raft(3, Timeouts { election, ..Timeouts::default() });
    let ([master, second, third], epoch) = (cluster.roles(), cluster.mastership().epoch);
    thread::scope(|scope| {
        let stalls = [second.stall_disk(), third.stall_disk()];
        let sending = scope.spawn(|| master.toy().send(1));
        // What is checked is that nothing happens, for longer than any timer would need.
        thread::sleep(election * 2);
        assert!(!sending.is_finished(), "confirmed or deposed while only one disk had the batch");
        drop(stalls);
        assert_eq!(sending.join().unwrap().len(), 1);
    });
    assert_eq!(cluster.mastership().epoch, epoch);
}

#[test]
fn a_master_whose_disk_stalls_takes_a_bounded_amount_and_then_hands_over() {
    let mut cluster = Cluster::plan(3, Timeouts { stall: Duration::from_secs(3), ..without_timers() });
    for node in &mut cluster.nodes {
        node.settings.store.segment_bytes = 8 << 20;
        node.settings.store.checkpoint_bytes = 256 << 20;
        node.start();
    }
    cluster.send(8);
    let (master, toy) = (cluster.master(), cluster.master().toy());
    let stall = master.stall_disk();

    let mebibyte = |epoch: Epoch, number| {
        let mut batch = toy::batch(epoch, number);
        batch.bodies[0].1 = vec![0; 1 << 20].into();
        batch
    };
    let confirmed = (0..100).take_while(|_| !toy.send_batches(1, mebibyte).is_empty()).count();
    assert!((60..=65).contains(&confirmed), "{confirmed} MiB were confirmed by the standbys' disks alone");
    master.await_log("this node's disk has stalled");
    assert_ne!(cluster.master().name, master.name);

    drop(stall);
    cluster.send(8);
    cluster.assert_nothing_lost();
}

#[test]
fn a_master_that_reads_a_damaged_body_stops_and_is_refilled_at_its_next_start() {
    let cluster = Cluster::raft(3, without_timers());
    cluster.outrun_the_log();
    let (master, mastership) = (cluster.master(), cluster.mastership());
    let (old, _) = master.ids_of(&master.name)[0];
    let first = toy::live(&master.toy().stored()).into_iter().map(BodyId).collect();
    damage(master);

    assert!(master.run(async move { mastership.bodies.read(first).await }).is_err());
    let node = master.raft();
    let failure = master.run(async move { node.failed().await });
    assert!(matches!(failure, Failure::Store(error) if error.is_damage()));
    wait_until("the damaged node to be deposed", || master.toy().mastership().is_none());

    master.kill();
    master.start();
    await_replacement(&cluster, master, old);
    cluster.assert_nothing_lost();
}

#[test]
fn the_log_kept_for_a_standby_with_a_stalled_disk_does_not_fill_the_masters() {
    const LIMIT: u64 = 8 << 20;
    let mut cluster = Cluster::plan(3, without_timers());
    for node in &mut cluster.nodes {
        node.settings.store.checkpoint_bytes = 64 << 20;
        node.settings.store.max_bytes = Some(LIMIT);
        node.start();
    }
    cluster.await_voters();
    let [master, slow, _] = cluster.roles();
    let stall = slow.stall_disk();
    cluster.send(LIMIT / toy::BODY_BYTES as u64);
    wait_until("the master's disk to return", || master.raft().store().disk_bytes() < LIMIT / 4 * 3);
    drop(stall);
    cluster.assert_nothing_lost();
}
