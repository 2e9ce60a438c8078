//! What an agent reports about a running cBot.

use cfleet_types::{Activity, HumanDuration, tolerant};
use serde::{Deserialize, Serialize};
use utoipa::ToSchema;

/// What a running cBot is doing, as its agent reads it from the output of the cTrader CLI.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize, ToSchema)]
#[serde(rename_all = "camelCase")]
#[schema(as = Pulse)]
pub struct ActivityReport {
    /// The activity, or the nearest one that release 0.1.0 can read.
    activity: Activity,
    /// The true activity. It is present only if release 0.1.0 cannot read it.
    #[serde(default, deserialize_with = "tolerant::optional", skip_serializing_if = "Option::is_none")]
    exact_activity: Option<Activity>,
    /// How far a backtest has come with loading or backtesting, from 0 to 100.
    pub percent: Option<u8>,
    /// The time since a backtest last advanced, or since a run began or ceased to trade. It is never longer than the
    /// agent has been running.
    pub unchanged_for: HumanDuration,
    /// The exceptions in the cBot's event handlers. It is absent if there have been none.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub handler_crashes: Option<HandlerCrashes>,
}

/// Exceptions in a cBot's event handlers. The cTrader CLI logs them and keeps running.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize, ToSchema)]
pub struct HandlerCrashes {
    /// How many exceptions there have been in this attempt.
    pub count: u32,
    /// What the cTrader CLI printed about the latest one, with secrets masked.
    pub latest: String,
}

impl ActivityReport {
    /// Returns a report without crashes, in a form that release 0.1.0 can read too.
    pub fn new(activity: Activity, percent: Option<u8>, unchanged_for: HumanDuration) -> Self {
        let nearest = activity.in_first_release().unwrap_or(Activity::Connecting);
        let exact_activity = (nearest != activity).then_some(activity);
        Self { activity: nearest, exact_activity, percent, unchanged_for, handler_crashes: None }
    }

    /// Returns the true activity, whichever field carries it.
    pub fn activity(&self) -> Activity {
        self.exact_activity.unwrap_or(self.activity)
    }
}
