//! The query strings of the routes that list instances, wait for one, and return its output.

use cfleet_types::{HumanDuration, Kind, Name};
use serde::{Deserialize, Serialize};
use utoipa::IntoParams;

use crate::{AttemptNumber, State};

/// Which instances to list. An instance must match all that is given.
#[derive(Debug, Clone, Default, Serialize, Deserialize, IntoParams)]
#[into_params(parameter_in = Query)]
pub struct InstanceFilter {
    /// Lists only the instances in this state.
    pub state: Option<State>,
    /// Lists only runs, or only backtests.
    pub kind: Option<Kind>,
    /// Lists only the instances whose latest attempt is on the node of this name.
    pub node: Option<Name>,
    /// A part of an instance's name, account or symbol, or the start of its id. The members of sweeps are listed only
    /// by 8 or more characters of an id, or with `node`.
    pub search: Option<Name>,
    /// Whether `search` is only a whole name or the start of an id, as it always is in API version 1.
    pub exact: Option<bool>,
    /// Lists only the instances whose whole name fits this pattern, in which `*` is any text and `?` any character.
    pub name: Option<Name>,
    /// Lists only the instances on the account with this number, name or id.
    pub account: Option<Name>,
    /// Lists only the runs in this group.
    pub group: Option<Name>,
    /// Lists only what a selection acts on: unfinished instances, and the latest run of each name.
    pub current: Option<bool>,
    /// Lists only the archived runs. Without this, only an exact search finds them.
    pub archived: Option<bool>,
}

/// How long a request for an instance waits for a change before it is answered.
#[derive(Debug, Clone, Default, Serialize, Deserialize, IntoParams)]
#[serde(rename_all = "camelCase")]
#[into_params(parameter_in = Query)]
pub struct WaitQuery {
    /// The longest time to wait, up to 5m. Without it, the answer comes at once.
    pub wait: Option<HumanDuration>,
    /// The answer comes once the instance is no longer in this state. Without it, `wait` waits for the instance to
    /// end.
    pub while_state: Option<State>,
}

/// Which log or report of an instance to return.
#[derive(Debug, Clone, Default, Serialize, Deserialize, IntoParams)]
#[into_params(parameter_in = Query)]
pub struct OutputQuery {
    /// The number of the attempt. The default is the latest.
    pub attempt: Option<AttemptNumber>,
    /// Whether a log keeps streaming until the instance ends or, with `attempt`, until that does. Reports ignore it.
    pub follow: Option<bool>,
}
