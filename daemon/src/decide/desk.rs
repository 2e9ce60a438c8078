//! The parts of a desk file that need no database: stored secrets, exported options, and how rules differ.

use cfleet_api_types::{Difference, NewInstance, RestartOptions, RunOptions};
use cfleet_copy_engine::Rules;
use cfleet_ctrader_cli::ParameterName;
use cfleet_types::{EnvName, FileName, Invalid, Text};
use heck::ToSnakeCase;
use serde_json::{Value, json};

use super::revisions::OptionList;

/// Copies the value that `option` names from the run as it is `stored` into the wanted options.
pub fn keep_stored(
    wanted: &mut RunOptions,
    option: &str,
    stored: Option<&NewInstance>,
) -> Result<(), Invalid> {
    let missing = || Invalid(format!("{option}: has no stored value to keep; say where to read it from"));
    let stored = stored.ok_or_else(missing)?;
    match option.split_once('.') {
        Some(("parameters", name)) => {
            let name: ParameterName = name.parse()?;
            let (name, value) =
                stored.parameters.as_ref().and_then(|all| all.find(&name)).ok_or_else(missing)?;
            wanted.parameters.get_or_insert_default().set(name.clone(), value.to_owned());
            wanted.secret_parameters.get_or_insert_default().insert(name.clone());
        }
        Some(("env", name)) => {
            let name: EnvName = name.parse()?;
            let value = stored.env.as_ref().and_then(|all| all.get(&name)).ok_or_else(missing)?;
            wanted.env.get_or_insert_default().insert(name, value.clone());
        }
        Some(("files", name)) => {
            let name: FileName = name.parse()?;
            let content = stored.files.as_ref().and_then(|all| all.get(&name)).ok_or_else(missing)?;
            wanted.files.get_or_insert_default().insert(name, content.clone());
        }
        _ => return Err(Invalid::value(option, "parameters.NAME, env.NAME or files.NAME")),
    }
    Ok(())
}

/// Returns a run's options without its secrets, variables and files, and the names by which those are kept.
pub fn exported(run: NewInstance) -> Result<(RunOptions, Vec<Text>), Invalid> {
    let secrets = run.secret_parameters.unwrap_or_default();
    let mut parameters = run.parameters;
    let mut keep = Vec::new();
    for name in &secrets {
        parameters.iter_mut().for_each(|parameters| parameters.remove(name));
        keep.push(format!("parameters.{name}"));
    }
    keep.extend(run.env.iter().flatten().map(|(name, _)| format!("env.{name}")));
    keep.extend(run.files.iter().flatten().map(|(name, _)| format!("files.{name}")));
    let options = RunOptions {
        cbot: run.cbot,
        account: run.account,
        tag: run.tag,
        symbol: run.symbol,
        period: run.period,
        parameters,
        cbotset: None,
        parameter_set: None,
        secret_parameters: None,
        full_access: run.full_access,
        image: run.image,
        args: run.args,
        files: None,
        env: None,
        on_node_loss: run.on_node_loss,
        restart: run.restart.map(|policy| RestartOptions {
            limit: Some(policy.limit),
            delay: policy.delay,
            when_unhealthy: Some(policy.when_unhealthy),
        }),
        priority: run.priority,
        labels: run.labels,
        memory_mib: run.memory_mib,
        pull: run.pull,
        schedule: run.schedule,
        time_zone: run.time_zone,
        group: run.group,
        trade_label: run.trade_label,
    };
    Ok((options, keep.iter().map(|option| option.parse()).collect::<Result<_, _>>()?))
}

/// Lists how two sets of rules differ, by the names that a desk file has for them.
pub fn rule_differences(old: &Rules, new: &Rules) -> Vec<Difference> {
    rule_list(old).differences_to(&rule_list(new), &[])
}

/// Lists the rules that differ from their defaults. Each guard, and each entry of a map, is a rule of its own.
fn rule_list(rules: &Rules) -> OptionList {
    let defaults = json!(Rules::default());
    let shown = |value: &Value| value.as_str().map_or(value.to_string(), str::to_owned);
    let mut list = OptionList::default();
    for (name, value) in
        json!(rules).as_object().into_iter().flatten().filter(|(name, value)| defaults[name] != **value)
    {
        let Some(parts) = value.as_object() else {
            list.add(&name.to_snake_case(), Some(shown(value)));
            continue;
        };
        for (part, value) in parts.iter().filter(|(part, value)| defaults[name][part] != **value) {
            let part = if name.starts_with("symbol") { part.clone() } else { part.to_snake_case() };
            list.add(&format!("{}.{part}", name.to_snake_case()), Some(shown(value)));
        }
    }
    list
}
