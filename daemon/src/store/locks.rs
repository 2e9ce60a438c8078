//! The locks that keep replicas from doing the same thing at once.

use cfleet_types::UserId;

use super::database::{Session, Statement, sql};
use super::{Result, Store};

/// The key of an advisory lock, which is "cfleet" in ASCII and then a number.
#[repr(i64)]
pub(super) enum Lock {
    /// A replica has this lock while it migrates the schema.
    Migration = 0x6366_6c65_6574_0001,
    /// A transaction has this lock while it places work, or changes whether a node takes any.
    Placement = 0x6366_6c65_6574_0002,
    /// A transaction has this lock while it changes which broker accounts exist, or which copies which.
    CopyPaths = 0x6366_6c65_6574_0003,
    /// A transaction has this lock while it turns pending events into notifications.
    Notifications = 0x6366_6c65_6574_0004,
}

impl Lock {
    /// Waits for the lock, and keeps it until the transaction ends.
    pub(super) async fn take(self, session: &Session) -> Result<()> {
        sql!("select pg_advisory_xact_lock(@key)", key = self as i64).prepared().execute(session).await
    }
}

/// Locks the user's row until the transaction ends, so that such transactions of one user happen one at a time.
pub(super) async fn lock_user(session: &Session, user: UserId) -> Result<()> {
    sql!("select from users where id = @user for no key update", user).execute(session).await
}

impl Store {
    /// Runs a statement under the placement lock. Once this returns, no replica places work by what was there before.
    pub(super) async fn execute_between_placements(&self, statement: Statement<'_>) -> Result<()> {
        let write = |session: Session| async move {
            Lock::Placement.take(&session).await?;
            statement.execute(&session).await
        };
        self.db.transaction(write).await?;
        self.signals.wake_queue();
        Ok(())
    }
}
