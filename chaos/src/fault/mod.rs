//! The faults. Each one strikes a sound broker, waits for what the broker promises meanwhile, and heals.

pub mod disk;
pub mod link;
pub mod neighbours;
pub mod noise;
mod overdue;
pub mod process;
pub mod shared;

use std::ops::Range;
use std::time::Duration;

use fastrand::Rng;

use crate::error::Result;
use crate::history::Master;
use crate::load::Load;
use crate::site::{Local, Node, Site};
use crate::wait;

/// How long a fault may take to show. After that it has missed, which is not the broker's doing.
const NOTICE: Duration = Duration::from_secs(15);

/// What a fault has to say for itself.
pub struct Blow {
    pub action: String,
    /// What showed that it took hold.
    pub evidence: Option<String>,
}

pub struct Stage<'a> {
    pub site: &'a mut dyn Site,
    pub load: &'a Load,
    pub rng: Rng,
    /// Goes up by one each time this fault is injected.
    pub turn: usize,
}

impl Stage<'_> {
    fn local(&mut self) -> &mut Local {
        self.site.local().expect("a fault without verbs runs only on a local site")
    }

    fn node(&self, index: usize) -> Node {
        self.site.nodes()[index].clone()
    }

    fn name(&self, index: usize) -> String {
        self.node(index).name
    }

    fn names(&self, nodes: &[usize]) -> String {
        Vec::from_iter(nodes.iter().map(|&index| self.name(index))).join(" and ")
    }

    fn everyone(&self) -> Vec<usize> {
        (0..self.site.nodes().len()).collect()
    }

    /// In a random order.
    fn others(&mut self, node: usize) -> Vec<usize> {
        let mut others = self.everyone();
        others.remove(node);
        self.rng.shuffle(&mut others);
        others
    }

    /// Takes a fault's variants in turn, so that a few injections cover them all.
    fn variant<T, const N: usize>(&self, variants: [T; N]) -> T {
        variants.into_iter().nth(self.turn % N).expect("there is a variant")
    }

    fn time(&mut self, millis: Range<u64>) -> Duration {
        Duration::from_millis(self.rng.u64(millis))
    }

    pub fn linger(&mut self, millis: Range<u64>) -> Result<()> {
        wait::pause(self.time(millis))
    }

    /// Fails as soon as a node ends unasked.
    fn wait_for<T>(&mut self, what: &str, mut probe: impl FnMut(&mut Self) -> Option<T>) -> Result<T> {
        wait::wait_for(what, || self.site.local().map_or(Ok(()), Local::check).map(|()| probe(self)))
    }

    fn notice(&mut self, mut sign: impl FnMut(&mut Self) -> bool) -> Result<bool> {
        Ok(wait::poll(NOTICE, || Ok(sign(self).then_some(())))?.is_some())
    }

    /// The latest to have confirmed a producer's send, once it says that it still is master.
    fn master(&mut self) -> Result<(usize, Master)> {
        self.wait_for("a master", |stage| {
            let master = stage.load.recorder().tally().master.clone()?;
            let index = stage.site.nodes().iter().position(|node| node.name == master.node)?;
            (stage.node(index).as_master()? == master).then_some((index, master))
        })
    }

    fn successor(&self, former: &Master) -> Option<String> {
        let master =
            self.load.recorder().tally().master.clone().filter(|master| master.epoch > former.epoch)?;
        Some(format!("{} became master", master.node))
    }

    /// `None` if the master carries on as if nothing had happened.
    fn await_successor(&mut self, (index, former): &(usize, Master)) -> Result<Option<String>> {
        let node = self.node(*index);
        if !self
            .notice(|stage| stage.successor(former).is_some() || node.as_master().as_ref() != Some(former))?
        {
            return Ok(None);
        }
        self.wait_for("a new master to confirm", |stage| stage.successor(former)).map(Some)
    }

    /// Waits until every producer is being served.
    fn await_service(&mut self) -> Result<()> {
        let now = self.load.recorder().now();
        self.wait_for("every producer to be served", |stage| stage.load.flows_since(now).then_some(()))
    }

    pub fn await_readers(&mut self) -> Result<()> {
        self.wait_for("every consumer to be served", |stage| stage.load.is_attached().then_some(()))
    }

    /// Waits until the broker could take the next fault.
    pub fn await_health(&mut self) -> Result<()> {
        for index in self.everyone() {
            let node = self.node(index);
            self.wait_for(&format!("node {} to catch up", node.name), |_| node.is_sound().then_some(()))?;
        }
        self.await_service()
    }
}
