//! Finds the transactions that a reconnected client has replayed without acknowledgements that no master may have seen.
//!
//! A client numbers all its commands in one sequence, and a replayed command keeps its number. Acknowledgements are
//! never replayed, and a client sends a transaction's just before it ends it. So a transaction is whole if every number
//! from its last send to its end has come on this socket. If some are missing and it could have consumed, it must not
//! commit.

use std::collections::{BTreeSet, HashMap};
use std::hash::BuildHasher;
use std::time::{Duration, Instant};

use ferrymq_core::Runs;
use ferrymq_core::command::TransactionId;

use super::state::Place;
use crate::codec::{Command, Key, RemoveInfo, TransactionOperation};

/// Forgetting the lowest numbers can only make a whole transaction look incomplete.
const RUNS_MAX: usize = 65_536;
const TRANSACTIONS_MAX: usize = 65_536;
/// With more than this, a transaction counts as having used every session.
const SESSIONS_MAX: usize = 16;
/// How long a transaction manager may take to roll back a branch that a reconnect has interrupted.
const ROLLBACK_PATIENCE: Duration = Duration::from_secs(60);

pub(super) struct Replay {
    /// No command has come yet of a kind that is never part of a transaction's replay.
    may_be_running: bool,
    /// The numbers of the commands that have come. It is kept only while a transaction may need it.
    numbers: Runs,
    /// Those that were begun while the replay may have been running, by a hash of their id.
    transactions: HashMap<u64, Replayed>,
    /// The transaction and the producer of the latest send in one of those.
    last_send: Option<(u64, Place)>,
    /// When the client reconnected, or when it last ended one of those transactions.
    last_end: Instant,
    has_used_xa: bool,
}

struct Replayed {
    /// No command up to this number was one of its acknowledgements.
    explained: u32,
    /// The sessions in which it has sent.
    sessions: BTreeSet<i64>,
}

/// A transaction of which some commands may be missing.
#[derive(Debug, PartialEq)]
pub(super) struct Incomplete {
    last_missing: u64,
    sessions: BTreeSet<i64>,
}

impl Incomplete {
    /// A consumer that was opened after all the missing commands sent none of them.
    pub fn has_gap_after(&self, command_id: i32) -> bool {
        u64::from(command_id.cast_unsigned()) <= self.last_missing
    }

    pub fn may_have_used(&self, session: i64) -> bool {
        self.sessions.is_empty() || self.sessions.len() > SESSIONS_MAX || self.sessions.contains(&session)
    }
}

impl Replay {
    pub fn new() -> Self {
        Self {
            may_be_running: true,
            numbers: Runs::default(),
            transactions: HashMap::new(),
            last_send: None,
            last_end: Instant::now(),
            has_used_xa: false,
        }
    }

    /// Takes note of every command, before it is translated.
    pub fn observe(&mut self, command: &Command) {
        self.observe_number(command.header().command_id);
        let is_new = match command {
            Command::MessageAck(_) | Command::MessagePull(_) | Command::ConsumerControl(_) => true,
            Command::Message(message) => message.transaction.is_none(),
            Command::RemoveInfo(removal) => !matches!(removal.object, Some(Key::Producer(_))),
            Command::TransactionInfo(info) => {
                matches!(info.operation, TransactionOperation::CommitOnePhase | TransactionOperation::Recover)
            }
            _ => false,
        };
        self.may_be_running &= !is_new;
        if let Command::RemoveInfo(removal) = command {
            self.observe_removal(removal);
        }
    }

    /// A replay closes again, with a command that has no number, each producer that was closed during the transaction.
    /// That accounts for one of the missing numbers.
    fn observe_removal(&mut self, removal: &RemoveInfo) {
        if let (0, Some(Key::Producer(id))) = (removal.header.command_id, &removal.object)
            && let Some((key, _)) =
                self.last_send.take_if(|(_, producer)| *producer == (id.session, id.value))
            && let Some(replayed) = self.transactions.get_mut(&key)
        {
            replayed.explained = replayed.explained.wrapping_add(1);
        }
    }

    pub fn observe_number(&mut self, command_id: i32) {
        if self.may_be_running || !self.transactions.is_empty() {
            let number = command_id.cast_unsigned().into();
            self.numbers.add(number, number);
            self.numbers.keep_highest(RUNS_MAX);
        }
    }

    fn key(&self, transaction: &TransactionId) -> u64 {
        self.transactions.hasher().hash_one(transaction)
    }

