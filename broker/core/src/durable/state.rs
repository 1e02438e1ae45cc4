//! The durable state as a whole, and what each record does to it.

use bytes::Bytes;
use ferrymq_proto::record::{self as pb, record::Kind};
use prost::Message as _;
use rustc_hash::FxHashMap;

use super::branches::Branches;
use super::network::{LinkKey, Network};
use super::schedules::{Schedule, Schedules};
use super::sessions::Sessions;
use super::topology::Topology;
use super::trail::Trail;
use crate::audit::Audit;
use crate::backlog::Backlog;
use crate::entry::{Body, Entry, Marks, Position, QueueId};
use crate::message::FormatError;
use crate::stats::{Inventory, StoredStats};
use crate::{Destination, FormatLevel, Sequence, Timestamp};

#[derive(Debug, Default)]
pub(crate) struct Durable {
    pub(super) level: FormatLevel,
    pub(super) queues: FxHashMap<QueueId, StoredQueue>,
    pub(super) audit: Audit,
    /// Bodies of open transactions and of messages that are still being logged.
    pub(super) staged: FxHashMap<Sequence, Body>,
    pub(super) schedules: Schedules,
    pub(super) branches: Branches,
    pub(super) network: Network,
    pub(super) topology: Topology,
    pub(super) sessions: Sessions,
    pub(super) trail: Trail,
    /// The start of the latest block of sequence numbers in use.
    pub(super) block: Sequence,
    /// Batches that take effect with one still to come. They can be decoded, and take less memory as they are.
    pub(super) held: Vec<Bytes>,
}

#[derive(Debug)]
pub(crate) struct StoredQueue {
    /// For a durable subscription, its topic.
    pub destination: Destination,
    pub subscription: Option<pb::DurableSubscription>,
    pub backlog: Backlog,
    /// How far this epoch's master may deliver.
    pub marks: Marks,
    /// How far earlier masters may have delivered.
    pub suspects: Marks,
    pub paused: bool,
}

impl StoredQueue {
    /// After a restore, anything may have been delivered since the backup.
    fn suspect_all(&mut self) {
        self.backlog.last_of_each_rank().positions().for_each(|last| self.suspects.raise(last));
    }
}

/// For batches that have been decoded once already.
pub(super) fn records_in(held: Vec<Bytes>) -> impl Iterator<Item = pb::Record> {
    held.into_iter().flat_map(|batch| pb::Records::decode(batch).expect("it has been decoded before").records)
}

impl Durable {
    pub fn level(&self) -> FormatLevel {
        self.level
    }

    /// Whether no master has written anything yet. The first thing that one writes is the broker's id.
    pub fn is_new(&self) -> bool {
        self.network.broker_id.is_empty() && self.queues.is_empty()
    }

    pub fn queue(&self, id: QueueId) -> Option<&StoredQueue> {
        self.queues.get(&id)
    }

    /// In the order they were created.
    pub fn queues(&self) -> Vec<(QueueId, &StoredQueue)> {
        let mut queues: Vec<_> = self.queues.iter().map(|(&id, queue)| (id, queue)).collect();
        queues.sort_unstable_by_key(|&(id, _)| id);
        queues
    }

    pub fn audit(&self) -> &Audit {
        &self.audit
    }

    pub fn schedules(&self) -> &Schedules {
        &self.schedules
    }

    pub fn branches(&self) -> &Branches {
        &self.branches
    }

    pub fn network(&self) -> &Network {
        &self.network
    }

    pub fn topology(&self) -> &Topology {
        &self.topology
    }

    pub fn sessions(&self) -> &Sessions {
        &self.sessions
    }

    pub fn trail(&self) -> &Trail {
        &self.trail
    }

    pub fn block(&self) -> Sequence {
        self.block
    }

    pub fn inventory(&self) -> Inventory {
        let queues =
            self.queues().into_iter().map(|(_, StoredQueue { destination, subscription, backlog, .. })| {
                StoredStats {
                    destination: destination.clone(),
                    subscription: subscription
                        .as_ref()
                        .map(|durable| (durable.client_id.clone(), durable.name.clone())),
                    messages: backlog.len(),
                    bytes: backlog.bytes(),
                    dead_letters: backlog.dead_letters(),
                }
            });
        let prepared = &self.branches.prepared;
        Inventory {
            level: self.level,
            queues: queues.collect(),
            schedules: self.schedules.len() as u64,
            schedule_bytes: self.schedules.bytes(),
            prepared_transactions: prepared.len() as u64,
            prepared_bytes: prepared
                .values()
                .flat_map(|branch| &branch.sends)
                .map(|send| u64::from(send.body.size))
                .sum(),
        }
    }

    /// Discards what the last master left unfinished, and suspects whatever it may have delivered.
    pub fn begin_epoch(&mut self) {
        self.block = self.block.next_block();
        self.staged.clear();
        self.held = Vec::new();
        self.trail.interrupt();
        for queue in self.queues.values_mut() {
            std::mem::take(&mut queue.marks).positions().for_each(|mark| queue.suspects.raise(mark));
        }
    }

    pub fn apply_batch(&mut self, batch: Bytes) -> Result<(), FormatError> {
        let pb::Records { records, continues } = pb::Records::decode(batch.clone())?;
        if continues {
            self.held.push(batch);
            return Ok(());
        }
        for record in records_in(std::mem::take(&mut self.held)).chain(records) {
            self.apply(record.kind.ok_or(FormatError::Unknown("record"))?)?;
        }
        Ok(())
    }

