//! Describes instances in text for people.

use cfleet_api_types::{Instance, OnNodeLoss, State};
use cfleet_ctrader_cli::Summary;
use cfleet_sweep::Metric;
use cfleet_types::{Kind, one_line, shortened};

use crate::output::{cell, facts, joined, short, table, text, time, wide_table};

/// Returns a sentence such as "The backtest 1a2b3c4d is running on n1".
pub fn status_line(instance: &Instance) -> String {
    let place = instance.node.as_ref().map(|node| format!(" on {node}")).unwrap_or_default();
    let verb = if instance.state.has_ended() { "" } else { " is" };
    format!("The {} {}{verb} {}{place}", instance.kind, short(instance.id), instance.state)
}

/// Says what a running cBot is doing, such as "backtesting, 42%".
pub fn activity(instance: &Instance) -> Option<String> {
    let percent = instance.progress_percent.map(|percent| format!(", {percent}%")).unwrap_or_default();
    let crashes =
        instance.handler_crashes.as_ref().map(|crashes| format!(", with {crashes}")).unwrap_or_default();
    Some(format!(
        "{}{}{percent}{crashes}",
        if instance.is_unhealthy { "unhealthy: " } else { "" },
        instance.activity?.in_words()
    ))
}

/// Returns the warning for a backtest that did not reach the end of its dates.
pub fn early_end(instance: &Instance) -> Option<String> {
    let cause = instance.ended_early.as_ref()?;
    Some(format!("It ended early, so its figures are of only a part of its dates: {cause}."))
}

/// Names what the instance runs: a cBot with its symbol and period, or the image of a plain container.
pub fn work(instance: &Instance) -> String {
    match &instance.cbot {
        Some(cbot) => format!("{} {} {}", cbot.name, cbot.symbol, cbot.period),
        None => instance.image.to_string(),
    }
}

/// Says in a few words how an instance stands, such as "trading" or "stopped".
pub fn state(instance: &Instance) -> String {
    let archived = instance.is_archived.then(|| "archived".to_owned());
    let waiting = instance.wait_reason.as_ref().map(|reason| format!("{}. {reason}", instance.state));
    archived.or(activity(instance)).or(waiting).unwrap_or(instance.state.to_string())
}

/// Makes a table of instances. A column that is empty for all of them is left out, except for the first ones.
pub fn listing(instances: &[Instance]) -> String {
    const HEADER: [&str; 14] = [
        "ID",
        "NAME",
        "KIND",
        "WORK",
        "STATE",
        "NODE",
        "CREATED",
        "RESULT",
        "ACCOUNT",
        "VERSION",
        "REVISION",
        "GROUP",
        "NEXT",
        "PARAMETERS",
    ];
    const ALWAYS_SHOWN: usize = 8;
    let rows = Vec::from_iter(instances.iter().map(row));
    let is_shown = |column: &usize| *column < ALWAYS_SHOWN || rows.iter().any(|row| row[*column].is_some());
    let columns = Vec::from_iter((0..HEADER.len()).filter(is_shown));
    let header = Vec::from_iter(columns.iter().map(|column| HEADER[*column].to_owned()));
    let lines = rows.iter().map(|row| columns.iter().map(|column| cell(row[*column].as_ref())).collect());
    wide_table([header].into_iter().chain(lines))
}

fn row(instance: &Instance) -> [Option<String>; 14] {
    /// A `.cbotset` can have hundreds of parameters, and `cfleet show` has them all.
    const LONGEST_PARAMETERS: usize = 60;

    let of_run = instance.cbot.as_ref().filter(|_| instance.kind == Kind::Run);
    [
        Some(short(instance.id)),
        text(instance.name.as_ref()),
        text(Some(instance.kind)),
        Some(work(instance)),
        text(Some(instance.state)),
        text(instance.node.as_ref()),
        Some(time(instance.created_at)),
        outcome(instance),
        of_run.map(|cbot| cbot.account.to_string()),
        of_run.map(|cbot| cbot.id.short()),
        text(instance.revision),
        text(instance.group.as_ref()),
        instance.next_change_in_words(),
        of_run.and(instance.parameters_in_words()).map(|all| shortened(&all, LONGEST_PARAMETERS)),
    ]
}

/// Says what has come of an instance, or what it is doing or waiting for.
fn outcome(instance: &Instance) -> Option<String> {
    if let Some(summary) = &instance.summary {
        let early = instance.ended_early.as_ref().map(|cause| format!(", but ended early: {cause}"));
        Some(format!(
            "net profit {}{}",
            Metric::NetProfit.show(summary.net_profit),
            early.unwrap_or_default()
        ))
    } else if instance.kind == Kind::Run && instance.state == State::Completed {
        Some("it stopped itself".into())
    } else if instance.is_outside_schedule() && instance.state == State::Queued {
        Some("outside its schedule".into())
    } else {
        instance.failure_reason.clone().or(instance.wait_reason.clone()).or(activity(instance))
    }
}

