//! The figures that a verdict rests on.

use cfleet_ctrader_cli::{DAYS_A_YEAR, Returns, compounded};
use fastrand::Rng;
use serde::{Deserialize, Serialize};
use statrs::statistics::{Data, OrderStatistics, Statistics};
use utoipa::ToSchema;

use super::neighbours::Map;
use super::sharpe::Moments;
use super::trials::{Trials, chance_for_one};
use crate::{MemberNumber, Plan};

const REDRAWN_HISTORIES: usize = 1000;
/// Values of a number that lie closer together than one part in this many count as one choice.
const DISTINCT_VALUES: u64 = 10;

/// The figures behind a verdict. Chances and probabilities are from 0 to 1, and Sharpe ratios are for a year.
#[derive(Debug, Clone, Default, Serialize, Deserialize, ToSchema)]
#[serde(rename_all = "camelCase")]
pub struct Evidence {
    /// How many members have daily returns, ranked or not.
    pub trials: usize,
    /// About how many independent trials they amount to.
    pub independent_trials: Option<f64>,
    /// The number of days that are judged.
    pub days: usize,
    /// The number of the leader's trades, or of all tests' trades in a walk forward.
    pub trades: usize,
    /// How many of those trades lost.
    pub losing_trades: usize,
    /// The leader's return on the dates of the search, in percent.
    pub return_percent: Option<f64>,
    /// The leader's Sharpe ratio on those dates.
    pub sharpe: Option<f64>,
    /// The chance that the sweep would find as good a leader if no member had an edge.
    pub chance_of_luck: Option<f64>,
    /// The deflated Sharpe ratio: the probability that the leader's true ratio is above what luck would give.
    pub deflated_sharpe: Option<f64>,
    /// How many days it would take to show this Sharpe ratio to be above zero, had it not been picked from many.
    pub days_needed: Option<f64>,
    /// How often the best member on one half of the dates is in the worse half on the other. It is absent for a
    /// guided search, whose members depend on each other's results.
    pub probability_of_overfitting: Option<f64>,
    /// How the members with the nearest parameters did. It is absent if no number varies.
    pub neighbours: Option<Neighbours>,
    /// The drawdowns to expect from trades like the leader's.
    pub drawdowns: Option<DrawdownRange>,
    /// The result on the holdout, or on the tests of a walk forward.
    pub unseen: Option<Unseen>,
}

/// The members that differ from the leader by the smallest steps.
#[derive(Debug, Clone, Serialize, Deserialize, ToSchema)]
#[serde(rename_all = "camelCase")]
pub struct Neighbours {
    /// Their numbers.
    pub members: Vec<MemberNumber>,
    /// How many of them have a Sharpe ratio above zero.
    pub profitable: usize,
    /// The mean of their Sharpe ratios.
    pub mean_sharpe: f64,
}

/// The deepest falls of the balance in many histories, each with as many trades, drawn at random from the real ones.
#[derive(Debug, Clone, Serialize, Deserialize, ToSchema)]
#[serde(rename_all = "camelCase")]
pub struct DrawdownRange {
    /// One history in 20 falls by less than this many percent.
    pub low_percent: f64,
    /// Half of the histories fall by less.
    pub median_percent: f64,
    /// One history in 20 falls by more.
    pub high_percent: f64,
    /// The share of the histories that end with a loss.
    pub chance_of_loss: f64,
}

/// A result on dates that played no part in choosing the parameters.
#[derive(Debug, Clone, Serialize, Deserialize, ToSchema)]
#[serde(rename_all = "camelCase")]
pub struct Unseen {
    /// The number of those days.
    pub days: usize,
    /// The number of trades on them.
    pub trades: usize,
    /// How many of those lost.
    pub losing_trades: usize,
    /// How many leaders have been tested on those days. There are several if the sweep went on after a test.
    pub looks: usize,
    /// The return on them, in percent.
    pub return_percent: f64,
    /// The Sharpe ratio on them.
    pub sharpe: Option<f64>,
    /// The chance that one of those leaders does as well there without an edge.
    pub chance_of_luck: f64,
}

