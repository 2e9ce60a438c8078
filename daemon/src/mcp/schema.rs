//! A tool's JSON Schema, from the same declarations as the OpenAPI document.

use serde_json::{Map, Value, json};
use utoipa::ToSchema;

/// References are written out, since not every client follows them.
pub fn of<T: ToSchema>() -> Map<String, Value> {
    let mut named = Vec::new();
    T::schemas(&mut named);
    let named: Map<_, _> = named
        .into_iter()
        .map(|(name, schema)| (format!("#/components/schemas/{name}"), json!(schema)))
        .collect();
    let mut schema = json!(T::schema());
    write_out(&mut schema, &named);
    serde_json::from_value(schema).unwrap_or_default()
}

fn write_out(schema: &mut Value, named: &Map<String, Value>) {
    match schema {
        Value::Object(fields) => {
            if let Some(Value::Object(mut meant)) =
                fields.remove("$ref").and_then(|name| named.get(name.as_str()?).cloned())
            {
                meant.append(fields);
                *fields = meant;
            }
            fields.values_mut().for_each(|value| write_out(value, named));
        }
        Value::Array(items) => items.iter_mut().for_each(|item| write_out(item, named)),
        _ => {}
    }
}
