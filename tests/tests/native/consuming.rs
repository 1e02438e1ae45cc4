//! Credit, settlements, selectors and the kinds of subscription.

use ferrymq_client::{Client, Error, Message, RefusalCode, Subscription, Value};
use ferrymq_tests::Cluster;
use futures_util::StreamExt;

use crate::rig::*;

#[test]
fn credit_bounds_what_a_consumer_holds_and_can_be_changed() {
    story(async {
        let broker = Cluster::standalone();
        let client = connect(&broker).await;
        send(&client, "q", 0..10).await;
        let mut consumer =
            client.subscribe(Subscription { credit: 2, ..Subscription::new("q") }).await.unwrap();
        await_counts(&broker, "q", [8, 2]);
        expect(&mut consumer, [0]).await;
        await_counts(&broker, "q", [7, 2]);
        consumer.set_credit(0);
        expect(&mut consumer, 1..3).await;
        await_counts(&broker, "q", [7, 0]);
        consumer.set_credit(5);
        await_counts(&broker, "q", [2, 5]);
        expect(&mut consumer, 3..10).await;
    });
}

#[test]
fn a_nack_redelivers_up_to_the_policys_limit_and_a_reject_dead_letters_with_its_cause() {
    story(async {
        let broker = Cluster::builder().config("[[policy]]\nqueue = 'q'\nmax_deliveries = 3").start();
        let client = connect(&broker).await;
        let (mut consumer, mut dead) =
            (subscribe(&client, "q").await, subscribe(&client, "ActiveMQ.DLQ").await);
        send(&client, "q", 0..1).await;
        for redeliveries in 0..3 {
            next(&mut consumer, 0, redeliveries).await.nack();
        }
        expect(&mut dead, [0]).await;

        send(&client, "q", 1..2).await;
        next(&mut consumer, 1, 0).await.reject("no such customer").await.unwrap();
        let letter = next(&mut dead, 1, 0).await.message;
        assert_eq!(letter.original_destination.as_deref(), Some("queue://q"));
        let cause = &letter.properties["dlqDeliveryFailureCause"];
        assert!(matches!(cause, Value::Text(text) if text.contains("no such customer")), "{cause:?}");
        assert_eq!(counts(&broker, "q"), [0, 0]);
    });
}

#[test]
fn a_consumer_that_ends_returns_what_is_unsettled_and_flags_only_what_may_have_been_seen() {
    story(async {
        let broker = Cluster::standalone();
        let client = connect(&broker).await;
        send(&client, "q", 0..4).await;
        let mut first = subscribe(&client, "q").await;
        drop(next(&mut first, 0, 0).await);
        next(&mut first, 1, 0).await.ack();
        await_counts(&broker, "q", [0, 3]);
        first.close().await.unwrap();

        let mut second = subscribe(&client, "q").await;
        next(&mut second, 0, 1).await.ack();
        next(&mut second, 2, 0).await.ack();
        client.close().await.unwrap();
        assert_eq!(second.next().await.unwrap().unwrap_err(), Error::Closed);
        assert!(second.next().await.is_none());

        let crashing = connect(&broker).await;
        let mut third = subscribe(&crashing, "q").await;
        drop((next(&mut third, 3, 0).await, third, crashing));
        next(&mut subscribe(&connect(&broker).await, "q").await, 3, 1).await.ack();
    });
}

#[test]
fn a_confirmed_ack_and_a_close_outlast_a_kill() {
    story(async {
        let broker = Cluster::standalone();
        let client = connect(&broker).await;
        send(&client, "q", 0..3).await;
        let orphan = subscribe(&client, "q").await.recv().await.unwrap();
        assert_eq!(orphan.ack_confirmed().await, Err(Error::OutcomeUnknown));
        let mut consumer = subscribe(&client, "q").await;
        next(&mut consumer, 0, 1).await.ack_confirmed().await.unwrap();
        expect(&mut consumer, [1]).await;
        client.close().await.unwrap();
        broker.kill_all();
        broker.start_all();
        assert_eq!(counts(&broker, "q"), [1, 0]);
    });
}

