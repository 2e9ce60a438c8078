//! The caller's second factor, and the owner's rule about them.

use axum::response::Response;
use cfleet_api_types::{Role, SecondFactorKey};
use maud::{Markup, html};
use qrcode::{Color, QrCode};
use serde_json::json;

use crate::console::forms::{Form, InputKind, field};
use crate::console::layout::{Content, Section};
use crate::console::view::{Refresh, View};
use crate::console::widgets::{Tone, card, notice};
use crate::service::Result;

const ROUTE: &str = "/api/auth/second-factor";

pub async fn page(view: View) -> Response {
    let body = view.part("factor", Refresh::Final, body(&view)).await;
    view.page(Section::Settings, Ok(Content::new("Second factor", body))).await
}

async fn body(view: &View) -> Result<Markup> {
    let user = &view.caller.user;
    let password = html! { (field("password", "Password", InputKind::Password).required()) };
    let code = html! { (field("code", "Code", InputKind::Text).required()) };
    let is_required = view.service.cluster(&view.caller).await?.requires_second_factor;
    let rule = Form::put("/api/cluster/second-factor").with(json!({"isRequired": !is_required}));
    let demand = "The owner requires a second factor. Set one up in order to go on.";
    Ok(html! {
        (notice(Tone::Warn, view.caller.lacks_second_factor.then_some(demand)))
        @if user.has_second_factor {
            (card("Your second factor is on", html! {
                p { "To move it to another device, or to get new recovery codes, remove it and set it up again." }
                (Form::post(format!("{ROUTE}/remove")).fields("Remove", html! { (password) (code) }))
            }))
        } @else if let Some(key) = view.service.pending_second_factor(&view.caller).await? {
            (card("Scan this with your authenticator app", html! {
                (qr_code(&key))
                p { "Or type in the key " code #key { (key.key.expose()) } ". Then give the code that the app shows." }
                (Form::post(format!("{ROUTE}/confirm")).revealing("recoveryCodes").fields("Turn on", code))
            }))
        } @else {
            (card("Set up a second factor", html! {
                p { "Your login will then need a code from an authenticator app as well as your password." }
                (Form::post(ROUTE).fields("Set up", password))
            }))
        }
        @if user.role == Role::Owner && user.has_second_factor {
            (card("All users", html! {
                p { "A second factor is " (if is_required { "required" } else { "optional" }) "." }
                (rule.button(if is_required { "Make it optional" } else { "Require it" }))
            }))
        }
    })
}

/// Draws the key's address in black on white, whatever the theme, with the margin that scanners need.
fn qr_code(key: &SecondFactorKey) -> Markup {
    const MARGIN: usize = 4;
    let Ok(code) = QrCode::new(key.uri.expose()) else { return html! {} };
    let width = code.width();
    let dark = code.into_colors().into_iter().enumerate().filter(|(_, colour)| *colour == Color::Dark);
    let square = |(index, _)| format!("M{} {}h1v1h-1z", index % width + MARGIN, index / width + MARGIN);
    let side = width + 2 * MARGIN;
    html! {
        svg.qr-code role="img" aria-label="QR code" viewBox={ "0 0 " (side) " " (side) } shape-rendering="crispEdges" {
            rect width=(side) height=(side) fill="#fff" {}
            path d=(String::from_iter(dark.map(square))) fill="#000" {}
        }
    }
}
