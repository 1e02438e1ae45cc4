//! What is particular to a share.

use std::collections::BTreeMap;
use std::fs;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};

use ferrymq_tests::{Node, wait_for, wait_until};

use crate::client::{Connection, KIB, assert_holds, body, send};
use crate::{LONG_LEASE, Store, assert_mentions, await_standby, await_takeover, reconfigure, refusal, roles};

/// Every name below the directory, with the time of its last change.
fn survey(dir: &Path) -> BTreeMap<PathBuf, (i64, i64)> {
    let mut found = BTreeMap::new();
    for path in fs::read_dir(dir).into_iter().flatten().flatten().map(|entry| entry.path()) {
        found.extend(survey(&path));
        found.extend(fs::metadata(&path).map(|file| (path, (file.ctime(), file.ctime_nsec()))));
    }
    found
}

fn sole_epoch(node: &Node) -> PathBuf {
    wait_for("the earlier epochs to be deleted", || {
        let entries = fs::read_dir(&node.data_dir).unwrap().map(|entry| entry.unwrap().path());
        let epochs: Vec<_> = entries.filter(|path| !path.ends_with("nodes")).collect();
        <[_; 1]>::try_from(epochs).ok().map(|[epoch]| epoch)
    })
}

fn replace_lock(node: &Node) {
    let lock = sole_epoch(node).join("lock");
    fs::remove_file(&lock).unwrap();
    fs::write(&lock, "").unwrap();
}

#[test]
fn a_waiting_standby_changes_nothing_in_the_store() {
    let cluster = Store::File.pair(LONG_LEASE).start();
    let (master, standby) = roles(&cluster);
    standby.kill();
    send(master, "q", 0..10);
    master.freeze();
    let stat = format!("/proc/{}/task", master.pid());
    wait_until("every thread to stop", || {
        let mut threads = fs::read_dir(&stat).unwrap().flatten();
        threads.all(|thread| {
            fs::read_to_string(thread.path().join("stat")).is_ok_and(|stat| stat.contains(") T "))
        })
    });

    let before = survey(cluster.dir().join("share").as_path());
    standby.start();
    wait_until("the standby to name the master", || standby.status()["master"] == master.name);
    standby.terminate();
    assert_eq!(survey(&master.data_dir), before);
}

/// An NFS client would remember that the name is missing, and a takeover would then pass over that epoch's store.
#[test]
#[ignore = "needs strace and the right to attach it; run tests/run"]
fn a_standby_looks_up_no_name_that_a_claim_has_yet_to_make() {
    let cluster = Store::File.pair(LONG_LEASE).start();
    let (master, standby) = roles(&cluster);
    let strace = standby.strace(&["-e", "trace=%file"]);
    fs::create_dir(master.data_dir.join("epoch-2")).unwrap();
    wait_until("the standby to see the claim", || standby.status()["master"].is_null());
    wait_until("a few looks at it", || strace.stderr().matches("/epoch-2").count() > 10);
    let calls = strace.stderr();
    assert!(!calls.contains("/epoch-2/"), "{calls}");
}

/// With this lease the master sends no heartbeat meanwhile, so only the fence before each confirm can stop it.
#[test]
fn a_frozen_master_whose_lock_was_replaced_confirms_and_damages_nothing() {
    let cluster = Store::File.pair(LONG_LEASE).start();
    let (first, second) = roles(&cluster);
    let stale = Connection::open(first.openwire);
    stale.send("q", 0..200, 8 * KIB);
    first.freeze();
    replace_lock(first);
    await_takeover(&cluster, second);
    let late: Vec<_> = (1000..1020).map(|number| stale.offer("q", number, KIB)).collect();
    send(second, "q", 200..250);

    first.thaw();
    assert!(late.into_iter().all(|confirm| stale.wait(confirm).is_err()));
    await_standby(first);
    first.await_log("another node has begun a later epoch");
    await_takeover(&cluster, second);
    second.kill();
    assert_holds(&cluster, "q", 0..250);
}

#[test]
fn a_takeover_from_a_master_that_is_still_writing_keeps_all_that_it_confirmed() {
    let cluster = Store::File.pair(LONG_LEASE).start();
    for round in 0..3 {
        let ((master, standby), queue) = (roles(&cluster), format!("q{round}"));
        let connection = Connection::open(master.openwire);
        let (mut confirmed, mut confirms) = (0, std::collections::VecDeque::new());
        for number in 0.. {
            if number == 200 {
                replace_lock(master);
            }
            let message = crate::client::message(&queue, number, 4 * KIB);
            confirms.extend(connection.wait(connection.client.send(message, None)));
            if number >= 32 {
                match confirms.pop_front().map(|confirm| connection.wait(confirm)) {
                    Some(Ok(_)) => confirmed += 1,
                    _ => break,
                }
            }
        }
        await_takeover(&cluster, standby);
        let stored = cluster.queue(&queue)["ready"].as_u64().unwrap();
        assert!(stored >= confirmed, "{stored} stored of {confirmed} confirmed");
        assert_holds(&cluster, &queue, 0..stored);
    }
}

#[test]
fn a_node_of_another_broker_or_mode_is_refused_and_deposes_nobody() {
    let cluster = Store::File.pair(LONG_LEASE).start();
    let (master, other) = roles(&cluster);
    let epoch = master.status()["epoch"].clone();
    other.kill();
    reconfigure(other, "name = \"test\"", "name = \"billing\"");
    assert_mentions(&refusal(other), &["belongs to the broker \"test\""]);
    reconfigure(other, &format!("mode = 'shared-file'\n{LONG_LEASE}"), "");
    assert_mentions(&refusal(other), &["is a share"]);
    send(master, "q", 0..1);
    assert_eq!(master.status()["epoch"], epoch);
}

#[test]
fn a_standalone_store_is_served_only_once_it_is_moved_into_the_share() {
    let cluster = Store::File.pair(LONG_LEASE).prepare();
    let node = &cluster.nodes()[0];
    let mode = format!("mode = 'shared-file'\n{LONG_LEASE}");
    reconfigure(node, &mode, "mode = 'none'");
    node.start();
    cluster.await_ready();
    send(node, "q", 0..10);
    node.terminate();
    reconfigure(node, "mode = 'none'", &mode);
    assert_mentions(&refusal(node), &["epoch-0/store"]);

    let aside = cluster.dir().join("aside");
    fs::rename(&node.data_dir, &aside).unwrap();
    fs::create_dir_all(node.data_dir.join("epoch-0")).unwrap();
    fs::rename(&aside, node.data_dir.join("epoch-0/store")).unwrap();
    cluster.start_all();
    assert_holds(&cluster, "q", 0..10);
}

#[test]
fn damage_and_a_lost_store_are_named() {
    let cluster = Store::File.pair(LONG_LEASE).start();
    let (master, standby) = roles(&cluster);
    standby.kill();
    (0..10).for_each(|number| send(master, "q", number..number + 1));
    master.terminate();
    let segment = sole_epoch(master).join("store/000000000001.segment");
    let mut content = fs::read(&segment).unwrap();
    let offset = content.windows(KIB).position(|bytes| bytes == body(3, KIB)).unwrap();
    content[offset] ^= 1;
    fs::write(&segment, content).unwrap();
    assert_mentions(&refusal(standby), &["000000000001.segment", "is damaged at offset"]);

    let stores = survey(&master.data_dir).into_keys().filter(|path| path.ends_with("store"));
    stores.for_each(|store| fs::remove_dir_all(store).unwrap());
    assert_mentions(&refusal(master), &["store\" is missing"]);
}
