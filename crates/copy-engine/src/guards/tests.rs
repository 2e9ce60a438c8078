//! The guards, on worked examples.

use chrono::TimeDelta;
use serde_json::{Value, from_value, json};

use super::*;
use crate::{Balance, BalanceVersion, Guards, Time};

/// Shows the guards one equity an hour, from 20:00 UTC on a winter day. Returns a letter for each: `w` for a
/// warning, `L` for a lock-out and `.` for nothing.
fn answers(guards: Value, equities: &[i64]) -> (String, GuardState) {
    let guards = from_value(guards).unwrap();
    let mut state = GuardState::default();
    let mut now: Time = "2025-01-15T19:00:00Z".parse().unwrap();
    let answers = equities.iter().map(|equity| {
        now += TimeDelta::hours(1);
        let funds = Balance { equity: (*equity).into(), ..Balance::default() };
        let is_warned = state.see_funds(&guards, funds, now).iter().any(|alarm| alarm.lock_out.is_none());
        state = from_value(json!(state)).unwrap();
        if state.lock_out(now).is_some() {
            'L'
        } else if is_warned {
            'w'
        } else {
            '.'
        }
    });
    (answers.collect(), state)
}

#[test]
fn a_floor_and_a_ceiling_warn_at_four_fifths_of_the_way_and_then_lock_out() {
    // From 10,000 to 9,000 the warning is at 9,200, and to 11,000 it is at 10,800.
    let (floor, state) = answers(json!({"equityFloor": 9000}), &[10_000, 9201, 9200, 9001, 9000, 12_000]);
    assert_eq!((&*floor, state.lock_outs[0].closes_copies), ("..w.LL", true));
    let guards = json!({"equityCeiling": 11_000, "keepCopiesOn": ["equityCeiling"]});
    let (ceiling, state) = answers(guards, &[10_000, 10_799, 10_800, 11_000, 5000]);
    assert_eq!((&*ceiling, state.lock_outs[0].closes_copies), ("..wLL", false));
}

#[test]
fn of_two_lock_outs_the_longer_one_is_given() {
    let (_, state) = answers(json!({"drawdown": "500", "dailyLoss": "1000"}), &[10_000, 9500, 9000]);
    assert_eq!(state.lock_outs.len(), 2);
    assert_eq!(state.lock_out(state.lock_outs[1].since).unwrap().until, None);
}

#[test]
fn a_daily_loss_ends_at_the_firms_midnight() {
    // Prague's day starts at 23:00 UTC, the fourth reading. 5% of 100,000 is 5,000, and of 95,500 it is 4,775.
    let guards = json!({"dailyLoss": "5%", "timeZone": "Europe/Prague"});
    assert_eq!(answers(guards, &[100_000, 96_000, 95_000, 95_500, 90_726, 90_725, 99_000]).0, ".wL.wLL");
    // In UTC it starts an hour later.
    assert_eq!(answers(json!({"dailyLoss": "5000"}), &[100_000, 96_001, 95_000, 95_500, 90_726]).0, "..LL.");
}

#[test]
fn a_drawdown_trails_the_peak_across_days() {
    // 10% under the peak of 12,000 is 10,800, and the warning is at 11,040.
    let equities = [10_000, 12_000, 11_041, 11_500, 11_040, 10_801, 10_800, 13_000];
    assert_eq!(answers(json!({"drawdown": "10%"}), &equities).0, "....w.LL");
}

#[test]
fn a_days_profit_warns_once_and_locks_nothing() {
    // 2% of 50,000 is 1,000. The next day starts at 52,000, so it is 1,040.
    let equities = [50_000, 50_999, 51_000, 52_000, 52_000, 53_039, 53_040];
    assert_eq!(answers(json!({"dailyProfit": "2%"}), &equities).0, "..w...w");
}

fn funds(balance: i64, equity: i64) -> Balance {
    Balance { balance: balance.into(), equity: equity.into(), balance_version: Some(BalanceVersion(1)) }
}

/// Shows the guards one pair of balance and equity at the start of each day, and returns the nearest level after each.
fn levels(guards: Value, days: &[(i64, i64)]) -> Vec<i64> {
    let guards = from_value(guards).unwrap();
    let mut state = GuardState::default();
    let midnights = (0..).map(|day| "2025-01-13T23:00:00Z".parse::<Time>().unwrap() + TimeDelta::days(day));
    let level = |(&(balance, equity), now)| {
        state.see_funds(&guards, funds(balance, equity), now);
        state.headroom(&guards, equity.into())[0].level.try_into().unwrap()
    };
    days.iter().zip(midnights).map(level).collect()
}

