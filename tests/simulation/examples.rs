//! Each rule on one trade, with the result worked out by hand.

use cfleet_broker_simulator::{Act, Trigger};
use cfleet_copy_engine::{Action, Status};
use serde_json::json;

use crate::fixture::{BETA, CopyFixture, GAMMA, IN_EUROS};
use crate::world::Event;

#[test]
fn sizes() {
    let risk = json!({"sizing": {"riskPercent": 1}});
    let leverage = json!({"sizing": {"leverage": 3}});
    for (account, rules, symbol, units, stop, expected) in [
        // 1,000 USD over 0.0020 is 500,000.
        (BETA, &risk, "EURUSD", 10_000.0, Some(0.002), "500000"),
        // 1,000 USD is 150,000 JPY. Over 0.50 that is exactly 300,000, although 1/150 has no end.
        (BETA, &risk, "USDJPY", -10_000.0, Some(0.5), "-300000"),
        // 1,000 USD over 7 is 142.86 ounces, in steps of 0.1.
        (BETA, &risk, "XAUUSD", 100.0, Some(7.0), "142.8"),
        // 1,000 USD over 150 points is 6.67, in steps of 1.
        (GAMMA, &risk, "US30", 1.0, Some(150.0), "6"),
        // 1,000 EUR is 1,100 USD. Over 0.0020 that is 550,000.
        (IN_EUROS, &risk, "EURUSD", 10_000.0, Some(0.002), "550000"),
        // 1,000 EUR is 1,100 USD, which is 165,000 JPY. Over 0.75 that is 220,000.
        (IN_EUROS, &risk, "USDJPY", 10_000.0, Some(0.75), "220000"),
        (BETA, &risk, "EURUSD", 10_000.0, None, "noStop"),
        // 0.3 lots of 10 ounces.
        (BETA, &json!({"sizing": {"riskPercent": 1}, "fallbackLots": "0.3"}), "XAUUSD", 100.0, None, "3"),
        // 300,000 USD over 1.1 is 272,727, in steps of 1,000.
        (BETA, &leverage, "EURUSD", 1000.0, None, "272000"),
        // A unit of USDJPY is a dollar, and one of EURUSD a euro.
        (BETA, &leverage, "USDJPY", 1000.0, None, "300000"),
        (IN_EUROS, &leverage, "EURUSD", 1000.0, None, "300000"),
        // 330,000 USD over 2,400 is 137.5 ounces, and 300,000 over 42,000 is 7.14.
        (IN_EUROS, &leverage, "XAUUSD", 1.0, None, "137"),
        (BETA, &leverage, "US30", 1.0, None, "7.1"),
        // 0.1 lot is 0.1 unit at the source and 1 at the destination.
        (BETA, &json!({"sizing": {"lotMultiplier": 1}}), "US30", 0.1, None, "1"),
        (BETA, &json!({"sizing": {"fixedLots": "0.07"}}), "EURUSD", 300_000.0, None, "7000"),
        // 2 lots × 3 × 0.25 is 1.5 lots of 10 ounces.
        (
            BETA,
            &json!({"sizing": {"lotMultiplier": 3}, "symbolMultipliers": {"XAUUSD": "0.25", "EURUSD": 9}}),
            "XAUUSD",
            200.0,
            None,
            "15",
        ),
        (BETA, &json!({"minLots": "0.05"}), "EURUSD", 4000.0, None, "tooSmall"),
        (BETA, &json!({"minLots": "0.045", "roundUp": true}), "EURUSD", 4000.0, None, "5000"),
        (GAMMA, &json!({}), "US30", 0.5, None, "tooSmall"),
        (GAMMA, &json!({"roundUp": true}), "US30", 0.5, None, "1"),
        (BETA, &json!({"maxLots": "0.255"}), "EURUSD", 40_000.0, None, "25000"),
        (BETA, &json!({"sanityLots": "0.4"}), "EURUSD", 40_000.0, None, "40000"),
        (BETA, &json!({"sanityLots": "0.4", "maxLots": "0.1"}), "EURUSD", 41_000.0, None, "sanity"),
        // Lot for lot is ten times the units here, and rounding up doubles them.
        (BETA, &json!({"sizing": {"lotMultiplier": 1}, "sanityMultiple": 5}), "US30", 1.0, None, "sanity"),
        (GAMMA, &json!({"roundUp": true, "sanityMultiple": "1.9"}), "US30", 0.5, None, "sanity"),
    ] {
        let mut fixture = CopyFixture::new(account, rules.clone());
        let position = fixture.enter(symbol, units, stop, None);
        assert_eq!(fixture.outcome(position), expected, "{rules} on {symbol}");
    }
}

