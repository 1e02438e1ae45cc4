//! The metrics that every node has of itself.

use std::fs;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::UNIX_EPOCH;

use ferrymq_broker::Usage;
use ferrymq_cluster::raft;

use super::sheet::{Sheet, flag, labels};
use crate::http::View;
use crate::http::status::raft_status;

pub(super) fn write(sheet: &mut Sheet, view: &View) {
    let config = &view.config;
    let identity =
        [("name", &*config.node), ("mode", config.ha.mode_name()), ("version", env!("CARGO_PKG_VERSION"))];
    sheet.gauges("node", "Always 1; its labels say what is running", [(labels(identity), 1.0)]);
    sheet.gauge("uptime_seconds", "Since the process started", view.started.elapsed().as_secs());
    sheet.gauge("resident_memory_bytes", "The memory of the process", resident_bytes());
    sheet.gauge("master", "1 on the master", u64::from(view.is_master()));
    sheet.gauge("master_known", "1 if this node knows of a master", u64::from(view.master().is_some()));
    let admission = &view.clients.admission;
    sheet.gauge("node_connections", "Clients at this node, relayed ones included", admission.open() as u64);
    sheet.gauge(
        "node_connections_limit",
        "The most clients that this node takes",
        u64::from(admission.limit),
    );

    let transit = view.broker.transit();
    let parts =
        |read: fn(&Usage) -> u64| transit.usage().map(|it| (labels([("part", it.part)]), read(&it) as f64));
    sheet.gauges("transit_bytes", "Memory for messages on their way", parts(|it| it.bytes));
    sheet.gauges(
        "transit_limit_bytes",
        "Each part's share of limits.transit_bytes",
        parts(|it| it.limit_bytes),
    );
    sheet.gauge(
        "held_connections",
        "Those that have waited a second for room or memory",
        transit.held_connections(),
    );
    let help = "Connections dropped for keeping memory that others needed";
    sheet.counter("transit_connections_dropped", help, transit.dropped_connections());

    sheet.counter("logins_refused", "Logins that this node has refused", view.broker.logins().refused());
    let is_set = |flag: &AtomicBool| u64::from(flag.load(Ordering::Relaxed));
    sheet.gauge("config_refused", "1 if the latest reload was refused", is_set(&view.reloads.refused));
    sheet.gauge(
        "config_needs_restart",
        "1 if a change waits for a restart",
        is_set(&view.reloads.needs_restart),
    );

    let expiries = config.tls.expiries().into_iter().map(|(purpose, expiry)| {
        (labels([("purpose", purpose)]), expiry.duration_since(UNIX_EPOCH).unwrap_or_default().as_secs_f64())
    });
    sheet.gauges("certificate_expiry_timestamp_seconds", "When a certificate in use expires", expiries);
    sheet.counter("tls_handshakes_failed", "On this node's listeners", config.tls.handshakes_failed());
    sheet.counter(
        "tls_reloads_refused",
        "Changed certificates that were not taken",
        config.tls.reloads_refused(),
    );

    let meters = &config.store.meters;
    sheet.histogram("fsync_seconds", "Time for the fdatasync of one group commit", &meters.sync_seconds);
    let help = "Time from proposing a batch until it is durable on a quorum or the shared store";
    sheet.histogram("commit_seconds", help, view.broker.commit_seconds());
    // A former master of a shared store has left its last readings behind.
    let (used, space) = (view.disk_bytes(), meters.space());
    let space = space.filter(|_| used.is_some());
    sheet.gauge("disk_used_bytes", "What the store takes", used);
    sheet.gauge("disk_limit_bytes", "The setting limits.disk_bytes", config.store.max_bytes);
    sheet.gauge("disk_free_bytes", "Free on the store's file system", space.map(|space| space.free_bytes));
    sheet.gauge("disk_full", "1 while the store is at its disk limit", space.map(|space| space.full.into()));

    if let Some(status) = raft_status(view) {
        write_raft(sheet, &status);
    }
}

fn write_raft(sheet: &mut Sheet, status: &raft::Status) {
    sheet.gauge("raft_term", "The Raft term", status.term);
    sheet.counter("raft_elections", "Changes of leader that this process has seen", status.elections);
    sheet.gauge(
        "raft_caught_up_voter",
        "1 if this node votes and has caught up",
        u64::from(status.caught_up_voter),
    );
    // A node that replaces itself is two members of one name for a while.
    let each = |read: fn(&raft::Member) -> Option<f64>| {
        status.members.iter().filter_map(move |member| {
            Some((labels([("member", &member.name), ("id", &format!("{:016x}", member.id))]), read(member)?))
        })
    };
    sheet.gauges(
        "raft_member_voter",
        "1 for a voter, 0 for a learner",
        each(|member| Some(flag(member.voter))),
    );
    sheet.gauges("raft_member_up", "1 if the master hears from it", each(|member| member.answers.map(flag)));
    let lags = each(|member| member.lag.map(|lag| lag as f64));
    sheet.gauges("raft_member_lag_entries", "Log entries that it lacks, as the master knows", lags);
}

fn resident_bytes() -> Option<u64> {
    let status = fs::read_to_string("/proc/self/status").ok()?;
    let line = status.lines().find_map(|line| line.strip_prefix("VmRSS:"))?;
    Some(line.trim_end_matches("kB").trim().parse::<u64>().ok()? << 10)
}
