//! What a user keeps in Postgres.

use cfleet_types::HumanDuration;
use serde::{Deserialize, Serialize};
use utoipa::ToSchema;

/// How much one user keeps in Postgres. The sizes are as stored, and so mostly after compression.
#[derive(Debug, Clone, Copy, Serialize, Deserialize, ToSchema)]
#[serde(rename_all = "camelCase")]
pub struct StorageUsage {
    /// The bytes of uploaded cBots and saved parameter sets.
    pub library_bytes: i64,
    /// The bytes that instances and sweeps were submitted with, such as their files.
    pub input_bytes: i64,
    /// The bytes of logs and reports.
    pub output_bytes: i64,
    /// The bytes of the saved home folders of runs.
    pub home_bytes: i64,
    /// The most that the user may store before uploads and backtests are refused. It is absent if there is no quota.
    pub quota_bytes: Option<i64>,
}

impl StorageUsage {
    /// Returns the sum that counts against the quota.
    pub fn total_bytes(self) -> i64 {
        self.library_bytes + self.input_bytes + self.output_bytes + self.home_bytes
    }
}

/// A request to delete the logs, reports and input files of your ended instances.
#[derive(Debug, Clone, Serialize, Deserialize, ToSchema)]
#[serde(rename_all = "camelCase", deny_unknown_fields)]
pub struct ClearStorage {
    /// Only what belongs to instances that ended at least this long ago is deleted.
    pub older_than: HumanDuration,
}
