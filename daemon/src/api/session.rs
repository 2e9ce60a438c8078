//! A browser's login: a cookie that scripts cannot read, and a header that other sites cannot send.

use axum::http::{HeaderMap, HeaderName, header};
use cfleet_runtime::tls::ServerTls;
use cfleet_types::{Fingerprint, Secret};

use crate::settings::Settings;

pub const CSRF_HEADER: &str = "x-csrf-token";

/// Returns the value of the request's cookie of this name.
pub fn cookie<'a>(headers: &'a HeaderMap, name: &str) -> Option<&'a str> {
    let lines = headers
        .get_all(header::COOKIE)
        .into_iter()
        .filter_map(|line| std::str::from_utf8(line.as_bytes()).ok());
    lines.flat_map(|line| line.split(';')).find_map(|pair| pair.trim().strip_prefix(name)?.strip_prefix('='))
}

/// Returns whether browsers reach the console over HTTPS, directly or through a proxy.
fn is_secure(settings: &Settings) -> bool {
    !matches!(settings.tls, ServerTls::Plain) || settings.public_url.as_str().starts_with("https:")
}

/// The `__Host-` prefix keeps a sibling domain from planting a cookie of this name. It works only over HTTPS.
fn cookie_name(settings: &Settings) -> &'static str {
    if is_secure(settings) { "__Host-session" } else { "session" }
}

/// Returns the session's token from the request's cookie.
pub fn token(headers: &HeaderMap, settings: &Settings) -> Option<Secret> {
    cookie(headers, cookie_name(settings)).map(Secret::from)
}

/// Returns the header that sets the session's cookie, or that deletes it if there is no token. `SameSite=Lax` lets
/// someone who follows a URL from a chat, or the broker's redirect, arrive logged in.
pub fn set_cookie(token: Option<&Secret>, settings: &Settings) -> [(HeaderName, String); 1] {
    let name = cookie_name(settings);
    let value = token.map_or("", Secret::expose);
    let seconds = if token.is_some() { settings.session_ttl.as_secs() } else { 0 };
    let secure = if is_secure(settings) { "; Secure" } else { "" };
    [(
        header::SET_COOKIE,
        format!("{name}={value}; Path=/; Max-Age={seconds}; HttpOnly; SameSite=Lax{secure}"),
    )]
}

/// Derives the session's CSRF token. Any replica can work it out, but only from the session's token.
pub fn csrf_token(session: &Secret) -> Secret {
    Fingerprint::of(format!("csrf {}", session.expose()).as_bytes()).to_string().as_str().into()
}
