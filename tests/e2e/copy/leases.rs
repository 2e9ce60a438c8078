//! Tests which replica hosts a profile, and how a profile moves to another.

use cfleet_tests::copy::{FAST_LEASES, SLOW_LEASES, beta_rules};
use cfleet_tests::{Api, Postgres, ProxyMode, items, text, until};
use serde_json::json;

use super::{CopyFixture, LOT};

async fn until_hosts_are(api: &Api, wanted: &[&str]) {
    until(&format!("the hosts are {wanted:?}"), async || {
        let profiles = api.get("/api/copy/profiles").await.ok();
        let mut hosts: Vec<_> =
            items(&profiles).iter().map(|one| one["host"].as_str().unwrap_or("none")).collect();
        hosts.sort_unstable();
        hosts == wanted
    })
    .await;
}

#[tokio::test]
async fn sigterm_hands_over_without_waiting_for_a_cycle_or_the_lease() {
    let mut fixture = CopyFixture::start(SLOW_LEASES).await;
    let route = fixture.copy_to_beta().await;
    let (_survivor, api) = fixture.broker.replica(&fixture.rig, "r1", SLOW_LEASES).await;
    let position = fixture.broker.open(1001, "EURUSD", LOT).await;
    assert!(fixture.replica.terminate().await.success());

    api.until_hosted(&route, |host| host == "r1").await;
    fixture.broker.until_copy_is(2001, position, 2 * LOT).await;
    fixture.round_trip().await;
    let copies = fixture.broker.copies(2001, position).await;
    assert_eq!(copies.len(), 1);
    assert_eq!(copies[0].volume, 2 * LOT);
    assert_eq!(api.count_events("copy.inDoubt").await, 0);
}

#[tokio::test]
async fn from_a_frozen_host_a_survivor_takes_over_when_the_lease_ends_and_catches_up() {
    let mut fixture = CopyFixture::start(FAST_LEASES).await;
    let route = fixture.copy_to_beta().await;
    let CopyFixture { broker, rig, replica, .. } = &mut fixture;
    let (_survivor, api) = broker.replica(rig, "r1", SLOW_LEASES).await;
    let closed = broker.open(1001, "EURUSD", LOT).await;
    api.journalled(&route, "status=copied").await;
    replica.freeze();
    let lease = api.get(&route).await.ok()["leaseExpiresAt"].clone();
    broker.close(1001, closed).await;
    let opened = broker.open(1001, "EURUSD", LOT).await;

    broker.until_copy_is(2001, closed, 0).await;
    let entry = api.journalled(&route, &format!("sourcePosition={opened}&status=copied")).await;
    let time = |value| text(value).parse::<chrono::DateTime<chrono::Utc>>().unwrap();
    assert!(time(&entry["at"]) >= time(&lease), "{entry:#} {lease}");
}

#[tokio::test]
async fn without_postgres_closes_go_on_until_the_hosts_own_deadline() {
    let fixture = CopyFixture::start(&[("copy.enabled", "false")]).await;
    let CopyFixture { api, broker, rig, .. } = &fixture;
    let link = rig.proxy(rig.postgres.address).await;
    let settings = [
        ("database.url", &*Postgres::url_via(&[link.address])),
        ("copy.reconcile_interval", "500ms"),
        ("copy.lease_ttl", "12s"),
    ];
    let (holder, _) = broker.replica(rig, "r1", &settings).await;
    let route = fixture.copy_to_beta().await;
    let [first, second] = [broker.open(1001, "EURUSD", LOT).await, broker.open(1001, "EURUSD", LOT).await];
    broker.until_copy_is(2001, second, 2 * LOT).await;

    link.set(ProxyMode::Silent);
    let unjournalled = broker.open(1001, "EURUSD", LOT).await;
    broker.close(1001, first).await;
    broker.until_copy_is(2001, first, 0).await;
    api.until_waiting(&route, "has gone quiet").await;
    holder.until_logged("could not be renewed").await;
    broker.close(1001, second).await;
    api.once(&route, "has lost its lease", |profile| profile["host"].is_null()).await;
    assert_eq!(broker.copies(2001, second).await[0].volume, 2 * LOT);
    assert_eq!(broker.copies(2001, unjournalled).await, []);

    link.set(ProxyMode::Open);
    broker.until_copy_is(2001, second, 0).await;
}

