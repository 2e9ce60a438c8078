//! Values that must not be printed, and digests that stand in for them.

use std::str::FromStr;
use std::{fmt, io};

use aws_lc_rs::{constant_time, digest, rand};
use serde::{Deserialize, Serialize};
use utoipa::ToSchema;

use crate::{Invalid, json_as_text, sql_as};

/// A password, token or key. It has no `Display`, hides from `Debug` and compares in constant time.
#[derive(Clone, Serialize, Deserialize, ToSchema)]
#[serde(transparent)]
pub struct Secret(String);

impl Secret {
    /// Makes a secret of 256 random bits, written in hex.
    pub fn random() -> Self {
        Self(hex::encode(random_bytes::<32>()))
    }

    /// Returns the secret's text. The caller must keep it out of logs and messages.
    pub fn expose(&self) -> &str {
        &self.0
    }

    /// Returns the secret's digest, which can be stored and compared in its place.
    pub fn fingerprint(&self) -> Fingerprint {
        Fingerprint::of(self.0.as_bytes())
    }

    /// Checks that the secret can serve as a key and travel in an HTTP header. The caller puts the secret's name
    /// before the error, which starts with "has".
    pub fn strong(self) -> Result<Self, Invalid> {
        let fix = "`openssl rand -hex 32` makes a good one";
        match self.0.chars().count() {
            length @ ..32 => Err(Invalid(format!("has {length} characters and needs 32 or more; {fix}"))),
            1025.. => Err(Invalid(format!("has more than 1024 characters; {fix}"))),
            _ if self.0.contains(char::is_control) => Err(Invalid(format!("has a control character; {fix}"))),
            _ => Ok(self),
        }
    }
}

impl From<&str> for Secret {
    fn from(text: &str) -> Self {
        Self(text.to_owned())
    }
}

impl PartialEq for Secret {
    fn eq(&self, other: &Self) -> bool {
        constant_time::verify_slices_are_equal(&self.fingerprint().0, &other.fingerprint().0).is_ok()
    }
}

impl fmt::Debug for Secret {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("<secret>")
    }
}

/// Returns bytes from a generator that is fit for keys.
pub fn random_bytes<const N: usize>() -> [u8; N] {
    let mut bytes = [0; N];
    rand::fill(&mut bytes).expect("the kernel provides randomness");
    bytes
}

/// A SHA-256 digest, written in hex.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash)]
pub struct Fingerprint(pub [u8; 32]);

impl Fingerprint {
    /// Computes the digest of the bytes.
    pub fn of(bytes: &[u8]) -> Self {
        let mut digest = [0; 32];
        digest.copy_from_slice(digest::digest(&digest::SHA256, bytes).as_ref());
        Self(digest)
    }

    /// Computes the digest of all that `write` writes, without keeping it in memory.
    pub fn of_written<E>(write: impl FnOnce(&mut dyn io::Write) -> Result<(), E>) -> Result<Self, E> {
        let mut hasher = Hasher(digest::Context::new(&digest::SHA256));
        write(&mut hasher)?;
        let digest = hasher.0.finish();
        Ok(Self(std::array::from_fn(|index| digest.as_ref()[index])))
    }
}

/// A writer that feeds a digest.
struct Hasher(digest::Context);

impl io::Write for Hasher {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        self.0.update(bytes);
        Ok(bytes.len())
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}

impl fmt::Display for Fingerprint {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&hex::encode(self.0))
    }
}

impl FromStr for Fingerprint {
    type Err = Invalid;

    /// Reads 64 hex digits, also in the colon-separated form that `openssl x509 -fingerprint` prints.
    fn from_str(text: &str) -> Result<Self, Invalid> {
        hex::FromHex::from_hex(text.trim().replace(':', ""))
            .map(Self)
            .map_err(|_| Invalid::value(text, "a SHA-256 fingerprint of 64 hex digits"))
    }
}

json_as_text!(Fingerprint, |schema| schema.description(Some("A SHA-256 digest in hex.")));
sql_as!(Fingerprint, &[u8], |digest| &digest.0[..], |bytes| Ok(Fingerprint(bytes.try_into()?)));
