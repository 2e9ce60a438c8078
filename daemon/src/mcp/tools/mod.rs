//! The tools. Each is a type of arguments, whose doc comment is what a model reads.

mod money;
mod start;
#[cfg(test)]
mod tests;

use std::sync::Arc;
use std::time::Duration;

use cfleet_api_types::{
    InstanceFilter, OutputQuery, PageQuery, RankingQuery, Scope, State, SweepId, WaitQuery,
};
use cfleet_sweep::{Filter, Metric};
use cfleet_types::{HumanDuration, InstanceId, Name, keyword};
use futures_util::TryStreamExt;
use rmcp::model::{Tool, ToolAnnotations};
use serde::Deserialize;
use serde_json::{Value, json};
use utoipa::ToSchema;

use self::money::{Positions, Profit};
use self::start::{Backtest, ExtendSweep, Run, Sweep};
use crate::decide::access::Need;
use crate::service::{Caller, Error, Result, Service};
use crate::store::SweepCommand;

/// How long a tool waits for a result. Clients commonly wait longer than this for a tool.
const TIMEOUT: HumanDuration = HumanDuration(Duration::from_secs(45));
const MAX_LOG_BYTES: usize = 64 * 1024;

/// Declares the tools, each with its name, the type of its arguments, and the rights that can use it.
macro_rules! tools {
    ($($name:literal: $arguments:ty, $scope:expr;)+) => {
        /// Lists the tools that the caller's token can use.
        pub fn offered_to(caller: &Caller) -> Vec<Tool> {
            [$(describe::<$arguments>($name, $scope, caller)),+].into_iter().flatten().collect()
        }

        /// Calls the tool of this name, or returns `None` if there is none.
        pub async fn call(
            service: &Arc<Service>,
            caller: &Caller,
            name: &str,
            arguments: Value,
        ) -> Option<Result<Value>> {
            match name {
                $($name => Some(async { parse::<$arguments>(&arguments)?.call(service, caller).await }.await),)+
                _ => None,
            }
        }
    };
}

tools! {
    "list": List, &[];
    "inspect": Inspect, &[];
    "logs": Logs, &[];
    "rank": Rank, &[];
    "verdict": Verdict, &[];
"cluster_status": ClusterStatus, &[];
    "pnl": Profit, &[];
    "positions": Positions, &[];
    "backtest": Backtest, &[Need::Scope(Scope::Backtest)];
    "sweep": Sweep, &[Need::Scope(Scope::Backtest)];
    "extend_sweep": ExtendSweep, &[Need::Scope(Scope::Backtest)];
"run": Run, &[Need::Scope(Scope::Trade)];
    "stop": Stop, &[Need::Stop(Scope::Backtest), Need::Stop(Scope::Trade)];
}

/// Describes a tool, unless the caller has none of its `needs`. A tool without any only reads.
fn describe<T: ToSchema>(name: &'static str, needs: &[Need], caller: &Caller) -> Option<Tool> {
    if !needs.is_empty() && !needs.iter().any(|need| caller.may(*need)) {
        return None;
    }
    let mut schema = cfleet_json_schema::inlined::<T>();
    let description = schema.remove("description")?.as_str()?.replace('\n', " ");
    let changes_trading = needs.iter().any(|need| need.to_stop() == Need::Stop(Scope::Trade));
    let annotations = ToolAnnotations::new().read_only(needs.is_empty()).destructive(changes_trading);
    Some(Tool::new(name, description, schema).with_annotations(annotations))
}

fn parse<T: serde::de::DeserializeOwned>(arguments: &Value) -> Result<T> {
    cfleet_types::parse_strictly(arguments.to_string().as_bytes()).map_err(Error::Invalid)
}

/// Asks for the first page of a list.
fn first_page(limit: Option<u32>) -> PageQuery {
    PageQuery { limit: limit.or(Some(20)), cursor: None }
}

keyword! {
    Listing { Cbots = "cbots", Accounts = "accounts", Instances = "instances", Sweeps = "sweeps" }
}

/// Lists the user's cBots, accounts, instances (runs and backtests) or sweeps, newest first.
#[derive(Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
struct List {
    what: Listing,
    /// Lists only the instances in this state. Other lists ignore it.
    state: Option<State>,
    /// The largest number of items to list. The default is 20.
    limit: Option<u32>,
}

impl List {
    async fn call(self, service: &Service, caller: &Caller) -> Result<Value> {
        let page = first_page(self.limit);
        let filter = InstanceFilter { state: self.state, ..Default::default() };
        Ok(match self.what {
            Listing::Cbots => json!(service.cbots(caller, &page).await?),
            Listing::Accounts => json!(service.accounts(caller, &page).await?),
            Listing::Sweeps => json!(service.sweeps(caller, None, &page).await?),
            Listing::Instances => {
                let mut listed = service.instances(caller, &filter, &page).await?;
                listed.items.iter_mut().for_each(|instance| instance.events.clear());
                json!(listed)
            }
        })
    }
}

