//! The claims on a share, and every operation on them. All of it blocks.
//!
//! ```text
//! epoch-N/            a claim: made with mkdir, which only one node can do
//!   lock              flocked by its holder
//!   heartbeat         a counter, then the holder's name once it serves
//!   draft/ -> store/  an ordinary store, renamed when it has all that its predecessor had
//! ```
//! The highest claim is never deleted, so the fence is that the share lists none above one's own.
//!
//! An NFS client remembers a name that it did not find, for up to a minute. So a name that another node is yet to make
//! is looked for in a listing, never by opening it.

use std::fs::{self, File, OpenOptions};
use std::io::{self, ErrorKind, Read};
use std::os::unix::fs::FileExt;
use std::path::{Path, PathBuf};

use rustix::fs::{FlockOperation, flock};
use rustix::io::Errno;

use crate::election::Sighting;

const PREFIX: &str = "epoch-";
const STORE: &str = "store";
/// A heartbeat is padded to this, so that it is replaced by one write.
const HEARTBEAT_BYTES: usize = 128;

/// One claim's directory.
#[derive(Clone)]
pub(super) struct EpochDir {
    pub number: u64,
    pub path: PathBuf,
}

/// The claims, lowest first. The directory is opened anew, which makes an NFS client ask its server.
pub(super) fn claims(share: &Path) -> io::Result<Vec<EpochDir>> {
    let mut found = Vec::new();
    for entry in fs::read_dir(share)? {
        let name = entry?.file_name();
        let number = name.to_str().and_then(|name| name.strip_prefix(PREFIX)?.parse::<u32>().ok());
        let dir = number.map(|number| EpochDir::new(share, number.into()));
        found.extend(dir.filter(|dir| dir.path.ends_with(&name)));
    }
    found.sort_by_key(|dir| dir.number);
    Ok(found)
}

/// The directory that holds the messages of a share, as a standalone store. `None` if `data_dir` is not a share.
pub fn newest_store(data_dir: &Path) -> io::Result<Option<PathBuf>> {
    for dir in absent_as_none(claims(data_dir))?.iter().flatten().rev() {
        if dir.lists(STORE)? {
            return Ok(Some(dir.store()));
        }
    }
    Ok(None)
}

/// For a share without any store: the one that it must have had, unless no first start has ever been finished.
pub(super) fn lost_store(share: &Path) -> io::Result<Option<PathBuf>> {
    let claims = claims(share)?;
    for dir in claims.iter().rev() {
        if dir.look()?.master.is_some() {
            return Ok(Some(dir.store()));
        }
    }
    // Only an epoch with a store deletes claims.
    Ok(claims.first().filter(|lowest| lowest.number != 1).map(EpochDir::store))
}

fn absent_as_none<T>(result: io::Result<T>) -> io::Result<Option<T>> {
    match result {
        Err(error) if error.kind() == ErrorKind::NotFound => Ok(None),
        other => other.map(Some),
    }
}

impl EpochDir {
    pub fn new(share: &Path, number: u64) -> Self {
        Self { number, path: share.join(format!("{PREFIX}{number}")) }
    }

    pub fn share(&self) -> &Path {
        self.path.parent().expect("an epoch's directory is in the share")
    }

    pub fn store(&self) -> PathBuf {
        self.path.join(STORE)
    }

    pub fn draft(&self) -> PathBuf {
        self.path.join("draft")
    }

    /// False too if the claim has been deleted.
    fn lists(&self, name: &str) -> io::Result<bool> {
        let names = fs::read_dir(&self.path)
            .and_then(|entries| entries.map(|entry| Ok(entry?.file_name())).collect::<io::Result<Vec<_>>>());
        Ok(absent_as_none(names)?.is_some_and(|names| names.iter().any(|found| found == name)))
    }

    fn open(&self, name: &str) -> io::Result<Option<File>> {
        if self.lists(name)? { absent_as_none(File::open(self.path.join(name))) } else { Ok(None) }
    }

