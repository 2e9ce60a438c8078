//! Describes sweeps and their members in text for people.

use cfleet_api_types::{
    FoldResult, Member, MemberCounts, RankingQuery, Sweep, SweepVerdict, WalkForwardResult,
};
use cfleet_ctrader_cli::Summary;
use cfleet_sweep::{Analysis, Dates, Metric};
use cfleet_types::HumanDuration;

use crate::chart::{Curve, overlay};
use crate::output::{cell, joined, short, time, wide_table};

/// Returns a sentence such as "Sweep 1a2b3c4d is running: 40 of 200 done, 9 running, about 3m left".
pub fn status_line(sweep: &Sweep) -> String {
    let MemberCounts { total, running, failed, ended_early, .. } = sweep.members;
    let parts = [
        Some(format!("{} of {total} done", sweep.members.done())),
        (failed > 0).then(|| format!("{failed} failed")),
        (ended_early > 0).then(|| format!("{ended_early} ended early")),
        (running > 0).then(|| format!("{running} running")),
        sweep.eta_seconds.map(|seconds| format!("about {} left", HumanDuration::roughly(seconds.max(1)))),
    ];
    let reason =
        sweep.pause_reason.as_ref().or(sweep.wait_reason.as_ref()).map(|reason| format!(" {reason}."));
    format!(
        "Sweep {} is {}: {}.{}",
        short(sweep.id),
        sweep.state,
        cell(joined(parts.iter().flatten())),
        reason.unwrap_or_default()
    )
}

/// Describes the sweep's progress, and what it tests.
pub fn in_full(sweep: &Sweep) -> String {
    let Sweep { cbot, symbols, periods, from, to, .. } = sweep;
    let holdout =
        sweep.holdout.map(|length| format!(", with the last {length} held out")).unwrap_or_default();
    let search = sweep.search_in_words().map(|search| format!(" {search}.")).unwrap_or_default();
    format!(
        "{}\n{cbot} on {}; {}; {from} to {to}{holdout}.{search}",
        status_line(sweep),
        cell(joined(symbols)),
        cell(joined(periods))
    )
}

/// Gives the verdict with its evidence, the two members that it suggests, and the parameters that matter.
pub fn verdict(
    sweep: &Sweep,
    SweepVerdict { verdict, leader_member, plateau_member }: &SweepVerdict,
    analysis: &Analysis,
) -> String {
    let findings = String::from_iter(verdict.findings.iter().map(|finding| format!("\n- {finding}")));
    let metrics = sweep.rank.with_usual();
    let header = ["CHOICE", "MEMBER"]
        .map(str::to_owned)
        .into_iter()
        .chain(point_header(sweep))
        .chain(metrics.clone().map(title));
    let choices = [("highest peak", leader_member), ("best plateau", plateau_member)];
    let rows = choices.into_iter().filter_map(|(choice, member)| {
        let member = member.as_ref()?;
        let figures = metrics.clone().map(|metric| value(metric, member.summary.as_ref()));
        Some(
            [choice.into(), format!("#{}", member.number)]
                .into_iter()
                .chain(point(sweep, member))
                .chain(figures)
                .collect(),
        )
    });
    let shares = analysis.importance.iter().map(|one| format!("{} {:.0}%", one.name, 100.0 * one.share));
    let parts = [
        Some(format!("{}. {}{findings}", verdict.rating.in_words(), verdict.reason)),
        leader_member.as_ref().map(|_| wide_table([header.collect()].into_iter().chain(rows))),
        joined(shares).map(|all| format!("Share of the ranking that each explains by itself: {all}.")),
    ];
    Vec::from_iter(parts.into_iter().flatten()).join("\n\n")
}

/// Makes the sweep's row in `cfleet sweep list`.
pub fn row(sweep: &Sweep) -> [String; 7] {
    [
        short(sweep.id),
        cell(sweep.name.as_ref()),
        sweep.cbot.to_string(),
        sweep.state.to_string(),
        format!("{}/{}", sweep.members.done(), sweep.members.total),
        sweep.members.failed.to_string(),
        time(sweep.created_at),
    ]
}