#[test]
fn a_daily_loss_can_be_a_share_of_the_initial_capital_under_the_balance_at_midnight() {
    // A floating loss of 2,000 is carried over midnight, and later a floating profit of 3,000.
    let days = [(100_000, 98_000), (110_000, 113_000)];
    let guards = |from| {
        json!({
            "dailyLoss": "5%",
            "initialCapital": 100_000,
            "dailyLossFrom": from,
            "timeZone": "Europe/Prague",
        })
    };
    assert_eq!(levels(guards("balance"), &days), [95_000, 105_000]);
    assert_eq!(levels(guards("higher"), &days), [95_000, 108_000]);
    assert_eq!(levels(guards("equity"), &days), [93_000, 108_000]);
    assert_eq!(levels(json!({"dailyLoss": "4%"}), &days[..1]), [94_080]);
}

#[test]
fn a_trailing_floor_follows_the_highest_balance_at_the_end_of_a_day() {
    let guards = json!({"trailingFloor": "10%", "initialCapital": 100_000});
    let days = [(100_000, 100_000), (104_000, 109_000), (103_000, 103_000)];
    assert_eq!(levels(guards.clone(), &days), [90_000, 94_000, 94_000]);
    assert_eq!(levels(guards, &[(97_000, 97_000)]), [90_000]);
}

#[test]
fn the_weekend_locks_out_from_its_first_minute_until_its_end() {
    let guards: Guards =
        from_value(json!({"flatDuring": "Fri 21:55-Sun 23:05", "timeZone": "Europe/Prague"})).unwrap();
    let mut state = GuardState::default();
    let mut locked_until = |now: &str| state.see_time(&guards, now.parse().unwrap())?.lock_out?.until;
    assert_eq!(locked_until("2025-01-17T20:54:59Z"), None);
    assert_eq!(locked_until("2025-01-17T20:55:00Z"), "2025-01-19T22:05:00Z".parse().ok());
    assert_eq!(locked_until("2025-01-18T12:00:00Z"), None);
    assert!(locked_until("2025-01-24T20:55:00Z").is_some());
}

#[test]
fn losses_before_the_first_reading_of_a_day_count_once_they_are_known() {
    let guards = from_value(json!({"dailyLoss": "5000", "dailyLossFrom": "balance"})).unwrap();
    let now = "2025-01-15T12:00:00Z".parse().unwrap();
    let mut monitor = GuardMonitor::default();
    monitor.see_funds(funds(96_000, 95_000), now);
    monitor.judge(&guards, now);
    assert_eq!(monitor.state().lock_out(now), None);
    for _ in 0..2 {
        monitor.see_earlier_profit(BalanceVersion(1), (-4000).into());
    }
    monitor.judge(&guards, now);
    assert!(monitor.state().lock_out(now).unwrap().reason.ends_with("limit of 95000"));
}

#[test]
fn the_band_reaches_half_way_to_the_next_warning_or_limit() {
    let guards = from_value(json!({"equityFloor": 9000})).unwrap();
    let mut monitor = GuardMonitor::default();
    let mut band_after = |equity| {
        monitor.see_funds(funds(10_000, equity), Time::UNIX_EPOCH);
        monitor.judge(&guards, Time::UNIX_EPOCH);
        monitor.band(&guards, Holdings::default, Time::UNIX_EPOCH).map(|band| band.quiet)
    };
    assert_eq!(band_after(10_000), Some(9600.into()..=10_400.into()));
    assert_eq!(band_after(9100), Some(9050.into()..=9150.into()));
    assert_eq!(band_after(9000), None);
}

#[test]
fn an_estimate_is_urgent_only_at_the_nearest_limit_on_either_side() {
    let guards = from_value(json!({"equityFloor": 9000, "drawdown": "5%", "equityCeiling": 11_000})).unwrap();
    let mut monitor = GuardMonitor::default();
    monitor.see_funds(funds(10_000, 10_000), Time::UNIX_EPOCH);
    monitor.judge(&guards, Time::UNIX_EPOCH);
    let band = monitor.band(&guards, Holdings::default, Time::UNIX_EPOCH).unwrap();
    assert_eq!(
        [9500, 9501, 10_000, 10_999, 11_000].map(|estimate| band.urgency(10_000.into(), estimate.into())),
        [Urgency::PastLimit, Urgency::Due, Urgency::Quiet, Urgency::Due, Urgency::PastLimit]
    );
    assert_eq!(band.urgency(9400.into(), 9300.into()), Urgency::Due);
}
