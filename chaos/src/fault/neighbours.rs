//! Clients that misbehave, each in its own way and on destinations of its own. They speak STOMP, byte by byte.

use std::io::{self, Read, Write};
use std::net::{SocketAddr, TcpStream};
use std::thread;
use std::time::{Duration, Instant};

/// Makes the queue `noisy.full` hold its producers, and `noisy.ticks` refuse them.
pub const POLICIES: &str = "
[[policy]]
queue = 'noisy.full'
max_messages = 1

[[policy]]
queue = 'noisy.ticks'
max_messages = 100
when_full = 'refuse'
";

/// The longest that one read or write blocks.
const STEP: Duration = Duration::from_millis(20);
const LARGE: usize = 10 << 20;
const TRANSACTION: &str = "transaction:t\n";

/// Where the neighbours live, and until when.
#[derive(Clone, Copy)]
pub struct Street {
    pub stomp: SocketAddr,
    pub http: SocketAddr,
    pub until: Instant,
}

/// It ends with the street's time, or when the broker drops it.
pub type Neighbour = fn(Street) -> io::Result<()>;

pub const ALL: [Neighbour; 10] = [
    stall_subscribers,
    commit_fan_outs,
    leave_transactions_open,
    push_at_a_full_queue,
    hang_up_on_a_backlog,
    share_a_large_message,
    select_at_great_cost,
    make_queues,
    schedule_without_end,
    crowd_the_probes,
];

fn send(to: &str, headers: &str, bytes: usize) -> String {
    format!("SEND\ndestination:{to}\ncontent-length:{bytes}\n{headers}\n{}\0", "x".repeat(bytes))
}

fn subscribe(to: &str, prefetch: u32, headers: &str) -> String {
    format!("SUBSCRIBE\nid:1\ndestination:{to}\nack:client\nactivemq.prefetchSize:{prefetch}\n{headers}\n\0")
}

impl Street {
    fn is_open(self) -> bool {
        Instant::now() < self.until
    }

    fn rest(self, time: Duration) {
        thread::sleep(time.min(self.until.saturating_duration_since(Instant::now())));
    }

    /// Logs in, and goes on with `frames`.
    fn connect(self, frames: &str) -> io::Result<TcpStream> {
        let mut socket = TcpStream::connect(self.stomp)?;
        socket.set_write_timeout(Some(STEP))?;
        socket.set_read_timeout(Some(STEP))?;
        self.write(&mut socket, &format!("CONNECT\naccept-version:1.2\nhost:drill\n\n\0{frames}"))?;
        Ok(socket)
    }

    fn connect_many(self, count: usize, frames: &str) -> io::Result<Vec<TcpStream>> {
        (0..count).map(|_| self.connect(frames)).collect()
    }

    /// Waits for a broker that does not read, as long as there is time.
    fn write(self, socket: &mut TcpStream, frames: &str) -> io::Result<()> {
        let mut rest = frames.as_bytes();
        while !rest.is_empty() && self.is_open() {
            match socket.write(rest) {
                Ok(written) => rest = &rest[written..],
                Err(error) if error.kind() == io::ErrorKind::WouldBlock => {}
                Err(error) => return Err(error),
            }
        }
        Ok(())
    }

    fn repeat(self, socket: &mut TcpStream, frames: &str, pause: Duration) -> io::Result<()> {
        while self.is_open() {
            self.write(socket, frames)?;
            self.rest(pause);
        }
        Ok(())
    }
}

fn stall_subscribers(street: Street) -> io::Result<()> {
    let _stalled = street.connect_many(100, &subscribe("/topic/noisy.prices", 1, ""))?;
    let prices = send("/topic/noisy.prices", "persistent:false\n", 1).repeat(40);
    street.repeat(&mut street.connect("")?, &prices, STEP)
}

