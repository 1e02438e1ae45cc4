//! A producer's window: what to acknowledge so that it neither closes for good nor stays too wide.
//!
//! The client counts the bytes of its one-way sends, subtracts each `ProducerAck`, and waits while the count is at or
//! above the window. It keeps the count across a reconnect, so sends and acknowledgements that were lost stay in it. No
//! broker can know how much that is, and in the Java client the count goes below zero if it is given too much.
//!
//! - A producer that a reconnect has restored is given one whole window.
//! - That may be too much. A producer that then sends beyond its window shows by how much, and that is withheld.
//! - It may be too little, if a message larger than the window was lost. So until the producer is seen to send unaided,
//!   it is lent room for a moment now and then, and one that uses the loan is given more.

use std::time::Duration;

/// The period of [`Window::tick`], and how long a loan lasts.
pub(super) const TICK: Duration = Duration::from_millis(100);
const TICKS_BEFORE_LOAN: u32 = 10;
const TICKS_BETWEEN_LOANS: u32 = 30;
/// A message that comes within so many ticks of a change may have been sent before the client knew of it.
const TICKS_IN_TRANSIT: u32 = 5;
/// More than any message, yet not so much that the percentage which the client keeps in an `int` overflows.
const LOAN_BYTES_MAX: i64 = 1 << 30;
const LOAN_WINDOWS_MAX: i64 = 1 << 24;

pub(super) struct Window {
    size: i64,
    /// What is still to be acknowledged.
    owed: i64,
    /// Whether the client's count may be off.
    is_restored: bool,
    /// Whether the client's count can go below zero, so that a negative acknowledgement ends a loan.
    takes_loans: bool,
    /// Set while the client may be waiting for acknowledgements that will never come.
    doubt: Option<Doubt>,
}

#[derive(Default)]
struct Doubt {
    /// Ticks for which the producer has been owed nothing and has sent nothing.
    silence: u32,
    /// Ticks until a message proves that the producer can send unaided.
    in_transit: u32,
    is_lent: bool,
    /// The latest loan has not been used yet.
    is_loan_unused: bool,
    loans_used: u32,
}

/// What a message is answered with, in bytes.
#[derive(Debug, PartialEq, Eq)]
pub(super) struct Credit {
    /// To be acknowledged at once, unless it is 0.
    pub correction: i32,
    /// To be acknowledged once the broker has taken the message, and then passed to [`Window::acknowledged`].
    pub due: i32,
}

impl Window {
    pub fn new(size: i32) -> Self {
        Self { size: size.into(), owed: 0, is_restored: false, takes_loans: false, doubt: None }
    }

    /// The producer has come through a reconnect. Returns what to acknowledge at once.
    pub fn restore(&mut self, takes_loans: bool) -> Option<i32> {
        if std::mem::replace(&mut self.is_restored, true) {
            return None;
        }
        self.takes_loans = takes_loans;
        self.doubt = takes_loans.then(Doubt::default);
        Some(clamp(self.size))
    }

    pub fn needs_ticks(&self) -> bool {
        self.doubt.is_some()
    }

    fn loan(&self) -> i64 {
        (self.size * LOAN_WINDOWS_MAX).min(LOAN_BYTES_MAX)
    }

    /// A one-way send has come that the client counts as `bytes`.
    pub fn sent(&mut self, bytes: i32) -> Credit {
        let (bytes, loan) = (i64::from(bytes), self.loan());
        let mut correction = 0;
        self.doubt.take_if(|doubt| doubt.in_transit == 0);
        if let Some(doubt) = &mut self.doubt {
            doubt.silence = 0;
            if std::mem::take(&mut doubt.is_lent) {
                correction -= loan;
            }
            if std::mem::take(&mut doubt.is_loan_unused) {
                correction += ((2 * self.size.max(bytes)) << (2 * doubt.loans_used.min(10))).min(loan);
                doubt.loans_used += 1;
            }
        }
        // What is sent on a loan says nothing about the count.
        let is_on_loan = self.doubt.as_ref().is_some_and(|doubt| doubt.loans_used > 0);
        let surplus =
            if self.takes_loans && !is_on_loan { (self.owed - self.size).clamp(0, bytes) } else { 0 };
        if surplus > 0 {
            // Threads that share a producer can pass its window together, and then there was no surplus.
            self.doubt = Some(Doubt { in_transit: TICKS_IN_TRANSIT, ..Doubt::default() });
        }
        self.owed += bytes - surplus;
        Credit { correction: clamp(correction), due: clamp(bytes - surplus) }
    }

