//! Profiles and journals in words.

use anyhow::Result;
use cfleet_api_types::{Destination, DestinationReport, JournalEntry, PreviewResult, Profile};
use cfleet_copy_engine::Rules;
use serde_json::{Value, json};

use crate::output::{Output, cell, facts, joined, short, table, text, time};

const MAX_SYMBOLS_SHOWN: usize = 8;

pub fn profiles(profiles: &[Profile], out: Output) -> Result<()> {
    let header = ["ID", "NAME", "SOURCE", "DESTINATIONS", "STATE", "HOST", "NOTE"];
    out.list(
        profiles,
        "No profiles yet. Make one with `cfleet copy create NAME --source ACCOUNT`.",
        header,
        |profile| {
            let is_troubled =
                |destination: &&Destination| destination.trouble().is_some() || destination.in_doubt > 0;
            let troubled = Vec::from_iter(profile.destinations.iter().filter(is_troubled));
            let summary = troubled.split_first().map(|(first, others)| {
                let others = joined(others.iter().map(|other| &other.account))
                    .map(|accounts| format!("; see also {accounts}"));
                format!("{}: {}{}", first.account, standing(first), others.unwrap_or_default())
            });
            let note = profile.wait_reason.clone().or(summary);
            [
                short(profile.id),
                profile.name.to_string(),
                profile.source.to_string(),
                profile.destinations.len().to_string(),
                profile.state.to_string(),
                cell(profile.host.as_ref()),
                cell(note),
            ]
        },
    )
}

pub fn profile(profile: &Profile, out: Output) -> Result<()> {
    let head = facts([
        ("Profile", text(Some(&profile.name))),
        ("Source", text(Some(&profile.source))),
        ("State", text(Some(profile.state))),
        ("Waiting", profile.wait_reason.clone()),
        ("Host", text(profile.host.as_ref())),
    ]);
    let rest = match &profile.destinations[..] {
        [] => "It has no destination yet; see `cfleet copy add`.".to_owned(),
        all => destinations(all),
    };
    out.show(profile, format!("{head}\n\n{rest}"))
}

pub fn destination(destination: &Destination, out: Output) -> Result<()> {
    out.show(destination, destinations(std::slice::from_ref(destination)))
}

pub fn destinations(destinations: &[Destination]) -> String {
    let rows = destinations.iter().map(|destination| {
        let rules = &destination.rules;
        let listed = rules
            .symbols
            .iter()
            .filter(|symbol| !rules.symbol_map.contains_key(symbol))
            .map(ToString::to_string);
        let mapped = rules
            .symbol_map
            .iter()
            .filter(|(from, _)| rules.symbols.is_empty() || rules.symbols.contains(from))
            .map(|(from, to)| format!("{from}={to}"));
        let symbols: Vec<_> = rules
            .symbols
            .is_empty()
            .then(|| "all".to_owned())
            .into_iter()
            .chain(listed)
            .chain(mapped)
            .collect();
        [
            destination.account.to_string(),
            cell(joined(rules.manners().map(str::to_owned).chain([rules.sizing.to_string()]))),
            abridged(&symbols),
            standing(destination),
        ]
    });
    let table =
        table([["DESTINATION", "SIZING", "SYMBOLS", "STATUS"].map(str::to_owned)].into_iter().chain(rows));
    format!("{table}\n{}", String::from_iter(destinations.iter().filter_map(particulars)))
}

/// A map can hold thousands of symbols, which `cfleet copy symbols export` shows.
fn abridged(symbols: &[String]) -> String {
    let (shown, rest) = symbols.split_at(symbols.len().min(MAX_SYMBOLS_SHOWN));
    let more = (!rest.is_empty()).then(|| format!("and {} more", rest.len()));
    cell(joined(shown.iter().cloned().chain(more)))
}

