//! Passwords, logins and API tokens.

use std::net::IpAddr;
use std::time::Duration;

use cfleet_api_types::{
    ApiToken, AuditOutcome, CODE_NEEDED, Credentials, NewApiToken, Page, PageQuery, PasswordChange, Token,
    TokenId,
};
use cfleet_types::{Fingerprint, Name, Secret, UserId};

use super::{Caller, Error, Result, SINGLE_ITEM, Service, page_cursor};
use crate::decide::access::Need;
use crate::limits::RateLimitKey;
use crate::passwords::{check_new_password, hash_password, is_password};
use crate::store::{Actor, Permission};

/// After this many failures, one address may try one user's password once in each pause.
const FREE_TRIES: i32 = 10;
const PAUSE_BETWEEN_TRIES: Duration = Duration::from_secs(10);
const WRONG_PASSWORD: Error = Error::Unauthenticated("The e-mail address or the password is wrong");

fn new_token() -> Secret {
    format!("cfleet_{}", Secret::random().expose()).as_str().into()
}

impl Service {
    /// Exchanges an e-mail address, a password and any second factor for a token that lasts for `lifetime`.
    pub async fn log_in(&self, credentials: Credentials, from: IpAddr, lifetime: Duration) -> Result<Token> {
        let Credentials { email, password, code } = credentials;
        let (user, hash) = self.verify(&email, password, from).await?.ok_or(WRONG_PASSWORD)?;
        let needs_code =
            async || Result::Ok(self.store.user(user).await?.is_some_and(|user| user.has_second_factor));
        let gives_code = needs_code().await?;
        if gives_code {
            let code = code.ok_or(Error::Unauthenticated(CODE_NEEDED))?;
            if !self.accept_code(user, &code, from).await? {
                return Err(Error::Unauthenticated(
                    "code: is wrong, or has been used; wait for the next one",
                ));
            }
        }
        let login = self.create_login(user, &hash, Some(from), lifetime).await?;
        // Another login may have turned the second factor on meanwhile.
        if !gives_code && needs_code().await? {
            self.store.delete_token(login.token.fingerprint()).await?;
            return Err(Error::Unauthenticated(CODE_NEEDED));
        }
        Ok(login)
    }

    /// Logs in as the owner without a password. Only `cfleetd dev` calls this, on behalf of whoever can read the
    /// settings.
    pub async fn log_in_as_local_owner(&self) -> Result<Token> {
        let (user, hash) = self.store.owners_password_hash().await?.ok_or(WRONG_PASSWORD)?;
        self.create_login(user, &hash, None, self.settings.token_ttl).await
    }

    /// Makes a login token, unless the user's password has changed since `hash` was read.
    async fn create_login(
        &self,
        user: UserId,
        hash: &str,
        address: Option<IpAddr>,
        lifetime: Duration,
    ) -> Result<Token> {
        let actor = Actor { user: Some(user), address, ..Actor::default() };
        let entry = self.store.audit(actor, "Log in", Permission::Granted).await?;
        let token = new_token();
        let expires_at = self.store.add_login(user, hash, token.fingerprint(), lifetime).await?;
        let outcome = if expires_at.is_some() { AuditOutcome::Done } else { AuditOutcome::Failed };
        self.store.record_outcome(&[entry], outcome, None).await;
        Ok(Token { token, expires_at: expires_at.ok_or(WRONG_PASSWORD)? })
    }

    pub async fn log_out(&self, caller: &Caller) -> Result<()> {
        self.audit(caller, Ok(()), "Log out").await?;
        Ok(self.store.delete_token(caller.token).await?)
    }

    /// Replaces the caller's password, and ends their other logins.
    pub async fn change_password(
        &self,
        caller: &Caller,
        PasswordChange { current, new }: PasswordChange,
    ) -> Result<()> {
        self.permit(caller, Need::Login, "Change the password").await?;
        let old = self.verify_own_password(caller, "current", current).await?;
        let new = self.hash_new("new", new).await?;
        if !self.store.change_password(caller.user.id, &old, &new, caller.token).await? {
            // The password has been changed since it was verified.
            return Err(Error::Invalid("current: is wrong".into()));
        }
        Ok(())
    }

