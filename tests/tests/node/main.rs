//! Real `ferrymq` processes, as operators and clients meet them.

mod client;
mod connections;
mod dev_cluster;
mod durability;
mod http;
mod ledger;
mod startup;

#[track_caller]
fn assert_mentions(text: &str, parts: &[&str]) {
    for part in parts {
        assert!(text.contains(part), "{part:?} is not in:\n{text}");
    }
}
