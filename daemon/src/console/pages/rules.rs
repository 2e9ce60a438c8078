//! A destination's rules as a form.

use cfleet_copy_engine::symbols::Suggestion;
use cfleet_copy_engine::{Aspect, Guard, Guards, OrderType, Rules, Side, Sizing};
use maud::{Markup, html};
use rust_decimal::Decimal;

use crate::console::forms::{InputKind, choice, field, ticks};
use crate::console::widgets::listed;

const SIZINGS: [fn(Decimal) -> Sizing; 8] = [
    Sizing::NotionalMultiplier,
    Sizing::LotMultiplier,
    Sizing::FixedLots,
    Sizing::BalanceMultiplier,
    Sizing::EquityMultiplier,
    Sizing::FreeMarginMultiplier,
    Sizing::RiskPercent,
    Sizing::Leverage,
];

/// Its name in the API, and for people.
fn sizing(sizing: Sizing) -> (&'static str, &'static str) {
    match sizing {
        Sizing::NotionalMultiplier(_) => ("notionalMultiplier", "A multiple of the source's units"),
        Sizing::LotMultiplier(_) => ("lotMultiplier", "A multiple of the source's lots"),
        Sizing::FixedLots(_) => ("fixedLots", "Fixed lots"),
        Sizing::BalanceMultiplier(_) => ("balanceMultiplier", "In proportion to balance"),
        Sizing::EquityMultiplier(_) => ("equityMultiplier", "In proportion to equity"),
        Sizing::FreeMarginMultiplier(_) => ("freeMarginMultiplier", "In proportion to free margin"),
        Sizing::RiskPercent(_) => ("riskPercent", "Percent of balance at risk"),
        Sizing::Leverage(_) => ("leverage", "Fixed leverage"),
    }
}

/// `suggested` is added to the map, where saving the form confirms it.
pub fn fields(prefix: &str, rules: &Rules, suggested: &[Suggestion]) -> Markup {
    let name = |field| format!("{prefix}{field}");
    let guessed = suggested.iter().filter(|one| !rules.symbol_map.contains_key(&one.source));
    let guessed =
        guessed.map(|one| format!("{}={}\n", one.source, listed(&one.candidates).replace(", ", " or ")));
    let map = String::from_iter(
        rules.symbol_map.iter().map(|(source, own)| format!("{source}={own}\n")).chain(guessed),
    );
    let multipliers = String::from_iter(
        rules.symbol_multipliers.iter().map(|(symbol, factor)| format!("{symbol}={factor}\n")),
    );
    let labels = String::from_iter(rules.labels.iter().map(|label| format!("{label}\n")));
    let directions =
        [("", "Both"), (Side::Buy.as_str(), "Only its buys"), (Side::Sell.as_str(), "Only its sells")];
    let types = OrderType::ALL.iter().copied().zip(["Market", "Market range", "Limit", "Stop", "Stop limit"]);
    let aspects = Aspect::ALL.iter().copied().zip([
        "Stop loss",
        "Take profit",
        "Trailing",
        "Partial closes",
        "Scale-ins",
        "Expiry",
    ]);
    html! {
        (choice("#sizing", "Sizing", SIZINGS.map(|kind| sizing(kind(Decimal::ONE)))).value(Some(sizing(rules.sizing).0)))
        (field(&name("sizing.{#sizing}"), "Factor, lots or percent", InputKind::Decimal).required().value(Some(rules.sizing.factor())))
        (field(&name("fallbackLots"), "Fallback lots", InputKind::Decimal).value(rules.fallback_lots).hint("For risk sizing, when there is no stop"))
        (field(&name("minLots"), "Minimum lots", InputKind::Decimal).value(rules.min_lots).hint("A smaller copy is skipped"))
        (field(&name("roundUp"), "Round up to the minimum", InputKind::Flag).on(rules.round_up))
        (field(&name("maxLots"), "Maximum lots", InputKind::Decimal).value(rules.max_lots).hint("A larger copy is cut"))
        (field(&name("sanityLots"), "Sanity ceiling in lots", InputKind::Decimal).value(rules.sanity_lots).hint("A larger copy is skipped"))
        (field(&name("sanityMultiple"), "Sanity ceiling as a multiple", InputKind::Decimal).value(rules.sanity_multiple).hint("Of the source's units"))
        h3 { "Symbols" }
        (field(&name("symbols"), "Symbols to copy", InputKind::List).value(Some(listed(&rules.symbols))).hint("Empty means all"))
        (field(&name("deniedSymbols"), "Symbols to leave out", InputKind::List).value(Some(listed(&rules.denied_symbols))))
        (field(&name("symbolMap"), "This broker's names", InputKind::Pairs).value(Some(map)).example("EURUSD=EURUSD.r").hint("One on each line"))
        (field(&name("symbolMultipliers"), "Multipliers", InputKind::Pairs).value(Some(multipliers)).example("XAUUSD=0.5").hint("On top of the sizing"))
        h3 { "Filters" }
        (choice(&name("direction"), "The source's direction", directions).value(rules.direction))
        (field(&name("hours"), "Trading hours", InputKind::Text).value(rules.hours).example("07:00-16:00").hint("In UTC. They may cross midnight"))
        (field(&name("maxSlippagePips"), "Most slippage", InputKind::Decimal).value(rules.max_slippage_pips).hint("In pips"))
        (field(&name("maxDelay"), "Skip trades older than", InputKind::Text).value(Some(rules.max_delay)))
        (ticks(&name("orderTypes"), "Only these orders; none means all", types, &rules.order_types))
        (field(&name("labels"), "Only these labels", InputKind::Lines).value(Some(labels)).hint("One on each line. Empty means all"))
        h3 { "Behaviour" }
        (field(&name("shadow"), "Shadow mode", InputKind::Flag).on(rules.shadow).hint("Journal new trades, and send nothing for them"))
        (field(&name("manageOnly"), "Manage only", InputKind::Flag).on(rules.manage_only).hint("Follow open copies, and add nothing"))
        (field(&name("reverse"), "Reverse", InputKind::Flag).on(rules.reverse).hint("Take the other side"))
        (field(&name("copyExisting"), "Also copy what is open at a start", InputKind::Flag).on(rules.copy_existing))
        (field(&name("closeBeyondStop"), "Close a copy beyond its stop after", InputKind::Text)
            .value(rules.close_beyond_stop)
            .example("10s")
            .hint("If the broker refuses the stop. Empty means 10s, and never turns it off"))
        (ticks(&name("ignore"), "Do not copy", aspects, &rules.ignore))
        (guards(&name("guards."), &rules.guards))
    }
}

