//! Shares, by which a user lets colleagues see or run their desk. A desk is all the work of one user.

use cfleet_types::{Name, UserId, id, keyword};
use serde::{Deserialize, Serialize};
use utoipa::ToSchema;

/// The header in which a request names the desk that it is about, by its user's id or e-mail address.
pub const DESK_HEADER: &str = "cfleet-desk";

id! {
    /// The id of a [`Share`].
    ShareId
}

keyword! {
    /// What a colleague may do on a desk. The roles are in rising order of power, so they can be compared.
    ShareRole {
        /// A viewer sees the work, and no secret.
        Viewer = "viewer",
        /// An operator may also stop, pause and flatten, and starts nothing.
        Operator = "operator",
        /// A trader may do all that the desk's own user may do with the work.
        Trader = "trader",
    }
}

/// One colleague's part in one user's desk.
#[derive(Debug, Clone, Serialize, Deserialize, ToSchema)]
#[serde(rename_all = "camelCase")]
pub struct Share {
    /// The share's id.
    pub id: ShareId,
    /// The id of the user whose work is shared.
    pub desk_id: UserId,
    /// That user's e-mail address.
    pub desk: Name,
    /// The id of the user that it is shared with.
    pub colleague_id: UserId,
    /// That user's e-mail address.
    pub colleague: Name,
    /// A `viewer` only reads. An `operator` may also stop, pause and flatten. A `trader` may change anything.
    pub role: ShareRole,
    /// Whether the colleague gets the desk's notifications, also through their own webhooks.
    pub is_notified: bool,
}

/// A request to share your desk with a colleague, or to change their role on it.
#[derive(Debug, Clone, Serialize, Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
pub struct NewShare {
    /// The e-mail address of the colleague's user.
    pub email: Name,
    /// A `viewer` only reads. An `operator` may also stop, pause and flatten. A `trader` may change anything.
    pub role: ShareRole,
}

/// A colleague's choice about a desk that is shared with them.
#[derive(Debug, Clone, Serialize, Deserialize, ToSchema)]
#[serde(rename_all = "camelCase", deny_unknown_fields)]
pub struct ShareChange {
    /// Whether you get the desk's notifications.
    pub is_notified: bool,
}
