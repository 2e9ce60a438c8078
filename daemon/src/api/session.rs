//! A browser's login: a cookie that scripts cannot read, and a header that other sites cannot send.

use axum::http::{HeaderMap, HeaderName, header};
use cfleet_runtime::tls::Serving;
use cfleet_types::{Fingerprint, Secret};

use crate::settings::Settings;

pub const CSRF_HEADER: &str = "x-csrf-token";

pub fn cookie<'a>(headers: &'a HeaderMap, name: &str) -> Option<&'a str> {
    let lines = headers
        .get_all(header::COOKIE)
        .into_iter()
        .filter_map(|line| std::str::from_utf8(line.as_bytes()).ok());
    lines.flat_map(|line| line.split(';')).find_map(|pair| pair.trim().strip_prefix(name)?.strip_prefix('='))
}

/// The prefix keeps a sibling domain from planting a cookie of this name.
fn name_and_flag(settings: &Settings) -> (&'static str, &'static str) {
    let is_secure =
        !matches!(settings.tls, Serving::Plain) || settings.public_url.as_str().starts_with("https:");
    if is_secure { ("__Host-session", "; Secure") } else { ("session", "") }
}

pub fn token(headers: &HeaderMap, settings: &Settings) -> Option<Secret> {
    cookie(headers, name_and_flag(settings).0).map(Secret::from)
}

/// Without a token, it deletes the cookie. `Lax` lets links from a chat, and the broker's redirect, arrive logged in.
pub fn set_cookie(token: Option<&Secret>, settings: &Settings) -> [(HeaderName, String); 1] {
    let ((name, secure), seconds) =
        (name_and_flag(settings), token.map_or(0, |_| settings.session_ttl.as_secs()));
    [(
        header::SET_COOKIE,
        format!(
            "{name}={}; Path=/; Max-Age={seconds}; HttpOnly; SameSite=Lax{secure}",
            token.map_or("", Secret::expose)
        ),
    )]
}

/// Any replica can work it out, and only someone who has the session's token can.
pub fn csrf_token(session: &Secret) -> Secret {
    Fingerprint::of(format!("csrf {}", session.expose()).as_bytes()).to_string().as_str().into()
}