    /// The fence.
    pub fn is_newest(&self) -> io::Result<bool> {
        Ok(claims(self.share())?.last().is_some_and(|newest| newest.number == self.number))
    }

    pub fn look(&self) -> io::Result<Sighting> {
        let mut heartbeat = Vec::new();
        if let Some(file) = self.open("heartbeat")? {
            file.take(HEARTBEAT_BYTES as u64).read_to_end(&mut heartbeat)?;
        }
        let master = String::from_utf8_lossy(&heartbeat).split_whitespace().nth(1).map(String::from);
        // A holder locks before its first heartbeat. Nobody holds epoch 0, which an operator fills.
        let free = self.number == 0 || (!heartbeat.is_empty() && self.is_unlocked()?);
        Ok(Sighting { claim: self.number, pulse: crc32fast::hash(&heartbeat).into(), free, master })
    }

    fn is_unlocked(&self) -> io::Result<bool> {
        let Some(file) = self.open("lock")? else { return Ok(false) };
        Ok(!is_locked(&file)?)
    }

    /// `None` if another node has made this claim, or a later one.
    pub fn claim(&self) -> io::Result<Option<Lock>> {
        match fs::create_dir(&self.path) {
            Err(error) if error.kind() == ErrorKind::AlreadyExists => return Ok(None),
            made => made?,
        }
        // A node that was held up can make a claim again that has long been deleted.
        if !self.is_newest()? {
            return Ok(None);
        }
        let lock = Lock(File::create_new(self.path.join("lock"))?);
        flock(&lock.0, FlockOperation::NonBlockingLockExclusive)?;
        self.beat(0, None)?;
        Ok(Some(lock))
    }

    /// Closing the file sends it to an NFS server. It need not be durable.
    pub fn beat(&self, count: u64, master: Option<&str>) -> io::Result<()> {
        let text = format!("{count} {}", master.unwrap_or_default());
        let file =
            OpenOptions::new().write(true).create(true).truncate(false).open(self.path.join("heartbeat"))?;
        file.write_all_at(format!("{text:0$}\n", HEARTBEAT_BYTES - 1).as_bytes(), 0)
    }

    pub fn make_empty_draft(&self) -> io::Result<()> {
        self.discard_draft()?;
        fs::create_dir(self.draft())
    }

    pub fn discard_draft(&self) -> io::Result<()> {
        absent_as_none(fs::remove_dir_all(self.draft())).map(drop)
    }

    /// Durably makes the draft this epoch's store.
    pub fn publish(&self) -> io::Result<()> {
        fs::rename(self.draft(), self.store())?;
        [&self.path, self.share()].into_iter().try_for_each(|dir| File::open(dir)?.sync_all())
    }

    /// Safe once this epoch has passed the fence with its store published, however late it then comes to run: every
    /// successor builds on that store or a later one.
    pub fn delete_predecessors(&self) -> io::Result<()> {
        let earlier = claims(self.share())?.into_iter().filter(|dir| dir.number < self.number);
        let outcomes: Vec<_> = earlier.map(|dir| absent_as_none(fs::remove_dir_all(dir.path))).collect();
        outcomes.into_iter().try_for_each(|outcome| outcome.map(drop))
    }
}

/// Whether a [`Lock`] is held on the file.
pub(super) fn is_locked(file: &File) -> io::Result<bool> {
    match flock(file, FlockOperation::NonBlockingLockShared) {
        Err(Errno::WOULDBLOCK) => Ok(true),
        locked => Ok(locked.map(|()| false)?),
    }
}

pub(super) struct Lock(File);

impl Lock {
    /// `None` if the file is locked already.
    pub fn try_take(file: File) -> io::Result<Option<Self>> {
        match flock(&file, FlockOperation::NonBlockingLockExclusive) {
            Err(Errno::WOULDBLOCK) => Ok(None),
            locked => Ok(locked.map(|()| Some(Self(file)))?),
        }
    }
}

impl Drop for Lock {
    fn drop(&mut self) {
        // Closing alone would leave the lock with any child process that is between fork and exec.
        let _ = flock(&self.0, FlockOperation::Unlock);
    }
}
