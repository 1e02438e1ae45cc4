//! Finds the queue that an operator names.

use crate::admin::{Objection, QueueName};
use crate::entry::QueueId;
use crate::master::epoch::Unit;
use crate::master::parts::Parts;
use crate::master::parts::queues::Queues;
use crate::master::rules::destinations;
use crate::{Destination, DestinationKind};

/// The name of a queue may also be that of a temporary one.
pub fn find_queue(queues: &Queues, name: &QueueName) -> Result<QueueId, Objection> {
    match name {
        QueueName::Queue(queue) => {
            let temporary = Destination::new(DestinationKind::TemporaryQueue, queue.name.clone());
            let found = queues.named(queue).or_else(|| queues.named(&temporary));
            found.ok_or_else(|| Objection::Missing(format!("there is no queue {:?}", queue.name)))
        }
        QueueName::Subscription { client_id, name } => {
            let missing =
                || Objection::Missing(format!("client {client_id:?} has no durable subscription {name:?}"));
            queues.durable_subscription(&(client_id.clone(), name.clone())).ok_or_else(missing)
        }
    }
}

/// A queue is created if need be.
pub fn queue_to_fill(unit: &mut Unit, parts: &mut Parts, name: &QueueName) -> Result<QueueId, Objection> {
    match (name, find_queue(&parts.queues, name)) {
        (QueueName::Queue(queue), Err(_)) if queue.kind == DestinationKind::Queue => {
            Ok(destinations::checked_queue(unit, parts, queue)?)
        }
        (_, found) => found,
    }
}
