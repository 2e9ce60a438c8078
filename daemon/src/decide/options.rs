//! Sets some options of a run, and takes others away.

use cfleet_api_types::{NewInstance, RestartOptions, RestartPolicy, RunOptions};
use cfleet_ctrader_cli::ParameterName;
use cfleet_types::{EnvName, FileName, Invalid, did_you_mean};

/// The options that a run can do without, apart from single parameters, variables and files.
const REMOVABLE: [&str; 16] = [
    "args",
    "env",
    "failover",
    "full_access",
    "group",
    "labels",
    "memory_mib",
    "priority",
    "pull",
    "restart",
    "restart_delay",
    "restart_unhealthy",
    "schedule",
    "tag",
    "time_zone",
    "trade_label",
];

/// Puts the options into the request, and leaves the rest of it as it is.
pub fn set(request: &mut NewInstance, options: RunOptions) -> Result<(), Invalid> {
    fn replace<T>(slot: &mut Option<T>, new: Option<T>) {
        *slot = new.or(slot.take());
    }
    fn extend<T: Default + IntoIterator + Extend<T::Item>>(slot: &mut Option<T>, new: Option<T>) {
        if let Some(new) = new {
            slot.get_or_insert_default().extend(new);
        }
    }

    // Naming every field makes the compiler ask for a new one.
    let RunOptions {
        cbot,
        account,
        tag,
        symbol,
        period,
        parameters,
        cbotset,
        parameter_set,
        secret_parameters,
        full_access,
        image,
        args,
        files,
        env,
        on_node_loss,
        restart,
        priority,
        labels,
        memory_mib,
        pull,
        schedule,
        time_zone,
        group,
        trade_label,
    } = options;
    replace(&mut request.cbot, cbot);
    replace(&mut request.account, account);
    replace(&mut request.tag, tag);
    replace(&mut request.symbol, symbol);
    replace(&mut request.period, period);
    extend(&mut request.parameters, parameters);
    replace(&mut request.cbotset, cbotset);
    replace(&mut request.parameter_set, parameter_set);
    extend(&mut request.secret_parameters, secret_parameters);
    replace(&mut request.full_access, full_access);
    replace(&mut request.image, image);
    replace(&mut request.args, args);
    extend(&mut request.files, files);
    extend(&mut request.env, env);
    replace(&mut request.on_node_loss, on_node_loss);
    request.restart = changed_restart(request.restart, restart.unwrap_or_default())?;
    replace(&mut request.priority, priority);
    replace(&mut request.labels, labels);
    replace(&mut request.memory_mib, memory_mib);
    replace(&mut request.pull, pull);
    replace(&mut request.schedule, schedule);
    replace(&mut request.time_zone, time_zone);
    replace(&mut request.group, group);
    replace(&mut request.trade_label, trade_label);
    Ok(())
}

fn changed_restart(
    old: Option<RestartPolicy>,
    new: RestartOptions,
) -> Result<Option<RestartPolicy>, Invalid> {
    let when_unhealthy = new.when_unhealthy.or(old.map(|old| old.when_unhealthy)).unwrap_or(false);
    let implied_limit = when_unhealthy.then_some(RestartOptions::LIMIT_WHEN_UNHEALTHY);
    let delay = new.delay.or(old.and_then(|old| old.delay));
    match new.limit.or(old.map(|old| old.limit)).or(implied_limit) {
        Some(limit) => Ok(Some(RestartPolicy { limit, delay, when_unhealthy })),
        None if delay.is_some() => {
            Err(Invalid("restart_delay: needs a number of restarts (`restart`)".into()))
        }
        None => Ok(None),
    }
}

