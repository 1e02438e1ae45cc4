//! What durable state holds, in the one shape that the API, a backup's manifest and the offline tools all give.

use std::cmp::Reverse;

use ferrymq_core::stats::{Inventory, StoredStats};
use serde::Serialize;
use serde_json::{Value, json};
use utoipa::ToSchema;

#[derive(Serialize, ToSchema)]
pub struct Stored {
    format_level: u32,
    live_bytes: u64,
    /// Largest first, like the durable subscriptions.
    queues: Vec<StoredQueue>,
    subscriptions: Vec<StoredSubscription>,
    schedules: StoredAmount,
    prepared_transactions: StoredAmount,
}

#[derive(Serialize, ToSchema)]
struct StoredQueue {
    name: String,
    messages: u64,
    bytes: u64,
    dead_letters: u64,
}

#[derive(Serialize, ToSchema)]
struct StoredSubscription {
    topic: String,
    client_id: String,
    name: String,
    messages: u64,
    bytes: u64,
}

#[derive(Serialize, ToSchema)]
struct StoredAmount {
    count: u64,
    bytes: u64,
}

impl Stored {
    pub fn new(inventory: &Inventory) -> Self {
        let mut stored = Vec::from_iter(&inventory.queues);
        stored.sort_by_key(|stats| (Reverse(stats.bytes), &stats.destination, &stats.subscription));
        let (mut queues, mut subscriptions) = (Vec::new(), Vec::new());
        for &StoredStats { ref destination, ref subscription, messages, bytes, dead_letters } in stored {
            let destination = destination.name.to_string();
            match subscription.clone() {
                None => queues.push(StoredQueue { name: destination, messages, bytes, dead_letters }),
                Some((client_id, name)) => subscriptions.push(StoredSubscription {
                    topic: destination,
                    client_id,
                    name,
                    messages,
                    bytes,
                }),
            }
        }
        let queued_bytes: u64 = inventory.queues.iter().map(|stats| stats.bytes).sum();
        Self {
            format_level: inventory.level.number(),
            live_bytes: queued_bytes + inventory.schedule_bytes + inventory.prepared_bytes,
            queues,
            subscriptions,
            schedules: StoredAmount { count: inventory.schedules, bytes: inventory.schedule_bytes },
            prepared_transactions: StoredAmount {
                count: inventory.prepared_transactions,
                bytes: inventory.prepared_bytes,
            },
        }
    }
}

pub fn describe(inventory: &Inventory) -> Value {
    json!(Stored::new(inventory))
}
