//! Judges a copy's stop loss and take profit. It shares no code with the engine.

use cfleet_broker_simulator::Holding;

use super::judge::{Case, Verdict};

/// The coarsest broker has one digit fewer than the source, which moves a price by less than this share.
const ROUNDING: f64 = 0.000_1;

/// Finds a level of the copy that differs from the original's without a rule or a notification to explain that.
pub(super) fn judge(case: &Case, original: &Holding, copy: &Holding) -> Option<(Verdict, &'static str)> {
    let ignores =
        |aspect: &str| case.rules["ignore"].as_array().is_some_and(|all| all.contains(&aspect.into()));
    let is_reversed = case.rules["reverse"] == true;
    // A reversed copy has the original's take profit as its stop loss, and the other way round.
    let stop = if is_reversed { original.take_profit } else { original.stop_loss };
    let target = if is_reversed { original.stop_loss } else { original.take_profit };
    let stop_history = if is_reversed { original.history.take_profit } else { original.history.stop_loss };
    let always_had_stop = stop_history.came_with_order && !stop_history.was_removed;
    if !ignores("stopLoss") && original.history.reversals == 0 && copy.bought() > 0 {
        if always_had_stop && !copy.history.stop_loss.came_with_order {
            return Some((Verdict::Unprotected, "its copy opened without a stop"));
        }
        if copy.history.stop_loss.was_removed && !stop_history.was_removed {
            return Some((Verdict::Unprotected, "its copy's stop was taken away"));
        }
    }
    let is_left_alone = case.exemptions.changed_levels.contains(&original.id)
        && case.is_notified(original.id, "at the destination");
    if copy.volume == 0 || original.volume == 0 || is_left_alone {
        return None;
    }

    // A trailing stop moves with each broker's own prices.
    let is_trailing = original.is_trailing && !is_reversed;
    let is_stop_right = copy.is_trailing == (is_trailing && !ignores("trailing"))
        && if is_trailing { copy.stop_loss.is_some() } else { is_near(copy.stop_loss, stop) };
    let gain = |level: f64| if copy.is_buy { level - copy.price } else { copy.price - level };
    let margin = copy.min_distance + copy.price * ROUNDING;
    let if_unreported = |how| (!case.is_notified(original.id, "")).then_some((Verdict::Silent, how));
    if !ignores("stopLoss") && !is_stop_right {
        return match stop {
            Some(stop) if gain(stop).abs() <= margin => {
                if_unreported("its copy's stop is too near to be set")
            }
            Some(_) => Some((Verdict::Unprotected, "its copy lacks its stop")),
            None => Some((Verdict::Missed, "its copy keeps a stop that was removed")),
        };
    }
    if ignores("takeProfit") || is_near(copy.take_profit, target) {
        return None;
    }
    match target {
        Some(target) if gain(target) <= margin => if_unreported("its copy's take profit has been passed"),
        _ => Some((Verdict::Missed, "its copy has another take profit")),
    }
}

/// Returns whether two prices are the same apart from rounding, or are both absent.
pub(super) fn is_near(a: Option<f64>, b: Option<f64>) -> bool {
    a.zip(b).map_or(a == b, |(a, b)| (a - b).abs() <= b * ROUNDING)
}
