//! A destination's rules.

use axum::response::Response;
use cfleet_api::Scope;
use cfleet_copy::{DestinationId, Rules, Sizing};
use cfleet_service::http::Path;
use maud::{Markup, html};
use rust_decimal::Decimal;

use crate::console::forms::{Form, Shape, choice, field};
use crate::console::layout::Section;
use crate::console::view::{Content, View};
use crate::console::widgets::{link, listed};

const SIZINGS: [fn(Decimal) -> Sizing; 5] = [
    Sizing::NotionalMultiplier,
    Sizing::LotMultiplier,
    Sizing::FixedLots,
    Sizing::BalanceMultiplier,
    Sizing::EquityMultiplier,
];

pub async fn page(view: View, Path((id, destination)): Path<(String, DestinationId)>) -> Response {
    let content = async {
        let profile = view.service.profile(&view.caller, id.parse()?).await?;
        let (_, destination) = view.service.destination(&view.caller, profile.id, destination).await?;
        let (route, back) = (
            format!("/api/copy/profiles/{}/destinations/{}", profile.id, destination.id),
            format!("/copy/{}", profile.id),
        );
        let may_change = view.caller.may(Scope::Trade);
        let body = html! {
            section.card {
                p { "It copies the profile " (link(&back, &profile.name)) ". Open copies keep the proportion that they were opened with." }
                fieldset disabled[!may_change] { (Form::new("PUT", &route).then(&back).fields("Save", fields("", &destination.rules))) }
            }
        };
        let remove = Form::new("DELETE", &route)
            .then(&back)
            .confirming("Remove this destination? Its open copies stay open.");
        Ok(Content::new(format!("Destination {}", destination.account), body)
            .with_actions(html! { @if may_change { (remove.button("Remove")) } }))
    };
    view.page(Section::Copy, content.await).await
}

/// Its name in the API, and for people.
pub fn sizing(sizing: Sizing) -> (&'static str, &'static str) {
    match sizing {
        Sizing::NotionalMultiplier(_) => ("notionalMultiplier", "The source's units, times"),
        Sizing::LotMultiplier(_) => ("lotMultiplier", "The source's lots, times"),
        Sizing::FixedLots(_) => ("fixedLots", "Fixed lots"),
        Sizing::BalanceMultiplier(_) => ("balanceMultiplier", "By balance, times"),
        Sizing::EquityMultiplier(_) => ("equityMultiplier", "By equity, times"),
    }
}

pub fn fields(prefix: &str, rules: &Rules) -> Markup {
    let name = |field| format!("{prefix}{field}");
    let map = String::from_iter(rules.symbol_map.iter().map(|(source, own)| format!("{source}={own}\n")));
    html! {
        (choice("#sizing", "Sizing", SIZINGS.map(|kind| sizing(kind(Decimal::ONE)))).value(Some(sizing(rules.sizing).0)))
        (field(&name("sizing.{#sizing}"), "Factor, or lots", Shape::Decimal).required().value(Some(rules.sizing.factor())))
        (field(&name("symbols"), "Symbols to copy", Shape::List).value(Some(listed(&rules.symbols))).hint("Empty means all"))
        (field(&name("maxDelay"), "Skip trades older than", Shape::Text).value(Some(rules.max_delay)))
        (field(&name("copyExisting"), "Also copy what is open at a start", Shape::Flag).on(rules.copy_existing))
        (field(&name("symbolMap"), "This broker's names", Shape::Pairs).value(Some(map)).example("EURUSD=EURUSD.r").hint("One on each line"))
    }
}
