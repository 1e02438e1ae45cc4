//! When a node is master: it watches the newest claim on the store, makes the next one when that is given up, and
//! keeps its own alive.
//!
//! No two clocks are compared. A master stops three quarters of a lease after it *began* its last good heartbeat, and
//! a standby waits a whole lease after it *saw* that heartbeat.

use std::convert::Infallible;
use std::time::Duration;

use bytes::Bytes;
use ferrymq_log::LogEvent;
use tokio::sync::mpsc;
use tokio::time::{Instant, sleep, timeout, timeout_at};
use tokio_util::sync::CancellationToken;
use tracing::{info, warn};

use crate::Standing;
use crate::error::{Error, Result, Setback};
use crate::term::Term;

/// Most of the time that a takeover takes before it reads the store.
const LOOK_INTERVAL: Duration = Duration::from_millis(25);
const RETRY_INTERVAL: Duration = Duration::from_millis(250);
/// A master that could not go on lets the standbys try first.
const STAND_BACK: Duration = Duration::from_millis(500);
const HEARTBEATS_PER_LEASE: u32 = 10;

/// The newest claim, as a standby sees it.
pub(crate) struct Sighting {
    /// Claims count up; 0 if there has been none.
    pub claim: u64,
    /// Changes with each heartbeat.
    pub pulse: u64,
    /// Its holder is known to have let go.
    pub free: bool,
    /// Its holder's name, once that serves.
    pub master: Option<String>,
}

/// A shared store. Its futures may be dropped at any point.
pub(crate) trait Medium {
    type Claim: Claim;

    /// Changes nothing in a store that exists.
    async fn look(&mut self) -> Result<Sighting>;

    /// Makes the claim after this one, which fences all earlier ones. `None` if another node was quicker.
    async fn claim(&mut self, after: u64) -> Result<Option<Self::Claim>>;
}

/// The right to be master, until a later claim is made. Dropping it frees the lock.
pub(crate) trait Claim {
    /// Fails if there is a later claim.
    async fn beat(&self, master: Option<&str>) -> Result<()>;

    /// Replays the store into the term, begins an epoch and commits its batches. Dropping the future ends all events.
    async fn serve(&self, term: &Term) -> Result<Infallible>;

    /// Gives the claim up. A fatal `cause` that only came of being deposed is returned as a passing one.
    async fn release(self, cause: Setback) -> Setback;
}

pub(crate) struct Election {
    pub node: String,
    pub lease: Duration,
    pub events: mpsc::Sender<LogEvent>,
    pub standing: Standing,
    pub stop: CancellationToken,
}

impl Election {
    pub async fn run(self, mut medium: impl Medium) -> Result<(), Error> {
        let Some(blank) = self.blank_state().await else { return Ok(()) };
        while let Some(turn) = self.stop.run_until_cancelled(self.await_turn(&mut medium)).await {
            let (claim, claimed_at) = turn?;
            let term = Term::new(self.events.clone(), blank.clone());
            let Err(cause) = tokio::select! {
                biased;
                () = self.stop.cancelled() => Err(Setback::Passing("the node is stopping".into())),
                lost = self.keep_alive(&claim, claimed_at, &term) => lost,
                lost = claim.serve(&term) => lost,
            };
            self.standing.set(None, None);
            term.end().await;
            match claim.release(cause).await {
                Setback::Fatal(error) => return Err(error),
                Setback::Passing(_) if self.stop.is_cancelled() => info!("gave up the lock"),
                Setback::Passing(reason) => warn!("this node is a standby again: {reason}"),
            }
            self.stop.run_until_cancelled(sleep(STAND_BACK)).await;
        }
        Ok(())
    }

    /// The state of a broker that has applied nothing.
    async fn blank_state(&self) -> Option<Bytes> {
        let view = Term::new(self.events.clone(), Bytes::new()).view().await.ok()?;
        let mut state = Vec::new();
        view.write_to(&mut state).ok()?;
        Some(state.into())
    }

    /// Returns the claim, and a time before it was made.
    async fn await_turn<M: Medium>(&self, medium: &mut M) -> Result<(M::Claim, Instant), Error> {
        let (mut last_change, mut complaint) = (None, None);
        loop {
            let asked_at = Instant::now();
            let attempt = timeout(self.lease, self.try_turn(medium, asked_at, &mut last_change)).await;
            match attempt.unwrap_or_else(|_| Err(Setback::Passing(format!("no answer in {:?}", self.lease))))
            {
                Ok(Some(claim)) => return Ok((claim, asked_at)),
                Ok(None) => {
                    if complaint.take().is_some() {
                        info!("the shared store answers again");
                    }
                    sleep(LOOK_INTERVAL).await;
                }
                Err(Setback::Passing(reason)) => {
                    if complaint.as_ref() != Some(&reason) {
                        warn!("waiting for the shared store: {reason}");
                    }
                    // An outage has kept the master from its heartbeat too, so it gets a whole lease afterwards.
                    (last_change, complaint) = (None, Some(reason));
                    self.standing.set(None, None);
                    sleep(RETRY_INTERVAL).await;
                }
                Err(Setback::Fatal(error)) => return Err(error),
            }
        }
    }

    async fn try_turn<M: Medium>(
        &self,
        medium: &mut M,
        asked_at: Instant,
        last_change: &mut Option<((u64, u64), Instant)>,
    ) -> Result<Option<M::Claim>> {
        let Sighting { claim, pulse, free, master } = medium.look().await?;
        last_change.take_if(|(seen, _)| *seen != (claim, pulse));
        let (_, changed_at) = *last_change.get_or_insert(((claim, pulse), Instant::now()));
        if !free && asked_at < changed_at + self.lease {
            if self.standing.master() != master {
                master.iter().for_each(|master| info!("standing by for the master {master:?}"));
                self.standing.set(master, None);
            }
            return Ok(None);
        }
        self.standing.set(None, None);
        let won = medium.claim(claim).await?;
        match (&won, free) {
            (None, _) => {}
            (Some(_), true) => info!("taking over: the lock is free"),
            (Some(_), false) => warn!("taking over: no heartbeat for {:?}", self.lease),
        }
        Ok(won)
    }

    async fn keep_alive(&self, claim: &impl Claim, claimed_at: Instant, term: &Term) -> Result<Infallible> {
        let patience = self.lease * 3 / 4;
        let silence = || Setback::Passing(format!("no heartbeat has reached the store for {patience:?}"));
        let (mut good_at, mut elected) = (claimed_at, term.elected());
        loop {
            let (began_at, serving) = (Instant::now(), elected.borrow_and_update().clone());
            if began_at >= good_at + patience {
                return Err(silence());
            }
            let master = serving.is_some().then_some(self.node.as_str());
            self.standing.set(master.map(String::from), serving);
            timeout_at(good_at + patience, claim.beat(master)).await.map_err(|_| silence())??;
            good_at = began_at;
            let _ = timeout_at(began_at + self.lease / HEARTBEATS_PER_LEASE, elected.changed()).await;
        }
    }
}
