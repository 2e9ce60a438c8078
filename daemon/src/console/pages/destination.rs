//! One destination: its guards, its report and its settings.

use axum::response::Response;
use cfleet_api_types::{Destination, Profile, Scope};
use cfleet_copy_engine::symbols::Suggestion;
use cfleet_copy_engine::{DestinationId, GuardState, Mode};
use cfleet_runtime::http::Path;
use cfleet_types::Name;
use maud::{Markup, html};
use serde::Deserialize;

use super::rules;
use crate::console::forms::{Form, InputKind, field};
use crate::console::layout::{Content, Section};
use crate::console::money;
use crate::console::view::{Refresh, View};
use crate::console::widgets::{
    Column, Initially, Tone, card, collapsible, facts, link, notice, second_line, table, text, time,
};
use crate::decide::access::Need;
use crate::service::Result;

/// The query of a page that can suggest symbols.
#[derive(Deserialize)]
pub struct FormQuery {
    /// The account to suggest symbols for.
    pub suggest: Option<Name>,
}

pub async fn page(view: View, Path((id, destination)): Path<(String, DestinationId)>) -> Response {
    let content = async {
        let profile = &view.service.profile(&view.caller, id.parse()?).await?;
        let (_, destination) = &view.service.destination(&view.caller, profile.id, destination).await?;
        let back = format!("/copy/{}", profile.id);
        let route = format!("/api/copy/profiles/{}/destinations/{}", profile.id, destination.id);
        let here = format!("{back}/destinations/{}", destination.id);
        let may_lock = view.caller.may(Scope::Trade);
        let may_change = may_lock && destination.settings_locked_until.is_none();
        let (suggested, remark) = suggestions(&view, profile).await?;
        let settings = serde_json::to_string_pretty(&destination.rules).unwrap_or_default();
        let sheet = field("csv", "A symbol map", InputKind::File(".csv"))
            .required()
            .hint("Source,Destination,VolumeMultiplier");
        let saved = field("#settings", "Saved settings", InputKind::WholeBody).required();
        let files = html! {
            p.row {
                a.button href={ (route) "/symbols.csv" } { "Save the symbol map" }
                button type="button" data-save=(settings) data-name={ (text(&destination.account)) ".json" } {
                    "Save all settings"
                }
            }
            @if may_change {
                (Form::put(format!("{route}/symbols")).then(&here).fields("Replace the map", html! { (sheet) }))
                (Form::put(&route).then(&here).fields("Replace all settings", html! { (saved) }))
            }
        };
        let lock = Form::post(format!("{route}/lock"))
            .then(&here)
            .confirming("Lock these settings for {duration}? Nobody can lift that.");
        let duration = field("duration", "For", InputKind::Text)
            .required()
            .example("8h")
            .hint("Up to 90d. Pausing and flattening still work");
        let suggest = view.link_with(&[("suggest", &destination.account.id.to_string())]) + "#rules";
        let edit = rules::edit_form(&route, &back, &destination.rules, &suggested);
        let body = html! {
            (view.rendered_part("standing", Refresh::Live, summary(profile, destination)).await)
            (view.deferred_part("report", report(&view, profile, destination)).await)
            section.card #rules {
                h2 { "Settings" }
                (remark)
                p {
                    "Open copies keep their proportion and their side. "
                    @if may_change { (link(suggest, "Suggest symbols")) }
                }
                fieldset disabled[!may_change] { (edit) }
            }
            (collapsible("Export and import", Initially::Closed, files))
            @if may_lock {
                (collapsible("Lock the settings", Initially::Closed, lock.fields("Lock", html! {
                    (duration)
                })))
            }
        };
        let reset = Form::post(format!("{route}/reset-guards"))
            .confirming("Lift all lock-outs, and measure the peak and the day from the equity of now?");
        let remove = Form::delete(&route)
            .then(&back)
            .confirming("Remove this destination? Its open copies stay open.");
        let actions = html! {
            @if view.caller.may(Need::Stop(Scope::Trade)) { (state_buttons(&view, destination, &route)) }
            @if may_change { (reset.button("Reset the guards")) (remove.button("Remove")) }
        };
        let actions = view.rendered_part("actions", Refresh::Live, actions).await;
        Ok(Content::new(format!("Destination {}", destination.account), body)
            .marked(money::live_or_demo(destination.account.is_live))
            .with_actions(actions))
    };
    view.page(Section::Copy, content.await).await
}

