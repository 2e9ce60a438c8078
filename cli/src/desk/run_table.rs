//! A run as a desk file spells it. Its keys are the flags of `cfleet run`.

use std::collections::{BTreeMap, BTreeSet};
use std::path::Path;

use anyhow::{Context, Result, bail, ensure};
use cfleet_api_types::{DeskRun, OnNodeLoss, RestartOptions, RunOptions};
use cfleet_ctrader_cli::{ParameterName, Period, Symbol};
use cfleet_types::{Blob, EnvName, FileName, HumanDuration, Image, Label, MIB, Name, Text, Zone};
use serde::{Deserialize, Serialize};
use utoipa::ToSchema;

use crate::files::read_file;
use crate::options::unless_empty;
use crate::params::read_cbotset;

/// A run. An option that is left out has its default, whatever the run has had so far.
#[derive(Default, Serialize, Deserialize, ToSchema)]
#[serde(default)]
pub struct RunTable {
    /// An .algo file by its path from this file, or an uploaded cBot as NAME or NAME@VERSION.
    pub cbot: Option<String>,
    /// The number or name of the account that the cBot logs in to.
    account: Option<Name>,
    /// The symbol of the cBot's chart.
    symbol: Option<Symbol>,
    /// The period of the cBot's chart, such as h1.
    period: Option<Period>,
    /// The values of the cBot's parameters. One that is given as a reference is secret.
    parameters: BTreeMap<ParameterName, Setting>,
    /// A .cbotset file by its path from this file. The other keys override it.
    cbotset: Option<String>,
    /// The name of a saved parameter set, which `cbotset` and the other keys override.
    set: Option<Name>,
    /// The parameters of `cbotset` or `set` that are secret.
    secret: BTreeSet<ParameterName>,
    /// The version of the cTrader CLI, as the tag of its image.
    tag: Option<Name>,
    /// Whether cTrader is started with --full-access.
    full_access: bool,
    /// Whether to leave out the check of the parameters against those that the cBot declares.
    unchecked: bool,
    /// The image of a plain container, in place of a cBot.
    image: Option<Image>,
    /// The command and arguments of a plain container.
    args: Vec<Text>,
    /// The files of a plain container by their names, each with its path from this file.
    files: BTreeMap<FileName, Setting>,
    /// The container's environment variables.
    env: BTreeMap<EnvName, Setting>,
    /// Whether the run moves to another node if its own is lost.
    failover: bool,
    /// How many crashes in a row are followed by a restart.
    restart: Option<u16>,
    /// The pause before the first restart, such as 5s.
    restart_delay: Option<HumanDuration>,
    /// Whether a cBot that stays unable to trade is restarted too.
    restart_unhealthy: bool,
    /// The run's priority in the queue, from -100 to 100.
    priority: Option<i32>,
    /// The labels that its node must have.
    labels: Vec<Label>,
    /// The container's memory limit in MiB.
    memory_mib: Option<u32>,
    /// Whether the node pulls the image even if it has it already.
    pull: bool,
    /// The times of the week at which it runs, such as "Sun 22:05-Fri 20:55".
    schedule: Vec<String>,
    /// The time zone of the schedule, such as Europe/London. The default is UTC.
    time_zone: Option<Zone>,
    /// The group by which commands can select it.
    group: Option<Name>,
    /// The label that the cBot gives its orders. Positions that have it count as this run's.
    trade_label: Option<Name>,
    /// Whether the run is created if it does not exist. The default is true. A stopped run is never started.
    start: Option<bool>,
}

/// A value that is written in the file, or a reference to one that must not be.
#[derive(Serialize, Deserialize, ToSchema)]
#[serde(
    untagged,
    expecting = "a value, or just one of { env = NAME }, { file = PATH } and { stored = true }"
)]
enum Setting {
    Plain(String),
    Reference(Reference),
}

#[derive(Serialize, Deserialize, ToSchema)]
#[serde(rename_all = "lowercase")]
enum Reference {
    /// The value of this environment variable, where the command runs.
    Env(String),
    /// The content of the file at this path from this file. A value loses its last line break.
    File(String),
    /// The value that the run has now.
    Stored(bool),
}

impl Setting {
    /// Returns the value, or `None` if it is to stay as it is stored.
    fn text(&self, folder: &Path) -> Result<Option<String>> {
        let value = match self {
            Self::Plain(text) => return Ok(Some(text.clone())),
            Self::Reference(Reference::Stored(true)) => return Ok(None),
            Self::Reference(Reference::Stored(false)) => bail!("`stored` can only be true"),
            // This error is left out, since it would quote a value that is not Unicode.
            Self::Reference(Reference::Env(name)) => std::env::var(name)
                .ok()
                .with_context(|| format!("the environment variable {name} is not set"))?,
            Self::Reference(Reference::File(path)) => {
                crate::files::read_text(&folder.join(path), MIB)?.trim_end_matches(['\r', '\n']).to_owned()
            }
        };
        // A build server gives an empty value for a secret that it does not have.
        ensure!(!value.is_empty(), "the secret is empty");
        Ok(Some(value))
    }

