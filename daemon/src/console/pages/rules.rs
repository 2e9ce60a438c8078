//! A destination's rules as a form.

use cfleet_copy_engine::symbols::Suggestion;
use cfleet_copy_engine::{Aspect, DailyLossFrom, Guard, Guards, OrderType, Rules, Side, Sizing};
use maud::{Markup, html};
use rust_decimal::Decimal;
use serde_json::json;

use crate::console::forms::{Choice, Form, InputKind, checkboxes, choice, field};
use crate::console::widgets::joined;

/// Every way of sizing, in the order of the drop-down list.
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

/// Returns the sizing's name in JSON.
fn sizing_key(sizing: Sizing) -> String {
    let json = json!(sizing);
    json.as_object().and_then(|variant| variant.keys().next().cloned()).unwrap_or_default()
}

fn sizing_label(sizing: Sizing) -> &'static str {
    match sizing {
        Sizing::NotionalMultiplier(_) => "A multiple of the source's units",
        Sizing::LotMultiplier(_) => "A multiple of the source's lots",
        Sizing::FixedLots(_) => "Fixed lots",
        Sizing::BalanceMultiplier(_) => "In proportion to balance",
        Sizing::EquityMultiplier(_) => "In proportion to equity",
        Sizing::FreeMarginMultiplier(_) => "In proportion to free margin",
        Sizing::RiskPercent(_) => "Percent of balance at risk",
        Sizing::Leverage(_) => "Fixed leverage",
    }
}

fn order_type_label(order_type: OrderType) -> &'static str {
    match order_type {
        OrderType::Market => "Market",
        OrderType::MarketRange => "Market range",
        OrderType::Limit => "Limit",
        OrderType::Stop => "Stop",
        OrderType::StopLimit => "Stop limit",
    }
}

fn aspect_label(aspect: Aspect) -> &'static str {
    match aspect {
        Aspect::StopLoss => "Stop loss",
        Aspect::TakeProfit => "Take profit",
        Aspect::Trailing => "Trailing",
        Aspect::PartialClose => "Partial closes",
        Aspect::ScaleIn => "Scale-ins",
        Aspect::Expiry => "Expiry",
    }
}

/// Returns the guard's label under `keepCopiesOn`, or `None` if it never closes copies anyway.
fn closing_guard_label(guard: Guard) -> Option<&'static str> {
    match guard {
        Guard::EquityFloor => Some("Floor"),
        Guard::EquityCeiling => Some("Ceiling"),
        Guard::DailyLoss => Some("Daily loss"),
        Guard::Drawdown => Some("Drawdown"),
        Guard::TrailingFloor => Some("Trailing floor"),
        Guard::FlatDuring => Some("Time to be flat"),
        Guard::DailyProfit | Guard::Breaker => None,
    }
}

/// Writes the symbol map with a pair on each line, followed by the suggestions for symbols that it lacks.
fn symbol_map_text(rules: &Rules, suggested: &[Suggestion]) -> String {
    let mapped = rules.symbol_map.iter().map(|(source, own)| format!("{source}={own}\n"));
    let guessed = suggested
        .iter()
        .filter(|suggestion| !rules.symbol_map.contains_key(&suggestion.source))
        .map(|Suggestion { source, candidates }| {
            format!("{source}={}\n", joined(candidates).replace(", ", " or "))
        });
    mapped.chain(guessed).collect()
}

/// Renders the form that edits a destination's rules, and goes to the page `back` afterwards.
///
/// The API replaces the rules as a whole. So the request starts from the stored rules, and a rule that has no
/// field keeps its value. `basedOn` makes the API refuse the edit if it sees other rules than this page did: after
/// someone else's edit, or on a newer replica that knows a rule which this one does not.
pub fn edit_form(route: &str, back: &str, stored: &Rules, suggested: &[Suggestion]) -> Markup {
    Form::put(format!("{route}?basedOn={}", stored.fingerprint()))
        .with(json!(stored))
        .then(back)
        .fields("Save", fields("", stored, suggested))
}

