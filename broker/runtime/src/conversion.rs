//! Keeps the conversion of a large or compressed body from holding up other connections.

use ferrymq_core::message::Message;
use tokio::runtime::{Handle, RuntimeFlavor};

/// Runs `convert`, for a caller that cannot await. If that may be slow, the other tasks of this thread move to another
/// first. A runtime of one thread, as in a simulation, has no other.
pub fn converting<T>(message: &Message, convert: impl FnOnce() -> T) -> T {
    let has_threads =
        || Handle::try_current().is_ok_and(|it| it.runtime_flavor() == RuntimeFlavor::MultiThread);
    if message.is_slow_to_convert() && has_threads() {
        tokio::task::block_in_place(convert)
    } else {
        convert()
    }
}

#[cfg(test)]
mod tests {
    use std::time::Duration;

    use ferrymq_core::message::{BodyEncoding, Head};

    use super::*;

    #[tokio::test(flavor = "multi_thread", worker_threads = 1)]
    async fn other_tasks_run_while_a_compressed_body_is_converted() {
        let head = Head { body_encoding: BodyEncoding::JavaDeflated, ..Head::default() };
        let message = Message { head, body: vec![0; 1000].into() };
        let connection = tokio::spawn(async move {
            let (ran, has_run) = std::sync::mpsc::channel();
            tokio::spawn(async move { ran.send(()) });
            converting(&message, || has_run.recv_timeout(Duration::from_secs(30)))
        });
        assert_eq!(connection.await.unwrap(), Ok(()));
    }
}
