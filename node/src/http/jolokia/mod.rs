//! A read-only Jolokia endpoint where ActiveMQ Classic has its own, for the monitors and scalers that read it.
//!
//! As in Jolokia, the HTTP status is 200 and each answer has a `status` of its own.

mod answer;
mod beans;
mod name;
mod request;

use std::collections::HashMap;
use std::sync::Arc;
use std::time::SystemTime;

use axum::Json;
use axum::extract::State;
use axum::response::{IntoResponse, Response};
use bytes::Bytes;
use ferrymq_core::Destination;
use ferrymq_core::stats::QueueStats;
use serde_json::{Value, json};
use utoipa_axum::routes;

use self::answer::{Reader, VALUES_MAX};
use self::beans::{Bean, Whole};
use self::request::{Config, Operation, Request};
use super::{Asked, Named, Routes, View, off_thread};

pub(super) fn routes(routes: Routes) -> Routes {
    let slashed = routes.forwarded(routes!(get, post).2);
    routes
        .on_master(routes!(get, post))
        .on_master(routes!(get_by_path, post_by_path))
        .undescribed("/api/jolokia/", slashed)
}

#[derive(Clone, Debug, thiserror::Error)]
enum Fault {
    #[error("{0}")]
    Invalid(String),
    #[error("{0}")]
    NoBean(String),
    #[error("No such attribute: {0}")]
    NoAttribute(String),
    #[error("{0}")]
    Forbidden(&'static str),
    #[error("one HTTP request may read at most {VALUES_MAX} values; name fewer MBeans or attributes")]
    TooMuch,
}

impl Fault {
    /// Clients tell faults apart by these Java names.
    fn describe(&self) -> Value {
        let (status, class) = match self {
            Self::Invalid(_) | Self::TooMuch => (400, "java.lang.IllegalArgumentException"),
            Self::NoBean(_) => (404, "javax.management.InstanceNotFoundException"),
            Self::NoAttribute(_) => (404, "javax.management.AttributeNotFoundException"),
            Self::Forbidden(_) => (403, "java.lang.SecurityException"),
        };
        json!({ "status": status, "error_type": class, "error": format!("{class} : {self}") })
    }
}

/// `p` is a request in place of the path. The others are settings for each request.
type Options = HashMap<String, String>;

/// Jolokia's `version`, or the request in `p`.
#[utoipa::path(get, path = "/api/jolokia", tag = "jolokia",
    responses((status = 200, description = "A Jolokia answer.", body = Object)))]
async fn get(view: State<Arc<View>>, options: Asked<Options>) -> Response {
    get_by_path(view, Named(String::new()), options).await
}

/// One Jolokia request: `read/MBEAN/ATTRIBUTE`, `search/PATTERN`, `list` or `version`.
#[utoipa::path(get, path = "/api/jolokia/{*request}", tag = "jolokia", params(("request" = String, Path)),
    responses((status = 200, description = "A Jolokia answer.", body = Object)))]
async fn get_by_path(
    State(view): State<Arc<View>>,
    Named(path): Named<String>,
    Asked(options): Asked<Options>,
) -> Response {
    serve(&view, request::from_url(options.get("p").unwrap_or(&path)), &options).await
}

/// One Jolokia request, or an array of them. None can change anything.
#[utoipa::path(post, path = "/api/jolokia", tag = "jolokia", request_body = Value,
    responses((status = 200, description = "A Jolokia answer, or an array of them.", body = Value)))]
async fn post(State(view): State<Arc<View>>, Asked(options): Asked<Options>, body: Bytes) -> Response {
    // Clients send any content type.
    match serde_json::from_slice(&body) {
        Ok(asked) => serve(&view, asked, &options).await,
        Err(error) => {
            Json(Fault::Invalid(format!("the request is not JSON: {error}")).describe()).into_response()
        }
    }
}

/// The same. Some clients add a path, which means nothing.
#[utoipa::path(post, path = "/api/jolokia/{*request}", tag = "jolokia", params(("request" = String, Path)),
    request_body = Value,
    responses((status = 200, description = "A Jolokia answer, or an array of them.", body = Value)))]
async fn post_by_path(view: State<Arc<View>>, options: Asked<Options>, body: Bytes) -> Response {
    post(view, options, body).await
}

async fn serve(view: &View, asked: Value, options: &Options) -> Response {
    let is_bulk = asked.is_array();
    let asked = if let Value::Array(bulk) = asked { bulk } else { vec![asked] };
    let config = Config::DEFAULT.with(|key| options.get(key).map(|text| json!(text)));
    let requests = Vec::from_iter(asked.iter().map(|request| Request::parse(request, config)));
    let queues = named_queues(view, &requests).await;
    let whole = match queues {
        Some(_) => None,
        None => match Whole::take(view).await {
            None => return view.not_master(),
            whole => whole,
        },
    };
    let broker = view.config.broker.broker_name.clone();
    off_thread(move || {
        let queues = queues.iter().flatten().map(|queue| Bean::backlog(&broker, queue));
        let beans = Vec::from_iter(queues.chain(whole.iter().flat_map(Whole::beans)));
        let (mut reader, now) = (Reader::new(&beans), SystemTime::UNIX_EPOCH.elapsed().unwrap_or_default());
        let answers = requests.into_iter().zip(asked).map(|(request, asked)| {
            let value = request.as_ref().map_err(Fault::clone).and_then(|request| reader.answer(request));
            let mut answer = match value {
                Ok(value) => Value::from_iter([("status", json!(200)), ("value", value)]),
                Err(fault) => fault.describe(),
            };
            answer["timestamp"] = json!(now.as_secs());
            answer["request"] = request.map_or(asked, |request| request.echo);
            answer
        });
        let mut answers = Value::from_iter(answers);
        Json(if is_bulk { answers } else { answers[0].take() }).into_response()
    })
    .await
}

/// Scalers each ask for one queue, and often: that must not cost a look at all of them. `None` if more is needed.
async fn named_queues(view: &View, requests: &[Result<Request, Fault>]) -> Option<Vec<QueueStats>> {
    let name = |request: &Request| match &request.operation {
        Operation::Read(pattern, _) => pattern.queue().map(Destination::queue),
        _ => None,
    };
    let names = requests.iter().flatten().map(name).collect::<Option<Vec<_>>>()?;
    let look = view.broker.survey(move |survey| {
        names.iter().map(|name| survey.queue(survey.queue_named(name)?)).collect::<Option<Vec<_>>>()
    });
    look.await?
}
