//! The list of sweeps, and one member of a sweep.

use axum::response::Response;
use cfleet_api_types::{Member, Sweep, SweepState};
use cfleet_ctrader_cli::CbotSet;
use cfleet_runtime::http::Path;
use cfleet_sweep::{MemberNumber, Metric};
use cfleet_types::{HumanDuration, Kind};
use maud::{Markup, html};

use super::{start, start_fields};
use crate::console::forms::Form;
use crate::console::layout::{Content, Section};
use crate::console::view::{Refresh, View};
use crate::console::widgets::{
    Column, Initially, Tone, ago, badge, card, collapsible, facts, joined, link, meter, metric_value, notice,
    second_line, short, table, text,
};

pub async fn page(view: View) -> Response {
    let list = async {
        let page = view.service.sweeps(&view.caller, None, &view.paging()?).await?;
        let if_empty = html! {
            "A sweep backtests many sets of parameters, and ranks them. "
            a href="/sweeps/new" { "Start one" }
            "."
        };
        let rows = table(
            [
                Column::text("Sweep"),
                Column::text("State"),
                Column::text("Progress"),
                Column::number("Failed").hidden_on_phones(),
                Column::text("Started").hidden_on_phones(),
            ],
            &page.items,
            if_empty,
            |sweep| {
                let work = format!("{} · {}", sweep.cbot, joined(&sweep.symbols));
                [
                    html! { (link(format!("/sweeps/{}", sweep.id), name(sweep))) (second_line(Some(work))) },
                    status_badge(sweep),
                    progress(sweep),
                    text(sweep.members.failed),
                    ago(sweep.created_at),
                ]
            },
        );
        Ok(html! { section.card { (rows) (view.next_page_link(page.next.as_deref())) } })
    };
    let actions =
        html! { @if view.caller.may(Kind::Backtest) { a.button.primary href="/sweeps/new" { "New sweep" } } };
    view.page(
        Section::Sweeps,
        Ok(Content::new("Sweeps", view.part("list", Refresh::Live, list).await).with_actions(actions)),
    )
    .await
}

pub async fn member(view: View, Path((id, number)): Path<(String, MemberNumber)>) -> Response {
    let content = async {
        let sweep = view.service.sweep(&view.caller, id.parse()?).await?;
        let set = view.service.member_parameters(&view.caller, sweep.id, number).await?;
        let chart = [
            ("Sweep", Some(link(format!("/sweeps/{}", sweep.id), name(&sweep)))),
            ("Symbol", set.symbol.as_ref().map(text)),
            ("Period", set.period.as_ref().map(text)),
        ];
        let secrets = (!set.secret_parameters.is_empty())
            .then(|| format!("Secret, and so not in the file: {}", joined(&set.secret_parameters)));
        let run = Form::create(format!("/api/sweeps/{}/members/{number}/run", sweep.id))
            .then("/instances/{id}")
            .confirming(format!("{} will trade on the account {{account}}. Start it?", sweep.cbot));
        let named = view.service.named_member_parameters(&view.caller, sweep.id, number).await?;
        let values = facts(named.iter().map(|(name, value)| (name.as_str(), Some(text(value)))));
        let fields = start_fields::member_run(start::accounts(&view).await?);
        let body = html! {
            section.card { (facts(chart)) }
            (card("Parameters", html! { (values) (notice(Tone::Plain, secrets)) }))
            @if view.caller.may(Kind::Run) {
                (collapsible(
                    "Trade with these parameters",
                    Initially::Closed,
                    run.fields("Start trading", fields),
                ))
            }
        };
        let file = CbotSet { symbol: set.symbol, period: set.period, parameters: set.parameters }.to_file();
        let save = html! {
            button type="button" data-save=(file) data-name={ (sweep.cbot.as_str()) "-" (number.0) ".cbotset" } {
                "Save as .cbotset"
            }
        };
        Ok(Content::new(format!("Member #{number}"), body).with_actions(save))
    };
    view.page(Section::Sweeps, content.await).await
}

pub fn name(sweep: &Sweep) -> String {
    sweep.name.as_ref().map_or_else(|| short(sweep.id), ToString::to_string)
}

pub fn status_badge(sweep: &Sweep) -> Markup {
    let tone = match sweep.state {
        SweepState::Running => Tone::Busy,
        SweepState::Paused => Tone::Warn,
        SweepState::Completed => Tone::Good,
        SweepState::Cancelled => Tone::Plain,
    };
    badge(tone, sweep.state)
}

pub fn progress(sweep: &Sweep) -> Markup {
    let done = sweep.members.done();
    let total = sweep.members.total;
    let left = sweep
        .eta_seconds
        .map(|seconds| format!(", about {} left", HumanDuration::roughly(seconds)))
        .unwrap_or_default();
    meter(done, total, format!("{done} of {total}{left}"))
}

pub fn member_link(sweep: &Sweep, member: &Member) -> Markup {
    link(format!("/sweeps/{}/members/{}", sweep.id, member.number), format!("#{}", member.number))
}

/// Renders a member's point in the grid: its symbol, its period and the parameters that vary.
pub fn point(member: &Member) -> Markup {
    let values = joined(member.parameters.iter().map(|(name, value)| format!("{name} {value}")));
    html! { (member.symbol.as_str()) " " (member.period.as_str()) (second_line(Some(values))) }
}

pub fn metric_of(metric: Metric, member: Option<&Member>) -> Markup {
    metric_value(metric, member.and_then(|member| metric.of(member.summary.as_ref()?)))
}
