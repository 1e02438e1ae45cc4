//! The one numbering of message copies and stored bodies.

/// Names one copy of a message in one queue, or one stored body. Never used twice by a broker.
///
/// Each epoch starts a fresh block of numbers, so those that a lost master gave out but never logged stay unused.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Sequence(pub u64);

impl Sequence {
    const BLOCK_BITS: u32 = 36;

    pub(crate) const HALF_BLOCK: u64 = 1 << (Self::BLOCK_BITS - 1);

    /// The first number of the block after this one's.
    pub(crate) fn next_block(self) -> Self {
        Self(((self.0 >> Self::BLOCK_BITS) + 1) << Self::BLOCK_BITS)
    }
}
