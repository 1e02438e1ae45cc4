//! What holds alike on a share and in a database.

use ferrymq_tests::load::{Fault, ledger_on};
use ferrymq_tests::postgres::Postgres;
use ferrymq_tests::{Process, ferrymq};

use crate::client::{Connection, KIB, MIB, assert_holds, send};
use crate::{LONG_LEASE, Store, await_standby, await_takeover, kit, roles};

macro_rules! in_both_modes {
    ($($(#[$needs:meta])? $case:ident,)*) => {$(
        mod $case {
            use super::*;

            #[test]
            $(#[$needs])?
            fn shared_file() {
                $case(Store::File);
            }

            #[test]
            #[ignore = "needs PostgreSQL; run tests/run"]
            fn postgres() {
                $case(Store::Database(&Postgres::start()));
            }
        }
    )*};
}

in_both_modes!(
    the_standby_refuses_clients_and_takes_over_as_soon_as_the_master_ends,
    a_thawed_master_confirms_nothing_and_becomes_a_standby,
    producers_wait_at_the_disk_limit_until_consumers_drain,
    a_backup_under_load_seeds_a_new_broker,
    #[ignore = "needs Java; run tests/run"]
    the_master_behaves_like_classic,
    #[ignore = "needs Java; run tests/run"]
    policies_hold,
    #[ignore = "needs Java; run tests/run"]
    jms_promises_hold_through_crashes,
    #[ignore = "needs Java; run tests/run"]
    every_message_is_accounted_for_when_the_master_is_killed,
);

fn the_standby_refuses_clients_and_takes_over_as_soon_as_the_master_ends(store: Store) {
    let cluster = store.pair(LONG_LEASE).start();
    let (first, second) = roles(&cluster);
    await_standby(second);
    assert_eq!(second.status()["master"], first.name);
    send(first, "q", 0..100);
    assert_eq!(Connection::open(first.openwire).receive("q", 10), Vec::from_iter(0..10));

    first.kill();
    await_takeover(&cluster, second);
    let connection = Connection::open(second.openwire);
    connection.send("q", 100..200, KIB);
    connection.send("q", 200..201, 3 * MIB);
    first.start();
    await_standby(first);

    second.terminate();
    await_takeover(&cluster, first);
    assert_holds(&cluster, "q", 10..201);
}

fn a_thawed_master_confirms_nothing_and_becomes_a_standby(store: Store) {
    let cluster = store.pair("").start();
    let (first, second) = roles(&cluster);
    let stale = Connection::open(first.openwire);
    stale.send("q", 0..50, KIB);
    first.freeze();
    let late: Vec<_> = (1000..1020).map(|number| stale.offer("q", number, KIB)).collect();

    await_takeover(&cluster, second);
    second.await_log("no heartbeat for 3s");
    send(second, "q", 50..100);
    first.thaw();
    assert!(late.into_iter().all(|confirm| stale.wait(confirm).is_err()));
    await_standby(first);
    await_takeover(&cluster, second);
    send(second, "q", 100..150);

    // The same process serves again, and from the store alone.
    second.kill();
    await_takeover(&cluster, first);
    assert_holds(&cluster, "q", 0..150);
}

fn producers_wait_at_the_disk_limit_until_consumers_drain(store: Store) {
    const TWICE_THE_DISK: u64 = 256;
    let cluster =
        store.pair(LONG_LEASE).config("[limits]\ndisk_bytes = '8MiB'\ncache_bytes = '1MiB'").start();
    let (first, second) = roles(&cluster);
    let producer = Connection::open(first.openwire);
    let offer = |producer: &Connection, from| {
        Vec::from_iter((from..TWICE_THE_DISK).map(|number| producer.offer("q", number, 64 * KIB)))
    };
    let _held = offer(&producer, 0);
    first.await_log("at its disk limit");

    first.kill();
    await_takeover(&cluster, second);
    let stored = cluster.queue("q")["ready"].as_u64().unwrap();
    assert!(stored * 64 * KIB as u64 <= 12 * MIB as u64, "{stored} messages are stored");
    let producer = Connection::open(second.openwire);
    let confirms = offer(&producer, stored);
    second.await_log("at its disk limit");

    let received = Connection::open(second.openwire).receive("q", TWICE_THE_DISK as usize);
    assert_eq!(received, Vec::from_iter(0..TWICE_THE_DISK));
    confirms.into_iter().for_each(|confirm| producer.wait(confirm).expect("held, not refused"));
}

fn a_backup_under_load_seeds_a_new_broker(store: Store) {
    let cluster = store.pair(LONG_LEASE).start();
    let (master, _) = roles(&cluster);
    let connection = Connection::open(master.openwire);
    connection.send("q", 0..300, 8 * KIB);
    connection.receive("q", 20);
    let file = cluster.dir().join("backup");
    let mut backup = Process::spawn(ferrymq().arg("backup").arg(&file).args(["--url", &master.http_url()]));
    while backup.exit_status().is_none() {
        connection.send("passing", 0..8, 8 * KIB);
        connection.receive("passing", 8);
    }
    assert!(backup.exit_status().unwrap().success());

    let copy = store.pair(LONG_LEASE).name("copy").prepare();
    let [first, second] = copy.nodes() else { unreachable!() };
    let seed = match store {
        Store::File => first.data_dir.join("epoch-0/store"),
        Store::Database(_) => first.data_dir.clone(),
    };
    assert_eq!(Process::run(ferrymq().arg("restore").arg(&file).arg("--data-dir").arg(seed)).0, Some(0));
    first.start();
    await_takeover(&copy, first);
    send(first, "q", 300..310);
    second.start();
    first.kill();
    first.start();
    assert_holds(&copy, "q", 20..310);
    assert_holds(&cluster, "q", 20..300);
}

fn the_master_behaves_like_classic(store: Store) {
    let cluster = store.pair(LONG_LEASE).start();
    kit::passes("cases", "6.2.7", &cluster.master().url());
}

fn policies_hold(store: Store) {
    let cluster = store.pair(LONG_LEASE).config(include_str!("../../java/jms/policies/ferrymq.toml")).start();
    kit::passes("policies", "6.2.7", &cluster.master().url());
}

fn jms_promises_hold_through_crashes(store: Store) {
    let cluster = store.pair(LONG_LEASE).start();
    kit::passes_through_crashes("crashes", "6.2.7", &cluster.failover_url(), || {
        let master = cluster.master();
        master.kill();
        master.start();
        cluster.await_ready();
    });
}

fn every_message_is_accounted_for_when_the_master_is_killed(store: Store) {
    ledger_on(&store.pair(LONG_LEASE).start(), Fault::Kill, 1, 6);
}
