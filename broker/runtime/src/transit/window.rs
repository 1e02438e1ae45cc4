//! How many unfinished commands one connection may have.
//!
//! It has an allowance for sends and another for all other commands, and borrows the rest of its window from the node.
//! While little is lent, anybody may borrow. After that a connection borrows only as much as it has lately had
//! finished, so producers that are held leave the rest to those that are not.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicUsize, Ordering};

use parking_lot::Mutex;
use tokio::sync::Notify;

use super::ALLOWANCE_BYTES;

const WINDOW_BYTES: usize = 4 << 20;
/// A bridge serves many destinations, and those that are held must not stop the rest.
const BRIDGE_WINDOW_BYTES: usize = 128 << 20;
const WEIGHT_MIN: usize = 512;
/// One large message that is held must leave room for the connection's other sessions.
const WEIGHT_MAX: usize = WINDOW_BYTES / 4;
/// What a finished command still takes until its reply has been taken.
const REPLY_BYTES: usize = 128;
/// What a send takes beside its stored bytes, mostly for its decoded head.
const SEND_OVERHEAD_BYTES: usize = 768;
const LOAN_BYTES: usize = 64 << 10;

/// What the node has for windows.
pub(super) struct Lender {
    limit: usize,
    lent: AtomicUsize,
}

impl Lender {
    pub fn new(limit: usize) -> Self {
        Self { limit, lent: 0.into() }
    }

    /// The bytes in use, and the limit.
    pub fn usage(&self) -> (usize, usize) {
        (self.lent.load(Ordering::Relaxed), self.limit)
    }

    fn lend(&self, bytes: usize, ceiling: usize) -> bool {
        let add = |lent: usize| Some(lent + bytes).filter(|&lent| lent <= ceiling);
        self.lent.fetch_update(Ordering::Relaxed, Ordering::Relaxed, add).is_ok()
    }
}

/// What a command is charged for.
#[derive(Clone, Copy)]
pub(crate) enum Charge {
    /// With the size of its message.
    Send(usize),
    Other,
}

impl Charge {
    /// The form in which it goes through the core and back, which is never 0.
    pub fn to_weight(self) -> u32 {
        match self {
            Self::Send(size) => u32::try_from(size + 2).unwrap_or(u32::MAX),
            Self::Other => 1,
        }
    }

    pub fn from_weight(weight: u32) -> Option<Self> {
        match weight {
            0 => None,
            1 => Some(Self::Other),
            _ => Some(Self::Send(weight as usize - 2)),
        }
    }

    /// The size of a large message, which is counted in a pool and not here.
    pub fn large_bytes(self) -> Option<usize> {
        if let Self::Send(size) = self { Some(size).filter(|&size| size > ALLOWANCE_BYTES) } else { None }
    }

    /// How much of the window it fills.
    fn width(self) -> usize {
        if let Self::Send(size) = self { size.clamp(WEIGHT_MIN, WEIGHT_MAX) } else { WEIGHT_MIN }
    }

    /// The memory that it takes from the allowance for sends, and from the other one.
    fn memory(self) -> (usize, usize) {
        match self {
            Self::Send(size) if size > ALLOWANCE_BYTES => (SEND_OVERHEAD_BYTES, 0),
            Self::Send(size) => (size + SEND_OVERHEAD_BYTES, 0),
            Self::Other => (0, WEIGHT_MIN),
        }
    }
}

pub(crate) struct Window {
    lender: Arc<Lender>,
    state: Mutex<State>,
    is_closed: AtomicBool,
    has_room: Notify,
    probe: Notify,
}

#[derive(Default)]
struct State {
    width: usize,
    send_bytes: usize,
    other_bytes: usize,
    borrowed: usize,
    /// The memory of the commands that have been finished since the last review, and half of what it was before.
    earned: usize,
    is_bridge: bool,
    /// A command has found no room, and nothing has been finished since.
    is_blocked: bool,
    /// Sends were unfinished at the last review, and none has been finished since.
    is_stalled: bool,
}

/// What a review finds.
pub(super) struct Standing {
    pub is_blocked: bool,
    pub is_stalled: bool,
}

/// What must be borrowed to have so much unfinished.
fn excess(send_bytes: usize, other_bytes: usize) -> usize {
    send_bytes.saturating_sub(ALLOWANCE_BYTES) + other_bytes.saturating_sub(ALLOWANCE_BYTES)
}

impl Window {
    pub(super) fn new(lender: Arc<Lender>) -> Self {
        let (state, is_closed, has_room, probe) = Default::default();
        Self { lender, state, is_closed, has_room, probe }
    }

    pub fn widen_for_bridge(&self) {
        self.state.lock().is_bridge = true;
    }

    /// Waits for room. False once it is closed. A cancelled call takes nothing.
    pub async fn take(&self, charge: Charge) -> bool {
        // A connection with much to send must let the core and the others run.
        tokio::task::coop::consume_budget().await;
        while !self.is_closed() {
            if self.try_take(charge) {
                return true;
            }
            let has_room = self.has_room.notified();
            if self.try_take(charge) {
                return true;
            }
            if !self.is_closed() {
                has_room.await;
            }
        }
        false
    }

