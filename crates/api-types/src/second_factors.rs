//! Second factors: the codes of an authenticator app (TOTP), and recovery codes.

use cfleet_types::Secret;
use serde::{Deserialize, Serialize};
use utoipa::ToSchema;

/// The detail of the 401 that a login gets if its password is right, and it lacks only a code.
pub const CODE_NEEDED: &str =
    "code: is needed; give the one that your authenticator app shows, or a recovery code";

/// A request to begin setting up a second factor.
#[derive(Debug, Serialize, Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
pub struct NewSecondFactor {
    /// Your password.
    pub password: Secret,
}

/// What an authenticator app needs in order to make codes.
#[derive(Debug, Serialize, Deserialize, ToSchema)]
pub struct SecondFactorKey {
    /// The key in base32, for typing into the app.
    pub key: Secret,
    /// The `otpauth:` address, for a QR code.
    pub uri: Secret,
}

/// A request to finish setting up a second factor.
#[derive(Debug, Serialize, Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
pub struct SecondFactorCode {
    /// The code that the app shows now.
    pub code: Secret,
}

/// The codes that stand in for a lost app.
#[derive(Debug, Serialize, Deserialize, ToSchema)]
#[serde(rename_all = "camelCase")]
pub struct RecoveryCodes {
    /// Each works once. They are shown only here.
    pub recovery_codes: Vec<Secret>,
}

/// A request to remove your second factor.
#[derive(Debug, Serialize, Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
pub struct SecondFactorRemoval {
    /// Your password.
    pub password: Secret,
    /// The code that the app shows now, or a recovery code.
    pub code: Secret,
}

/// The owner's rule about second factors.
#[derive(Debug, Serialize, Deserialize, ToSchema)]
#[serde(rename_all = "camelCase", deny_unknown_fields)]
pub struct SecondFactorRule {
    /// Whether a user who has no second factor can do nothing with a login but set one up.
    pub is_required: bool,
}
