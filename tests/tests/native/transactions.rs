//! Sends and acks that happen together, and what a caller is told when they may not have.

use ferrymq_client::{Error, Message};
use ferrymq_tests::Cluster;

use crate::rig::*;

#[test]
fn nothing_shows_before_the_commit_and_a_rollback_redelivers() {
    story(async {
        let broker = Cluster::standalone();
        let client = connect(&broker).await;
        send(&client, "in", 0..1).await;
        let mut consumer = subscribe(&client, "in").await;
        let mut undone = client.begin().await.unwrap();
        undone.ack(next(&mut consumer, 0, 0).await);
        undone.send(numbered("out", 1)).await.unwrap();
        undone.rollback();

        let mut done = client.begin().await.unwrap();
        done.ack(next(&mut consumer, 0, 1).await);
        done.send(numbered("out", 3)).await.unwrap();
        done.send(numbered("out", 4)).await.unwrap();
        send(&client, "out", 2..3).await;
        assert_eq!([counts(&broker, "in"), counts(&broker, "out")], [[0, 1], [1, 0]]);
        done.commit().await.unwrap();
        broker.kill_all();
        broker.start_all();
        assert_eq!([counts(&broker, "in"), counts(&broker, "out")], [[0, 0], [3, 0]]);
        expect(&mut subscribe(&client, "out").await, 2..5).await;
    });
}

#[test]
fn one_refused_send_rolls_everything_back_with_the_reason() {
    story(async {
        let broker = Cluster::builder().config("[limits]\nmessage_bytes = '64KiB'").start();
        let client = connect(&broker).await;
        send(&client, "in", 0..1).await;
        let mut consumer = subscribe(&client, "in").await;
        let refused = [
            (Message { mandatory: true, ..numbered("nowhere", 0) }, "no queue"),
            (numbered("quue://q", 0), "no kind of destination"),
            (Message::new("out", vec![0; 8 << 20]), "limits.message_bytes"),
        ];
        for ((message, words), redeliveries) in refused.into_iter().zip(0..) {
            let mut transaction = client.begin().await.unwrap();
            transaction.ack(next(&mut consumer, 0, redeliveries).await);
            transaction.send(numbered("out", 1)).await.unwrap();
            transaction.send(message).await.unwrap();
            let outcome = transaction.commit().await;
            assert!(matches!(&outcome, Err(Error::RolledBack(why)) if why.contains(words)), "{outcome:?}");
        }
        assert_eq!(counts(&broker, "out"), [0, 0]);
    });
}

#[test]
fn a_connection_lost_before_the_commit_rolls_back() {
    story(async {
        let broker = Cluster::standalone();
        let (client, proxy) = through_proxy(&broker).await;
        send(&client, "in", 0..1).await;
        let mut consumer = subscribe(&client, "in").await;
        let mut transaction = client.begin().await.unwrap();
        transaction.ack(next(&mut consumer, 0, 0).await);
        transaction.send(numbered("out", 1)).await.unwrap();
        proxy.cut();
        let stale = next(&mut consumer, 0, 1).await;
        assert!(matches!(transaction.commit().await, Err(Error::RolledBack(_))));

        proxy.cut();
        let _again = next(&mut consumer, 0, 2).await;
        let mut transaction = client.begin().await.unwrap();
        transaction.ack(stale);
        assert!(matches!(transaction.commit().await, Err(Error::RolledBack(_))));
        assert_eq!([counts(&broker, "in"), counts(&broker, "out")], [[0, 1], [0, 0]]);
    });
}

#[test]
fn a_commit_whose_answer_is_lost_has_an_unknown_outcome_and_a_key_makes_it_safe_to_repeat() {
    story(async {
        let broker = Cluster::standalone();
        let (client, proxy) = through_proxy(&broker).await;
        let prepare = async || {
            let mut transaction = client.begin().await.unwrap();
            transaction
                .send(Message { deduplication_key: Some("k".into()), ..numbered("q", 0) })
                .await
                .unwrap();
            // Its confirm follows the answer to the send above.
            send(&client, "other", 0..1).await;
            transaction
        };
        let transaction = prepare().await;
        proxy.mute();
        let commit = tokio::spawn(transaction.commit());
        await_counts(&broker, "q", [1, 0]);
        proxy.cut();
        assert_eq!(commit.await.unwrap(), Err(Error::OutcomeUnknown));
        prepare().await.commit().await.unwrap();
        assert_eq!(counts(&broker, "q"), [1, 0]);
    });
}