/// Describes the instance at the end of a wait, with its figures if it has any.
pub fn result(instance: &Instance) -> String {
    let figures = instance
        .summary
        .as_ref()
        .map(|summary| format!("{}, on {}\n\n{}", work(instance), instance.image, figures(summary)));
    let doing = activity(instance).map(|activity| format!(", and is {activity}")).unwrap_or_default();
    let head = format!("{}{}.", status_line(instance), doing.trim_end_matches('.'));
    let is_restarting = matches!(instance.state, State::Queued | State::Stopping);
    let cause = match instance.events.last() {
        _ if instance.is_outside_schedule() => instance.wait_reason.clone(),
        Some(event) if is_restarting => Some(event.message.clone()),
        _ => None,
    };
    Vec::from_iter([Some(head), cause, early_end(instance), figures].into_iter().flatten()).join("\n")
}

/// Describes the instance with its options, figures, attempts and timeline.
pub fn in_full(instance: &Instance) -> String {
    let cbot = instance.cbot.as_ref();
    let head = facts([
        ("Id", text(Some(instance.id))),
        ("Name", text(instance.name.as_ref())),
        ("Kind", text(Some(instance.kind))),
        ("State", text(Some(instance.state))),
        ("Activity", activity(instance)),
        (
            "Sweep",
            instance
                .sweep_id
                .zip(instance.member)
                .map(|(sweep, member)| format!("{}, member #{member}", short(sweep))),
        ),
        ("Waiting", instance.wait_reason.clone()),
        ("Reason", instance.failure_reason.clone()),
        ("Ended early", instance.ended_early.clone()),
        ("Warnings", Some(instance.warnings.join("\n")).filter(|warnings| !warnings.is_empty())),
        ("Node", text(instance.node.as_ref())),
        ("Image", text(Some(&instance.image))),
        ("cBot", cbot.map(|_| work(instance))),
        ("Version", cbot.map(|cbot| cbot.id.short())),
        ("Account", text(cbot.map(|cbot| cbot.account))),
        ("Parameters", instance.parameters_in_words().map(|_| parameter_lines(instance))),
        ("Revision", text(instance.revision)),
        ("Rollout", instance.rollout_id.map(short)),
        ("Group", text(instance.group.as_ref())),
        ("Trade label", text(instance.cbot.as_ref().and_then(|cbot| cbot.trade_label.as_ref()))),
        (
            "Schedule",
            instance.schedule.as_ref().zip(instance.time_zone).map(|(times, zone)| format!("{times} {zone}")),
        ),
        ("Next", instance.next_change_in_words()),
        ("Archived", instance.is_archived.then(|| "yes".into())),
        (
            "Dates",
            cbot.and_then(|cbot| cbot.backtest.as_ref())
                .map(|options| format!("{} to {}", options.from, options.to)),
        ),
        ("Balance", text(cbot.and_then(|cbot| cbot.backtest.as_ref()).map(|options| options.balance))),
        ("Retries", text(Some(instance.retries).filter(|retries| *retries > 0))),
        ("Time limit", text(instance.time_limit)),
        ("Priority", text(Some(instance.priority).filter(|priority| *priority != 0))),
        ("Labels", joined(&instance.labels)),
        ("On node loss", text(Some(instance.on_node_loss).filter(|policy| *policy == OnNodeLoss::Failover))),
        (
            "Restarts",
            instance.restart.map(|policy| {
                format!(
                    "up to {} in a row{}",
                    policy.limit,
                    if policy.when_unhealthy { ", also when unhealthy" } else { "" }
                )
            }),
        ),
    ]);
    let header = ["ATTEMPT", "NODE", "STATE", "EXIT CODE", "CONTAINER"].map(str::to_owned);
    let attempts = instance.attempts.iter().map(|attempt| {
        [
            attempt.number.to_string(),
            attempt.node.to_string(),
            attempt.state.to_string(),
            cell(attempt.exit_code),
            attempt.container.to_string(),
        ]
    });
    let attempts = (!instance.attempts.is_empty()).then(|| table([header].into_iter().chain(attempts)));
    let timeline = table(instance.events.iter().map(|event| [time(event.at), event.message.clone()]));
    [Some(head), instance.summary.as_ref().map(figures), attempts, Some(timeline)]
        .into_iter()
        .flatten()
        .collect::<Vec<_>>()
        .join("\n\n")
}

fn parameter_lines(instance: &Instance) -> String {
    let values = instance.parameters.iter().flat_map(|parameters| parameters.iter());
    Vec::from_iter(values.map(|(name, value)| format!("{name}={}", one_line(value)))).join("\n")
}

/// Lists the main figures of a backtest.
pub fn figures(summary: &Summary) -> String {
    let money = |amount| {
        format!("{} {}", Metric::NetProfit.show(amount), summary.currency.as_deref().unwrap_or_default())
    };
    let shown = |metric: Metric| metric.of(summary).map(|value| metric.show(value));
    facts([
        ("Net profit", Some(money(summary.net_profit))),
        ("Return", shown(Metric::Roi)),
        ("Ending equity", summary.ending_equity.map(money)),
        ("Max drawdown", shown(Metric::Drawdown)),
        ("Profit factor", shown(Metric::ProfitFactor)),
        ("Sharpe ratio", shown(Metric::Sharpe)),
        ("Sortino ratio", shown(Metric::Sortino)),
        ("Fitness", shown(Metric::Fitness)),
        ("Trades", text(summary.trades)),
        ("Winning trades", text(summary.winning_trades)),
    ])
}
