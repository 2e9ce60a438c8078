//! Keeps one account logged in, and passes its events to a host.

use std::sync::Arc;
use std::time::Duration;

use cfleet_api_types::BrokerAccount;
use cfleet_ctrader_open_api::{Account, Notice};
use cfleet_types::Backoff;
use tokio::sync::mpsc;
use tokio::time::{Instant, sleep};

use crate::brokers::Error;
use crate::context::Context;
use crate::store::{self, StoredTokens};

const LONGEST_PAUSE: Duration = Duration::from_secs(5);
const LOGIN_BACKOFF: Backoff = Backoff::new(Duration::from_millis(25), LONGEST_PAUSE);

/// What a feed tells its host.
pub enum News {
    /// The account is logged in, and from now on none of its notices is missed.
    LoggedIn(Account),
    /// The account is not logged in, for this reason.
    LoggedOut(String),
    Notice(Notice),
}

/// Logs the account in, again and again, until it is dropped. `tokens` are those that the host has read.
///
/// Refreshing the tokens logs the account out, but leaves the connection open. The new token is then read from the
/// store and used on the same connection. The store is asked only after a refusal, so a reconnect needs no Postgres.
///
/// The account waits for its turn to log in, unless the future that `until_urgent` makes ends first.
pub async fn feed<U: Future<Output = ()>>(
    context: Arc<Context>,
    account: BrokerAccount,
    tokens: store::Result<StoredTokens>,
    until_urgent: impl Fn() -> U,
    tell: impl Fn(News),
) {
    let mut stored =
        until_readable(&context, &account, tokens, |problem| tell(News::LoggedOut(problem))).await;
    let mut failures: u32 = 0;
    loop {
        let began = Instant::now();
        match start_up(&context, &account, &stored, until_urgent()).await {
            Ok((session, mut notices)) => {
                tell(News::LoggedIn(session));
                while let Some(notice) = notices.recv().await {
                    tell(News::Notice(notice));
                }
                tell(News::LoggedOut("Logging in again".into()));
                if began.elapsed() > LONGEST_PAUSE {
                    failures = 0;
                }
            }
            Err(Error::Broker(error @ cfleet_ctrader_open_api::Error::Refused { .. })) => {
                match context.store.tokens_of(account.id).await {
                    Ok(newer) if newer.link != stored.link || newer.version != stored.version => {
                        stored = newer;
                        failures = 0;
                    }
                    _ if !error.is_bad_token() => tell(News::LoggedOut(error.to_string())),
                    _ => {
                        tell(News::LoggedOut(format!("{error}; if this lasts, link the account again")));
                        context.store.refresh_refused_tokens(&stored).await.ok();
                    }
                }
            }
            Err(error) => tell(News::LoggedOut(error.to_string())),
        }
        // The first login after a logout is immediate.
        if let Some(earlier_failures) = failures.checked_sub(1) {
            sleep(LOGIN_BACKOFF.pause(earlier_failures)).await;
        }
        failures = failures.saturating_add(1);
    }
}

/// Reads the tokens until that works. So tokens that cannot be read delay only the accounts that need them.
async fn until_readable(
    context: &Context,
    account: &BrokerAccount,
    mut tokens: store::Result<StoredTokens>,
    report: impl Fn(String),
) -> StoredTokens {
    loop {
        match tokens {
            Ok(stored) => return stored,
            Err(error) => {
                report(format!("Its tokens cannot be read: {error}; if this lasts, link the account again"))
            }
        }
        sleep(LONGEST_PAUSE).await;
        tokens = context.store.tokens_of(account.id).await;
    }
}

/// Logs in and reads the symbols, taking turns with the other accounts on the connection.
async fn start_up(
    context: &Context,
    account: &BrokerAccount,
    stored: &StoredTokens,
    until_urgent: impl Future<Output = ()>,
) -> Result<(Account, mpsc::UnboundedReceiver<Notice>), Error> {
    let connection = context.brokers.connection_for(account)?;
    tokio::select! {
        biased;
        () = until_urgent => {}
        turn = connection.start_up_turn() => turn?,
    }
    let log_in = async {
        let (session, notices) =
            Account::log_in(connection, account.trader_id, &stored.tokens.access_token).await?;
        session.catalog().await?;
        Ok((session, notices))
    };
    connection.in_turn(log_in).await
}
