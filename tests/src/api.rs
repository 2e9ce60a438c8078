//! A client of the public API that knows only its JSON, as a user's program would.

use reqwest::header::{HeaderMap, HeaderName, HeaderValue};
use reqwest::{Method, RequestBuilder};
use serde_json::{Value, json};

use crate::{BUSYBOX, OWNER, PASSWORD, eventually};

/// One caller of one HTTP server, which is usually a replica. Its methods panic if a request gets no reply.
#[derive(Clone)]
pub struct Api {
    /// The server's address, to which routes are appended.
    pub url: String,
    /// The bearer token that is sent with every request.
    pub token: String,
    /// The HTTP client. By default it accepts any certificate and connects anew for each request.
    pub http: reqwest::Client,
}

/// An HTTP response that has been read to its end.
#[derive(Debug)]
pub struct Reply {
    /// The HTTP status code.
    pub status: u16,
    /// The whole body.
    pub text: String,
}

impl Reply {
    /// Sends the request and reads the response.
    pub async fn to(request: RequestBuilder) -> reqwest::Result<Self> {
        let response = request.send().await?;
        Ok(Self { status: response.status().as_u16(), text: response.text().await? })
    }

    /// Asserts that the request has succeeded, and returns the body. A body that is not JSON becomes a JSON string.
    #[track_caller]
    pub fn ok(self) -> Value {
        assert!((200..300).contains(&self.status), "{self:?}");
        serde_json::from_str(&self.text).unwrap_or(Value::String(self.text))
    }

    /// Asserts that the reply has this status, and that its body contains `naming`.
    #[track_caller]
    pub fn assert_refused(self, status: u16, naming: &str) {
        assert!(
            self.status == status && self.text.contains(naming),
            "expected {status} naming {naming:?}: {self:?}"
        );
    }
}

/// Returns the contents of a JSON string, and panics for any other value.
#[track_caller]
pub fn text(value: &Value) -> &str {
    value.as_str().unwrap_or_else(|| panic!("{value} is not text"))
}

/// Returns the items of a page of a list, or of a bare JSON array.
#[track_caller]
pub fn items(value: &Value) -> &[Value] {
    value.get("items").unwrap_or(value).as_array().unwrap()
}

fn client(headers: HeaderMap) -> reqwest::Client {
    let builder = reqwest::Client::builder().no_proxy().pool_max_idle_per_host(0).default_headers(headers);
    builder.tls_danger_accept_invalid_certs(true).build().unwrap()
}

impl Api {
    /// Makes a caller that names no version of the API, as the clients of release 0.1.0 do.
    pub fn new(url: &str, token: &str) -> Self {
        Self { url: url.to_owned(), token: token.to_owned(), http: client(HeaderMap::new()) }
    }

    /// Returns the same caller, but asking for version 2 of the API.
    pub fn in_version_2(&self) -> Self {
        let version = (HeaderName::from_static("cfleet-api-version"), HeaderValue::from(2));
        Self { http: client(HeaderMap::from_iter([version])), ..self.clone() }
    }

    /// Returns the same caller on the desk of the user with this address.
    pub fn on_desk(&self, email: &str) -> Self {
        let desk = (HeaderName::from_static("cfleet-desk"), email.parse().unwrap());
        Self { http: client(HeaderMap::from_iter([desk])), ..self.clone() }
    }

    /// Adds a user with a share of this role in the owner's desk, and returns them on that desk.
    pub async fn add_colleague(&self, role: &str) -> Self {
        let colleague = self.add_user(&format!("desk-{role}"), "user").await;
        self.post("/api/shares", json!({"email": format!("desk-{role}@example.com"), "role": role}))
            .await
            .ok();
        colleague.on_desk(OWNER)
    }

    /// Waits for the replica to come up, and logs in as the owner.
    pub async fn log_in(url: &str) -> Self {
        let anonymous = Self::new(url, "");
        let request = || {
            anonymous
                .request(Method::POST, "/api/auth/token")
                .json(&json!({"email": OWNER, "password": PASSWORD}))
        };
        let reply = eventually("a replica answers", async || Reply::to(request()).await.ok()).await;
        Self { token: text(&reply.ok()["token"]).to_owned(), ..anonymous }
    }

