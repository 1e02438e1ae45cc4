//! A torn tail is cut unaided. Anything else is named, and then refilled or salvaged.

use std::fs;
use std::path::{Path, PathBuf};
use std::process::Command;

use ferrymq_tests::{Cluster, Node, Process, ferrymq, wait_until};
use serde_json::{Value, json};

use crate::bulk::flood;
use crate::client::{Connection, KIB, MIB, assert_holds, body, send};
use crate::{assert_says, count, image, raft, run, run_json};

fn store(code: i32, verb: &str, dir: &Path) -> Value {
    run_json(code, &[&"store", &verb, &"--data-dir", &dir])
}

fn files(node: &Node, extension: &str) -> Vec<PathBuf> {
    let all = fs::read_dir(&node.data_dir).unwrap().map(|item| item.unwrap().path());
    let mut files: Vec<_> =
        all.filter(|path| path.extension().is_some_and(|found| found == extension)).collect();
    files.sort();
    files
}

/// The segment that holds a message, and an offset within its body.
fn find(node: &Node, number: u64) -> (PathBuf, usize) {
    let wanted = body(number, KIB).slice(100..132);
    let within = |file: PathBuf| {
        let content = fs::read(&file).ok()?;
        Some((
            file,
            (0..content.len()).find(|&at| content[at] == wanted[0] && content[at..].starts_with(&wanted))?,
        ))
    };
    files(node, "segment").into_iter().find_map(within).expect("a segment holds the message")
}

fn flip((file, offset): &(PathBuf, usize)) {
    let mut content = fs::read(file).unwrap();
    content[*offset] ^= 0x10;
    fs::write(file, content).unwrap();
}

/// Where the record begins that holds this place.
fn record_around((file, offset): (PathBuf, usize)) -> (PathBuf, usize) {
    let start = fs::read(&file).unwrap()[..offset].windows(4).rposition(|bytes| bytes == b"FMQr").unwrap();
    (file, start)
}

/// A backup waits for a checkpoint of everything.
fn checkpoint(cluster: &Cluster) {
    run(0, &[&"backup", &"--url", &cluster.master().http.to_string(), &cluster.dir().join("backup")]);
}

/// A stopped node with 600 messages in a checkpoint and in more than one segment.
fn stopped() -> Cluster {
    let cluster = Cluster::standalone();
    flood(cluster.master(), "q", 0..600, KIB);
    checkpoint(&cluster);
    cluster.master().terminate();
    cluster
}

#[track_caller]
fn assert_refuses(node: &Node, file: &Path) {
    node.spawn();
    assert_eq!(node.wait().code(), Some(1));
    let salvage = format!("ferrymq store salvage --data-dir {:?}", node.data_dir);
    assert_says(node.log().lines().last().unwrap(), &[&file.to_string_lossy(), &salvage]);
}

/// Salvages the node's directory, which must stay as it is, and starts the node on the result.
#[track_caller]
fn salvage(cluster: &Cluster) -> Value {
    let dir = &cluster.nodes()[0].data_dir;
    let before = image(dir);
    let report = store(1, "verify", dir);
    assert_eq!(store(0, "salvage", dir), report, "verify says what salvage will do");
    assert!(image(dir) == before);
    fs::remove_dir_all(dir).unwrap();
    fs::rename(dir.with_extension("salvaged"), dir).unwrap();
    assert_eq!(store(0, "verify", dir)["store"]["mode"], "seed");
    cluster.start_all();
    report
}

#[test]
fn the_offline_commands_describe_a_sound_store_and_change_nothing() {
    let cluster = Cluster::standalone();
    let (node, dir) = (cluster.master(), &cluster.master().data_dir);
    send(node, "q", 0..10);
    assert_says(&run(1, &[&"store", &"verify", &"--data-dir", dir]), &["in use by another process"]);
    assert_says(&run(1, &[&"store", &"verify", &"--data-dir", &cluster.dir()]), &["holds no FerryMQ store"]);
    node.kill();
    let before = image(dir);
    assert_says(&run(0, &[&"store", &"verify", &"--data-dir", dir]), &["No damage", "10 bodies"]);
    assert_says(
        &run(0, &[&"store", &"inspect", &"--data-dir", dir]),
        &["standalone", "000000000001.segment"],
    );
    assert_eq!(count(&store(0, "inspect", dir), "q"), Some(10));
    assert_says(
        &run(2, &[&"store", &"salvage", &"--data-dir", dir, &"--into", &dir.join("new")]),
        &["never changes"],
    );
    assert!(image(dir) == before);
}