    pub async fn api_tokens(&self, caller: &Caller, page: &PageQuery) -> Result<Page<ApiToken>> {
        Ok(self.store.api_tokens(caller.user.id, None, page_cursor(page)?).await?)
    }

    pub async fn add_api_token(
        &self,
        caller: &Caller,
        NewApiToken { name, scopes, expires_in }: NewApiToken,
    ) -> Result<Token> {
        let listed = scopes.iter().fold("read".to_owned(), |all, scope| format!("{all}, {scope}"));
        // A caller who may not make tokens at all is refused below, where the refusal is audited.
        if caller.may(Need::Login)
            && let Some(scope) = scopes.iter().find(|scope| !caller.may_give(**scope))
        {
            return Err(Error::Invalid(format!(
                "scopes: the role {} cannot have `{scope}`",
                caller.user.role
            )));
        }
        if expires_in.is_some_and(|duration| duration.0.is_zero()) {
            return Err(Error::Invalid("expiresIn: must be longer than zero".into()));
        }
        self.permit(caller, Need::Login, format!("Make the token {name} ({listed})")).await?;
        let token = new_token();
        let lifetime = expires_in.map_or(self.settings.token_ttl, |duration| duration.0);
        let added = self
            .store
            .add_api_token(
                caller.user.id,
                caller.token,
                token.fingerprint(),
                &name,
                &Vec::from_iter(scopes),
                lifetime,
            )
            .await?;
        let expires_at =
            added.ok_or_else(|| Error::Conflict(format!("name: there is a token called {name} already")))?;
        Ok(Token { token, expires_at })
    }

    pub async fn revoke_api_token(&self, caller: &Caller, id: TokenId) -> Result<()> {
        let token = self.store.api_tokens(caller.user.id, Some(id), SINGLE_ITEM).await?.items.pop();
        let name = token.ok_or_else(|| Error::no_such("token", id))?.name;
        self.permit(caller, Need::Login, format!("Revoke the token {name}")).await?;
        Ok(self.store.revoke_api_token(id).await?)
    }

    /// Checks a new password, and hashes it. `field` names it in an error.
    pub(super) async fn hash_new(&self, field: &str, password: Secret) -> Result<String> {
        check_new_password(&password).map_err(|invalid| Error::Invalid(format!("{field}: {invalid}")))?;
        Ok(self.hashing.run(move || hash_password(&password)).await?)
    }

    /// Checks the caller's password, and returns its hash. `field` names it in an error.
    pub(super) async fn verify_own_password(
        &self,
        caller: &Caller,
        field: &str,
        password: Secret,
    ) -> Result<String> {
        let verified = self.verify(&caller.user.email, password, caller.address).await?;
        verified.map(|(_, hash)| hash).ok_or_else(|| Error::Invalid(format!("{field}: is wrong")))
    }

    /// Returns the user and their password's hash if the credentials are right. It limits how often a caller may try,
    /// and audits a wrong password.
    async fn verify(&self, email: &Name, password: Secret, from: IpAddr) -> Result<Option<(UserId, String)>> {
        self.context.rate_limiter.admit(RateLimitKey::Login, from)?;
        let caller = Fingerprint::of(format!("{from} {}", email.as_str().to_lowercase()).as_bytes());
        if self.store.is_locked_out(caller, FREE_TRIES, PAUSE_BETWEEN_TRIES).await? {
            return Err(Error::Throttled);
        }
        let known = self.store.password_hash(email).await?;
        let user = known.as_ref().map(|(user, _)| *user);
        let verify = move || match known {
            Some((user, hash)) => is_password(&password, &hash).then_some((user, hash)),
            // Hashing takes as long as verifying, so the timing does not reveal which addresses have a user.
            None => {
                std::hint::black_box(hash_password(&password));
                None
            }
        };
        let verified = self.hashing.run(verify).await?;
        match verified {
            Some(_) => self.store.forget_failed_logins(caller).await?,
            None => self.store.record_failed_login(caller).await?,
        }
        if user.is_some() && verified.is_none() {
            self.store
                .audit(
                    Actor { user, address: Some(from), ..Actor::default() },
                    "Use a wrong password",
                    Permission::Refused,
                )
                .await?;
        }
        Ok(verified)
    }
}
