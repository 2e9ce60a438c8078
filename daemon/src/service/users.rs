//! Managing users.

use cfleet_api_types::{NewUser, Page, PageQuery, Role, Scope, SweepState, User, UserChange};
use cfleet_copy_engine::Mode;
use cfleet_types::UserId;

use super::{Caller, Error, IdempotencyKey, Result, Service, page_cursor};
use crate::decide::access::{Need, may_manage};
use crate::store::{PageCursor, SweepCommand, UserPatch};

/// A page that is large enough for everything that one user has.
const ALL: PageCursor = PageCursor { before: i64::MAX, limit: 1 << 20 };

impl Service {
    pub async fn users(&self, caller: &Caller, page: &PageQuery) -> Result<Page<User>> {
        caller.must_be_admin()?;
        Ok(self.store.users(page_cursor(page)?).await?)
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
        self.permit_over(caller, role, Need::Login, format!("Add {} as {role}", request.email)).await?;
        if !request.email.as_str().contains('@') {
            return Err(Error::Invalid("email: is not an e-mail address".into()));
        }
        let watches = match (role, request.watches) {
            (Role::Viewer, Some(other)) if other != caller.user.id => {
                let other = self.user(caller, other).await?;
                if other.role == Role::Viewer {
                    return Err(Error::Invalid(format!("watches: {} is a viewer too", other.email)));
                }
                self.permit_over(
                    caller,
                    other.role,
                    Need::Login,
                    format!("Let {} watch {}", request.email, other.email),
                )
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
            .add_user(
                &User {
                    id,
                    email: request.email.clone(),
                    role,
                    watches,
                    is_disabled: false,
                    has_second_factor: false,
                },
                &hash,
            )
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
        UserChange { role, password, is_disabled, remove_second_factor }: UserChange,
    ) -> Result<User> {
        let user = self.user(caller, id).await?;
        let changes = [
            role.map(|role| format!("the role {role}")),
            password.as_ref().map(|_| "a new password".to_owned()),
            remove_second_factor.then(|| "no second factor".to_owned()),
            is_disabled.map(|is_disabled| if is_disabled { "disabled" } else { "enabled" }.to_owned()),
        ];
        let action =
            format!("Change {}: {}", user.email, Vec::from_iter(changes.into_iter().flatten()).join(", "));
        // Whoever sets a password can log in with it, and then sees what that user watches.
        let watched = match user.watches.filter(|watched| *watched != caller.user.id) {
            Some(watched) => Some(self.user(caller, watched).await?.role),
            None => None,
        };
        // The same goes for every desk that is shared with that user.
        let opens_login = password.is_some() || remove_second_factor;
        let shared =
            if opens_login { self.store.roles_behind_shares(id, caller.user.id).await? } else { Vec::new() };
        let need = if opens_login { Need::Login } else { Scope::Admin.into() };
        let highest_role = [role, watched].into_iter().flatten().chain(shared).fold(user.role, Role::max);
        self.permit_over(caller, highest_role, need, action).await?;
        let password_hash = match password {
            Some(password) => Some(self.hash_new("password", password).await?),
            None => None,
        };
        let patch = UserPatch {
            email: None,
            role,
            password_hash,
            is_disabled,
            removes_second_factor: remove_second_factor,
        };
        if !self.store.update_user(&user, &patch).await? {
            return Err(Error::Conflict("The user's role has just been changed; try again".into()));
        }
        self.user(caller, id).await
    }

    /// Stops the instances, profiles and sweeps of the caller, or of a user who has left. Each stop is in the audit
    /// trail under the caller's name.
    pub async fn stop_work_of(&self, caller: &Caller, id: UserId) -> Result<()> {
        let as_user = if id == caller.id() {
            self.permit(caller, Need::Stop(Scope::Trade), "Stop all work").await?;
            caller.with_all_scopes()
        } else {
            let user = self.user(caller, id).await?;
            self.permit_over(
                caller,
                user.role,
                Scope::Admin.into(),
                format!("Stop all work of {}", user.email),
            )
            .await?;
            caller.acting_as(id)
        };
        for instance in self.store.unfinished_instances(id).await? {
            self.audited_apart(caller, self.stop(&as_user, instance)).await?;
        }
        for row in self.store.profiles(id, None, ALL).await?.items {
            self.audited_apart(caller, self.set_mode(&as_user, row.profile.id, Mode::Stopped)).await?;
        }
        for sweep in self.store.sweeps(id, None, ALL).await?.items {
            if matches!(sweep.state, SweepState::Running | SweepState::Paused) {
                match self
                    .audited_apart(caller, self.control_sweep(&as_user, sweep.id, SweepCommand::Cancel))
                    .await
                {
                    // A conflict means that the sweep has just ended.
                    Ok(_) | Err(Error::Conflict(_)) => {}
                    Err(error) => return Err(error),
                }
            }
        }
        Ok(())
    }

    /// Permits an action on a user whose role is `other`. Only an admin of a higher role may take it.
    async fn permit_over(&self, caller: &Caller, other: Role, need: Need, action: String) -> Result<()> {
        if caller.is_admin() && !may_manage(caller.user.role, other) {
            let refusal = "You can only manage users of a lower role than yours. \
                           For the owner, there is `cfleetd reset-owner`";
            return self.audit(caller, Err(Error::Forbidden(refusal.into())), action).await;
        }
        // `need` alone may be within an ordinary user's rights, so such a caller is refused for not being an admin.
        let need = if caller.is_admin() { need } else { Scope::Admin.into() };
        self.permit(caller, need, action).await
    }
}
