//! Checks that the forms can set every field of the API's requests, and that saving rules loses none.

use std::collections::{BTreeMap, BTreeSet};

use cfleet_api_types::{MemberRun, NewInstance, NewRollout, NewSweep};
use cfleet_copy_engine::Rules;
use cfleet_json_schema::{Omission, assert_offers_every_field};
use maud::{Markup, html};
use serde_json::json;

use super::rules;
use super::start_fields::{self, Library};

/// The options of an instance that no start form has.
const NOT_OFFERED: &[Omission] = &[
    Omission { fields: &["kind"], reason: "The page decides it, and sends it with the form." },
    Omission {
        fields: &["image", "args", "files"],
        reason: "These forms start a cBot, and the API refuses the fields of a plain container beside one.",
    },
];

/// Returns every value that an attribute has in the HTML.
fn attribute_values<'a>(html: &'a str, attribute: &str) -> Vec<&'a str> {
    let opening = format!(" {attribute}=\"");
    html.split(&opening).skip(1).filter_map(|rest| rest.split('"').next()).collect()
}

/// Returns the HTML of a form's fields by their names. The checkboxes of one list count as one field.
fn fields_in(form: &Markup) -> BTreeMap<String, String> {
    let mut fields = BTreeMap::<String, String>::new();
    for field in form.0.split("<label").skip(1) {
        let name = attribute_values(field, "name")[0];
        fields.entry(name.to_owned()).or_default().push_str(field);
    }
    fields
}

fn names_in(form: &Markup) -> BTreeSet<String> {
    fields_in(form).into_keys().collect()
}

#[test]
fn the_start_forms_can_set_every_option_of_an_instance() {
    let library = Library::default();
    let offered = &names_in(&start_fields::backtest(&library)) | &names_in(&start_fields::run(&library));
    assert_offers_every_field::<NewInstance>(
        &offered,
        NOT_OFFERED,
        "Add a field for each in daemon/src/console/pages/start_fields.rs: to `common_options`, \
         `rare_backtest_options` or `run`. If the console must not offer it, add it to `NOT_OFFERED` in \
         daemon/src/console/pages/tests.rs with the reason.",
    );
}

#[test]
fn the_sweep_form_can_set_every_option_of_a_sweep_and_of_its_backtests() {
    let library = Library::default();
    let advice = "Add a field for each to `sweep` in daemon/src/console/pages/start_fields.rs.";
    let (of_backtests, own): (BTreeSet<_>, BTreeSet<_>) =
        names_in(&start_fields::sweep(&library)).into_iter().partition(|name| name.starts_with("backtest."));
    let checked_below =
        Omission { fields: &["backtest"], reason: "It is compared with the backtest's form." };
    assert_offers_every_field::<NewSweep>(&own, &[checked_below], advice);

    let replaced_by_the_sweeps_own = ["name", "symbol", "period", "unchecked"];
    for name in names_in(&start_fields::backtest(&library)) {
        assert!(
            of_backtests.contains(&format!("backtest.{name}"))
                || replaced_by_the_sweeps_own.contains(&&*name)
                || name == "redownloadData",
            "The backtest's form has `{name}`, but the sweep's form lacks `backtest.{name}`. {advice}"
        );
    }
}

#[test]
fn the_update_form_can_change_every_option_of_a_cbot() {
    assert_offers_every_field::<NewRollout>(
        &names_in(&start_fields::update(&Library::default())),
        &[
            Omission { fields: &["instances", "basedOn"], reason: "The page and its script send them." },
            Omission { fields: &["rollback"], reason: "It has buttons of its own." },
            Omission {
                fields: &["set.image", "set.args", "set.files"],
                reason: "The console starts no plain container.",
            },
        ],
        "Add a field for each to `update` in daemon/src/console/pages/start_fields.rs.",
    );
}

#[test]
fn the_form_of_a_member_can_set_every_option_of_its_run() {
    assert_offers_every_field::<MemberRun>(
        &names_in(&start_fields::member_run(Vec::new())),
        &[],
        "Add a field for each to `member_run` in daemon/src/console/pages/start_fields.rs.",
    );
}

#[test]
fn the_rules_form_can_set_every_rule_and_guard() {
    let mut fields = fields_in(&rules::fields("", &Rules::default(), &[]));
    // One field contains the number of whichever sizing the drop-down list names.
    fields.remove("sizing.{#sizing}").unwrap();
    let sizings = fields.remove("#sizing").unwrap();
    let mut offered = BTreeSet::from_iter(fields.into_keys());
    offered.extend(attribute_values(&sizings, "value").iter().map(|sizing| format!("sizing.{sizing}")));
    assert_offers_every_field::<Rules>(
        &offered,
        &[],
        "Add each to `fields`, `guards` or `SIZINGS` in daemon/src/console/pages/rules.rs.",
    );
}

/// Returns rules in which every field differs from its default.
fn unusual_rules() -> Rules {
    let rules = json!({
        "sizing": {"fixedLots": "2"},
        "fallbackLots": "0.1",
        "symbolMultipliers": {"XAUUSD": "0.5"},
        "minLots": "0.1",
        "roundUp": true,
        "maxLots": "5",
        "sanityLots": "10",
        "sanityMultiple": "3",
        "symbols": ["XAUUSD"],
        "deniedSymbols": ["US30"],
        "symbolMap": {"XAUUSD": "GOLD"},
        "direction": "sell",
        "orderTypes": ["limit"],
        "labels": ["trend"],
        "hours": "22:00-06:00",
        "maxSlippagePips": "1.5",
        "maxDelay": "30s",
        "closeBeyondStop": "never",
        "copyExisting": true,
        "reverse": true,
        "manageOnly": true,
        "shadow": true,
        "ignore": ["expiry"],
        "guards": {
            "equityFloor": "9000",
            "equityCeiling": "12000",
            "dailyLoss": "4%",
            "drawdown": "8%",
            "dailyProfit": "2%",
            "keepCopiesOn": ["drawdown"],
            "warnAt": "50",
            "dayStart": "17:00",
            "timeZone": "Europe/Prague",
            "maxRejections": 3,
            "breakerPause": "1h", "initialCapital": "10000", "dailyLossFrom": "higher", "trailingFloor": "10%",
            "flatDuring": "Fri 20:55-Sun 22:05",
        },
    });
    serde_json::from_value(rules).unwrap()
}

/// A field that does not show the stored value would reset its rule at every Save.
#[test]
fn every_field_of_the_rules_form_shows_the_stored_value() {
    let usual = fields_in(&rules::fields("", &Rules::default(), &[]));
    for (name, html) in fields_in(&rules::fields("", &unusual_rules(), &[])) {
        assert!(
            html != usual[&name],
            "The field `{name}` looks the same whatever is stored. Give it `.value(…)` or `.on(…)` in \
             daemon/src/console/pages/rules.rs, and give the rule a value in `unusual_rules` in \
             daemon/src/console/pages/tests.rs."
        );
    }
}

#[test]
fn the_rules_form_starts_from_the_stored_rules() {
    let stored = unusual_rules();
    let form = rules::edit_form("/route", "/back", &stored, &[]).into_string();
    assert_eq!(attribute_values(&form, "data-fixed"), [html! { (json!(stored).to_string()) }.into_string()]);
    assert_eq!(attribute_values(&form, "data-route"), [format!("/route?basedOn={}", stored.fingerprint())]);
}
