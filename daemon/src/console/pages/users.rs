//! Users, and the audit trail.

use axum::response::Response;
use cfleet_api_types::{AuditEntry, AuditFilter, AuditOutcome, Role, User};
use cfleet_runtime::http::Path;
use cfleet_types::UserId;
use maud::{Markup, html};
use serde_json::json;

use super::ALL;
use crate::console::forms::{Choice, Field, Form, InputKind, choice, field};
use crate::console::layout::{Content, Section};
use crate::console::view::{Refresh, View};
use crate::console::widgets::{
    Column, Initially, Tone, badge, card, collapsible, facts, link, or_dash, second_line, table, text, time,
};
use crate::decide::access::may_manage;
use crate::service::Result;

pub async fn list(view: View) -> Response {
    let content = async {
        let users = view.service.users(&view.caller, ALL).await?.items;
        let me = &view.caller.user;
        let rows =
            table([Column::text("User"), Column::text("Role"), Column::text("Status")], &users, "", |user| {
                let watched = users
                    .iter()
                    .find(|other| Some(other.id) == user.watches)
                    .map(|other| format!("of {}", other.email));
                [
                    link(format!("/users/{}", user.id), &user.email),
                    html! { (user.role.as_str()) (second_line(watched)) },
                    status_badge(user),
                ]
            });
        let others = users.iter().filter(|user| user.role != Role::Viewer && may_manage(me.role, user.role));
        let watchable =
            [Choice::new("", "Mine")].into_iter().chain(others.map(|user| Choice::new(user.id, &user.email)));
        let fields = html! {
            (field("email", "E-mail address", InputKind::Text).required())
            (field("password", "First password", InputKind::NewPassword).required().hint("8 characters or more"))
            (roles(&view).value(Some(Role::User)))
            (choice("watches", "Whose work a viewer sees", watchable))
        };
        let body = html! {
            (view.rendered_part("list", Refresh::Final, html! { section.card { (rows) } }).await)
            (collapsible(
                "Add a user",
                Initially::open_if(users.len() == 1),
                Form::create("/api/users").fields("Add", fields),
            ))
        };
        Ok(Content::new("Users", body))
    };
    view.page(Section::Users, content.await).await
}

pub async fn one(view: View, Path(id): Path<String>) -> Response {
    let content = async {
        let user = view.service.user(&view.caller, id.parse()?).await?;
        let route = format!("/api/users/{}", user.id);
        let may_change = may_manage(view.caller.user.role, user.role);
        let change = || Form::patch(&route);
        let fields = html! {
            (roles(&view).value(Some(user.role)))
            (field("password", "New password", InputKind::NewPassword)
                .hint("Optional. It revokes their logins and tokens"))
        };
        let here = format!("/users/{}", user.id);
        let summary = facts([
            ("Role", Some(text(user.role))),
            ("Status", Some(status_badge(&user))),
            ("Second factor", Some(text(if user.has_second_factor { "on" } else { "off" }))),
        ]);
        let actions_taken = async { Ok(card("Actions", trail(&view, Some(user.id)).await?)) };
        let body = html! {
            (view.rendered_part("standing", Refresh::Final, html! { section.card { (summary) } }).await)
            @if may_change {
                (collapsible(
                    "Change the role or the password",
                    Initially::Closed,
                    change().then(&here).fields("Change", fields),
                ))
            }
            (view.part("trail", Refresh::Live, actions_taken).await)
        };
        let actions = html! {
            @if may_change {
                @if user.is_disabled { (change().with(json!({"isDisabled": false})).button("Enable")) }
                @else {
                    (change()
                        .with(json!({"isDisabled": true}))
                        .confirming("Lock this user out? Their work carries on.")
                        .button("Disable"))
                }
                @if user.has_second_factor {
                    (change()
                        .with(json!({"removeSecondFactor": true}))
                        .confirming("Remove their second factor? This revokes their logins and tokens.")
                        .button("Remove second factor"))
                }
                (Form::post(format!("{route}/stop-work"))
                    .confirming("Stop all their runs, backtests and copying? Positions stay open.")
                    .button("Stop their work"))
            }
        };
        Ok(Content::new(&user.email, body)
            .with_actions(view.rendered_part("actions", Refresh::Final, actions).await))
    };
    view.page(Section::Users, content.await).await
}

pub async fn audit(view: View) -> Response {
    let trail =
        async { Ok(html! { section.card { (trail(&view, view.query::<AuditFilter>()?.user_id).await?) } }) };
    view.page(Section::Audit, Ok(Content::new("Audit trail", view.part("trail", Refresh::Live, trail).await)))
        .await
}

/// Renders a page of the audit trail, for one user or for all that the caller may see.
async fn trail(view: &View, user: Option<UserId>) -> Result<Markup> {
    let page = view.service.audit_trail(&view.caller, user, &view.paging()?).await?;
    let row = |AuditEntry { at, email, token, address, action, outcome, problem, desk, .. }| {
        let tone = match outcome {
            AuditOutcome::Done => Tone::Good,
            AuditOutcome::Refused | AuditOutcome::Failed => Tone::Bad,
            AuditOutcome::Unknown => Tone::Plain,
        };
        [
            html! {
                (badge(tone, outcome)) " " (action)
                small {
                    (email.map_or(text("On a coordinator's machine"), text))
                    @if let Some(name) = token { ", with the token " (name) }
                    @if let Some(desk) = desk { ", on the desk of " (desk) }
                }
                (second_line(problem))
            },
            time(at),
            or_dash(address),
        ]
    };
    let rows = table(
        [Column::text("Request"), Column::text("Time"), Column::text("From").hidden_on_phones()],
        page.items,
        "Nothing has been done yet.",
        row,
    );
    Ok(html! {
        (rows)
        (view.next_page_link(page.next.as_deref()))
    })
}

/// Makes the list of the roles that the caller may give.
fn roles(view: &View) -> Field<'static> {
    choice(
        "role",
        "Role",
        Role::ALL.iter().filter(|role| may_manage(view.caller.user.role, **role)).map(Choice::plain),
    )
}

fn status_badge(user: &User) -> Markup {
    if user.is_disabled { badge(Tone::Plain, "disabled") } else { badge(Tone::Good, "active") }
}
