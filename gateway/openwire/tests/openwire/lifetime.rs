//! How connections begin, stay alive and end.

use std::time::Duration;

use ferrymq_core::command::Subscription;
use ferrymq_core::settings::PolicyRule;
use ferrymq_openwire::ConnectionError;
use ferrymq_openwire::codec::*;
use tokio::io::AsyncWriteExt;

use crate::support::{Node, queue, soon};

fn impatient(millis: u64) -> Offer {
    Offer { inactivity: Duration::from_millis(millis), initial_delay: Duration::ZERO, ..Offer::default() }
}

#[tokio::test]
async fn a_wrong_protocol_is_named_and_a_mere_probe_is_no_error() {
    let node = Node::start().await;
    let (mut stream, served) = node.socket();
    stream.write_all(b"GET / HTTP/1.1\r\n\r\n").await.unwrap();
    assert!(soon(served).await.unwrap().unwrap_err().to_string().contains("the peer speaks HTTP"));
    let (_, served) = node.socket();
    soon(served).await.unwrap().unwrap();
}

#[tokio::test]
async fn a_bad_frame_ends_only_its_own_connection() {
    let node = Node::start().await;
    let mut bystander = node.peer().await;
    for (bytes, cause) in [
        (&[0, 0, 0, 2, 99, 0][..], "type 99 is unknown"),
        (&[0, 0, 0, 3, 10, 0, 0], "ends in the middle of a field"),
        (&[0x20, 0, 0, 0, 22], "a frame of 536870912 bytes is over the limit"),
        (&[0x7F, 0xFF, 0xFF, 0xFF], "a frame of 2147483647 bytes is over the limit"),
    ] {
        let mut peer = node.peer().await;
        peer.stream.write_all(bytes).await.unwrap();
        let error = peer.error().await;
        assert!(error.contains(cause), "{error}");
    }
    bystander.send(&["still served"]).await;
}

#[tokio::test]
async fn frames_are_small_until_login_but_a_replay_need_not_wait_for_it() {
    let node = Node::start().await;
    let mut stranger = node.greet(Offer::default()).await;
    stranger.stream.write_all(&100_000_u32.to_be_bytes()).await.unwrap();
    assert!(stranger.error().await.contains("over the limit of 65536"));

    let mut peer = node.greet(Offer::default()).await;
    peer.tell(ConnectionInfo { failover_reconnect: true, ..peer.login() }).await;
    let message = peer.message(vec![0; 100_000]);
    peer.done(message).await;
}

#[tokio::test]
async fn a_peer_that_never_logs_in_is_timed_out() {
    let mut node = Node::start().await;
    node.settings.login_timeout = Duration::from_millis(200);
    let (_silent, served) = node.socket();
    let greeted = node.greet(Offer::default()).await;
    assert!(matches!(soon(served).await.unwrap(), Err(ConnectionError::NoLogin(_))));
    assert!(greeted.error().await.contains("did not log in"));
}

#[tokio::test]
async fn nothing_is_sent_or_consumed_before_login() {
    let node = Node::start().await;
    let mut peer = node.greet(Offer::default()).await;
    let message = peer.message("early");
    assert_eq!(peer.refused(message).await.0, "javax.jms.IllegalStateException");
    assert_eq!(peer.refused(peer.consumer(1, 1)).await.0, "javax.jms.IllegalStateException");
    node.peer().await.expect_queue(&[]).await;
}

#[tokio::test]
async fn a_socket_can_log_in_again_after_a_refusal_and_after_a_close() {
    let node = Node::start().await;
    let first = node.peer().await;
    let mut peer = node.greet(Offer::default()).await;
    let taken = ConnectionInfo { client_id: Some(first.id.clone()), ..peer.login() };
    assert_eq!(peer.refused(taken).await.0, "javax.jms.InvalidClientIDException");
    for _ in 0..2 {
        peer.done(peer.login()).await;
        peer.send(&["served"]).await;
        peer.done(with!(RemoveInfo { object: Key::from(peer.login().connection) })).await;
    }
    peer.tell(ShutdownInfo::default()).await;
    soon(peer.served).await.unwrap().unwrap();
}

#[tokio::test]
async fn a_classic_bridge_is_refused_by_name() {
    let node = Node::start().await;
    let mut peer = node.greet(Offer::default()).await;
    peer.tell(with!(BrokerInfo { name: "hub".to_owned(), network_connection: true })).await;
    assert!(matches!(peer.next().await, Command::ConnectionError(_)));
    assert!(peer.error().await.contains("\"hub\" tried to open a network bridge"));
}

