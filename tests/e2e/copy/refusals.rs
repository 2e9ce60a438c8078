//! Brokers that refuse, disable or overwhelm, over a real connection.

use cfleet_broker_simulator::server::Fault;
use cfleet_broker_simulator::{Act, Conditions, Variant};
use cfleet_ctrader_open_api::wire::{Payload, SymbolByIdReq, SymbolsListReq};
use cfleet_tests::copy::beta_rules;
use cfleet_tests::{items, text, until};
use serde_json::json;

use super::set_up::grant;
use super::{CopyFixture, LOT};

fn disabled() -> Conditions {
    Conditions { is_disabled: true, ..Conditions::default() }
}

#[tokio::test]
async fn a_partial_close_that_is_accepted_and_then_refused_is_reported_and_tried_again() {
    let fixture = CopyFixture::start(&[]).await;
    let CopyFixture { api, broker, .. } = &fixture;
    fixture.copy_to(&[(2001, beta_rules()), (2002, beta_rules())]).await;
    broker
        .set_variant(
            2002,
            Variant { rejects_by_error: true, omits_rejected_orders: true, ..Variant::default() },
        )
        .await;
    let position = broker.open(1001, "EURUSD", LOT).await;
    for account in [2001, 2002] {
        broker.until_copy_is(account, position, 2 * LOT).await;
        broker
            .set_conditions(
                account,
                Conditions { late_refusal: Some("NO_LIQUIDITY".into()), ..Conditions::default() },
            )
            .await;
    }
    broker.act(1001, Act::Close { position, volume: Some(LOT * 9 / 10) }).await;
    for account in [2001, 2002] {
        api.until_notified(&[&format!("account {account}: Source position {position}"), "NO_LIQUIDITY"])
            .await;
        broker.set_conditions(account, Conditions::default()).await;
        broker.until_copy_is(account, position, LOT / 5).await;
    }
    assert_eq!(api.count_events("copy.inDoubt").await, 0);
    assert_eq!(api.count_events("copy.warning").await, 2);
    assert_eq!(api.in_version_2().count_events("copy.mismatch").await, 2);
}

#[tokio::test]
async fn a_disabled_account_is_reported_and_catches_up_when_it_returns() {
    let fixture = CopyFixture::start(&[]).await;
    let CopyFixture { api, broker, .. } = &fixture;
    fixture.copy_to_beta().await;
    broker.set_conditions(2001, disabled()).await;
    let enter =
        Act::Enter { symbol: "EURUSD".into(), volume: LOT, stop: Some(0.01), target: None, label: None };
    let position = broker.act(1001, enter).await;
    api.until_notified(&["account 2001: It cannot be read", "RET_ACCOUNT_DISABLED"]).await;
    broker.set_conditions(2001, Conditions::default()).await;
    let copy = broker.copy_once(2001, position, |copy| copy.stop_loss == Some(1.09)).await;
    assert!(copy.history.stop_loss.came_with_order);
    api.until_notified(&["account 2001: It can be read again"]).await;
}

#[tokio::test]
async fn a_connection_that_has_gone_silent_is_noticed_long_before_the_silence_timeout() {
    let fixture = CopyFixture::start(&[("copy.silence_timeout", "1h")]).await;
    fixture.copy_to_beta().await;
    fixture.broker.inject(Fault::Silence).await;
    fixture.round_trip().await;
}

#[tokio::test]
async fn a_burst_of_symbol_changes_is_read_in_the_background_without_listing_them_all_again() {
    let fixture = CopyFixture::start(&[]).await;
    let CopyFixture { broker, .. } = &fixture;
    fixture.copy_to_beta().await;
    let requests = async |kind| broker.tally().await.requests[&kind];
    let lists = requests(SymbolsListReq::KIND).await;
    let details = requests(SymbolByIdReq::KIND).await;
    for _ in 0..40 {
        broker.inject(Fault::ChangeSymbols).await;
    }
    fixture.round_trip().await;
    until("the changes are read", async || requests(SymbolByIdReq::KIND).await > details).await;
    assert_eq!(requests(SymbolsListReq::KIND).await, lists);
    assert!(requests(SymbolByIdReq::KIND).await - details < 40);
}

#[tokio::test]
async fn a_link_keeps_its_tokens_and_its_other_accounts_when_the_broker_fails() {
    let settings = [("copy.redirect_uri", "http://localhost/back"), ("copy.request_timeout", "2s")];
    let CopyFixture { api, broker, links, .. } = &CopyFixture::start(&settings).await;
    api.delete(&links[1]).await.ok();
    let address = grant(text(&api.get("/api/copy/consent").await.ok()["url"]), "beta").await;
    broker.inject(Fault::ListOutage).await;
    broker.set_conditions(2002, Conditions { is_deaf: true, ..Conditions::default() }).await;
    broker.set_conditions(2003, disabled()).await;
    let link = api.post("/api/copy/links", json!({"code": address})).await.ok();
    assert!(text(&link["problem"]).contains("tokens are stored"), "{link:#}");

    broker.inject(Fault::Heal).await;
    let route = format!("/api/copy/links/{}", text(&link["id"]));
    let link = api.once(&route, "has accounts", |link| link["accounts"][0].is_object()).await;
    let is_unsupported =
        Vec::from_iter(items(&link["accounts"]).iter().map(|account| account["unfit"].is_string()));
    assert_eq!(is_unsupported, [false, true, true, false]);
    assert!(link["problem"].is_null());
    for account in [2002, 2003] {
        broker.set_conditions(account, Conditions::default()).await;
    }
    api.profile(1001, &[(2002, beta_rules()), (2003, beta_rules())]).await;
}

#[tokio::test]
async fn a_link_that_cannot_be_read_delays_no_other_refresh_and_no_other_destination() {
    let fixture = CopyFixture::start(&[]).await;
    let CopyFixture { api, broker, rig, .. } = &fixture;
    let route = api.profile(1001, &[(2001, beta_rules()), (3001, json!({"symbols": ["EURUSD"]}))]).await;
    let spoil = "
        update broker_links
        set refresh_at = now(), sealed_tokens = sealed_tokens || case
            when id = (select link_id from broker_accounts where number = 3001) then '\\x00' else ''::bytea end";
    rig.postgres.query(spoil).await;
    until("the others are refreshed", async || broker.tally().await.refreshes == 2).await;
    api.until_notified(&["3001", "cannot be refreshed", "link the account again"]).await;
    api.post(&format!("{route}/start"), json!({})).await.ok();
    fixture.round_trip().await;
}
