//! The parts of the Open API's schema that cfleet uses. A test compares them with Spotware's SDK.

/// Declares protobuf messages. One with a number is a [`Payload`] of that type.
macro_rules! messages {
    ($($name:ident $(= $kind:literal)? { $(#[$($format:tt)+] $field:ident: $type:ident $(<$item:ident>)?,)* })+) => {$(
        #[derive(Clone, PartialEq, prost::Message)]
        pub struct $name {
            $(#[$($format)+] pub $field: $type $(<$item>)?,)*
        }

        $(impl super::Payload for $name {
            const KIND: u32 = $kind;
        })?
    )+};
}

macro_rules! enumerations {
    ($($name:ident { $($variant:ident = $number:literal),+ })+) => {$(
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

pub trait Payload: Message + Default {
    const KIND: u32;
}

/// The envelope of every message.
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
    pub fn of<P: Payload>(payload: &P) -> Self {
        Self { payload_type: P::KIND, payload: Some(payload.encode_to_vec()), client_msg_id: None }
    }

    /// `None` if it holds something else.
    pub fn open<P: Payload>(&self) -> Option<P> {
        (self.payload_type == P::KIND).then(|| P::decode(self.payload()).ok())?
    }
}

/// Each frame follows its length, in four bytes, big-endian.
pub fn codec() -> LengthDelimitedCodec {
    LengthDelimitedCodec::builder().max_frame_length(MAX_FRAME_BYTES).new_codec()
}
