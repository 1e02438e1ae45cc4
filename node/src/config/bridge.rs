//! `[[bridge]]`: the other brokers that this one dials.

use super::reader::{Result, Table};

pub(super) fn read(root: &mut Table) -> Result<()> {
    root.refuse(&["bridge"], "this version does not support it; remove it")
}
