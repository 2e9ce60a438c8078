//! Values and rows that many tests need.

use std::time::Duration;

use cfleet_api_types::{Account, AccountId, Cbot, CbotId, Role, User};
use cfleet_types::{Name, UserId};
use serde::de::DeserializeOwned;
use serde_json::{Value, json};

use crate::store::{Addition, PageCursor, Store};

pub const FIRST_PAGE: PageCursor = PageCursor { before: i64::MAX, limit: 100 };
pub const HOUR: Duration = Duration::from_secs(3600);
pub const PASSWORD_HASH: &str = "a hash";

pub fn name(text: &str) -> Name {
    text.parse().unwrap()
}

pub fn from_json<T: DeserializeOwned>(value: Value) -> T {
    serde_json::from_value(value).unwrap()
}

pub async fn add_user(store: &Store, role: Role) -> User {
    let id = UserId::random();
    let user: User =
        from_json(json!({"id": id, "email": format!("{id}@example.com"), "role": role, "isDisabled": false}));
    store.add_user(&user, PASSWORD_HASH).await.unwrap();
    user
}

/// Uploads the cBot "trend".
pub async fn add_cbot(store: &Store, user: UserId) -> Cbot {
    // The content is "algo" in Base64.
    let upload = from_json(json!({"name": "trend", "content": "YWxnbw=="}));
    store.add_cbot(user, CbotId::random(), &upload).await.unwrap()
}

/// Adds the trading account 123, which is called "main".
pub async fn add_account(store: &Store, user: UserId) -> Account {
    let new = from_json(
        json!({"number": 123, "ctid": "ann", "password": "first", "broker": "Acme", "name": "main"}),
    );
    assert_eq!(store.add_account(user, AccountId::random(), &new).await.unwrap(), Addition::Added);
    store.find_accounts(user, "123").await.unwrap().remove(0)
}