#[test]
fn half_a_record_a_zero_tail_or_an_empty_last_segment_starts_unaided() {
    let tears: [fn(&Node, &Path, usize); 4] = [
        |_, file, middle| fs::write(file, &fs::read(file).unwrap()[..middle]).unwrap(),
        |_, file, middle| fs::write(file, [&fs::read(file).unwrap()[..middle], &[0; 5000]].concat()).unwrap(),
        |node, _, _| fs::write(files(node, "segment").last().unwrap(), "").unwrap(),
        |node, _, _| fs::write(node.data_dir.join("000000000003.segment"), "").unwrap(),
    ];
    for (tear, kept) in tears.into_iter().zip([5, 5, 6, 6]) {
        let cluster = Cluster::standalone();
        let node = cluster.master();
        send(node, "q", 0..5);
        wait_until("the spare segment", || files(node, "segment").len() == 2);
        // As if the power had failed before the manifest could say that the last message was synced.
        checkpoint(&cluster);
        node.freeze();
        let mut before = image(&node.data_dir);
        before.retain(|file, _| file.extension().is_none_or(|extension| extension != "segment"));
        node.thaw();
        send(node, "q", 5..6);
        node.kill();
        before.into_iter().for_each(|(file, content)| fs::write(file, content).unwrap());
        let (file, middle) = find(node, 5);
        tear(node, &file, middle);
        assert_eq!(store(0, "verify", &node.data_dir)["torn_tail"].is_object(), kept == 5);
        cluster.start_all();
        assert_holds(&cluster, "q", 0..kept);
    }
}

#[test]
fn a_flipped_bit_in_an_old_body_is_refused_and_salvage_loses_that_message_alone() {
    let cluster = stopped();
    let node = &cluster.nodes()[0];
    let place = find(node, 100);
    flip(&place);
    assert_refuses(node, &place.0);
    assert_says(
        &run(1, &[&"store", &"verify", &"--data-dir", &node.data_dir]),
        &["LOST FROM", "bad checksum"],
    );

    let report = salvage(&cluster);
    let offset = report["damage"][0]["offset"].as_u64().unwrap();
    assert!((offset..offset + 2 * KIB as u64).contains(&(place.1 as u64)));
    assert_says(&node.log(), &[&format!("damaged at offset {offset}")]);
    let lost = Vec::from_iter(
        report["lost_messages"].as_array().unwrap().iter().map(|lost| [&lost["name"], &lost["place"]]),
    );
    assert_eq!(json!(lost), json!([["q", 101]]));
    assert_eq!(Connection::open(node.openwire).receive("q", 599), Vec::from_iter((0..100).chain(101..600)));
}

#[test]
fn a_flipped_bit_in_the_checkpoint_or_the_manifest_is_refused_and_salvage_loses_nothing() {
    for is_checkpoint in [true, false] {
        let cluster = stopped();
        let node = &cluster.nodes()[0];
        let place = match is_checkpoint {
            true => (files(node, "checkpoint").pop().unwrap(), 3000),
            false => (node.data_dir.join("manifest"), 50),
        };
        flip(&place);
        assert_refuses(node, &place.0);
        let report = salvage(&cluster);
        assert_eq!([&report["lost_messages"], &report["lost_entries"]], [&json!([]); 2]);
        assert_holds(&cluster, "q", 0..600);
    }
}

#[test]
#[ignore = "needs strace; run tests/run"]
fn a_file_that_the_disk_cannot_read_is_listed_and_the_rest_is_salvaged() {
    let cluster = stopped();
    let node = &cluster.nodes()[0];
    let (file, _) = find(node, 0);
    let failing = |call: &str, verb: &str, code: i32| {
        let mut strace = Command::new("strace");
        strace.args(["-f", "-o", "/dev/null", "-e", &format!("inject={call}:error=EIO"), "-P"]).arg(&file);
        strace.arg(ferrymq().get_program()).args(["store", verb, "--json", "--data-dir"]).arg(&node.data_dir);
        let (found, process) = Process::run(&mut strace);
        assert_eq!(found, Some(code));
        let report: Value = serde_json::from_str(&process.stdout()).expect("a report");
        let listed = json!({"file": file.file_name().unwrap().to_str(), "offset": 0, "what": "the disk cannot read it (I/O error)"});
        assert!(report["damage"].as_array().unwrap().contains(&listed), "{}", report["damage"]);
        report["lost_messages"].as_array().unwrap().len() as u64
    };
    let lost = failing("openat", "verify", 1);
    assert!((1..600).contains(&lost), "{lost}");
    assert_eq!(failing("pread64", "salvage", 0), lost);
    node.wipe();
    fs::rename(node.data_dir.with_extension("salvaged"), &node.data_dir).unwrap();
    cluster.start_all();
    assert_holds(&cluster, "q", lost..600);
}

