//! Encoded frames on their way to a socket: small pieces packed together, large bodies shared.

use std::collections::VecDeque;
use std::io::IoSlice;

use bytes::{Buf, Bytes, BytesMut};

/// Below this, copying costs less than a slice of its own in a vectored write.
const SHARED_BYTES_MIN: usize = 8 * 1024;

#[derive(Default)]
pub struct Output {
    /// None is empty.
    chunks: VecDeque<Bytes>,
    chunk_bytes: usize,
    /// Follows the chunks.
    tail: BytesMut,
}

impl Output {
    pub(super) fn copy(&mut self, bytes: &[u8]) {
        self.tail.extend_from_slice(bytes);
    }

    pub(super) fn append(&mut self, bytes: Bytes) {
        if bytes.len() < SHARED_BYTES_MIN {
            return self.copy(&bytes);
        }
        for chunk in [self.tail.split().freeze(), bytes].into_iter().filter(|chunk| !chunk.is_empty()) {
            self.chunk_bytes += chunk.len();
            self.chunks.push_back(chunk);
        }
    }
}

impl Buf for Output {
    fn remaining(&self) -> usize {
        self.chunk_bytes + self.tail.len()
    }

    fn chunk(&self) -> &[u8] {
        self.chunks.front().map_or(&self.tail, |chunk| chunk)
    }

    fn chunks_vectored<'a>(&'a self, slices: &mut [IoSlice<'a>]) -> usize {
        let tail = Some(&self.tail[..]).filter(|tail| !tail.is_empty());
        let chunks = self.chunks.iter().map(|chunk| &chunk[..]).chain(tail);
        slices.iter_mut().zip(chunks).map(|(slice, chunk)| *slice = IoSlice::new(chunk)).count()
    }

    fn advance(&mut self, mut count: usize) {
        while let Some(chunk) = self.chunks.front_mut() {
            let step = count.min(chunk.len());
            chunk.advance(step);
            self.chunk_bytes -= step;
            count -= step;
            if !chunk.is_empty() {
                return;
            }
            self.chunks.pop_front();
        }
        self.tail.advance(count);
    }
}
