//! Tells a resend from a new message: by the durable audit, and by every send of this epoch, pending and
//! non-persistent ones too.

use ferrymq_proto::record::record::Kind;

use crate::audit::{Audit, Stamp};
use crate::master::epoch::{Epoch, Unit, Waiter};
use crate::message::Head;

#[derive(Default)]
pub struct Duplicates {
    recent: Audit,
    /// A record that shrinks the durable audit is pending.
    forgetting: bool,
    dropped: u64,
}

impl Duplicates {
    pub fn contains(&self, epoch: &Epoch, stamp: Stamp) -> bool {
        self.recent.contains(stamp) || epoch.durable().audit().contains(stamp)
    }

    pub fn is_resend(&self, epoch: &Epoch, head: &Head, user: &str) -> bool {
        Stamp::all_of(head, user).any(|stamp| self.contains(epoch, stamp))
    }

    /// Remembers a send that is being stored: across failover too, if it is `durable`.
    pub fn remember(&mut self, unit: &mut Unit, stamps: impl IntoIterator<Item = Stamp>, durable: bool) {
        for stamp in stamps {
            self.recent.add(&stamp.record());
            if let Some(count) = self.recent.excess(unit.settings().limits.audit_ranges) {
                self.recent.forget(count);
            }
            if durable {
                unit.write(Kind::Audit(stamp.record()));
            }
        }
    }

    /// Keeps the durable audit within its limit.
    pub fn trim(&mut self, unit: &mut Unit) {
        let excess = unit.durable().audit().excess(unit.settings().limits.audit_ranges);
        if let Some(count) = excess.filter(|_| !self.forgetting) {
            self.forgetting = true;
            unit.write(Kind::ForgetProducers(count));
            unit.eventually(Waiter::ProducersForgotten);
        }
    }

    pub fn trimmed(&mut self) {
        self.forgetting = false;
    }

    pub fn count_dropped(&mut self) {
        self.dropped += 1;
    }

    pub fn dropped(&self) -> u64 {
        self.dropped
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_a_durable_send_is_remembered_by_the_next_master() {
        let (durable, fleeting) = (Stamp::of_imported("a", 1), Stamp::of_imported("b", 1));
        let (mut epoch, mut duplicates) = (Epoch::for_test(), Duplicates::default());
        duplicates.remember(&mut epoch.unit(), [durable], true);
        duplicates.remember(&mut epoch.unit(), [fleeting], false);
        assert!(duplicates.contains(&epoch, durable) && duplicates.contains(&epoch, fleeting));

        epoch.commit_all();
        assert_eq!([durable, fleeting].map(|it| Duplicates::default().contains(&epoch, it)), [true, false]);
    }
}
