//! What a node does with connections that are not, or not yet, working clients.

use std::io::{ErrorKind, Read, Write};
use std::net::TcpStream;
use std::process::Command;

use ferrymq_tests::{Cluster, Node, PATIENCE, Process, Signal, ferrymq, wait_until};

use crate::assert_mentions;
use crate::client::{assert_holds, send};

/// The start of the broker's greeting: a length, a type, and the protocol's magic.
const GREETING_BYTES: usize = 13;

fn connect(node: &Node) -> TcpStream {
    let stream = TcpStream::connect(node.openwire).unwrap();
    stream.set_read_timeout(Some(PATIENCE)).unwrap();
    stream
}

fn is_greeted(stream: &mut TcpStream) -> bool {
    let mut greeting = [0; GREETING_BYTES];
    stream.read_exact(&mut greeting).is_ok() && greeting.ends_with(b"ActiveMQ")
}

/// Waits for the node to close the connection, and returns what it had sent.
fn until_closed(mut stream: TcpStream) -> Vec<u8> {
    let mut received = Vec::new();
    if let Err(error) = stream.read_to_end(&mut received) {
        assert_eq!(error.kind(), ErrorKind::ConnectionReset);
    }
    received
}

fn refuses(node: &Node) -> bool {
    TcpStream::connect(node.openwire).is_err_and(|error| error.kind() == ErrorKind::ConnectionRefused)
}

#[test]
fn http_sent_to_the_openwire_port_closes_that_connection_and_is_logged() {
    let cluster = Cluster::raft(3);
    let master = cluster.master();
    for node in [master, cluster.standbys()[0]] {
        let mut stream = connect(node);
        let peer = stream.local_addr().unwrap();
        stream.write_all(b"GET / HTTP/1.1\r\nHost: localhost\r\n\r\n").unwrap();
        until_closed(stream);
        assert_mentions(&master.await_log(&peer.to_string()), &["HTTP", "check the port"]);
    }
    send(master, "q", 0..1);
    assert_holds(&cluster, "q", 0..1);
}

#[test]
fn a_connection_that_never_logs_in_is_closed() {
    let cluster = Cluster::builder().config("[limits]\nlogin_timeout = '200ms'").start();
    until_closed(connect(cluster.master()));
    cluster.master().await_log("did not log in within 200ms");
}

#[test]
fn connections_past_the_limit_are_not_greeted_until_there_is_room() {
    let cluster = Cluster::builder().config("[limits]\nconnections = 2\nlogin_timeout = '1h'").start();
    let node = cluster.master();
    let mut admitted = vec![connect(node), connect(node)];
    assert!(admitted.iter_mut().all(is_greeted));
    assert_eq!(until_closed(connect(node)), b"");
    node.await_log("limits.connections");
    assert_eq!(node.status()["connections"], 2);

    admitted.pop();
    wait_until("a place to be free", || is_greeted(&mut connect(node)));
}

#[test]
fn the_limit_on_open_files_is_raised_and_clients_are_fitted_to_it() {
    let cluster = Cluster::builder().prepare();
    let node = Process::spawn(
        Command::new("sh")
            .args([
                "-c",
                r#"ulimit -S -n 100 && ulimit -H -n 1024 && exec "$0" serve --supervised --config "$1""#,
            ])
            .arg(ferrymq().get_program())
            .arg(&cluster.nodes()[0].config),
    );
    wait_until("the node to start", || node.stderr().contains("started"));
    assert_mentions(&node.stderr(), &["1024 open files allows 256 clients"]);
}

#[test]
fn without_a_quorum_a_client_is_held_and_then_closed_ungreeted() {
    let cluster = Cluster::builder().raft(3).ha("hold_timeout = '300ms'").start();
    let survivor = cluster.master();
    cluster.standbys().into_iter().for_each(Node::kill);
    wait_until("the master to step down", || survivor.status()["master"].is_null());
    assert_eq!(until_closed(connect(survivor)), b"");
    survivor.await_log("no master took the client");
}

#[test]
fn a_held_client_is_served_as_soon_as_there_is_a_master() {
    let cluster = Cluster::builder().raft(3).ha("hold_timeout = '5m'").prepare();
    let [first, others @ ..] = cluster.nodes() else { unreachable!() };
    first.start();
    let mut held = connect(first);
    others.iter().for_each(Node::start);
    assert!(is_greeted(&mut held));
}

#[test]
fn with_standby_refuse_only_the_master_has_its_port_open() {
    let cluster = Cluster::builder().raft(3).ha("standby = 'refuse'").start();
    let old = cluster.master();
    for standby in cluster.standbys() {
        assert!(refuses(standby));
        assert_eq!(standby.get("/readyz").0, 503);
    }
    send(old, "q", 0..3);

    old.freeze();
    cluster.await_ready();
    send(cluster.master(), "q", 3..6);
    old.thaw();
    wait_until("the old master to close its port", || refuses(old));
    assert_holds(&cluster, "q", 0..6);
}

#[test]
fn a_master_closes_its_clients_and_its_port_before_it_hands_over() {
    // Frozen standbys and a long timeout keep the handover from ending.
    let cluster = Cluster::builder().raft(3).ha("election_timeout = '1m'").start();
    let (master, standbys) = (cluster.master(), cluster.standbys());
    let mut client = connect(master);
    assert!(is_greeted(&mut client));
    standbys.iter().for_each(|standby| standby.freeze());
    master.signal(Signal::TERM);

    until_closed(client);
    assert!(refuses(master));
    assert_eq!(["/healthz", "/readyz"].map(|path| master.get(path).0), [200, 503]);
    standbys.iter().for_each(|standby| standby.thaw());
    assert_eq!(master.wait().code(), Some(0));
}
