//! Authentication, bad input, idempotency and paging.

use cfleet_tests::{Api, BUSYBOX, OWNER, Reply, Rig, items, text};
use futures_util::future::join_all;
use reqwest::Method;
use serde_json::json;

#[tokio::test]
async fn every_documented_route_but_the_public_ones_needs_a_token() {
    let rig = Rig::new().await;
    let (_replica, api) = rig.replica(&[]).await;
    let stranger = Api::new(&api.url, "");
    let document = stranger.get("/api/openapi.json").await.ok();
    let mut public = Vec::new();
    for (path, operations) in document["paths"].as_object().unwrap() {
        for method in operations.as_object().unwrap().keys() {
            let request = stranger.request(
                method.to_uppercase().parse().unwrap(),
                &path
                    .replace("{entry}", "1")
                    .replace("{destination}", "{id}")
                    .replace("{id}", &uuid::Uuid::nil().to_string()),
            );
            public.extend((Reply::to(request).await.unwrap().status != 401).then_some(path.as_str()));
        }
    }
    assert_eq!(public, ["/alive", "/api/auth/session", "/api/auth/token", "/health", "/metrics", "/version"]);
    for reference in document.to_string().split("#/components/schemas/").skip(1) {
        let name = reference.split('"').next().unwrap();
        assert!(document["components"]["schemas"][name].is_object(), "{name} is not defined");
    }

    stranger
        .post("/api/auth/token", json!({"email": OWNER, "password": "wrong"}))
        .await
        .assert_refused(401, "wrong");
    assert!(rig.postgres.query("select password_hash from users").await.starts_with("$argon2id$"));
    api.delete("/api/auth/token").await.ok();
    api.get("/api/auth/me").await.assert_refused(401, "log in again");
}

#[tokio::test]
async fn a_user_sees_only_their_own() {
    let rig = Rig::new().await;
    let (_replica, owner) = rig.replica(&[]).await;
    let route = owner.submit("run", "true", json!({})).await;
    owner.post("/api/accounts", json!({"number": 1, "ctid": "me", "password": "p"})).await.ok();
    owner.post("/api/cbots", json!({"name": "bot", "content": "aGk="})).await.ok();
    let user = owner.add_user("user", "user").await;
    for list in ["instances", "accounts", "cbots", "events"] {
        let route = format!("/api/{list}");
        assert_eq!(items(&owner.get(&route).await.ok()).len(), 1);
        assert_eq!(items(&user.get(&route).await.ok()).len(), 0);
    }
    for hidden in [route.clone(), format!("{route}/logs"), "/api/accounts/1".into(), "/api/cbots/bot".into()]
    {
        assert_eq!(user.get(&hidden).await.status, 404);
    }
    assert_eq!(user.post(&format!("{route}/stop"), json!({})).await.status, 404);
    assert_eq!(user.get("/api/nodes").await.status, 403);
}

#[tokio::test]
async fn bad_input_is_refused_by_name_and_stores_nothing() {
    let rig = Rig::new().await;
    let (_replica, api) = rig.replica(&[]).await;
    let cases = [
        ("kind", json!("dance")),
        ("image", json!("Not An Image")),
        ("image", json!(null)),
        ("args", json!(["a\0b"])),
        ("files", json!({"../x": ""})),
        ("files", json!({"x": "not base64!"})),
        ("env", json!({"A=B": "c"})),
        ("retries", json!(-1)),
        ("retries", json!(1000)),
        ("onNodeLoss", json!("failover")),
        ("onNodeLos", json!("fail")),
        ("memoryMib", json!(1)),
        ("from", json!("2025-01-01")),
        ("name", json!("a\nb")),
    ];
    for (field, value) in cases {
        let mut request = json!({"kind": "backtest", "image": BUSYBOX});
        request[field] = value;
        api.post("/api/instances", request).await.assert_refused(400, field);
    }
    let raw =
        async |route, body: String| Reply::to(api.request(Method::POST, route).body(body)).await.unwrap();
    raw("/api/instances", "{".into()).await.assert_refused(400, "not valid JSON");
    assert_eq!(
        raw("/api/instances", format!(r#"{{"parameters": {{"a": {}"#, "[".repeat(100_000))).await.status,
        400
    );
    raw("/api/accounts", " ".repeat((1 << 20) + 1)).await.assert_refused(413, "1 MiB");
    for (query, naming) in
        [("?limit=0", "limit"), ("?cursor=x", "cursor"), ("?state=lost", "state"), ("/x", "UUID")]
    {
        api.get(&format!("/api/instances{query}")).await.assert_refused(400, naming);
    }
    assert!(items(&api.get("/api/instances").await.ok()).is_empty());
}

#[tokio::test]
async fn one_key_creates_one_instance_on_any_replica_and_lists_come_in_pages() {
    let rig = Rig::new().await;
    let replicas = [rig.replica(&[]).await, rig.replica(&[]).await];
    let submit = async |index: usize, kind| {
        let request =
            replicas[index % 2].1.request(Method::POST, "/api/instances").header("idempotency-key", "once");
        Reply::to(request.json(&json!({"kind": kind, "image": BUSYBOX}))).await.unwrap()
    };
    let ids: Vec<_> = join_all((0..8).map(|index| submit(index, "run")))
        .await
        .into_iter()
        .map(|reply| reply.ok()["id"].clone())
        .collect();
    assert!(ids.iter().all(|id| *id == ids[0]));
    submit(0, "backtest").await.assert_refused(422, "Idempotency-Key");

    let api = &replicas[0].1;
    join_all([(); 2].map(|()| api.submit("run", "true", json!({})))).await;
    let first = api.get("/api/instances?limit=2").await.ok();
    let second = api.get(&format!("/api/instances?limit=2&cursor={}", text(&first["next"]))).await.ok();
    assert_eq!(items(&first).len(), 2);
    assert_eq!(items(&second).len(), 1);
    assert_eq!(second["items"][0]["id"], ids[0]);
    assert_eq!(second["next"], json!(null));
}

#[tokio::test]
async fn two_unfinished_runs_cannot_share_a_name() {
    let rig = Rig::new().await;
    let (_replica, api) = rig.replica(&[]).await;
    let first = api.submit("run", "true", json!({"name": "trend"})).await;
    let again = json!({"kind": "run", "image": cfleet_tests::BUSYBOX, "name": "Trend"});
    api.post("/api/instances", again.clone()).await.assert_refused(409, "name");
    api.post(&format!("{first}/stop"), json!({})).await.ok();
    api.post("/api/instances", again).await.ok();
    api.post(&format!("{first}/start"), json!({})).await.assert_refused(409, "name");
}
