//! The FerryMQ side. Messages go in by import, which puts each in exactly one queue or subscription, past all routing,
//! and stores each number under a key once.

use std::collections::HashMap;
use std::thread::sleep;
use std::time::{Duration, Instant};

use ferrymq_core::admin::QueueName;
use serde_json::{Value, json};

use super::Stop;
use super::classic::Place;
use crate::archive;
use crate::cli::Failure;
use crate::cli::output::{cell, items};
use crate::cli::remote::{Error, Method, Remote, segment};

/// How long the broker may be without a master.
const OUTAGE_MAX: Duration = Duration::from_secs(30);
const PAUSE: Duration = Duration::from_millis(200);

pub struct Target<'a> {
    pub remote: &'a Remote,
    /// Its queues and subscriptions as the API lists them, by name.
    known: HashMap<String, (QueueName, Value)>,
}

/// Calls again while the broker fails over. The call is told whether an earlier one may have had an effect.
fn patiently<T>(mut call: impl FnMut(bool) -> Result<T, Error>) -> Result<T, Error> {
    let mut troubled = None;
    loop {
        match call(troubled.is_some()) {
            Err(error)
                if error.may_pass() && troubled.get_or_insert_with(Instant::now).elapsed() < OUTAGE_MAX =>
            {
                sleep(PAUSE);
            }
            outcome => return outcome,
        }
    }
}

fn path(name: &QueueName) -> String {
    match name {
        QueueName::Queue(queue) => format!("/api/v1/queues/{}", segment(&queue.name)),
        QueueName::Subscription { client_id, name } => {
            format!("/api/v1/subscriptions/{}/{}", segment(client_id), segment(name))
        }
    }
}

pub fn query(name: &QueueName) -> String {
    match name {
        QueueName::Queue(queue) => format!("queue={}", segment(&queue.to_string())),
        QueueName::Subscription { client_id, name } => {
            format!("client_id={}&subscription={}", segment(client_id), segment(name))
        }
    }
}

impl<'a> Target<'a> {
    /// A wrong address fails here at once, and is not taken for a failover.
    pub fn reach(remote: &'a Remote) -> Result<Self, Failure> {
        let mut target = Self { remote, known: HashMap::new() };
        target.list()?;
        Ok(target)
    }

    fn list(&mut self) -> Result<(), Error> {
        let lists = [self.remote.get("/api/v1/queues")?, self.remote.get("/api/v1/subscriptions")?];
        let entry = |row: &Value| {
            let name = row["name"].as_str()?;
            let name = match row["client_id"].as_str() {
                Some(client_id) => QueueName::Subscription { client_id: client_id.into(), name: name.into() },
                None => QueueName::queue(name),
            };
            Some((name.to_string(), (name, row.clone())))
        };
        self.known = lists.iter().flat_map(items).filter_map(entry).collect();
        Ok(())
    }

    pub fn names(&self) -> impl Iterator<Item = &QueueName> {
        self.known.values().map(|(name, _)| name)
    }

    /// How many messages each queue and subscription holds now.
    pub fn sizes(&mut self) -> Result<HashMap<String, u64>, Error> {
        self.list()?;
        let size = |row: &Value| ["ready", "in_flight"].iter().filter_map(|key| row[key].as_u64()).sum();
        Ok(self.known.iter().map(|(name, (_, row))| (name.clone(), size(row))).collect())
    }

    /// Why a subscription of this name that is here already cannot take the messages.
    pub fn conflict(&self, place: &Place) -> Option<String> {
        let (_, row) = self.known.get(&place.name.to_string()).filter(|_| !place.is_queue())?;
        let selectors =
            [row["selector"].as_str(), place.selector.as_deref()].map(|it| it.unwrap_or("").trim());
        (row["topic"] != *place.destination.name || selectors[0] != selectors[1]).then(|| {
            "FerryMQ has a subscription of this name with another topic or selector; drop one of the two"
                .to_owned()
        })
    }

    /// Creates it unless it exists. Even an empty one matters, since it collects from then on.
    pub fn provide(&mut self, place: &Place) -> Result<(), Stop> {
        if !self.known.contains_key(&place.name.to_string()) {
            let Place { name, destination, selector, no_local, .. } = place;
            let definition =
                json!({ "topic": *destination.name, "selector": selector, "no_local": no_local });
            let definition = if place.is_queue() { Value::Null } else { definition };
            let created = patiently(|_| self.remote.send(Method::PUT, &path(name), &definition));
            // Its client may have made it meanwhile, or an attempt whose answer was lost.
            let row = match created {
                Ok(_) => definition,
                Err(error) => patiently(|_| self.remote.get(&path(name))).map_err(|_| error)?,
            };
            self.known.insert(name.to_string(), (name.clone(), row));
        }
        self.conflict(place).map_or(Ok(()), |why| Err(Stop::Place(why)))
    }

    pub fn delete(&self, name: &QueueName) -> Result<(), Error> {
        patiently(|again| match self.remote.send(Method::DELETE, &path(name), &Value::Null) {
            Err(Error::Refused { status, .. }) if again && status == 404 => Ok(()),
            outcome => outcome.map(drop),
        })
    }

    /// Returns once every line is durable, with how many had been stored before, which at most `repeats_max` can be.
    pub fn import(
        &self,
        into: &QueueName,
        key: &str,
        lines: &[&[u8]],
        repeats_max: u64,
    ) -> Result<u64, Stop> {
        let total = lines.len() as u64;
        let file =
            [archive::heading("classic".to_owned(), into.to_string()), lines.concat(), archive::end(total)];
        let (file, path) =
            (file.concat(), format!("/api/v1/messages/import?{}&key={key}&reason=migration", query(into)));
        let (action, again) =
            patiently(|again| Ok((self.remote.upload(&path, archive::MEDIA_TYPE, &mut &file[..])?, again)))?;
        let [new, repeats] = ["count", "skipped"].map(|key| action[key].as_u64().unwrap_or(0));
        if action["state"] != "done" || new + repeats != total || (repeats > repeats_max && !again) {
            let [id, state, note] = ["id", "state", "note"].map(|key| cell(&action[key]));
            let text = format!("action {id} on FerryMQ is {state} with {new} of {total} messages. {note}");
            return Err(Stop::Run(Failure::new(text)));
        }
        Ok(repeats)
    }
}
