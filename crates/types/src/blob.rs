//! File contents, which JSON carries as base64.

use std::fmt;
use std::str::FromStr;

use base64::display::Base64Display;
use base64::prelude::{BASE64_STANDARD, Engine};
use bytes::Bytes;

use crate::{Invalid, MIB, json_as_text};

/// The contents of a file. A clone shares the bytes, and `Debug` shows only their number.
#[derive(Clone, PartialEq, Eq)]
pub struct Blob(Bytes);

impl Blob {
    /// The size of the largest file, in bytes.
    pub const MAX_LEN: usize = 32 * MIB;

    /// Wraps the bytes, or fails if there are more than [`Self::MAX_LEN`].
    pub fn new(bytes: impl Into<Bytes>) -> Result<Self, Invalid> {
        let bytes = bytes.into();
        if bytes.len() > Self::MAX_LEN {
            return Err(Invalid(format!("the file is larger than {} MiB", Self::MAX_LEN / MIB)));
        }
        Ok(Self(bytes))
    }
}

impl std::ops::Deref for Blob {
    type Target = [u8];
    fn deref(&self) -> &[u8] {
        &self.0
    }
}

impl fmt::Display for Blob {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        Base64Display::new(&self.0, &BASE64_STANDARD).fmt(f)
    }
}

impl fmt::Debug for Blob {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "<{} bytes>", self.0.len())
    }
}

impl FromStr for Blob {
    type Err = Invalid;

    /// Line breaks are allowed, because `base64` wraps its output by default.
    fn from_str(text: &str) -> Result<Self, Invalid> {
        let decoded = if text.contains('\r') || text.contains('\n') {
            BASE64_STANDARD.decode(text.replace(['\r', '\n'], ""))
        } else {
            BASE64_STANDARD.decode(text)
        };
        Self::new(decoded.map_err(|_| Invalid("the content is not standard, padded base64".into()))?)
    }
}

json_as_text!(Blob, |schema| schema.description(Some("A file in base64, of at most 32 MiB once decoded.")));
