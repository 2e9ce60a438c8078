//! Which of a sweep's members are ranked, and by what.

use cfleet_api_types::RankingQuery;
use cfleet_ctrader_cli::Summary;
use cfleet_sweep::{Filter, MemberNumber, Metric, MetricCondition, Outcome};
use cfleet_types::Invalid;

use super::SweepSpec;

/// A metric and a filter, in the form in which the store applies them.
pub struct Ranking {
    pub by: Metric,
    pub conditions: Vec<MetricCondition>,
    /// The last candidate that the spec knows. Tests on unseen dates have higher numbers, and are not ranked.
    pub last: MemberNumber,
    /// The only members that may be ranked, if the filter is about symbols, periods or parameters.
    pub admitted: Option<Vec<MemberNumber>>,
}

impl SweepSpec {
    /// Returns the ranking that the sweep was started with.
    pub fn own_ranking(&self) -> Ranking {
        self.ranking_by(self.rank, &self.filter)
    }

    /// Returns the ranking that a request asks for, which is the sweep's own in whatever the request leaves out.
    pub fn ranking(&self, query: &RankingQuery) -> Result<Ranking, Invalid> {
        let filter = query.filter.as_ref().unwrap_or(&self.filter);
        filter.check(&self.plan)?;
        Ok(self.ranking_by(query.rank.unwrap_or(self.rank), filter))
    }

    fn ranking_by(&self, by: Metric, filter: &Filter) -> Ranking {
        let plan = &self.plan;
        let last =
            MemberNumber(if plan.guided.is_some() { plan.proposals.len() as u32 } else { plan.candidates() });
        Ranking { by, conditions: filter.on_metrics().collect(), last, admitted: filter.admitted(plan) }
    }

    /// Tells a guided search how a member has done. `result` is absent unless it reached the end of its dates.
    pub fn outcome(&self, member: MemberNumber, result: Option<&Summary>) -> Outcome {
        let Some((point, summary)) = self.plan.point(member).zip(result) else { return Outcome::Failed };
        match self.filter.shortfall(&point, summary) {
            0.0 => Outcome::Ranked(self.rank.of(summary).map_or(f64::MIN, |value| self.rank.merit(value))),
            shortfall => Outcome::Filtered(-shortfall),
        }
    }
}
