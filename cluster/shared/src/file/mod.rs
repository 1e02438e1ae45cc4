//! A store on a shared file system, with a directory for each epoch.
//!
//! A successor forks its predecessor's store and never reads that directory again, so whatever a deposed master still
//! writes or deletes reaches nobody. The master lists the share after each sync and before it confirms: a batch that
//! passes was synced before any later claim, and so is in every later fork.

mod layout;
mod nodes;
mod serve;

use std::io;
use std::path::Path;
use std::sync::Arc;

use ferrymq_store::Error::{Unfinished, UnknownFormat, UnknownLevel};
use ferrymq_store::{Store, StoreConfig};
use tokio::sync::Mutex;

pub use self::layout::newest_store;
use self::layout::{EpochDir, Lock};
use self::serve::Holder;
use crate::election::{Medium, Sighting};
use crate::error::{Error, Result, Setback};

/// A start checks two seconds' worth of old bodies, which here is part of a takeover and crosses a network.
const SCRUB_BYTES_PER_SECOND: u64 = 4 << 20;

pub(crate) struct Share {
    config: StoreConfig,
    node: String,
    /// On this node's entry in the roster.
    signed_in: Option<Lock>,
    /// The highest claim seen so far.
    seen: Option<u64>,
    /// Held by the thread that is asking, so that a share that hangs ties up only one.
    asking: Arc<Mutex<()>>,
}

/// Runs a job on a thread that may block.
async fn on_share<T: Send + 'static>(
    share: &Path,
    job: impl FnOnce() -> io::Result<T> + Send + 'static,
) -> Result<T> {
    let outcome = tokio::task::spawn_blocking(job).await.unwrap_or_else(|error| Err(error.into()));
    outcome.map_err(|cause| match cause.kind() {
        io::ErrorKind::PermissionDenied => Error::io("use the share", share, cause).into(),
        _ => Setback::Passing(format!("cannot use the share {share:?}: {cause}")),
    })
}

impl Share {
    pub fn new(mut config: StoreConfig, node: String) -> Self {
        config.scrub_bytes_per_second = config.scrub_bytes_per_second.min(SCRUB_BYTES_PER_SECOND);
        config.is_on_share = true;
        Self { config, node, signed_in: None, seen: None, asking: Arc::default() }
    }

    async fn ask<T: Send + 'static>(
        &self,
        job: impl FnOnce(&Path) -> io::Result<T> + Send + 'static,
    ) -> Result<T> {
        let (turn, share) = (self.asking.clone().lock_owned().await, self.config.dir.clone());
        on_share(&self.config.dir, move || (job(&share), turn).0).await
    }

    async fn sign_in(&mut self) -> Result<()> {
        if self.signed_in.is_none() {
            let node = self.node.clone();
            self.signed_in = self.ask(move |share| nodes::sign_in(share, &node)).await?;
        }
        Ok(())
    }

    /// A node that could not serve the store must not depose one that can.
    async fn check_owner(&self) -> Result<()> {
        match self.ask(|share| Ok(newest_store(share)?.map(|store| Store::broker_name_in(&store)))).await? {
            Some(Ok(Some(found))) if found != self.config.broker_name => {
                Err(Error::WrongShare { dir: self.config.dir.clone(), found }.into())
            }
            Some(Err(error @ (UnknownFormat { .. } | UnknownLevel { .. } | Unfinished { .. }))) => {
                Err(error.into())
            }
            // The store may just have been superseded. If it is damaged, a takeover says so.
            _ => Ok(()),
        }
    }
}

impl Medium for Share {
    type Claim = Holder;

    async fn look(&mut self) -> Result<Sighting> {
        let newest = self.ask(|share| layout::claims(share)?.last().map(EpochDir::look).transpose()).await?;
        let claim = newest.as_ref().map(|newest| newest.claim);
        if claim < self.seen {
            let dir = &self.config.dir;
            return Err(Setback::Passing(format!("{dir:?} has lost its newest epoch; is it still mounted?")));
        } else if claim > self.seen {
            self.check_owner().await?;
            self.seen = claim;
        }
        self.sign_in().await?;
        Ok(newest.unwrap_or(Sighting { claim: 0, pulse: 0, free: true, master: None }))
    }

    async fn claim(&mut self, after: u64) -> Result<Option<Holder>> {
        self.check_owner().await?;
        let dir = EpochDir::new(&self.config.dir, after + 1);
        let claimed = dir.clone();
        let lock = self.ask(move |_| claimed.claim()).await?;
        self.seen = self.seen.max(Some(dir.number));
        Ok(lock.map(|lock| Holder::new(dir, lock, self.config.clone())))
    }
}
