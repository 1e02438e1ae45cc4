//! Joins what the core counts about links with what their carriers know.

use std::collections::BTreeMap;

use ferrymq_core::bridge::{LinkStats, NetworkStats};

use crate::roster::{End, Entry};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum State {
    Up,
    /// This broker is dialing.
    Connecting,
    /// It is for the peer to dial, or the bridge is no longer configured.
    Down,
    Paused,
}

impl State {
    pub fn name(self) -> &'static str {
        match self {
            Self::Up => "up",
            Self::Connecting => "connecting",
            Self::Down => "down",
            Self::Paused => "paused",
        }
    }
}

/// One bridge to one peer, as this broker sees it.
#[derive(Clone, Debug)]
pub struct LinkReport {
    pub state: State,
    /// The other end of a link that is up. Otherwise the nodes that are being dialed, if any.
    pub address: Option<String>,
    /// Why the link is not up.
    pub error: Option<String>,
    /// `peer` is empty until one has been reached.
    pub stats: LinkStats,
}

pub(crate) fn merge(entries: BTreeMap<End, Entry>, stats: NetworkStats) -> Vec<LinkReport> {
    let NetworkStats { mut links, pauses } = stats;
    let mut reports = Vec::new();
    for (end, Entry { peer, address, streams, error, .. }) in entries {
        let (bridge, peer) = (end.bridge().to_owned(), peer.unwrap_or_default());
        let blank =
            LinkStats { bridge, peer, dialed: matches!(end, End::Dialed { .. }), ..Default::default() };
        let found = links.iter().position(|link| key(link) == key(&blank));
        let stats = found.map_or(blank, |found| links.remove(found));
        let (state, address, error) = match end {
            _ if streams > 0 && stats.up => (State::Up, address, None),
            End::Dialed { nodes, .. } => (State::Connecting, Some(nodes), error),
            End::Accepted { .. } => (State::Down, None, error),
        };
        reports.push(LinkReport { state, address, error, stats });
    }
    // Links from before this node was master. One may be to the broker that a dialer has yet to reach.
    for stats in links {
        let mut dialers = (reports.iter_mut())
            .filter(|report| stats.dialed && report.stats.dialed && report.stats.bridge == stats.bridge);
        match (dialers.next(), dialers.next()) {
            (Some(only), None) if only.stats.peer.is_empty() => only.stats = stats,
            _ => reports.push(LinkReport { state: State::Down, address: None, error: None, stats }),
        }
    }
    for report in reports.iter_mut().filter(|report| pauses.contains(&report.stats.bridge)) {
        (report.state, report.error) = (State::Paused, None);
    }
    reports.sort_by(|a, b| key(&a.stats).cmp(&key(&b.stats)));
    reports
}

fn key(link: &LinkStats) -> (&str, &str, bool) {
    (&link.bridge, &link.peer, link.dialed)
}
