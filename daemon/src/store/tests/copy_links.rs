//! Links to broker accounts, and the refreshes of their tokens.

use cfleet_api_types::{EventKind, LinkId, Role};

use super::copy_setup::{CopySetup, broker_account, grant};
use super::sample_data::{FIRST_PAGE, HOUR, add_user};

#[tokio::test]
async fn only_one_replica_claims_a_refresh() {
    let setup = CopySetup::start().await;
    let CopySetup { store, observer, .. } = &setup;
    let claim = async || Vec::from_iter(store.claim_refreshes().await.unwrap().into_iter().flatten());
    assert!(claim().await.is_empty());
    assert!((2 * HOUR..=3 * HOUR).contains(&store.until_next_refresh().await.unwrap().unwrap()));

    store.refresh_now(setup.link).await.unwrap();
    let (first, second) = observer.overlap("broker_links", claim(), claim()).await.unwrap();
    assert_eq!(first.len(), 1);
    assert!(second.is_empty());
    assert!(claim().await.is_empty(), "a refresh was claimed while another claim lasted");

    store.store_refreshed(&first[0], &grant("second")).await.unwrap();
    store.store_refreshed(&first[0], &grant("late")).await.unwrap();
    let source = setup.read_profile().await.source.id;
    let current = store.tokens_of(source).await.unwrap();
    assert_eq!(current.tokens.access_token.expose(), "second");
    assert_eq!(store.tokens_of_profile(setup.profile).await.unwrap().len(), 2);

    observer.run("update broker_links set stored_at = now() - interval '2 hours'").await;
    store.refresh_refused_tokens(&first[0]).await.unwrap();
    assert!(claim().await.is_empty());
    store.refresh_refused_tokens(&current).await.unwrap();
    assert_eq!(claim().await.len(), 1);
}

#[tokio::test]
async fn the_pause_after_a_failed_refresh_doubles_up_to_an_hour() {
    let setup = CopySetup::start().await;
    let CopySetup { store, observer, link, .. } = &setup;
    let fail = async |is_denied| {
        store.refresh_now(*link).await.unwrap();
        assert_eq!(store.claim_refreshes().await.unwrap().len(), 1);
        // The second call stands for a retry, which must count no second failure.
        for _ in 0..2 {
            store.record_failed_refresh(*link, 1, "It is down", is_denied).await.unwrap();
        }
        observer
            .value::<i32>("select extract(epoch from refresh_at - claimed_until)::int from broker_links")
            .await
    };
    for seconds in [1, 2, 4, 8, 16, 32, 64, 128, 256, 512, 1024, 2048, 3600, 3600] {
        assert_eq!(fail(false).await, seconds);
    }
    let reported = observer.events(EventKind::CopyRefreshFailed).await;
    assert_eq!(reported, ["The tokens of account 1, 2 cannot be refreshed: It is down"]);

    observer.run("update broker_links set failures = 0").await;
    assert_eq!(fail(true).await, 3600);
    assert_eq!(observer.events(EventKind::CopyRefreshFailed).await.len(), 2);
}

#[tokio::test]
async fn an_account_moves_to_its_users_newer_link_and_never_to_another_users() {
    let CopySetup { store, user, .. } = &CopySetup::start().await;
    let accounts = [broker_account(1, "USD"), broker_account(2, "")];
    let before = store.find_broker_accounts(*user, "2").await.unwrap().remove(0);

    let stranger = add_user(store, Role::User).await.id;
    let foreign = LinkId::random();
    store.add_link(stranger, foreign, &grant("foreign")).await.unwrap();
    assert!(!store.attach_accounts(foreign, &accounts).await.unwrap());
    store.record_failed_listing(foreign, "It is taken").await.unwrap();
    let listed = store.links(stranger, Some(foreign), FIRST_PAGE).await.unwrap().items;
    assert_eq!(listed[0].problem.as_deref(), Some("It is taken"));

    let newer = LinkId::random();
    store.add_link(*user, newer, &grant("newer")).await.unwrap();
    assert!(store.attach_accounts(newer, &accounts).await.unwrap());
    let links = store.links(*user, None, FIRST_PAGE).await.unwrap().items;
    assert_eq!(Vec::from_iter(links.iter().map(|link| link.id)), [newer]);
    // The account that could not be read keeps its id and its currency, and its link is listed again.
    assert_eq!(links[0].accounts[1].id, before.id);
    assert_eq!(links[0].accounts[1].currency, "USD");
    assert_eq!(store.claim_listings(Some(*user)).await.unwrap()[0].link, newer);
}
