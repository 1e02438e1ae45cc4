//! The native API, through the client that applications use. It fails over and resends by itself.

use std::collections::VecDeque;

use bytes::Bytes;
use ferrymq_client::{Client, Confirm, Consumer, Message, Options, Subscription, Transaction};
use futures_util::future::LocalBoxFuture;
use futures_util::stream::SelectAll;
use futures_util::{FutureExt, StreamExt};

use super::{Endpoint, Event, Identity, Route, patiently};
use crate::error::{Error, Result};

type Commit = LocalBoxFuture<'static, Result<(), ferrymq_client::Error>>;

pub struct Grpc {
    client: Client,
    targets: Vec<String>,
    confirms: VecDeque<(u32, Confirm)>,
    transacted: bool,
    transaction: Option<Transaction>,
    commit: Option<(u32, Commit)>,
    consumers: SelectAll<Consumer>,
}

impl Grpc {
    pub async fn open(endpoint: &Endpoint, identity: &Identity) -> Result<Self> {
        let nodes = Vec::from_iter(endpoint.addresses.iter().map(|address| format!("grpc://{address}")));
        let url = match identity.fails_over {
            true => format!("failover:({})?randomize=false&maxReconnectDelay=10", nodes.join(",")),
            false => nodes[0].clone(),
        };
        let options = Options {
            client_id: Some(identity.client.clone()),
            user: endpoint.user.clone(),
            password: endpoint.password.clone(),
            ..Default::default()
        };
        Ok(Self {
            client: Client::connect_with(url.parse().map_err(ferrymq_client::Error::Url)?, options).await?,
            targets: Vec::new(),
            confirms: VecDeque::new(),
            transacted: false,
            transaction: None,
            commit: None,
            consumers: SelectAll::new(),
        })
    }

    pub fn produce(&mut self, route: &Route, transacted: bool) {
        (self.targets, self.transacted) = (destinations(route), transacted);
    }

    pub async fn publish(&mut self, number: u32, body: Bytes) -> Result<()> {
        let message = Message::new(&self.targets[number as usize % self.targets.len()], body);
        if self.transacted && self.transaction.is_none() {
            self.transaction = Some(self.client.begin().await?);
        }
        match &mut self.transaction {
            Some(transaction) => transaction.send(message).await?,
            None => self.confirms.push_back((number, self.client.publish(message).await?)),
        }
        Ok(())
    }

    pub fn commit(&mut self, last: u32) {
        self.commit = self.transaction.take().map(|transaction| (last, transaction.commit().boxed_local()));
    }

    pub async fn subscribe(&mut self, route: &Route, queues: &[&str], prefetch: u16) -> Result<()> {
        for &queue in queues {
            let subscription = Subscription {
                durable: route.topic.as_ref().map(|_| queue.to_owned()),
                credit: prefetch.into(),
                ..Subscription::new(
                    route.topic.as_ref().map_or(queue.to_owned(), |name| format!("topic://{name}")),
                )
            };
            self.consumers.push(patiently(async { Ok(self.client.subscribe(subscription).await?) }).await?);
        }
        Ok(())
    }

    pub async fn exchange(&mut self, on: &mut impl FnMut(Event)) -> Result<()> {
        self.report_one(on).await?;
        while let Some(result) = self.report_one(on).now_or_never() {
            result?;
        }
        Ok(())
    }

    async fn report_one(&mut self, on: &mut impl FnMut(Event)) -> Result<()> {
        if let Some((number, confirm)) = self.confirms.front_mut() {
            confirm.await?;
            on(Event::Confirmed(*number));
            self.confirms.pop_front();
        } else if let Some((last, commit)) = &mut self.commit {
            commit.await?;
            on(Event::ConfirmedThrough(*last));
            self.commit = None;
        } else if self.consumers.is_empty() {
            std::future::pending().await
        } else {
            let delivery = self.consumers.next().await.ok_or(Error::Closed)??;
            on(Event::Delivered(delivery.message.body.as_bytes().unwrap_or_default()));
            delivery.ack();
        }
        Ok(())
    }

    pub async fn unsubscribe(&mut self, name: &str) -> Result<()> {
        patiently(async { Ok(self.client.unsubscribe(name).await?) }).await
    }

    pub async fn delete(&mut self, route: &Route) -> Result<()> {
        for destination in destinations(route) {
            patiently(async { Ok(self.client.delete_destination(&destination).await?) }).await?;
        }
        Ok(())
    }

    pub async fn close(self) -> Result<()> {
        Ok(self.client.close().await?)
    }
}

fn destinations(route: &Route) -> Vec<String> {
    let kind = if route.topic.is_some() { "topic" } else { "queue" };
    route.targets().iter().map(|name| format!("{kind}://{name}")).collect()
}
