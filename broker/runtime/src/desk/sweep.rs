//! Takes a sweep through its slices, at its rate.

use std::num::NonZeroU64;
use std::sync::Arc;
use std::time::Duration;

use ferrymq_core::Index;
use ferrymq_core::admin::{Action, Actor, Order, Parcel, Sweep, Tally};
use tokio::task::JoinHandle;
use tokio::time::{Instant, sleep_until};

use super::{Desk, DeskError, Search, Underway};

/// A sweep with a rate takes this many steps a second, unless that is more than its rate.
const STEPS_PER_SECOND: u32 = 10;

struct Packer {
    search: Search,
    sweep: Arc<Sweep>,
}

impl Packer {
    async fn new(desk: &Desk, sweep: Sweep) -> Result<Self, DeskError> {
        let search = desk.search(sweep.scope.clone(), sweep.filter.clone()).await?;
        let search = if let Some(keys) = &sweep.keys { search.only(keys)? } else { search };
        Ok(Self { search, sweep: Arc::new(sweep) })
    }

    fn limit(&self) -> u64 {
        self.sweep.limit.map_or(u64::MAX, NonZeroU64::get)
    }

    async fn next(&mut self) -> Result<Option<Vec<Parcel>>, DeskError> {
        if !self.sweep.needs_messages() {
            let slice = self.search.list(usize::MAX).await?;
            return Ok(slice.map(|slice| slice.iter().map(Parcel::deleting).collect()));
        }
        let sweep = Arc::clone(&self.sweep);
        self.search.next(usize::MAX, move |listed, message| sweep.pack(&listed, message)).await
    }

    async fn run(mut self, mut underway: Underway) -> Result<Arc<Action>, DeskError> {
        let (rate, limit, mut due) = (self.sweep.rate, self.limit(), Instant::now());
        let stride = rate.map_or(u64::MAX, |rate| (rate.get() / STEPS_PER_SECOND).max(1).into());
        'slices: while let Some(mut rest) = self.next().await? {
            // Even with nothing to treat, a step finds out whether the action has been stopped.
            loop {
                let before = underway.action.count;
                let parcels =
                    rest.drain(..stride.min(limit - before).min(rest.len() as u64) as usize).collect();
                if rate.is_some() {
                    sleep_until(due).await;
                }
                let began = Instant::now();
                let running = underway.step(|action| Order::Treat { action, parcels }).await?;
                if !running || underway.action.count == limit {
                    break 'slices;
                }
                if let Some(rate) = rate {
                    // Time that was lost is not made up in a burst.
                    due = began + Duration::from_secs(underway.action.count - before) / rate.get();
                }
                if rest.is_empty() {
                    break;
                }
            }
        }
        underway.end(0, None).await
    }
}

impl Desk {
    /// Returns the id of the action once it has begun, and its end. It goes on whether or not anybody waits for that.
    pub async fn sweep(
        &self,
        actor: Actor,
        sweep: Sweep,
    ) -> Result<(u64, JoinHandle<Result<Arc<Action>, DeskError>>), DeskError> {
        let label = sweep.label()?;
        let packer = Packer::new(self, sweep).await?;
        let underway = self.begin(actor, label).await?;
        Ok((underway.action.id, tokio::spawn(packer.run(underway))))
    }

    /// What the sweep would do now, if its messages find room.
    pub async fn rehearse(&self, sweep: Sweep) -> Result<Tally, DeskError> {
        sweep.label()?;
        let (mut packer, mut tally) = (Packer::new(self, sweep).await?, Tally::default());
        let limit = packer.limit();
        while tally.count < limit {
            let Some(parcels) = packer.next().await? else { break };
            let rehearse = move |index: Index| {
                index.rehearse(&parcels, limit, &mut tally);
                tally
            };
            tally = self.look(rehearse).await?;
        }
        Ok(tally)
    }
}
