//! Memory for the large messages that travel in one direction.
//!
//! The shares together stay within the limit, but for one at a time, the *overdraft*. So a message of any size can
//! pass, and half-read messages that fill the pool cannot wait for each other. Connections get the overdraft in the
//! order in which they asked. One that still has earlier messages here gets only what is spare: it never has more than
//! half of the pool that way. A *reserve* is kept for the smaller messages, which would otherwise wait behind huge ones.

use std::collections::{BTreeMap, VecDeque};
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::task::{Context, Poll, Waker};

use ferrymq_core::command::ConnectionId;
use parking_lot::Mutex;

/// Less than this does not count as progress.
pub(super) const PROGRESS_BYTES_MIN: usize = 16 << 10;

/// The reserve is for messages of which it holds at least so many. A huge one starts there too, while it is read.
const MESSAGES_IN_RESERVE: usize = 12;

pub(super) struct Pool(Mutex<State>);

struct State {
    limit: usize,
    /// Part of `limit`.
    reserve: usize,
    /// The sum of the holdings, without the overdraft.
    used: usize,
    overdraft: Option<ConnectionId>,
    holdings: BTreeMap<ConnectionId, Holding>,
    /// Those whose holding has a wish, oldest first.
    waiting: VecDeque<ConnectionId>,
}

#[derive(Default)]
struct Holding {
    /// Whole messages that have been passed on, and are still in memory.
    earlier: usize,
    /// What is being read or written now.
    current: usize,
    /// What `current` is to become, and whom to tell.
    wish: Option<(usize, Waker)>,
    /// It has only what was spare, so it keeps nothing from anybody who needs it.
    is_spare: bool,
    /// Its size when it last made progress, and the reviews since.
    mark: usize,
    idle_reviews: u32,
}

impl Holding {
    fn bytes(&self) -> usize {
        self.earlier + self.current
    }

    /// It waits for other connections, and not for its own earlier messages.
    fn is_in_need(&self) -> bool {
        self.wish.is_some() && self.earlier == 0
    }
}

impl Pool {
    pub fn new(limit: usize, reserve: usize) -> Self {
        let (holdings, waiting) = Default::default();
        Self(Mutex::new(State { limit, reserve, used: 0, overdraft: None, holdings, waiting }))
    }

    /// The bytes in use, and the limit.
    pub fn usage(&self) -> (usize, usize) {
        let state = self.0.lock();
        (state.used + state.overdraft.map_or(0, |id| state.holdings[&id].bytes()), state.limit)
    }

    pub fn keeps_waiting(&self, id: ConnectionId) -> bool {
        self.0.lock().holdings.get(&id).is_some_and(|holding| holding.wish.is_some())
    }

    /// Counts one more review. If somebody is in need, returns the holders that have made no progress for `patience`
    /// reviews and that `may_go`, largest first, as many as it takes to serve those in need.
    pub fn review(&self, patience: u32, may_go: impl Fn(bool) -> bool) -> Vec<ConnectionId> {
        let mut state = self.0.lock();
        let mut needed = 0;
        let mut idle = Vec::new();
        for (&id, holding) in &mut state.holdings {
            if let Some((bytes, _)) = holding.wish.as_ref().filter(|_| holding.is_in_need()) {
                needed += bytes;
                holding.idle_reviews = 0;
                continue;
            }
            holding.idle_reviews = holding.idle_reviews.saturating_add(1);
            if holding.idle_reviews > patience && !holding.is_spare && may_go(holding.earlier > 0) {
                idle.push((holding.bytes(), id));
            }
        }
        idle.sort_unstable_by(|a, b| b.cmp(a));
        let mut chosen = Vec::new();
        for (bytes, id) in idle {
            if needed > 0 {
                needed = needed.saturating_sub(bytes);
                chosen.push(id);
            }
        }
        chosen
    }
}

impl State {
    /// Changes a holding, and keeps the count of what is used.
    fn change(&mut self, id: ConnectionId, change: impl FnOnce(&mut Holding)) {
        let holding = self.holdings.entry(id).or_default();
        let before = holding.bytes();
        change(holding);
        let after = holding.bytes();
        if after < before || after >= holding.mark + PROGRESS_BYTES_MIN {
            holding.mark = after;
            holding.idle_reviews = 0;
        }
        if after == 0 && holding.wish.is_none() {
            self.holdings.remove(&id);
        }
        if self.overdraft != Some(id) {
            self.used = self.used - before + after;
        } else if after == 0 || self.used + after <= self.limit - self.reserve {
            self.overdraft = None;
            self.used += after;
        }
    }

