//! Byte streams between machines, as TCP gives them: in order and late, held up by a partition, or broken off.

use std::collections::BTreeMap;
use std::io;
use std::net::{Ipv4Addr, SocketAddr};
use std::sync::Arc;
use std::time::Duration;

use ferrymq_host::{Listener, Socket};
use parking_lot::Mutex;
use tokio::io::{AsyncReadExt, AsyncWriteExt, DuplexStream, ReadHalf, WriteHalf, duplex, split};
use tokio::sync::{mpsc, watch};
use tokio::task::AbortHandle;
use tokio::time::sleep;
use tokio_util::sync::CancellationToken;

use crate::pause;

const WINDOW_BYTES: usize = 64 << 10;

/// One direction between two machines, which are numbered from 0.
pub type Route = (usize, usize);

/// A process that has sockets.
#[derive(Clone)]
pub struct End {
    pub machine: usize,
    /// From then on, nothing that it writes leaves.
    pub ended: CancellationToken,
}

type Port = (End, mpsc::Sender<(Socket, SocketAddr)>);

#[derive(Default)]
pub struct Net {
    latency_ms_max: u64,
    ports: Mutex<BTreeMap<String, Port>>,
    /// A route is here once for each fault that blocks it.
    blocked: watch::Sender<Vec<Route>>,
    slowed: Mutex<Vec<(Route, Duration)>>,
    connections: Mutex<Vec<(Route, AbortHandle)>>,
}

/// The address of one of a machine's ports.
pub fn address(machine: usize, port: u16) -> SocketAddr {
    (Ipv4Addr::new(192, 0, 2, machine as u8), port).into()
}

impl Net {
    pub fn new(latency_ms_max: u64) -> Self {
        Self { latency_ms_max, ..Self::default() }
    }

    pub fn listen(&self, owner: &End, port: u16) -> Listener {
        let (callers, listener) = mpsc::channel(128);
        self.ports.lock().insert(address(owner.machine, port).to_string(), (owner.clone(), callers));
        Listener::Simulated(listener)
    }

    pub async fn dial(self: Arc<Self>, caller: End, to: String) -> io::Result<Socket> {
        let port = || self.ports.lock().get(&to).cloned().ok_or(io::ErrorKind::ConnectionRefused);
        let route = (caller.machine, port()?.0.machine);
        self.cross(route).await;
        self.cross((route.1, route.0)).await;
        let (callee, callers) = port()?;
        let ((near, near_wire), (far, far_wire)) = (duplex(WINDOW_BYTES), duplex(WINDOW_BYTES));
        if callee.ended.is_cancelled() || callers.try_send((Box::new(far), address(route.0, 0))).is_err() {
            return Err(io::ErrorKind::ConnectionRefused.into());
        }
        let ((from_caller, to_caller), (from_callee, to_callee)) = (split(near_wire), split(far_wire));
        let net = self.clone();
        let connection = tokio::spawn(async move {
            tokio::join!(
                net.carry(&caller, from_caller, callee.machine, to_callee),
                net.carry(&callee, from_callee, caller.machine, to_caller),
            )
        });
        self.connections.lock().push((route, connection.abort_handle()));
        Ok(Box::new(near))
    }

    async fn carry(
        &self,
        sender: &End,
        mut from: ReadHalf<DuplexStream>,
        receiver: usize,
        mut to: WriteHalf<DuplexStream>,
    ) {
        let mut bytes = Vec::with_capacity(WINDOW_BYTES);
        let mut ended = std::pin::pin!(sender.ended.cancelled());
        loop {
            bytes.clear();
            tokio::select! {
                biased;
                () = &mut ended => {}
                _ = from.read_buf(&mut bytes) => {}
            }
            self.cross((sender.machine, receiver)).await;
            if bytes.is_empty() || to.write_all(&bytes).await.is_err() {
                to.shutdown().await.ok();
                return;
            }
        }
    }

    async fn cross(&self, route: Route) {
        pause(1..=self.latency_ms_max).await;
        let extra = self.slowed.lock().iter().find(|(slow, _)| *slow == route).map(|&(_, extra)| extra);
        if let Some(extra) = extra {
            sleep(extra.mul_f64(fastrand::f64())).await;
        }
        if self.blocked.borrow().contains(&route) {
            self.blocked.subscribe().wait_for(|blocked| !blocked.contains(&route)).await.ok();
        }
    }

    pub async fn block(&self, routes: &[Route], time: Duration) {
        self.blocked.send_modify(|blocked| blocked.extend(routes));
        sleep(time).await;
        self.blocked.send_modify(|blocked| {
            for route in routes {
                blocked.remove(blocked.iter().position(|other| other == route).expect("it was added above"));
            }
        });
    }

    pub async fn slow_down(&self, routes: &[Route], by_up_to: Duration, time: Duration) {
        self.slowed.lock().extend(routes.iter().map(|&route| (route, by_up_to)));
        sleep(time).await;
        self.slowed.lock().retain(|(route, _)| !routes.contains(route));
    }

    /// Breaks about half of the machine's connections, with whatever is on its way.
    pub fn reset(&self, machine: usize) {
        let is_hit = |((from, to), _): &mut (Route, _)| [*from, *to].contains(&machine) && fastrand::bool();
        self.connections.lock().extract_if(.., is_hit).for_each(|(_, connection)| connection.abort());
    }
}
