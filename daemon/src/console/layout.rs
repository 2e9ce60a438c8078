//! The HTML around every page: the document, the header and the menu.

use axum::http::HeaderMap;
use cfleet_types::{Name, Secret};
use maud::{DOCTYPE, Markup, html};

use super::forms::Form;
use crate::api::session;
use crate::service::{Caller, Service};

/// What one page has of its own.
pub struct Content {
    title: String,
    /// What follows the title in its heading.
    mark: Markup,
    /// The buttons that stand beside the title.
    actions: Markup,
    body: Markup,
}

impl Content {
    pub fn new(title: impl ToString, body: Markup) -> Self {
        Self { title: title.to_string(), mark: html! {}, actions: html! {}, body }
    }

    pub fn marked(self, mark: Markup) -> Self {
        Self { mark, ..self }
    }

    pub fn with_actions(self, actions: Markup) -> Self {
        Self { actions, ..self }
    }
}

/// An entry of the menu. Every page belongs to one.
#[derive(Clone, Copy, PartialEq)]
pub enum Section {
    Overview,
    Instances,
    Rollouts,
    Sweeps,
    Copy,
    Cbots,
    Accounts,
    Nodes,
    Notifications,
    Sharing,
    Users,
    Audit,
    Settings,
}

impl Section {
    /// The sections in the order of the menu.
    const MENU: [Self; 13] = [
        Self::Overview,
        Self::Instances,
        Self::Rollouts,
        Self::Sweeps,
        Self::Copy,
        Self::Cbots,
        Self::Accounts,
        Self::Nodes,
        Self::Notifications,
        Self::Sharing,
        Self::Users,
        Self::Audit,
        Self::Settings,
    ];

    fn path(self) -> &'static str {
        match self {
            Self::Overview => "/",
            Self::Instances => "/instances",
            Self::Rollouts => "/rollouts",
            Self::Sweeps => "/sweeps",
            Self::Copy => "/copy",
            Self::Cbots => "/cbots",
            Self::Accounts => "/accounts",
            Self::Nodes => "/nodes",
            Self::Notifications => "/notifications",
            Self::Sharing => "/sharing",
            Self::Users => "/users",
            Self::Audit => "/audit",
            Self::Settings => "/settings",
        }
    }

    fn name(self) -> &'static str {
        match self {
            Self::Overview => "Overview",
            Self::Instances => "Instances",
            Self::Rollouts => "Rollouts",
            Self::Sweeps => "Sweeps",
            Self::Copy => "Copy trading",
            Self::Cbots => "cBots",
            Self::Accounts => "Accounts",
            Self::Nodes => "Nodes",
            Self::Notifications => "Notifications",
            Self::Sharing => "Shared desks",
            Self::Users => "Users",
            Self::Audit => "Audit trail",
            Self::Settings => "Password and tokens",
        }
    }

    /// Returns the icon, as an SVG path on a grid of 24 by 24.
    fn icon(self) -> &'static str {
        match self {
            Self::Overview => "M4 4h7v7H4zM13 4h7v4h-7zM13 11h7v9h-7zM4 14h7v6H4z",
            Self::Instances => "M3 13h4l3-8 4 14 3-6h4",
            Self::Rollouts => "M20 12a8 8 0 1 1-2.5-5.8M18 2v5h-5",
            Self::Sweeps => "M4 4h16v16H4zM4 9.3h16M4 14.7h16M9.3 4v16M14.7 4v16",
            Self::Copy => "M3 12h7l5-6h6M10 12l5 6h6M18 3l3 3-3 3M18 15l3 3-3 3",
            Self::Cbots => "M5 8h14v11H5zM12 8V4M9 13v1M15 13v1M2 12v3M22 12v3",
            Self::Accounts => "M3 6h18v13H3zM3 10h18M7 15h4",
            Self::Nodes => "M4 4h16v7H4zM4 13h16v7H4zM7.5 7.5h1M7.5 16.5h1",
            Self::Notifications => "M4 17h16l-2-3v-4a6 6 0 0 0-12 0v4zM10 20.5h4",
            Self::Sharing => {
                "M9 5a3 3 0 1 0 0 6a3 3 0 0 0 0-6M3 19c0-7 12-7 12 0M16 5c4 0 4 6 0 6M18 14c2 1 3 2 3 5"
            }
            Self::Users => "M12 4a4 4 0 1 0 0 8a4 4 0 0 0 0-8M4 21c0-8 16-8 16 0",
            Self::Audit => "M6 3h12v18H6zM9 8h6M9 12h6M9 16h3",
            Self::Settings => "M8 11a4.5 4.5 0 1 0 0 9a4.5 4.5 0 0 0 0-9M11.5 12.5L20 4M16 8l3 3",
        }
    }
}

/// What decides the look of the menu for one request.
pub struct Menu<'a> {
    pub caller: &'a Caller,
    pub current: Section,
    pub shows_nodes: bool,
    /// The count of unread notifications, as a part that the script renews.
    pub unread: Markup,
}

impl Menu<'_> {
    fn shows(&self, section: Section) -> bool {
        match section {
            Section::Nodes => self.shows_nodes,
            Section::Users => self.caller.is_admin(),
            _ => true,
        }
    }
}

/// The HTML document around a page, with the branding and the token against cross-site requests.
pub struct Frame {
    product: Name,
    /// The theme that the user chose. Without one, the browser follows the operating system.
    theme: Option<&'static str>,
    csrf: Secret,
}

impl Frame {
    pub fn new(service: &Service, headers: &HeaderMap, csrf: Secret) -> Self {
        let theme =
            ["light", "dark"].into_iter().find(|theme| session::cookie(headers, "theme") == Some(theme));
        Self { product: service.settings().branding.product_name.clone(), theme, csrf }
    }

    /// Renders a whole page with its menu.
    pub fn page(&self, menu: &Menu, Content { title, mark, actions, body }: Content) -> Markup {
        let user = &menu.caller.user;
        let whole = html! {
            a.skip href="#main" { "Skip to the content" }
            aside {
                header {
                    (self.brand())
                    button #menu type="button" aria-expanded="false" aria-controls="sections" { "Menu" }
                }
                nav #sections aria-label="Sections" {
                    @for section in Section::MENU {
                        @if menu.shows(section) {
                            a href=(section.path()) aria-current=[(section == menu.current).then_some("page")] {
                                svg viewBox="0 0 24 24" aria-hidden="true" { path d=(section.icon()) {} }
                                (section.name())
                                @if section == Section::Notifications { (menu.unread) }
                            }
                        }
                    }
                    footer {
                        p { strong { (user.email) } br; (user.role) " · times in UTC" }
                        div.row {
                            button #theme type="button" { "Light or dark" }
                            (Form::delete("/api/auth/session").then("/login").button("Log out"))
                        }
                    }
                }
            }
            main #main tabindex="-1" data-desk=(menu.caller.id().to_string()) {
                @if let Some(share) = &menu.caller.share {
                    p.notice.warn {
                        span { "This is the desk of " strong { (share.desk) } ", and you are its " (share.role) "." }
                        a href="/sharing" { "Change desk" }
                    }
                } header { h1 { (title) (mark) } div.row { (actions) } } (body) }
        };
        self.document(&title, whole)
    }

    /// Renders a page without the menu, for someone who is not known to be logged in.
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
                    p #offline.notice.warn role="status" hidden {
                        span { "The connection is lost, so this may be out of date." }
                        button type="button" data-retry { "Retry" }
                    }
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
