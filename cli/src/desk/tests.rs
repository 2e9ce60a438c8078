//! Tests of reading and writing desk files, which need no cluster.

use std::collections::BTreeSet;

use cfleet_api_types::RunOptions;
use cfleet_json_schema::assert_offers_every_field;
use serde_json::{Value, json};

use super::file::DeskFile;
use super::{export, schema};

const WHOLE: &str = r#"
name = "main"

[template.eu]
account = 123
period = "h1"
failover = true
trade_label = "trend"
parameters = { Fast = 12, Lots = 0.10 }

[template.careful]
max_lots = 5
guards = { daily_loss = "4%", day_start = "17:00" }

[run.trend-eu]
template = "eu"
cbot = "bots/trend.algo"
symbol = "EURUSD"
parameters = { fast = 20, Key = { file = "key.txt" }, Old = { stored = true } }
cbotset = "bots/trend.cbotset"
set = "tuned"
secret = ["Licence"]
tag = 5.10
full_access = true
restart = 3
restart_delay = "1m"
restart_unhealthy = true
priority = -5
labels = "fast"
memory_mib = 512
pull = true
schedule = ["Sun 22:05-Wed 20:55", "Thu 01:00-Fri 20:55"]
time_zone = "Europe/London"
group = "trend"

[run."side car"]
image = "example/side:1"
args = ["sleep", 100]
files = { "key.txt" = "key.txt" }
env = { MODE = "live" }

[profile.gold]
source = 1001

[profile.gold.destination.2001]
template = "careful"
sizing = { lot_multiplier = 1.50 }
symbol_map = { XAUUSD = "GOLD" }
ignore = ["stop_loss"]
guards = { max_rejections = 3 }
"#;

/// Reads a desk file that lies beside the files which [`WHOLE`] names.
fn read(content: impl AsRef<[u8]>) -> Result<DeskFile, String> {
    let folder = tempfile::tempdir().unwrap();
    let write = |name: &str, content: &[u8]| std::fs::write(folder.path().join(name), content).unwrap();
    std::fs::create_dir(folder.path().join("bots")).unwrap();
    write("bots/trend.algo", b"algo");
    write("bots/trend.cbotset", include_bytes!("../tests/example.cbotset"));
    write("key.txt", b"the key\r\n");
    write("desk.toml", content.as_ref());
    let prefix = format!("{}{}", folder.path().display(), std::path::MAIN_SEPARATOR);
    DeskFile::read(&folder.path().join("desk.toml"))
        .map_err(|error| format!("{error:#}").replace(&prefix, ""))
}

fn desk(content: impl AsRef<[u8]>) -> Value {
    json!(read(content).unwrap().desk)
}

#[test]
fn a_table_overrides_its_template_and_values_keep_their_digits() {
    let desk = desk(WHOLE);
    let run = &desk["runs"][0];
    assert_eq!(run["options"]["parameters"], json!({"fast": "20", "Lots": "0.10", "Key": "the key"}));
    assert_eq!(run["options"]["secretParameters"], json!(["Key", "Licence", "Old"]));
    assert_eq!(run["keep"], json!(["parameters.Old"]));
    assert_eq!([&run["options"]["tag"], &run["options"]["account"]], ["5.10", "123"]);
    let rules = &desk["profiles"][0]["destinations"][0]["rules"];
    assert_eq!(rules["sizing"], json!({"lotMultiplier": "1.50"}));
    assert_eq!(rules["ignore"], json!(["stopLoss"]));
    assert_eq!([&rules["guards"]["dailyLoss"], &rules["guards"]["maxRejections"]], [&json!("4%"), &json!(3)]);
}

#[test]
fn a_desk_file_can_set_every_option_of_a_run() {
    let mut offered = BTreeSet::new();
    for run in desk(WHOLE)["runs"].as_array().unwrap() {
        for (name, value) in run["options"].as_object().unwrap().iter().filter(|(_, value)| !value.is_null())
        {
            match value.as_object().filter(|_| name == "restart") {
                Some(parts) => offered.extend(
                    parts
                        .iter()
                        .filter(|(_, part)| !part.is_null())
                        .map(|(part, _)| format!("restart.{part}")),
                ),
                None => offered.extend([name.clone()]),
            }
        }
    }
    assert_offers_every_field::<RunOptions>(
        &offered,
        &[],
        "Add each to cli/src/desk/run_table.rs, and to `WHOLE`.",
    );
}

