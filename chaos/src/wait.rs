//! Waiting, which gives up when the broker takes too long or the user has had enough.

use std::sync::atomic::{AtomicBool, Ordering};
use std::time::{Duration, Instant};
use std::{io, thread};

use tokio::runtime::Handle;
use tokio::signal::unix::{SignalKind, signal};

use crate::error::{Error, Result};

/// How long a broker may take over anything before the drill fails.
pub const PATIENCE: Duration = Duration::from_secs(60);
const STEP: Duration = Duration::from_millis(25);

static INTERRUPTED: AtomicBool = AtomicBool::new(false);

/// From now on Ctrl-C, SIGTERM and SIGHUP make every wait fail, so that the caller cleans up.
pub fn catch_signals(runtime: &Handle) -> io::Result<()> {
    let _entered = runtime.enter();
    for kind in [SignalKind::interrupt(), SignalKind::terminate(), SignalKind::hangup()] {
        let mut signals = signal(kind)?;
        runtime.spawn(async move {
            signals.recv().await;
            INTERRUPTED.store(true, Ordering::Relaxed);
        });
    }
    Ok(())
}

pub fn is_interrupted() -> bool {
    INTERRUPTED.load(Ordering::Relaxed)
}

/// Asks until the answer is `Some`, or the time is up.
pub fn poll<T>(limit: Duration, mut probe: impl FnMut() -> Result<Option<T>>) -> Result<Option<T>> {
    let began = Instant::now();
    loop {
        if is_interrupted() {
            return Err(Error::Interrupted);
        }
        let (found, left) = (probe()?, limit.saturating_sub(began.elapsed()));
        if found.is_some() || left.is_zero() {
            return Ok(found);
        }
        thread::sleep(left.min(STEP));
    }
}

pub fn pause(time: Duration) -> Result<()> {
    poll(time, || Ok(None::<()>)).map(drop)
}

pub fn wait_for<T>(what: &str, probe: impl FnMut() -> Result<Option<T>>) -> Result<T> {
    poll(PATIENCE, probe)?
        .ok_or_else(|| Error::Stalled { what: what.to_owned(), seconds: PATIENCE.as_secs() })
}

pub fn wait_until(what: &str, mut condition: impl FnMut() -> Result<bool>) -> Result<()> {
    wait_for(what, || Ok(condition()?.then_some(())))
}
