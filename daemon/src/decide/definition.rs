//! All that a user decides about an instance, and the submission that carries it into the queue.

use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

use cfleet_api_types::{Cbot, CbotDetails, NewInstance, OnNodeLoss};
use cfleet_types::{HumanDuration, Image, Invalid, Kind, Name, Schedule, UserId};
use serde::{Deserialize, Serialize};

use super::placement::Requirements;
use super::snapshot::Policy;
use super::spec::{PRIORITIES, Spec, Work, needed_capabilities};

const INSPECTION_TIME_LIMIT: HumanDuration = HumanDuration(Duration::from_secs(120));

/// What an instance runs, where, when, and under which policy. Each revision of a run is one of these, stored as
/// encrypted JSON, so the names in that JSON must not change.
#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct Definition {
    pub requirements: Requirements,
    pub priority: i32,
    pub policy: Policy,
    pub cbot: Option<CbotDetails>,
    pub spec: Spec,
    pub schedule: Option<Schedule>,
    pub group: Option<Name>,
}

impl Definition {
    /// Returns the request that would submit this run anew, with its cBot and its account named by their ids.
    pub fn to_request(&self) -> Result<NewInstance, Invalid> {
        let Self { requirements, priority, policy, cbot, spec, schedule, group } = self.clone();
        let mut request = NewInstance {
            on_node_loss: Some(policy.on_node_loss),
            restart: policy.restart,
            priority: Some(priority),
            labels: Some(requirements.labels),
            memory_mib: spec.memory_mib,
            pull: Some(spec.pull),
            env: Some(spec.env),
            time_zone: schedule.as_ref().map(|schedule| schedule.zone),
            schedule: schedule.map(|schedule| schedule.times),
            group,
            ..NewInstance::of_kind(Kind::Run)
        };
        match (spec.work, cbot) {
            (Work::Cbot(job), Some(cbot)) => {
                request.cbot = Some(cbot.id.to_string().parse()?);
                request.account = Some(cbot.account_id.to_string().parse()?);
                request.tag = requirements.image.tag().map(str::parse).transpose()?;
                request.trade_label = cbot.trade_label;
                request.symbol = Some(job.symbol);
                request.period = Some(job.period);
                request.parameters = Some(job.parameters);
                request.secret_parameters = Some(spec.secret_parameters);
                request.full_access = Some(job.full_access);
            }
            (Work::Plain { args, files }, _) => {
                request.image = Some(requirements.image);
                request.args = Some(args);
                request.files = Some(files);
            }
            (Work::Cbot(_) | Work::Inspection(_), _) => return Err(Invalid("It is not a run".into())),
        }
        Ok(request)
    }

    /// Makes each parameter secret that is secret in `other`, so that no change brings a secret into the open.
    pub fn keep_secrets_of(&mut self, other: &Self) {
        let Work::Cbot(job) = &self.spec.work else { return };
        let secrets = other.spec.secret_parameters.iter().chain(&self.spec.secret_parameters);
        let spelled = secrets.filter_map(|name| Some(job.parameters.find(name)?.0.clone()));
        self.spec.secret_parameters = spelled.collect();
        self.requirements.needs = needed_capabilities(&self.spec, self.policy);
    }
}

/// An instance that has passed all checks, and is ready to be stored and queued.
pub struct Submission {
    pub user_id: UserId,
    /// Who submits it. On a shared desk, that can be a colleague of its user.
    pub author_id: UserId,
    pub name: Option<Name>,
    pub definition: Definition,
    /// Whether a run may take the name of an ended one whose container is not confirmed dead.
    pub is_forced: bool,
    /// Whether the coordinator submits it for its own use, so that lists and notifications leave it out.
    pub is_internal: bool,
    pub warnings: Vec<String>,
}

impl Submission {
    /// Returns the submission of an instance without a name, by its own user.
    pub fn new(user_id: UserId, definition: Definition) -> Self {
        Self {
            user_id,
            author_id: user_id,
            name: None,
            definition,
            is_forced: false,
            is_internal: false,
            warnings: Vec::new(),
        }
    }

    /// Returns the instance that finds out a cBot's parameters. Someone is waiting for it, so it goes before all
    /// their other backtests.
    pub fn inspecting(user_id: UserId, cbot: &Cbot, image: Image) -> Self {
        let definition = Definition {
            requirements: Requirements {
                kind: Kind::Backtest,
                image,
                needs: Vec::new(),
                labels: Vec::new(),
                memory_mib: 0,
            },
            priority: PRIORITIES.end() + 1,
            policy: Policy {
                retries: 2,
                on_node_loss: OnNodeLoss::Fail,
                restart: None,
                time_limit: Some(INSPECTION_TIME_LIMIT),
            },
            cbot: None,
            spec: Spec {
                work: Work::Inspection(cbot.id),
                env: BTreeMap::new(),
                memory_mib: None,
                pull: false,
                secret_parameters: BTreeSet::new(),
            },
            schedule: None,
            group: None,
        };
        Self { name: format!("parameters of {}", cbot.name).parse().ok(), ..Self::new(user_id, definition) }
    }
}
