//! Operating a broker: finding, moving and replaying messages, and the audit trail of it all.

mod failover;
mod messages;
mod orders;

use ferrymq_core::Timestamp;
use ferrymq_core::message::Value as Property;
use ferrymq_tests::{Cluster, Node, wait_until};
use serde_json::Value;

use crate::client::{Connection, message};
use crate::succeeds;

/// Runs a command line, with its words as a shell would split them.
#[track_caller]
fn run(node: &Node, line: &str) -> String {
    succeeds(node, &Vec::from_iter(shlex::split(line).unwrap().iter().map(String::as_str)))
}

#[track_caller]
fn json(node: &Node, line: &str) -> Value {
    serde_json::from_str(&run(node, &format!("{line} --json"))).unwrap()
}

#[track_caller]
fn fails(node: &Node, line: &str, code: i32, words: &str) {
    let (found, process) =
        node.command(&Vec::from_iter(shlex::split(line).unwrap().iter().map(String::as_str)));
    assert!(
        found == Some(code) && process.stderr().contains(words),
        "{line} gave {found:?}: {}",
        process.stderr()
    );
}

fn pick(object: &Value, keys: &str) -> Value {
    keys.split(' ').map(|key| object[key].clone()).collect()
}

fn column(list: &Value, key: &str) -> Value {
    list.as_array().unwrap().iter().map(|item| item[key].clone()).collect()
}

fn ready(node: &Node, queue: &str) -> u64 {
    node.get(&format!("/api/v1/queues/{queue}")).1["ready"].as_u64().unwrap_or(0)
}

/// Each has its number in the property `n`. Those that are `expired` become dead letters.
fn send_numbered(node: &Node, queue: &str, count: u64, expired: bool) {
    let connection = Connection::open(node.openwire);
    let offer = |number| {
        let mut message = message(queue, number, 64);
        message.head.properties.set("n", Property::Long(number as i64));
        message.head.expires = expired.then_some(Timestamp(1 + number));
        connection.wait(connection.client.send(message, None)).unwrap()
    };
    for confirm in Vec::from_iter((0..count).map(offer)) {
        connection.wait(confirm).unwrap();
    }
    wait_until("them to expire", || !expired || ready(node, queue) == 0);
}

#[test]
fn messages_are_browsed_found_moved_replayed_and_exported() {
    let cluster = Cluster::builder().config("[[policy]]\nqueue = 'small'\nmax_messages = 2").start();
    let node = cluster.master();
    messages::browsing_pages_through_a_queue(node);
    messages::a_search_says_who_has_a_message(node);
    messages::what_is_sent_by_hand_is_shown_as_text(node, cluster.dir());
    messages::sweeps_ask_count_and_stop_at_a_full_queue(node);
    messages::dead_letters_are_grouped_and_replayed(node);
    messages::an_import_gives_back_what_each_protocol_sent(node, cluster.dir());
}

#[test]
fn queues_subscriptions_schedules_and_transactions_take_orders() {
    let cluster = Cluster::standalone();
    let node = cluster.master();
    orders::a_queue_is_created_paused_and_deleted(node);
    orders::a_subscription_is_dropped_once_its_connection_is(node);
    orders::schedules_are_listed_and_cancelled(node);
    orders::a_prepared_transaction_is_ended_by_hand(node);
    orders::a_slow_action_is_stopped(node);
    orders::a_request_that_could_be_misread_is_refused(node);
    orders::the_trail_is_searched_and_is_in_a_backup(&cluster);
}
