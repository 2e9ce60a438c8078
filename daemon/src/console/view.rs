//! One request for a page, or for some of its parts.

use std::sync::Arc;

use axum::extract::{FromRequestParts, Query};
use axum::http::request::Parts;
use axum::http::{StatusCode, Uri};
use axum::response::{Html, IntoResponse, Redirect, Response};
use cfleet_api_types::PageQuery;
use cfleet_http_client::root_cause;
use cfleet_runtime::http::Rejection;
use cfleet_types::Secret;
use maud::{Markup, html};
use serde::de::DeserializeOwned;

use super::layout::{Content, Frame, Menu, Section};
use crate::api::{Unenrolled, session};
use crate::service::{Caller, Error, Freshness, Result, Service};

/// The header in which the script names the parts that it wants, separated by commas.
const PARTS_HEADER: &str = "x-parts";
/// The only page that a user who lacks a required second factor can open.
pub const SECOND_FACTOR_PAGE: &str = "/second-factor";
const PAGE_LENGTH: u32 = 50;

/// A logged-in user's request for a page. Every page's handler takes one, and renders through it.
pub struct View {
    pub service: Arc<Service>,
    pub caller: Caller,
    frame: Frame,
    uri: Uri,
    /// The ids of the parts that the script asked for, or `None` if the browser wants the whole page.
    wanted: Option<String>,
}

/// Whether a part may yet change by itself. The script renews a live part every few seconds.
#[derive(Clone, Copy, PartialEq)]
pub enum Refresh {
    Live,
    Final,
}

impl Refresh {
    /// Keeps a part live until its subject has ended.
    pub fn until(has_ended: bool) -> Self {
        if has_ended { Self::Final } else { Self::Live }
    }
}

impl FromRequestParts<Arc<Service>> for View {
    type Rejection = Response;

    async fn from_request_parts(
        parts: &mut Parts,
        service: &Arc<Service>,
    ) -> std::result::Result<Self, Response> {
        let csrf = session::token(&parts.headers, service.settings()).as_ref().map(session::csrf_token);
        let frame = Frame::new(service, &parts.headers, csrf.unwrap_or(Secret::from("")));
        let wanted = parts.headers.get(PARTS_HEADER).and_then(|value| value.to_str().ok()).map(str::to_owned);
        match caller_of(parts, service).await {
            Ok(caller) if caller.lacks_second_factor && parts.uri.path() != SECOND_FACTOR_PAGE => {
                Err(Redirect::to(SECOND_FACTOR_PAGE).into_response())
            }
            Ok(caller) => {
                let caller = caller.with_version(cfleet_api_types::ApiVersion::LATEST);
                Ok(Self { service: service.clone(), caller, frame, uri: parts.uri.clone(), wanted })
            }
            // The script handles a refusal itself, so it gets neither a redirect nor a page.
            Err(refusal) if wanted.is_some() => Err(refusal.into_response()),
            Err(Rejection { status: StatusCode::UNAUTHORIZED, .. }) => {
                let next = url::form_urlencoded::Serializer::new(String::new())
                    .append_pair("next", &parts.uri.to_string())
                    .finish();
                Err(Redirect::to(&format!("/login?{next}")).into_response())
            }
            Err(failure) => {
                Err((failure.status, Html(frame.bare("Unavailable", failure_notice(&failure)).0))
                    .into_response())
            }
        }
    }
}

/// Returns the caller of a page, on the desk that its address names if it does, as a notification's link can.
async fn caller_of(parts: &mut Parts, service: &Arc<Service>) -> std::result::Result<Caller, Rejection> {
    let caller = match Caller::from_request_parts(parts, service).await {
        Ok(caller) => caller,
        Err(refusal) => match Unenrolled::from_request_parts(parts, service).await {
            Ok(Unenrolled(caller)) if caller.lacks_second_factor => return Ok(caller),
            _ => return Err(refusal),
        },
    };
    match query_field(&parts.uri, "desk") {
        Some(desk) => Ok(service.on_desk(&caller, &desk.parse().map_err(Error::from)?).await?),
        None => Ok(caller),
    }
}

fn query_field(uri: &Uri, name: &str) -> Option<String> {
    let mut fields = url::form_urlencoded::parse(uri.query()?.as_bytes());
    fields.find(|(key, _)| key == name).map(|(_, value)| value.into_owned())
}

impl View {
    /// Renders the whole page, with an error in place of its content if that has failed.
    pub async fn page(&self, section: Section, content: Result<Content>) -> Response {
        let (status, content) = match content.map_err(Rejection::from) {
            Ok(content) => (StatusCode::OK, content),
            Err(failure) => (
                failure.status,
                Content::new(failure.status.canonical_reason().unwrap_or("Failed"), failure_notice(&failure)),
            ),
        };
        let menu = Menu {
            caller: &self.caller,
            current: section,
            shows_nodes: self.service.node_access(&self.caller).sees_nodes(),
            unread: self.part("unread", Refresh::Live, self.unread_count()).await,
        };
        (status, Html(self.frame.page(&menu, content).0)).into_response()
    }

