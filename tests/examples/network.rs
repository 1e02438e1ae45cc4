//! The drills for bridges at full size. `tests/network-drill` runs it against a release build.

#[allow(dead_code, reason = "the network's tests use the rest")]
#[path = "../tests/network/client.rs"]
mod client;
#[path = "../tests/network/drills.rs"]
mod drills;
#[allow(dead_code, reason = "the network's tests use the rest")]
#[path = "../tests/network/rig.rs"]
mod rig;

use std::process::ExitCode;

fn main() -> ExitCode {
    match std::env::args().nth(1).as_deref() {
        Some("faults") => drills::through_faults(100_000, 24),
        Some("rate") => {
            let shares = [rig::broker, rig::group].map(|kind| drills::share_of_direct_rate(kind, 200_000, 5));
            assert!(shares.iter().all(|share| *share >= 0.5), "a bridge carries less than half");
        }
        _ => {
            eprintln!("usage: tests/network-drill faults | rate");
            return ExitCode::from(2);
        }
    }
    ExitCode::SUCCESS
}
