//! Packs signals and messages into frames, and puts messages together again.
//!
//! Frames stay small whatever the size of a message, so that on a slow link one arrives often enough to show that
//! the peer is alive.

use std::collections::VecDeque;

use bytes::{Bytes, BytesMut};
use ferrymq_core::bridge::{Answer, Signal, Transfer, signal};
use ferrymq_proto::bridge::{Forward, Frame, Item, item};
use prost::Message as _;

use crate::Ending;

/// A frame is sent once it holds this much, and a message is cut into pieces of this size.
const FRAME_BYTES: usize = 64 << 10;
/// The largest frame that is read. Only a signal with a very long name or selector comes near it.
pub(crate) const FRAME_BYTES_MAX: usize = 4 << 20;

/// Items that wait for a frame.
#[derive(Default)]
pub(crate) struct Packer {
    /// Each with the size that it came with.
    items: VecDeque<(Item, usize)>,
    bytes: usize,
}

impl Packer {
    pub fn signal(&mut self, signal: Signal) {
        self.push(item::Kind::Signal(signal));
    }

    /// Of one transfer. It joins the answer just before it, if that is alike.
    pub fn answer(&mut self, answer: Answer) {
        if let Some(Item { kind: Some(item::Kind::Signal(signal)) }) =
            self.items.back_mut().map(|(item, _)| item)
            && let Some(signal::Kind::Answer(run)) = &mut signal.kind
            && (run.number + run.more).checked_add(1) == Some(answer.number)
            && run.refusal == answer.refusal
        {
            run.more += 1;
        } else {
            self.signal(Signal { kind: Some(signal::Kind::Answer(answer)) });
        }
    }

    pub fn forward(&mut self, transfer: Transfer, mut message: Bytes) {
        let size = message.len() as u64;
        let mut cut = || message.split_to(message.len().min(FRAME_BYTES));
        self.push(item::Kind::Forward(Forward { transfer: Some(transfer), size, piece: cut() }));
        for piece in std::iter::repeat_with(cut).take_while(|piece| !piece.is_empty()) {
            self.push(item::Kind::Piece(piece));
        }
    }

    fn push(&mut self, kind: item::Kind) {
        let item = Item { kind: Some(kind) };
        let bytes = item.encoded_len();
        self.bytes += bytes;
        self.items.push_back((item, bytes));
    }

    pub fn is_empty(&self) -> bool {
        self.items.is_empty()
    }

    pub fn is_full(&self) -> bool {
        self.bytes >= FRAME_BYTES
    }

    /// A heartbeat, if nothing waits.
    pub fn frame(&mut self) -> Frame {
        let (mut items, mut bytes) = (Vec::new(), 0);
        while bytes < FRAME_BYTES
            && let Some((item, size)) = self.items.pop_front()
        {
            bytes += size;
            items.push(item);
        }
        self.bytes -= bytes;
        Frame { items, ..Frame::default() }
    }
}

#[derive(Debug, PartialEq)]
pub(crate) enum Arrival {
    Signal(Signal),
    Message(Transfer, Bytes),
    /// A message over the limit, whose bytes have been skipped.
    TooLarge {
        number: u64,
        size: u64,
    },
}

pub(crate) struct Unpacker {
    message_bytes_max: u64,
    partial: Option<Partial>,
}

struct Partial {
    transfer: Transfer,
    size: u64,
    missing: u64,
    /// `None` while skipping.
    bytes: Option<BytesMut>,
}

impl Unpacker {
    pub fn new(message_bytes_max: u64) -> Self {
        Self { message_bytes_max, partial: None }
    }

    /// What it has of a message that is not yet whole.
    pub fn buffered_bytes(&self) -> usize {
        self.partial.as_ref().and_then(|partial| partial.bytes.as_ref()).map_or(0, BytesMut::len)
    }

    /// `None` in the middle of a message.
    pub fn take(&mut self, item: Item) -> Result<Option<Arrival>, Ending> {
        match (item.kind, self.partial.take()) {
            (Some(item::Kind::Signal(signal)), None) => Ok(Some(Arrival::Signal(signal))),
            (Some(item::Kind::Forward(Forward { transfer: Some(transfer), size, piece })), None) => {
                let fits = size <= self.message_bytes_max;
                if fits && size == piece.len() as u64 {
                    return Ok(Some(Arrival::Message(transfer, piece)));
                }
                let bytes = fits.then(BytesMut::new);
                self.extend(Partial { transfer, size, missing: size, bytes }, &piece)
            }
            (Some(item::Kind::Piece(piece)), Some(partial)) => self.extend(partial, &piece),
            _ => Err(Ending::Malformed("an item that is unknown or out of place")),
        }
    }

