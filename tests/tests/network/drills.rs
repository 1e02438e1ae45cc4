//! Two brokers under load. The tests here are small; `tests/network-drill` runs the same at full size.

use std::collections::BTreeSet;
use std::sync::atomic::Ordering::SeqCst;
use std::sync::atomic::{AtomicBool, AtomicU64};
use std::thread;
use std::time::{Duration, Instant};

use ferrymq_openwire::client::ClientError;
use ferrymq_tests::{Cluster, Proxy, wait_until};

use crate::client::{Connection, KIB, body, message, number_of};
use crate::rig::*;

const QUEUE: &str = "numbers";
/// Each transaction that consumes numbers also sends them here, so a commit of unknown outcome confuses nothing.
const RECEIPTS: &str = "receipts";
const BATCH: u64 = 100;
const IDLE: Duration = Duration::from_millis(20);

#[derive(Default)]
struct Progress {
    /// How many messages the producer is to have confirmed.
    allowed: AtomicU64,
    confirmed: AtomicU64,
    commits: AtomicU64,
}

/// Sets the flag when dropped, so that a worker also stops when the test fails.
struct Stop<'a>(&'a AtomicBool);

impl Drop for Stop<'_> {
    fn drop(&mut self) {
        self.0.store(true, SeqCst);
    }
}

/// Runs `work` on one connection after another, until it ends well or `stop` is set.
fn reconnecting(
    broker: &Cluster,
    stop: &AtomicBool,
    mut work: impl FnMut(Connection) -> Result<(), ClientError>,
) {
    for node in broker.nodes().iter().cycle() {
        if stop.load(SeqCst) || Connection::open(node, None).and_then(&mut work).is_ok() {
            return;
        }
        thread::sleep(IDLE);
    }
}

/// Returns the numbers that were confirmed. None is sent twice, so any other may be stored once or not at all.
fn produce(broker: &Cluster, progress: &Progress, stop: &AtomicBool) -> BTreeSet<u64> {
    let (mut confirmed, mut numbers) = (BTreeSet::new(), 0..);
    reconnecting(broker, stop, |connection| {
        while !stop.load(SeqCst) {
            let room = BATCH.min(progress.allowed.load(SeqCst) - confirmed.len() as u64);
            let mut confirms = Vec::new();
            for number in numbers.by_ref().take(room as usize) {
                let send = connection.client.send(message(QUEUE, body(number, KIB)), None);
                confirms.push((number, connection.wait(send)?));
            }
            for (number, confirm) in confirms {
                connection.wait(confirm)?;
                confirmed.insert(number);
                progress.confirmed.fetch_add(1, SeqCst);
            }
            if room == 0 {
                thread::sleep(IDLE);
            }
        }
        Ok(())
    });
    confirmed
}

fn consume(broker: &Cluster, progress: &Progress, stop: &AtomicBool) {
    reconnecting(broker, stop, |connection| {
        let (client, mut consumer) = (&connection.client, connection.try_consume(QUEUE, 5 * BATCH as u32)?);
        while !stop.load(SeqCst) {
            let mut batch = Vec::new();
            while batch.len() < BATCH as usize
                && let Some(received) = connection.within(IDLE, consumer.next())
            {
                batch.extend(received?);
            }
            if batch.is_empty() {
                continue;
            }
            connection.wait(async {
                let transaction = client.begin().await?;
                for received in &batch {
                    consumer.ack(received, Some(&transaction)).await?;
                }
                let receipt = batch.iter().flat_map(|received| number_of(received).to_be_bytes()).collect();
                client.send(message(RECEIPTS, receipt), Some(&transaction)).await?.await?;
                client.commit(transaction).await
            })?;
            progress.commits.fetch_add(1, SeqCst);
        }
        connection.wait(consumer.close())
    });
}

fn receipts(broker: &Cluster) -> Vec<u64> {
    let (count, connection) = (depth(broker, RECEIPTS), Connection::to(broker));
    let mut consumer = connection.consume(RECEIPTS, 1000);
    let bytes = Vec::from_iter((0..count).flat_map(|_| connection.take(&mut consumer)));
    bytes.as_chunks().0.iter().copied().map(u64::from_be_bytes).collect()
}

/// Waits for as long as the queue keeps shrinking.
#[track_caller]
fn await_empty(broker: &Cluster) {
    while let before @ 1.. = depth(broker, QUEUE) {
        wait_until("the queue to shrink", || depth(broker, QUEUE) < before);
    }
}

/// Kills the masters, cuts the link, and waits until the brokers are whole again.
fn strike(victims: &[&Cluster], proxy: &Proxy) {
    let masters = Vec::from_iter(victims.iter().map(|broker| broker.master()));
    masters.iter().for_each(|master| master.kill());
    proxy.cut();
    for (broker, old) in victims.iter().zip(masters) {
        broker.master();
        old.start();
    }
    victims.iter().for_each(|broker| broker.await_ready());
}

#[test]
fn no_message_is_lost_stored_twice_or_stranded_while_links_are_cut_and_masters_killed() {
    through_faults(3000, 4);
}

