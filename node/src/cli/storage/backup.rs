//! `backup` and `restore`. Both check the whole stream, and that every message in it has its body, before they let
//! anything they wrote count.

use std::fs::File;
use std::io::{self, BufReader, Read, Write};
use std::path::Path;

use bytes::Bytes;
use ferrymq_core::salvage::Salvage;
use ferrymq_log::BodyId;
use ferrymq_store::Seeder;
use ferrymq_store::backup::{ReadError, Reader};
use serde_json::{Value, json};
use tokio_util::sync::CancellationToken;

use super::{SEED_ADVICE, State, counts, go_on, progress_bar, time};
use crate::cli::Failure;
use crate::cli::consent::Why;
use crate::cli::output::{Format, fields};
use crate::cli::remote::Remote;
use crate::inventory;

/// Keeps a copy of what is read.
struct Tee<'a, R> {
    from: R,
    copy: &'a File,
    /// Kept apart, so that a full disk here is not blamed on the broker.
    write_error: &'a mut Option<io::Error>,
}

impl<R: Read> Read for Tee<'_, R> {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        let count = self.from.read(buffer)?;
        let written = self.copy.write_all(&buffer[..count]);
        written.map(|()| count).map_err(|error| self.write_error.insert(error).kind().into())
    }
}

pub fn take(
    remote: &Remote,
    file: &Path,
    why: &Why,
    format: &Format,
    stop: CancellationToken,
) -> Result<(), Failure> {
    let unwritable =
        |error: io::Error| Failure::new(format!("cannot write {file:?}: {error}; no backup was made"));
    if file.symlink_metadata().is_ok() {
        return Err(Failure::mistake(format!(
            "{file:?} exists; a backup replaces nothing, so name a new file"
        )));
    }
    let dir = file.parent().filter(|dir| !dir.as_os_str().is_empty()).unwrap_or(Path::new("."));
    let draft = tempfile::Builder::new()
        .prefix(".ferrymq-")
        .suffix(".partial")
        .tempfile_in(dir)
        .map_err(unwritable)?;

    let mut write_error = None;
    let from = remote.download(&why.add_to("/api/v1/backup"), stop)?;
    let refused = |error| Failure::new(format!("the broker's stream {error}; no backup was made"));
    let reader =
        Reader::open(Tee { from, copy: draft.as_file(), write_error: &mut write_error }).map_err(refused);
    let outcome = reader.and_then(|reader| read(reader, "backing up", refused, |_| Ok(())));
    write_error.map_or(Ok(()), Err).map_err(unwritable)?;
    let (_, manifest) = outcome?;

    draft.as_file().sync_all().map_err(unwritable)?;
    draft.persist_noclobber(file).map_err(|error| unwritable(error.error))?;
    let synced = File::open(dir).and_then(|dir| dir.sync_all());
    synced.map_err(|error| {
        Failure::new(format!("cannot sync {dir:?}, so a crash may lose {file:?}: {error}"))
    })?;
    show(format, &manifest, &format!("Wrote and verified {file:?}."))
}

/// Without `dir`, only checks.
pub fn restore(
    file: &Path,
    dir: Option<&Path>,
    format: &Format,
    stop: &CancellationToken,
) -> Result<(), Failure> {
    let refused = |error| Failure::new(format!("{file:?} {error}; nothing was restored"));
    let opened = File::open(file).map_err(ReadError::Io);
    let reader = opened.and_then(|file| Reader::open(BufReader::new(file))).map_err(refused)?;
    let mut seeder = dir.map(|dir| Seeder::create(dir, &reader.head.broker_name)).transpose()?;
    let (state, manifest) = read(reader, "reading", refused, |bodies| {
        go_on(stop)?;
        Ok(seeder.iter_mut().try_for_each(|seeder| seeder.push(bodies))?)
    })?;
    go_on(stop)?;
    let Some((seeder, dir)) = seeder.zip(dir) else {
        return show(format, &manifest, &format!("{file:?} is sound."));
    };
    seeder.raise_level(state.0.level())?;
    seeder.finish(&state)?;
    show(format, &manifest, &format!("Verified and restored into {dir:?}. {SEED_ADVICE}"))
}

/// Returns the state and the manifest of a backup that is whole.
fn read(
    reader: Reader<impl Read>,
    doing: &'static str,
    refused: impl Fn(ReadError) -> Failure,
    mut keep: impl FnMut(&[(BodyId, Bytes)]) -> Result<(), Failure>,
) -> Result<(State, Value), Failure> {
    let head = reader.head.clone();
    let bar = progress_bar(doing, head.bytes);
    let each = |bytes, bodies: &[_]| {
        bar.inc(bytes);
        keep(bodies)
    };
    let verified = reader.verify(each).map_err(&refused)??;
    let mut salvage = Salvage::default();
    salvage.restore(&mut &verified.state[..])?;
    let (state, inventory, losses) = salvage.finish(|ids| verified.bodies.covers(ids))?;
    if !losses.is_empty() {
        return Err(refused(ReadError::Failed(format!("{} messages lack their bodies", losses.len()))));
    }
    let mut manifest = inventory::describe(&inventory);
    manifest["backup"] = json!({
        "broker": head.broker_name,
        "began": time(head.began),
        "bytes": verified.length,
        "checksum": format!("{:032x}", verified.hash),
    });
    Ok((State(state), manifest))
}

fn show(format: &Format, manifest: &Value, outcome: &str) -> Result<(), Failure> {
    format.show(manifest, |manifest| {
        let about = fields(
            ["broker", "began", "bytes", "checksum"].map(|key| (key, manifest["backup"][key].clone())),
        );
        format!("{about}\n\n{}\n\n{outcome}", counts(manifest))
    })
}