#[test]
fn a_selector_takes_its_messages_and_a_bad_one_is_refused() {
    story(async {
        let broker = Cluster::standalone();
        let client = connect(&broker).await;
        let select =
            |selector: &str| Subscription { selector: Some(selector.into()), ..Subscription::new("q") };
        send(&client, "q", 0..10).await;
        assert_eq!(refusal(client.subscribe(select("number >")).await), RefusalCode::InvalidSelector);
        expect(&mut client.subscribe(select("number BETWEEN 4 AND 6")).await.unwrap(), 4..7).await;
        await_counts(&broker, "q", [7, 0]);
    });
}

#[test]
fn a_durable_subscription_collects_until_it_is_unsubscribed() {
    story(async {
        let broker = Cluster::standalone();
        let url = broker.grpc_failover_url();
        let durable = Subscription { durable: Some("s".into()), ..Subscription::new("topic://t") };
        let (sender, first) = (connect(&broker).await, connect_with(&url, named("app")).await);
        refusal(sender.subscribe(durable.clone()).await);
        assert_eq!(
            refusal(Client::connect_with(url.parse().unwrap(), named("app")).await),
            RefusalCode::InUse
        );
        let _open = first.subscribe(durable.clone()).await.unwrap();
        assert_eq!(refusal(first.unsubscribe("s").await), RefusalCode::InUse);
        first.close().await.unwrap();

        send(&sender, "topic://t", 0..3).await;
        broker.kill_all();
        broker.start_all();
        let second = connect_with(&url, named("app")).await;
        let mut consumer = second.subscribe(durable.clone()).await.unwrap();
        expect(&mut consumer, 0..3).await;
        consumer.close().await.unwrap();
        send(&sender, "topic://t", 3..4).await;
        second.unsubscribe("s").await.unwrap();
        let mut consumer = second.subscribe(durable).await.unwrap();
        send(&sender, "topic://t", 4..5).await;
        expect(&mut consumer, [4]).await;
    });
}

#[test]
fn exclusive_priority_and_no_local_decide_who_gets_a_message() {
    story(async {
        let broker = Cluster::standalone();
        let (client, other) = (connect(&broker).await, connect(&broker).await);
        for favoured in [
            Subscription { exclusive: true, ..Subscription::new("exclusive") },
            Subscription { priority: 1, ..Subscription::new("priority") },
        ] {
            let queue = favoured.destination.clone();
            let (_plain, mut favoured) =
                (subscribe(&other, &queue).await, client.subscribe(favoured).await.unwrap());
            send(&other, &queue, 0..6).await;
            expect(&mut favoured, 0..6).await;
        }
        let foreign = Subscription { no_local: true, ..Subscription::new("topic://t.>") };
        let mut foreign = client.subscribe(foreign).await.unwrap();
        send(&client, "topic://t.own", 0..1).await;
        send(&other, "topic://t.other", 1..2).await;
        expect(&mut foreign, [1]).await;
    });
}

#[test]
fn a_temporary_queue_takes_replies_for_its_owner_alone() {
    story(async {
        let broker = Cluster::standalone();
        let (client, server) = (connect(&broker).await, connect(&broker).await);
        let replies = client.temporary_queue().await.unwrap();
        client.send(Message { reply_to: Some(replies.clone()), ..numbered("q", 0) }).await.unwrap();
        let reply_to = subscribe(&server, "q").await.recv().await.unwrap().message.reply_to.unwrap();
        assert_eq!(
            refusal(server.subscribe(Subscription::new(&reply_to)).await),
            RefusalCode::InvalidDestination
        );
        send(&server, &reply_to, 1..2).await;
        expect(&mut subscribe(&client, &replies).await, [1]).await;
        client.delete_destination(&replies).await.unwrap();
        assert_eq!(refusal(server.send(numbered(&reply_to, 2)).await), RefusalCode::InvalidDestination);
    });
}
