//! What handlers take from a request's headers.

use std::net::{IpAddr, SocketAddr};
use std::sync::Arc;

use axum::extract::{ConnectInfo, FromRequestParts};
use axum::http::request::Parts;
use cfleet_api::IDEMPOTENCY_KEY_HEADER;
use cfleet_service::http::{Rejection, bearer};
use utoipa::IntoParams;

use super::Reply;
use crate::service::{Badge, Caller, IdempotencyKey, Service};

impl FromRequestParts<Arc<Service>> for Caller {
    type Rejection = Rejection;

    async fn from_request_parts(parts: &mut Parts, service: &Arc<Service>) -> Reply<Self> {
        Ok(service.authenticate(bearer(&parts.headers)).await?)
    }
}

impl FromRequestParts<Arc<Service>> for Badge {
    type Rejection = Rejection;

    async fn from_request_parts(parts: &mut Parts, service: &Arc<Service>) -> Reply<Self> {
        let Address(from) = Address::from_request_parts(parts, service).await?;
        Ok(service.check_badge(bearer(&parts.headers), from).await?)
    }
}

/// The caller's address. Behind `trusted_proxies`, it is the last one that they did not add themselves.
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
        while service.settings.trusted_proxies.contains(&address)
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
