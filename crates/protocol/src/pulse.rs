//! How a cBot is doing.

use cfleet_types::{Activity, HumanDuration, tolerant};
use serde::{Deserialize, Serialize};
use utoipa::ToSchema;

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize, ToSchema)]
#[serde(rename_all = "camelCase")]
pub struct Pulse {
    /// This holds only values that release 0.1.0 can read, and `exact_activity` any other.
    activity: Activity,
    #[serde(default, deserialize_with = "tolerant::optional", skip_serializing_if = "Option::is_none")]
    exact_activity: Option<Activity>,
    pub percent: Option<u8>,
    /// Since a backtest last advanced, or a run began or ceased to trade. At most since the agent started.
    pub unchanged_for: HumanDuration,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub handler_crashes: Option<HandlerCrashes>,
}

/// Exceptions in a cBot's event handlers, which the console logs and outlives.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize, ToSchema)]
pub struct HandlerCrashes {
    pub count: u32,
    /// What the console said of the latest one, with secrets masked.
    pub latest: String,
}

impl Pulse {
    pub fn new(activity: Activity, percent: Option<u8>, unchanged_for: HumanDuration) -> Self {
        let nearest = activity.in_first_release().unwrap_or(Activity::Connecting);
        let exact_activity = (nearest != activity).then_some(activity);
        Self { activity: nearest, exact_activity, percent, unchanged_for, handler_crashes: None }
    }

    pub fn activity(&self) -> Activity {
        self.exact_activity.unwrap_or(self.activity)
    }
}