/// Renders a field for every rule, with `prefix` before each name. The suggested symbols are shown as part of
/// the map, so saving the form confirms them.
pub fn fields(prefix: &str, rules: &Rules, suggested: &[Suggestion]) -> Markup {
    let name = |field| format!("{prefix}{field}");
    let sizings = SIZINGS
        .map(|variant| variant(Decimal::ONE))
        .map(|sizing| Choice::new(sizing_key(sizing), sizing_label(sizing)));
    let map = symbol_map_text(rules, suggested);
    let multipliers: String =
        rules.symbol_multipliers.iter().map(|(symbol, factor)| format!("{symbol}={factor}\n")).collect();
    let labels: String = rules.labels.iter().map(|label| format!("{label}\n")).collect();
    let directions = [
        Choice::new("", "Both"),
        Choice::new(Side::Buy, "Only its buys"),
        Choice::new(Side::Sell, "Only its sells"),
    ];
    let types = OrderType::ALL.iter().map(|order_type| (*order_type, order_type_label(*order_type)));
    let aspects = Aspect::ALL.iter().map(|aspect| (*aspect, aspect_label(*aspect)));
    html! {
        (choice("#sizing", "Sizing", sizings).value(Some(sizing_key(rules.sizing))))
        (field(&name("sizing.{#sizing}"), "Factor, lots or percent", InputKind::Decimal)
            .required()
            .value(Some(rules.sizing.factor())))
        (field(&name("fallbackLots"), "Fallback lots", InputKind::Decimal)
            .value(rules.fallback_lots)
            .hint("For risk sizing, when there is no stop"))
        (field(&name("minLots"), "Minimum lots", InputKind::Decimal)
            .value(rules.min_lots)
            .hint("A smaller copy is skipped"))
        (field(&name("roundUp"), "Round up to the minimum", InputKind::Flag).on(rules.round_up))
        (field(&name("maxLots"), "Maximum lots", InputKind::Decimal)
            .value(rules.max_lots)
            .hint("A larger copy is cut"))
        (field(&name("sanityLots"), "Sanity ceiling in lots", InputKind::Decimal)
            .value(rules.sanity_lots)
            .hint("A larger copy is skipped"))
        (field(&name("sanityMultiple"), "Sanity ceiling as a multiple", InputKind::Decimal)
            .value(rules.sanity_multiple)
            .hint("A copy of more than the source's units times this is skipped"))
        h3 { "Symbols" }
        (field(&name("symbols"), "Symbols to copy", InputKind::List)
            .value(Some(joined(&rules.symbols)))
            .hint("Empty means all"))
        (field(&name("deniedSymbols"), "Symbols to leave out", InputKind::List)
            .value(Some(joined(&rules.denied_symbols))))
        (field(&name("symbolMap"), "This broker's names", InputKind::Pairs)
            .value(Some(map))
            .example("EURUSD=EURUSD.r")
            .hint("One on each line"))
        (field(&name("symbolMultipliers"), "Multipliers", InputKind::Pairs)
            .value(Some(multipliers))
            .example("XAUUSD=0.5")
            .hint("On top of the sizing"))
        h3 { "Filters" }
        (choice(&name("direction"), "The source's direction", directions).value(rules.direction))
        (field(&name("hours"), "Trading hours", InputKind::Text)
            .value(rules.hours)
            .example("07:00-16:00")
            .hint("In UTC. They may cross midnight"))
        (field(&name("maxSlippagePips"), "Most slippage", InputKind::Decimal)
            .value(rules.max_slippage_pips)
            .hint("In pips"))
        (field(&name("maxDelay"), "Skip trades older than", InputKind::Text).value(Some(rules.max_delay)))
        (checkboxes(&name("orderTypes"), "Only these orders; none means all", types, &rules.order_types))
        (field(&name("labels"), "Only these labels", InputKind::Lines)
            .value(Some(labels))
            .hint("One on each line. Empty means all"))
        h3 { "Behaviour" }
        (field(&name("shadow"), "Shadow mode", InputKind::Flag)
            .on(rules.shadow)
            .hint("Journal new trades, and send nothing for them"))
        (field(&name("manageOnly"), "Manage only", InputKind::Flag)
            .on(rules.manage_only)
            .hint("Follow open copies, and add nothing"))
        (field(&name("reverse"), "Reverse", InputKind::Flag).on(rules.reverse).hint("Take the other side"))
        (field(&name("copyExisting"), "Also copy what is open at a start", InputKind::Flag)
            .on(rules.copy_existing))
        (field(&name("closeBeyondStop"), "Close a copy beyond its stop after", InputKind::Text)
            .value(rules.close_beyond_stop)
            .example("10s")
            .hint("It applies if the broker refuses the stop. Empty means 10s, and “never” turns it off"))
        (checkboxes(&name("ignore"), "Do not copy", aspects, &rules.ignore))
        (guards(&name("guards."), &rules.guards))
    }
}

