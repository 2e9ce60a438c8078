//! The list of uploaded cBots, and the form that uploads one.

use axum::response::Response;
use cfleet_api_types::{Cbot, Scope};
use maud::html;

use crate::console::forms::{Form, InputKind, field};
use crate::console::layout::{Content, Section};
use crate::console::view::{Refresh, View};
use crate::console::widgets::{Column, Initially, Tone, badge, collapsible, second_line, table, text, time};

pub async fn page(view: View) -> Response {
    let may_change = view.caller.may(Scope::Backtest);
    let may_pin = view.caller.may(Scope::Trade);
    let row = |cbot: Cbot| {
        let pin = format!("/api/cbots/{}/pin", cbot.id);
        let delete = Form::delete(format!("/api/cbots/{}", cbot.id))
            .confirming(format!("Delete this version of {}?", cbot.name));
        let actions = html! {
            @if may_change {
                div.row {
                    a.button href={ "/instances/new?cbot=" (cbot.id) } { "Backtest" }
                    a.button href={ "/sweeps/new?cbot=" (cbot.id) } { "Sweep" }
                    @if may_pin && cbot.is_pinned { (Form::delete(&pin).button("Unpin")) }
                    @else if may_pin { (Form::put(&pin).button("Pin")) }
                    (delete.button("Delete"))
                }
            }
        };
        [
            html! {
                (cbot.name.as_str())
                @if cbot.is_pinned { " " (badge(Tone::Good, "pinned")) }
                (second_line(Some(cbot.id.short())))
            },
            text(format!("{} KiB", cbot.size_bytes.unsigned_abs().div_ceil(1024))),
            time(cbot.uploaded_at),
            actions,
        ]
    };
    let list = async {
        let page = view.service.cbots(&view.caller, &view.paging()?).await?;
        let rows = table(
            [
                Column::text("cBot"),
                Column::number("Size").hidden_on_phones(),
                Column::text("Uploaded").hidden_on_phones(),
                Column::BUTTONS,
            ],
            page.items,
            "No cBots yet. Build one in cTrader, and upload its .algo file.",
            row,
        );
        Ok(html! { section.card { (rows) (view.next_page_link(page.next.as_deref())) } })
    };
    let fields = html! {
        (field("content", "File", InputKind::File(".algo")).required())
        (field("name", "Name", InputKind::Text).required().hint("An existing name gets a new version"))
    };
    let body = html! {
        (view.part("list", Refresh::Final, list).await)
        @if may_change {
            (collapsible("Upload a cBot", Initially::Open, Form::post("/api/cbots").fields("Upload", fields)))
        }
    };
    view.page(Section::Cbots, Ok(Content::new("cBots", body))).await
}
