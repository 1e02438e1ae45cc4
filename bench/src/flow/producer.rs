//! One producer: keeps its window full or its timetable, and after a failover resends what was not confirmed.

use std::collections::VecDeque;
use std::rc::Rc;

use bytes::BytesMut;

use super::Shared;
use super::pacer::Pacer;
use super::payload::Stamp;
use crate::client::{Event, Identity, Session};
use crate::error::Result;

const NANOS_A_SECOND: u64 = 1_000_000_000;

pub struct Producer {
    flow: Rc<Shared>,
    index: u32,
    /// How many messages to send at most.
    share: u32,
    identity: Identity,
    session: Session,
    arena: BytesMut,
    window: Window,
}

/// The messages from the oldest unconfirmed one to the latest.
#[derive(Default)]
struct Window {
    first: u32,
    /// When each was due, and whether it is confirmed.
    messages: VecDeque<(u64, bool)>,
    unconfirmed: u32,
    last_confirm: u64,
}

impl Window {
    fn next(&self) -> u32 {
        self.first + self.messages.len() as u32
    }

    fn confirm(&mut self, flow: &Shared, producer: u32, event: Event) {
        let numbers = match event {
            Event::Confirmed(number) => number..=number,
            Event::ConfirmedThrough(number) => self.first..=number,
            Event::Delivered(_) => return,
        };
        let (now, mut ledger, mut timing) = (flow.now(), flow.ledger.borrow_mut(), flow.timing.borrow_mut());
        for number in numbers {
            let Some((due, is_confirmed)) = self.messages.get_mut(number.wrapping_sub(self.first) as usize)
            else {
                break;
            };
            if !std::mem::replace(is_confirmed, true) {
                self.unconfirmed -= 1;
                ledger.confirm(producer, number);
                timing.confirmed(*due, std::mem::replace(&mut self.last_confirm, now), now);
            }
        }
        while self.messages.front().is_some_and(|&(_, is_confirmed)| is_confirmed) {
            self.messages.pop_front();
            self.first += 1;
        }
    }
}

impl Producer {
    pub async fn connect(flow: Rc<Shared>, index: u32, share: u32) -> Result<Self> {
        let identity = Identity::new(None, flow.shape.fails_over);
        let mut session = Session::open(&flow.to, &identity).await?;
        session.produce(&flow.route, 0, flow.shape.transacted).await?;
        Ok(Self { flow, index, share, identity, session, arena: BytesMut::new(), window: Window::default() })
    }

    /// Ends once it has sent its share, or the time is up, and all is confirmed.
    pub async fn run(mut self) -> Result<()> {
        let shape = self.flow.shape;
        let mut pacer = shape.rate.map(|rate| {
            let gap = NANOS_A_SECOND / u64::from(rate);
            let first = self.flow.now() + gap * u64::from(self.index);
            Pacer::start(self.flow.began, first, gap * u64::from(shape.producers))
        });
        while let Err(mut error) = self.produce(&mut pacer).await {
            loop {
                self.flow.survive(error, &mut self.identity).await?;
                match self.resume().await {
                    Ok(()) => break,
                    Err(another) => error = another,
                }
            }
        }
        // All is confirmed, so a fault that comes only now harms nothing.
        self.session.close().await.or_else(|error| if shape.fails_over { Ok(()) } else { Err(error) })
    }

    async fn produce(&mut self, pacer: &mut Option<Pacer>) -> Result<()> {
        loop {
            if self.fill_window(pacer).await? && self.window.unconfirmed == 0 {
                return Ok(());
            }
            let mut confirm = |event: Event| self.window.confirm(&self.flow, self.index, event);
            let exchange = self.session.exchange(&mut confirm);
            match pacer {
                None => exchange.await?,
                Some(pacer) => tokio::select! {
                    biased;
                    result = exchange => result?,
                    () = pacer.tick() => {}
                },
            }
        }
    }

    /// Publishes what is due and has room. True if nothing more will be.
    async fn fill_window(&mut self, pacer: &mut Option<Pacer>) -> Result<bool> {
        let (shape, first, now) = (self.flow.shape, self.window.next(), self.flow.now());
        let (from, until) = (self.flow.timing.borrow().from, self.flow.timing.borrow().until);
        if shape.transacted && self.window.unconfirmed > 0 {
            return Ok(false);
        }
        let is_done = loop {
            let (number, due) = (self.window.next(), pacer.as_mut().map_or(now, |pacer| pacer.due(from)));
            if number == self.share || due > until {
                break true;
            }
            if due > now || self.window.unconfirmed == shape.window {
                break false;
            }
            if let Some(pacer) = pacer {
                pacer.advance();
                if due >= from {
                    self.flow.timing.borrow_mut().send.record(now - due);
                }
            }
            self.window.messages.push_back((due, false));
            self.window.unconfirmed += 1;
            self.flow.ledger.borrow_mut().totals.sent += 1;
            self.publish(number, due).await?;
        };
        if shape.transacted && self.window.next() > first {
            self.session.commit(self.window.next() - 1);
        }
        Ok(is_done)
    }

    async fn publish(&mut self, number: u32, due: u64) -> Result<()> {
        let body = self.flow.payloads.make(Stamp { producer: self.index, number, due }, &mut self.arena);
        self.session.publish(number, body).await
    }

    async fn resume(&mut self) -> Result<()> {
        self.session = Session::open(&self.flow.to, &self.identity).await?;
        self.session.produce(&self.flow.route, self.window.first, false).await?;
        self.flow.ledger.borrow_mut().totals.reconnects += 1;
        for (number, (due, _)) in (self.window.first..).zip(self.window.messages.clone()) {
            self.publish(number, due).await?;
        }
        Ok(())
    }
}
