//! The JSON Schema of an API type, from the same declarations as the OpenAPI document.
//!
//! MCP describes its tools with these schemas. The tests of the CLI, the console and MCP read a request's fields
//! from them, so that a new field cannot be forgotten in any of the three.

#![warn(missing_docs)]

use std::collections::BTreeSet;

use serde_json::{Map, Value, json};
use utoipa::ToSchema;

/// Returns the schema of `T` with every reference replaced by its target, since not every client follows them.
pub fn inlined<T: ToSchema>() -> Map<String, Value> {
    let mut named = Vec::new();
    T::schemas(&mut named);
    let named: Map<_, _> = named
        .into_iter()
        .map(|(name, schema)| (format!("#/components/schemas/{name}"), json!(schema)))
        .collect();
    let mut schema = json!(T::schema());
    inline_references(&mut schema, &named);
    serde_json::from_value(schema).unwrap_or_default()
}

fn inline_references(schema: &mut Value, named: &Map<String, Value>) {
    match schema {
        Value::Object(fields) => {
            let target = fields.remove("$ref").and_then(|name| named.get(name.as_str()?).cloned());
            if let Some(Value::Object(mut target)) = target {
                // What stands beside the reference, such as a field's description, overrides the target's own.
                target.append(fields);
                *fields = target;
            }
            fields.values_mut().for_each(|value| inline_references(value, named));
        }
        Value::Array(items) => items.iter_mut().for_each(|item| inline_references(item, named)),
        _ => {}
    }
}

/// Returns the path of every innermost field of `T`, such as `priority` and `restart.limit`.
///
/// A variant with a value counts as a field, as in `sizing.fixedLots`. A list or a map is one field.
pub fn field_paths<T: ToSchema>() -> BTreeSet<String> {
    paths_in(&Value::Object(inlined::<T>()))
}

fn paths_in(schema: &Value) -> BTreeSet<String> {
    let mut paths = BTreeSet::new();
    for (name, property) in schema["properties"].as_object().into_iter().flatten() {
        let nested = paths_in(property);
        if nested.is_empty() {
            paths.insert(name.clone());
        }
        paths.extend(nested.iter().map(|path| format!("{name}.{path}")));
    }
    // These keywords contain the schemas of an optional value, an enum's variants, or a flattened struct.
    for keyword in ["oneOf", "anyOf", "allOf"] {
        paths.extend(schema[keyword].as_array().into_iter().flatten().flat_map(paths_in));
    }
    paths
}

/// Fields that a front end leaves out on purpose.
pub struct Omission {
    /// The fields' paths. A path also stands for everything nested in it.
    pub fields: &'static [&'static str],
    /// Why the front end does not offer them.
    pub reason: &'static str,
}

/// Checks, in a test, that a front end offers every field of `T` that it does not leave out on purpose.
///
/// # Panics
///
/// It panics if a field is missing, with `advice` on what to edit. It also panics if an offered field does not
/// exist, or if an omission is out of date.
#[track_caller]
pub fn assert_offers_every_field<T: ToSchema>(
    offered: &BTreeSet<String>,
    omissions: &[Omission],
    advice: &str,
) {
    let type_name = T::name();
    let fields = field_paths::<T>();
    let unknown = Vec::from_iter(offered.difference(&fields));
    assert!(unknown.is_empty(), "{unknown:?} are offered, but {type_name} has no such fields.");

    let mut missing = Vec::from_iter(fields.difference(offered));
    for Omission { fields, reason } in omissions {
        for omitted in *fields {
            let count_before = missing.len();
            missing.retain(|path| path != omitted && !path.starts_with(&format!("{omitted}.")));
            assert!(
                missing.len() < count_before,
                "`{omitted}` is listed as left out (\"{reason}\"), but it is offered, or {type_name} lacks it."
            );
        }
    }
    assert!(missing.is_empty(), "These fields of {type_name} are missing: {missing:?}. {advice}");
}