/// Makes a table of members that are ranked already, or says why there are none.
pub fn ranking(sweep: &Sweep, query: &RankingQuery, members: &[Member]) -> String {
    if members.is_empty() {
        return if sweep.members.completed == 0 {
            "No member has completed."
        } else if sweep.members.completed == sweep.members.ended_early {
            "No member has reached the end of its dates."
        } else {
            "No member passes the filter."
        }
        .into();
    }
    let dates = sweep.walk_forward.map(|_| "FROM".to_owned());
    let header =
        ["PLACE", "MEMBER"].map(str::to_owned).into_iter().chain(dates.clone()).chain(point_header(sweep));
    let metrics = query.rank.unwrap_or(sweep.rank).with_usual();
    let header = header.chain(metrics.clone().map(title)).chain(["INSTANCE".to_owned()]);
    let row = |(place, member): (u32, &Member)| {
        let head = [place.to_string(), format!("#{}", member.number)]
            .into_iter()
            .chain(dates.as_ref().map(|_| member.from.to_string()));
        let figures = metrics.clone().map(|metric| value(metric, member.summary.as_ref()));
        head.chain(point(sweep, member)).chain(figures).chain([short(member.instance_id)]).collect()
    };
    format!(
        "{} {}:\n{}{}",
        if dates.is_some() { "The trainings alone, by" } else { "By" },
        criterion(sweep, query),
        wide_table([header.collect()].into_iter().chain((1..).zip(members).map(row))),
        warnings(members)
    )
}

/// Makes a table of each window's best training beside its test.
pub fn walk_forward(sweep: &Sweep, result: &WalkForwardResult) -> String {
    let figures = Metric::ALL
        .iter()
        .filter(|metric| [Metric::NetProfit, Metric::Drawdown, sweep.rank, Metric::Trades].contains(metric));
    let header = ["TRAINING", "TEST", "MEMBER"].map(str::to_owned).into_iter().chain(point_header(sweep));
    let header = header.chain(figures.clone().map(|metric| title(*metric)));
    let row = |fold: &FoldResult| {
        let date_range = |dates: Dates| format!("{} to {}", dates.from, dates.to);
        let head = [date_range(fold.training_dates), format!("to {}", fold.test_dates.to)].into_iter();
        let Some(chosen) = &fold.training else {
            return head
                .chain(["none".to_owned()])
                .chain(market(sweep, &fold.symbol, &fold.period))
                .collect();
        };
        let test = fold.test.as_ref().and_then(|test| test.summary.as_ref());
        let both = |metric: &Metric| {
            format!("{} → {}", value(*metric, chosen.summary.as_ref()), value(*metric, test))
        };
        head.chain([format!("#{}", chosen.number)])
            .chain(point(sweep, chosen))
            .chain(figures.clone().map(both))
            .chain(
                fold.test
                    .as_ref()
                    .and_then(|test| Some(format!("the test ended early: {}", test.ended_early.as_ref()?))),
            )
            .collect()
    };
    let efficiency = result
        .efficiency_percent
        .map(|percent| format!("\nDay for day, the tests made {percent}% of what their trainings did."));
    let by_market = result.markets.iter().filter(|_| result.markets.len() > 1).map(|one| {
        let share = one
            .efficiency_percent
            .map_or("its trainings made no profit".into(), |percent| format!("{percent}%"));
        format!("\n  {} {}: {share}", one.symbol, one.period)
    });
    let curve = (!result.curve.is_empty()).then(|| {
        format!("\n\n{}", overlay(&[Curve::of_returns("the tests' return, in percent", &result.curve)]))
    });
    format!(
        "The best of each window by {}, as training → test:\n{}{}{}{}",
        criterion(sweep, &RankingQuery::default()),
        wide_table([header.collect()].into_iter().chain(result.folds.iter().map(row))),
        efficiency.unwrap_or_default(),
        String::from_iter(by_market),
        curve.unwrap_or_default()
    )
}

/// Makes a table of the best members so far, which is narrow enough for any terminal.
pub fn leaders(sweep: &Sweep, members: &[Member]) -> String {
    let header = ["LEADER".to_owned()].into_iter().chain(point_header(sweep)).chain([title(sweep.rank)]);
    let row = |member: &Member| {
        [format!("#{}", member.number)]
            .into_iter()
            .chain(point(sweep, member))
            .chain([value(sweep.rank, member.summary.as_ref())])
            .collect()
    };
    wide_table([header.collect()].into_iter().chain(members.iter().map(row)))
}

