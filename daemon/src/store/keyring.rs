//! Encryption of the secrets in Postgres.
//!
//! A sealed value is a key id, a nonce and the XChaCha20-Poly1305 ciphertext. The id of its row is authenticated with
//! it, so it opens only in the row that it was written for.

use aws_lc_rs::hmac;
use cfleet_runtime::cipher::{Cipher, NONCE_LEN};
use cfleet_runtime::work_on_bytes;
use cfleet_types::{Secret, random_bytes};
use serde::Serialize;
use serde::de::DeserializeOwned;
use uuid::Uuid;

use super::{Error, Result};

const ID_LEN: usize = 8;

/// A key that is derived from one `secret_key`.
struct Key {
    /// Each sealed value starts with this, which says which key opens it.
    id: [u8; ID_LEN],
    cipher: Cipher,
}

impl Key {
    fn derive(secret: &Secret) -> Self {
        fn part<const N: usize>(secret: &Secret, purpose: &[u8]) -> [u8; N] {
            let tag = hmac::sign(&hmac::Key::new(hmac::HMAC_SHA256, secret.expose().as_bytes()), purpose);
            std::array::from_fn(|index| tag.as_ref()[index])
        }
        Self { id: part(secret, b"cfleet key id"), cipher: Cipher::new(part(secret, b"cfleet key")) }
    }
}

/// The current key, followed by earlier ones. Values are sealed under the first, and any of them can open a value.
pub struct Keyring(Vec<Key>);

impl Keyring {
    pub fn new(secrets: &[Secret]) -> Self {
        Self(secrets.iter().map(Key::derive).collect())
    }

    /// Returns the bytes with which every value that is sealed under the current key starts.
    pub fn current_id(&self) -> &[u8] {
        &self.0[0].id
    }

    /// Encrypts a value for the row with the id `row`.
    pub fn seal(&self, row: Uuid, plain: &[u8]) -> Vec<u8> {
        work_on_bytes(plain.len(), || self.seal_written(row, |buffer| buffer.extend_from_slice(plain)))
    }

    /// Encrypts in place what `write` appends to the buffer, since the value may be too large to copy.
    fn seal_written(&self, row: Uuid, write: impl FnOnce(&mut Vec<u8>)) -> Vec<u8> {
        let nonce = random_bytes::<NONCE_LEN>();
        let mut sealed = [self.current_id(), &nonce].concat();
        write(&mut sealed);
        let plain = &mut sealed[ID_LEN + NONCE_LEN..];
        let tag = self.0[0].cipher.encrypt(nonce, row.as_bytes(), plain);
        sealed.extend(tag);
        sealed
    }

    /// Decrypts a value that was sealed for the row with the id `row`.
    pub fn open(&self, row: Uuid, sealed: &[u8]) -> Result<Vec<u8>> {
        let damaged = || Error::Unreadable("it is damaged".into());
        let (id, rest) = sealed.split_first_chunk::<ID_LEN>().ok_or_else(damaged)?;
        let (nonce, ciphertext) = rest.split_first_chunk::<NONCE_LEN>().ok_or_else(damaged)?;
        let unknown = || Error::Unreadable("it was encrypted under another `secret_key`".into());
        let key = self.0.iter().find(|key| key.id == *id).ok_or_else(unknown)?;
        work_on_bytes(ciphertext.len(), || key.cipher.decrypt(*nonce, row.as_bytes(), ciphertext))
            .ok_or_else(damaged)
    }

    pub fn seal_json(&self, row: Uuid, value: &impl Serialize) -> Vec<u8> {
        self.seal_written(row, |buffer| {
            serde_json::to_writer(buffer, value).expect("stored types have only text keys")
        })
    }

    pub fn open_json<T: DeserializeOwned>(&self, row: Uuid, sealed: &[u8]) -> Result<T> {
        let json = self.open(row, sealed)?;
        work_on_bytes(json.len(), || serde_json::from_slice(&json))
            .map_err(|_| Error::Unreadable("it has an unknown form".into()))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_value_opens_only_in_its_row_and_with_its_key() {
        let old = Secret::random();
        let new = Secret::random();
        let row = Uuid::new_v4();
        let sealed = Keyring::new(std::slice::from_ref(&old)).seal(row, b"password");
        let both = Keyring::new(&[new.clone(), old]);
        assert_eq!(both.open(row, &sealed).unwrap(), b"password");
        assert!(both.open(Uuid::new_v4(), &sealed).is_err());
        assert!(both.open(row, &sealed[..20]).is_err());
        assert!(Keyring::new(&[new]).open(row, &sealed).unwrap_err().to_string().contains("secret_key"));
    }
}
