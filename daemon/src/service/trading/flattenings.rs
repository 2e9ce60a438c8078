//! The kill switch. A flattening is stored before it is acknowledged, and the coordinators carry it out from there.

use cfleet_api_types::{
    BrokerAccount, Flattening, FlatteningId, FlatteningState, InstanceFilter, Page, PageQuery, Panic, Scope,
};
use cfleet_types::{InstanceId, Kind};

use super::Freshness;
use crate::decide::access::Need;
use crate::decide::definition::Definition;
use crate::service::{Caller, Error, Result, SINGLE_ITEM, Service, page_cursor};
use crate::store::{CurrentRun, NewFlattening};

const NEED: Need = Need::Stop(Scope::Trade);

impl Service {
    /// Stops the account's bots and copying, cancels its orders and closes all its positions.
    pub async fn flatten_account(&self, caller: &Caller, login: &str) -> Result<Flattening> {
        let account = self.linked_account(caller, login).await?;
        self.permit(caller, NEED, format!("Flatten the account {account}")).await?;
        self.begin_flattening(caller, &account, None).await
    }

    /// Stops a run, and then closes the positions and cancels the orders that are attributed to it.
    pub async fn flatten_run(&self, caller: &Caller, id: InstanceId) -> Result<Flattening> {
        let run = self.instance(caller, id).await?;
        self.permit(caller, NEED, format!("Stop the run {} and close its positions", run.label())).await?;
        let refusal = |cause: &str| {
            Error::Conflict(format!("{cause}, so nothing was done; a plain stop leaves its positions open"))
        };
        let cbot = run
            .cbot
            .as_ref()
            .filter(|_| run.kind == Kind::Run)
            .ok_or_else(|| refusal("It is not a live cBot"))?;
        let linked = self.trading_account_of(caller, cbot, Freshness::Stored).await?;
        let account = linked
            .ok_or_else(|| refusal(&format!("No one linked account has the number {}", cbot.account)))?
            .account;
        if account.unfit.is_some() {
            return Err(refusal(&format!("The positions of account {account} cannot be told apart by bot")));
        }
        let is_namesake = |other: &CurrentRun| {
            other.may_trade
                && other.id != id
                && other.name.as_ref().is_some_and(|name| is_same_name(name.as_str(), &run.label()))
        };
        if self.store.current_runs(caller.id()).await?.iter().any(is_namesake) {
            return Err(refusal("A run that may be trading has its name, and counts as the same bot"));
        }
        let flattening = self.begin_flattening(caller, &account, Some((id, run.label()))).await?;
        self.audited_apart(caller, self.stop(caller, id)).await?;
        Ok(flattening)
    }

    /// Flattens every linked account that cfleet can close positions on, and stops the bots on all others. What
    /// fails is named in the answer, and keeps nothing else from being done.
    pub async fn panic(&self, caller: &Caller) -> Result<Panic> {
        self.permit(caller, NEED, "Flatten all accounts").await?;
        let mut rows = self.store.trading_accounts(caller.id(), None).await?;
        // The others need a question to the broker, which must not delay these.
        rows.sort_by_key(|row| !row.account.can_trade);
        let (certain, doubtful) = rows.split_at(rows.partition_point(|row| row.account.can_trade));
        let mut panic = Panic::default();
        for row in certain {
            note_outcome(&mut panic, &row.account, self.begin_flattening(caller, &row.account, None).await);
        }
        if let Err(error) = self.stop_unflattened_runs(caller, &mut panic).await {
            panic.omissions.push(format!("Bots on the other accounts may still be trading. {error}"));
        }
        let attempts = doubtful.iter().map(|row| self.begin_flattening(caller, &row.account, None));
        for (row, outcome) in doubtful.iter().zip(futures_util::future::join_all(attempts).await) {
            note_outcome(&mut panic, &row.account, outcome);
        }
        Ok(panic)
    }