/// Renders the buttons that start, pause and flatten this one destination.
fn state_buttons(view: &View, Destination { account, state, .. }: &Destination, route: &str) -> Markup {
    let post_action = |action| Form::post(format!("{route}/{action}"));
    let start = post_action("start").confirming(format!("Copy to {account} again from now on?"));
    let flatten = post_action("flatten")
        .confirming(format!("Close all of this profile's copies on {account} at market?"));
    html! {
        @if *state == Mode::Running { (post_action("pause").button("Pause")) }
        @else if view.caller.may(Scope::Trade) { (start.button("Start")) }
        @if *state != Mode::Flattened { (flatten.alarm_button("Flatten")) }
    }
}

/// Returns the suggested symbols if the address asks for them, with a notice that explains them.
pub async fn suggestions(view: &View, profile: &Profile) -> Result<(Vec<Suggestion>, Markup)> {
    let account = match view.query::<FormQuery>()?.suggest {
        // Suggesting reads both brokers, so it is not repeated each time that the script renews a part.
        Some(account) if view.wants_whole_page() => account,
        _ => return Ok((Vec::new(), html! {})),
    };
    let found = view.service.suggest_symbols(&view.caller, profile.id, &account).await?;
    let remark = if found.is_empty() {
        "There is nothing to suggest."
    } else {
        "The broker's names below include guesses. Check them, and choose where there are several. \
         They count once you submit."
    };
    Ok((found, notice(Tone::Warn, Some(remark))))
}

fn summary(profile: &Profile, destination: &Destination) -> Markup {
    let GuardState { peak, day, lock_outs, .. } = &destination.watch;
    let currency = &destination.account.currency;
    let money = |amount| text(format!("{amount} {currency}"));
    html! {
        @for lock_out in lock_outs { (notice(Tone::Bad, Some(lock_out.to_string()))) }
        (notice(Tone::Warn, destination.problem.as_ref()))
        section.card {
            (facts([
                ("Profile", Some(link(format!("/copy/{}", profile.id), &profile.name))),
                ("State", destination.own_state().map(text)),
                ("Open copies", destination.open_copies.map(text)),
                ("Highest equity", peak.map(money)),
                ("Equity at the day's start", day.as_ref().map(|day| money(day.equity))),
                ("The day ends", day.as_ref().map(|day| time(day.ends_at))),
                ("Settings locked until", destination.settings_locked_until.map(time)),
            ]))
            @for meaning in destination.rules.guards.in_words(currency) { p { (meaning) } }
        }
    }
}

async fn report(view: &View, profile: &Profile, destination: &Destination) -> Result<Markup> {
    let report = view.service.destination_report(&view.caller, profile.id, destination.id, None).await?;
    let counts = [("Copied", report.copied), ("Rejected", report.rejected), ("In shadow", report.shadow)];
    let fills = table(
        [
            Column::text("Symbol"),
            Column::number("Fills").hidden_on_phones(),
            Column::number("Latency in ms"),
            Column::number("Slippage in pips"),
        ],
        &report.fills,
        "Nothing has filled yet.",
        |fills| {
            [
                text(fills.symbol.as_deref().unwrap_or("All")),
                text(fills.count),
                text(&fills.latency_ms),
                text(&fills.slippage_pips),
            ]
        },
    );
    let skips = table(
        [Column::text("Skipped for"), Column::number("Times")],
        &report.skips,
        "Nothing was skipped.",
        |skips| [html! { (text(skips.cause)) (second_line(Some(&skips.latest_reason))) }, text(skips.count)],
    );
    let legend = html! {
        @if !report.fills.is_empty() {
            p.faint { "The median, the 90th and 99th percentiles, and the worst." }
        }
    };
    Ok(card(
        "The last 30 days",
        html! { (facts(counts.map(|(label, count)| (label, Some(text(count)))))) (fills) (legend) (skips) },
    ))
}
