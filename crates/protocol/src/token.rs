//! The short-lived token on every request from a coordinator to an agent.

use cfleet_types::Secret;
use jsonwebtoken::errors::{Error, ErrorKind};
use jsonwebtoken::{Algorithm, DecodingKey, EncodingKey, Header, Validation, get_current_timestamp};
use serde::Serialize;
use serde::de::IgnoredAny;

const ISSUER: &str = "app-main";
const AUDIENCE: &str = "app-node";
const LIFETIME_SECONDS: u64 = 300;

#[derive(Serialize)]
struct Claims {
    iss: &'static str,
    aud: &'static str,
    nbf: u64,
    exp: u64,
}

/// Why an agent refuses a token.
#[derive(Debug, PartialEq, Eq, thiserror::Error)]
pub enum TokenError {
    /// The token is missing or malformed, has the wrong claims, or was signed with another secret.
    #[error("the token is not signed with this node's secret, or its claims are wrong")]
    Invalid,
    /// The signature is right, but the time is outside the token's lifetime by more than [`crate::LEEWAY`].
    #[error("the token is expired or not valid yet; check the clocks of the node and the coordinator")]
    OutsideValidity,
}

/// Returns a token that is signed with a node's secret and is valid for five minutes.
pub fn mint(secret: &Secret) -> Result<String, Error> {
    mint_at(secret, get_current_timestamp())
}

fn mint_at(secret: &Secret, now: u64) -> Result<String, Error> {
    let claims = Claims { iss: ISSUER, aud: AUDIENCE, nbf: now, exp: now + LIFETIME_SECONDS };
    let key = EncodingKey::from_secret(secret.expose().as_bytes())?;
    jsonwebtoken::encode(&Header::new(Algorithm::HS256), &claims, &key)
}

/// Accepts a token that any one of `secrets` signed.
pub fn verify(token: &str, secrets: &[Secret]) -> Result<(), TokenError> {
    let mut rules = Validation::new(Algorithm::HS256);
    rules.set_issuer(&[ISSUER]);
    rules.set_audience(&[AUDIENCE]);
    rules.set_required_spec_claims(&["exp", "iss", "aud"]);
    rules.validate_nbf = true;
    rules.leeway = crate::LEEWAY.as_secs();

    for secret in secrets {
        let decoded = DecodingKey::from_secret(secret.expose().as_bytes())
            .and_then(|key| jsonwebtoken::decode::<IgnoredAny>(token, &key, &rules));
        match decoded.as_ref().map_err(Error::kind) {
            Ok(_) => return Ok(()),
            Err(ErrorKind::ExpiredSignature | ErrorKind::ImmatureSignature) => {
                return Err(TokenError::OutsideValidity);
            }
            Err(_) => {}
        }
    }
    Err(TokenError::Invalid)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_the_signing_secret_verifies() {
        let ours = Secret::random();
        let theirs = Secret::random();
        let token = mint(&ours).unwrap();
        assert_eq!(verify(&token, &[theirs.clone(), ours]), Ok(()));
        assert_eq!(verify(&token, &[theirs]), Err(TokenError::Invalid));
    }

    #[test]
    fn clocks_may_differ_by_the_leeway_only() {
        let secrets = [Secret::random()];
        let now = get_current_timestamp();
        let minted_at = |time| verify(&mint_at(&secrets[0], time).unwrap(), &secrets);
        assert_eq!(minted_at(now + 20), Ok(()));
        assert_eq!(minted_at(now - 320), Ok(()));
        assert_eq!(minted_at(now + 50), Err(TokenError::OutsideValidity));
        assert_eq!(minted_at(now - 340), Err(TokenError::OutsideValidity));
    }
}
