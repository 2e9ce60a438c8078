//! What real brokers do to one trade, under each behaviour that the evidence allows.

use cfleet_broker_simulator::{Act, Conditions, Variant};
use cfleet_copy_engine::{AlertKind, Input, Status};
use fastrand::Rng;
use serde_json::{Value, json};

use crate::fixture::{BETA, CopyFixture, GAMMA};
use crate::world::Event;

/// Returns fixtures whose brokers behave in different ways.
fn fixtures(destination: i64, rules: Value) -> impl Iterator<Item = CopyFixture> {
    (0..24).map(move |seed| {
        let mut fixture = CopyFixture::new(destination, rules.clone());
        let mut random = Rng::with_seed(seed);
        fixture.world.accounts.iter_mut().for_each(|account| account.variant = Variant::drawn(&mut random));
        println!("variant {seed}");
        fixture
    })
}

fn refusing(code: &str) -> Conditions {
    Conditions { refusal: Some(code.into()), ..Conditions::default() }
}

fn filling_half() -> Conditions {
    Conditions { fills_in_parts: true, cancels_the_rest: true, ..Conditions::default() }
}

fn wait(fixture: &mut CopyFixture, seconds: i64) {
    fixture.world.pass(seconds * 1000);
}

#[test]
fn a_copy_opens_with_its_levels_on_the_destinations_grid_and_then_gets_the_exact_ones() {
    // Gamma has four digits, and its price is 2 pips above the source's.
    for mut fixture in fixtures(GAMMA, json!({})) {
        fixture.quote(&[1], 1.1002);
        let position = fixture.enter("EURUSD", 10_000.0, Some(0.00127), Some(0.00333));
        let history = fixture.copy(position).unwrap().history;
        assert!(history.stop_loss.came_with_order && history.take_profit.came_with_order);
        assert_eq!(
            (fixture.levels(position), history.stop_loss.was_removed),
            ((Some(1.0987), Some(1.1033), false), false)
        );
        assert_eq!(fixture.world.journal.alerts, []);
    }
}

#[test]
fn a_stop_that_is_nearer_than_the_broker_allows_opens_as_near_as_it_may_be() {
    // Beta keeps levels 0.30 from the price of gold.
    for mut fixture in fixtures(BETA, json!({})) {
        let position = fixture.enter("XAUUSD", 1.0, Some(0.1), None);
        wait(&mut fixture, 10);
        assert_eq!(fixture.levels(position), (Some(2399.7), None, false));
        assert!(
            fixture.is_reported(&["stop loss could not be changed", "PROTECTION_IS_TOO_CLOSE_TO_MARKET"])
        );
    }
}

#[test]
fn a_take_profit_alone_and_the_removal_of_levels_are_copied() {
    for mut fixture in fixtures(BETA, json!({})) {
        let position = fixture.enter("EURUSD", 10_000.0, None, Some(0.02));
        for (levels, is_trailing) in [
            ((None, Some(1.13)), false),
            ((Some(1.09), Some(1.13)), true),
            ((None, Some(1.13)), false),
            ((Some(1.08), None), false),
            ((None, None), false),
        ] {
            fixture.protect(0, position, levels, is_trailing);
            assert_eq!(fixture.levels(position), (levels.0, levels.1, is_trailing));
        }
        assert!(fixture.world.journal.entries.iter().all(|entry| entry.status == Status::Copied));
    }
}

#[test]
fn a_passed_take_profit_does_not_cost_the_stop_and_is_set_once_it_can_be() {
    for mut fixture in fixtures(BETA, json!({})) {
        fixture.world.accounts[1].variant.accepts_passed_target = false;
        let position = fixture.buy(10_000.0);
        fixture.quote(&[1], 1.102);
        fixture.protect(0, position, (Some(1.09), Some(1.101)), false);
        assert_eq!(fixture.levels(position), (Some(1.09), None, false));
        wait(&mut fixture, 5);
        assert!(fixture.is_reported(&["take profit could not be changed", "TRADING_BAD_STOPS"]));
        fixture.quote(&[1], 1.1);
        wait(&mut fixture, 30);
        assert_eq!(fixture.levels(position), (Some(1.09), Some(1.101), false));
    }
}

