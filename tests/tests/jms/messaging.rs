//! Classic's messaging model with each client and by each way in, and the policies that are ours alone.

use ferrymq_tests::Cluster;

use crate::kit;

const POLICIES: &str = include_str!("../../java/jms/policies/ferrymq.toml");

macro_rules! behaves_like_classic {
    ($($module:ident: $client:literal,)+) => {$(
        mod $module {
            use super::*;

            #[test]
            #[ignore = "needs Java; run tests/run"]
            fn a_standalone_node_behaves_like_classic() {
                let cluster = Cluster::standalone();
                kit::passes("cases", $client, &cluster.master().url());
            }

            #[test]
            #[ignore = "needs Java; run tests/run"]
            fn a_raft_master_behaves_like_classic() {
                let cluster = Cluster::raft(3);
                kit::passes("cases", $client, &cluster.master().url());
            }

            #[test]
            #[ignore = "needs Java; run tests/run"]
            fn a_raft_standby_behaves_like_classic() {
                let cluster = Cluster::raft(3);
                kit::passes("cases", $client, &cluster.standbys()[0].url());
            }
        }
    )+};
}

behaves_like_classic! {
    client_debian: "debian",
    client_5_19: "5.19",
    client_6_2_7: "6.2.7",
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
