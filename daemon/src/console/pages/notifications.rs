//! The caller's notifications and webhooks.

use axum::response::Response;
use cfleet_api_types::{Notification, Webhook, WebhookFormat};
use maud::{Markup, html};
use serde_json::json;

use super::ALL;
use crate::console::forms::{Choice, Form, InputKind, choice, field};
use crate::console::layout::{Content, Section};
use crate::console::view::{Refresh, View};
use crate::console::widgets::{
    Column, Initially, Tone, ago, badge, card, collapsible, empty, second_line, table, text,
};
use crate::decide::access::Need;
use crate::service::Result;

pub async fn page(view: View) -> Response {
    let fields = html! {
        (field("name", "Name", InputKind::Text).required())
        (choice("format", "Format", WebhookFormat::ALL.iter().map(Choice::plain)))
        (field("url", "URL", InputKind::Text)
            .required()
            .hint("For Telegram, https://api.telegram.org/botTOKEN/sendMessage"))
        (field("chatId", "Chat id", InputKind::Text).hint("Telegram only"))
    };
    let body = html! {
        (view.part("list", Refresh::Live, list(&view)).await)
        @if view.caller.may(Need::Webhooks) {
            (view.part("webhooks", Refresh::Live, webhooks(&view)).await)
            (collapsible(
                "Add a webhook",
                Initially::Closed,
                Form::create("/api/webhooks").revealing("secret").fields("Add", fields),
            ))
        }
    };
    view.page(Section::Notifications, Ok(Content::new("Notifications", body))).await
}

async fn list(view: &View) -> Result<Markup> {
    let page = view.service.notifications(&view.caller, &view.paging()?).await?;
    Ok(html! {
        section.card {
            @if page.items.is_empty() {
                (empty("Failures, unhealthy bots, finished sweeps and trouble with copying will show here."))
            }
            @if let Some(newest) = page.items.iter().find(|notification| !notification.is_read) {
                div.row {
                    (Form::post("/api/notifications/read")
                        .with(json!({"upTo": newest.id}))
                        .button("Mark as read"))
                }
            }
            ol.timeline {
                @for notification in &page.items {
                    li.unread[!notification.is_read] {
                        (ago(notification.at))
                        a href=(link_to(notification, view)) { (notification.message) }
                    }
                }
            }
            (view.next_page_link(page.next.as_deref()))
        }
    })
}

/// Returns the page of a notification. One that names no desk is about the caller's own, whichever is shown now.
fn link_to(Notification { path, .. }: &Notification, view: &View) -> String {
    if view.caller.share.is_none() || path.contains('?') {
        path.clone()
    } else {
        format!("{path}?desk={}", view.caller.user.id)
    }
}

async fn webhooks(view: &View) -> Result<Markup> {
    let row = |Webhook { id, name, format, host, pending, delivered_at, problem }| {
        let route = format!("/api/webhooks/{id}");
        [
            html! { (text(&name)) (second_line(Some(format!("{format} · {host}")))) },
            html! {
                @match (&problem, delivered_at) {
                    (Some(_), _) => (badge(Tone::Bad, "failing")),
                    (None, Some(at)) => (ago(at)),
                    (None, None) => span.faint { "Nothing yet" },
                }
                (second_line(problem))
            },
            text(pending),
            html! {
                div.row {
                    (Form::post(format!("{route}/test")).button("Test"))
                    (Form::delete(&route).confirming(format!("Delete the webhook {name}?")).button("Delete"))
                }
            },
        ]
    };
    let if_empty = "A webhook brings your notifications to Slack, Discord, Telegram or a program.";
    Ok(card(
        "Webhooks",
        table(
            [
                Column::text("Webhook"),
                Column::text("Delivered"),
                Column::number("Pending").hidden_on_phones(),
                Column::BUTTONS,
            ],
            view.service.webhooks(&view.caller, ALL).await?.items,
            if_empty,
            row,
        ),
    ))
}
