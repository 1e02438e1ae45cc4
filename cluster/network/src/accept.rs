//! The end of a link that has been dialed. It needs no configuration: the hello brings the name and the rules.

use std::net::SocketAddr;
use std::sync::Arc;

use ferrymq_proto::bridge::Frame;
use ferrymq_proto::bridge::bridge_server::Bridge;
use futures_util::StreamExt;
use futures_util::stream::BoxStream;
use tokio::sync::Notify;
use tokio_stream::wrappers::ReceiverStream;
use tonic::{Request, Response, Status, Streaming};
use tracing::debug;

use crate::carrier::Carrier;
use crate::roster::End;
use crate::stream::{Reader, Writer};
use crate::{Ending, Network};

#[tonic::async_trait]
impl Bridge for Network {
    type CarryStream = BoxStream<'static, Result<Frame, Status>>;

    async fn carry(&self, request: Request<Streaming<Frame>>) -> Result<Response<Self::CarryStream>, Status> {
        let broker = request.extensions().get().unwrap_or(&self.broker);
        let carrier = Carrier::new(self, broker.connect().await)
            .map_err(|ending| Status::unavailable(ending.to_string()))?;
        let address = request.extensions().get().map(SocketAddr::to_string).unwrap_or_default();
        let logged_in: Arc<Notify> = request.extensions().get().cloned().unwrap_or_default();
        let (network, mut reader) = (self.clone(), Reader(request.into_inner()));
        let (writer, frames) = Writer::new();
        tokio::spawn(async move {
            let ending = serve(&network, carrier, &address, &logged_in, &mut reader, &writer).await;
            writer.close(&ending).await;
            reader.drain().await;
        });
        Ok(Response::new(ReceiverStream::new(frames).map(Ok).boxed()))
    }
}

async fn serve(
    network: &Network,
    mut carrier: Carrier,
    address: &str,
    logged_in: &Notify,
    reader: &mut Reader,
    writer: &Writer,
) -> Ending {
    let hello = match reader.hello().await {
        Ok(hello) => hello,
        Err(ending) => {
            debug!(address, "a bridge did not say hello: {ending}");
            return ending;
        }
    };
    // A stranger gets no entry in the roster.
    if let Err(ending) = carrier.log_in(&hello, address).await {
        return ending;
    }
    logged_in.notify_one();
    let peer = hello.broker.clone();
    let end = End::Accepted { bridge: hello.bridge.clone(), peer: peer.clone() };
    let handshake = async {
        carrier.join(hello, address, None).await?;
        writer.write(Frame { hello: Some(carrier.hello()), ..Frame::default() }).await?;
        // The peer says whether it could join too.
        reader.read().await
    };
    if let Err(ending) = handshake.await {
        network.roster.failed(&end, &ending.to_string());
        return ending;
    }
    let up = network.roster.up(&end, &peer, address);
    let ending = carrier.carry(&peer, reader, writer).await;
    up.end(&ending);
    ending
}
