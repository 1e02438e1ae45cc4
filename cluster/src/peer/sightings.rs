//! Where peers that go by host names were last found.
//!
//! A name server may give a moved node's old address for half a minute, or not answer at all. So a dial that makes no
//! headway by name also tries the address at which that node has called from and answered.

use std::collections::HashMap;
use std::io;
use std::net::SocketAddr;
use std::pin::pin;
use std::time::Duration;

use ferrymq_host::{Host, Socket};
use futures_util::future::{Either, select};
use parking_lot::Mutex;
use tokio::time::{Instant, sleep, timeout};

/// How long one way to a peer is tried alone.
const HEAD_START: Duration = Duration::from_millis(10);
/// How long a name that has lost goes second. A lookup cannot be cancelled, so this also bounds the threads that a
/// silent name server can hold.
const NAME_DISTRUSTED: Duration = Duration::from_secs(5);
/// When an address at which the node did not answer is tried again.
const CHECK_AGAIN: Duration = Duration::from_secs(5);

/// By the member's "host:port".
#[derive(Default)]
pub(crate) struct Sightings(Mutex<HashMap<String, Sighting>>);

#[derive(Clone, Copy)]
struct Sighting {
    at: SocketAddr,
    since: Instant,
    confirmed: bool,
    first_until: Instant,
}

impl Sightings {
    /// The member at `address` may be `at` another. Returns whether that is news, to be checked and confirmed.
    pub fn suspect(&self, address: &str, at: SocketAddr) -> bool {
        let (mut all, now) = (self.0.lock(), Instant::now());
        let is_known = |it: &Sighting| it.at == at && (it.confirmed || now < it.since + CHECK_AGAIN);
        let is_news = !all.get(address).is_some_and(is_known);
        if is_news {
            all.insert(address.to_owned(), Sighting { at, since: now, confirmed: false, first_until: now });
        }
        is_news
    }

    pub fn confirmed(&self, address: &str) -> Option<SocketAddr> {
        self.0.lock().get(address).filter(|sighting| sighting.confirmed).map(|sighting| sighting.at)
    }

    pub fn confirm(&self, address: &str, at: SocketAddr) {
        self.update(address, at, |sighting| sighting.confirmed = true);
    }

    fn update(&self, address: &str, at: SocketAddr, change: impl FnOnce(&mut Sighting)) {
        self.0.lock().get_mut(address).filter(|sighting| sighting.at == at).map(change);
    }

    pub async fn dial(&self, host: &Host, address: &str) -> io::Result<Socket> {
        let sighting = self.0.lock().get(address).copied().filter(|sighting| sighting.confirmed);
        let Some(Sighting { at, first_until, .. }) = sighting else { return host.dial(address).await };
        let by_name = host.dial(address);
        let by_sighting = async { host.dial(&at.to_string()).await };
        if Instant::now() < first_until {
            return race(by_sighting, by_name).await;
        }
        let distrust = |sighting: &mut Sighting| sighting.first_until = Instant::now() + NAME_DISTRUSTED;
        race(by_name, async { by_sighting.await.inspect(|_| self.update(address, at, distrust)) }).await
    }
}

/// The first to succeed. If neither does, a refusal is the error that tells most.
async fn race<T>(
    first: impl Future<Output = io::Result<T>>,
    second: impl Future<Output = io::Result<T>>,
) -> io::Result<T> {
    let second = async {
        sleep(HEAD_START).await;
        second.await
    };
    match select(pin!(first), pin!(second)).await {
        Either::Left((Ok(won), _)) | Either::Right((Ok(won), _)) => Ok(won),
        Either::Left((Err(error), other)) => after(error, other).await,
        Either::Right((Err(error), other)) => after(error, other).await,
    }
}

/// A refusal is how a dead master is noticed, so it does not wait long for the other way, which may lead nowhere.
async fn after<T>(error: io::Error, other: impl Future<Output = io::Result<T>>) -> io::Result<T> {
    if error.kind() != io::ErrorKind::ConnectionRefused {
        return other.await;
    }
    timeout(HEAD_START * 10, other).await.ok().and_then(Result::ok).ok_or(error)
}

#[cfg(test)]
mod tests {
    use std::future::{pending, ready};
    use std::io::ErrorKind::{ConnectionRefused, NotFound};

    use super::*;

    #[tokio::test]
    async fn the_second_way_is_taken_only_when_the_first_fails_or_hangs() {
        assert_eq!(race(ready(Ok(1)), ready(Ok(2))).await.unwrap(), 1);
        assert_eq!(race(ready(Err(NotFound.into())), ready(Ok(2))).await.unwrap(), 2);
        assert_eq!(race(pending(), ready(Ok(2))).await.unwrap(), 2);
    }

    #[tokio::test]
    async fn a_refusal_is_reported_whatever_becomes_of_the_other_way() {
        let fails = |kind: io::ErrorKind| ready(io::Result::<()>::Err(kind.into()));
        for outcome in [
            race(fails(ConnectionRefused), pending()).await,
            race(pending(), fails(ConnectionRefused)).await,
            race(fails(ConnectionRefused), fails(NotFound)).await,
            race(fails(NotFound), fails(ConnectionRefused)).await,
        ] {
            assert_eq!(outcome.unwrap_err().kind(), ConnectionRefused);
        }
    }
}
