//! The machine under a node: its threads, sockets, disk and wall clock.
//!
//! A [`Host`] is the real machine unless a [`Simulator`] stands in for it, as described in `docs/simulation.md`.

mod net;
mod worker;

use std::path::Path;
use std::sync::Arc;
use std::time::SystemTime;
use std::{fmt, io};

use futures_util::future::BoxFuture;
use tokio::task::JoinHandle;

pub use net::{Listener, Socket, Stream};
pub use worker::{Bell, Next, Worker};

/// A change that is about to be made to a data directory.
#[derive(Clone, Copy, Debug)]
pub enum Change<'a> {
    Create(&'a Path),
    Write,
    Sync(&'a Path),
    Rename { from: &'a Path, to: &'a Path },
    Remove(&'a Path),
    SyncDirectory,
}

/// Stands in for one machine. Under it, what would have a thread of its own runs as a task of the current runtime.
pub trait Simulator: Send + Sync {
    fn wall_clock(&self) -> SystemTime;

    /// Precedes each blocking job and each step of a [`Worker`], which then take no time.
    fn pause(&self) -> BoxFuture<'static, ()>;

    /// An error keeps the change from being made.
    fn permit(&self, change: Change) -> io::Result<()>;

    fn dial(&self, address: &str) -> BoxFuture<'static, io::Result<Socket>>;
}

/// The default is the real machine.
#[derive(Clone, Default)]
pub struct Host(Option<Arc<dyn Simulator>>);

impl fmt::Debug for Host {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(if self.0.is_some() { "Host(simulated)" } else { "Host" })
    }
}

impl Host {
    pub fn simulated(simulator: Arc<dyn Simulator>) -> Self {
        Self(Some(simulator))
    }

    pub fn wall_clock(&self) -> SystemTime {
        self.0.as_ref().map_or_else(SystemTime::now, |simulator| simulator.wall_clock())
    }

    /// To be asked before each change to a data directory.
    pub fn permit(&self, change: Change) -> io::Result<()> {
        self.0.as_ref().map_or(Ok(()), |simulator| simulator.permit(change))
    }

    /// The job may wait for a disk, but not for a [`Worker`] or a task.
    pub fn spawn_blocking<T: Send + 'static>(
        &self,
        job: impl FnOnce() -> T + Send + 'static,
    ) -> JoinHandle<T> {
        let Some(simulator) = &self.0 else { return tokio::task::spawn_blocking(job) };
        let pause = simulator.pause();
        tokio::spawn(async move {
            pause.await;
            job()
        })
    }
}
