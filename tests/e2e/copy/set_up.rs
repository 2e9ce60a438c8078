//! Linking accounts and making profiles.

use cfleet_tests::copy::{Broker, beta_rules, gamma_rules};
use cfleet_tests::{OWNER, PASSWORD, Rig, text};
use serde_json::json;

use super::{CopyFixture, LOT};
use crate::command_line::cfleet;

/// Plays the person in the browser, and returns the address that they are sent to.
pub async fn grant(consent_url: &str, ctid: &str) -> String {
    let browser =
        reqwest::Client::builder().no_proxy().redirect(reqwest::redirect::Policy::none()).build().unwrap();
    let reply = browser.get(format!("{consent_url}&ctid={ctid}")).send().await.unwrap();
    reply.headers()["location"].to_str().unwrap().to_owned()
}

#[tokio::test]
async fn what_cannot_be_copied_safely_is_refused_with_the_reason() {
    let CopyFixture { api, links, .. } = &CopyFixture::start(&[]).await;
    let route = api.profile(1001, &[(2001, beta_rules())]).await;
    let onward = api.profile(2001, &[(3001, json!({"symbols": ["EURUSD.b"]}))]).await;
    for (profile, account, rules, status, reason) in [
        (&route, 1001, json!({}), 409, "loop"),
        (&onward, 1001, json!({"symbols": ["EURUSD.b"]}), 409, "loop"),
        (&route, 2001, beta_rules(), 409, "already"),
        (&route, 3001, gamma_rules(), 409, "second path"),
        (&route, 2002, json!({}), 400, "EURUSD.b"),
        (&route, 3999, json!({}), 400, "netted"),
        (&route, 7, json!({}), 400, "no linked account"),
        (&route, 3998, json!({"sizing": {"balanceMultiplier": "1"}}), 400, "EUR"),
        (&route, 3002, json!({"symbols": ["XAUUSD"]}), 400, "XAUUSD.ecn"),
        (&route, 3002, json!({"symbols": ["BTCUSD"]}), 400, "BTCUSD"),
        (&route, 2002, json!({"symbolMap": {"XAUUSD": "GOLT"}}), 400, "GOLD"),
        (&route, 2002, json!({"sizing": {"fixedLots": "0"}}), 400, "sizing"),
        (&route, 2002, json!({"maxDelay": "soon"}), 400, "maxDelay"),
    ] {
        let request = json!({"account": account, "rules": rules});
        api.post(&format!("{profile}/destinations"), request).await.assert_refused(status, reason);
    }
    api.post("/api/copy/profiles", json!({"name": "netted", "source": 3999}))
        .await
        .assert_refused(400, "netted");
    api.post("/api/copy/profiles", json!({"name": "FROM-1001", "source": 1002}))
        .await
        .assert_refused(409, "name");
    api.post("/api/copy/links", json!({"accessToken": "a", "refreshToken": "b"}))
        .await
        .assert_refused(400, "TOKEN_INVALID");
    api.delete(&links[1]).await.assert_refused(409, "from-");
    assert_eq!(api.get(&route).await.ok()["destinations"].as_array().unwrap().len(), 1);
}

#[tokio::test]
async fn the_command_line_goes_from_a_consent_to_a_flattened_profile() {
    let rig = Rig::new().await;
    let broker = Broker::start(&rig, "").await;
    let (_replica, api) = broker.replica(&rig, "r0", &[("copy.redirect_uri", "http://localhost/back")]).await;
    let run = async |line: &str| cfleet(&rig, &format!("copy {line}"), "").await;
    cfleet(&rig, &format!("login {} --email {OWNER}", api.url), PASSWORD).await.ok();
    let address = grant(text(&api.get("/api/copy/consent").await.ok()["url"]), "alpha").await;
    assert!(cfleet(&rig, "copy link", &address).await.ok().contains("Simulated Alpha"));
    assert!(cfleet(&rig, "copy link", &address).await.err.contains("ACCESS_DENIED"));
    cfleet(&rig, "copy link --tokens", &broker.tokens("beta")).await.ok();

    run("create gold --source 1001").await.ok();
    run("add gold 2001 --symbols xauusd --map xauusd=gold --fixed-lots 1").await.ok();
    assert!(run("edit gold 2001 --lot-multiplier 3").await.ok().contains("XAUUSD=GOLD"));
    assert_eq!(run("start gold --json").await.json()["host"], "r0");
    let gold = broker.open(1001, "XAUUSD", 10_000).await;
    let pair = broker.open(1001, "EURUSD", LOT).await;
    broker.until_copy_is(2001, gold, 3000).await;
    let route = format!("/api/copy/profiles/{}", text(&run("show gold --json").await.json()["id"]));
    api.journalled(&route, &format!("sourcePosition={pair}")).await;
    assert!(run("journal gold --status skipped").await.ok().contains("EURUSD"));

    run("flatten gold").await.ok();
    assert_eq!(broker.ledger(2001).await.open().count(), 0);
    for line in ["stop gold", "remove gold 2001", "unlink 2001", "delete gold"] {
        run(line).await.ok();
    }
    assert_eq!(run("list --json").await.json(), json!([]));
}
