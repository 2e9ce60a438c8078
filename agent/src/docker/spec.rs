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

use crate::fence;
use crate::home::HOME_MOUNT;
use crate::layout::{Layout, mounted_part};
use crate::settings::Limits;

pub const OWNER_LABEL: &str = "cfleet.agent";
pub const ATTEMPT_LABEL: &str = "app.instance";
pub const KIND_LABEL: &str = "app.type";
pub const CONSOLE_LABEL: &str = "cfleet.console";
pub const WORK_MOUNT: &str = "/mnt/work";

const CPU_PERIOD_MICROS: i64 = 100_000;

keyword! {
    /// Marks cTrader's console, for an agent that has lost its record of the container.
    ConsoleLabel { WithoutSecrets = "withoutSecrets", WithSecrets = "withSecrets" }
}

pub struct Spec<'a> {
    pub start: &'a Start,
    pub image: ImageConfig,
    pub layout: &'a Layout,
    pub limits: &'a Limits,
}

impl Spec<'_> {
    pub(super) fn body(&self, owner: &str) -> ContainerCreateBody {
        let Self { start, layout, .. } = self;
        let extras = start.cfleet.as_ref();
        let folder = layout.attempt(start.attempt);
        let cache = layout.cache(start.user_id, start.data_scope.as_ref());

        let mut mounts =
            vec![bind(&folder.work(), WORK_MOUNT, false), bind(&mounted_part(&cache), "/mnt/data", false)];
        let mut command = Some(start.args.iter().map(ToString::to_string).collect::<Vec<_>>())
            .filter(|args| !args.is_empty());
        let mut entrypoint = None;
        if extras.is_some_and(|extras| extras.home.is_some()) {
            mounts.push(bind(&mounted_part(&folder.home()), HOME_MOUNT, false));
        }
        if extras.is_some_and(|extras| extras.fenced) {
            mounts.push(bind(&folder.lease(), LEASE_PATH, true));
        }
        if extras.is_some_and(|extras| extras.fenced || fence::can_guard(layout)) {
            mounts.extend([
                bind(&layout.guard(), INIT_PATH, true),
                bind(&folder.verdict(), VERDICT_PATH, false),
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

    /// The user's own variables go before those that lead to the home folder.
    fn variables(&self, extras: &StartExtras) -> Vec<String> {
        // Later console images pin the folder that their `cAlgo` tree is in.
        let pins_documents = extras.console.is_some()
            && self.image.env.iter().flatten().any(|variable| variable.starts_with("XDG_DOCUMENTS_DIR="));
        let to_home = ["HOME"].into_iter().chain(pins_documents.then_some("XDG_DOCUMENTS_DIR"));
        let to_home = to_home.filter(|_| extras.home.is_some()).map(|name| (name, HOME_MOUNT));
        let own = extras.env.iter().map(|(name, value)| (name.as_str(), value.as_str()));
        let stop_signal = self.image.stop_signal.as_deref().filter(|signal| !signal.is_empty());
        BTreeMap::from_iter(
            to_home.chain(own).chain(stop_signal.map(|signal| (OWN_STOP_SIGNAL_VARIABLE, signal))),
        )
        .iter()
        .map(|(name, value)| format!("{name}={value}"))
        .collect()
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
        let asked_for = self.start.cfleet.iter().flat_map(|extras| extras.labels.clone());
        let console = self.start.cfleet.as_ref().and_then(|extras| extras.console.as_ref()).map(|console| {
            let label = if console.secrets.is_empty() {
                ConsoleLabel::WithoutSecrets
            } else {
                ConsoleLabel::WithSecrets
            };
            (CONSOLE_LABEL, label.to_string())
        });
        asked_for
            .chain(own.into_iter().chain(console).map(|(name, value)| (name.to_owned(), value)))
            .collect()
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
            // A quota, unlike `NanoCpus`, may exceed the cores that this host has.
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
            // The guard has to be the first process, whatever the daemon's default.
            init: Some(false),
            log_config: Some(HostConfigLogConfig {
                typ: Some("json-file".into()),
                config: Some(rotation.into()),
            }),
            ..Default::default()
        }
    }
}

pub fn bind(source: &Path, target: &str, read_only: bool) -> Mount {
    Mount {
        typ: Some(MountType::BIND),
        source: Some(source.display().to_string()),
        target: Some(target.to_owned()),
        read_only: Some(read_only),
        ..Default::default()
    }
}
