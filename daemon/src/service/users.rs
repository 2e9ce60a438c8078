//! Managing users, and reading what they have done.

use cfleet_api::{
    AuditEntry, InstanceFilter, NewUser, Page, PageQuery, Role, Scope, State, SweepState, User, UserChange,
};
use cfleet_copy::Mode;
use cfleet_types::UserId;

use super::{Caller, Error, IdempotencyKey, Result, Service, window};
use crate::decide::access::may_manage;
use crate::store::{Amendment, Steering, Window};

const ALL: Window = Window { before: i64::MAX, limit: 1 << 20 };

impl Service {
    pub async fn users(&self, caller: &Caller, page: &PageQuery) -> Result<Page<User>> {
        caller.must_be_admin()?;
        Ok(self.store.users(window(page)?).await?)
    }

    pub async fn user(&self, caller: &Caller, id: UserId) -> Result<User> {
        caller.must_be_admin()?;
        self.store.user(id).await?.ok_or_else(|| Error::no_such("user", id))
    }

    pub async fn add_user(
        &self,
        caller: &Caller,
        request: NewUser,
        key: Option<IdempotencyKey>,
    ) -> Result<User> {
        let role = request.role.unwrap_or(Role::User);
        self.permit_over(caller, role, format!("Add {} as {role}", request.email)).await?;
        let watches = match (role, request.watches) {
            (Role::Viewer, Some(other)) if other != caller.user.id => {
                let other = self.user(caller, other).await?;
                self.permit_over(caller, other.role, format!("Let {} watch {}", request.email, other.email))
                    .await?;
                Some(other.id)
            }
            (Role::Viewer, _) => Some(caller.user.id),
            (_, Some(_)) => return Err(Error::Invalid("watches: is only for viewers; leave it out".into())),
            (_, None) => None,
        };
        let hash = self.hash_new("password", request.password.clone()).await?;
        let id = UserId(self.id_for(caller, key.as_ref(), &request).await?);
        self.store
            .add_user(&User { id, email: request.email.clone(), role, watches, is_disabled: false }, &hash)
            .await?;
        self.store
            .user(id)
            .await?
            .ok_or_else(|| Error::Conflict(format!("email: there is a user {} already", request.email)))
    }

    pub async fn change_user(
        &self,
        caller: &Caller,
        id: UserId,
        UserChange { role, password, is_disabled }: UserChange,
    ) -> Result<User> {
        let user = self.user(caller, id).await?;
        let changes = [
            role.map(|role| format!("the role {role}")),
            password.as_ref().map(|_| "a new password".to_owned()),
            is_disabled.map(|is_disabled| if is_disabled { "disabled" } else { "enabled" }.to_owned()),
        ];
        let action =
            format!("Change {}: {}", user.email, Vec::from_iter(changes.into_iter().flatten()).join(", "));
        self.permit_over(caller, user.role.max(role.unwrap_or(user.role)), action).await?;
        let password_hash = match password {
            Some(password) => Some(self.hash_new("password", password).await?),
            None => None,
        };
        self.store.amend_user(&user, &Amendment { email: None, role, password_hash, is_disabled }).await?;
        self.user(caller, id).await
    }

    /// For a user who has left. Each stop is in the audit trail under the caller's name.
    pub async fn stop_work_of(&self, caller: &Caller, id: UserId) -> Result<()> {
        let user = self.user(caller, id).await?;
        self.permit_over(caller, user.role, format!("Stop all work of {}", user.email)).await?;
        let mut deputy = caller.clone();
        deputy.sees = id;
        for sweep in self.store.sweeps(id, None, ALL).await?.items {
            if matches!(sweep.state, SweepState::Running | SweepState::Paused) {
                self.steer_sweep(&deputy, sweep.id, Steering::Cancel).await?;
            }
        }
        // An instance that moves on meanwhile is met again in a later state.
        for state in [State::Stopping, State::Queued, State::Starting, State::Running, State::Queued] {
            for listed in self
                .store
                .instances(id, &InstanceFilter { state: Some(state), ..Default::default() }, ALL)
                .await?
                .items
            {
                self.stop(&deputy, listed.instance.id).await?;
            }
        }
        for hosted in self.store.profiles(id, None, ALL).await?.items {
            self.set_mode(&deputy, hosted.profile.id, Mode::Stopped).await?;
        }
        Ok(())
    }

    /// Admins read everyone's, and others their own.
    pub async fn audit_trail(
        &self,
        caller: &Caller,
        user: Option<UserId>,
        page: &PageQuery,
    ) -> Result<Page<AuditEntry>> {
        if user.is_some_and(|user| user != caller.user.id) {
            caller.must_be_admin()?;
        }
        Ok(self
            .store
            .audit_trail(if caller.is_admin() { user } else { Some(caller.user.id) }, window(page)?)
            .await?)
    }

    async fn permit_over(&self, caller: &Caller, other: Role, action: String) -> Result<()> {
        if caller.is_admin() && !may_manage(caller.user.role, other) {
            let refusal = "Admins manage users and viewers, and the owner admins too. `cfleetd reset-owner` resets the owner";
            return self.record(caller, Err(Error::Forbidden(refusal.into())), action).await;
        }
        self.permit(caller, Scope::Admin, action).await
    }
}
