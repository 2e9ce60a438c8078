//! What a user keeps in Postgres.

use cfleet_types::HumanDuration;
use serde::{Deserialize, Serialize};
use utoipa::ToSchema;

/// The sizes are as stored, and so mostly after compression.
#[derive(Debug, Clone, Copy, Serialize, Deserialize, ToSchema)]
#[serde(rename_all = "camelCase")]
pub struct StorageUsage {
    /// Uploaded cBots and saved parameter sets.
    pub library_bytes: i64,
    /// What instances and sweeps were submitted with, such as their files.
    pub input_bytes: i64,
    /// Logs and reports.
    pub output_bytes: i64,
    pub home_bytes: i64,
    /// It is absent if there is no quota.
    pub quota_bytes: Option<i64>,
}

impl StorageUsage {
    pub fn total_bytes(self) -> i64 {
        self.library_bytes + self.input_bytes + self.output_bytes + self.home_bytes
    }
}

#[derive(Debug, Clone, Serialize, Deserialize, ToSchema)]
#[serde(rename_all = "camelCase", deny_unknown_fields)]
pub struct ClearStorage {
    /// Only what belongs to instances that ended at least this long ago is deleted.
    pub older_than: HumanDuration,
}
