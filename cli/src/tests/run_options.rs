//! Checks that a flag reaches every field of [`NewInstance`].

use cfleet_api_types::NewInstance;
use cfleet_ctrader_cli::CbotSet;
use cfleet_json_schema::assert_offers_every_field;
use cfleet_types::Blob;
use clap::Parser;
use serde_json::{Value, json};

use super::set_field;
use crate::{Arguments, Command, Request};

const RUN: &str = "run bot --account 123 --symbol EURUSD --period h1";
const RESTARTING_RUN: &str = "run bot --account 123 --symbol EURUSD --period h1 --name trend --restart 3";
const BACKTEST: &str =
    "backtest bot --account 123 --symbol EURUSD --period h1 --from 2025-01-01 --to 2025-02-01";
const CHARGED_BACKTEST: &str = "backtest bot --account 123 --symbol EURUSD --period h1 \
    --from 2025-01-01 --to 2025-02-01 --commission 30";
const TESTED_BACKTEST: &str = "backtest bot --account 123 --symbol EURUSD --period h1 \
                               --from 2025-01-01 --to 2025-02-01 --mc-method block";
const PLAIN_CONTAINER: &str = "run --image busybox";

/// Adding `flags` to `command` must set `field` to `value`, and change nothing else. Without flags, the command
/// itself must set the field.
struct Example {
    field: &'static str,
    command: &'static str,
    flags: &'static str,
    value: Value,
}

fn examples() -> Vec<Example> {
    let example = |field, command, flags, value| Example { field, command, flags, value };
    let file = include_bytes!("example.cbotset");
    let file_as_read = Blob::new(file.to_vec()).unwrap();
    let file_as_set = Blob::new(CbotSet::parse(file).unwrap().to_file().into_bytes()).unwrap();
    vec![
        example("kind", RUN, "", json!("run")),
        example("kind", BACKTEST, "", json!("backtest")),
        example("cbot", RUN, "", json!("bot")),
        example("account", RUN, "", json!("123")),
        example("symbol", RUN, "", json!("EURUSD")),
        example("period", RUN, "", json!("h1")),
        example("name", RUN, "--name trend", json!("trend")),
        example("parameters", RUN, "--param Fast=12", json!({"Fast": "12"})),
        example("cbotset", RUN, "src/tests/example.cbotset", json!(file_as_set)),
        example("parameterSet", RUN, "--set tuned", json!("tuned")),
        example("secretParameters", RUN, "--secret ApiKey", json!(["ApiKey"])),
        example("unchecked", RUN, "--unchecked", json!(true)),
        example("tag", RUN, "--tag 5.9.11", json!("5.9.11")),
        example("fullAccess", RUN, "--full-access", json!(true)),
        example("priority", RUN, "--priority -5", json!(-5)),
        example("labels", RUN, "--label london,fast", json!(["london", "fast"])),
        example("memoryMib", RUN, "--memory-mib 512", json!(512)),
        example("pull", RUN, "--pull", json!(true)),
        example("env", RUN, "--env COLOUR=red", json!({"COLOUR": "red"})),
        example("onNodeLoss", RUN, "--failover", json!("failover")),
        example("restart.limit", RUN, "--restart 5", json!(5)),
        example("restart.delay", RESTARTING_RUN, "--restart-delay 1m", json!("1m")),
        example("restart.whenUnhealthy", RESTARTING_RUN, "--restart-unhealthy", json!(true)),
        example("force", RESTARTING_RUN, "--force", json!(true)),
        example(
            "schedule",
            RUN,
            "--schedule 08:00-12:00 --schedule 13:00-17:00",
            json!("08:00-12:00, 13:00-17:00"),
        ),
        example("timeZone", RUN, "--time-zone Europe/London", json!("Europe/London")),
        example("group", RUN, "--group fx", json!("fx")),
        example("tradeLabel", RUN, "--trade-label trend", json!("trend")),
        example("from", BACKTEST, "", json!("2025-01-01")),
        example("to", BACKTEST, "", json!("2025-02-01")),
        example("dataMode", BACKTEST, "--data-mode ticks", json!("ticks")),
        example("balance", BACKTEST, "--balance 2500.50", json!("2500.50")),
        example("commission", BACKTEST, "--commission 30", json!("30")),
        example("commissionType", CHARGED_BACKTEST, "--commission-type UsdPerOneLot", json!("UsdPerOneLot")),
        example("spread", BACKTEST, "--spread 1.5", json!("1.5")),
        example("commissionAuto", BACKTEST, "--commission-auto", json!(true)),
        example("preciseConversion", BACKTEST, "--precise-conversion", json!(true)),
        example("redownloadData", BACKTEST, "--redownload-data", json!(true)),
        example("equityXAxis", BACKTEST, "--equity-x-axis trades", json!("Trades")),
        example("monteCarlo.method", BACKTEST, "--mc-method block", json!("block")),
        example("monteCarlo.iterations", TESTED_BACKTEST, "--mc-iterations 9", json!(9)),
        example("monteCarlo.seed", TESTED_BACKTEST, "--mc-seed 9", json!(9)),
        example("retries", BACKTEST, "--retries 2", json!(2)),
        example("timeLimit", BACKTEST, "--time-limit 30m", json!("30m")),
        example("image", PLAIN_CONTAINER, "", json!("busybox")),
        example("args", PLAIN_CONTAINER, "-- echo hello", json!(["echo", "hello"])),
        example(
            "files",
            PLAIN_CONTAINER,
            "--file src/tests/example.cbotset",
            json!({"example.cbotset": file_as_read}),
        ),
    ]
}

