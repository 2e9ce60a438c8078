//! The members of a guided sweep.
//!
//! Each window and market has a search of its own. The searches take turns at the members' numbers, so more budget
//! only adds numbers at the end. Stored sweeps depend on this order.

use std::collections::BTreeMap;
use std::ops::RangeInclusive;

use cfleet_types::Invalid;
use serde::{Deserialize, Serialize};
use utoipa::ToSchema;

use crate::search::{propose, trials_since_best};
use crate::{Coordinates, Fold, MemberNumber, Outcome, Plan, Trial};

/// The most members that a guided sweep may have, not counting its tests on unseen dates.
pub const MAX_GUIDED_MEMBERS: u32 = 20_000;
/// The test of a member has the member's number plus this, however the budget grows.
pub(crate) const TEST_OFFSET: u32 = 100_000;
/// A parameter may have no more values than a float can count.
const MAX_VALUES: u64 = 1 << 53;

/// How each member that has ended has done.
pub type Outcomes = BTreeMap<MemberNumber, Outcome>;

/// The settings of a guided search.
#[derive(Debug, Clone, Copy, PartialEq, Serialize, Deserialize, ToSchema)]
pub struct Guided {
    /// How many members to try in each window. The symbols and periods share them equally.
    pub budget: u32,
    /// The seed of the random choices.
    pub seed: u32,
    /// It stops once this many members in a row have brought no new best. Without it, the whole budget is spent.
    pub patience: Option<u32>,
}

impl Plan {
    /// Returns how many candidates a guided sweep has with this budget, which is no more than its grid has points.
    pub fn candidates_for(&self, budget: u32) -> Result<u32, Invalid> {
        let count = u64::from(budget).min(self.grid()) * self.windows.len() as u64;
        if u64::from(budget) < self.markets() {
            return Err(Invalid("budget: must be at least 1 for each symbol and period".into()));
        }
        u32::try_from(count).ok().filter(|count| *count <= MAX_GUIDED_MEMBERS).ok_or_else(|| {
            Invalid(format!("budget: that makes {count} members, and the limit is {MAX_GUIDED_MEMBERS}"))
        })
    }

    pub(crate) fn check_guided(&self, guided: Guided) -> Result<(), Invalid> {
        let problem = if self.sample.is_some() {
            "sample: a guided search chooses its own points; give it a `budget`"
        } else if self.axes.is_empty() {
            "vary: a guided search needs a parameter with several values"
        } else if self.axes.iter().any(|axis| axis.values.count() > MAX_VALUES) {
            "vary: a range has too many values to count; take larger steps"
        } else if guided.patience == Some(0) {
            "patience: must be 1 or more"
        } else {
            return self.candidates_for(guided.budget).map(drop);
        };
        Err(Invalid(problem.into()))
    }

    fn searches(&self) -> u32 {
        self.windows.len() as u32 * self.markets() as u32
    }

    /// Returns the index of the search that has proposed this member, and the point. A test has neither.
    pub fn proposal(&self, member: MemberNumber) -> Option<(u32, &Coordinates)> {
        self.proposals.get(&member).map(|point| ((member.0 - 1) % self.searches(), point))
    }

    /// Returns the indexes of the window and of the market whose search a candidate belongs to.
    pub(crate) fn search_of(&self, candidate: MemberNumber) -> (usize, u64) {
        let search = ((candidate.0 - 1) % self.searches()) as usize;
        (search % self.windows.len(), (search / self.windows.len()) as u64)
    }

