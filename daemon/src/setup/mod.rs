//! `cfleetd init`, `invite`, `reset-owner`, `certificate` and `doctor`.

mod certificate;
mod doctor;
mod init;
mod invite;
mod owner;

pub use self::certificate::CertificateCommand;
pub use self::doctor::doctor;
pub use self::init::Init;
pub use self::invite::invite;
pub use self::owner::reset_owner;
