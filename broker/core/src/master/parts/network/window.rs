//! How much one queue may have on its way to one broker over one link.
//!
//! The window is the queue's and not a consumer's: all of it waits at the peer if the queue there is full, however
//! many consumers come and go meanwhile.

use xxhash_rust::xxh3::xxh3_64;

use crate::durable::LinkKey;
use crate::master::parts::queues::Amount;

/// Give or take one message. The peer holds as much in memory if it is full.
const WINDOW_BYTES: u64 = 4 << 20;

/// The broker whose consumers a message travels to.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Addressee(u64);

impl Addressee {
    pub fn named(broker: &str) -> Self {
        Self(xxh3_64(broker.as_bytes()))
    }
}

pub type Window = (LinkKey, Addressee);

/// One queue's unanswered transfers.
#[derive(Default)]
pub struct InTransit(Vec<(Window, Amount)>);

impl InTransit {
    pub fn over(&mut self, window: Window) -> &mut Amount {
        let at = self.0.iter().position(|&(other, _)| other == window).unwrap_or_else(|| {
            self.0.push((window, Amount::default()));
            self.0.len() - 1
        });
        &mut self.0[at].1
    }

    pub fn has_room(&self, window: Window, prefetch: u32) -> bool {
        let is_full = |amount: Amount| amount.messages >= prefetch.into() || amount.bytes >= WINDOW_BYTES;
        !self.0.iter().any(|&(other, amount)| other == window && is_full(amount))
    }

    pub fn links(&self) -> impl Iterator<Item = LinkKey> {
        self.0.iter().filter(|(_, amount)| amount.messages > 0).map(|&((link, _), _)| link)
    }

    pub fn total(&self) -> Amount {
        let mut total = Amount::default();
        for &(_, amount) in &self.0 {
            total += amount;
        }
        total
    }
}
