//! A Jolokia request, from a URL or from JSON.

use serde::Deserialize;
use serde_json::{Map, Value, json};

use super::Fault;
use super::name::Pattern;

#[derive(Deserialize)]
#[serde(untagged)]
pub(super) enum Attributes {
    One(String),
    Several(Vec<String>),
}

pub(super) enum Operation {
    Version,
    /// Without attributes, all of them.
    Read(Pattern, Option<Attributes>),
    Search(Pattern),
    List,
}

/// Jolokia's other settings only shorten or decorate an answer.
#[derive(Clone, Copy)]
pub(super) struct Config {
    /// A read of several attributes succeeds though some are unknown.
    pub ignore_errors: bool,
    /// Names have their keys in order.
    pub canonical: bool,
}

impl Config {
    pub const DEFAULT: Self = Self { ignore_errors: false, canonical: true };

    pub fn with(self, setting: impl Fn(&str) -> Option<Value>) -> Self {
        let flag = |key, default| setting(key).map_or(default, |value| value == true || value == "true");
        Self {
            ignore_errors: flag("ignoreErrors", self.ignore_errors),
            canonical: flag("canonicalNaming", self.canonical),
        }
    }
}

pub(super) struct Request {
    pub operation: Operation,
    /// The way to the part of the answer that is wanted.
    pub path: Vec<String>,
    pub config: Config,
    /// As the answer repeats it.
    pub echo: Value,
}

#[derive(Deserialize)]
struct Fields {
    #[serde(rename = "type")]
    kind: String,
    mbean: Option<String>,
    attribute: Option<Attributes>,
    path: Option<String>,
    config: Option<Map<String, Value>>,
    target: Option<Value>,
}

/// Splits at each `/`. A `!` makes the next character plain.
fn segments(path: &str) -> Vec<String> {
    let (mut segments, mut segment, mut chars) = (Vec::new(), String::new(), path.chars());
    while let Some(c) = chars.next() {
        match c {
            '/' => segments.push(std::mem::take(&mut segment)),
            '!' => segment.extend(chars.next()),
            _ => segment.push(c),
        }
    }
    segments.push(segment);
    segments.retain(|segment| !segment.is_empty());
    segments
}

/// The JSON that means the same as the part of a URL after the endpoint.
pub(super) fn from_url(path: &str) -> Value {
    let mut segments = segments(path).into_iter();
    let kind = segments.next().map_or("version".to_owned(), |kind| kind.to_lowercase());
    let mut request = json!({ "type": kind });
    if kind != "list"
        && let Some(mbean) = segments.next()
    {
        request["mbean"] = json!(mbean);
    }
    if kind == "read"
        && let Some(names) = segments.next().filter(|names| names != "*")
    {
        request["attribute"] = if names.contains(',') { names.split(',').collect() } else { json!(names) };
    }
    let rest = Vec::from_iter(segments.map(|segment| segment.replace('!', "!!").replace('/', "!/")));
    if !rest.is_empty() {
        request["path"] = json!(rest.join("/"));
    }
    request
}

impl Request {
    pub fn parse(request: &Value, config: Config) -> Result<Self, Fault> {
        let fields = Fields::deserialize(request).map_err(|error| Fault::Invalid(error.to_string()))?;
        let kind = fields.kind.to_lowercase();
        if fields.target.is_some() {
            return Err(Fault::Forbidden("this endpoint is no proxy; leave out the target"));
        }
        let pattern =
            || Pattern::parse(&fields.mbean.clone().ok_or(Fault::Invalid(format!("{kind} needs an mbean")))?);
        let operation = match kind.as_str() {
            "version" => Operation::Version,
            "list" => Operation::List,
            "search" => Operation::Search(pattern()?),
            "read" => {
                let named =
                    fields.attribute.filter(|it| !matches!(it, Attributes::Several(none) if none.is_empty()));
                Operation::Read(pattern()?, named)
            }
            "write" | "exec" | "notification" => {
                return Err(Fault::Forbidden("this endpoint only reads; use the ferrymq command or /api/v1"));
            }
            _ => return Err(Fault::Invalid(format!("there is no type of request {kind:?}"))),
        };
        let mut echo = json!({ "type": kind });
        if let Operation::Read(pattern, _) | Operation::Search(pattern) = &operation {
            echo["mbean"] = json!(pattern.to_string());
        }
        for key in ["attribute", "path"].into_iter().filter(|key| !request[key].is_null()) {
            echo[key] = request[key].clone();
        }
        let config = fields.config.map_or(config, |own| config.with(|key| own.get(key).cloned()));
        Ok(Self { operation, path: segments(&fields.path.unwrap_or_default()), config, echo })
    }
}
