//! Judges a history against the broker's promises. It is a pure function of the history.
//!
//! An unanswered request may or may not have happened, and either is accepted, but not half of it.

mod lane;
mod pauses;
#[cfg(test)]
mod tests;

use std::collections::{BTreeMap, BTreeSet};

use serde::Serialize;

pub use self::lane::owed;
pub use self::pauses::Impact;
use crate::history::{Event, History, Master, Micros, seconds};

const EXAMPLES_MAX: usize = 5;

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize)]
#[serde(rename_all = "kebab-case")]
pub enum Check {
    NothingLost,
    StoredOnce,
    SettledForGood,
    RepeatsFlagged,
    InOrder,
    Atomic,
    NothingUnsent,
    OneMaster,
    Progress,
    FaultTookHold,
}

impl Check {
    const ALL: [(Self, &str); 10] = [
        (Self::NothingLost, "Nothing confirmed is lost"),
        (Self::StoredOnce, "Nothing is stored twice"),
        (Self::SettledForGood, "A confirmed settlement holds"),
        (Self::RepeatsFlagged, "Repeats are flagged"),
        (Self::InOrder, "First deliveries are in order"),
        (Self::Atomic, "Transactions and fan-outs are atomic"),
        (Self::NothingUnsent, "Nothing refused, rolled back or garbled arrives"),
        (Self::OneMaster, "Never two masters confirming"),
        (Self::Progress, "The broker makes progress and recovers"),
        (Self::FaultTookHold, "The fault took hold"),
    ];

    /// Whether a run that was cut short can still break it.
    pub fn is_safety(self) -> bool {
        !matches!(self, Self::Progress | Self::FaultTookHold)
    }
}

#[derive(Debug, Serialize)]
pub struct Finding {
    pub check: Check,
    pub promise: &'static str,
    /// How many times the promise was put to the test.
    pub cases: u64,
    pub violations: u64,
    pub examples: Vec<String>,
}

#[derive(Clone, Copy, Debug, Default, Serialize)]
pub struct Counts {
    pub confirmed: u64,
    pub refused: u64,
    pub rolled_back: u64,
    pub unknown: u64,
    pub resent: u64,
    pub delivered: u64,
    pub repeats: u64,
    pub dead_letters: u64,
}

/// From the first to the last confirm of one master.
#[derive(Debug, Serialize)]
pub struct Reign {
    #[serde(flatten)]
    pub master: Master,
    #[serde(rename = "from_us")]
    pub from: Micros,
    #[serde(rename = "to_us")]
    pub to: Micros,
}

#[derive(Debug, Serialize)]
pub struct Judgement {
    pub checks: Vec<Finding>,
    pub counts: Counts,
    pub masters: Vec<Reign>,
    pub faults: Vec<Impact>,
}

impl Judgement {
    pub fn broken(&self) -> impl Iterator<Item = &Finding> {
        self.checks.iter().filter(|finding| finding.violations > 0)
    }

    fn require(&mut self, check: Check, holds: bool, example: impl FnOnce() -> String) {
        let finding = &mut self.checks[check as usize];
        finding.cases += 1;
        finding.violations += u64::from(!holds);
        if !holds && finding.examples.len() < EXAMPLES_MAX {
            finding.examples.push(example());
        }
    }
}

pub fn judge(history: &History) -> Judgement {
    let finding =
        |(check, promise)| Finding { check, promise, cases: 0, violations: 0, examples: Vec::new() };
    let mut judgement = Judgement {
        checks: Check::ALL.map(finding).into(),
        counts: Counts::default(),
        masters: Vec::new(),
        faults: Vec::new(),
    };
    judgement.require(Check::Progress, history.breakdown.is_none() && history.drained, || {
        history.breakdown.clone().unwrap_or_else(|| "the queues were never drained".to_owned())
    });
    for lane in &history.lanes {
        lane::judge(lane, history.drained, &mut judgement);
    }
    masters(history, &mut judgement);
    faults(history, &mut judgement);
    pauses::judge(history, &mut judgement);
    judgement
}

/// A deposed master may still deliver a confirm that it earned earlier. It may not confirm a request that was made
/// after a successor had confirmed one.
fn masters(history: &History, judgement: &mut Judgement) {
    let witnessed = || {
        history.lanes.iter().flat_map(|lane| &lane.events).filter_map(|(at, event)| match event {
            Event::Witnessed { master, asked } => Some((&**master, *asked, *at)),
            _ => None,
        })
    };
    let mut reigns = BTreeMap::new();
    for (master, _, at) in witnessed() {
        reigns.entry(master).or_insert((at, at)).1 = at;
    }
    // Per master, the earliest confirm of any rival whose epoch is no older.
    let superseded: BTreeMap<_, _> = (reigns.keys())
        .map(|&master| {
            let is_rival = |other: &Master| {
                other != master && other.broker == master.broker && other.epoch >= master.epoch
            };
            let rivals = reigns.iter().filter(|(other, _)| is_rival(other));
            (master, rivals.map(|(&other, &(from, _))| (from, other)).min())
        })
        .collect();
    for (master, asked, _) in witnessed() {
        let rival = superseded[master].filter(|(from, _)| *from < asked);
        judgement.require(Check::OneMaster, rival.is_none(), || {
            let (from, rival) = rival.unwrap_or((0, master));
            format!(
                "{} (epoch {}) confirmed a send made at {:.3} s, though {} (epoch {}) had confirmed one at {:.3} s",
                master.node,
                master.epoch,
                seconds(asked),
                rival.node,
                rival.epoch,
                seconds(from)
            )
        });
    }
    judgement.require(Check::Progress, !reigns.is_empty(), || "no master was seen to confirm".to_owned());
    judgement.masters =
        reigns.into_iter().map(|(master, (from, to))| Reign { master: master.clone(), from, to }).collect();
}

fn faults(history: &History, judgement: &mut Judgement) {
    let tried: BTreeSet<_> = history.injections.iter().map(|injection| injection.fault).collect();
    if tried.is_empty() {
        judgement.require(Check::FaultTookHold, false, || "no fault was injected".to_owned());
    }
    for fault in tried {
        let held = history.injections.iter().any(|one| one.fault == fault && one.evidence.is_some());
        judgement.require(Check::FaultTookHold, held, || format!("{fault} had no effect that could be seen"));
    }
}
