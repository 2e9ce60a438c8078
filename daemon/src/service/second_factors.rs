//! Setting up, checking, removing and requiring second factors.

use std::net::IpAddr;
use std::time::Duration;

use cfleet_api_types::{
    Cluster, NewSecondFactor, RecoveryCodes, Role, SecondFactorCode, SecondFactorKey, SecondFactorRemoval,
    SecondFactorRule,
};
use cfleet_types::{HumanDuration, Secret, UserId};

use super::{Caller, Error, Result, Service};
use crate::decide::access::Need;
use crate::decide::totp::{TotpKey, new_recovery_codes, recovery_digest};
use crate::store::{Actor, Permission, Proof};

/// After this many wrong codes in a row, a user has one try in each pause, from whichever address.
const FREE_TRIES: i32 = 10;
const PAUSE_BETWEEN_TRIES: Duration = Duration::from_secs(300);

impl Service {
    /// Makes a key for the caller's app. It counts only once [`Self::confirm_second_factor`] has been given its code.
    pub async fn begin_second_factor(
        &self,
        caller: &Caller,
        request: NewSecondFactor,
    ) -> Result<SecondFactorKey> {
        self.permit(caller, Need::Login, "Begin to set up a second factor").await?;
        self.check_upgraded("A second factor").await?;
        self.verify_own_password(caller, "password", request.password).await?;
        let key = TotpKey::random();
        if !self.store.begin_second_factor(caller.user.id, caller.token, &key).await? {
            return Err(Error::Conflict("You have a second factor already; remove that first".into()));
        }
        Ok(key.for_app(&self.settings.branding.product_name, &caller.user.email))
    }

    /// Returns the key that this very login has yet to confirm.
    pub async fn pending_second_factor(&self, caller: &Caller) -> Result<Option<SecondFactorKey>> {
        let pending = self.store.pending_second_factor(caller.user.id, caller.token).await?;
        Ok(pending.map(|(key, _)| key.for_app(&self.settings.branding.product_name, &caller.user.email)))
    }

    pub async fn confirm_second_factor(
        &self,
        caller: &Caller,
        request: SecondFactorCode,
    ) -> Result<RecoveryCodes> {
        self.permit(caller, Need::Login, "Confirm the second factor").await?;
        let not_begun =
            || Error::Conflict("This login is not setting up a second factor; begin again".into());
        let user = caller.user.id;
        let (key, now) = self.store.pending_second_factor(user, caller.token).await?.ok_or_else(not_begun)?;
        let wrong =
            || Error::Invalid("code: is wrong; check the key in the app, and the clock of its device".into());
        let step = key.step_of(&request.code, now).ok_or_else(wrong)?;
        let recovery_codes = new_recovery_codes();
        let digests = Vec::from_iter(recovery_codes.iter().map(recovery_digest));
        if !self.store.confirm_second_factor(user, caller.token, step, &digests).await? {
            return Err(not_begun());
        }
        Ok(RecoveryCodes { recovery_codes })
    }

    pub async fn remove_second_factor(&self, caller: &Caller, request: SecondFactorRemoval) -> Result<()> {
        self.permit(caller, Need::Login, "Remove the second factor").await?;
        if !caller.user.has_second_factor {
            return Err(Error::Conflict("You have no second factor".into()));
        }
        self.verify_own_password(caller, "password", request.password).await?;
        if !self.accept_code(caller.user.id, &request.code, caller.address).await? {
            return Err(Error::Invalid("code: is wrong, or has been used".into()));
        }
        Ok(self.store.remove_second_factor(caller.user.id).await?)
    }

    /// Sets whether every login needs a second factor. API tokens keep working, so that no script stops.
    pub async fn require_second_factor(&self, caller: &Caller, rule: SecondFactorRule) -> Result<Cluster> {
        let action =
            if rule.is_required { "Require second factors" } else { "Stop requiring second factors" };
        if caller.user.role != Role::Owner {
            self.audit(caller, Err(Error::Forbidden("Only the owner may do this".into())), action).await?;
        }
        self.permit(caller, Need::Login, action).await?;
        if rule.is_required && !caller.user.has_second_factor {
            return Err(Error::Conflict("Set up a second factor of your own first".into()));
        }
        self.store.require_second_factor(rule.is_required).await?;
        self.cluster(caller).await
    }

    /// Returns whether the code is right and unused, and uses it up. It audits a wrong code, and a recovery code.
    pub(super) async fn accept_code(&self, user: UserId, code: &Secret, from: IpAddr) -> Result<bool> {
        let Some((key, now)) = self.store.try_second_factor(user, FREE_TRIES, PAUSE_BETWEEN_TRIES).await?
        else {
            let pause = HumanDuration(PAUSE_BETWEEN_TRIES);
            return Err(Error::Forbidden(format!("code: has been wrong too often; try again in {pause}")));
        };
        let proof = key.step_of(code, now).map_or(Proof::RecoveryCode(recovery_digest(code)), Proof::Step);
        let is_accepted = self.store.use_second_factor(user, proof).await?;
        let actor = Actor { user: Some(user), address: Some(from), ..Actor::default() };
        if !is_accepted {
            self.store.audit(actor, "Use a wrong code", Permission::Refused).await?;
        } else if let Proof::RecoveryCode(_) = proof {
            self.store.audited(actor, "Use a recovery code", async { Ok(()) }).await?;
        }
        Ok(is_accepted)
    }
}
