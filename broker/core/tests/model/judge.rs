//! Decides whether the model could have made a trace.
//!
//! A trace shows what clients asked and were told. It does not show when the broker made its own [`Move`]s, such as
//! running a waiting send or expiring a message, nor how much of the log a lost master had committed. The promises
//! leave those open, so this searches for a timing that explains everything. An order of search that is quick for most
//! traces can get lost in another, so several take turns, each with more and more patience.

use std::collections::HashSet;
use std::hash::{BuildHasher, BuildHasherDefault, DefaultHasher};

use crate::broker::Broker;
use crate::program::Policy;
use crate::situations::Reached;
use crate::trace::Item;

/// After how many choices a search gives up. If every order gives up at the last, that counts as a disagreement.
const PATIENCE: [usize; 4] = [2000, 20_000, 200_000, 2_000_000];

/// Which timings are tried first.
#[derive(Clone, Copy)]
enum Order {
    Eager,
    /// A master that is about to stop has most likely left its work to the next one.
    LazyBeforeFailover,
    Lazy,
    EagerFromLastMove,
}

/// The first item that no timing explains, and why the first one that got so far does not.
pub struct Disagreement {
    pub at: usize,
    pub why: String,
}

struct Search<'a> {
    trace: &'a [Item],
    order: Order,
    choices_left: usize,
    tried: HashSet<u64>,
    furthest: Option<Disagreement>,
}

pub fn judge(policy: Policy, trace: &[Item]) -> Result<Reached, Disagreement> {
    let mut furthest: Option<Disagreement> = None;
    for choices_left in PATIENCE {
        for order in [Order::Eager, Order::LazyBeforeFailover, Order::Lazy, Order::EagerFromLastMove] {
            let mut search = Search { trace, order, choices_left, tried: HashSet::new(), furthest: None };
            if let Some(reached) = search.explain(0, Box::new(Broker::new(policy))) {
                return Ok(reached);
            }
            if search.choices_left > 0 {
                return Err(search.furthest.expect("a search fails only at an item"));
            }
            furthest = furthest.into_iter().chain(search.furthest).max_by_key(|it| it.at);
        }
    }
    let Disagreement { at, why } = furthest.expect("a search goes back only from an item");
    Err(Disagreement { at, why: why + "\n(not every timing has been tried)" })
}

impl<'a> Search<'a> {
    fn explain(&mut self, from: usize, mut broker: Box<Broker>) -> Option<Reached> {
        self.choices_left = self.choices_left.checked_sub(1)?;
        for (at, item) in self.trace.iter().enumerate().skip(from) {
            if self.choices_left == 0 || self.has_tried(at, &broker) {
                return None;
            }
            let ahead = self.ahead(at);
            if let Some(step) = broker.harmless_move(ahead) {
                broker.make(step);
                return self.explain(at, broker);
            }
            let mut moves = broker.moves();
            moves.retain(|&step| !broker.loses_what_is_needed(step, ahead));
            let is_lazy = match self.order {
                Order::Eager => false,
                Order::LazyBeforeFailover => matches!(ahead.last(), Some(Item::Failover { .. })),
                Order::Lazy => true,
                Order::EagerFromLastMove => {
                    moves.reverse();
                    false
                }
            };
            if is_lazy && !moves.is_empty() {
                let mut lazy = broker.clone();
                let observed = lazy.observe(at as u64, item).map_err(|why| self.note(at, why));
                if let Some(reached) = observed.ok().and_then(|()| self.explain(at + 1, lazy)) {
                    return Some(reached);
                }
            }
            for step in moves {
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
        self.furthest.as_ref().is_some_and(|furthest| furthest.at >= at) && !self.tried.insert(hash())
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
