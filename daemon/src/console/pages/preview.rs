//! What each destination would do if the source traded now.

use axum::response::Response;
use cfleet_api_types::{PreviewQuery, PreviewResult};
use cfleet_copy_engine::Side;
use cfleet_runtime::http::Path;
use maud::html;

use crate::console::forms::{InputKind, choice, field};
use crate::console::layout::Section;
use crate::console::view::{Content, Refresh, View};
use crate::console::widgets::{Tone, badge, card, link, table, text};

pub async fn page(view: View, Path(id): Path<String>) -> Response {
    let content = async {
        let (profile, typed) =
            (view.service.profile(&view.caller, id.parse()?).await?, |name| view.typed(name));
        let forecasts = async {
            let row = |forecast: PreviewResult| {
                let tone = if forecast.order.is_some() { Tone::Good } else { Tone::Warn };
                let path = format!("/copy/{}/destinations/{}", profile.id, forecast.destination_id);
                [link(path, &forecast.account), badge(tone, forecast.in_words()), text(forecast.reason)]
            };
            let forecasts =
                view.service.preview(&view.caller, profile.id, view.query::<PreviewQuery>()?).await?;
            Ok(card(
                "They would",
                table(["Account", "Order", "Why"], forecasts, "It copies to no account yet.", row),
            ))
        };
        let body = html! {
            section.card {
                p { "If the source of " (link(format!("/copy/{}", profile.id), &profile.name)) " made this market order now. Nothing is sent." }
                form.filter {
                    (choice("side", "Side", Side::ALL.iter().map(|side| (side, side))).value(typed("side")))
                    (field("lots", "Lots", InputKind::Decimal).value(typed("lots")).example("1"))
                    (field("symbol", "Symbol", InputKind::Text).value(typed("symbol")).required().example("EURUSD"))
                    (field("stopPips", "Stop in pips", InputKind::Decimal).value(typed("stopPips")))
                    (field("targetPips", "Target in pips", InputKind::Decimal).value(typed("targetPips")))
                    (field("label", "Label", InputKind::Text).value(typed("label")))
                    button.primary { "Preview" }
                }
            }
            @if typed("symbol").is_some() { (view.part("forecasts", Refresh::Final, forecasts).await) }
        };
        Ok(Content::new("Preview", body))
    };
    view.page(Section::Copy, content.await).await
}
