//! Checks that a flag reaches every field of [`Rules`], with its guards.

use cfleet_copy_engine::Rules;
use cfleet_json_schema::assert_offers_every_field;
use clap::Parser;
use serde_json::{Value, json};

use super::set_field;
use crate::copy::rules::RuleFlags;

#[derive(Parser)]
struct RuleArguments {
    #[command(flatten)]
    flags: RuleFlags,
}

/// `flags` must set `field` to `value`, and change nothing else.
struct Example {
    field: &'static str,
    flags: &'static str,
    value: Value,
}

fn examples() -> Vec<Example> {
    let example = |field, flags, value| Example { field, flags, value };
    vec![
        example("sizing.fixedLots", "--fixed-lots 2", json!("2")),
        example("sizing.lotMultiplier", "--lot-multiplier 2", json!("2")),
        example("sizing.notionalMultiplier", "--notional-multiplier 2", json!("2")),
        example("sizing.balanceMultiplier", "--balance-multiplier 2", json!("2")),
        example("sizing.equityMultiplier", "--equity-multiplier 2", json!("2")),
        example("sizing.freeMarginMultiplier", "--free-margin-multiplier 2", json!("2")),
        example("sizing.riskPercent", "--risk-percent 0.5", json!("0.5")),
        example("sizing.leverage", "--leverage 2", json!("2")),
        example("fallbackLots", "--fallback-lots 0.1", json!("0.1")),
        example("symbolMultipliers", "--multiply XAUUSD=0.5", json!({"XAUUSD": "0.5"})),
        example("minLots", "--min-lots 0.1", json!("0.1")),
        example("roundUp", "--round-up", json!(true)),
        example("maxLots", "--max-lots 5", json!("5")),
        example("sanityLots", "--sanity-lots 10", json!("10")),
        example("sanityMultiple", "--sanity-multiple 3", json!("3")),
        example("symbols", "--symbols EURUSD,XAUUSD", json!(["EURUSD", "XAUUSD"])),
        example("deniedSymbols", "--deny US30", json!(["US30"])),
        example("symbolMap", "--map XAUUSD=GOLD,US30=DJ30", json!({"XAUUSD": "GOLD", "US30": "DJ30"})),
        example("direction", "--direction sell", json!("sell")),
        example("orderTypes", "--order-types limit,stop", json!(["limit", "stop"])),
        example("labels", "--label trend", json!(["trend"])),
        example("hours", "--hours 22:00-06:00", json!("22:00-06:00")),
        example("maxSlippagePips", "--max-slippage 1.5", json!("1.5")),
        example("maxDelay", "--max-delay 30s", json!("30s")),
        example("closeBeyondStop", "--close-beyond-stop never", json!("never")),
        example("copyExisting", "--copy-existing", json!(true)),
        example("reverse", "--reverse", json!(true)),
        example("manageOnly", "--manage-only", json!(true)),
        example("shadow", "--shadow", json!(true)),
        example("ignore", "--ignore expiry", json!(["expiry"])),
        example("guards.equityFloor", "--equity-floor 9000", json!("9000")),
        example("guards.equityCeiling", "--equity-ceiling 12000", json!("12000")),
        example("guards.dailyLoss", "--daily-loss 4%", json!("4%")),
        example("guards.dailyLossFrom", "--daily-loss-from higher", json!("higher")),
        example("guards.initialCapital", "--initial-capital 100000", json!("100000")),
        example("guards.trailingFloor", "--trailing-floor 10%", json!("10%")),
        example("guards.flatDuring", "--flat-during 21:00-22:00", json!("21:00-22:00")),
        example("guards.drawdown", "--drawdown 8%", json!("8%")),
        example("guards.dailyProfit", "--daily-profit 2%", json!("2%")),
        example("guards.keepCopiesOn", "--keep-copies-on drawdown", json!(["drawdown"])),
        example("guards.warnAt", "--warn-at 50", json!("50")),
        example("guards.dayStart", "--day-start 17:00", json!("17:00")),
        example("guards.timeZone", "--time-zone Europe/Prague", json!("Europe/Prague")),
        example("guards.maxRejections", "--max-rejections 3", json!(3)),
        example("guards.breakerPause", "--breaker-pause 1h", json!("1h")),
    ]
}

fn apply(flags: &str, old: Rules) -> Rules {
    let words = ["edit"].into_iter().chain(flags.split_whitespace());
    let arguments = RuleArguments::try_parse_from(words).unwrap_or_else(|error| panic!("{flags}: {error}"));
    arguments.flags.apply_to(old).unwrap()
}

#[test]
fn every_rule_and_guard_has_a_flag() {
    assert_offers_every_field::<Rules>(
        &examples().iter().map(|example| example.field.to_owned()).collect(),
        &[],
        "Add a flag for each in cli/src/copy/rules.rs, and a line to `examples` in cli/src/tests/copy_rules.rs.",
    );
}

#[test]
fn each_flag_sets_its_rule_alone_and_a_later_edit_keeps_it() {
    for Example { field, flags, value } in examples() {
        let mut expected = json!({});
        set_field(&mut expected, field, value);
        let expected: Rules = serde_json::from_value(expected).unwrap();
        assert_ne!(expected, Rules::default(), "The example of `{field}` changes nothing.");

        let advice = "See `apply_to` in cli/src/copy/rules.rs.";
        assert_eq!(apply(flags, Rules::default()), expected, "`{flags}` must set `{field}` alone. {advice}");
        assert_eq!(apply("", expected.clone()), expected, "Other edits must keep `{field}`. {advice}");
    }
}
