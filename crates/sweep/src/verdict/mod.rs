//! Whether a sweep's leader has an edge, or has only been the luckiest.

mod evidence;
mod neighbours;
mod overfitting;
mod sharpe;
mod trials;
mod wording;

use cfleet_ctrader_cli::Returns;
use cfleet_types::keyword;
use serde::{Deserialize, Serialize};
use utoipa::ToSchema;

pub use self::evidence::{DrawdownRange, Evidence, Neighbours, Unseen};
use self::neighbours::Map;
pub use self::trials::Trials;
use crate::{MemberNumber, Plan};

const MIN_DAYS: usize = 84;
const MIN_TRADES: usize = 30;
/// A bot that has hardly lost yet has not shown its risk.
const MIN_LOSING_TRADES: usize = 10;
/// There are two ways to be robust, and their chances of luck add up to less than 5%.
const MAX_LUCK: f64 = 0.025;
const MAX_LUCK_ON_HOLDOUT: f64 = 0.01;

keyword! {
    /// What a verdict comes to.
    Rating {
        /// Luck is an unlikely explanation, and nothing else speaks against the leader.
        Robust = "robust",
        /// The evidence is not enough, or points both ways.
        Doubtful = "doubtful",
        /// The leader looks like the product of trying many parameters.
        Overfitted = "overfitted",
        /// There are too few days or trades to say.
        TooLittleData = "tooLittleData",
    }
}

impl Rating {
    /// Returns the rating as it begins a sentence.
    pub fn in_words(self) -> &'static str {
        match self {
            Self::Robust => "Robust",
            Self::Doubtful => "Doubtful",
            Self::Overfitted => "Overfitted",
            Self::TooLittleData => "Too little data",
        }
    }
}

/// Whether to believe a sweep's best member, and why.
#[derive(Debug, Clone, Serialize, Deserialize, ToSchema)]
#[serde(rename_all = "camelCase")]
pub struct Verdict {
    /// It is `robust`, `doubtful`, `overfitted` or `tooLittleData`.
    pub rating: Rating,
    /// The deciding reason, as a sentence.
    pub reason: String,
    /// The evidence, as sentences.
    pub findings: Vec<String>,
    /// The best member by the sweep's own metric and filter. A walk forward has none.
    pub leader: Option<MemberNumber>,
    /// The member that ranks best together with its neighbours, which is often the safer choice. It is absent if those
    /// neighbours lose money.
    pub plateau: Option<MemberNumber>,
    /// The evidence, as figures.
    pub evidence: Evidence,
}

type Decision = (Rating, String);

impl Verdict {
    /// Returns the verdict for a sweep that has nothing to judge, for this reason.
    pub fn without_data(reason: &str) -> Self {
        Self::new((Rating::TooLittleData, reason.into()), Evidence::default())
    }

    /// Judges the first of the `ranked` members, by its returns on the dates of the search and on any holdout.
    pub fn of(
        plan: &Plan,
        trials: &Trials,
        ranked: &[MemberNumber],
        leader: &Returns,
        holdout: Option<Unseen>,
    ) -> Self {
        let Some(&number) = ranked.first() else { return Self::without_data("No member is ranked.") };
        let map = Map::new(plan, trials.sharpes.keys().copied());
        let evidence = Evidence { unseen: holdout, ..Evidence::of(plan, trials, &map, number, leader) };
        let decision = too_little(&evidence).unwrap_or_else(|| decide(&evidence, plan.walks_forward()));
        let has_gaining_neighbours = |member: &MemberNumber| {
            map.neighbours(*member).iter().map(|other| trials.sharpes[other]).sum::<f64>() > 0.0
        };
        Self {
            leader: Some(number),
            plateau: map.best_plateau(ranked).filter(has_gaining_neighbours),
            ..Self::new(decision, evidence)
        }
    }

    /// Judges a walk forward by its tests, one after the other. Nothing was picked on those dates.
    pub fn of_walk_forward(tests: &Returns) -> Self {
        let unseen = Unseen::of(tests, 1);
        let (rating, reason) = match unseen {
            Unseen { return_percent: ..=0.0, .. } => {
                (Rating::Overfitted, "The winners made no money in their tests.")
            }
            Unseen { chance_of_luck: ..=MAX_LUCK, .. } => {
                (Rating::Robust, "The winners did better in their tests than luck is likely to.")
            }
            _ => (Rating::Doubtful, "The winners made money in their tests, but no more than luck could."),
        };
        let evidence = Evidence {
            days: unseen.days,
            trades: unseen.trades,
            losing_trades: unseen.losing_trades,
            drawdowns: DrawdownRange::of(&tests.trades),
            unseen: Some(unseen),
            ..Evidence::default()
        };
        Self::new(too_little(&evidence).unwrap_or((rating, reason.into())), evidence)
    }

    /// Notes that some of `all` backtests have no returns. If more than a few lack them, nothing can be called robust.
    pub fn with_missing(mut self, missing: usize, all: usize, backtests: &str) -> Self {
        let finding = format!("Of the {all} {backtests}, {missing} have no daily returns, and are left out.");
        if missing > all / 20 {
            return self.with_doubt(finding);
        }
        self.findings.extend((missing > 0).then_some(finding));
        self
    }

