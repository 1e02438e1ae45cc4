//! Lists of messages, and one message in full.

use std::io::{self, ErrorKind, IsTerminal, Read, Write};
use std::num::NonZeroUsize;

use serde_json::{Value, json};
use tokio_util::sync::CancellationToken;

use super::audit::time;
use super::selection::{Fields, Filter, query};
use crate::cli::output::{Format, cell, fields, items, plain, table};
use crate::cli::remote::{Remote, segment};
use crate::cli::{Exit, Failure};

const PAGE_MAX: usize = 1000;
const EXCERPT_CHARS: usize = 60;

#[derive(clap::Args)]
pub struct Paging {
    /// Show at most this many.
    #[arg(long, value_name = "N", default_value = "50")]
    limit: NonZeroUsize,
    /// Go on where an earlier list ended.
    #[arg(long, value_name = "KEY")]
    after: Option<String>,
}

impl Paging {
    /// Joins the node's pages, which may be short, into one.
    pub fn fetch(self, remote: &Remote, list: &str, fields: Fields) -> Result<Value, Failure> {
        let (mut messages, mut scanned, mut after) = (Vec::new(), 0, self.after);
        loop {
            let limit = ("limit", (self.limit.get() - messages.len()).min(PAGE_MAX).to_string());
            let query = query(fields.iter().cloned().chain([limit]).chain(after.map(|key| ("after", key))));
            let page = remote.get(&format!("/api/v1/{list}?{query}"))?;
            messages.extend(items(&page["messages"]).cloned());
            scanned += page["scanned"].as_u64().unwrap_or(0);
            after = page["next"].as_str().map(str::to_owned);
            if after.is_none() || messages.len() >= self.limit.get() {
                return Ok(json!({ "messages": messages, "next": after, "scanned": scanned }));
            }
        }
    }
}

fn excerpt(text: &Value) -> Value {
    let Some(text) = text.as_str() else { return Value::Null };
    let more = if text.chars().nth(EXCERPT_CHARS).is_some() { "…" } else { "" };
    json!(text.chars().take(EXCERPT_CHARS).collect::<String>() + more)
}

fn preview(message: &Value) -> Value {
    match &message["body"] {
        body if body["encoding"] == "text" || body["encoding"] == "json" => excerpt(&body["content"]),
        body => json!(format!("({})", cell(&body["kind"]))),
    }
}

fn place(message: &Value) -> Value {
    let text = |value: &Value| value.as_str().unwrap_or_default().to_owned();
    match (&message["queue"], &message["subscription"]) {
        (Value::String(queue), _) => json!(format!("queue://{queue}")),
        (_, Value::Object(of)) => {
            json!(format!("subscription://{}/{}", text(&of["client_id"]), text(&of["name"])))
        }
        _ => json!(format!("for {}", text(&message["destination"]))),
    }
}

/// Who has it, or what it waits for.
fn holder(message: &Value) -> Value {
    let known = |(label, key): (&str, &str)| Some(format!("{label}{}", message["holder"][key].as_str()?));
    let labels = [
        ("connection ", "connection"),
        ("user ", "user"),
        ("client id ", "client_id"),
        ("at ", "address"),
        ("transaction ", "transaction"),
        ("bridge ", "bridge"),
        ("to ", "peer"),
    ];
    let due = message["due_ms"].is_u64().then(|| format!("due {}", cell(&time(&message["due_ms"]))));
    let origin = message["death"]["origin"].as_str().map(|origin| format!("died in {origin}"));
    let words = Vec::from_iter(labels.into_iter().filter_map(known).chain(due).chain(origin));
    json!((!words.is_empty()).then(|| words.join(", ")))
}

fn list<const N: usize>(page: &Value, headings: [&str; N], row: impl Fn(&Value) -> [Value; N]) -> String {
    let more = page["next"].as_str().map(|key| format!("\n\nThere may be more: add --after {}", plain(key)));
    table(headings, items(&page["messages"]).map(row)) + &more.unwrap_or_default()
}

pub fn backlog(page: &Value) -> String {
    list(page, ["KEY", "ID", "STATE", "ARRIVED", "REDELIVERIES", "BYTES", "DETAIL", "BODY"], |one| {
        let [key, id, state, redeliveries, bytes] =
            ["key", "id", "state", "redeliveries", "bytes"].map(|key| one[key].clone());
        [key, id, state, time(&one["arrived_ms"]), redeliveries, bytes, holder(one), preview(one)]
    })
}

pub fn dead_letters(page: &Value) -> String {
    list(page, ["KEY", "ID", "DIED", "ORIGIN", "CAUSE", "BODY"], |one| {
        let (origin, cause) = (one["death"]["origin"].clone(), excerpt(&one["death"]["cause"]));
        [one["key"].clone(), one["id"].clone(), time(&one["arrived_ms"]), origin, cause, preview(one)]
    })
}