    /// Makes the connection's current bytes so many, if the rules allow it.
    fn grant(&mut self, id: ConnectionId, bytes: usize, is_spare: bool) -> bool {
        let (earlier, current) = self.holdings.get(&id).map_or((0, 0), |it| (it.earlier, it.current));
        if bytes > current {
            let is_needed = earlier == 0 && !is_spare;
            let limit = match is_needed {
                true if bytes <= self.reserve / MESSAGES_IN_RESERVE => self.limit,
                true => self.limit - self.reserve,
                false => self.limit / 2,
            };
            let has_overdraft = self.overdraft == Some(id);
            if has_overdraft || self.used + (bytes - current) > limit {
                if !is_needed || (self.overdraft.is_some() && !has_overdraft) {
                    return false;
                }
                if !has_overdraft {
                    self.overdraft = Some(id);
                    self.used -= current;
                }
            }
        }
        self.change(id, |holding| {
            holding.current = bytes;
            holding.is_spare = is_spare && earlier == 0;
        });
        true
    }

    fn serve_waiting(&mut self) {
        for id in std::mem::take(&mut self.waiting) {
            let Some(&(bytes, _)) = self.holdings.get(&id).and_then(|it| it.wish.as_ref()) else { continue };
            if self.grant(id, bytes, false) {
                self.end_wish(id);
            } else {
                self.waiting.push_back(id);
            }
        }
    }

    fn end_wish(&mut self, id: ConnectionId) {
        self.change(id, |holding| {
            if let Some((_, waker)) = holding.wish.take() {
                waker.wake();
            }
        });
    }

    fn withdraw_wish(&mut self, id: ConnectionId) {
        if self.holdings.get(&id).is_some_and(|holding| holding.wish.is_some()) {
            self.waiting.retain(|&other| other != id);
            self.end_wish(id);
        }
    }

    fn room(&self) -> (usize, bool) {
        (self.limit.saturating_sub(self.used), self.overdraft.is_none())
    }

    /// Does something, and then serves those who wait if that has made room.
    fn with_service<T>(&mut self, act: impl FnOnce(&mut Self) -> T) -> T {
        let (bytes, has_overdraft) = self.room();
        let result = act(self);
        if self.room().0 > bytes || (self.room().1 && !has_overdraft) {
            self.serve_waiting();
        }
        result
    }
}

/// One connection's part of a pool. Dropping it gives everything back.
pub(crate) struct Share {
    pool: Arc<Pool>,
    id: ConnectionId,
    /// It may have current bytes or a wish. A connection with only small messages never takes the pool's lock.
    is_active: AtomicBool,
    is_closed: AtomicBool,
}

impl Share {
    pub(super) fn new(pool: Arc<Pool>, id: ConnectionId) -> Self {
        Self { pool, id, is_active: false.into(), is_closed: false.into() }
    }

    /// Waits until it has so many current bytes. False once it is closed.
    pub fn poll_resize(&self, context: &mut Context, bytes: usize) -> Poll<bool> {
        let mut state = self.pool.0.lock();
        if self.is_closed.load(Ordering::Relaxed) {
            return Poll::Ready(false);
        }
        self.is_active.store(true, Ordering::Relaxed);
        state.with_service(|state| {
            if state.grant(self.id, bytes, false) {
                state.withdraw_wish(self.id);
                return Poll::Ready(true);
            }
            let holding = state.holdings.entry(self.id).or_default();
            if holding.wish.replace((bytes, context.waker().clone())).is_none() {
                state.waiting.push_back(self.id);
            }
            Poll::Pending
        })
    }

    /// Like [`Self::poll_resize`], but it keeps what more it has.
    pub async fn reserve(&self, bytes: usize) -> bool {
        let current = self.pool.0.lock().holdings.get(&self.id).map_or(0, |holding| holding.current);
        std::future::poll_fn(|context| self.poll_resize(context, bytes.max(current))).await
    }

    /// Takes so many current bytes if they are spare.
    pub fn try_spare(&self, bytes: usize) -> bool {
        self.is_active.store(true, Ordering::Relaxed);
        self.pool.0.lock().with_service(|state| state.grant(self.id, bytes, true))
    }

    /// Gives back its current bytes.
    #[inline]
    pub fn release(&self) {
        if self.is_active.load(Ordering::Relaxed) {
            self.is_active.store(false, Ordering::Relaxed);
            self.pool.0.lock().with_service(|state| {
                state.withdraw_wish(self.id);
                state.change(self.id, |holding| holding.current = 0);
            });
        }
    }

