//! Users, their tokens, and the audit trail.

use cfleet_tests::{Api, OWNER, PASSWORD, Rig, text, until};
use serde_json::{Value, json};

use crate::SingleNode;
use crate::command_line::{cfleet, logged_in};

async fn is_logged_in(api: &Api) -> bool {
    api.get("/api/auth/me").await.status == 200
}

async fn route_of(api: &Api) -> String {
    format!("/api/users/{}", text(&api.get("/api/auth/me").await.ok()["id"]))
}

#[tokio::test]
async fn nobody_manages_their_equal_and_a_user_who_is_locked_out_can_have_their_work_stopped() {
    let SingleNode { api: owner, .. } = &SingleNode::start(&[], &[]).await;
    let admin = &owner.add_user("admin", "admin").await;
    let user = &admin.add_user("user", "user").await;
    let me = owner.get("/api/auth/me").await.ok();
    let theirs = route_of(user).await;
    let new = |role, watches: &Value| {
        json!({
            "email": "new@example.com",
            "password": PASSWORD,
            "role": role,
            "watches": watches,
        })
    };
    for (caller, method, route, body) in [
        (admin, "POST", "/api/users", new("admin", &Value::Null)),
        (admin, "POST", "/api/users", new("viewer", &me["id"])),
        (admin, "PATCH", &route_of(owner).await, json!({"password": PASSWORD})),
        (
            admin,
            "PATCH",
            &route_of(&owner.add_user("viewer", "viewer").await).await,
            json!({"password": PASSWORD}),
        ),
        (admin, "PATCH", &theirs, json!({"role": "admin"})),
        (owner, "PATCH", &theirs, json!({"role": "owner"})),
    ] {
        caller.call(method, route, &body).await.assert_refused(403, "of a lower role");
    }
    user.post("/api/tokens", json!({"name": "t", "scopes": ["admin"]}))
        .await
        .assert_refused(400, "cannot have `admin`");

    let (bot, _) = user.run_bot(json!({})).await;
    let token = user.with_token("t", &["backtest"]).await;
    token.post(&format!("{bot}/stop"), json!({})).await.assert_refused(403, "scope `trade`");
    admin.call("PATCH", &theirs, &json!({"isDisabled": true})).await.ok();
    assert_eq!([is_logged_in(user).await, is_logged_in(&token).await], [false; 2]);
    let credentials = json!({"email": "user@example.com", "password": PASSWORD});
    owner.post("/api/auth/token", credentials.clone()).await.assert_refused(401, "wrong");
    let script = admin.with_token("script", &["admin"]).await;
    script.call("PATCH", &theirs, &json!({"password": PASSWORD})).await.assert_refused(403, "log in with");
    script.post(&format!("{theirs}/stop-work"), json!({})).await.ok();
    admin.call("PATCH", &theirs, &json!({"isDisabled": false})).await.ok();
    let user = Api::new(&owner.url, text(&owner.post("/api/auth/token", credentials).await.ok()["token"]));
    user.until_state(&bot, "stopped").await;

    let stop = format!("Stop the run {}", &bot["/api/instances/".len()..]);
    let stops = async |api: &Api| {
        let trail = api.all("/api/audit", "").await.into_iter().filter(|entry| entry["action"] == stop);
        Value::from_iter(trail.map(|entry| json!([entry["email"], entry["token"], entry["isRefused"]])))
    };
    assert_eq!(
        stops(owner).await,
        json!([["admin@example.com", "script", false], ["user@example.com", "t", true]])
    );
    assert_eq!(stops(&user).await, json!([["user@example.com", "t", true]]));
}

#[tokio::test]
async fn tokens_expire_and_are_revoked_and_a_new_password_ends_other_logins() {
    let SingleNode { api, rig, .. } = &logged_in(&[], &[]).await;
    let create =
        async |flags| Api::new(&api.url, cfleet(rig, &format!("token create {flags}"), "").await.ok().trim());
    let api_token = create("lasting --scope backtest").await;
    let brief = create("brief --expires-in 1s").await;
    until("it has expired", async || !is_logged_in(&brief).await).await;
    api_token.post("/api/cbots", json!({"name": "demo", "content": "aGk="})).await.ok();
    let unconfined = json!({"kind": "backtest", "cbot": "demo", "account": 123, "symbol": "EURUSD", "period": "h1",
        "from": "2025-01-01", "to": "2025-01-02", "fullAccess": true});
    api_token.post("/api/instances", unconfined).await.assert_refused(403, "scope `trade`");

    assert!(cfleet(rig, "password", "wrong\na new password\n").await.err.contains("current: is wrong"));
    cfleet(rig, "password", &format!("{PASSWORD}\na new password\n")).await.ok();
    assert!(!is_logged_in(api).await);
    assert!(is_logged_in(&api_token).await);
    cfleet(rig, "token revoke lasting", "").await.ok();
    assert!(!is_logged_in(&api_token).await);
    cfleet(rig, "user add viewer@example.com --role viewer", PASSWORD).await.ok();
    assert!(cfleet(rig, "users", "").await.ok().contains(&format!("viewer  {OWNER}")));
    assert!(cfleet(rig, "audit", "").await.ok().contains("Refused: Start the backtest"));
}

#[tokio::test]
async fn an_operator_resets_the_owner_on_the_coordinators_machine() {
    let rig = Rig::new().await;
    let (_replica, api) = rig.replica(&[]).await;
    let mut reset = rig.cfleetd(&["reset-owner", "--email", "new@example.com"], rig.address(), &[]);
    assert!(reset.exit().await.success() && !is_logged_in(&api).await);
    let credentials = json!({"email": "new@example.com", "password": reset.log().split_whitespace().last()});
    let owner = Api::new(&api.url, text(&api.post("/api/auth/token", credentials).await.ok()["token"]));
    let entry = &owner.all("/api/audit", "").await[1];
    assert_eq!(entry["email"], json!(null));
    assert_eq!(entry["action"], "Reset the owner");
}
