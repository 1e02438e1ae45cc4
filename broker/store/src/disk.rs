//! Every file operation of the store. Each one blocks, and each error names its file.

use std::fs::{self, OpenOptions};
use std::io::{self, ErrorKind, IoSlice};
use std::os::unix::fs::{FileExt, MetadataExt};
use std::path::{Path, PathBuf};
use std::sync::Arc;

use ferrymq_host::{Change, Host};
use rustix::fs::{FlockOperation, flock};
use rustix::io::Errno;

use crate::compressed::Blocks;
use crate::error::{Error, Result};
use crate::reserve::Reserve;
use crate::survey::unreadable::{UNREADABLE, Unreadable, is_bad_disk};

/// One data directory.
#[derive(Clone)]
pub(crate) struct Disk {
    dir: Arc<Path>,
    /// Only a disk that is read alone goes on past I/O errors.
    pub unreadable: Option<Arc<Unreadable>>,
    pub host: Host,
    /// What a change draws on when it finds no space.
    pub reserve: Option<Arc<Reserve>>,
    #[cfg(test)]
    pub faults: Option<Arc<crate::tests::faults::Faults>>,
}

fn failed(action: &'static str, file: &Path, cause: impl Into<io::Error>) -> Error {
    Error::Io { action, file: file.to_owned(), cause: Arc::new(cause.into()) }
}

impl Disk {
    pub fn new(dir: &Path) -> Self {
        Self {
            dir: dir.into(),
            unreadable: None,
            host: Host::default(),
            reserve: None,
            #[cfg(test)]
            faults: None,
        }
    }

    /// Opens files for reading alone.
    pub fn read_only(dir: &Path) -> Self {
        Self { unreadable: Some(Arc::default()), ..Self::new(dir) }
    }

    pub fn is_writable(&self) -> bool {
        self.unreadable.is_none()
    }

    pub fn dir(&self) -> &Path {
        &self.dir
    }

    pub fn path(&self, name: &str) -> PathBuf {
        self.dir.join(name)
    }

    /// An error that concerns the directory as a whole.
    pub fn error(&self, action: &'static str, cause: impl Into<io::Error>) -> Error {
        failed(action, &self.dir, cause)
    }

    fn change<T>(&self, change: Change, attempt: impl FnMut() -> io::Result<T>) -> io::Result<T> {
        self.change_leaving(0, change, attempt)
    }

    fn change_leaving<T>(
        &self,
        kept: u64,
        change: Change,
        mut attempt: impl FnMut() -> io::Result<T>,
    ) -> io::Result<T> {
        self.host.permit(change)?;
        // After a failed sync the kernel may have dropped the pages, so a second one would prove nothing.
        let reserve =
            self.reserve.as_ref().filter(|_| !matches!(change, Change::Sync(_) | Change::SyncDirectory));
        let lacks_space =
            |error: &io::Error| matches!(error.kind(), ErrorKind::StorageFull | ErrorKind::QuotaExceeded);
        let mut make = || loop {
            match attempt() {
                Err(error) if lacks_space(&error) && reserve.is_some_and(|reserve| reserve.draw(kept)) => {}
                result => return result,
            }
        };
        #[cfg(test)]
        if let Some(faults) = &self.faults {
            return faults.intercept(change, make);
        }
        make()
    }

    /// Makes the directory if need be, and keeps other processes out of it.
    pub fn lock(&self) -> Result<Lock> {
        make_directory(&self.dir).map_err(|cause| self.error("create the directory", cause))?;
        let path = self.path("lock");
        let file = OpenOptions::new().create(true).append(true).open(&path);
        let file = file.map_err(|cause| failed("open", &path, cause))?;
        self.flock(file, FlockOperation::NonBlockingLockExclusive)
    }

    /// Keeps nodes out of the directory without changing it. `None` if no node has ever locked it.
    pub fn lock_to_read(&self) -> Result<Option<Lock>> {
        match self.open("lock") {
            Err(error) if error.is_damage() => Ok(None),
            file => self.flock(file?.inner, FlockOperation::NonBlockingLockShared).map(Some),
        }
    }