    /// So many of the current bytes have been passed on, and stay in memory until [`Self::finish`].
    pub fn pass_on(&self, bytes: usize) {
        self.pool.0.lock().change(self.id, |holding| {
            holding.current = holding.current.saturating_sub(bytes);
            holding.earlier += bytes;
        });
    }

    pub fn finish(&self, bytes: usize) {
        let mut state = self.pool.0.lock();
        state.change(self.id, |holding| holding.earlier = holding.earlier.saturating_sub(bytes));
        state.serve_waiting();
    }

    pub fn is_waiting(&self) -> bool {
        self.is_active.load(Ordering::Relaxed) && self.pool.keeps_waiting(self.id)
    }

    pub fn note_progress(&self) {
        if let Some(holding) = self.pool.0.lock().holdings.get_mut(&self.id) {
            holding.idle_reviews = 0;
        }
    }

    pub(super) fn close(&self) {
        let mut state = self.pool.0.lock();
        self.is_closed.store(true, Ordering::Relaxed);
        state.withdraw_wish(self.id);
    }
}

impl Drop for Share {
    fn drop(&mut self) {
        self.pool.0.lock().with_service(|state| {
            state.withdraw_wish(self.id);
            state.change(self.id, |holding| *holding = Holding::default());
        });
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const MIB: usize = 1 << 20;

    fn shares<const N: usize>(limit: usize) -> (Arc<Pool>, [Share; N]) {
        let pool = Arc::new(Pool::new(limit, 0));
        (pool.clone(), std::array::from_fn(|id| Share::new(pool.clone(), ConnectionId(id as u64))))
    }

    fn gets(share: &Share, bytes: usize) -> bool {
        share.poll_resize(&mut Context::from_waker(Waker::noop()), bytes) == Poll::Ready(true)
    }

    #[test]
    fn messages_larger_than_the_pool_pass_in_turn_and_smaller_ones_beside_them() {
        let (pool, [first, second, third, small]) = shares(4 * MIB);
        assert!(gets(&first, 100 * MIB) && !gets(&second, 100 * MIB) && !gets(&third, 100 * MIB));
        assert!(gets(&small, MIB));

        first.release();
        assert!(!gets(&first, 100 * MIB) && !gets(&third, 100 * MIB) && gets(&second, 100 * MIB));
        assert_eq!(pool.usage().0, 101 * MIB);
    }

    #[test]
    fn huge_messages_leave_the_reserve_to_smaller_ones() {
        let pool = Arc::new(Pool::new(24 * MIB, 12 * MIB));
        let [first, second, third, small] = [0, 1, 2, 3].map(|id| Share::new(pool.clone(), ConnectionId(id)));
        assert!(gets(&first, 12 * MIB) && gets(&second, 12 * MIB) && !gets(&third, 12 * MIB));
        assert!(gets(&small, MIB));
    }

    #[test]
    fn a_connection_with_earlier_messages_leaves_half_to_the_others() {
        let (_, [held, other]) = shares(8 * MIB);
        assert!(gets(&held, 3 * MIB));
        held.pass_on(3 * MIB);
        assert!(!gets(&held, 3 * MIB) && gets(&other, 5 * MIB));

        held.finish(3 * MIB);
        assert!(!held.is_waiting());
    }

    #[test]
    fn only_a_holder_that_stands_still_while_another_is_in_need_is_named() {
        let (pool, [stopped, slow, spare, needy]) = shares(8 * MIB);
        assert!(spare.try_spare(MIB) && gets(&stopped, 7 * MIB) && gets(&slow, 9 * MIB));
        for _ in 0..5 {
            assert_eq!(pool.review(2, |_| true), []);
        }
        assert!(!gets(&needy, 50 * MIB));
        slow.note_progress();
        assert_eq!(pool.review(2, |_| true), [stopped.id]);
    }

    #[test]
    fn half_read_messages_all_finish_within_the_limit_and_one_message() {
        for seed in 0..50_usize {
            let (pool, shares) = shares::<12>(10 * MIB);
            let sizes: [usize; 12] = std::array::from_fn(|at| 1 + (seed * 7 + at * at * 5) % 20);
            let mut read = [0; 12];
            for _ in 0..sizes.iter().sum() {
                for (at, share) in shares.iter().enumerate() {
                    if read[at] < sizes[at] && gets(share, (read[at] + 1) * MIB) {
                        read[at] += 1;
                        assert!(pool.usage().0 <= 30 * MIB, "seed {seed}");
                        if read[at] == sizes[at] {
                            share.pass_on(sizes[at] * MIB);
                            share.finish(sizes[at] * MIB);
                        }
                    }
                }
            }
            assert_eq!((read, pool.usage().0), (sizes, 0), "seed {seed}");
        }
    }
}
