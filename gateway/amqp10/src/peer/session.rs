//! Sessions: their windows, the links on them, and the numbers of their deliveries.

use std::collections::{BTreeMap, BTreeSet, HashMap, VecDeque};

use bytes::Buf;
use fe2o3_amqp_types::definitions::{AmqpError, ConnectionError, Handle, SessionError};
use fe2o3_amqp_types::performatives::{Begin, Flow, Transfer};

use super::consumer::Held;
use super::{LinkId, Peer, Role, Step};
use crate::Fault;
use crate::frame::Output;
use crate::handshake::CHANNEL_MAX;
use crate::message::Payload;

/// The broker's windows never close: credit holds a producer, and then the socket does.
const WINDOW: u32 = i32::MAX as u32;
pub(super) const HANDLE_MAX: u32 = 65_535;

pub(super) struct Session {
    /// Tells it from a later session on the same channel.
    pub id: u64,
    pub channel: u16,
    pub links: HashMap<u32, LinkId>,
    /// What the client holds, by the count of deliveries before it. The lower half of that is the delivery's id.
    pub unsettled: BTreeMap<u64, Held>,
    /// The latest of those that went back because their links ended. An outcome for one comes too late.
    pub returned: BTreeSet<u64>,
    pub deliveries: u64,
    pub next_incoming: u32,
    next_outgoing: u32,
    /// How many more frames the client takes.
    window: u32,
    /// A delivery that the window has closed on.
    pub unfinished: Option<(LinkId, Transfer, Payload)>,
    /// The links that wait for the window to open, in their turn.
    pub line: VecDeque<LinkId>,
}

impl Session {
    pub fn is_blocked(&self) -> bool {
        self.window == 0 || self.unfinished.is_some()
    }

    /// Writes as much of the unfinished delivery as the window allows. Returns the bytes of it.
    pub fn write(&mut self, output: &mut Output, frame_bytes_max: usize) -> usize {
        let mut written = 0;
        while self.window > 0
            && let Some((_, transfer, payload)) = &mut self.unfinished
        {
            let before = payload.remaining();
            output.transfer(self.channel, transfer, payload, frame_bytes_max);
            written += before - payload.remaining();
            (self.window, self.next_outgoing) = (self.window - 1, self.next_outgoing.wrapping_add(1));
            if !transfer.more {
                self.unfinished = None;
            }
        }
        written
    }

    /// A flow frame with the session's state.
    pub fn flow(&self) -> Flow {
        Flow {
            next_incoming_id: Some(self.next_incoming),
            incoming_window: WINDOW,
            next_outgoing_id: self.next_outgoing,
            outgoing_window: WINDOW,
            handle: None,
            delivery_count: None,
            link_credit: None,
            available: None,
            drain: false,
            echo: false,
            properties: None,
        }
    }

    /// A flow frame with a link's state too.
    pub fn link_flow(&self, handle: &Handle, delivery_count: u32, credit: u32) -> Flow {
        Flow {
            handle: Some(handle.clone()),
            delivery_count: Some(delivery_count),
            link_credit: Some(credit),
            ..self.flow()
        }
    }

    pub fn link(&self, Handle(handle): &Handle) -> Result<LinkId, Fault> {
        let missing =
            || Fault::new(SessionError::UnattachedHandle, format!("no link has the handle {handle}"));
        self.links.get(handle).copied().ok_or_else(missing)
    }
}

/// What is left of an allowance that was given when the count was `then`.
pub(super) fn remaining(allowance: u32, then: u32, count: u32) -> u32 {
    allowance.saturating_sub(count.wrapping_sub(then))
}

impl Peer {
    pub(super) fn session(&mut self, channel: u16) -> Result<&mut Session, Fault> {
        let missing =
            || Fault::new(AmqpError::IllegalState, format!("no session has begun on channel {channel}"));
        self.sessions.get_mut(&channel).ok_or_else(missing)
    }

    pub(super) fn begin(&mut self, channel: u16, begin: &Begin) -> Result<(), Fault> {
        if channel > CHANNEL_MAX {
            return Err(Fault::new(
                ConnectionError::FramingError,
                format!("the highest channel is {CHANNEL_MAX}"),
            ));
        }
        if begin.remote_channel.is_some() || self.sessions.contains_key(&channel) {
            return Err(Fault::new(
                AmqpError::IllegalState,
                format!("no session can begin on channel {channel}"),
            ));
        }
        let session = Session {
            id: self.next_number(),
            channel,
            links: HashMap::new(),
            unsettled: BTreeMap::new(),
            returned: BTreeSet::new(),
            deliveries: 0,
            next_incoming: begin.next_outgoing_id,
            next_outgoing: 0,
            window: begin.incoming_window,
            unfinished: None,
            line: VecDeque::new(),
        };
        self.sessions.insert(channel, session);
        let answer = Begin {
            remote_channel: Some(channel),
            next_outgoing_id: 0,
            incoming_window: WINDOW,
            outgoing_window: WINDOW,
            handle_max: Handle(HANDLE_MAX),
            offered_capabilities: None,
            desired_capabilities: None,
            properties: None,
        };
        self.output.frame(channel, &answer);
        Ok(())
    }

    pub(super) fn flow(&mut self, channel: u16, flow: &Flow) -> Result<(), Fault> {
        let session = self.session(channel)?;
        let link = flow.handle.as_ref().map(|handle| session.link(handle)).transpose()?;
        session.window =
            remaining(flow.incoming_window, flow.next_incoming_id.unwrap_or(0), session.next_outgoing);
        let Some(session) = self.sessions.get(&channel) else { return Ok(()) };
        match link.and_then(|id| Some((id, self.links.get(&id)?))) {
            Some((id, link)) => match &link.role {
                Role::Consumer(_) => self.grant(id, flow),
                Role::Producer(producer) if flow.echo => {
                    self.output
                        .frame(channel, &session.link_flow(&link.handle, producer.count, producer.credit));
                }
                _ => {}
            },
            None if flow.echo => self.output.frame(channel, &session.flow()),
            None => {}
        }
        self.use_window(channel);
        Ok(())
    }

    /// Durable subscriptions stay, as when a link is detached and not closed.
    pub(super) fn end(&mut self, channel: u16) -> Result<(), Fault> {
        let links = Vec::from_iter(self.session(channel)?.links.values().copied());
        self.flush();
        let seen = self.seen_at_end();
        let mut commands = Vec::from_iter(links.iter().flat_map(|&id| self.vacate(id, seen)));
        commands.extend(links.iter().filter_map(|&id| self.delete_temporary(id)));
        self.pause(Step::End(channel), commands);
        Ok(())
    }

    pub(super) fn drop_session(&mut self, channel: u16) {
        for id in self.sessions.remove(&channel).into_iter().flat_map(|session| session.links.into_values()) {
            self.links.remove(&id);
        }
    }
}
