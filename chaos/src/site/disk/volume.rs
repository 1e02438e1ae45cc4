//! A file system in memory that knows what has been synced. It promises no more than POSIX does.
//!
//! A file's bytes and length are durable once the file is synced, and a name once its directory is. A sector is
//! written wholly or not at all.

use std::collections::{BTreeMap, BTreeSet};
use std::ffi::{OsStr, OsString};
use std::ops::Range;

use fastrand::Rng;
use rustix::io::{Errno, Result};

pub const ROOT: u64 = 1;
const SECTOR: usize = 512;

type Names = BTreeMap<OsString, u64>;

#[derive(Default)]
struct File {
    bytes: Vec<u8>,
    synced_length: usize,
    /// By offset, what the sectors that have changed since the last sync held then.
    undo: BTreeMap<usize, Vec<u8>>,
    handles: usize,
}

impl File {
    fn remember(&mut self, range: Range<usize>) {
        for at in (range.start / SECTOR * SECTOR..range.end).step_by(SECTOR) {
            let old = self.bytes.get(at..self.bytes.len().min(at + SECTOR)).unwrap_or_default();
            self.undo.entry(at).or_insert_with(|| old.to_vec());
        }
    }

    /// Returns how many sectors it has put back.
    fn revert(&mut self, mut survives: impl FnMut() -> bool) -> usize {
        let length = if survives() { self.bytes.len() } else { self.synced_length };
        self.bytes.resize(length, 0);
        self.synced_length = length;
        let mut lost = std::mem::take(&mut self.undo);
        lost.retain(|&at, _| at >= length || !survives());
        for (&at, old) in lost.range_mut(..length) {
            old.resize(SECTOR.min(length - at), 0);
            self.bytes[at..][..old.len()].copy_from_slice(old);
        }
        lost.len()
    }
}

#[derive(Default)]
struct Directory {
    names: Names,
    synced: Names,
}

/// Files and directories are known by numbers that are never used again.
pub struct Volume {
    files: BTreeMap<u64, File>,
    directories: BTreeMap<u64, Directory>,
    last_number: u64,
    pub capacity: usize,
}

impl Volume {
    pub fn new(capacity: usize) -> Self {
        let directories = [(ROOT, Directory::default())].into();
        Self { files: BTreeMap::new(), directories, last_number: ROOT, capacity }
    }

    fn file(&mut self, number: u64) -> Result<&mut File> {
        self.files.get_mut(&number).ok_or(Errno::NOENT)
    }

    pub fn names(&mut self, directory: u64) -> Result<&mut Names> {
        Ok(&mut self.directories.get_mut(&directory).ok_or(Errno::NOENT)?.names)
    }

    /// `None` for a directory.
    pub fn length(&self, number: u64) -> Option<usize> {
        self.files.get(&number).map(|file| file.bytes.len())
    }

    /// A deleted file's space is free as soon as it is closed.
    pub fn used(&self) -> usize {
        let named =
            BTreeSet::from_iter(self.directories.values().flat_map(|directory| directory.names.values()));
        let live = self.files.iter().filter(|(number, file)| file.handles > 0 || named.contains(number));
        live.map(|(_, file)| file.bytes.len()).sum()
    }

    pub fn look_up(&mut self, directory: u64, name: &OsStr) -> Result<u64> {
        self.names(directory)?.get(name).copied().ok_or(Errno::NOENT)
    }

    fn name_new(&mut self, directory: u64, name: &OsStr) -> Result<u64> {
        self.last_number += 1;
        let number = self.last_number;
        self.names(directory)?.insert(name.to_owned(), number);
        Ok(number)
    }

    /// The file is then open.
    pub fn create(&mut self, directory: u64, name: &OsStr) -> Result<u64> {
        let number = self.name_new(directory, name)?;
        self.files.insert(number, File { handles: 1, ..File::default() });
        Ok(number)
    }

    pub fn make_directory(&mut self, directory: u64, name: &OsStr) -> Result<u64> {
        let number = self.name_new(directory, name)?;
        self.directories.insert(number, Directory::default());
        Ok(number)
    }

    pub fn remove(&mut self, directory: u64, name: &OsStr) -> Result<()> {
        let number = self.look_up(directory, name)?;
        if self.names(number).is_ok_and(|names| !names.is_empty()) {
            return Err(Errno::NOTEMPTY);
        }
        self.names(directory)?.remove(name);
        Ok(())
    }

    pub fn rename(&mut self, from: (u64, &OsStr), to: (u64, &OsStr)) -> Result<()> {
        let number = self.names(from.0)?.remove(from.1).ok_or(Errno::NOENT)?;
        self.names(to.0)?.insert(to.1.to_owned(), number);
        Ok(())
    }

    pub fn open(&mut self, number: u64) -> Result<()> {
        self.file(number).map(|file| file.handles += 1)
    }

    pub fn close(&mut self, number: u64) -> Result<()> {
        self.file(number)?.handles -= 1;
        self.collect();
        Ok(())
    }

    pub fn read(&mut self, number: u64, offset: usize, count: usize) -> Result<&[u8]> {
        let rest = self.file(number)?.bytes.get(offset..).unwrap_or_default();
        Ok(&rest[..count.min(rest.len())])
    }

    pub fn write(&mut self, number: u64, offset: usize, bytes: &[u8]) -> Result<()> {
        let range = offset..offset + bytes.len();
        self.extend(number, range.end)?;
        let file = self.file(number)?;
        file.remember(range.clone());
        file.bytes[range].copy_from_slice(bytes);
        Ok(())
    }

