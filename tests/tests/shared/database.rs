//! What is particular to PostgreSQL.

use std::sync::atomic::{AtomicBool, Ordering::SeqCst};

use ferrymq_tests::postgres::{PASSWORD, Postgres};
use ferrymq_tests::proxy::{Flow, Passage, Tap};
use ferrymq_tests::{Certs, Cluster, Node, wait_until};

use crate::client::{Connection, KIB, MIB, assert_holds, send};
use crate::{LONG_LEASE, Store, assert_mentions, await_standby, await_takeover, reconfigure, refusal, roles};

/// Starts a master that reaches the database through a proxy, and a standby that reaches it directly.
fn with_master_behind_proxy(server: &Postgres) -> (Cluster, Tap) {
    let (cluster, proxy) = (Store::Database(server).pair("").prepare(), Tap::to(server.address()));
    let [master, standby] = cluster.nodes() else { unreachable!() };
    reconfigure(master, &server.address().to_string(), &proxy.address().to_string());
    master.start();
    cluster.await_ready();
    standby.start();
    (cluster, proxy)
}

/// Cuts the connections off just before the commit of the next statement that holds these bytes.
fn cut_before_commit_of(mark: &'static [u8]) -> impl Fn(&Passage) -> Flow {
    /// The message that ends a statement in PostgreSQL's extended protocol, and commits it.
    const SYNC: &[u8] = b"S\0\0\0\x04";
    let is_cut = AtomicBool::new(false);
    move |passage| match passage.bytes.strip_suffix(SYNC) {
        _ if is_cut.load(SeqCst) => Flow::Held,
        Some(statement) if statement.windows(mark.len()).any(|window| window == mark) => {
            is_cut.store(true, SeqCst);
            Flow::Part(statement.len())
        }
        _ => Flow::Open,
    }
}

/// When the node first logged this. The times of one machine sort as text.
fn time_of(node: &Node, text: &str) -> String {
    node.await_log(text).split_whitespace().next().unwrap().to_owned()
}

#[test]
#[ignore = "needs PostgreSQL; run tests/run"]
fn nobody_serves_while_the_database_is_down_and_its_crash_loses_nothing() {
    let server = Postgres::start();
    // Unless the node overrode these, the crash would take the last messages with it.
    server.sql("ALTER ROLE mq SET synchronous_commit = off");
    server.sql("ALTER SYSTEM SET wal_writer_delay = '10s'");
    server.sql("SELECT pg_reload_conf()");
    let cluster = Store::Database(&server).pair("").start();
    send(roles(&cluster).0, "q", 0..100);

    server.crash();
    for node in cluster.nodes() {
        await_standby(node);
        node.await_log("waiting for the shared store");
        wait_until("no master to be named", || node.status()["master"].is_null());
    }
    server.resume();
    assert_holds(&cluster, "q", 0..100);
    assert!(cluster.nodes().iter().all(|node| !node.log().contains(PASSWORD)));
}

#[test]
#[ignore = "needs PostgreSQL; run tests/run"]
fn a_master_that_is_cut_off_stops_before_its_successor_begins() {
    let server = Postgres::start();
    let (cluster, proxy) = with_master_behind_proxy(&server);
    let (first, second) = roles(&cluster);
    let stale = Connection::open(first.openwire);
    stale.send("q", 0..50, KIB);

    proxy.shape(|_| Flow::Held);
    let late = stale.offer("q", 1000, KIB);
    assert!(time_of(first, "a standby again: no heartbeat") < time_of(second, "this node is master"));
    assert!(stale.wait(late).is_err());
    await_standby(first);
    assert!(first.status()["master"].is_null());

    proxy.open();
    await_takeover(&cluster, second);
    send(second, "q", 50..100);
    second.kill();
    assert_holds(&cluster, "q", 0..100);
}

#[test]
#[ignore = "needs PostgreSQL; run tests/run"]
fn a_transaction_that_a_silent_master_left_open_does_not_hold_up_its_successor() {
    let server = Postgres::start();
    let (cluster, proxy) = with_master_behind_proxy(&server);
    let (first, second) = roles(&cluster);
    let stale = Connection::open(first.openwire);
    stale.send("q", 0..50, KIB);

    proxy.shape(cut_before_commit_of(b"uncommitted"));
    let _late = stale.offer("uncommitted", 0, KIB);
    let writers = "SELECT count(*) FROM pg_locks
                   WHERE relation = 'ferrymq_1_bodies'::regclass AND mode = 'RowExclusiveLock'";
    wait_until("the transaction to be open", || server.sql(writers) == "1");
    first.freeze();
    await_takeover(&cluster, second);
    assert_holds(&cluster, "q", 0..50);
    assert!(cluster.queue("uncommitted").is_null());
}

