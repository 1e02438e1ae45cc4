//! What a Raft node does with a data directory that is damaged or superseded.
//!
//! A node that has lost entries must not vote as its old self. Its files are set aside, which gives it a new id, and
//! the master refills it. That needs the other nodes to be a quorum; where they cannot be, the files stay in place.

use std::fs::File;
use std::io;
use std::path::Path;

use ferrymq_store::{Error, Store, StoreConfig};
use futures_util::FutureExt;
use tracing::{error, warn};

/// An empty file that keeps a node from starting, even when it cannot reach the broker that has replaced its own.
const SUPERSEDED: &str = "superseded";

pub(super) fn is_superseded(dir: &Path) -> bool {
    dir.join(SUPERSEDED).exists()
}

pub(super) fn mark_superseded(dir: &Path) -> io::Result<()> {
    File::create(dir.join(SUPERSEDED))?;
    File::open(dir)?.sync_all()
}

pub(super) async fn open(config: &StoreConfig, nodes: usize) -> Result<Store, Error> {
    match Store::open(config.clone()).await {
        Err(error) if can_refill(&error, nodes) => {
            set_aside(&config.dir, &error).await?;
            Store::open(config.clone()).await
        }
        opened => opened,
    }
}

/// Damage that was found in old bodies would not be found again by the next start, so it is dealt with here.
pub(super) async fn close(store: &Store, dir: &Path, nodes: usize) {
    let fault = store.failed().now_or_never();
    let closed = store.close().await;
    let result = match fault {
        Some(damage) if can_refill(&damage, nodes) => set_aside(dir, &damage).await,
        Some(_) => Ok(()),
        None => closed,
    };
    if let Err(error) = result {
        error!("{error}");
    }
}

fn can_refill(error: &Error, nodes: usize) -> bool {
    error.is_damage() && nodes >= 3
}

async fn set_aside(dir: &Path, damage: &Error) -> Result<(), Error> {
    let aside = Store::set_aside(dir).await?;
    warn!(
        "{damage}; moved this node's data to {aside:?}, to be refilled from the master under a new id; \
         delete that folder once this node votes again, or salvage it if no other node has the data"
    );
    Ok(())
}
