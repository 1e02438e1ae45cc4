//! What durable state holds, in the one shape that the API, a backup's manifest and the offline tools all give.

use std::cmp::Reverse;

use ferrymq_core::stats::{Inventory, StoredStats};
use serde_json::{Value, json};

/// Queues and durable subscriptions come largest first.
pub fn describe(inventory: &Inventory) -> Value {
    let mut stored = Vec::from_iter(&inventory.queues);
    stored.sort_by_key(|stats| (Reverse(stats.bytes), &stats.destination, &stats.subscription));
    let (mut queues, mut subscriptions) = (Vec::new(), Vec::new());
    for StoredStats { destination, subscription, messages, bytes, dead_letters } in stored {
        match subscription {
            None => queues.push(json!({
                "name": *destination.name, "messages": messages, "bytes": bytes, "dead_letters": dead_letters,
            })),
            Some((client_id, name)) => subscriptions.push(json!({
                "topic": *destination.name, "client_id": client_id, "name": name, "messages": messages, "bytes": bytes,
            })),
        }
    }
    let queued_bytes: u64 = inventory.queues.iter().map(|stats| stats.bytes).sum();
    json!({
        "live_bytes": queued_bytes + inventory.schedule_bytes + inventory.prepared_bytes,
        "queues": queues,
        "subscriptions": subscriptions,
        "schedules": { "count": inventory.schedules, "bytes": inventory.schedule_bytes },
        "prepared_transactions": { "count": inventory.prepared_transactions, "bytes": inventory.prepared_bytes },
    })
}
