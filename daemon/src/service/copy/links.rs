//! Linking broker accounts, and reaching those that are linked.

use std::sync::Arc;

use cfleet_api_types::{BrokerAccount, Consent, Link, LinkId, NewLink, Page, PageQuery, Scope};
use cfleet_copy_engine::Catalog;
use cfleet_ctrader_open_api::Account;
use cfleet_ctrader_open_api::oauth::{self, Tokens};
use cfleet_types::{Secret, Text};
use futures_util::future::join_all;

use crate::brokers::{self, LinkError};
use crate::service::{Caller, Error, IdempotencyKey, Result, SINGLE_ITEM, Service, page_cursor};
use crate::store::Grant;

impl Service {
    /// Returns the URL of cTrader's page on which a user grants access to their accounts.
    pub fn consent(&self, _: &Caller, redirect_uri: Option<Text>) -> Result<Consent> {
        let redirect_uri = self.redirect_uri(redirect_uri)?;
        Ok(Consent {
            url: oauth::consent_url(
                &self.settings.copy.consent_url,
                self.context.brokers.application()?,
                redirect_uri.as_str(),
            ),
        })
    }

    pub async fn links(&self, caller: &Caller, page: &PageQuery) -> Result<Page<Link>> {
        Ok(self.store.links(caller.id(), None, page_cursor(page)?).await?)
    }

    pub async fn link(&self, caller: &Caller, id: LinkId) -> Result<Link> {
        self.store
            .links(caller.id(), Some(id), SINGLE_ITEM)
            .await?
            .items
            .pop()
            .ok_or_else(|| Error::no_such("link", id))
    }

    /// Links the accounts that an OAuth code, or a pasted pair of tokens, gives access to.
    pub async fn add_link(
        &self,
        caller: &Caller,
        request: NewLink,
        key: Option<IdempotencyKey>,
    ) -> Result<Link> {
        self.permit(caller, Scope::Trade, "Link broker accounts").await?;
        let id = LinkId(self.id_for(caller, key.as_ref(), &request).await?);
        // A code works once, so a repeated request must not try it again.
        if let Some(link) = self.store.links(caller.id(), Some(id), SINGLE_ITEM).await?.items.pop() {
            return Ok(link);
        }
        let is_pasted = request.code.is_none();
        let grant = self.grant(request).await?;
        let token = &grant.tokens.access_token;
        // Pasted tokens are tried before they are stored, since the user still has them. Tokens from a code exist only
        // here, so they are stored first.
        let listed = if is_pasted { Some(self.linked_accounts().accounts_of(token).await?) } else { None };
        self.store.add_link(caller.id(), id, &grant).await?;
        let outcome = match listed {
            Some(accounts) => self.linked_accounts().attach_accounts(id, &accounts).await,
            None => self.linked_accounts().complete(id, token).await,
        };
        if let Err(LinkError::NoAccounts | LinkError::LinkedByAnotherUser) = outcome {
            self.store.delete_link(id).await?.ok();
        }
        outcome?;
        self.link(caller, id).await
    }

    pub async fn refresh_link(&self, caller: &Caller, id: LinkId) -> Result<Link> {
        let link = self.link(caller, id).await?;
        self.permit(caller, Scope::Trade, format!("Refresh the link {id}")).await?;
        self.store.refresh_now(id).await?;
        Ok(link)
    }

    pub async fn delete_link(&self, caller: &Caller, id: LinkId) -> Result<()> {
        self.link(caller, id).await?;
        self.permit(caller, Scope::Trade, format!("Delete the link {id}")).await?;
        self.store.delete_link(id).await?.map_err(|user| {
            Error::Conflict(format!("{user} uses one of the accounts that were linked together"))
        })
    }

