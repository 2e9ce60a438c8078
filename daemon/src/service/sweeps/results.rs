//! What a sweep has found, and putting a member to use.

use std::collections::HashMap;

use cfleet_api_types::{
    FoldResult, Instance, Member, MemberFilter, MemberRun, Page, PageQuery, ParameterSet, RankingQuery,
    SweepId, WalkForwardResult,
};
use cfleet_ctrader_cli::{ParameterName, Parameters, Returns};
use cfleet_runtime::blocking;
use cfleet_sweep::{Analysis, CellFigure, Fold, HeatMap, MemberNumber, Plan};
use cfleet_types::InstanceId;

use super::ExportFormat;
use crate::decide::sweep::{SweepSpec, walk_forward_result};
use crate::service::{Caller, Error, IdempotencyKey, Result, Service, page_cursor};
use crate::store::{MemberRow, PageCursor};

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
        let mut rows =
            self.store.ranked_members(id, &sweep_spec.ranking(query)?, skip, limit as i64 + 1).await?;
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
        let rows = self.store.ranked_members(id, &sweep_spec.ranking(query)?, 0, i64::MAX).await?;
        Ok(blocking(move || format.write(&sweep_spec.plan.axes, members(&sweep_spec.plan, rows))).await)
    }

    /// Lays the ranked members out over two of the varied parameters.
    pub async fn heat_map(
        &self,
        caller: &Caller,
        id: SweepId,
        query: &RankingQuery,
        axes: [&ParameterName; 2],
        figure: CellFigure,
    ) -> Result<HeatMap> {
        let sweep_spec = self.sweep_spec(caller, id).await?;
        let ranked = self.store.ranked_values(id, &sweep_spec.ranking(query)?).await?;
        let axes = axes.map(Clone::clone);
        Ok(blocking(move || HeatMap::of(&sweep_spec.plan, &axes, ranked, figure)).await?)
    }

    pub async fn analysis(&self, caller: &Caller, id: SweepId, query: &RankingQuery) -> Result<Analysis> {
        let sweep_spec = self.sweep_spec(caller, id).await?;
        let ranked = self.store.ranked_values(id, &sweep_spec.ranking(query)?).await?;
        Ok(blocking(move || Analysis::of(&sweep_spec.plan, &ranked)).await)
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
        let sweep_spec = self.sweep_spec(caller, id).await?;
        if !sweep_spec.plan.walks_forward() {
            return Err(Error::NotFound("The sweep does not walk forward".into()));
        }
        let (folds, returns) = self.fold_results(id, &sweep_spec).await?;
        Ok(walk_forward_result(folds, &returns))
    }

    /// Returns each fold's result, and the returns of the tests.
    pub(super) async fn fold_results(
        &self,
        id: SweepId,
        sweep_spec: &SweepSpec,
    ) -> Result<(Vec<FoldResult>, HashMap<InstanceId, Returns>)> {
        let plan = &sweep_spec.plan;
        let folds = plan.folds();
        let winners: Vec<_> =
            members(plan, self.store.winners(id, &folds, &sweep_spec.own_ranking()).await?).collect();
        let tests: Vec<_> = winners.iter().map(|winner| plan.test_of(winner.number)).collect();
        let tests: Vec<_> = members(plan, self.store.numbered_members(id, &tests).await?).collect();
        let result = |fold @ Fold { window, symbol, period, .. }: Fold| {
            let training = winners.iter().find(|winner| fold.has(winner.number));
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
        let returns =
            self.store.returns_of(&Vec::from_iter(tests.iter().map(|test| test.instance_id))).await?;
        Ok((folds.into_iter().filter_map(result).collect(), returns))
    }

    pub async fn member_parameters(
        &self,
        caller: &Caller,
        id: SweepId,
        member: MemberNumber,
    ) -> Result<ParameterSet> {
        parameters_without_secrets(&self.spec_with_member(caller, id, member).await?, member)
    }

    /// Returns a member's parameters as people read them: without secrets, and with enums by name.
    pub async fn named_member_parameters(
        &self,
        caller: &Caller,
        id: SweepId,
        member: MemberNumber,
    ) -> Result<Parameters> {
        let sweep_spec = self.spec_with_member(caller, id, member).await?;
        let parameters = parameters_without_secrets(&sweep_spec, member)?.parameters;
        let metadata = self.store.metadata(sweep_spec.cbot.id).await?;
        Ok(metadata.map(|known| known.with_enum_names(&parameters)).unwrap_or(parameters))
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
}

fn parameters_without_secrets(sweep_spec: &SweepSpec, member: MemberNumber) -> Result<ParameterSet> {
    let set = sweep_spec.parameter_set(member).ok_or_else(|| Error::no_such("member", member))?;
    Ok(set.without_secrets())
}

pub(super) fn members(plan: &Plan, rows: Vec<MemberRow>) -> impl Iterator<Item = Member> {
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
