//! What a sweep has found, and putting a member to use.

use cfleet_api_types::{
    FoldResult, Instance, Member, MemberFilter, MemberRun, Page, PageQuery, ParameterSet, RankingQuery,
    SweepId, WalkForwardResult,
};
use cfleet_ctrader_cli::{ParameterName, Parameters};
use cfleet_runtime::blocking;
use cfleet_sweep::{Fold, HeatMap, MemberNumber, Plan};

use super::ExportFormat;
use crate::decide::sweep::{SweepSpec, efficiency_percent};
use crate::service::{Caller, Error, IdempotencyKey, Result, Service, page_cursor};
use crate::store::{MemberRow, PageCursor, Ranking};

impl Service {
    /// Lists the members that reached the end of their dates and pass the filter, best first. A walk-forward sweep's
    /// tests are left out.
    pub async fn ranking(
        &self,
        caller: &Caller,
        id: SweepId,
        query: &RankingQuery,
        page: &PageQuery,
    ) -> Result<Page<Member>> {
        let sweep_spec = self.sweep_spec(caller, id).await?;
        let PageCursor { before, limit } = page_cursor(page)?;
        // A ranking has no stable key to page by, so its cursor is the number of members to skip.
        let skip = if page.cursor.is_some() { before.clamp(0, i32::MAX.into()) } else { 0 };
        let mut rows = self.ranked(id, &sweep_spec, query, skip, limit as i64 + 1).await?;
        let next = (rows.len() > limit).then(|| (skip + limit as i64).to_string());
        rows.truncate(limit);
        Ok(Page { items: self.with_warnings(members(&sweep_spec.plan, rows)).await?, next })
    }

    /// Returns the whole ranking, as of one moment, as a file.
    pub async fn export(
        &self,
        caller: &Caller,
        id: SweepId,
        query: &RankingQuery,
        format: ExportFormat,
    ) -> Result<Vec<u8>> {
        let sweep_spec = self.sweep_spec(caller, id).await?;
        let rows = self.ranked(id, &sweep_spec, query, 0, i64::MAX).await?;
        Ok(blocking(move || format.write(&sweep_spec.plan.axes, members(&sweep_spec.plan, rows))).await)
    }

    /// Lays the ranked members out over two of the varied parameters.
    pub async fn heat_map(
        &self,
        caller: &Caller,
        id: SweepId,
        query: &RankingQuery,
        axes: [&ParameterName; 2],
    ) -> Result<HeatMap> {
        let sweep_spec = self.sweep_spec(caller, id).await?;
        let ranked = self
            .store
            .ranked_values(id, MemberNumber(sweep_spec.plan.candidates()), ranking_of(&sweep_spec, query))
            .await?;
        let axes = axes.map(Clone::clone);
        Ok(blocking(move || HeatMap::of(&sweep_spec.plan, &axes, ranked)).await?)
    }

    pub async fn members(
        &self,
        caller: &Caller,
        id: SweepId,
        filter: &MemberFilter,
        page: &PageQuery,
    ) -> Result<Page<Member>> {
        let plan = self.sweep_spec(caller, id).await?.plan;
        let Page { items, next } = self.store.members(id, filter, page_cursor(page)?).await?;
        Ok(Page { items: self.with_warnings(members(&plan, items)).await?, next })
    }

    /// Returns each fold's winner on its training dates, beside its result on the test dates.
    pub async fn walk_forward(&self, caller: &Caller, id: SweepId) -> Result<WalkForwardResult> {
        let SweepSpec { plan, rank, filter, .. } = &self.sweep_spec(caller, id).await?;
        if !plan.walks_forward() {
            return Err(Error::NotFound("The sweep does not walk forward".into()));
        }
        let folds = plan.folds();
        let winners: Vec<_> =
            members(plan, self.store.winners(id, &folds, Ranking { by: *rank, filter }).await?).collect();
        let tests: Vec<_> = winners.iter().map(|winner| plan.test_of(winner.number)).collect();
        let tests: Vec<_> = members(plan, self.store.numbered_members(id, &tests).await?).collect();
        let result = |Fold { window, symbol, period, candidates }: Fold| {
            let training = winners.iter().find(|winner| candidates.contains(&winner.number));
            let test = training
                .and_then(|winner| tests.iter().find(|test| test.number == plan.test_of(winner.number)));
            Some(FoldResult {
                symbol: symbol.clone(),
                period: period.clone(),
                training_dates: window.training,
                test_dates: window.test?,
                training: training.cloned(),
                test: test.cloned(),
            })
        };
        let folds: Vec<_> = folds.into_iter().filter_map(result).collect();
        Ok(WalkForwardResult { efficiency_percent: efficiency_percent(&folds), folds })
    }

