//! The timetable of a producer with a fixed rate.
//!
//! Tokio's timers fire on whole milliseconds, which would add half of one to every latency. So a thread keeps the time.

use std::sync::Arc;
use std::thread;
use std::time::{Duration, Instant};

use tokio::sync::Notify;

pub struct Pacer {
    /// When the next message is due, in nanoseconds since the flow began.
    due: u64,
    interval: u64,
    tick: Arc<Notify>,
}

impl Pacer {
    pub fn start(began: Instant, first: u64, interval: u64) -> Self {
        let tick = Arc::new(Notify::new());
        let listener = Arc::downgrade(&tick);
        thread::spawn(move || {
            for due in (first..).step_by(interval as usize) {
                thread::sleep(Duration::from_nanos(due).saturating_sub(began.elapsed()));
                let Some(tick) = listener.upgrade() else { return };
                tick.notify_one();
            }
        });
        Self { due: first, interval, tick }
    }

    /// When the next message is due. Arrears from before `measured_from` are forgiven; later ones are all sent.
    pub fn due(&mut self, measured_from: u64) -> u64 {
        if measured_from != u64::MAX && self.due < measured_from {
            self.due += (measured_from - self.due).next_multiple_of(self.interval);
        }
        self.due
    }

    pub fn advance(&mut self) {
        self.due += self.interval;
    }

    pub async fn tick(&self) {
        self.tick.notified().await;
    }
}
