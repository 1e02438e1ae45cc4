//! Starts brokers of real `ferrymq` processes on loopback, and does to them what the world does.
//!
//! Every call blocks, and panics if what it waits for does not come. A process ends when its handle is dropped,
//! and its output is printed if the test is failing.

mod certs;
mod cluster;
pub mod java;
pub mod load;
mod node;
#[path = "../../cluster/shared/tests/server/mod.rs"]
pub mod postgres;
mod process;
pub mod proxy;
mod python;
pub mod spring;

use std::path::PathBuf;
use std::process::Command;
use std::time::{Duration, Instant};
use std::{env, thread};

pub use certs::Certs;
pub use cluster::{Builder, Cluster, failover_url};
pub use node::{Node, Port, WATCHER, http_get, http_get_as};
pub use process::Process;
pub use proxy::Proxy;
pub use python::python;
pub use rustix::process::Signal;

/// How long anything may take before a test fails. No test passes by waiting this long.
pub const PATIENCE: Duration = Duration::from_secs(60);

/// The `ferrymq` command: the one that Cargo built with the tests, unless `FERRYMQ_BIN` names another.
pub fn ferrymq() -> Command {
    Command::new(env::var_os("FERRYMQ_BIN").map(PathBuf::from).unwrap_or_else(|| {
        let test = env::current_exe().expect("the test knows its own path");
        test.ancestors().nth(2).expect("tests run from target/PROFILE/deps").join("ferrymq-under-test")
    }))
}

/// Asks until the answer is `Some`.
#[track_caller]
pub fn wait_for<T>(what: &str, probe: impl FnMut() -> Option<T>) -> T {
    wait_within(PATIENCE, what, probe)
}

#[track_caller]
pub fn wait_until(what: &str, mut condition: impl FnMut() -> bool) {
    wait_for(what, || condition().then_some(()));
}

#[track_caller]
fn wait_within<T>(limit: Duration, what: &str, mut probe: impl FnMut() -> Option<T>) -> T {
    let started = Instant::now();
    loop {
        if let Some(found) = probe() {
            return found;
        }
        assert!(started.elapsed() < limit, "waited {limit:?} in vain for {what}");
        thread::sleep(Duration::from_millis(25));
    }
}
