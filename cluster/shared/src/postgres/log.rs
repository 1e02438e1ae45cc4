//! The log table: replaying it, and appending whatever waits as one fenced statement.
//!
//! Entries count from 1 without gaps. An epoch begins with the entry of its own number, and its batch `n` is the
//! entry `n` after that. A statement writes only if the entry before its first exists, so one that fails takes those
//! behind it in the pipeline with it.

use std::convert::Infallible;
use std::pin::pin;
use std::time::Instant;

use bytes::Bytes;
use ferrymq_log::{Batch, BatchNumber, Epoch, LogEvent};
use ferrymq_store::Schedule;
use futures_util::stream::FuturesOrdered;
use futures_util::{StreamExt, TryStreamExt};
use tokio::sync::Mutex;
use tokio_postgres::Statement;
use tracing::{info, warn};

use super::bodies::BodyTable;
use super::schema::{Tables, checksum, damaged, verified};
use super::session::Session;
use super::{Holder, in_time};
use crate::error::{Result, Setback};
use crate::term::{Batches, Term};

/// One statement commits while the next travels. More would only make the groups smaller.
const STATEMENTS_IN_FLIGHT: usize = 2;
/// About what PostgreSQL adds to each row, with its index entry.
pub(super) const ROW_BYTES: u64 = 80;

pub(super) struct Journal<'a> {
    holder: &'a Holder,
    session: &'a Session,
    append: Statement,
    pub epoch: i64,
    /// Held while events are sent, so that it always matches what the broker has been told.
    pub progress: Mutex<Progress>,
}

pub(super) struct Progress {
    /// The last entry reported.
    pub applied: i64,
    pub schedule: Schedule,
    /// What the rows take. Right only if there is a limit.
    pub used_bytes: u64,
    pub full: bool,
}

impl Progress {
    /// Tells the broker if producers must now wait, or need not any longer.
    pub async fn review_space(&mut self, holder: &Holder, term: &Term) -> Result<()> {
        let used = self.used_bytes;
        let full = holder.config.max_bytes.is_some_and(|max| used > max - max / 8);
        match (std::mem::replace(&mut self.full, full), full) {
            (false, true) => warn!(used, "the store is at its disk limit; producers wait"),
            (true, false) => info!(used, "the store has room again"),
            _ => return Ok(()),
        }
        term.send(LogEvent::DiskFull(full)).await
    }
}

impl<'a> Journal<'a> {
    /// Reports the entries after `restored`, then begins an epoch.
    pub async fn take_over(
        holder: &'a Holder,
        session: &'a Session,
        restored: i64,
        term: &Term,
    ) -> Result<Self> {
        let (Tables { log, bodies, .. }, fence) = (&holder.tables, holder.tables.fence(holder.claim));
        let append = format!(
            "WITH {fence},
                  next AS (SELECT FROM fence WHERE $1::bigint = 0 OR EXISTS (SELECT FROM {log} WHERE entry = $1)),
                  stored AS (INSERT INTO {bodies} SELECT body.*
                             FROM next, unnest($6::bigint[], $7::bigint[], $8::bigint[], $9::bytea[]) body)
             INSERT INTO {log} SELECT entry, $2::bigint, crc, data
             FROM next, unnest($3::bigint[], $4::bigint[], $5::bytea[]) batch (entry, crc, data)"
        );
        let (append, (last, replayed_bytes)) = tokio::try_join!(
            in_time(holder.stall, session.prepare(&append)),
            replay(holder, session, restored, term)
        )?;
        let epoch = last + 1;
        let mut schedule = Schedule::new(replayed_bytes, Instant::now());
        schedule.applied(epoch as u64, Instant::now());
        let progress = Mutex::new(Progress { applied: epoch, schedule, used_bytes: 0, full: false });
        let journal = Self { holder, session, append, epoch, progress };
        let (epoch, number) = (Epoch(epoch as u64), BatchNumber(0));
        journal.write(vec![Batch { epoch, number, records: Bytes::new(), bodies: Vec::new() }]).await?;
        term.send(LogEvent::EpochBegan(epoch)).await?;
        Ok(journal)
    }

