//! The HTTP port: health for probes, and the API that the command line uses.
//!
//! Each module adds its routes to [`Routes`]. `server` takes the connections, `guard` keeps web pages out,
//! `caller` asks for a login, and `forward` gets a request to the master.

mod bridges;
mod caller;
mod cluster;
mod forward;
mod guard;
mod queues;
mod server;
mod session;
mod status;
mod storage;
mod tokens;

use std::fmt::Display;
use std::sync::{Arc, OnceLock};
use std::time::Instant;

use axum::http::StatusCode;
use axum::response::{IntoResponse, Response};
use axum::routing::MethodRouter;
use axum::{Json, Router, middleware};
use ferrymq_broker::Broker;
use serde_json::json;

pub use self::caller::Caller;
pub use self::server::Server;
use crate::clients::Clients;
use crate::config::Config;
use crate::mastership::Standing;

/// What the routes can see.
pub struct View {
    pub config: Config,
    pub started: Instant,
    pub broker: Broker,
    pub clients: Arc<Clients>,
    pub network: ferrymq_network::Network,
    /// Empty until recovery is over.
    pub standing: OnceLock<Standing>,
    pub sessions: session::Sessions,
    pub reloads: Arc<crate::reload::Outcome>,
}

impl View {
    fn is_master(&self) -> bool {
        self.broker.serving().borrow().is_some()
    }

    /// The node that serves clients. This one counts only once its broker does.
    fn master(&self) -> Option<String> {
        if self.is_master() {
            return Some(self.config.node.clone());
        }
        self.standing.get()?.master().filter(|master| *master != self.config.node)
    }

    /// The answer of a route that needs the master, and finds that this node is not, or no longer.
    fn not_master(&self) -> Response {
        let master = self.master();
        let error = match &master {
            Some(master) if *master != self.config.node => {
                format!("node {:?} is a standby; ask the master, node {master:?}", self.config.node)
            }
            _ => "there is no master; try again shortly".to_owned(),
        };
        (StatusCode::SERVICE_UNAVAILABLE, Json(json!({ "error": error, "master": master }))).into_response()
    }
}

/// The body of every refusal is `{"error": "..."}`.
fn refusal(status: StatusCode, error: impl Display) -> Response {
    (status, Json(json!({ "error": error.to_string() }))).into_response()
}

struct Routes {
    router: Router<Arc<View>>,
    view: Arc<View>,
}

impl Routes {
    fn all(view: Arc<View>) -> Router {
        let modules = [
            status::routes,
            queues::routes,
            cluster::routes,
            bridges::routes,
            storage::routes,
            session::routes,
        ];
        let empty = Routes { router: Router::new(), view };
        let Routes { router, view } = modules.into_iter().fold(empty, |routes, add| add(routes));
        router
            .fallback(async || refusal(StatusCode::NOT_FOUND, "no such route; try /api/v1/status"))
            .layer(middleware::from_fn_with_state(view.clone(), caller::admit))
            .layer(middleware::from_fn_with_state(view.clone(), guard::admit))
            .with_state(view)
    }

    /// A route that each node answers for itself.
    fn here(self, path: &str, handler: MethodRouter<Arc<View>>) -> Self {
        Self { router: self.router.route(path, handler), ..self }
    }

    /// A route whose handler runs on the master, whichever node is asked. A PUT or DELETE must be safe to repeat.
    fn on_master(self, path: &str, handler: MethodRouter<Arc<View>>) -> Self {
        let forward = middleware::from_fn_with_state(self.view.clone(), forward::to_master);
        self.here(path, handler.route_layer(forward))
    }
}
