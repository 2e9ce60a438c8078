//! A container's output, copied from Docker into a spool that any number of readers can follow.
//!
//! Docker's log has no stable positions and loses its start when it rotates. The spool gives every
//! byte an offset that never changes, so a reader can resume after any break, or continue in the
//! copy that the coordinator stored.

mod copier;
mod ctrader;
mod cursor;
mod spool;

pub use self::copier::LogCopier;
pub use self::ctrader::CtraderOutput;
pub use self::spool::{OutputSummary, ReadMode, Spool};
