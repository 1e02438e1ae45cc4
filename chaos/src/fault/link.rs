//! Links that break: between the nodes of a broker, and between two brokers.

use super::{Blow, Stage, process};
use crate::error::Result;
use crate::site::{Link, Trouble, Verb};

pub(super) fn links(from: &[usize], to: &[usize]) -> Vec<Link> {
    from.iter().flat_map(|&from| to.iter().map(move |&to| (from, to))).collect()
}

pub(super) fn both_ways(one: &[usize], other: &[usize]) -> Vec<Link> {
    [links(one, other), links(other, one)].concat()
}

/// The broker must serve everyone while the trouble lasts, which is longer than an election takes.
fn endure(stage: &mut Stage, links: &[Link], trouble: Trouble, action: String) -> Result<Blow> {
    stage.local().network.impair(links, trouble)?;
    stage.linger(1200..2500)?;
    stage.await_service()?;
    Ok(Blow { action, evidence: stage.local().network.heal(false)? })
}

pub fn partition_master(stage: &mut Stage) -> Result<Blow> {
    process::depose(stage, Verb::Isolate, Verb::Rejoin, "cut off")
}

pub fn partition_one_way(stage: &mut Stage) -> Result<Blow> {
    let (master, _) = stage.master()?;
    let standby = stage.others(master)[0];
    let (node, is_deaf) = stage.variant([(master, true), (master, false), (standby, true), (standby, false)]);
    let (others, role) = (stage.others(node), if node == master { "master" } else { "standby" });
    let (cut, way) =
        if is_deaf { (links(&others, &[node]), "to") } else { (links(&[node], &others), "from") };
    endure(stage, &cut, Trouble::Cut, format!("cut the links {way} the {role} {}", stage.name(node)))
}

pub fn partition_bridge_node(stage: &mut Stage) -> Result<Blow> {
    let (master, _) = stage.master()?;
    let others = stage.others(master);
    let action = format!("left {} seeing only {}", stage.names(&[master, others[0]]), stage.name(others[1]));
    endure(stage, &both_ways(&[master], &others[..1]), Trouble::Cut, action)
}

/// The master, and one or all of its standbys.
fn master_and_some(stage: &mut Stage) -> Result<(Vec<Link>, String)> {
    let (master, _) = stage.master()?;
    let mut others = stage.others(master);
    others.truncate(stage.variant([others.len(), 1]));
    Ok((
        both_ways(&[master], &others),
        format!("from the master {} to {}", stage.name(master), stage.names(&others)),
    ))
}

pub fn slow(stage: &mut Stage) -> Result<Blow> {
    let ((links, which), delay) = (master_and_some(stage)?, stage.time(20..120));
    endure(stage, &links, Trouble::Slow(delay), format!("slowed the links {which}"))
}

/// Each outage is about as long as the election timeout: sometimes shorter, sometimes longer.
pub fn flap(stage: &mut Stage) -> Result<Blow> {
    let ((links, which), times, mut evidence) = (master_and_some(stage)?, stage.rng.u8(3..7), None);
    for _ in 0..times {
        stage.local().network.impair(&links, Trouble::Cut)?;
        stage.linger(100..1000)?;
        let reset = stage.rng.u8(..3) == 0;
        evidence = stage.local().network.heal(reset)?.or(evidence);
        stage.linger(20..400)?;
    }
    Ok(Blow { action: format!("cut the links {which}, {times} times"), evidence })
}

/// With only the answers cut, messages reach the far broker and the near one cannot know it.
pub fn cut_bridge(stage: &mut Stage) -> Result<Blow> {
    let everyone = stage.everyone();
    let (near, far) = everyone.split_at(everyone.len() / 2);
    let (answers, both) = (links(far, near), both_ways(near, far));
    let (cut, what, millis, victims) = stage.variant([
        (&answers, "the bridge's answers", 300..1500, &[][..]),
        (&answers, "the bridge's answers", 300..1000, far),
        (&both, "the bridge until it timed out", 4500..5500, &[]),
        (&answers, "the bridge's answers", 300..1000, near),
        (&answers, "the bridge's answers", 300..1000, &everyone),
    ]);
    stage.local().network.impair(cut, Trouble::Cut)?;
    stage.linger(millis)?;
    let masters =
        Vec::from_iter(victims.iter().copied().filter(|&node| stage.node(node).as_master().is_some()));
    stage.site.apply(Verb::Kill, &masters)?;
    let evidence = stage.local().network.heal(true)?;
    stage.await_service()?;
    stage.site.apply(Verb::Start, &masters)?;
    let killed =
        if masters.is_empty() { String::new() } else { format!(" and killed {}", stage.names(&masters)) };
    Ok(Blow { action: format!("cut {what}{killed}"), evidence })
}
