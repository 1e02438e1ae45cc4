//! Which process has opened a connection on loopback.

use std::fs;
use std::io::{self, Read, Write};
use std::net::{Ipv4Addr, SocketAddr, TcpListener};
use std::sync::OnceLock;

use socket2::{Domain, Socket, Type};

const AF_NETLINK: i32 = 16;
const NETLINK_SOCK_DIAG: i32 = 4;
const SOCK_DIAG_BY_FAMILY: u16 = 20;
const REQUEST_BYTES: u32 = 72;
/// In the answer.
const INODE_OFFSET: usize = 84;

pub struct Caller {
    from: SocketAddr,
    to: SocketAddr,
    pid: OnceLock<u32>,
}

impl Caller {
    pub(super) fn new(from: SocketAddr, to: SocketAddr) -> Self {
        Self { from, to, pid: OnceLock::new() }
    }

    /// Fails if this kernel cannot tell.
    pub fn check() -> io::Result<()> {
        let listener = TcpListener::bind((Ipv4Addr::LOCALHOST, 0))?;
        inode(listener.local_addr()?.port(), 0).map(drop)
    }

    /// Which of these processes it is.
    pub fn among(&self, pids: &[u32]) -> Option<u32> {
        self.pid.get().copied().or_else(|| {
            let socket = format!("socket:[{}]", inode(self.from.port(), self.to.port()).ok()?);
            let owner = pids.iter().find(|pid| {
                let mut files = fs::read_dir(format!("/proc/{pid}/fd")).into_iter().flatten().flatten();
                files
                    .any(|file| fs::read_link(file.path()).is_ok_and(|target| target.as_os_str() == &*socket))
            })?;
            Some(*self.pid.get_or_init(|| *owner))
        })
    }
}

/// Asks about one socket, as sock_diag(7) describes. Reading all of `/proc/net/tcp` would stall the proxy.
fn inode(local_port: u16, remote_port: u16) -> io::Result<u32> {
    let host = [Ipv4Addr::LOCALHOST.octets(), [0; 4], [0; 4], [0; 4]].concat();
    let request: [&[u8]; 11] = [
        // The header: length, kind, "request", and no sequence number or port.
        &REQUEST_BYTES.to_ne_bytes(),
        &SOCK_DIAG_BY_FAMILY.to_ne_bytes(),
        &1_u16.to_ne_bytes(),
        &[0; 8],
        // IPv4 and TCP, in any state.
        &[2, 6, 0, 0, 0xff, 0xff, 0xff, 0xff],
        &local_port.to_be_bytes(),
        &remote_port.to_be_bytes(),
        &host,
        &host,
        // Any interface, and no cookie.
        &[0; 4],
        &[0xff; 8],
    ];
    let mut kernel = Socket::new(Domain::from(AF_NETLINK), Type::DGRAM, Some(NETLINK_SOCK_DIAG.into()))?;
    kernel.write_all(&request.concat())?;
    let mut answer = [0; 1024];
    let count = kernel.read(&mut answer)?;
    match answer[..count].get(INODE_OFFSET..).and_then(<[u8]>::first_chunk) {
        Some(inode) if answer[4..6] == SOCK_DIAG_BY_FAMILY.to_ne_bytes() => Ok(u32::from_ne_bytes(*inode)),
        _ => Err(io::Error::other("sock_diag does not know the socket")),
    }
}