    fn extend(&mut self, mut partial: Partial, piece: &[u8]) -> Result<Option<Arrival>, Ending> {
        partial.missing = (partial.missing.checked_sub(piece.len() as u64))
            .ok_or(Ending::Malformed("a message longer than announced"))?;
        if let Some(bytes) = &mut partial.bytes {
            bytes.extend_from_slice(piece);
        }
        if partial.missing > 0 {
            self.partial = Some(partial);
            return Ok(None);
        }
        Ok(Some(match partial.bytes {
            Some(bytes) => Arrival::Message(partial.transfer, bytes.freeze()),
            None => Arrival::TooLarge { number: partial.transfer.number, size: partial.size },
        }))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn transfer(number: u64) -> Transfer {
        Transfer { number, ..Transfer::default() }
    }

    fn noise(size: usize) -> Bytes {
        let mut bytes = vec![0; size];
        fastrand::Rng::with_seed(size as u64).fill(&mut bytes);
        bytes.into()
    }

    /// What arrives, and in how many frames.
    fn carry(mut packer: Packer, message_bytes_max: u64) -> (Vec<Arrival>, usize) {
        let (mut unpacker, mut arrivals, mut frames) = (Unpacker::new(message_bytes_max), Vec::new(), 0);
        while !packer.is_empty() {
            let frame = packer.frame();
            assert!(frame.encoded_len() < 3 * FRAME_BYTES);
            arrivals.extend(frame.items.into_iter().filter_map(|item| unpacker.take(item).unwrap()));
            frames += 1;
        }
        (arrivals, frames)
    }

    #[test]
    fn messages_of_any_size_arrive_whole_and_in_order() {
        let (mut packer, mut expected) = (Packer::default(), Vec::new());
        for (number, size) in (0..).zip([0, 1, FRAME_BYTES - 1, FRAME_BYTES, FRAME_BYTES + 1, 1 << 20, 7]) {
            packer.forward(transfer(number), noise(size));
            packer.signal(Signal::default());
            expected.extend([
                Arrival::Message(transfer(number), noise(size)),
                Arrival::Signal(Signal::default()),
            ]);
        }
        assert_eq!(carry(packer, 1 << 20).0, expected);
    }

    #[test]
    fn small_messages_share_a_frame() {
        let mut packer = Packer::default();
        (0..100).for_each(|number| packer.forward(transfer(number), noise(500)));
        assert_eq!(carry(packer, 500).1, 1);
    }

    #[test]
    fn like_answers_to_consecutive_transfers_become_one() {
        let answer =
            |number, refusal: Option<&str>, more| Answer { number, refusal: refusal.map(From::from), more };
        let mut packer = Packer::default();
        for (number, refusal) in [(1, None), (2, None), (3, None), (4, Some("full")), (5, None), (7, None)] {
            packer.answer(answer(number, refusal, 0));
        }
        let runs = [answer(1, None, 2), answer(4, Some("full"), 0), answer(5, None, 0), answer(7, None, 0)];
        assert_eq!(
            carry(packer, 0).0,
            runs.map(|run| Arrival::Signal(Signal { kind: Some(signal::Kind::Answer(run)) }))
        );
    }

    #[test]
    fn a_message_over_the_limit_is_skipped_and_the_next_one_read() {
        let mut packer = Packer::default();
        (0..)
            .zip([1001, 200_000, 1000])
            .for_each(|(number, size)| packer.forward(transfer(number), noise(size)));
        let expected = [
            Arrival::TooLarge { number: 0, size: 1001 },
            Arrival::TooLarge { number: 1, size: 200_000 },
            Arrival::Message(transfer(2), noise(1000)),
        ];
        assert_eq!(carry(packer, 1000).0, expected);
    }

    #[test]
    fn items_out_of_place_end_the_link() {
        let start = |transfer, size| Some(item::Kind::Forward(Forward { transfer, size, piece: noise(4) }));
        let piece = || Some(item::Kind::Piece(noise(4)));
        for items in [
            vec![None],
            vec![piece()],
            vec![start(None, 4)],
            vec![start(Some(transfer(1)), 3)],
            vec![start(Some(transfer(1)), 6), piece()],
            vec![start(Some(transfer(1)), u64::MAX), start(Some(transfer(2)), 4)],
        ] {
            let mut unpacker = Unpacker::new(100);
            let outcome =
                items.iter().try_for_each(|kind| unpacker.take(Item { kind: kind.clone() }).map(drop));
            assert!(matches!(outcome, Err(Ending::Malformed(_))), "{items:?}");
        }
    }
}
