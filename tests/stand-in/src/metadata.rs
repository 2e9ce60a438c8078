//! The `metadata` command. Every file but one that says `no-metadata` has the stand-in's parameters.

use serde_json::json;

use crate::Exit;
use crate::command::read;

pub fn print(algo: &str) -> Result<(), Exit> {
    if read(algo, ".algo")?.starts_with(b"no-metadata") {
        return Err(Exit::usage("The file is not a cBot"));
    }
    let parameters = json!([
        {"PropertyName": "Fast", "FriendlyName": "Fast periods", "Type": "Integer", "DefaultValue": 10, "MinValue": 1},
        {"PropertyName": "Slow", "FriendlyName": "Slow periods", "Type": "Integer", "DefaultValue": 30, "MinValue": 1},
        {"PropertyName": "Lots", "FriendlyName": "Lots", "Type": "Double", "DefaultValue": 0.1, "MaxValue": 100.0},
        {"PropertyName": "Mode", "FriendlyName": "Mode", "Type": "Enum", "DefaultValue": 0,
            "EnumValues": {"Trend": 0, "Reverse": 1}},
        {"PropertyName": "Note", "FriendlyName": "Note", "Type": "String", "DefaultValue": "none"},
        {"PropertyName": "Act", "FriendlyName": "Failure to act out", "Type": "String", "DefaultValue": "normal"},
        {"PropertyName": "StepMillis", "FriendlyName": "Pause in each tenth", "Type": "Integer", "DefaultValue": 0},
        {"PropertyName": "TradeMillis", "FriendlyName": "Time between trades", "Type": "Integer", "DefaultValue": 0},
        {"PropertyName": "Hold", "FriendlyName": "Positions to keep", "Type": "Integer", "DefaultValue": 0},
        {"PropertyName": "Label", "FriendlyName": "Label of its orders", "Type": "String", "DefaultValue": "none"},
    ]);
    println!(
        "{:#}",
        json!({"Name": "stand-in", "Type": "cBot", "AccessRights": "None", "Parameters": parameters})
    );
    Ok(())
}
