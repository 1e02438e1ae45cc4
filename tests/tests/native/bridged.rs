//! Native clients in a network of brokers.

use ferrymq_client::Message;
use ferrymq_tests::{Cluster, wait_until};

use crate::rig::*;

#[test]
fn a_triangle_carries_a_request_its_reply_and_each_topic_message_once() {
    story(async {
        let mut brokers = Vec::<Cluster>::new();
        for name in ["a", "b", "c"] {
            let bridges = brokers.iter().zip(0..).map(|(peer, number)| {
                let uri = peer.grpc_failover_url();
                format!("[[bridge]]\nname = 'link{number}'\nuri = '{uri}'\nduplex = true\nnetwork_ttl = 2\n")
            });
            brokers.push(Cluster::builder().name(name).config(&String::from_iter(bridges)).start());
        }
        let (near, far) = (connect(&brokers[0]).await, connect(&brokers[2]).await);
        let mut subscriber = subscribe(&far, "topic://t").await;
        wait_until("the subscriber to be known by both routes", || {
            brokers[0].master().get("/api/v1/bridges").1.to_string().matches("topic://t").count() == 2
        });
        // A transaction's messages have no sequence numbers to be recognised by.
        let mut transaction = near.begin().await.unwrap();
        for number in 0..20 {
            transaction.send(numbered("topic://t", number)).await.unwrap();
        }
        transaction.commit().await.unwrap();
        // The application's ids need not be unique.
        for number in 20..40 {
            near.send(Message { id: "ID:same".into(), ..numbered("topic://t", number) }).await.unwrap();
        }
        expect(&mut subscriber, 0..40).await;

        let replies = near.temporary_queue().await.unwrap();
        near.send(Message { reply_to: Some(replies.clone()), ..numbered("q", 0) }).await.unwrap();
        let mut requests = subscribe(&far, "q").await;
        let request = requests.recv().await.unwrap();
        send(&far, request.message.reply_to.as_ref().unwrap(), 1..2).await;
        expect(&mut subscribe(&near, &replies).await, [1]).await;
        send(&near, "topic://t", 40..41).await;
        expect(&mut subscriber, [40]).await;
    });
}
