//! Appending, reading, cutting and purging.

use std::sync::mpsc;

use futures_util::FutureExt;

use super::*;
use crate::entry::Detail;

/// Keeps the writer from doing anything more until the result is dropped.
fn stall_writer(store: &Store) -> mpsc::Sender<()> {
    let (release, released) = mpsc::channel();
    let (stalled, has_stalled) = mpsc::channel();
    let stall = move |_| {
        stalled.send(()).unwrap();
        let _ = released.recv();
    };
    store.append(Vec::new(), stall).unwrap();
    has_stalled.recv().unwrap();
    release
}

#[tokio::test]
async fn every_kind_of_entry_survives_a_restart() {
    let dir = tempdir().unwrap();
    let store = open(&dir).await;
    let mut written = vec![entry_with(0, Payload::Blank), entry_with(1, Payload::BeginEpoch)];
    written.extend(entries(1, 2..100));
    let larger_than_a_segment = vec![(BodyId(7), vec![7; 100_000].into()), (BodyId(3), Bytes::new())];
    written.push(entry_with(
        100,
        Payload::Batch(Batch { bodies: larger_than_a_segment, ..toy::batch(1, 1, 0..0, []) }),
    ));
    append(&store, &written).await;

    let store = reopen(store, &dir).await;
    assert_eq!(whole_log(&store).await, written);
    assert_eq!(store.last().await.unwrap(), Some(point(100)));
    let without_bodies: Vec<_> = written.iter().map(|entry| entry.copy(Detail::WithoutBodies)).collect();
    assert_eq!(store.read_records(0..101, u64::MAX).await.unwrap(), without_bodies);
    let (ids, wanted): (Vec<_>, Vec<_>) = written.iter().flat_map(Entry::bodies).rev().cloned().unzip();
    assert_eq!(store.read(ids).await.unwrap(), wanted.into_iter().map(Some).collect::<Vec<_>>());
    assert!(!holds(&store, 5).await);
}

#[tokio::test]
async fn an_append_is_readable_before_it_is_durable_and_answered_in_order_after() {
    let dir = tempdir().unwrap();
    let store = open(&dir).await;
    let stall = stall_writer(&store);
    let (answer, answers) = mpsc::channel();
    for index in 0..50 {
        let answer = answer.clone();
        store
            .append(vec![entry(0, index)], move |result| answer.send((index, result.is_ok())).unwrap())
            .unwrap();
    }
    assert_eq!(whole_log(&store).await, entries(0, 0..50));
    assert_eq!(store.cached(BodyId(3)), Some(body(3)));
    assert!(answers.try_recv().is_err());

    drop(stall);
    assert!(answers.iter().take(50).eq((0..50).map(|index| (index, true))));
    assert_eq!(store.cached(BodyId(3)), None);
    assert_holds(&store, 0..100).await;
}

#[tokio::test]
async fn there_is_no_room_while_too_much_is_unflushed() {
    let dir = tempdir().unwrap();
    let store = open(&dir).await;
    let stall = stall_writer(&store);
    let large = Batch { bodies: vec![(BodyId(1), vec![0; 65 << 20].into())], ..toy::batch(1, 1, 0..0, []) };
    assert!(store.room().now_or_never().is_some());
    store.append(vec![entry_with(0, Payload::Batch(large))], drop).unwrap();
    assert!(store.room().now_or_never().is_none());
    drop(stall);
    store.room().await;
}

#[tokio::test]
async fn the_cache_keeps_the_newest_bodies_within_its_limit() {
    let dir = tempdir().unwrap();
    let store = Store::open(StoreConfig { cache_bytes: 10_000, ..config(&dir) }).await.unwrap();
    append(&store, &entries(0, 0..100)).await;
    let cached: Vec<_> = (0..200).filter_map(|id| store.cached(BodyId(id))).collect();
    assert!(cached.iter().map(Bytes::len).sum::<usize>() <= 10_000);
    assert_eq!(cached.last(), Some(&body(199)));
    assert_eq!(whole_log(&store).await, entries(0, 0..100));
}

#[tokio::test]
async fn a_read_stops_at_its_byte_limit_but_returns_at_least_one_entry() {
    let dir = tempdir().unwrap();
    let store = open(&dir).await;
    append(&store, &entries(0, 0..100)).await;
    assert_eq!(store.read_entries(10..100, 1).await.unwrap(), entries(0, 10..11));
    let some = store.read_entries(10..100, 5000).await.unwrap();
    assert!(some.len() > 1);
    assert!(some.iter().flat_map(Entry::bodies).map(|(_, body)| body.len()).sum::<usize>() <= 5000);
    assert_eq!(store.read_entries(100..200, 5000).await.unwrap(), []);
}

