//! Each sample holds every kind of record, and this release makes the same of it as the one that wrote it.

use std::collections::BTreeSet;

use ferrymq_proto::record::Record;
use ferrymq_proto::record::record::Kind;
use ferrymq_tests::Cluster;
use ferrymq_tests::postgres::Postgres;

use crate::records::{Stored, in_backup, kinds_missing};
use crate::sample::{Sample, back_up, unzip};
use crate::{HIGHEST, contents, run, samples};

/// Only a checkpoint holds `backlog` and `suspect`. A log has `incarnation` only at its very start, and `reserve` only
/// after 2^35 messages.
const NOT_IN_THE_LOG: [&str; 4] = ["backlog", "incarnation", "reserve", "suspect"];

/// These only change what another kind of record states in a checkpoint.
const NOT_IN_A_CHECKPOINT: [&str; 15] = [
    "cancel_schedules",
    "clear_marks",
    "delete_exchange",
    "delete_queue",
    "drop_will",
    "enqueue",
    "fail",
    "forget_producers",
    "progress",
    "redefine",
    "remove",
    "unbind",
    "unschedule",
    "unstage",
    "untie",
];

fn stored(sample: Sample, cluster: &Cluster) -> Stored {
    match sample {
        Sample::Database(server) => Stored::in_database(server),
        _ => Stored::in_directory(&cluster.nodes()[0].data_dir),
    }
}

fn assert_has_every_kind_of_record(sample: Sample, cluster: &Cluster) {
    let checkpoint = if let Sample::Backup = sample {
        in_backup(&unzip(&sample.file(&samples()))).0
    } else {
        let Stored { checkpoint, log } = stored(sample, cluster);
        assert_eq!(kinds_missing(&log), BTreeSet::from(NOT_IN_THE_LOG));
        checkpoint
    };
    assert_eq!(kinds_missing(&checkpoint), BTreeSet::from(NOT_IN_A_CHECKPOINT));
}

/// False for what differs between two runs of the same release, or by an upgrade.
fn is_content(record: &Record) -> bool {
    match &record.kind {
        Some(Kind::Reserve(_) | Kind::Incarnation(_) | Kind::Level(_)) => false,
        Some(Kind::Action(action)) => !["backup", "upgrade"].contains(&action.action.as_str()),
        _ => true,
    }
}

/// Record by record and body by body.
fn assert_state_is_as_its_writer_read_it(sample: Sample, cluster: &Cluster) {
    let (records, bodies) = in_backup(&back_up(cluster));
    let (wanted, wanted_bodies) = in_backup(&unzip(&sample.reading(&samples())));
    let [records, wanted] = [records, wanted].map(|all| Vec::from_iter(all.into_iter().filter(is_content)));
    for (record, wanted) in records.iter().zip(&wanted) {
        assert_eq!(record, wanted);
    }
    assert_eq!(records.len(), wanted.len());
    assert!(bodies == wanted_bodies, "the bodies differ");
}

fn opens_whole_at_the_first_level(sample: Sample) {
    let cluster = sample.unpack(&samples(), sample.builder());
    assert_has_every_kind_of_record(sample, &cluster);
    cluster.start_all();
    assert_state_is_as_its_writer_read_it(sample, &cluster);
    contents::assert_clients_find_everything(&cluster, sample);
    assert_eq!(cluster.master().status()["format"]["level"], 1);

    // So the release that wrote the sample could take it back.
    cluster.master().terminate();
    let Stored { checkpoint, log } = stored(sample, &cluster);
    kinds_missing(&[checkpoint, log].concat());
}

fn opens_whole_after_an_upgrade(sample: Sample) {
    let cluster = sample.unpack(&samples(), sample.builder());
    cluster.start_all();
    run(cluster.master(), 0, "cluster upgrade --yes");
    assert_state_is_as_its_writer_read_it(sample, &cluster);
    contents::assert_clients_find_everything(&cluster, sample);
    assert_eq!(cluster.master().status()["format"]["level"], HIGHEST);
}

fn opens_whole(sample: Sample) {
    opens_whole_at_the_first_level(sample);
    opens_whole_after_an_upgrade(sample);
}

#[test]
fn a_standalone_directory_opens_whole() {
    opens_whole(Sample::Standalone);
}

#[test]
fn a_raft_directory_opens_whole() {
    opens_whole(Sample::Raft);
}

#[test]
fn a_share_opens_whole() {
    opens_whole(Sample::Share);
}

#[test]
fn a_backup_opens_whole() {
    opens_whole(Sample::Backup);
}

#[test]
#[ignore = "needs PostgreSQL; run tests/run"]
fn a_database_opens_whole() {
    opens_whole(Sample::Database(&Postgres::start()));
}
