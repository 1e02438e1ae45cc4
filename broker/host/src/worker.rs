//! Background work that blocks on a disk, cut into steps so that a simulator can take them in an order of its own.

use std::sync::Arc;
use std::time::Duration;
use std::{io, thread};

use parking_lot::{Condvar, Mutex};
use tokio::sync::Notify;

use crate::Host;

/// When a worker takes its next step.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Next {
    Now,
    OnBell,
    /// Or on the bell, if that comes first.
    After(Duration),
    Never,
}

/// Wakes one worker. A ring during a step is not lost.
#[derive(Default)]
pub struct Bell {
    rung: Mutex<bool>,
    thread: Condvar,
    task: Notify,
}

impl Bell {
    pub fn ring(&self) {
        *self.rung.lock() = true;
        if !self.thread.notify_one() {
            self.task.notify_one();
        }
    }

    /// False if there is no next step.
    fn block_until(&self, next: Next) -> bool {
        let mut rung = self.rung.lock();
        match next {
            Next::Now => {}
            Next::OnBell => self.thread.wait_while(&mut rung, |rung| !*rung),
            Next::After(time) => _ = self.thread.wait_while_for(&mut rung, |rung| !*rung, time),
            Next::Never => return false,
        }
        *rung = false;
        true
    }

    async fn wait_until(&self, next: Next) -> bool {
        match next {
            Next::Now => {}
            Next::OnBell => self.task.notified().await,
            Next::After(time) => _ = tokio::time::timeout(time, self.task.notified()).await,
            Next::Never => return false,
        }
        true
    }
}

/// Dropping it leaves the work running.
pub struct Worker(Box<dyn FnOnce() + Send>);

impl Worker {
    /// Blocks until the last step. The work must have been told to end.
    pub fn join(self) {
        self.0();
    }
}

impl Host {
    /// Takes steps on a thread of this name. A step must not wait for another worker, unless that is in a step.
    pub fn spawn_worker(
        &self,
        name: &str,
        bell: Arc<Bell>,
        mut step: impl FnMut() -> Next + Send + 'static,
    ) -> io::Result<Worker> {
        let Some(simulator) = self.0.clone() else {
            let thread =
                thread::Builder::new().name(name.into()).spawn(move || while bell.block_until(step()) {})?;
            let join = || thread.join().unwrap_or_else(|panic| std::panic::resume_unwind(panic));
            return Ok(Worker(Box::new(join)));
        };
        let work = Arc::new(Mutex::new(Some(step)));
        let step = move || {
            let mut work = work.lock();
            let next = work.as_mut().map_or(Next::Never, |step| step());
            work.take_if(|_| next == Next::Never);
            next
        };
        let finish = step.clone();
        tokio::spawn(async move {
            simulator.pause().await;
            while bell.wait_until(step()).await {
                simulator.pause().await;
            }
        });
        Ok(Worker(Box::new(move || while finish() != Next::Never {})))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_ring_during_a_step_brings_another() {
        let bell = Arc::new(Bell::default());
        let (own, (taken, steps)) = (bell.clone(), std::sync::mpsc::channel());
        let mut plan = [Next::OnBell, Next::After(Duration::from_secs(3600)), Next::Never].into_iter();
        let step = move || {
            own.ring();
            taken.send(()).unwrap();
            plan.next().unwrap()
        };
        Host::default().spawn_worker("test", bell, step).unwrap().join();
        assert_eq!(steps.iter().count(), 3);
    }
}
