//! Losing, giving up and handing over mastership.

use std::time::Duration;

use ferrymq_cluster::raft::{Role, Timeouts};
use ferrymq_log::Batch;
use tokio::io::copy_bidirectional;
use tokio::net::{TcpListener, TcpStream};
use tokio::runtime::Runtime;

use crate::harness::{Cluster, Node, wait_until, without_timers};
use crate::toy;

/// Pins the use of `handle_transfer_leader` to end a lease: no timer could elect anybody here.
#[test]
fn a_dead_master_is_replaced_without_waiting_for_a_timeout() {
    let cluster = Cluster::raft(3, without_timers());
    cluster.under_load(|| {
        for _ in 0..4 {
            let master = cluster.master();
            master.kill();
            cluster.master();
            master.start();
            cluster.await_voters();
        }
    });
    cluster.assert_nothing_lost();
}

#[test]
fn a_master_that_restarts_before_its_death_is_noticed_is_replaced_without_a_timeout_too() {
    for stop in [Node::kill, Node::wipe] {
        let cluster = Cluster::raft(3, without_timers());
        cluster.send(8);
        let [master, second, third] = cluster.roles();
        [second, third].into_iter().for_each(Node::freeze);
        stop(master);
        master.start();
        [second, third].into_iter().for_each(Node::thaw);
        cluster.assert_nothing_lost();
    }
}

#[test]
fn a_frozen_master_is_replaced_and_confirms_nothing_when_it_wakes() {
    let cluster = Cluster::raft(3, Timeouts::default());
    cluster.send(8);
    let (frozen, old) = (cluster.master(), cluster.mastership());
    frozen.freeze();
    let next = frozen.toy().stored().last().map_or(1, |last| last % (1 << 36) + 1);
    let late = toy::batch(old.epoch, next);
    old.log.append(late.clone());
    cluster.send(8);

    frozen.thaw();
    cluster.assert_nothing_lost();
    assert!(!frozen.toy().stored().contains(&late.bodies[0].0.0));
    frozen.await_log("stepping down as master");
}

#[test]
fn a_master_without_a_quorum_steps_down_and_the_broker_serves_again_with_one() {
    let cluster = Cluster::raft(3, Timeouts::default());
    cluster.send(8);
    let ([master, second, third], epoch) = (cluster.roles(), cluster.mastership().epoch);
    second.kill();
    third.kill();
    assert_eq!(master.toy().send(1), [0; 0], "confirmed without a quorum");
    wait_until("the status to show no master", || master.status().master.is_none());
    assert_eq!(master.status().role, Role::Standby);
    assert!(!master.status().caught_up_voter);
    master.await_log("a quorum of the nodes has stopped answering");

    second.start();
    assert!(cluster.mastership().epoch > epoch);
    cluster.assert_nothing_lost();
}

#[test]
fn a_batch_that_does_not_count_ends_the_epoch_and_the_same_leader_begins_another() {
    let cluster = Cluster::raft(3, without_timers());
    let (master, old) = (cluster.master(), cluster.mastership());
    let term = master.status().term;
    old.log.append(toy::batch(old.epoch, 2));
    wait_until("a new epoch", || cluster.mastership().epoch > old.epoch);
    assert_eq!((&cluster.master().name, master.status().term), (&master.name, term));
    cluster.assert_nothing_lost();
}

#[test]
fn a_batch_too_large_for_peers_ends_the_epoch_instead_of_blocking_replication() {
    let cluster = Cluster::raft(3, without_timers());
    let (master, old) = (cluster.master(), cluster.mastership());
    old.log.append(Batch { records: vec![0; 129 << 20].into(), ..toy::batch(old.epoch, 1) });
    wait_until("a new epoch", || cluster.mastership().epoch > old.epoch);
    master.await_log("too large to replicate");
    cluster.assert_nothing_lost();
}

