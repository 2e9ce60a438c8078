//! The parts of the Open API's schema that cfleet uses. A test compares them with Spotware's SDK.
//!
//! Each type has Spotware's name without the prefix `ProtoOA`. Volumes are in hundredths of a unit, timestamps are in
//! milliseconds since the Unix epoch, and amounts of money are scaled by their `money_digits`.

/// Declares protobuf messages. One with a number is a [`Payload`] of that type.
macro_rules! messages {
    ($(
        $(#[$doc:meta])*
        $name:ident $(= $kind:literal)? { $(#[$($format:tt)+] $field:ident: $type:ident $(<$item:ident>)?,)* }
    )+) => {$(
        $(#[$doc])*
        #[allow(missing_docs, reason = "the fields are Spotware's, and its schema documents them")]
        #[derive(Clone, PartialEq, prost::Message)]
        pub struct $name {
            $(#[$($format)+] pub $field: $type $(<$item>)?,)*
        }

        $(impl super::Payload for $name {
            const KIND: u32 = $kind;
        })?
    )+};
}

/// Declares protobuf enums.
macro_rules! enumerations {
    ($($(#[$doc:meta])* $name:ident { $($variant:ident = $number:literal),+ })+) => {$(
        $(#[$doc])*
        #[allow(missing_docs, reason = "the variants are Spotware's, and its schema documents them")]
        #[derive(Debug, Clone, Copy, PartialEq, Eq, prost::Enumeration)]
        #[repr(i32)]
        pub enum $name {
            $($variant = $number),+
        }
    )+};
}

mod messages;
mod models;

use prost::Message;
use tokio_util::codec::LengthDelimitedCodec;

pub use self::messages::*;
pub use self::models::*;

const MAX_FRAME_BYTES: usize = 15_000_000;

/// A message that can travel in a [`Frame`].
pub trait Payload: Message + Default {
    /// The number by which a frame says that it contains this message.
    const KIND: u32;
}

/// The envelope of every message. An answer repeats the `client_msg_id` of its request.
#[allow(missing_docs, reason = "the test that reads this file expects no comments between the fields")]
#[derive(Clone, PartialEq, Message)]
pub struct Frame {
    #[prost(uint32, required, tag = 1)]
    pub payload_type: u32,
    #[prost(bytes = "vec", optional, tag = 2)]
    pub payload: Option<Vec<u8>>,
    #[prost(string, optional, tag = 3)]
    pub client_msg_id: Option<String>,
}

impl Frame {
    /// Wraps a message, with no `client_msg_id` yet.
    pub fn of<P: Payload>(payload: &P) -> Self {
        Self { payload_type: P::KIND, payload: Some(payload.encode_to_vec()), client_msg_id: None }
    }

    /// Decodes the message. Returns `None` if the frame contains another type, or is malformed.
    pub fn open<P: Payload>(&self) -> Option<P> {
        if self.payload_type == P::KIND { P::decode(self.payload()).ok() } else { None }
    }
}

/// Returns the framing of the stream, in which each frame follows its length as four big-endian bytes.
pub fn codec() -> LengthDelimitedCodec {
    LengthDelimitedCodec::builder().max_frame_length(MAX_FRAME_BYTES).new_codec()
}