#[test]
fn a_copy_is_closed_once_the_price_has_stayed_beyond_a_stop_that_is_refused() {
    for (rule, outcomes) in [
        (Value::Null, ["10000", "0", "0"]),
        (json!("20s"), ["10000", "10000", "0"]),
        (json!("never"), ["10000"; 3]),
    ] {
        for mut fixture in fixtures(BETA, json!({"closeBeyondStop": rule})) {
            let position = fixture.buy(10_000.0);
            fixture.quote(&[1], 1.098);
            fixture.protect(0, position, (Some(1.099), None), false);
            let seen = [0, 8, 8].map(|seconds| {
                wait(&mut fixture, seconds);
                fixture.outcome(position)
            });
            assert_eq!(seen, outcomes, "{rule}");
            assert!(
                fixture.is_reported(&["beyond its stop of 1.099"])
                    || fixture.is_reported(&["has no stop loss"])
            );
            fixture.quote(&[1], 1.1);
            fixture.resize(position, 1000);
            assert_eq!(fixture.copy(position).unwrap().stop_loss.is_some(), rule == "never");
            assert_eq!(fixture.outcome(position), if rule == "never" { "11000" } else { "0" });
        }
    }
}

#[test]
fn a_price_that_comes_back_in_time_gets_the_stop_set_and_closes_nothing() {
    for mut fixture in fixtures(BETA, json!({})) {
        let position = fixture.buy(10_000.0);
        fixture.quote(&[1], 1.098);
        fixture.protect(0, position, (Some(1.099), None), false);
        fixture.quote(&[1], 1.1);
        assert_eq!((&*fixture.outcome(position), fixture.levels(position).0), ("10000", Some(1.099)));
    }
}

#[test]
fn an_owners_own_stop_stays_until_the_sources_stop_changes() {
    for mut fixture in fixtures(BETA, json!({})) {
        let position = fixture.enter("EURUSD", 10_000.0, Some(0.01), None);
        fixture.protect(1, fixture.copy(position).unwrap().id, (Some(1.095), None), false);
        fixture.protect(0, position, (Some(1.09), Some(1.13)), false);
        fixture.take_over(json!({"notionalMultiplier": 1}));
        assert_eq!(
            (fixture.levels(position), fixture.world.journal.alerts.len()),
            ((Some(1.095), Some(1.13), false), 1)
        );
        fixture.protect(0, position, (Some(1.091), Some(1.13)), false);
        assert_eq!(fixture.levels(position).0, Some(1.091));
    }
}

#[test]
fn whatever_lowers_risk_is_tried_until_it_works_and_a_refused_open_is_not() {
    let late = Conditions { late_refusal: Some("NO_LIQUIDITY".into()), ..Conditions::default() };
    for trouble in
        [refusing("SYMBOL_HAS_HOLIDAY"), refusing("TRADING_NOT_ALLOWED"), refusing("NOVEL_CODE"), late]
    {
        let code = trouble.refusal.as_deref().or(trouble.late_refusal.as_deref()).unwrap();
        for mut fixture in fixtures(BETA, json!({})) {
            let [reduced, closed] = [(); 2].map(|()| fixture.buy(100_000.0));
            fixture.set_conditions(1, trouble.clone());
            fixture.resize(reduced, -50_000);
            fixture.resize(reduced, -40_000);
            fixture.resize(closed, -100_000);
            fixture.protect(0, reduced, (Some(1.09), None), false);
            let refused = fixture.buy(1000.0);
            wait(&mut fixture, 22);
            for position in [reduced, closed, refused] {
                assert!(
                    fixture.is_reported(&[&position.to_string(), code]),
                    "{:#?}",
                    fixture.world.journal.alerts
                );
            }
            wait(&mut fixture, 600);
            fixture.set_conditions(1, Conditions::default());
            wait(&mut fixture, 31);
            assert_eq!([fixture.outcome(reduced), fixture.outcome(closed)], ["10000", "0"]);
            assert_eq!(
                (fixture.levels(reduced).0, fixture.copy(refused).map_or(0, |copy| copy.volume)),
                (Some(1.09), 0)
            );
            assert!(fixture.world.journal.entries.iter().all(|entry| entry.status != Status::InDoubt));
        }
    }
}

#[test]
fn closes_that_fill_in_part_are_finished_and_an_open_that_does_is_reported() {
    for mut fixture in fixtures(BETA, json!({})) {
        let position = fixture.buy(100_000.0);
        fixture.set_conditions(1, filling_half());
        fixture.resize(position, -8000);
        wait(&mut fixture, 30);
        assert_eq!(fixture.outcome(position), "92000");
        fixture.resize(position, -92_000);
        wait(&mut fixture, 30);
        let halved = fixture.buy(10_000.0);
        wait(&mut fixture, 10);
        assert_eq!([fixture.outcome(position), fixture.outcome(halved)], ["0", "5000"]);
        assert!(fixture.is_reported(&[&halved.to_string(), "smaller than it should be"]));
    }
}

