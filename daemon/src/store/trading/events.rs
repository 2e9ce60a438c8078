//! Events about linked accounts.

use cfleet_api_types::{BrokerAccountId, EventKind};

use crate::store::Result;
use crate::store::database::{Executor, sql};
use crate::store::events::kind_columns;

/// Adds an event about an account, whose message is prefixed with the account's number.
pub(super) async fn add_event(
    executor: &impl Executor,
    account: BrokerAccountId,
    kind: EventKind,
    message: &str,
) -> Result<()> {
    let (kind, exact_kind) = kind_columns(kind);
    sql!(
        "insert into events (kind, exact_kind, message, user_id, account_id)
         select @kind, @exact_kind,
                format('Account %s (%s): %s', number, case when is_live then 'live' else 'demo' end, @message::text),
                user_id, id
         from broker_accounts where id = @account",
        account,
        kind,
        exact_kind,
        message,
    )
    .execute(executor)
    .await
}
