//! `/metrics`: what this node measures, and on the master what the broker holds.
//!
//! Nothing is kept for it but two histograms. A scrape looks at the state that is there anyway, and the number of
//! series is bounded whatever clients create.

mod broker;
mod destinations;
mod node;
mod sheet;

use std::sync::Arc;

use axum::extract::State;
use axum::http::{StatusCode, header};
use axum::response::{IntoResponse, Response};
use utoipa_axum::routes;

use self::sheet::Sheet;
use super::overview::Census;
use super::{Routes, View, off_thread, refusal};

const OPEN_METRICS: &str = "application/openmetrics-text; version=1.0.0; charset=utf-8";

pub(super) fn routes(routes: Routes) -> Routes {
    routes.here(routes!(metrics))
}

/// This node's metrics, for Prometheus. Those of the broker come only from the master.
#[utoipa::path(get, path = "/metrics", tag = "node",
    responses((status = 200, description = "OpenMetrics text.", body = String)))]
async fn metrics(State(view): State<Arc<View>>) -> Response {
    let mastered = async {
        let census = Census::take(&view).await?;
        Some((census, view.broker.topics().await?, view.network.link_counts().await?))
    };
    let mastered = mastered.await;
    off_thread(move || {
        let mut sheet = Sheet::new(&view.config.broker.broker_name);
        node::write(&mut sheet, &view);
        if let Some((census, topics, links)) = mastered {
            broker::write(&mut sheet, &census, &links);
            destinations::write(
                &mut sheet,
                &census.queues,
                &topics,
                view.config.metric_destinations as usize,
            );
        }
        match sheet.encode() {
            Ok(text) => ([(header::CONTENT_TYPE, OPEN_METRICS)], text).into_response(),
            Err(error) => refusal(StatusCode::INTERNAL_SERVER_ERROR, error),
        }
    })
    .await
}
