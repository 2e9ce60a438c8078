//! Turns a request into an instance in the queue.

use cfleet_api_types::{Cbot, CbotDetails, Instance, NewInstance, ParameterSet, Scope};
use cfleet_ctrader_cli::CbotSet;
use cfleet_types::{Image, InstanceId, Kind, Name};

use super::{Caller, Error, IdempotencyKey, Result, Service};
use crate::decide::access::Need;
use crate::decide::definition::{Definition, Submission};
use crate::decide::lifecycle::LifecycleInput;
use crate::decide::placement::Requirements;
use crate::decide::spec::{self, Checked, Source, Work};

impl Service {
    /// Checks a request for a run or a backtest, and queues its instance.
    pub async fn submit(
        &self,
        caller: &Caller,
        request: NewInstance,
        key: Option<IdempotencyKey>,
    ) -> Result<Instance> {
        // The limits come first, since a copy of what is beyond them could be huge.
        spec::check_limits(&request)?;
        let mut definition = self.prepare(caller, request.clone()).await?;
        let id = InstanceId(self.id_for(caller, key.as_ref(), &request).await?);
        let NewInstance { kind, name, parameters, unchecked, force, .. } = request;
        self.permit_start(caller, id, &definition).await?;

        // A repeated request must not be refused by a check that the first one has passed.
        if key.is_some() && self.store.instance_state(caller.id(), id).await?.is_some() {
            return self.instance(caller, id).await;
        }
        self.check_may_trade(caller, &definition).await?;
        if let Some(name) = &name {
            self.check_not_being_closed(caller, name.as_str(), &definition).await?;
        }
        let file_bytes = definition.spec.file_bytes();
        // A full quota never keeps a bot from trading.
        if kind == Kind::Backtest || file_bytes > 0 {
            self.check_quota(caller, file_bytes).await?;
        }
        if definition.schedule.is_some() {
            self.check_upgraded("schedule: this option").await?;
        }
        let options = definition.cbot.as_ref().and_then(|cbot| cbot.backtest.as_ref());
        if let Some(flag) = options.and_then(|options| options.newer_flags().into_iter().next()) {
            self.check_upgraded(&flag).await?;
        }
        let mut warnings = Vec::new();
        if unchecked != Some(true) {
            warnings =
                self.check_parameters(caller, &mut definition, &parameters.unwrap_or_default()).await?;
        }
        if kind == Kind::Run
            && let Some(cbot) = &definition.cbot
        {
            warnings.extend(self.duplicate_run_warnings(caller, &[id], cbot).await?);
        }
        let submission = Submission {
            name,
            is_forced: force == Some(true),
            warnings,
            ..Submission::new(caller.id(), definition)
        };
        self.queue(caller, id, submission).await
    }

    pub(super) async fn permit_start(
        &self,
        caller: &Caller,
        id: InstanceId,
        definition: &Definition,
    ) -> Result<()> {
        let kind = definition.requirements.kind;
        let what = definition.cbot.as_ref().map_or(definition.requirements.image.to_string(), |cbot| {
            format!("{} on account {}", cbot.name, cbot.account)
        });
        let need = if definition.spec.needs_trade_scope() { Need::from(Scope::Trade) } else { kind.into() };
        self.permit(caller, need, format!("Start the {kind} {id}: {what}")).await
    }

    /// Stores a submission that has been checked and permitted.
    pub(super) async fn queue(
        &self,
        caller: &Caller,
        id: InstanceId,
        submission: Submission,
    ) -> Result<Instance> {
        let is_scheduled = submission.definition.schedule.is_some();
        self.store.submit(id, Submission { author_id: caller.user.id, ..submission }).await?;
        // A loop would work out the first window too, but not in time for the reply.
        if is_scheduled {
            self.store.record(id, None, &LifecycleInput::ScheduleDue).await?;
        }
        self.instance(caller, id).await
    }

