//! The client's task: writes what the handles queue, and routes responses and dispatches back to them.

use std::sync::Arc;

use parking_lot::Mutex;
use rustc_hash::FxHashMap;
use tokio::io::{AsyncRead, AsyncWrite};
use tokio::sync::{Notify, mpsc, oneshot};

use super::{Answer, ClientError};
use crate::codec::{Command, ConsumerInfo, Header, KeepAliveInfo, MessageDispatch};
use crate::stream::{FrameReader, FrameWriter, Greeted};

const QUEUED_MAX: usize = 256;

type Waiter = oneshot::Sender<Result<Command, ClientError>>;

pub(super) struct Driver {
    queue: mpsc::Sender<(Command, Option<Waiter>)>,
    routes: Mutex<Routes>,
    stop: Notify,
}

#[derive(Default)]
struct Routes {
    waiters: FxHashMap<i32, Waiter>,
    consumers: FxHashMap<i64, mpsc::Sender<MessageDispatch>>,
    durable_subscriptions: Option<Vec<ConsumerInfo>>,
    /// Why the connection ended.
    end: Option<ClientError>,
}

impl Driver {
    pub fn spawn<R, W>(greeted: Greeted<R, W>) -> Arc<Self>
    where
        R: AsyncRead + Unpin + Send + 'static,
        W: AsyncWrite + Unpin + Send + 'static,
    {
        let Greeted { agreement, mut reader, writer, .. } = greeted;
        if let Some(inactivity) = agreement.inactivity {
            reader.watch(agreement.initial_delay, inactivity);
        }
        let (queue, mut queued) = mpsc::channel(QUEUED_MAX);
        let handle = Arc::new(Self { queue, routes: Mutex::default(), stop: Notify::new() });
        let driver = handle.clone();
        tokio::spawn(async move {
            let result = tokio::select! {
                result = driver.read(reader) => result,
                result = driver.write(writer, &mut queued) => result,
                () = driver.stop.notified() => Ok(()),
            };
            let end = result.err().unwrap_or(ClientError::Closed);
            let mut routes = driver.routes.lock();
            routes.waiters.drain().for_each(|(_, waiter)| drop(waiter.send(Err(end.clone()))));
            routes.consumers.clear();
            routes.end = Some(end);
        });
        handle
    }

    pub fn stop(&self) {
        self.stop.notify_one();
    }

    pub fn end(&self) -> ClientError {
        self.routes.lock().end.clone().unwrap_or(ClientError::Closed)
    }

    pub async fn tell(&self, command: Command) -> Result<(), ClientError> {
        self.queue.send((command, None)).await.map_err(|_| self.end())
    }

    pub async fn ask(&self, command: Command) -> Result<Answer, ClientError> {
        let (waiter, answer) = oneshot::channel();
        self.queue.send((command, Some(waiter))).await.map_err(|_| self.end())?;
        Ok(answer)
    }

    pub async fn request(&self, command: Command) -> Result<Command, ClientError> {
        self.ask(command).await?.await.map_err(|_| self.end())?
    }

    /// Sends a last command and waits for the broker to hang up.
    pub async fn finish(&self, command: Command) {
        if self.tell(command).await.is_ok() {
            self.queue.closed().await;
        }
    }

    pub fn subscribe(&self, consumer: i64, capacity: usize) -> mpsc::Receiver<MessageDispatch> {
        let (sender, dispatches) = mpsc::channel(capacity);
        let mut routes = self.routes.lock();
        if routes.end.is_none() {
            routes.consumers.insert(consumer, sender);
        }
        dispatches
    }

    pub fn unsubscribe(&self, consumer: i64) {
        self.routes.lock().consumers.remove(&consumer);
    }

    pub fn take_durable_subscriptions(&self) -> Option<Vec<ConsumerInfo>> {
        self.routes.lock().durable_subscriptions.take()
    }

    async fn read(&self, mut reader: FrameReader<impl AsyncRead + Unpin>) -> Result<(), ClientError> {
        while let Some(command) = reader.next().await? {
            let (id, answer) = match command {
                Command::Response(ref response) => (response.correlation_id, Ok(command)),
                Command::IntegerResponse(ref response) => (response.correlation_id, Ok(command)),
                Command::DataArrayResponse(ref response) => (response.correlation_id, Ok(command)),
                Command::ExceptionResponse(response) => {
                    (response.correlation_id, Err(ClientError::refused(response.exception)))
                }
                Command::MessageDispatch(dispatch) => {
                    let consumer = self.routes.lock().consumers.get(&dispatch.consumer.value).cloned();
                    if let Some(consumer) = consumer {
                        // This fails only if the consumer was dropped just now.
                        let _ = consumer.send(dispatch).await;
                    }
                    continue;
                }
                Command::KeepAliveInfo(info) if info.header.response_required => {
                    // If the queue is full, the broker is about to hear from us anyway.
                    let _ = self.queue.try_send((KeepAliveInfo::default().into(), None));
                    continue;
                }
                Command::BrokerSubscriptionInfo(info) => {
                    self.routes.lock().durable_subscriptions = Some(info.subscriptions.unwrap_or_default());
                    continue;
                }
                // A one-way command failed, and there is no call left to tell.
                Command::ConnectionError(error) => return Err(ClientError::refused(error.exception)),
                _ => continue,
            };
            if let Some(waiter) = self.routes.lock().waiters.remove(&id) {
                let _ = waiter.send(answer);
            }
        }
        Ok(())
    }

    async fn write(
        &self,
        mut writer: FrameWriter<impl AsyncWrite + Unpin>,
        queued: &mut mpsc::Receiver<(Command, Option<Waiter>)>,
    ) -> Result<(), ClientError> {
        let mut command_id = 0_i32;
        loop {
            let mut next = tokio::select! {
                next = queued.recv() => next,
                keep_alive = writer.idle() => Some((keep_alive, None)),
            };
            while let Some((mut command, waiter)) = next {
                command_id = command_id.wrapping_add(1);
                *command.header_mut() = Header { command_id, response_required: waiter.is_some() };
                if let Some(waiter) = waiter {
                    self.routes.lock().waiters.insert(command_id, waiter);
                }
                writer.push(&command);
                next = if writer.has_room() { queued.try_recv().ok() } else { None };
            }
            writer.flush().await?;
        }
    }
}
