//! The machines of a run, each of which starts its node again whenever that has ended.

use std::sync::Arc;

use parking_lot::Mutex;
use tokio::sync::watch;
use tokio::time::{Instant, sleep};
use tokio_util::sync::CancellationToken;
use tracing::{Instrument, info, info_span};

use crate::disk::Disk;
use crate::history::History;
use crate::life::{Ending, Life};
use crate::net::{Net, Route};
use crate::plan::Plan;
use crate::{millis, node, one_of};

pub const BROKER_NAMES: [&str; 2] = ["a", "b"];

pub struct World {
    pub plan: Plan,
    pub began: Instant,
    pub net: Arc<Net>,
    pub machines: Vec<Machine>,
    pub history: History,
    /// Makes the producers send. They do so around each fault, where it matters.
    pub rushes: watch::Sender<()>,
    /// No more faults come.
    pub healed: CancellationToken,
    failure: watch::Sender<Option<String>>,
}

pub struct Machine {
    pub name: String,
    pub broker: usize,
    life: Mutex<Option<Arc<Life>>>,
}

impl World {
    pub fn start(plan: Plan) -> Arc<Self> {
        let machines = plan.brokers.iter().enumerate().flat_map(|(broker, &nodes)| {
            let name = move |nth| format!("{}{nth}", BROKER_NAMES[broker]);
            (1..=nodes).map(move |nth| Machine { name: name(nth), broker, life: None.into() })
        });
        let world = Arc::new(Self {
            machines: machines.collect(),
            net: Net::new(plan.network_ms_max).into(),
            plan,
            began: Instant::now(),
            history: History::default(),
            rushes: watch::Sender::new(()),
            healed: CancellationToken::new(),
            failure: watch::Sender::new(None),
        });
        for machine in 0..world.machines.len() {
            tokio::spawn(world.clone().keep_running(machine));
        }
        world
    }

    async fn keep_running(self: Arc<Self>, machine: usize) {
        let (Machine { name, life: current, .. }, mut disk) = (&self.machines[machine], Disk::default());
        for count in 1.. {
            // A new directory each time, which the last process has no hold on.
            let process = format!("{name}.{count}");
            disk.mount(process.as_ref()).expect("the current directory is writable");
            let life = Arc::new(Life::new(self.clone(), machine, process.clone().into(), disk));
            *current.lock() = Some(life.clone());
            let serving = node::run(&life).instrument(info_span!("node", process = %process));
            match life.end.ended.run_until_cancelled(serving).await {
                Some(Err(error)) if !life.is_over() => {
                    self.failure.send_replace(Some(format!("{process}: {error}")));
                    return;
                }
                _ => life.finish(Ending::Exit),
            }
            let (ending, downtime) = (life.ending.wait(), millis(one_of(&[0..=10, 0..=300, 0..=1000])));
            info!("{process} has ended by {ending:?}, for {downtime:?}");
            disk = std::mem::take(&mut *life.disk.lock());
            disk.unmount(&life.dir).expect("the files are as the disk was told");
            match ending {
                Ending::Exit => sleep(downtime).await,
                Ending::PowerLoss => {
                    if disk.lose_power() {
                        info!("{process} has lost unsynced writes");
                    }
                    self.net.block(&self.routes_across(&[machine]), downtime).await;
                }
                Ending::Wipe => {
                    disk = Disk::default();
                    sleep(downtime).await;
                }
            }
        }
    }

    /// Resolves if a node stops of its own accord, which none of the faults gives it reason to.
    pub async fn failure(&self) -> String {
        let failure =
            self.failure.subscribe().wait_for(Option::is_some).await.ok().and_then(|text| text.clone());
        failure.expect("the world holds the sender")
    }

    pub fn machines_of(&self, broker: usize) -> Vec<usize> {
        (0..self.machines.len()).filter(|&machine| self.machines[machine].broker == broker).collect()
    }

    /// The latest process on each of the broker's machines.
    pub fn lives_of(&self, broker: usize) -> Vec<Arc<Life>> {
        let machines = self.machines.iter().filter(|machine| machine.broker == broker);
        machines.filter_map(|machine| machine.life.lock().clone()).collect()
    }

    /// Both ways between these machines and all others.
    pub fn routes_across(&self, side: &[usize]) -> Vec<Route> {
        let others = (0..self.machines.len()).filter(|machine| !side.contains(machine));
        others.flat_map(|other| side.iter().flat_map(move |&one| [(one, other), (other, one)])).collect()
    }

    /// What keeps the world from being at rest, with every node a voter and every message consumed.
    pub async fn unfinished(&self) -> Option<String> {
        let before = self.history.len();
        for life in (0..self.plan.brokers.len()).flat_map(|broker| self.lives_of(broker)) {
            let name = &self.machines[life.end.machine].name;
            let Some(broker) = life.broker.get().filter(|_| life.is_caught_up_voter()) else {
                return Some(format!("{name} is no caught-up voter"));
            };
            let queues = broker.inventory().await.unwrap_or_default().queues;
            if let Some(queue) = queues.iter().find(|queue| queue.messages > 0) {
                return Some(format!("{name} still holds {queue:?}"));
            }
        }
        (self.history.len() > before).then(|| "clients are still at work".to_owned())
    }
}
