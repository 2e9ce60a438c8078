//! What the host of a profile reads and reports, under the lease token that shuts out every earlier host.

use std::collections::BTreeMap;

use cfleet_api_types::{BrokerAccount, ProfileId};
use cfleet_copy_engine::{DestinationId, GuardState, Mode, OpenPosition, Rules, Time};
use postgres_types::Json;
use serde::{Deserialize, Serialize};
use uuid::Uuid;

use super::ACCOUNT;
use crate::store::database::{from_row, json, sql};
use crate::store::{Result, Store};

/// The number of a lease's host. It rises with each claim and each start of a host, and only the latest counts.
#[derive(Debug, Clone, Copy)]
pub struct Generation(i64);

cfleet_types::sql_as!(Generation, i64, |generation| generation.0, |number| Ok(Generation(number)));

/// A host's proof that it is the latest one of its profile. Its writes carry this, and do nothing once it is stale.
#[derive(Clone, Copy)]
pub struct LeaseToken {
    pub profile: ProfileId,
    /// The supervisor that owns the lease.
    pub holder: Uuid,
    pub generation: Generation,
}

/// The condition that a row of `copy_profiles` is the profile of a [`LeaseToken`], and that the token is not stale.
pub(super) const MATCHES_TOKEN: &str = "id = @profile and holder = @holder and generation = @generation";

/// A profile's settings, as its host needs them.
pub struct Assignment {
    /// The revision of these settings. The host's journal writes name it, and are refused once it has changed.
    pub revision: i64,
    pub state: Mode,
    pub source: BrokerAccount,
    pub destinations: Vec<AssignedDestination>,
    /// Whether other replicas would take the profile over if the advisory lock of the host's replica ended.
    pub depends_on_lock: bool,
}

from_row!(Assignment { revision, state, depends_on_lock } with |row| {
    source: json(row, "source")?,
    destinations: json(row, "destinations")?,
});

/// A destination's settings, as the host needs them. The fields are read from the columns of the same names.
#[derive(Deserialize)]
pub struct AssignedDestination {
    pub id: DestinationId,
    pub account: BrokerAccount,
    pub rules: Rules,
    pub state: Mode,
    /// When the destination was added or last started. What the source opened before then predates it.
    pub since: Time,
    /// The state of the destination's guards.
    pub watch: GuardState,
    /// How often a person has reset the guards. A host may write guard state only for the epoch that it read.
    pub watch_epoch: i32,
}

/// The status that a host publishes for users to see. It is stored as JSON under these field names.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
pub struct Report {
    /// The revision of the profile that the host was working with. A report of an earlier revision is not shown.
    pub revision: i64,
    /// Why the source account cannot be read.
    pub source_problem: Option<String>,
    /// The source's open positions, if they are known.
    pub positions: Option<Vec<OpenPosition>>,
    pub destinations: BTreeMap<DestinationId, DestinationStatus>,
}

/// The part of a [`Report`] that is about one destination.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
pub struct DestinationStatus {
    /// How many copies are open. This is `None` until the host has read the destination's account.
    pub open_copies: Option<usize>,
    pub positions: Option<Vec<OpenPosition>>,
    pub problem: Option<String>,
}

impl Store {
    /// Issues a new lease token, which makes those of all earlier hosts stale, also on the same supervisor.
    ///
    /// Returns `None` if `holder` does not own the lease.
    pub async fn begin_hosting(&self, holder: Uuid, profile: ProfileId) -> Result<Option<LeaseToken>> {
        let generation = sql!(
            "update copy_profiles set generation = generation + 1, report = null
             where id = @profile and holder = @holder
             returning generation",
            profile,
            holder,
        )
        .optional_value(&self.db)
        .await?;
        Ok(generation.map(|generation| LeaseToken { profile, holder, generation }))
    }

    /// Returns the profile's settings, or `None` if the token is stale.
    pub async fn assignment(&self, token: LeaseToken) -> Result<Option<Assignment>> {
        let LeaseToken { profile, holder, generation } = token;
        sql!(file "../sql/copy_hosting/read_assignment.sql" with [ACCOUNT, MATCHES_TOKEN], profile, holder, generation)
            .first(&self.db)
            .await
    }

    /// Returns the profile's revision, or `None` if the token is stale.
    pub async fn revision_for_token(&self, token: LeaseToken) -> Result<Option<i64>> {
        let LeaseToken { profile, holder, generation } = token;
        sql!(
            "select revision from copy_profiles where {MATCHES_TOKEN}" with [MATCHES_TOKEN],
            profile,
            holder,
            generation,
        )
        .optional_value(&self.db)
        .await
    }

    /// Stores the host's report, unless the token is stale. A report also shows that the profile can be hosted.
    pub async fn publish_report(&self, token: LeaseToken, report: &Report) -> Result<()> {
        let LeaseToken { profile, holder, generation } = token;
        sql!(
            "update copy_profiles set report = @report, hosting_problem = null where {MATCHES_TOKEN}"
                with [MATCHES_TOKEN],
            profile,
            holder,
            generation,
            report = Json(report),
        )
        .execute(&self.db)
        .await
    }
}
