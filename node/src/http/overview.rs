//! The whole broker in a few numbers: now, and over the last minutes.

use std::collections::VecDeque;
use std::sync::Arc;
use std::time::{Duration, SystemTime};

use axum::Json;
use axum::extract::State;
use axum::response::{IntoResponse, Response};
use ferrymq_broker::Broker;
use ferrymq_core::stats::{BrokerStats, ConnectionStats, QueueStats};
use ferrymq_log::Epoch;
use parking_lot::Mutex;
use serde::Serialize;
use tokio::time::sleep;
use utoipa::ToSchema;
use utoipa_axum::routes;

use super::backlog::rounded;
use super::{Routes, View};

const SAMPLE_INTERVAL: Duration = Duration::from_secs(2);
const SAMPLES: usize = 300;

pub(super) fn routes(routes: Routes) -> Routes {
    routes.on_master(routes!(overview)).on_master(routes!(history))
}

/// What the master knows, for everything that adds it up.
pub(super) struct Census {
    pub epoch: Epoch,
    pub broker: BrokerStats,
    /// Durable subscriptions too.
    pub queues: Vec<QueueStats>,
    pub connections: Vec<ConnectionStats>,
}

impl Census {
    pub async fn take(view: &View) -> Option<Self> {
        let look = async {
            let (queues, connections) = (view.broker.queues().await?, view.broker.connections().await?);
            Some((view.broker.survey(|survey| survey.broker()).await?, queues, connections))
        };
        let (epoch, (broker, queues, connections)) = view.in_epoch(look).await?;
        Some(Self { epoch, broker, queues, connections })
    }

    pub fn over_queues(&self, count: impl Fn(&QueueStats) -> u64) -> u64 {
        self.queues.iter().map(count).sum()
    }

    pub fn over_connections(&self, count: impl Fn(&ConnectionStats) -> u64) -> u64 {
        self.connections.iter().map(count).sum()
    }
}

/// Counters start at zero when a master takes over. Each subscription's copy of a message counts.
#[derive(Serialize, ToSchema)]
struct Overview {
    broker: String,
    master: String,
    epoch: u64,
    master_for_ms: u64,
    queues: u64,
    /// The durable ones.
    subscriptions: u64,
    topics: u64,
    /// Topics that keep a message for new MQTT subscribers.
    retained_messages: u64,
    exchanges: u64,
    connections: u64,
    consumers: u64,
    producers: u64,
    /// This and the next three add up the queues and the durable subscriptions.
    ready: u64,
    in_flight: u64,
    bytes: u64,
    dead_letters: u64,
    /// Queues and durable subscriptions that are not moving, or hold producers.
    stuck: u64,
    enqueued: u64,
    dequeued: u64,
    expired: u64,
    dead_lettered: u64,
    dropped: u64,
    /// Resends by clients and bridges that were stored already.
    duplicates_dropped: u64,
    /// Messages a second, over the last 5 to 10 seconds.
    enqueue_rate: f64,
    dequeue_rate: f64,
    schedules: u64,
    prepared_transactions: u64,
    open_transactions: u64,
    /// Sends that wait for room.
    held_sends: u64,
    /// The master's.
    disk_bytes: Option<u64>,
    /// Producers wait.
    disk_full: bool,
    /// What the index of waiting messages takes. Producers wait at the limit.
    memory_bytes: u64,
    memory_limit_bytes: u64,
}

/// The broker's totals.
#[utoipa::path(get, path = "/api/v1/overview", tag = "broker",
    responses((status = 200, description = "The totals.", body = Overview)))]
