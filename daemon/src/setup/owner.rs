//! `cfleetd reset-owner`, which lets whoever can read the settings file get back in as the owner.

use anyhow::{Context, Result};
use cfleet_types::{Name, Secret};

use crate::passwords::hash_password;
use crate::replica::open_store;
use crate::settings::Settings;
use crate::store::{Actor, UserPatch};

pub fn new_password() -> Secret {
    Secret::random().expose()[..24].into()
}

pub async fn reset_owner(settings: &Settings, email: Option<&Name>) -> Result<()> {
    let store = open_store(settings).await?;
    let password = new_password();
    let owner =
        store.owner().await?.context("there is no owner yet; set `owner.email` and `owner.password`")?;

    let patch = UserPatch {
        email,
        password_hash: Some(hash_password(&password)),
        removes_second_factor: true,
        ..UserPatch::default()
    };
    store.audited(Actor::default(), "Reset the owner", store.update_user(&owner, &patch)).await?;
    let email = email.unwrap_or(&owner.email);
    println!(
        "The owner's logins, tokens and second factor are revoked. \
         {email} has this password, which is shown only once:\n  {}",
        password.expose()
    );
    Ok(())
}
