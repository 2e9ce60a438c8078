//! Passwords, logins and API tokens.

use std::net::IpAddr;
use std::time::Duration;

use cfleet_api_types::{ApiToken, Credentials, NewApiToken, Page, PageQuery, PasswordChange, Token, TokenId};
use cfleet_types::{Fingerprint, Secret, UserId};

use super::{Caller, Error, ONE, Result, Service, window};
use crate::decide::access::Need;
use crate::limits::RateLimitKey;
use crate::passwords::{check_new_password, hash_password, is_password};
use crate::store::Actor;

/// After this many failures, one address may try one user's password once in each pause.
const FREE_TRIES: i32 = 10;
const PAUSE_BETWEEN_TRIES: Duration = Duration::from_secs(10);
const WRONG_PASSWORD: Error = Error::Unauthenticated("The e-mail address or the password is wrong");

fn new_token() -> Secret {
    format!("cfleet_{}", Secret::random().expose()).as_str().into()
}

impl Service {
    pub async fn log_in(&self, credentials: Credentials, from: IpAddr, lifetime: Duration) -> Result<Token> {
        let (user, hash) = self.verify(credentials, from).await?.ok_or(WRONG_PASSWORD)?;
        self.admit(user, &hash, Some(from), lifetime).await
    }

    /// As the owner, for whoever holds the settings.
    pub async fn log_in_on_host(&self) -> Result<Token> {
        let (user, hash) = self.store.owners_password_hash().await?.ok_or(WRONG_PASSWORD)?;
        self.admit(user, &hash, None, self.settings.token_ttl).await
    }

    async fn admit(
        &self,
        user: UserId,
        hash: &str,
        address: Option<IpAddr>,
        lifetime: Duration,
    ) -> Result<Token> {
        self.store.audit(Actor { user: Some(user), token: None, address }, "Log in", false).await?;
        let token = new_token();
        let expires_at =
            self.store.add_login(user, hash, token.fingerprint(), lifetime).await?.ok_or(WRONG_PASSWORD)?;
        Ok(Token { token, expires_at })
    }

    pub async fn log_out(&self, caller: &Caller) -> Result<()> {
        self.record(caller, Ok(()), "Log out").await?;
        Ok(self.store.delete_token(caller.token).await?)
    }

    pub async fn change_password(
        &self,
        caller: &Caller,
        PasswordChange { current, new }: PasswordChange,
    ) -> Result<()> {
        self.permit(caller, Need::Login, "Change the password").await?;
        let credentials = Credentials { email: caller.user.email.clone(), password: current };
        let wrong = || Error::Invalid("current: is wrong".into());
        let (user, old) = self.verify(credentials, caller.address).await?.ok_or_else(wrong)?;
        let new = self.hash_new("new", new).await?;
        self.store.change_password(user, &old, &new, caller.token).await?.then_some(()).ok_or_else(wrong)
    }

    pub async fn api_tokens(&self, caller: &Caller, page: &PageQuery) -> Result<Page<ApiToken>> {
        Ok(self.store.api_tokens(caller.user.id, None, window(page)?).await?)
    }

    pub async fn add_api_token(
        &self,
        caller: &Caller,
        NewApiToken { name, scopes, expires_in }: NewApiToken,
    ) -> Result<Token> {
        let listed = scopes.iter().fold("read".to_owned(), |all, scope| format!("{all}, {scope}"));
        if let Some(scope) = scopes.iter().find(|scope| caller.may(Need::Login) && !caller.may(**scope)) {
            return Err(Error::Invalid(format!(
                "scopes: the role {} cannot have `{scope}`",
                caller.user.role
            )));
        }
        if expires_in.is_some_and(|span| span.0.is_zero()) {
            return Err(Error::Invalid("expiresIn: must be longer than zero".into()));
        }
        self.permit(caller, Need::Login, format!("Make the token {name} ({listed})")).await?;
        let (token, lifetime) = (new_token(), expires_in.map_or(self.settings.token_ttl, |span| span.0));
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
        Ok(Token {
            token,
            expires_at: added
                .ok_or_else(|| Error::Conflict(format!("name: there is a token called {name} already")))?,
        })
    }

    pub async fn revoke_api_token(&self, caller: &Caller, id: TokenId) -> Result<()> {
        let token = self.store.api_tokens(caller.user.id, Some(id), ONE).await?.items.pop();
        let name = token.ok_or_else(|| Error::no_such("token", id))?.name;
        self.permit(caller, Need::Login, format!("Revoke the token {name}")).await?;
        Ok(self.store.revoke_api_token(id).await?)
    }

    pub(super) async fn hash_new(&self, field: &str, password: Secret) -> Result<String> {
        check_new_password(&password).map_err(|flaw| Error::Invalid(format!("{field}: {flaw}")))?;
        Ok(self.hashing.run(move || hash_password(&password)).await?)
    }

    /// The user, and the hash that the password fits.
    async fn verify(
        &self,
        Credentials { email, password }: Credentials,
        from: IpAddr,
    ) -> Result<Option<(UserId, String)>> {
        self.context.rate_limiter.admit(RateLimitKey::Login, from)?;
        let caller = Fingerprint::of(format!("{from} {}", email.as_str().to_lowercase()).as_bytes());
        if self.store.is_locked_out(caller, FREE_TRIES, PAUSE_BETWEEN_TRIES).await? {
            return Err(Error::Throttled);
        }
        let known = self.store.password_hash(&email).await?;
        let user = known.as_ref().map(|(user, _)| *user);
        let verify = move || match known {
            Some((user, hash)) => is_password(&password, &hash).then_some((user, hash)),
            // Takes as long, so that timing does not tell which addresses have a user.
            None => {
                std::hint::black_box(hash_password(&password));
                None
            }
        };
        let verified = self.hashing.run(verify).await?;
        self.store.note_login(caller, verified.is_some()).await?;
        if user.is_some() && verified.is_none() {
            self.store
                .audit(Actor { user, token: None, address: Some(from) }, "Use a wrong password", true)
                .await?;
        }
        Ok(verified)
    }
}