#[tokio::test]
async fn a_host_of_an_older_generation_cannot_order_and_is_restarted_alone() {
    let fixture = CopyFixture::start(SLOW_LEASES).await;
    let CopyFixture { api, broker, rig, replica, .. } = &fixture;
    let route = fixture.copy_to_beta().await;
    let other = api.profile(1002, &[(2002, beta_rules())]).await;
    let untouched = api.command_profile(&other, "start").await["generation"].clone();
    let raise =
        "update copy_profiles set generation = generation + 1 where name = 'from-1001' returning generation";
    let raised: i64 = rig.postgres.query(raise).await.parse().unwrap();

    let position = broker.open(1001, "EURUSD", LOT).await;
    broker.until_copy_is(2001, position, 2 * LOT).await;
    assert!(replica.log().contains("another host has taken over"));
    assert_eq!(api.get(&route).await.ok()["generation"], raised + 1);
    assert_eq!(api.get(&other).await.ok()["generation"], untouched);
}

#[tokio::test]
async fn profiles_even_out_and_keep_within_the_cap() {
    let settings = &[FAST_LEASES, &[("copy.max_profiles_per_node", "3")]].concat();
    let CopyFixture { api, broker, rig, .. } = &CopyFixture::start(settings).await;
    for source in 1001..=1004 {
        let route = api.profile(source, &[(source + 1000, beta_rules())]).await;
        api.post(&format!("{route}/start"), json!({})).await.ok();
    }
    until_hosts_are(api, &["none", "r0", "r0", "r0"]).await;
    let (mut second, _) = broker.replica(rig, "r1", settings).await;
    until_hosts_are(api, &["r0", "r0", "r1", "r1"]).await;
    second.terminate().await;
    until_hosts_are(api, &["none", "r0", "r0", "r0"]).await;
    assert_eq!(api.count_events("copy.nameShared").await, 0);
}

#[tokio::test]
async fn two_supervisors_with_one_name_are_reported_and_share_no_lease() {
    let fixture = CopyFixture::start(FAST_LEASES).await;
    let CopyFixture { api, broker, rig, .. } = &fixture;
    let route = fixture.copy_to_beta().await;
    let before = api.get(&route).await.ok();
    let _twin = broker.replica(rig, "r0", FAST_LEASES).await;
    until("the twins are reported", async || api.count_events("copy.nameShared").await == 1).await;
    fixture.round_trip().await;
    assert_eq!(broker.ledger(2001).await.holdings.len(), 1);
    assert_eq!(api.get(&route).await.ok()["generation"], before["generation"]);
}

#[tokio::test]
async fn a_host_that_cannot_read_a_profiles_rules_gives_it_up_and_says_so() {
    let fixture = CopyFixture::start(FAST_LEASES).await;
    let route = fixture.api.profile(1001, &[(2001, beta_rules())]).await;
    let CopyFixture { api, rig, .. } = &fixture;
    let rewrite = async |change| {
        rig.postgres.query(&format!("update copy_destinations set rules = rules {change}")).await
    };
    rewrite(r#"|| '{"maxDelay": {"novel": 1}}'"#).await;
    api.post(&format!("{route}/start"), json!({})).await.ok();
    api.until_notified(&["from-1001 is not copying", "r0 cannot host it"]).await;
    api.once(&route, "has no host", |profile| profile["host"].is_null()).await;

    rewrite("- 'maxDelay'").await;
    api.until_hosted(&route, |host| host == "r0").await;
    fixture.round_trip().await;
}
