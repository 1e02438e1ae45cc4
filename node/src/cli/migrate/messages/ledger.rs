//! Lets a later run recognise the messages that FerryMQ may have stored and Classic has not yet let go of.
//!
//! Each run imports a place's messages under a key of its own, numbered without gaps, which costs the broker's duplicate
//! audit one range. Before a batch goes, a note of which message has which number is stored on FerryMQ, in a durable
//! subscription that nobody consumes. The next batch starts only after Classic has committed, so just the last note of
//! each key is in doubt. A later run offers those messages under the same key and number, in whatever order Classic
//! hands them out, and the broker drops the ones that it has had.

use std::collections::{BTreeSet, HashMap};
use std::io::Read;

use blake2::{Blake2s256, Digest};
use ferrymq_client::url::BrokerUrl;
use ferrymq_core::Destination;
use ferrymq_core::admin::QueueName;
use ferrymq_core::message::{BodyKind, Head, Message, MessageId};
use serde::{Deserialize, Serialize};
use tokio_util::sync::CancellationToken;

use super::Stop;
use super::classic::Place;
use super::target::{Target, query};
use crate::archive;
use crate::cli::Failure;

const CLIENT_ID: &str = "ferrymq-migrate";
const TOPIC: &str = "FerryMQ.Migration";

/// The message's [`identity`], and when Classic stored it: a dead-letter queue may get one id several times.
pub type Mark = (u64, i64);

/// With the destination, since one subscription may get one id from several topics.
pub fn identity(id: &MessageId, destination: &Destination) -> u64 {
    let hash = Blake2s256::digest(format!("{}:{} {destination}", id.producer, id.sequence));
    u64::from_le_bytes(std::array::from_fn(|at| hash[at]))
}

#[derive(Serialize, Deserialize)]
pub struct Note {
    pub place: String,
    pub key: String,
    /// The number of the first message.
    pub first: u64,
    pub messages: Vec<Mark>,
}

#[derive(Clone)]
pub struct Ticket {
    pub key: String,
    pub number: u64,
}

pub struct Ledger {
    /// The subscription for this source. Those of other sources are read too: they may be other names for it.
    own: Place,
    /// The places that it has notes about.
    mentioned: BTreeSet<String>,
    /// By place and identity.
    in_doubt: HashMap<String, HashMap<u64, Vec<(i64, Ticket)>>>,
}

impl Ledger {
    pub fn read(target: &Target, source: &BrokerUrl) -> Result<Self, Failure> {
        let name = Vec::from_iter(source.nodes.iter().map(ToString::to_string)).join(" ");
        let name = QueueName::Subscription { client_id: CLIENT_ID.to_owned(), name };
        let own = Place {
            name,
            destination: Destination::topic(TOPIC),
            selector: None,
            no_local: false,
            obstacle: None,
        };
        let mut ledger = Self { own, mentioned: BTreeSet::new(), in_doubt: HashMap::new() };
        let is_ledger = |name: &&QueueName| matches!(name, QueueName::Subscription { client_id, .. } if client_id == CLIENT_ID);
        for name in target.names().filter(is_ledger) {
            for Note { place, key, first, messages } in last_notes(target, name)? {
                ledger.mentioned.extend((*name == ledger.own.name).then(|| place.clone()));
                let in_doubt = ledger.in_doubt.entry(place).or_default();
                for ((id, stored), number) in messages.into_iter().zip(first..) {
                    in_doubt.entry(id).or_default().push((stored, Ticket { key: key.clone(), number }));
                }
            }
        }
        Ok(ledger)
    }

    /// Under what an earlier run may have stored the message. Without a time, the identity alone decides.
    pub fn take_ticket(&mut self, place: &str, identity: u64, stored: Option<i64>) -> Option<Ticket> {
        let candidates = self.in_doubt.get_mut(place)?.get_mut(&identity)?;
        let found = candidates.iter().position(|(at, _)| stored.is_none_or(|stored| stored == *at))?;
        Some(candidates.remove(found).1)
    }

    pub fn write(&mut self, target: &mut Target, note: &Note) -> Result<(), Stop> {
        let destination = self.own.destination.clone();
        let head = Head { destination, persistent: true, body_kind: BodyKind::Text, ..Head::default() };
        let body = serde_json::to_vec(note).expect("a note has only strings and numbers").into();
        let line = archive::numbered_line(Some(note.first), Message { head, body }, 0);
        self.mentioned.insert(note.place.clone());
        target.provide(&self.own)?;
        target.import(&self.own.name, &note.key, &[&line], 0).map(drop)
    }

    /// Removes the notes if Classic has nothing left of the places that they are about.
    pub fn close(self, target: &Target, is_drained: impl Fn(&String) -> bool) -> Result<(), Failure> {
        if target.names().any(|name| *name == self.own.name) && self.mentioned.iter().all(is_drained) {
            target.delete(&self.own.name)?;
        }
        Ok(())
    }
}

fn last_notes(target: &Target, name: &QueueName) -> Result<Vec<Note>, Failure> {
    let path = format!("/api/v1/messages/export?{}&reason=migration", query(name));
    let mut download = target.remote.download(&path, CancellationToken::new())?;
    let (mut reader, mut piece) = (archive::Reader::new(u64::MAX), vec![0; 1 << 16]);
    let (mut lines, mut last) = (Vec::new(), HashMap::new());
    while let count @ 1.. = download.read(&mut piece)? {
        reader.push(&piece[..count], &mut lines)?;
        for line in lines.drain(..) {
            // Anybody's message to the topic comes here too.
            if let Ok(note) =
                serde_json::from_slice::<Note>(&Message::decode(line.message.into_bytes())?.body)
            {
                last.insert(note.key.clone(), note);
            }
        }
    }
    reader.finish()?;
    Ok(last.into_values().collect())
}
