//! How nodes know each other: by mutual TLS, by a shared secret, or by both.
//!
//! The secret never travels. Each side sends a fresh challenge, and answers with an HMAC of both:
//!
//! ```text
//! caller: "FERRYMQS", challenge  ->
//!                                <-  challenge
//! caller: HMAC("caller", both)   ->
//!                                <-  HMAC("callee", both), or zeros
//! ```
//! The caller goes first, so whoever merely reaches the port gets nothing to try guesses on.

use std::fmt::Debug;
use std::io;
use std::sync::Arc;

use ferrymq_host::Socket;
use futures_util::future::BoxFuture;
use ring::hmac;
use ring::rand::{SystemRandom, generate};
use tokio::io::{AsyncReadExt, AsyncWriteExt};

pub(super) const SECRET_PREFACE: &[u8; 8] = b"FERRYMQS";
const CALLER: &[u8] = b"ferrymq peer caller";
const CALLEE: &[u8] = b"ferrymq peer callee";

/// A challenge, or an answer.
type Block = [u8; 32];

/// The default asks nothing of a peer.
#[derive(Clone, Debug, Default)]
pub struct Guard {
    pub tls: Option<Arc<dyn PeerTls>>,
    pub secret: Option<Secret>,
}

/// Makes handshakes that succeed only with another node of this broker. An error names the cause.
pub trait PeerTls: Debug + Send + Sync {
    fn connect(&self, socket: Socket) -> BoxFuture<'_, io::Result<Socket>>;

    fn accept(&self, socket: Socket) -> BoxFuture<'_, io::Result<Socket>>;
}

#[derive(Clone, Debug)]
pub struct Secret(hmac::Key);

impl Secret {
    pub fn new(text: &str) -> Self {
        Self(hmac::Key::new(hmac::HMAC_SHA256, text.as_bytes()))
    }

    /// The caller's part.
    pub(super) async fn offer(&self, socket: &mut Socket) -> io::Result<()> {
        let ours = challenge()?;
        send(socket, &[SECRET_PREFACE, &ours[..]].concat()).await?;
        let theirs = receive(socket).await?;
        send(socket, hmac::sign(&self.0, &[CALLER, &ours, &theirs].concat()).as_ref()).await?;
        hmac::verify(&self.0, &[CALLEE, &ours, &theirs].concat(), &receive(socket).await?)
            .map_err(|_| differs())
    }

    /// The other part, once the preface has been read.
    pub(super) async fn demand(&self, socket: &mut Socket) -> io::Result<()> {
        let (theirs, ours) = (receive(socket).await?, challenge()?);
        send(socket, &ours).await?;
        if hmac::verify(&self.0, &[CALLER, &theirs, &ours].concat(), &receive(socket).await?).is_err() {
            send(socket, &Block::default()).await?;
            return Err(differs());
        }
        send(socket, hmac::sign(&self.0, &[CALLEE, &theirs, &ours].concat()).as_ref()).await
    }
}

fn differs() -> io::Error {
    io::Error::new(io::ErrorKind::InvalidData, "the secrets differ; give every node the same `ha.secret`")
}

fn challenge() -> io::Result<Block> {
    Ok(generate(&SystemRandom::new())
        .map_err(|_| io::Error::other("the system has no random numbers"))?
        .expose())
}

async fn send(socket: &mut Socket, bytes: &[u8]) -> io::Result<()> {
    socket.write_all(bytes).await?;
    socket.flush().await
}

async fn receive(socket: &mut Socket) -> io::Result<Block> {
    let mut block = Block::default();
    socket.read_exact(&mut block).await.map(|_| block)
}

#[cfg(test)]
mod tests {
    use super::*;

    const TEXT: &str = "correct horse battery staple";

    fn pair() -> (Socket, Socket) {
        let (near, far) = tokio::io::duplex(256);
        (Box::new(near), Box::new(far))
    }

    async fn meet(caller: &str, callee: &str) -> (bool, bool) {
        let ((mut near, mut far), caller, callee) = (pair(), Secret::new(caller), Secret::new(callee));
        let demand = async {
            far.read_u64().await?;
            callee.demand(&mut far).await
        };
        let (offered, demanded) = tokio::join!(caller.offer(&mut near), demand);
        (offered.is_ok(), demanded.is_ok())
    }

    #[tokio::test]
    async fn both_sides_learn_whether_the_secret_is_shared() {
        assert_eq!(meet(TEXT, TEXT).await, (true, true));
        assert_eq!(meet(TEXT, "another").await, (false, false));
    }

    #[tokio::test]
    async fn an_answer_is_good_neither_sent_back_nor_a_second_time() {
        let ((mut near, mut far), secret) = (pair(), Secret::new(TEXT));
        let mirror = async {
            far.read_u64().await.unwrap();
            let mut heard = Vec::new();
            for _ in 0..2 {
                let block = receive(&mut far).await.unwrap();
                send(&mut far, &block).await.unwrap();
                heard.extend(block);
            }
            heard
        };
        let (offered, heard) = tokio::join!(secret.offer(&mut near), mirror);
        assert!(offered.is_err());

        send(&mut near, &heard).await.unwrap();
        assert!(secret.demand(&mut far).await.is_err());
    }
}