/// Shows one instance with its result and timeline, or a sweep's progress, or the parameters of a cBot. Give
/// one of the three.
#[derive(Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
struct Inspect {
    instance: Option<InstanceId>,
    sweep: Option<SweepId>,
    /// The cBot's name.
    cbot: Option<Name>,
    /// Waits up to 45 seconds for the instance to end.
    #[serde(default)]
    wait: bool,
}

impl Inspect {
    async fn call(self, service: &Service, caller: &Caller) -> Result<Value> {
        Ok(match (self.instance, self.sweep, self.cbot) {
            (Some(id), None, None) => {
                let query = WaitQuery { wait: self.wait.then_some(TIMEOUT), while_state: None };
                json!(service.instance_after(caller, id, query).await?)
            }
            (None, Some(id), None) => json!(service.sweep(caller, id).await?),
            (None, None, Some(cbot)) => {
                json!(service.inspect_cbot(caller, cbot.as_str(), None, TIMEOUT).await?)
            }
            _ => return Err(Error::Invalid("Give one of `instance`, `sweep` and `cbot`".into())),
        })
    }
}

/// Reads the end of an instance's log, up to 64 KiB.
#[derive(Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
struct Logs {
    instance: InstanceId,
    /// The number of lines to return. The default is 100.
    lines: Option<u16>,
}

impl Logs {
    async fn call(self, service: &Arc<Service>, caller: &Caller) -> Result<Value> {
        let keep_the_end = async |mut end: Vec<u8>, chunk: bytes::Bytes| {
            end.extend(chunk);
            end.drain(..end.len().saturating_sub(MAX_LOG_BYTES));
            Ok(end)
        };
        let end = service
            .clone()
            .logs(caller.clone(), self.instance, OutputQuery::default())
            .await?
            .try_fold(Vec::new(), keep_the_end)
            .await?;
        let text = String::from_utf8_lossy(&end);
        let lines: Vec<_> = text.lines().collect();
        let first = lines.len().saturating_sub(self.lines.unwrap_or(100).into());
        Ok(json!({"log": lines[first..].join("\n")}))
    }
}

/// Ranks the members of a sweep that have completed so far, except those that ended early. For a walk-forward
/// sweep it also gives each window's test.
#[derive(Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
struct Rank {
    sweep: SweepId,
    rank: Option<Metric>,
    filter: Option<Filter>,
    /// The largest number of members to list. The default is 20.
    limit: Option<u32>,
}

impl Rank {
    async fn call(self, service: &Service, caller: &Caller) -> Result<Value> {
        let sweep = service.sweep(caller, self.sweep).await?;
        let query = RankingQuery { rank: self.rank, filter: self.filter };
        let ranking = service.ranking(caller, sweep.id, &query, &first_page(self.limit)).await?.items;
        let mut reply = json!({"state": sweep.state, "members": sweep.members, "ranking": ranking});
        if sweep.walk_forward.is_some() {
            // The curves are long, and say little to a model.
            let mut result = service.walk_forward(caller, sweep.id).await?;
            result
                .markets
                .iter_mut()
                .map(|market| &mut market.curve)
                .chain([&mut result.curve])
                .for_each(Vec::clear);
            reply["walkForward"] = json!(result);
        }
        Ok(reply)
    }
}

/// Says whether a sweep's best member looks robust, doubtful or overfitted, with the evidence and the parameters that
/// matter. Ask for it before you recommend a member.
#[derive(Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
struct Verdict {
    sweep: SweepId,
}

impl Verdict {
    async fn call(self, service: &Service, caller: &Caller) -> Result<Value> {
        let mut reply = json!(service.verdict(caller, self.sweep).await?);
        reply["importance"] =
            json!(service.analysis(caller, self.sweep, &RankingQuery::default()).await?.importance);
        Ok(reply)
    }
}

/// Shows the cluster: its replicas, nodes, queue and copy profiles. Users who are not admins see only whether
/// it is held.
#[derive(Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
struct ClusterStatus {}

impl ClusterStatus {
    async fn call(self, service: &Service, caller: &Caller) -> Result<Value> {
        Ok(if caller.is_admin() {
            json!(service.status(caller).await?)
        } else {
            json!(service.cluster(caller).await?)
        })
    }
}

/// Stops an instance, or cancels a sweep. Stopping a run needs the scope `trade`, and leaves its positions
/// open.
#[derive(Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
struct Stop {
    instance: Option<InstanceId>,
    sweep: Option<SweepId>,
}

impl Stop {
    async fn call(self, service: &Service, caller: &Caller) -> Result<Value> {
        match (self.instance, self.sweep) {
            (Some(id), None) => Ok(json!(service.stop(caller, id).await?)),
            (None, Some(id)) => Ok(json!(service.control_sweep(caller, id, SweepCommand::Cancel).await?)),
            _ => Err(Error::Invalid("Give either `instance` or `sweep`".into())),
        }
    }
}
