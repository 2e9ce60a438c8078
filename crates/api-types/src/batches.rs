//! Doing the same thing to several instances with one request.

use cfleet_types::{InstanceId, Kind, keyword};
use serde::{Deserialize, Serialize};
use utoipa::ToSchema;

use crate::Instance;

keyword! {
    /// What can be done to several instances at once.
    BatchAction {
        /// Each is stopped.
        Stop = "stop",
        /// Each ended one is started again.
        Start = "start",
        /// Each ended run is put away.
        Archive = "archive",
        /// Each archived run is taken out again, and stays ended.
        Unarchive = "unarchive",
    }
}

/// A request to do the same thing to several instances.
#[derive(Debug, Clone, Serialize, Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
pub struct Batch {
    /// Whether to `stop`, `start`, `archive` or `unarchive` them.
    pub action: BatchAction,
    /// The ids of up to 1,000 instances.
    pub instances: Vec<InstanceId>,
}

impl Batch {
    /// The most instances that one request may name.
    pub const MAX_LEN: usize = 1000;
}

/// What came of a [`Batch`]. One instance's refusal does not keep the action from the others.
#[derive(Debug, Clone, Default, Serialize, Deserialize, ToSchema)]
pub struct BatchResult {
    /// The instances to which it was done.
    pub items: Vec<Instance>,
    /// A sentence for each of the others, which names it and says why not.
    pub refusals: Vec<String>,
}

impl Instance {
    /// Whether the action would do anything to the instance as it stands.
    pub fn can_take(&self, action: BatchAction) -> bool {
        let is_ended = self.state.has_ended() && !self.is_archived;
        match action {
            BatchAction::Stop => !self.state.has_ended(),
            BatchAction::Start => is_ended,
            BatchAction::Archive => is_ended && self.kind == Kind::Run,
            BatchAction::Unarchive => self.is_archived,
        }
    }
}
