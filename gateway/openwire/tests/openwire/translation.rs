//! What each command means, frame by frame.

use ferrymq_core::message::Value;
use ferrymq_core::settings::PolicyRule;
use ferrymq_core::{Destination, DestinationKind};
use ferrymq_openwire::codec::*;

use crate::support::{Node, Peer, ack, queue, soon};

fn transact(id: &TransactionId, operation: TransactionOperation) -> TransactionInfo {
    with!(TransactionInfo { transaction: id.clone(), operation: operation })
}

fn local() -> TransactionId {
    LocalTransactionId { value: 1, connection: None }.into()
}

/// Sends the bodies and receives them all on a consumer of session 1.
async fn receive(peer: &mut Peer, bodies: &[&'static str]) -> Vec<MessageDispatch> {
    peer.send(bodies).await;
    peer.done(peer.consumer(1, 100)).await;
    let mut dispatches = Vec::new();
    for _ in bodies {
        dispatches.push(peer.dispatch().await);
    }
    dispatches
}

async fn close_session(peer: &mut Peer, last_delivered: i64) {
    let session = SessionId { connection: peer.id.as_str().into(), value: 1 };
    peer.done(with!(RemoveInfo { object: Key::from(session), last_delivered: last_delivered })).await;
}

#[tokio::test]
async fn each_kind_of_ack_settles_what_it_covers() {
    let node = Node::start().await;
    let mut peer = node.peer().await;
    let got = receive(&mut peer, &["a", "b", "c", "d", "e"]).await;
    peer.tell(MessageAck { first: None, ..ack(AckKind::Individual, &got[3..4]) }).await;
    peer.tell(ack(AckKind::Standard, &got[..2])).await;
    peer.tell(ack(AckKind::Redelivered, &got[2..3])).await;
    peer.tell(ack(AckKind::Delivered, &got[2..3])).await;
    close_session(&mut peer, got[3].message.as_ref().unwrap().id.as_ref().unwrap().broker_sequence).await;
    peer.expect_queue(&[("c", 1), ("e", 0)]).await;
}

#[tokio::test]
async fn a_delivered_ack_frees_the_window() {
    let node = Node::start().await;
    let mut peer = node.peer().await;
    peer.send(&["a", "b"]).await;
    peer.done(peer.consumer(1, 1)).await;
    let first = peer.dispatch().await;
    peer.tell(ack(AckKind::Delivered, &[first])).await;
    assert_eq!(peer.delivery().await.0, "b");
    close_session(&mut peer, RemoveInfo::UNKNOWN_DELIVERED).await;
    peer.expect_queue(&[("a", 1), ("b", 1)]).await;
}

#[tokio::test]
async fn a_poison_ack_dead_letters_with_its_cause() {
    let node = Node::start().await;
    let mut peer = node.peer().await;
    let got = receive(&mut peer, &["poison"]).await;
    let cause = with!(Exception { message: "Delivery[7] exceeds redelivery policy limit".to_owned() });
    peer.done(MessageAck { poison_cause: Some(cause), ..ack(AckKind::Poison, &got) }).await;
    peer.done(ConsumerInfo { destination: Some(Destination::queue("ActiveMQ.DLQ")), ..peer.consumer(2, 1) })
        .await;
    let dead = peer.dispatch().await.message.unwrap();
    assert_eq!(dead.original_destination, Some(queue()));
    let cause = Value::from("java.lang.Throwable: Delivery[7] exceeds redelivery policy limit");
    assert_eq!(
        properties::decode(&dead.properties.unwrap()).unwrap().get("dlqDeliveryFailureCause"),
        Some(&cause)
    );
}

#[tokio::test]
async fn a_replayed_consumer_is_added_once_and_waits_for_its_prefetch() {
    let node = Node::start().await;
    let mut peer = node.peer().await;
    peer.send(&["a"]).await;
    peer.tell(Response::default()).await;
    peer.done(peer.consumer(1, 0)).await;
    peer.done(peer.consumer(1, 0)).await;
    peer.done(with!(MessagePull { consumer: peer.consumer(7, 0).consumer })).await;
    peer.tell(with!(ConsumerControl { consumer: peer.consumer(1, 0).consumer, prefetch: 10 })).await;
    assert_eq!(peer.delivery().await, ("a".into(), 0));
    close_session(&mut peer, RemoveInfo::NONE_DELIVERED).await;
    peer.expect_queue(&[("a", 0)]).await;
}

#[tokio::test]
async fn a_capped_consumer_is_told_to_pull() {
    let cap = PolicyRule { pattern: queue(), max_prefetch: Some(5), ..PolicyRule::default() };
    let node = Node::with(|settings| settings.policies.push(cap)).await;
    let mut peer = node.peer().await;
    peer.tell(peer.consumer(1, 1000)).await;
    assert!(matches!(peer.next().await, Command::ConsumerControl(ConsumerControl { prefetch: 0, .. })));
}

#[tokio::test]
async fn every_one_way_send_gives_its_window_back_even_if_refused() {
    let node = Node::start().await;
    let mut peer = node.peer().await;
    peer.done(with!(ProducerInfo { producer: peer.producer(), window_size: 8192 })).await;
    peer.send(&["a confirmed send takes no window"]).await;
    peer.tell(transact(&local(), TransactionOperation::Begin)).await;
    let credit = Command::from(with!(ProducerAck { producer: peer.producer(), size: 1024 + 4 }));
    for (transaction, destination) in [(None, Some(queue())), (Some(local()), Some(queue())), (None, None)] {
        let message = Message { transaction, destination, ..*peer.message("body") };
        peer.tell(Box::new(message)).await;
        assert_eq!(peer.next().await, credit);
    }
    assert!(matches!(peer.next().await, Command::ConnectionError(_)));
}

#[tokio::test]
async fn a_one_way_command_that_fails_in_a_transaction_fails_its_commit() {
    let node = Node::with(|settings| settings.limits.message_bytes = 10_000).await;
    for fault in ["unreadable properties", "too large", "no destination", "closed consumer"] {
        let mut peer = node.peer().await;
        peer.tell(transact(&local(), TransactionOperation::Begin)).await;
        let good = Message { transaction: Some(local()), ..*peer.message("undone") };
        let bad = Message { transaction: Some(local()), ..*peer.message("bad") };
        peer.tell(Box::new(good)).await;
        peer.tell(match fault {
            "unreadable properties" => {
                Box::new(Message { properties: Some("\0\0\0\x01".into()), ..bad }).into()
            }
            "too large" => Box::new(Message { content: Some(vec![0; 2 << 20].into()), ..bad }).into(),
            "no destination" => Box::new(Message { destination: None, ..bad }).into(),
            _ => Command::from(with!(MessageAck { transaction: local() })),
        })
        .await;
        if fault != "closed consumer" {
            assert!(matches!(peer.next().await, Command::ConnectionError(_)), "{fault}");
        }
        let (class, _) = peer.refused(transact(&local(), TransactionOperation::CommitOnePhase)).await;
        assert_eq!(class, "javax.jms.TransactionRolledBackException", "{fault}");
        peer.expect_queue(&[]).await;
    }
}

#[tokio::test]
async fn an_xa_branch_is_prepared_recovered_and_committed() {
    use TransactionOperation::*;
    let node = Node::start().await;
    let (mut peer, mut manager) = (node.peer().await, node.peer().await);
    let xid = TransactionId::from(XaTransactionId { format: 1, global: "global".into(), branch: "1".into() });
    let (class, text) = manager.refused(transact(&xid, CommitTwoPhase)).await;
    assert_eq!(class, "javax.transaction.xa.XAException");
    assert!(text.ends_with(" xaErrorCode:-4"), "{text}");

    peer.tell(transact(&xid, Begin)).await;
    let message = Message { transaction: Some(xid.clone()), ..*peer.message("result") };
    peer.tell(Box::new(message)).await;
    peer.done(transact(&xid, End)).await;
    let vote = peer.ask(transact(&xid, Prepare)).await;
    assert!(matches!(vote, Command::IntegerResponse(IntegerResponse { result: 0, .. })), "{vote:?}");
    let Command::DataArrayResponse(list) = manager.ask(with!(TransactionInfo { operation: Recover })).await
    else {
        panic!("recover gives a list")
    };
    assert_eq!(list.transactions, Some(vec![xid.clone()]));
    manager.done(transact(&xid, CommitTwoPhase)).await;
    manager.expect_queue(&[("result", 0)]).await;
}

#[tokio::test]
async fn exceptions_are_named_for_the_clients_jms_package() {
    let node = Node::start().await;
    for (version, package) in [(None, "javax"), (Some("5.19.8"), "javax"), (Some("6.0.1"), "jakarta")] {
        let mut peer =
            node.greet(Offer { provider_version: version.map(Into::into), ..Offer::default() }).await;
        peer.done(peer.login()).await;
        let (class, _) =
            peer.refused(ConsumerInfo { selector: Some("n =".into()), ..peer.consumer(1, 1) }).await;
        assert_eq!(class, format!("{package}.jms.InvalidSelectorException"));
        peer.done(peer.consumer(1, 1)).await;
    }
}

#[tokio::test]
async fn the_built_in_consumer_hears_of_every_temporary_destination_whatever_its_prefetch() {
    let node = Node::start().await;
    let (mut watcher, mut owner) = (node.peer().await, node.peer().await);
    let advisories = Destination::topic("ActiveMQ.Advisory.TempQueue,ActiveMQ.Advisory.TempTopic");
    watcher
        .done(ConsumerInfo { destination: Some(advisories), no_local: true, ..watcher.consumer(-1, 1) })
        .await;
    let temporary = Destination::new(DestinationKind::TemporaryQueue, format!("{}:1", owner.id));
    for operation in [DestinationOperation::Add, DestinationOperation::Remove] {
        let info = with!(DestinationInfo { destination: temporary.clone(), operation: operation });
        owner.done(info.clone()).await;
        assert_eq!(watcher.dispatch().await.message.unwrap().data_structure, Some(Box::new(info.into())));
    }
}

#[tokio::test]
async fn the_first_message_of_a_group_says_so() {
    let node = Node::start().await;
    let (mut producer, mut consumer) = (node.peer().await, node.peer().await);
    consumer.done(consumer.consumer(1, 10)).await;
    for is_first in [true, false] {
        let message = Message { group: Some("g".to_owned()), ..*producer.message("body") };
        producer.done(Box::new(message)).await;
        assert_eq!(consumer.dispatch().await.message.unwrap().first_in_group, is_first);
    }
}

/// The property that makes the Java client show a message whatever its redelivery counter.
fn excuse(dispatch: &MessageDispatch) -> Option<Value> {
    let encoded = dispatch.message.as_ref().unwrap().properties.clone().unwrap_or_default();
    properties::decode(&encoded).unwrap().get("redeliveryDelay").cloned()
}

#[tokio::test]
async fn a_message_that_is_flagged_without_blame_is_excused_but_not_its_forwarded_copy() {
    let node = Node::start().await;
    let mut peer = node.peer().await;
    let first = receive(&mut peer, &["blamed", "buffered"]).await;
    close_session(&mut peer, RemoveInfo::UNKNOWN_DELIVERED).await;
    peer.done(peer.consumer(2, 10)).await;
    let (blamed, buffered) = (peer.dispatch().await, peer.dispatch().await);
    assert_eq!([&first[1], &blamed, &buffered].map(excuse), [None, None, Some(Value::Byte(0))]);
    assert_eq!((blamed.redelivery_counter, buffered.redelivery_counter), (1, 1));

    let forwarded = Message { properties: buffered.message.unwrap().properties, ..*peer.message("copy") };
    peer.tell(Box::new(forwarded)).await;
    assert_eq!(excuse(&peer.dispatch().await), None);
}

#[tokio::test]
async fn a_client_that_has_reconnected_is_shown_a_blamed_message_once() {
    let node = Node::start().await;
    let mut lost = node.peer().await;
    receive(&mut lost, &["oldest"]).await;
    drop(lost.stream);
    soon(lost.served).await.unwrap().unwrap();

    let mut peer = node.greet(Offer::default()).await;
    peer.done(ConnectionInfo { failover_reconnect: true, ..peer.login() }).await;
    for expected in [Some(Value::Byte(0)), None] {
        peer.done(peer.consumer(1, 10)).await;
        assert_eq!(excuse(&peer.dispatch().await), expected);
        close_session(&mut peer, RemoveInfo::UNKNOWN_DELIVERED).await;
    }
}

#[tokio::test]
async fn only_a_producer_that_a_reconnect_restores_is_given_a_window() {
    let node = Node::start().await;
    let mut peer = node.greet(Offer::default()).await;
    peer.done(ConnectionInfo { failover_reconnect: true, ..peer.login() }).await;
    peer.tell(with!(ProducerInfo { producer: peer.producer(), window_size: 8192 })).await;
    assert_eq!(peer.next().await, with!(ProducerAck { producer: peer.producer(), size: 8192 }).into());
    peer.send(&["the replay is over"]).await;
    let producer = ProducerId { value: 2, ..peer.producer() };
    peer.done(with!(ProducerInfo { producer: producer, window_size: 8192 })).await;
}
