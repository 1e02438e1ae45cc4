//! Follows the changes to one real directory, and knows what of it a loss of power may take.
//!
//! What was synced stays. Each creation, rename and removal since the directory's last sync happens or not, each
//! 512-byte sector written since its file's last sync is old or new, and the file ends anywhere between its old length
//! and its new one.

use std::collections::BTreeMap;
use std::ffi::OsString;
use std::path::Path;
use std::{fs, io};

use ferrymq_host::Change;

use crate::one_of;

const SECTOR_BYTES: usize = 512;

/// An index into [`Disk::files`].
type Inode = usize;

#[derive(Default)]
pub struct Disk {
    files: Vec<File>,
    names: BTreeMap<OsString, Inode>,
    synced_names: BTreeMap<OsString, Inode>,
    unsynced: Vec<Relink>,
}

#[derive(Default)]
struct File {
    synced: Vec<u8>,
    /// As of the end of the last process.
    written: Vec<u8>,
}

/// A creation has no `from`, and a removal no `to`.
struct Relink {
    file: Inode,
    from: Option<OsString>,
    to: Option<OsString>,
}

impl Relink {
    fn apply(&self, names: &mut BTreeMap<OsString, Inode>) {
        names.retain(|name, file| (Some(name), *file) != (self.from.as_ref(), self.file));
        names.extend(self.to.clone().map(|name| (name, self.file)));
    }
}

fn name(path: &Path) -> OsString {
    path.file_name().expect("the store changes files").to_owned()
}

impl Disk {
    pub fn note(&mut self, change: Change) -> io::Result<()> {
        let inode = |path| self.names.get(&name(path)).copied().ok_or(io::ErrorKind::NotFound);
        match change {
            Change::Write => {}
            Change::Create(path) if inode(path).is_ok() => {}
            Change::Create(path) => {
                self.relink(self.files.len(), None, Some(path));
                self.files.push(File::default());
            }
            Change::Rename { from, to } => self.relink(inode(from)?, Some(from), Some(to)),
            Change::Remove(path) => self.relink(inode(path)?, Some(path), None),
            Change::Sync(path) => {
                let file = inode(path)?;
                self.files[file].synced = fs::read(path)?;
            }
            Change::SyncDirectory => {
                self.synced_names = self.names.clone();
                self.unsynced.clear();
            }
        }
        Ok(())
    }

    fn relink(&mut self, file: Inode, from: Option<&Path>, to: Option<&Path>) {
        let relink = Relink { file, from: from.map(name), to: to.map(name) };
        relink.apply(&mut self.names);
        self.unsynced.push(relink);
    }

    /// Takes what the process that has just ended left in `dir`. What it had not synced is still at risk.
    pub fn unmount(&mut self, dir: &Path) -> io::Result<()> {
        self.files.iter_mut().for_each(|file| file.written.clone_from(&file.synced));
        for (name, &file) in &self.names {
            self.files[file].written = fs::read(dir.join(name))?;
        }
        Ok(())
    }

    /// Whether any write was lost.
    pub fn lose_power(&mut self) -> bool {
        self.unsynced
            .drain(..)
            .filter(|_| fastrand::bool())
            .for_each(|relink| relink.apply(&mut self.synced_names));
        self.names = self.synced_names.clone();
        self.files.iter_mut().fold(false, |lost, file| file.tear() | lost)
    }

    /// Makes the directory for the next process.
    pub fn mount(&self, dir: &Path) -> io::Result<()> {
        fs::create_dir(dir)?;
        self.names.iter().try_for_each(|(name, &file)| fs::write(dir.join(name), &self.files[file].written))
    }
}

impl File {
    fn tear(&mut self) -> bool {
        let (old, new) = (self.synced.len(), self.written.len());
        let between = fastrand::usize(old.min(new)..=old.max(new));
        self.synced.resize(one_of(&[old, new, between]), 0);
        let kept_percent = one_of(&[0, 50, 90, 100]);
        for (sector, written) in self.synced.chunks_mut(SECTOR_BYTES).zip(self.written.chunks(SECTOR_BYTES)) {
            let length = sector.len().min(written.len());
            if crate::chance(kept_percent) {
                sector[..length].copy_from_slice(&written[..length]);
            }
        }
        std::mem::replace(&mut self.written, self.synced.clone()) != self.synced
    }
}

#[cfg(test)]
mod tests {
    use std::collections::BTreeSet;

    use super::*;

    /// What a file of two sectors may be after a sync, an overwrite, a kill and then a loss of power.
    fn outcomes(name_is_synced: bool) -> BTreeSet<Option<(u8, u8)>> {
        let outcome = |seed| {
            fastrand::seed(seed);
            let (root, mut disk) = (tempfile::tempdir_in("/dev/shm").unwrap(), Disk::default());
            let [file, second, third] = ["file", "2", "3"].map(|name| root.path().join(name));
            disk.note(Change::Create(&file)).unwrap();
            fs::write(&file, [1; 1024]).unwrap();
            disk.note(Change::Sync(&file)).unwrap();
            if name_is_synced {
                disk.note(Change::SyncDirectory).unwrap();
            }
            fs::write(&file, [2; 1024]).unwrap();
            disk.unmount(root.path()).unwrap();
            disk.mount(&second).unwrap();
            assert_eq!(fs::read(second.join("file")).unwrap(), [2; 1024], "a kill loses nothing");
            disk.unmount(&second).unwrap();
            disk.lose_power();
            disk.mount(&third).unwrap();
            fs::read(third.join("file")).ok().map(|content| (content[0], content[1023]))
        };
        (0..200).map(outcome).collect()
    }

    #[test]
    fn a_loss_of_power_takes_any_part_of_what_was_not_synced() {
        let mut expected = BTreeSet::from([(1, 1), (1, 2), (2, 1), (2, 2)].map(Some));
        assert_eq!(outcomes(true), expected);
        expected.insert(None);
        assert_eq!(outcomes(false), expected);
    }
}