/// Returns the JSON of the request that a command line makes.
fn request_of(command_line: &str) -> Value {
    let words = ["cfleet"].into_iter().chain(command_line.split_whitespace());
    let arguments =
        Arguments::try_parse_from(words).unwrap_or_else(|error| panic!("{command_line}: {error}"));
    let Command::Request(request) = arguments.command else { panic!("{command_line} sends no request") };
    let draft = match *request {
        Request::Run(run) => run.draft(),
        Request::Backtest(backtest) => backtest.draft(),
        _ => panic!("{command_line} starts no instance"),
    };
    json!(draft.unwrap().request)
}

#[test]
fn every_option_of_an_instance_has_a_flag() {
    assert_offers_every_field::<NewInstance>(
        &examples().iter().map(|example| example.field.to_owned()).collect(),
        &[],
        "Add a flag for each to `RunFlags`, `BacktestFlags`, `CbotFlags` or `ContainerFlags` in cli/src/options.rs, \
         and a line to `examples` in cli/src/tests/run_options.rs.",
    );
}

#[test]
fn each_flag_of_an_instance_sets_its_field_and_no_other() {
    for Example { field, command, flags, value } in examples() {
        let without_flags = request_of(command);
        let mut expected = without_flags.clone();
        set_field(&mut expected, field, value);
        // Going through the type gives each value its usual spelling.
        let expected = json!(serde_json::from_value::<NewInstance>(expected).unwrap());
        assert!(flags.is_empty() || expected != without_flags, "The example of `{field}` changes nothing.");
        assert_eq!(
            request_of(&format!("{command} {flags}")),
            expected,
            "`{flags}` must set `{field}` alone. The flags become a request in cli/src/options.rs and submit.rs."
        );
    }
}

#[test]
fn the_flags_of_update_reach_every_option_of_a_run() {
    let line = "cfleet update trend --cbot bot --cbotset src/tests/example.cbotset --set tuned --set-account 123 \
        --set-group fx --trade-label a --symbol EURUSD --period h1 -p Fast=12 --secret Key --tag 5 --full-access \
        --failover --restart 3 \
        --restart-unhealthy --restart-delay 1m --schedule 08:00-17:00 --time-zone UTC --priority 1 --label fast \
        --memory-mib 512 --pull -e A=b --image busybox --file src/tests/example.cbotset -- echo";
    let Command::Request(request) = Arguments::try_parse_from(line.split_whitespace()).unwrap().command
    else {
        panic!()
    };
    let Request::Update(crate::update::Command::Update(update)) = *request else { panic!() };
    let options = json!(update.flags.options().unwrap());
    for path in cfleet_json_schema::field_paths::<cfleet_api_types::RunOptions>() {
        let value = path.split('.').fold(&options, |value, key| &value[key]);
        assert!(
            !value.is_null(),
            "Give `cfleet update` a flag for `{path}` in cli/src/update.rs, and add it here."
        );
    }
}