    /// Finds a linked account by its number or id, and refuses one that copying does not support. `field` names it in
    /// an error.
    pub(in crate::service) async fn broker_account(
        &self,
        caller: &Caller,
        field: &str,
        called: &str,
    ) -> Result<BrokerAccount> {
        let mut found = self.store.find_broker_accounts(caller.id(), called).await?;
        // The broker may have been unreachable when the account was linked.
        if found.iter().all(|account| account.currency.is_empty()) {
            let incomplete = self.store.claim_listings(Some(caller.id())).await?;
            let links = self.linked_accounts();
            join_all(incomplete.into_iter().map(|link| links.complete_unattended(link))).await;
            found = self.store.find_broker_accounts(caller.id(), called).await?;
        }
        let problem = match <[_; 1]>::try_from(found) {
            Ok([BrokerAccount { unfit: Some(reason), .. }]) => {
                format!("{called} cannot be used, because {reason}")
            }
            Ok([account]) => return Ok(account),
            Err(none) if none.is_empty() => {
                format!("no linked account is {called}; link it first, as `cfleet copy link` does")
            }
            Err(_) => format!("several linked accounts have the number {called}; use the id of one"),
        };
        Err(Error::Invalid(format!("{field}: {problem}")))
    }

    /// Reads the symbols that the account's broker offers.
    pub(super) async fn catalog(&self, account: &BrokerAccount) -> Result<Arc<Catalog>> {
        Ok(self.session(account).await?.catalog().await.map_err(brokers::Error::from)?)
    }

    /// Logs in to the account over the cTrader Open API.
    pub(super) async fn session(&self, account: &BrokerAccount) -> Result<Account> {
        let token = self.store.tokens_of(account.id).await?.tokens.access_token;
        let (session, _) = self.context.brokers.log_in(account, &token).await?;
        Ok(session)
    }

    /// Returns the tokens that the request contains, or exchanges its code for tokens.
    async fn grant(&self, request: NewLink) -> Result<Grant> {
        match request {
            NewLink {
                code: Some(code),
                redirect_uri,
                access_token: None,
                refresh_token: None,
                expires_in: None,
            } => {
                let code = code_in(&code)?;
                let redirect_uri = self.redirect_uri(redirect_uri)?;
                let grant = oauth::Grant::Code { code: &code, redirect_uri: redirect_uri.as_str() };
                let exchanged = oauth::exchange(
                    &self.settings.copy.token_url,
                    self.context.brokers.application()?,
                    grant,
                )
                .await;
                let (tokens, lifetime) = exchanged.map_err(|error| match error {
                    oauth::Error::Denied(_) => {
                        Error::Invalid(format!("code: {error}; a code works once, and for a minute"))
                    }
                    failure => brokers::Error::from(failure).into(),
                })?;
                Ok(Grant { tokens, lifetime: Some(lifetime) })
            }
            NewLink {
                code: None,
                access_token: Some(access),
                refresh_token: Some(refresh),
                expires_in,
                ..
            } => {
                let tokens = Tokens {
                    access_token: access.expose().trim().into(),
                    refresh_token: refresh.expose().trim().into(),
                };
                Ok(Grant { tokens, lifetime: expires_in.map(|duration| duration.0) })
            }
            _ => Err(Error::Invalid("Give either `code`, or `accessToken` and `refreshToken`".into())),
        }
    }

    fn redirect_uri(&self, given: Option<Text>) -> Result<Text> {
        let uri = given.or_else(|| self.settings.copy.redirect_uri.clone());
        uri.ok_or_else(|| {
            Error::Invalid(
                "redirectUri: give one that is registered for the application, or set `copy.redirect_uri`"
                    .into(),
            )
        })
    }
}

/// Extracts the OAuth code. People paste either the code itself, or the whole address that the consent led to.
fn code_in(pasted: &Secret) -> Result<Secret> {
    let Ok(address) = url::Url::parse(pasted.expose().trim()) else {
        return Ok(pasted.expose().trim().into());
    };
    let code = address.query_pairs().find(|(key, _)| key == "code").map(|(_, code)| Secret::from(&*code));
    code.ok_or_else(|| Error::Invalid("code: that address has none; was access granted?".into()))
}
