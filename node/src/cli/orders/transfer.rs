//! `export` and `import`. Both check the whole file before they let it count.

use std::fs::File;
use std::io::{self, Read, Write};
use std::path::{Path, PathBuf};
use std::thread::sleep;
use std::time::{Duration, Instant};

use indicatif::{ProgressBar, ProgressFinish};
use serde_json::json;

use super::audit::{self, OUTAGE_MAX};
use super::selection::{Fields, query};
use crate::archive::{self, Reader};
use crate::cli::Failure;
use crate::cli::consent::Why;
use crate::cli::output::Format;
use crate::cli::remote::Remote;
use crate::cli::storage::{progress_bar, stoppable};

const PIECE_BYTES: usize = 256 << 10;
/// How many outages an import sits out.
const OUTAGES_MAX: u32 = 20;
const PAUSE: Duration = Duration::from_millis(200);

#[derive(Debug, thiserror::Error)]
enum Fault {
    #[error(transparent)]
    Io(#[from] io::Error),
    #[error(transparent)]
    Archive(#[from] archive::Error),
}

/// Copies a whole export, and returns how many messages it has.
fn check(mut from: impl Read, mut copy: impl Write) -> Result<u64, Fault> {
    let (mut reader, mut piece) = (Reader::new(u64::MAX), vec![0; PIECE_BYTES]);
    loop {
        match from.read(&mut piece)? {
            0 => return Ok(reader.finish()?),
            count => {
                reader.push(&piece[..count], &mut Vec::new())?;
                copy.write_all(&piece[..count])?;
            }
        }
    }
}

pub fn export(
    remote: &Remote,
    format: &Format,
    fields: Fields,
    file: PathBuf,
    why: &Why,
) -> Result<(), Failure> {
    if file.symlink_metadata().is_ok() {
        return Err(Failure::mistake(format!(
            "{file:?} exists; an export replaces nothing, so name a new file"
        )));
    }
    let (remote, path) = (remote.clone(), why.add_to(&format!("/api/v1/messages/export?{}", query(fields))));
    let name = file.to_string_lossy().into_owned();
    let count = stoppable(move |stop| {
        let failed = |fault: Fault| Failure::new(format!("nothing was exported to {file:?}: {fault}"));
        let dir = file.parent().filter(|dir| !dir.as_os_str().is_empty()).unwrap_or(Path::new("."));
        let draft = tempfile::Builder::new().prefix(".ferrymq-").suffix(".partial").tempfile_in(dir);
        let draft = draft.map_err(|error| failed(error.into()))?;
        let style =
            indicatif::ProgressStyle::with_template("exporting {bytes}").expect("the template is valid");
        let bar = ProgressBar::no_length().with_style(style).with_finish(ProgressFinish::AndClear);
        let count = check(bar.wrap_read(remote.download(&path, stop)?), draft.as_file()).map_err(failed)?;
        // A purge may follow at once, and leave this file as the only copy.
        let kept = draft.as_file().sync_all().and_then(|()| Ok(draft.persist_noclobber(&file)?));
        kept.and_then(|_| File::open(dir)?.sync_all()).map_err(|error| failed(error.into()))?;
        Ok(count)
    })?;
    format.show(&json!({ "file": name, "count": count }), |_| format!("Wrote {count} messages to {name:?}."))
}

pub fn import(
    remote: &Remote,
    format: &Format,
    mut fields: Fields,
    file: &Path,
    resume: Option<String>,
    why: &Why,
) -> Result<(), Failure> {
    let refused = |fault: Fault| Failure::mistake(format!("nothing was imported from {file:?}: {fault}"));
    let open = |doing| {
        let opened = File::open(file).and_then(|opened| Ok((opened.metadata()?, opened)));
        match opened.map_err(|error| refused(error.into()))? {
            (about, opened) if about.is_file() => Ok(progress_bar(doing, about.len()).wrap_read(opened)),
            _ => Err(refused(io::Error::other("it is read twice, so it must be a plain file").into())),
        }
    };
    check(open("checking")?, io::sink()).map_err(refused)?;

    let key = resume.unwrap_or_else(|| format!("{:016x}", fastrand::u64(..)));
    fields.push(("key", key.clone()));
    let path = why.add_to(&format!("/api/v1/messages/import?{}", query(fields)));
    // A wrong address fails here at once, and is not taken for a failover.
    remote.get("/api/v1/status")?;
    let mut outages = 0;
    let failure = loop {
        match remote.upload(&path, archive::MEDIA_TYPE, &mut open("importing")?) {
            Ok(action) => return audit::follow(remote, format, action),
            // The key keeps what has arrived from being stored again.
            Err(error) if error.may_pass() && outages < OUTAGES_MAX && master_returns(remote) => outages += 1,
            Err(error) => break Failure::from(error),
        }
    };
    let advice = format!("\nTo add only what is missing, run the command again with --resume {key}");
    Err(Failure { text: failure.text + &advice, ..failure })
}

fn master_returns(remote: &Remote) -> bool {
    let since = Instant::now();
    while since.elapsed() < OUTAGE_MAX {
        sleep(PAUSE);
        if !remote.get("/api/v1/audit?limit=1").is_err_and(|error| error.may_pass()) {
            return true;
        }
    }
    false
}
