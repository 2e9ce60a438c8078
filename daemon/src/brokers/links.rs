//! Finds out from the broker which accounts a link opens. What cannot be found out at once is asked again later.

use cfleet_api_types::{BrokerAccount, BrokerAccountId, LinkId};
use cfleet_copy_engine::TraderId;
use cfleet_ctrader_open_api::wire::{ClientPermissionScope, CtidTraderAccount};
use cfleet_types::Secret;
use futures_util::future::join_all;

use super::{Brokers, Error};
use crate::store::{self, Store, StoredTokens};

/// Why a link's accounts were not stored.
#[derive(Debug, thiserror::Error)]
pub enum LinkError {
    #[error("The consent covers no account; tick at least one when granting access")]
    NoAccounts,
    #[error("One of these accounts is linked by another user")]
    LinkedByAnotherUser,
    #[error(transparent)]
    Store(#[from] store::Error),
}

/// Reads a link's accounts from the broker, and stores them.
pub struct LinkedAccounts<'a> {
    pub brokers: &'a Brokers,
    pub store: &'a Store,
}

impl LinkedAccounts<'_> {
    /// Reads the accounts that a token gives access to. One that cannot be read is listed too, as unsupported and
    /// without a currency.
    pub async fn accounts_of(&self, token: &Secret) -> Result<Vec<BrokerAccount>, Error> {
        // Either endpoint lists both the live and the demo accounts.
        let listed = self.brokers.demo_connection()?.accounts(token).await?;
        let may_trade = listed.permission_scope != Some(ClientPermissionScope::View.into());
        let descriptions =
            listed.ctid_trader_account.iter().map(|account| self.describe(account, token, may_trade));
        Ok(join_all(descriptions).await)
    }

    /// Stores the accounts as the link's, unless there are none or another user has linked one of them.
    pub async fn attach_accounts(&self, link: LinkId, accounts: &[BrokerAccount]) -> Result<(), LinkError> {
        if accounts.is_empty() {
            return Err(LinkError::NoAccounts);
        }
        let is_free = self.store.attach_accounts(link, accounts).await?;
        if is_free { Ok(()) } else { Err(LinkError::LinkedByAnotherUser) }
    }

    /// Asks about the accounts of a link whose tokens are stored. A failure of the broker becomes the link's problem.
    pub async fn complete(&self, link: LinkId, token: &Secret) -> Result<(), LinkError> {
        match self.accounts_of(token).await {
            Ok(accounts) => self.attach_accounts(link, &accounts).await,
            Err(error) => {
                let problem = format!(
                    "The tokens are stored, and their accounts will be read once that works: {error}"
                );
                Ok(self.store.record_failed_listing(link, &problem).await?)
            }
        }
    }

    /// Works like [`Self::complete`] when nobody awaits the outcome, so any failure is stored with the link.
    pub async fn complete_unattended(&self, StoredTokens { link, tokens, .. }: StoredTokens) {
        if let Err(error) = self.complete(link, &tokens.access_token).await {
            tracing::warn!(%link, "cannot complete a link: {error}");
            self.store.record_failed_listing(link, &error.to_string()).await.ok();
        }
    }

    /// Logs the account in to read its details. A failure becomes the reason why it is unsupported.
    async fn describe(&self, listed: &CtidTraderAccount, token: &Secret, may_trade: bool) -> BrokerAccount {
        let account = BrokerAccount {
            id: BrokerAccountId::random(),
            trader_id: TraderId(listed.ctid_trader_account_id.cast_signed()),
            number: listed.trader_login().to_string().parse().ok(),
            broker: None,
            is_live: listed.is_live(),
            currency: String::new(),
            unfit: None,
            can_trade: false,
        };
        let described = async {
            let (session, _notices) = self.brokers.log_in(&account, token).await?;
            Ok::<_, Error>(session.describe().await?)
        };
        match described.await {
            Ok(facts) => BrokerAccount {
                broker: facts.broker,
                currency: facts.currency,
                unfit: facts.unsupported_reason.map(str::to_owned),
                can_trade: may_trade && facts.can_trade,
                ..account
            },
            Err(error) => {
                BrokerAccount { unfit: Some(format!("it could not be read yet: {error}")), ..account }
            }
        }
    }
}