    fn try_take(&self, charge: Charge) -> bool {
        let state = &mut *self.state.lock();
        let (for_send, for_other) = charge.memory();
        let (send_bytes, other_bytes) = (state.send_bytes + for_send, state.other_bytes + for_other);
        let window = if state.is_bridge { BRIDGE_WINDOW_BYTES } else { WINDOW_BYTES };
        let fits = state.width + charge.width() <= window;
        let is_allowed = match charge {
            // Its replies will count among the others.
            Charge::Send(_) => fits && state.send_bytes.max(state.other_bytes) < ALLOWANCE_BYTES,
            Charge::Other => state.other_bytes < ALLOWANCE_BYTES,
        };
        if !(is_allowed || (fits && self.borrow(state, excess(send_bytes, other_bytes)))) {
            state.is_blocked = true;
            return false;
        }
        state.width += charge.width();
        state.send_bytes = send_bytes;
        state.other_bytes = other_bytes;
        true
    }

    fn borrow(&self, state: &mut State, needed: usize) -> bool {
        if needed <= state.borrowed {
            return true;
        }
        let (loan, limit) = ((needed - state.borrowed).next_multiple_of(LOAN_BYTES), self.lender.limit);
        let ceiling = if state.is_bridge {
            limit / 4 * 3
        } else if state.borrowed < state.earned {
            // The more it has, the more it leaves, so that many busy connections get about the same.
            limit.saturating_sub(2 * state.borrowed).max(limit / 3)
        } else {
            limit / 3
        };
        let is_lent = self.lender.lend(loan, ceiling);
        if is_lent {
            state.borrowed += loan;
        }
        is_lent
    }

    /// With `has_reply`, a little stays taken until [`Self::reply_taken`].
    pub fn finish(&self, charge: Charge, has_reply: bool) {
        let (for_send, for_other) = charge.memory();
        let kept = if has_reply { REPLY_BYTES } else { 0 };
        self.give_back(|state| {
            state.width = state.width + kept - charge.width();
            state.send_bytes -= for_send;
            state.other_bytes = state.other_bytes + kept - for_other;
            state.earned = state.earned.saturating_add(for_send + for_other);
            state.is_stalled &= for_send == 0;
        });
    }

    pub fn reply_taken(&self) {
        self.give_back(|state| {
            state.width -= REPLY_BYTES;
            state.other_bytes -= REPLY_BYTES;
        });
    }

    fn give_back(&self, change: impl FnOnce(&mut State)) {
        let mut state = self.state.lock();
        change(&mut state);
        if state.borrowed > 0 {
            let needed = excess(state.send_bytes, state.other_bytes).next_multiple_of(LOAN_BYTES);
            if needed < state.borrowed {
                self.lender.lent.fetch_sub(state.borrowed - needed, Ordering::Relaxed);
                state.borrowed = needed;
            }
        }
        if std::mem::take(&mut state.is_blocked) {
            drop(state);
            self.has_room.notify_waiters();
        }
    }

    /// Also lets a command that waits try again, since the node may have more to lend by now.
    pub(super) fn review(&self) -> Standing {
        let mut state = self.state.lock();
        let standing = Standing { is_blocked: state.is_blocked, is_stalled: state.is_stalled };
        state.earned = if state.is_stalled { 0 } else { state.earned / 2 };
        state.is_stalled = state.send_bytes > 0;
        if std::mem::take(&mut state.is_blocked) {
            self.has_room.notify_waiters();
        }
        standing
    }

    pub(super) fn ask_for_probe(&self) {
        self.probe.notify_one();
    }

    pub(super) async fn probe_due(&self) {
        self.probe.notified().await;
    }

    pub fn is_closed(&self) -> bool {
        self.is_closed.load(Ordering::SeqCst)
    }

    pub(super) fn close(&self) {
        self.is_closed.store(true, Ordering::SeqCst);
        self.has_room.notify_waiters();
    }
}

impl Drop for Window {
    fn drop(&mut self) {
        self.lender.lent.fetch_sub(self.state.get_mut().borrowed, Ordering::Relaxed);
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const LIMIT: usize = 48 << 20;
    const SEND: Charge = Charge::Send(1024);

    fn fill(window: &Window) -> usize {
        std::iter::from_fn(|| window.try_take(SEND).then_some(())).count()
    }

    #[test]
    fn held_producers_keep_their_allowance_and_leave_a_busy_one_its_whole_window() {
        let lender = Arc::new(Lender::new(LIMIT));
        let held = Vec::from_iter((0..200).map(|_| Window::new(lender.clone())));
        let taken = Vec::from_iter(held.iter().map(fill));
        assert_eq!((taken[0], taken[199]), (4096, 37));
        assert!(lender.usage().0 <= LIMIT / 3);
        assert!(held.iter().all(|window| window.try_take(Charge::Other)), "acknowledgements pass");

        let busy = Window::new(lender.clone());
        let mut unfinished = 0;
        for _ in 0..8 {
            for _ in 0..unfinished {
                busy.finish(SEND, false);
            }
            unfinished = fill(&busy);
        }
        assert_eq!(unfinished, 4096);

        drop((held, busy));
        assert_eq!(lender.usage().0, 0);
    }

    #[test]
    fn replies_that_are_not_taken_close_the_window() {
        let window = Window::new(Arc::new(Lender::new(0)));
        let mut replies = 0;
        while window.try_take(SEND) {
            window.finish(SEND, true);
            replies += 1;
        }
        assert!(replies * REPLY_BYTES <= 2 * ALLOWANCE_BYTES);
        window.reply_taken();
        assert!(window.try_take(SEND));
    }
}
