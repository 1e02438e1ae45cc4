//! Takes a restored backup from the data directory into a broker's empty tables, in one transaction.

use std::path::Path;
use std::{fs, io};

use ferrymq_store::backup::{Piece, Source};
use ferrymq_store::{Store, StoreConfig};
use futures_util::TryStreamExt;
use tracing::info;

use super::Holder;
use super::schema::{Tables, checksum};
use super::session::Session;
use super::upkeep::Upkeep;
use crate::error::{Error, Result};
use crate::holds_store;

/// The seed's checkpoint and bodies count as the log's first entry.
const ENTRY: i64 = 1;
const IMPORTED: &str = "imported";

/// Whether there is a seed to import. Fails if there is one and the tables have been used.
pub(super) async fn is_waiting(config: &StoreConfig, session: &Session, tables: &Tables) -> Result<bool> {
    if !holds_store(&config.dir) {
        return Ok(false);
    }
    match session.query_opt(&format!("SELECT FROM {} LIMIT 1", tables.log), &[]).await? {
        Some(_) => Err(Error::SeedTooLate { dir: config.dir.clone() }.into()),
        None => Ok(true),
    }
}

pub(super) async fn import(holder: &Holder, session: &Session) -> Result<()> {
    let dir = holder.config.dir.clone();
    info!("importing the restored backup in {dir:?}");
    let store = Store::open(holder.config.clone()).await?;
    let copied = copy(holder, session, &store).await;
    store.close().await?;
    copied?;
    let moved = dir.join(IMPORTED);
    put_away(&dir, &moved).map_err(|cause| Error::io("move the imported files to", &moved, cause))?;
    info!("imported the backup; {moved:?} can be deleted");
    Ok(())
}

async fn copy(holder: &Holder, session: &Session, store: &Store) -> Result<()> {
    let unreadable = |cause| Error::io("read the restored backup in", &holder.config.dir, cause);
    let (Tables { log, bodies, .. }, upkeep) = (&holder.tables, Upkeep::new(holder, session));
    let insert = format!(
        "INSERT INTO {bodies} SELECT id, {ENTRY}, crc, data
         FROM fence, unnest($1::bigint[], $2::bigint[], $3::bytea[]) body (id, crc, data)"
    );
    let (mut pieces, mut part) = (store.contents().await.map_err(unreadable)?.pieces, 0);
    session.batch_execute("BEGIN").await?;
    while let Some(piece) = pieces.try_next().await.map_err(unreadable)? {
        match piece {
            Piece::State(data) => {
                upkeep.write_part(ENTRY, part, false, &data).await?;
                part += 1;
            }
            Piece::Bodies(bodies) => {
                let (ids, data): (Vec<_>, Vec<_>) =
                    bodies.iter().map(|(id, body)| (id.0 as i64, &body[..])).unzip();
                let crcs: Vec<_> =
                    ids.iter().zip(&data).map(|(&id, body)| checksum([id, ENTRY], body)).collect();
                upkeep.change(&insert, &[&ids, &crcs, &data]).await?;
            }
        }
    }
    upkeep.write_part(ENTRY, part, true, &[]).await?;
    let begin = format!("INSERT INTO {log} SELECT {ENTRY}, {ENTRY}, $1, '' FROM fence");
    upkeep.change(&begin, &[&checksum([ENTRY, ENTRY], &[])]).await?;
    Ok(session.batch_execute("COMMIT").await?)
}

/// A backup is restored only into an empty directory, so every file there is the seed's.
fn put_away(dir: &Path, to: &Path) -> io::Result<()> {
    fs::create_dir_all(to)?;
    for entry in fs::read_dir(dir)?.collect::<io::Result<Vec<_>>>()? {
        if entry.file_type()?.is_file() {
            fs::rename(entry.path(), to.join(entry.file_name()))?;
        }
    }
    fs::File::open(dir)?.sync_all()
}
