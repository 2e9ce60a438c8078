//! Finds out from the broker which accounts a link opens. What cannot be found out at once is asked again later.

use cfleet_api_types::{BrokerAccount, BrokerAccountId, LinkId};
use cfleet_copy_engine::TraderId;
use cfleet_ctrader_open_api::wire::{ClientPermissionScope, CtidTraderAccount};
use cfleet_types::Secret;
use futures_util::future::join_all;

use crate::copy;
use crate::service::{Error, Result, Service};
use crate::store::StoredTokens;

impl Service {
    /// An account that the broker does not open is listed too, as unfit and without a currency.
    pub(super) async fn accounts_of(
        &self,
        token: &Secret,
    ) -> std::result::Result<Vec<BrokerAccount>, copy::Error> {
        let listed = self.brokers.connection(false)?.accounts(token).await?;
        let may_trade = listed.permission_scope != Some(ClientPermissionScope::View.into());
        Ok(join_all(
            listed.ctid_trader_account.iter().map(|account| self.describe(account, token, may_trade)),
        )
        .await)
    }

    pub(super) async fn attach_accounts(&self, link: LinkId, accounts: &[BrokerAccount]) -> Result<()> {
        if accounts.is_empty() {
            return Err(Error::Invalid(
                "The consent covers no account; tick at least one when granting access".into(),
            ));
        }
        let is_free = self.store.attach_accounts(link, accounts).await?;
        is_free
            .then_some(())
            .ok_or_else(|| Error::Conflict("One of these accounts is linked by another user".into()))
    }

    /// Asks about the accounts of a link whose tokens are stored. A failure of the broker becomes the link's problem.
    pub(super) async fn complete_link(&self, link: LinkId, token: &Secret) -> Result<()> {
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

    /// As [`Self::complete_link`], when nobody is waiting for the outcome.
    pub async fn complete_link_later(&self, StoredTokens { link, tokens, .. }: StoredTokens) {
        if let Err(error) = self.complete_link(link, &tokens.access_token).await {
            tracing::warn!(%link, "cannot complete a link: {error}");
            self.store.record_failed_listing(link, &error.to_string()).await.ok();
        }
    }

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
        let described =
            async { Ok::<_, copy::Error>(self.brokers.log_in(&account, token).await?.0.describe().await?) };
        match described.await {
            Ok(facts) => BrokerAccount {
                broker: facts.broker,
                currency: facts.currency,
                unfit: facts.unfit.map(str::to_owned),
                can_trade: may_trade && facts.can_trade,
                ..account
            },
            Err(error) => {
                BrokerAccount { unfit: Some(format!("it could not be read yet: {error}")), ..account }
            }
        }
    }
}
