//! What a user stores in order to run cBots: cTIDs, accounts, `.algo` files and parameter sets.

use std::collections::BTreeSet;

use cfleet_ctrader_cli::{AccountNumber, Metadata, ParameterName, Parameters, Period, Symbol};
use cfleet_types::{Blob, Fingerprint, HumanDuration, Name, Secret, id};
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

#[derive(Debug, Clone, Default, Serialize, Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
pub struct Inspect {
    /// The console image's tag.
    pub tag: Option<Name>,
    /// The longest time to wait, up to 5m.
    pub wait: Option<HumanDuration>,
}

/// What cTrader says of a cBot's parameters, or else what the question is waiting for.
#[derive(Debug, Clone, Serialize, Deserialize, ToSchema)]
#[serde(rename_all = "camelCase")]
pub struct Inspection {
    pub metadata: Option<Metadata>,
    pub wait_reason: Option<String>,
}

#[derive(Debug, Clone, Default, Serialize, Deserialize, ToSchema)]
#[serde(rename_all = "camelCase")]
pub struct ParameterSet {
    pub symbol: Option<Symbol>,
    pub period: Option<Period>,
    pub parameters: Parameters,
    /// Their values are masked in logs, and left out of replies.
    #[serde(default)]
    pub secret_parameters: BTreeSet<ParameterName>,
}

impl ParameterSet {
    pub fn without_secrets(mut self) -> Self {
        self.secret_parameters.iter().for_each(|name| self.parameters.remove(name));
        self
    }
}

#[derive(Debug, Clone, Serialize, Deserialize, ToSchema)]
#[serde(rename_all = "camelCase")]
pub struct SavedParameterSet {
    pub name: Name,
    pub saved_at: DateTime<Utc>,
    pub set: ParameterSet,
}
