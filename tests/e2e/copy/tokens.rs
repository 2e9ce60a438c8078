//! Tests the refreshing of a link's tokens. Each refresh token works only once.

use cfleet_broker_simulator::server::Fault;
use cfleet_tests::copy::{Broker, beta_rules};
use cfleet_tests::{Rig, text, until};
use serde_json::json;

use super::{CopyFixture, LOT};

#[tokio::test]
async fn one_replica_refreshes_ahead_of_expiry_and_the_host_carries_on_over_the_same_connections() {
    let rig = Rig::new().await;
    let broker = Broker::start(&rig, "--token-seconds 12").await;
    let (_host, api) = broker.replica(&rig, "r0", &[]).await;
    let _other = broker.replica(&rig, "r1", &[("copy.enabled", "false")]).await;
    for ctid in ["alpha", "beta"] {
        api.post(&format!("{}/refresh", broker.link(&api, ctid).await), json!({})).await.ok();
    }
    until("both are refreshed", async || broker.tally().await.refreshes == 2).await;
    let route = api.profile(1001, &[(2001, beta_rules())]).await;
    let before = api.command_profile(&route, "start").await;

    while broker.tally().await.refreshes < 6 {
        let position = broker.open(1001, "EURUSD", LOT).await;
        broker.until_copy_is(2001, position, 2 * LOT).await;
        broker.close(1001, position).await;
        broker.until_copy_is(2001, position, 0).await;
    }
    let tally = broker.tally().await;
    assert_eq!(tally.denials, 0);
    assert_eq!(tally.connections, 2);
    assert_eq!(api.get(&route).await.ok()["generation"], before["generation"]);
}

#[tokio::test]
async fn a_refresh_that_keeps_failing_raises_one_event_and_copying_goes_on() {
    let fixture = CopyFixture::start(&[]).await;
    let CopyFixture { api, broker, links, .. } = &fixture;
    fixture.copy_to_beta().await;
    broker.inject(Fault::TokenOutage).await;
    api.post(&format!("{}/refresh", links[0]), json!({})).await.ok();
    until("the user is told", async || api.count_events("copy.refreshFailed").await == 1).await;
    fixture.round_trip().await;

    broker.inject(Fault::Heal).await;
    api.once(&links[0], "is refreshed", |link| link["problem"].is_null()).await;
    fixture.round_trip().await;
    assert_eq!(api.count_events("copy.refreshFailed").await, 1);
}

#[tokio::test]
async fn a_lost_pair_asks_for_a_new_consent_which_the_running_host_takes_up() {
    let fixture = CopyFixture::start(&[("copy.redirect_uri", "http://localhost/back")]).await;
    let CopyFixture { api, broker, links, rig, replica } = &fixture;
    let route = fixture.copy_to_beta().await;
    broker.inject(Fault::LoseTokens).await;
    api.post(&format!("{}/refresh", links[1]), json!({})).await.ok();
    let asks = |problem: &serde_json::Value| {
        problem.as_str().is_some_and(|text| text.contains("link the account again"))
    };
    api.once(&links[1], "is lost", |link| asks(&link["problem"])).await;
    api.once(&route, "says so", |profile| asks(&profile["destinations"][0]["problem"])).await;
    assert_eq!(api.count_events("copy.refreshFailed").await, 1);

    let address = super::set_up::grant(text(&api.get("/api/copy/consent").await.ok()["url"]), "beta").await;
    api.post("/api/copy/links", json!({"code": address.split_once("code=").unwrap().1})).await.ok();
    fixture.round_trip().await;
    let stored =
        rig.postgres.query("select string_agg(encode(sealed_tokens, 'escape'), '') from broker_links").await;
    let shown = api.get("/api/copy/links").await.text + &replica.log() + &stored;
    assert!(
        !["simulated-access", "simulated-refresh", "simulated-secret"]
            .iter()
            .any(|secret| shown.contains(secret))
    );
}
