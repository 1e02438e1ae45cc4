//! Draws the faults of a run. They overlap, each heals by itself, and most strike a master.

use std::sync::Arc;

use tokio::task::JoinSet;
use tokio::time::sleep;
use tracing::info;

use crate::life::{Ending, Life};
use crate::world::World;
use crate::{chance, millis, one_of, pause};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
enum Fault {
    Kill,
    PowerLoss,
    /// Of every node of the broker, at one instant.
    Blackout,
    Stop,
    Wipe,
    Isolate,
    /// The machines fall into two random halves.
    Split,
    /// Each route of the machine, in each direction, is blocked or not.
    Fray,
    /// The broker is cut off from the other.
    CutBridge,
    Reset,
    SlowNetwork,
    StallDisk,
    ResetClock,
}

use Fault::*;

#[rustfmt::skip]
const MIX: [Fault; 18] = [
    Kill, Kill, PowerLoss, PowerLoss, Blackout, Blackout, Stop, Wipe,
    Isolate, Isolate, Split, Fray, CutBridge, Reset, SlowNetwork, StallDisk, StallDisk, ResetClock,
];

/// Returns when the last fault has healed.
pub async fn inject(world: &Arc<World>) {
    pause(1..=1).await;
    let brokers = world.plan.brokers.len();
    let is_founded = |broker| world.lives_of(broker).iter().any(|life| life.is_master());
    while !world.plan.early_faults && !(0..brokers).all(is_founded) && world.began.elapsed().as_secs() < 5 {
        pause(20..=20).await;
    }
    let (mut struck, mut has_wiped) = (JoinSet::new(), false);
    while struck.len() < world.plan.faults {
        let lives = world.lives_of(fastrand::usize(..brokers));
        let master = lives.iter().find(|life| life.is_master()).filter(|_| chance(60));
        let (fault, target) = (one_of(&MIX), master.cloned().unwrap_or_else(|| one_of(&lives)));
        let applies = match fault {
            // No broker outlives the loss of a quorum's data.
            Wipe => !has_wiped && lives.len() >= 3 && lives.iter().all(|life| life.is_caught_up_voter()),
            CutBridge => brokers > 1,
            Isolate | Split | Fray | Reset | SlowNetwork => world.machines.len() > 1,
            _ => true,
        };
        if applies {
            world.rushes.send_replace(());
            has_wiped |= fault == Wipe;
            struck.spawn(strike(fault, target));
            pause(one_of(&[0..=30, 0..=300, 200..=900])).await;
        }
    }
    struck.join_all().await;
}

async fn strike(fault: Fault, target: Arc<Life>) {
    let (world, machine, time) = (&target.world, target.end.machine, millis(50..=1200));
    let (net, broker, routes) = (&world.net, world.machines[machine].broker, world.routes_across(&[machine]));
    pause(0..=2 * (world.plan.disk_ms_max + world.plan.network_ms_max)).await;
    info!("fault: {fault:?} at {}", target.dir.display());
    match fault {
        Kill => target.finish_soon(Ending::Exit).await,
        PowerLoss => target.finish_soon(Ending::PowerLoss).await,
        Blackout => {
            target.finish_soon(Ending::PowerLoss).await;
            world.lives_of(broker).iter().for_each(|life| life.finish(Ending::PowerLoss));
        }
        Stop => target.stop.cancel(),
        Wipe => target.finish(Ending::Wipe),
        Isolate => net.block(&routes, time).await,
        Split => net.block(&world.routes_across(&half_of(0..world.machines.len())), time).await,
        Fray => net.block(&half_of(routes), time).await,
        CutBridge => {
            net.block(&world.routes_across(&world.machines_of(broker)), time * one_of(&[1, 1, 1, 5])).await
        }
        Reset => net.reset(machine),
        SlowNetwork => net.slow_down(&routes, millis(20..=600), time).await,
        StallDisk => {
            target.stall_disk(time);
            sleep(time).await;
        }
        ResetClock => target.reset_clock(),
    }
}

fn half_of<T>(all: impl IntoIterator<Item = T>) -> Vec<T> {
    all.into_iter().filter(|_| fastrand::bool()).collect()
}