#[test]
fn a_slow_partial_close_is_not_sent_again_and_a_lost_one_is_once_it_is_dismissed() {
    for mut fixture in fixtures(BETA, json!({})) {
        let position = fixture.buy(100_000.0);
        fixture.set_conditions(1, Conditions { fill_delay: 6000, ..Conditions::default() });
        fixture.resize(position, -40_000);
        wait(&mut fixture, 20);
        assert_eq!(fixture.outcome(position), "60000");

        fixture.set_conditions(1, refusing("TIMEOUT_ERROR"));
        fixture.resize(position, -10_000);
        fixture.set_conditions(1, Conditions::default());
        fixture.resize(position, -40_000);
        wait(&mut fixture, 10);
        assert!(
            fixture.is_reported(&["0.6 lots to its 0.1", "in doubt"]),
            "{:#?}",
            fixture.world.journal.alerts
        );
        fixture.world.journal.dismiss_doubts();
        fixture.edit(json!({}));
        assert_eq!(fixture.outcome(position), "10000");
    }
}

#[test]
fn a_refused_stop_is_still_tried_while_the_source_is_away_and_reported_while_the_connection_flaps() {
    let mut fixture = CopyFixture::new(BETA, json!({}));
    let position = fixture.buy(10_000.0);
    fixture.set_conditions(1, refusing("ACCOUNT_NOT_AUTHORIZED"));
    fixture.world.accounts[0]
        .act(&Act::Protect { position, stop_loss: Some(1.09), take_profit: None, is_trailing: None })
        .unwrap();
    for _ in 0..10 {
        wait(&mut fixture, 2);
        fixture.world.disconnect(0, 1, 500);
    }
    assert!(fixture.is_reported(&["has no stop loss"]));
    fixture.world.disconnect(0, 0, 600_000);
    fixture.wait();
    fixture.set_conditions(1, Conditions::default());
    wait(&mut fixture, 31);
    assert_eq!(fixture.levels(position).0, Some(1.09));
}

#[test]
fn a_stop_that_the_owner_sets_while_the_sources_is_refused_stays() {
    let mut fixture = CopyFixture::new(BETA, json!({}));
    let position = fixture.buy(10_000.0);
    fixture.quote(&[1], 1.098);
    fixture.protect(0, position, (Some(1.099), None), false);
    fixture.protect(1, fixture.copy(position).unwrap().id, (Some(1.095), None), false);
    fixture.quote(&[1], 1.1);
    wait(&mut fixture, 31);
    assert_eq!((&*fixture.outcome(position), fixture.levels(position).0), ("10000", Some(1.095)));
}

#[test]
fn a_withdrawal_leaves_an_earlier_loss_the_same_share_of_the_account() {
    let mut fixture = CopyFixture::new(BETA, json!({"guards": {"dailyLoss": "5%", "drawdown": "5%"}}));
    let position = fixture.buy(100_000.0);
    // It has lost 3%, and keeps half of the rest. Of the 50,000 that this stands for, 5% is 2,500.
    fixture.quote(&[1], 1.07);
    fixture.world.accounts[1].transfer(-4_850_000);
    let outcomes = [1.0601, 1.06].map(|price| {
        fixture.wait();
        fixture.quote(&[1], price);
        fixture.outcome(position)
    });
    assert_eq!(outcomes, ["100000", "0"]);
}

#[test]
fn a_fill_inside_a_cancellation_at_the_source_is_followed() {
    for mut fixture in fixtures(BETA, json!({})) {
        fixture.set_conditions(0, filling_half());
        let position = fixture.enter("EURUSD", 20_000.0, Some(0.01), None);
        assert_eq!((&*fixture.outcome(position), fixture.levels(position).0), ("10000", Some(1.09)));
        fixture.resize(position, -10_000);
        assert_eq!(fixture.outcome(position), "5000");
    }
}

#[test]
fn a_reversal_closes_the_old_side_and_copies_the_new_one_also_if_no_host_saw_it() {
    for is_seen in [true, false] {
        for mut fixture in fixtures(BETA, json!({"sizing": {"lotMultiplier": 2}})) {
            let position = fixture.enter("EURUSD", 10_000.0, Some(0.01), None);
            for (units, expected) in [(10_000, "-20000"), (3000, "6000")] {
                if !is_seen {
                    fixture.crash();
                }
                fixture.act(0, Act::Reverse { position, volume: units * 100 });
                if !is_seen {
                    fixture.take_over(json!({"lotMultiplier": 2}));
                }
                assert_eq!(
                    (&*fixture.outcome(position), fixture.world.accounts[1].ledger().open().count()),
                    (expected, 1)
                );
            }
            fixture.resize(position, -1000);
            assert_eq!((&*fixture.outcome(position), fixture.levels(position).0), ("4000", None));
        }
    }
}