/// Makes a table of members, each with its figures or its reason for having none.
pub fn members(sweep: &Sweep, members: &[Member]) -> String {
    let header = ["MEMBER", "INSTANCE", "FROM", "TO"]
        .map(str::to_owned)
        .into_iter()
        .chain(point_header(sweep))
        .chain(["RESULT".to_owned()]);
    let row = |member: &Member| {
        let figures = member.summary.as_ref().and_then(|summary| {
            joined(sweep.rank.with_usual().map(|metric| format!("{metric} {}", value(metric, Some(summary)))))
        });
        let figures = figures.map(|figures| match &member.ended_early {
            Some(cause) => format!("ended early: {cause}; {figures}"),
            None => figures,
        });
        let result = figures.or(member.failure_reason.clone()).unwrap_or(member.state.to_string());
        let head = [
            format!("#{}", member.number),
            short(member.instance_id),
            member.from.to_string(),
            member.to.to_string(),
        ];
        head.into_iter().chain(point(sweep, member)).chain([result]).collect()
    };
    wide_table([header.collect()].into_iter().chain(members.iter().rev().map(row))) + &warnings(members)
}

/// Returns a line for each of the members' warnings, to go under a table.
fn warnings(members: &[Member]) -> String {
    let lines =
        members.iter().flat_map(|member| member.warnings.iter().map(|warning| (member.number, warning)));
    lines.map(|(number, warning)| format!("\nWarning for #{number}: {warning}")).collect()
}

pub fn failures(sweep: &Sweep, some: &[Member]) -> Option<String> {
    excerpt(sweep, some, sweep.members.failed, "failed", "--state failed")
}

pub fn early_ends(sweep: &Sweep, some: &[Member]) -> Option<String> {
    excerpt(sweep, some, sweep.members.ended_early, "ended early and are not ranked", "--ended-early")
}

/// Shows `some` of `all` members, and names the flags of `cfleet sweep members` that list the rest.
fn excerpt(sweep: &Sweep, some: &[Member], all: u32, what: &str, flags: &str) -> Option<String> {
    let command = format!("cfleet sweep members {} {flags}", short(sweep.id));
    (all > 0)
        .then(|| format!("{} of the {all} that {what} (`{command}`):\n{}", some.len(), members(sweep, some)))
}

/// Names the metric and the filter that a ranking goes by.
fn criterion(sweep: &Sweep, query: &RankingQuery) -> String {
    match (query.rank.unwrap_or(sweep.rank), query.filter.as_ref().unwrap_or(&sweep.filter)) {
        (rank, filter) if filter.0.is_empty() => rank.to_string(),
        (rank, filter) => format!("{rank}, with {filter}"),
    }
}

/// Returns the cells for the symbol and the period, each only if the sweep has more than one.
fn market(sweep: &Sweep, symbol: impl ToString, period: impl ToString) -> impl Iterator<Item = String> {
    [
        (sweep.symbols.len() > 1).then(|| symbol.to_string()),
        (sweep.periods.len() > 1).then(|| period.to_string()),
    ]
    .into_iter()
    .flatten()
}

/// Returns the titles of the cells that [`point`] returns.
fn point_header(sweep: &Sweep) -> impl Iterator<Item = String> {
    market(sweep, "SYMBOL", "PERIOD").chain(sweep.vary.keys().map(ToString::to_string))
}

/// Returns the cells for a member's point in the grid, which is all that differs between members.
fn point(sweep: &Sweep, member: &Member) -> impl Iterator<Item = String> {
    market(sweep, &member.symbol, &member.period)
        .chain(member.parameters.iter().map(|(_, value)| value.to_owned()))
}

fn title(metric: Metric) -> String {
    metric.as_str().replace('-', " ").to_uppercase()
}

fn value(metric: Metric, summary: Option<&Summary>) -> String {
    cell(summary.and_then(|summary| metric.of(summary)).map(|value| metric.show(value)))
}
