//! The fence, checkpoints, giving disk back, and standalone mode.

use super::toy::{Member, Standalone, batch};
use super::*;
use crate::Applied;
use crate::schedule::{Last, Schedule};

fn tidy(dir: &TempDir) -> StoreConfig {
    StoreConfig { idle: Duration::from_millis(20), segment_bytes: 1 << 20, ..config(dir) }
}

#[tokio::test]
async fn only_the_next_batch_of_the_current_epoch_counts_also_across_a_checkpoint() {
    let dir = tempdir().unwrap();
    let mut member = Member::start(open(&dir).await).await.unwrap();
    let ignored = |epoch, number| Applied::Ignored { epoch: Epoch(epoch), number: BatchNumber(number) };
    let script = [
        (Payload::Batch(batch(0, 1, 0..1, [])), ignored(0, 1)),
        (Payload::BeginEpoch, Applied::EpochBegan(Epoch(1))),
        (Payload::Batch(batch(1, 1, 1..2, [])), Applied::Committed),
        (Payload::Blank, Applied::Blank),
        (Payload::Batch(batch(1, 2, 2..3, [])), Applied::Committed),
        (Payload::Batch(batch(1, 4, 3..4, [])), ignored(1, 4)),
        (Payload::Batch(batch(1, 2, 4..5, [])), ignored(1, 2)),
        (Payload::BeginEpoch, Applied::EpochBegan(Epoch(7))),
        (Payload::Batch(batch(1, 3, 5..6, [])), ignored(1, 3)),
        (Payload::Batch(batch(7, 1, 6..7, [])), Applied::Committed),
    ];
    for (payload, wanted) in script {
        assert_eq!(member.commit_payload(payload).await.unwrap(), wanted);
        let info = member.checkpoint().await.unwrap();
        member = Member::start(reopen(member.store, &dir).await).await.unwrap();
        assert_eq!((member.applier.applied(), &info.meta[..]), (Some(&info.point), &b"meta"[..]));
        assert_eq!(member.store.checkpoint(), Some(info));
    }
    member.assert_keeps([1, 2, 6]).await;
}

#[tokio::test]
async fn nothing_is_dropped_before_it_is_both_dead_in_a_checkpoint_and_purged() {
    let dir = tempdir().unwrap();
    let mut member = Member::leading(open(&dir).await).await;
    member.fill(0..300).await;
    member.commit(0..0, 0..200).await.unwrap();
    let info = member.checkpoint().await.unwrap();
    member.commit(0..0, 200..300).await.unwrap();
    member.fill(300..400).await;
    assert_eq!(whole_log(&member.store).await.len() as u64, member.store.indexes().end);

    assert_eq!(member.store.purgeable(0), Some(info.point.index));
    assert_eq!(member.store.purgeable(1 << 20), None);
    let through = member.store.purgeable(20_000).unwrap();
    assert!((40..info.point.index - 5).contains(&through), "{through}");
    member.store.purge(info.point).unwrap();
    wait_until("dead segments are gone", || !dir.path().join("000000000005.segment").exists()).await;
    assert!(!holds(&member.store, 0).await);
    assert_holds(&member.store, 200..400).await;
}

#[tokio::test]
async fn a_dead_segment_is_freed_in_steps_unless_another_link_may_need_it() {
    for (is_linked, is_on_share) in [(false, false), (true, false), (false, true)] {
        let (dir, elsewhere) = (tempdir().unwrap(), tempdir().unwrap());
        let config = StoreConfig { segment_bytes: 2 << 20, is_on_share, ..config(&dir) };
        let mut member = Member::leading(Store::open(config).await.unwrap()).await;
        for first in (0..16_000).step_by(100) {
            member.commit(first..first + 100, first.saturating_sub(100)..first).await.unwrap();
        }
        let path = dir.path().join("000000000003.segment");
        let segment = fs::File::open(&path).unwrap();
        if is_linked {
            fs::hard_link(&path, elsewhere.path().join("copy")).unwrap();
        }
        member.checkpoint_and_purge().await.unwrap();
        wait_until("the segment is gone", || !path.exists()).await;
        member.store.close().await.unwrap();
        let left = segment.metadata().unwrap().len();
        assert_eq!(left > 900 << 10, is_linked || is_on_share, "{left} bytes are left");
    }
}

