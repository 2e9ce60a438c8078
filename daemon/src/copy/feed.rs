//! Keeps one account of a profile logged in, and passes its events to the host.

use std::sync::Arc;
use std::time::Duration;

use cfleet_api_types::BrokerAccount;
use cfleet_copy_engine::{Input, Party};
use cfleet_ctrader_open_api::{Account, Notice};
use tokio::sync::mpsc;
use tokio::time::{Instant, sleep};

use super::Error;
use super::host::{Mailbox, Message};
use crate::service::Service;
use crate::store::{self, StoredTokens};

const FIRST_PAUSE: Duration = Duration::from_millis(25);
const LONGEST_PAUSE: Duration = Duration::from_secs(5);

/// A refresh logs the account out, but leaves the connection. The new token is then read from the
/// store and used on the same one. The store is asked only then, so a reconnect needs no Postgres.
pub async fn feed(
    service: Arc<Service>,
    party: Party,
    account: BrokerAccount,
    tokens: store::Result<StoredTokens>,
    host: Mailbox,
) {
    let mut stored =
        until_readable(&service, &account, tokens, |problem| host.post(Message::LoggedOut(party, problem)))
            .await;
    let mut pause = Duration::ZERO;
    loop {
        let began = Instant::now();
        match start_up(&service, &account, &stored).await {
            Ok((session, mut notices)) => {
                host.post(Message::LoggedIn(party, session));
                while let Some(notice) = notices.recv().await {
                    host.post(Message::Input(match notice {
                        Notice::Event(event) => Input::Event(party, event),
                        Notice::SymbolsChanged => Input::SymbolsChanged(party),
                    }));
                }
                host.post(Message::LoggedOut(party, "Logging in again".into()));
                if began.elapsed() > LONGEST_PAUSE {
                    pause = Duration::ZERO;
                }
            }
            Err(Error::Broker(error @ cfleet_ctrader_open_api::Error::Refused { .. })) => {
                match service.store.tokens_of(account.id).await {
                    Ok(newer) if (newer.link, newer.version) != (stored.link, stored.version) => {
                        (stored, pause) = (newer, Duration::ZERO)
                    }
                    _ if !error.is_bad_token() => host.post(Message::LoggedOut(party, error.to_string())),
                    _ => {
                        host.post(Message::LoggedOut(
                            party,
                            format!("{error}; if this lasts, link the account again"),
                        ));
                        service.store.suspect_tokens(&stored).await.ok();
                    }
                }
            }
            Err(error) => host.post(Message::LoggedOut(party, error.to_string())),
        }
        sleep(pause).await;
        pause = (pause * 2).clamp(FIRST_PAUSE, LONGEST_PAUSE);
    }
}

/// Tokens that cannot be read hold up only the accounts that need them.
async fn until_readable(
    service: &Service,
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
        tokens = service.store.tokens_of(account.id).await;
    }
}

async fn start_up(
    service: &Service,
    account: &BrokerAccount,
    stored: &StoredTokens,
) -> Result<(Account, mpsc::UnboundedReceiver<Notice>), Error> {
    let connection = service.brokers.connection(account.is_live)?;
    let log_in = async {
        let (session, notices) =
            Account::log_in(connection, account.trader_id, &stored.tokens.access_token).await?;
        session.catalog().await?;
        Ok((session, notices))
    };
    connection.in_turn(log_in).await
}