#[test]
fn a_standby_that_restarts_or_is_cut_off_from_the_master_deposes_nobody() {
    let (mut cluster, runtime) = (Cluster::plan(3, without_timers()), Runtime::new().unwrap());
    // The founder, which is the first master, is known by the address of a proxy.
    let (master, port) = (cluster.nodes[0].address(), Cluster::plan(1, Timeouts::default()));
    let proxy = runtime.block_on(TcpListener::bind(port.nodes[0].address())).unwrap();
    for node in &mut cluster.nodes {
        node.settings.peers.insert("a".into(), proxy.local_addr().unwrap().to_string());
    }
    let accepting = runtime.spawn(async move {
        while let Ok((mut caller, _)) = proxy.accept().await {
            tokio::spawn(async move {
                copy_bidirectional(&mut caller, &mut TcpStream::connect(master).await?).await
            });
        }
    });
    cluster.nodes.iter().for_each(Node::start);
    cluster.await_voters();
    let epoch = cluster.mastership().epoch;
    cluster.nodes[1].kill();
    cluster.send(100);

    // The standby still hears the master, but its own calls to it are refused, and its timers are short.
    accepting.abort();
    runtime.block_on(accepting).unwrap_err();
    cluster.nodes[1].settings.timeouts = Timeouts::default();
    cluster.nodes[1].start();
    cluster.nodes[1].await_log("its port refuses connections");
    cluster.outrun_the_log();
    cluster.assert_nothing_lost();
    assert_eq!(cluster.mastership().epoch, epoch);
}

#[test]
fn a_master_is_elected_though_every_new_connection_takes_longer_than_a_round_of_votes() {
    let timeouts = Timeouts { election: Duration::from_secs(1), ..Timeouts::default() };
    let (mut cluster, ports) = (Cluster::plan(3, timeouts), Cluster::plan(3, timeouts));
    let runtime = Runtime::new().unwrap();
    for (index, name) in ["a", "b", "c"].into_iter().enumerate() {
        let target = cluster.nodes[index].address();
        let proxy = runtime.block_on(TcpListener::bind(ports.nodes[index].address())).unwrap();
        for node in &mut cluster.nodes {
            node.settings.peers.insert(name.into(), proxy.local_addr().unwrap().to_string());
        }
        runtime.spawn(async move {
            while let Ok((mut caller, _)) = proxy.accept().await {
                tokio::spawn(async move {
                    tokio::time::sleep(timeouts.election * 2 / 3).await;
                    copy_bidirectional(&mut caller, &mut TcpStream::connect(target).await?).await
                });
            }
        });
    }
    cluster.nodes.iter().for_each(Node::start);
    cluster.await_voters();
    cluster.send(8);
    cluster.assert_nothing_lost();
}

#[test]
fn a_master_hands_over_to_the_standby_that_is_alive() {
    let cluster = Cluster::raft(3, without_timers());
    let [master, frozen, alive] = cluster.roles();
    cluster.send(8);
    frozen.freeze();
    cluster.under_load(|| master.hand_over());
    assert_eq!(master.status().master.as_ref(), Some(&alive.name));
    assert_eq!(cluster.master().name, alive.name);
    cluster.assert_nothing_lost();
}

#[test]
fn a_master_does_not_hand_over_to_a_node_that_is_stopping() {
    let cluster = Cluster::raft(3, without_timers());
    let [master, second, third] = cluster.roles();
    second.hand_over();
    master.hand_over();
    assert_eq!(cluster.master().name, third.name);

    third.hand_over();
    third.await_log("no other node took over");
}

#[test]
fn stopping_every_node_under_load_loses_nothing() {
    let cluster = Cluster::raft(3, Timeouts::default());
    cluster.under_load(|| {
        for _ in 0..2 {
            cluster.send(20);
            cluster.nodes.iter().for_each(Node::kill);
            cluster.nodes.iter().for_each(Node::start);
        }
    });
    cluster.assert_nothing_lost();
}

#[test]
fn the_status_names_the_master_and_shows_lag_and_elections() {
    let cluster = Cluster::raft(3, without_timers());
    let [master, away, standby] = cluster.roles();
    away.kill();
    cluster.send(10);
    let lag = |name: &str| master.status().members.iter().find(|member| member.name == name).unwrap().lag;
    wait_until("the lags to show", || lag(&away.name) >= Some(10) && lag(&standby.name) == Some(0));

    let (at_master, at_standby) = (master.status(), standby.status());
    assert_eq!((at_master.role, at_standby.role), (Role::Master, Role::Standby));
    assert_eq!(at_standby.master.as_ref(), Some(&master.name));
    assert_eq!((at_standby.epoch, at_standby.term), (Some(cluster.mastership().epoch), at_master.term));

    away.start();
    master.kill();
    wait_until("the election to be counted", || standby.status().elections > at_standby.elections);
}
