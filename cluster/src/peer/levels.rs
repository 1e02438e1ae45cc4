//! The format level in force here, and the highest that each peer has said it knows.
//!
//! Two nodes work together if each knows the level that is in force at the other.

use std::collections::BTreeMap;

use ferrymq_log::FormatLevel;
use parking_lot::Mutex;

/// Callers choose their own names, so the table has a bound.
const PEERS_MAX: usize = 256;

/// The node `behind` does not know the level that is in force at the node `ahead`.
#[derive(Debug, PartialEq, Eq, thiserror::Error)]
#[error(
    "node {ahead:?} uses format level {level} but node {behind:?} knows only levels up to {highest}; \
     run a newer FerryMQ release on {behind:?}"
)]
pub(crate) struct Mismatch {
    ahead: String,
    level: u32,
    behind: String,
    highest: u32,
}

#[derive(Default)]
pub(crate) struct Levels {
    in_force: Mutex<FormatLevel>,
    heard: Mutex<BTreeMap<String, u32>>,
}

impl Levels {
    pub fn in_force(&self) -> FormatLevel {
        *self.in_force.lock()
    }

    pub fn raise(&self, level: FormatLevel) {
        let mut in_force = self.in_force.lock();
        *in_force = level.max(*in_force);
    }

    /// As of the peer's last call or answer.
    pub fn highest_of(&self, peer: &str) -> Option<u32> {
        self.heard.lock().get(peer).copied()
    }

    /// Notes and checks what `peer` has announced to `node`, which is this one. A peer that names no highest level
    /// knows only the one that it uses.
    pub fn check(&self, node: &str, peer: &str, in_force: u32, highest: u32) -> Result<(), Mismatch> {
        let highest = highest.max(in_force);
        self.note(peer, highest);
        let (our_level, our_highest) = (self.in_force().number(), FormatLevel::HIGHEST.number());
        if in_force > our_highest {
            Err(Mismatch { ahead: peer.into(), level: in_force, behind: node.into(), highest: our_highest })
        } else if our_level > highest {
            Err(Mismatch { ahead: node.into(), level: our_level, behind: peer.into(), highest })
        } else {
            Ok(())
        }
    }

    fn note(&self, peer: &str, highest: u32) {
        let mut heard = self.heard.lock();
        if let Some(known) = heard.get_mut(peer) {
            *known = highest;
            return;
        }
        if heard.len() >= PEERS_MAX {
            heard.clear();
        }
        heard.insert(peer.to_owned(), highest);
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_peer_of_the_first_level_is_taken_until_the_level_rises() {
        let levels = Levels::default();
        assert_eq!(levels.check("new", "old", 1, 0), Ok(()));
        assert_eq!(levels.highest_of("old"), Some(1));
        levels.raise(FormatLevel::SECOND);
        let refusal = levels.check("new", "old", 1, 0).unwrap_err().to_string();
        assert!(refusal.contains(r#""new" uses format level 2 but node "old" knows only levels up to 1"#));
        assert_eq!(levels.check("new", "empty", 1, 2), Ok(()));
    }

    #[test]
    fn a_newer_peer_is_taken_until_it_uses_a_level_that_is_unknown_here() {
        let (levels, highest) = (Levels::default(), FormatLevel::HIGHEST.number());
        assert_eq!(levels.check("a", "b", highest, highest + 1), Ok(()));
        let refusal = levels.check("a", "b", highest + 1, highest + 1).unwrap_err();
        assert_eq!(refusal, Mismatch { ahead: "b".into(), level: highest + 1, behind: "a".into(), highest });
    }
}
