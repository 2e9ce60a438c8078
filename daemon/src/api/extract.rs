//! What handlers take from a request's headers.

use std::net::{IpAddr, SocketAddr};
use std::sync::Arc;

use axum::extract::{ConnectInfo, FromRequestParts};
use axum::http::request::Parts;
use axum::http::{HeaderMap, StatusCode};
use cfleet_api_types::{API_VERSION_HEADER, ApiVersion, DESK_HEADER, IDEMPOTENCY_KEY_HEADER};
use cfleet_runtime::http::{Rejection, bearer};
use cfleet_types::Secret;
use utoipa::IntoParams;

use super::{Reply, session};
use crate::service::{Caller, Error, IdempotencyKey, NodeCredential, Service};

/// The cookie in which the console keeps the desk that it shows.
const DESK_COOKIE: &str = "desk";

impl FromRequestParts<Arc<Service>> for Caller {
    type Rejection = Rejection;

    async fn from_request_parts(parts: &mut Parts, service: &Arc<Service>) -> Reply<Self> {
        let Unenrolled(caller) = Unenrolled::from_request_parts(parts, service).await?;
        if caller.lacks_second_factor {
            let refusal = "The owner requires a second factor; set one up with `cfleet second-factor enable`";
            return Err(Rejection::new(StatusCode::FORBIDDEN, refusal));
        }
        // All of a browser's tabs share the cookie, so it never decides which desk is changed.
        let remembered = session::cookie(&parts.headers, DESK_COOKIE).filter(|_| parts.method.is_safe());
        match remembered
            .and_then(|desk| desk.parse().ok())
            .filter(|_| !parts.headers.contains_key(DESK_HEADER))
        {
            Some(desk) => match service.on_desk(&caller, &desk).await {
                // The cookie can outlast its share, or be from another user's login.
                Err(Error::Forbidden(_)) => Ok(caller),
                outcome => Ok(outcome?),
            },
            None => on_named_desk(service, caller, &parts.headers).await,
        }
    }
}

/// Puts the caller on the desk that the request's header names, if it has one.
pub async fn on_named_desk(service: &Service, caller: Caller, headers: &HeaderMap) -> Reply<Caller> {
    let Some(desk) = headers.get(DESK_HEADER) else { return Ok(caller) };
    let desk = String::from_utf8_lossy(desk.as_bytes()).parse();
    let desk = desk.map_err(|invalid| Rejection::bad_request(format!("Cfleet-Desk: {invalid}")))?;
    Ok(service.on_desk(&caller, &desk).await?)
}

/// A caller who may have yet to set up a second factor that the owner requires. Only the routes for doing that, and for
/// logging out, take one.
pub struct Unenrolled(pub Caller);

impl FromRequestParts<Arc<Service>> for Unenrolled {
    type Rejection = Rejection;

    async fn from_request_parts(parts: &mut Parts, service: &Arc<Service>) -> Reply<Self> {
        let Address(from) = Address::from_request_parts(parts, service).await?;
        let headers = &parts.headers;
        let token = match (bearer(headers), session::token(headers, service.settings())) {
            // A browser sends its cookie with another site's requests too, so a change needs the CSRF token as well.
            (None, Some(session)) if !parts.method.is_safe() => {
                let sent =
                    headers.get(session::CSRF_HEADER).and_then(|value| value.to_str().ok()).map(Secret::from);
                if sent != Some(session::csrf_token(&session)) {
                    return Err(Rejection::new(
                        StatusCode::FORBIDDEN,
                        "The page is out of date; load it again",
                    ));
                }
                Some(session)
            }
            (bearer, session) => bearer.or(session),
        };
        let mut caller = service.authenticate(token, from).await?.with_version(api_version(headers)?);
        caller.open_entries = parts.extensions.get().cloned().unwrap_or_default();
        // `Input` finds the user here, in order to apply that user's limits to the body.
        parts.extensions.insert(caller.user.id);
        Ok(Self(caller))
    }
}

/// Returns the API version that a request asks for. A client that is newer than this replica gets the latest version
/// that the replica has.
pub fn api_version(headers: &HeaderMap) -> Reply<ApiVersion> {
    let Some(named) = headers.get(API_VERSION_HEADER) else { return Ok(ApiVersion::FIRST) };
    let version = named.to_str().ok().and_then(|text| text.trim().parse().ok()).map(ApiVersion);
    let version = version.filter(|version| *version >= ApiVersion::FIRST);
    let refusal = || Rejection::bad_request("Cfleet-Api-Version: must be a whole number from 1");
    Ok(version.ok_or_else(refusal)?.min(ApiVersion::LATEST))
}

impl FromRequestParts<Arc<Service>> for NodeCredential {
    type Rejection = Rejection;

    async fn from_request_parts(parts: &mut Parts, service: &Arc<Service>) -> Reply<Self> {
        let Address(from) = Address::from_request_parts(parts, service).await?;
        Ok(service.check_node_credential(bearer(&parts.headers), from).await?)
    }
}

/// The caller's address. Behind `trusted_proxies`, it is the last address in `X-Forwarded-For` that is not one of
/// theirs.
pub struct Address(pub IpAddr);

impl FromRequestParts<Arc<Service>> for Address {
    type Rejection = Rejection;

    async fn from_request_parts(parts: &mut Parts, service: &Arc<Service>) -> Reply<Self> {
        let peer = parts.extensions.get::<ConnectInfo<SocketAddr>>().map(|info| info.0.ip().to_canonical());
        let mut address = peer.ok_or_else(|| Rejection::bad_request("The connection has no address"))?;
        let headers =
            parts.headers.get_all("x-forwarded-for").into_iter().filter_map(|value| value.to_str().ok());
        let mut hops =
            headers.flat_map(|value| value.split(',')).rev().map_while(|hop| hop.trim().parse().ok());
        while service.settings().trusted_proxies.iter().any(|proxies| proxies.0.contains(&address))
            && let Some(hop) = hops.next()
        {
            address = hop;
        }
        Ok(Self(address))
    }
}

#[derive(IntoParams)]
#[into_params(names("Idempotency-Key"), parameter_in = Header)]
pub struct Key(
    /// Repeating a request with the same key, within a day, creates nothing new.
    pub Option<IdempotencyKey>,
);

impl<S: Sync> FromRequestParts<S> for Key {
    type Rejection = Rejection;

    async fn from_request_parts(parts: &mut Parts, _: &S) -> Reply<Self> {
        let key = parts
            .headers
            .get(IDEMPOTENCY_KEY_HEADER)
            .map(|value| String::from_utf8_lossy(value.as_bytes()).parse());
        key.transpose().map(Self).map_err(Rejection::bad_request)
    }
}