    async fn unread_count(&self) -> Result<Markup> {
        // The menu has no room for an error, and the page's own parts will show it.
        let count = self.service.unread_notifications(&self.caller).await.unwrap_or(0);
        Ok(html! {
            @if count > 0 {
                span.count aria-label={ (count) " unread" } { @if count > 99 { "99+" } @else { (count) } }
            }
        })
    }

    /// Renders a part that the script can renew by its id. `render` runs only if the part is wanted. If it
    /// fails, the part shows the error, and the rest of the page is unaffected.
    pub async fn part(
        &self,
        id: &str,
        refresh: Refresh,
        render: impl Future<Output = Result<Markup>>,
    ) -> Markup {
        if !self.wants(id) {
            return html! {};
        }
        let markup = render.await.unwrap_or_else(|error| failure_notice(&error.into()));
        html! { div.part id=(id) data-live[refresh == Refresh::Live] { (markup) } }
    }

    /// Returns whether the part with this id is to be rendered.
    pub fn wants(&self, id: &str) -> bool {
        self.wanted.as_ref().is_none_or(|wanted| wanted.split(',').any(|other| other == id))
    }

    /// Renders a part that is slow to compute. The page comes without it, and the script then asks for it.
    pub async fn deferred_part(&self, id: &str, render: impl Future<Output = Result<Markup>>) -> Markup {
        match self.wanted {
            Some(_) => self.part(id, Refresh::Final, render).await,
            None => html! { div.part id=(id) data-later {} },
        }
    }

    /// Makes a part of markup that the page has rendered already.
    pub async fn rendered_part(&self, id: &str, refresh: Refresh, markup: Markup) -> Markup {
        self.part(id, refresh, async { Ok(markup) }).await
    }

    /// Parses the query of the page's address. A field that a form has left empty counts as absent.
    pub fn query<T: DeserializeOwned>(&self) -> Result<T> {
        let uri =
            self.link_with(&[]).parse().map_err(|_| Error::Invalid("The address is too long".into()))?;
        Query::try_from_uri(&uri).map(|query| query.0).map_err(|error| Error::Invalid(root_cause(&error)))
    }

    /// Returns one field of the address's query, as it was typed.
    pub fn query_field(&self, name: &str) -> Option<String> {
        query_field(&self.uri, name)
    }

    /// Returns every value that the address's query has for one field.
    pub fn query_fields(&self, name: &str) -> Vec<String> {
        let fields = url::form_urlencoded::parse(self.uri.query().unwrap_or_default().as_bytes());
        fields.filter(|(key, _)| key == name).map(|(_, value)| value.into_owned()).collect()
    }

    /// Returns how fresh an account's figures are to be. A page first shows without waiting long for the broker.
    pub fn freshness(&self) -> Freshness {
        if self.wants_whole_page() { Freshness::AtAGlance } else { Freshness::Current }
    }

    /// Returns whether the browser wants the whole page. Otherwise the script wants only some parts.
    pub fn wants_whole_page(&self) -> bool {
        self.wanted.is_none()
    }

    /// Returns the page of a list that the address asks for.
    pub fn paging(&self) -> Result<PageQuery> {
        Ok(PageQuery { limit: Some(PAGE_LENGTH), ..self.query()? })
    }

    /// Returns this page's address with these fields set. A field with an empty value is left out.
    pub fn link_with(&self, changes: &[(&str, &str)]) -> String {
        let old = url::form_urlencoded::parse(self.uri.query().unwrap_or_default().as_bytes());
        let kept = old.filter(|(key, _)| changes.iter().all(|(changed, _)| changed != key));
        let all = kept
            .chain(changes.iter().map(|(key, value)| ((*key).into(), (*value).into())))
            .filter(|(_, value)| !value.is_empty());
        format!(
            "{}?{}",
            self.uri.path(),
            url::form_urlencoded::Serializer::new(String::new()).extend_pairs(all).finish()
        )
    }

    /// Renders the link to the next page of a list, if there is one.
    pub fn next_page_link(&self, next: Option<&str>) -> Markup {
        html! {
            @if let Some(cursor) = next {
                p.more { a.button href=(self.link_with(&[("cursor", cursor)])) { "Next page" } }
            }
        }
    }
}

fn failure_notice(failure: &Rejection) -> Markup {
    html! {
        div.notice.bad role="alert" {
            span { (failure.detail) }
            @if failure.status.is_server_error() { button type="button" data-retry { "Retry" } }
        }
    }
}
