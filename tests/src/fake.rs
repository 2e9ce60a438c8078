//! A scripted HTTP server that records its calls. It simulates a peer, or stands in front of a real one.

use std::net::SocketAddr;
use std::sync::{Arc, Mutex};

use axum::body::{Body, Bytes};
use axum::extract::DefaultBodyLimit;
use axum::http::{HeaderMap, Method, Uri};
use axum::response::{IntoResponse, Response};
use futures_util::FutureExt;
use serde_json::Value;
use tokio::net::TcpListener;
use tokio_util::task::AbortOnDropHandle;

/// A request that a [`Fake`] has received.
#[derive(Debug, Clone)]
pub struct Call {
    /// The HTTP method.
    pub method: Method,
    /// The path and the query.
    pub uri: Uri,
    /// All headers, as they were received.
    pub headers: HeaderMap,
    /// The whole body, which may be empty.
    pub body: Bytes,
    /// The number of earlier calls to the same path.
    pub repeats: usize,
}

impl Call {
    /// Returns the last part of the path, such as `status`.
    pub fn action(&self) -> &str {
        self.uri.path().rsplit('/').next().unwrap()
    }

    /// Parses the body, and panics unless it is JSON.
    pub fn json(&self) -> Value {
        serde_json::from_slice(&self.body).unwrap()
    }

    /// Passes the request on to the machine's Docker engine, and returns its response.
    pub async fn forward_to_docker(&self) -> Response {
        let client = reqwest::Client::builder().unix_socket("/var/run/docker.sock").build().unwrap();
        let request = client.request(self.method.clone(), format!("http://docker{}", self.uri));
        let reply = request.headers(self.headers.clone()).body(self.body.clone()).send().await.unwrap();
        let content_type = reply.headers().get("content-type").map(|value| [("content-type", value.clone())]);
        (reply.status(), content_type, Body::from_stream(reply.bytes_stream())).into_response()
    }
}

/// An HTTP server whose responses come from a closure. It stops when dropped.
pub struct Fake {
    /// The server's address, without a trailing slash.
    pub url: String,
    calls: Arc<Mutex<Vec<Call>>>,
    _task: AbortOnDropHandle<()>,
}

impl Fake {
    /// Listens at the address, and answers each call with what `script` returns.
    pub async fn start<F>(
        address: SocketAddr,
        script: impl Fn(Call) -> F + Clone + Send + Sync + 'static,
    ) -> Self
    where
        F: Future<Output = Response> + Send + 'static,
    {
        let calls = Arc::<Mutex<Vec<Call>>>::default();
        let record = calls.clone();
        let routes = axum::Router::new().fallback(move |method, uri: Uri, headers, body| {
            let mut calls = record.lock().unwrap();
            let repeats = calls.iter().filter(|call| call.uri.path() == uri.path()).count();
            let call = Call { method, uri, headers, body, repeats };
            calls.push(call.clone());
            // No connection outlives the server.
            script(call).map(|response| ([("connection", "close")], response))
        });
        let listener = TcpListener::bind(address).await.unwrap();
        let task = tokio::spawn(async {
            axum::serve(listener, routes.layer(DefaultBodyLimit::disable())).await.unwrap()
        });
        Self { url: format!("http://{address}"), calls, _task: AbortOnDropHandle::new(task) }
    }

    /// Returns the calls so far whose path ends in `action`, oldest first.
    pub fn calls(&self, action: &str) -> Vec<Call> {
        self.calls.lock().unwrap().iter().filter(|call| call.action() == action).cloned().collect()
    }
}
