//! Getting back in as the owner, which takes the settings file and so the host.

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
    let (store, password) = (open_store(settings).await?, new_password());
    let owner =
        store.owner().await?.context("there is no owner yet; set `owner.email` and `owner.password`")?;
    store.audit(Actor::default(), "Reset the owner", false).await?;
    store
        .amend_user(
            &owner,
            &UserPatch { email, password_hash: Some(hash_password(&password)), ..UserPatch::default() },
        )
        .await?;
    let email = email.unwrap_or(&owner.email);
    println!(
        "The owner's logins and tokens are revoked. {email} has this password, which is shown only once:\n  {}",
        password.expose()
    );
    Ok(())
}
