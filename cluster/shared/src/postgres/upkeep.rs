//! Checkpoints, and giving space back, on a connection of their own so that appends never wait for them.
//!
//! A checkpoint is a run of parts, each written by itself, and counts once its last part is there. Only then are the
//! earlier checkpoints, the log before it and the bodies that it found dead deleted.

use std::convert::Infallible;
use std::io::{self, BufWriter, Cursor, Write};
use std::ops::Range;
use std::pin::pin;
use std::time::{Duration, Instant};

use ferrymq_log::{LogEvent, StateView};
use ferrymq_store::Last;
use futures_util::TryStreamExt;
use tokio::sync::{mpsc, oneshot};
use tokio_postgres::types::ToSql;

use super::bodies::BodyTable;
use super::log::{Journal, ROW_BYTES};
use super::schema::{Tables, checksum, damaged, verified};
use super::session::Session;
use super::{Holder, in_time};
use crate::error::{Result, Setback};
use crate::term::Term;

const POLL_INTERVAL: Duration = Duration::from_millis(100);
const PART_BYTES: usize = 1 << 20;
const GAPS_PER_STATEMENT: usize = 4096;
/// A vacuum reads a whole index, so it rests this many times as long as it ran.
const VACUUM_REST: u32 = 4;

pub(super) struct Upkeep<'a> {
    holder: &'a Holder,
    session: &'a Session,
    newest: Option<Last>,
}

impl<'a> Upkeep<'a> {
    pub fn new(holder: &'a Holder, session: &'a Session) -> Self {
        Self { holder, session, newest: None }
    }

    /// Sends the newest checkpoint, and returns its entry; 0 if there is none.
    pub async fn restore(&mut self, term: &Term) -> Result<i64> {
        let (table, stall) = (&self.holder.tables.checkpoints, self.holder.stall);
        let query = format!(
            "SELECT entry, part, crc, data FROM {table} WHERE entry = {} ORDER BY part",
            self.holder.tables.newest_checkpoint()
        );
        let mut rows = pin!(in_time(stall, self.session.query_raw(&query, [0i64; 0])).await?);
        let (mut state, mut next_part, mut restored) = (Vec::new(), 0, 0);
        while let Some(row) = in_time(stall, rows.try_next()).await? {
            let ([entry, part], data) = verified(table, &row)?;
            if part != next_part {
                return Err(damaged(table, format!("part {next_part} of entry {entry} is missing")));
            }
            state.extend_from_slice(&data);
            (next_part, restored) = (part + 1, entry);
        }
        if restored > 0 {
            self.newest = Some(Last { index: restored as u64, bytes: state.len() as u64 });
            term.send(LogEvent::Restore(Box::new(Cursor::new(state)))).await?;
        }
        Ok(restored)
    }

    /// Counts what the rows take. That reads every row's header, so it is done only if there is a limit.
    pub async fn measure(&self, journal: &Journal<'_>, term: &Term) -> Result<()> {
        if self.holder.config.max_bytes.is_none() {
            return Ok(());
        }
        let Tables { log, bodies, checkpoints, .. } = &self.holder.tables;
        let sums = [log, bodies, checkpoints].map(|table| format!("({})", sum_of(table))).join(" + ");
        let used: i64 = self.session.query_one(&format!("SELECT {sums}"), &[]).await?.try_get(0)?;
        let mut progress = journal.progress.lock().await;
        progress.used_bytes = used as u64;
        progress.review_space(self.holder, term).await
    }

    /// A request is answered once there is a checkpoint of everything that was committed before it.
    pub async fn run(
        mut self,
        journal: &Journal<'_>,
        bodies: &BodyTable,
        mut requests: mpsc::Receiver<oneshot::Sender<()>>,
        term: &Term,
    ) -> Result<Infallible> {
        let (mut has_deleted, mut rested_at) = (false, Instant::now());
        loop {
            tokio::time::sleep(POLL_INTERVAL).await;
            let request = requests.try_recv().ok();
            if request.is_some() {
                journal.progress.lock().await.schedule.request();
            }
            if let Some((entry, view)) = self.view_if_due(journal, term).await? {
                let (written, live) = self.write_checkpoint(entry, view).await?;
                bodies.forget_dead(entry, &live);
                let freed = self.delete_dead(entry, &live).await?;
                let mut progress = journal.progress.lock().await;
                progress.used_bytes = (progress.used_bytes + written).saturating_sub(freed);
                progress.review_space(self.holder, term).await?;
                has_deleted = true;
            }
            if let Some(request) = request {
                // The backup may have been given up.
                let _ = request.send(());
            }
            let began_at = Instant::now();
            if has_deleted && began_at >= rested_at {
                // Autovacuum comes once a minute at best, which is gigabytes.
                let Tables { log, bodies, checkpoints, .. } = &self.holder.tables;
                let vacuum = format!("VACUUM (SKIP_LOCKED) {log}, {bodies}, {checkpoints}");
                self.session.batch_execute(&vacuum).await?;
                (has_deleted, rested_at) = (false, Instant::now() + began_at.elapsed() * VACUUM_REST);
            }
        }
    }

