//! Finds out that this node has lost its master by being cut off. Its clients are then better off at another node.
//!
//! Peers that refuse connections are down and serve nobody, so they are no reason to send a client away.

use std::sync::Arc;

use futures_util::future::{join, join_all};
use tokio::time::sleep;
use tonic::Code;
use tracing::warn;

use super::Shared;

/// One round can fall between two nodes' noticing the same event.
const ROUNDS: u8 = 2;

pub(super) async fn watch(shared: Arc<Shared>) {
    loop {
        shared.view.master_known().await;
        shared.view.master.subscribe().wait_for(Option::is_none).await.ok();
        tokio::select! {
            () = shared.view.master_known() => {}
            () = keep_asking(&shared) => {}
        }
        shared.view.cut_off.send_replace(false);
    }
}

async fn keep_asking(shared: &Shared) {
    let mut rounds = 0;
    loop {
        rounds = if may_serve_elsewhere(shared).await { ROUNDS.min(rounds + 1) } else { 0 };
        let was_cut_off = shared.view.cut_off.send_replace(rounds == ROUNDS);
        if rounds == ROUNDS && !was_cut_off {
            warn!("this node is cut off from the others; it closes new connections, so that clients move on");
        }
    }
}

/// Whether a peer knows of a master, or the silent ones could have one. Takes half an election timeout.
async fn may_serve_elsewhere(shared: &Shared) -> bool {
    let (members, patience) = (shared.metrics().membership_config, shared.timeouts.election / 2);
    let voters =
        Vec::from_iter(members.voter_ids().filter_map(|id| Some(members.get_node(&id)?.name.clone())));
    let probe = async |name: &String| shared.link(name, None).try_probe(patience).await;
    let probes = Vec::from_iter(voters.iter().filter(|name| **name != shared.gate.node).map(probe));
    let (replies, ()) = join(join_all(probes), sleep(patience)).await;
    let silent =
        replies.iter().filter(|reply| reply.as_ref().is_err_and(|it| it.code() == Code::DeadlineExceeded));
    silent.count() > voters.len() / 2 || replies.iter().flatten().any(|reply| reply.knows_master)
}
