//! Tests of the command line's definition, which need no cluster.

mod copy_rules;
mod reference;
mod run_options;

use serde_json::Value;

/// Sets the field at a path such as `restart.limit`, and makes the objects on the way that are missing.
fn set_field(json: &mut Value, path: &str, value: Value) {
    *path.split('.').fold(json, |outer, name| &mut outer[name]) = value;
}
