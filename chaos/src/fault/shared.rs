//! Takeovers around a shared store.

use std::fs::{self, DirEntry, File};

use super::link::both_ways;
use super::{Blow, Stage, process};
use crate::error::{Doing, Result};
use crate::history::Master;
use crate::site::{Trouble, Verb};

pub fn take_over(stage: &mut Stage) -> Result<Blow> {
    stage.variant([replace_lock, process::kill_master, replace_lock_of_frozen, process::freeze_master])(stage)
}

/// Returns once the standby, which finds the new file unlocked, has taken over.
fn swap_lock_file(stage: &mut Stage, (node, master): &(usize, Master)) -> Result<Option<String>> {
    let share = stage.local().data_dir(*node);
    let claim = |entry: DirEntry| entry.file_name().to_str()?.strip_prefix("epoch-")?.parse::<u64>().ok();
    let newest = fs::read_dir(share).doing("list the share")?.flatten().filter_map(claim).max();
    let lock = share.join(format!("epoch-{}/lock", newest.unwrap_or_default()));
    fs::remove_file(&lock).and_then(|()| File::create(&lock)).doing(format!("replace {}", lock.display()))?;
    stage.wait_for("the standby to take over", |stage| stage.successor(master)).map(Some)
}

/// The master goes on writing while its successor copies the store. Whatever it confirmed then would be lost.
fn replace_lock(stage: &mut Stage) -> Result<Blow> {
    let master = stage.master()?;
    let evidence = swap_lock_file(stage, &master)?;
    Ok(Blow { action: format!("replaced the lock file of the master {}", master.1.node), evidence })
}

/// The master wakes well within its lease, with sends waiting that were made after its successor's first confirm.
fn replace_lock_of_frozen(stage: &mut Stage) -> Result<Blow> {
    let master = stage.master()?;
    stage.site.apply(Verb::Freeze, &[master.0])?;
    let evidence = swap_lock_file(stage, &master)?;
    stage.linger(100..300)?;
    stage.site.apply(Verb::Thaw, &[master.0])?;
    let action = format!("froze the master {} for a moment and replaced its lock file", master.1.node);
    Ok(Blow { action, evidence })
}

pub fn database_outage(stage: &mut Stage) -> Result<Blow> {
    stage.variant([crash_database, cut_off_master, cut_off_all])(stage)
}

fn crash_database(stage: &mut Stage) -> Result<Blow> {
    let master = stage.master()?;
    stage.local().database.iter().for_each(|database| database.crash());
    stage.linger(200..1500)?;
    stage.local().database.iter().for_each(|database| database.resume());
    Ok(Blow { action: "crashed the database".to_owned(), evidence: stage.await_successor(&master)? })
}

fn cut_off(stage: &mut Stage, nodes: &[usize]) -> Result<()> {
    let database = stage.site.nodes().len();
    stage.local().network.impair(&both_ways(nodes, &[database]), Trouble::Cut)
}

fn cut_off_master(stage: &mut Stage) -> Result<Blow> {
    let master = stage.master()?;
    cut_off(stage, &[master.0])?;
    let evidence = stage.await_successor(&master)?;
    stage.await_service()?;
    stage.local().network.heal(false)?;
    Ok(Blow { action: format!("cut the master {} off from the database", master.1.node), evidence })
}

fn cut_off_all(stage: &mut Stage) -> Result<Blow> {
    let (master, everyone) = (stage.master()?, stage.everyone());
    cut_off(stage, &everyone)?;
    stage.wait_for("the master to give up", |stage| {
        stage.node(master.0).as_master().is_none().then_some(())
    })?;
    stage.linger(0..1500)?;
    let reset = stage.rng.bool();
    stage.local().network.heal(reset)?;
    Ok(Blow {
        action: "cut every node off from the database".to_owned(),
        evidence: stage.await_successor(&master)?,
    })
}
