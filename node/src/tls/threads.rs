//! Threads for handshakes alone.
//!
//! After a failover every client shakes hands at once. On the node's own threads, Raft's heartbeats would wait behind
//! all those signatures, and the next election would follow.

use std::io;
use std::pin::pin;
use std::sync::{Arc, OnceLock};
use std::task::Poll;
use std::thread::available_parallelism;

use tokio::runtime::{Builder, Runtime};
use tokio::sync::Semaphore;
use tokio::task::yield_now;
use tokio_util::task::AbortOnDropHandle;

/// They start when they are first needed. The permits are turns to begin a handshake, one for each thread.
#[derive(Debug, Default)]
pub(super) struct Threads(OnceLock<(Runtime, Arc<Semaphore>)>);

impl Threads {
    /// The socket stays with the runtime that made it. Dropping the future ends the handshake.
    pub async fn run<T: Send + 'static>(
        &self,
        handshake: impl Future<Output = io::Result<T>> + Send + 'static,
    ) -> io::Result<T> {
        let (runtime, turns) = self.0.get_or_init(|| {
            let count = available_parallelism().map_or(1, |cores| cores.get().div_ceil(2));
            let built = Builder::new_multi_thread().worker_threads(count).thread_name("handshakes").build();
            (built.expect("a runtime without drivers needs only threads"), Semaphore::new(count).into())
        });
        AbortOnDropHandle::new(runtime.spawn(in_turn(turns.clone(), handshake))).await?
    }
}

/// Begins a handshake only when none that has begun is ready to go on. Otherwise a crowd advances in step, and runs
/// out of time together. A turn lasts for one step, so a slow caller holds up nobody.
async fn in_turn<T>(turns: Arc<Semaphore>, handshake: impl Future<Output = T>) -> T {
    let mut handshake = pin!(handshake);
    let turn = turns.acquire().await;
    yield_now().await;
    let first_step = futures_util::poll!(&mut handshake);
    drop(turn);
    match first_step {
        Poll::Ready(outcome) => outcome,
        Poll::Pending => handshake.await,
    }
}

impl Drop for Threads {
    fn drop(&mut self) {
        if let Some((runtime, _)) = self.0.take() {
            runtime.shutdown_background();
        }
    }
}