    async fn view_if_due(
        &self,
        journal: &Journal<'_>,
        term: &Term,
    ) -> Result<Option<(i64, Box<dyn StateView>)>> {
        let mut progress = journal.progress.lock().await;
        if !progress.schedule.is_due(&self.holder.config, self.newest, progress.full, Instant::now()) {
            return Ok(None);
        }
        let (entry, (reply, view)) = (progress.applied, oneshot::channel());
        term.send(LogEvent::Checkpoint(reply)).await?;
        progress.schedule.checkpoint_began(Instant::now());
        drop(progress);
        Ok(Some((entry, view.await.map_err(|_| Setback::broker_gone())?)))
    }

    /// Returns what its rows take, and its live bodies.
    async fn write_checkpoint(
        &mut self,
        entry: i64,
        view: Box<dyn StateView>,
    ) -> Result<(u64, Vec<Range<u64>>)> {
        let (parts, mut encoded) = mpsc::channel(2);
        let encoding = tokio::task::spawn_blocking(move || {
            let mut out = BufWriter::with_capacity(PART_BYTES, Parts(parts));
            view.write_to(&mut out).and_then(|()| out.flush()).map(|()| view.live_bodies())
        });
        let (mut part, mut bytes) = (0, 0);
        while let Some(data) = encoded.recv().await {
            self.write_part(entry, part, false, &data).await?;
            (part, bytes) = (part + 1, bytes + data.len() as u64);
        }
        let live = encoding.await.unwrap_or_else(|error| Err(error.into()));
        let live = live.map_err(|error| Setback::Passing(format!("cannot encode a checkpoint: {error}")))?;
        self.write_part(entry, part, true, &[]).await?;
        self.newest = Some(Last { index: entry as u64, bytes });
        Ok((bytes + (part as u64 + 1) * ROW_BYTES, live))
    }

    pub async fn write_part(&self, entry: i64, part: i64, is_last: bool, data: &[u8]) -> Result<()> {
        let table = &self.holder.tables.checkpoints;
        let insert = format!("INSERT INTO {table} SELECT $1, $2, $3, $4, $5 FROM fence");
        let crc = checksum([entry, part], data);
        in_time(self.holder.stall, self.change(&insert, &[&entry, &part, &is_last, &crc, &data]))
            .await
            .map(drop)
    }

    /// Returns what the rows took. A deletion may be long, so it has no time limit.
    async fn delete_dead(&self, entry: i64, live: &[Range<u64>]) -> Result<u64> {
        let Tables { log, bodies, checkpoints, .. } = &self.holder.tables;
        let mut freed = 0;
        for table in [checkpoints, log] {
            freed +=
                self.change(&format!("DELETE FROM {table} USING fence WHERE entry < $1"), &[&entry]).await?;
        }
        let bound = |id: u64| i64::try_from(id).unwrap_or(i64::MAX);
        let starts: Vec<_> = [0].into_iter().chain(live.iter().map(|range| bound(range.end))).collect();
        let ends: Vec<_> = live.iter().map(|range| bound(range.start)).chain([i64::MAX]).collect();
        // OFFSET keeps the planner from comparing every body with every gap.
        let delete = format!(
            "DELETE FROM {bodies} USING fence WHERE ctid = ANY (ARRAY(
                 SELECT dead.ctid FROM unnest($2::bigint[], $3::bigint[]) gap (low, high),
                 LATERAL (SELECT ctid FROM {bodies} WHERE id >= low AND id < high AND entry <= $1 OFFSET 0) dead))"
        );
        for (starts, ends) in starts.chunks(GAPS_PER_STATEMENT).zip(ends.chunks(GAPS_PER_STATEMENT)) {
            freed += self.change(&delete, &[&entry, &starts, &ends]).await?;
        }
        Ok(freed)
    }

    /// Runs a statement that refers to `fence`, and returns what the rows that it touched take.
    pub async fn change(&self, statement: &str, parameters: &[&(dyn ToSql + Sync)]) -> Result<u64> {
        let fence = self.holder.tables.fence(self.holder.claim);
        let query = format!(
            "WITH {fence}, touched AS ({statement} RETURNING octet_length(data) AS bytes)
             SELECT (SELECT coalesce(sum(bytes + {ROW_BYTES}), 0) FROM touched) FROM fence"
        );
        let row = self.session.query_opt(&query, parameters).await?.ok_or_else(Setback::fenced)?;
        Ok(row.try_get::<_, i64>(0)? as u64)
    }
}

pub(super) fn sum_of(table: &str) -> String {
    format!("SELECT coalesce(sum(octet_length(data) + {ROW_BYTES}), 0) FROM {table}")
}

/// Cuts what is written into parts.
struct Parts(mpsc::Sender<Vec<u8>>);

impl Write for Parts {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        let part = &bytes[..bytes.len().min(PART_BYTES)];
        self.0.blocking_send(part.to_vec()).map_err(|_| io::ErrorKind::BrokenPipe)?;
        Ok(part.len())
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}
