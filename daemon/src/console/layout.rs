//! What is around every page.

use axum::http::HeaderMap;
use cfleet_types::{Name, Secret};
use maud::{DOCTYPE, Markup, html};

use super::forms::Form;
use super::view::{Content, Refresh, View};
use crate::api::session;
use crate::service::Service;

#[derive(Clone, Copy, PartialEq)]
pub enum Section {
    Overview,
    Instances,
    Sweeps,
    Copy,
    Cbots,
    Accounts,
    Nodes,
    Notifications,
    Users,
    Audit,
    Settings,
}

/// With its address, its name, and its icon as a path on a grid of 24.
const SECTIONS: [(Section, &str, &str, &str); 11] = [
    (Section::Overview, "/", "Overview", "M4 4h7v7H4zM13 4h7v4h-7zM13 11h7v9h-7zM4 14h7v6H4z"),
    (Section::Instances, "/instances", "Instances", "M3 13h4l3-8 4 14 3-6h4"),
    (Section::Sweeps, "/sweeps", "Sweeps", "M4 4h16v16H4zM4 9.3h16M4 14.7h16M9.3 4v16M14.7 4v16"),
    (Section::Copy, "/copy", "Copy trading", "M3 12h7l5-6h6M10 12l5 6h6M18 3l3 3-3 3M18 15l3 3-3 3"),
    (Section::Cbots, "/cbots", "cBots", "M5 8h14v11H5zM12 8V4M9 13v1M15 13v1M2 12v3M22 12v3"),
    (Section::Accounts, "/accounts", "Accounts", "M3 6h18v13H3zM3 10h18M7 15h4"),
    (Section::Nodes, "/nodes", "Nodes", "M4 4h16v7H4zM4 13h16v7H4zM7.5 7.5h1M7.5 16.5h1"),
    (
        Section::Notifications,
        "/notifications",
        "Notifications",
        "M4 17h16l-2-3v-4a6 6 0 0 0-12 0v4zM10 20.5h4",
    ),
    (Section::Users, "/users", "Users", "M12 4a4 4 0 1 0 0 8a4 4 0 0 0 0-8M4 21c0-8 16-8 16 0"),
    (Section::Audit, "/audit", "Audit trail", "M6 3h12v18H6zM9 8h6M9 12h6M9 16h3"),
    (
        Section::Settings,
        "/settings",
        "Password and tokens",
        "M8 11a4.5 4.5 0 1 0 0 9a4.5 4.5 0 0 0 0-9M11.5 12.5L20 4M16 8l3 3",
    ),
];

pub struct Frame {
    product: Name,
    /// Without one, the system's holds.
    theme: Option<&'static str>,
    csrf: Secret,
}

impl Frame {
    pub fn new(service: &Service, headers: &HeaderMap, csrf: Secret) -> Self {
        let theme =
            ["light", "dark"].into_iter().find(|theme| session::cookie(headers, "theme") == Some(theme));
        Self { product: service.settings().branding.product_name.clone(), theme, csrf }
    }

    /// For someone who is not known to be logged in.
    pub fn bare(&self, title: &str, body: Markup) -> Markup {
        self.document(title, html! { main.bare { (self.brand()) (body) } })
    }

    fn brand(&self) -> Markup {
        html! { a.brand href="/" { img src="/assets/icon.svg" alt=""; (self.product) } }
    }

    fn document(&self, title: &str, body: Markup) -> Markup {
        html! {
            (DOCTYPE)
            html lang="en" data-theme=[self.theme] {
                head {
                    meta charset="utf-8";
                    meta name="viewport" content="width=device-width, initial-scale=1";
                    meta name="csrf-token" content=(self.csrf.expose());
                    title { (title) " · " (self.product) }
                    link rel="icon" href="/assets/icon.svg";
                    link rel="stylesheet" href="/assets/console.css";
                    script type="module" src="/assets/console.js" {}
                }
                body {
                    (body)
                    noscript { p.notice.bad { "This console needs JavaScript to change anything." } }
                    p #offline.notice.warn role="status" hidden { span { "The connection is lost, so this may be out of date." } button type="button" data-retry { "Retry" } }
                    dialog #dialog aria-labelledby="dialog-text" {
                        form method="dialog" {
                            p #dialog-text {}
                            input #dialog-secret readonly hidden aria-label="The secret";
                            div.row { button #dialog-no value="no" {} button #dialog-yes.danger value="yes" {} }
                        }
                    }
                }
            }
        }
    }
}

pub async fn page(view: &View, current: Section, Content { title, actions, body }: Content) -> Markup {
    let View { service, caller, frame, .. } = view;
    let unread = async {
        let count = service.unread_notifications(caller).await.unwrap_or(0);
        Ok(
            html! { @if count > 0 { span.count aria-label={ (count) " unread" } { @if count > 99 { "99+" } @else { (count) } } } },
        )
    };
    let unread = view.part("unread", Refresh::Live, unread).await;
    let is_shown = |section| match section {
        Section::Nodes => service.node_access(caller).sees_nodes(),
        Section::Users => caller.is_admin(),
        _ => true,
    };
    let whole = html! {
        a.skip href="#main" { "Skip to the content" }
        aside {
            header { (frame.brand()) button #menu type="button" aria-expanded="false" aria-controls="sections" { "Menu" } }
            nav #sections aria-label="Sections" {
                @for (section, path, name, icon) in SECTIONS {
                    @if is_shown(section) {
                        a href=(path) aria-current=[(section == current).then_some("page")] {
                            svg viewBox="0 0 24 24" aria-hidden="true" { path d=(icon) {} }
                            (name)
                            @if section == Section::Notifications { (unread) }
                        }
                    }
                }
                footer {
                    p { strong { (caller.user.email) } br; (caller.user.role) " · times in UTC" }
                    div.row {
                        button #theme type="button" { "Light or dark" }
                        (Form::new("DELETE", "/api/auth/session").then("/login").button("Log out"))
                    }
                }
            }
        }
        main #main tabindex="-1" { header { h1 { (title) } div.row { (actions) } } (body) }
    };
    frame.document(&title, whole)
}
