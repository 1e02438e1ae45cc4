//! The lock, the identity and the vote.

use super::*;

fn raft(dir: &TempDir, broker: &str, node: &str) -> StoreConfig {
    StoreConfig { broker_name: broker.into(), mode: Mode::Raft { node_name: node.into() }, ..config(dir) }
}

#[tokio::test]
async fn a_directory_is_open_only_once() {
    let dir = tempdir().unwrap();
    let store = open(&dir).await;
    assert!(matches!(Store::open(config(&dir)).await, Err(Error::Locked { .. })));
    assert!(matches!(Store::set_aside(dir.path()).await, Err(Error::Locked { .. })));
    store.close().await.unwrap();
    open(&dir).await;
    assert!(matches!(store.flush().await, Err(Error::Closed)));
}

#[tokio::test]
async fn dropping_the_last_handle_frees_the_lock() {
    let dir = tempdir().unwrap();
    drop(open(&dir).await);
    wait_until("the lock is free", || Disk::new(dir.path()).lock().is_ok()).await;
}

#[tokio::test]
async fn identity_and_vote_survive_a_restart() {
    let dir = tempdir().unwrap();
    let store = Store::open(raft(&dir, "orders", "a")).await.unwrap();
    assert_eq!((store.broker_id(), store.vote()), (None, None));
    store.set_broker_id("first".into()).await.unwrap();
    store.set_broker_id("second".into()).await.unwrap();
    store.save_vote("short".into()).await.unwrap();
    store.save_vote(vec![9; 448].into()).await.unwrap();
    assert!(matches!(store.save_vote(vec![9; 449].into()).await, Err(Error::TooLong { .. })));
    store.close().await.unwrap();

    let again = Store::open(raft(&dir, "orders", "a")).await.unwrap();
    assert_eq!(again.node_id(), store.node_id());
    assert_eq!(again.broker_id().as_deref(), Some("second"));
    assert_eq!(again.vote(), Some(vec![9; 448].into()));
}

#[tokio::test]
async fn a_directory_of_another_broker_node_or_mode_is_refused() {
    let dir = tempdir().unwrap();
    Store::open(raft(&dir, "orders", "a")).await.unwrap().close().await.unwrap();
    for other in [raft(&dir, "billing", "a"), raft(&dir, "orders", "b"), config(&dir)] {
        let error = Store::open(other).await.err().unwrap();
        assert!(error.to_string().contains(r#"belongs to node "a" of the Raft broker "orders""#), "{error}");
        assert!(!error.is_damage());
    }
}

#[tokio::test]
async fn a_directory_is_made_with_its_parents_and_other_files_are_left_alone() {
    let dir = tempdir().unwrap();
    let config = StoreConfig { dir: dir.path().join("var/my data"), ..config(&dir) };
    Store::open(config.clone()).await.unwrap().close().await.unwrap();
    let strangers = ["notes.txt", "7.segment", "000000000009.segment.bak"].map(|name| config.dir.join(name));
    strangers.iter().for_each(|path| fs::write(path, "mine").unwrap());
    Store::open(config).await.unwrap();
    assert!(strangers.iter().all(|path| path.exists()));
}

#[tokio::test]
async fn unusable_settings_are_named() {
    let dir = tempdir().unwrap();
    let tiny = Store::open(StoreConfig { max_bytes: Some(1000), ..config(&dir) }).await;
    assert!(matches!(tiny, Err(Error::LimitTooSmall { bytes: 1000, .. })));
    let file = dir.path().join("a file");
    fs::write(&file, "").unwrap();
    let error = Store::open(StoreConfig { dir: file.clone(), ..config(&dir) }).await.err().unwrap();
    assert!(matches!(error, Error::Io { file: named, .. } if named == file));
}

#[tokio::test]
async fn a_directory_that_is_set_aside_starts_empty_under_a_new_node_id() {
    let dir = tempdir().unwrap();
    let mut store = open(&dir).await;
    assert!(!store.replaces_damaged());
    for name in ["damaged-1", "damaged-2"] {
        append(&store, &entries(0, 0..30)).await;
        store.save_vote("vote".into()).await.unwrap();
        store.close().await.unwrap();
        let aside = Store::set_aside(dir.path()).await.unwrap();
        assert_eq!(aside, dir.path().join(name));

        let old = Store::open(StoreConfig { dir: aside, ..config(&dir) }).await.unwrap();
        assert_eq!(whole_log(&old).await, entries(0, 0..30));
        store = open(&dir).await;
        assert_ne!(store.node_id(), old.node_id());
        assert_eq!((store.indexes(), store.vote(), store.replaces_damaged()), (0..0, None, true));
    }
}
