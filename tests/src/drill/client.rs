//! An API client that tries replicas at random until one answers, as a careful user's would.

use std::time::Duration;

use fastrand::Rng;
use reqwest::Method;
use serde_json::Value;

use crate::{Api, Reply, eventually, items};

/// The owner's client of all replicas.
pub struct Client {
    replicas: Vec<Api>,
    random: Rng,
}

impl Client {
    pub fn new(api: &Api, urls: Vec<String>, seed: u64) -> Self {
        Self {
            replicas: urls.into_iter().map(|url| Api { url, ..api.clone() }).collect(),
            random: Rng::with_seed(seed),
        }
    }

    pub async fn get(&mut self, route: &str) -> Reply {
        self.call(Method::GET, route, None).await
    }

    pub async fn post(&mut self, route: &str) -> Reply {
        self.call(Method::POST, route, None).await
    }

    pub async fn submit(&mut self, key: &str, request: &Value) -> Reply {
        self.create("/api/instances", key, request).await
    }

    /// Creates something. Each try carries the same idempotency key.
    pub async fn create(&mut self, route: &str, key: &str, request: &Value) -> Reply {
        self.call(Method::POST, route, Some((key, request))).await
    }

    /// Returns the items of every page of a list.
    pub async fn all(&mut self, route: &str) -> Vec<Value> {
        let mut found = Vec::new();
        let mut query = String::new();
        loop {
            let page = self.get(&format!("{route}?limit=100{query}")).await.ok();
            found.extend_from_slice(items(&page));
            let Some(next) = page["next"].as_str() else { return found };
            query = format!("&cursor={next}");
        }
    }

    async fn call(&mut self, method: Method, route: &str, body: Option<(&str, &Value)>) -> Reply {
        eventually("some replica answers", async || {
            let mut request = self.random.choice(&self.replicas).unwrap().request(method.clone(), route);
            if let Some((key, body)) = body {
                request = request.header("idempotency-key", key).json(body);
            }
            Reply::to(request.timeout(Duration::from_secs(1))).await.ok().filter(|reply| reply.status != 503)
        })
        .await
    }
}
