//! Matching what the user typed against names and ids.

use anyhow::{Context, Result, bail};
use cfleet_api_types::{Account, BrokerAccount, Instance, InstanceFilter};
use cfleet_ctrader_cli::AccountNumber;
use cfleet_types::{Kind, Name};

use crate::client::Client;
use crate::output::short;

/// Returns whether `typed` is the start of the id, and is long enough to be meant as one.
pub fn is_id_prefix(id: impl ToString, typed: &Name) -> bool {
    typed.as_str().len() >= 4 && id.to_string().starts_with(&typed.as_str().to_lowercase())
}

/// Returns the one match, if any, and fails if there are several. `what` names the kind of thing.
pub fn at_most_one<T>(mut found: Vec<T>, what: &str, typed: &Name) -> Result<Option<T>> {
    if found.len() > 1 {
        bail!("{typed} fits more than one {what}; give its id");
    }
    Ok(found.pop())
}

/// Compares two names without regard to case.
pub fn is_same_name(name: &Name, typed: &Name) -> bool {
    name.as_str().to_lowercase() == typed.as_str().to_lowercase()
}

/// Returns whether `typed` is the number or the whole id of a linked account.
pub fn is_number_or_id(account: &BrokerAccount, typed: &str) -> bool {
    account.to_string() == typed || account.id.to_string() == typed
}

/// Finds an instance by its name, or else by the start of its id.
pub async fn find_instance(client: &Client, typed: &Name) -> Result<Instance> {
    let found = search(client, typed).await?;
    let mut candidates = with_name(found.clone(), typed);
    if candidates.is_empty() {
        candidates = found.into_iter().filter(|instance| is_id_prefix(instance.id, typed)).collect();
    }
    if candidates.len() > 1 {
        let ids: Vec<_> = candidates.iter().take(10).map(|instance| short(instance.id)).collect();
        bail!("{typed} fits more than one instance ({}); give its id", ids.join(", "));
    }
    candidates.pop().with_context(|| {
        format!("there is no instance {typed}; give a name, or 4 or more characters of an id")
    })
}

/// Returns the instances that have exactly this name, and that it means.
pub async fn instances_named(client: &Client, typed: &Name) -> Result<Vec<Instance>> {
    Ok(with_name(search(client, typed).await?, typed))
}

async fn search(client: &Client, typed: &Name) -> Result<Vec<Instance>> {
    let filter = InstanceFilter { search: Some(typed.clone()), exact: Some(true), ..Default::default() };
    client.list("/api/instances", &filter, 200).await
}

/// Returns the instances that a name means: the unfinished ones that have it, or else the one that ended last.
fn with_name(found: Vec<Instance>, typed: &Name) -> Vec<Instance> {
    let named = found
        .into_iter()
        .filter(|instance| instance.name.as_ref().is_some_and(|name| is_same_name(name, typed)));
    let (ended, unfinished): (Vec<_>, Vec<_>) = named.partition(|instance| instance.state.has_ended());
    if !unfinished.is_empty() {
        return unfinished;
    }
    // Backtests of one name can run side by side, and the one that was submitted last is then meant.
    let recency = |instance: &Instance| {
        instance.ended_at.filter(|_| instance.kind == Kind::Run).unwrap_or(instance.created_at)
    };
    Vec::from_iter(ended.into_iter().max_by_key(recency))
}

/// Finds a stored account by its number or name, or else by the start of its id.
pub async fn find_account(client: &Client, typed: &Name) -> Result<Account> {
    let has_number_or_name = |account: &Account| {
        account.number.to_string() == typed.as_str()
            || account.name.as_ref().is_some_and(|name| is_same_name(name, typed))
    };
    let mut candidates = client.list_all::<Account>("/api/accounts").await?;
    // A mistyped number must never pick another account by the start of its id.
    let is_number = typed.as_str().parse::<AccountNumber>().is_ok();
    if is_number || candidates.iter().any(has_number_or_name) {
        candidates.retain(has_number_or_name);
    } else {
        candidates.retain(|account| is_id_prefix(account.id, typed));
    }
    at_most_one(candidates, "account", typed)?
        .with_context(|| format!("there is no account {typed}; store it with `cfleet account add`"))
}
