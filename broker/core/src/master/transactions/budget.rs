//! The memory that transactions may take together: half of `limits.transit_bytes`.
//!
//! Holding a transaction's send until another ends could wait for ever, and would let one client stop the others. So
//! the largest open transaction fails instead.

use crate::settings::Limits;

/// Prepared branches cannot be given up, so open transactions keep this share whatever those take.
const SHARE_KEPT_FOR_OPEN: u64 = 8;

#[derive(Default)]
pub struct Budget {
    open: u64,
    prepared: u64,
}

fn allowance(limits: &Limits) -> u64 {
    limits.transit_bytes / 2
}

impl Budget {
    pub fn used(&self) -> u64 {
        self.open + self.prepared
    }

    fn account(&mut self, is_prepared: bool) -> &mut u64 {
        if is_prepared { &mut self.prepared } else { &mut self.open }
    }

    pub fn charge(&mut self, bytes: u64, is_prepared: bool) {
        *self.account(is_prepared) += bytes;
    }

    pub fn refund(&mut self, bytes: u64, is_prepared: bool) {
        *self.account(is_prepared) -= bytes;
    }

    /// Why the largest open transaction must fail, if it must.
    pub fn excess(&self, limits: &Limits) -> Option<String> {
        let allowance = allowance(limits);
        (self.used() > allowance && self.open > allowance / SHARE_KEPT_FOR_OPEN).then(|| {
            format!(
                "transactions may take {allowance} bytes of memory together, and this one takes the most; commit \
                 sooner or raise limits.transit_bytes"
            )
        })
    }

    /// Why no further branch that has sent anything may be prepared.
    pub fn obstacle_to_prepare(&self, limits: &Limits) -> Option<String> {
        (self.prepared >= allowance(limits)).then(|| {
            "prepared branches take all the memory for transactions; resolve some or raise limits.transit_bytes"
                .to_owned()
        })
    }
}
