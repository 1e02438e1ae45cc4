//! The catalogue: every fault, what it needs, and the drills that are made of them.

use std::collections::BTreeSet;

use crate::error::Result;
use crate::fault::{Blow, Stage, disk, link, neighbours, noise, process, shared};
use crate::site::Verb::{self, Freeze, Isolate, Kill, Rejoin, Start, Stop, Thaw};
use crate::site::{Equipment, Shape};

pub struct Fault {
    pub name: &'static str,
    pub summary: &'static str,
    pub equipment: Equipment,
    /// The commands that a user's own cluster needs for it. With none, only a local site can do it.
    pub verbs: &'static [Verb],
    /// Injects it, and heals it.
    pub inject: fn(&mut Stage) -> Result<Blow>,
}

const PLAIN: Equipment = Equipment { shape: Shape::Raft, network: false, disks: false, tables: &[] };
const NETWORK: Equipment = Equipment { network: true, ..PLAIN };
const DISKS: Equipment = Equipment { disks: true, ..PLAIN };

const fn fault(
    name: &'static str,
    summary: &'static str,
    (equipment, verbs): (Equipment, &'static [Verb]),
    inject: fn(&mut Stage) -> Result<Blow>,
) -> Fault {
    Fault { name, summary, equipment, verbs, inject }
}

#[rustfmt::skip]
pub static FAULTS: [Fault; 18] = [
    fault("kill-master", "kill -9 of the master",
        (PLAIN, &[Kill, Start]), process::kill_master),
    fault("kill-standby", "kill -9 of a standby",
        (PLAIN, &[Kill, Start]), process::kill_standby),
    fault("kill-all", "kill -9 of every node at once",
        (PLAIN, &[Kill, Start]), process::kill_all),
    fault("freeze-master", "The master hangs, and wakes after it has been replaced",
        (PLAIN, &[Freeze, Thaw]), process::freeze_master),
    fault("partition-master", "The master is cut off from its peers, but not from clients",
        (NETWORK, &[Isolate, Rejoin]), link::partition_master),
    fault("partition-one-way", "A node can send and not hear, or hear and not send",
        (NETWORK, &[]), link::partition_one_way),
    fault("partition-bridge-node", "The master and one standby see only the third node",
        (NETWORK, &[]), link::partition_bridge_node),
    fault("flapping-link", "The master's links keep going down and coming back",
        (NETWORK, &[]), link::flap),
    fault("slow-link", "The master's links are slow",
        (NETWORK, &[]), link::slow),
    fault("rolling-restart", "Each node in turn is stopped and started",
        (PLAIN, &[Stop, Start]), process::rolling_restart),
    fault("wipe-node", "A node comes back with an empty disk",
        (PLAIN, &[]), disk::wipe),
    fault("corrupt-node", "A node comes back with a flipped bit on its disk",
        (PLAIN, &[]), disk::corrupt),
    fault("disk-full", "Another program fills the disks",
        (DISKS, &[]), disk::fill),
    fault("power-loss", "Every node dies at once, and loses what it had not synced",
        (DISKS, &[]), disk::lose_power),
    fault("shared-file-takeover", "The master on a share is killed, frozen or loses its lock file",
        (Equipment { shape: Shape::SharedFile, ..PLAIN }, &[]), shared::take_over),
    fault("postgres-outage", "The database crashes, or is cut off from the master or from all",
        (Equipment { shape: Shape::Postgres, ..NETWORK }, &[]), shared::database_outage),
    fault("bridge-cut", "The bridge between two Raft brokers breaks with messages in doubt",
        (Equipment { shape: Shape::Bridge, ..NETWORK }, &[]), link::cut_bridge),
    fault("noisy-neighbours", "Clients misbehave in many ways at once, on nodes sized for 512 MiB",
        (Equipment { tables: &[noise::LIMITS, neighbours::POLICIES], ..PLAIN }, &[]), noise::storm),
];

pub const RANDOM: &str = "random";
pub const RANDOM_SUMMARY: &str = "A seeded mix of the faults for one Raft broker";

/// At least one fault, and all for one shape of site.
pub struct Drill {
    pub name: &'static str,
    pub faults: Vec<&'static Fault>,
}

impl Drill {
    /// Every drill that can be made of the allowed faults.
    pub fn all(is_allowed: impl Fn(&Fault) -> bool) -> Vec<Self> {
        let allowed = || FAULTS.iter().filter(|fault| is_allowed(fault));
        let mix = allowed()
            .filter(|it| it.equipment.shape == Shape::Raft && it.equipment.tables.is_empty())
            .collect();
        let single = allowed().map(|fault| Self { name: fault.name, faults: vec![fault] });
        single.chain([Self { name: RANDOM, faults: mix }]).filter(|drill| !drill.faults.is_empty()).collect()
    }

    pub fn equipment(&self) -> Equipment {
        let needs = |need: fn(&Equipment) -> bool| self.faults.iter().any(|fault| need(&fault.equipment));
        Equipment { network: needs(|it| it.network), disks: needs(|it| it.disks), ..self.faults[0].equipment }
    }

    pub fn verbs(&self) -> BTreeSet<Verb> {
        self.faults.iter().flat_map(|fault| fault.verbs).copied().collect()
    }
}
