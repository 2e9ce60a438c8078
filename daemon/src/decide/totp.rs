//! The codes of authenticator apps, as RFC 6238 defines them: HMAC-SHA1, six digits, and steps of 30 seconds.

use aws_lc_rs::hmac;
use cfleet_api_types::SecondFactorKey;
use cfleet_types::{Fingerprint, Name, Secret, random_bytes};
use chrono::{DateTime, Utc};
use data_encoding::BASE32_NOPAD;
use url::form_urlencoded::byte_serialize;

const STEP_SECONDS: i64 = 30;
const RECOVERY_CODES: usize = 10;

/// The key that a user's app and the cluster share.
pub struct TotpKey(pub Vec<u8>);

impl TotpKey {
    pub fn random() -> Self {
        Self(random_bytes::<20>().into())
    }

    /// Returns the time step that `typed` is the code of. The steps before and after the present one count too, which
    /// allows for slow typing and for a clock that is a little wrong.
    pub fn step_of(&self, typed: &Secret, now: DateTime<Utc>) -> Option<i64> {
        let typed = without_separators(typed);
        let present = now.timestamp() / STEP_SECONDS;
        (present - 1..=present + 1).rev().find(|step| self.code(*step) == typed)
    }

    fn code(&self, step: i64) -> Secret {
        let tag =
            hmac::sign(&hmac::Key::new(hmac::HMAC_SHA1_FOR_LEGACY_USE_ONLY, &self.0), &step.to_be_bytes());
        let tag = tag.as_ref();
        let offset = usize::from(tag[tag.len() - 1] & 0x0f);
        let number = u32::from_be_bytes(std::array::from_fn(|index| tag[offset + index])) & 0x7fff_ffff;
        format!("{:06}", number % 1_000_000).as_str().into()
    }

    /// Spells the key for an app, which will list it under the product's name and the user's address.
    pub fn for_app(&self, product: &Name, email: &Name) -> SecondFactorKey {
        // Apps take a plus sign literally, so a space must not become one.
        let encode =
            |name: &Name| String::from_iter(byte_serialize(name.as_str().as_bytes())).replace('+', "%20");
        let key = BASE32_NOPAD.encode(&self.0);
        let issuer = encode(product);
        let uri = format!("otpauth://totp/{issuer}:{}?secret={key}&issuer={issuer}", encode(email));
        SecondFactorKey { key: key.as_str().into(), uri: uri.as_str().into() }
    }
}

/// Makes a set of recovery codes. Each has 80 random bits, so a fast digest is enough to store it.
pub fn new_recovery_codes() -> Vec<Secret> {
    let code = || {
        let letters = BASE32_NOPAD.encode(&random_bytes::<10>()).to_lowercase();
        format!("{}-{}", &letters[..8], &letters[8..]).as_str().into()
    };
    std::iter::repeat_with(code).take(RECOVERY_CODES).collect()
}

/// Returns the digest under which a recovery code is stored, however it was typed.
pub fn recovery_digest(code: &Secret) -> Fingerprint {
    without_separators(code).fingerprint()
}

fn without_separators(code: &Secret) -> Secret {
    code.expose().replace(|c: char| c == '-' || c.is_whitespace(), "").to_lowercase().as_str().into()
}

#[test]
fn the_codes_are_those_of_the_standard_and_last_one_step_either_way() {
    let key = TotpKey(b"12345678901234567890".into());
    let step = |code: &str, seconds| key.step_of(&code.into(), DateTime::from_timestamp(seconds, 0).unwrap());
    // These are the last six digits of the test vectors in appendix B of RFC 6238.
    for (code, seconds) in [("287082", 59), ("081804", 1_111_111_109), ("353 130", 20_000_000_000)] {
        let accepted = [-30, 0, 30, 60].map(|error| step(code, seconds + error));
        let own = Some(seconds / 30);
        assert_eq!(accepted, [own, own, own, None], "{code}");
    }
    assert_eq!(step("081804", 1_111_111_109 - 60), None);
    assert_eq!(step("", 59), None);
}
