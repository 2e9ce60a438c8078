//! The self-signed certificate that all replicas share, and those that it has replaced.

use std::time::Duration;

use cfleet_runtime::tls::Identity;
use cfleet_types::{Fingerprint, Name};
use uuid::Uuid;

use super::database::{Executor, Session, sql};
use super::{Result, Store};

/// The self-signed identities of the cluster.
pub struct SharedIdentities {
    /// This is absent if no replica has ever served a self-signed certificate.
    pub current: Option<Identity>,
    pub former: Vec<Identity>,
    /// How long ago the latest rotation was, if there has been one.
    pub rotated_ago: Option<Duration>,
}

impl Store {
    pub async fn shared_identities(&self) -> Result<SharedIdentities> {
        self.read_identities(&self.db).await
    }

    /// Returns the TLS identity that all replicas share, which is the one that the first replica to ask has offered.
    pub async fn shared_identity(&self, offered: &Identity) -> Result<Identity> {
        let sealed: Vec<u8> = sql!(
            "update cluster set sealed_identity = coalesce(sealed_identity, @offered) returning sealed_identity",
            offered = self.keyring.seal_json(Uuid::nil(), offered),
        )
        .value(&self.db)
        .await?;
        self.keyring.open_json(Uuid::nil(), &sealed)
    }

    /// Makes `next` the current identity, and keeps the present one among the former ones.
    pub async fn rotate_identity(&self, next: &Identity) -> Result<()> {
        let rotate = |session: Session| async move {
            sql!("select from cluster for no key update").execute(&session).await?;
            let SharedIdentities { current, mut former, .. } = self.read_identities(&session).await?;
            // A retry finds the identity that its earlier try has stored.
            former.extend(current.filter(|current| current.chain() != next.chain()));
            sql!(
                "update cluster
                 set sealed_identity = @next, sealed_former_identities = @former, identity_rotated_at = now()",
                next = self.keyring.seal_json(Uuid::nil(), next),
                former = self.keyring.seal_json(Uuid::nil(), &former),
            )
            .execute(&session)
            .await
        };
        self.db.transaction(rotate).await
    }

    /// Deletes the former identities and, with `also_current`, the current one.
    pub async fn forget_identities(&self, also_current: bool) -> Result<()> {
        sql!(
            "update cluster
             set sealed_former_identities = null,
                 sealed_identity = case when not @also_current then sealed_identity end",
            also_current
        )
        .execute(&self.db)
        .await
    }

    /// Returns the nodes whose agents have pinned one of these certificates, or are too old to say what they have.
    pub async fn nodes_that_may_pin(&self, certificates: &[Fingerprint]) -> Result<Vec<Name>> {
        sql!(
            "select name from nodes
             where deleted_at is null and origin = {Origin::Discovered} and intake <> {Intake::Revoked}
               and (pool is null or unreachable_since is null)
and (main_certificate = any(@certificates) or agent_version like '0.1.%')
             order by name",
            certificates
        )
        .column(&self.db)
        .await
    }

    /// Returns the nodes whose agents have pinned no certificate, and so cannot follow a rotation.
    pub async fn nodes_without_pin(&self) -> Result<Vec<Name>> {
        sql!(
            "select name from nodes
             where deleted_at is null and origin = {Origin::Discovered} and intake <> {Intake::Revoked}
               and main_certificate is null
             order by name"
        )
        .column(&self.db)
        .await
    }

    async fn read_identities(&self, executor: &impl Executor) -> Result<SharedIdentities> {
        let (current, former, seconds): (Option<Vec<u8>>, Option<Vec<u8>>, Option<i64>) = sql!(
            "select sealed_identity, sealed_former_identities, extract(epoch from now() - identity_rotated_at)::bigint
             from cluster"
        )
        .one(executor)
        .await?;
        let former = former.map(|sealed| self.keyring.open_json(Uuid::nil(), &sealed)).transpose()?;
        Ok(SharedIdentities {
            current: current.map(|sealed| self.keyring.open_json(Uuid::nil(), &sealed)).transpose()?,
            former: former.unwrap_or_default(),
            rotated_ago: seconds.map(|seconds| Duration::from_secs(seconds.try_into().unwrap_or(0))),
        })
    }
}
