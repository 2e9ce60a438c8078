//! The table of bots with their profit, and the buttons that act on those that are ticked.

use cfleet_api_types::{BatchAction, Instance, Scope};
use maud::{Markup, html};
use serde_json::json;

use super::instances::{status_badge, status_reason};
use super::linked::Linked;
use super::selection::{rollout_form, verb_and_consequence};
use crate::console::forms::Form;
use crate::console::view::View;
use crate::console::widgets::{Column, dash, link, second_line, table};
use crate::console::{chart, money};
use crate::decide::access::Need;

/// Renders the runs with a checkbox each, for a caller who may stop them.
pub fn with_actions(view: &View, runs: &[Instance], linked: &Linked, if_empty: Markup) -> Markup {
    let may_select = view.caller.may(Need::Stop(Scope::Trade)) && !runs.is_empty();
    let batch = |action| {
        let (verb, consequence) = verb_and_consequence(action);
        Form::post("/api/instances/batch")
            .with(json!({"action": action}))
            .for_ticked_runs()
            .confirming(format!("{verb} these runs? {consequence}"))
            .button(verb)
    };
    html! {
        @if may_select {
            div.row.bulk {
                button type="button" data-tick-all { "Select all" }
                (batch(BatchAction::Stop))
                @if view.caller.may(Scope::Trade) {
                    (batch(BatchAction::Start))
                    form.action #ticked action="/rollouts/new" data-ticked { button { "Update" } }
                    (rollout_form(&[], json!({"rollback": {}})).for_ticked_runs().button("Roll back"))
                }
            }
        }
        (rows(runs, linked, may_select, if_empty))
    }
}

pub fn rows(runs: &[Instance], linked: &Linked, has_checkboxes: bool, if_empty: Markup) -> Markup {
    let columns = [
        Column::text("Bot"),
        Column::text("Account"),
        Column::text("Version").hidden_on_phones(),
        Column::text("State").hidden_on_phones(),
        Column::number("Today"),
        Column::number("Last 7 days").hidden_on_phones(),
    ];
    table(columns, runs, if_empty, |run| {
        let standing = linked.standing(run);
        let cbot = run.cbot.as_ref();
        [
            html! {
                div.named {
                    @if has_checkboxes {
                        input type="checkbox" name="run" form="ticked" value=(run.id) aria-label=(run.label());
                    }
                    div {
                        (link(format!("/instances/{}", run.id), run.label()))
                        (second_line(cbot.map(|cbot| format!("{} {}", cbot.symbol, cbot.period))))
                        div.on-phones { (status_badge(run)) }
                    }
                }
            },
            linked.account_cell(run),
            html! {
                (cbot.map_or(run.image.to_string(), |cbot| format!("{}@{}", cbot.name, cbot.id.short())))
                (second_line(run.revision.map(|number| format!("revision {number}"))))
            },
            html! { (status_badge(run)) (second_line(status_reason(run))) },
            standing.as_ref().map_or_else(dash, |standing| {
                html! {
                    (money::profit(Some(standing.today)))
                    small { (standing.currency) " · " (standing.open_positions) " open" }
                }
            }),
            standing.map_or_else(dash, |standing| {
                html! { div.row { (chart::sparkline(standing.trend)) (money::profit(standing.trend.last().copied())) } }
            }),
        ]
    })
}
