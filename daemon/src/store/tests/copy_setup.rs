//! A running copy profile, from which the tests of copy trading start.

use cfleet_api_types::{BrokerAccount, BrokerAccountId, LinkId, Profile, ProfileId, Role};
use cfleet_copy_engine::{Batch, DestinationId, Entry, Mode, Rules, Status};
use cfleet_ctrader_open_api::oauth::Tokens;
use cfleet_types::UserId;
use serde_json::json;
use uuid::Uuid;

use super::fixture::Fixture;
use super::observer::Observer;
use super::sample_data::{FIRST_PAGE, HOUR, add_user, from_json, name};
use crate::store::{Grant, LeaseToken, Store};

/// The profile "desk", which copies from account 1 to account 2, and has no host yet.
pub struct CopySetup {
    pub store: Store,
    pub observer: Observer,
    pub user: UserId,
    pub link: LinkId,
    pub profile: ProfileId,
    pub destination: DestinationId,
    pub fixture: Fixture,
}

pub fn grant(access_token: &str) -> Grant {
    let tokens = Tokens { access_token: access_token.into(), refresh_token: "refresh".into() };
    Grant { tokens, lifetime: Some(4 * HOUR) }
}

pub fn broker_account(number: i64, currency: &str) -> BrokerAccount {
    from_json(json!({
        "id": BrokerAccountId::random(), "traderId": number, "number": number, "isLive": false,
        "currency": currency, "canTrade": true,
    }))
}

pub fn batch_of(entries: &[Entry]) -> Batch {
    Batch { entries: entries.to_vec(), watches: Vec::new(), alerts: Vec::new() }
}

impl CopySetup {
    pub async fn start() -> Self {
        let fixture = Fixture::start().await;
        let store = fixture.store.clone();
        let user = add_user(&store, Role::User).await.id;
        let link = LinkId::random();
        let accounts = [broker_account(1, "USD"), broker_account(2, "USD")];
        store.add_link(user, link, &grant("first")).await.unwrap();
        assert!(store.attach_accounts(link, &accounts).await.unwrap());
        let profile = ProfileId::random();
        store.add_profile(user, profile, &name("desk"), accounts[0].id).await.unwrap();
        store.set_mode(profile, Mode::Running).await.unwrap();

        let observer = Observer::connect(&fixture.settings).await;
        let destination = DestinationId::random();
        let setup = Self { store, observer, user, link, profile, destination, fixture };
        let profile = setup.read_profile().await;
        setup
            .store
            .add_destination(&profile, destination, accounts[1].id, &Rules::default())
            .await
            .unwrap()
            .unwrap();
        setup
    }

    pub async fn read_profile(&self) -> Profile {
        self.store.profiles(self.user, Some(self.profile), FIRST_PAGE).await.unwrap().items.remove(0).profile
    }

    /// Returns whether the supervisor got the profile's lease.
    pub async fn claim(&self, supervisor: Uuid) -> bool {
        let claimed = self.store.claim_leases(supervisor, &self.fixture.settings.copy, 1, &[]).await;
        !claimed.unwrap().is_empty()
    }

    /// Has a new supervisor claim the profile and begin to host it.
    pub async fn new_host(&self) -> LeaseToken {
        let supervisor = Uuid::new_v4();
        assert!(self.claim(supervisor).await);
        self.store.begin_hosting(supervisor, self.profile).await.unwrap().unwrap()
    }

    pub async fn expire_lease(&self) {
        self.observer.run("update copy_profiles set lease_expires_at = now()").await;
    }

    pub async fn revision(&self) -> i64 {
        self.observer.value("select revision from copy_profiles").await
    }

    /// Writes the entries as a new batch under the profile's latest revision, and returns whether they were accepted.
    pub async fn write(&self, token: LeaseToken, entries: &[Entry]) -> bool {
        let revision = self.revision().await;
        self.store.write_journal(token, revision, Uuid::new_v4(), &batch_of(entries)).await.unwrap()
    }

    /// Returns the entry of an order that copies the source's deal with this number.
    pub fn entry(&self, deal: i64, revision: i32, status: Status) -> Entry {
        from_json(json!({
            "destination": self.destination, "trade": deal, "key": {"deal": deal}, "revision": revision,
            "isRetired": false, "at": "2025-01-01T00:00:00Z", "action": "open", "status": status,
            "reason": "A reason", "symbol": "EURUSD", "side": "buy",
            "sourceVolume": 100, "volume": 100, "before": 0, "intended": 100,
        }))
    }

    pub async fn open_entries(&self) -> Vec<Entry> {
        self.store.open_entries(self.profile).await.unwrap()
    }
}
