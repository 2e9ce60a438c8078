//! A user's library: the cTrader accounts that bots log in to, and the uploaded cBots.

use cfleet_api_types::{Account, AccountId, Cbot, CbotId, NewAccount, NewCbot, Page, PageQuery, Scope};
use cfleet_types::{Fingerprint, Secret};

use super::{Caller, Error, IdempotencyKey, Result, Service, page_cursor};
use crate::store::Addition;

const LONGEST_PASSWORD: usize = 1024;

impl Service {
    pub async fn accounts(&self, caller: &Caller, page: &PageQuery) -> Result<Page<Account>> {
        Ok(self.store.accounts(caller.id(), page_cursor(page)?).await?)
    }

    /// Finds an account by its id, number or name.
    pub async fn account(&self, caller: &Caller, called: &str) -> Result<Account> {
        match <[Account; 1]>::try_from(self.store.find_accounts(caller.id(), called).await?) {
            Ok([account]) => Ok(account),
            Err(none) if none.is_empty() => Err(Error::NotFound(format!(
                "There is no account {called}; store it first, as `cfleet account add` does"
            ))),
            Err(_) => Err(Error::Invalid(format!(
                "account: several are called {called}; use the name or id of one"
            ))),
        }
    }

    pub async fn add_account(
        &self,
        caller: &Caller,
        request: NewAccount,
        key: Option<IdempotencyKey>,
    ) -> Result<Account> {
        self.permit(caller, Scope::Trade, format!("Store the account {}", request.number)).await?;
        if let Some(password) = &request.password {
            check_password(password)?;
        }
        let id = AccountId(self.id_for(caller, key.as_ref(), &request).await?);
        match self.store.add_account(caller.id(), id, &request).await? {
            Addition::Added => self.account(caller, &id.to_string()).await,
            Addition::Taken => Err(Error::Conflict(
                "An account with this number and broker, or this name, is stored already".into(),
            )),
            Addition::NeedsPassword => {
                Err(Error::Invalid(format!("password: is needed for the first account of {}", request.ctid)))
            }
        }
    }

    /// Replaces the password for every account of the same cTID (cTrader's login). Each instance uses it from its
    /// next attempt on.
    pub async fn set_password(&self, caller: &Caller, account: &str, password: &Secret) -> Result<()> {
        check_password(password)?;
        let account = self.account(caller, account).await?;
        self.permit(caller, Scope::Trade, format!("Replace the password of the account {}", account.number))
            .await?;
        Ok(self.store.set_password(caller.id(), &account.ctid, password).await?)
    }

    pub async fn delete_account(&self, caller: &Caller, called: &str) -> Result<()> {
        let account = self.account(caller, called).await?;
        self.permit(caller, Scope::Trade, format!("Delete the account {}", account.number)).await?;
        if !self.store.delete_account(caller.id(), account.id).await? {
            return Err(in_use("account"));
        }
        Ok(())
    }

    pub async fn cbots(&self, caller: &Caller, page: &PageQuery) -> Result<Page<Cbot>> {
        Ok(self.store.cbots(caller.id(), page_cursor(page)?).await?)
    }

    /// Finds a cBot by its id, or its latest version by its name.
    pub async fn cbot(&self, caller: &Caller, called: &str) -> Result<Cbot> {
        self.store.find_cbot(caller.id(), called).await?.ok_or_else(|| Error::no_such("cBot", called))
    }

    /// Stores a version of a cBot. This needs no idempotency key, because the same name and content are stored only
    /// once.
    pub async fn add_cbot(&self, caller: &Caller, request: NewCbot) -> Result<Cbot> {
        // Both runs and backtests begin with an upload, so either scope allows it.
        let scope = if caller.may(Scope::Trade) { Scope::Trade } else { Scope::Backtest };
        self.permit(caller, scope, format!("Upload the cBot {}", request.name)).await?;
        if request.content.is_empty() {
            return Err(Error::Invalid("content: the file is empty".into()));
        }
        let stored = self.store.find_cbot(caller.id(), request.name.as_str()).await?;
        // Every start from a file uploads it again, which adds nothing.
        if stored.is_none_or(|stored| stored.sha256 != Fingerprint::of(&request.content)) {
            self.check_quota(caller, request.content.len()).await?;
        }
        Ok(self.store.add_cbot(caller.id(), CbotId::random(), &request).await?)
    }

    pub async fn delete_cbot(&self, caller: &Caller, called: &str) -> Result<()> {
        let cbot = self.cbot(caller, called).await?;
        self.permit(caller, Scope::Backtest, format!("Delete the cBot {} ({})", cbot.name, cbot.id)).await?;
        if !self.store.delete_cbot(cbot.id).await? {
            return Err(in_use("cBot"));
        }
        Ok(())
    }
}

/// Checks that the cTrader CLI can take the password, which it reads from a file of one line.
fn check_password(password: &Secret) -> Result<()> {
    let text = password.expose();
    if !(1..=LONGEST_PASSWORD).contains(&text.len()) || text.contains(char::is_control) {
        return Err(Error::Invalid(format!(
            "password: must be one line of 1 to {LONGEST_PASSWORD} characters"
        )));
    }
    Ok(())
}

fn in_use(what: &str) -> Error {
    Error::Conflict(format!("An unfinished instance or sweep uses this {what}; stop it first"))
}