    pub fn acknowledged(&mut self, due: i32) {
        self.owed = (self.owed - i64::from(due)).max(0);
    }

    /// Returns what to acknowledge at once: a loan, or the negative amount that ends it.
    pub fn tick(&mut self) -> Option<i32> {
        let loan = clamp(self.loan());
        let doubt = self.doubt.as_mut()?;
        doubt.in_transit = doubt.in_transit.saturating_sub(1);
        if std::mem::take(&mut doubt.is_lent) {
            return Some(-loan);
        }
        doubt.silence = if self.owed == 0 { (doubt.silence + 1) % TICKS_BETWEEN_LOANS } else { 0 };
        if doubt.silence != TICKS_BEFORE_LOAN {
            return None;
        }
        doubt.is_lent = true;
        doubt.is_loan_unused = true;
        doubt.in_transit = TICKS_IN_TRANSIT;
        Some(loan)
    }
}

fn clamp(bytes: i64) -> i32 {
    bytes.clamp(i32::MIN.into(), i32::MAX.into()) as i32
}

#[cfg(test)]
mod tests {
    use super::*;

    const SIZE: i32 = 64 * 1024;

    /// The Java client's count, against the broker's window.
    struct Producer {
        count: i64,
        window: Window,
        unacknowledged: Vec<i32>,
    }

    impl Producer {
        fn after_losing(bytes: i32) -> Self {
            let mut producer =
                Self { count: bytes.into(), window: Window::new(SIZE), unacknowledged: Vec::new() };
            producer.reconnect();
            producer
        }

        fn reconnect(&mut self) {
            self.unacknowledged.clear();
            self.window = Window::new(SIZE);
            self.count -= i64::from(self.window.restore(true).unwrap());
        }

        /// Sends until it has to wait, and returns how many bytes that took.
        fn fill(&mut self, bytes: i32) -> i32 {
            let mut sent = 0;
            while self.count < SIZE.into() {
                let Credit { correction, due } = self.window.sent(bytes);
                self.count += i64::from(bytes) - i64::from(correction);
                self.unacknowledged.push(due);
                sent += bytes;
            }
            sent
        }

        fn tick(&mut self) {
            for due in self.unacknowledged.drain(..) {
                self.window.acknowledged(due);
                self.count -= i64::from(due);
            }
            self.count -= i64::from(self.window.tick().unwrap_or(0));
        }
    }

    #[test]
    fn whatever_was_lost_a_busy_producer_is_soon_back_at_its_window() {
        for lost in [0, SIZE / 2, SIZE, 2 * SIZE, 40 * SIZE, 100 << 20] {
            for bytes in [1024, SIZE / 3, 5 * SIZE] {
                let mut producer = Producer::after_losing(lost);
                for _ in 0..100 {
                    producer.fill(bytes);
                    producer.tick();
                }
                let sent = producer.fill(bytes);
                assert!((1..=SIZE + 2 * bytes).contains(&sent), "{sent} after losing {lost}, by {bytes}");
                assert!(!producer.window.needs_ticks());
            }
        }
    }

    #[test]
    fn what_needless_reconnects_have_added_is_taken_back_once_it_is_used() {
        let mut producer = Producer::after_losing(0);
        for _ in 0..20 {
            producer.reconnect();
        }
        assert_eq!(producer.fill(1024), 22 * SIZE);
        producer.tick();
        assert_eq!(producer.fill(1024), SIZE + 1024);
    }

    #[test]
    fn loans_to_an_idle_producer_leave_nothing_behind() {
        let mut producer = Producer::after_losing(SIZE);
        for _ in 0..1000 {
            producer.tick();
        }
        assert_eq!(producer.fill(1024), SIZE);
    }

    #[test]
    fn a_producer_that_has_not_reconnected_is_acknowledged_exactly() {
        let mut window = Window::new(SIZE);
        for _ in 0..10 {
            assert_eq!(window.sent(SIZE), Credit { correction: 0, due: SIZE });
            assert_eq!(window.tick(), None);
        }
    }
}
