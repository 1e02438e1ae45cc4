//! One process on one machine, from its start to its end, and the host that the product sees meanwhile.
//!
//! The tasks of a process that has ended wind down in their own time, but they are cut off at that instant: they change
//! no file, and nothing that they say reaches a peer or a client.

use std::io;
use std::path::PathBuf;
use std::sync::{Arc, OnceLock};
use std::time::{Duration, SystemTime};

use ferrymq_broker::Broker;
use ferrymq_cluster::raft::Status;
use ferrymq_host::{Change, Simulator, Socket};
use futures_util::future::BoxFuture;
use parking_lot::Mutex;
use tokio::sync::watch;
use tokio::time::{Instant, sleep_until};
use tokio_util::sync::CancellationToken;

use crate::disk::Disk;
use crate::net::End;
use crate::world::World;
use crate::{millis, pause};

/// What the wall clocks show when a run begins.
const START: Duration = Duration::from_secs(1_800_000_000);

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Ending {
    /// The machine closes the sockets and keeps what was written.
    Exit,
    /// The machine falls silent and loses some of what was not synced.
    PowerLoss,
    /// The next process finds an empty directory.
    Wipe,
}

pub struct Life {
    pub world: Arc<World>,
    pub dir: PathBuf,
    pub end: End,
    pub ending: OnceLock<Ending>,
    /// As SIGTERM.
    pub stop: CancellationToken,
    pub disk: Mutex<Disk>,
    pub broker: OnceLock<Broker>,
    pub status: OnceLock<watch::Receiver<Status>>,
    /// How many more changes the disk takes, and what happens then.
    fuse: Mutex<Option<(u32, Ending)>>,
    stalled_until: Mutex<Instant>,
    clock_ahead: Mutex<Duration>,
}

impl Life {
    pub fn new(world: Arc<World>, machine: usize, dir: PathBuf, disk: Disk) -> Self {
        Self {
            world,
            dir,
            end: End { machine, ended: CancellationToken::new() },
            ending: OnceLock::new(),
            stop: CancellationToken::new(),
            disk: disk.into(),
            broker: OnceLock::new(),
            status: OnceLock::new(),
            fuse: None.into(),
            stalled_until: Instant::now().into(),
            clock_ahead: millis(0..=2000).into(),
        }
    }

    pub fn is_over(&self) -> bool {
        self.ending.get().is_some()
    }

    pub fn is_master(&self) -> bool {
        !self.is_over() && self.broker.get().is_some_and(|broker| broker.serving().borrow().is_some())
    }

    pub fn is_caught_up_voter(&self) -> bool {
        !self.is_over() && self.status.get().is_some_and(|status| status.borrow().caught_up_voter)
    }

    pub fn finish(&self, ending: Ending) {
        self.ending.get_or_init(|| ending);
        self.end.ended.cancel();
    }

    /// Ends in the midst of the next few changes to the disk, if there are any.
    pub async fn finish_soon(&self, ending: Ending) {
        *self.fuse.lock() = Some((fastrand::u32(..5), ending));
        self.end.ended.run_until_cancelled(pause(0..=120)).await;
        self.finish(ending);
    }

    pub fn stall_disk(&self, time: Duration) {
        *self.stalled_until.lock() = Instant::now() + time;
    }

    /// Sets the wall clock forward or back.
    pub fn reset_clock(&self) {
        *self.clock_ahead.lock() = millis(0..=10_000);
    }
}

impl Simulator for Life {
    fn wall_clock(&self) -> SystemTime {
        SystemTime::UNIX_EPOCH + START + self.world.began.elapsed() + *self.clock_ahead.lock()
    }

    fn pause(&self) -> BoxFuture<'static, ()> {
        let (stalled_until, ms_max) = (*self.stalled_until.lock(), self.world.plan.disk_ms_max);
        Box::pin(async move {
            if stalled_until > Instant::now() {
                sleep_until(stalled_until).await;
            }
            pause(0..=ms_max).await;
        })
    }

    fn permit(&self, change: Change) -> io::Result<()> {
        match &mut *self.fuse.lock() {
            // Power goes when the most is at risk; the disk then decides how much of that had been written.
            Some((0, Ending::PowerLoss)) if !matches!(change, Change::Sync(_) | Change::SyncDirectory) => {}
            Some((0, ending)) => self.finish(*ending),
            Some((left, _)) => *left -= 1,
            None => {}
        }
        if self.is_over() {
            return Err(io::Error::other("the process has ended"));
        }
        self.disk.lock().note(change)
    }

    fn dial(&self, address: &str) -> BoxFuture<'static, io::Result<Socket>> {
        Box::pin(self.world.net.clone().dial(self.end.clone(), address.to_owned()))
    }
}
