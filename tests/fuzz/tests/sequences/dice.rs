//! Seeded choices among a few names and the extremes of each number, so that commands often meet.

/// The text of most messages.
pub const BODY: &str = "payload";

pub struct Dice(fastrand::Rng);

impl Dice {
    pub fn new(seed: u64) -> Self {
        Self(fastrand::Rng::with_seed(seed))
    }

    pub fn below(&mut self, end: u8) -> u8 {
        self.0.u8(..end)
    }

    pub fn one_in(&mut self, count: u8) -> bool {
        self.below(count) == 0
    }

    pub fn pick<T: Clone>(&mut self, from: &[T]) -> T {
        from[self.0.usize(..from.len())].clone()
    }

    /// One of the last few.
    pub fn recent<T: Clone + Default>(&mut self, from: &[T]) -> T {
        if from.is_empty() { T::default() } else { self.pick(&from[from.len().saturating_sub(4)..]) }
    }

    pub fn number(&mut self) -> u64 {
        self.pick(&[0, 1, 1, 2, 5, 100, i32::MAX as u64, u32::MAX.into(), i64::MAX as u64, 1 << 63, u64::MAX])
    }

    pub fn name(&mut self) -> &'static str {
        let unusual = ["", ">", "*", "a,b", "ActiveMQ.DLQ", "VirtualTopic.a", "ActiveMQ.Advisory.>", "é.*"];
        if self.one_in(10) { self.pick(&unusual) } else { self.pick(&["a", "a", "b"]) }
    }

    /// With a prefix that names its kind.
    pub fn destination(&mut self) -> String {
        let kinds: &[_] = if self.one_in(12) { &["temp-queue", "temp-topic"] } else { &["queue", "topic"] };
        format!("{}://{}", self.pick(kinds), self.name())
    }

    pub fn client_id(&mut self) -> String {
        self.below(20).to_string()
    }

    pub fn selector(&mut self) -> Option<&'static str> {
        self.one_in(5).then(|| self.pick(&["n > 0", "n IS NULL", "JMSRedelivered", "", "("]))
    }

    /// The name of a property, most of which the broker acts on.
    pub fn property(&mut self) -> &'static str {
        self.pick(&[
            "n",
            "n",
            "",
            "AMQ_SCHEDULED_DELAY",
            "AMQ_SCHEDULED_PERIOD",
            "AMQ_SCHEDULED_CRON",
            "JMSXGroupID",
            "JMSXGroupSeq",
            "ActiveMQ.Retain",
            "ActiveMQ.MQTT.QoS",
            "x-deduplication-id",
            "x-death",
            "content-type",
        ])
    }

    pub fn damage(&mut self, bytes: &mut [u8]) {
        if !bytes.is_empty() {
            bytes[self.0.usize(..bytes.len())] = self.0.u8(..);
        }
    }
}
