//! What an acknowledgement means to the core.
//!
//! A delivery's sequence comes back in the ids of an acknowledgement, so nothing is remembered about deliveries.

use ferrymq_core::Sequence;
use ferrymq_core::command::{Outcome, Rejection, Seen, Span, TransactionId};

use crate::codec::{AckKind, MessageAck, MessageId, RemoveInfo};

/// How the Java client begins the cause for a repeat that it withheld: in a consumer, and in a resource adapter.
const REPEAT_CAUSES: [&str; 2] = ["Suppressing duplicate delivery", "Duplicate delivery to"];

/// `None` for an acknowledgement that changes nothing.
pub(super) fn settlement(ack: &MessageAck, transaction: Option<TransactionId>) -> Option<(Span, Outcome)> {
    // No delivery has the sequence 0, so an id without one matches nothing.
    let sequence = |id: &MessageId| Sequence(id.broker_sequence.try_into().unwrap_or(0));
    let last = ack.last.as_ref().map_or(Sequence(0), sequence);
    let range = match &ack.first {
        // In a resource adapter the first id is read after the application has run, and may have been replaced.
        Some(_) if ack.count == 1 => Span::One(last),
        None if ack.count == 1 && ack.kind != AckKind::Standard => Span::One(last),
        first => {
            let count = Some(ack.count.try_into().unwrap_or(0));
            Span::Range { first: first.as_ref().map(sequence), last, count }
        }
    };
    match ack.kind {
        AckKind::Delivered => Some((Span::One(last), Outcome::Seen)),
        AckKind::Standard => Some((range, Outcome::Consumed(transaction))),
        AckKind::Individual => Some((Span::One(last), Outcome::Consumed(transaction))),
        AckKind::Expired => Some((range, Outcome::Expired)),
        AckKind::Poison => Some((range, Outcome::Rejected(rejection(ack)))),
        AckKind::Redelivered | AckKind::Unmatched => None,
    }
}

fn rejection(ack: &MessageAck) -> Rejection {
    let Some(exception) = &ack.poison_cause else {
        return Rejection { cause: "the client rejected the message".to_owned(), ..Rejection::default() };
    };
    let text = exception.message.as_deref().unwrap_or_default();
    Rejection {
        cause: format!("{}: {text}", exception.class.as_deref().unwrap_or("java.lang.Throwable")),
        deliveries: text.strip_prefix("Delivery[").and_then(|rest| rest.split_once(']')?.0.parse().ok()),
        repeat: REPEAT_CAUSES.iter().any(|cause| text.starts_with(cause)),
    }
}

pub(super) fn seen(removal: &RemoveInfo) -> Seen {
    match u64::try_from(removal.last_delivered) {
        Ok(sequence) => Seen::Through(Sequence(sequence)),
        Err(_) if removal.last_delivered == RemoveInfo::NONE_DELIVERED => Seen::None,
        Err(_) => Seen::Unknown,
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::codec::Exception;

    #[test]
    fn a_poison_cause_gives_the_count_and_marks_repeats() {
        for (text, deliveries, repeat) in [
            ("Delivery[7] exceeds redelivery policy limit:RedeliveryPolicy {}", Some(7), false),
            ("Delivery[many] exceeds", None, false),
            ("Suppressing duplicate delivery on connection, consumer ID:a:1:1", None, true),
            ("Duplicate delivery to ActiveMQSession {}", None, true),
            ("Delivery[1] exceeds, cause:Suppressing duplicate delivery", Some(1), false),
        ] {
            let poison_cause = Some(Exception { class: Some("Cause".into()), message: Some(text.into()) });
            let expected = Rejection { cause: format!("Cause: {text}"), deliveries, repeat };
            assert_eq!(rejection(&MessageAck { poison_cause, ..MessageAck::default() }), expected);
        }
    }
}
