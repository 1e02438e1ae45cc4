//! `store verify`, `inspect` and `salvage`: one reading of a directory, told in three ways.

use std::path::{Path, PathBuf};
use std::time::{Duration, SystemTime};

use ferrymq_core::salvage::{Holder, Loss, Salvage};
use ferrymq_core::{Destination, Timestamp};
use ferrymq_store::Seeder;
use ferrymq_store::survey::{Event, Hole, Survey};
use serde_json::{Value, json};

use super::{Offline, SEED_ADVICE, State, counts, go_on, progress_bar, stoppable, time};
use crate::cli::Failure;
use crate::cli::output::{cell, fields, items, table};
use crate::inventory;

/// Returns what can be saved, and the report.
fn examine(data_dir: &Path) -> Result<(Survey, State, Value), Failure> {
    let bar = progress_bar("checking", 0);
    let survey = Survey::take(&store_in(data_dir)?, |done, total| {
        bar.set_length(total);
        bar.set_position(done);
    })?;
    let (mut salvage, mut holes) = (Salvage::default(), Vec::new());
    survey.replay(|event| {
        match event {
            Event::Checkpoint(state) => salvage.restore(state)?,
            Event::EpochBegan => salvage.begin_epoch(),
            Event::Batch(records) => salvage.apply(records)?,
            Event::Hole(hole) => {
                salvage.skip();
                holes.push(describe_hole(hole));
            }
        }
        Ok::<_, Failure>(())
    })?;
    let (state, inventory, losses) = salvage.finish(|ids| survey.bodies.covers(ids))?;

    let mut report = inventory::describe(&inventory);
    let identity = survey.identity.as_ref();
    report["store"] = json!({
        "broker": identity.map(|identity| &identity.broker_name),
        "broker_id": identity.map(|identity| &identity.broker_id),
        "mode": identity.map(|identity| match (identity.is_seed, &identity.node_name) {
            (true, _) => "seed",
            (false, Some(_)) => "raft",
            (false, None) => "standalone",
        }),
        "node": identity.map(|identity| &identity.node_name),
        "node_id": identity.map(|identity| format!("{:016x}", identity.node_id)),
        "checkpoint_entry": survey.checkpoint_index(),
        "first_entry": survey.log().map(|(first, _)| first),
        "last_entry": survey.log().map(|(_, last)| last),
    });
    let files = survey.files.iter();
    report["files"] =
        files.map(|file| json!({ "name": file.name, "bytes": file.bytes, "bodies": file.bodies })).collect();
    report["torn_tail"] = json!(
        survey.torn_tail.as_ref().map(|(file, offset)| json!({ "file": name(file), "offset": offset }))
    );
    report["damage"] = survey.damage.iter().map(describe_damage).collect();
    report["lost_entries"] = holes.into();
    report["lost_messages"] = losses.iter().map(describe_loss).collect();
    Ok((survey, State(state), report))
}

/// A share holds one store for each epoch.
fn store_in(data_dir: &Path) -> Result<PathBuf, Failure> {
    let newest = ferrymq_shared::newest_store(data_dir);
    let newest = newest.map_err(|error| Failure::new(format!("cannot read {data_dir:?}: {error}")))?;
    Ok(newest.unwrap_or_else(|| data_dir.to_owned()))
}

fn name(file: &Path) -> String {
    file.file_name().unwrap_or_default().to_string_lossy().into_owned()
}

fn describe_damage(damage: &ferrymq_store::Error) -> Value {
    let (file, offset) = damage.place().expect("a survey lists only damage");
    let what =
        if let ferrymq_store::Error::Damaged { what, .. } = damage { what } else { "the file is missing" };
    json!({ "file": name(file), "offset": offset, "what": what })
}

fn describe_hole(hole: Hole) -> String {
    const EFFECT: &str = "what they sent is lost, what they acknowledged comes back, and a large transaction \
                          that reached into them may be there in part";
    match hole {
        Hole::Before(None) => "The checkpoint and the log: everything.".to_owned(),
        Hole::Before(Some(entry)) => format!("The checkpoint: everything stored before log entry {entry}."),
        Hole::Entries { first, last } => format!("Log entries {first} to {last}: {EFFECT}."),
        Hole::End => format!("Any log entries after the last readable one: {EFFECT}."),
    }
}

fn describe_loss(Loss { holder, bytes }: &Loss) -> Value {
    let at = |at: &Timestamp| time(SystemTime::UNIX_EPOCH + Duration::from_millis(at.0));
    let (kind, name, place, time) = match holder {
        Holder::Queue { destination: Destination { name, .. }, subscription, place, arrived } => {
            match subscription {
                None => ("queue", Some(name.to_string()), Some(place), Some(at(arrived))),
                Some((client, durable)) => (
                    "subscription",
                    Some(format!("{client}:{durable} on {name}")),
                    Some(place),
                    Some(at(arrived)),
                ),
            }
        }
        Holder::Schedule { due } => ("schedule", None, None, Some(at(due))),
        Holder::Retained { topic } => ("retained message", Some(topic.name.to_string()), None, None),
        Holder::PreparedTransaction { destination } => {
            ("prepared transaction", Some(destination.name.to_string()), None, None)
        }
    };
    json!({ "kind": kind, "name": name, "place": place, "time": time, "bytes": bytes })
}

