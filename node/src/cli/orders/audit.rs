//! The audit trail, and how an action is followed and told.

use std::thread::sleep;
use std::time::{Duration, Instant, SystemTime};

use indicatif::{ProgressBar, ProgressFinish};
use serde_json::{Value, json};
use tokio_util::sync::CancellationToken;

use super::order;
use super::selection::query;
use crate::cli::consent::Why;
use crate::cli::output::{Format, cell, fields, items, remark, table};
use crate::cli::remote::{Method, Remote};
use crate::cli::storage::stoppable;
use crate::cli::{Exit, Failure};

const POLL: Duration = Duration::from_millis(200);
/// How long a command waits for the broker to have a master again.
pub const OUTAGE_MAX: Duration = Duration::from_secs(30);
/// The end of the year 9999, past which no date can be written.
const MILLIS_MAX: u64 = 253_402_300_799_999;

#[derive(clap::Args)]
pub struct Command {
    #[command(subcommand)]
    action: Option<Action>,
    #[command(flatten)]
    listing: Listing,
    #[command(flatten)]
    remote: Remote,
    #[command(flatten)]
    format: Format,
}

#[derive(Default, PartialEq, clap::Args)]
struct Listing {
    /// Only actions with this text in their user, action, target, detail, reason or state.
    #[arg(long, value_name = "TEXT")]
    search: Option<String>,
    /// Only actions older than this one.
    #[arg(long, value_name = "ID")]
    before: Option<u64>,
    /// Show at most this many [default: 100].
    #[arg(long, value_name = "N")]
    limit: Option<u64>,
}

#[derive(clap::Subcommand)]
enum Action {
    /// List the latest actions. This is the default.
    List(Listing),
    /// Show one action in full.
    Show { id: u64 },
    /// Stop a running action. What it has done stays done.
    Stop {
        id: u64,
        #[command(flatten)]
        why: Why,
    },
}

impl Command {
    pub fn run(self) -> Result<(), Failure> {
        let Self { action, listing, remote, format } = self;
        if action.is_some() && listing != Listing::default() {
            return Err(Failure::mistake(
                "--search, --before and --limit go after `audit` alone, or after `audit list`",
            ));
        }
        match action.unwrap_or(Action::List(listing)) {
            Action::List(Listing { search, before, limit }) => {
                let text = |number: Option<u64>| number.map(|number| number.to_string());
                let all = [("search", search), ("before", text(before)), ("limit", text(limit))];
                let query = query(all.into_iter().filter_map(|(name, value)| Some((name, value?))));
                format.show(&remote.get(&format!("/api/v1/audit?{query}"))?, trail)
            }
            Action::Show { id } => format.show(&remote.get(&format!("/api/v1/audit/{id}"))?, details),
            Action::Stop { id, why } => {
                order(&remote, &format, Method::POST, &why.add_to(&format!("/api/v1/audit/{id}/stop")))
            }
        }
    }
}

/// Milliseconds since 1970, in UTC.
pub fn time(millis: &Value) -> Value {
    match millis.as_u64().filter(|&millis| millis <= MILLIS_MAX) {
        Some(millis) => {
            json!(
                humantime::format_rfc3339_seconds(SystemTime::UNIX_EPOCH + Duration::from_millis(millis))
                    .to_string()
            )
        }
        None => millis.clone(),
    }
}

fn text(value: &Value) -> Value {
    if value == "" { Value::Null } else { value.clone() }
}

fn trail(page: &Value) -> String {
    let row = |one: &Value| {
        let [id, user, action, target, count, state, reason] =
            ["id", "user", "action", "target", "count", "state", "reason"].map(|key| text(&one[key]));
        [id, time(&one["time_ms"]), user, action, target, count, state, reason]
    };
    let headings = ["ID", "TIME", "USER", "ACTION", "TARGET", "MESSAGES", "STATE", "REASON"];
    let more = page["next"].as_u64().map(|id| format!("\n\nThere are more: add --before {id}"));
    table(headings, items(&page["actions"]).map(row)) + &more.unwrap_or_default()
}

fn details(one: &Value) -> String {
    let keys = [
        "id", "user", "address", "action", "target", "detail", "reason", "state", "count", "skipped", "note",
    ];
    let times = [("began", time(&one["time_ms"])), ("ended", time(&one["ended_ms"]))];
    fields(keys.map(|key| (key, text(&one[key]))).into_iter().chain(times))
}

/// A clause about the messages that were skipped, if any were.
pub fn skips(counted: &Value, verb: &str) -> String {
    match counted["skipped"].as_u64() {
        Some(skipped @ 1..) => format!(", {verb} {skipped} (the first because {})", cell(&counted["note"])),
        _ => String::new(),
    }
}

pub fn sentence(action: &Value) -> String {
    let [id, name, target, detail, state, count] =
        ["id", "action", "target", "detail", "state", "count"].map(|key| cell(&action[key]));
    let messages = format!("{count} message{}", if count == "1" { "" } else { "s" });
    let outcome = match name.as_str() {
        _ if state == "running" => format!("running, {messages} so far"),
        _ if state == "failed" => format!("failed after {messages}: {}", cell(&action["note"])),
        _ if state != "done" => format!("{state} after {messages}{}", skips(action, "skipped")),
        "create-queue" | "stop" => state,
        "send" => format!("{detail}, {count} stored"),
        "pause" | "resume" => format!("done, with {messages} in it"),
        _ => messages + &skips(action, "skipped"),
    };
    format!("Action {id}, {name} {target}: {outcome}.")
}

/// Shows the action once it has ended. Interrupting the command stops the action.
pub fn follow(remote: &Remote, format: &Format, mut action: Value) -> Result<(), Failure> {
    if action["state"] == "running" {
        remark(format_args!("Action {} is running. Ctrl-C stops it.", action["id"]));
        let remote = remote.clone();
        action = stoppable(move |stop| await_end(&remote, action, &stop))?;
    }
    let exit = match action["state"].as_str() {
        Some("done") => return format.show(&action, sentence),
        Some("interrupted") => Exit::Unavailable,
        _ => Exit::Failed,
    };
    if format.json {
        format.show(&action, sentence)?;
    }
    let advice = if let Exit::Unavailable = exit {
        " The master changed; run the command again for the rest."
    } else {
        ""
    };
    Err(Failure { exit, text: sentence(&action) + advice })
}

fn await_end(remote: &Remote, mut action: Value, stop: &CancellationToken) -> Result<Value, Failure> {
    let (path, mut heard) = (format!("/api/v1/audit/{}", action["id"]), Instant::now());
    let spinner = ProgressBar::new_spinner().with_finish(ProgressFinish::AndClear);
    while action["state"] == "running" {
        spinner.set_message(sentence(&action));
        sleep(POLL);
        // It may have ended just now, which the next look tells.
        let stopping =
            stop.is_cancelled().then(|| remote.send(Method::POST, &format!("{path}/stop"), &Value::Null));
        match remote.get(&path) {
            Ok(now) => (action, heard) = (now, Instant::now()),
            Err(error) if error.may_pass() && heard.elapsed() < OUTAGE_MAX && stopping.is_none() => {}
            Err(error) => return Err(error.into()),
        }
        if let Some(Err(error)) = stopping.filter(|_| action["state"] == "running") {
            return Err(error.into());
        }
    }
    Ok(action)
}
