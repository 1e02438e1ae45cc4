//! Classic's messaging model by each way in, each with another client version, and the policies that are ours alone.

use ferrymq_tests::Cluster;

use crate::kit;

const POLICIES: &str = include_str!("../../java/jms/policies/ferrymq.toml");

#[test]
#[ignore = "needs Java; run tests/run"]
fn a_standalone_node_behaves_like_classic() {
    let cluster = Cluster::standalone();
    kit::passes("cases", "debian", &cluster.master().url());
}

#[test]
#[ignore = "needs Java; run tests/run"]
fn a_raft_master_behaves_like_classic() {
    let cluster = Cluster::raft(3);
    kit::passes("cases", "6.2.7", &cluster.master().url());
}

#[test]
#[ignore = "needs Java; run tests/run"]
fn a_raft_standby_behaves_like_classic() {
    let cluster = Cluster::raft(3);
    kit::passes("cases", "5.19", &cluster.standbys()[0].url());
}

#[test]
#[ignore = "needs Java; run tests/run"]
fn policies_hold_standalone() {
    let cluster = Cluster::builder().config(POLICIES).start();
    kit::passes("policies", "6.2.7", &cluster.master().url());
}

#[test]
#[ignore = "needs Java; run tests/run"]
fn policies_hold_on_raft() {
    let cluster = Cluster::builder().raft(3).config(POLICIES).start();
    kit::passes("policies", "6.2.7", &cluster.standbys()[0].url());
}
