//! Runs the core on the scenarios' rig, and writes down all that goes in and comes out.

use std::time::Duration;

use ferrymq_core::command::{ConnectionId, Event, RequestId};
use ferrymq_core::{Request, Timestamp};

use crate::census::Census;
use crate::program::{Pace, Policy};
use crate::rig::Rig;
use crate::trace::{Delivered, Input, Item, Name};
use crate::wire::{self, TICK_MILLIS};

/// The core comes to rest over these pauses, in milliseconds. They outlast its waits for a batch to fill, for a dead
/// letter that was rejected again, and for its next look at what has expired or at schedules that wait for room.
const PAUSES: [u64; 7] = [3, 3, 6000, 250, 25, 25, 3];

pub struct Stage {
    rig: Rig,
    start: Timestamp,
    trace: Vec<Item>,
    /// Nobody hears what these are told.
    lost: Vec<ConnectionId>,
}

impl Stage {
    pub fn new(policy: Policy) -> Self {
        let rig = Rig::with(|settings| wire::configure(settings, policy));
        Self { start: rig.now, rig, trace: Vec::new(), lost: Vec::new() }
    }

    pub fn into_trace(self) -> Vec<Item> {
        self.trace
    }

    pub fn next_id(&mut self) -> u64 {
        self.rig.next_id()
    }

    pub fn now(&self) -> u64 {
        self.tick_of(self.rig.now)
    }

    fn tick_of(&self, time: Timestamp) -> u64 {
        (time.0 - self.start.0) / TICK_MILLIS
    }

    pub fn ask(&mut self, from: ConnectionId, input: Input) -> RequestId {
        let request = self.rig.post(from, wire::command(input.clone(), self.start));
        self.trace.push(Item::Asked(from, Some(request), input));
        request
    }

    /// Asks for no reply, so that its records may linger.
    pub fn tell(&mut self, from: ConnectionId, input: Input) {
        self.trace.push(Item::Asked(from, None, input.clone()));
        self.rig.core().handle(from, Request::default(), wire::command(input, self.start));
    }

    /// The client stops listening. The broker is not told.
    pub fn abandon(&mut self, connection: ConnectionId) {
        self.trace.push(Item::Abandoned(connection));
        self.lost.push(connection);
    }

    pub fn lose(&mut self, connection: ConnectionId, by_broker: bool) {
        self.trace.push(Item::Lost { connection, by_broker });
        self.abandon(connection);
        if by_broker { self.rig.core().interrupt(connection) } else { self.rig.core().disconnect(connection) }
    }

    pub fn tick(&mut self) {
        self.trace.push(Item::Tick);
        self.pass(TICK_MILLIS);
    }

    fn pass(&mut self, millis: u64) {
        let now = self.rig.now + Duration::from_millis(millis);
        self.rig.now = now;
        self.rig.core().set_time(now);
    }

    pub fn set_disk(&mut self, log_full: bool, scratch_full: bool) {
        self.trace.push(Item::Disk { log_full, scratch_full });
        self.rig.core().set_pressure(log_full, scratch_full);
    }

    pub fn fail_over(&mut self, orderly: bool) {
        self.trace.push(Item::Failover { orderly });
        while orderly && !self.rig.core().flush() {
            while let Some(proposal) = self.rig.core().poll_proposal() {
                self.rig.in_flight.push_back(proposal);
            }
            assert!(self.rig.commit_one(), "a master that is handing over waits for nothing but the log");
        }
        self.rig.fail_over();
    }

    /// Returns what the clients have been told meanwhile.
    pub fn run(&mut self, pace: Pace) -> &[Item] {
        self.rig.stalled = pace != Pace::Rest;
        if pace != Pace::Burst {
            self.rig.run();
        }
        if pace == Pace::Batch {
            self.rig.commit_one();
            self.rig.run();
        }
        if pace == Pace::Rest {
            for millis in PAUSES {
                self.pass(millis);
                self.rig.run();
            }
        }
        let before = self.trace.len();
        self.record_events();
        if pace == Pace::Rest {
            self.trace.push(Item::Rested(Box::new(Census::of(&mut self.rig, self.start))));
        }
        &self.trace[before..]
    }

    fn record_events(&mut self) {
        for (to, event) in std::mem::take(&mut self.rig.events) {
            let item = match event {
                Event::Reply { .. } | Event::Evicted(_) if self.lost.contains(&to) => continue,
                Event::Reply { request: Some(request), result } => Item::Answered(request, result.into()),
                Event::Delivery(got) => Item::Delivered(Delivered {
                    consumer: got.consumer,
                    queue: got.queue.map(|queue| Name::Queue(queue.name)),
                    number: wire::number_in(&got.message.body).unwrap(),
                    sequence: got.sequence,
                    redeliveries: got.redeliveries,
                    failures: got.failures,
                    starts_group: got.starts_group,
                    expires: got.message.head.expires.map(|at| self.tick_of(at) + 1),
                }),
                Event::Nothing(consumer) => Item::Nothing(consumer),
                Event::Held { .. } => continue,
                other => panic!("no program earns this event: {other:?}"),
            };
            self.trace.push(item);
        }
    }
}
