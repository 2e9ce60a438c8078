//! XChaCha20-Poly1305 on whole values.
//!
//! The library's code is generic, and so is compiled with the crate that calls it. This crate is optimised even in a
//! debug build, where a large file would otherwise take many seconds.

use chacha20poly1305::XChaCha20Poly1305;
use chacha20poly1305::aead::{Aead, AeadInOut, KeyInit, Payload};

/// The length of a nonce in bytes. It is long enough for nonces to be chosen at random.
pub const NONCE_LEN: usize = 24;

/// Authenticated encryption under one key.
pub struct Cipher(XChaCha20Poly1305);

impl Cipher {
    /// Prepares the cipher for a 256-bit key.
    pub fn new(key: [u8; 32]) -> Self {
        Self(XChaCha20Poly1305::new(&key.into()))
    }

    /// Encrypts in place, and returns the tag that must follow. `context` is authenticated, but not stored.
    pub fn encrypt(&self, nonce: [u8; NONCE_LEN], context: &[u8], text: &mut [u8]) -> [u8; 16] {
        let tag = self.0.encrypt_inout_detached(&nonce.into(), context, text.into());
        tag.expect("no value is near the cipher's limit").into()
    }

    /// Decrypts a text that is followed by its tag. Returns `None` if the text, the tag or the context has changed.
    pub fn decrypt(&self, nonce: [u8; NONCE_LEN], context: &[u8], tagged_text: &[u8]) -> Option<Vec<u8>> {
        self.0.decrypt(&nonce.into(), Payload { msg: tagged_text, aad: context }).ok()
    }
}
