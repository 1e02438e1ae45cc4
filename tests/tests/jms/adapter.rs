//! Classic's resource adapter, with XA sessions, through `kill -9` of the master.

use ferrymq_tests::Cluster;

use crate::kit;

#[test]
#[ignore = "needs Java; run tests/run"]
fn the_resource_adapter_drains_a_queue_exactly_once_through_master_kills() {
    let cluster = Cluster::raft(3);
    kit::passes_through_crashes("adapter", "adapter", &cluster.failover_url(), || {
        let old = cluster.master();
        old.kill();
        assert_ne!(cluster.master().openwire, old.openwire);
        old.start();
        cluster.await_ready();
    });
}
