//! Describes the desk as it is, in the form that a desk file has.

use cfleet_api_types::{
    BrokerAccount, CbotDetails, Desk, DeskAccount, DeskProfile, DeskRun, Export, NewDestination, PageQuery,
    Profile, Scope, WatchSettings,
};
use cfleet_copy_engine::Mode;
use cfleet_types::{InstanceId, Name};

use crate::decide::desk::exported;
use crate::service::{Caller, Error, Result, Service};
use crate::store::CurrentRun;

impl Service {
    /// Returns the desk without its secrets. A plain container's arguments are in it, so it needs the right to trade.
    pub async fn export_desk(&self, caller: &Caller) -> Result<Export> {
        caller.require(Scope::Trade)?;
        let caller = &caller.with_latest_version();
        let mut export = Export { desk: Desk::default(), omissions: Vec::new() };
        for CurrentRun { id, name, is_archived, .. } in self.store.current_runs(caller.id()).await? {
            match name {
                _ if is_archived => {}
                None => export.omissions.push(format!("The run {id} is left out, because it has no name")),
                Some(name) => match self.export_run(caller, id, name.clone()).await {
                    Ok(run) => export.desk.runs.push(run),
                    Err(Error::NotFound(cause) | Error::Conflict(cause)) => {
                        export.omissions.push(format!("The run {name} is left out. {cause}"));
                    }
                    Err(other) => return Err(other),
                },
            }
        }
        for profile in self.profiles(caller, &PageQuery::LARGEST).await?.items.into_iter().rev() {
            export.desk.profiles.push(self.export_profile(caller, profile).await?);
        }
        for row in
            self.store.trading_accounts(caller.id(), None).await?.into_iter().filter(|row| row.is_watched)
        {
            let watch = WatchSettings { guards: row.guards, daily_summary: row.daily_summary };
            export
                .desk
                .accounts
                .push(DeskAccount { account: self.name_of(caller, &row.account).await?, watch });
        }
        Ok(export)
    }

    async fn export_run(&self, caller: &Caller, id: InstanceId, name: Name) -> Result<DeskRun> {
        let run = self.stored_run(caller, id).await?;
        let (mut options, keep) = exported(run.definition.to_request()?)?;
        options.tag = options.tag.filter(|tag| *tag != self.settings.ctrader_cli.tag);
        if let Some(CbotDetails { id, account_id, account, .. }) = &run.definition.cbot {
            let cbot = self.cbot(caller, &id.to_string()).await?;
            let versioned = format!("{}@{}", cbot.name, id.short());
            // A desk file takes a name with a slash for a path. Where no readable name will do, the id stays.
            options.cbot =
                versioned.parse().ok().filter(|_| !versioned.contains(['/', '\\'])).or(options.cbot);
            self.account(caller, &account_id.to_string()).await?;
            if self.store.find_accounts(caller.id(), &account.to_string()).await?.len() == 1 {
                options.account = Some(account.to_string().parse()?);
            }
        }
        let start = run.is_stopped.then_some(false);
        Ok(DeskRun { name, options, cbot_sha256: None, keep, start, unchecked: false })
    }

    async fn export_profile(&self, caller: &Caller, profile: Profile) -> Result<DeskProfile> {
        let mut destinations = Vec::new();
        for destination in profile.destinations {
            let account = self.name_of(caller, &destination.account).await?;
            destinations.push(NewDestination { account, rules: destination.rules });
        }
        Ok(DeskProfile {
            name: profile.name,
            source: self.name_of(caller, &profile.source).await?,
            destinations,
            start: (profile.state != Mode::Running).then_some(false),
        })
    }

    /// Returns the account's number, or its id if another linked account has the same number.
    async fn name_of(&self, caller: &Caller, account: &BrokerAccount) -> Result<Name> {
        let is_unique = self.store.find_broker_accounts(caller.id(), &account.to_string()).await?.len() == 1;
        Ok(if is_unique { account.to_string() } else { account.id.to_string() }.parse()?)
    }
}
