//! This replica's two connections to cTrader. Each is opened when it is first needed.

mod links;

use std::sync::{Arc, OnceLock};

use cfleet_api_types::BrokerAccount;
use cfleet_ctrader_open_api::{Account, Application, Connection, Notice};
use cfleet_types::Secret;
use tokio::sync::mpsc;

pub use self::links::{LinkError, LinkedAccounts};
use crate::settings::Settings;

#[derive(Debug, thiserror::Error)]
pub enum Error {
    #[error("This replica has no Open API application; set `copy.client_id` and `copy.client_secret`")]
    NoApplication,
    #[error(transparent)]
    Broker(#[from] cfleet_ctrader_open_api::Error),
    #[error(transparent)]
    OAuth(#[from] cfleet_ctrader_open_api::oauth::Error),
}

pub struct Brokers {
    settings: Arc<Settings>,
    live: OnceLock<Connection>,
    demo: OnceLock<Connection>,
}

impl Brokers {
    pub fn new(settings: Arc<Settings>) -> Self {
        Self { settings, live: OnceLock::new(), demo: OnceLock::new() }
    }

    pub fn application(&self) -> Result<&Application, Error> {
        self.settings.copy.application.as_ref().ok_or(Error::NoApplication)
    }

    pub fn connection(&self, is_live: bool) -> Result<&Connection, Error> {
        let (copy, application) = (&self.settings.copy, self.application()?);
        let (slot, endpoint) =
            if is_live { (&self.live, &copy.live_endpoint) } else { (&self.demo, &copy.demo_endpoint) };
        Ok(slot.get_or_init(|| Connection::open(endpoint.clone(), application.clone())))
    }

    pub async fn log_in(
        &self,
        account: &BrokerAccount,
        token: &Secret,
    ) -> Result<(Account, mpsc::UnboundedReceiver<Notice>), Error> {
        Ok(Account::log_in(self.connection(account.is_live)?, account.trader_id, token).await?)
    }
}
