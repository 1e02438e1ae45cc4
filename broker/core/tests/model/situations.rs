//! What the programs must get into, for the comparison with the model to mean anything.

use std::hash::{Hash, Hasher};

macro_rules! situations {
    ($($name:ident,)+) => {
        #[derive(Clone, Copy, Debug)]
        pub enum Situation {
            $($name,)+
        }

        pub const SITUATIONS: &[Situation] = &[$(Situation::$name,)+];
    };
}

situations! {
    // Sends
    LargeStored,
    LargeSetBack,
    NonPersistentStored,
    CompositeStored,
    ResendDropped,
    HeldByQueue,
    HeldByDisk,
    Refused,
    OldestDropped,
    // Lanes
    SendBehindCommit,
    CommitBehindOtherConnection,
    CommitBehindPrepare,
    CloseWaits,
    NumberReusedWhileCommitWaits,
    HeldSendRolledBack,
    HeldSendLost,
    // Transactions
    LocalCommitted,
    BranchCommitted,
    DoomedRolledBack,
    BranchJoined,
    MemberLost,
    MemberLeft,
    BranchRebuilt,
    ReplayDoomed,
    ReplayAbsorbed,
    BranchInherited,
    RangeSpansBranches,
    RollbackGivesRoom,
    // Settlements
    RangeMatched,
    WrongCount,
    StaleSettlement,
    Blamed,
    FlaggedOnly,
    RedeliveryDelayed,
    OutOfDeliveries,
    Expired,
    DeadLetterRejectedAgain,
    // Dispatch
    Pulled,
    PullTimedOut,
    LaneWindowFull,
    PriorityOvertakes,
    SelectorSkips,
    StuckGroupOvertaken,
    GroupToFewest,
    GroupClosed,
    ExclusiveServed,
    SingleActiveServed,
    HandoverWaits,
    WildcardJoinsLater,
    SubscriberServed,
    DurableServed,
    // Schedules and exchanges
    ScheduleFired,
    ScheduleRepeated,
    RepublishedFired,
    FanOutPartlyRefused,
    ResendSkipsQueue,
    RouteTtlStartsLate,
    HeadDropped,
    DeadLetterForwarded,
    RefusedForwarded,
    DeclaredOverBacklog,
    DeclarationRefused,
    // Epochs
    OrderlyFailover,
    UnansweredLost,
    UnansweredSurvived,
    FlaggedUndelivered,
}

/// The situations that have occurred. They make no difference to what happens next, and none to the hash.
#[derive(Clone, Copy, Default)]
pub struct Reached(u128);

impl Reached {
    pub fn add_if(&mut self, occurs: bool, situation: Situation) {
        self.0 |= u128::from(occurs) << situation as u32;
    }

    pub fn add(&mut self, situation: Situation) {
        self.add_if(true, situation);
    }

    pub fn has(self, situation: Situation) -> bool {
        self.0 >> situation as u32 & 1 == 1
    }
}

impl Hash for Reached {
    fn hash<H: Hasher>(&self, _: &mut H) {}
}
