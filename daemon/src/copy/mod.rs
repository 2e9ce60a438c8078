//! The I/O around the copy engine: the leases on profiles and watched accounts, and the hosts that run those.

mod account;
mod feed;
mod host;
mod mailbox;
mod peers;
mod records;
mod supervisor;

pub use self::supervisor::supervise;
