//! How nodes become a broker, and when they must not.

use std::io::Write;
use std::net::TcpStream;
use std::time::Duration;

use ferrymq_cluster::raft::{StartError, Timeouts};
use ferrymq_store::Store;

use crate::harness::{Cluster, Node};

const ORDERS: [[usize; 3]; 6] = [[0, 1, 2], [0, 2, 1], [1, 0, 2], [1, 2, 0], [2, 0, 1], [2, 1, 0]];

fn three() -> Cluster {
    Cluster::plan(3, Timeouts::default())
}

fn assert_not_founded(cluster: &Cluster) {
    assert!(cluster.nodes.iter().all(|node| !node.log().contains("founded broker")));
}

#[test]
fn three_nodes_found_one_broker_in_any_order_and_only_when_all_are_there() {
    for order in ORDERS {
        let cluster = three();
        let [first, second, last] = order.map(|at| &cluster.nodes[at]);
        first.start();
        second.start();
        for node in [first, second] {
            node.await_log(&format!("waiting to hear from [{:?}]", last.name));
        }
        assert_not_founded(&cluster);

        last.start();
        cluster.await_voters();
        cluster.assert_nothing_lost();
        let names: Vec<_> = last.status().members.into_iter().map(|member| member.name).collect();
        assert_eq!(names, ["a", "b", "c"]);
    }
}

#[test]
fn founding_starts_afresh_if_it_broke_off_before_any_entry_was_stored() {
    let cluster = three();
    tokio::runtime::Runtime::new().unwrap().block_on(async {
        for node in &cluster.nodes[..2] {
            let store = Store::open(node.settings.store.clone()).await.unwrap();
            store.set_broker_id("half founded".into()).await.unwrap();
            store.close().await.unwrap();
        }
    });
    cluster.nodes.iter().for_each(Node::start);
    cluster.await_voters();
    cluster.assert_nothing_lost();
}

#[test]
fn founding_is_finished_after_the_founder_dies_at_its_first_entry() {
    let cluster = three();
    cluster.nodes.iter().rev().for_each(Node::start);
    let founder = &cluster.nodes[0];
    let mut status = founder.raft().status();
    founder.run(async move { status.wait_for(|status| !status.members.is_empty()).await.map(drop) }).unwrap();
    founder.kill();
    founder.start();
    cluster.await_voters();
    cluster.assert_nothing_lost();
}

#[test]
fn a_node_with_another_peer_list_is_refused_with_the_reason() {
    let mut cluster = three();
    cluster.nodes[2].settings.peers.remove("b");
    cluster.nodes.iter().for_each(Node::start);
    for node in &cluster.nodes {
        node.await_log("give every node the same `ha.peers`");
    }
    assert_not_founded(&cluster);
}

#[test]
fn a_node_of_another_broker_is_refused_with_the_reason() {
    let mut cluster = three();
    cluster.nodes[1].settings.store.broker_name = "billing".into();
    cluster.nodes.iter().for_each(Node::start);
    cluster.nodes[0].await_log(r#"node "a" is of broker "orders" but node "b" is of broker "billing""#);
    assert_not_founded(&cluster);
}

#[test]
fn an_address_that_leads_back_to_the_caller_is_not_taken_for_the_peer() {
    let mut cluster = Cluster::plan(2, Timeouts::default());
    let own = cluster.nodes[0].address().to_string();
    cluster.nodes[0].settings.peers.insert("b".into(), own);
    cluster.nodes[0].start();
    cluster.nodes[0].await_log(r#"node "a" called node "b" but reached node "a""#);
    cluster.nodes[0].await_log(r#"waiting to hear from ["b"]"#);
    assert_not_founded(&cluster);
}

#[test]
fn peers_may_be_given_by_host_name() {
    let mut cluster = three();
    for address in cluster.nodes.iter_mut().flat_map(|node| node.settings.peers.values_mut()) {
        *address = address.replace("127.0.0.1", "localhost");
    }
    cluster.nodes.iter().for_each(Node::start);
    cluster.assert_nothing_lost();
}

#[test]
fn two_wiped_nodes_never_found_a_broker_beside_the_survivor() {
    let cluster = Cluster::raft(3, Timeouts::default());
    cluster.assert_nothing_lost();
    let [a, b, survivor] = [0, 1, 2].map(|at| &cluster.nodes[at]);
    cluster.nodes.iter().for_each(Node::kill);
    for node in [a, b] {
        node.wipe();
        node.start();
    }
    a.await_log(r#"waiting to hear from ["c"]"#);

    survivor.start();
    for node in [a, b] {
        node.await_log(r#"the broker exists on ["c"]"#);
        node.await_log("but its data directory has the id");
        assert_eq!(node.status().members, []);
    }
    assert!(cluster.nodes.iter().all(|node| node.status().master.is_none()));
    assert_eq!(a.log().matches("founded broker").count(), 1);
    assert_eq!(a.log().matches("but its data directory has the id").count(), 1, "a refusal is logged once");
}

#[test]
fn whichever_node_survives_the_wiped_ones_found_nothing_in_any_start_order() {
    for survivor in ["a", "b", "c"] {
        let cluster = Cluster::raft(3, Timeouts::default());
        cluster.assert_nothing_lost();
        let wiped = || cluster.nodes.iter().filter(|node| node.name != survivor);
        for order in ORDERS {
            cluster.nodes.iter().for_each(Node::kill);
            wiped().for_each(Node::wipe);
            cluster.nodes.iter().for_each(Node::forget_log);
            let [first, second, last] = order.map(|at| &cluster.nodes[at]);
            [first, second].into_iter().for_each(Node::start);
            if last.name == survivor {
                wiped().for_each(|node| node.await_log(&format!("waiting to hear from [{survivor:?}]")));
            }
            last.start();
            wiped().for_each(|node| node.await_log(&format!("the broker exists on [{survivor:?}]")));
            assert_not_founded(&cluster);
            assert!(cluster.nodes.iter().all(|node| node.status().master.is_none()));
        }
    }
}

#[test]
fn two_wiped_nodes_whose_lists_predate_the_survivor_found_nothing_while_it_runs() {
    let mut cluster = Cluster::raft(3, Timeouts::default());
    cluster.assert_nothing_lost();
    for node in &mut cluster.nodes[..2] {
        node.wipe();
        node.forget_log();
        node.settings.peers.remove("c");
    }
    cluster.nodes[..2].iter().rev().for_each(Node::start);
    cluster.nodes[0].await_log(r#"the broker exists on ["c"]"#);
    assert_not_founded(&cluster);
}

#[test]
fn a_client_on_the_peer_port_is_named_and_harms_nothing() {
    let cluster = Cluster::raft(1, Timeouts::default());
    TcpStream::connect(cluster.nodes[0].address()).unwrap().write_all(b"GET / HTTP/1.1\r\n\r\n").unwrap();
    cluster.nodes[0].await_log("is no FerryMQ node");
    cluster.assert_nothing_lost();
}

#[test]
fn settings_that_cannot_work_are_refused_at_the_start() {
    let mut cluster = Cluster::plan(2, Timeouts::default());
    cluster.nodes[0].settings.peers.remove("a");
    cluster.nodes[1].settings.timeouts.heartbeat = Duration::from_millis(400);
    assert!(matches!(cluster.nodes[0].try_start(), Err(StartError::NotListed(_))));
    assert!(matches!(cluster.nodes[1].try_start(), Err(StartError::Timeouts(_))));
}
