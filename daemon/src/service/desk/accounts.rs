//! The watched accounts of a desk file.

use cfleet_api_types::{BrokerAccountId, DeskAccount, Effect, PlannedChange, WatchSettings};
use cfleet_copy_engine::Rules;
use cfleet_types::Text;
use serde_json::json;

use super::Findings;
use crate::decide::desk::rule_differences;
use crate::service::{Caller, Error, Result, Service};
use crate::store::AccountRow;

/// The settings that an account's watch is to have. Without any, the watch ends.
pub(super) struct WatchStep(BrokerAccountId, Option<WatchSettings>);

impl Service {
    pub(super) async fn plan_accounts(
        &self,
        caller: &Caller,
        findings: &mut Findings<'_>,
    ) -> Result<Vec<WatchStep>> {
        let mut steps = Vec::new();
        for wanted in &findings.request.desk.accounts {
            let outcome = self.plan_account(caller, wanted, findings).await;
            steps.extend(findings.note(&format!("account.{}", wanted.account), outcome)?.flatten());
        }
        for AccountRow { account, is_watched, .. } in self.store.trading_accounts(caller.id(), None).await? {
            let id = account.id.0;
            let consequence = "It is no longer watched, so no guard protects it";
            if findings.manages(id)
                && !findings.named.contains(&id)
                && findings.prune(id, format!("account {account}"), is_watched, consequence)
            {
                steps.push(WatchStep(account.id, None));
            }
        }
        Ok(steps)
    }

    async fn plan_account(
        &self,
        caller: &Caller,
        wanted: &DeskAccount,
        findings: &mut Findings<'_>,
    ) -> Result<Option<WatchStep>> {
        let account = self.linked_account(caller, wanted.account.as_str()).await?;
        if findings.named.contains(&account.id.0) {
            return Err(Error::Invalid(format!("{account} is named twice")));
        }
        let row = self.account_row(caller, account.id).await?;
        let old = WatchSettings { guards: row.guards.clone(), daily_summary: row.daily_summary };
        let new = &wanted.watch;
        let effect = match row.is_watched {
            false => Effect::Create,
            true if old == *new => Effect::None,
            true => Effect::InPlace,
        };
        let as_rules =
            |settings: &WatchSettings| Rules { guards: settings.guards.clone(), ..Rules::default() };
        let mut differences = rule_differences(&as_rules(&old), &as_rules(new));
        let mut warnings = Vec::from_iter(findings.claim(account.id.0));
        if !differences.is_empty() {
            warnings.extend(new.guards.in_words(&account.currency));
        }
        if old.daily_summary != new.daily_summary {
            let [from, to] = [old.daily_summary, new.daily_summary].map(|is_on| is_on.then(|| "true".into()));
            differences.push(cfleet_api_types::Difference { option: "daily_summary".into(), from, to });
        }
        if effect != Effect::None {
            self.check_watch(caller, &row, new).await?;
        }
        findings.basis.push(json!([account.id, effect, old, new]));
        findings.changes.push(PlannedChange {
            subject: format!("watch on account {account}"),
            instance_id: None,
            effect,
            differences,
            warnings,
        });
        Ok((effect != Effect::None).then(|| WatchStep(account.id, Some(new.clone()))))
    }

    pub(super) async fn take_watch_step(
        &self,
        caller: &Caller,
        file: &Text,
        WatchStep(account, settings): WatchStep,
    ) -> Result<()> {
        let Some(settings) = settings else {
            return self.unwatch_account(caller, &account.to_string()).await;
        };
        self.watch_account(caller, &account.to_string(), settings).await?;
        Ok(self.store.manage(caller.id(), file, &[account.0]).await?)
    }
}