#[test]
fn a_file_reads_the_same_however_it_was_saved_or_its_keys_are_spelled() {
    let utf16 = Vec::from_iter(format!("\u{feff}{WHOLE}").encode_utf16().flat_map(u16::to_le_bytes));
    let respelled =
        WHOLE.replace("max_lots", "maxLots").replace("time_zone", "Time-Zone").replace("[run.", "[Run.");
    for variant in [utf16, format!("\u{feff}{}", WHOLE.replace('\n', "\r\n")).into(), respelled.into()] {
        assert_eq!(desk(variant), desk(WHOLE));
    }
}

#[test]
fn a_mistake_gets_its_line_its_key_and_a_hint() {
    for (right, wrong, expected) in [
        (
            "failover",
            "failovr",
            "desk.toml:7: template.eu.failovr: there is no such key (did you mean `failover`?)",
        ),
        (
            "[run.trend-eu]",
            "[runs.trend-eu]",
            "desk.toml:15: runs: there is no such key (did you mean `run`?)",
        ),
        (
            "= \"eu\"",
            "= \"ue\"",
            "desk.toml:16: run.trend-eu.template: there is no template ue (did you mean `eu`?)",
        ),
        ("\"h1\"", "\"hourly\"", "desk.toml:6: template.eu.period: \"hourly\" is not"),
        ("restart = 3", "restart = true", "desk.toml:25: run.trend-eu.restart: must be a whole number"),
        ("trend.algo", "gone.algo", "desk.toml:17: run.trend-eu.cbot: cannot read bots/gone.algo"),
        ("Thu 01", "Thx 01", "desk.toml:32: run.trend-eu.schedule: "),
        (
            "{ file = \"key.txt\" }",
            "{ env = \"NO_SUCH\" }",
            ":19: run.trend-eu.parameters.Key: the environment variable",
        ),
        ("\"Licence\"", "\"Lots\"", "run.trend-eu.parameters.Lots: is secret"),
        (
            "daily_loss",
            "dayly_loss",
            "desk.toml:13: template.careful.guards.dayly_loss: there is no such key (did",
        ),
        (
            "lot_multiplier = 1.50",
            "lot_multiplier = 1, fixed_lots = 1",
            ":47: profile.gold.destination.2001.sizing",
        ),
        ("source = 1001", "", "desk.toml:42: profile.gold: has no `source`"),
        ("0.10", "0,10", "desk.toml:9: this is not valid TOML"),
    ] {
        let error = read(WHOLE.replace(right, wrong)).err().unwrap();
        assert!(error.contains(expected), "{error}\nlacks {expected}");
    }
}

#[test]
fn an_export_reads_back_as_what_was_exported() {
    let mut original = read(WHOLE).unwrap().desk;
    // This is how the coordinator exports runs.
    for run in &mut original.runs {
        let unexported =
            RunOptions { cbotset: None, parameter_set: None, files: None, env: None, ..run.options.clone() };
        run.options = unexported;
        run.options.secret_parameters = run.keep.first().map(|_| ["Old".parse().unwrap()].into());
        run.cbot_sha256 = None;
    }
    let awkward = ["007", "1e3", "+1", "1_0", "-0", "True", "a\"b\n", "1.", "2025-01-01", " 1", ""];
    for (index, value) in awkward.into_iter().enumerate() {
        original.runs[0]
            .options
            .parameters
            .as_mut()
            .unwrap()
            .add(&format!("P{index}"), value.into())
            .unwrap();
    }
    let text = export::to_toml(&original);
    assert_eq!(desk(&text), json!(original), "{text}");
    assert!(
        text.contains("[run.trend-eu]\ncbot = \"trend\"\naccount = 123\n") && text.contains("Lots = 0.10"),
        "{text}"
    );
}

#[test]
fn the_generated_schema_for_editors_is_up_to_date() {
    const PATH: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/../docs/desk.schema.json");
    let schema = schema::for_editors();
    if std::env::var_os("UPDATE_GENERATED").is_some_and(|value| value == "1") {
        std::fs::write(PATH, format!("{schema:#}\n")).unwrap();
    }
    let checked_in = serde_json::from_str::<Value>(&std::fs::read_to_string(PATH).unwrap_or_default());
    assert!(
        checked_in.is_ok_and(|old| old == schema),
        "docs/desk.schema.json is out of date. Run `make generate`."
    );
}
