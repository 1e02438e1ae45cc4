//! The links between the nodes of a local site. Clients do not use them.

mod namespaces;
mod proxies;

use std::net::{IpAddr, SocketAddr};
use std::path::Path;
use std::process::Command;
use std::time::Duration;

pub use self::namespaces::{Namespaces, enter_own_namespace};
pub use self::proxies::Proxies;
use crate::error::Result;

/// From one node to another. The way back is a link of its own.
pub type Link = (usize, usize);

#[derive(Clone, Copy)]
pub enum Trouble {
    Cut,
    /// Proxies delay every byte by this. Namespaces lose one packet in a hundred for each 10 ms of it.
    Slow(Duration),
}

pub trait Network {
    /// Where the node listens.
    fn host(&self, node: usize) -> IpAddr;
    /// The address for other nodes to dial, in place of one that this node listens on.
    fn route(&mut self, node: usize, address: SocketAddr) -> SocketAddr;
    /// Runs a program as this node.
    fn command(&self, node: usize, program: &Path) -> Command;
    fn set_process(&mut self, node: usize, pid: Option<u32>);
    /// Until [`Self::heal`].
    fn impair(&mut self, links: &[Link], trouble: Trouble) -> Result<()>;
    /// Says what the trouble did, if anything. With `reset`, proxies first drop their connections.
    fn heal(&mut self, reset: bool) -> Result<Option<String>>;
}
