//! The order in which sends, commits, prepares and closes run.
//!
//! Each takes a place in some lanes as it comes, and can run once nothing that came before it is left in any of them.

use ferrymq_core::command::{ConnectionId, Seen, TransactionId};

use super::{Asker, Broker, Move};
use crate::situations::Situation::*;
use crate::trace::{Answer, Message};

pub type Lane = (ConnectionId, u64);

#[derive(Clone, Hash)]
pub struct Waiting {
    pub from: Asker,
    lanes: Vec<Lane>,
    pub what: What,
}

#[derive(Clone, Hash)]
pub enum What {
    Send(Send),
    /// A commit, in one phase or two, or with `None` a prepare.
    End {
        transaction: u64,
        id: TransactionId,
        one_phase: Option<bool>,
    },
    Close,
    /// A send whose answer was clear as it came. It may be given that at once, or in its turn.
    Void {
        answer: Answer,
        came: u64,
    },
}

#[derive(Clone, Copy, Hash)]
pub struct Send {
    pub message: Message,
    pub transaction: Option<u64>,
    /// It has been given room, and is going to the log in pieces.
    pub is_staged: bool,
}

impl Waiting {
    fn holds_up(&self, later: &Self) -> bool {
        let concerns = |waiting: &Self, connection| {
            waiting.from.connection == connection || waiting.lanes.iter().any(|lane| lane.0 == connection)
        };
        match (&self.what, &later.what) {
            (_, What::Close) => concerns(self, later.from.connection),
            (What::Close, _) => concerns(later, self.from.connection),
            (What::End { transaction, .. }, What::End { transaction: same, .. }) if transaction == same => {
                true
            }
            _ => self.lanes.iter().any(|lane| later.lanes.contains(lane)),
        }
    }

    pub fn is_send(&self) -> bool {
        matches!(self.what, What::Send(_) | What::Void { .. })
    }

    fn is_send_of(&self, transaction: u64) -> bool {
        matches!(self.what, What::Send(send) if send.transaction == Some(transaction))
    }
}

impl Broker {
    pub(super) fn send(&mut self, from: Asker, lane: u64, id: &Option<TransactionId>, message: Message) {
        let lane = (from.connection, lane);
        let what = match id.as_ref().map(|id| self.add_lane(id, lane)).transpose() {
            Ok(transaction) => What::Send(Send { message, transaction, is_staged: false }),
            Err(answer) => What::Void { answer, came: self.clock },
        };
        self.waiting.push(Waiting { from, lanes: vec![lane], what });
    }

    /// One that has nothing to wait for runs at once.
    pub(super) fn wait_in(&mut self, lanes: Vec<Lane>, from: Asker, what: What) {
        self.waiting.push(Waiting { from, lanes, what });
        if self.is_first(self.waiting.len() - 1) {
            self.run(self.waiting.len() - 1);
        }
    }

    /// Its consumers go at once: what they hold may be what keeps its sends waiting.
    pub(super) fn ask_to_close(&mut self, from: Asker, seen: Seen) {
        let close = Waiting { from, lanes: Vec::new(), what: What::Close };
        if self.waiting.iter().any(|earlier| earlier.holds_up(&close)) {
            self.remove_consumers(from.connection, seen);
            return self.waiting.push(close);
        }
        self.end_connection(from.connection, seen, false);
        self.confirm(from, Answer::Done);
    }

    fn is_first(&self, at: usize) -> bool {
        !self.waiting[..at].iter().any(|earlier| earlier.holds_up(&self.waiting[at]))
    }

    pub(super) fn lane_moves(&self) -> Vec<Move> {
        let step = |at: usize| match self.waiting[at].what {
            What::Void { came, .. } if came == self.clock => Some(Move::Run(at)),
            What::End { transaction, .. } if self.transaction(transaction).is_none() => Some(Move::Run(at)),
            _ if !self.is_first(at) => None,
            What::Send(send) => self.next_move(at, send),
            _ => Some(Move::Run(at)),
        };
        (0..self.waiting.len()).filter_map(step).collect()
    }

    pub(super) fn need_not_run(&self, at: usize) -> bool {
        !self.is_first(at) || matches!(self.waiting[at].what, What::Send(send) if self.may_be_held(send))
    }

    pub(super) fn run(&mut self, at: usize) {
        let Waiting { from, what, .. } = self.waiting.remove(at);
        match what {
            What::Send(send) => self.store(from, send),
            What::End { transaction, id, one_phase } => self.end(from, transaction, &id, one_phase),
            What::Close => {
                self.end_connection(from.connection, Seen::None, false);
                self.confirm(from, Answer::Done);
            }
            What::Void { answer, .. } => self.answer(from, answer),
        }
    }

    pub(super) fn set_staged(&mut self, at: usize, is_staged: bool) {
        if let What::Send(send) = &mut self.waiting[at].what {
            send.is_staged = is_staged;
        }
        self.reached.add_if(!is_staged, LargeSetBack);
    }

    /// The transaction has been undone.
    pub(super) fn cancel_sends(&mut self, transaction: u64) {
        while let Some(at) = self.waiting.iter().position(|waiting| waiting.is_send_of(transaction)) {
            let from = self.waiting.remove(at).from;
            self.answer(from, Answer::Done);
            self.reached.add(HeldSendRolledBack);
        }
    }

    pub(super) fn drop_waiting(&mut self, of: ConnectionId) {
        self.reached.add_if(self.waiting.iter().any(|waiting| waiting.from.connection == of), HeldSendLost);
        self.waiting.retain(|waiting| waiting.from.connection != of);
        for waiting in &mut self.waiting {
            waiting.lanes.retain(|lane| lane.0 != of);
        }
        for transaction in &mut self.transactions {
            transaction.lanes.retain(|lane| lane.0 != of);
        }
    }

    pub(super) fn note_what_waits(&mut self) {
        for (at, later) in self.waiting.iter().enumerate() {
            self.reached.add(if self.log_full || self.scratch_full { HeldByDisk } else { HeldByQueue });
            for earlier in self.waiting[..at].iter().filter(|earlier| earlier.holds_up(later)) {
                let is_foreign = earlier.from.connection != later.from.connection;
                match (&earlier.what, &later.what) {
                    (What::End { .. }, What::Send(_)) => self.reached.add(SendBehindCommit),
                    (What::End { one_phase: None, .. }, What::End { .. }) => {
                        self.reached.add(CommitBehindPrepare)
                    }
                    (_, What::End { .. }) => self.reached.add_if(is_foreign, CommitBehindOtherConnection),
                    (_, What::Close) => self.reached.add(CloseWaits),
                    _ => {}
                }
            }
        }
    }
}
