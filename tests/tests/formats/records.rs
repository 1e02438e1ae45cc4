//! Reads the records in a backup, a checkpoint or a log, and names their kinds.

use std::collections::{BTreeMap, BTreeSet};
use std::convert::Infallible;
use std::path::Path;

use bytes::Bytes;
use ferrymq_proto::record::{Record, Records};
use ferrymq_store::backup::Reader;
use ferrymq_store::survey::{Event, Survey};
use ferrymq_tests::postgres::Postgres;
use prost::Message as _;

/// By field number, as `record.proto` lists them.
fn kinds_of_the_first_level() -> BTreeMap<u32, &'static str> {
    let (_, kinds) = include_str!("../../../proto/ferrymq/record.proto").split_once("oneof kind {").unwrap();
    let (kinds, _) = kinds.split_once("only while format level 2").unwrap();
    let field = |line: &'static str| match Vec::from_iter(line.strip_suffix(';')?.split_whitespace())[..] {
        [_, name, "=", number] => Some((number.parse().ok()?, name)),
        _ => None,
    };
    kinds.lines().filter_map(field).collect()
}

/// The kinds of the first level that are not among the records. Panics at a record of another level.
pub fn kinds_missing(records: &[Record]) -> BTreeSet<&'static str> {
    let kinds = kinds_of_the_first_level();
    let mut missing = BTreeSet::from_iter(kinds.values().copied());
    for record in records {
        let (number, _) = prost::encoding::decode_key(&mut &record.encode_to_vec()[..]).unwrap();
        missing.remove(kinds.get(&number).unwrap_or_else(|| panic!("{record:?} is not of the first level")));
    }
    missing
}

fn in_batch(batch: &[u8]) -> Vec<Record> {
    Records::decode(batch).unwrap().records
}

fn in_checkpoint(mut state: &[u8]) -> Vec<Record> {
    let mut records = Vec::new();
    while let Some((length, rest)) = state.split_first_chunk() {
        let (frame, rest) = rest.split_at(u32::from_le_bytes(*length) as usize);
        records.extend(in_batch(frame));
        state = rest;
    }
    records
}

/// With the bodies, by id.
pub fn in_backup(backup: &[u8]) -> (Vec<Record>, BTreeMap<u64, Bytes>) {
    let mut all = BTreeMap::new();
    let verified = Reader::open(backup).unwrap().verify(|_, bodies| {
        all.extend(bodies.iter().map(|(id, body)| (id.0, body.clone())));
        Ok::<_, Infallible>(())
    });
    (in_checkpoint(&verified.unwrap().unwrap().state), all)
}

#[derive(Default)]
pub struct Stored {
    pub checkpoint: Vec<Record>,
    /// What comes after the checkpoint.
    pub log: Vec<Record>,
}

impl Stored {
    /// Of a node that is not running.
    pub fn in_directory(data_dir: &Path) -> Self {
        let dir = ferrymq_shared::newest_store(data_dir).unwrap().unwrap_or(data_dir.to_owned());
        let mut stored = Self::default();
        let each = |event: Event| {
            match event {
                Event::Checkpoint(input) => {
                    let mut state = Vec::new();
                    input.read_to_end(&mut state).unwrap();
                    stored.checkpoint = in_checkpoint(&state);
                }
                Event::Batch(batch) => stored.log.extend(in_batch(&batch)),
                Event::EpochBegan => {}
                Event::Hole(hole) => panic!("{hole:?}"),
            }
            Ok::<_, ferrymq_store::Error>(())
        };
        Survey::take(&dir, |_, _| {}).unwrap().replay(each).unwrap();
        stored
    }

    pub fn in_database(server: &Postgres) -> Self {
        let rows = |from: &str| {
            let byte = |pair| u8::from_str_radix(str::from_utf8(pair).unwrap(), 16).unwrap();
            let text = server.sql(&format!("SELECT encode(data, 'hex') FROM {from}"));
            Vec::from_iter(text.lines().map(|line| Vec::from_iter(line.as_bytes().chunks(2).map(byte))))
        };
        let newest = "(SELECT max(entry) FROM ferrymq_1_checkpoints WHERE is_last)";
        let state = rows(&format!("ferrymq_1_checkpoints WHERE entry = {newest} ORDER BY part")).concat();
        let log = rows(&format!("ferrymq_1_log WHERE entry > {newest} ORDER BY entry"));
        Self {
            checkpoint: in_checkpoint(&state),
            log: log.iter().flat_map(|batch| in_batch(batch)).collect(),
        }
    }
}
