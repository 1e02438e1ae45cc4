//! The real Java client under load, through each way of losing the master. `ledger_through` fails on any message that
//! is lost, refused, out of order, or repeated without being flagged.

use ferrymq_tests::load::{Fault, ledger_through};

const WARMUP_SECONDS: u64 = 1;
const SECONDS: u64 = 6;

#[test]
#[ignore = "needs Java; run tests/run"]
fn every_message_is_accounted_for_when_the_master_is_killed() {
    ledger_through(Fault::Kill, WARMUP_SECONDS, SECONDS);
}

#[test]
#[ignore = "needs Java; run tests/run"]
fn every_message_is_accounted_for_when_the_master_freezes() {
    ledger_through(Fault::Freeze, WARMUP_SECONDS, SECONDS);
}

#[test]
#[ignore = "needs Java; run tests/run"]
fn every_message_is_accounted_for_when_the_master_hands_over() {
    ledger_through(Fault::Terminate, WARMUP_SECONDS, SECONDS);
}
