//! The page that shows what each destination would do if the source traded now.

use axum::response::Response;
use cfleet_api_types::{PreviewQuery, PreviewResult};
use cfleet_copy_engine::Side;
use cfleet_runtime::http::Path;
use maud::html;

use crate::console::forms::{Choice, InputKind, choice, field};
use crate::console::layout::{Content, Section};
use crate::console::view::{Refresh, View};
use crate::console::widgets::{Column, Tone, badge, card, link, table, text};

pub async fn page(view: View, Path(id): Path<String>) -> Response {
    let content = async {
        let profile = view.service.profile(&view.caller, id.parse()?).await?;
        let typed = |name| view.query_field(name);
        let previews = async {
            let row = |preview: PreviewResult| {
                let tone = if preview.order.is_some() { Tone::Good } else { Tone::Warn };
                let path = format!("/copy/{}/destinations/{}", profile.id, preview.destination_id);
                [link(path, &preview.account), badge(tone, preview.in_words()), text(preview.reason)]
            };
            let previews =
                view.service.preview(&view.caller, profile.id, view.query::<PreviewQuery>()?).await?;
            Ok(card(
                "They would",
                table(
                    [Column::text("Account"), Column::text("Order"), Column::text("Why")],
                    previews,
                    "It copies to no account yet.",
                    row,
                ),
            ))
        };
        let body = html! {
            section.card {
                p {
                    "If the source of "
                    (link(format!("/copy/{}", profile.id), &profile.name))
                    " made this market order now. Nothing is sent."
                }
                form.filter {
                    (choice("side", "Side", Side::ALL.iter().map(Choice::plain)).value(typed("side")))
                    (field("lots", "Lots", InputKind::Decimal).value(typed("lots")).example("1"))
                    (field("symbol", "Symbol", InputKind::Text)
                        .value(typed("symbol"))
                        .required()
                        .example("EURUSD"))
                    (field("stopPips", "Stop in pips", InputKind::Decimal).value(typed("stopPips")))
                    (field("targetPips", "Target in pips", InputKind::Decimal).value(typed("targetPips")))
                    (field("label", "Label", InputKind::Text).value(typed("label")))
                    button.primary { "Preview" }
                }
            }
            @if typed("symbol").is_some() { (view.part("forecasts", Refresh::Final, previews).await) }
        };
        Ok(Content::new("Preview", body))
    };
    view.page(Section::Copy, content.await).await
}
