//! Describes profiles, destinations and journals in text for people.

use anyhow::Result;
use cfleet_api_types::{Destination, DestinationReport, Follower, JournalEntry, PreviewResult, Profile};
use cfleet_copy_engine::Rules;
use serde_json::{Value, json};

use crate::guards::nearest_limit;
use crate::output::{Output, amount, cell, facts, joined, short, table, text, time};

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
                format!("{}: {}{}", first.account, status_line(first), others.unwrap_or_default())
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

pub fn followers(followers: &[Follower], out: Output) -> Result<()> {
    let header =
        ["ACCOUNT", "KIND", "CURRENCY", "EQUITY", "TODAY", "FLOATING", "COPIES", "HEADROOM", "STATUS"];
    out.list(followers, "It has no destination yet; see `cfleet copy add`.", header, |one| {
        let sync = one.out_of_sync.clone().unwrap_or("In sync".into());
        [
            one.account.to_string(),
            one.account.live_or_demo().into(),
            one.account.currency.clone(),
            cell(one.equity.map(amount)),
            cell(one.today.map(|today| amount(today.total()))),
            cell(one.today.map(|today| amount(today.floating))),
            cell(one.open_copies),
            nearest_limit(&one.headroom),
            one.staleness.iter().fold(sync, |text, staleness| format!("{text}. {staleness}")),
        ]
    })
}

pub fn destination(destination: &Destination, out: Output) -> Result<()> {
    out.show(destination, destinations(std::slice::from_ref(destination)))
}

/// Makes a table of destinations, with their other rules in lines below it.
pub fn destinations(destinations: &[Destination]) -> String {
    let rows = destinations.iter().map(|destination| {
        let rules = &destination.rules;
        [
            destination.account.to_string(),
            cell(joined(rules.mode_flags().map(str::to_owned).chain([rules.sizing.to_string()]))),
            abridged(&copied_symbols(rules)),
            status_line(destination),
        ]
    });
    let table =
        table([["DESTINATION", "SIZING", "SYMBOLS", "STATUS"].map(str::to_owned)].into_iter().chain(rows));
    format!("{table}\n{}", String::from_iter(destinations.iter().map(details)))
}

/// Lists the symbols that are copied, as `SOURCE=DESTINATION` where the destination has another name.
fn copied_symbols(rules: &Rules) -> Vec<String> {
    let copies_all = rules.symbols.is_empty();
    let mut symbols = if copies_all { vec!["all".to_owned()] } else { Vec::new() };
    let unmapped = rules.symbols.iter().filter(|symbol| !rules.symbol_map.contains_key(symbol));
    symbols.extend(unmapped.map(ToString::to_string));
    let mapped = rules.symbol_map.iter().filter(|(from, _)| copies_all || rules.symbols.contains(from));
    symbols.extend(mapped.map(|(from, to)| format!("{from}={to}")));
    symbols
}

/// Shows only the first symbols. A map can contain thousands, which `cfleet copy symbols export` shows.
fn abridged(symbols: &[String]) -> String {
    let (shown, rest) = symbols.split_at(symbols.len().min(MAX_SYMBOLS_SHOWN));
    let more = (!rest.is_empty()).then(|| format!("and {} more", rest.len()));
    cell(joined(shown.iter().cloned().chain(more)))
}

fn status_line(destination: &Destination) -> String {
    let state = destination.own_state().map(|state| state.to_string());
    let copies = destination.open_copies.map(|count| format!("{count} open"));
    let doubts = (destination.in_doubt > 0).then(|| format!("{} in doubt", destination.in_doubt));
    let lock =
        destination.settings_locked_until.map(|until| format!("settings locked until {}", time(until)));
    cell(joined([state, copies, destination.trouble(), doubts, lock].into_iter().flatten()))
}

/// Lists the rules and the guards together, by their names in JSON.
fn rules_by_name(rules: &Rules) -> Vec<(String, Value)> {
    let objects = [json!(rules), json!(rules.guards)];
    objects.iter().filter_map(Value::as_object).flat_map(Clone::clone).collect()
}

/// Describes the rules that differ from the defaults and have no column, and what the guards measure from.
fn details(destination: &Destination) -> String {
    let defaults = rules_by_name(&Rules::default());
    let shown_elsewhere = ["guards", "sizing", "symbols", "symbolMap", "shadow", "manageOnly", "reverse"];
    let mut details: Vec<String> = rules_by_name(&destination.rules)
        .into_iter()
        .filter(|rule| !defaults.contains(rule))
        .filter(|(name, _)| !shown_elsewhere.contains(&name.as_str()))
        .map(|(name, value)| format!("{name} {}", value.to_string().replace('"', "")))
        .collect();
    let guard_state = &destination.watch;
    if let Some(peak) = guard_state.peak {
        details.push(format!("highest equity {peak}"));
    }
    if let Some(day) = &guard_state.day {
        details.push(format!("the day began at {} and ends {}", day.equity, time(day.ends_at)));
    }
    let meanings = destination.rules.guards.in_words(&destination.account.currency);
    joined(details)
        .into_iter()
        .chain(meanings)
        .map(|line| format!("\n{}: {line}", destination.account))
        .collect()
}

pub fn previews(previews: &[PreviewResult], out: Output) -> Result<()> {
    out.list(previews, "It has no destination yet.", ["ACCOUNT", "WOULD", "WHY"], |preview| {
        [preview.account.to_string(), preview.in_words(), preview.reason.clone()]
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
