//! Accounts for every message of a flow, in a few bits each.

use std::fmt;

use serde::Serialize;

#[derive(Clone, Default)]
struct Bits(Vec<u64>);

impl Bits {
    /// False if it was set already.
    fn insert(&mut self, number: u32) -> bool {
        let (word, bit) = (number as usize / 64, 1 << (number % 64));
        if word >= self.0.len() {
            self.0.resize(word + 1, 0);
        }
        let is_new = self.0[word] & bit == 0;
        self.0[word] |= bit;
        is_new
    }

    fn count_without(&self, other: &Self) -> u64 {
        let others = other.0.iter().chain(std::iter::repeat(&0));
        self.0.iter().zip(others).map(|(ours, theirs)| u64::from((ours & !theirs).count_ones())).sum()
    }
}

/// What one subscription has had from one producer.
#[derive(Clone, Default)]
struct Lane {
    received: Bits,
    latest: u32,
}

/// Distinct messages, warm-up included. On a topic, deliveries count once for each subscription.
#[derive(Clone, Copy, Debug, Default, Serialize)]
pub struct Account {
    pub sent: u64,
    pub confirmed: u64,
    pub received: u64,
    /// Confirmed and never received.
    pub lost: u64,
    pub duplicates: u64,
    /// First deliveries behind a later message of their producer. Counted where one consumer gets them all.
    pub out_of_order: u64,
    /// Bodies that the flow did not send.
    pub corrupt: u64,
    /// Connections that replaced a lost one. The gRPC client makes its own, which are not counted.
    pub reconnects: u64,
    /// Whether duplicates and a changed order are the client's own doing.
    #[serde(skip)]
    pub through_failover: bool,
}

impl Account {
    pub fn is_sound(&self) -> bool {
        self.to_string().is_empty()
    }
}

/// What is wrong; empty if nothing is.
impl fmt::Display for Account {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let strictly = |count| if self.through_failover { 0 } else { count };
        let faults = [
            (self.lost, "lost"),
            (self.sent - self.confirmed, "never confirmed"),
            (self.corrupt, "corrupt"),
            (strictly(self.duplicates), "doubled"),
            (strictly(self.out_of_order), "out of order"),
        ];
        let faults = faults.iter().filter(|(count, _)| *count > 0);
        f.write_str(&Vec::from_iter(faults.map(|(count, fault)| format!("{count} {fault}"))).join(", "))
    }
}

pub struct Ledger {
    /// By producer.
    confirmed: Vec<Bits>,
    /// By subscription, then by producer.
    lanes: Vec<Vec<Lane>>,
    is_ordered: bool,
    /// Without `lost`.
    pub totals: Account,
}

impl Ledger {
    pub fn new(producers: usize, subscriptions: usize, is_ordered: bool, through_failover: bool) -> Self {
        Self {
            confirmed: vec![Bits::default(); producers],
            lanes: vec![vec![Lane::default(); producers]; subscriptions],
            is_ordered,
            totals: Account { through_failover, ..Account::default() },
        }
    }

    pub fn confirm(&mut self, producer: u32, number: u32) {
        self.totals.confirmed += u64::from(self.confirmed[producer as usize].insert(number));
    }

    /// False for a repeat.
    pub fn receive(&mut self, subscription: usize, producer: u32, number: u32) -> bool {
        let Some(lane) = self.lanes[subscription].get_mut(producer as usize) else {
            self.totals.corrupt += 1;
            return false;
        };
        if !lane.received.insert(number) {
            self.totals.duplicates += 1;
            return false;
        }
        self.totals.received += 1;
        self.totals.out_of_order += u64::from(self.is_ordered && number < lane.latest);
        lane.latest = lane.latest.max(number);
        true
    }

    /// How many messages every subscription has had, on average.
    pub fn delivered(&self) -> u64 {
        self.totals.received / self.lanes.len() as u64
    }

    pub fn account(&self) -> Account {
        let lanes = self.lanes.iter().flat_map(|lanes| self.confirmed.iter().zip(lanes));
        Account {
            lost: lanes.map(|(confirmed, lane)| confirmed.count_without(&lane.received)).sum(),
            ..self.totals
        }
    }
}