    /// Begins a request with the caller's token, for a test that needs to add to it.
    pub fn request(&self, method: Method, route: &str) -> RequestBuilder {
        self.http.request(method, format!("{}{route}", self.url)).bearer_auth(&self.token)
    }

    /// Sends a GET request.
    pub async fn get(&self, route: &str) -> Reply {
        Reply::to(self.request(Method::GET, route)).await.unwrap()
    }

    /// Sends a POST request with a JSON body.
    pub async fn post(&self, route: &str, body: Value) -> Reply {
        Reply::to(self.request(Method::POST, route).json(&body)).await.unwrap()
    }

    /// Sends a PUT request with a JSON body.
    pub async fn put(&self, route: &str, body: Value) -> Reply {
        Reply::to(self.request(Method::PUT, route).json(&body)).await.unwrap()
    }

    /// Returns the items of every page of a list. `filter` is a query such as `kind=run`, and may be empty.
    pub async fn all(&self, route: &str, filter: &str) -> Vec<Value> {
        let mut found = Vec::new();
        let mut cursor = String::new();
        loop {
            let page = self.get(&format!("{route}?limit=1000&{filter}{cursor}")).await.ok();
            found.extend_from_slice(items(&page));
            let Some(next) = page["next"].as_str() else { return found };
            cursor = format!("&cursor={next}");
        }
    }

    /// Sends a DELETE request.
    pub async fn delete(&self, route: &str) -> Reply {
        Reply::to(self.request(Method::DELETE, route)).await.unwrap()
    }

    /// Adds `name@example.com`, with the owner's password, and logs in as that user.
    pub async fn add_user(&self, name: &str, role: &str) -> Self {
        let email = format!("{name}@example.com");
        self.post("/api/users", json!({"email": email, "password": PASSWORD, "role": role})).await.ok();
        let login = self.post("/api/auth/token", json!({"email": email, "password": PASSWORD})).await.ok();
        Self::new(&self.url, text(&login["token"]))
    }

    /// Creates an API token with these scopes, and returns a caller that uses it.
    pub async fn with_token(&self, name: &str, scopes: &[&str]) -> Self {
        let created = self.post("/api/tokens", json!({"name": name, "scopes": scopes})).await.ok();
        Self::new(&self.url, text(&created["token"]))
    }

    /// Sends a request with a JSON body, by the method of this name.
    pub async fn call(&self, method: &str, route: &str, body: &Value) -> Reply {
        Reply::to(self.request(method.parse().unwrap(), route).json(body)).await.unwrap()
    }

    /// Stores the cBot `demo` and the account 123, which the stand-in for the cTrader CLI accepts.
    pub async fn add_cbot(&self) {
        self.post("/api/cbots", json!({"name": "demo", "content": "ZGVtbw=="})).await.ok();
        self.post("/api/accounts", json!({"number": 123, "ctid": "stand-in", "password": "made-up"}))
            .await
            .ok();
    }

    /// Submits a shell script, and returns the instance's route.
    pub async fn submit(&self, kind: &str, script: &str, mut options: Value) -> String {
        let defaults = json!({"kind": kind, "image": BUSYBOX, "args": ["sh", "-c", script]});
        for (key, value) in defaults.as_object().unwrap() {
            options.as_object_mut().unwrap().entry(key).or_insert(value.clone());
        }
        format!("/api/instances/{}", text(&self.post("/api/instances", options).await.ok()["id"]))
    }

    /// Submits the cBot `demo`, and returns the instance's route. `act` names the behaviour that the stand-in is to
    /// simulate, such as `normal` or `login-loop`.
    pub async fn act(&self, kind: &str, act: &str, mut request: Value) -> String {
        let mut defaults = vec![
            ("kind", kind),
            ("cbot", "demo"),
            ("account", "123"),
            ("symbol", "EURUSD"),
            ("period", "h1"),
        ];
        if kind == "backtest" {
            defaults.extend([("from", "2025-01-01"), ("to", "2025-01-10")]);
        }
        for (key, value) in defaults {
            request.as_object_mut().unwrap().entry(key).or_insert(json!(value));
        }
        request["parameters"]["Act"] = json!(act);
        format!("/api/instances/{}", text(&self.post("/api/instances", request).await.ok()["id"]))
    }

    /// Submits a run that goes on until it is stopped. Returns its route and the instance once it is running.
    pub async fn run_bot(&self, options: Value) -> (String, Value) {
        let route = self
            .submit("run", "trap 'exit 0' TERM; echo trading; while :; do sleep 1 & wait; done", options)
            .await;
        (route.clone(), self.until_state(&route, "running").await)
    }