    fn entry_of(&self, batch: &Batch) -> i64 {
        self.epoch + batch.number.0 as i64
    }

    async fn write(&self, group: Vec<Batch>) -> Result<Vec<Batch>> {
        let (mut entries, mut crcs, mut records) = (Vec::new(), Vec::new(), Vec::new());
        let (mut ids, mut owners, mut body_crcs, mut bodies) =
            (Vec::new(), Vec::new(), Vec::new(), Vec::new());
        for batch in &group {
            let entry = self.entry_of(batch);
            entries.push(entry);
            crcs.push(checksum([entry, self.epoch], &batch.records));
            records.push(&batch.records[..]);
            for (id, body) in &batch.bodies {
                ids.push(id.0 as i64);
                owners.push(entry);
                body_crcs.push(checksum([id.0 as i64, entry], body));
                bodies.push(&body[..]);
            }
        }
        let before = entries[0] - 1;
        let columns: [&(dyn tokio_postgres::types::ToSql + Sync); 9] =
            [&before, &self.epoch, &entries, &crcs, &records, &ids, &owners, &body_crcs, &bodies];
        let written = in_time(self.holder.stall, self.session.execute(&self.append, &columns)).await?;
        if written == group.len() as u64 { Ok(group) } else { Err(Setback::fenced()) }
    }

    pub async fn commit(&self, mut batches: Batches, bodies: &BodyTable, term: &Term) -> Result<Infallible> {
        // A statement is sent when it is first polled, and they are first polled in order.
        let mut in_flight = FuturesOrdered::new();
        loop {
            tokio::select! {
                biased;
                Some(written) = in_flight.next() => self.report(written?, bodies, term).await?,
                group = batches.next(), if in_flight.len() < STATEMENTS_IN_FLIGHT => {
                    in_flight.push_back(self.write(group?));
                }
            }
        }
    }

    async fn report(&self, group: Vec<Batch>, table: &BodyTable, term: &Term) -> Result<()> {
        let mut progress = self.progress.lock().await;
        for batch in group {
            let entry = self.entry_of(&batch);
            let Batch { epoch, number, records, bodies } = batch;
            let rows = bodies.iter().map(|(_, body)| body).chain([&records]);
            let bytes = rows.map(|data| ROW_BYTES + data.len() as u64).sum();
            table.remember(entry, bodies);
            progress.applied = entry;
            progress.used_bytes += bytes;
            progress.schedule.logged(bytes);
            progress.schedule.applied(entry as u64, Instant::now());
            progress.review_space(self.holder, term).await?;
            term.send(LogEvent::Committed { epoch, number, records }).await?;
        }
        Ok(())
    }
}

/// Returns the last entry, and the bytes read. The entry of a checkpoint is kept, so that the log is never empty.
async fn replay(holder: &Holder, session: &Session, restored: i64, term: &Term) -> Result<(i64, u64)> {
    let log = &holder.tables.log;
    let query = format!("SELECT entry, epoch, crc, data FROM {log} WHERE entry >= $1 ORDER BY entry");
    let mut rows = pin!(in_time(holder.stall, session.query_raw(&query, [restored])).await?);
    let (mut next, mut bytes) = (restored.max(1), 0);
    let missing = |entry| damaged(log, format!("entry {entry} is missing"));
    while let Some(row) = in_time(holder.stall, rows.try_next()).await? {
        let ([entry, epoch], records) = verified(log, &row)?;
        if entry != next {
            return Err(missing(next));
        }
        next += 1;
        bytes += records.len() as u64;
        let (epoch, number) = (Epoch(epoch as u64), BatchNumber((entry - epoch) as u64));
        match number.0 {
            _ if entry == restored => {}
            0 => term.send(LogEvent::EpochBegan(epoch)).await?,
            _ => term.send(LogEvent::Committed { epoch, number, records }).await?,
        }
    }
    if next == restored { Err(missing(next)) } else { Ok((next - 1, bytes)) }
}