    /// Returns the content of a container's file, or `None` if it is to stay as it is stored.
    fn content(&self, folder: &Path) -> Result<Option<Blob>> {
        let bytes = match self {
            Self::Plain(path) | Self::Reference(Reference::File(path)) => {
                Some(read_file(&folder.join(path), Blob::MAX_LEN)?)
            }
            reference => reference.text(folder)?.map(String::into_bytes),
        };
        Ok(bytes.map(Blob::new).transpose()?)
    }
}

impl RunTable {
    /// Reads all that the table refers to, apart from its cBot. The outermost context of an error is its key.
    pub fn resolve(self, name: Name, folder: &Path) -> Result<DeskRun> {
        let restart = RestartOptions {
            limit: self.restart,
            delay: self.restart_delay,
            when_unhealthy: self.restart_unhealthy.then_some(true),
        };
        let read_set =
            |path| anyhow::Ok(Blob::new(read_cbotset(&folder.join(path))?.to_file().into_bytes())?);
        let schedule = (!self.schedule.is_empty()).then(|| self.schedule.join(",").parse());
        let mut options = RunOptions {
            cbot: None,
            account: self.account,
            tag: self.tag,
            symbol: self.symbol,
            period: self.period,
            parameters: None,
            cbotset: self.cbotset.map(read_set).transpose().context("cbotset")?,
            parameter_set: self.set,
            secret_parameters: unless_empty(Vec::from_iter(self.secret.iter().cloned())),
            full_access: self.full_access.then_some(true),
            image: self.image,
            args: unless_empty(self.args),
            files: None,
            env: None,
            on_node_loss: self.failover.then_some(OnNodeLoss::Failover),
            restart: Some(restart),
            priority: self.priority,
            labels: Some(self.labels),
            memory_mib: self.memory_mib,
            pull: Some(self.pull),
            schedule: schedule.transpose().context("schedule")?,
            time_zone: self.time_zone,
            group: self.group,
            trade_label: self.trade_label,
        };
        let mut keep = Vec::new();
        for (name, setting) in self.parameters {
            let key = format!("parameters.{name}");
            if matches!(setting, Setting::Reference(_)) {
                options.secret_parameters.get_or_insert_default().insert(name.clone());
            } else if self.secret.iter().any(|secret| secret.is_same_as(&name)) {
                return Err(anyhow::anyhow!(
                    "is secret, so give it as {{ env = NAME }} or {{ file = PATH }}"
                )
                .context(key));
            }
            match setting.text(folder).context(key.clone())? {
                Some(value) => options.parameters.get_or_insert_default().set(name, value),
                None => keep.push(key.parse()?),
            }
        }
        for (name, setting) in self.env {
            let key = format!("env.{name}");
            match setting.text(folder).context(key.clone())? {
                Some(value) => {
                    let value =
                        value.parse().ok().context("is too long, or has a NUL character").context(key)?;
                    options.env.get_or_insert_default().insert(name, value);
                }
                None => keep.push(key.parse()?),
            }
        }
        for (name, setting) in self.files {
            let key = format!("files.{name}");
            match setting.content(folder).context(key.clone())? {
                Some(content) => options.files.get_or_insert_default().extend([(name, content)]),
                None => keep.push(key.parse()?),
            }
        }
        Ok(DeskRun { name, options, cbot_sha256: None, keep, start: self.start, unchecked: self.unchecked })
    }
}

impl From<DeskRun> for RunTable {
    fn from(DeskRun { options, keep, start, unchecked, .. }: DeskRun) -> Self {
        fn kept<K: std::str::FromStr>(keep: &[Text], list: &str) -> impl Iterator<Item = (K, Setting)> {
            let name = move |option: &Text| option.as_str().strip_prefix(list)?.parse().ok();
            keep.iter().filter_map(name).map(|name| (name, Setting::Reference(Reference::Stored(true))))
        }
        let restart = options.restart.unwrap_or_default();
        let plain =
            options.parameters.into_iter().flatten().map(|(name, value)| (name, Setting::Plain(value)));
        Self {
            cbot: options.cbot.map(|name| name.to_string()),
            account: options.account,
            symbol: options.symbol,
            period: options.period,
            parameters: plain.chain(kept(&keep, "parameters.")).collect(),
            cbotset: None,
            set: None,
            secret: BTreeSet::new(),
            tag: options.tag,
            full_access: options.full_access == Some(true),
            unchecked,
            image: options.image,
            args: options.args.unwrap_or_default(),
            files: kept(&keep, "files.").collect(),
            env: kept(&keep, "env.").collect(),
            failover: options.on_node_loss == Some(OnNodeLoss::Failover),
            restart: restart.limit,
            restart_delay: restart.delay,
            restart_unhealthy: restart.when_unhealthy == Some(true),
            priority: options.priority.filter(|priority| *priority != 0),
            labels: options.labels.unwrap_or_default(),
            memory_mib: options.memory_mib,
            pull: options.pull == Some(true),
            schedule: options.schedule.iter().map(ToString::to_string).collect(),
            time_zone: options.time_zone,
            group: options.group,
            trade_label: options.trade_label,
            start,
        }
    }
}
