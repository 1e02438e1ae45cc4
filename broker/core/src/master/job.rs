//! Work that needs stored messages. The runtime reads them and the job digests them off the core's thread.

use super::class::ClassId;
use super::dead_letter::Farewell;
use super::schedule::Purpose;
use super::topology::Rerouting;
use super::{Master, Waiter};
use crate::Effect;
use crate::durable::ScheduleKey;
use crate::entry::{Entry, Position, QueueId};
use crate::message::{Envelope, Head, Locator, Message};
use crate::selector::Selector;

/// Work that could start any number of jobs pauses at this many.
const JOBS_MAX: usize = 256;

/// A list of messages to read, and what to do with them.
pub struct Job {
    locators: Vec<Locator>,
    work: Work,
}

enum Work {
    Scan {
        queue: QueueId,
        class: ClassId,
        selector: Selector,
        slice: Vec<(Position, u32)>,
        matches: Vec<Position>,
    },
    Farewell {
        farewell: Box<Farewell>,
        head: Option<Box<Head>>,
        copy: Option<Box<Envelope>>,
    },
    Reroute(Box<Rerouting>),
    /// Reads nothing, and comes back after the jobs before it.
    Barrier(Waiter),
    Schedules {
        purpose: Purpose,
        keys: Vec<ScheduleKey>,
        heads: Vec<(ScheduleKey, Head)>,
    },
}

impl std::fmt::Debug for Job {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        write!(f, "Job({} messages)", self.locators.len())
    }
}

impl Job {
    /// Each entry comes with its count of redeliveries.
    pub(super) fn scan(queue: QueueId, class: ClassId, selector: Selector, slice: Vec<(Entry, u32)>) -> Self {
        let (locators, slice) =
            slice.iter().map(|(entry, count)| (entry.locator(), (entry.position, *count))).unzip();
        Self { locators, work: Work::Scan { queue, class, selector, slice, matches: Vec::new() } }
    }

    pub(super) fn farewell(message: Locator, farewell: Farewell) -> Self {
        Self {
            locators: vec![message],
            work: Work::Farewell { farewell: Box::new(farewell), head: None, copy: None },
        }
    }

    pub(super) fn reroute(message: Locator, rerouting: Rerouting) -> Self {
        Self { locators: vec![message], work: Work::Reroute(Box::new(rerouting)) }
    }

    pub(super) fn barrier(waiter: Waiter) -> Self {
        Self { locators: Vec::new(), work: Work::Barrier(waiter) }
    }

    pub(super) fn schedules(purpose: Purpose, schedules: Vec<(ScheduleKey, Locator)>) -> Self {
        let (keys, locators) = schedules.into_iter().unzip();
        Self { locators, work: Work::Schedules { purpose, keys, heads: Vec::new() } }
    }

    /// The messages to read. Together they are a few megabytes at most, or else there is only one.
    pub fn locators(&self) -> &[Locator] {
        &self.locators
    }

    /// Takes the message of the locator at `index`. Call it in order, and not for a message that has gone.
    pub fn feed(&mut self, index: usize, mut message: Message) {
        match &mut self.work {
            Work::Scan { selector, slice, matches, .. } => {
                let (position, redeliveries) = slice[index];
                matches.extend(selector.matches(&message.head, redeliveries).then_some(position));
            }
            Work::Farewell { farewell, head, copy } => {
                *head = Some(Box::new(message.head.clone().detach()));
                if let Some((_, amendment)) = &farewell.copy_to {
                    amendment.clone().apply(&mut message.head);
                    message.head.persistent = true;
                    *copy = Some(Box::new(Envelope::seal(message)));
                }
            }
            Work::Reroute(rerouting) => rerouting.feed(message),
            Work::Barrier(_) => {}
            Work::Schedules { keys, heads, .. } => heads.push((keys[index], message.head.detach())),
        }
    }
}

impl Master {
    pub(super) fn has_room_for_jobs(&self) -> bool {
        self.jobs_running < JOBS_MAX
    }

    pub(super) fn start_job(&mut self, job: Job) {
        self.jobs_running += 1;
        self.effects.push(Effect::Run(Box::new(job)));
    }

    pub fn finish_job(&mut self, job: Job) {
        self.jobs_running -= 1;
        match job.work {
            Work::Scan { queue: id, class, matches, .. } => {
                self.with_queue(id, |queue| {
                    if let Some(class) =
                        queue.classes.iter_mut().chain(&mut queue.browsers).find(|c| c.id == class)
                    {
                        class.scanned(matches);
                    }
                });
                self.wake(id);
            }
            Work::Farewell { farewell, head, copy } => {
                if let Some(((target, _), copy)) = farewell.copy_to.zip(copy) {
                    self.bury_copy(&target, &copy);
                }
                if let Some(head) = head {
                    self.advise_message(farewell.advisories, &head);
                }
                if let Some((queue, entry)) = farewell.keeps {
                    self.discard_transient(queue, entry.position);
                }
            }
            Work::Reroute(rerouting) => self.finish_rerouting(*rerouting),
            Work::Barrier(waiter) => self.urgently(waiter),
            Work::Schedules { purpose, keys, heads } => self.schedules_read(purpose, &keys, heads),
        }
        self.journal.seal();
    }
}