#[test]
fn sizes_in_proportion_to_funds() {
    // The source has 30,000, and buys 0.3 lots. The destination has 10,000, and 2 lots of its own that use 2,200 and
    // have gained 2,000. So it has a third of the balance, 0.4 of the equity and 0.327 of the free margin.
    for (sizing, expected) in
        [("balanceMultiplier", "10000"), ("equityMultiplier", "12000"), ("freeMarginMultiplier", "9000")]
    {
        let mut fixture = CopyFixture::new(BETA, json!({"sizing": {sizing: 1}}));
        fixture.world.accounts[0].balance = 3_000_000;
        fixture.world.accounts[1].balance = 1_000_000;
        fixture.act(1, Act::Open { symbol: "EURUSD.b".into(), volume: 20_000_000 });
        fixture.quote(&[1], 1.11);
        let position = fixture.buy(30_000.0);
        assert_eq!(fixture.outcome(position), expected, "{sizing}");
    }
}

#[test]
fn a_late_copy_is_sized_by_where_it_enters_and_several_by_what_each_leaves() {
    let mut fixture = CopyFixture::new(BETA, json!({}));
    fixture.crash();
    let position = fixture.enter("EURUSD", 10_000.0, Some(0.0001), None);
    fixture.quote(&[0, 1], 1.1099);
    fixture.take_over(json!({"riskPercent": 1}));
    // It enters 100 pips from the stop, and not 1.
    assert_eq!(fixture.outcome(position), "100000");

    // Each uses 33,000 of margin, at the source and then at the destination.
    let mut fixture = CopyFixture::new(BETA, json!({}));
    fixture.crash();
    let positions = [(); 3].map(|()| fixture.buy(3_000_000.0));
    fixture.take_over(json!({"freeMarginMultiplier": 1}));
    assert_eq!(positions.map(|position| fixture.outcome(position)), ["3000000"; 3]);
}

#[test]
fn a_pending_order_that_was_cut_follows_partial_closes() {
    let mut fixture = CopyFixture::new(BETA, json!({"maxLots": "0.2"}));
    let position = fixture.place(Trigger::Limit, 1.09);
    fixture.act(0, Act::Amend { position, volume: 10_000_000, price: 1.09 });
    fixture.quote(&[1], 1.09);
    fixture.quote(&[0], 1.09);
    fixture.resize(position, -50_000);
    assert_eq!(fixture.outcome(position), "10000");
}

#[test]
fn filters() {
    // It is a little after 15:06 UTC, and the destination's price is 3 pips above the source's.
    for (rules, expected) in [
        (json!({"deniedSymbols": ["EURUSD"]}), ["symbol", "symbol"]),
        (json!({"symbols": ["USDJPY"]}), ["symbol", "symbol"]),
        (json!({"direction": "sell"}), ["direction", "-1000"]),
        (json!({"direction": "buy", "reverse": true}), ["-1000", "direction"]),
        (json!({"labels": ["trend"]}), ["1000", "label"]),
        (json!({"orderTypes": ["limit"]}), ["orderType", "orderType"]),
        (json!({"hours": "22:00-15:00"}), ["hours", "hours"]),
        (json!({"hours": "15:00-06:00"}), ["1000", "-1000"]),
        (json!({"maxSlippagePips": "2.9"}), ["slippage", "-1000"]),
        (json!({"maxSlippagePips": 3}), ["1000", "-1000"]),
        (json!({"manageOnly": true}), ["manageOnly", "manageOnly"]),
    ] {
        let mut fixture = CopyFixture::new(BETA, rules.clone());
        fixture.quote(&[1], 1.1003);
        let trades = [(100_000, "trend"), (-100_000, "Trend")].map(|(volume, label)| {
            fixture.act(
                0,
                Act::Enter {
                    symbol: "EURUSD".into(),
                    volume,
                    stop: None,
                    target: None,
                    label: Some(label.into()),
                },
            )
        });
        assert_eq!(trades.map(|trade| fixture.outcome(trade)), expected, "{rules}");
    }
}

