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

use super::layout::{self, Frame, Section};
use crate::api::session;
use crate::service::{Caller, Error, Result, Service};

/// Names the parts that the script wants, with commas.
const PARTS_HEADER: &str = "x-parts";
const PAGE_LENGTH: u32 = 50;

pub struct View {
    pub service: Arc<Service>,
    pub caller: Caller,
    pub(super) frame: Frame,
    uri: Uri,
    wanted: Option<String>,
}

pub struct Content {
    pub title: String,
    /// What stands beside the title.
    pub actions: Markup,
    pub body: Markup,
}

impl Content {
    pub fn new(title: impl ToString, body: Markup) -> Self {
        Self { title: title.to_string(), actions: html! {}, body }
    }

    pub fn with_actions(self, actions: Markup) -> Self {
        Self { actions, ..self }
    }
}

/// Whether a part may yet change by itself.
#[derive(Clone, Copy, PartialEq)]
pub enum Refresh {
    Live,
    Final,
}

impl Refresh {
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
        match Caller::from_request_parts(parts, service).await {
            Ok(caller) => {
                let caller = caller.with_version(cfleet_api_types::ApiVersion::LATEST);
                Ok(Self { service: service.clone(), caller, frame, uri: parts.uri.clone(), wanted })
            }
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

impl View {
    pub async fn page(&self, section: Section, content: Result<Content>) -> Response {
        let (status, content) = match content.map_err(Rejection::from) {
            Ok(content) => (StatusCode::OK, content),
            Err(failure) => (
                failure.status,
                Content::new(failure.status.canonical_reason().unwrap_or("Failed"), failure_notice(&failure)),
            ),
        };
        (status, Html(layout::page(self, section, content).await.0)).into_response()
    }

    /// `render` runs only if the part is wanted. If it fails, the rest of the page stands.
    pub async fn part(
        &self,
        id: &str,
        life: Refresh,
        render: impl Future<Output = Result<Markup>>,
    ) -> Markup {
        if self.wanted.as_ref().is_some_and(|wanted| !wanted.split(',').any(|other| other == id)) {
            return html! {};
        }
        let markup = render.await.unwrap_or_else(|error| failure_notice(&error.into()));
        html! { div.part id=(id) data-live[life == Refresh::Live] { (markup) } }
    }

    /// For what is slow to find out. The page comes without it, and the script then asks for it.
    pub async fn later(&self, id: &str, render: impl Future<Output = Result<Markup>>) -> Markup {
        match self.wanted {
            Some(_) => self.part(id, Refresh::Final, render).await,
            None => html! { div.part id=(id) data-later {} },
        }
    }

    /// For what the page has read already.
    pub async fn ready(&self, id: &str, life: Refresh, markup: Markup) -> Markup {
        self.part(id, life, async { Ok(markup) }).await
    }

    /// A field that a form has left empty counts as absent.
    pub fn query<T: DeserializeOwned>(&self) -> Result<T> {
        let uri =
            self.link_with(&[]).parse().map_err(|_| Error::Invalid("The address is too long".into()))?;
        Query::try_from_uri(&uri).map(|query| query.0).map_err(|flaw| Error::Invalid(root_cause(&flaw)))
    }

    /// A field of the address, as it was typed.
    pub fn typed(&self, name: &str) -> Option<String> {
        let mut fields = url::form_urlencoded::parse(self.uri.query()?.as_bytes());
        fields.find(|(key, _)| key == name).map(|(_, value)| value.into_owned())
    }

    /// Otherwise the script wants only some parts.
    pub fn is_whole(&self) -> bool {
        self.wanted.is_none()
    }

    pub fn paging(&self) -> Result<PageQuery> {
        Ok(PageQuery { limit: Some(PAGE_LENGTH), ..self.query()? })
    }

    /// This page's address with these fields set or, where empty, left out.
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

    pub fn more(&self, next: Option<&str>) -> Markup {
        html! { @if let Some(cursor) = next { p.more { a.button href=(self.link_with(&[("cursor", cursor)])) { "Next page" } } } }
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