    /// Polls the route until its reply meets the condition, and returns that reply. Each change of state is printed, so
    /// that a failed test shows how far it got.
    pub async fn once(&self, route: &str, what: &str, condition: impl Fn(&Value) -> bool) -> Value {
        let mut shown = Value::Null;
        eventually(&format!("{route} {what}"), async || {
            let now = self.get(route).await.ok();
            let digest = json!([now["state"], now["waitReason"], now["failureReason"], now["problem"]]);
            if std::mem::replace(&mut shown, digest.clone()) != digest {
                println!("{route}: {digest}");
            }
            condition(&now).then_some(now)
        })
        .await
    }

    /// Waits until the instance is in this state, and returns it. Fails at once if it ends in another state.
    pub async fn until_state(&self, route: &str, state: &str) -> Value {
        let instance = self
            .once(route, state, |instance| instance["state"] == state || !instance["endedAt"].is_null())
            .await;
        assert_eq!(instance["state"], state, "{instance:#}");
        instance
    }

    /// Waits until the attempt with this number, counted from 1, is running, and returns the instance.
    pub async fn until_attempt_runs(&self, route: &str, number: usize) -> Value {
        self.once(route, "has a new attempt running", |instance| {
            instance["attempts"][number - 1]["state"] == "running"
        })
        .await
    }

    /// Waits until the reason for waiting contains `reason`, and returns the reply that shows it.
    pub async fn until_waiting(&self, route: &str, reason: &str) -> Value {
        self.once(route, reason, |instance| {
            instance["waitReason"].as_str().is_some_and(|why| why.contains(reason))
        })
        .await
    }

    /// Returns the instance's log as it is now.
    pub async fn log(&self, route: &str) -> String {
        self.get(&format!("{route}/logs")).await.text
    }

    /// Waits until the instance's log contains `line`.
    pub async fn until_logged(&self, route: &str, line: &str) {
        crate::until(&format!("{route} logs {line:?}"), async || self.log(route).await.contains(line)).await;
    }

    /// Waits for the node to register, and returns its route.
    pub async fn node(&self, name: &str) -> String {
        let find = async || {
            items(&self.get("/api/nodes").await.ok()).iter().find(|node| node["name"] == name).cloned()
        };
        format!("/api/nodes/{}", text(&eventually(&format!("{name} registers"), find).await["id"]))
    }

    /// Waits until the node is shown as reachable, or as unreachable, and returns it.
    pub async fn until_reachable(&self, name: &str, is_reachable: bool) -> Value {
        self.once(&self.node(name).await, "changes reachability", |node| node["isReachable"] == is_reachable)
            .await
    }

    /// Waits for that many heartbeats of the node. A test uses this in place of a sleep, to let time pass.
    pub async fn heartbeats(&self, name: &str, count: usize) {
        let route = self.node(name).await;
        let mut last = self.get(&route).await.ok();
        for _ in 0..count {
            last = self.once(&route, "reports", |node| node["lastSeenAt"] != last["lastSeenAt"]).await;
        }
    }

    /// Returns the messages of the caller's notifications, oldest first.
    pub async fn notifications(&self) -> Vec<String> {
        let all = self.all("/api/notifications", "").await;
        all.iter().rev().map(|one| text(&one["message"]).to_owned()).collect()
    }

    /// Waits for a notification that has all these words.
    pub async fn until_notified(&self, words: &[&str]) {
        let mut seen = 0;
        crate::until(&format!("a notification says {words:?}"), async || {
            let messages = self.notifications().await;
            for new in messages.iter().skip(seen) {
                println!("told: {new}");
            }
            seen = messages.len();
            messages.iter().any(|message| words.iter().all(|word| message.contains(word)))
        })
        .await;
    }

    /// Waits until the run's cBot is trading, and returns the instance.
    pub async fn until_trading(&self, route: &str) -> Value {
        self.once(route, "is trading", |run| run["activity"] == "trading").await
    }

    /// Returns how many events of this kind the caller can see, up to 1,000.
    pub async fn count_events(&self, kind: &str) -> usize {
        items(&self.get(&format!("/api/events?kind={kind}&limit=1000")).await.ok()).len()
    }
}
