//! Writes a *seed*: a directory with a checkpoint and its bodies, but no log, no broker id and no mode.
//!
//! Restore and salvage make seeds. The first node to run on one plants it, which begins a new incarnation.

use std::fs;
use std::io::{self, Write};
use std::ops::Range;
use std::path::{Path, PathBuf};

use bytes::Bytes;
use ferrymq_log::{BodyId, FormatLevel, StateView};
use ferrymq_proto::store::{self as pb, Origin};

use crate::checkpoint::Checkpoint;
use crate::config::{Mode, StoreConfig};
use crate::disk::Disk;
use crate::draft::Packer;
use crate::entry::Point;
use crate::error::{Error, Result};
use crate::shared::Shared;
use crate::store::Store;
use crate::{keeper, manifest};

/// A seed being written. Every call blocks.
///
/// Dropping it unfinished removes all that it made. What a crash leaves instead is refused by [`Store::open`].
pub struct Seeder {
    store: Store,
    packer: Packer,
    /// The directories that did not exist, innermost first. `None` once finished.
    made: Option<Vec<PathBuf>>,
}

impl Seeder {
    /// `dir` must be absent or empty, as a new file system is.
    pub fn create(dir: &Path, broker_name: &str) -> Result<Self> {
        let disk = Disk::new(dir);
        let absent = dir.ancestors().take_while(|dir| !dir.as_os_str().is_empty() && !dir.exists());
        let made: Vec<_> = absent.map(Path::to_owned).collect();
        if made.is_empty()
            && let Some(found) = disk.list()?.into_iter().filter(|name| name != "lost+found").min()
        {
            return Err(Error::NotEmpty { dir: dir.into(), found });
        }
        let config =
            StoreConfig { min_free_bytes: 0, ..StoreConfig::new(dir, broker_name, Mode::Standalone) };
        match Store::open_as(disk, config, Origin::Unfinished) {
            Ok(store) => Ok(Self { store, packer: Packer::default(), made: Some(made) }),
            // Anything else means that another process got there first.
            Err(error @ Error::Io { .. }) => remove(dir, &made).and(Err(error)),
            Err(error) => Err(error),
        }
    }

    pub fn push(&mut self, bodies: &[(BodyId, Bytes)]) -> Result<()> {
        self.packer.push(&self.store.shared, bodies)
    }

    /// See [`Store::raise_level`].
    pub fn raise_level(&self, level: FormatLevel) -> Result<()> {
        keeper::raise_level(&self.store.shared, level)
    }

    /// Makes the seed durable and usable, in one step.
    pub fn finish(mut self, state: &dyn StateView) -> Result<()> {
        let shared = &self.store.shared;
        let packs = std::mem::take(&mut self.packer).finish(shared)?;
        keeper::finish_seed(
            shared,
            Checkpoint::write(shared, &pb::CheckpointHead::default(), state)?,
            packs,
        )?;
        self.store.close_blocking()?;
        self.made = None;
        Ok(())
    }
}

impl Drop for Seeder {
    fn drop(&mut self) {
        if let Some(made) = &self.made {
            let _ = self.store.close_blocking();
            if let Err(error) = remove(&self.store.shared.config.dir, made) {
                tracing::warn!(%error, "cannot remove an unfinished directory");
            }
        }
    }
}

fn remove(dir: &Path, made: &[PathBuf]) -> Result<()> {
    let disk = Disk::new(dir);
    if dir.exists() {
        manifest::remove_all(&disk)?;
    }
    let mut made = made.iter().filter(|dir| dir.exists());
    made.try_for_each(fs::remove_dir).map_err(|cause| disk.error("remove", cause))
}

/// A stored checkpoint's content.
struct Stored<'a> {
    shared: &'a Shared,
    checkpoint: &'a Checkpoint,
    live: Vec<Range<u64>>,
}

impl StateView for Stored<'_> {
    fn write_to(&self, out: &mut dyn Write) -> io::Result<()> {
        io::copy(&mut self.checkpoint.state(&self.shared.disk)?, out).map(drop)
    }

    fn live_bodies(&self) -> Vec<Range<u64>> {
        self.live.clone()
    }
}

pub(crate) fn plant(shared: &Shared, point: Point, meta: Bytes) -> Result<()> {
    assert_eq!(shared.identity.lock().origin(), Origin::Seed, "only a seed is planted, and only once");
    let seed = shared.catalog.lock().checkpoint.clone().expect("a seed has a checkpoint");
    let content = Stored { shared, checkpoint: &seed, live: seed.live(&shared.disk)?.0 };
    let head = pb::CheckpointHead { point: Some(point.into()), meta, fence: None };
    let broker_id = manifest::draw_broker_id(&shared.disk)?;
    keeper::plant(shared, Checkpoint::write(shared, &head, &content)?, broker_id)?;
    tracing::info!("began a new incarnation from restored or salvaged data");
    Ok(())
}
