//! The counts from both sides, and everything that is still on Classic.

use std::collections::{BTreeMap, BTreeSet, HashMap};

use ferrymq_core::Destination;
use serde_json::{Value, json};

use super::classic::Place;
use crate::cli::Failure;
use crate::cli::output::{Format, plain, table};

#[derive(Clone, Copy)]
pub struct Size {
    pub messages: u64,
    /// Otherwise there may be more.
    pub exact: bool,
}

#[derive(Default)]
pub struct Row {
    /// Consumed on Classic.
    pub taken: u64,
    /// Confirmed by FerryMQ.
    pub stored: u64,
    /// FerryMQ had them from a run that was cut short.
    pub stored_earlier: u64,
    /// On Classic; `None` if that is not known.
    pub left: Option<Size>,
    pub obstacle: Option<String>,
}

impl Row {
    pub fn is_drained(&self) -> bool {
        self.obstacle.is_none() && self.left.is_some_and(|left| left.exact && left.messages == 0)
    }
}

#[derive(Default)]
pub struct Report {
    pub dry_run: bool,
    /// By the name of the place.
    pub rows: BTreeMap<String, Row>,
    pub scheduled: BTreeMap<Destination, u64>,
    /// Those that are not about one place.
    pub problems: BTreeSet<String>,
    pub other_clients: usize,
    /// Whether Classic may have queues or subscriptions that have no row.
    pub passes_over: bool,
}

impl Report {
    pub fn row(&mut self, place: &Place) -> &mut Row {
        self.rows.entry(place.name.to_string()).or_default()
    }

    /// While one backlog fills Classic's memory, it shows too little of the others, or nothing. So a place that looks
    /// empty is known to be so only if all do.
    pub fn settle_counts(&mut self) {
        let looks_empty = |row: &Row| row.left.is_some_and(|left| left.messages == 0);
        if !self.passes_over && self.rows.values().all(looks_empty) {
            self.rows.values_mut().filter_map(|row| row.left.as_mut()).for_each(|left| left.exact = true);
        }
    }

    fn not_moved(&self) -> Vec<String> {
        let places = self.rows.iter().filter_map(|(name, row)| match (&row.obstacle, row.left) {
            (Some(why), _) => Some(format!("{name}: {why}")),
            (None, Some(Size { messages: left @ 1.., .. })) if !self.dry_run => {
                Some(format!("{name}: Classic still counts {left} and hands out no more, as when another backlog fills its memory"))
            }
            _ => None,
        });
        let scheduled = self.scheduled.iter().map(|(to, count)| {
            format!("{to}: {count} scheduled, which Classic hands out only when due; run again after that")
        });
        places.chain(scheduled).chain(self.problems.iter().cloned()).collect()
    }

    /// `here` has what each place holds on FerryMQ.
    pub fn show(&self, format: &Format, here: HashMap<String, u64>) -> Result<(), Failure> {
        let row = |(name, row): (&String, &Row)| {
            json!({
                "name": name,
                "taken": row.taken,
                "stored": row.stored,
                "stored_earlier": row.stored_earlier,
                "on_classic": row.left.map(|left| left.messages),
                "on_classic_exact": row.left.is_some_and(|left| left.exact),
                "on_ferrymq": here.get(name),
                "obstacle": row.obstacle,
            })
        };
        let rows = Vec::from_iter(self.rows.iter().map(row));
        let scheduled = BTreeMap::from_iter(self.scheduled.iter().map(|(to, count)| (to.to_string(), count)));
        let answer = json!({
            "dry_run": self.dry_run,
            "destinations": rows,
            "scheduled": scheduled,
            "not_moved": self.not_moved(),
            "other_clients": self.other_clients,
        });
        format.show(&answer, |_| self.for_people(&rows))
    }

    fn for_people(&self, rows: &[Value]) -> String {
        const COUNTS: [&str; 5] = ["taken", "stored", "stored_earlier", "on_classic", "on_ferrymq"];
        let is_bound = |row: &Value| row["on_classic"].is_number() && row["on_classic_exact"] == false;
        let mut total = json!({ "name": "total", "on_classic_exact": !rows.iter().any(is_bound) });
        for key in COUNTS {
            total[key] = json!(rows.iter().filter_map(|row| row[key].as_u64()).sum::<u64>());
        }
        let lines = rows.iter().chain([&total]).map(|row| {
            let [taken, stored, earlier, left, here] = COUNTS.map(|key| row[key].clone());
            let left = if is_bound(row) { json!(format!("{left}+")) } else { left };
            [row["name"].clone(), taken, stored, earlier, left, here]
        });
        let mut parts = vec![if self.dry_run {
            table(
                ["DESTINATION", "ON CLASSIC", "ON FERRYMQ"],
                lines.map(|[name, .., left, here]| [name, left, here]),
            )
        } else {
            table(["DESTINATION", "TAKEN", "STORED", "STORED EARLIER", "ON CLASSIC", "ON FERRYMQ"], lines)
        }];
        if is_bound(&total) {
            parts.push("A + means at least so many; --from-jolokia gives exact counts.".to_owned());
        }
        let not_moved = String::from_iter(self.not_moved().iter().map(|line| format!("\n  {}", plain(line))));
        if !not_moved.is_empty() {
            parts.push(format!(
                "{}:{not_moved}",
                if self.dry_run { "Would not be moved" } else { "Not moved" }
            ));
        }
        if self.other_clients > 0 {
            let count = self.other_clients;
            parts.push(format!(
                "Other clients connected to Classic: {count}. Run this again once they have left."
            ));
        }
        parts.extend(self.dry_run.then(|| "This was a dry run: nothing was moved.".to_owned()));
        parts.join("\n\n")
    }

    pub fn verdict(&self) -> Result<(), Failure> {
        match self.not_moved().is_empty() {
            true => Ok(()),
            false if self.dry_run => Err(Failure::new("not everything could be moved now")),
            false => {
                Err(Failure::new("not everything was moved; the rest is still on Classic, for another run"))
            }
        }
    }
}