#[tokio::test]
async fn a_checkpoint_stays_while_its_state_is_being_read() {
    let dir = tempdir().unwrap();
    let mut member = Member::leading(open(&dir).await).await;
    let shared = member.store.shared.clone();
    let mut next = async |id| {
        member.commit(id..id + 1, []).await.unwrap();
        member.checkpoint().await.unwrap();
        let checkpoint = shared.catalog.lock().checkpoint.clone().unwrap();
        (dir.path().join(checkpoint.file.id.name()), checkpoint.state(&shared.disk).unwrap())
    };
    let (first, reader) = next(1).await;
    let second = next(2).await.0;
    next(3).await;
    wait_until("the second is gone", || !second.exists()).await;
    assert!(first.exists());
    drop(reader);
    wait_until("the first is gone", || !first.exists()).await;
}

#[tokio::test]
async fn one_live_body_pins_no_segment() {
    let dir = tempdir().unwrap();
    let mut member = Member::leading(open(&dir).await).await;
    member.fill(0..1000).await;
    member.commit(0..0, (0..1000).filter(|id| id % 25 != 0)).await.unwrap();
    member.checkpoint_and_purge().await.unwrap();
    wait_until("sparse segments are compacted", || bytes_on_disk(&dir) < 45_000).await;
    member.assert_keeps((0..1000).step_by(25)).await;
    let member = Member::start(reopen(member.store, &dir).await).await.unwrap();
    member.assert_keeps((0..1000).step_by(25)).await;
}

#[tokio::test]
async fn dead_letters_that_come_one_at_a_time_do_not_pile_up_files() {
    let dir = tempdir().unwrap();
    let config = StoreConfig { segment_bytes: 64 << 10, ..config(&dir) };
    let mut member = Member::leading(Store::open(config).await.unwrap()).await;
    for first in (0..6000).step_by(300) {
        member.fill(first..first + 300).await;
        member.commit(0..0, first + 1..first + 300).await.unwrap();
        member.checkpoint_and_purge().await.unwrap();
        wait_until("the segments are compacted", || files(&dir, ".segment").len() <= 2).await;
    }
    wait_until("small packs are merged", || files(&dir, ".pack").len() <= 10).await;
    member.assert_keeps((0..6000).step_by(300)).await;
}

#[tokio::test]
async fn a_standalone_broker_keeps_its_state_and_id_through_restarts() {
    let dir = tempdir().unwrap();
    let mut first = Standalone::open(tidy(&dir)).await;
    assert!(first.commit(0..10, []).await);
    wait_until("a checkpoint is taken", || first.log.store().indexes().is_empty()).await;
    // Shutting down commits what was only proposed.
    first.propose(10..20, 0..5);
    first.log.shutdown().await.unwrap();
    assert_eq!(first.toy.wait_for(|toy| toy.deposed).await.unwrap().kept, (5..20).collect());

    let second = Standalone::open(tidy(&dir)).await;
    assert_eq!(second.toy.borrow().restores, 1);
    assert_eq!(second.kept(), (5..20).collect::<Vec<_>>());
    assert_eq!(second.master.broker_id, first.master.broker_id);
    assert!(second.master.epoch > first.master.epoch);
    assert_holds(second.log.store(), 5..20).await;
}

#[tokio::test]
async fn a_standalone_master_is_deposed_when_its_disk_fails() {
    let dir = tempdir().unwrap();
    let faults = Faults::failing_after(u64::MAX);
    let (events, toy) = toy::Toy::start();
    let log = crate::LocalLog::start(open_with(&faults, config(&dir)).unwrap(), events).await.unwrap();
    let mut broker = Standalone::serving(log, toy).await;
    faults.fail_after(0);
    assert!(!broker.commit(0..1, []).await);
    assert_eq!(broker.kept(), [0u64; 0]);
    assert!(matches!(broker.log.shutdown().await, Err(Error::Io { .. })));
}