    fn flock(&self, file: fs::File, operation: FlockOperation) -> Result<Lock> {
        match flock(&file, operation) {
            Ok(()) => Ok(Lock(file)),
            Err(Errno::WOULDBLOCK) => Err(Error::Locked { dir: self.dir.to_path_buf() }),
            Err(cause) => Err(failed("lock", &self.path("lock"), cause)),
        }
    }

    pub fn list(&self) -> Result<Vec<String>> {
        fs::read_dir(&self.dir)
            .and_then(|list| list.map(|item| Ok(item?.file_name().to_string_lossy().into_owned())).collect())
            .map_err(|cause| self.error("list", cause))
    }

    /// Makes an empty file, whose name is durable after [`Disk::sync`].
    pub fn create(&self, name: &str) -> Result<File> {
        let path = self.path(name);
        let create = || OpenOptions::new().read(true).write(true).create(true).truncate(true).open(&path);
        let inner = self.change(Change::Create(&path), create).map_err(|e| failed("create", &path, e))?;
        Ok(File { disk: self.clone(), path, inner, blocks: None })
    }

    /// Makes a file without a name, which vanishes when it is dropped or the process ends.
    pub fn create_unnamed(&self) -> Result<File> {
        let inner =
            tempfile::tempfile_in(&self.dir).map_err(|cause| self.error("create a file in", cause))?;
        Ok(File { disk: self.clone(), path: self.path("(scratch file)"), inner, blocks: None })
    }

    pub fn create_directory(&self, name: &str) -> Result<Self> {
        let path = self.path(name);
        make_directory(&path).map_err(|cause| failed("create the directory", &path, cause))?;
        Ok(Self::new(&path))
    }

    pub fn open(&self, name: &str) -> Result<File> {
        let path = self.path(name);
        match OpenOptions::new().read(true).write(self.is_writable()).open(&path) {
            Ok(inner) => Ok(File { disk: self.clone(), path, blocks: Blocks::of(&inner), inner }),
            Err(cause) if cause.kind() == ErrorKind::NotFound => Err(Error::Missing { file: path }),
            Err(cause) if is_bad_disk(&cause) && !self.is_writable() => {
                Err(Error::Damaged { file: path, offset: 0, what: UNREADABLE })
            }
            Err(cause) => Err(failed("open", &path, cause)),
        }
    }

    pub fn rename(&self, name: &str, to: &Path) -> Result<()> {
        let from = &self.path(name);
        self.change(Change::Rename { from, to }, || fs::rename(from, to))
            .map_err(|e| failed("rename", from, e))
    }

    pub fn remove(&self, name: &str) -> Result<()> {
        let path = &self.path(name);
        self.change(Change::Remove(path), || fs::remove_file(path)).map_err(|e| failed("remove", path, e))
    }

    /// The same, freeing the file's space `step` bytes at a time. A disk that discards what is freed can hold up every
    /// sync for as long as one step takes.
    pub fn remove_gradually(&self, name: &str, step: usize) -> Result<()> {
        let file = OpenOptions::new().write(true).open(self.path(name));
        self.remove(name)?;
        let shrink = |file: fs::File| {
            let found = file.metadata()?;
            // Another link, such as a user's `cp -al`, keeps the content.
            let length = if found.nlink() == 0 { found.len() } else { 0 };
            (0..length).rev().step_by(step).skip(1).try_for_each(|length| file.set_len(length))
        };
        // Closing it frees whatever is left.
        file.and_then(shrink).ok();
        Ok(())
    }

    /// Makes the names in the directory durable.
    pub fn sync(&self) -> Result<()> {
        self.change(Change::SyncDirectory, || sync_directory(&self.dir)).map_err(|e| self.error("sync", e))
    }

    fn statistics(&self) -> Result<rustix::fs::StatVfs> {
        rustix::fs::statvfs(&*self.dir).map_err(|e| self.error("measure the free space of", e))
    }

    pub fn free_bytes(&self) -> Result<u64> {
        self.statistics().map(|stats| stats.f_bavail.saturating_mul(stats.f_frsize))
    }

    /// The size of the file system.
    pub fn total_bytes(&self) -> Result<u64> {
        self.statistics().map(|stats| stats.f_blocks.saturating_mul(stats.f_frsize))
    }

    pub fn reserve_bytes(&self) -> u64 {
        self.reserve.as_ref().map_or(0, |reserve| reserve.bytes())
    }
}

