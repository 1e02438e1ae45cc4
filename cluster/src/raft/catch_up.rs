//! Streams a checkpoint and its live bodies to a node that needs more than the log still holds.
//!
//! The receiver stages the stream beside its own content and installs it only when it is whole. A broken transfer
//! starts over.

use bytesize::ByteSize;
use ferrymq_proto::peer::SnapshotPart;
use ferrymq_proto::peer::snapshot_part::Part;
use ferrymq_store::Export;
use tokio::sync::mpsc;
use tokio::time::{Instant, timeout};
use tokio_stream::wrappers::ReceiverStream;
use tonic::{Status, Streaming};
use tracing::info;

use super::link::{Link, stalled};
use super::machine::{Image, Snapshot};
use super::retention::Retention;
use super::types::Vote;
use super::{Shared, codec};

/// How many stall timeouts the receiver may take to sync and install what it was sent.
const INSTALL_STALLS: u32 = 12;

/// Returns the receiver's vote.
pub(super) async fn send(
    link: &mut Link,
    id: u64,
    retention: &Retention,
    vote: Vote,
    mut export: Export,
) -> Result<Vote, Status> {
    let (parts, outgoing) = mpsc::channel(2);
    let request = link.request(ReceiverStream::new(outgoing));
    let call = timeout(link.stall, link.client().snapshot(request)).await;
    let mut replies = call.map_err(|_| stalled())??.into_inner();

    let (node, index, started) = (&link.name, export.info().point.index, Instant::now());
    let _transfer = retention.hold_for(id, index + 1);
    info!("node {node:?} needs more than the log holds; sending it the checkpoint at index {index}");
    let mut bytes = 0;
    let mut next = codec::write_leader(vote.leader_id).map(Part::Leader);
    while let Some(part) = next {
        let sent = timeout(link.stall, parts.send(SnapshotPart { part: Some(part) })).await;
        if sent.map_err(|_| stalled())?.is_err() {
            // The call has ended, and its reply says why.
            break;
        }
        let chunk = export.next().await.map_err(internal)?;
        bytes += chunk.as_ref().map_or(0, |chunk| chunk.len() as u64);
        next = chunk.map(Part::Chunk);
    }
    drop((parts, export));

    let reply = timeout(link.stall * INSTALL_STALLS, replies.message()).await.map_err(|_| stalled())??;
    let vote = codec::read_vote(reply.unwrap_or_default())?;
    info!("sent node {node:?} the checkpoint: {} in {:.1?}", ByteSize(bytes), started.elapsed());
    Ok(vote)
}

/// Returns this node's vote.
pub(super) async fn receive(
    shared: &Shared,
    from: &str,
    mut parts: Streaming<SnapshotPart>,
) -> Result<Vote, Status> {
    let mut next = async || match timeout(shared.timeouts.stall, parts.message()).await {
        Ok(part) => part.map(|part| part.and_then(|part| part.part)),
        Err(_) => Err(stalled()),
    };
    let Some(Part::Leader(leader)) = next().await? else {
        return Err(Status::invalid_argument("a snapshot must begin by naming its leader"));
    };
    let vote = codec::read_leader_vote(Some(leader))?;
    info!("catching up: receiving a checkpoint from node {from:?}");

    let mut import = shared.store.import();
    while let Some(Part::Chunk(chunk)) = next().await? {
        import.push(chunk).await.map_err(internal)?;
    }
    let staged = import.finish().await.map_err(internal)?;
    let (meta, index) = (codec::load_checkpoint_meta(staged.info())?, staged.info().point.index);
    if meta.last_log_id.is_some_and(|last| last.leader_id > vote.leader_id) {
        return Err(Status::invalid_argument("a snapshot cannot be newer than its leader"));
    }
    let installed =
        shared.raft.install_full_snapshot(vote, Snapshot { meta, snapshot: Image::Staged(staged) });
    let reply = installed.await.map_err(internal)?;
    if reply.vote == vote {
        info!("catching up: installed the checkpoint of node {from:?} at index {index}");
    }
    Ok(reply.vote)
}

fn internal(error: impl ToString) -> Status {
    Status::internal(error.to_string())
}
