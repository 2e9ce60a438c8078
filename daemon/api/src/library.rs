//! What a user stores in order to run cBots: cTIDs, accounts and `.algo` files.

use cfleet_ctrader::AccountNumber;
use cfleet_types::{Blob, Fingerprint, Name, Secret, id};
use chrono::{DateTime, Utc};
use serde::{Deserialize, Serialize};
use utoipa::ToSchema;

id!(AccountId);
id!(CbotId);

#[derive(Debug, Clone, Serialize, Deserialize, ToSchema)]
#[serde(rename_all = "camelCase")]
pub struct Account {
    pub id: AccountId,
    pub number: AccountNumber,
    pub ctid: Name,
    pub broker: Option<Name>,
    pub name: Option<Name>,
    pub created_at: DateTime<Utc>,
}

#[derive(Debug, Clone, Serialize, Deserialize, ToSchema)]
#[serde(rename_all = "camelCase", deny_unknown_fields)]
pub struct NewAccount {
    pub number: AccountNumber,
    /// The cTID's user name or e-mail address.
    pub ctid: Name,
    /// Needed for a cTID's first account. Given again, it replaces the stored one.
    pub password: Option<Secret>,
    /// Needed when two brokers use the same number.
    pub broker: Option<Name>,
    pub name: Option<Name>,
}

#[derive(Debug, Clone, Serialize, Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
pub struct NewPassword {
    pub password: Secret,
}

/// One version of a cBot. Uploading other content under the same name adds a version.
#[derive(Debug, Clone, Serialize, Deserialize, ToSchema)]
#[serde(rename_all = "camelCase")]
pub struct Cbot {
    pub id: CbotId,
    pub name: Name,
    pub size_bytes: i32,
    pub sha256: Fingerprint,
    pub uploaded_at: DateTime<Utc>,
}

#[derive(Debug, Clone, Serialize, Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
pub struct NewCbot {
    pub name: Name,
    /// The `.algo` file.
    pub content: Blob,
}