fn commit_fan_outs(street: Street) -> io::Result<()> {
    let _stalled = street.connect_many(100, &subscribe("/topic/noisy.news", 1, ""))?;
    let sends = send("/topic/noisy.news", TRANSACTION, 1).repeat(2000);
    let frames = format!("BEGIN\n{TRANSACTION}\n\0{sends}COMMIT\n{TRANSACTION}\n\0");
    street.repeat(&mut street.connect("")?, &frames, Duration::from_secs(5))
}

fn leave_transactions_open(street: Street) -> io::Result<()> {
    let mut sockets = street.connect_many(5, &format!("BEGIN\n{TRANSACTION}\n\0"))?;
    let sends = send("/queue/noisy.orders", TRANSACTION, 1).repeat(20);
    while street.is_open() {
        sockets.iter_mut().try_for_each(|socket| street.write(socket, &sends))?;
        street.rest(STEP);
    }
    Ok(())
}

fn push_at_a_full_queue(street: Street) -> io::Result<()> {
    let (small, large) =
        (send("/queue/noisy.full", "", 100).repeat(1000), send("/queue/noisy.full", "", LARGE));
    thread::scope(|scope| {
        let bursts = [&small; 50].into_iter().chain([&large; 8]);
        let push = |burst| scope.spawn(move || street.repeat(&mut street.connect("")?, burst, STEP));
        let producers = Vec::from_iter(bursts.map(String::as_str).map(push));
        producers.into_iter().try_for_each(|producer| producer.join().expect("a producer does not panic"))
    })
}

fn hang_up_on_a_backlog(street: Street) -> io::Result<()> {
    let (mut producer, jobs) = (street.connect("")?, send("/queue/noisy.jobs", "", 1).repeat(200));
    for _ in 0..100 {
        street.write(&mut producer, &jobs)?;
        street.rest(STEP);
    }
    let mut buffer = vec![0; 1 << 16];
    while street.is_open() {
        let mut consumer = street.connect(&subscribe("/queue/noisy.jobs", 1_000_000, ""))?;
        street.rest(Duration::from_secs(1));
        while street.is_open() && consumer.read(&mut buffer).is_ok_and(|bytes| bytes > 0) {}
        drop(consumer);
        street.rest(Duration::from_secs(5));
    }
    Ok(())
}

fn share_a_large_message(street: Street) -> io::Result<()> {
    let _deaf = street.connect_many(50, &subscribe("/topic/noisy.images", 10, ""))?;
    street.repeat(&mut street.connect("")?, &send("/topic/noisy.images", "", LARGE), Duration::from_secs(10))
}

fn select_at_great_cost(street: Street) -> io::Result<()> {
    let terms = vec![format!("p LIKE '%{}x'", "_".repeat(1000)); 31].join(" OR ");
    let _choosy =
        street.connect_many(2, &subscribe("/topic/noisy.events", 1, &format!("selector:{terms}\n")))?;
    let event = send("/topic/noisy.events", &format!("p:{}\n", "a".repeat(32_000)), 1);
    street.repeat(&mut street.connect("")?, &event, Duration::from_millis(200))
}

/// Fewer than the nodes allow, so that others can still make theirs.
fn make_queues(street: Street) -> io::Result<()> {
    let mut socket = street.connect("")?;
    for first in (0..15_000).step_by(20) {
        let sends = (first..first + 20).map(|number| send(&format!("/queue/noisy.device.{number}"), "", 1));
        street.write(&mut socket, &sends.collect::<String>())?;
        street.rest(STEP);
    }
    street.rest(Duration::MAX);
    Ok(())
}

fn schedule_without_end(street: Street) -> io::Result<()> {
    let _socket = street.connect(&send(
        "/queue/noisy.ticks",
        "AMQ_SCHEDULED_PERIOD:1\nAMQ_SCHEDULED_REPEAT:-1\n",
        1,
    ))?;
    street.rest(Duration::MAX);
    Ok(())
}

fn crowd_the_probes(street: Street) -> io::Result<()> {
    let _silent = (0..200).map(|_| TcpStream::connect(street.http)).collect::<io::Result<Vec<_>>>()?;
    street.rest(Duration::from_secs(10));
    Ok(())
}