#[test]
fn a_pending_order_keeps_its_type_when_it_fills() {
    for (kinds, expected) in [("market", "orderType"), ("limit", "10000")] {
        let mut fixture = CopyFixture::new(BETA, json!({"orderTypes": [kinds]}));
        let position = fixture.place(Trigger::Limit, 1.09);
        fixture.quote(&[0], 1.09);
        assert_eq!(fixture.outcome(position), expected);
    }
}

#[test]
fn a_reversed_copy_swaps_its_levels_and_stays_reversed() {
    let mut fixture = CopyFixture::new(BETA, json!({"reverse": true, "sizing": {"riskPercent": 1}}));
    // Its own stop is the source's target, so it is 1,000 over 0.02.
    let position = fixture.enter("EURUSD", 10_000.0, Some(0.01), Some(0.02));
    assert_eq!(
        (&*fixture.outcome(position), fixture.levels(position)),
        ("-50000", (Some(1.12), Some(1.09), false))
    );
    fixture.edit(json!({"reverse": true}));
    // A buy limit becomes a sell stop, which waits for the same price.
    let pending = fixture.place(Trigger::Limit, 1.095);
    fixture.edit(json!({}));
    fixture.resize(position, -4000);
    assert_eq!((&*fixture.outcome(position), fixture.copy(pending).unwrap().volume), ("-30000", 0));
    fixture.quote(&[0, 1], 1.095);
    assert_eq!((&*fixture.outcome(pending), fixture.levels(pending)), ("-10000", (None, Some(1.05), false)));
}

#[test]
fn ignored_levels_are_left_to_the_owner() {
    let mut fixture = CopyFixture::new(BETA, json!({"ignore": ["stopLoss"]}));
    let position = fixture.enter("EURUSD", 10_000.0, Some(0.01), Some(0.02));
    assert_eq!(fixture.levels(position), (None, Some(1.12), false));
    fixture.protect(1, fixture.copy(position).unwrap().id, (Some(1.07), Some(1.12)), false);
    fixture.protect(0, position, (Some(1.095), Some(1.13)), false);
    assert_eq!(fixture.levels(position), (Some(1.07), Some(1.13), false));

    let mut fixture = CopyFixture::new(BETA, json!({"ignore": ["takeProfit", "trailing"]}));
    let position = fixture.buy(10_000.0);
    fixture.protect(0, position, (Some(1.09), Some(1.13)), true);
    fixture.quote(&[0, 1], 1.105);
    assert_eq!(fixture.levels(position), (Some(1.09), None, false));
}

#[test]
fn resizing_obeys_switches_and_limits_and_the_last_close_obeys_none() {
    // The source buys 10,000 in two deals, and then goes to 6,000, 16,000 and 8,000.
    for (rules, expected) in [
        (json!({}), ["10000", "6000", "16000", "8000"]),
        (json!({"ignore": ["partialClose"]}), ["10000", "10000", "16000", "16000"]),
        (json!({"ignore": ["scaleIn"]}), ["10000", "6000", "6000", "3000"]),
        // 0.4 of it is 4,000, which is raised to 5,000. Of 16,000 it is 6,400.
        (
            json!({"sizing": {"lotMultiplier": "0.4"}, "minLots": "0.05", "roundUp": true}),
            ["5000", "3000", "6000", "3000"],
        ),
        (json!({"maxLots": "0.12"}), ["10000", "6000", "12000", "6000"]),
        (json!({"sanityLots": "0.12"}), ["10000", "6000", "6000", "3000"]),
    ] {
        let mut fixture = CopyFixture::new(BETA, rules.clone());
        fixture.world.accounts[0].conditions.fills_in_parts = true;
        let position = fixture.buy(10_000.0);
        fixture.world.accounts[0].conditions.fills_in_parts = false;
        let outcomes = [0, -4000, 10_000, -8000].map(|units| {
            if units != 0 {
                fixture.resize(position, units);
            }
            fixture.outcome(position)
        });
        assert_eq!(outcomes, expected, "{rules}");
        fixture.edit(json!({
            "shadow": true,
            "manageOnly": true,
            "deniedSymbols": ["EURUSD"],
            "reverse": true,
            "hours": "01:00-02:00",
        }));
        fixture.resize(position, -8000);
        assert_eq!(fixture.outcome(position), "0", "{rules}");
    }
}

