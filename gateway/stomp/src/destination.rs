//! Destinations as STOMP writes them, and the names that one connection has for its temporary ones.

use std::collections::HashMap;

use ferrymq_core::{Destination, DestinationKind, Refusal};

const PREFIXES: [(&str, DestinationKind); 4] = [
    ("/queue/", DestinationKind::Queue),
    ("/topic/", DestinationKind::Topic),
    ("/remote-temp-queue/", DestinationKind::TemporaryQueue),
    ("/remote-temp-topic/", DestinationKind::TemporaryTopic),
];
/// These name a destination of the connection's own, which is made when it is first named.
const OWN_PREFIXES: [(&str, DestinationKind); 2] =
    [("/temp-queue/", DestinationKind::TemporaryQueue), ("/temp-topic/", DestinationKind::TemporaryTopic)];

pub(crate) struct Names {
    connection: String,
    temporaries: HashMap<String, Destination>,
    names: HashMap<Destination, String>,
    last_number: u64,
    /// Temporary destinations that the broker has yet to be told of.
    pub new: Vec<Destination>,
}

/// Parts a name from the options after its `?`.
pub(crate) fn split_options(text: &str) -> (&str, &str) {
    text.split_once('?').unwrap_or((text, ""))
}

/// Whether it begins as a STOMP destination does.
pub(crate) fn has_prefix(text: &str) -> bool {
    PREFIXES.iter().chain(&OWN_PREFIXES).any(|(prefix, _)| text.trim_start().starts_with(prefix))
}

fn strip(text: &str, prefixes: &[(&str, DestinationKind)]) -> Option<Destination> {
    prefixes.iter().find_map(|(prefix, kind)| Some(Destination::new(*kind, text.strip_prefix(prefix)?)))
}

impl Names {
    pub fn new(connection: String) -> Self {
        Self {
            connection,
            temporaries: HashMap::new(),
            names: HashMap::new(),
            last_number: 0,
            new: Vec::new(),
        }
    }

    /// A name without a prefix is a queue's.
    pub fn read(&mut self, text: &str) -> Result<Destination, Refusal> {
        let (text, _) = split_options(text);
        let destination = if text.contains(',') {
            // This refuses too many parts before any is made.
            Destination::queue(text).parts()?;
            let parts =
                text.split(',').filter(|part| !part.trim().is_empty()).map(|part| self.read_one(part));
            let parts = parts.collect::<Result<Vec<_>, _>>()?;
            let are_topics = parts.iter().all(|part| part.kind == DestinationKind::Topic);
            let name = Vec::from_iter(parts.iter().map(Destination::to_string)).join(",");
            if are_topics { Destination::topic(name) } else { Destination::queue(name) }
        } else {
            self.read_one(text)?
        };
        destination.parts()?;
        Ok(destination)
    }

    fn read_one(&mut self, text: &str) -> Result<Destination, Refusal> {
        let text = text.trim();
        let Some(own) = strip(text, &OWN_PREFIXES) else {
            return Ok(
                strip(text, &PREFIXES).unwrap_or_else(|| Destination::parse(text, DestinationKind::Queue))
            );
        };
        own.parts()?;
        let destination = self.temporaries.entry(text.to_owned()).or_insert_with(|| {
            self.last_number += 1;
            let destination = Destination::new(own.kind, format!("{}:{}", self.connection, self.last_number));
            self.names.insert(destination.clone(), text.to_owned());
            self.new.push(destination.clone());
            destination
        });
        Ok(destination.clone())
    }

    /// For a temporary destination that the broker has refused to make.
    pub fn forget(&mut self, destination: &Destination) {
        if let Some(name) = self.names.remove(destination) {
            self.temporaries.remove(&name);
        }
    }

    pub fn write(&self, destination: &Destination) -> String {
        let one = |part: &Destination| {
            self.names.get(part).cloned().unwrap_or_else(|| {
                let prefix =
                    PREFIXES.iter().find(|(_, kind)| *kind == part.kind).map_or("", |(prefix, _)| prefix);
                format!("{prefix}{}", part.name)
            })
        };
        match destination.name.contains(',').then(|| destination.parts()) {
            Some(Ok(parts)) => Vec::from_iter(parts.iter().map(one)).join(","),
            _ => one(destination),
        }
    }
}
