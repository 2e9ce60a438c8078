//! The schema of a desk file. Reading a file, exporting one and the schema for editors all go by it.

use cfleet_api_types::WatchSettings;
use cfleet_copy_engine::Rules;
use cfleet_json_schema::inlined;
use heck::ToSnakeCase;
use serde_json::{Map, Value, json};

use super::run_table::RunTable;

/// Returns the schema of a run's table.
pub fn run() -> Value {
    with_template(inlined::<RunTable>())
}

/// Returns the schema of a destination's table.
pub fn destination() -> Value {
    with_template(inlined::<Rules>())
}

/// Returns the schema of a watched account's table.
pub fn account() -> Value {
    with_template(inlined::<WatchSettings>())
}

fn with_template(schema: Map<String, Value>) -> Value {
    let mut schema = Value::Object(schema);
    schema["properties"]["template"] = json!({
        "description": "The templates whose keys this table starts from. A later one overrides an earlier one.",
        "type": "array",
        "items": {"type": "string"},
    });
    schema
}

/// Returns the schema of a profile's table.
pub fn profile() -> Value {
    json!({"type": "object", "properties": {
        "source": {"description": "The number of the linked account whose trades are copied.", "type": "string"},
        "start": {"description": "Whether a new profile is started. The default is true.", "type": "boolean"},
        "destination": tables("The accounts that get the copies, by their numbers.", destination()),
    }})
}

/// Returns the schema of a whole file.
pub fn file() -> Value {
    json!({"title": "cfleet desk file", "type": "object", "properties": {
        "name": {
            "description": "What identifies this file, so that --prune knows what it manages. The default is its path.",
            "type": "string",
        },
        "template": tables("Keys that several tables share.", json!({"anyOf": [run(), destination(), account()]})),
        "account": tables("The watched accounts, by their numbers.", account()),
        "run": tables("The runs, by their names.", run()),
        "profile": tables("The copy profiles, by their names.", profile()),
    }})
}

fn tables(description: &str, each: Value) -> Value {
    json!({"description": description, "type": "object", "additionalProperties": each})
}

/// Returns the schema itself, and all that it offers as alternatives.
pub fn alternatives(schema: &Value) -> Vec<&Value> {
    let offered =
        ["oneOf", "anyOf", "allOf"].into_iter().filter_map(|keyword| schema[keyword].as_array()).flatten();
    [schema].into_iter().chain(offered.flat_map(alternatives)).collect()
}

/// Returns the keys that a table of this schema may have, with their schemas. A map has none.
pub fn properties(schema: &Value) -> Vec<(&String, &Value)> {
    alternatives(schema).into_iter().filter_map(|one| one["properties"].as_object()).flatten().collect()
}

/// Returns the schema that `keyword` gives to the parts of a value: `items` of a list, or `additionalProperties`.
pub fn of_parts<'a>(schema: &'a Value, keyword: &str) -> Option<&'a Value> {
    alternatives(schema).into_iter().map(|one| &one[keyword]).find(|parts| parts.is_object())
}

pub fn allows(schema: &Value, kind: &str) -> bool {
    let is_listed =
        |types: &Value| types == kind || types.as_array().is_some_and(|all| all.contains(&json!(kind)));
    alternatives(schema).into_iter().any(|one| is_listed(&one["type"]))
}

/// Returns the file's schema with the spellings that a file has, and with the liberties that reading it allows.
pub fn for_editors() -> Value {
    let mut schema = as_written(&file());
    schema["$schema"] = json!("http://json-schema.org/draft-07/schema#");
    schema
}

fn as_written(schema: &Value) -> Value {
    let Some(keywords) = schema.as_object() else { return schema.clone() };
    let snake_case = |words: &Value| {
        Vec::from_iter(
            words.as_array().into_iter().flatten().filter_map(Value::as_str).map(str::to_snake_case),
        )
    };
    let mut written = json!({});
    for (keyword, value) in keywords {
        match keyword.as_str() {
            "properties" => {
                for (name, property) in value.as_object().into_iter().flatten() {
                    written["properties"][name.to_snake_case()] = as_written(property);
                }
                written["additionalProperties"] = json!(false);
            }
            "oneOf" | "anyOf" => {
                written["anyOf"] = value.as_array().into_iter().flatten().map(as_written).collect()
            }
            "items" | "additionalProperties" => written[keyword] = as_written(value),
            "required" | "enum" => written[keyword] = json!(snake_case(value)),
            "type" if allows(schema, "string") && schema["enum"].is_null() => {
                written["type"] = json!(["string", "number", "boolean"]);
            }
            "type" | "title" | "description" | "minimum" => written[keyword] = value.clone(),
            _ => {}
        }
    }
    // A single item may stand for a list.
    match written.get("items") {
        Some(item) => {
            json!({"description": schema["description"].as_str().unwrap_or_default(), "anyOf": [written, item]})
        }
        None => written,
    }
}