#[test]
fn an_ignored_expiry_is_not_sent_and_the_copy_still_ends_with_the_source() {
    let mut fixture = CopyFixture::new(BETA, json!({"ignore": ["expiry"]}));
    let position = fixture.place(Trigger::Stop, 1.2);
    assert_eq!(fixture.world.accounts[1].reconcile().order[0].expiration_timestamp, None);
    (0..8).for_each(|_| fixture.wait());
    assert_eq!(fixture.outcome(position), "0");
}

#[test]
fn a_shadow_copy_is_journalled_to_its_end_and_never_sent() {
    let mut fixture = CopyFixture::new(BETA, json!({"shadow": true, "sizing": {"lotMultiplier": 2}}));
    let position = fixture.enter("EURUSD", 10_000.0, Some(0.01), None);
    fixture.edit(json!({}));
    [5000, -9000, -6000].into_iter().for_each(|units| fixture.resize(position, units));
    let story =
        fixture.world.journal.entries.iter().map(|entry| (entry.status, entry.action, entry.volume.0 / 100));
    let expected = [
        (Action::Open, 20_000),
        (Action::Protect, 0),
        (Action::Increase, 10_000),
        (Action::Reduce, 18_000),
        (Action::Close, 12_000),
    ];
    assert_eq!(Vec::from_iter(story), expected.map(|(action, units)| (Status::Shadow, action, units)));
    assert!(fixture.world.accounts[1].ledger().holdings.is_empty());
}

#[test]
fn a_guard_closes_or_only_stops_opening_and_outlasts_a_crash() {
    for (kept, while_locked) in [(json!([]), ["0", "0"]), (json!(["dailyLoss"]), ["100000", "50000"])] {
        let mut fixture =
            CopyFixture::new(BETA, json!({"guards": {"dailyLoss": "1%", "keepCopiesOn": kept}}));
        let position = fixture.buy(100_000.0);
        let pending = fixture.place(Trigger::Stop, 1.2);
        // A lot loses 10 USD a pip, so the warning is 80 pips down and the limit 100.
        let alarms = [1.0921, 1.092, 1.0901, 1.09].map(|price| {
            fixture.quote(&[1], price);
            fixture.world.journal.alarms.len()
        });
        assert_eq!(
            (alarms, &*fixture.outcome(position), &*fixture.outcome(pending)),
            ([0, 1, 1, 2], while_locked[0], "0")
        );

        fixture.crash();
        fixture.world.accounts[1].balance += 500_000;
        fixture.world.plan(fixture.world.now, Event::Takeover);
        let later = fixture.buy(1000.0);
        fixture.resize(position, -50_000);
        assert_eq!([fixture.outcome(later), fixture.outcome(position)], ["lockedOut", while_locked[1]]);
        fixture.world.pass(9 * 3_600_000);
        let tomorrow = fixture.buy(1000.0);
        assert_eq!(fixture.outcome(tomorrow), "1000");
    }
}

#[test]
fn the_breaker_counts_rejections_in_a_row_and_lets_closes_through() {
    let mut fixture = CopyFixture::new(BETA, json!({"guards": {"maxRejections": 2, "breakerPause": "1m"}}));
    let trades = [true, false, true, true, false].map(|is_refused| {
        fixture.world.accounts[1].conditions.refusal = is_refused.then(|| "NOT_ENOUGH_MONEY".into());
        fixture.buy(1000.0)
    });
    assert_eq!([fixture.outcome(trades[1]), fixture.outcome(trades[4])], ["1000", "lockedOut"]);
    fixture.resize(trades[1], -1000);
    assert_eq!(fixture.outcome(trades[1]), "0");
    fixture.world.pass(60_000);
    let later = fixture.buy(1000.0);
    assert_eq!((&*fixture.outcome(later), fixture.world.journal.alarms.len()), ("1000", 1));
}
