//! One run: real brokers and their clients go through faults, are healed and drained, and the history is judged.
//!
//! Everything is a task of one runtime, whose clock the caller has stopped, and every choice is drawn from the
//! thread's `fastrand`. `docs/simulation.md` says what is real and what is not.

mod check;
mod clients;
mod disk;
mod faults;
mod history;
mod life;
mod net;
mod node;
mod plan;
mod world;

use std::ops::RangeInclusive;
use std::time::Duration;

use tokio::time::{sleep, timeout};
use tracing::info;

pub use crate::check::Violation;
use crate::plan::Plan;
use crate::world::World;

/// How long a healed world may take to confirm and deliver everything.
const RECOVERY_MAX: Duration = Duration::from_secs(60);

/// Keeps the data directories in the current directory, and tells the story through `tracing`.
pub async fn run() -> Result<(), Violation> {
    let world = World::start(Plan::draw());
    info!("plan: {:?}", world.plan);
    let story = async {
        let producers = clients::start(&world);
        faults::inject(&world).await;
        info!("healed");
        world.healed.cancel();
        let recovery = async {
            producers.join_all().await;
            while world.unfinished().await.is_some() {
                pause(50..=50).await;
            }
        };
        match timeout(RECOVERY_MAX, recovery).await {
            Ok(()) => Ok(()),
            Err(_) => Err(world.unfinished().await.unwrap_or("a producer waits for a confirm".to_owned())),
        }
    };
    let recovered = tokio::select! {
        recovered = story => recovered,
        failure = world.failure() => return Err(Violation::Failure(failure)),
    };
    let history = world.history.events();
    check::as_it_happened(&history)?;
    recovered.map_err(Violation::NoProgress)?;
    check::in_the_end(&history)
}

fn millis(range: RangeInclusive<u64>) -> Duration {
    Duration::from_millis(fastrand::u64(range))
}

/// Waits for a number of milliseconds from the range.
async fn pause(range: RangeInclusive<u64>) {
    match millis(range) {
        Duration::ZERO => tokio::task::yield_now().await,
        time => sleep(time).await,
    }
}

fn chance(percent: u8) -> bool {
    fastrand::u8(..100) < percent
}

fn one_of<T: Clone>(choices: &[T]) -> T {
    choices[fastrand::usize(..choices.len())].clone()
}
