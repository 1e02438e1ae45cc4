//! What follows a transaction's acknowledgement that does not match, so that nothing stays in flight because of it.
//!
//! A Java client that reconnects while it waits to redeliver a rolled-back batch keeps that batch, and is sent the
//! messages again as well. Its batches then match nothing, and only another reconnect empties its buffer.

use std::time::Duration;

use super::settlement;
use crate::command::{Outcome, Span};
use crate::master::epoch::Unit;
use crate::master::key::ConsumerKey;
use crate::master::parts::Parts;

/// By default a Java client gives up on a batch after seven tries, which leaves no copy of it in the client.
const TRIES_MAX: u64 = 8;
const RECONNECT_TIME: Duration = Duration::from_secs(1);

/// The client keeps acknowledging messages that it no longer holds, and must be made to reconnect.
pub struct Stuck;

/// The client will roll back and try again, maybe for ever.
pub fn claim_failed(unit: &mut Unit, parts: &mut Parts, key: ConsumerKey, span: Span) -> Result<(), Stuck> {
    let Parts { consumers, queues, connections, .. } = parts;
    let failed =
        consumers.change_holdings(queues, key, |unsettled| unsettled.note_failed_claim(span, unit.now()));
    let Some(failed) = failed.filter(|it| it.tries >= TRIES_MAX && connections[key.0].client.resumed) else {
        return Ok(());
    };
    // A reconnect takes only one copy of each message out of the client's batch. These messages stay away for long
    // enough that a second round of tries, and a second reconnect, can take out the other.
    let pause = 2 * unit.now().since(failed.since) + RECONNECT_TIME;
    for held in
        consumers.change_holdings(queues, key, |unsettled| unsettled.take_dropped(span)).unwrap_or_default()
    {
        parts.queues.flag(unit, held.queue, held.position);
        settlement::conclude(unit, parts, held.queue, held.position, &Outcome::Postponed(pause));
    }
    Err(Stuck)
}

/// Whether a reconnected client is rejecting a batch only because no transaction could acknowledge it.
pub fn is_given_up(parts: &Parts, key: ConsumerKey, span: Span, outcome: &Outcome) -> bool {
    matches!((span, outcome), (Span::Range { count: Some(_), .. }, Outcome::Rejected(_)))
        && parts
            .consumers
            .get(key)
            .is_some_and(|consumer| consumer.credit.unsettled.has_failed_to_claim(span))
        && parts.connections[key.0].client.resumed
}