    /// Returns a warning for each of the user's live runs, `except` these, that may place the same trades as `cbot`.
    pub(super) async fn duplicate_run_warnings(
        &self,
        caller: &Caller,
        except: &[InstanceId],
        cbot: &CbotDetails,
    ) -> Result<Vec<String>> {
        let warn = |other| {
            format!(
                "The run {other} has the same cBot, account, symbol and period, so both may place the same trades"
            )
        };
        Ok(self.store.similar_runs(caller.id(), except, cbot).await?.into_iter().map(warn).collect())
    }

    /// Checks the request, and looks up what it names.
    pub(super) async fn prepare(&self, caller: &Caller, request: NewInstance) -> Result<Definition> {
        self.prepare_with(caller, request, None).await
    }

    /// Does as [`Self::prepare`] does. With `given_cbot`, the request's cBot is not looked up and need not be stored.
    pub(super) async fn prepare_with(
        &self,
        caller: &Caller,
        mut request: NewInstance,
        given_cbot: Option<Cbot>,
    ) -> Result<Definition> {
        if let Some(cbot) = request.cbot.clone() {
            self.read_parameter_files(caller, &cbot, &mut request).await?;
        }
        let Checked { source, spec, policy, needs, labels, priority, schedule } = spec::check(&request)?;
        let (image, cbot) = match (source, &spec.work) {
            (Source::Library { cbot, account, tag }, Work::Cbot(job)) => {
                let cbot = match given_cbot {
                    Some(cbot) => cbot,
                    None => self.cbot(caller, cbot.as_str()).await.map_err(in_field("cbot"))?,
                };
                let account = self.account(caller, account.as_str()).await.map_err(in_field("account"))?;
                (
                    self.ctrader_cli_image(tag.as_ref())?,
                    Some(CbotDetails {
                        trade_label: request.trade_label,
                        ..CbotDetails::new(&cbot, &account, job)
                    }),
                )
            }
            (Source::Library { tag, .. }, _) => (self.ctrader_cli_image(tag.as_ref())?, None),
            (Source::Image(image), _) => (image, None),
        };
        let default_mib = if cbot.is_some() { self.settings.ctrader_cli.reserve_mib } else { 0 };
        let memory_mib = spec.memory_mib.map_or(default_mib, u32::cast_signed);
        let requirements = Requirements { kind: request.kind, image, needs, labels, memory_mib };
        Ok(Definition { requirements, priority, policy, cbot, spec, schedule, group: request.group })
    }

    /// Replaces the request's `.cbotset` file and its saved set with what they contain.
    pub(super) async fn read_parameter_files(
        &self,
        caller: &Caller,
        cbot: &Name,
        request: &mut NewInstance,
    ) -> Result<()> {
        if let Some(file) = request.cbotset.take() {
            let CbotSet { symbol, period, parameters } =
                CbotSet::parse(&file).map_err(|invalid| Error::Invalid(format!("cbotset: {invalid}")))?;
            spec::apply_defaults(request, ParameterSet { symbol, period, parameters, ..Default::default() });
        }
        if let Some(set) = request.parameter_set.take() {
            let saved = self
                .whole_parameter_set(caller, cbot.as_str(), &set)
                .await
                .map_err(in_field("parameterSet"))?;
            spec::apply_defaults(request, saved.set);
        }
        Ok(())
    }

    /// Returns the image of the cTrader CLI, with `tag` or else the configured one.
    pub(super) fn ctrader_cli_image(&self, tag: Option<&Name>) -> Result<Image> {
        let ctrader_cli = &self.settings.ctrader_cli;
        ctrader_cli
            .tagged(tag.unwrap_or(&ctrader_cli.tag))
            .map_err(|invalid| Error::Invalid(format!("tag: {invalid}")))
    }
}

/// Turns "not found" into a validation error of `field`, because it is the body that is at fault, and not the route.
pub(super) fn in_field(field: &str) -> impl Fn(Error) -> Error {
    move |error| match error {
        Error::NotFound(detail) => Error::Invalid(format!("{field}: {detail}")),
        other => other,
    }
}