    /// Stops the bots that none of the panic's flattenings will stop, and notes what that leaves undone.
    async fn stop_unflattened_runs(&self, caller: &Caller, panic: &mut Panic) -> Result<()> {
        let links = self.store.account_links(caller.id()).await?;
        let mut page = PageQuery::LARGEST;
        let filter = InstanceFilter { kind: Some(Kind::Run), current: Some(true), ..Default::default() };
        loop {
            let Page { items, next } = self.instances(caller, &filter, &page).await?;
            for run in items.iter().filter(|run| !run.state.has_ended()) {
                let Some(cbot) = &run.cbot else { continue };
                let linked = Vec::from_iter(
                    links.iter().filter(|(login, _)| *login == cbot.account_id).map(|(_, id)| *id),
                );
                if !panic.flattenings.iter().any(|flattening| linked.contains(&flattening.account.id))
                    && let Err(error) = self.audited_apart(caller, self.stop(caller, run.id)).await
                {
                    panic.omissions.push(format!("The run {} may still be trading. {error}", run.label()));
                }
                if linked.is_empty() {
                    panic.omissions.push(format!(
                        "Account {} is not linked, so the positions of {} stay open",
                        cbot.account,
                        run.label()
                    ));
                }
            }
            let Some(cursor) = next else { return Ok(()) };
            page.cursor = Some(cursor);
        }
    }

    pub async fn flattenings(&self, caller: &Caller, page: &PageQuery) -> Result<Page<Flattening>> {
        Ok(self.store.flattenings(caller.id(), None, page_cursor(page)?).await?)
    }

    pub async fn flattening(&self, caller: &Caller, id: FlatteningId) -> Result<Flattening> {
        self.store
            .flattenings(caller.id(), Some(id), SINGLE_ITEM)
            .await?
            .items
            .pop()
            .ok_or_else(|| Error::no_such("flattening", id))
    }

    /// Ends a flattening. What it has stopped stays stopped. This leaves money at risk, so an operator may not do it.
    pub async fn cancel_flattening(&self, caller: &Caller, id: FlatteningId) -> Result<Flattening> {
        let flattening = self.flattening(caller, id).await?;
        let subject = flattening.subject();
        self.permit(caller, Scope::Trade, format!("Cancel the flattening of {subject}")).await?;
        if flattening.state == FlatteningState::Completed {
            return Err(Error::Conflict("The flattening is completed".into()));
        }
        let message = format!(
            "{} has cancelled the flattening of {subject}, so positions may stay open",
            caller.user.email
        );
        self.store.cancel_flattening(flattening.account.id, id, &message).await?;
        self.flattening(caller, id).await
    }

    /// Refuses to start a run under a name whose positions are being closed, since its own would be closed too.
    pub(in crate::service) async fn check_not_being_closed(
        &self,
        caller: &Caller,
        name: &str,
        run: &Definition,
    ) -> Result<()> {
        let Some(cbot) = run.cbot.as_ref().filter(|cbot| cbot.backtest.is_none()) else { return Ok(()) };
        let is_of_run =
            |one: &Flattening| one.run_name.as_ref().is_some_and(|closed| is_same_name(closed, name));
        let account = self.trading_account_of(caller, cbot, Freshness::Stored).await?;
        if account.is_some_and(|account| account.flattenings.iter().any(is_of_run)) {
            return Err(Error::Conflict(format!(
                "The positions of {name} are being closed; wait for that, or cancel it"
            )));
        }
        Ok(())
    }

    async fn begin_flattening(
        &self,
        caller: &Caller,
        account: &BrokerAccount,
        run: Option<(InstanceId, String)>,
    ) -> Result<Flattening> {
        self.check_upgraded("Flattening an account").await?;
        if !self.may_close(account).await? {
            return Err(Error::Conflict(format!(
                "Account {account} is linked for viewing only, so cfleet cannot close its positions"
            )));
        }
        let new = NewFlattening {
            id: FlatteningId::random(),
            account: account.id,
            run,
            reason: format!("{} has asked for it", caller.user.email),
            is_by_guard: false,
            spares_from: None,
        };
        self.flattening(caller, self.store.add_flattening(&new).await?).await
    }
}

fn note_outcome(panic: &mut Panic, account: &BrokerAccount, outcome: Result<Flattening>) {
    match outcome {
        Ok(flattening) => panic.flattenings.push(flattening),
        Err(error) => panic.omissions.push(format!("The positions of account {account} stay open. {error}")),
    }
}

fn is_same_name(one: &str, other: &str) -> bool {
    one.to_lowercase() == other.to_lowercase()
}
