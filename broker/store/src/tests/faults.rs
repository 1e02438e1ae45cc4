//! Makes a real directory behave like a disk that fails and then loses power.
//!
//! From a chosen change on, every change fails. A power cut then keeps all that was synced, and at random: each
//! unsynced sector, each unsynced length, and each creation and rename since the directory's last sync.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::{fs, io};

use ferrymq_host::Change;
use parking_lot::Mutex;

const SECTOR_BYTES: usize = 512;

pub(crate) struct Faults(Mutex<State>);

#[derive(Default)]
struct State {
    changes_left: u64,
    /// What each file held at its last sync.
    synced: BTreeMap<PathBuf, Vec<u8>>,
    unsynced_names: Vec<NameChange>,
}

enum NameChange {
    Created(PathBuf),
    Renamed { from: PathBuf, to: PathBuf, replaced: Option<Vec<u8>> },
}

impl Faults {
    pub fn failing_after(changes: u64) -> Arc<Self> {
        Arc::new(Self(Mutex::new(State { changes_left: changes, ..State::default() })))
    }

    /// Takes files that were there before as synced.
    pub fn adopt(&self, files: Vec<PathBuf>) {
        self.0.lock().synced.extend(files.into_iter().map(|path| (path.clone(), fs::read(path).unwrap())));
    }

    pub fn fail_after(&self, changes: u64) {
        self.0.lock().changes_left = changes;
    }

    pub fn intercept<T>(&self, change: Change, make: impl FnOnce() -> io::Result<T>) -> io::Result<T> {
        let mut state = self.0.lock();
        state.changes_left = state.changes_left.checked_sub(1).ok_or(io::Error::other("injected fault"))?;
        match change {
            Change::Write => {}
            Change::Create(path) => {
                state.synced.insert(path.into(), Vec::new());
                state.unsynced_names.push(NameChange::Created(path.into()));
            }
            Change::Sync(path) => drop(state.synced.insert(path.into(), fs::read(path)?)),
            Change::Rename { from, to } => {
                let content = state.synced.remove(from).expect("only files made here are renamed");
                let replaced = state.synced.insert(to.into(), content);
                state.unsynced_names.push(NameChange::Renamed { from: from.into(), to: to.into(), replaced });
            }
            Change::Remove(path) => drop(state.synced.remove(path)),
            Change::SyncDirectory => state.unsynced_names.clear(),
        }
        make()
    }

    pub fn cut_power(&self, rng: &mut fastrand::Rng) {
        let mut state = self.0.lock();
        for (path, synced) in &state.synced {
            tear(path, synced, rng);
        }
        while let Some(change) = state.unsynced_names.pop() {
            match change {
                NameChange::Created(path) if path.exists() && rng.bool() => fs::remove_file(path).unwrap(),
                NameChange::Renamed { from, to, replaced } if rng.bool() => {
                    fs::rename(&to, from).unwrap();
                    replaced.into_iter().for_each(|content| fs::write(&to, content).unwrap());
                }
                _ => {}
            }
        }
    }
}

fn tear(path: &Path, synced: &[u8], rng: &mut fastrand::Rng) {
    let latest = fs::read(path).unwrap();
    let mut content = synced.to_vec();
    content.resize(if rng.bool() { synced.len() } else { latest.len() }, 0);
    for (sector, written) in content.chunks_mut(SECTOR_BYTES).zip(latest.chunks(SECTOR_BYTES)) {
        let length = sector.len().min(written.len());
        if rng.bool() {
            sector[..length].copy_from_slice(&written[..length]);
        }
    }
    fs::write(path, content).unwrap();
}
