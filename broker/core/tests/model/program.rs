//! What clients and machines do to a broker, as data that can be generated, shrunk and printed.
//!
//! Any list of steps is a program. A step names a consumer or a delivery by an index that wraps around, and is skipped
//! if there is none. Time is counted in ticks, which are so long that the core's own small pauses do not add up to one.

use ferrymq_core::settings::WhenFull;
use ferrymq_core::topology::Overflow;

/// The queue that declared queues send their dead letters to, through the default exchange.
pub const DEAD: &str = "dead";
pub const DLQ: &str = "ActiveMQ.DLQ";
/// These exist from the start, and are bound to the fan-out exchange.
pub const BOUND: [&str; 3] = ["q.a", "q.x", "q.y"];
pub const TOPIC: &str = "t";
pub const WILDCARD: &str = "q.*";

#[derive(Clone, Debug)]
pub struct Program {
    pub policy: Policy,
    pub steps: Vec<(Op, Pace)>,
}

/// For the topic's subscriptions and the queues under `q.`.
#[derive(Clone, Copy, Debug, Default, Hash)]
pub struct Policy {
    pub limit: Option<(usize, WhenFull)>,
    pub max_deliveries: Option<u32>,
    /// A failed message rests until the next tick.
    pub delays_redelivery: bool,
    pub prioritized: bool,
}

/// How far the broker gets before the next step.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Pace {
    /// As far as it can.
    Rest,
    /// The core does not run.
    Burst,
    /// The core runs, and the log commits nothing.
    Run,
    /// The core runs, and the log commits one batch.
    Batch,
}

#[derive(Clone, Copy, Debug)]
pub enum Op {
    Send {
        client: usize,
        lane: u64,
        within: Option<Tx>,
        count: u8,
        draft: Draft,
    },
    Consume {
        client: usize,
        wish: Wish,
    },
    Remove {
        consumer: usize,
        seen: Report,
    },
    /// Changes its prefetch, or retires it if it came by a lane.
    Resize {
        consumer: usize,
        prefetch: u32,
    },
    /// Waits for so many ticks.
    Pull {
        consumer: usize,
        wait: Option<u64>,
    },
    LimitLane {
        client: usize,
        lane: u64,
        limit: u32,
    },
    Settle {
        consumer: usize,
        pick: Pick,
        how: How,
    },
    End {
        client: usize,
        tx: Tx,
        ending: Ending,
    },
    Declare {
        queue: &'static str,
        arguments: Arguments,
    },
    Unsubscribe {
        client: usize,
    },
    Close {
        client: usize,
        seen: Report,
    },
    Lose {
        client: usize,
        loss: Loss,
    },
    Tick,
    Disk {
        log_full: bool,
        scratch_full: bool,
    },
    Failover {
        orderly: bool,
    },
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Tx {
    /// The client's transaction of this number, which it uses again and again.
    Local(u64),
    /// One of the branches that all clients can join. Once it has ended, a new one takes its place.
    Xa(usize),
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Ending {
    Commit,
    Rollback,
    /// A local transaction is committed instead.
    Prepare,
    Doom,
    /// Ends the client's work in a branch. Further work begins it again.
    Suspend,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Draft {
    pub to: To,
    pub persistent: bool,
    /// It is logged in pieces.
    pub large: bool,
    pub priority: u8,
    /// What selectors test.
    pub kind: u8,
    /// With whether this message closes it.
    pub group: Option<(u8, bool)>,
    /// Its time to live, in ticks.
    pub life: Option<u64>,
    pub schedule: Option<Schedule>,
    /// Its `x-deduplication-id`.
    pub key: Option<u8>,
}

/// Each is due at the next tick.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Schedule {
    Once,
    /// And again a tick later.
    Twice,
    /// Once, with the `scheduledJobId` of an earlier schedule.
    Republished,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub enum To {
    /// A queue, a topic or a composite, as in `q.a,topic://t`.
    Name(&'static str),
    /// The default exchange, with this key.
    Direct(&'static str),
    Fanout,
}

impl To {
    pub fn is_exchange(self) -> bool {
        !matches!(self, Self::Name(_))
    }
}

#[derive(Clone, Copy, Debug)]
pub struct Wish {
    pub from: Source,
    pub prefetch: u32,
    /// The kind of message that it selects.
    pub selector: Option<u8>,
    pub priority: i8,
    pub exclusive: bool,
}

#[derive(Clone, Copy, Debug)]
pub enum Source {
    /// A queue, a pattern, the topic or a composite.
    Name(&'static str),
    /// The client's durable subscription to the topic.
    Durable,
    /// A queue, within the window of this lane.
    Lane(&'static str, u64),
}

/// Deliveries are counted from the oldest that the client believes its consumer to hold.
#[derive(Clone, Copy, Debug)]
pub enum Pick {
    One(usize),
    /// From the oldest, without a count.
    Through(usize),
    /// With a count that is off by `error`.
    Range {
        first: usize,
        more: usize,
        error: i32,
    },
    /// Any delivery that there has ever been.
    Stale(usize),
}

#[derive(Clone, Copy, Debug)]
pub enum How {
    Consumed(Option<Tx>),
    Seen,
    Released,
    Returned,
    Untouched,
    Postponed,
    Expired,
    Rejected,
    Discarded,
}

/// What a client says about the deliveries that it leaves unsettled.
#[derive(Clone, Copy, Debug)]
pub enum Report {
    None,
    Through(usize),
    AtMost(usize),
    Unknown,
    Unlikely,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Loss {
    /// The client dies, and another takes its place.
    Crash,
    /// The socket breaks. The client reconnects when it next has something to do, and replays.
    Broken,
    /// The same, through the broker's fault.
    Interrupted,
    /// The client reconnects before the broker has noticed anything.
    Unnoticed,
}

/// Of a queue's declaration.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
pub struct Arguments {
    pub max_length: Option<usize>,
    pub overflow: Overflow,
    /// To the queue [`DEAD`].
    pub dead_letters: bool,
    pub single_active: bool,
    /// But not before the program ends.
    pub expires: bool,
}
