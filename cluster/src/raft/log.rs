//! The store as openraft's log.
//!
//! Only `save_vote` and `truncate_after` wait for the disk; Raft's main loop waits with them.

use std::fmt::Debug;
use std::io;
use std::ops::{Bound, Range, RangeBounds};
use std::sync::Arc;

use ferrymq_proto::peer as wire;
use ferrymq_store::Store;
use futures_util::{Stream, TryStreamExt, stream};
use openraft::storage::{IOFlushed, RaftLogStorage};
use openraft::{LogState, RaftLogReader};
use parking_lot::Mutex;
use prost::Message;

use super::codec::{self, Malformed};
use super::pace::Pace;
use super::types::{Entry, LeaderId, LogId, Types, Vote};

/// About how much is read at once, to replicate or to apply.
const READ_BYTES: u64 = 1 << 20;

#[derive(Clone)]
pub(crate) struct LogStore {
    store: Store,
    vote: Arc<Mutex<Option<Vote>>>,
    pace: Arc<Pace>,
}

impl LogStore {
    pub fn new(store: Store, pace: Arc<Pace>) -> Result<LogStore, Malformed> {
        let leader = store.vote().map(|bytes| codec::read_leader(Some(wire::Leader::decode(bytes)?)));
        let vote = leader.transpose()?.map(|leader_id| Vote { leader_id, committed: false });
        Ok(LogStore { store, vote: Arc::new(Mutex::new(vote)), pace })
    }

    async fn read(&self, range: Range<u64>, max_bytes: u64) -> io::Result<Vec<Entry>> {
        let entries = self.store.read_entries(range, max_bytes).await?;
        Ok(entries.into_iter().map(codec::load_entry).collect::<Result<_, _>>()?)
    }
}

pub(super) async fn store_vote(store: &Store, leader: LeaderId) -> Result<(), ferrymq_store::Error> {
    store.save_vote(wire::Leader { term: leader.term, node_id: leader.node_id }.encode_to_vec().into()).await
}

fn half_open(range: impl RangeBounds<u64>) -> Range<u64> {
    let start = match range.start_bound() {
        Bound::Included(&start) => start,
        Bound::Excluded(&start) => start.saturating_add(1),
        Bound::Unbounded => 0,
    };
    let end = match range.end_bound() {
        Bound::Included(&end) => end.saturating_add(1),
        Bound::Excluded(&end) => end,
        Bound::Unbounded => u64::MAX,
    };
    start..end
}

impl RaftLogReader<Types> for LogStore {
    async fn try_get_log_entries<R>(&mut self, range: R) -> io::Result<Vec<Entry>>
    where
        R: RangeBounds<u64> + Clone + Debug + Send,
    {
        self.read(half_open(range), u64::MAX).await
    }

    async fn limited_get_log_entries(&mut self, start: u64, end: u64) -> io::Result<Vec<Entry>> {
        self.read(start..end, READ_BYTES).await
    }

    /// Feeds only `apply`, so it leaves the bodies out, and reads a long range piece by piece.
    async fn entries_stream<R>(&mut self, range: R) -> impl Stream<Item = io::Result<Entry>> + Send
    where
        R: RangeBounds<u64> + Clone + Debug + Send,
    {
        let store = &self.store;
        let pieces = stream::try_unfold(half_open(range), move |range| async move {
            if range.is_empty() {
                return io::Result::Ok(None);
            }
            let entries = store.read_records(range.clone(), READ_BYTES).await?;
            let rest = entries.last().map(|last| last.index + 1..range.end);
            let entries = entries.into_iter().map(|entry| codec::load_entry(entry).map_err(io::Error::from));
            Ok(rest.map(|rest| (stream::iter(entries), rest)))
        });
        pieces.try_flatten()
    }

    async fn read_vote(&mut self) -> io::Result<Option<Vote>> {
        Ok(*self.vote.lock())
    }
}

impl RaftLogStorage<Types> for LogStore {
    type LogReader = LogStore;

    async fn get_log_state(&mut self) -> io::Result<LogState<Types>> {
        Ok(LogState {
            last_purged_log_id: self.store.purged().as_ref().map(codec::load_point).transpose()?,
            last_log_id: self.store.last().await?.as_ref().map(codec::load_point).transpose()?,
        })
    }

    async fn get_log_reader(&mut self) -> LogStore {
        self.clone()
    }

    /// Whom this node voted for is stored; whether that candidate won is not, which takes two syncs out of every
    /// election. No vote ranks between the two, so a restarted node grants and refuses as it did before.
    async fn save_vote(&mut self, vote: &Vote) -> io::Result<()> {
        let stored = self.vote.lock().map(|stored| stored.leader_id);
        if stored != Some(vote.leader_id) {
            store_vote(&self.store, vote.leader_id).await?;
        }
        *self.vote.lock() = Some(*vote);
        Ok(())
    }

    async fn append<I>(&mut self, entries: I, callback: IOFlushed<Types>) -> io::Result<()>
    where
        I: IntoIterator<Item = Entry> + Send,
        I::IntoIter: Send,
    {
        let entries = Vec::from_iter(entries.into_iter().map(codec::store_entry));
        let (pace, id, last) =
            (self.pace.clone(), self.store.node_id(), entries.last().map(|last| last.index));
        let flushed = move |result: Result<(), ferrymq_store::Error>| {
            if let Some(last) = last {
                pace.note(id, last + 1);
            }
            callback.io_completed(result.map_err(io::Error::from));
        };
        Ok(self.store.append(entries, flushed)?)
    }

    async fn truncate_after(&mut self, last: Option<LogId>) -> io::Result<()> {
        Ok(self.store.cut(last.map_or(0, |id| id.index + 1)).await?)
    }

    async fn purge(&mut self, through: LogId) -> io::Result<()> {
        Ok(self.store.purge(codec::store_point(through))?)
    }
}