    /// False if the transaction may be a replay, and there are too many of those to follow it.
    pub fn begin(&mut self, transaction: &TransactionId, command_id: i32) -> bool {
        self.has_used_xa |= matches!(transaction, TransactionId::Xa(_));
        if !self.may_be_running {
            return true;
        }
        if self.transactions.len() == TRANSACTIONS_MAX {
            return false;
        }
        let replayed = Replayed { explained: command_id.cast_unsigned(), sessions: BTreeSet::new() };
        self.transactions.entry(self.key(transaction)).or_insert(replayed);
        true
    }

    pub fn send(&mut self, transaction: &TransactionId, producer: Place, command_id: i32) {
        let key = self.key(transaction);
        let Some(replayed) = self.transactions.get_mut(&key) else { return };
        replayed.explained = command_id.cast_unsigned();
        if replayed.sessions.len() <= SESSIONS_MAX {
            replayed.sessions.insert(producer.0);
        }
        self.last_send = Some((key, producer));
    }

    /// The client has done its work in the transaction, with the command of this number.
    pub fn end(&mut self, transaction: &TransactionId, command_id: i32) -> Option<Incomplete> {
        let Replayed { explained, sessions } = self.transactions.remove(&self.key(transaction))?;
        self.last_end = Instant::now();
        let end = command_id.cast_unsigned();
        let is_whole = explained <= end && self.numbers.covers(u64::from(explained) + 1, end.into());
        (!is_whole).then(|| {
            let run = self
                .numbers
                .iter()
                .find(|&(first, last)| explained <= end && (first..=last).contains(&end.into()));
            Incomplete { last_missing: run.map_or(u64::MAX, |(first, _)| first.saturating_sub(1)), sessions }
        })
    }

    pub fn has_used_xa(&self) -> bool {
        self.has_used_xa
    }

    /// Whether the client may still have to roll back a transaction from before the reconnect.
    pub fn may_await_rollback(&self, now: Instant) -> bool {
        !self.transactions.is_empty() || now < self.last_end + ROLLBACK_PATIENCE
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::codec::{MessageAck, ProducerId};

    const TRANSACTION: TransactionId = TransactionId::Local(1);

    /// Sends in session 3 with the first number, and ends with the last.
    fn run(replay: &mut Replay, numbers: &[i32]) -> Option<Incomplete> {
        replay.begin(&TRANSACTION, 5);
        replay.send(&TRANSACTION, (3, 1), numbers[0]);
        for &number in numbers {
            replay.observe_number(number);
        }
        replay.end(&TRANSACTION, numbers[numbers.len() - 1])
    }

    #[test]
    fn a_transaction_is_whole_if_no_number_after_its_last_send_is_missing_in_whatever_order_they_came() {
        assert_eq!(run(&mut Replay::new(), &[10, 12, 11, 11, 0, 13]), None);
        assert_eq!(run(&mut Replay::new(), &[i32::MAX, i32::MIN]), None);
    }

    #[test]
    fn a_missing_number_counts_against_the_sessions_that_sent() {
        let incomplete = run(&mut Replay::new(), &[10, 11, 13]).unwrap();
        assert_eq!([3, 4].map(|session| incomplete.may_have_used(session)), [true, false]);
        assert_eq!([11, 13].map(|opened_by| incomplete.has_gap_after(opened_by)), [true, false]);
    }

    #[test]
    fn a_closed_producer_accounts_for_one_missing_number() {
        for (end, is_whole) in [(12, true), (13, false)] {
            let mut replay = Replay::new();
            replay.begin(&TRANSACTION, 5);
            replay.send(&TRANSACTION, (3, 1), 10);
            let object = Some(Key::Producer(ProducerId { session: 3, value: 1, ..ProducerId::default() }));
            replay.observe(&RemoveInfo { object, ..RemoveInfo::default() }.into());
            replay.observe_number(end);
            assert_eq!(replay.end(&TRANSACTION, end).is_none(), is_whole);
        }
    }

    #[test]
    fn a_transaction_that_is_begun_after_the_replay_is_not_judged() {
        let mut replay = Replay::new();
        replay.observe(&MessageAck::default().into());
        assert_eq!(run(&mut replay, &[10, 13]), None);
    }

    #[test]
    fn a_rollback_is_awaited_while_a_replayed_transaction_is_open_and_a_while_longer() {
        let mut replay = Replay::new();
        replay.begin(&TRANSACTION, 10);
        assert!(replay.may_await_rollback(Instant::now() + 2 * ROLLBACK_PATIENCE));
        replay.end(&TRANSACTION, 13);
        assert!(replay.may_await_rollback(Instant::now()));
        assert!(!replay.may_await_rollback(Instant::now() + ROLLBACK_PATIENCE));
    }
}
