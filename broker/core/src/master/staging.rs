//! Logs a large body piece by piece, between other traffic.
//!
//! If the disk fills meanwhile the pieces are given up: the rest could use the space that consumers need, and a body
//! that waits half written would keep the disk full. The send is held, and starts again alone, after longer and longer
//! pauses.

use std::time::Duration;

use super::Master;
use super::timers::Timer;
use crate::Timestamp;
use crate::entry::Body;
use crate::message::Envelope;

const PAUSE_MIN: Duration = Duration::from_millis(250);
const PAUSE_MAX: Duration = Duration::from_secs(60);

#[derive(Default)]
pub(super) struct Staging {
    /// The body's place in the log, and how many pieces are there.
    pub progress: Option<(Body, usize)>,
    /// The last pause and its end, once the disk has filled under it.
    setback: Option<(Duration, Timestamp)>,
}

impl Master {
    /// Logs as many pieces as there is room for, and says whether that was the last.
    pub(super) fn stage(&mut self, envelope: &Envelope, staging: &mut Staging) -> bool {
        match (staging.progress, staging.setback) {
            (Some(_), _) if self.admission.log_full => {
                self.set_back(envelope, staging);
                return false;
            }
            (None, Some((_, until))) if self.now < until => return false,
            (None, Some(_)) if self.admission.is_staging() => {
                self.admission.awaits_log = true;
                return false;
            }
            _ => {}
        }
        let (body, done) = staging.progress.get_or_insert_with(|| (self.allocate_logged(envelope), 0));
        let pieces = body.pieces().count();
        while *done < pieces && self.journal.has_room() {
            self.stage_piece(*body, envelope, *done);
            self.journal.seal();
            *done += 1;
        }
        self.admission.awaits_log |= *done < pieces;
        *done == pieces
    }

    fn set_back(&mut self, envelope: &Envelope, staging: &mut Staging) {
        let destination = envelope.head.destination.to_string();
        tracing::warn!(
            ?destination,
            bytes = envelope.size(),
            "a large message has filled the disk, and waits"
        );
        self.abandon_pieces(staging);
        let pause = staging.setback.map_or(PAUSE_MIN, |(last, _)| (2 * last).min(PAUSE_MAX));
        staging.setback = Some((pause, self.now + pause));
        self.timers.set(self.now + pause, Timer::RetryHeld);
    }

    pub(super) fn abandon_pieces(&mut self, staging: &mut Staging) {
        if let Some((body, _)) = staging.progress.take() {
            self.unstage(body);
        }
    }
}