/// Renders the fields of the guards that destinations and watched accounts both have.
pub fn limits(prefix: &str, guards: &Guards) -> Markup {
    let name = |field| format!("{prefix}{field}");
    let baselines = DailyLossFrom::ALL.iter().map(|baseline| match baseline {
        DailyLossFrom::Equity => Choice::new(baseline, "The day's first equity"),
        DailyLossFrom::Balance => Choice::new(baseline, "The balance that the day began with"),
        DailyLossFrom::Higher => Choice::new(baseline, "The higher of the two"),
    });
    html! {
        (field(&name("dailyLoss"), "Daily loss", InputKind::Text)
            .value(guards.daily_loss)
            .hint("An amount, or a percentage such as 5%"))
        (choice(&name("dailyLossFrom"), "Measured from", baselines).value(Some(guards.daily_loss_from)))
        (field(&name("initialCapital"), "Initial capital", InputKind::Decimal)
            .value(guards.initial_capital)
            .hint("If it is given, every percentage is taken of it"))
        (field(&name("equityFloor"), "Equity floor", InputKind::Decimal).value(guards.equity_floor))
        (field(&name("drawdown"), "Trailing drawdown", InputKind::Text)
            .value(guards.drawdown)
            .hint("From the highest equity. Without % it is an amount"))
        (field(&name("trailingFloor"), "Trailing floor", InputKind::Text)
            .value(guards.trailing_floor)
            .hint("From the highest balance that a day has ended with"))
        (field(&name("equityCeiling"), "Equity ceiling", InputKind::Decimal).value(guards.equity_ceiling))
        (field(&name("dailyProfit"), "Daily profit", InputKind::Text)
            .value(guards.daily_profit)
            .hint("It only warns, for a consistency rule"))
        (field(&name("warnAt"), "Warn at", InputKind::Decimal)
            .value(Some(guards.warn_at))
            .hint("Percent of the way to a limit"))
        (field(&name("flatDuring"), "Be flat during", InputKind::Text)
            .value(guards.flat_during.as_ref())
            .example("Fri 20:55-Sun 22:05"))
        (field(&name("dayStart"), "The day starts at", InputKind::Text).value(Some(guards.day_start)))
        (field(&name("timeZone"), "Time zone", InputKind::Text)
            .value(Some(guards.time_zone))
            .hint("Such as Europe/Prague"))
    }
}

fn guards(prefix: &str, guards: &Guards) -> Markup {
    let name = |field| format!("{prefix}{field}");
    let closing = Guard::ALL.iter().filter_map(|guard| Some((*guard, closing_guard_label(*guard)?)));
    html! {
        h3 { "Guards" }
        (limits(prefix, guards))
        (checkboxes(
            &name("keepCopiesOn"),
            "These only stop opening; the others close all copies too",
            closing,
            &guards.keep_copies_on,
        ))
        (field(&name("maxRejections"), "Rejections in a row", InputKind::Integer)
            .value(guards.max_rejections)
            .hint("After this many, the breaker stops opening for its pause"))
        (field(&name("breakerPause"), "The breaker's pause", InputKind::Text).value(Some(guards.breaker_pause)))
    }
}