/// The master keeps its connections and sends no heartbeat meanwhile, so only the fence in the write can stop it.
#[test]
#[ignore = "needs PostgreSQL; run tests/run"]
fn a_write_after_a_later_claim_stores_and_confirms_nothing() {
    let server = Postgres::start();
    let cluster = Store::Database(&server).pair(LONG_LEASE).start();
    let (master, standby) = roles(&cluster);
    standby.kill();
    let connection = Connection::open(master.openwire);
    connection.send("q", 0..10, KIB);

    server.sql("UPDATE ferrymq_brokers SET claim = claim + 1");
    assert!(connection.wait(connection.offer("q", 1000, KIB)).is_err());
    master.await_log("another node has begun a later epoch");
    assert_holds(&cluster, "q", 0..10);
}

#[test]
#[ignore = "needs PostgreSQL; run tests/run"]
fn space_returns_when_messages_leave_and_brokers_are_kept_apart() {
    let server = Postgres::start();
    let store = Store::Database(&server);
    let (cluster, other) =
        (store.pair(LONG_LEASE).start(), store.pair(LONG_LEASE).name("O'Brien; --").start());
    send(other.master(), "q", 100..110);
    let connection = Connection::open(cluster.master().openwire);
    connection.send("kept", 0..10, KIB);
    connection.send("q", 0..256, 64 * KIB);
    let size = || server.sql("SELECT pg_total_relation_size('ferrymq_1_bodies')").parse::<usize>().unwrap();
    assert!(size() > 16 * MIB);

    connection.receive("q", 256);
    wait_until("the dead rows to go", || {
        server.sql("SELECT (SELECT count(*) FROM ferrymq_1_bodies), count(*) FROM ferrymq_1_log") == "10|1"
    });
    wait_until("the table to shrink", || size() < 2 * MIB);
    cluster.master().kill();
    assert_holds(&cluster, "kept", 0..10);
    assert_holds(&cluster, "q", 0..0);
    assert_holds(&other, "q", 100..110);
}

#[test]
#[ignore = "needs PostgreSQL; run tests/run"]
fn damage_a_later_schema_and_a_wrong_password_are_named() {
    let server = Postgres::start().with_scram();
    let cluster = Store::Database(&server).pair(LONG_LEASE).start();
    let (node, other) = roles(&cluster);
    other.kill();
    send(node, "q", 0..10);
    wait_until("a checkpoint", || server.sql("SELECT count(*) FROM ferrymq_1_log") == "1");
    node.terminate();
    let flip = |table: &str| server.sql(&format!("UPDATE ferrymq_1_{table} SET crc = crc # 1"));

    for table in ["log", "checkpoints"] {
        flip(table);
        assert_mentions(
            &refusal(node),
            &[&format!("the table ferrymq_1_{table} is damaged: the row with entry")],
        );
        flip(table);
    }
    flip("bodies");
    node.start();
    cluster.await_ready();
    let connection = Connection::open(node.openwire);
    let _consumer = connection.wait(connection.try_consume("q"));
    assert_eq!(node.wait().code(), Some(1));
    assert_mentions(&node.log(), &["the table ferrymq_1_bodies is damaged: the row with id"]);

    server.sql("DELETE FROM ferrymq_1_log WHERE entry = (SELECT min(entry) FROM ferrymq_1_log)");
    assert_mentions(&refusal(node), &["is missing; restore the database"]);
    server.sql("UPDATE ferrymq_brokers SET schema_version = 99");
    assert_mentions(
        &refusal(node),
        &["schema version 99, which is format level 99, but this release knows only"],
    );

    reconfigure(other, PASSWORD, "mistyped");
    let said = refusal(other);
    assert_mentions(&said, &["password authentication failed", "correct ha.url"]);
    assert!(!said.contains("mistyped") && !said.contains(PASSWORD));
}

#[test]
#[ignore = "needs PostgreSQL; run tests/run"]
fn the_database_is_reached_over_tls_only_if_its_certificate_is_trusted() {
    let (certs, server) = (Certs::make(), Postgres::start().with_scram());
    server.offer_tls(&(certs.read("test-a.pem") + &certs.read("test-a.key")));
    let keys = format!("mode = 'postgres'\nurl = '{}?sslmode=require'\n{LONG_LEASE}", server.url());
    let cluster = Cluster::builder().ha(&keys).config("[tls.database]\nca = 'ca.pem'").prepare();
    let (node, ca) = (&cluster.nodes()[0], cluster.dir().join("ca.pem"));
    std::fs::write(&ca, Certs::make().read("ca.pem")).unwrap();
    node.start();
    node.await_log("UnknownIssuer");

    std::fs::write(&ca, certs.read("ca.pem")).unwrap();
    cluster.await_ready();
    send(node, "orders", 0..10);
    assert_holds(&cluster, "orders", 0..10);
    let sessions = "pg_stat_ssl JOIN pg_stat_activity USING (pid) WHERE usename = 'mq'";
    assert_eq!(server.sql(&format!("SELECT bool_and(ssl) FROM {sessions}")), "t");
}
