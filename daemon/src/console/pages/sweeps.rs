//! The list of sweeps, and one member of a sweep.

use axum::response::Response;
use cfleet_api_types::{Sweep, SweepState};
use cfleet_ctrader_cli::CbotSet;
use cfleet_runtime::http::Path;
use cfleet_sweep::MemberNumber;
use cfleet_types::{HumanDuration, Kind};
use maud::{Markup, html};

use super::start;
use crate::console::forms::{Form, choice};
use crate::console::layout::Section;
use crate::console::view::{Content, Refresh, View};
use crate::console::widgets::{
    Tone, ago, aside, badge, card, facts, fold, link, listed, meter, notice, short, table, text,
};

pub async fn page(view: View) -> Response {
    let list = async {
        let page = view.service.sweeps(&view.caller, None, &view.paging()?).await?;
        let if_empty = html! { "A sweep backtests many sets of parameters, and ranks them. " a href="/sweeps/new" { "Start one" } "." };
        let rows = table(
            ["Sweep", "State", "Progress", "Failed>?", "Started?"],
            &page.items,
            if_empty,
            |sweep| {
                [
                    html! { (link(format!("/sweeps/{}", sweep.id), name(sweep))) (aside(Some(format!("{} · {}", sweep.cbot, listed(&sweep.symbols))))) },
                    standing(sweep),
                    progress(sweep),
                    text(sweep.members.failed),
                    ago(sweep.created_at),
                ]
            },
        );
        Ok(html! { section.card { (rows) (view.more(page.next.as_deref())) } })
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
            .then(|| format!("Secret, and so not in the file: {}", listed(&set.secret_parameters)));
        let run =
            Form::create(format!("/api/sweeps/{}/members/{number}/run", sweep.id)).then("/instances/{id}");
        let fields = html! { (choice("account", "Account", start::accounts(&view).await?).required()) (start::run_name()) (start::run()) };
        let body = html! {
            section.card { (facts(chart)) }
            (card("Parameters", html! { (facts(set.parameters.iter().map(|(name, value)| (name.as_str(), Some(text(value)))))) (notice(Tone::Plain, secrets)) }))
            @if view.caller.may(Kind::Run) {
                (fold("Trade with these parameters", false, run.confirming(format!("{} will trade on the account {{account}}. Start it?", sweep.cbot)).fields("Start trading", fields)))
            }
        };
        let file = CbotSet { symbol: set.symbol, period: set.period, parameters: set.parameters }.to_file();
        let save = html! { button type="button" data-save=(file) data-name={ (sweep.cbot.as_str()) "-" (number.0) ".cbotset" } { "Save as .cbotset" } };
        Ok(Content::new(format!("Member #{number}"), body).with_actions(save))
    };
    view.page(Section::Sweeps, content.await).await
}

pub fn name(sweep: &Sweep) -> String {
    sweep.name.as_ref().map_or_else(|| short(sweep.id), ToString::to_string)
}

pub fn standing(sweep: &Sweep) -> Markup {
    let tone = match sweep.state {
        SweepState::Running => Tone::Busy,
        SweepState::Paused => Tone::Warn,
        SweepState::Completed => Tone::Good,
        SweepState::Cancelled => Tone::Plain,
    };
    badge(tone, sweep.state)
}

pub fn progress(sweep: &Sweep) -> Markup {
    let (done, total) = (sweep.members.done(), sweep.members.total);
    let left = sweep
        .eta_seconds
        .map(|seconds| format!(", about {} left", HumanDuration::roughly(seconds)))
        .unwrap_or_default();
    meter(done, total, format!("{done} of {total}{left}"))
}
