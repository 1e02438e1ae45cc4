//! The body of a drill's message: it says which one it is, and shows any damage.

use bytes::{Buf, BufMut, Bytes};

/// Begins every body.
pub const MAGIC: &[u8] = b"ferrymq-chaos:";

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Letter {
    /// Shows that a subscription is in place, and is not part of the history.
    Hello,
    Numbered {
        lane: usize,
        number: u64,
    },
}

impl Letter {
    /// Padded to `bytes` with what cannot be compressed.
    pub fn write(self, bytes: usize) -> Bytes {
        let (lane, number) = match self {
            Self::Hello => (u32::MAX, 0),
            Self::Numbered { lane, number } => (lane as u32, number),
        };
        let mut body = MAGIC.to_vec();
        body.put_u32(lane);
        body.put_u64(number);
        let header = body.len();
        body.resize(bytes.saturating_sub(4).max(header), 0);
        fastrand::Rng::with_seed(number).fill(&mut body[header..]);
        body.put_u32(crc32fast::hash(&body));
        body.into()
    }

    pub fn read(body: &[u8]) -> Option<Self> {
        let (content, checksum) = body.split_last_chunk()?;
        let mut fields = content.strip_prefix(MAGIC)?;
        let (lane, number) = (fields.try_get_u32().ok()?, fields.try_get_u64().ok()?);
        let letter =
            if lane == u32::MAX { Self::Hello } else { Self::Numbered { lane: lane as usize, number } };
        (crc32fast::hash(content) == u32::from_be_bytes(*checksum)).then_some(letter)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn any_flipped_or_missing_byte_shows() {
        let letter = Letter::Numbered { lane: 3, number: 77 };
        let body = letter.write(100);
        assert_eq!((body.len(), Letter::read(&body)), (100, Some(letter)));
        for index in 0..body.len() {
            let mut damaged = body.to_vec();
            damaged[index] ^= 1;
            assert_eq!((Letter::read(&damaged), Letter::read(&body[..index])), (None, None));
        }
    }
}
