//! A segment or a pack that is stored compressed, and reads as it did before.
//!
//! The file is a preamble with a version of its own, the original in zlib blocks, where each block ends, and the
//! original's length.

use std::io::{self, ErrorKind, Read, Write};
use std::os::unix::fs::FileExt;

use flate2::Compression;
use flate2::read::ZlibDecoder;
use flate2::write::ZlibEncoder;

use crate::disk::File;
use crate::error::Result;
use crate::format::{FileId, PREAMBLE_BYTES};

/// In its preamble. A release that cannot read the file refuses the directory, and changes nothing.
const VERSION: u32 = u32::from_le_bytes(*b"zlib");
const BLOCK_BYTES: u64 = 64 << 10;

pub(crate) struct Blocks {
    /// Where the first block starts, and each one ends.
    bounds: Vec<u64>,
    length: u64,
}

fn invalid() -> io::Error {
    ErrorKind::InvalidData.into()
}

impl Blocks {
    /// `None` if the file is not compressed, or too damaged to tell.
    pub fn of(file: &std::fs::File) -> Option<Self> {
        let mut start = [0; 12];
        file.read_exact_at(&mut start, 0).ok()?;
        if start[8..] != VERSION.to_le_bytes() {
            return None;
        }
        let (mut length, table_end) = ([0; 8], file.metadata().ok()?.len().checked_sub(8)?);
        file.read_exact_at(&mut length, table_end).ok()?;
        let length = u64::from_le_bytes(length);
        let table_start = table_end.checked_sub(8 * length.div_ceil(BLOCK_BYTES))?;
        let mut table = vec![0; (table_end - table_start) as usize];
        file.read_exact_at(&mut table, table_start).ok()?;
        let ends = table.as_chunks().0.iter().map(|&end| u64::from_le_bytes(end));
        let bounds = Vec::from_iter([PREAMBLE_BYTES].into_iter().chain(ends));
        (bounds.is_sorted() && bounds.last() == Some(&table_start)).then_some(Self { bounds, length })
    }

    /// Of the original.
    pub fn len(&self) -> u64 {
        self.length
    }

    /// A block that fails its checksum gives [`ErrorKind::InvalidData`].
    pub fn read_exact_at(
        &self,
        file: &std::fs::File,
        mut buffer: &mut [u8],
        mut offset: u64,
    ) -> io::Result<()> {
        if offset.saturating_add(buffer.len() as u64) > self.length {
            return Err(ErrorKind::UnexpectedEof.into());
        }
        while !buffer.is_empty() {
            let at = (offset / BLOCK_BYTES) as usize;
            let mut stored = vec![0; (self.bounds[at + 1] - self.bounds[at]) as usize];
            file.read_exact_at(&mut stored, self.bounds[at])?;
            let mut block = Vec::with_capacity(BLOCK_BYTES as usize);
            ZlibDecoder::new(&stored[..])
                .take(BLOCK_BYTES + 1)
                .read_to_end(&mut block)
                .map_err(|_| invalid())?;
            let rest = block.get((offset % BLOCK_BYTES) as usize..).filter(|rest| !rest.is_empty());
            let rest = rest.ok_or_else(invalid)?;
            let (part, later) = buffer.split_at_mut(rest.len().min(buffer.len()));
            part.copy_from_slice(&rest[..part.len()]);
            offset += part.len() as u64;
            buffer = later;
        }
        Ok(())
    }
}

/// Writes `original` compressed into the empty file `to`. Gives up, with false, once it is seen not to shrink by a third.
pub(crate) fn write(original: &File, to: &File, id: FileId, salt: u64) -> Result<bool> {
    to.write(0, &id.preamble_of(VERSION, salt))?;
    let (length, mut end, mut table) = (original.len()?, PREAMBLE_BYTES, Vec::new());
    for offset in (0..length).step_by(BLOCK_BYTES as usize) {
        let block = original.read(offset, BLOCK_BYTES.min(length - offset))?;
        let mut encoder = ZlibEncoder::new(Vec::new(), Compression::fast());
        let stored =
            encoder.write_all(&block).and_then(|()| encoder.finish()).expect("a vector takes every write");
        if 3 * (end + stored.len() as u64) > 2 * (offset + block.len() as u64) {
            return Ok(false);
        }
        to.write(end, &stored)?;
        end += stored.len() as u64;
        table.extend(end.to_le_bytes());
    }
    table.extend(length.to_le_bytes());
    to.write(end, &table)?;
    Ok(true)
}