fn sync_directory(dir: &Path) -> io::Result<()> {
    fs::File::open(dir)?.sync_all()
}

/// Makes the directory and its parents, durably.
fn make_directory(dir: &Path) -> io::Result<()> {
    let dir = std::path::absolute(dir)?;
    let new = dir.ancestors().take_while(|dir| !dir.exists()).count();
    fs::create_dir_all(&dir)?;
    dir.ancestors().skip(1).take(new).try_for_each(sync_directory)
}

pub(crate) struct Lock(fs::File);

impl Drop for Lock {
    fn drop(&mut self) {
        // Closing alone would leave the lock with any child process that is between fork and exec.
        let _ = flock(&self.0, FlockOperation::Unlock);
    }
}

pub(crate) struct File {
    disk: Disk,
    path: PathBuf,
    inner: fs::File,
    /// Set if it is stored compressed. It is then only read.
    blocks: Option<Blocks>,
}

impl File {
    pub fn path(&self) -> &Path {
        &self.path
    }

    pub fn damaged(&self, offset: u64, what: &'static str) -> Error {
        Error::Damaged { file: self.path.clone(), offset, what }
    }

    pub fn is_compressed(&self) -> bool {
        self.blocks.is_some()
    }

    pub fn len(&self) -> Result<u64> {
        if let Some(blocks) = &self.blocks {
            return Ok(blocks.len());
        }
        Ok(self.inner.metadata().map_err(|cause| failed("measure", &self.path, cause))?.len())
    }

    pub fn read_into(&self, offset: u64, buffer: &mut [u8]) -> Result<()> {
        let read = |buffer: &mut [u8], offset| match &self.blocks {
            Some(blocks) => blocks.read_exact_at(&self.inner, buffer, offset),
            None => self.inner.read_exact_at(buffer, offset),
        };
        let result = match (read(buffer, offset), &self.disk.unreadable) {
            (Err(cause), Some(unreadable)) if is_bad_disk(&cause) => {
                unreadable.read_around(&self.path, offset, buffer, read)
            }
            (result, _) => result,
        };
        result.map_err(|cause| match cause.kind() {
            ErrorKind::UnexpectedEof => self.damaged(offset, "the file ends too soon"),
            ErrorKind::InvalidData => self.damaged(offset, "a compressed block has a bad checksum"),
            _ => failed("read", &self.path, cause),
        })
    }

    /// `length` must come from a verified source.
    pub fn read(&self, offset: u64, length: u64) -> Result<Vec<u8>> {
        let mut buffer = vec![0; length as usize];
        self.read_into(offset, &mut buffer)?;
        Ok(buffer)
    }

    pub fn write(&self, offset: u64, bytes: &[u8]) -> Result<()> {
        self.write_pieces(offset, &mut [IoSlice::new(bytes)])
    }

    /// Writes the pieces one after another, without first copying them together.
    pub fn write_pieces(&self, offset: u64, pieces: &mut [IoSlice]) -> Result<()> {
        self.write_leaving(0, offset, pieces)
    }

    /// The same, leaving `kept` bytes of the reserve.
    pub fn write_leaving(&self, kept: u64, mut offset: u64, mut pieces: &mut [IoSlice]) -> Result<()> {
        let write = || {
            IoSlice::advance_slices(&mut pieces, 0);
            while !pieces.is_empty() {
                let written = rustix::io::retry_on_intr(|| rustix::io::pwritev(&self.inner, pieces, offset))?;
                if written == 0 {
                    return Err(ErrorKind::WriteZero.into());
                }
                offset += written as u64;
                IoSlice::advance_slices(&mut pieces, written);
            }
            Ok(())
        };
        self.disk
            .change_leaving(kept, Change::Write, write)
            .map_err(|cause| failed("write", &self.path, cause))
    }

    pub fn set_len(&self, length: u64) -> Result<()> {
        let resize = || self.inner.set_len(length);
        self.disk.change(Change::Write, resize).map_err(|cause| failed("resize", &self.path, cause))
    }

    /// fdatasync: makes the content and length durable.
    pub fn sync(&self) -> Result<()> {
        let sync = || self.inner.sync_data();
        self.disk.change(Change::Sync(&self.path), sync).map_err(|cause| failed("sync", &self.path, cause))
    }
}
