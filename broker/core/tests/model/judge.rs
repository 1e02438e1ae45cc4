//! Decides whether the model could have made a trace.
//!
//! A trace shows what clients asked and were told. It does not show when the broker made its own [`Move`]s, such as
//! running a waiting send or expiring a message, nor how much of the log a lost master had committed. The promises
//! leave those open, so this searches for a timing that explains everything, trying the most eager first.

use std::collections::HashSet;
use std::hash::{BuildHasher, BuildHasherDefault, DefaultHasher};

use crate::broker::Broker;
use crate::program::Policy;
use crate::situations::Reached;
use crate::trace::Item;

/// A search that has gone back over so many states gives up. That counts as a disagreement.
const STATES_MAX: usize = 200_000;

/// The first item that no timing explains, and why the most eager one that got so far does not.
pub struct Disagreement {
    pub at: usize,
    pub why: String,
}

struct Search<'a> {
    trace: &'a [Item],
    tried: HashSet<u64>,
    furthest: Option<Disagreement>,
}

pub fn judge(policy: Policy, trace: &[Item]) -> Result<Reached, Disagreement> {
    let mut search = Search { trace, tried: HashSet::new(), furthest: None };
    search.explain(0, Box::new(Broker::new(policy))).ok_or_else(|| {
        let mut disagreement = search.furthest.expect("a search fails only at an item");
        if search.tried.len() >= STATES_MAX {
            disagreement.why += "\n(not every timing has been tried)";
        }
        disagreement
    })
}

impl<'a> Search<'a> {
    fn explain(&mut self, from: usize, mut broker: Box<Broker>) -> Option<Reached> {
        for (at, item) in self.trace.iter().enumerate().skip(from) {
            if self.has_tried(at, &broker) {
                return None;
            }
            let ahead = self.ahead(at);
            if let Some(step) = broker.harmless_move(ahead) {
                broker.make(step);
                return self.explain(at, broker);
            }
            for step in broker.moves().into_iter().filter(|&step| !broker.loses_what_is_needed(step, ahead)) {
                let mut next = broker.clone();
                next.make(step);
                if next.has_gone_astray(ahead) {
                    continue;
                }
                if let Some(reached) = self.explain(at, next) {
                    return Some(reached);
                }
            }
            // The log may have ended here, or else later.
            let crash_follows = matches!(ahead.last(), Some(Item::Failover { orderly: false }));
            let cut_here = (crash_follows && !broker.is_log_cut()).then(|| broker.clone());
            let observed = broker.observe(at as u64, item).map_err(|why| self.note(at, why));
            if let Some(mut cut) = cut_here {
                cut.cut_log();
                return observed
                    .ok()
                    .and_then(|()| self.explain(at + 1, broker))
                    .or_else(|| self.explain(at, cut));
            }
            observed.ok()?;
        }
        Some(broker.reached())
    }

    /// States are remembered only behind a disagreement, which keeps the first pass quick.
    fn has_tried(&mut self, at: usize, broker: &Broker) -> bool {
        let hash = || BuildHasherDefault::<DefaultHasher>::new().hash_one((at, broker));
        self.furthest.as_ref().is_some_and(|furthest| furthest.at >= at)
            && (self.tried.len() >= STATES_MAX || !self.tried.insert(hash()))
    }

    /// The items from here to the next rest or failover, that included.
    fn ahead(&self, at: usize) -> &'a [Item] {
        let rest = &self.trace[at..];
        let end = rest.iter().position(|item| matches!(item, Item::Rested(_) | Item::Failover { .. }));
        &rest[..=end.expect("a trace ends at rest")]
    }

    fn note(&mut self, at: usize, why: String) {
        if self.furthest.as_ref().is_none_or(|furthest| furthest.at < at) {
            self.furthest = Some(Disagreement { at, why });
        }
    }
}