fn standing(destination: &Destination) -> String {
    let state = destination.own_state().map(|state| state.to_string());
    let copies = destination.open_copies.map(|count| format!("{count} open"));
    let doubts = (destination.in_doubt > 0).then(|| format!("{} in doubt", destination.in_doubt));
    let lock =
        destination.settings_locked_until.map(|until| format!("settings locked until {}", time(until)));
    cell(joined([state, copies, destination.trouble(), doubts, lock].into_iter().flatten()))
}

/// Those that differ from the defaults and have no column, and what the guards measure from.
fn particulars(destination: &Destination) -> Option<String> {
    let flat = |rules: &Rules| {
        let [Value::Object(own), Value::Object(guards)] = [json!(rules), json!(rules.guards)] else {
            return Vec::new();
        };
        own.into_iter().chain(guards).collect()
    };
    let (usual, watch) = (flat(&Rules::default()), &destination.watch);
    let shown = ["guards", "sizing", "symbols", "symbolMap", "shadow", "manageOnly", "reverse"];
    let unusual = flat(&destination.rules)
        .into_iter()
        .filter(|rule| !usual.contains(rule) && !shown.contains(&&*rule.0));
    let marks = [
        watch.peak.map(|peak| format!("highest equity {peak}")),
        watch
            .day
            .as_ref()
            .map(|day| format!("the day began at {} and ends {}", day.equity, time(day.ends_at))),
    ];
    let all = unusual
        .map(|(name, value)| format!("{name} {}", value.to_string().replace('"', "")))
        .chain(marks.into_iter().flatten());
    let meanings = destination.rules.guards.in_words(&destination.account.currency);
    let lines =
        joined(all).into_iter().chain(meanings).map(|line| format!("\n{}: {line}", destination.account));
    Some(String::from_iter(lines)).filter(|lines| !lines.is_empty())
}

pub fn forecasts(forecasts: &[PreviewResult], out: Output) -> Result<()> {
    out.list(forecasts, "It has no destination yet.", ["ACCOUNT", "WOULD", "WHY"], |forecast| {
        [forecast.account.to_string(), forecast.in_words(), forecast.reason.clone()]
    })
}

pub fn report(report: &DestinationReport, out: Output) -> Result<()> {
    let DestinationReport { copied, rejected, shadow, fills, skips } = report;
    let mut text = format!("{copied} copied, {rejected} rejected, {shadow} in shadow.");
    if !fills.is_empty() {
        let header = ["SYMBOL", "FILLS", "LATENCY IN MS (P50 / P90 / P99 / MAX)", "SLIPPAGE IN PIPS"]
            .map(str::to_owned);
        let rows = fills.iter().map(|one| {
            [
                one.symbol.clone().unwrap_or("all".into()),
                one.count.to_string(),
                one.latency_ms.to_string(),
                one.slippage_pips.to_string(),
            ]
        });
        text += &format!("\n\n{}", table([header].into_iter().chain(rows)));
    }
    if !skips.is_empty() {
        let rows =
            skips.iter().map(|one| [one.cause.to_string(), one.count.to_string(), one.latest_reason.clone()]);
        text += &format!(
            "\n\n{}",
            table([["SKIPPED FOR", "TIMES", "THE LATEST"].map(str::to_owned)].into_iter().chain(rows))
        );
    }
    out.show(report, text)
}

pub fn journal(entries: &[JournalEntry], out: Output) -> Result<()> {
    let header = ["ENTRY", "TIME", "ACCOUNT", "ACTION", "ORDER", "STATUS", "LATENCY", "SLIPPAGE", "REASON"];
    out.list(entries, "No entries.", header, |entry| {
        [
            entry.id.to_string(),
            time(entry.at),
            cell(entry.account),
            entry.action.to_string(),
            entry.order_in_words(),
            entry.status.to_string(),
            cell(entry.latency_ms.map(|millis| format!("{millis} ms"))),
            cell(entry.slippage),
            cell(entry.reason.as_ref()),
        ]
    })
}
