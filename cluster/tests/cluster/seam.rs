//! What `ferrymq-log` promises the broker, checked on every log.

use ferrymq_cluster::raft::Timeouts;
use ferrymq_log::Batch;
use ferrymq_shared::Place;

use crate::harness::{Cluster, Node, wait_until};
use crate::postgres::Postgres;
use crate::toy;

macro_rules! on_every_log {
    ($($case:ident),* $(,)?) => {$(
        mod $case {
            use super::*;

            #[test]
            fn standalone() {
                $case(Cluster::standalone());
            }

            #[test]
            fn raft_of_one() {
                $case(Cluster::raft(1, Timeouts::default()));
            }

            #[test]
            fn raft_of_three() {
                $case(Cluster::raft(3, Timeouts::default()));
            }

            #[test]
            fn shared_file() {
                $case(Cluster::shared(Place::File));
            }

            #[test]
            #[ignore = "needs PostgreSQL; run tests/run"]
            fn postgres() {
                let server = Postgres::start();
                $case(Cluster::shared(Place::Postgres(Box::new(server.url().parse().unwrap()))));
            }
        }
    )*};
}

on_every_log!(
    batches_commit_in_order_and_their_bodies_can_be_read,
    a_restart_keeps_every_batch_and_begins_a_later_epoch_of_the_same_broker,
    a_batch_after_a_gap_is_never_reported,
    a_batch_of_an_earlier_epoch_is_never_reported,
    a_checkpoint_restores_the_state_and_keeps_the_live_bodies,
);

fn restart(cluster: &Cluster) {
    cluster.nodes.iter().for_each(Node::kill);
    cluster.nodes.iter().for_each(Node::start);
}

fn assert_deposes_and_never_counts(cluster: &Cluster, stray: Batch) {
    let (toy, mastership, id) = (cluster.master().toy(), cluster.mastership(), stray.bodies[0].0.0);
    mastership.log.append(stray);
    wait_until("the epoch to end", || toy.mastership().is_none_or(|now| now.epoch > mastership.epoch));
    assert!(!toy.stored().contains(&id));
    restart(cluster);
    cluster.assert_nothing_lost();
    assert!(!cluster.master().toy().stored().contains(&id));
}

fn batches_commit_in_order_and_their_bodies_can_be_read(cluster: Cluster) {
    cluster.send(12);
    cluster.assert_nothing_lost();
    assert_eq!(cluster.read_body(u64::MAX / 2), None);
}

fn a_restart_keeps_every_batch_and_begins_a_later_epoch_of_the_same_broker(cluster: Cluster) {
    cluster.send(12);
    let (epoch, broker_id) = (cluster.mastership().epoch, cluster.mastership().broker_id.clone());
    restart(&cluster);
    assert!(cluster.mastership().epoch > epoch);
    assert!(cluster.master().toy().stored().len() >= 12, "a master is elected before it has applied its log");
    assert_eq!(cluster.mastership().broker_id, broker_id);
    assert_ne!(broker_id, "");
    cluster.assert_nothing_lost();
}

fn a_batch_after_a_gap_is_never_reported(cluster: Cluster) {
    assert_deposes_and_never_counts(&cluster, toy::batch(cluster.mastership().epoch, 1000));
}

fn a_batch_of_an_earlier_epoch_is_never_reported(cluster: Cluster) {
    let earlier = cluster.mastership().epoch;
    restart(&cluster);
    assert_deposes_and_never_counts(&cluster, toy::batch(earlier, 1));
}

fn a_checkpoint_restores_the_state_and_keeps_the_live_bodies(cluster: Cluster) {
    cluster.outrun_the_log();
    let stored = cluster.master().toy().stored();
    wait_until("a dead body to be dropped", || cluster.read_body(stored[stored.len() / 2]).is_none());
    restart(&cluster);
    assert!(cluster.master().toy().restores() > 0);
    cluster.assert_nothing_lost();
}
