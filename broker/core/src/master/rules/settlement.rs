//! How a delivered message leaves its queue, or comes back to it.

use std::collections::BTreeSet;
use std::time::Duration;

use super::dead_letters::dead_letter;
use super::removal;
use crate::command::{ConnectionId, Outcome, Seen, Span};
use crate::entry::{Position, QueueId};
use crate::job::Cause;
use crate::master::epoch::{Answer, Epoch, SLICE, Timer, Unit};
use crate::master::key::ConsumerKey;
use crate::master::parts::Parts;
use crate::master::parts::consumers::{Held, Unsettled, Verdict};
use crate::master::parts::settlements::Settlement;
use crate::settings::Policy;

/// Outside a transaction.
pub fn settle(unit: &mut Unit, parts: &mut Parts, key: ConsumerKey, span: Span, outcome: Outcome) {
    let Parts { consumers, queues, .. } = parts;
    let is_browser = consumers.get(key).is_some_and(|consumer| consumer.is_browser());
    let settled = consumers.change_holdings(queues, key, |unsettled| {
        match outcome {
            _ if is_browser => unsettled.drop_through(span),
            Outcome::Seen => unsettled.mark_seen(span),
            // If the span does not match, the client has let go of whatever it meant, so that comes again.
            _ => {
                let taken = unsettled.take(span).map(|taken| (taken, outcome));
                return taken.or_else(|| Some((unsettled.take_dropped(span), Outcome::Returned)));
            }
        }
        None
    });
    let Some((taken, outcome)) = settled.flatten() else { return };
    conclude_all(unit, parts, key.0, taken, outcome);
}

/// What is more than a slice is left to [`go_on`].
fn conclude_all(unit: &mut Unit, parts: &mut Parts, by: ConnectionId, taken: Vec<Held>, outcome: Outcome) {
    let mut rest = taken.into_iter();
    for held in rest.by_ref().take(SLICE) {
        conclude(unit, parts, held.queue, held.position, &outcome);
    }
    if rest.len() > 0 {
        let mut queues = BTreeSet::new();
        if !matches!(outcome, Outcome::Consumed(_)) {
            queues.extend(
                rest.as_slice().chunk_by(|one, next| one.queue == next.queue).map(|run| run[0].queue),
            );
        }
        for &id in &queues {
            parts.queues.begin_taking_back(id);
        }
        parts.settlements.push(Settlement { by, outcome, rest, queues });
    }
}

pub fn can_go_on(epoch: &Epoch, parts: &Parts) -> bool {
    !parts.settlements.is_empty() && !epoch.is_busy()
}

/// Deals with a slice of one large settlement. Each message is a unit of its own.
pub fn go_on(epoch: &mut Epoch, parts: &mut Parts) {
    let Some(mut settlement) = parts.settlements.pop() else { return };
    parts.postponed.begin_command();
    for held in settlement.rest.by_ref().take(SLICE) {
        conclude(&mut epoch.unit(), parts, held.queue, held.position, &settlement.outcome);
    }
    if settlement.rest.len() > 0 {
        return parts.settlements.push(settlement);
    }
    let unit = &mut epoch.unit();
    for id in settlement.queues {
        parts.queues.taken_back(id);
        clear_marks_if_deserted(unit, parts, id);
    }
    for request in parts.settlements.take_replies(settlement.by) {
        if !parts.postponed.withhold_reply(unit, settlement.by, request) {
            unit.answer(settlement.by, request, Ok(Answer::Settled));
        }
    }
}

/// Without consumers, and with nothing out, a queue's entries say for themselves whether they were delivered.
pub fn clear_marks_if_deserted(unit: &mut Unit, parts: &mut Parts, id: QueueId) {
    if parts.consumers.audience(id).is_none_or(|audience| audience.selections.is_empty()) {
        parts.queues.clear_marks(unit, id);
    }
}

/// Does to one message, which its holder has let go of, what the outcome says.
pub fn conclude(unit: &mut Unit, parts: &mut Parts, id: QueueId, position: Position, outcome: &Outcome) {
    let Some(entry) = parts.queues.entry(unit, id, position) else { return };
    match outcome {
        Outcome::Consumed(_) => removal::consume(unit, parts, id, entry),
        Outcome::Released => {
            let (policy, failures) = (&parts.queues[id].policy, entry.failures.saturating_add(1));
            if u32::from(failures) >= policy.max_deliveries && !entry.is_dead_letter() {
                return dead_letter(unit, parts, id, entry, Cause::Undeliverable);
            }
            let delay = redelivery_delay(policy, failures);
            parts.queues.count_failure(unit, id, entry);
            redeliver_after(unit, parts, delay, id, position);
        }
        Outcome::Seen | Outcome::Returned => {
            parts.queues.flag(unit, id, position);
            redeliver_after(unit, parts, Duration::ZERO, id, position);
        }
        Outcome::Untouched => redeliver_after(unit, parts, Duration::ZERO, id, position),
        Outcome::Postponed(delay) => redeliver_after(unit, parts, *delay, id, position),
        Outcome::Expired => dead_letter(unit, parts, id, entry, Cause::Expired),
        Outcome::Rejected(rejection) => {
            dead_letter(unit, parts, id, entry, Cause::Rejected(rejection.clone()))
        }
        Outcome::Discarded => dead_letter(unit, parts, id, entry, Cause::Discarded),
    }
}

/// Returns what a departing consumer held.
pub fn take_back(unit: &mut Unit, parts: &mut Parts, by: ConnectionId, unsettled: Unsettled, seen: Seen) {
    for (verdict, held) in unsettled.into_returns(seen) {
        let outcome = match verdict {
            Verdict::Blamed => Outcome::Released,
            Verdict::Flagged => Outcome::Returned,
            Verdict::Untouched => Outcome::Untouched,
        };
        conclude_all(unit, parts, by, held, outcome);
    }
}

fn redeliver_after(unit: &mut Unit, parts: &mut Parts, delay: Duration, id: QueueId, position: Position) {
    if delay.is_zero() {
        parts.consumers.make_ready(unit, &mut parts.queues, id, position);
    } else {
        unit.set_timer(unit.now() + delay, Timer::Redeliver(id, position));
    }
}

fn redelivery_delay(policy: &Policy, failures: u16) -> Duration {
    if policy.redelivery_delay.is_zero() {
        return Duration::ZERO;
    }
    let seconds =
        policy.redelivery_delay.as_secs_f64() * policy.redelivery_backoff.powi(i32::from(failures) - 1);
    Duration::try_from_secs_f64(seconds).unwrap_or(Duration::MAX).min(policy.max_redelivery_delay)
}
