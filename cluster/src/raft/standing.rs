//! A node's place in its group: its role, its vote and the members.
//!
//! openraft announces these together with the time of the leader's last call, so on a standby every append would wake
//! all who watch them.

use openraft::async_runtime::watch::WatchReceiver;
use openraft::metrics::RaftServerMetrics;
use openraft::type_config::alias::WatchReceiverOf;
use tokio::sync::watch;

use super::types::Types;

pub(super) type Standing = RaftServerMetrics<Types>;

/// The channel closes when Raft's task ends, even by a panic.
pub(super) fn watch(mut server: WatchReceiverOf<Types, Standing>) -> watch::Receiver<Standing> {
    let timeless = |metrics: &Standing| Standing { last_leader_contact: None, ..metrics.clone() };
    let (sender, receiver) = watch::channel(timeless(&server.borrow_watched()));
    tokio::spawn(async move {
        while server.changed().await.is_ok() {
            let now = timeless(&server.borrow_watched());
            sender.send_if_modified(|known| std::mem::replace(known, now) != *known);
        }
    });
    receiver
}

#[cfg(test)]
mod tests {
    use openraft::ServerState;
    use openraft::async_runtime::watch::WatchSender;
    use openraft::type_config::TypeConfigExt;

    use super::*;
    use crate::raft::types::Vote;

    #[tokio::test]
    async fn a_new_role_wakes_watchers_and_a_call_from_the_leader_does_not() {
        let standby = Standing {
            id: 1,
            vote: Vote::new_committed(1, 2),
            state: ServerState::Follower,
            current_leader: Some(2),
            last_leader_contact: None,
            membership_config: Default::default(),
            committed_membership_config: Default::default(),
        };
        let called = Standing { last_leader_contact: Some(Types::now().into()), ..standby.clone() };
        let candidate = Standing { state: ServerState::Candidate, ..standby.clone() };
        for (next, wakes) in [(called, false), (candidate, true)] {
            let (raft, server) = Types::watch_channel(standby.clone());
            let mut standing = watch(server);
            raft.send(next).unwrap();
            drop(raft);
            assert_eq!(standing.changed().await.is_ok(), wakes);
        }
    }
}
