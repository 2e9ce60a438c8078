//! Users, their tokens, and the audit trail.

use cfleet_api_types::{Role, Scope};
use cfleet_types::Fingerprint;

use super::fixture::Fixture;
use super::observer::Observer;
use super::sample_data::{FIRST_PAGE, HOUR, PASSWORD_HASH, add_user, name};
use crate::store::{Actor, Permission, UserPatch};

#[tokio::test]
async fn a_new_password_ends_a_login_that_is_being_added() {
    let Fixture { store, settings, .. } = &Fixture::start().await;
    let observer = Observer::connect(settings).await;
    let user = add_user(store, Role::Owner).await;
    let own = Fingerprint::of(b"own");
    let other = Fingerprint::of(b"other");
    let api_token = Fingerprint::of(b"api");
    let log_in = async |token| store.add_login(user.id, PASSWORD_HASH, token, HOUR).await.unwrap();
    let is_valid = async |token| store.bearer(token).await.unwrap().is_some();
    log_in(own).await.unwrap();
    store.add_api_token(user.id, own, api_token, &name("ci"), &[Scope::Trade], HOUR).await.unwrap().unwrap();

    let change = store.change_password(user.id, PASSWORD_HASH, "a new hash", own);
    let (_, is_changed) = observer.overlap("tokens", log_in(other), change).await.unwrap();
    assert!(is_changed.unwrap());
    assert!(!is_valid(other).await);
    assert!(log_in(other).await.is_none());
    assert!(is_valid(own).await);
    assert!(is_valid(api_token).await);
    assert_eq!(store.password_hash(&user.email).await.unwrap(), Some((user.id, "a new hash".into())));
    assert_eq!(
        store.owners_password_hash().await.unwrap().unwrap().0,
        store.owner().await.unwrap().unwrap().id
    );

    let listed = store.api_tokens(user.id, None, FIRST_PAGE).await.unwrap().items;
    store.revoke_api_token(listed[0].id).await.unwrap();
    store.delete_token(own).await.unwrap();
    assert_eq!(observer.value::<i64>("select count(*) from tokens").await, 0);
}

#[tokio::test]
async fn changes_failed_logins_and_requests_of_a_user_are_recorded() {
    let Fixture { store, .. } = &Fixture::start().await;
    let user = add_user(store, Role::User).await;
    let promotion = UserPatch { role: Some(Role::Admin), ..UserPatch::default() };
    assert!(store.update_user(&user, &promotion).await.unwrap());
    let disabling = UserPatch { is_disabled: Some(true), ..UserPatch::default() };
    assert!(
        !store.update_user(&user, &disabling).await.unwrap(),
        "a user was changed by a role that they had lost"
    );
    let admin = store.user(user.id).await.unwrap().unwrap();
    assert!(store.update_user(&admin, &disabling).await.unwrap());
    assert!(store.users(FIRST_PAGE).await.unwrap().items[0].is_disabled);

    let caller = Fingerprint::of(b"caller");
    for _ in 0..2 {
        assert!(!store.is_locked_out(caller, 2, HOUR).await.unwrap());
        store.record_failed_login(caller).await.unwrap();
    }
    assert!(store.is_locked_out(caller, 2, HOUR).await.unwrap());
    store.forget_failed_logins(caller).await.unwrap();
    assert!(!store.is_locked_out(caller, 2, HOUR).await.unwrap());

    store
        .audit(Actor { user: Some(user.id), ..Actor::default() }, "Log in", Permission::Refused)
        .await
        .unwrap();
    let reader = crate::store::AuditReader { user: user.id, sees_all: false, sees_nodes: false };
    assert!(store.audit_trail(reader, None, FIRST_PAGE).await.unwrap().items[0].is_refused);

    let id_for = async |request| store.id_for_key(user.id, "key", Fingerprint::of(request)).await.unwrap();
    let id = id_for(b"one").await.unwrap();
    assert_eq!(id_for(b"one").await, Some(id));
    assert_eq!(id_for(b"another").await, None);
}
