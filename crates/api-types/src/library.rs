//! What a user stores in order to run cBots: cTIDs, accounts, `.algo` files and parameter sets.

use std::collections::BTreeSet;

use cfleet_ctrader_cli::{AccountNumber, Metadata, ParameterName, Parameters, Period, Symbol};
use cfleet_types::{Blob, Fingerprint, HumanDuration, Name, Secret, id};
use chrono::{DateTime, Utc};
use serde::{Deserialize, Serialize};
use utoipa::ToSchema;

id! {
    /// The id that cfleet gives an [`Account`].
    AccountId
}
id! {
    /// The id of one version of a [`Cbot`].
    CbotId
}

/// A trading account that cBots log in to with a password. Copy trading uses linked broker accounts instead.
#[derive(Debug, Clone, Serialize, Deserialize, ToSchema)]
#[serde(rename_all = "camelCase")]
pub struct Account {
    /// The id that cfleet gives the account.
    pub id: AccountId,
    /// The number that the broker gives the account.
    pub number: AccountNumber,
    /// The cTID, or cTrader ID, that the account belongs to. It is a user name or an e-mail address.
    pub ctid: Name,
    /// The broker's name, if one was given.
    pub broker: Option<Name>,
    /// The name that its user gave it, if any.
    pub name: Option<Name>,
    /// When the account was added.
    pub created_at: DateTime<Utc>,
}

/// A request to add a trading account for cBots.
#[derive(Debug, Clone, Serialize, Deserialize, ToSchema)]
#[serde(rename_all = "camelCase", deny_unknown_fields)]
pub struct NewAccount {
    /// The number that the broker gives the account.
    pub number: AccountNumber,
    /// The user name or e-mail address of the cTID, or cTrader ID, that the account belongs to.
    pub ctid: Name,
    /// The cTID's password, which all its accounts share. The first account needs it. Given again, it replaces the
    /// stored one.
    pub password: Option<Secret>,
    /// The broker's name. It is needed when two brokers use the same number.
    pub broker: Option<Name>,
    /// A name to use in place of the number.
    pub name: Option<Name>,
}

/// A request to replace the stored password of an account's cTID.
#[derive(Debug, Clone, Serialize, Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
pub struct NewPassword {
    /// The password that all of the cTID's accounts use from their next attempt on.
    pub password: Secret,
}

/// One version of a cBot, which is a trading program for cTrader. Uploading other content under the same name adds a
/// version.
#[derive(Debug, Clone, Serialize, Deserialize, ToSchema)]
#[serde(rename_all = "camelCase")]
pub struct Cbot {
    /// The id of this version.
    pub id: CbotId,
    /// The name that all its versions share.
    pub name: Name,
    /// The size of its `.algo` file, in bytes.
    pub size_bytes: i32,
    /// The digest of its `.algo` file.
    pub sha256: Fingerprint,
    /// When this version was first uploaded.
    pub uploaded_at: DateTime<Utc>,
    /// Whether the name means this version, whatever is uploaded later.
    #[serde(default)]
    pub is_pinned: bool,
}

impl CbotId {
    /// Returns the 8 characters by which people know the version.
    pub fn short(self) -> String {
        self.to_string().chars().take(8).collect()
    }
}

/// A request to upload a cBot.
#[derive(Debug, Clone, Serialize, Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
pub struct NewCbot {
    /// The cBot's name. If a cBot with other content has it already, this becomes the latest version, which the name
    /// then means unless another one is pinned.
    pub name: Name,
    /// The `.algo` file, which cTrader builds from the cBot's source.
    pub content: Blob,
}

/// A request for the parameters that a cBot declares. Finding them out takes a short instance on a node.
#[derive(Debug, Clone, Default, Serialize, Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
pub struct Inspect {
    /// The tag of the cTrader CLI's image to ask. The default comes from the server's settings.
    pub tag: Option<Name>,
    /// The longest time to wait for the answer, up to 5m.
    pub wait: Option<HumanDuration>,
}

/// What cTrader says of a cBot's parameters, or else why that is not known yet.
#[derive(Debug, Clone, Serialize, Deserialize, ToSchema)]
#[serde(rename_all = "camelCase")]
pub struct Inspection {
    /// The parameters that the cBot declares. It is absent until the inspection has finished.
    pub metadata: Option<Metadata>,
    /// What the inspection is waiting for. It is absent once `metadata` is there.
    pub wait_reason: Option<String>,
}

/// A cBot's parameter values with the chart that they are meant for, as a `.cbotset` file has them.
#[derive(Debug, Clone, Default, Serialize, Deserialize, ToSchema)]
#[serde(rename_all = "camelCase")]
pub struct ParameterSet {
    /// The chart's symbol, if the set names one.
    pub symbol: Option<Symbol>,
    /// The chart's period, if the set names one.
    pub period: Option<Period>,
    /// The values, by the name of their parameter.
    pub parameters: Parameters,
    /// The parameters whose values are masked in logs, and left out of replies.
    #[serde(default)]
    pub secret_parameters: BTreeSet<ParameterName>,
}

impl ParameterSet {
    /// Removes the values of the secret parameters, and keeps the list of their names.
    pub fn without_secrets(mut self) -> Self {
        for name in &self.secret_parameters {
            self.parameters.remove(name);
        }
        self
    }
}

/// A parameter set that is saved under a cBot's name, and so serves all its versions.
#[derive(Debug, Clone, Serialize, Deserialize, ToSchema)]
#[serde(rename_all = "camelCase")]
pub struct SavedParameterSet {
    /// The name that `parameterSet` takes when an instance is started.
    pub name: Name,
    /// When the set was last saved.
    pub saved_at: DateTime<Utc>,
    /// The set, without the values of its secret parameters.
    pub set: ParameterSet,
}
