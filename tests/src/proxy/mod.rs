//! Ways to ports that a test or a drill can break. A [`Tap`] follows any rule; a [`Proxy`] has the usual ones.

mod caller;
mod tap;

use std::net::SocketAddr;

pub use self::caller::Caller;
pub use self::tap::{Flow, Passage, Tap};

pub struct Proxy {
    /// Each leads to the target in the same place.
    pub addresses: Vec<SocketAddr>,
    taps: Vec<Tap>,
}

impl Proxy {
    pub fn to(targets: impl IntoIterator<Item = SocketAddr>) -> Self {
        let taps = Vec::from_iter(targets.into_iter().map(Tap::to));
        Self { addresses: taps.iter().map(Tap::address).collect(), taps }
    }

    pub fn connections(&self) -> usize {
        self.taps.iter().map(Tap::connections).sum()
    }

    /// From now on messages reach the broker, and its answers are held back.
    pub fn mute(&self) {
        for tap in &self.taps {
            tap.shape(|passage| if passage.is_answer { Flow::Held } else { Flow::Open });
        }
    }

    /// Drops every connection, and hangs up on new ones.
    pub fn shut(&self) {
        self.taps.iter().for_each(|tap| tap.shape(|_| Flow::HangUp));
        self.taps.iter().for_each(Tap::reset);
    }

    /// Drops every connection with whatever it has held back, and lets new ones work.
    pub fn cut(&self) {
        self.taps.iter().for_each(Tap::reset);
        self.taps.iter().for_each(Tap::open);
    }
}
