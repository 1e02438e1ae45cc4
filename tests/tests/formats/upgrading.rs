//! `ferrymq cluster upgrade` on brokers of several nodes, and the refusal of a level that this release does not know.

use std::fs;
use std::path::Path;

use bytes::Bytes;
use ferrymq_proto::record::record::Kind;
use ferrymq_proto::record::{Record, Records};
use ferrymq_store::backup::{self, Contents, Piece};
use ferrymq_tests::postgres::Postgres;
use ferrymq_tests::{Cluster, Node, Process, WATCHER, ferrymq, wait_until};
use futures_util::{FutureExt, StreamExt, stream};
use prost::Message as _;
use serde_json::{Value, json};

use crate::sample::{Sample, back_up};
use crate::{HIGHEST, run, samples};

const UPGRADE: &str = "cluster upgrade --yes";

fn level(node: &Node) -> Value {
    node.status()["format"]["level"].clone()
}

/// The version in the manifest's preamble, which a release checks before anything else.
fn label(data_dir: &Path) -> u32 {
    let dir = ferrymq_shared::newest_store(data_dir).unwrap().unwrap_or(data_dir.to_owned());
    u32::from_le_bytes(fs::read(dir.join("manifest")).unwrap()[8..12].try_into().unwrap())
}

fn knowing_all(names: &[&str]) -> Value {
    names.iter().map(|name| json!({ "name": name, "lowest": 1, "highest": HIGHEST })).collect()
}

#[track_caller]
fn assert_says(text: &str, parts: &[&str]) {
    assert!(parts.iter().all(|part| text.contains(part)), "{parts:?} in {text}");
}

#[test]
fn a_new_broker_is_at_the_highest_level_already() {
    let share = Cluster::builder().nodes(2).data_dir("share").ha("mode = 'shared-file'");
    for builder in [Cluster::builder(), Cluster::builder().raft(3).ha("election_timeout = '1s'"), share] {
        let cluster = builder.start();
        let master = cluster.master();
        wait_until("the label", || label(&master.data_dir) == HIGHEST);
        assert_says(&run(master, 0, UPGRADE), &[&format!("at format level {HIGHEST} already")]);
        assert!(!run(master, 0, "audit list").contains("upgrade"));
    }
}

#[test]
fn a_raft_broker_is_upgraded_through_a_standby_once_every_member_answers() {
    let cluster = Sample::Backup.unpack(&samples(), Cluster::builder().raft(3).ha("election_timeout = '2s'"));
    cluster.start_all();
    let [standby, absent] = cluster.standbys()[..] else { panic!("two standbys") };
    absent.kill();
    assert_says(&run(standby, 1, UPGRADE), &["stays at format level 1", &format!("node {:?}", absent.name)]);
    assert_says(&run(standby, 2, "cluster upgrade"), &["--yes"]);
    absent.start();
    cluster.await_ready();
    assert!(cluster.nodes().iter().all(|node| level(node) == 1 && label(&node.data_dir) == 1));

    let done: Value =
        serde_json::from_str(&run(standby, 0, &format!("{UPGRADE} --reason tidy --json"))).unwrap();
    let members = knowing_all(&["a", "b", "c"]);
    assert_eq!(done, json!({ "previous_level": 1, "level": HIGHEST, "members": members }));
    assert_eq!(cluster.master().status()["format"], json!({ "level": HIGHEST, "members": members }));
    assert_says(&run(cluster.master(), 0, "status"), &["node levels", &format!("c 1-{HIGHEST}")]);
    assert_says(&run(standby, 0, "audit list"), &["upgrade", "tidy"]);

    // A node that has lost its data learns the level with the rest.
    absent.kill();
    assert_says(&run(standby, 0, UPGRADE), &["already"]);
    absent.wipe();
    absent.start();
    cluster.await_ready();
    for node in cluster.nodes() {
        wait_until("the label", || level(node) == HIGHEST && label(&node.data_dir) == HIGHEST);
    }
}

