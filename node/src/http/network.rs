//! The network of brokers, as far as this one can see it.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use axum::Json;
use axum::extract::State;
use axum::response::{IntoResponse, Response};
use ferrymq_network::LinkReport;
use serde::Serialize;
use utoipa::ToSchema;
use utoipa_axum::routes;

use super::{Routes, View};

pub(super) fn routes(routes: Routes) -> Routes {
    routes.on_master(routes!(network))
}

#[derive(Serialize, ToSchema)]
struct Network {
    /// This one.
    broker: String,
    /// Nearest first. One beyond the neighbours is known only while consumers at or behind it reach this one.
    brokers: Vec<NetworkBroker>,
    links: Vec<NetworkLink>,
}

#[derive(Serialize, ToSchema)]
struct NetworkBroker {
    name: String,
    hops: usize,
}

/// The counts are this broker's, and zero for a link between two others.
#[derive(Default, Serialize, ToSchema)]
struct NetworkLink {
    /// The side that dials; between two other brokers, the one that forwards.
    from: String,
    /// Null if it has never been reached.
    to: Option<String>,
    /// Null between two other brokers.
    bridge: Option<String>,
    /// `up`, `connecting`, `down` or `paused`.
    state: &'static str,
    duplex: bool,
    forwarded: u64,
    received: u64,
    in_doubt: u64,
    error: Option<String>,
}

impl Network {
    fn new(broker: &str, reports: Vec<LinkReport>, paths: &[Vec<String>]) -> Self {
        let mut hops = BTreeMap::from([(broker.to_owned(), 0)]);
        let mut links = Vec::new();
        for LinkReport { state, error, stats, .. } in reports {
            let peer = Some(stats.peer).filter(|peer| !peer.is_empty());
            if let Some(peer) = &peer {
                hops.entry(peer.clone()).or_insert(1);
            }
            let (from, to) = match peer {
                Some(peer) if !stats.dialed => (peer, Some(broker.to_owned())),
                peer => (broker.to_owned(), peer),
            };
            links.push(NetworkLink {
                from,
                to,
                bridge: Some(stats.bridge),
                state: state.name(),
                duplex: stats.duplex,
                forwarded: stats.forwarded,
                received: stats.received,
                in_doubt: stats.in_doubt,
                error,
            });
        }
        for (name, distance) in paths.iter().flat_map(|path| path.iter().rev().zip(1..)) {
            hops.entry(name.clone()).and_modify(|least| *least = distance.min(*least)).or_insert(distance);
        }
        // Messages go against the way that an interest has come.
        let steps = BTreeSet::from_iter(paths.iter().flat_map(|path| path.iter().skip(1).zip(path)));
        for &(from, to) in &steps {
            let duplex = steps.contains(&(to, from));
            if !duplex || from < to {
                let (from, to) = (from.clone(), Some(to.clone()));
                links.push(NetworkLink { from, to, state: "up", duplex, ..NetworkLink::default() });
            }
        }
        let mut brokers = Vec::from_iter(hops.into_iter().map(|(name, hops)| NetworkBroker { name, hops }));
        brokers.sort_by_key(|broker| broker.hops);
        Self { broker: broker.to_owned(), brokers, links }
    }
}

/// The brokers and links around this broker, for a drawing.
#[utoipa::path(get, path = "/api/v1/network", tag = "bridges",
    responses((status = 200, description = "The network.", body = Network)))]
async fn network(State(view): State<Arc<View>>) -> Response {
    let paths = view.broker.survey(|survey| survey.distant_paths()).await;
    let Some((reports, paths)) = view.network.link_counts().await.zip(paths) else {
        return view.not_master();
    };
    Json(Network::new(&view.config.broker.broker_name, reports, &paths)).into_response()
}
