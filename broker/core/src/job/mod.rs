//! Work that needs stored messages. The runtime reads them and the job digests them off the core's thread.

mod cause;
mod rerouting;

pub(crate) use cause::Cause;
pub(crate) use rerouting::{Rerouting, Rewritten, is_cycle};

use crate::command::{ConnectionId, Reply, Request};
use crate::durable::ScheduleKey;
use crate::entry::{Entry, Position, QueueId};
use crate::message::{Amendment, Envelope, Head, Locator, Message};
use crate::selector::Selector;
use crate::{Destination, Refusal, Sequence};

/// A list of messages to read, and what to do with them.
pub struct Job {
    locators: Vec<Locator>,
    work: Work,
}

pub(crate) enum Work {
    Scan(Scan),
    Farewell(Box<Farewell>),
    Reroute(Box<Rerouting>),
    /// Reads nothing. It only keeps a reply behind the jobs before it.
    Reply(ConnectionId, Request, Result<Reply, Refusal>),
    Schedules {
        keys: Vec<ScheduleKey>,
        heads: Vec<(ScheduleKey, Head)>,
    },
}

/// Tries a selector on a slice of a queue.
pub(crate) struct Scan {
    pub queue: QueueId,
    /// Names the consumers that wait for the result.
    pub selection: Sequence,
    pub matches: Vec<Position>,
    selector: Selector,
    /// Each with its count of redeliveries.
    slice: Vec<(Position, u32)>,
}

/// What is left to do for a message that has expired or died, once it has been read.
pub(crate) struct Farewell {
    /// An entry that is live state stays in its backlog until then, to keep its body.
    pub kept: Option<(QueueId, Position)>,
    /// The topics that hear of it.
    pub advisories: Vec<Destination>,
    /// The dead-letter queue that gets a copy, and how that copy differs.
    pub copy_to: Option<(Destination, Amendment)>,
    /// These two are set by reading.
    pub head: Option<Head>,
    pub copy: Option<Envelope>,
}

impl std::fmt::Debug for Job {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        write!(f, "Job({} messages)", self.locators.len())
    }
}

impl Job {
    /// Each entry comes with its count of redeliveries.
    pub(crate) fn scan(
        queue: QueueId,
        selection: Sequence,
        selector: Selector,
        slice: &[(Entry, u32)],
    ) -> Self {
        let (locators, slice) =
            slice.iter().map(|(entry, count)| (entry.locator(), (entry.position, *count))).unzip();
        Self { locators, work: Work::Scan(Scan { queue, selection, matches: Vec::new(), selector, slice }) }
    }

    pub(crate) fn farewell(message: Locator, farewell: Farewell) -> Self {
        Self { locators: vec![message], work: Work::Farewell(Box::new(farewell)) }
    }

    pub(crate) fn reroute(message: Locator, rerouting: Rerouting) -> Self {
        Self { locators: vec![message], work: Work::Reroute(Box::new(rerouting)) }
    }

    pub(crate) fn reply(to: ConnectionId, request: Request, result: Result<Reply, Refusal>) -> Self {
        Self { locators: Vec::new(), work: Work::Reply(to, request, result) }
    }

    pub(crate) fn schedules(schedules: Vec<(ScheduleKey, Locator)>) -> Self {
        let (keys, locators) = schedules.into_iter().unzip();
        Self { locators, work: Work::Schedules { keys, heads: Vec::new() } }
    }

    pub(crate) fn is_rerouting(&self) -> bool {
        matches!(self.work, Work::Reroute(_))
    }

    pub(crate) fn into_work(self) -> Work {
        self.work
    }

    /// The messages to read. Together they are a few megabytes at most, or else there is only one.
    pub fn locators(&self) -> &[Locator] {
        &self.locators
    }

    /// Takes the message of the locator at `index`. Call it in order, and not for a message that has gone.
    pub fn feed(&mut self, index: usize, mut message: Message) {
        match &mut self.work {
            Work::Scan(Scan { selector, slice, matches, .. }) => {
                let (position, redeliveries) = slice[index];
                matches.extend(selector.matches(&message.head, redeliveries).then_some(position));
            }
            Work::Farewell(farewell) => {
                farewell.head = Some(message.head.clone().detach());
                if let Some((_, amendment)) = &farewell.copy_to {
                    amendment.clone().apply(&mut message.head);
                    message.head.persistent = true;
                    farewell.copy = Some(Envelope::seal(message));
                }
            }
            Work::Reroute(rerouting) => rerouting.feed(message),
            Work::Reply(..) => {}
            Work::Schedules { keys, heads } => heads.push((keys[index], message.head.detach())),
        }
    }
}
