//! The pools of disposable backtest nodes. Each is a table `[pool.NAME]`.

use std::path::PathBuf;
use std::time::Duration;

use cfleet_api_types::PoolProvider;
use cfleet_protocol::DEFAULT_MAX_INSTANCES;
use cfleet_runtime::settings::{Reader, Result};
use cfleet_types::{BaseUrl, Image, ImagePrefix, Label, Name, PoolName, Secret};

const MOST_NODES: u32 = 1000;

#[derive(Debug)]
pub struct PoolSettings {
    pub name: PoolName,
    pub provider: ProviderSettings,
    pub limits: PoolLimits,
    pub node: NodeShape,
    /// How often the pool is sized.
    pub interval: Duration,
    /// The provider is told to end all machines by itself once it has not heard from a coordinator for this long.
    pub empty_after: Duration,
}

#[derive(Debug, Clone, Copy)]
pub struct PoolLimits {
    pub min_nodes: u32,
    pub max_nodes: u32,
    /// The most time that the machines may run in one day, in all.
    pub max_daily_use: Duration,
    pub idle_time: Duration,
    /// How long a machine may take to appear, and then again to join.
    pub boot_time: Duration,
}

/// What a node of the pool is expected to be like, for as long as the pool has none to go by.
#[derive(Debug, Clone)]
pub struct NodeShape {
    pub slots: i32,
    pub memory_mib: Option<i32>,
    pub labels: Vec<Label>,
    pub image_prefixes: Vec<ImagePrefix>,
}

#[derive(Debug)]
pub enum ProviderSettings {
    Aws(AwsGroup),
    Command(PathBuf),
    Metric,
}

/// An EC2 Auto Scaling group.
#[derive(Debug)]
pub struct AwsGroup {
    pub name: Name,
    pub region: Name,
    pub endpoint: BaseUrl,
    pub credentials: AwsCredentials,
}

#[derive(Debug)]
pub enum AwsCredentials {
    Keys {
        access_key_id: String,
        secret_access_key: Secret,
    },
    /// The credentials are those of the machine's role, which this metadata service hands out.
    Role(BaseUrl),
}

impl ProviderSettings {
    pub fn kind(&self) -> PoolProvider {
        match self {
            Self::Aws(_) => PoolProvider::Aws,
            Self::Command(_) => PoolProvider::Command,
            Self::Metric => PoolProvider::Metric,
        }
    }
}

impl PoolSettings {
    /// Reads every pool. `Settings::read` explains the two results.
    pub(super) fn read_all(settings: &mut Reader, ctrader_image: &Image) -> Result<Result<Vec<Self>>> {
        let mut pools = Vec::new();
        for table in settings.tables("pool") {
            let name = table.parse().map_err(|problem| settings.error(&format!("pool.{table}"), problem))?;
            pools.push(Self::read(settings, name, ctrader_image)?);
        }
        Ok(pools.into_iter().collect())
    }

    fn read(settings: &mut Reader, name: PoolName, ctrader_image: &Image) -> Result<Result<Self>> {
        let prefix = format!("pool.{name}");
        let key = |rest: &str| format!("{prefix}.{rest}");
        let kind = settings.optional::<PoolProvider>(&key("provider"))?;
        let aws = AwsGroup::read(settings, &key("aws"))?;
        let command = settings.optional::<PathBuf>(&key("command"))?;
        let limits = PoolLimits::read(settings, &prefix)?;
        let mut node = NodeShape {
            slots: settings.number(&key("max_instances"), DEFAULT_MAX_INSTANCES, 1..=1000)?,
            memory_mib: Some(settings.number(&key("memory_mib"), 0, 0..=i32::MAX)?).filter(|mib| *mib > 0),
            labels: settings.list(&key("labels"))?,
            image_prefixes: settings.list(&key("allowed_image_prefix"))?,
        };
        if node.image_prefixes.is_empty() {
            node.image_prefixes.extend(ctrader_image.as_str().parse::<ImagePrefix>());
        }
        let interval = settings.duration(&key("interval"), "10s")?;
        let empty_after = settings.duration(&key("empty_after"), "30m")?;
        if empty_after < interval * 10 {
            return Err(settings.error(&key("empty_after"), "it must be at least ten times `interval`"));
        }
        let provider =
            settings.require(&key("provider"), kind, "aws, command or metric").and_then(|kind| match kind {
                PoolProvider::Aws => aws.map(ProviderSettings::Aws),
                PoolProvider::Command => settings
                    .require(&key("command"), command, "the path of a program")
                    .map(ProviderSettings::Command),
                PoolProvider::Metric => Ok(ProviderSettings::Metric),
            });
        Ok(provider
            .and_then(|provider| Ok(Self { name, provider, limits: limits?, node, interval, empty_after })))
    }
}

impl PoolLimits {
    fn read(settings: &mut Reader, prefix: &str) -> Result<Result<Self>> {
        let key = |rest: &str| format!("{prefix}.{rest}");
        // No valid value is zero, so that stands for a missing one.
        let max_nodes = Some(settings.number(&key("max_nodes"), 0, 1..=MOST_NODES)?).filter(|most| *most > 0);
        let hours = settings.number(&key("max_node_hours_a_day"), 0.0, 0.001..=f64::from(24 * MOST_NODES))?;
        let min_nodes = settings.number(&key("min_nodes"), 0, 0..=max_nodes.unwrap_or(MOST_NODES))?;
        let idle_time = settings.duration(&key("idle_time"), "5m")?;
        let boot_time = settings.duration(&key("boot_time"), "10m")?;
        let max_daily_use = (hours > 0.0).then(|| Duration::from_secs_f64(hours * 3600.0));
        Ok(settings.require(&key("max_nodes"), max_nodes, "the most machines that it may have").and_then(
            |max_nodes| {
                let what = "the most hours that its machines may run in a day, in all";
                let max_daily_use = settings.require(&key("max_node_hours_a_day"), max_daily_use, what)?;
                Ok(Self { min_nodes, max_nodes, max_daily_use, idle_time, boot_time })
            },
        ))
    }
}

impl AwsGroup {
    fn read(settings: &mut Reader, prefix: &str) -> Result<Result<Self>> {
        let key = |rest: &str| format!("{prefix}.{rest}");
        let name = settings.optional(&key("group"))?;
        let region = settings.optional::<Name>(&key("region"))?;
        let usual_endpoint =
            format!("https://autoscaling.{}.amazonaws.com", region.as_ref().map_or("none", Name::as_str));
        let endpoint = settings.or(&key("endpoint"), &usual_endpoint)?;
        let keys = settings.optional(&key("access_key_id"))?.zip(settings.secret(&key("secret_access_key"))?);
        let keys = keys.map(|(access_key_id, secret_access_key)| AwsCredentials::Keys {
            access_key_id,
            secret_access_key,
        });
        let credentials = keys.or(settings.optional(&key("metadata_url"))?.map(AwsCredentials::Role));
        let complete = || {
            let what = "a key, with `secret_access_key`; or set `metadata_url` to use this machine's role";
            Ok(Self {
                name: settings.require(&key("group"), name, "the name of an Auto Scaling group")?,
                region: settings.require(&key("region"), region, "a region such as eu-west-1")?,
                credentials: settings.require(&key("access_key_id"), credentials, what)?,
                endpoint,
            })
        };
        Ok(complete())
    }
}
