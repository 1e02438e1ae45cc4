//! Replacing the CA and every certificate of a running broker.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicU64, Ordering::SeqCst};
use std::time::{Duration, SystemTime, UNIX_EPOCH};

use ferrymq_client::tls::{Authorities, Tls};
use ferrymq_client::{Client, Message, Options, Subscription};
use ferrymq_tests::{Certs, Cluster, Node, PATIENCE, Signal, wait_until};

use super::{PATIENT, PLAIN_HTTP, assert_fails, assert_sends, urls};

/// Sends and receives numbered messages on one connection, which it cannot make again, until it is stopped.
async fn load(url: String, queue: String, tls: Tls, count: Arc<AtomicU64>, stop: Arc<AtomicBool>) {
    let options = Options { tls: Some(tls), ..Options::default() };
    let client = Client::connect_with(url.parse().unwrap(), options).await.unwrap();
    let mut consumer = client.subscribe(Subscription::new(&queue)).await.unwrap();
    while !stop.load(SeqCst) {
        let first = count.load(SeqCst);
        let mut confirms = Vec::new();
        for number in first..first + 20 {
            confirms.push(client.publish(Message::new(&queue, number.to_string())).await.unwrap());
        }
        for (number, confirm) in (first..).zip(confirms) {
            confirm.await.unwrap();
            let delivery = consumer.recv().await.unwrap();
            assert_eq!(delivery.message.body.as_bytes(), Some(number.to_string().as_bytes()));
            assert_eq!(delivery.redeliveries, 0);
            delivery.ack();
        }
        count.fetch_add(20, SeqCst);
    }
    client.close().await.unwrap();
}

fn reloads(node: &Node) -> usize {
    node.log().matches("reloaded the certificates for peers").count()
}

#[test]
fn the_ca_and_every_certificate_rotate_under_load_with_no_election_or_loss() {
    let (old, new) = (Certs::make(), Certs::make());
    let cluster = old.secure(Cluster::builder().raft(3).ha(PATIENT), "test", PLAIN_HTTP);
    cluster.start_all();
    let terms =
        || Vec::from_iter(cluster.nodes().iter().map(|node| node.status()["raft"]["term"].as_u64().unwrap()));
    let terms_before = terms();

    let (runtime, stop) = (tokio::runtime::Runtime::new().unwrap(), Arc::new(AtomicBool::new(false)));
    let tls = Tls::new(&Authorities::read(old.file("ca.pem")).unwrap(), None);
    let loads = Vec::from_iter(cluster.nodes().iter().map(|node| {
        let (count, [_, url]) = (Arc::new(AtomicU64::new(0)), urls(node));
        (
            runtime.spawn(load(url, format!("via.{}", node.name), tls.clone(), count.clone(), stop.clone())),
            count,
        )
    }));
    let await_progress = || {
        for (task, count) in &loads {
            let before = count.load(SeqCst);
            wait_until("the load to go on", || count.load(SeqCst) > before || task.is_finished());
        }
    };
    await_progress();

    let both = old.read("ca.pem") + &new.read("ca.pem");
    for (step, (certs, ca)) in
        [(&old, &both), (&new, &both), (&new, &new.read("ca.pem"))].into_iter().enumerate()
    {
        for node in cluster.nodes() {
            certs.mount(&format!("test-{}", node.name), ca, node);
            // The last step is left to the watch on the files.
            if step < 2 {
                node.signal(Signal::HUP);
            }
        }
        cluster.nodes().iter().for_each(|node| wait_until("a reload", || reloads(node) > step));
        await_progress();
    }

    let standby = cluster.standbys()[0];
    Certs::mount_texts(&[new.read("test-a.pem"), old.read("test-a.key"), both], standby);
    standby.signal(Signal::HUP);
    let refusal = standby.await_log("refused new certificates for peers, and kept those in use");
    assert!(refusal.contains("belongs to no certificate"), "{refusal}");
    // The rest of the file still counts.
    wait_until("a reload after the refusal", || {
        standby.log().split_once(&refusal).is_some_and(|(_, rest)| rest.contains("reloaded users"))
    });
    let series = crate::metrics::scrape(standby);
    let expiry = Duration::from_secs_f64(series["certificate_expiry_timestamp_seconds{purpose=\"peers\"}"]);
    assert!(series["tls_reloads_refused_total"] > 0.0 && UNIX_EPOCH + expiry > SystemTime::now());
    // A relayed client takes a new handshake between the nodes too.
    for node in cluster.nodes() {
        assert_sends(&urls(node)[0], &new.flags(None));
        assert_fails(&urls(node)[0], &old.flags(None), "not from a trusted CA");
    }
    await_progress();

    stop.store(true, SeqCst);
    for ((task, count), node) in loads.into_iter().zip(cluster.nodes()) {
        runtime.block_on(async { tokio::time::timeout(PATIENCE, task).await }).unwrap().unwrap();
        let queue = cluster.queue(&format!("via.{}", node.name));
        assert!(queue["dequeued"] == count.load(SeqCst) && queue["ready"] == 0, "{queue}");
    }
    assert_eq!(terms(), terms_before);
}
