//! A Spring Boot service with publisher confirms, returns and manual acknowledgements, on a Raft broker.

use std::collections::BTreeSet;
use std::io::Write;

use ferrymq_tests::spring::Application;
use ferrymq_tests::{Cluster, wait_until};

use crate::raft;

fn start(cluster: &Cluster) -> Application {
    let addresses = Vec::from_iter(cluster.nodes().iter().map(|node| node.amqp.to_string())).join(",");
    let setting = format!("--spring.rabbitmq.addresses={addresses}");
    Application::start(cluster, "spring-amqp", "orders.OrdersApplication", &setting)
}

fn await_settled(cluster: &Cluster) {
    wait_until("every order to be settled", || {
        let queue = cluster.queue("orders");
        queue["ready"] == 0 && queue["in_flight"] == 0
    });
}

#[test]
#[ignore = "needs Java; run tests/run"]
fn confirms_returns_and_manual_acks_tell_each_orders_fate() {
    let cluster = raft();
    let mut service = start(&cluster);
    // Each line waits for its verdict, so that the short queue is full in time.
    for (line, verdict, order) in [
        ("order good", "confirmed", "good"),
        ("nowhere stray", "unrouted", "stray"),
        ("full fits", "confirmed", "fits"),
        ("full spills", "nacked", "spills"),
        ("order poison", "confirmed", "poison"),
    ] {
        writeln!(service.stdin(), "{line}").unwrap();
        wait_until(&format!("{order} to be {verdict}"), || {
            service.printed(verdict).contains(&order.to_owned())
        });
    }
    wait_until("the dead letter", || service.printed("dead") == ["poison rejected"]);
    await_settled(&cluster);

    let service = service.stop();
    assert_eq!(service.printed("confirmed"), ["good", "fits", "poison"]);
    assert_eq!(service.printed("nacked"), ["spills"]);
    assert_eq!(service.printed("returned"), ["stray 312 NO_ROUTE shop nowhere"]);
    let mut received = service.printed("received");
    received.sort();
    assert_eq!(received, ["good first", "poison again", "poison first"]);
}

#[test]
#[ignore = "needs Java; run tests/run"]
fn nothing_is_lost_when_the_master_is_killed() {
    let cluster = raft();
    let mut service = start(&cluster);
    let orders = BTreeSet::from_iter((0..2000).map(|number| format!("{number:04}")));
    let send = |range: std::ops::Range<usize>, service: &mut Application| {
        orders
            .iter()
            .take(range.end)
            .skip(range.start)
            .for_each(|order| writeln!(service.stdin(), "order {order}").unwrap());
    };
    send(0..1000, &mut service);
    wait_until("work to be under way", || service.printed("received").len() >= 50);
    let master = cluster.master();
    // Frozen first, it is sure to die with sends unanswered.
    master.freeze();
    send(1000..2000, &mut service);
    master.kill();

    wait_until("every order to be confirmed", || BTreeSet::from_iter(service.printed("confirmed")) == orders);
    await_settled(&cluster);
    let received = service.stop().printed("received");
    let unflagged = Vec::from_iter(received.iter().filter(|line| line.ends_with(" first")));
    assert_eq!(BTreeSet::from_iter(&unflagged).len(), unflagged.len(), "a repeat was not flagged");
    assert_eq!(BTreeSet::from_iter(received.iter().map(|line| line[..4].to_owned())), orders);
}
