use axum::response::Response;
use cfleet_api_types::{Webhook, WebhookFormat};
use maud::{Markup, html};
use serde_json::json;

use super::ALL;
use crate::console::forms::{Form, InputKind, choice, field};
use crate::console::layout::Section;
use crate::console::view::{Content, Refresh, View};
use crate::console::widgets::{Tone, ago, aside, badge, card, empty, fold, table, text};
use crate::decide::access::Need;
use crate::service::Result;

pub async fn page(view: View) -> Response {
    let fields = html! {
        (field("name", "Name", InputKind::Text).required())
        (choice("format", "Format", WebhookFormat::ALL.iter().map(|format| (format, format))))
        (field("url", "URL", InputKind::Text).required().hint("For Telegram, https://api.telegram.org/botTOKEN/sendMessage"))
        (field("chatId", "Chat id", InputKind::Text).hint("Telegram only"))
    };
    let body = html! {
        (view.part("list", Refresh::Live, list(&view)).await)
        @if view.caller.may(Need::Webhooks) {
            (view.part("webhooks", Refresh::Live, webhooks(&view)).await)
            (fold("Add a webhook", false, Form::create("/api/webhooks").revealing("secret").fields("Add", fields)))
        }
    };
    view.page(Section::Notifications, Ok(Content::new("Notifications", body))).await
}

async fn list(view: &View) -> Result<Markup> {
    let page = view.service.notifications(&view.caller, &view.paging()?).await?;
    Ok(html! {
        section.card {
            @if page.items.is_empty() { (empty("Failures, unhealthy bots, finished sweeps and trouble with copying will show here.")) }
            @if let Some(newest) = page.items.iter().find(|one| !one.is_read) {
                div.row { (Form::post("/api/notifications/read").with(json!({"upTo": newest.id})).button("Mark as read")) }
            }
            ol.timeline { @for one in &page.items { li.unread[!one.is_read] { (ago(one.at)) a href=(one.path) { (one.message) } } } }
            (view.more(page.next.as_deref()))
        }
    })
}

async fn webhooks(view: &View) -> Result<Markup> {
    let row = |Webhook { id, name, format, host, pending, delivered_at, problem }| {
        let route = format!("/api/webhooks/{id}");
        [
            html! { (text(&name)) (aside(Some(format!("{format} · {host}")))) },
            html! {
                @match (&problem, delivered_at) { (Some(_), _) => (badge(Tone::Bad, "failing")), (_, Some(at)) => (ago(at)), _ => span.faint { "Nothing yet" } }
                (aside(problem))
            },
            text(pending),
            html! {
                div.row {
                    (Form::post(format!("{route}/test")).button("Test"))
                    (Form::new("DELETE", &route).confirming(format!("Delete the webhook {name}?")).button("Delete"))
                }
            },
        ]
    };
    let if_empty = "A webhook brings your notifications to Slack, Discord, Telegram or a program.";
    Ok(card(
        "Webhooks",
        table(
            ["Webhook", "Delivered", "Pending>?", ">"],
            view.service.webhooks(&view.caller, ALL).await?.items,
            if_empty,
            row,
        ),
    ))
}
