//! Bodies that say who sent them and when they were due, and whose damage shows.
//!
//! ```text
//! flow: u64 | producer: u32 | number: u32 | due, in nanoseconds: u64 | noise
//! ```
//! The noise is a stretch of a random pool, chosen by the fields before it. It does not compress, and one comparison
//! checks the whole body.

use bytes::{Buf, BufMut, Bytes, BytesMut};

pub const BODY_BYTES_MIN: u32 = 32;
const STAMP_BYTES: usize = 24;
/// A prime, so that every bit of a stamp moves the stretch. Large, so that nearby messages seldom overlap.
const STRETCHES: u64 = 1_048_573;
const ARENA_BYTES: usize = 64 << 10;

#[derive(Clone, Copy)]
pub struct Stamp {
    pub producer: u32,
    pub number: u32,
    pub due: u64,
}

pub struct Payloads {
    flow: u64,
    noise_bytes: usize,
    pool: Vec<u8>,
}

impl Payloads {
    pub fn new(flow: u64, body_bytes: usize) -> Self {
        let noise_bytes = body_bytes - STAMP_BYTES;
        let mut pool = vec![0; STRETCHES as usize + noise_bytes];
        fastrand::fill(&mut pool);
        Self { flow, noise_bytes, pool }
    }

    /// Cuts the body from `arena`, so that many share an allocation.
    pub fn make(&self, stamp: Stamp, arena: &mut BytesMut) -> Bytes {
        let size = STAMP_BYTES + self.noise_bytes;
        if arena.capacity() < size {
            arena.reserve(size.max(ARENA_BYTES));
        }
        arena.put_u64(self.flow);
        arena.put_u32(stamp.producer);
        arena.put_u32(stamp.number);
        arena.put_u64(stamp.due);
        arena.put_slice(self.noise(stamp));
        arena.split().freeze()
    }

    /// `None` unless this flow made exactly this body.
    pub fn check(&self, body: &[u8]) -> Option<Stamp> {
        let (mut fields, noise) = body.split_at_checked(STAMP_BYTES)?;
        let flow = fields.get_u64();
        let stamp = Stamp { producer: fields.get_u32(), number: fields.get_u32(), due: fields.get_u64() };
        (flow == self.flow && noise == self.noise(stamp)).then_some(stamp)
    }

    fn noise(&self, Stamp { producer, number, due }: Stamp) -> &[u8] {
        let mixed = due ^ (u64::from(producer) << 32 | u64::from(number)).wrapping_mul(0x9E37_79B9_7F4A_7C15);
        &self.pool[(mixed % STRETCHES) as usize..][..self.noise_bytes]
    }
}
