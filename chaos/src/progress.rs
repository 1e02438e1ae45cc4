//! What the user sees during a run, on standard error: a line for each fault and, on a terminal, running totals.

use std::fmt::Display;
use std::io::{self, IsTerminal, Write};
use std::sync::Arc;
use std::time::Duration;

use crate::history::{Recorder, seconds};

const CLEAR_LINE: &str = "\r\x1b[K";

/// A reader that has gone away is no reason to leave a fault unhealed, so this never fails.
pub fn say(line: impl Display) {
    let clear = if io::stderr().is_terminal() { CLEAR_LINE } else { "" };
    let line = line.to_string().replace(|c: char| c.is_control() && c != '\n', " ");
    writeln!(io::stderr(), "{clear}{line}").ok();
}

/// Keeps the last line of a terminal up to date.
pub async fn tick(recorder: Arc<Recorder>) {
    while io::stderr().is_terminal() {
        let (now, tally) = (seconds(recorder.now()), recorder.tally().clone());
        let (confirmed, delivered) = (tally.confirmed, tally.delivered);
        let master = tally.master.map_or("none".to_owned(), |master| master.node.escape_debug().to_string());
        write!(
            io::stderr(),
            "{CLEAR_LINE}{now:7.1} s  {confirmed} confirmed, {delivered} delivered, master {master}"
        )
        .ok();
        tokio::time::sleep(Duration::from_millis(200)).await;
    }
}
