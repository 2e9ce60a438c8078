//! Gathers what a sweep's verdict rests on.

use cfleet_api_types::{Member, MemberFilter, SweepId, SweepVerdict};
use cfleet_runtime::blocking;
use cfleet_sweep::{MemberNumber, Plan, Trials, Unseen, Verdict};
use tokio::sync::Semaphore;

use super::results::members;
use crate::decide::sweep::{SweepSpec, stitched_returns};
use crate::service::{Caller, Result, Service};
use crate::store::PageCursor;

/// The returns of this many members are in memory at a time.
const MEMBERS_AT_ONCE: u32 = 250;

impl Service {
    pub async fn verdict(&self, caller: &Caller, id: SweepId) -> Result<SweepVerdict> {
        // A large sweep keeps a core busy for seconds, so one is judged at a time.
        static PERMITS: Semaphore = Semaphore::const_new(1);
        let sweep = self.sweep(caller, id).await?;
        let _permit = PERMITS.acquire().await;
        let sweep_spec = self.sweep_spec(caller, id).await?;
        let mut verdict = match sweep_spec.walk_forward {
            Some(_) => self.judge_walk_forward(id, &sweep_spec).await?,
            None => self.judge_leader(id, &sweep_spec).await?,
        };
        if sweep.ended_at.is_none() {
            verdict.findings.push("The sweep has not ended, so this may yet change.".into());
        }
        Ok(SweepVerdict {
            leader_member: self.member(id, &sweep_spec.plan, verdict.leader).await?,
            plateau_member: self.member(id, &sweep_spec.plan, verdict.plateau).await?,
            verdict,
        })
    }

    async fn judge_walk_forward(&self, id: SweepId, sweep_spec: &SweepSpec) -> Result<Verdict> {
        let (folds, returns) = self.fold_results(id, sweep_spec).await?;
        let Some(tests) = stitched_returns(&folds, &returns) else {
            return Ok(Verdict::without_data("No test has daily returns yet."));
        };
        let missing = folds.iter().filter(|fold| fold.training.is_some()).count() - returns.len();
        let verdict = blocking(move || Verdict::of_walk_forward(&tests)).await;
        let verdict = verdict.with_missing(missing, folds.len(), "tests");
        Ok(with_early_end(verdict, folds.iter().filter_map(|fold| fold.test.as_ref())))
    }

    async fn judge_leader(&self, id: SweepId, sweep_spec: &SweepSpec) -> Result<Verdict> {
        let plan = sweep_spec.plan.clone();
        let ranking = sweep_spec.own_ranking();
        let ranked = self.store.ranked_values(id, &ranking).await?;
        let ranked = Vec::from_iter(ranked.into_iter().map(|(number, _)| number));
        let Some(&leader) = ranked.first() else { return Ok(Verdict::without_data("No member is ranked.")) };
        let own = self.member(id, &plan, Some(leader)).await?;
        let test = self.member(id, &plan, Some(plan.test_of(leader))).await?;
        let ids = Vec::from_iter(own.iter().chain(&test).map(|member| member.instance_id));
        let mut stored = self.store.returns_of(&ids).await?;
        let holdout = match test.as_ref().and_then(|test| stored.remove(&test.instance_id)) {
            Some(returns) => Some(Unseen::of(&returns, self.looks_at_holdout(id, &plan, leader).await?)),
            None => None,
        };
        let Some(returns) = own.and_then(|own| stored.remove(&own.instance_id)) else {
            return Ok(Verdict::without_data(
                "The leader has no daily returns: its report is gone, or has no equity curve.",
            ));
        };

        let (first_day, days) = plan.windows[0].training.days();
        let (mut trials, mut completed, mut missing) = (Trials::new(days), 0, 0);
        for first in (1..=ranking.last.0).step_by(MEMBERS_AT_ONCE as usize) {
            let last = ranking.last.min(MemberNumber(first + MEMBERS_AT_ONCE - 1));
            let page = self.store.member_returns(id, MemberNumber(first), last).await?;
            completed += page.len();
            missing += page.iter().filter(|(_, returns)| returns.is_none()).count();
            trials = blocking(move || {
                let aligned = page
                    .into_iter()
                    .filter_map(|(number, returns)| Some((number, returns?.aligned(first_day, days))));
                trials.add(&Vec::from_iter(aligned));
                trials
            })
            .await;
        }
        let verdict = blocking(move || Verdict::of(&plan, &trials, &ranked, &returns, holdout)).await;
        Ok(with_early_end(verdict.with_missing(missing, completed, "members"), test.iter()))
    }

    /// Counts the members of the leader's market that have been tested on the holdout. Tests have the highest numbers.
    async fn looks_at_holdout(&self, id: SweepId, plan: &Plan, leader: MemberNumber) -> Result<usize> {
        let folds = plan.folds();
        let highest = PageCursor { before: i64::MAX, limit: folds.len() + 1000 };
        let rows = self.store.members(id, &MemberFilter::default(), highest).await?.items;
        let tested = rows
            .iter()
            .filter(|row| row.member.0 > plan.candidates())
            .map(|row| plan.candidate_of(row.member));
        let own_fold = folds.iter().find(|fold| fold.has(leader));
        Ok(tested.filter(|candidate| own_fold.is_some_and(|fold| fold.has(*candidate))).count().max(1))
    }

    async fn member(&self, id: SweepId, plan: &Plan, number: Option<MemberNumber>) -> Result<Option<Member>> {
        Ok(members(plan, self.store.numbered_members(id, number.as_slice()).await?).next())
    }
}

fn with_early_end<'a>(verdict: Verdict, mut tests: impl Iterator<Item = &'a Member>) -> Verdict {
    match tests.find_map(|test| Some((test.from, test.ended_early.as_ref()?))) {
        Some((from, cause)) => {
            verdict.with_doubt(format!("The test on unseen dates from {from} ended early: {cause}"))
        }
        None => verdict,
    }
}
