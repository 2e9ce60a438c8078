//! The I/O around the copy engine: the leases on profiles, and the host that runs each leased profile.

mod feed;
mod host;
mod mailbox;
mod peers;
mod records;
mod supervisor;

pub use self::supervisor::supervise;