    /// To at least this length.
    pub fn extend(&mut self, number: u64, length: usize) -> Result<()> {
        let growth = length.saturating_sub(self.file(number)?.bytes.len());
        if growth > 0 && growth > self.capacity.saturating_sub(self.used()) {
            return Err(Errno::NOSPC);
        }
        self.file(number).map(|file| file.bytes.extend_from_slice(&vec![0; growth]))
    }

    pub fn set_length(&mut self, number: u64, length: usize) -> Result<()> {
        self.extend(number, length)?;
        let file = self.file(number)?;
        file.remember(length..file.bytes.len().min(file.synced_length));
        file.bytes.truncate(length);
        Ok(())
    }

    pub fn sync(&mut self, number: u64) -> Result<()> {
        if let Some(directory) = self.directories.get_mut(&number) {
            directory.synced = directory.names.clone();
            self.collect();
            return Ok(());
        }
        let file = self.file(number)?;
        (file.synced_length, file.undo) = (file.bytes.len(), BTreeMap::new());
        Ok(())
    }

    /// Discards what was not synced, and returns how many sectors that were. With `luck`, each of them, each length
    /// and each directory has an even chance of having reached the disk anyway.
    pub fn lose_power(&mut self, mut luck: Option<&mut Rng>) -> usize {
        let mut survives = || luck.as_mut().is_some_and(|luck| luck.bool());
        for directory in self.directories.values_mut() {
            if !survives() {
                directory.names = directory.synced.clone();
            }
            directory.synced = directory.names.clone();
        }
        let lost = self.files.values_mut().map(|file| file.revert(&mut survives)).sum();
        self.collect();
        lost
    }

    /// Forgets what no name leads to, or would after a power cut.
    fn collect(&mut self) {
        let (mut reachable, mut unvisited) = (BTreeSet::new(), vec![ROOT]);
        while let Some(number) = unvisited.pop() {
            if let (true, Some(directory)) = (reachable.insert(number), self.directories.get(&number)) {
                unvisited.extend(directory.names.values().chain(directory.synced.values()));
            }
        }
        self.files.retain(|number, file| file.handles > 0 || reachable.contains(number));
        self.directories.retain(|number, _| reachable.contains(number));
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn with_synced(name: &str, bytes: &[u8]) -> (Volume, u64) {
        let mut volume = Volume::new(1 << 20);
        let file = volume.create(ROOT, name.as_ref()).unwrap();
        volume
            .write(file, 0, bytes)
            .and(volume.sync(file))
            .and(volume.sync(ROOT))
            .and(volume.close(file))
            .unwrap();
        (volume, file)
    }

    fn content(volume: &mut Volume, name: &str) -> Result<Vec<u8>> {
        let file = volume.look_up(ROOT, name.as_ref())?;
        volume.read(file, 0, usize::MAX).map(<[u8]>::to_vec)
    }

    #[test]
    fn a_power_cut_leaves_exactly_what_was_synced() {
        for seed in 0..200 {
            let (mut rng, (mut volume, file)) = (Rng::with_seed(seed), with_synced("log", b"start"));
            let mut synced = b"start".to_vec();
            for step in 1..20 {
                match rng.u8(..5) {
                    0 => volume.set_length(file, rng.usize(..3000)).unwrap(),
                    1 => synced = volume.sync(file).and(content(&mut volume, "log")).unwrap(),
                    _ => volume.write(file, rng.usize(..2000), &vec![step; rng.usize(1..1000)]).unwrap(),
                }
            }
            volume.lose_power(None);
            assert_eq!(content(&mut volume, "log"), Ok(synced), "seed {seed}");
        }
    }

    #[test]
    fn with_luck_some_whole_sectors_survive() {
        let (mut volume, file) = with_synced("log", &[1; 32 * SECTOR]);
        volume.write(file, 0, &[2; 32 * SECTOR]).unwrap();
        let lost = volume.lose_power(Some(&mut Rng::with_seed(1)));
        let bytes = content(&mut volume, "log").unwrap();
        let count = |value| bytes.chunks(SECTOR).filter(|sector| **sector == [value; SECTOR]).count();
        assert_eq!((count(1), count(2)), (lost, 32 - lost));
        assert!((1..32).contains(&lost));
    }

    #[test]
    fn a_name_lasts_only_once_its_directory_is_synced() {
        for (sync, expected) in [(false, "old"), (true, "new")] {
            let (mut volume, _) = with_synced("manifest", b"old");
            let draft = volume.create(ROOT, "draft".as_ref()).unwrap();
            volume.write(draft, 0, b"new").and(volume.sync(draft)).and(volume.close(draft)).unwrap();
            volume.rename((ROOT, "draft".as_ref()), (ROOT, "manifest".as_ref())).unwrap();
            if sync {
                volume.sync(ROOT).unwrap();
            }
            volume.lose_power(None);
            assert_eq!(content(&mut volume, "manifest"), Ok(expected.into()));
            assert_eq!((content(&mut volume, "draft"), volume.files.len()), (Err(Errno::NOENT), 1));
        }
    }

    #[test]
    fn a_full_volume_takes_overwrites_and_has_room_after_a_deletion() {
        let (mut volume, file) = with_synced("old", &[1; 100]);
        volume.capacity = volume.used();
        assert_eq!(
            (volume.write(file, 0, &[2; 100]), volume.write(file, 1, &[2; 100])),
            (Ok(()), Err(Errno::NOSPC))
        );
        volume.remove(ROOT, "old".as_ref()).unwrap();
        let new = volume.create(ROOT, "new".as_ref()).unwrap();
        assert_eq!(volume.write(new, 0, &[3; 100]), Ok(()));
    }
}
