//! Clients that connect to a standby. The toy gateway greets with what it knows of the client, then echoes.

use std::io::{BufRead, BufReader, ErrorKind, Read, Write};
use std::net::{Shutdown, SocketAddr, TcpStream};
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicUsize, Ordering::SeqCst};
use std::thread;
use std::time::Duration;

use ferrymq_cluster::raft::Timeouts;
use ferrymq_cluster::relay::{Client, Incoming, Relay, Route};
use tokio::io::{AsyncRead, AsyncWrite, AsyncWriteExt};
use tokio::net::TcpListener;
use tokio::sync::{mpsc, watch};

use crate::harness::{Cluster, Node, PATIENCE, wait_until, without_timers};

pub struct FrontDoor {
    address: SocketAddr,
    arrived: AtomicUsize,
    refusing: AtomicBool,
    refused: AtomicUsize,
}

impl FrontDoor {
    pub fn open(
        clients: TcpListener,
        relay: Relay,
        mut offers: mpsc::Receiver<Incoming>,
        serving: watch::Receiver<bool>,
    ) -> Arc<FrontDoor> {
        let address = clients.local_addr().unwrap();
        let opened =
            Arc::new(FrontDoor { address, arrived: 0.into(), refusing: false.into(), refused: 0.into() });
        let door = opened.clone();
        tokio::spawn(async move {
            loop {
                tokio::select! {
                    Ok((socket, address)) = clients.accept() => {
                        door.arrived.fetch_add(1, SeqCst);
                        tokio::spawn(route(socket, address, relay.clone(), serving.clone()));
                    }
                    Some(offer) = offers.recv() => if door.refusing.load(SeqCst) {
                        door.refused.fetch_add(1, SeqCst);
                    } else {
                        let client = offer.client().clone();
                        tokio::spawn(async move { echo(offer.accept().await?, "relayed", &client).await });
                    }
                }
            }
        });
        opened
    }
}

async fn route(
    socket: tokio::net::TcpStream,
    address: SocketAddr,
    relay: Relay,
    mut serving: watch::Receiver<bool>,
) {
    let client = Client::without_tls(address, "echo");
    match relay.route(&client, async { drop(serving.wait_for(|serving| *serving).await) }).await {
        Ok(Route::Local(())) => drop(echo(socket, "direct", &client).await),
        Ok(Route::Master(upstream)) => drop(upstream.carry(socket).await),
        Err(_) => {}
    }
}

async fn echo(stream: impl AsyncRead + AsyncWrite, how: &str, client: &Client) -> std::io::Result<u64> {
    let (mut input, mut output) = tokio::io::split(stream);
    output.write_all(format!("{how} {} {}\n", client.protocol, client.address).as_bytes()).await?;
    tokio::io::copy(&mut input, &mut output).await
}

struct Connection(BufReader<TcpStream>);

impl Connection {
    fn to(node: &Node) -> Connection {
        let door = node.door();
        let before = door.arrived.load(SeqCst);
        let socket = TcpStream::connect(door.address).unwrap();
        socket.set_read_timeout(Some(PATIENCE)).unwrap();
        wait_until("the client to arrive", || door.arrived.load(SeqCst) > before);
        Connection(BufReader::new(socket))
    }

    fn line(&mut self) -> String {
        let mut line = String::new();
        self.0.read_line(&mut line).unwrap();
        line
    }

    fn assert_served(&mut self) -> String {
        let greeting = self.line();
        assert!(
            greeting.ends_with(&format!(" echo {}\n", self.0.get_ref().local_addr().unwrap())),
            "{greeting:?}"
        );
        self.0.get_mut().write_all(b"ping\n").unwrap();
        assert_eq!(self.line(), "ping\n");
        greeting
    }

    fn assert_closed(&mut self) {
        assert_eq!(self.line(), "");
    }
}

