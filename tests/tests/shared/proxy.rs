//! A TCP proxy in front of the test's own database, which can be made to fall silent.

use std::io::{Read, Write};
use std::net::{Shutdown, SocketAddr, TcpListener, TcpStream};
use std::sync::{Arc, Condvar, Mutex};
use std::thread;

/// The message that ends a statement in PostgreSQL's extended protocol, and commits it.
const SYNC: &[u8] = b"S\0\0\0\x04";

#[derive(Clone, Copy, PartialEq)]
pub enum Flow {
    Open,
    /// Nothing passes, not even the end of a connection.
    Cut,
    /// Cuts off just before the commit of the next statement that holds these bytes.
    CutBeforeCommitOf(&'static [u8]),
    Ended,
}

pub struct Proxy {
    pub address: SocketAddr,
    flow: Arc<(Mutex<Flow>, Condvar)>,
}

impl Proxy {
    pub fn to(server: SocketAddr) -> Self {
        let listener = TcpListener::bind("127.0.0.1:0").unwrap();
        let flow = Arc::new((Mutex::new(Flow::Open), Condvar::new()));
        let proxy = Self { address: listener.local_addr().unwrap(), flow: flow.clone() };
        thread::spawn(move || {
            for near in listener.incoming().flatten().take_while(|_| *flow.0.lock().unwrap() != Flow::Ended) {
                let Ok(far) = TcpStream::connect(server) else { continue };
                for (from, to) in [(near.try_clone().unwrap(), far.try_clone().unwrap()), (far, near)] {
                    let flow = flow.clone();
                    thread::spawn(move || carry(from, to, &flow));
                }
            }
        });
        proxy
    }

    pub fn set(&self, flow: Flow) {
        *self.flow.0.lock().unwrap() = flow;
        self.flow.1.notify_all();
    }
}

impl Drop for Proxy {
    fn drop(&mut self) {
        self.set(Flow::Ended);
        // Wakes the listener.
        let _ = TcpStream::connect(self.address);
    }
}

fn carry(mut from: TcpStream, mut to: TcpStream, (flow, changed): &(Mutex<Flow>, Condvar)) {
    let mut buffer = vec![0; 64 << 10];
    let _ = to.set_nodelay(true);
    loop {
        let count = from.read(&mut buffer).unwrap_or(0);
        let (mut bytes, mut now) = (&buffer[..count], flow.lock().unwrap());
        if let (Flow::CutBeforeCommitOf(mark), Some(statement)) = (*now, bytes.strip_suffix(SYNC))
            && statement.windows(mark.len()).any(|window| window == mark)
        {
            to.write_all(statement).unwrap();
            (bytes, *now) = (SYNC, Flow::Cut);
        }
        drop(changed.wait_while(now, |now| *now == Flow::Cut).unwrap());
        if count == 0 || to.write_all(bytes).is_err() {
            let _ = to.shutdown(Shutdown::Both);
            return;
        }
    }
}