#[test]
fn salvage_goes_on_past_an_unreadable_record_and_keeps_the_messages_of_a_queue_that_it_made() {
    let cluster = Cluster::standalone();
    let node = cluster.master();
    // With its first state put back, the directory is that of a node which never took a checkpoint.
    let manifest = fs::read(node.data_dir.join("manifest")).unwrap();
    let connection = Connection::open(node.openwire);
    for (number, queue) in (0..).zip(["old", "new", "new", "old"]) {
        connection.send(queue, number..number + 1, KIB);
    }
    node.terminate();
    fs::write(node.data_dir.join("manifest"), manifest).unwrap();
    let (file, start) = record_around(find(node, 1));
    flip(&(file.clone(), start + 30));
    assert_refuses(node, &file);

    let report = salvage(&cluster);
    assert_eq!(report["damage"][0]["offset"], start);
    assert_says(report["lost_entries"][0].as_str().unwrap(), &["Log entries"]);
    let names = report["queues"].as_array().unwrap().iter().filter_map(|queue| queue["name"].as_str());
    let connection = Connection::open(node.openwire);
    assert_eq!(connection.receive("old", 2), [0, 3]);
    assert_eq!(connection.receive(names.min().filter(|name| name.starts_with("SALVAGED.")).unwrap(), 1), [2]);
}

#[test]
fn damage_beyond_what_a_start_reads_is_found_without_a_consumer_and_then_refused_at_once() {
    let cluster = Cluster::standalone();
    let node = cluster.master();
    flood(node, "q", 0..100, MIB);
    // An idle store leaves its large segment, which then gets an index.
    let is_large = |file: &PathBuf| file.metadata().is_ok_and(|file| file.len() > MIB as u64);
    wait_until("the store to rest", || !files(node, "segment").iter().rev().take(2).any(is_large));
    checkpoint(&cluster);
    node.terminate();
    let file = files(node, "segment").into_iter().rfind(is_large).unwrap();
    let place = (file.clone(), file.metadata().unwrap().len() as usize - 100 * KIB);
    flip(&place);
    assert_refuses(node, &place.0);
    assert_eq!(files(node, "suspect").len(), 1);
    let starts = node.log().matches("started").count();
    assert_refuses(node, &place.0);
    assert_eq!(node.log().matches("started").count(), starts);
}

#[test]
fn the_directory_of_a_raft_node_is_salvaged_into_a_standalone_broker() {
    let cluster = raft().start();
    let master = cluster.master();
    send(master, "q", 0..20);
    assert_eq!(Connection::open(master.openwire).receive("q", 5), [0, 1, 2, 3, 4]);
    cluster.kill_all();
    let alone = Cluster::builder().prepare();
    let into = &alone.nodes()[0].data_dir;
    assert_says(
        &run(0, &[&"store", &"salvage", &"--data-dir", &master.data_dir, &"--into", into]),
        &["Saved"],
    );
    alone.start_all();
    assert_holds(&alone, "q", 5..20);
}

#[test]
fn a_raft_node_with_a_flipped_bit_is_refilled_from_its_peers() {
    let cluster = raft().start();
    flood(cluster.master(), "q", 0..600, KIB);
    for (round, node) in cluster.nodes().iter().take(2).enumerate() {
        wait_until("the node to have every message", || {
            count(&node.get("/api/v1/storage").1, "q") == Some(600)
        });
        wait_until("a checkpoint", || {
            let manifest = node.data_dir.join("manifest").metadata().unwrap().modified().unwrap();
            let counts =
                |file: &PathBuf| file.metadata().is_ok_and(|file| file.modified().unwrap() <= manifest);
            files(node, "checkpoint").first().is_some_and(counts)
        });
        node.terminate();
        match round {
            0 => flip(&find(node, 100)),
            _ => files(node, "checkpoint").into_iter().for_each(|file| flip(&(file, 60))),
        }
        node.start();
        node.await_log("to be refilled");
        wait_until("the node to vote again", || node.get("/readyz?voter").0 == 200);
        cluster.await_ready();
        assert_eq!(count(&node.get("/api/v1/storage").1, "q"), Some(600));
    }
    cluster.nodes()[2].kill();
    assert_holds(&cluster, "q", 0..600);
}
