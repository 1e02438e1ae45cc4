//! Disks that are lost, damaged, full or without power.

use std::fs::{self, File};
use std::io;
use std::os::unix::fs::FileExt;
use std::path::{Path, PathBuf};

use fastrand::Rng;
use ferrymq_tests::Signal;

use super::overdue::{self, Overdue};
use super::{Blow, Stage, process};
use crate::error::{Doing, Error, Result};
use crate::load::letter::MAGIC;
use crate::site::Verb;
use crate::wait::wait_for;

/// What a node logs when it holds producers for want of space.
const FULL: &str = "at its disk limit";
/// In the last words of a node that has found damage.
const DAMAGED: &str = "damaged";

/// Kills the master or a standby, lets `harm` have its directory, and starts it again. Returns the node and, if it
/// has come back as a new member, the evidence.
fn harm_one(
    stage: &mut Stage,
    harm: impl FnOnce(&Path, &mut Rng) -> io::Result<()>,
) -> Result<(usize, Option<String>)> {
    let (master, _) = stage.master()?;
    let index = if stage.rng.bool() { master } else { stage.others(master)[0] };
    let (node, dir) = (stage.node(index), stage.local().data_dir(index).to_owned());
    let former = stage.wait_for("a node to give its id", |_| node.id())?;
    stage.site.apply(Verb::Kill, &[index])?;
    harm(&dir, &mut stage.rng).doing(format!("damage {}", dir.display()))?;
    stage.linger(0..500)?;
    stage.site.apply(Verb::Start, &[index])?;
    let id = wait_for(&format!("node {} to vote again", node.name), || {
        // Damage that is found while running ends the process, and its next start repairs it.
        match stage.local().check() {
            Err(Error::Ended { node: name, last_line, .. })
                if name == node.name && last_line.contains(DAMAGED) =>
            {
                stage.site.apply(Verb::Start, &[index])?;
            }
            checked => checked?,
        }
        Ok(node.id().filter(|_| node.is_sound()))
    })?;
    Ok((index, (id != former).then(|| "it was refilled under a new id".to_owned())))
}

fn entries(dir: &Path) -> io::Result<Vec<PathBuf>> {
    fs::read_dir(dir)?.map(|entry| Ok(entry?.path())).collect()
}

fn delete(dir: &Path, is_doomed: impl Fn(&Path) -> bool) -> io::Result<()> {
    for path in entries(dir)?.iter().filter(|path| is_doomed(path)) {
        if path.is_dir() { fs::remove_dir_all(path) } else { fs::remove_file(path) }?;
    }
    File::open(dir)?.sync_all()
}

pub fn wipe(stage: &mut Stage) -> Result<Blow> {
    let (node, evidence) = harm_one(stage, |dir, _| delete(dir, |_| true))?;
    Ok(Blow { action: format!("wiped the disk of {}", stage.name(node)), evidence })
}

pub fn corrupt(stage: &mut Stage) -> Result<Blow> {
    let (kind, mut place) =
        (stage.variant(["segment", "checkpoint", "segment", "manifest", "vote"]), String::new());
    let (node, evidence) = harm_one(stage, |dir, rng| {
        // What was set aside the last time.
        delete(dir, Path::is_dir)?;
        // A young store has no checkpoint.
        for kind in [kind, "manifest"] {
            if let Some(flipped) = flip(dir, kind, rng)? {
                place = flipped;
                break;
            }
        }
        Ok(())
    })?;
    if evidence.is_none() {
        // Damage that lies in wait could meet the next fault's, and no broker survives two bad disks in three.
        stage.site.apply(Verb::Kill, &[node])?;
        delete(stage.local().data_dir(node), |_| true).doing("empty a damaged directory")?;
        stage.site.apply(Verb::Start, &[node])?;
    }
    Ok(Blow { action: format!("flipped a bit of {} in {place}", stage.name(node)), evidence })
}

/// Flips a bit in the newest file of this kind, and says where. In a segment it is a bit of a message.
fn flip(dir: &Path, kind: &str, rng: &mut Rng) -> io::Result<Option<String>> {
    let mut names =
        Vec::from_iter(entries(dir)?.iter().filter_map(|path| Some(path.file_name()?.to_str()?.to_owned())));
    names.sort_by_key(|name| (name.len(), name.clone()));
    for name in names.iter().rev().filter(|name| name.ends_with(kind)) {
        let bytes = fs::read(dir.join(name))?;
        let offsets = Vec::from_iter((0..bytes.len()).filter(|&at| match kind {
            "segment" => bytes[at..].starts_with(MAGIC),
            _ => bytes[at] != 0,
        }));
        // The end of a segment may not have been synced, and would pass for a torn tail.
        if let Some(&offset) = rng.choice(&offsets[..offsets.len() / 2]) {
            let file = File::options().write(true).open(dir.join(name))?;
            file.write_all_at(&[bytes[offset] ^ (1 << rng.u8(..8))], offset as u64)?;
            file.sync_all()?;
            return Ok(Some(format!("{name}, at byte {offset}")));
        }
    }
    Ok(None)
}

/// A backlog falls due meanwhile. The full nodes restart, and it must be drained before they get their space back.
pub fn fill(stage: &mut Stage) -> Result<Blow> {
    let backlog = Overdue::send(stage)?;
    let ((master, _), everyone) = (stage.master()?, stage.everyone());
    let (only_master, standbys) = ([master], stage.others(master));
    let (nodes, free) = stage.variant([
        (&everyone[..], 0),
        (&only_master, 0),
        (&standbys, 0),
        (&everyone, 8 << 20),
        (&standbys[..1], 0),
    ]);
    let warnings = |stage: &mut Stage| {
        Vec::from_iter(nodes.iter().map(|&node| stage.local().log(node).matches(FULL).count()))
    };
    let before = warnings(stage);
    nodes.iter().for_each(|&node| stage.local().disks[node].fill(free));
    let noticed =
        stage.notice(|stage| warnings(stage).iter().zip(&before).all(|(now, before)| now > before))?;
    backlog.wait_until_due()?;
    stage.linger(200..700)?;
    stage.site.apply(Verb::Kill, nodes)?;
    stage.site.apply(Verb::Start, nodes)?;
    backlog.drain(stage)?;
    nodes.iter().for_each(|&node| stage.local().disks[node].make_room());
    let (names, count) = (stage.names(nodes), overdue::COUNT);
    let action = format!(
        "left {} MiB free on {names}, restarted there, and drained {count} schedules and {count} dead letters",
        free >> 20
    );
    Ok(Blow { action, evidence: noticed.then(|| "each reached its disk limit".to_owned()) })
}

/// The disks stop syncing one after another, so the nodes die with different parts of the log.
pub fn lose_power(stage: &mut Stage) -> Result<Blow> {
    let ((master, _), mut everyone) = (stage.master()?, stage.everyone());
    stage.rng.shuffle(&mut everyone);
    for &node in &everyone {
        stage.local().disks[node].stall_syncs();
        stage.linger(10..100)?;
    }
    let (is_torn, mut rng, mut lost) = (stage.variant([false, true]), stage.rng.fork(), 0);
    let site = stage.local();
    site.signal(Signal::KILL, &everyone)?;
    for node in everyone {
        site.disks[node].fail_syncs();
        site.retire(node);
        lost += site.disks[node].lose_power(is_torn.then_some(&mut rng));
    }
    process::start_all(stage, master)?;
    let action = if is_torn { "cut the power and tore the last writes" } else { "cut the power" }.to_owned();
    Ok(Blow { action, evidence: (lost > 0).then(|| format!("{lost} unsynced sectors were discarded")) })
}
