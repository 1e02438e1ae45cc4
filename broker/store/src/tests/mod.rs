//! The store's promises, tested on real files through its public interface.

mod archive;
mod checkpoints;
mod crashes;
mod damage;
mod directory;
pub(crate) mod faults;
mod log;
mod scratch;
mod snapshots;
mod toy;

use std::fs;
use std::ops::Range;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::{Duration, Instant};

use bytes::Bytes;
use ferrymq_log::{Batch, BatchNumber, Bodies, BodyId, Epoch};
use tempfile::{TempDir, tempdir};

use self::faults::Faults;
use crate::disk::Disk;
use crate::{Entry, Error, Mode, Payload, Point, Store, StoreConfig};

/// Tiny segments, no cache, and no tidying up unless the test asks for it.
fn config(dir: &TempDir) -> StoreConfig {
    StoreConfig {
        cache_bytes: 0,
        min_free_bytes: 0,
        scrub_bytes_per_second: 0,
        segment_bytes: 8 << 10,
        idle: Duration::from_secs(3600),
        ..StoreConfig::new(dir.path(), "orders", Mode::Standalone)
    }
}

async fn open(dir: &TempDir) -> Store {
    Store::open(config(dir)).await.unwrap()
}

async fn reopen(store: Store, dir: &TempDir) -> Store {
    store.close().await.unwrap();
    open(dir).await
}

fn open_with(faults: &Arc<Faults>, config: StoreConfig) -> Result<Store, Error> {
    let mut disk = Disk::new(&config.dir);
    disk.faults = Some(faults.clone());
    Store::open_on(disk, config)
}

/// Up to 600 bytes that follow from the id. None is zero, so that a lost byte always shows.
fn body(id: u64) -> Bytes {
    let mut rng = fastrand::Rng::with_seed(id);
    (0..rng.usize(..600)).map(|_| rng.u8(1..)).collect()
}

fn bodies(ids: impl IntoIterator<Item = u64>) -> Vec<(BodyId, Bytes)> {
    ids.into_iter().map(|id| (BodyId(id), body(id))).collect()
}

fn point(index: u64) -> Point {
    Point { index, tag: format!("tag {index}").into() }
}

fn entry_with(index: u64, payload: Payload) -> Entry {
    Entry { index, tag: point(index).tag, payload }
}

/// A batch with two bodies. Entries of different terms differ in everything but their index.
fn entry(term: u64, index: u64) -> Entry {
    let id = (term << 36) + 2 * index;
    let records = format!("records {term} {index}").into();
    let batch =
        Batch { epoch: Epoch(term), number: BatchNumber(index), records, bodies: bodies([id, id + 1]) };
    entry_with(index, Payload::Batch(batch))
}

fn entries(term: u64, indexes: Range<u64>) -> Vec<Entry> {
    indexes.map(|index| entry(term, index)).collect()
}

async fn append(store: &Store, entries: &[Entry]) {
    store.append(entries.to_vec(), drop).unwrap();
    store.flush().await.unwrap();
}

async fn whole_log(store: &Store) -> Vec<Entry> {
    store.read_entries(0..u64::MAX, u64::MAX).await.unwrap()
}

async fn assert_holds(holder: &impl Bodies, ids: impl IntoIterator<Item = u64>) {
    let ids: Vec<_> = ids.into_iter().map(BodyId).collect();
    for (id, found) in ids.iter().zip(holder.read(ids.clone()).await.unwrap()) {
        assert!(found == Some(body(id.0)), "{id:?} is lost or changed");
    }
}

async fn holds(holder: &impl Bodies, id: u64) -> bool {
    holder.read(vec![BodyId(id)]).await.unwrap()[0].is_some()
}

async fn wait_until(what: &str, mut condition: impl FnMut() -> bool) {
    let start = Instant::now();
    while !condition() {
        assert!(start.elapsed() < Duration::from_secs(60), "gave up waiting until {what}");
        tokio::time::sleep(Duration::from_millis(2)).await;
    }
}

/// The files whose names end like this, in order.
fn files(dir: &TempDir, ending: &str) -> Vec<PathBuf> {
    let all = fs::read_dir(dir).unwrap().map(|item| item.unwrap().path());
    let mut files: Vec<_> = all.filter(|path| path.to_str().unwrap().ends_with(ending)).collect();
    files.sort();
    files
}

fn bytes_on_disk(dir: &TempDir) -> u64 {
    files(dir, "").iter().filter_map(|path| Some(path.metadata().ok()?.len())).sum()
}

fn flip_bit(file: &Path, offset: usize) {
    let mut content = fs::read(file).unwrap();
    content[offset] ^= 1 << (offset % 8);
    fs::write(file, content).unwrap();
}