    pub async fn member_parameters(
        &self,
        caller: &Caller,
        id: SweepId,
        member: MemberNumber,
    ) -> Result<ParameterSet> {
        let set = self.spec_with_member(caller, id, member).await?.parameter_set(member);
        set.map(ParameterSet::without_secrets).ok_or_else(|| Error::no_such("member", member))
    }

    /// Starts a live run with a member's parameters.
    pub async fn run_member(
        &self,
        caller: &Caller,
        id: SweepId,
        member: MemberNumber,
        run: MemberRun,
        key: Option<IdempotencyKey>,
    ) -> Result<Instance> {
        let request = self
            .spec_with_member(caller, id, member)
            .await?
            .run(member, run)
            .ok_or_else(|| Error::no_such("member", member))?;
        let run = self.submit(caller, request, key).await?;
        let cause = self.store.numbered_members(id, &[member]).await?.pop().and_then(|row| row.ended_early);
        match cause.map(|cause| format!("The backtest of member #{member} ended early: {cause}")) {
            Some(warning) if !run.warnings.contains(&warning) => {
                self.store.add_warnings(run.id, &[warning]).await?;
                self.instance(caller, run.id).await
            }
            _ => Ok(run),
        }
    }

    async fn with_warnings(&self, members: impl Iterator<Item = Member>) -> Result<Vec<Member>> {
        let mut members = Vec::from_iter(members);
        let ids = Vec::from_iter(members.iter().map(|member| member.instance_id));
        for (id, warning) in self.store.warnings_of_attempts(&ids).await? {
            for member in members.iter_mut().filter(|member| member.instance_id == id) {
                member.warnings.push(warning.clone());
            }
        }
        Ok(members)
    }

    /// Returns the sweep's spec, unless `member` is a test that was never queued. A number past the candidates is a
    /// member only if that test was chosen.
    async fn spec_with_member(
        &self,
        caller: &Caller,
        id: SweepId,
        member: MemberNumber,
    ) -> Result<SweepSpec> {
        let sweep_spec = self.sweep_spec(caller, id).await?;
        let is_test = sweep_spec.plan.point(member).is_some() && member.0 > sweep_spec.plan.candidates();
        if is_test && self.store.numbered_members(id, &[member]).await?.is_empty() {
            return Err(Error::no_such("member", member));
        }
        Ok(sweep_spec)
    }

    async fn ranked(
        &self,
        id: SweepId,
        sweep_spec: &SweepSpec,
        query: &RankingQuery,
        skip: i64,
        take: i64,
    ) -> Result<Vec<MemberRow>> {
        let ranking = ranking_of(sweep_spec, query);
        Ok(self
            .store
            .ranked_members(id, MemberNumber(sweep_spec.plan.candidates()), ranking, skip, take)
            .await?)
    }
}

fn ranking_of<'a>(sweep_spec: &'a SweepSpec, query: &'a RankingQuery) -> Ranking<'a> {
    Ranking {
        by: query.rank.unwrap_or(sweep_spec.rank),
        filter: query.filter.as_ref().unwrap_or(&sweep_spec.filter),
    }
}

fn members(plan: &Plan, rows: Vec<MemberRow>) -> impl Iterator<Item = Member> {
    rows.into_iter().filter_map(|MemberRow { id, member, state, summary, ended_early, failure_reason }| {
        let point = plan.point(member)?;
        let mut parameters = Parameters::default();
        parameters.extend(point.values.into_iter().map(|(name, value)| (name.clone(), value)));
        Some(Member {
            number: member,
            instance_id: id,
            state,
            symbol: point.symbol.clone(),
            period: point.period.clone(),
            from: point.dates.from,
            to: point.dates.to,
            parameters,
            summary,
            ended_early,
            failure_reason,
            warnings: Vec::new(),
        })
    })
}