fn guards(prefix: &str, guards: &Guards) -> Markup {
    let name = |field| format!("{prefix}{field}");
    let closing = [
        (Guard::EquityFloor, "Floor"),
        (Guard::EquityCeiling, "Ceiling"),
        (Guard::DailyLoss, "Daily loss"),
        (Guard::Drawdown, "Drawdown"),
    ];
    html! {
        h3 { "Guards" }
        (field(&name("equityFloor"), "Equity floor", InputKind::Decimal).value(guards.equity_floor))
        (field(&name("equityCeiling"), "Equity ceiling", InputKind::Decimal).value(guards.equity_ceiling))
        (field(&name("warnAt"), "Warn at", InputKind::Decimal).value(Some(guards.warn_at)).hint("Percent of the way to a limit"))
        (field(&name("dailyLoss"), "Daily loss", InputKind::Text).value(guards.daily_loss).hint("An amount, or a percentage such as 5%"))
        (field(&name("drawdown"), "Trailing drawdown", InputKind::Text).value(guards.drawdown)
            .hint("From the highest equity. Without % it is an amount"))
        (field(&name("dailyProfit"), "Daily profit", InputKind::Text).value(guards.daily_profit).hint("It only warns, for a consistency rule"))
        (field(&name("dayStart"), "The day starts at", InputKind::Text).value(Some(guards.day_start)))
        (field(&name("timeZone"), "Time zone", InputKind::Text).value(Some(guards.time_zone)).hint("Such as Europe/Prague"))
        (ticks(&name("keepCopiesOn"), "These only stop opening; the others close all copies too", closing, &guards.keep_copies_on))
        (field(&name("maxRejections"), "Rejections in a row", InputKind::Whole).value(guards.max_rejections).hint("They trip the breaker"))
        (field(&name("breakerPause"), "The breaker's pause", InputKind::Text).value(Some(guards.breaker_pause)))
    }
}