#[tokio::test]
async fn an_append_out_of_order_is_refused_whole() {
    let dir = tempdir().unwrap();
    let store = open(&dir).await;
    append(&store, &entries(0, 5..7)).await;
    let refused = store.append(vec![entry(0, 7), entry(0, 9)], drop);
    assert!(matches!(refused, Err(Error::OutOfOrder { index: 9, expected: 8 })));
    assert_eq!(store.indexes(), 5..7);
}

#[tokio::test]
async fn a_cut_suffix_never_returns() {
    for from in 0..=40 {
        let dir = tempdir().unwrap();
        let store = open(&dir).await;
        append(&store, &entries(1, 0..40)).await;
        store.cut(from).await.unwrap();
        let store = reopen(store, &dir).await;
        assert_eq!(whole_log(&store).await, entries(1, 0..from));
        append(&store, &entries(2, from..from + 2)).await;
        let store = reopen(store, &dir).await;
        assert_eq!(whole_log(&store).await, [entries(1, 0..from), entries(2, from..from + 2)].concat());
    }
}

#[tokio::test]
async fn the_log_matches_a_list_through_random_changes_and_restarts() {
    for seed in 0..12 {
        let mut rng = fastrand::Rng::with_seed(seed);
        let dir = tempdir().unwrap();
        let config = StoreConfig { cache_bytes: rng.u64(..20_000), ..config(&dir) };
        let mut store = Store::open(config.clone()).await.unwrap();
        let (mut list, mut first, mut term) = (Vec::new(), 0, 1);
        for _ in 0..100 {
            let end = first + list.len() as u64;
            match rng.u8(..10) {
                0 => {
                    let from = rng.u64(first..=end);
                    list.truncate((from - first) as usize);
                    term += rng.u64(..2);
                    // Polled once, so that later changes overtake the answer.
                    store.cut(from).now_or_never().transpose().unwrap();
                }
                1 => {
                    first = rng.u64(first..end + 3) + 1;
                    list.retain(|entry: &Entry| entry.index >= first);
                    store.purge(point(first - 1)).unwrap();
                }
                2 => {
                    store.close().await.unwrap();
                    store = Store::open(config.clone()).await.unwrap();
                }
                _ => {
                    let new = entries(term, end..end + rng.u64(1..8));
                    list.extend(new.clone());
                    store.append(new, drop).unwrap();
                }
            }
            assert_eq!(whole_log(&store).await, list, "seed {seed}");
            assert_eq!(store.purged(), first.checked_sub(1).map(point), "seed {seed}");
            assert_eq!(store.last().await.unwrap(), list.last().map(Entry::point).or(store.purged()));
            assert_holds(&store, list.iter().flat_map(Entry::bodies).map(|(id, _)| id.0)).await;
        }
    }
}

#[tokio::test]
async fn a_failed_write_or_sync_stops_the_store_and_is_never_retried() {
    for (changes_that_succeed, failing) in [(0, "write"), (1, "sync")] {
        let dir = tempdir().unwrap();
        let faults = Faults::failing_after(u64::MAX);
        let store = open_with(&faults, config(&dir)).unwrap();
        wait_until("the spare is prepared", || store.disk_bytes() == 16 << 10).await;
        let stall = stall_writer(&store);
        faults.fail_after(changes_that_succeed);
        let (answer, answers) = mpsc::channel();
        store.append(entries(0, 0..1), move |result| answer.send(result).unwrap()).unwrap();
        drop(stall);
        assert!(matches!(answers.recv().unwrap(), Err(Error::Io { action, .. }) if action == failing));

        faults.fail_after(u64::MAX);
        assert!(matches!(store.failed().await, Error::Io { .. }));
        assert!(matches!(store.append(entries(0, 1..2), drop), Err(Error::Io { .. })));
        assert!(matches!(store.flush().await, Err(Error::Io { .. })));
        assert!(matches!(store.close().await, Err(Error::Io { .. })));
    }
}

#[tokio::test]
async fn appending_within_a_prepared_segment_does_not_grow_it() {
    let dir = tempdir().unwrap();
    let store = Store::open(StoreConfig { segment_bytes: 1 << 20, ..config(&dir) }).await.unwrap();
    let prepared = (256 + 512) << 10;
    wait_until("the spare is prepared", || store.disk_bytes() == prepared).await;
    let before = bytes_on_disk(&dir);
    append(&store, &entries(0, 0..100)).await;
    assert_eq!(bytes_on_disk(&dir), before);
}
