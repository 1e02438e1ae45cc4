//! The disk fails at each step of a story in turn, and then the process or the power dies.

use std::collections::BTreeSet;

use super::toy::{Member, export_all, stage};
use super::*;

/// What may be found after the crash: the last confirmed state, or any that was proposed after it.
#[derive(Default)]
struct Outcomes {
    states: Vec<BTreeSet<u64>>,
    votes: Vec<Option<Bytes>>,
}

struct Story {
    member: Member,
    outcomes: Outcomes,
}

impl Story {
    async fn commit(&mut self, keep: Range<u64>, drop: Range<u64>) -> Result<(), Error> {
        let mut next = self.outcomes.states.last().unwrap().clone();
        next.extend(keep.clone());
        next.retain(|id| !drop.contains(id));
        self.outcomes.states.push(next);
        self.member.commit(keep, drop).await
    }

    fn confirmed(&mut self) {
        self.outcomes.states.drain(..self.outcomes.states.len() - 1);
    }

    /// Logs across segments, votes, checkpoints, purges, compacts, installs a snapshot and logs on.
    async fn tell(&mut self, snapshot: &[Bytes]) -> Result<(), Error> {
        let store = self.member.store.clone();
        self.member.begin_epoch().await?;
        for first in (0..90).step_by(15) {
            self.commit(first..first + 8, 0..0).await?;
            self.commit(first + 8..first + 15, first + 1..first + 8).await?;
            if first % 30 == 0 {
                store.flush().await?;
            } else {
                self.commit(0..0, first - 7..first).await?;
                self.member.checkpoint_and_purge().await?;
            }
            self.confirmed();
        }
        self.outcomes.votes.push(Some("vote".into()));
        store.save_vote("vote".into()).await?;
        self.outcomes.votes.remove(0);
        let has_compacted = || !store.shared.manifest.lock().packs.is_empty();
        wait_until("a segment is compacted", || has_compacted() || store.shared.check_sound().is_err()).await;

        let staged = stage(&store, snapshot).await?;
        self.outcomes.states.push((1000..1040).collect());
        self.member.applier.install(staged).await?;
        self.confirmed();
        self.member.begin_epoch().await?;
        self.commit(2000..2005, 1000..1030).await?;
        self.member.checkpoint_and_purge().await?;
        self.confirmed();
        Ok(())
    }
}

async fn snapshot() -> Vec<Bytes> {
    let dir = tempdir().unwrap();
    let mut leader = Member::leading(open(&dir).await).await;
    for id in 1000..1040 {
        leader.commit(id..id + 1, []).await.unwrap();
    }
    leader.checkpoint().await.unwrap();
    export_all(leader.store.export().unwrap()).await
}

/// Whether the story got to its end, and what may be found after it.
async fn tell_story(dir: &TempDir, faults: &Arc<Faults>, snapshot: &[Bytes]) -> (bool, Outcomes) {
    let outcomes = Outcomes { states: vec![BTreeSet::new()], votes: vec![None] };
    let Ok(store) = open_with(faults, config(dir)) else { return (false, outcomes) };
    let mut story = Story { member: Member::start(store).await.unwrap(), outcomes };
    let told = story.tell(snapshot).await;
    let ended = story.member.store.close().await.and(told);
    assert!(matches!(ended, Ok(()) | Err(Error::Io { .. })), "{ended:?}");
    (ended.is_ok(), story.outcomes)
}

async fn crash_at_every_step(power_cut: bool) {
    let snapshot = snapshot().await;
    for step in 0.. {
        let dir = tempdir().unwrap();
        let faults = Faults::failing_after(step);
        let (ended, outcomes) = tell_story(&dir, &faults, &snapshot).await;
        if power_cut {
            faults.cut_power(&mut fastrand::Rng::with_seed(step));
        }
        let store = Store::open(config(&dir)).await.unwrap_or_else(|error| panic!("step {step}: {error}"));
        assert!(outcomes.votes.contains(&store.vote()), "step {step}");
        let mut member = Member::leading(store).await;
        let kept = member.kept().await;
        assert!(outcomes.states.contains(&kept.iter().copied().collect()), "step {step}: {kept:?}");

        member.commit(9000..9001, []).await.unwrap();
        let member = Member::start(reopen(member.store, &dir).await).await.unwrap();
        member.assert_keeps(kept.into_iter().chain([9000])).await;
        member.store.close().await.unwrap();
        if ended {
            assert!(step > 100, "the story has only {step} steps");
            break;
        }
    }
}

#[tokio::test]
async fn nothing_confirmed_is_lost_when_the_process_dies_at_any_step() {
    crash_at_every_step(false).await;
}

#[tokio::test]
async fn nothing_confirmed_is_lost_when_the_power_fails_at_any_step() {
    crash_at_every_step(true).await;
}

#[tokio::test]
async fn what_recovery_reports_survives_a_power_cut_that_follows() {
    let snapshot = snapshot().await;
    for step in (0..150).step_by(3) {
        let dir = tempdir().unwrap();
        let faults = Faults::failing_after(step);
        tell_story(&dir, &faults, &snapshot).await;
        faults.fail_after(u64::MAX);
        let store = open_with(&faults, config(&dir)).unwrap();
        faults.fail_after(0);
        let reported = (store.node_id(), store.vote(), store.indexes(), store.checkpoint());
        assert!(store.close().await.is_err());

        faults.cut_power(&mut fastrand::Rng::with_seed(step));
        let store = open(&dir).await;
        assert_eq!(
            (store.node_id(), store.vote(), store.indexes(), store.checkpoint()),
            reported,
            "step {step}"
        );
    }
}
