//! Export and import.

use super::toy::{Member, export_all, stage};
use ferrymq_proto::store as pb;
use ferrymq_proto::store::snapshot_chunk::Kind as Chunk;

use super::*;
use crate::format::{VERSION, frame};

/// A leader whose checkpoint keeps the even ids below `end`.
async fn leader(dir: &TempDir, end: u64) -> Member {
    let config = StoreConfig { segment_bytes: end * 100, ..config(dir) };
    let mut leader = Member::leading(Store::open(config).await.unwrap()).await;
    leader.fill(0..end).await;
    leader.commit(0..0, (1..end).step_by(2)).await.unwrap();
    leader.checkpoint_and_purge().await.unwrap();
    leader
}

#[tokio::test]
async fn a_snapshot_replaces_the_content_and_the_log_goes_on_from_it() {
    let (from, to) = (tempdir().unwrap(), tempdir().unwrap());
    let leader = leader(&from, 1000).await;
    let mut follower = Member::leading(open(&to).await).await;
    follower.fill(5000..5200).await;
    follower.checkpoint_and_purge().await.unwrap();
    let overtaken = follower.applier.checkpoint(Bytes::new()).await.unwrap().unwrap();

    let export = leader.store.export().unwrap();
    let info = export.info().clone();
    let staged = stage(&follower.store, &export_all(export).await).await.unwrap();
    assert_eq!(staged.info(), &info);
    follower.assert_keeps(5000..5200).await;
    follower.applier.install(staged).await.unwrap();
    assert_eq!(overtaken.write().await.unwrap(), info);
    assert_eq!(follower.store.last().await.unwrap(), Some(info.point));
    assert!(!holds(&follower.store, 1).await && !holds(&follower.store, 5000).await);

    // The fence came along.
    let next = Payload::Batch(toy::batch(0, 202, 1000..1001, []));
    assert_eq!(follower.commit_payload(next).await.unwrap(), crate::Applied::Committed);
    follower.assert_keeps((0..=1000).step_by(2)).await;
    let follower = Member::start(reopen(follower.store, &to).await).await.unwrap();
    follower.assert_keeps((0..=1000).step_by(2)).await;
}

#[tokio::test]
async fn a_large_snapshot_comes_in_bounded_chunks() {
    let (from, to) = (tempdir().unwrap(), tempdir().unwrap());
    let config = StoreConfig { segment_bytes: 8 << 20, ..config(&from) };
    let mut leader = Member::leading(Store::open(config).await.unwrap()).await;
    leader.commit(0..8000, []).await.unwrap();
    // Ids without a body make the checkpoint itself larger than a chunk.
    leader.commit(0..0, 10_000..150_000).await.unwrap();
    leader.checkpoint().await.unwrap();
    let chunks = export_all(leader.store.export().unwrap()).await;
    assert!(chunks.iter().all(|chunk| chunk.len() < (1 << 20) + 100));

    let config = StoreConfig { segment_bytes: 1 << 20, ..super::config(&to) };
    let mut follower = Member::start(Store::open(config).await.unwrap()).await.unwrap();
    follower.applier.install(stage(&follower.store, &chunks).await.unwrap()).await.unwrap();
    assert!(follower.kept().await == leader.kept().await);
    assert_holds(&follower.store, 0..8000).await;
}

#[tokio::test]
async fn entries_after_the_snapshot_stay() {
    let (from, to) = (tempdir().unwrap(), tempdir().unwrap());
    let mut leader = Member::leading(open(&from).await).await;
    leader.fill(0..100).await;
    let info = leader.checkpoint().await.unwrap();
    leader.fill(100..200).await;
    let mut follower = Member::start(open(&to).await).await.unwrap();
    append(&follower.store, &whole_log(&leader.store).await).await;

    let staged = stage(&follower.store, &export_all(leader.store.export().unwrap()).await).await.unwrap();
    follower.applier.install(staged).await.unwrap();
    assert_eq!(follower.store.indexes(), info.point.index + 1..leader.store.indexes().end);
    Member::start(reopen(follower.store, &to).await).await.unwrap().assert_keeps(0..200).await;
}

#[tokio::test]
async fn an_open_export_keeps_its_files_and_then_lets_them_go() {
    let (from, to) = (tempdir().unwrap(), tempdir().unwrap());
    let mut leader = leader(&from, 200).await;
    let export = leader.store.export().unwrap();
    leader.commit(0..0, (0..200).step_by(2)).await.unwrap();
    leader.checkpoint_and_purge().await.unwrap();
    let shared = &leader.store.shared;
    wait_until("the store has dropped the bodies", || shared.catalog.lock().shelves.len() == 1).await;

    let mut follower = Member::start(open(&to).await).await.unwrap();
    follower.applier.install(stage(&follower.store, &export_all(export).await).await.unwrap()).await.unwrap();
    follower.assert_keeps((0..200).step_by(2)).await;
    wait_until("the files are deleted", || files(&from, ".segment").len() <= 2).await;
}

#[tokio::test]
async fn a_bad_or_stale_snapshot_is_refused_and_leaves_nothing() {
    let (from, to) = (tempdir().unwrap(), tempdir().unwrap());
    let chunks = export_all(leader(&from, 100).await.store.export().unwrap()).await;
    let mut follower = Member::leading(open(&to).await).await;
    follower.fill(5000..5200).await;
    follower.checkpoint().await.unwrap();
    for nth in 0..chunks.len() {
        let mut flipped = chunks[nth].to_vec();
        *flipped.last_mut().unwrap() ^= 1;
        let twice = vec![chunks[nth].clone(); 2];
        for instead in [vec![], twice, vec![flipped.into()], vec![Bytes::new()], vec![chunks[nth].slice(1..)]]
        {
            let bad = [&chunks[..nth], &instead, &chunks[nth + 1..]].concat();
            assert!(matches!(stage(&follower.store, &bad).await, Err(Error::BadSnapshot(_))));
        }
    }
    let stale = stage(&follower.store, &chunks).await.unwrap();
    assert!(matches!(follower.applier.install(stale).await, Err(Error::BadSnapshot(_))));

    let is_clean = || files(&to, ".pack").is_empty() && files(&to, ".checkpoint").len() == 1;
    wait_until("what was staged is deleted", is_clean).await;
    follower.assert_keeps(5000..5200).await;
}

/// The chunks and the digest are sound, so the damage shows only when the staged file is read.
#[tokio::test]
async fn a_damaged_snapshot_is_not_blamed_on_the_store_that_takes_it_in() {
    let dir = tempdir().unwrap();
    let store = open(&dir).await;
    let rubbish = Bytes::from(vec![7; 100]);
    let checkpoint = Some(pb::Digest { length: 100, crc: crc32fast::hash(&rubbish) });
    let begin = Chunk::Begin(pb::SnapshotBegin { format_version: VERSION, checkpoint });
    let kinds = [begin, Chunk::Checkpoint(rubbish), Chunk::End(pb::Unit {})];
    let chunk = |(sequence, kind)| frame(&pb::SnapshotChunk { sequence, kind: Some(kind) }).into();
    let refusal = stage(&store, &Vec::from_iter((1..).zip(kinds).map(chunk))).await.err().unwrap();
    assert_eq!(
        refusal.to_string(),
        "cannot import the snapshot: its checkpoint arrived damaged; it will be sent again"
    );
    store.close().await.unwrap();
}
