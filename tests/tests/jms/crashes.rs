//! Subscriptions, schedules, prepared branches, dead letters and delivery counts through `kill -9`.

use ferrymq_tests::Cluster;

use crate::kit;

#[test]
#[ignore = "needs Java; run tests/run"]
fn durable_state_outlives_the_master() {
    let cluster = Cluster::raft(3);
    kit::passes_through_crashes("crashes", "6.2.7", &cluster.failover_url(), || {
        let old = cluster.master();
        old.kill();
        assert_ne!(cluster.master().openwire, old.openwire);
        old.start();
        cluster.await_ready();
    });
}

#[test]
#[ignore = "needs Java; run tests/run"]
fn durable_state_outlives_every_node() {
    outlives_a_power_cut(&Cluster::raft(3));
}

#[test]
#[ignore = "needs Java; run tests/run"]
fn durable_state_outlives_a_standalone_node() {
    outlives_a_power_cut(&Cluster::standalone());
}

fn outlives_a_power_cut(cluster: &Cluster) {
    kit::passes_through_crashes("crashes", "6.2.7", &cluster.failover_url(), || {
        cluster.kill_all();
        cluster.start_all();
    });
}
