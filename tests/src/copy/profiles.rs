//! Creates and controls copy profiles through the public API.

use serde_json::{Value, json};

use crate::{Api, eventually, items, text};

/// Returns the usual rules for a destination at Beta, which copy two currency pairs at twice the source's lots.
pub fn beta_rules() -> Value {
    json!({"sizing": {"lotMultiplier": "2"}, "symbols": ["EURUSD", "USDJPY"]})
}

/// Returns the usual rules for a destination at Gamma, which copy two currency pairs at the default size.
pub fn gamma_rules() -> Value {
    json!({"symbols": ["EURUSD", "USDJPY"]})
}

impl Api {
    /// Makes a stopped profile, and returns its route.
    pub async fn profile(&self, source: i64, destinations: &[(i64, Value)]) -> String {
        let profile = self
            .post("/api/copy/profiles", json!({"name": format!("from-{source}"), "source": source}))
            .await;
        let route = format!("/api/copy/profiles/{}", text(&profile.ok()["id"]));
        for (account, rules) in destinations {
            self.post(&format!("{route}/destinations"), json!({"account": account, "rules": rules}))
                .await
                .ok();
        }
        route
    }

    /// Starts, pauses, stops or flattens the profile, and waits until that is in effect.
    pub async fn command_profile(&self, route: &str, action: &str) -> Value {
        self.post(&format!("{route}/{action}"), json!({})).await.ok();
        self.until_hosted(route, |_| true).await
    }

    /// Waits until a host with a wanted name has read all of the profile's accounts, or until the profile has stopped.
    /// Returns the profile.
    pub async fn until_hosted(&self, route: &str, is_wanted: impl Fn(&str) -> bool) -> Value {
        self.once(route, "is hosted", |profile| {
            let sees_all = items(&profile["destinations"]).iter().all(|one| one["openCopies"].is_u64());
            let is_hosted = sees_all && profile["host"].as_str().is_some_and(&is_wanted);
            profile["waitReason"].is_null() && (is_hosted || profile["state"] == "stopped")
        })
        .await
    }

    /// Waits for a journal entry that the query finds, and returns the latest.
    pub async fn journalled(&self, route: &str, query: &str) -> Value {
        let latest = async || self.all(&format!("{route}/journal"), query).await.into_iter().next();
        eventually(&format!("the journal has {query}"), latest).await
    }
}
