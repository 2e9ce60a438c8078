//! The desks that are shared with the caller, and the colleagues that the caller shares their own with.

use axum::response::Response;
use cfleet_api_types::{Role, Share, ShareRole};
use maud::{Markup, html};
use serde_json::json;

use super::ALL;
use crate::console::forms::{Choice, Form, InputKind, choice, field};
use crate::console::layout::{Content, Section};
use crate::console::view::{Refresh, View};
use crate::console::widgets::{Column, card, link, table, text};
use crate::service::Result;

pub async fn page(view: View) -> Response {
    let user = &view.caller.user;
    let fields = html! {
        (field("email", "Colleague's e-mail address", InputKind::Text).required())
        (choice("role", "Role", ShareRole::ALL.iter().map(Choice::plain))
            .hint("An operator may stop, pause and flatten. A trader may change anything"))
    };
    let share = Form::post("/api/shares").confirming("Share all your work with {email} as {role}?");
    let body = html! {
        (view.part("shares", Refresh::Final, lists(&view)).await)
        @if user.role > Role::Viewer { (card("Share your desk, or change a role", share.fields("Share", fields))) }
    };
    let back = html! {
        @if view.caller.share.is_some() { a.button href=(format!("/?desk={}", user.id)) { "My desk" } }
    };
    view.page(Section::Sharing, Ok(Content::new("Shared desks", body).with_actions(back))).await
}

async fn lists(view: &View) -> Result<Markup> {
    let me = view.caller.user.id;
    let shares = view.service.shares(&view.caller, ALL).await?.items;
    let (given, received): (Vec<_>, Vec<_>) = shares.iter().partition(|share| share.desk_id == me);
    let route = |share: &Share| format!("/api/shares/{}", share.id);
    let own_page = format!("/sharing?desk={me}");
    let received = table(
        [Column::text("Desk"), Column::text("Your role"), Column::BUTTONS],
        received,
        "Nobody shares their desk with you.",
        |share| {
            let notify = Form::patch(route(share)).with(json!({"isNotified": !share.is_notified}));
            let leave =
                Form::delete(route(share)).then(&own_page).confirming(format!("Leave {}?", share.desk));
            let buttons = html! { div.row {
                (notify.button(if share.is_notified { "Stop notifications" } else { "Get notifications" }))
                (leave.button("Leave"))
            } };
            [link(format!("/?desk={}", share.desk_id), &share.desk), text(share.role), buttons]
        },
    );
    let given = table(
        [Column::text("Colleague"), Column::text("Role"), Column::BUTTONS],
        given,
        "You share your desk with nobody.",
        |share| {
            let remove =
                Form::delete(route(share)).confirming(format!("Stop sharing with {}?", share.colleague));
            [text(&share.colleague), text(share.role), remove.button("Remove")]
        },
    );
    Ok(html! { (card("Shared with you", received)) (card("Your colleagues", given)) })
}