fn a_shared_store_is_upgraded_once_every_node_runs(
    sample: Sample,
    remedy: &str,
    label: impl Fn(&Node) -> u32,
) {
    let cluster = sample.unpack(&samples(), sample.builder().nodes(2));
    cluster.start_all();
    let (master, standby) = (cluster.master(), cluster.standbys()[0]);
    let both = knowing_all(&["a", "b"]);
    wait_until("both to sign in", || master.status()["format"] == json!({ "level": 1, "members": both }));
    assert_says(&run(standby, 3, UPGRADE), &[&format!("ask the master, node {:?}", master.name)]);

    standby.terminate();
    wait_until("it to be missed", || master.status()["format"]["members"] != both);
    assert_says(&run(master, 1, UPGRADE), &[&format!("node {:?} cannot be asked", standby.name), remedy]);
    assert_eq!(label(master), 1);
    standby.start();
    wait_until("it to sign in", || master.status()["format"]["members"] == both);
    assert_says(&run(master, 0, UPGRADE), &[&format!("from 1 to {HIGHEST}")]);
    assert_eq!(label(master), HIGHEST);
    master.kill();
    assert_eq!(level(cluster.master()), HIGHEST);
}

#[test]
fn a_share_is_upgraded_once_every_node_runs() {
    a_shared_store_is_upgraded_once_every_node_runs(Sample::Share, ".level", |node| label(&node.data_dir));
}

#[test]
#[ignore = "needs PostgreSQL; run tests/run"]
fn a_database_is_upgraded_once_every_node_runs() {
    let server = Postgres::start();
    let label = |_: &Node| server.sql("SELECT schema_version FROM ferrymq_brokers").parse().unwrap();
    a_shared_store_is_upgraded_once_every_node_runs(Sample::Database(&server), "ferrymq_1_nodes", label);
}

#[test]
fn only_an_admin_upgrades_and_a_backup_keeps_the_level() {
    let users = format!("{WATCHER}\n[[user]]\nname = 'ann'\npassword = 'acting'\nrole = 'admin'");
    let cluster = Sample::Standalone.unpack(&samples(), Cluster::builder().config(&users));
    cluster.start_all();
    let node = cluster.master();
    let upgrade_as = |user: &str, password: &str| {
        let file = cluster.dir().join("password");
        fs::write(&file, password).unwrap();
        node.command(&[
            "cluster",
            "upgrade",
            "--yes",
            "--user",
            user,
            "--password-file",
            file.to_str().unwrap(),
        ])
    };
    assert_says(&upgrade_as("watcher", "watching").1.stderr(), &["is a viewer"]);
    assert_eq!(level(node), 1);
    assert_eq!(upgrade_as("ann", "acting").0, Some(0));

    node.terminate();
    fs::write(&node.config, fs::read_to_string(&node.config).unwrap().replace(&users, "")).unwrap();
    cluster.start_all();
    let (file, restored) = (cluster.dir().join("kept"), cluster.dir().join("restored"));
    fs::write(&file, back_up(&cluster)).unwrap();
    assert_eq!(Process::run(ferrymq().arg("restore").arg(file).arg("--data-dir").arg(&restored)).0, Some(0));
    assert_eq!(label(&restored), HIGHEST);
}

#[test]
fn a_backup_of_an_unknown_level_is_refused_by_name_and_leaves_nothing_behind() {
    let records = vec![Record { kind: Some(Kind::Level(HIGHEST + 1)) }];
    let frame = Records { records, continues: false }.encode_to_vec();
    let state = Bytes::from([&(frame.len() as u32).to_le_bytes()[..], &frame].concat());
    let contents = Contents { bytes: 0, pieces: stream::iter([Ok(Piece::State(state))]).boxed() };
    let pieces = backup::encode("test".into(), std::time::UNIX_EPOCH, contents).collect::<Vec<_>>();
    let dir = tempfile::tempdir().unwrap();
    let (file, data_dir) = (dir.path().join("backup"), dir.path().join("data"));
    fs::write(&file, pieces.now_or_never().unwrap().concat()).unwrap();

    let (code, restore) = Process::run(ferrymq().arg("restore").arg(file).arg("--data-dir").arg(&data_dir));
    assert_eq!(code, Some(1));
    assert_says(&restore.stderr(), &[&format!("format level {}, but this release knows only", HIGHEST + 1)]);
    assert!(!data_dir.exists());
}
