//! Logs a large body piece by piece, between other traffic.
//!
//! If the disk fills meanwhile the pieces are given up: the rest could use the space that consumers need, and a body
//! that waits half written would keep the disk full. The send is held, and starts again alone, after longer and longer
//! pauses.

use std::time::Duration;

use super::epoch::{Timer, Unit};
use super::parts::room::{Room, Shortage};
use crate::Timestamp;
use crate::entry::Body;
use crate::message::{Envelope, Home};

const PAUSE_MIN: Duration = Duration::from_millis(250);
const PAUSE_MAX: Duration = Duration::from_secs(60);

#[derive(Default)]
pub struct Staging {
    /// The body's place in the log, and how many pieces are there.
    progress: Option<(Body, usize)>,
    /// The last pause and its end, once the disk has filled under it.
    setback: Option<(Duration, Timestamp)>,
}

impl Staging {
    /// How many pieces are in the log, once it has begun.
    pub fn pieces(&self) -> Option<usize> {
        self.progress.map(|(_, pieces)| pieces)
    }

    /// Whether it may begin only while no other body is being staged.
    pub fn must_go_alone(&self) -> bool {
        self.progress.is_none() && self.setback.is_some()
    }

    /// Logs as many pieces as there is room for. Returns the body, still staged, once the last is there.
    pub fn advance(&mut self, unit: &mut Unit, room: &mut Room, envelope: &Envelope) -> Option<Body> {
        match (self.progress, self.setback) {
            (Some(_), _) if room.is_full(Home::Log) => {
                self.set_back(unit, envelope);
                return None;
            }
            (None, Some((_, until))) if unit.now() < until => return None,
            _ => {}
        }
        let (body, done) = self.progress.get_or_insert_with(|| (unit.allocate_logged(envelope), 0));
        let pieces = body.pieces().count();
        while *done < pieces && unit.log_has_room() {
            unit.stage_piece(*body, envelope, *done);
            *done += 1;
        }
        if *done < pieces {
            room.wait(Shortage::Log, &[]);
            return None;
        }
        self.progress.take().map(|(body, _)| body)
    }

    fn set_back(&mut self, unit: &mut Unit, envelope: &Envelope) {
        let destination = envelope.head.destination.to_string();
        tracing::warn!(
            ?destination,
            bytes = envelope.size(),
            "a large message has filled the disk, and waits"
        );
        self.abandon(unit);
        let pause = self.setback.map_or(PAUSE_MIN, |(last, _)| (2 * last).min(PAUSE_MAX));
        self.setback = Some((pause, unit.now() + pause));
        unit.set_timer(unit.now() + pause, Timer::RetryHeld);
    }

    pub fn abandon(&mut self, unit: &mut Unit) {
        if let Some((body, _)) = self.progress.take() {
            unit.unstage(body);
        }
    }
}
