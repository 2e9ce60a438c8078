//! The arguments that select several instances, and the look-up of what they match.

use anyhow::{Result, ensure};
use cfleet_api_types::{Instance, InstanceFilter};
use cfleet_types::{Kind, Name};

use crate::client::Client;
use crate::names::{find_instance, instances_named};

/// Instances by their names, their account or their group. An instance must match all the kinds that are given.
#[derive(clap::Args)]
pub struct Selection {
    /// Names, starts of ids, or patterns such as 'trend-*', in which * is any text and ? any character
    #[arg(value_name = "NAME")]
    pub names: Vec<Name>,
    /// Select only what is on the account with this number or name
    #[arg(long, help_heading = "Selection")]
    account: Option<Name>,
    /// Select only the runs in this group
    #[arg(long, help_heading = "Selection")]
    group: Option<Name>,
    /// Select everything, apart from archived runs
    #[arg(long, help_heading = "Selection")]
    all: bool,
}

impl Selection {
    pub fn has_flags(&self) -> bool {
        self.all || self.account.is_some() || self.group.is_some()
    }

    /// Returns the instance, if the selection is one name or id and nothing else.
    pub async fn single(&self, client: &Client) -> Result<Option<Instance>> {
        match &self.names[..] {
            _ if self.has_flags() => Ok(None),
            // A name may contain a star of its own.
            [name] if is_pattern(name) => Ok(instances_named(client, name).await?.pop()),
            [name] => find_instance(client, name).await.map(Some),
            _ => Ok(None),
        }
    }

    /// Returns what a command is to act on, in the order of the names, and by name within a pattern. Each name and
    /// pattern must match something.
    pub async fn current(&self, client: &Client, filter: InstanceFilter) -> Result<Vec<Instance>> {
        ensure!(
            self.has_flags() || !self.names.is_empty(),
            "give a name, a pattern, --account, --group or --all"
        );
        ensure!(!self.all || self.names.is_empty(), "give either names or --all");
        let filter = InstanceFilter { current: Some(true), ..self.narrowed(filter) };
        if self.names.is_empty() {
            let found = by_name(list(client, &filter, usize::MAX).await?);
            ensure!(self.all || !found.is_empty(), "nothing matches {}", self.flags_in_words());
            return Ok(found);
        }

        let mut selected: Vec<Instance> = Vec::new();
        for name in &self.names {
            let found = if is_pattern(name) {
                by_name(
                    list(client, &InstanceFilter { name: Some(name.clone()), ..filter.clone() }, usize::MAX)
                        .await?,
                )
            } else {
                self.if_within_flags(client, find_instance(client, name).await?).await?
            };
            let within =
                if self.has_flags() { format!(" and {}", self.flags_in_words()) } else { String::new() };
            ensure!(!found.is_empty(), "nothing matches {name}{within}");
            for instance in found {
                if selected.iter().all(|other| other.id != instance.id) {
                    selected.push(instance);
                }
            }
        }
        Ok(selected)
    }

    /// Returns up to `limit` of all the instances that match, ended ones too, newest first.
    pub async fn history(
        &self,
        client: &Client,
        filter: InstanceFilter,
        limit: usize,
    ) -> Result<Vec<Instance>> {
        let filter = self.narrowed(filter);
        if self.names.is_empty() {
            return list(client, &filter, limit).await;
        }
        let mut found = Vec::new();
        for name in &self.names {
            let mut matches =
                list(client, &InstanceFilter { name: Some(name.clone()), ..filter.clone() }, limit).await?;
            if matches.is_empty() && !is_pattern(name) {
                let by_id =
                    InstanceFilter { search: Some(name.clone()), exact: Some(true), ..filter.clone() };
                matches = list(client, &by_id, limit).await?;
            }
            found.extend(matches);
        }
        found.sort_by_key(|instance| std::cmp::Reverse((instance.created_at, instance.id)));
        found.dedup_by_key(|instance| instance.id);
        found.truncate(limit);
        Ok(found)
    }

    fn narrowed(&self, filter: InstanceFilter) -> InstanceFilter {
        InstanceFilter { account: self.account.clone(), group: self.group.clone(), ..filter }
    }

    /// Returns the instance, or nothing if it is not on the account or in the group.
    async fn if_within_flags(&self, client: &Client, instance: Instance) -> Result<Vec<Instance>> {
        if !self.has_flags() {
            return Ok(vec![instance]);
        }
        let by_id = InstanceFilter {
            search: Some(instance.id.to_string().parse()?),
            exact: Some(true),
            ..Default::default()
        };
        list(client, &self.narrowed(by_id), 1).await
    }

    fn flags_in_words(&self) -> String {
        let account = self.account.as_ref().map(|account| format!("--account {account}"));
        let group = self.group.as_ref().map(|group| format!("--group {group}"));
        Vec::from_iter(account.into_iter().chain(group)).join(" ")
    }
}

/// Returns whether the name has a wildcard in it.
pub fn is_pattern(name: &Name) -> bool {
    name.as_str().contains(['*', '?'])
}

/// Sorts by name, with `bot-9` before `bot-10`.
fn by_name(mut instances: Vec<Instance>) -> Vec<Instance> {
    instances.sort_by_cached_key(|instance| {
        let label = instance.label().to_lowercase();
        (label.trim_end_matches(|c: char| c.is_ascii_digit()).to_owned(), label.len(), label)
    });
    instances
}

async fn list(client: &Client, filter: &InstanceFilter, limit: usize) -> Result<Vec<Instance>> {
    let found: Vec<Instance> = client.list("/api/instances", filter, limit).await?;
    // Such a replica ignores the filters that it does not know, and so would select everything.
    let is_from_first_release =
        found.iter().any(|instance| instance.kind == Kind::Run && instance.revision.is_none());
    let selects = filter.name.is_some()
        || filter.account.is_some()
        || filter.group.is_some()
        || filter.current.is_some();
    ensure!(
        !(selects && is_from_first_release),
        "selecting needs release 0.2.0 on every replica; finish the upgrade first"
    );
    Ok(found)
}
