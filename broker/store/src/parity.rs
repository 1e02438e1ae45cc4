//! What follows a checkpoint's content, so that salvage can rebuild any one block of it exactly.
//!
//! The log before a checkpoint is purged, so without this one bad bit would cost every message that it lists.

use bytes::Bytes;
use ferrymq_proto::store as pb;

use crate::format::{PREAMBLE_BYTES, frame, parse_frame};

const BLOCK_BYTES: usize = 64 << 10;

/// Takes a file's bytes from its first on.
#[derive(Default)]
pub(crate) struct Parity {
    sum: Vec<u8>,
    crcs: Vec<u32>,
    /// How much of the last block has been taken.
    filled: usize,
}

fn xor(sum: &mut [u8], bytes: &[u8]) {
    sum.iter_mut().zip(bytes).for_each(|(sum, byte)| *sum ^= byte);
}

impl Parity {
    pub fn update(&mut self, mut bytes: &[u8]) {
        while !bytes.is_empty() {
            let (piece, rest) = bytes.split_at(bytes.len().min(BLOCK_BYTES - self.filled));
            let begun = if self.filled == 0 { None } else { self.crcs.pop() };
            let mut crc = crc32fast::Hasher::new_with_initial(begun.unwrap_or(0));
            crc.update(piece);
            self.crcs.push(crc.finalize());
            self.sum.resize(self.sum.len().max(self.filled + piece.len()), 0);
            xor(&mut self.sum[self.filled..], piece);
            self.filled = (self.filled + piece.len()) % BLOCK_BYTES;
            bytes = rest;
        }
    }

    /// The frame, then its offset.
    pub fn trailer(self, digest: pb::Digest) -> Vec<u8> {
        let parity = pb::Parity { digest: Some(digest), block_crcs: self.crcs, sum: self.sum.into() };
        [&frame(&parity)[..], &(PREAMBLE_BYTES + digest.length).to_le_bytes()].concat()
    }
}

/// The trailer of a whole file, if it is sound.
pub(crate) fn read(file: &[u8]) -> Option<pb::Parity> {
    let (rest, offset) = file.split_last_chunk()?;
    parse_frame(Bytes::copy_from_slice(rest.get(usize::try_from(u64::from_le_bytes(*offset)).ok()?..)?))
}

/// Says where the bad blocks of the content begin, and rebuilds the bad block if there is only one.
pub(crate) fn repair(content: &mut [u8], parity: &pb::Parity) -> Vec<u64> {
    let is_bad = |(block, &crc): (&[u8], &u32)| crc32fast::hash(block) != crc;
    let blocks = content.chunks(BLOCK_BYTES).zip(&parity.block_crcs).zip((0..).step_by(BLOCK_BYTES));
    let bad: Vec<u64> = blocks.filter(|&(block, _)| is_bad(block)).map(|(_, offset)| offset).collect();
    if let [offset] = bad[..] {
        let mut difference = parity.sum.to_vec();
        content.chunks(BLOCK_BYTES).for_each(|block| xor(&mut difference, block));
        xor(&mut content[offset as usize..], &difference);
    }
    bad
}
