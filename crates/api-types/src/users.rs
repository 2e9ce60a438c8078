//! Users, what they log in with, and the record of what they do.

use std::collections::BTreeSet;

use cfleet_types::{HumanDuration, Name, Secret, UserId, id, keyword};
use chrono::{DateTime, Utc};
use serde::{Deserialize, Serialize};
use utoipa::{IntoParams, ToSchema};

id! {
    /// The id of an [`ApiToken`].
    TokenId
}

keyword! {
    /// What a user may do. The roles are in rising order of power, so they can be compared.
    Role {
        /// A viewer sees the work of one user, and changes nothing but their own login, tokens and webhooks.
        Viewer = "viewer",
        /// A user may do anything with their own work.
        User = "user",
        /// An admin also manages nodes, the hold, users and viewers.
        Admin = "admin",
        /// The one owner also manages admins.
        Owner = "owner",
    }
}

keyword! {
    /// What an API token may change. Any token reads all that its user sees.
    Scope {
        /// The token may change backtests, sweeps, cBots and parameter sets.
        Backtest = "backtest",
        /// The token may change runs, copy trading and accounts.
        Trade = "trade",
        /// The token may change nodes, users and the hold.
        Admin = "admin",
    }
}

/// A person who logs in to cfleet.
#[derive(Debug, Clone, Serialize, Deserialize, ToSchema)]
#[serde(rename_all = "camelCase")]
pub struct User {
    /// The user's id.
    pub id: UserId,
    /// The e-mail address that the user logs in with.
    pub email: Name,
    /// What the user may do. A `viewer` only reads, and a `user` manages their own work. An `admin` also manages
    /// nodes, the hold, users and viewers. The `owner` also manages admins.
    pub role: Role,
    /// The user whose work this viewer sees, in place of their own. It is absent for other roles.
    pub watches: Option<UserId>,
    /// Whether the user is locked out. Their work carries on.
    pub is_disabled: bool,
    /// Whether the user's login needs a code as well as the password.
    #[serde(default)]
    pub has_second_factor: bool,
}

/// A request to add a user.
#[derive(Debug, Clone, Serialize, Deserialize, ToSchema)]
#[serde(rename_all = "camelCase", deny_unknown_fields)]
pub struct NewUser {
    /// The e-mail address that the user will log in with.
    pub email: Name,
    /// The user's first password.
    pub password: Secret,
    /// What the user may do. It must be below your own role. The default is `user`.
    pub role: Option<Role>,
    /// The user whose work a viewer is to see. Only a viewer takes it, and the default is whoever adds the viewer.
    pub watches: Option<UserId>,
}

/// A request to change a user. What is left out stays as it is.
#[derive(Debug, Clone, Default, Serialize, Deserialize, ToSchema)]
#[serde(rename_all = "camelCase", deny_unknown_fields)]
pub struct UserChange {
    /// The user's new role, which must be below your own.
    pub role: Option<Role>,
    /// The user's new password. Setting it ends their logins and revokes their tokens.
    pub password: Option<Secret>,
    /// Whether the user is locked out. A disabled user cannot log in, and their work carries on.
    pub is_disabled: Option<bool>,
    /// Whether to remove the second factor of a user who has lost it. This ends their logins and revokes their tokens.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub remove_second_factor: bool,
}

/// What a user logs in with.
#[derive(Debug, Serialize, Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
pub struct Credentials {
    /// The user's e-mail address.
    pub email: Name,
    /// The user's password for cfleet, which is not that of a cTID.
    pub password: Secret,
    /// The code of the user's authenticator app, or a recovery code. Only a user with a second factor needs it.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub code: Option<Secret>,
}

/// A request to change your own password, which ends your other logins.
#[derive(Debug, Serialize, Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
pub struct PasswordChange {
    /// The password that you have now.
    pub current: Secret,
    /// The password that replaces it.
    pub new: Secret,
}

/// A new bearer token, from a login or for an API token.
#[derive(Debug, Serialize, Deserialize, ToSchema)]
#[serde(rename_all = "camelCase")]
pub struct Token {
    /// The value to send as `Authorization: Bearer …`. It is shown only here.
    pub token: Secret,
    /// When the token stops working.
    pub expires_at: DateTime<Utc>,
}

/// A named token for scripts, without its secret value.
#[derive(Debug, Clone, Serialize, Deserialize, ToSchema)]
#[serde(rename_all = "camelCase")]
pub struct ApiToken {
    /// The id by which the token is revoked.
    pub id: TokenId,
    /// The name that its user gave it, which the audit trail shows.
    pub name: Name,
    /// What it may change. Any token reads all that its user sees.
    pub scopes: Vec<Scope>,
    /// When the token was made.
    pub created_at: DateTime<Utc>,
    /// When the token stops working.
    pub expires_at: DateTime<Utc>,
}

/// A request to make an API token.
#[derive(Debug, Clone, Serialize, Deserialize, ToSchema)]
#[serde(rename_all = "camelCase", deny_unknown_fields)]
pub struct NewApiToken {
    /// A name for the token, which the audit trail shows.
    pub name: Name,
    /// What it may change: backtests, sweeps, cBots and parameter sets (`backtest`); runs, copy trading and accounts
    /// (`trade`); nodes, users and the hold (`admin`). Without any scope, it only reads.
    #[serde(default)]
    pub scopes: BTreeSet<Scope>,
    /// How long the token lasts. The default is the setting `token_ttl`.
    pub expires_in: Option<HumanDuration>,
}

keyword! {
    /// What came of an action in the audit trail.
    AuditOutcome {
        /// It was carried out.
        Done = "done",
        /// The caller had no right to it.
        Refused = "refused",
        /// It was allowed, and did not work.
        Failed = "failed",
        /// It is under way, or nobody has recorded how it ended.
        Unknown = "unknown",
    }
}

impl AuditOutcome {
    fn unknown() -> Self {
        Self::Unknown
    }
}

/// One action in the audit trail. The entry is written before the action, and gets its outcome afterwards.
#[derive(Debug, Clone, Serialize, Deserialize, ToSchema)]
#[serde(rename_all = "camelCase")]
pub struct AuditEntry {
    /// When the action was asked for.
    pub at: DateTime<Utc>,
    /// The e-mail address of the user who asked. It is absent for what was done on a coordinator's machine.
    pub email: Option<Name>,
    /// The name of the API token that was used. It is absent if none was.
    pub token: Option<Name>,
    /// The IP address that the request came from. It is absent for what was done on a coordinator's machine.
    pub address: Option<String>,
    /// What was asked for, in words.
    pub action: String,
    /// Whether the action was refused, as for a wrong password or a lack of rights.
    pub is_refused: bool,
    /// It is `done`, `refused` or `failed`. It is `unknown` while the action is under way, if its replica or Postgres
    /// failed meanwhile, and in the entries of release 0.1.0.
    #[serde(default = "AuditOutcome::unknown")]
    pub outcome: AuditOutcome,
    /// Why the action was not done. Only the user who asked, and the user whose desk it was, see this.
    pub problem: Option<String>,
    /// The e-mail address of the user whose desk a colleague acted on. It is absent for a user's own desk.
    pub desk: Option<Name>,
}

/// Which entries of the audit trail to list.
#[derive(Debug, Clone, Default, Serialize, Deserialize, IntoParams)]
#[serde(rename_all = "camelCase")]
#[into_params(parameter_in = Query)]
pub struct AuditFilter {
    /// Lists only the entries of this user. Only admins and the owner see those of others.
    pub user_id: Option<UserId>,
}
