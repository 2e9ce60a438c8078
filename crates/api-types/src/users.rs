//! Users, what they log in with, and the record of what they do.

use std::collections::BTreeSet;

use cfleet_types::{HumanDuration, Name, Secret, UserId, id, keyword};
use chrono::{DateTime, Utc};
use serde::{Deserialize, Serialize};
use utoipa::{IntoParams, ToSchema};

id!(TokenId);

keyword! {
    /// In rising order of power.
    Role { Viewer = "viewer", User = "user", Admin = "admin", Owner = "owner" }
}

keyword! {
    /// What an API token may change. Any token reads all that its user sees.
    Scope {
        /// Backtests, sweeps, cBots and parameter sets.
        Backtest = "backtest",
        /// Runs, copy trading and accounts.
        Trade = "trade",
        /// Nodes, users and the hold.
        Admin = "admin",
    }
}

#[derive(Debug, Clone, Serialize, Deserialize, ToSchema)]
#[serde(rename_all = "camelCase")]
pub struct User {
    pub id: UserId,
    pub email: Name,
    pub role: Role,
    /// Whose work a viewer sees, in place of its own.
    pub watches: Option<UserId>,
    pub is_disabled: bool,
}

#[derive(Debug, Clone, Serialize, Deserialize, ToSchema)]
#[serde(rename_all = "camelCase", deny_unknown_fields)]
pub struct NewUser {
    pub email: Name,
    pub password: Secret,
    /// The default is `user`.
    pub role: Option<Role>,
    /// Viewers only. The default is whoever adds the viewer.
    pub watches: Option<UserId>,
}

/// What is left out stays as it is.
#[derive(Debug, Clone, Default, Serialize, Deserialize, ToSchema)]
#[serde(rename_all = "camelCase", deny_unknown_fields)]
pub struct UserChange {
    pub role: Option<Role>,
    /// Ends the user's logins and revokes their tokens.
    pub password: Option<Secret>,
    /// A disabled user cannot log in, and their work carries on.
    pub is_disabled: Option<bool>,
}

#[derive(Debug, Serialize, Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
pub struct Credentials {
    pub email: Name,
    pub password: Secret,
}

#[derive(Debug, Serialize, Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
pub struct PasswordChange {
    pub current: Secret,
    pub new: Secret,
}

#[derive(Debug, Serialize, Deserialize, ToSchema)]
#[serde(rename_all = "camelCase")]
pub struct Token {
    pub token: Secret,
    pub expires_at: DateTime<Utc>,
}

#[derive(Debug, Clone, Serialize, Deserialize, ToSchema)]
#[serde(rename_all = "camelCase")]
pub struct ApiToken {
    pub id: TokenId,
    pub name: Name,
    pub scopes: Vec<Scope>,
    pub created_at: DateTime<Utc>,
    pub expires_at: DateTime<Utc>,
}

#[derive(Debug, Clone, Serialize, Deserialize, ToSchema)]
#[serde(rename_all = "camelCase", deny_unknown_fields)]
pub struct NewApiToken {
    pub name: Name,
    /// Without any, it only reads.
    #[serde(default)]
    pub scopes: BTreeSet<Scope>,
    /// The default is `token_ttl`.
    pub expires_in: Option<HumanDuration>,
}

/// It is written before the action, which may then have failed.
#[derive(Debug, Clone, Serialize, Deserialize, ToSchema)]
#[serde(rename_all = "camelCase")]
pub struct AuditEntry {
    pub at: DateTime<Utc>,
    /// Absent for what was done on a coordinator's host.
    pub email: Option<Name>,
    /// The name of the API token, if it was one.
    pub token: Option<Name>,
    pub address: Option<String>,
    pub action: String,
    pub is_refused: bool,
}

#[derive(Debug, Clone, Default, Serialize, Deserialize, IntoParams)]
#[serde(rename_all = "camelCase")]
#[into_params(parameter_in = Query)]
pub struct AuditFilter {
    pub user_id: Option<UserId>,
}
