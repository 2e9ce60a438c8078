//! A user's library: the cTrader accounts that bots log in to, and the uploaded cBots.

use cfleet_api_types::{Account, AccountId, Cbot, CbotId, NewAccount, NewCbot, Page, PageQuery, Scope};
use cfleet_types::{Fingerprint, Name, Secret, did_you_mean};

use super::{Caller, Error, IdempotencyKey, Result, Service, page_cursor};
use crate::store::Addition;

const LONGEST_PASSWORD: usize = 1024;
/// The fewest characters of an id or a digest that name a version.
const SHORTEST_VERSION: usize = 4;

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

    /// Finds a version of a cBot by its id or as `name@version`, or else the version that the name means.
    pub async fn cbot(&self, caller: &Caller, called: &str) -> Result<Cbot> {
        if let Some(cbot) = self.store.find_cbot(caller.id(), called).await? {
            return Ok(cbot);
        }
        let names = self.store.cbot_names(caller.id()).await?;
        let versioned = called.rsplit_once('@');
        let is_known =
            |name: &str| names.iter().any(|known| known.as_str().to_lowercase() == name.to_lowercase());
        let Some((name, version)) = versioned.filter(|(name, _)| is_known(name)) else {
            let hint =
                did_you_mean(versioned.map_or(called, |(name, _)| name), names.iter().map(Name::as_str));
            return Err(Error::no_such("cBot", format_args!("{called}{hint}")));
        };
        match <[Cbot; 1]>::try_from(self.store.find_versions(caller.id(), name, version).await?) {
            Ok([cbot]) if version.len() >= SHORTEST_VERSION => Ok(cbot),
            Err(none) if none.is_empty() => {
                Err(Error::NotFound(format!("{name} has no version {version}; see `cfleet cbot list`")))
            }
            _ => Err(Error::Invalid(format!("cbot: {called} is too short to name one version"))),
        }
    }

    /// Makes a cBot's name mean this version, whatever is uploaded later. The name decides what later runs trade, so
    /// this needs the right to trade.
    pub async fn pin_cbot(&self, caller: &Caller, called: &str) -> Result<Cbot> {
        let cbot = self.cbot(caller, called).await?;
        self.permit(caller, Scope::Trade, format!("Pin the cBot {} to {}", cbot.name, cbot.id.short()))
            .await?;
        self.check_upgraded("Pinning a version").await?;
        self.store.pin_cbot(caller.id(), &cbot.name, Some(cbot.id)).await?;
        self.cbot(caller, &cbot.id.to_string()).await
    }

    /// Lets the next upload move the cBot's name again.
    pub async fn unpin_cbot(&self, caller: &Caller, called: &str) -> Result<()> {
        let name = self.cbot(caller, called).await?.name;
        self.permit(caller, Scope::Trade, format!("Unpin the cBot {name}")).await?;
        Ok(self.store.pin_cbot(caller.id(), &name, None).await?)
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
        let digest = Fingerprint::of(&request.content).to_string();
        let stored = self.store.find_versions(caller.id(), request.name.as_str(), &digest).await?;
        // Every start from a file uploads it again, which adds nothing.
        if stored.is_empty() {
            self.check_quota(caller, request.content.len()).await?;
        }
        Ok(self.store.add_cbot(caller.id(), CbotId::random(), &request).await?)
    }

    pub async fn delete_cbot(&self, caller: &Caller, called: &str) -> Result<()> {
        let cbot = self.cbot(caller, called).await?;
        self.permit(caller, Scope::Backtest, format!("Delete the cBot {} ({})", cbot.name, cbot.id)).await?;
        if cbot.is_pinned {
            return Err(Error::Conflict(
                "This version is pinned; unpin it, or pin another one, first".into(),
            ));
        }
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
    Error::Conflict(format!("An unfinished instance, sweep or rollout uses this {what}; stop it first"))
}
