//! Profiles and journals in words.

use anyhow::Result;
use cfleet_api::{Destination, JournalEntry, Profile};
use cfleet_copy::Sizing;

use crate::output::{Output, cell, facts, short, table, text, time};

pub fn profiles(profiles: &[Profile], out: Output) -> Result<()> {
    let header = ["ID", "NAME", "SOURCE", "DESTINATIONS", "STATE", "HOST", "NOTE"];
    out.list(
        profiles,
        "No profiles yet. Make one with `cfleet copy create NAME --source ACCOUNT`.",
        header,
        |profile| {
            let troubled = profile
                .destinations
                .iter()
                .find(|destination| destination.problem.is_some() || destination.in_doubt > 0);
            let note =
                profile
                    .wait_reason
                    .clone()
                    .or(troubled
                        .map(|destination| format!("{}: {}", destination.account, standing(destination))));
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

fn destinations(destinations: &[Destination]) -> String {
    let rows = destinations.iter().map(|destination| {
        let rules = &destination.rules;
        let sizing = match rules.sizing {
            Sizing::FixedLots(lots) => format!("{lots} lots"),
            Sizing::LotMultiplier(factor) => format!("lots × {factor}"),
            Sizing::NotionalMultiplier(factor) => format!("units × {factor}"),
            Sizing::BalanceMultiplier(factor) => format!("by balance × {factor}"),
            Sizing::EquityMultiplier(factor) => format!("by equity × {factor}"),
        };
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
            sizing,
            rules.max_delay.to_string(),
            symbols.join(", "),
            standing(destination),
        ]
    });
    table(
        [["DESTINATION", "SIZING", "MAX DELAY", "SYMBOLS", "STATUS"].map(str::to_owned)]
            .into_iter()
            .chain(rows),
    )
}

fn standing(destination: &Destination) -> String {
    let copies = destination.open_copies.map(|count| format!("{count} open"));
    let doubts = (destination.in_doubt > 0).then(|| format!("{} in doubt", destination.in_doubt));
    let parts: Vec<_> = [copies, destination.problem.clone(), doubts].into_iter().flatten().collect();
    cell((!parts.is_empty()).then(|| parts.join(", ")))
}

pub fn journal(entries: &[JournalEntry], out: Output) -> Result<()> {
    let header = ["ENTRY", "TIME", "ACCOUNT", "ACTION", "ORDER", "STATUS", "LATENCY", "SLIPPAGE", "REASON"];
    out.list(entries, "No entries.", header, |entry| {
        let order = if entry.volume.is_zero() {
            entry.symbol.clone()
        } else {
            format!("{} {} {}", entry.side, entry.volume, entry.symbol)
        };
        [
            entry.id.to_string(),
            time(entry.at),
            cell(entry.account),
            entry.action.to_string(),
            order,
            entry.status.to_string(),
            cell(entry.latency_ms.map(|millis| format!("{millis} ms"))),
            cell(entry.slippage),
            cell(entry.reason.as_ref()),
        ]
    })
}