    pub(super) fn apply(&mut self, record: Kind) -> Result<(), FormatError> {
        match record {
            Kind::Level(level) => self.level = self.level.max(FormatLevel::new(level)?),
            Kind::Enqueue(enqueue) => self.change(enqueue.queue, |queue| {
                queue.backlog.insert(Entry::from(&enqueue));
                if enqueue.marked {
                    queue.marks.raise(Position(enqueue.position));
                }
            }),
            Kind::Backlog(pb::Backlog { queue, entries }) => {
                let (entries, []) = entries.as_chunks() else { return Err(FormatError::Unknown("entry")) };
                self.change(queue, |queue| {
                    entries.iter().for_each(|entry| queue.backlog.insert(Entry::unpack(entry)))
                });
            }
            Kind::Remove(place) => self.change(place.queue, |queue| {
                queue.backlog.remove(Position(place.position));
            }),
            Kind::Mark(place) => {
                self.change(place.queue, |queue| queue.marks.raise(Position(place.position)))
            }
            Kind::Suspect(place) => {
                self.change(place.queue, |queue| queue.suspects.raise(Position(place.position)))
            }
            Kind::ClearMarks(id) => self.change(id, |queue| queue.marks = Marks::default()),
            Kind::Fail(pb::Fail { place, failures }) => {
                let place = place.ok_or(FormatError::Unknown("place"))?;
                self.change(place.queue, |queue| {
                    queue.backlog.set_failures(Position(place.position), failures as u16)
                });
            }
            Kind::CreateQueue(create) => {
                let queue = StoredQueue {
                    destination: create.destination.ok_or(FormatError::Unknown("destination"))?.try_into()?,
                    subscription: create.subscription,
                    backlog: Backlog::default(),
                    marks: Marks::default(),
                    suspects: Marks::default(),
                    paused: false,
                };
                self.queues.insert(QueueId(create.queue), queue);
            }
            Kind::DeleteQueue(id) => {
                self.queues.remove(&QueueId(id));
                self.topology.declarations.remove(&id);
                self.sessions.by_queue.remove(&id);
            }
            Kind::Declare(declaration) => self.topology.declare(declaration)?,
            Kind::CreateExchange(exchange) => self.topology.add_exchange(exchange)?,
            Kind::DeleteExchange(name) => drop(self.topology.exchanges.remove(name.as_str())),
            Kind::Bind(binding) => drop(self.topology.bindings.insert(binding.binding, binding.into())),
            Kind::Unbind(id) => drop(self.topology.bindings.remove(&id)),
            Kind::Audit(audit) => self.audit.add(&audit),
            Kind::ForgetProducers(count) => self.audit.forget(count),
            Kind::Stage(body) => {
                self.staged.insert(Sequence(body.id), Body::logged(body.id, body.size));
            }
            Kind::Unstage(id) => drop(self.staged.remove(&Sequence(id))),
            Kind::Schedule(pb::Schedule { due, body, size, repeats_left, job, owner, sender }) => {
                self.schedules.insert(
                    (Timestamp(due), Sequence(body)),
                    Schedule { size, repeats_left, job, owner, sender },
                );
            }
            Kind::Unschedule(pb::Schedule { due, body, .. }) => {
                self.schedules.remove((Timestamp(due), Sequence(body)))
            }
            Kind::CancelSchedules(pb::CancelSchedules { from, to, job }) => {
                self.schedules.cancel(Timestamp(from)..=Timestamp(to), job)
            }
            Kind::BeginBranch(begin) => self.branches.begin(begin)?,
            Kind::Prepare(prepare) => self.branches.prepare(prepare)?,
            Kind::PreparedSend(send) => self.branches.add_send(send)?,
            Kind::PreparedSettlement(settlement) => self.branches.add_settlement(settlement)?,
            Kind::Resolve(resolve) => self.branches.resolve(resolve)?,
            Kind::Redefine(create) => {
                self.change(create.queue, |queue| queue.subscription = create.subscription)
            }
            Kind::EndSubscription(ended) => self.network.ended.add(&ended),
            Kind::Link(link) => drop(self.network.links.insert(LinkKey(link.link), link)),
            Kind::Tie(tie) => self.network.tie(tie)?,
            Kind::Untie(tie) => self.network.untie(&tie),
            Kind::Received(received) => self.network.received.add(&received),
            Kind::Pause(pause) => self.network.pauses.apply(pause),
            Kind::Incarnation(id) => {
                if self.network.incarnate(id) {
                    self.queues.values_mut().for_each(StoredQueue::suspect_all);
                }
            }
            Kind::PauseQueue(pause) => self.change(pause.queue, |queue| queue.paused = pause.paused),
            Kind::Action(action) => self.trail.add(*action),
            Kind::Progress(progress) => self.trail.advance(progress),
            Kind::Session(terms) if self.queues.contains_key(&QueueId(terms.queue)) => {
                self.sessions.set_terms(terms)
            }
            Kind::Session(_) => {}
            Kind::SessionFilter(filter) => self.sessions.set_filter(filter)?,
            Kind::SessionNumber(number) => self.sessions.set_number(number),
            Kind::Retain(retain) => self.sessions.retain(retain),
            Kind::Will(will) => drop(self.sessions.wills.insert(will.client_id.as_str().into(), will.into())),
            Kind::DropWill(client_id) => drop(self.sessions.wills.remove(client_id.as_str())),
            Kind::Reserve(block) => self.block = self.block.max(Sequence(block)),
        }
        Ok(())
    }

    fn change(&mut self, queue: u64, change: impl FnOnce(&mut StoredQueue)) {
        if let Some(queue) = self.queues.get_mut(&QueueId(queue)) {
            change(queue);
        }
    }
}
