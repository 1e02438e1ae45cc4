//! Disk space that is really held back, so that consumers can drain even when another program has filled the disk.
//!
//! It is a file of allocated blocks. A write that finds no space takes a slice of it and goes on. When none is
//! left, the write of a running node waits for space, as if the disk were slow. Messages leave the last slices to
//! the acknowledgements and the checkpoint that would give space back.

use std::fs::{self, File};
use std::io;
use std::path::PathBuf;
use std::sync::atomic::{AtomicBool, Ordering};
use std::thread;
use std::time::Duration;

use parking_lot::Mutex;
use rustix::fs::{FallocateFlags, fallocate};

pub(crate) const NAME: &str = "reserve";
const SLICE_BYTES: u64 = 256 << 10;
const RETRY_INTERVAL: Duration = Duration::from_millis(100);

pub(crate) struct Reserve {
    path: Mutex<PathBuf>,
    drawn: AtomicBool,
    patient: AtomicBool,
    /// A wait has been logged since the reserve last grew.
    exhausted: AtomicBool,
}

impl Reserve {
    pub fn new(path: PathBuf) -> Self {
        Self { path: Mutex::new(path), drawn: false.into(), patient: false.into(), exhausted: false.into() }
    }

    /// Whether writes wait for space. They must not while a store opens or closes, nor in a restore.
    pub fn set_patient(&self, patient: bool) {
        self.patient.store(patient, Ordering::Relaxed);
    }

    pub fn bytes(&self) -> u64 {
        fs::metadata(&*self.path.lock()).map_or(0, |file| file.len())
    }

    /// Whether a write that found no space should be tried again. It leaves `kept` bytes in the reserve.
    pub fn draw(&self, kept: u64) -> bool {
        self.drawn.store(true, Ordering::Relaxed);
        self.release_slice(kept) || self.pause()
    }

    fn pause(&self) -> bool {
        let patient = self.patient.load(Ordering::Relaxed);
        if patient {
            if !self.exhausted.swap(true, Ordering::Relaxed) {
                tracing::warn!(
                    "the disk is used up; writing waits until space is freed. If none can be, restart this node, \
                     which lets consumers drain"
                );
            }
            thread::sleep(RETRY_INTERVAL);
        }
        patient
    }

    /// Gives a slice back to the file system, if one is left beside `kept`.
    fn release_slice(&self, kept: u64) -> bool {
        let path = self.path.lock();
        let shrink = |file: File| {
            let length = file.metadata()?.len();
            let shorter = length.saturating_sub(SLICE_BYTES);
            if length == 0 || shorter < kept { Ok(false) } else { file.set_len(shorter).map(|()| true) }
        };
        File::options().write(true).open(&*path).and_then(shrink).unwrap_or(false)
    }

    /// Whether a write has found no space since the last call.
    pub fn was_drawn(&self) -> bool {
        self.drawn.swap(false, Ordering::Relaxed)
    }

    /// Moves towards `wanted`, growing by no more than `spare`. Fails where blocks cannot be allocated ahead.
    pub fn resize(&self, wanted: u64, spare: u64) -> io::Result<()> {
        let held = self.bytes();
        let size = wanted.next_multiple_of(SLICE_BYTES).min(held + spare / SLICE_BYTES * SLICE_BYTES);
        if size == held {
            return Ok(());
        }
        self.exhausted.store(false, Ordering::Relaxed);
        let path = self.path.lock();
        let file = File::options().write(true).create(true).truncate(false).open(&*path)?;
        match size < held {
            true => file.set_len(size),
            false => Ok(fallocate(file, FallocateFlags::empty(), 0, size)?),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn what_one_write_must_leave_is_there_for_another() {
        let dir = tempfile::tempdir().unwrap();
        let reserve = Reserve::new(dir.path().join(NAME));
        File::create(dir.path().join(NAME)).unwrap().set_len(4 * SLICE_BYTES).unwrap();
        let slices = |kept| std::iter::repeat_with(|| reserve.draw(kept)).take_while(|&drawn| drawn).count();
        assert_eq!([slices(SLICE_BYTES + 1), slices(0)], [2, 2]);
    }
}
