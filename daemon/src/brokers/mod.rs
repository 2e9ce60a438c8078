//! This replica's two connections to cTrader. Each is opened when it is first needed.

mod figures;
mod links;

use std::sync::{Arc, OnceLock};

use cfleet_api_types::{BrokerAccount, BrokerAccountId};
use cfleet_ctrader_open_api::wire::ClientPermissionScope;
use cfleet_ctrader_open_api::{Account, Application, Connection, Endpoint, Notice};
use cfleet_types::Secret;
use tokio::sync::mpsc;

pub use self::figures::{AccountStatement, Figures};
pub use self::links::{LinkError, LinkedAccounts};
use crate::limits::KeyedSemaphore;
use crate::settings::Settings;

/// Why something could not be asked of cTrader.
#[derive(Debug, thiserror::Error)]
pub enum Error {
    #[error("This replica has no Open API application; set `copy.client_id` and `copy.client_secret`")]
    NoApplication,
    #[error(transparent)]
    Broker(#[from] cfleet_ctrader_open_api::Error),
    #[error(transparent)]
    OAuth(#[from] cfleet_ctrader_open_api::oauth::Error),
}

/// The connections to the live and the demo endpoint, which all of this replica's users share.
pub struct Brokers {
    settings: Arc<Settings>,
    live: OnceLock<Connection>,
    demo: OnceLock<Connection>,
    /// Lets one reading of each account's figures go on at a time.
    readings: KeyedSemaphore<BrokerAccountId, 1>,
}

impl Brokers {
    pub fn new(settings: Arc<Settings>) -> Self {
        Self { settings, live: OnceLock::new(), demo: OnceLock::new(), readings: KeyedSemaphore::default() }
    }

    /// Returns the Open API application from the settings, if one is configured.
    pub fn application(&self) -> Result<&Application, Error> {
        self.settings.copy.application.as_ref().ok_or(Error::NoApplication)
    }

    /// Returns the connection that serves this account. Live and demo accounts have separate endpoints.
    pub fn connection_for(&self, account: &BrokerAccount) -> Result<&Connection, Error> {
        if account.is_live {
            self.get_or_open(&self.live, &self.settings.copy.live_endpoint)
        } else {
            self.demo_connection()
        }
    }

    fn demo_connection(&self) -> Result<&Connection, Error> {
        self.get_or_open(&self.demo, &self.settings.copy.demo_endpoint)
    }

    fn get_or_open<'a>(
        &self,
        slot: &'a OnceLock<Connection>,
        endpoint: &Endpoint,
    ) -> Result<&'a Connection, Error> {
        let application = self.application()?;
        Ok(slot.get_or_init(|| Connection::open(endpoint.clone(), application.clone())))
    }

    /// Whether a token's consent allows trading, and not only viewing.
    pub async fn allows_trading(&self, token: &Secret) -> Result<bool, Error> {
        let listed = self.demo_connection()?.accounts(token).await?;
        Ok(listed.permission_scope != Some(ClientPermissionScope::View.into()))
    }

    /// Logs an account in, and returns it with the channel of its events.
    pub async fn log_in(
        &self,
        account: &BrokerAccount,
        token: &Secret,
    ) -> Result<(Account, mpsc::UnboundedReceiver<Notice>), Error> {
        Ok(Account::log_in(self.connection_for(account)?, account.trader_id, token).await?)
    }
}
