//! The options of a `failover:` URL, and the watch on a silent node.

use std::time::{Duration, Instant};

use ferrymq_client::{Client, Error, Subscription};
use ferrymq_tests::{Cluster, Port, Proxy, wait_until};

use crate::rig::*;

fn url(proxy: &Proxy, options: &str) -> String {
    let nodes = Vec::from_iter(proxy.addresses.iter().map(|address| format!("grpc://{address}")));
    format!("failover:({})?{options}", nodes.join(","))
}

#[track_caller]
fn assert_gave_up<T: std::fmt::Debug>(result: Result<T, Error>, words: &str) {
    assert!(matches!(&result, Err(Error::Disconnected(why)) if why.contains(words)), "{result:?}");
}

#[test]
fn nodes_are_tried_in_a_random_order_unless_randomize_is_false() {
    story(async {
        let broker = Cluster::standalone();
        let [first, second] = [(); 2].map(|()| Proxy::to([broker.master().grpc]));
        let list = format!("failover:(grpc://{},grpc://{})", first.addresses[0], second.addresses[0]);
        for _ in 0..10 {
            connect_with(&format!("{list}?randomize=false"), patient()).await;
        }
        assert_eq!([first.connections(), second.connections()], [10, 0]);
        for _ in 0..40 {
            connect_with(&list, patient()).await;
        }
        assert!(first.connections() > 10 && second.connections() > 0);
    });
}

#[test]
fn the_pause_between_attempts_doubles_up_to_its_limit() {
    story(async {
        let closed = Port::reserve();
        let node = Proxy::to([closed.address()]);
        let started = Instant::now();
        // Without the limit, the pauses would take days.
        let options = "initialReconnectDelay=20&maxReconnectDelay=40&startupMaxReconnectAttempts=25";
        assert_gave_up(Client::connect(&url(&node, options)).await, &node.addresses[0].to_string());
        assert!(started.elapsed() >= Duration::from_millis(20 + 23 * 40));
        assert_eq!(node.connections(), 25);
    });
}

#[test]
fn after_max_reconnect_attempts_every_call_fails() {
    story(async {
        let broker = Cluster::standalone();
        let proxy = Proxy::to([broker.master().grpc]);
        let client = connect_with(&url(&proxy, "maxReconnectAttempts=3"), patient()).await;
        let mut consumer = subscribe(&client, "q").await;
        broker.kill_all();
        assert_gave_up(client.send(numbered("q", 0)).await, "grpc://");
        assert_eq!(proxy.connections(), 1 + 3);
        assert_gave_up(consumer.recv().await, "grpc://");
        assert_gave_up(client.begin().await, "grpc://");
        assert_gave_up(client.close().await, "grpc://");
    });
}

#[test]
fn the_timeout_fails_calls_while_the_client_goes_on_reconnecting() {
    story(async {
        let timed_out = Error::Timeout(Duration::from_secs(2));
        let broker = Cluster::standalone();
        let url = format!("{}?timeout=2000&maxReconnectDelay=50", broker.grpc_failover_url());
        let client = connect_with(&url, patient()).await;
        let mut consumer = subscribe(&client, "q").await;
        broker.kill_all();
        let (connected, sent, subscribed) = tokio::join!(
            Client::connect(&url),
            client.send(numbered("q", 0)),
            client.subscribe(Subscription::new("other"))
        );
        assert_eq!(
            [connected.err(), sent.err(), subscribed.err()],
            [(); 3].map(|()| Some(timed_out.clone()))
        );
        broker.start_all();
        wait_until("the client to be back", || broker.queue("q")["consumers"] == 1);
        send(&client, "q", 1..2).await;
        expect(&mut consumer, [1]).await;
    });
}

#[test]
fn a_plain_url_makes_one_connection_and_a_wrong_port_or_scheme_is_named() {
    story(async {
        let broker = Cluster::standalone();
        let node = broker.master();
        assert_eq!(Client::connect(&node.url()).await.unwrap_err(), Error::NotGrpc);
        for port in [node.openwire, node.http] {
            assert_gave_up(Client::connect(&format!("grpc://{port}")).await, "listen.grpc");
        }
        let proxy = Proxy::to([node.grpc]);
        let client = Client::connect(&format!("grpc://{}", proxy.addresses[0])).await.unwrap();
        let mut consumer = subscribe(&client, "q").await;
        proxy.cut();
        assert_gave_up(consumer.recv().await, "grpc://");
        assert_eq!(proxy.connections(), 1);
    });
}

#[test]
fn a_node_that_is_silent_for_a_second_is_given_up() {
    story(async {
        let broker = Cluster::standalone();
        let url = format!("{}?maxReconnectAttempts=0", broker.grpc_failover_url());
        let client = Client::connect(&url).await.unwrap();
        broker.nodes()[0].freeze();
        assert_gave_up(client.send(numbered("q", 0)).await, "no answer for 1s");
    });
}

#[test]
fn a_client_whose_id_was_taken_meanwhile_gives_up() {
    story(async {
        let broker = Cluster::standalone();
        let proxy = Proxy::to([broker.master().grpc]);
        let first = connect_with(&url(&proxy, "maxReconnectDelay=50"), named("app")).await;
        let mut consumer = subscribe(&first, "q").await;
        proxy.shut();
        wait_until("the first client to be gone", || broker.queue("q")["consumers"] == 0);
        let _second = connect_with(&broker.master().grpc_url(), named("app")).await;
        proxy.cut();
        assert_gave_up(consumer.recv().await, "already connected");
    });
}
