//! How much one queue may have on its way to one broker over one link.
//!
//! The window is the queue's and not a consumer's: all of it waits at the peer if the queue there is full, however
//! many consumers come and go meanwhile.

use super::Addressee;
use crate::durable::LinkKey;
use crate::master::stock::Amount;

/// Give or take one message. The peer holds as much in memory if it is full.
const WINDOW_BYTES: u64 = 4 << 20;

pub(super) type Window = (LinkKey, Addressee);

/// One queue's unanswered transfers.
#[derive(Default)]
pub(in crate::master) struct Tied(Vec<(Window, Amount)>);

impl Tied {
    pub(super) fn over(&mut self, window: Window) -> &mut Amount {
        let at = self.0.iter().position(|&(other, _)| other == window).unwrap_or_else(|| {
            self.0.push((window, Amount::default()));
            self.0.len() - 1
        });
        &mut self.0[at].1
    }

    pub(super) fn has_room(&self, window: Window, prefetch: u32) -> bool {
        let is_full = |tied: Amount| tied.messages >= prefetch.into() || tied.bytes >= WINDOW_BYTES;
        !self.0.iter().any(|&(other, tied)| other == window && is_full(tied))
    }

    pub(super) fn links(&self) -> impl Iterator<Item = LinkKey> {
        self.0.iter().filter(|(_, tied)| tied.messages > 0).map(|&((link, _), _)| link)
    }

    pub fn total(&self) -> Amount {
        let mut total = Amount::default();
        self.0.iter().for_each(|&(_, tied)| total += tied);
        total
    }
}
