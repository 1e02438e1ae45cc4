//! What a store's handles and threads have in common, and how all of them stop.
//!
//! `manifest` may be held while taking any other lock here; the others are never held together.

use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};
use std::time::Instant;

use ferrymq_host::{Bell, Host};
use ferrymq_proto::store as pb;
use parking_lot::{Condvar, Mutex, RwLock};
use tokio::sync::{Notify, oneshot, watch};

use crate::catalog::Catalog;
use crate::config::StoreConfig;
use crate::disk::{Disk, Lock};
use crate::error::{Error, Result};
use crate::meters::Space;
use crate::positions::Step;
use crate::schedule::Schedule;
use crate::scrub;
use crate::spare::Spares;
use crate::tail::{Op, Tail};

/// A segment that the log has left, and that waits for its index.
pub(crate) struct Ended {
    pub number: u64,
    pub steps: Vec<Step>,
}

pub(crate) struct Shared {
    pub config: StoreConfig,
    pub disk: Disk,
    pub salt: u64,
    /// Shared by each job that uses the directory, so that closing waits for them.
    pub lock: RwLock<Option<Lock>>,
    /// As it is on disk. Whoever changes the set of files holds this throughout.
    pub manifest: Mutex<pb::Manifest>,
    pub identity: Mutex<pb::Identity>,
    pub catalog: Mutex<Catalog>,
    pub ended: Mutex<Vec<Ended>>,
    pub tail: Mutex<Tail>,
    pub writer_bell: Arc<Bell>,
    pub stopping: Condvar,
    pub flushed: Notify,
    pub spares: Spares,
    pub schedule: Mutex<Schedule>,
    pub keeper_bell: Arc<Bell>,
    /// The free space and the reserve, when last measured.
    pub room: AtomicU64,
    pub disk_full: watch::Sender<bool>,
    pub failure: watch::Sender<Option<Error>>,
}

impl Shared {
    /// Refuses further work. The threads end once the work already queued is done.
    pub fn stop(&self) {
        self.tail.lock().stopped.get_or_insert(Error::Closed);
        self.disk.reserve.iter().for_each(|reserve| reserve.set_patient(false));
        self.writer_bell.ring();
        self.stopping.notify_all();
        self.flushed.notify_waiters();
        self.wake_keeper();
    }

    /// Stops for good, abandoning queued work. The first cause is the one that is kept.
    pub fn fail(&self, error: &Error) {
        if let Error::Damaged { file, .. } = error {
            scrub::leave_note(file);
        }
        let mut tail = self.tail.lock();
        if self.failure.borrow().is_none() {
            tracing::error!(%error, "the store has stopped");
            tail.stopped = Some(error.clone());
            self.failure.send_replace(Some(error.clone()));
        }
        drop(tail);
        self.spares.stop();
        self.stop();
    }

    /// False if the store has stopped.
    pub fn sleep_until(&self, deadline: Instant) -> bool {
        let mut tail = self.tail.lock();
        self.stopping.wait_while_until(&mut tail, |tail| tail.stopped.is_none(), deadline);
        tail.stopped.is_none()
    }

    pub fn check_running(&self) -> Result<()> {
        self.tail.lock().stopped.clone().map_or(Ok(()), Err)
    }

    pub fn check_sound(&self) -> Result<()> {
        self.failure.borrow().clone().map_or(Ok(()), Err)
    }

    pub fn wake_keeper(&self) {
        self.keeper_bell.ring();
    }

    /// Changes the log and wakes the writer.
    pub fn submit(&self, change: impl FnOnce(&mut Tail) -> Result<()>) -> Result<()> {
        let mut tail = self.tail.lock();
        if let Some(error) = &tail.stopped {
            return Err(error.clone());
        }
        change(&mut tail)?;
        drop(tail);
        self.writer_bell.ring();
        Ok(())
    }

    /// Changes the log and waits until that, and all before it, is durable.
    pub async fn submit_durably(&self, change: impl FnOnce(&mut Tail)) -> Result<()> {
        let (done, outcome) = oneshot::channel();
        self.submit(|tail| {
            change(tail);
            tail.queue.push(Op::Done(Box::new(|result| drop(done.send(result)))));
            Ok(())
        })?;
        outcome.await.unwrap_or(Err(Error::Closed))
    }

    /// Runs a job that uses the directory on a thread that may block. If the disk fails it, the store stops.
    pub async fn run<T: Send + 'static>(
        self: &Arc<Self>,
        job: impl FnOnce(&Self) -> Result<T> + Send + 'static,
    ) -> Result<T> {
        let shared = self.clone();
        blocking_on(&self.config.host, move || {
            let lock = shared.lock.read();
            lock.as_ref().ok_or(Error::Closed)?;
            shared.check_sound()?;
            job(&shared).inspect_err(|error| {
                if error.stops_the_store() {
                    shared.fail(error);
                }
            })
        })
        .await
    }

    /// Decides anew whether producers must wait.
    pub fn review_space(&self) -> Result<()> {
        let free = self.disk.free_bytes()?;
        self.room.store(free.saturating_add(self.disk.reserve_bytes()), Ordering::Relaxed);
        // Measuring within the channel's lock keeps an older verdict from overtaking a newer one.
        self.disk_full.send_if_modified(|was_full| {
            let catalog = self.catalog.lock();
            let used = catalog.disk_bytes();
            let next_checkpoint = catalog.checkpoint.as_ref().map_or(0, |checkpoint| checkpoint.file.size());
            drop(catalog);
            let full = self.config.max_bytes.is_some_and(|max| used > max - max / 8)
                || free < self.config.min_free_bytes.saturating_add(next_checkpoint);
            *self.config.meters.space.lock() = Some(Space { free_bytes: free, full });
            match (std::mem::replace(was_full, full), full) {
                (false, true) => tracing::warn!(used, free, "the store is at its disk limit; producers wait"),
                (true, false) => tracing::info!(used, free, "the store has room again"),
                _ => return false,
            }
            true
        });
        Ok(())
    }

    pub fn checkpoint_bytes(&self) -> u64 {
        self.catalog.lock().checkpoint.as_ref().map_or(0, |checkpoint| checkpoint.file.size())
    }

    /// Refills the reserve out of space that nothing else is counting on.
    pub fn keep_reserve(&self) -> Result<()> {
        let spare = self.disk.free_bytes()?.saturating_sub(self.config.min_free_bytes / 2);
        let wanted = self.config.reserve_bytes(self.checkpoint_bytes());
        if let Some(Err(error)) = self.disk.reserve.as_ref().map(|reserve| reserve.resize(wanted, spare)) {
            tracing::debug!(%error, "cannot hold disk space in reserve");
        }
        Ok(())
    }

    pub fn is_full(&self) -> bool {
        *self.disk_full.borrow()
    }
}

pub(crate) async fn blocking<T: Send + 'static>(
    job: impl FnOnce() -> Result<T> + Send + 'static,
) -> Result<T> {
    blocking_on(&Host::default(), job).await
}

pub(crate) async fn blocking_on<T: Send + 'static>(
    host: &Host,
    job: impl FnOnce() -> Result<T> + Send + 'static,
) -> Result<T> {
    match host.spawn_blocking(job).await.map_err(tokio::task::JoinError::try_into_panic) {
        Ok(result) => result,
        Err(Ok(panic)) => std::panic::resume_unwind(panic),
        Err(Err(_runtime_is_stopping)) => Err(Error::Closed),
    }
}