fn is_sound(report: &Value) -> bool {
    ["damage", "lost_entries", "lost_messages"].iter().all(|key| items(&report[key]).next().is_none())
}

/// A table of a list's objects, or nothing if it is empty.
fn listing<const N: usize>(list: &Value, headings: [&str; N], keys: [&str; N]) -> Option<String> {
    items(list).next()?;
    Some(table(headings, items(list).map(|item| keys.map(|key| item[key].clone()))))
}

/// The damage, and what it costs.
fn findings(report: &Value) -> String {
    let torn = report["torn_tail"].as_object().map(|torn| {
        let (file, offset) = (cell(&torn["file"]), &torn["offset"]);
        format!("{file} has a torn tail at offset {offset}. It was never confirmed, and a start cuts it.")
    });
    let damage = listing(&report["damage"], ["DAMAGED FILE", "OFFSET", "WHAT"], ["file", "offset", "what"]);
    let holes = items(&report["lost_entries"]).map(|hole| format!("LOST: {}", cell(hole)));
    let losses = listing(
        &report["lost_messages"],
        ["LOST FROM", "NAME", "PLACE", "ARRIVED OR DUE", "BYTES"],
        ["kind", "name", "place", "time", "bytes"],
    );
    let verdict = if is_sound(report) {
        let bodies: u64 = items(&report["files"]).filter_map(|file| file["bodies"].as_u64()).sum();
        Some(format!("No damage in {} files and {bodies} bodies.", items(&report["files"]).count()))
    } else {
        (losses.is_none() && report["lost_entries"][0].is_null())
            .then(|| "The damage costs no message.".to_owned())
    };
    Vec::from_iter(torn.into_iter().chain(damage).chain(holes).chain(losses).chain(verdict)).join("\n\n")
}

pub fn verify(Offline { data_dir, format }: &Offline) -> Result<(), Failure> {
    let (_, _, report) = examine(data_dir)?;
    format.show(&report, findings)?;
    match is_sound(&report) {
        true => Ok(()),
        false => Err(Failure::new(format!(
            "{data_dir:?} is damaged; unless peers refill this node, restore a backup or run: \
             ferrymq store salvage --data-dir {data_dir:?}"
        ))),
    }
}

pub fn inspect(Offline { data_dir, format }: &Offline) -> Result<(), Failure> {
    let (_, _, report) = examine(data_dir)?;
    format.show(&report, |report| {
        let keys = [
            "broker",
            "broker_id",
            "mode",
            "node",
            "node_id",
            "checkpoint_entry",
            "first_entry",
            "last_entry",
        ];
        let about = fields(keys.map(|key| (key, report["store"][key].clone())));
        let files = listing(&report["files"], ["FILE", "BYTES", "BODIES"], ["name", "bytes", "bodies"]);
        [about, files.unwrap_or_default(), counts(report), findings(report)].join("\n\n")
    })
}

pub fn salvage(Offline { data_dir, format }: Offline, into: Option<PathBuf>) -> Result<(), Failure> {
    let source = data_dir
        .canonicalize()
        .map_err(|error| Failure::new(format!("cannot read {data_dir:?}: {error}")))?;
    let into = into.unwrap_or_else(|| source.with_file_name(name(&source) + ".salvaged"));
    let existing = std::path::absolute(&into)?.ancestors().find_map(|dir| dir.canonicalize().ok());
    if existing.is_some_and(|dir| dir.starts_with(&source)) {
        return Err(Failure::mistake(format!(
            "{into:?} is within {data_dir:?}, which salvage never changes; give --into another directory"
        )));
    }
    let (survey, state, report) = examine(&data_dir)?;
    stoppable(move |stop| {
        let mut seeder = Seeder::create(&into, report["store"]["broker"].as_str().unwrap_or_default())?;
        let bar = progress_bar("copying", report["live_bytes"].as_u64().unwrap_or_default());
        survey.copy_bodies(state.0.live_bodies(), |bodies| {
            go_on(&stop)?;
            bar.inc(bodies.iter().map(|(_, body)| body.len() as u64).sum());
            Ok::<_, Failure>(seeder.push(bodies)?)
        })?;
        seeder.raise_level(state.0.level())?;
        seeder.finish(&state)?;
        drop(bar);
        format.show(&report, |report| {
            format!("{}\n\n{}\n\nSaved that into {into:?}. {SEED_ADVICE}", findings(report), counts(report))
        })
    })
}
