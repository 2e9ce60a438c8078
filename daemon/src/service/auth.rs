//! Who is calling, and what they may do.

use std::net::IpAddr;
use std::time::Duration;

use argon2::Argon2;
use argon2::password_hash::phc::PasswordHash;
use argon2::password_hash::{PasswordHasher, PasswordVerifier};
use cfleet_api::{Credentials, Role, Token, User};
use cfleet_types::{Fingerprint, Secret, UserId};

use super::gate::Door;
use super::{Error, Result, Service};

/// After this many failures, one address may try one user's password once in each pause.
const FREE_TRIES: i32 = 10;
const PAUSE_BETWEEN_TRIES: Duration = Duration::from_secs(10);

pub struct Caller {
    pub user: User,
    token: Fingerprint,
}

impl Caller {
    pub(super) fn id(&self) -> UserId {
        self.user.id
    }

    pub(super) fn is_admin(&self) -> bool {
        self.user.role >= Role::Admin
    }

    pub(super) fn must_be_admin(&self) -> Result<()> {
        self.is_admin().then_some(()).ok_or(Error::Forbidden("Only admins and the owner may do this"))
    }
}

pub fn hash_password(password: &Secret) -> String {
    Argon2::default()
        .hash_password(password.expose().as_bytes())
        .expect("the default parameters are valid")
        .to_string()
}

fn is_password(password: &Secret, hash: &str) -> bool {
    PasswordHash::new(hash)
        .is_ok_and(|hash| Argon2::default().verify_password(password.expose().as_bytes(), &hash).is_ok())
}

impl Service {
    pub async fn log_in(&self, Credentials { email, password }: Credentials, from: IpAddr) -> Result<Token> {
        self.gate.admit(Door::Login, from)?;
        let caller = Fingerprint::of(format!("{from} {}", email.as_str().to_lowercase()).as_bytes());
        if self.store.is_locked_out(caller, FREE_TRIES, PAUSE_BETWEEN_TRIES).await? {
            return Err(Error::Throttled);
        }
        let known = self.store.password_hash(&email).await?;
        let user = self
            .gate
            .hash(move || match known {
                Some((user, hash)) => is_password(&password, &hash).then_some(user),
                // Takes as long, so that timing does not tell which addresses have a user.
                None => {
                    std::hint::black_box(hash_password(&password));
                    None
                }
            })
            .await?;
        self.store.note_login(caller, user.is_some()).await?;
        let user = user.ok_or(Error::Unauthenticated("The e-mail address or the password is wrong"))?;
        let token = Secret::from(format!("cfleet_{}", Secret::random().expose()).as_str());
        let expires_at = self.store.add_token(user, token.fingerprint(), self.settings.token_ttl).await?;
        Ok(Token { token, expires_at })
    }

    pub async fn authenticate(&self, bearer: Option<Secret>) -> Result<Caller> {
        let missing =
            Error::Unauthenticated("Send `Authorization: Bearer` with a token from POST /api/auth/token");
        let token = bearer.ok_or(missing)?.fingerprint();
        let user = self.store.user_with_token(token).await?;
        Ok(Caller {
            user: user.ok_or(Error::Unauthenticated("The token is unknown or has expired; log in again"))?,
            token,
        })
    }

    pub async fn log_out(&self, caller: &Caller) -> Result<()> {
        Ok(self.store.delete_token(caller.token).await?)
    }
}
