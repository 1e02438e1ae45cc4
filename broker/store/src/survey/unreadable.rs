//! Reads past the blocks that a failing disk does not give, as zeros, and keeps a list of them.
//!
//! The checksums then decide what each one costs, as for any other damage.

use std::collections::{BTreeMap, BTreeSet};
use std::io;
use std::path::{Path, PathBuf};

use parking_lot::Mutex;
use rustix::io::Errno;

use crate::error::Error;

/// The kernel reads a page or nothing.
const BLOCK_BYTES: u64 = 4096;
pub(crate) const UNREADABLE: &str = "the disk cannot read it (I/O error)";

/// Whether the disk or the file system's own checksums have failed. A lack of permission, say, is no damage.
pub(crate) fn is_bad_disk(error: &io::Error) -> bool {
    matches!(Errno::from_io_error(error), Some(Errno::IO | Errno::BADMSG))
}

#[derive(Default)]
pub(crate) struct Unreadable(Mutex<BTreeMap<PathBuf, BTreeSet<u64>>>);

impl Unreadable {
    /// Fills `buffer` from `offset` on, block by block. A block that has failed once is not asked for again.
    pub fn read_around(
        &self,
        file: &Path,
        mut offset: u64,
        mut buffer: &mut [u8],
        read: impl Fn(&mut [u8], u64) -> io::Result<()>,
    ) -> io::Result<()> {
        let mut files = self.0.lock();
        let bad = files.entry(file.into()).or_default();
        while !buffer.is_empty() {
            let (block, length) = (offset / BLOCK_BYTES, BLOCK_BYTES - offset % BLOCK_BYTES);
            let (piece, rest) = buffer.split_at_mut(buffer.len().min(length as usize));
            match (!bad.contains(&block)).then(|| read(piece, offset)) {
                Some(Ok(())) => {}
                Some(Err(error)) if !is_bad_disk(&error) => return Err(error),
                _ => {
                    piece.fill(0);
                    bad.insert(block);
                }
            }
            (offset, buffer) = (offset + length, rest);
        }
        Ok(())
    }

    /// One for each run of blocks.
    pub fn damage(&self) -> Vec<Error> {
        let mut damage = Vec::new();
        for (file, blocks) in &*self.0.lock() {
            let starts = blocks.iter().filter(|&&block| block == 0 || !blocks.contains(&(block - 1)));
            damage.extend(starts.map(|block| Error::Damaged {
                file: file.clone(),
                offset: block * BLOCK_BYTES,
                what: UNREADABLE,
            }));
        }
        damage
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_the_bad_blocks_are_lost_and_each_run_is_listed_once() {
        let disk = |piece: &mut [u8], offset| match offset / BLOCK_BYTES {
            1 | 2 | 4 => Err(Errno::IO.into()),
            _ => {
                piece.fill(7);
                Ok(())
            }
        };
        let (unreadable, mut buffer) = (Unreadable::default(), vec![1; 5 * 4096]);
        unreadable.read_around(Path::new("file"), 96, &mut buffer, disk).unwrap();
        let runs = Vec::from_iter(buffer.chunk_by(|a, b| a == b).map(|run| (run[0], run.len())));
        assert_eq!(runs, [(7, 4000), (0, 8192), (7, 4096), (0, 4096), (7, 96)]);
        let offsets = Vec::from_iter(unreadable.damage().iter().map(|damage| damage.place().unwrap().1));
        assert_eq!(offsets, [Some(4096), Some(16384)]);
    }
}
