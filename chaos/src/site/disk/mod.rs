//! A disk that can fill up and lose power, for an unmodified node: a [`Volume`], mounted through FUSE.

mod fuse;
mod volume;

use std::fs;
use std::path::Path;
use std::sync::Arc;

use fastrand::Rng;
use fuser::{BackgroundSession, MountOption, ReplyEmpty};
use parking_lot::Mutex;
use rustix::io::Errno;

use self::volume::Volume;
use crate::error::{Doing, Result};

const CAPACITY: usize = 2 << 30;

struct State {
    volume: Volume,
    syncs: Syncs,
}

enum Syncs {
    Work,
    Wait(Vec<ReplyEmpty>),
    Fail,
}

pub struct Disk {
    state: Arc<Mutex<State>>,
    _mount: BackgroundSession,
}

impl Disk {
    pub fn mount(dir: &Path) -> Result<Self> {
        fs::create_dir(dir).doing("make a directory for a disk")?;
        let state = Arc::new(Mutex::new(State { volume: Volume::new(CAPACITY), syncs: Syncs::Work }));
        let options = [MountOption::FSName("ferrymq-chaos".to_owned())];
        let _mount = fuser::spawn_mount2(fuse::Driver(state.clone()), dir, &options)
            .doing("mount a FUSE disk, which needs /dev/fuse and either root or fusermount3")?;
        Ok(Self { state, _mount })
    }

    /// Leaves this many bytes free, as another program might.
    pub fn fill(&self, free: usize) {
        let volume = &mut self.state.lock().volume;
        volume.capacity = volume.used() + free;
    }

    pub fn make_room(&self) {
        self.state.lock().volume.capacity = CAPACITY;
    }

    /// From now on no sync completes, as in the last moments before a power cut.
    pub fn stall_syncs(&self) {
        self.state.lock().syncs = Syncs::Wait(Vec::new());
    }

    /// Lets go of a process that waits for a sync, so that it can be killed.
    pub fn fail_syncs(&self) {
        if let Syncs::Wait(waiting) = std::mem::replace(&mut self.state.lock().syncs, Syncs::Fail) {
            waiting.into_iter().for_each(|reply| reply.error(Errno::IO.raw_os_error()));
        }
    }

    /// For a disk that nobody is using. It then works again. See [`Volume::lose_power`].
    pub fn lose_power(&self, luck: Option<&mut Rng>) -> usize {
        let mut state = self.state.lock();
        state.syncs = Syncs::Work;
        state.volume.lose_power(luck)
    }
}
