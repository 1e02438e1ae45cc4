//! A network without root: a proxy in front of each port, which tells its callers apart by their process.

use std::collections::BTreeMap;
use std::net::{IpAddr, Ipv4Addr, SocketAddr};
use std::path::Path;
use std::process::Command;

use ferrymq_tests::proxy::{Caller, Flow, Tap};

use super::{Link, Network, Trouble};
use crate::error::{Doing, Result};

#[derive(Default)]
pub struct Proxies {
    proxies: BTreeMap<usize, Tap>,
    pids: BTreeMap<usize, u32>,
}

impl Network for Proxies {
    fn host(&self, _: usize) -> IpAddr {
        Ipv4Addr::LOCALHOST.into()
    }

    fn route(&mut self, node: usize, address: SocketAddr) -> SocketAddr {
        self.proxies.entry(node).or_insert_with(|| Tap::to(address)).address()
    }

    fn command(&self, _: usize, program: &Path) -> Command {
        Command::new(program)
    }

    /// Peers learn of a death from a port that refuses them.
    fn set_process(&mut self, node: usize, pid: Option<u32>) {
        match pid {
            Some(pid) => self.pids.insert(node, pid),
            None => self.pids.remove(&node),
        };
        self.proxies.get_mut(&node).map(if pid.is_some() { Tap::listen } else { Tap::refuse });
    }

    fn impair(&mut self, links: &[Link], trouble: Trouble) -> Result<()> {
        let flow = match trouble {
            Trouble::Cut => Flow::Held,
            Trouble::Slow(delay) => Flow::Delayed(delay),
        };
        Caller::check().doing("ask the kernel who owns a socket, as the proxies must; try --netns")?;
        for (&callee, proxy) in &self.proxies {
            let (links, (nodes, pids)): (_, (Vec<usize>, Vec<u32>)) =
                (links.to_vec(), self.pids.iter().unzip());
            proxy.shape(move |passage| {
                let pid = passage.caller.among(&pids);
                // Nothing may slip through a cut because its sender has just hung up.
                let Some(caller) = pids.iter().position(|known| Some(*known) == pid) else { return flow };
                let link = if passage.is_answer { (callee, nodes[caller]) } else { (nodes[caller], callee) };
                if links.contains(&link) { flow } else { Flow::Open }
            });
        }
        Ok(())
    }

    fn heal(&mut self, reset: bool) -> Result<Option<String>> {
        self.proxies.values().filter(|_| reset).for_each(Tap::reset);
        self.proxies.values().for_each(Tap::open);
        let hindered: u64 = self.proxies.values().map(Tap::take_hindered).sum();
        Ok((hindered > 0).then(|| format!("the proxies held bytes back {hindered} times")))
    }
}
