//! A simulated legacy agent, which speaks only protocol 1.

use axum::Json;
use axum::http::StatusCode;
use axum::response::{IntoResponse, Response};
use cfleet_tests::{Api, Call, Fake, JOIN_TOKEN, Reply, Rig};
use serde_json::{Value, json};

pub fn heartbeat(name: &str, url: &str) -> Value {
    json!({
        "name": name,
        "baseUrl": url,
        "mode": "Mixed",
        "maxInstances": 10,
        "dataDirPath": "/data",
        "protocolVersion": 1,
    })
}

pub async fn register(api: &Api, heartbeat: Value) -> Reply {
    Api::new(&api.url, JOIN_TOKEN).post("/api/nodes/register", heartbeat).await
}

/// Starts an agent that registers once. Whatever `script` leaves unanswered gets the replies for a container that has
/// exited with 0.
pub async fn agent<F>(
    rig: &Rig,
    api: &Api,
    name: &str,
    script: impl Fn(Call) -> F + Clone + Send + Sync + 'static,
) -> Fake
where
    F: Future<Output = Option<Response>> + Send + 'static,
{
    let fake = Fake::start(rig.address(), move |call| {
        let scripted = script(call.clone());
        async move { scripted.await.unwrap_or_else(|| usual_reply(&call)) }
    })
    .await;
    register(api, heartbeat(name, &fake.url)).await.ok();
    fake
}

pub fn status(exists: bool, running: bool) -> Response {
    Json(json!({"exists": exists, "running": running, "exitCode": exists.then_some(0)})).into_response()
}

fn usual_reply(call: &Call) -> Response {
    match call.action() {
        "info" => Json(json!({"productVersion": "1.0.0", "protocolVersion": 1})).into_response(),
        "containers" => Json(json!({"containerId": "c0ffee", "workDir": "/data/work"})).into_response(),
        "status" => status(true, false),
        "logs" => "simulated output\n".into_response(),
        "stop" | "clean" => ().into_response(),
        _ => StatusCode::NOT_FOUND.into_response(),
    }
}