/// Takes an option out of the request, and returns false if it is a parameter, a variable or a file that the request
/// does not have. The option is spelled as in a difference, or as its flag is.
pub fn unset(request: &mut NewInstance, option: &str) -> Result<bool, Invalid> {
    if let Some((list, name)) = option.split_once('.') {
        return unset_item(request, list, name);
    }
    let restart = request.restart;
    match option.to_lowercase().replace('-', "_").as_str() {
        "args" => request.args = None,
        "env" => request.env = None,
        "failover" => request.on_node_loss = None,
        "full_access" => request.full_access = None,
        "group" => request.group = None,
        "labels" | "label" => request.labels = None,
        "memory_mib" => request.memory_mib = None,
        "priority" => request.priority = None,
        "pull" => request.pull = None,
        "restart" => request.restart = None,
        "restart_delay" => request.restart = restart.map(|policy| RestartPolicy { delay: None, ..policy }),
        "restart_unhealthy" => {
            request.restart = restart.map(|policy| RestartPolicy { when_unhealthy: false, ..policy })
        }
        "schedule" => (request.schedule, request.time_zone) = (None, None),
        "tag" => request.tag = None,
        "time_zone" => request.time_zone = None,
        "trade_label" => request.trade_label = None,
        _ => return Err(not_removable(option)),
    }
    Ok(true)
}

fn unset_item(request: &mut NewInstance, list: &str, name: &str) -> Result<bool, Invalid> {
    match list {
        "parameters" => {
            let name: ParameterName = name.parse()?;
            let Some(parameters) = &mut request.parameters else { return Ok(false) };
            let Some(known) = parameters.find(&name).map(|(known, _)| known.clone()) else {
                return Ok(false);
            };
            parameters.remove(&known);
            request.secret_parameters.get_or_insert_default().remove(&known);
            Ok(true)
        }
        "env" => Ok(request.env.get_or_insert_default().remove(&name.parse::<EnvName>()?).is_some()),
        "files" => {
            let name: FileName = name.parse()?;
            Ok(request.files.as_mut().is_some_and(|files| files.remove(&name).is_some()))
        }
        _ => Err(not_removable(&format!("{list}.{name}"))),
    }
}

fn not_removable(option: &str) -> Invalid {
    Invalid(format!(
        "unset: `{option}` cannot be taken away{}; give parameters.NAME, env.NAME, files.NAME or one of {}",
        did_you_mean(option, REMOVABLE),
        REMOVABLE.join(", ")
    ))
}

#[cfg(test)]
mod tests {
    use cfleet_json_schema::{Omission, assert_offers_every_field, field_paths};
    use cfleet_types::Kind;

    use super::*;

    #[test]
    fn every_option_of_a_run_can_be_changed() {
        let of_backtests = &[
            "retries",
            "timeLimit",
            "from",
            "to",
            "dataMode",
            "balance",
            "commission",
            "commissionType",
            "spread",
            "commissionAuto",
            "preciseConversion",
            "redownloadData",
            "equityXAxis",
            "monteCarlo",
        ];
        assert_offers_every_field::<NewInstance>(
            &field_paths::<RunOptions>(),
            &[
                Omission { fields: of_backtests, reason: "Only a backtest has them." },
                Omission { fields: &["kind", "name"], reason: "A run keeps them for life." },
                Omission {
                    fields: &["force", "unchecked"],
                    reason: "They are about one request, and are not stored.",
                },
            ],
            "Add each to `RunOptions` in crates/api-types/src/changes.rs.",
        );
    }

    #[test]
    fn a_part_of_the_restart_policy_changes_without_the_others() {
        let restart =
            |json| RunOptions { restart: Some(serde_json::from_str(json).unwrap()), ..Default::default() };
        let mut request = NewInstance::of_kind(Kind::Run);
        assert!(set(&mut request, restart(r#"{"delay": "1m"}"#)).is_err());
        for change in [r#"{"whenUnhealthy": true}"#, r#"{"delay": "1m"}"#, r#"{"limit": 9}"#] {
            set(&mut request, restart(change)).unwrap();
        }
        assert_eq!(
            request.restart,
            Some(RestartPolicy { limit: 9, delay: "1m".parse().ok(), when_unhealthy: true })
        );
    }

    #[test]
    fn every_option_that_the_error_lists_can_be_taken_away() {
        let mut request = NewInstance::of_kind(Kind::Run);
        assert_eq!(REMOVABLE.map(|option| unset(&mut request, option)), [const { Ok(true) }; 16]);
        assert!(unset(&mut request, "shedule").unwrap_err().0.contains("did you mean `schedule`"));
    }
}
