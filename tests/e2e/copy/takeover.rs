//! Tests that a profile is taken over from a replica that has died, and not from one that is alive.

use std::time::Duration;

use cfleet_broker_simulator::Act;
use cfleet_ctrader_open_api::wire::{AccountAuthReq, Payload};
use cfleet_tests::copy::{Broker, SLOW_LEASES, beta_rules};
use cfleet_tests::{Api, Postgres, Process, Proxy, ProxyMode, Rig, until};
use serde_json::json;

use super::{CopyFixture, LOT};

/// This is three times as long as a replica gets to connect again.
const PAST_THE_GRACE: Duration = Duration::from_secs(3);

impl CopyFixture {
    /// Starts a replica with slow leases that reaches Postgres through a proxy.
    async fn replica_behind_proxy(&self, name: &str) -> (Process, Proxy) {
        let proxy = self.rig.proxy(self.rig.postgres.address).await;
        let url = Postgres::url_via(&[proxy.address]);
        let settings = [SLOW_LEASES, &[("database.url", &*url)]].concat();
        (self.broker.replica(&self.rig, name, &settings).await.0, proxy)
    }
}

#[tokio::test]
async fn a_survivor_or_the_successor_takes_over_from_a_dead_replica_without_waiting_for_its_lease() {
    let mut fixture = CopyFixture::start(SLOW_LEASES).await;
    let route = fixture.copy_to_beta().await;
    let closed = fixture.broker.open(1001, "EURUSD", LOT).await;
    fixture.broker.until_copy_is(2001, closed, 2 * LOT).await;
    fixture.replica.kill().await;
    fixture.broker.close(1001, closed).await;
    fixture.replica.restart();
    fixture.broker.until_copy_is(2001, closed, 0).await;

    let (_survivor, api) = fixture.broker.replica(&fixture.rig, "r1", SLOW_LEASES).await;
    api.until_hosted(&route, |host| host == "r0").await;
    fixture.replica.kill().await;
    api.until_hosted(&route, |host| host == "r1").await;
    fixture.round_trip().await;
}

#[tokio::test]
async fn a_restart_of_postgres_moves_no_profile_even_if_its_host_is_slow_to_return() {
    let mut fixture = CopyFixture::start(&[("copy.enabled", "false")]).await;
    let (_host, proxy) = fixture.replica_behind_proxy("r1").await;
    let route = fixture.copy_to_beta().await;
    let (_other, api) = fixture.broker.replica(&fixture.rig, "r2", SLOW_LEASES).await;
    let before = api.until_hosted(&route, |host| host == "r1").await;

    proxy.set(ProxyMode::Silent);
    fixture.rig.postgres.crash().await;
    fixture.rig.postgres.restart().await;
    api.get(&route).await.ok();
    tokio::time::sleep(PAST_THE_GRACE).await;
    proxy.set(ProxyMode::Open);
    fixture.round_trip().await;
    assert_eq!(api.get(&route).await.ok()["generation"], before["generation"]);
}

#[tokio::test]
async fn a_host_whose_connection_has_ended_only_closes_until_it_has_confirmed_its_generation() {
    let fixture = CopyFixture::start(&[("copy.enabled", "false")]).await;
    let (host, proxy) = fixture.replica_behind_proxy("r1").await;
    let CopyFixture { api, broker, rig, .. } = &fixture;
    let route = fixture.copy_to_beta().await;
    let [changed, closed] = [broker.open(1001, "EURUSD", LOT).await, broker.open(1001, "EURUSD", LOT).await];
    broker.until_copy_is(2001, closed, 2 * LOT).await;
    let set_stop = async |price| {
        let act =
            Act::Protect { position: changed, stop_loss: Some(price), take_profit: None, is_trailing: None };
        broker.act(1001, act).await;
    };

    proxy.set(ProxyMode::Refused);
    host.until_logged("waiting for the database").await;
    set_stop(1.0).await;
    broker.close(1001, closed).await;
    broker.until_copy_is(2001, closed, 0).await;
    assert_eq!(broker.copies(2001, changed).await[0].stop_loss, None);
    proxy.set(ProxyMode::Open);
    broker.copy_once(2001, changed, |copy| copy.stop_loss == Some(1.0)).await;

    let _other = broker.replica(rig, "r2", SLOW_LEASES).await;
    proxy.set(ProxyMode::Refused);
    api.until_hosted(&route, |host| host == "r2").await;
    proxy.set(ProxyMode::Open);
    host.until_logged("a copy host has stopped").await;
    fixture.round_trip().await;
}

#[tokio::test]
async fn a_host_that_reaches_postgres_but_cannot_listen_goes_on_copying() {
    let fixture = CopyFixture::start(&[("copy.enabled", "false")]).await;
    let proxy = fixture.rig.proxy(fixture.rig.postgres.address).await;
    let url = Postgres::url_via(&[proxy.address]);
    let settings = [SLOW_LEASES, &[("database.direct_url", &*url)]].concat();
    let (host, _) = fixture.broker.replica(&fixture.rig, "r1", &settings).await;
    fixture.copy_to_beta().await;
    proxy.set(ProxyMode::Refused);
    host.until_logged("waiting for the database").await;
    fixture.round_trip().await;
}

#[tokio::test]
async fn a_frozen_host_keeps_its_lease_and_its_user_is_notified() {
    let mut fixture = CopyFixture::start(SLOW_LEASES).await;
    let route = fixture.copy_to_beta().await;
    let (_other, api) = fixture.broker.replica(&fixture.rig, "r1", SLOW_LEASES).await;
    let before = api.until_hosted(&route, |host| host == "r0").await;
    fixture.replica.freeze();
    api.until_notified(&["from-1001 is not copying from account 1001 to 2001", "r0, has gone quiet"]).await;
    fixture.replica.unfreeze();
    api.until_notified(&["from-1001 has a host again"]).await;
    assert_eq!(api.get(&route).await.ok()["generation"], before["generation"]);
}

#[tokio::test]
async fn the_first_of_many_profiles_copies_before_the_last_has_logged_in() {
    const PROFILES: usize = 60;
    let rig = Rig::new().await;
    let broker = &Broker::start(&rig, &format!("--accounts {PROFILES}")).await;
    let (_replica, api) = broker.replica(&rig, "r0", &[("copy.enabled", "false")]).await;
    for ctid in ["alpha", "beta"] {
        broker.link(&api, ctid).await;
    }
    for source in (1001..).take(PROFILES) {
        let route = api.profile(source, &[(source + 1000, beta_rules())]).await;
        api.post(&format!("{route}/start"), json!({})).await.ok();
    }
    let logins = async || broker.tally().await.requests[&AccountAuthReq::KIND];
    let before = logins().await;
    let _host = broker.replica(&rig, "r1", &[]).await;
    let ready = async |api: &Api| {
        let profiles = api.all("/api/copy/profiles", "").await;
        let is_ready = |one: &&serde_json::Value| {
            one["positions"].is_array() && one["destinations"][0]["positions"].is_array()
        };
        profiles.iter().filter(is_ready).count()
    };
    until("one is ready", async || ready(&api).await > 0).await;
    assert!(logins().await - before < 2 * PROFILES);
    until("all are ready", async || ready(&api).await == PROFILES).await;
}
