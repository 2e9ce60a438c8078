//! What a container is made of: mounts, labels and limits.

use std::collections::{BTreeMap, HashMap};
use std::path::Path;

use bollard::models::{
    ContainerCreateBody, HostConfig, HostConfigLogConfig, ImageConfig, Mount, MountType, RestartPolicy,
    RestartPolicyNameEnum,
};
use cfleet_container_init::{INIT_PATH, LEASE_PATH, OWN_STOP_SIGNAL_VARIABLE, VERDICT_PATH};
use cfleet_protocol::{Start, StartExtras};
use cfleet_types::{Kind, MIB, keyword};

use crate::container_init;
use crate::layout::{Layout, mounted_part};
use crate::settings::ContainerLimits;

/// The label that says which agent a container belongs to.
///
/// No label's name may change, since a new agent finds the containers of an old one by them.
pub const OWNER_LABEL: &str = "cfleet.agent";
pub const ATTEMPT_LABEL: &str = "app.instance";
pub const KIND_LABEL: &str = "app.type";
pub const CTRADER_LABEL: &str = "cfleet.console";
/// Where a container sees the files of its start, and leaves its reports.
pub const WORK_MOUNT: &str = "/mnt/work";

/// Where a container sees its home folder.
pub const HOME_MOUNT: &str = "/mnt/home";
/// Where a container sees its user's cache of market data.
const CACHE_MOUNT: &str = "/mnt/data";

const CPU_PERIOD_MICROS: i64 = 100_000;

keyword! {
    /// Marks a container that runs the cTrader CLI, for an agent that has lost its record of the container.
    CtraderLabel { WithoutSecrets = "withoutSecrets", WithSecrets = "withSecrets" }
}

/// Everything that decides how a container is created.
pub struct ContainerSpec<'a> {
    pub start: &'a Start,
    pub image: ImageConfig,
    pub layout: &'a Layout,
    pub limits: &'a ContainerLimits,
}

