//! Threads for handshakes alone.
//!
//! After a failover every client shakes hands at once. On the node's own threads, Raft's heartbeats would wait behind
//! all those signatures, and the next election would follow.

use std::io;
use std::sync::OnceLock;
use std::thread::available_parallelism;

use tokio::runtime::{Builder, Runtime};
use tokio_util::task::AbortOnDropHandle;

/// They start when they are first needed.
#[derive(Debug, Default)]
pub(super) struct Threads(OnceLock<Runtime>);

impl Threads {
    /// The socket stays with the runtime that made it. Dropping the future ends the handshake.
    pub async fn run<T: Send + 'static>(
        &self,
        handshake: impl Future<Output = io::Result<T>> + Send + 'static,
    ) -> io::Result<T> {
        let runtime = self.0.get_or_init(|| {
            let count = available_parallelism().map_or(1, |cores| cores.get().div_ceil(2));
            let built = Builder::new_multi_thread().worker_threads(count).thread_name("handshakes").build();
            built.expect("a runtime without drivers needs only threads")
        });
        AbortOnDropHandle::new(runtime.spawn(handshake)).await?
    }
}

impl Drop for Threads {
    fn drop(&mut self) {
        if let Some(runtime) = self.0.take() {
            runtime.shutdown_background();
        }
    }
}