#[tokio::test]
async fn disk_returns_without_further_traffic() {
    let dir = tempdir().unwrap();
    let mut broker = Standalone::open(tidy(&dir)).await;
    for first in (0..10_000).step_by(500) {
        assert!(broker.commit(first..first + 500, []).await);
    }
    assert!(bytes_on_disk(&dir) > 3_000_000);
    assert!(broker.commit(0..0, 1..10_000).await);
    // What stays is one small segment and its spare.
    wait_until("the disk is given back", || bytes_on_disk(&dir) < 800_000).await;
    assert_holds(broker.log.store(), [0]).await;
}

#[tokio::test]
async fn a_full_disk_clears_by_itself_when_some_messages_leave() {
    let dir = tempdir().unwrap();
    let mut broker = Standalone::open(StoreConfig { max_bytes: Some(1 << 20), ..config(&dir) }).await;
    // About 840 kB of bodies, and 950 kB with their records, indexes and checkpoint.
    let end = 2800;
    for first in (0..end).step_by(20) {
        assert!(broker.commit(first..first + 20, []).await);
    }
    broker.toy.wait_for(|toy| toy.disk_full).await.unwrap();
    assert!(bytes_on_disk(&dir) <= 1 << 20);
    // No file becomes dead, or even half so.
    assert!(broker.commit(0..0, (0..end).step_by(3)).await);
    broker.toy.wait_for(|toy| !toy.disk_full).await.unwrap();
    assert_holds(broker.log.store(), broker.kept()).await;
}

#[tokio::test]
async fn too_little_free_space_is_reported_before_the_election_and_consumers_still_drain() {
    let dir = tempdir().unwrap();
    let mut broker = Standalone::open(config(&dir)).await;
    assert!(broker.commit(0..10, []).await);
    broker.log.shutdown().await.unwrap();
    let mut broker = Standalone::open(StoreConfig { min_free_bytes: u64::MAX, ..config(&dir) }).await;
    assert!(broker.toy.borrow().disk_full);
    assert!(broker.commit(0..0, 0..10).await);
}

#[test]
fn a_checkpoint_is_earned_by_traffic_or_slowly_by_waiting() {
    const MIB: u64 = 1 << 20;
    let config = StoreConfig::new("data", "orders", Mode::Standalone);
    let start = Instant::now();
    let is_due = |state: u64, logged: u64, applied: u64, quiet_from: u64, now: u64, full: bool| {
        let mut schedule = Schedule::new(logged, start);
        schedule.applied(applied, start + Duration::from_secs(quiet_from));
        schedule.is_due(
            &config,
            Some(Last { index: 7, bytes: state }),
            full,
            start + Duration::from_secs(now),
        )
    };
    assert!(!is_due(1000, 0, 7, 0, 1000, true), "nothing has changed");
    assert!(!is_due(1000, 63 * MIB, 8, 5, 5, false), "a small state under load");
    assert!(is_due(1000, 64 * MIB, 8, 5, 5, false));
    assert!(!is_due(1000, 10, 8, 5, 6, false), "a small state in a pause");
    assert!(is_due(1000, 10, 8, 5, 7, false));
    assert!(is_due(1000, 10, 8, 30, 30, false), "a trickle");
    assert!(!is_due(100 * MIB, 300 * MIB, 8, 5, 5, false), "a large state under load");
    assert!(is_due(100 * MIB, 400 * MIB, 8, 5, 5, false));
    assert!(!is_due(100 * MIB, 10, 8, 0, 60, false), "a large state in a pause");
    assert!(is_due(100 * MIB, 10, 8, 0, 110, false));
    assert!(is_due(100 * MIB, 10, 8, 7, 7, true), "a large state on a full disk");
}