#[test]
fn a_standby_relays_bytes_unchanged_and_tells_the_master_who_the_client_is() {
    let cluster = Cluster::raft(3, without_timers());
    let [master, standby, _] = cluster.roles();
    assert!(Connection::to(master).assert_served().starts_with("direct"));
    let mut client = Connection::to(standby);
    assert!(client.assert_served().starts_with("relayed"));

    let sent: Vec<u8> = (0..1_000_000u32).flat_map(u32::to_be_bytes).collect();
    let (mut output, mut received) = (client.0.get_ref().try_clone().unwrap(), Vec::new());
    thread::scope(|scope| {
        scope.spawn(|| output.write_all(&sent).and_then(|()| output.shutdown(Shutdown::Write)).unwrap());
        client.0.read_to_end(&mut received).unwrap();
    });
    assert!(received == sent);
}

#[test]
fn clients_are_held_until_there_is_a_master_even_if_it_is_the_node_that_holds_them() {
    let cluster = Cluster::plan(3, without_timers());
    cluster.nodes[..2].iter().for_each(Node::start);
    let mut clients = [0, 1].map(|at| Connection::to(&cluster.nodes[at]));
    cluster.nodes[2].start();
    assert!(clients[0].assert_served().starts_with("direct"));
    assert!(clients[1].assert_served().starts_with("relayed"));
}

#[test]
fn a_client_is_closed_in_silence_when_no_master_comes() {
    let cluster = Cluster::plan(3, Timeouts { hold: Duration::from_millis(100), ..Timeouts::default() });
    cluster.nodes[1].start();
    Connection::to(&cluster.nodes[1]).assert_closed();
}

#[test]
fn a_node_that_is_cut_off_holds_no_client_but_one_whose_peers_are_down_does() {
    let election = Duration::from_secs(2);
    let cluster = Cluster::raft(3, Timeouts { election, hold: PATIENCE * 10, ..Timeouts::default() });
    let [alone, others @ ..] = cluster.roles();
    others.into_iter().for_each(Node::freeze);
    alone.await_log("this node is cut off");
    Connection::to(alone).assert_closed();

    others.into_iter().for_each(Node::thaw);
    cluster.await_voters();
    others.into_iter().for_each(Node::kill);
    wait_until("the master to be lost", || alone.status().master.is_none());
    let mut held = Connection::to(alone);
    // Long enough for a node to find that it is cut off.
    std::thread::sleep(election * 3 / 2);
    others[0].start();
    held.assert_served();
}

#[test]
fn a_client_that_the_master_refuses_is_held_for_the_next_master() {
    let cluster = Cluster::raft(3, without_timers());
    let [master, standby, _] = cluster.roles();
    master.door().refusing.store(true, SeqCst);
    let mut client = Connection::to(standby);
    wait_until("repeated offers", || master.door().refused.load(SeqCst) >= 2);
    master.hand_over();
    client.assert_served();
}

#[test]
fn a_relay_closes_when_the_master_freezes_and_a_new_client_waits_for_the_next() {
    let election = Duration::from_secs(2);
    let cluster = Cluster::raft(3, Timeouts { election, hold: PATIENCE, ..Timeouts::default() });
    let [master, standby, _] = cluster.roles();
    let mut before = Connection::to(standby);
    before.assert_served();
    master.freeze();
    let mut after = Connection::to(standby);
    before.assert_closed();
    after.assert_served();
}

#[test]
fn a_relay_closes_with_its_epoch_even_if_the_same_node_stays_master() {
    let cluster = Cluster::raft(3, without_timers());
    let ([_, standby, _], mastership) = (cluster.roles(), cluster.mastership());
    let mut client = Connection::to(standby);
    client.assert_served();
    mastership.log.append(crate::toy::batch(mastership.epoch, 2));
    client.assert_closed();
}

#[test]
fn a_stalled_client_holds_up_neither_other_clients_nor_the_log() {
    let cluster = Cluster::raft(3, without_timers());
    let [_, standby, third] = cluster.roles();
    third.kill();
    let mut stalled = Connection::to(standby);
    stalled.assert_served();
    let socket = stalled.0.get_mut();
    socket.set_write_timeout(Some(Duration::from_millis(300))).unwrap();
    let full = std::iter::repeat_with(|| socket.write(&[0; 1 << 16])).find_map(Result::err).unwrap();
    assert_eq!(full.kind(), ErrorKind::WouldBlock);

    Connection::to(standby).assert_served();
    cluster.send(20);
    cluster.assert_nothing_lost();
}
