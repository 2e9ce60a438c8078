//! Named parameter sets.

use cfleet_api_types::{Page, PageQuery, ParameterSet, SavedParameterSet, Scope};
use cfleet_types::Name;

use super::{Caller, Error, Result, Service, page_cursor};
use crate::decide::spec::secrets_among;

impl Service {
    pub async fn parameter_sets(
        &self,
        caller: &Caller,
        cbot: &str,
        page: &PageQuery,
    ) -> Result<Page<SavedParameterSet>> {
        let cbot = self.cbot(caller, cbot).await?;
        let Page { items, next } =
            self.store.parameter_sets(caller.id(), &cbot.name, page_cursor(page)?).await?;
        Ok(Page { items: items.into_iter().map(redacted).collect(), next })
    }

    pub async fn parameter_set(&self, caller: &Caller, cbot: &str, name: &Name) -> Result<SavedParameterSet> {
        self.whole_parameter_set(caller, cbot, name).await.map(redacted)
    }

    pub async fn save_parameter_set(
        &self,
        caller: &Caller,
        cbot: &str,
        name: &Name,
        mut set: ParameterSet,
    ) -> Result<SavedParameterSet> {
        set.secret_parameters = secrets_among(&set.parameters, &set.secret_parameters)?;
        let cbot_name = self.cbot(caller, cbot).await?.name;
        self.permit(caller, Scope::Backtest, format!("Save the parameter set {name} of {cbot_name}")).await?;
        self.check_quota(caller, 0).await?;
        self.store.save_parameter_set(caller.id(), &cbot_name, name, &set).await?;
        self.parameter_set(caller, cbot, name).await
    }

    pub async fn delete_parameter_set(&self, caller: &Caller, cbot: &str, name: &Name) -> Result<()> {
        self.parameter_set(caller, cbot, name).await?;
        let cbot_name = self.cbot(caller, cbot).await?.name;
        self.permit(caller, Scope::Backtest, format!("Delete the parameter set {name} of {cbot_name}"))
            .await?;
        Ok(self.store.delete_parameter_set(caller.id(), &cbot_name, name).await?)
    }

    /// Returns a set with the values of its secret parameters, which must never be shown to a caller.
    pub(super) async fn whole_parameter_set(
        &self,
        caller: &Caller,
        cbot: &str,
        name: &Name,
    ) -> Result<SavedParameterSet> {
        let cbot = self.cbot(caller, cbot).await?.name;
        let found = self.store.parameter_set(caller.id(), &cbot, name).await?;
        found.ok_or_else(|| {
            Error::NotFound(format!("{cbot} has no parameter set {name}; see `cfleet params list`"))
        })
    }
}

fn redacted(saved: SavedParameterSet) -> SavedParameterSet {
    SavedParameterSet { set: saved.set.without_secrets(), ..saved }
}
