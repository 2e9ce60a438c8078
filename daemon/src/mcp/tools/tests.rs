//! Checks that the tools can set every field of the API's requests.
//!
//! An argument that is declared but never put into the request is caught by the compiler, as a field that is never
//! read.

use cfleet_api_types::{NewInstance, NewSweep};
use cfleet_json_schema::{Omission, assert_offers_every_field, field_paths};

use super::start::{Backtest, Run, Sweep};

/// The options that a model must not set. Logs and names are text from others, and can mislead it.
const NOT_OFFERED: &[Omission] = &[
    Omission { fields: &["kind"], reason: "The choice of the tool decides it." },
    Omission {
        fields: &["image", "args", "files"],
        reason: "A plain container would let a model run code of its own on the nodes.",
    },
    Omission {
        fields: &["env"],
        reason: "A variable can load code into, or redirect, the process that has the account's password.",
    },
    Omission {
        fields: &["force"],
        reason: "It can make a cBot trade twice, and only a person can check that the old machine is off.",
    },
];

#[test]
fn the_tools_can_set_every_option_of_an_instance() {
    let mut offered = &field_paths::<Backtest>() | &field_paths::<Run>();
    offered.remove("idempotencyKey");
    assert_offers_every_field::<NewInstance>(
        &offered,
        NOT_OFFERED,
        "Add each to `Backtest`, `Run` or both, and to their `request`, in daemon/src/mcp/tools/start.rs. If a model \
         must not set it, add it to `NOT_OFFERED` in daemon/src/mcp/tools/tests.rs with the reason.",
    );
}

#[test]
fn the_sweep_tool_can_set_every_option_of_a_sweep() {
    let mut offered = field_paths::<Sweep>();
    // A dry run is another route of the API and the key is a header, so neither is a field.
    offered.retain(|path| path != "dryRun" && path != "idempotencyKey" && !path.starts_with("backtest."));
    assert_offers_every_field::<NewSweep>(
        &offered,
        &[Omission { fields: &["backtest"], reason: "It has the arguments of the tool `backtest`." }],
        "Add each to `Sweep` in daemon/src/mcp/tools/start.rs.",
    );
}
