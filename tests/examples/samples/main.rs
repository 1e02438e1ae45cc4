//! Writes the sample stores with whichever `ferrymq` `FERRYMQ_BIN` names. `tests/write-samples` runs it.
//!
//! A node takes a checkpoint after two idle seconds, which would swallow the late part. The tests of the samples fail
//! if that has happened on a busy machine.

#[allow(dead_code, reason = "the tests use the rest")]
#[path = "../../tests/formats/clients.rs"]
mod clients;
mod history;
#[allow(dead_code, reason = "the tests use the rest")]
#[path = "../../tests/formats/sample.rs"]
mod sample;

use std::fs::{self, File};
use std::io::Write;
use std::path::{Path, PathBuf};

use ferrymq_tests::postgres::Postgres;
use flate2::Compression;
use flate2::write::GzEncoder;

use self::history::Peer;
use self::sample::{PARTS, Sample, back_up};

fn zip(file: &Path, bytes: &[u8]) {
    fs::create_dir_all(file.parent().unwrap()).unwrap();
    let mut encoder = GzEncoder::new(File::create(file).unwrap(), Compression::best());
    encoder.write_all(bytes).unwrap();
    encoder.finish().unwrap();
}

/// Without `reserve`, which only holds disk space, and which a node makes again.
fn archive(data_dir: &Path) -> Vec<u8> {
    let store = ferrymq_shared::newest_store(data_dir).unwrap().unwrap_or(data_dir.to_owned());
    fs::remove_file(store.join("reserve")).ok();
    let mut archive = tar::Builder::new(Vec::new());
    archive.mode(tar::HeaderMode::Deterministic);
    archive.append_dir_all(".", data_dir).unwrap();
    archive.into_inner().unwrap()
}

/// Returns the backup that was taken between the two parts.
fn write(sample: Sample, dir: &Path) -> Vec<u8> {
    let [early, late] = PARTS.map(Peer::prepare);
    let tables = [history::SETTINGS, &early.bridge(), &late.bridge()].join("\n");
    let cluster = sample.builder().config(&tables).start();
    let node = &cluster.nodes()[0];
    history::begin(&cluster);
    let _early_clients = history::part(&cluster, &early);
    let backup = back_up(&cluster);
    let _late_clients = history::part(&cluster, &late);
    node.kill();
    let bytes = if let Sample::Database(server) = sample { server.dump() } else { archive(&node.data_dir) };
    zip(&sample.file(dir), &bytes);
    backup
}

fn main() {
    let dir = PathBuf::from(std::env::args_os().nth(1).expect("usage: tests/write-samples"));
    let server = Postgres::start();
    let others = [Sample::Raft, Sample::Share, Sample::Database(&server)];
    zip(&Sample::Backup.file(&dir), &write(Sample::Standalone, &dir));
    for sample in others {
        write(sample, &dir);
    }
    for sample in [Sample::Standalone, Sample::Backup].into_iter().chain(others) {
        let cluster = sample.unpack(&dir, sample.builder());
        cluster.start_all();
        zip(&sample.reading(&dir), &back_up(&cluster));
    }
}
