//! Second factors. The codes come from `oathtool`, which is independent of cfleet.

use cfleet_tests::{Api, OWNER, PASSWORD, Reply, Rig, items, shell, text};
use serde_json::{Value, json};

use crate::command_line::cfleet;

/// Returns the code that an app shows so many seconds from now.
pub async fn code(key: &str, seconds: u32) -> String {
    shell(&format!("oathtool --totp --base32 --now '+{seconds} seconds' {key}")).await.trim().to_owned()
}

/// Sets up a second factor, and returns its key and its recovery codes.
async fn enrol(api: &Api) -> (String, Vec<Value>) {
    let key = text(&api.post("/api/auth/second-factor", json!({"password": PASSWORD})).await.ok()["key"])
        .to_owned();
    let confirm =
        async |code: String| api.post("/api/auth/second-factor/confirm", json!({"code": code})).await;
    confirm(code(&key, 300).await).await.assert_refused(400, "code: is wrong");
    let codes = confirm(code(&key, 0).await).await.ok();
    (key, items(&codes["recoveryCodes"]).to_vec())
}

async fn log_in(api: &Api, email: &str, code: impl Into<Value>) -> Reply {
    api.post("/api/auth/token", json!({"email": email, "password": PASSWORD, "code": code.into()})).await
}

#[tokio::test]
async fn a_login_needs_a_code_each_code_works_once_and_guessing_is_cut_off() {
    let rig = Rig::new().await;
    let (_replica, api) = rig.replica(&[]).await;
    let earlier_login = Api::log_in(&api.url).await;
    let (key, recovery_codes) = enrol(&api).await;
    assert_eq!(earlier_login.get("/api/auth/me").await.status, 401);
    log_in(&api, OWNER, Value::Null).await.assert_refused(401, "code: is needed");

    let next = code(&key, 30).await;
    let (first, second) = tokio::join!(log_in(&api, OWNER, &*next), log_in(&api, OWNER, &*next));
    assert_eq!((first.status.min(second.status), first.status.max(second.status)), (200, 401));
    let typed = format!("{PASSWORD}\n{}\n", text(&recovery_codes[0]).to_uppercase());
    let line = format!("login {} --email {OWNER}", api.url);
    cfleet(&rig, &line, &typed).await.ok();
    cfleet(&rig, &line, &typed).await.assert_failed("has been used");

    for _ in 0..9 {
        log_in(&api, OWNER, "wrong").await.assert_refused(401, "code: is wrong");
    }
    log_in(&api, OWNER, recovery_codes[1].clone()).await.assert_refused(403, "too often");
    let mut reset = rig.cfleetd(&["reset-owner"], rig.address(), &[]);
    assert!(reset.exit().await.success());
    api.post("/api/auth/token", json!({"email": OWNER, "password": reset.log().split_whitespace().last()}))
        .await
        .ok();
}

#[tokio::test]
async fn once_the_owner_requires_one_a_login_without_it_can_only_set_it_up() {
    let rig = Rig::new().await;
    let (_replica, api) = rig.replica(&[]).await;
    let user = api.add_user("user", "user").await;
    let script = user.with_token("script", &[]).await;
    let require = async || api.put("/api/cluster/second-factor", json!({"isRequired": true})).await;
    require().await.assert_refused(409, "of your own first");
    enrol(&api).await;
    require().await.ok();

    user.get("/api/instances").await.assert_refused(403, "requires a second factor");
    user.post("/api/tokens", json!({"name": "way round"}))
        .await
        .assert_refused(403, "requires a second factor");
    assert!(user.get("/instances").await.text.contains("Set up a second factor"));
    script.get("/api/instances").await.ok();
    enrol(&user).await;
    user.get("/api/instances").await.ok();

    let route = format!("/api/users/{}", text(&user.get("/api/auth/me").await.ok()["id"]));
    assert_eq!(
        api.call("PATCH", &route, &json!({"removeSecondFactor": true})).await.ok()["hasSecondFactor"],
        false
    );
    assert_eq!(user.get("/api/auth/me").await.status, 401);
    log_in(&api, "user@example.com", Value::Null).await.ok();
}