/// One more fault strikes while the last messages come back.
pub fn through_faults(total: u64, faults: u64) {
    let (a, b) = (group("a"), group("b"));
    let (proxy, proxied) = proxy_to(&b);
    bridge(&a, &proxied, &format!("duplex = true\nexclude = ['queue://{RECEIPTS}']"));
    start([&a, &b]);
    let (progress, [sent, moved, finished]) = (Progress::default(), <[AtomicBool; 3]>::default());
    let allow = |messages| progress.allowed.fetch_add(messages, SeqCst);
    let await_confirms = || {
        wait_until("confirms", || progress.confirmed.load(SeqCst) == progress.allowed.load(SeqCst));
    };
    let (share, mut has_resent) = (total / (faults + 1), false);

    let confirmed = thread::scope(|scope| {
        let [stop_producer, stop_at_b, _stop_at_a] = [&sent, &moved, &finished].map(Stop);
        let producer = scope.spawn(|| produce(&a, &progress, &sent));
        let consumer = scope.spawn(|| consume(&b, &progress, &moved));
        let victims: [&[&Cluster]; 4] = [&[], &[&a], &[&b], &[&a, &b]];
        for (fault, victims) in (0..faults).zip(victims.into_iter().cycle()) {
            await_confirms();
            await_empty(&a);
            await_empty(&b);
            has_resent |= count(&b, "duplicates_dropped") > 0;
            let commits = progress.commits.load(SeqCst);
            allow(share / 2);
            wait_until("messages to cross", || progress.commits.load(SeqCst) > commits);
            // In every other round, the fault is sure to find transfers stored and not answered.
            if fault / 4 % 2 == 0 {
                proxy.mute();
                let received = count(&b, "received");
                allow(share - share / 2);
                wait_until("transfers in doubt", || {
                    count(&b, "received") > received || links(&a)[0]["state"] != "up"
                });
            } else {
                allow(share - share / 2);
            }
            strike(victims, &proxy);
        }
        await_confirms();
        await_empty(&a);
        has_resent |= count(&b, "duplicates_dropped") > 0;

        // The rest crosses for a consumer that takes none of it and then moves, so it has to come back.
        drop(stop_at_b);
        consumer.join().unwrap();
        let at_b = Connection::to(&b);
        let lure = at_b.consume(QUEUE, 0);
        allow(total - share * faults);
        await_confirms();
        await_empty(&a);
        at_b.wait(lure.close()).unwrap();
        let commits = progress.commits.load(SeqCst);
        scope.spawn(|| consume(&a, &progress, &finished));
        wait_until("messages to come back", || progress.commits.load(SeqCst) > commits);
        strike(&[&b], &proxy);
        await_empty(&b);
        await_empty(&a);
        drop(stop_producer);
        producer.join().unwrap()
    });

    for broker in [&a, &b] {
        let left = [depth(broker, QUEUE), depth(broker, "ActiveMQ.DLQ"), count(broker, "in_doubt")];
        assert_eq!(left, [0; 3], "messages stranded, dead-lettered and in doubt");
    }
    let consumed = [receipts(&a), receipts(&b)].concat();
    let distinct = BTreeSet::from_iter(consumed.iter().copied());
    assert_eq!(Vec::from_iter(confirmed.difference(&distinct).take(20)), [&0; 0], "lost");
    assert_eq!(consumed.len() - distinct.len(), 0, "stored twice");
    assert_eq!(confirmed.len() as u64, total);
    assert!(has_resent, "no fault made the bridge resend what had been stored");
    println!(
        "{total} confirmed and {} of unknown outcome consumed once each, through {} faults; \
         0 lost, 0 stored twice, 0 stranded",
        distinct.len() - confirmed.len(),
        faults + 1
    );
}

/// Messages a second, from the first send to the last receipt.
fn rate(from: &Cluster, to: &Cluster, queue: &str, messages: u64) -> f64 {
    let (producer, receiver) = (Connection::to(from), Connection::to(to));
    let mut consumer = receiver.consume(queue, 1000);
    producer.send(queue, 0..1, KIB);
    receiver.expect(&mut consumer, 0..1, KIB);
    let started = Instant::now();
    thread::scope(|scope| {
        scope.spawn(|| producer.send(queue, 1..messages + 1, KIB));
        receiver.expect(&mut consumer, 1..messages + 1, KIB);
    });
    messages as f64 / started.elapsed().as_secs_f64()
}

#[test]
fn pipelined_messages_cross_in_order_and_the_rate_is_compared_with_a_direct_consumer() {
    share_of_direct_rate(broker, 3000, 1);
}

/// The median of the runs.
pub fn share_of_direct_rate(kind: fn(&str) -> Cluster, messages: u64, runs: u32) -> f64 {
    let [a, b] = ["a", "b"].map(kind);
    start([&b]);
    bridge(&a, &format!("grpc://{}", b.master().grpc), "");
    start([&a]);
    let mut ratios = Vec::new();
    for run in 1..=runs {
        let direct = rate(&a, &a, &format!("direct.{run}"), messages);
        let bridged = rate(&a, &b, &format!("bridged.{run}"), messages);
        println!("  {run}/{runs}: direct {direct:.0}/s, across the bridge {bridged:.0}/s");
        ratios.push(bridged / direct);
    }
    ratios.sort_by(f64::total_cmp);
    let (nodes, median) = (a.nodes().len(), ratios[ratios.len() / 2]);
    println!("brokers of {nodes}: the bridge carries {median:.2} of the direct rate (median of {runs})");
    median
}
