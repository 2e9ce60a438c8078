//! Codes and tokens. A code and a refresh token work once, and a refresh ends the old access token.

use std::collections::HashMap;

use serde::Serialize;

use crate::Millis;

const CODE_LIFETIME: Millis = 60_000;

/// What a person has granted: whose accounts, and whether they may be traded.
#[derive(Clone)]
pub struct Consent {
    pub ctid: String,
    pub can_trade: bool,
}

#[derive(Debug, Clone, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct Pair {
    pub access_token: String,
    pub refresh_token: String,
    pub expires_in: i64,
}

/// The codes and tokens that have been issued and are still unused.
#[derive(Default)]
pub struct Authority {
    /// How long an access token lasts.
    lifetime_seconds: i64,
    /// The consent behind each code, with its redirect URI and its expiry.
    codes: HashMap<String, (Consent, String, Millis)>,
    /// The consent behind each access token, with its expiry.
    access: HashMap<String, (Consent, Millis)>,
    /// The access token that belongs to each refresh token.
    refresh: HashMap<String, String>,
}

fn token(kind: &str) -> String {
    format!("simulated-{kind}-{:032x}", fastrand::u128(..))
}

impl Authority {
    pub fn new(lifetime_seconds: i64) -> Self {
        Self { lifetime_seconds, ..Self::default() }
    }

    pub fn code(&mut self, consent: Consent, redirect_uri: &str, now: Millis) -> String {
        let code = token("code");
        self.codes.insert(code.clone(), (consent, redirect_uri.to_owned(), now + CODE_LIFETIME));
        code
    }

    pub fn redeem(&mut self, code: &str, redirect_uri: &str, now: Millis) -> Option<Pair> {
        let (consent, uri, expires_at) = self.codes.remove(code)?;
        (uri == redirect_uri && now < expires_at).then(|| self.issue(consent, now))
    }

    pub fn refresh(&mut self, refresh_token: &str, now: Millis) -> Option<Pair> {
        let old = self.refresh.remove(refresh_token)?;
        let (consent, _) = self.access.remove(&old)?;
        Some(self.issue(consent, now))
    }

    pub fn issue(&mut self, consent: Consent, now: Millis) -> Pair {
        let pair = Pair {
            access_token: token("access"),
            refresh_token: token("refresh"),
            expires_in: self.lifetime_seconds,
        };
        self.access.insert(pair.access_token.clone(), (consent, now + self.lifetime_seconds * 1000));
        self.refresh.insert(pair.refresh_token.clone(), pair.access_token.clone());
        pair
    }

    pub fn consent(&self, access_token: &str, now: Millis) -> Option<&Consent> {
        self.access.get(access_token).filter(|(_, expires_at)| now < *expires_at).map(|(consent, _)| consent)
    }
}
