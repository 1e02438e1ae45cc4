//! Reads a backup in one snapshot of the database, which keeps the bodies for it whatever is deleted meanwhile.

use std::io;
use std::pin::Pin;

use ferrymq_log::BodyId;
use ferrymq_store::backup::{Contents, Piece, Source};
use futures_util::future::BoxFuture;
use futures_util::{StreamExt, TryStreamExt, stream};
use tokio::sync::{mpsc, oneshot};
use tokio_postgres::RowStream;

use super::Holder;
use super::log::ROW_BYTES;
use super::schema::{Tables, verified};
use super::session::{DatabaseUrl, Session};
use super::upkeep::sum_of;
use crate::error::{Result, Setback};

const PIECE_BYTES: u64 = 1 << 20;

pub(super) struct Backups {
    url: DatabaseUrl,
    tables: Tables,
    claim: u64,
    /// Asks for a checkpoint.
    requests: mpsc::Sender<oneshot::Sender<()>>,
}

impl Backups {
    pub fn new(holder: &Holder) -> (Self, mpsc::Receiver<oneshot::Sender<()>>) {
        let (requests, asked) = mpsc::channel(1);
        (
            Self { url: holder.url.clone(), tables: holder.tables.clone(), claim: holder.claim, requests },
            asked,
        )
    }

    async fn open(&self) -> Result<Contents> {
        let (done, checkpointed) = oneshot::channel();
        self.requests.send(done).await.map_err(|_| Setback::fenced())?;
        checkpointed.await.map_err(|_| Setback::fenced())?;

        let session = Session::open(&self.url).await?;
        session.batch_execute("BEGIN ISOLATION LEVEL REPEATABLE READ READ ONLY").await?;
        let (Tables { number, bodies, checkpoints, .. }, claim) = (&self.tables, self.claim);
        let (newest, sums) =
            (self.tables.newest_checkpoint(), [checkpoints, bodies].map(|table| sum_of(table)));
        let size = format!(
            "SELECT ({} WHERE entry = {newest}) + ({} WHERE entry <= {newest})
             FROM ferrymq_brokers WHERE number = {number} AND claim = {claim}",
            sums[0], sums[1]
        );
        let bytes: i64 = session.query_opt(&size, &[]).await?.ok_or_else(Setback::fenced)?.try_get(0)?;
        let state =
            format!("SELECT entry, part, crc, data FROM {checkpoints} WHERE entry = {newest} ORDER BY part");
        let rows = Box::pin(session.query_raw(&state, [0i64; 0]).await?);
        let reading = Reading { session, tables: self.tables.clone(), rows: Some(rows), in_bodies: false };
        let pieces = stream::try_unfold(reading, async |mut reading| {
            Result::<_>::Ok(reading.next().await?.map(|piece| (piece, reading)))
        });
        Ok(Contents { bytes: bytes as u64, pieces: pieces.map_err(Setback::into_io).boxed() })
    }
}

impl Source for Backups {
    fn contents(&self) -> BoxFuture<'_, io::Result<Contents>> {
        Box::pin(async { self.open().await.map_err(Setback::into_io) })
    }

    fn disk_bytes(&self) -> Option<u64> {
        None
    }
}

struct Reading {
    session: Session,
    tables: Tables,
    /// `None` after the last body.
    rows: Option<Pin<Box<RowStream>>>,
    in_bodies: bool,
}

impl Reading {
    async fn next(&mut self) -> Result<Option<Piece>> {
        let Tables { bodies, checkpoints, .. } = &self.tables;
        let Some(rows) = &mut self.rows else { return Ok(None) };
        if !self.in_bodies {
            if let Some(row) = rows.try_next().await? {
                return Ok(Some(Piece::State(verified(checkpoints, &row)?.1)));
            }
            let newest = self.tables.newest_checkpoint();
            let query =
                format!("SELECT id, entry, crc, data FROM {bodies} WHERE entry <= {newest} ORDER BY id");
            *rows = Box::pin(self.session.query_raw(&query, [0i64; 0]).await?);
            self.in_bodies = true;
        }
        let (mut piece, mut bytes) = (Vec::new(), 0);
        while bytes < PIECE_BYTES {
            let Some(row) = rows.try_next().await? else {
                self.rows = None;
                break;
            };
            let ([id, _], body) = verified(bodies, &row)?;
            bytes += ROW_BYTES + body.len() as u64;
            piece.push((BodyId(id as u64), body));
        }
        Ok((!piece.is_empty()).then_some(Piece::Bodies(piece)))
    }
}