    pub(crate) fn guided_folds(&self) -> Vec<Fold<'_>> {
        let last = MemberNumber(self.candidates());
        let mut firsts = Vec::from_iter((1..=self.searches().min(last.0)).map(MemberNumber));
        firsts.sort_by_key(|first| self.search_of(*first));
        let fold = |first| {
            let (window, market) = self.search_of(first);
            let (symbol, period) = self.market(market);
            Fold {
                window: self.windows[window],
                symbol,
                period,
                candidates: first..=last,
                stride: self.searches(),
            }
        };
        firsts.into_iter().map(fold).collect()
    }

    /// Yields the trials so far of the search that this candidate belongs to, with their numbers.
    fn trials_beside(
        &self,
        candidate: u32,
        outcomes: &Outcomes,
    ) -> impl Iterator<Item = (MemberNumber, Trial)> {
        let numbers =
            ((candidate - 1) % self.searches() + 1..).step_by(self.searches() as usize).map(MemberNumber);
        numbers.map_while(|number| {
            let point = self.proposals.get(&number)?.clone();
            Some((number, Trial { point, outcome: outcomes.get(&number).copied() }))
        })
    }

    /// Proposes the candidates with these numbers, which must follow those that have been proposed.
    pub fn propose(
        &self,
        numbers: RangeInclusive<u32>,
        outcomes: &Outcomes,
    ) -> BTreeMap<MemberNumber, Coordinates> {
        let seed = u64::from(self.guided.map_or(0, |guided| guided.seed)) << 32;
        let mut proposals = BTreeMap::new();
        for first in numbers.clone().take(self.searches() as usize) {
            let own = (first..=*numbers.end()).step_by(self.searches() as usize).map(MemberNumber);
            let trials = Vec::from_iter(self.trials_beside(first, outcomes).map(|(_, trial)| trial));
            let points = propose(&self.space(), &trials, own.clone().count(), seed | u64::from(first));
            proposals.extend(own.zip(points));
        }
        proposals
    }

    /// Whether every search has run out of patience, counting only the members after this one.
    pub fn has_converged(&self, outcomes: &Outcomes, after: MemberNumber) -> bool {
        let Some(patience) = self.guided.and_then(|guided| guided.patience) else { return false };
        (1..=self.searches()).all(|first| {
            let (numbers, trials): (Vec<_>, Vec<_>) = self.trials_beside(first, outcomes).unzip();
            let recent =
                numbers.iter().filter(|number| **number > after && outcomes.contains_key(number)).count();
            trials_since_best(&trials).min(recent) >= patience as usize
        })
    }
}

#[cfg(test)]
mod tests {
    use std::collections::HashSet;

    use super::*;
    use crate::plan::tests::plan;
    use crate::{Point, WalkForward};

    fn guided(symbols: &[&str], axes: &[&str], budget: u32) -> Plan {
        Plan { guided: Some(Guided { budget, seed: 1, patience: Some(10) }), ..plan(symbols, axes, None) }
    }

    /// Runs the sweep four members at a time.
    fn run(plan: &mut Plan, outcome: impl Fn(&[u64]) -> Outcome) -> Outcomes {
        let mut outcomes = Outcomes::new();
        for first in (1..=plan.candidates()).step_by(4) {
            let proposals = plan.propose(first..=plan.candidates().min(first + 3), &outcomes);
            outcomes.extend(proposals.iter().map(|(number, point)| (*number, outcome(point))));
            plan.proposals.extend(proposals);
        }
        outcomes
    }

    #[test]
    fn a_budget_past_the_grid_tries_every_point_of_every_window_once() {
        let mut plan = guided(&["X", "Y"], &["1..5", "a,b,c"], 99);
        let month = "1mo".parse().unwrap();
        plan.windows = WalkForward { train: month, test: month }.windows(plan.windows[0].training).unwrap();
        let outcomes = run(&mut plan, |point| Outcome::Ranked(point[0] as f64));
        let points =
            HashSet::<_>::from_iter(outcomes.keys().map(|number| format!("{:?}", plan.point(*number))));
        assert_eq!((plan.candidates(), points.len(), plan.folds().len()), (60, 60, 4));
        for number in outcomes.into_keys() {
            let [fold] = &Vec::from_iter(plan.folds().into_iter().filter(|fold| fold.has(number)))[..] else {
                panic!()
            };
            let point = plan.point(number).unwrap();
            assert_eq!((point.symbol, point.dates), (fold.symbol, fold.window.training));
            assert_eq!(
                plan.point(plan.test_of(number)),
                Some(Point { dates: fold.window.test.unwrap(), ..point })
            );
        }
    }

    #[test]
    fn a_search_of_a_grid_too_large_to_count_keeps_away_from_failures_and_finds_the_edge_of_its_constraint() {
        let mut plan = guided(&["X"], &["0..1000000"; 4], 100);
        plan.check().unwrap();
        let outcomes = run(&mut plan, |point| match point[0] as f64 / 1e6 {
            _ if point[1] < 500_000 => Outcome::Failed,
            share if share > 0.4 => Outcome::Filtered(-share),
            share => Outcome::Ranked(share),
        });
        let late = || outcomes.values().skip(50);
        assert!(late().filter(|outcome| **outcome == Outcome::Failed).count() < 15, "{outcomes:?}");
        assert!(late().any(|outcome| *outcome > Outcome::Ranked(0.39)), "{outcomes:?}");
    }

    #[test]
    fn patience_runs_out_after_the_best_and_begins_anew_with_more_budget() {
        let mut plan = guided(&["X"], &["1..100"], 30);
        let mut outcomes = run(&mut plan, |_| Outcome::Ranked(0.0));
        assert!(plan.has_converged(&outcomes, MemberNumber(20)));
        assert!(!plan.has_converged(&outcomes, MemberNumber(21)));
        outcomes.insert(MemberNumber(21), Outcome::Ranked(1.0));
        assert!(!plan.has_converged(&outcomes, MemberNumber(0)));
    }
}
