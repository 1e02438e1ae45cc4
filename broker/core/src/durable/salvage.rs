//! Rebuilds durable state, offline, from a history that may have holes and bodies that may be unreadable.
//!
//! It keeps whatever can still be delivered whole, and names every message that it drops.

use std::io::Read;
use std::ops::Range;

use bytes::Bytes;
use ferrymq_proto::record::{self as pb, record::Kind};
use prost::Message as _;
use rustc_hash::FxHashSet;

use super::checkpoint::Checkpoint;
use super::sessions::retain_record;
use super::state::Durable;
use crate::entry::QueueId;
use crate::message::FormatError;
use crate::stats::Inventory;
use crate::{Destination, Timestamp};

#[derive(Default)]
pub struct Salvage {
    state: Durable,
    /// Once there has been a hole: every queue known to have existed since.
    queues: Option<FxHashSet<u64>>,
}

/// A message whose stored bytes are unreadable.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Loss {
    pub holder: Holder,
    pub bytes: u32,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Holder {
    /// `place` counts from 1, at the front. A durable subscription has its topic, client id and name.
    Queue {
        destination: Destination,
        subscription: Option<(String, String)>,
        place: u64,
        arrived: Timestamp,
    },
    Schedule {
        due: Timestamp,
    },
    Retained {
        topic: Destination,
    },
    PreparedTransaction {
        destination: Destination,
    },
}

impl Salvage {
    pub fn restore(&mut self, checkpoint: &mut dyn Read) -> Result<(), FormatError> {
        self.state = Durable::restore(checkpoint)?;
        Ok(())
    }

    pub fn begin_epoch(&mut self) {
        self.state.begin_epoch();
    }

    /// Records are missing here. Messages for a queue that was created in the hole go to `SALVAGED.<number>`.
    pub fn skip(&mut self) {
        self.state.held.clear();
        self.queues.get_or_insert_default().extend(self.state.queues.keys().map(|id| id.0));
    }

    pub fn apply(&mut self, batch: Bytes) -> Result<(), FormatError> {
        if let Some(known) = &mut self.queues {
            for record in pb::Records::decode(batch.clone())?.records {
                match record.kind {
                    Some(Kind::CreateQueue(create)) => drop(known.insert(create.queue)),
                    Some(Kind::Enqueue(pb::Enqueue { queue, .. })) if known.insert(queue) => {
                        let destination =
                            Some(Destination::queue(format!("SALVAGED.{queue}").as_str()).into());
                        let create = pb::CreateQueue { queue, destination, ..Default::default() };
                        self.state.apply(Kind::CreateQueue(create))?;
                    }
                    _ => {}
                }
            }
        }
        self.state.apply_batch(batch)
    }

    /// Ends the epoch, and drops each message that needs a range of body ids which is not `readable`.
    pub fn finish(
        self,
        readable: impl Fn(Range<u64>) -> bool,
    ) -> Result<(Checkpoint, Inventory, Vec<Loss>), FormatError> {
        let mut state = self.state;
        state.begin_epoch();
        let (mut losses, mut removals) = (Vec::new(), Vec::new());
        let mut highest = state.block;
        for (id, queue) in state.queues() {
            highest = highest.max(crate::Sequence(id.0));
            for (entry, place) in queue.backlog.freeze().entries().zip(1..) {
                highest = highest.max(entry.sequence());
                if !entry.logged_ids().all(&readable) {
                    let subscription = queue
                        .subscription
                        .as_ref()
                        .map(|known| (known.client_id.clone(), known.name.clone()));
                    let (destination, arrived) = (queue.destination.clone(), entry.arrived());
                    let holder = Holder::Queue { destination, subscription, place, arrived };
                    losses.push(Loss { holder, bytes: entry.size });
                    removals.push(Kind::Remove(entry.position.in_queue(QueueId(id.0))));
                }
            }
        }
        for (&key, schedule) in state.schedules.range(..) {
            highest = highest.max(key.1);
            if !readable(schedule.body(key).pieces()) {
                losses.push(Loss { holder: Holder::Schedule { due: key.0 }, bytes: schedule.size });
                removals.push(Kind::Unschedule(schedule.record(key)));
            }
        }
        for (topic, entry) in &state.sessions.retained {
            highest = highest.max(entry.body().id);
            if !readable(entry.body().pieces()) {
                let holder = Holder::Retained { topic: Destination::topic(topic.clone()) };
                losses.push(Loss { holder, bytes: entry.size });
                removals.push(retain_record(topic, None));
            }
        }
        for branch in state.branches.prepared.values_mut() {
            std::sync::Arc::make_mut(branch).sends.retain(|sent| {
                let body = sent.body;
                highest = highest.max(body.id);
                let kept = readable(body.pieces());
                if !kept {
                    let holder = Holder::PreparedTransaction { destination: sent.head().destination };
                    losses.push(Loss { holder, bytes: body.size });
                }
                kept
            });
        }
        // A hole may have held the record that reserved these numbers.
        removals.push(Kind::Reserve(highest.0));
        removals.into_iter().try_for_each(|record| state.apply(record))?;
        Ok((state.checkpoint(Vec::new()), state.inventory(), losses))
    }
}