#[test]
fn a_late_copy_never_opens_beyond_its_stop_or_its_target() {
    for (price, expected) in [(1.09, "slippage"), (1.085, "slippage"), (1.12, "slippage"), (1.095, "10000")] {
        for mut fixture in fixtures(BETA, json!({})) {
            fixture.crash();
            let position = fixture.enter("EURUSD", 10_000.0, Some(0.01), Some(0.02));
            fixture.quote(&[1], price);
            fixture.take_over(json!({"notionalMultiplier": 1}));
            assert_eq!(fixture.outcome(position), expected);
            assert_eq!(fixture.is_reported(&["not copied", "beyond its levels"]), expected == "slippage");
            // Its distances are measured from the present price, so they need no second request.
            assert_eq!(fixture.world.journal.entries.len(), 1);
        }
    }
}

#[test]
fn the_limit_on_slippage_binds_the_fill() {
    for (slippage_points, expected) in [(10, 1_000_000), (11, 0)] {
        for mut fixture in fixtures(BETA, json!({"maxSlippagePips": 3})) {
            fixture.quote(&[1], 1.1002);
            fixture.set_conditions(1, Conditions { slippage_points, ..Conditions::default() });
            let position = fixture.buy(10_000.0);
            assert_eq!(fixture.copy(position).unwrap().volume, expected);
            assert_eq!(fixture.is_reported(&["maxSlippagePips"]), expected == 0);
        }
    }
}

#[test]
fn deposits_and_withdrawals_move_the_baselines_also_if_no_host_saw_them() {
    for is_seen in [true, false] {
        for mut fixture in fixtures(BETA, json!({"guards": {"dailyLoss": "2000", "drawdown": "2500"}})) {
            let position = fixture.buy(100_000.0);
            for cents in [-3_000_000, 1_000_000] {
                if !is_seen {
                    fixture.crash();
                }
                fixture.world.accounts[1].transfer(cents);
                if !is_seen {
                    fixture.take_over(json!({"notionalMultiplier": 1}));
                }
                fixture.wait();
            }
            assert_eq!((&*fixture.outcome(position), fixture.world.journal.alarms.len()), ("100000", 0));
            // A lot loses 10 USD a pip. The deposit must not hide that loss.
            fixture.quote(&[1], 1.08);
            assert_eq!(fixture.outcome(position), "0");
        }
    }
}

#[test]
fn a_disabled_account_is_reported_once_and_catches_up_when_it_returns() {
    for account in [0, 1] {
        let mut fixture = CopyFixture::new(BETA, json!({}));
        let closed = fixture.buy(10_000.0);
        fixture.set_conditions(account, Conditions { is_disabled: true, ..Conditions::default() });
        fixture.world.disconnect(0, account, 0);
        fixture.resize(closed, -10_000);
        let opened = fixture.buy(5000.0);
        wait(&mut fixture, 60);
        fixture.set_conditions(account, Conditions::default());
        fixture.wait();
        assert_eq!([fixture.outcome(closed), fixture.outcome(opened)], ["0", "5000"]);
        let kinds = Vec::from_iter(fixture.world.journal.alerts.iter().map(|alert| alert.kind));
        assert_eq!(kinds, [AlertKind::Unreadable, AlertKind::ReadableAgain]);
    }
}

#[test]
fn a_host_sends_only_full_closes_until_it_has_confirmed_its_generation() {
    let mut fixture = CopyFixture::new(BETA, json!({}));
    let [changed, closed] = [(); 2].map(|()| fixture.buy(10_000.0));
    fixture.world.plan(fixture.world.now, Event::Delivery { host: 0, input: Some(Input::Unconfirmed) });
    fixture.protect(0, changed, (Some(1.09), None), false);
    fixture.resize(changed, -4000);
    fixture.resize(closed, -10_000);
    assert_eq!(
        (&*fixture.outcome(closed), &*fixture.outcome(changed), fixture.levels(changed).0),
        ("0", "10000", None)
    );
    fixture.world.deliver(fixture.world.now, 0, Input::Confirmed);
    fixture.wait();
    assert_eq!((&*fixture.outcome(changed), fixture.levels(changed).0), ("6000", Some(1.09)));
}
