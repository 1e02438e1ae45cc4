//! What the channels of a connection have in common: the ways to the client and to the core.

use std::collections::{BTreeSet, VecDeque};

use amq_protocol::protocol::{AMQPClass, connection};
use ferrymq_core::Timestamp;
use ferrymq_core::command::{Command, ConsumerId, LaneId, RequestId};
use ferrymq_core::message::MessageId;
use rustc_hash::{FxHashMap, FxHashSet};

use super::channel::Awaited;
use crate::frame::Output;
use crate::handshake::Terms;
use crate::table::short;

pub(super) struct Shared {
    pub terms: Terms,
    pub now: Timestamp,
    pub output: Output,
    /// Methods answered since the output last had room.
    pub answers: usize,
    pub is_delivering: bool,
    pub commands: VecDeque<(Option<RequestId>, Command)>,
    /// The channel that each belongs to. A lane tells it from later ones of that number.
    requests: FxHashMap<RequestId, (u16, LaneId, Awaited)>,
    /// The publishes that the client has been told are blocked.
    held: FxHashSet<RequestId>,
    pub consumers: FxHashMap<ConsumerId, u16>,
    /// Channels that have put something off.
    pub unflushed: BTreeSet<u16>,
    /// The channels that may have put off a reject.
    pub postponing: BTreeSet<u16>,
    /// In all channels: what waits for its turn, what is being assembled, and the returns that wait for a commit.
    pub backlog_bytes: usize,
    pub assembling_bytes: usize,
    pub returning_bytes: usize,
    ids: u64,
    published: u64,
}

impl Shared {
    pub fn new(terms: Terms, now: Timestamp) -> Self {
        let mut output = Output::new();
        output.frame_bytes_max = terms.frame_bytes_max;
        Self {
            terms,
            now,
            output,
            answers: 0,
            is_delivering: true,
            commands: VecDeque::new(),
            requests: FxHashMap::default(),
            held: FxHashSet::default(),
            consumers: FxHashMap::default(),
            unflushed: BTreeSet::new(),
            postponing: BTreeSet::new(),
            backlog_bytes: 0,
            assembling_bytes: 0,
            returning_bytes: 0,
            ids: 0,
            published: 0,
        }
    }

    /// For a request, a lane, a consumer or a transaction. Never 0.
    pub fn new_id(&mut self) -> u64 {
        self.ids += 1;
        self.ids
    }

    pub fn new_message_id(&mut self) -> MessageId {
        self.published += 1;
        MessageId { producer: self.terms.id.clone(), sequence: self.published, text: None }
    }

    pub fn answer(&mut self, channel: u16, method: AMQPClass) {
        self.answers += 1;
        self.output.method(channel, method);
    }

    pub fn tell(&mut self, command: Command) {
        self.commands.push_back((None, command));
    }

    pub fn ask(&mut self, channel: u16, lane: LaneId, awaited: Awaited, command: Command) {
        let request = RequestId(self.new_id());
        self.requests.insert(request, (channel, lane, awaited));
        self.commands.push_back((Some(request), command));
    }

    pub fn held(&mut self, request: RequestId, reason: &str) {
        if self.terms.hears_of_blocking && self.held.insert(request) && self.held.len() == 1 {
            let blocked = connection::AMQPMethod::Blocked(connection::Blocked { reason: short(reason) });
            self.output.method(0, AMQPClass::Connection(blocked));
        }
    }

    pub fn replied(&mut self, request: RequestId) -> Option<(u16, LaneId, Awaited)> {
        if self.held.remove(&request) && self.held.is_empty() {
            let unblocked = connection::AMQPMethod::Unblocked(connection::Unblocked {});
            self.output.method(0, AMQPClass::Connection(unblocked));
        }
        self.requests.remove(&request)
    }
}
