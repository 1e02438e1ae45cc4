//! Nodes that die, hang and restart.

use std::time::Instant;

use super::{Blow, Stage};
use crate::error::Result;
use crate::site::Verb;

/// Strikes the master, and heals it once its successor serves everyone.
pub(super) fn depose(stage: &mut Stage, strike: Verb, remedy: Verb, done: &str) -> Result<Blow> {
    let master = stage.master()?;
    stage.site.apply(strike, &[master.0])?;
    let evidence = stage.await_successor(&master)?;
    stage.await_service()?;
    stage.linger(100..800)?;
    stage.site.apply(remedy, &[master.0])?;
    Ok(Blow { action: format!("{done} the master, {}", master.1.node), evidence })
}

pub fn kill_master(stage: &mut Stage) -> Result<Blow> {
    depose(stage, Verb::Kill, Verb::Start, "killed")
}

pub fn freeze_master(stage: &mut Stage) -> Result<Blow> {
    depose(stage, Verb::Freeze, Verb::Thaw, "froze")
}

/// Whether they all run as new processes, once they are back. A supervisor may be quicker than any look at them.
pub(super) fn have_restarted(stage: &mut Stage, nodes: &[usize], since: Instant) -> Result<bool> {
    stage.await_health()?;
    Ok(nodes.iter().all(|&index| stage.node(index).uptime().is_some_and(|uptime| uptime < since.elapsed())))
}

pub fn kill_standby(stage: &mut Stage) -> Result<Blow> {
    let (master, _) = stage.master()?;
    let (standby, since) = (stage.others(master)[0], Instant::now());
    stage.site.apply(Verb::Kill, &[standby])?;
    stage.await_service()?;
    stage.linger(100..1500)?;
    stage.site.apply(Verb::Start, &[standby])?;
    let evidence =
        have_restarted(stage, &[standby], since)?.then(|| "it came back as a new process".to_owned());
    Ok(Blow { action: format!("killed the standby {}", stage.name(standby)), evidence })
}

/// Starts every node. Where the others can do without the last master, they must at times show that they have all
/// that it confirmed.
pub(super) fn start_all(stage: &mut Stage, master: usize) -> Result<()> {
    let others = stage.others(master);
    stage.site.apply(Verb::Start, &others)?;
    if others.len() > 1 && stage.rng.bool() {
        stage.await_service()?;
    }
    stage.site.apply(Verb::Start, &[master])
}

pub fn kill_all(stage: &mut Stage) -> Result<Blow> {
    let ((master, _), everyone, since) = (stage.master()?, stage.everyone(), Instant::now());
    stage.site.apply(Verb::Kill, &everyone)?;
    stage.linger(0..500)?;
    start_all(stage, master)?;
    let evidence =
        have_restarted(stage, &everyone, since)?.then(|| "all came back as new processes".to_owned());
    Ok(Blow { action: "killed every node".to_owned(), evidence })
}

pub fn rolling_restart(stage: &mut Stage) -> Result<Blow> {
    let (mut order, since) = (stage.everyone(), Instant::now());
    stage.rng.shuffle(&mut order);
    for &node in &order {
        stage.site.apply(Verb::Stop, &[node])?;
        stage.linger(0..300)?;
        stage.site.apply(Verb::Start, &[node])?;
        stage.await_health()?;
    }
    let evidence = have_restarted(stage, &order, since)?.then(|| "all came back as new processes".to_owned());
    let names = Vec::from_iter(order.iter().map(|&node| stage.name(node)));
    Ok(Blow { action: format!("restarted {}", names.join(", then ")), evidence })
}
