//! The HTTP port: health for probes, and the API that the command line uses.
//!
//! Each module adds its routes to [`Routes`]. `server` takes the connections, `guard` keeps web pages out,
//! `caller` asks for a login, and `forward` gets a request to the master.

mod admin;
mod backlog;
mod bridges;
mod caller;
mod cluster;
mod connections;
mod console;
mod extract;
mod forward;
mod guard;
mod jolokia;
mod levels;
mod listing;
mod metrics;
mod network;
mod openapi;
mod overview;
mod pending;
mod queues;
mod routing;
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
use axum::{Extension, Json, Router, middleware};
use ferrymq_broker::Broker;
use ferrymq_log::Epoch;
use serde_json::json;
use utoipa_axum::router::{OpenApiRouter, UtoipaMethodRouter, UtoipaMethodRouterExt};

pub use self::caller::Caller;
use self::extract::{Asked, Named};
pub use self::overview::History;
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
    pub history: History,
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
    pub fn master(&self) -> Option<String> {
        if self.is_master() {
            return Some(self.config.node.clone());
        }
        self.standing.get()?.master().filter(|master| *master != self.config.node)
    }

    /// What `look` finds, if this node is master of one epoch throughout.
    async fn in_epoch<T>(&self, look: impl Future<Output = Option<T>>) -> Option<(Epoch, T)> {
        let epoch = (*self.broker.serving().borrow())?;
        let found = look.await?;
        (*self.broker.serving().borrow() == Some(epoch)).then_some((epoch, found))
    }

    /// `None` for a node that holds no store.
    fn disk_bytes(&self) -> Option<u64> {
        self.standing.get()?.source()?.disk_bytes()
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

/// Builds a long answer where it keeps no other task waiting.
async fn off_thread(answer: impl FnOnce() -> Response + Send + 'static) -> Response {
    let answer = tokio::task::spawn_blocking(answer).await;
    answer.unwrap_or_else(|error| refusal(StatusCode::INTERNAL_SERVER_ERROR, error))
}

struct Routes {
    router: OpenApiRouter<Arc<View>>,
    view: Arc<View>,
}

impl Routes {
    fn all(view: Arc<View>) -> Router {
        let modules = [
            console::routes,
            status::routes,
            openapi::routes,
            metrics::routes,
            jolokia::routes,
            overview::routes,
            queues::routes,
            routing::routes,
            connections::routes,
            cluster::routes,
            levels::routes,
            bridges::routes,
            network::routes,
            storage::routes,
            session::routes,
            admin::routes,
        ];
        let empty = Routes { router: OpenApiRouter::new(), view };
        let Routes { router, view } = modules.into_iter().fold(empty, |routes, add| add(routes));
        let (router, gathered) = router.split_for_parts();
        let lost = |status, what| refusal(status, format!("{what}; /api/v1/openapi.json lists them all"));
        router
            .fallback(async move || lost(StatusCode::NOT_FOUND, "there is no such route"))
            .method_not_allowed_fallback(async move || {
                lost(StatusCode::METHOD_NOT_ALLOWED, "this route takes other methods")
            })
            .layer(Extension(openapi::Description::new(&gathered)))
            .layer(middleware::from_fn_with_state(view.clone(), caller::admit))
            .layer(middleware::from_fn_with_state(view.clone(), guard::admit))
            .with_state(view)
    }

    /// A route that each node answers for itself.
    fn here(self, handlers: UtoipaMethodRouter<Arc<View>>) -> Self {
        Self { router: self.router.routes(handlers), ..self }
    }

    /// A route whose handler runs on the master, whichever node is asked. A PUT or DELETE must be safe to repeat.
    fn on_master(self, handlers: UtoipaMethodRouter<Arc<View>>) -> Self {
        let handlers = handlers.map(|methods| self.forwarded(methods));
        self.here(handlers)
    }

    fn forwarded(&self, methods: MethodRouter<Arc<View>>) -> MethodRouter<Arc<View>> {
        methods.route_layer(middleware::from_fn_with_state(self.view.clone(), forward::to_master))
    }

    /// A route that is left out of the API's description.
    fn undescribed(self, path: &str, methods: MethodRouter<Arc<View>>) -> Self {
        Self { router: self.router.route(path, methods), ..self }
    }
}
