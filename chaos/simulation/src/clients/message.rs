//! Messages whose content follows from their id.

use bytes::Bytes;
use ferrymq_core::Destination;
use ferrymq_core::command::{Command, LaneId, TransactionId};
use ferrymq_core::message::{BodyKind, Envelope, Head, Message, MessageId, Value};

use crate::history::{Item, Place};
use crate::plan::Plan;

const CAUSE_PREFIX: &str = "rejected as ";

fn body(plan: &Plan, id: &MessageId) -> Bytes {
    let mut rng = fastrand::Rng::with_seed(id.producer.parse::<u64>().unwrap_or(0) << 32 | id.sequence);
    let length = if plan.large_messages && rng.u8(..20) == 0 {
        rng.usize(200_000..600_000)
    } else {
        rng.usize(..2000)
    };
    let stamp = format!("{id} ");
    stamp.repeat(length / stamp.len()).into()
}

pub fn send(
    plan: &Plan,
    item: Item,
    destination: Destination,
    transaction: Option<TransactionId>,
) -> Command {
    let id = MessageId { producer: item.producer.to_string(), sequence: item.number, text: None };
    let body = body(plan, &id);
    let head = Head { id, destination, persistent: true, body_kind: BodyKind::Bytes, ..Head::default() };
    Command::Send { lane: LaneId(0), transaction, message: Box::new(Envelope::seal(Message { head, body })) }
}

/// A dead letter is named by its cause, so that it shows which of several rejections made it.
pub fn cause(dead_letter: Item) -> String {
    format!("{CAUSE_PREFIX}{}:{}:", dead_letter.producer, dead_letter.number)
}

/// Which copy this is, and whether it is as it was sent.
pub fn identify(plan: &Plan, place: Place, Message { head, body: content }: &Message) -> (Item, bool) {
    let name = match head.properties.get("dlqDeliveryFailureCause") {
        Some(Value::Text(cause)) => cause.split_once(CAUSE_PREFIX).unwrap_or_default().1.to_owned(),
        _ => head.id.to_string(),
    };
    let mut numbers = name.split(':').map(|number| number.parse().unwrap_or(0));
    let item = Item { place, producer: numbers.next().unwrap_or(0), number: numbers.next().unwrap_or(0) };
    (item, *content == body(plan, &head.id))
}