pub fn schedules(page: &Value) -> String {
    list(page, ["KEY", "ID", "DUE", "REPEATS", "DESTINATION", "BODY"], |one| {
        let [key, id, repeats, destination] =
            ["key", "id", "repeats_left", "destination"].map(|key| one[key].clone());
        [
            key,
            id,
            time(&one["due_ms"]),
            if repeats == -1 { json!("endless") } else { repeats },
            destination,
            preview(one),
        ]
    })
}

pub fn groups(answer: &Value) -> String {
    let row = |group: &Value| {
        let [count, queue, origin, cause] =
            ["count", "queue", "origin", "cause"].map(|key| group[key].clone());
        [count, queue, origin, time(&group["oldest_ms"]), time(&group["newest_ms"]), cause]
    };
    let more = if answer["complete"] == true {
        ""
    } else {
        "\n\nThere are more than this counts; name a queue, or narrow it."
    };
    table(["COUNT", "QUEUE", "ORIGIN", "OLDEST", "NEWEST", "CAUSE"], items(&answer["groups"]).map(row)) + more
}

pub fn find(remote: &Remote, format: &Format, filter: Filter, paging: Paging) -> Result<(), Failure> {
    let fields = filter.fields();
    if fields.is_empty() {
        return Err(Failure::mistake("say what to find: a message id, --property or --selector"));
    }
    let page = paging.fetch(remote, "messages", fields)?;
    let found = items(&page["messages"]).next().is_some();
    let row =
        |one: &Value| [one["key"].clone(), one["id"].clone(), place(one), one["state"].clone(), holder(one)];
    if found || format.json {
        format.show(&page, |page| list(page, ["KEY", "ID", "WHERE", "STATE", "DETAIL"], row))?;
    }
    let text = format!(
        "none of the broker's {} messages matches; it may have been consumed, or be at another broker",
        page["scanned"]
    );
    if found { Ok(()) } else { Err(Failure { exit: Exit::NotFound, text }) }
}

pub fn show(remote: &Remote, format: &Format, key: &str, body_only: bool) -> Result<(), Failure> {
    let path = format!("/api/v1/messages/{}", segment(key));
    if !body_only {
        return format.show(&remote.get(&path)?, in_full);
    }
    let mut body = Vec::new();
    remote.download(&format!("{path}/body"), CancellationToken::new())?.read_to_end(&mut body)?;
    if io::stdout().is_terminal() {
        body = (safe_lines(&String::from_utf8_lossy(&body)) + "\n").into();
    }
    match io::stdout().write_all(&body).and_then(|()| io::stdout().flush()) {
        Err(error) if error.kind() != ErrorKind::BrokenPipe => Err(error.into()),
        _ => Ok(()),
    }
}

fn safe_lines(text: &str) -> String {
    Vec::from_iter(text.lines().map(plain)).join("\n")
}

fn in_full(message: &Value) -> String {
    let own = |key: &'static str| (key, message[key].clone());
    let path = Vec::from_iter(items(&message["path"]).map(cell)).join(", ");
    let head = [own("key"), own("id"), ("where", place(message)), own("state"), ("detail", holder(message))]
        .into_iter()
        .chain([
            ("cause", message["death"]["cause"].clone()),
            own("destination"),
            own("original_destination"),
        ])
        .chain(
            [("sent", "timestamp_ms"), ("arrived", "arrived_ms"), ("expires", "expires_ms")]
                .map(|(label, key)| (label, time(&message[key]))),
        )
        .chain(
            ["redeliveries", "persistent", "priority", "correlation_id", "reply_to", "type", "group"]
                .map(own),
        )
        .chain(["user", "exchange", "routing_key", "bytes"].map(own))
        .chain((!path.is_empty()).then(|| ("path", json!(path))));
    let mut parts = vec![fields(head.filter(|(_, value)| !value.is_null()))];
    if let Some(all) = message["properties"].as_object().filter(|all| !all.is_empty()) {
        parts.push(table(
            ["PROPERTY", "VALUE"],
            all.iter().map(|(name, value)| [json!(name), json!(value.to_string())]),
        ));
    }
    let body = &message["body"];
    let how = if body["encoding"] == "base64" { ", in Base64" } else { "" };
    let cut = if body["truncated"] == true { "; --body gives all of it" } else { "" };
    let content = body["content"].as_str().or(body["error"].as_str()).unwrap_or_default();
    parts.push(format!("BODY ({}{how}{cut})\n{}", cell(&body["kind"]), safe_lines(content)));
    parts.join("\n\n")
}
