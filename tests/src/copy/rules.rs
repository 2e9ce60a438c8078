//! Draws a destination's rules at random, and checks what they allow. This shares no code with the copy engine.

use cfleet_broker_simulator::brokers::Broker;
use cfleet_broker_simulator::{Holding, Ledger};
use fastrand::Rng;
use serde_json::{Value, json};

use super::judge::{Verdict, Violation, original_of};

/// A destination's rules, with what the judge needs to know about them.
#[derive(Clone)]
pub struct RandomRules {
    /// The rules as the API takes them.
    pub rules: Value,
    /// A copy's units divided by the source's. It is absent unless that is the same for all copies.
    pub factor: Option<i64>,
    broker: &'static Broker,
}

impl RandomRules {
    /// Returns rules that copy all that the simulator's random actions trade, at `factor` times the units.
    pub fn plain(broker: &'static Broker, factor: i64) -> Self {
        let map = Value::from_iter(broker.listings[..3].iter().map(|listing| (listing.market, listing.name)));
        let rules = json!({
            "sizing": {"notionalMultiplier": factor},
            "symbols": ["EURUSD", "USDJPY", "XAUUSD"],
            "symbolMap": map,
            "guards": {},
        });
        Self { rules, factor: Some(factor), broker }
    }

    /// Draws rules that suit the simulator's random actions, which trade up to 0.2 lots at a time on an account of
    /// 100,000. Half of the draws only filter and switch, so that their copies' volumes are known exactly.
    pub fn new(random: &mut Rng, broker: &'static Broker) -> Self {
        let factor = random.i64(1..4);
        let is_exact = random.bool();
        let mut rules = Self::plain(broker, factor).rules;
        // This sets the field to one of the choices, with a chance of one in `one_in`. Dots separate nested keys.
        let mut draw = |field: &str, one_in: u8, choices: Value| {
            let choice = random.choice(choices.as_array().unwrap()).unwrap();
            if random.u8(..one_in) == 0 {
                *field.split('.').fold(&mut rules, |inner, key| &mut inner[key]) = choice.clone();
            }
        };
        draw("deniedSymbols", 6, json!([["EURUSD"], ["USDJPY"]]));
        draw("direction", 6, json!(["buy", "sell"]));
        draw("orderTypes", 6, json!([["market"], ["market", "stop"], ["limit", "stop"]]));
        draw("maxSlippagePips", 4, json!([1, 5]));
        draw("reverse", 3, json!([true]));
        draw("shadow", 12, json!([true]));
        draw("manageOnly", 24, json!([true]));
        draw(
            "ignore",
            2,
            json!([
                ["stopLoss", "expiry"],
                ["takeProfit", "trailing"],
                ["partialClose"],
                ["scaleIn"],
                ["partialClose", "scaleIn"]
            ]),
        );
        if !is_exact {
            let sizings = json!([
                {"fixedLots": "0.3"},
                {"lotMultiplier": "7"},
                {"notionalMultiplier": "0.15"},
                {"balanceMultiplier": "3"},
                {"freeMarginMultiplier": "2"},
                {"riskPercent": "1"},
                {"leverage": "0.5"},
            ]);
            draw("sizing", 1, sizings);
            draw("fallbackLots", 2, json!(["0.1", "2"]));
            draw("symbolMultipliers", 3, json!([{"EURUSD": "5"}, {"USDJPY": "0.5"}]));
            draw("minLots", 3, json!(["0.025", "0.1"]));
            draw("roundUp", 2, json!([true]));
            draw("maxLots", 2, json!(["0.105", "0.4", "2"]));
            draw("sanityLots", 2, json!(["0.255", "1", "3"]));
            draw("sanityMultiple", 2, json!(["1.5", "4", "10"]));
            draw("hours", 8, json!(["06:00-18:00", "18:00-06:00"]));
            draw("guards.equityFloor", 6, json!([99_950, 99_000]));
            draw("guards.equityCeiling", 6, json!([100_050, 101_000]));
            draw("guards.dailyLoss", 6, json!(["40", "1%"]));
            draw("guards.drawdown", 6, json!(["60", "0.5%"]));
            draw(
                "guards.keepCopiesOn",
                2,
                json!([["equityFloor", "drawdown"], ["equityCeiling", "dailyLoss"]]),
            );
            draw("guards.maxRejections", 4, json!([1, 3]));
        }
        Self { rules, factor: is_exact.then_some(factor), broker }
    }

    /// Returns whether some rule can be the reason for a skip with this cause.
    pub fn explains(&self, cause: &str) -> bool {
        let has = |field| !self.rules[field].is_null();
        match cause {
            _ if has("shadow") => true,
            "symbol" => has("deniedSymbols"),
            "direction" | "manageOnly" | "hours" => has(cause),
            "orderType" => has("orderTypes"),
            "slippage" => has("maxSlippagePips"),
            "ignored" => has("ignore"),
            "sanity" => has("sanityLots") || has("sanityMultiple"),
            "atMaximum" => has("maxLots"),
            "tooSmall" | "noStop" => self.factor.is_none(),
            _ => false,
        }
    }

    /// Finds the copies that the rules do not allow.
    pub fn breaches(&self, source: &Ledger, destination: &Ledger) -> Vec<Violation> {
        let breach = |copy: &Holding| {
            let original = source.holdings.iter().find(|original| Some(original.id) == original_of(copy))?;
            self.breach(original, copy).map(|how| Violation {
                verdict: Verdict::Forbidden,
                trade: original.id,
                how,
            })
        };
        destination.holdings.iter().filter_map(breach).collect()
    }

    fn breach(&self, original: &Holding, copy: &Holding) -> Option<&'static str> {
        let rules = &self.rules;
        let lot = self.broker.listings.iter().find(|listing| listing.name == copy.symbol)?.lot;
        let exceeds = |field, unit: i64| {
            rules[field].as_str().is_some_and(|most| {
                copy.history.peak as f64 > most.parse::<f64>().unwrap() * unit as f64 + 0.5
            })
        };
        let is_reversed = rules["reverse"] == true;
        let side = if copy.is_buy != is_reversed { "buy" } else { "sell" };
        let has_one_side = original.history.reversals == 0;
        let checks = [
            (exceeds("maxLots", lot), "it is over the maximum"),
            (exceeds("sanityLots", lot), "it is over the sanity ceiling"),
            (exceeds("sanityMultiple", original.history.peak), "it is over the sanity multiple"),
            (rules["shadow"] == true || rules["manageOnly"] == true, "nothing may open"),
            (rules["deniedSymbols"][0] == *original.symbol, "its symbol is denied"),
            (rules["direction"].as_str().is_some_and(|only| only != side), "its direction is filtered"),
            (has_one_side && (copy.is_buy != original.is_buy) != is_reversed, "it is on the wrong side"),
        ];
        checks.into_iter().find_map(|(is_breached, how)| is_breached.then_some(how))
    }
}
