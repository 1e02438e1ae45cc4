//! Non-persistent bodies.

use super::*;
use crate::{Scratch, ScratchLimits};

fn filled(dir: &Path, limits: ScratchLimits, ids: Range<u64>) -> Scratch {
    let scratch = Scratch::open(dir, limits).unwrap();
    ids.for_each(|id| scratch.put(BodyId(id), body(id)));
    scratch
}

fn bytes_in_memory(scratch: &Scratch, ids: Range<u64>) -> usize {
    ids.filter_map(|id| scratch.cached(BodyId(id))).map(|body| body.len()).sum()
}

#[tokio::test]
async fn within_the_memory_limit_the_disk_is_never_touched() {
    let limits = ScratchLimits { memory_bytes: 1 << 20, disk_bytes: 1 << 20 };
    let scratch = filled(&tempdir().unwrap().path().join("absent"), limits, 0..100);
    scratch.remove(BodyId(7));
    assert_eq!((scratch.cached(BodyId(6)), scratch.cached(BodyId(7))), (Some(body(6)), None));
    assert_eq!(scratch.read(vec![BodyId(7), BodyId(8)]).await.unwrap(), [None, Some(body(8))]);
    assert!(!*scratch.full().borrow());
}

#[tokio::test]
async fn bodies_over_the_limit_spill_and_their_space_returns() {
    let dir = tempdir().unwrap();
    let scratch = filled(dir.path(), ScratchLimits { memory_bytes: 20_000, disk_bytes: 2 << 20 }, 0..3000);
    assert_holds(&scratch, 0..3000).await;
    wait_until("the bodies are spilled", || bytes_in_memory(&scratch, 0..3000) <= 20_000).await;
    scratch.full().wait_for(|full| !full).await.unwrap();
    assert!(scratch.disk_bytes() > 800_000);
    assert_holds(&scratch, (0..3000).rev()).await;
    assert_eq!(files(&dir, ""), [] as [PathBuf; 0]);

    (0..3000).filter(|id| id % 50 != 0).for_each(|id| scratch.remove(BodyId(id)));
    wait_until("stragglers pin no files", || scratch.disk_bytes() < 100_000).await;
    assert_holds(&scratch, (0..3000).step_by(50)).await;
    assert!(!holds(&scratch, 1).await);

    scratch.clear();
    assert!(!holds(&scratch, 0).await);
    wait_until("every file is closed", || scratch.disk_bytes() == 0).await;
}

#[tokio::test]
async fn at_the_disk_limit_it_is_full_and_loses_nothing() {
    let dir = tempdir().unwrap();
    let scratch = filled(dir.path(), ScratchLimits { memory_bytes: 10_000, disk_bytes: 250_000 }, 0..1000);
    wait_until("the disk limit is reached", || scratch.disk_bytes() >= 250_000).await;
    assert!(*scratch.full().borrow());
    assert!(scratch.disk_bytes() < 255_000);
    assert_holds(&scratch, 0..1000).await;

    (0..1000).step_by(2).for_each(|id| scratch.remove(BodyId(id)));
    scratch.full().wait_for(|full| !full).await.unwrap();
    assert_holds(&scratch, (1..1000).step_by(2)).await;
}

#[tokio::test]
async fn a_body_larger_than_both_limits_is_kept() {
    let dir = tempdir().unwrap();
    let scratch =
        Scratch::open(dir.path(), ScratchLimits { memory_bytes: 1000, disk_bytes: 1 << 20 }).unwrap();
    let large = Bytes::from(vec![7; 5 << 20]);
    scratch.put(BodyId(1), large.clone());
    wait_until("it is spilled", || scratch.cached(BodyId(1)).is_none()).await;
    assert!(scratch.read(vec![BodyId(1)]).await.unwrap() == [Some(large)]);
}

#[tokio::test]
async fn while_spilling_fails_it_is_full_and_then_it_recovers() {
    let dir = tempdir().unwrap();
    let late = dir.path().join("late");
    let scratch = filled(&late, ScratchLimits { memory_bytes: 1000, disk_bytes: 1 << 20 }, 0..100);
    assert!(*scratch.full().borrow());
    assert_holds(&scratch, 0..100).await;
    fs::create_dir(late).unwrap();
    scratch.full().wait_for(|full| !full).await.unwrap();
    assert_holds(&scratch, 0..100).await;
}

#[tokio::test]
async fn bodies_stay_readable_while_they_are_spilled_moved_and_removed() {
    let dir = tempdir().unwrap();
    let scratch = filled(dir.path(), ScratchLimits { memory_bytes: 5000, disk_bytes: 300_000 }, 0..0);
    let mut rng = fastrand::Rng::with_seed(1);
    let mut held = Vec::new();
    for id in 0..10_000 {
        scratch.put(BodyId(id), body(id));
        held.push(id);
        if held.len() > 500 {
            scratch.remove(BodyId(held.swap_remove(rng.usize(..held.len()))));
        }
        assert_holds(&scratch, [held[rng.usize(..held.len())]]).await;
    }
    held.into_iter().for_each(|id| scratch.remove(BodyId(id)));
    wait_until("every file is closed", || scratch.disk_bytes() == 0).await;
}
