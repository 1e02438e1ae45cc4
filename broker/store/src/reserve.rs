//! Disk space that is really held back, so that consumers can drain even when another program has filled the disk.
//!
//! It is a file of allocated blocks. A write that finds no space takes a slice of it and goes on.

use std::fs::{self, File};
use std::io;
use std::path::PathBuf;
use std::sync::atomic::{AtomicBool, Ordering};

use parking_lot::Mutex;
use rustix::fs::{FallocateFlags, fallocate};

pub(crate) const NAME: &str = "reserve";
const SLICE_BYTES: u64 = 256 << 10;

pub(crate) struct Reserve {
    path: Mutex<PathBuf>,
    drawn: AtomicBool,
}

impl Reserve {
    pub fn new(path: PathBuf) -> Self {
        Self { path: Mutex::new(path), drawn: AtomicBool::new(false) }
    }

    pub fn bytes(&self) -> u64 {
        fs::metadata(&*self.path.lock()).map_or(0, |file| file.len())
    }

    /// Gives a slice back to the file system, if any is left.
    pub fn draw(&self) -> bool {
        self.drawn.store(true, Ordering::Relaxed);
        let path = self.path.lock();
        let shrink = |file: File| {
            let length = file.metadata()?.len();
            file.set_len(length.saturating_sub(SLICE_BYTES)).map(|()| length > 0)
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
        let path = self.path.lock();
        let file = File::options().write(true).create(true).truncate(false).open(&*path)?;
        match size < held {
            true => file.set_len(size),
            false => Ok(fallocate(file, FallocateFlags::empty(), 0, size)?),
        }
    }
}
