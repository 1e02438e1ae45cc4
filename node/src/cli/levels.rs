//! `cluster upgrade`, and how the commands show format levels.

use serde_json::Value;
use ureq::http::StatusCode;

use super::Failure;
use super::consent::Consent;
use super::output::{Format, cell, items};
use super::remote::{Error, Method, Remote};

pub fn upgrade(remote: &Remote, consent: &Consent, format: &Format) -> Result<(), Failure> {
    let why = consent.ask(|| {
        let members = known_levels(&remote.get("/api/v1/status")?["format"]["members"]);
        Ok(format!("The nodes know these format levels: {members}. Raise the level? No older release can run the broker \
             afterwards."))
    })?;
    match remote.send(Method::PUT, &why.add_to("/api/v1/cluster/format-level"), &Value::Null) {
        Err(Error::Refused { status: StatusCode::NOT_FOUND, .. }) => {
            Err(too_old(&remote.get("/api/v1/status")?))
        }
        answer => format.show(&answer?, outcome),
    }
}

/// The route is missing on the node that was asked, or else on the master that it has asked in turn.
fn too_old(status: &Value) -> Failure {
    let name = if status["format"].is_null() { &status["node"] } else { &status["master"] };
    Failure::new(format!(
        "the broker stays at format level 1: node {:?} knows only format levels up to 1; run this release on it first",
        cell(name)
    ))
}

fn outcome(done: &Value) -> String {
    let (previous, level) = (cell(&done["previous_level"]), cell(&done["level"]));
    let news = if previous == level {
        format!("The broker is at format level {level} already.")
    } else {
        format!("Raised the format level from {previous} to {level}.")
    };
    format!("{news} Its nodes know: {}.", known_levels(&done["members"]))
}

/// Such as "a 1-2, b 1, c unknown".
pub fn known_levels(members: &Value) -> String {
    let describe = |member: &Value| {
        let range = match (member["lowest"].as_u64(), member["highest"].as_u64()) {
            (Some(lowest), Some(highest)) if lowest < highest => format!("{lowest}-{highest}"),
            (_, Some(highest)) => highest.to_string(),
            _ => "unknown".to_owned(),
        };
        format!("{} {range}", cell(&member["name"]))
    };
    Vec::from_iter(items(members).map(describe)).join(", ")
}