#[tokio::test]
async fn a_silent_client_is_dropped_by_its_own_duration_and_not_by_ours() {
    let mut node = Node::start().await;
    node.settings.keep_alive = Duration::from_millis(60);
    let mut patient = node.greet(impatient(600_000)).await;
    assert_eq!(patient.theirs.inactivity, node.settings.keep_alive);
    patient.done(patient.login()).await;
    assert!(
        node.greet(impatient(200))
            .await
            .error()
            .await
            .contains("sent nothing, not even a keep-alive, for 200ms")
    );
    assert!(matches!(patient.frame().await, Some(Command::KeepAliveInfo(_))));
    patient.send(&["still here"]).await;
}

#[tokio::test]
async fn a_held_producer_gets_keep_alives_and_is_not_taken_for_silent() {
    let full = PolicyRule { pattern: queue(), max_messages: Some(1), ..PolicyRule::default() };
    let node = Node::with(|settings| settings.policies.push(full)).await;
    let mut peer = node.greet(impatient(1000)).await;
    peer.done(peer.login()).await;
    // One is stored, four are held, and the last is more than the broker takes from one connection.
    for _ in 0..6 {
        let message = peer.message(vec![0; 1 << 20]);
        peer.tell(message).await;
    }
    // Each follows a sixth of the duration at least.
    for _ in 0..8 {
        assert!(matches!(peer.frame().await, Some(Command::KeepAliveInfo(_))));
    }
    let client = node.client().await;
    let mut consumer =
        client.consume(with!(Subscription { destination: queue(), prefetch: 1_u32 })).await.unwrap();
    let consume = async {
        for number in 1..=6 {
            let received = soon(consumer.next()).await.unwrap().unwrap();
            assert_eq!(received.message.head.id.sequence, number);
            consumer.ack(&received, None).await.unwrap();
        }
    };
    let stay_alive = async {
        while peer.frame().await.is_some() {
            peer.tell(KeepAliveInfo::default()).await;
        }
    };
    tokio::select! {
        () = consume => {}
        () = stay_alive => panic!("the producer was dropped"),
    }
}

#[tokio::test]
async fn a_keep_alive_is_echoed_on_request() {
    let node = Node::start().await;
    let mut peer = node.greet(impatient(0)).await;
    peer.tell(KeepAliveInfo { header: Header { command_id: 1, response_required: true } }).await;
    assert_eq!(peer.frame().await, Some(KeepAliveInfo::default().into()));
}

#[tokio::test]
async fn commands_sent_just_before_hanging_up_are_carried_out() {
    let node = Node::start().await;
    let mut peer = node.peer().await;
    for _ in 0..300 {
        // The responses can no longer be written.
        let mut message = peer.message("last words");
        message.header.response_required = true;
        peer.tell(message).await;
        peer.tell(with!(SessionInfo { header: Header { command_id: 0, response_required: true } })).await;
    }
    drop(peer.stream);
    soon(peer.served).await.unwrap().unwrap();
    let mut reader = node.peer().await;
    reader.done(reader.consumer(1, 1000)).await;
    for _ in 0..300 {
        assert_eq!(reader.delivery().await.0, "last words");
    }
}

#[tokio::test]
async fn the_end_of_the_epoch_closes_sockets_without_a_word_even_when_they_are_stuck() {
    let node = Node::start().await;
    let (mut idle, mut stuck) = (node.peer().await, node.peer().await);
    let message = idle.message(vec![0; 1 << 20]);
    idle.done(message).await;
    stuck.done(stuck.consumer(1, 1)).await;
    soon(node.broker.retire()).await;
    assert_eq!(idle.frame().await, None);
    soon(idle.served).await.unwrap().unwrap();
    soon(stuck.served).await.unwrap().unwrap();
    assert!(matches!(soon(node.socket().1).await.unwrap(), Err(ConnectionError::NotServing)));
}

#[tokio::test]
async fn a_reconnect_evicts_the_old_socket() {
    let node = Node::start().await;
    let old = node.peer().await;
    let mut new = node.greet(Offer::default()).await;
    new.done(ConnectionInfo { failover_reconnect: true, ..old.login() }).await;
    assert!(old.error().await.starts_with("the broker dropped the connection"));
}
