//! What a client carries from one connection to the next.

use ferrymq_client::{Client, Error, Subscription};
use ferrymq_tests::{Cluster, Node};

use crate::rig::*;

#[test]
fn sends_whose_confirms_were_lost_are_resent_and_stored_once_though_the_broker_restarts() {
    story(async {
        let broker = Cluster::standalone();
        let (client, proxy) = through_proxy(&broker).await;
        proxy.mute();
        let stored = publish(&client, "q", 0..50).await;
        await_counts(&broker, "q", [50, 0]);
        broker.kill_all();
        let unheard = publish(&client, "q", 50..100).await;
        proxy.cut();
        broker.start_all();
        confirmed(stored).await;
        confirmed(unheard).await;
        assert_eq!(counts(&broker, "q"), [100, 0]);
        expect(&mut subscribe(&client, "q").await, 0..100).await;
    });
}

#[test]
fn subscriptions_and_temporary_queues_are_restored_at_the_new_master() {
    story(async {
        let broker = group();
        let client = connect_with(&broker.grpc_failover_url(), named("app")).await;
        let replies = client.temporary_queue().await.unwrap();
        let subscriptions = [
            Subscription { selector: Some("number > 0".into()), credit: 1, ..Subscription::new("q") },
            Subscription::new("topic://plain"),
            Subscription { durable: Some("s".into()), ..Subscription::new("topic://durable") },
            Subscription::new(replies),
        ];
        let mut consumers = Vec::new();
        for subscription in &subscriptions {
            consumers.push(client.subscribe(subscription.clone()).await.unwrap());
        }
        consumers[0].set_credit(2);
        broker.master().kill();

        for Subscription { destination, .. } in &subscriptions {
            send(&client, destination, 0..4).await;
        }
        await_counts(&broker, "q", [2, 2]);
        expect(&mut consumers[0], 1..4).await;
        for consumer in &mut consumers[1..] {
            expect(consumer, 0..4).await;
        }
    });
}

#[test]
fn an_unsettled_delivery_comes_again_flagged_and_an_ack_that_was_lost_is_repeated_unseen() {
    story(async {
        let broker = Cluster::standalone();
        let client = connect(&broker).await;
        send(&client, "q", 0..3).await;
        let mut consumer = subscribe(&client, "q").await;
        let [acked, unsure] = [next(&mut consumer, 0, 0).await, next(&mut consumer, 1, 0).await];
        drop(next(&mut consumer, 2, 0).await);
        broker.kill_all();
        acked.ack();
        assert_eq!(unsure.ack_confirmed().await, Err(Error::OutcomeUnknown));
        broker.start_all();
        next(&mut consumer, 2, 1).await.ack();
        await_counts(&broker, "q", [0, 0]);
    });
}

/// A stream of messages meets the fault. The client has its defaults, and starts at the master.
fn nothing_is_lost_repeated_or_reordered(broker: Cluster, fault: fn(&Node)) {
    const MESSAGES: i32 = 1500;
    story(async {
        let nodes = [vec![broker.master()], broker.standbys()].concat();
        let urls = Vec::from_iter(nodes.iter().map(|node| node.grpc_url())).join(",");
        let client = Client::connect(&format!("failover:({urls})?randomize=false")).await.unwrap();
        let mut consumer = subscribe(&client, "q").await;
        let producer = client.clone();
        let sending = tokio::spawn(async move {
            for start in (0..MESSAGES).step_by(100) {
                send(&producer, "q", start..start + 100).await;
            }
        });
        expect(&mut consumer, 0..200).await;
        fault(nodes[0]);
        expect(&mut consumer, 200..MESSAGES).await;
        sending.await.unwrap();
        await_counts(&broker, "q", [0, 0]);
    });
}

#[test]
fn a_stream_outlasts_a_killed_master() {
    nothing_is_lost_repeated_or_reordered(group(), Node::kill);
}

#[test]
fn a_stream_outlasts_a_handover() {
    nothing_is_lost_repeated_or_reordered(group(), Node::terminate);
}

#[test]
fn a_stream_outlasts_a_frozen_master() {
    nothing_is_lost_repeated_or_reordered(Cluster::raft(3), Node::freeze);
}

#[test]
fn a_standby_serves_a_client_that_knows_no_other_node() {
    story(async {
        let broker = group();
        let client =
            connect_with(&format!("failover:({})", broker.standbys()[0].grpc_url()), patient()).await;
        send(&client, "q", 0..10).await;
        broker.master().kill();
        send(&client, "q", 10..20).await;
        expect(&mut subscribe(&client, "q").await, 0..20).await;
    });
}