impl Unseen {
    /// Sums up the returns of the last of so many `looks` at these days.
    pub fn of(returns: &Returns, looks: usize) -> Self {
        Self {
            looks,
            losing_trades: losing_trades(returns),
            days: returns.daily.len(),
            trades: returns.trades.len(),
            return_percent: 100.0 * compounded(returns.daily.iter().copied()),
            sharpe: returns.sharpe(),
            chance_of_luck: (chance_for_one(&returns.daily) * looks as f64).min(1.0),
        }
    }
}

fn losing_trades(returns: &Returns) -> usize {
    returns.trades.iter().filter(|profit| **profit < 0.0).count()
}

impl DrawdownRange {
    pub(super) fn of(trades: &[f64]) -> Option<Self> {
        trades.first()?;
        let mut random = Rng::with_seed(0);
        let mut losses = 0;
        let drawdowns = (0..REDRAWN_HISTORIES).map(|_| {
            let (mut balance, mut peak, mut deepest) = (1.0_f64, 1.0_f64, 0.0_f64);
            for _ in trades {
                balance += trades[random.usize(..trades.len())];
                peak = peak.max(balance);
                deepest = deepest.max(1.0 - balance / peak);
            }
            losses += u32::from(balance < 1.0);
            100.0 * deepest.min(1.0)
        });
        let mut drawdowns = Data::new(Vec::from_iter(drawdowns));
        Some(Self {
            low_percent: drawdowns.percentile(5),
            median_percent: drawdowns.percentile(50),
            high_percent: drawdowns.percentile(95),
            chance_of_loss: f64::from(losses) / REDRAWN_HISTORIES as f64,
        })
    }
}

impl Evidence {
    pub(super) fn of(
        plan: &Plan,
        trials: &Trials,
        map: &Map,
        leader: MemberNumber,
        returns: &Returns,
    ) -> Self {
        let (first_day, days) = plan.windows[0].training.days();
        let daily = returns.aligned(first_day, days);
        let moments = Moments::of(&daily);
        let members = map.neighbours(leader);
        let sharpes =
            Vec::from_iter(members.iter().map(|number| trials.sharpes[number] * DAYS_A_YEAR.sqrt()));
        let neighbours = Neighbours {
            members,
            profitable: sharpes.iter().filter(|sharpe| **sharpe > 0.0).count(),
            mean_sharpe: sharpes.mean(),
        };
        let mut chance_of_luck = trials.chance_of_luck(&daily);
        if plan.guided.is_some() {
            // On other noise the search would have climbed another peak, which these members do not show. So the
            // leader counts as the best of all the choices that the search had.
            let choices = plan.space().0.into_iter().map(|dimension| match dimension.is_ordered {
                true => dimension.count.min(DISTINCT_VALUES) as f64,
                false => dimension.count as f64,
            });
            let bound = chance_for_one(&daily) * choices.product::<f64>() * plan.markets() as f64;
            chance_of_luck = chance_of_luck.max(bound.min(1.0));
        }
        Self {
            trials: trials.sharpes.len(),
            independent_trials: Some(trials.independent_count()),
            days,
            trades: returns.trades.len(),
            losing_trades: losing_trades(returns),
            return_percent: Some(100.0 * compounded(daily)),
            sharpe: returns.sharpe(),
            chance_of_luck: Some(chance_of_luck),
            deflated_sharpe: moments.map(|moments| trials.deflated_sharpe(moments)),
            days_needed: moments
                .filter(|moments| moments.sharpe > 0.0)
                .map(|moments| moments.periods_needed(0.0)),
            probability_of_overfitting: plan
                .guided
                .is_none()
                .then(|| trials.probability_of_overfitting())
                .flatten(),
            neighbours: Some(neighbours).filter(|neighbours| !neighbours.members.is_empty()),
            drawdowns: DrawdownRange::of(&returns.trades),
            unseen: None,
        }
    }
}

#[test]
fn drawdowns_come_from_trades_that_are_drawn_anew() {
    // Of two draws, a quarter lose twice, half lose once and a quarter never.
    let range = DrawdownRange::of(&[0.25, -0.1]).unwrap();
    assert_eq!([range.low_percent, range.high_percent].map(f64::round), [0.0, 20.0]);
    assert!((range.chance_of_loss - 0.25).abs() < 0.04);
}
