//! A network of real packets: a namespace for each node, joined by a bridge, with nftables to drop them.
//!
//! The tool first moves into a namespace of its own, so the machine's network is never touched. No namespace has a
//! name: each lasts as long as its processes, which end with the tool.

use std::net::{IpAddr, Ipv4Addr, SocketAddr};
use std::os::unix::process::CommandExt;
use std::path::{Path, PathBuf};
use std::process::Command;
use std::{env, fs};

use ferrymq_tests::Process;
use rustix::process::geteuid;

use super::{Link, Network, Trouble};
use crate::error::{Doing, Error, Result};
use crate::wait::wait_until;

/// Holds the namespace that the tool was started in.
const OUTER: &str = "FERRYMQ_CHAOS_OUTER_NETWORK";
const BRIDGE: &str = "drill";
/// In a range that is set aside for examples.
const HUB: Ipv4Addr = Ipv4Addr::new(192, 0, 2, 254);

/// Runs this program again in an empty network namespace, and returns only there.
pub fn enter_own_namespace() -> Result<()> {
    let current = namespace("self")?;
    if env::var_os(OUTER).is_some_and(|outer| outer != current) {
        ip(None, "link set lo up")?;
        ip(None, &format!("link add {BRIDGE} up type bridge"))?;
        return ip(None, &format!("address add {HUB}/24 dev {BRIDGE}"));
    }
    if !geteuid().is_root() {
        return Err(Error::Unfit("--netns needs root; without it, links are broken by proxies".to_owned()));
    }
    for tool in ["unshare", "nsenter", "ip", "nft"] {
        let remedy = format!("run {tool}; --netns needs util-linux, iproute2 and nftables");
        Command::new(tool).arg("-V").output().doing(remedy)?;
    }
    run(Command::new("unshare").args(["--net", "true"]))?;
    let (program, mut unshare) = (env::current_exe().doing("find this program")?, Command::new("unshare"));
    Err(unshare.arg("--net").arg(program).args(env::args_os().skip(1)).env(OUTER, current).exec())
        .doing("run unshare")
}

fn namespace(process: &str) -> Result<PathBuf> {
    fs::read_link(format!("/proc/{process}/ns/net")).doing("find a network namespace")
}

fn run(command: &mut Command) -> Result<String> {
    let output = command.process_group(0).output().doing(format!("run {command:?}"))?;
    if !output.status.success() {
        let complaint = String::from_utf8_lossy(&output.stderr);
        return Err(Error::Unfit(format!("{command:?} failed: {}", complaint.trim())));
    }
    Ok(String::from_utf8_lossy(&output.stdout).into_owned())
}

fn within(holder: &Process, program: impl AsRef<Path>) -> Command {
    let mut command = Command::new("nsenter");
    command.arg(format!("--net=/proc/{}/ns/net", holder.pid())).arg(program.as_ref());
    command
}

fn ip(holder: Option<&Process>, words: &str) -> Result<()> {
    run(holder.map_or_else(|| Command::new("ip"), |holder| within(holder, "ip")).args(words.split(' ')))
        .map(drop)
}

pub struct Namespaces {
    /// By node, an idle process that keeps its namespace through restarts.
    holders: Vec<Process>,
    /// The nodes that have rules.
    impaired: Vec<usize>,
}

impl Namespaces {
    pub fn make(nodes: usize) -> Result<Self> {
        let mut network = Self { holders: Vec::new(), impaired: Vec::new() };
        for node in 0..nodes {
            let holder = Process::spawn(Command::new("unshare").args(["--net", "cat"]).process_group(0));
            let pid = holder.pid();
            wait_until("a new namespace", || Ok(namespace(&pid.to_string())? != namespace("self")?))?;
            // The hardware address stays with the host, so that what an earlier run learned of it is still true.
            let peer = format!("peer name eth0 address 02:00:00:00:00:{:02x} netns {pid}", node + 1);
            ip(None, &format!("link add veth{pid} up master {BRIDGE} type veth {peer}"))?;
            ip(Some(&holder), &format!("address add {}/24 dev eth0", network.host(node)))?;
            ip(Some(&holder), "link set eth0 up")?;
            ip(Some(&holder), "link set lo up")?;
            network.holders.push(holder);
        }
        Ok(network)
    }

    fn nft(&self, node: usize, script: &str) -> Result<String> {
        run(within(&self.holders[node], "nft").arg(script))
    }
}

impl Network for Namespaces {
    fn host(&self, node: usize) -> IpAddr {
        let [a, b, c, _] = HUB.octets();
        Ipv4Addr::new(a, b, c, node as u8 + 1).into()
    }

    fn route(&mut self, _: usize, address: SocketAddr) -> SocketAddr {
        address
    }

    fn command(&self, node: usize, program: &Path) -> Command {
        within(&self.holders[node], program)
    }

    fn set_process(&mut self, _: usize, _: Option<u32>) {}

    /// Packets are dropped where they arrive, since a sender would be told.
    fn impair(&mut self, links: &[Link], trouble: Trouble) -> Result<()> {
        let share = match trouble {
            Trouble::Cut => String::new(),
            Trouble::Slow(delay) => format!("numgen random mod 1000 < {}", delay.as_millis()),
        };
        for node in 0..self.holders.len() {
            let senders = links.iter().filter(|(_, to)| *to == node).map(|(from, _)| self.host(*from));
            let rules: String =
                senders.map(|host| format!("ip saddr {host} {share} counter drop; ")).collect();
            if !rules.is_empty() {
                let chain = format!("chain input {{ type filter hook input priority 0; {rules} }}");
                self.nft(node, &format!("table ip drill {{ {chain}; }}"))?;
                self.impaired.push(node);
            }
        }
        Ok(())
    }

    fn heal(&mut self, _: bool) -> Result<Option<String>> {
        let mut dropped = 0;
        while let Some(node) = self.impaired.pop() {
            let rules = self.nft(node, "list table ip drill")?;
            let counts =
                rules.split("packets ").filter_map(|rest| rest.split(' ').next()?.parse::<u64>().ok());
            dropped += counts.sum::<u64>();
            self.nft(node, "delete table ip drill")?;
        }
        Ok((dropped > 0).then(|| format!("nftables dropped {dropped} packets")))
    }
}

impl Drop for Namespaces {
    /// The kernel takes its time over a namespace that has ended, and the next run uses the same addresses.
    fn drop(&mut self) {
        for holder in &self.holders {
            ip(None, &format!("link delete veth{}", holder.pid())).ok();
        }
    }
}
