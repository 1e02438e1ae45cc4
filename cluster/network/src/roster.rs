//! What the carriers on this node know about their links: where they lead, and why they are down.
//!
//! It does their logging, and says each reason once in an outage however often the attempt is repeated.

use std::collections::BTreeMap;
use std::time::Duration;

use ferrymq_client::url::BrokerUrl;
use parking_lot::Mutex;
use tokio::time::Instant;
use tracing::{info, warn};

use crate::{Bridge, Ending};

/// A link that ends sooner does not end an outage, so one that fails at once is not dialed or logged in a loop.
const STEADY: Duration = Duration::from_secs(1);
/// How many links that dialed in and are down are remembered.
const STRANGERS_MAX: usize = 256;
const REASONS_LOGGED_MAX: usize = 16;
const REASON_CHARS_MAX: usize = 2000;

/// This broker's end of a link.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum End {
    Dialed { bridge: String, nodes: String },
    Accepted { bridge: String, peer: String },
}

impl End {
    pub fn dialed(bridge: &Bridge, remote: &BrokerUrl) -> Self {
        let nodes: Vec<_> = remote.nodes.iter().map(ToString::to_string).collect();
        Self::Dialed { bridge: bridge.name.clone(), nodes: nodes.join(",") }
    }

    pub fn bridge(&self) -> &str {
        let (Self::Dialed { bridge, .. } | Self::Accepted { bridge, .. }) = self;
        bridge
    }
}

#[derive(Clone, Debug, Default)]
pub(crate) struct Entry {
    /// The broker that was last reached.
    pub peer: Option<String>,
    pub address: Option<String>,
    /// Two for a moment, while a new stream evicts an old one.
    pub streams: usize,
    pub error: Option<String>,
    logged: Vec<String>,
    changed: Option<Instant>,
}

#[derive(Default)]
pub(crate) struct Roster(Mutex<BTreeMap<End, Entry>>);

impl Roster {
    pub fn entries(&self) -> BTreeMap<End, Entry> {
        self.0.lock().clone()
    }

    pub fn up<'a>(&'a self, end: &'a End, peer: &str, address: &str) -> Up<'a> {
        self.update(end, |entry| {
            entry.streams += 1;
            (entry.peer, entry.address, entry.error) =
                (Some(peer.to_owned()), Some(address.to_owned()), None);
            if entry.is_news("") {
                info!(bridge = end.bridge(), peer, address, "a bridge is up");
            }
        });
        Up { roster: self, end, since: Instant::now() }
    }

    pub fn failed(&self, end: &End, reason: &str) {
        let reason: String = reason.chars().take(REASON_CHARS_MAX).collect();
        self.update(end, |entry| {
            if entry.is_news(&reason) {
                warn!(bridge = end.bridge(), peer = entry.peer, reason, "a bridge is down");
            }
            entry.error = Some(reason);
        });
    }

    fn update(&self, end: &End, change: impl FnOnce(&mut Entry)) {
        let mut entries = self.0.lock();
        let entry = entries.entry(end.clone()).or_default();
        if let End::Accepted { peer, .. } = end {
            entry.peer = Some(peer.clone());
        }
        entry.changed = Some(Instant::now());
        change(entry);

        let strangers =
            entries.iter().filter(|(end, entry)| matches!(end, End::Accepted { .. }) && entry.streams == 0);
        if strangers.clone().count() > STRANGERS_MAX
            && let Some(oldest) = strangers.min_by_key(|(_, entry)| entry.changed).map(|(end, _)| end.clone())
        {
            entries.remove(&oldest);
        }
    }
}

impl Entry {
    /// The empty reason stands for coming up.
    fn is_news(&mut self, reason: &str) -> bool {
        let is_news = !self.logged.iter().any(|logged| logged == reason);
        if is_news {
            if self.logged.len() == REASONS_LOGGED_MAX {
                self.logged.remove(0);
            }
            self.logged.push(reason.to_owned());
        }
        is_news
    }
}

/// A link that counts as up for as long as this lives.
pub(crate) struct Up<'a> {
    roster: &'a Roster,
    end: &'a End,
    since: Instant,
}

impl Up<'_> {
    /// Whether the link has lasted long enough to have ended an outage.
    pub fn end(self, ending: &Ending) -> bool {
        let (roster, end, was_steady) = (self.roster, self.end, self.since.elapsed() >= STEADY);
        drop(self);
        roster.failed(end, &ending.to_string());
        was_steady
    }
}

impl Drop for Up<'_> {
    fn drop(&mut self) {
        self.roster.update(self.end, |entry| {
            entry.streams -= 1;
            if self.since.elapsed() >= STEADY {
                entry.logged.clear();
            }
        });
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn refused_peers_cannot_crowd_out_a_link_that_is_up() {
        let roster = Roster::default();
        let from = |peer: String| End::Accepted { bridge: "b".to_owned(), peer };
        let steady = from("steady".to_owned());
        let _up = roster.up(&steady, "steady", "127.0.0.1:1");
        (0..2 * STRANGERS_MAX).for_each(|number| roster.failed(&from(number.to_string()), "refused"));
        let entries = roster.entries();
        assert_eq!((entries.len(), entries[&steady].streams), (STRANGERS_MAX + 1, 1));
    }
}
