//! The first byte picks what the rest is: damage to a data directory, or what lies behind the checksums, which
//! damage never gets past: records, a message or a backup.

use std::convert::Infallible;
use std::ffi::OsString;
use std::io::{self, Write};
use std::ops::Range;
use std::path::Path;
use std::sync::LazyLock;
use std::time::Duration;
use std::{fs, iter};

use bytes::Bytes;
use ferrymq_core::Core;
use ferrymq_core::message::Message;
use ferrymq_core::settings::Settings;
use ferrymq_log::{Batch, BatchNumber, Bodies, BodyId, LogEvent, StateView};
use ferrymq_store::survey::Survey;
use ferrymq_store::{Error, LocalLog, Mode, Seeder, Store, StoreConfig, backup};
use tokio::runtime::{Builder, Runtime};

const SEEDED_BODIES: Range<u64> = 0..10;
const LOGGED_BODIES: Range<u64> = 10..50;

static RUNTIME: LazyLock<Runtime> =
    LazyLock::new(|| Builder::new_current_thread().enable_all().build().unwrap());
/// A sound directory, with every kind of file.
static FILES: LazyLock<Vec<(OsString, Vec<u8>)>> = LazyLock::new(|| {
    let dir = tempfile::tempdir().unwrap();
    RUNTIME.block_on(fill(dir.path()));
    let items = fs::read_dir(&dir).unwrap().map(Result::unwrap);
    let mut files = Vec::from_iter(items.map(|item| (item.file_name(), fs::read(item.path()).unwrap())));
    files.sort();
    files
});

pub fn seeds() -> Vec<Vec<u8>> {
    let damage = (0..FILES.len() as u8).map(|file| vec![0, file, 0, 40, 0, 0xFF]);
    let rest = [
        vec![1, 0x0A, 0],
        [&[2], &Message::default().encode()[..]].concat(),
        b"\x03FERRYMQ backup 1\n".into(),
    ];
    damage.chain(rest).collect()
}

pub fn run(input: &[u8]) {
    let Some((choice, input)) = input.split_first() else { return };
    match choice {
        0 => open_damaged(input),
        1 => apply(input),
        2 => drop(Message::decode(Bytes::copy_from_slice(input)).map(|message| message.content(1 << 20))),
        _ => {
            drop(backup::Reader::open(input).and_then(|backup| backup.verify(|_, _| Ok::<_, Infallible>(()))))
        }
    }
}

/// Any state that records lead to can be checkpointed and restored.
fn apply(records: &[u8]) {
    let mut core = Core::new(Settings::new("fuzz"));
    if core.apply(Bytes::copy_from_slice(records)).is_ok() {
        let mut state = Vec::new();
        core.checkpoint().write_to(&mut state).unwrap();
        core.restore(&mut &state[..]).unwrap();
    }
}

/// Each five bytes are a file, a kind of damage, an offset and a value. No body is ever read wrong.
fn open_damaged(damage: &[u8]) {
    let mut files = FILES.clone();
    for &[file, kind, low, high, value] in damage.as_chunks().0 {
        let file = usize::from(file) % files.len();
        let content = &mut files[file].1;
        let offset = usize::from(u16::from_le_bytes([low, high])) % (content.len() + 1);
        match kind % 5 {
            0 => content[offset..].iter_mut().take(1).for_each(|byte| *byte ^= value),
            1 => content[offset..].iter_mut().take(8 * usize::from(value)).for_each(|byte| *byte = 0),
            2 => content.truncate(offset),
            3 => content.extend(iter::repeat_n(value, offset % 64)),
            _ => files[file].1 = FILES[usize::from(value) % FILES.len()].1.clone(),
        }
    }
    let dir = tempfile::tempdir().unwrap();
    for (name, content) in files {
        fs::write(dir.path().join(name), content).unwrap();
    }
    drop(Survey::take(dir.path(), |_, _| {}).and_then(|survey| survey.replay(|_| Ok::<_, Error>(()))));
    RUNTIME.block_on(async {
        let Ok(store) = Store::open(config(dir.path())).await else { return };
        let ids = Vec::from_iter((SEEDED_BODIES.start..LOGGED_BODIES.end).map(BodyId));
        for (id, found) in iter::zip(ids.clone(), store.read(ids).await.unwrap_or_default()) {
            assert!(found.is_none_or(|found| found == body(id.0).1));
        }
        drop(store.close().await);
    });
}

fn config(dir: &Path) -> StoreConfig {
    StoreConfig {
        min_free_bytes: 0,
        segment_bytes: 4 << 10,
        idle: Duration::from_secs(3600),
        ..StoreConfig::new(dir, "fuzz", Mode::Standalone)
    }
}

fn body(id: u64) -> (BodyId, Bytes) {
    (BodyId(id), vec![id as u8 + 1; 200].into())
}

struct Seeded;

impl StateView for Seeded {
    fn write_to(&self, out: &mut dyn Write) -> io::Result<()> {
        out.write_all(b"state")
    }

    fn live_bodies(&self) -> Vec<Range<u64>> {
        Vec::from([SEEDED_BODIES])
    }
}

async fn fill(dir: &Path) {
    let mut seeder = Seeder::create(dir, "fuzz").unwrap();
    seeder.push(&Vec::from_iter(SEEDED_BODIES.map(body))).unwrap();
    seeder.finish(&Seeded).unwrap();
    let (sender, mut events) = tokio::sync::mpsc::channel(256);
    let log = LocalLog::open(config(dir), sender).await.unwrap();
    let master = loop {
        if let LogEvent::Elected(master) = events.recv().await.unwrap() {
            break master;
        }
    };
    for (number, id) in (1..).map(BatchNumber).zip(LOGGED_BODIES) {
        master.log.append(Batch {
            epoch: master.epoch,
            number,
            records: "records".into(),
            bodies: vec![body(id)],
        });
    }
    log.shutdown().await.unwrap();
}