    /// Adds a finding that rules out the rating `robust`.
    pub fn with_doubt(mut self, finding: String) -> Self {
        match self.rating {
            Rating::Robust => (self.rating, self.reason) = (Rating::Doubtful, finding),
            _ => self.findings.push(finding),
        }
        self
    }

    fn new((rating, reason): Decision, evidence: Evidence) -> Self {
        Self { rating, reason, findings: evidence.in_words(), leader: None, plateau: None, evidence }
    }
}

fn is_enough(days: usize, trades: usize, losing_trades: usize) -> bool {
    days >= MIN_DAYS && trades >= MIN_TRADES && losing_trades >= MIN_LOSING_TRADES
}

fn too_little(&Evidence { days, trades, losing_trades, .. }: &Evidence) -> Option<Decision> {
    let reason = format!(
        "It takes {MIN_DAYS} days, {MIN_TRADES} trades and {MIN_LOSING_TRADES} losing ones to judge. There are {days} \
         days, {trades} trades and {losing_trades} losing ones."
    );
    (!is_enough(days, trades, losing_trades)).then_some((Rating::TooLittleData, reason))
}

/// Weighs the evidence. The first rule that fits decides.
fn decide(evidence: &Evidence, has_holdout: bool) -> Decision {
    let luck = evidence.chance_of_luck.unwrap_or(1.0);
    let unseen = evidence.unseen.as_ref();
    let beats_luck = luck <= MAX_LUCK;
    let has_proved_itself = unseen.is_some_and(|unseen| {
        unseen.chance_of_luck <= MAX_LUCK_ON_HOLDOUT
            && is_enough(unseen.days, unseen.trades, unseen.losing_trades)
    });
    let has_failed_holdout = unseen.is_some_and(|unseen| unseen.return_percent <= 0.0);
    let (rating, reason) = if evidence.return_percent <= Some(0.0) {
        (Rating::Doubtful, "Even the leader made no money.")
    } else if has_failed_holdout && beats_luck {
        (Rating::Doubtful, "The leader did better than luck is likely to, but made no money on the holdout.")
    } else if has_failed_holdout {
        (Rating::Overfitted, "The leader made no money on the holdout, and luck could explain the rest.")
    } else if !beats_luck && !has_proved_itself {
        match evidence.probability_of_overfitting {
            _ if unseen.is_some() => (
                Rating::Doubtful,
                "The leader made money on the holdout, but that is too little to rule out luck.",
            ),
            _ if luck >= 0.5 => {
                (Rating::Overfitted, "A search like this would often find as good a leader by luck.")
            }
            Some(0.5..) => {
                (Rating::Overfitted, "What does best on some of the dates does badly on the others.")
            }
            _ => (Rating::Doubtful, "The leader may have an edge, but luck could also explain it."),
        }
    } else if evidence.neighbours.as_ref().is_some_and(|neighbours| neighbours.mean_sharpe <= 0.0) {
        (Rating::Doubtful, "The leader is a lone peak: slightly different parameters lose money.")
    } else if has_holdout && unseen.is_none() {
        (
            Rating::Doubtful,
            "The leader did better than luck is likely to, but has no result on the holdout yet.",
        )
    } else if beats_luck {
        (Rating::Robust, "The leader did better than luck is likely to, even among so many trials.")
    } else {
        (Rating::Robust, "The leader did better on the holdout than luck is likely to.")
    };
    (rating, reason.into())
}

#[test]
fn a_failed_holdout_or_a_lone_peak_is_never_robust_and_a_strong_holdout_is_enough() {
    let rate = |luck, holdout: Option<(f64, f64)>, mean_sharpe| {
        let unseen = holdout.map(|(return_percent, chance_of_luck)| Unseen {
            days: 90,
            trades: if return_percent > 9.0 { 12 } else { 30 },
            losing_trades: 10,
            looks: 1,
            return_percent,
            sharpe: None,
            chance_of_luck,
        });
        let neighbours = Some(Neighbours { members: Vec::new(), profitable: 0, mean_sharpe });
        let (return_percent, chance_of_luck) = (Some(9.0), Some(luck));
        decide(&Evidence { return_percent, chance_of_luck, neighbours, unseen, ..Evidence::default() }, false)
            .0
    };
    assert_eq!([0.01, 0.2, 0.6].map(|luck| rate(luck, None, 1.0)), Rating::ALL[..3]);
    assert_eq!(rate(0.01, None, -0.1), Rating::Doubtful);
    assert_eq!(rate(0.9, Some((10.0, 0.001)), 1.0), Rating::Doubtful, "a dozen trades prove nothing");
    assert_eq!([0.01, 0.2].map(|luck| rate(luck, Some((-1.0, 0.6)), 1.0)), Rating::ALL[1..3]);
    assert_eq!([0.001, 0.2].map(|luck| rate(0.9, Some((5.0, luck)), 1.0)), Rating::ALL[..2]);
}
