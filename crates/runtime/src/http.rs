//! Request parsing and error replies. Every refusal is an RFC 9457 problem that names the field.

use std::fmt::Display;

use axum::body::Bytes;
use axum::extract::{FromRequest, FromRequestParts, Request};
use axum::http::request::Parts;
use axum::http::{HeaderMap, StatusCode, header};
use axum::response::{IntoResponse, Response};
use cfleet_types::{MIB, Problem, Secret, json_error_message};
use serde::de::DeserializeOwned;

/// An error reply, which is sent as a problem document. A middleware finds it among the response's extensions.
#[derive(Debug, Clone)]
pub struct Rejection {
    /// The reply's status, which also gives the problem its title.
    pub status: StatusCode,
    /// What is wrong, in words for a user.
    pub detail: String,
}

impl Rejection {
    /// Returns a reply with any status.
    pub fn new(status: StatusCode, detail: impl Display) -> Self {
        Self { status, detail: detail.to_string() }
    }

    /// Returns a 400 reply, for a request that is malformed or invalid.
    pub fn bad_request(detail: impl Display) -> Self {
        Self::new(StatusCode::BAD_REQUEST, detail)
    }

    /// Returns a 404 reply, for something that does not exist.
    pub fn not_found(detail: impl Display) -> Self {
        Self::new(StatusCode::NOT_FOUND, detail)
    }
}

impl IntoResponse for Rejection {
    fn into_response(self) -> Response {
        let problem = Problem {
            kind: "about:blank".into(),
            title: self.status.canonical_reason().unwrap_or_default().into(),
            status: self.status.as_u16(),
            detail: self.detail.clone(),
        };
        let advice = match self.status {
            StatusCode::UNAUTHORIZED => Some([(header::WWW_AUTHENTICATE, "Bearer")]),
            StatusCode::TOO_MANY_REQUESTS | StatusCode::SERVICE_UNAVAILABLE => {
                Some([(header::RETRY_AFTER, "1")])
            }
            _ => None,
        };
        let content_type = [(header::CONTENT_TYPE, "application/problem+json")];
        (self.status, content_type, advice, axum::Extension(self), axum::Json(problem)).into_response()
    }
}

/// Answers a request whose path matches no route.
pub async fn no_such_route() -> Rejection {
    Rejection::not_found("There is no such route")
}

/// Answers a request whose path matches a route that does not take its method.
pub async fn no_such_method() -> Rejection {
    Rejection::new(StatusCode::METHOD_NOT_ALLOWED, "This route does not take that method")
}

/// Returns the token in the `Authorization` header, if that has the scheme `Bearer`.
pub fn bearer(headers: &HeaderMap) -> Option<Secret> {
    let value = std::str::from_utf8(headers.get(header::AUTHORIZATION)?.as_bytes()).ok()?;
    let (scheme, token) = value.split_once(' ')?;
    scheme.eq_ignore_ascii_case("bearer").then(|| token.trim().into())
}

/// A request body of at most `LIMIT` bytes.
pub struct Body<const LIMIT: usize = MIB>(pub Bytes);

impl<S: Sync, const LIMIT: usize> FromRequest<S> for Body<LIMIT> {
    type Rejection = Rejection;

    async fn from_request(mut request: Request, _: &S) -> Result<Self, Rejection> {
        let too_large = || {
            let detail = format!("The body is larger than this route's limit of {} MiB", LIMIT / MIB);
            Rejection::new(StatusCode::PAYLOAD_TOO_LARGE, detail)
        };
        if axum::body::HttpBody::size_hint(request.body()).lower() > LIMIT as u64 {
            return Err(too_large());
        }
        axum::extract::DefaultBodyLimit::max(LIMIT).apply(&mut request);
        Bytes::from_request(request, &()).await.map(Self).map_err(|error| match error.status() {
            StatusCode::PAYLOAD_TOO_LARGE => too_large(),
            status => Rejection::new(status, error.body_text()),
        })
    }
}

impl<const LIMIT: usize> Body<LIMIT> {
    /// Parses the body as JSON. An empty body reads as `{}`.
    pub fn json<T: DeserializeOwned>(&self) -> Result<T, Rejection> {
        let bytes = if self.0.is_empty() { b"{}" } else { &self.0[..] };
        let mut parser = serde_json::Deserializer::from_slice(bytes);
        let value = serde_path_to_error::deserialize(&mut parser)
            .map_err(|error| Rejection::bad_request(json_error_message(&error)))?;
        parser
            .end()
            .map_err(|error| Rejection::bad_request(format!("The body is not valid JSON: {error}")))?;
        Ok(value)
    }
}

/// A JSON request body of at most `LIMIT` bytes.
pub struct Input<T, const LIMIT: usize = MIB>(pub T);

impl<S: Sync, T: DeserializeOwned + Send + 'static, const LIMIT: usize> FromRequest<S> for Input<T, LIMIT> {
    type Rejection = Rejection;

    async fn from_request(request: Request, state: &S) -> Result<Self, Rejection> {
        let body = Body::<LIMIT>::from_request(request, state).await?;
        let parsed =
            if body.0.len() > MIB { crate::blocking(move || body.json()).await } else { body.json() };
        parsed.map(Self)
    }
}

/// Wraps one of axum's extractors so that it refuses with a problem.
macro_rules! extractor {
    ($(#[$doc:meta])* $name:ident) => {
        $(#[$doc])*
        pub struct $name<T>(pub T);

        impl<S: Send + Sync, T: DeserializeOwned + Send> FromRequestParts<S> for $name<T> {
            type Rejection = Rejection;

            async fn from_request_parts(parts: &mut Parts, state: &S) -> Result<Self, Rejection> {
                match axum::extract::$name::from_request_parts(parts, state).await {
                    Ok(extracted) => Ok(Self(extracted.0)),
                    Err(error) => Err(Rejection::new(error.status(), error.body_text())),
                }
            }
        }
    };
}

extractor! {
    /// The parameters in a request's path. A malformed one is refused with a problem document.
    Path
}

extractor! {
    /// A request's query string. A malformed one is refused with a problem document.
    Query
}
