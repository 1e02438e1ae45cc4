//! The roster of a share: the file `nodes/NAME.level` holds the highest format level that the node knows, and is flocked
//! while that node runs.
//!
//! A release that knows only the first level makes no such file, and as a standby it leaves no other trace.

use std::fs::{self, File, OpenOptions};
use std::io::{self, ErrorKind};
use std::os::unix::fs::FileExt;
use std::path::{Path, PathBuf};

use ferrymq_log::FormatLevel;
use ferrymq_store::Store;
use futures_util::future::BoxFuture;

use super::layout::{Lock, is_locked};
use super::on_share;
use crate::error::Result;
use crate::roster::{Member, Roster};

const NODES: &str = "nodes";
const SUFFIX: &str = ".level";
/// An entry is padded to this, so that it is replaced by one write.
const ENTRY_BYTES: usize = 16;

/// `None` if another process has the file locked, which the master does for a moment when it looks. This blocks.
pub(super) fn sign_in(share: &Path, node: &str) -> io::Result<Option<Lock>> {
    let dir = share.join(NODES);
    fs::create_dir_all(&dir)?;
    let path = dir.join(format!("{node}{SUFFIX}"));
    let file = OpenOptions::new().write(true).create(true).truncate(false).open(&path)?;
    let Some(lock) = Lock::try_take(file)? else { return Ok(None) };
    let entry = format!("{:1$}\n", FormatLevel::HIGHEST.to_string(), ENTRY_BYTES - 1);
    if fs::read(&path)? != entry.as_bytes() {
        // Closing this second descriptor sends the entry to an NFS server.
        OpenOptions::new().write(true).open(&path)?.write_all_at(entry.as_bytes(), 0)?;
    }
    Ok(Some(lock))
}

fn read(share: &Path) -> io::Result<Vec<Member>> {
    let entries = match fs::read_dir(share.join(NODES)) {
        Err(error) if error.kind() == ErrorKind::NotFound => return Ok(Vec::new()),
        entries => entries?,
    };
    let mut members = Vec::new();
    for entry in entries {
        let entry = entry?;
        let (file_name, path) = (entry.file_name(), entry.path());
        let Some(name) = file_name.to_str().and_then(|name| name.strip_suffix(SUFFIX)) else { continue };
        let is_running = is_locked(&File::open(&path)?)?;
        let level = String::from_utf8_lossy(&fs::read(&path)?).trim().parse().ok().filter(|_| is_running);
        let absent =
            || format!("it is stopped or runs an older release; if it is gone for good, delete {path:?}");
        members.push(Member { name: name.to_owned(), highest_level: level.ok_or_else(absent) });
    }
    members.sort_by(|a, b| a.name.cmp(&b.name));
    Ok(members)
}

pub(super) struct NodeFiles {
    pub share: PathBuf,
    pub store: Store,
}

impl Roster for NodeFiles {
    fn members(&self) -> BoxFuture<'_, Result<Vec<Member>>> {
        let share = self.share.clone();
        Box::pin(on_share(&self.share, move || read(&share)))
    }

    fn raise_level(&self, level: FormatLevel) -> BoxFuture<'_, Result<()>> {
        Box::pin(async move { Ok(self.store.raise_level(level).await?) })
    }
}