async fn overview(State(view): State<Arc<View>>) -> Response {
    let Some(census) = Census::take(&view).await else { return view.not_master() };
    let broker = &census.broker;
    let overview = Overview {
        broker: view.config.broker.broker_name.clone(),
        master: view.config.node.clone(),
        epoch: census.epoch.0,
        master_for_ms: broker.master_for.as_millis() as u64,
        queues: census.over_queues(|queue| queue.subscription.is_none().into()),
        subscriptions: census.over_queues(|queue| queue.subscription.is_some().into()),
        topics: broker.topics,
        retained_messages: broker.retained,
        exchanges: broker.exchanges,
        connections: census.connections.len() as u64,
        consumers: census.over_connections(|connection| connection.consumers),
        producers: census.over_connections(|connection| connection.producers),
        ready: census.over_queues(|queue| queue.ready),
        in_flight: census.over_queues(|queue| queue.in_flight),
        bytes: census.over_queues(|queue| queue.bytes),
        dead_letters: census.over_queues(|queue| queue.dead_letters),
        stuck: census.over_queues(|queue| queue.is_stuck().into()),
        enqueued: broker.counters.enqueued,
        dequeued: broker.counters.dequeued,
        expired: broker.counters.expired,
        dead_lettered: broker.counters.dead_lettered,
        dropped: broker.counters.dropped,
        duplicates_dropped: broker.duplicates_dropped,
        enqueue_rate: rounded(broker.rates.enqueue),
        dequeue_rate: rounded(broker.rates.dequeue),
        schedules: broker.schedules,
        prepared_transactions: broker.prepared_transactions,
        open_transactions: broker.open_transactions,
        held_sends: broker.held_sends,
        disk_bytes: view.disk_bytes(),
        disk_full: broker.disk_full,
        memory_bytes: broker.index_bytes,
        memory_limit_bytes: broker.index_limit_bytes,
    };
    Json(overview).into_response()
}

#[derive(Clone, Serialize, ToSchema)]
struct Sample {
    /// Since 1970.
    time_ms: u64,
    /// Messages a second since the sample before.
    enqueue_rate: f64,
    dequeue_rate: f64,
    /// In all queues and subscriptions.
    messages: u64,
}

/// The broker's recent traffic, kept while this node is master.
#[derive(Clone, Default)]
pub struct History(Arc<Mutex<VecDeque<Sample>>>);

impl History {
    /// It is kept up until the broker ends.
    pub fn start(broker: Broker) -> Self {
        let history = Self::default();
        tokio::spawn(history.clone().keep(broker));
        history
    }

    async fn keep(self, broker: Broker) {
        let mut serving = broker.serving();
        while serving.wait_for(Option::is_some).await.is_ok() {
            tokio::select! {
                _ = self.record(&broker) => {}
                _ = serving.changed() => {}
            }
            self.0.lock().clear();
        }
    }

    /// Ends when this node is master no longer.
    async fn record(&self, broker: &Broker) -> Option<()> {
        let mut before = broker.survey(|survey| survey.broker()).await?;
        loop {
            sleep(SAMPLE_INTERVAL).await;
            let now = broker.survey(|survey| survey.broker()).await?;
            let seconds = now.master_for.saturating_sub(before.master_for).max(SAMPLE_INTERVAL).as_secs_f64();
            let rate = |now: u64, before: u64| rounded(now.saturating_sub(before) as f64 / seconds);
            let mut samples = self.0.lock();
            if samples.len() == SAMPLES {
                samples.pop_front();
            }
            samples.push_back(Sample {
                time_ms: SystemTime::UNIX_EPOCH.elapsed().unwrap_or_default().as_millis() as u64,
                enqueue_rate: rate(now.counters.enqueued, before.counters.enqueued),
                dequeue_rate: rate(now.counters.dequeued, before.counters.dequeued),
                messages: now.messages,
            });
            before = now;
        }
    }
}

/// The broker's traffic over the last 10 minutes, or since the master took over.
#[utoipa::path(get, path = "/api/v1/history", tag = "broker",
    responses((status = 200, description = "One sample every 2 seconds, oldest first.", body = [Sample])))]
async fn history(State(view): State<Arc<View>>) -> Json<VecDeque<Sample>> {
    Json(view.history.0.lock().clone())
}