impl ContainerSpec<'_> {
    /// Returns the request that creates the container, with `owner` as its [`OWNER_LABEL`].
    pub(super) fn body(&self, owner: &str) -> ContainerCreateBody {
        let Self { start, layout, .. } = self;
        let extras = start.cfleet.as_ref();
        let folder = layout.attempt(start.attempt);
        let cache = layout.cache(start.user_id, start.data_scope.as_ref());

        let mut mounts = vec![
            bind(&folder.work(), WORK_MOUNT, Access::ReadWrite),
            bind(&mounted_part(&cache), CACHE_MOUNT, Access::ReadWrite),
        ];
        let arguments: Vec<_> = start.args.iter().map(ToString::to_string).collect();
        let mut command = if arguments.is_empty() { None } else { Some(arguments) };
        let mut entrypoint = None;
        if extras.is_some_and(|extras| extras.home.is_some()) {
            mounts.push(bind(&mounted_part(&folder.home()), HOME_MOUNT, Access::ReadWrite));
        }
        if extras.is_some_and(|extras| extras.fenced) {
            mounts.push(bind(&folder.lease(), LEASE_PATH, Access::ReadOnly));
        }
        // Without the init nothing would enforce a lease, so a fenced container never goes without it.
        if extras.is_some_and(|extras| extras.fenced || container_init::can_run(layout)) {
            mounts.extend([
                bind(&layout.container_init(), INIT_PATH, Access::ReadOnly),
                bind(&folder.verdict(), VERDICT_PATH, Access::ReadWrite),
            ]);
            // Overriding the entrypoint also drops the image's default command, so both are passed on.
            let own_entrypoint = self.image.entrypoint.iter().flatten().cloned();
            entrypoint = Some([INIT_PATH.to_owned()].into_iter().chain(own_entrypoint).collect());
            command = command.or_else(|| self.image.cmd.clone());
        }

        ContainerCreateBody {
            image: Some(start.image.to_string()),
            entrypoint,
            cmd: command,
            env: extras.map(|extras| self.variables(extras)),
            labels: Some(self.labels(owner)),
            tty: Some(false),
            // Docker also allows this long when it is itself being stopped, as in a reboot.
            stop_timeout: self.limits.stop_timeout.as_secs().try_into().ok(),
            host_config: Some(self.host_config(mounts)),
            ..Default::default()
        }
    }

    /// Returns the environment as `NAME=value`. The user's own variables override those that lead to the home folder.
    fn variables(&self, extras: &StartExtras) -> Vec<String> {
        let mut variables = BTreeMap::new();
        if extras.home.is_some() {
            variables.insert("HOME", HOME_MOUNT);
            // Later images of the cTrader CLI pin the folder that their `cAlgo` tree is in.
            let mut image_variables = self.image.env.iter().flatten();
            let pins_documents = image_variables.any(|variable| variable.starts_with("XDG_DOCUMENTS_DIR="));
            if extras.console.is_some() && pins_documents {
                variables.insert("XDG_DOCUMENTS_DIR", HOME_MOUNT);
            }
        }
        variables.extend(extras.env.iter().map(|(name, value)| (name.as_str(), value.as_str())));
        if let Some(signal) = self.image.stop_signal.as_deref()
            && !signal.is_empty()
        {
            variables.insert(OWN_STOP_SIGNAL_VARIABLE, signal);
        }
        variables.iter().map(|(name, value)| format!("{name}={value}")).collect()
    }

    fn labels(&self, owner: &str) -> HashMap<String, String> {
        let kind = match self.start.kind {
            Kind::Run => "Run",
            Kind::Backtest => "Backtest",
        };
        let own = [
            (OWNER_LABEL, owner.to_owned()),
            (ATTEMPT_LABEL, self.start.attempt.to_string()),
            (KIND_LABEL, kind.to_owned()),
            ("app.user", self.start.user_id.to_string()),
        ];
        let extras = self.start.cfleet.as_ref();
        // The agent's own labels are added last, so that a coordinator's cannot override them.
        let mut labels: HashMap<_, _> = extras.iter().flat_map(|extras| extras.labels.clone()).collect();
        labels.extend(own.map(|(name, value)| (name.to_owned(), value)));
        if let Some(options) = extras.and_then(|extras| extras.console.as_ref()) {
            let label = if options.secrets.is_empty() {
                CtraderLabel::WithoutSecrets
            } else {
                CtraderLabel::WithSecrets
            };
            labels.insert(CTRADER_LABEL.to_owned(), label.to_string());
        }
        labels
    }

    fn host_config(&self, mounts: Vec<Mount>) -> HostConfig {
        let limits = self.limits;
        let memory_mib =
            self.start.cfleet.as_ref().and_then(|extras| extras.memory_mib).unwrap_or(limits.memory_mib);
        let memory = i64::from(memory_mib) * MIB as i64;
        let rotation = [
            ("max-size".to_owned(), (u64::from(limits.log_file_kib) * 1024).to_string()),
            ("max-file".to_owned(), limits.log_files.to_string()),
        ];
        HostConfig {
            mounts: Some(mounts),
            network_mode: limits.network.clone(),
            memory: Some(memory),
            memory_swap: Some(memory),
            // A quota, unlike `NanoCpus`, may exceed the cores that this machine has.
            cpu_period: Some(CPU_PERIOD_MICROS),
            cpu_quota: Some((limits.cpus * CPU_PERIOD_MICROS as f64) as i64),
            pids_limit: Some(limits.pids.into()),
            security_opt: Some(vec!["no-new-privileges".into()]),
            cap_drop: Some(vec!["MKNOD".into(), "NET_RAW".into()]),
            // Only a coordinator knows whether starting again would run a bot twice.
            restart_policy: Some(RestartPolicy {
                name: Some(RestartPolicyNameEnum::NO),
                ..Default::default()
            }),
            // The container init has to be the first process, whatever Docker's default is.
            init: Some(false),
            log_config: Some(HostConfigLogConfig {
                typ: Some("json-file".into()),
                config: Some(rotation.into()),
            }),
            ..Default::default()
        }
    }
}

/// Whether a container may write to a mount.
#[derive(Clone, Copy, PartialEq)]
pub enum Access {
    ReadOnly,
    ReadWrite,
}

/// Returns a mount of the machine's path `source` at `target` in the container.
pub fn bind(source: &Path, target: &str, access: Access) -> Mount {
    Mount {
        typ: Some(MountType::BIND),
        source: Some(source.display().to_string()),
        target: Some(target.to_owned()),
        read_only: Some(access == Access::ReadOnly),
        ..Default::default()
    }
}

/// Has Docker label the mounted files for SELinux, which only its older way of naming mounts can ask for. The label is
/// the shared one, since containers share the cache and the container init.
pub(super) fn relabelling_mounts(mut config: HostConfig) -> HostConfig {
    let as_bind = |mount: Mount| {
        let access = if mount.read_only == Some(true) { "ro" } else { "rw" };
        format!("{}:{}:{access},z", mount.source.unwrap_or_default(), mount.target.unwrap_or_default())
    };
    config.binds = config.mounts.take().map(|mounts| mounts.into_iter().map(as_bind).collect());
    config
}
