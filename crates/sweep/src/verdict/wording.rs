//! A verdict's figures in plain sentences.

use super::{DrawdownRange, Evidence, Neighbours, Unseen};

fn percent(chance: f64) -> String {
    match 100.0 * chance {
        small if small < 0.1 => "under 0.1%".into(),
        small if small < 10.0 => format!("{small:.1}%"),
        large => format!("{large:.0}%"),
    }
}

impl Evidence {
    /// Returns a sentence or two for each figure that there is.
    pub(super) fn in_words(&self) -> Vec<String> {
        let Self { trials, days, trades, .. } = self;
        let leader = self.return_percent.zip(self.sharpe).map(|(gain, sharpe)| {
            format!(
                "The leader returned {gain:.2}% in {days} days and {trades} trades, \
                 with a Sharpe ratio of {sharpe:.2}."
            )
        });
        let luck = self.chance_of_luck.map(|chance| {
            format!(
                "The chance that a search like this one of {trials} backtests finds as good a leader by luck alone \
                 is {}.",
                percent(chance)
            )
        });
        let deflated = self.deflated_sharpe.zip(self.independent_trials).map(|(probability, independent)| {
            format!(
                "Its deflated Sharpe ratio is {probability:.2}, counting them as {independent:.0} independent trials. \
                 0.95 or more is convincing."
            )
        });
        let too_short = self.days_needed.filter(|needed| *needed > *days as f64).map(|needed| {
            format!("Even a single backtest would need {needed:.0} days to prove such a Sharpe ratio.")
        });
        let overfitting = self.probability_of_overfitting.map(|probability| {
            format!(
                "The probability of overfitting is {}. That is how often the best member on half of the dates ranks \
                 low on the other half.",
                percent(probability)
            )
        });
        let neighbours = self.neighbours.as_ref().map(|Neighbours { members, profitable, mean_sharpe }| {
            format!(
                "Of its {} nearest neighbours, {profitable} made money. Their mean Sharpe ratio is {mean_sharpe:.2}.",
                members.len()
            )
        });
        let unseen = self.unseen.as_ref().map(|Unseen { days, trades, return_percent, chance_of_luck, .. }| {
            format!(
                "On {days} days that the search never saw, the return was {return_percent:.2}% in {trades} trades. \
                 The chance of doing as well there by luck is {}.",
                percent(*chance_of_luck)
            )
        });
        let looks = self.unseen.as_ref().map(|unseen| unseen.looks).filter(|looks| *looks > 1).map(|looks| {
            format!(
                "The holdout has now been tried with {looks} leaders, and its chance of luck allows for that."
            )
        });
        let drawdowns = self.drawdowns.as_ref().map(|range| {
            let DrawdownRange { low_percent, median_percent, high_percent, chance_of_loss } = range;
            format!(
                "With such trades in another mix, expect a drawdown of {low_percent:.1}% to {high_percent:.1}%, \
                 typically {median_percent:.1}%. The share of mixes that end with a loss is {}.",
                percent(*chance_of_loss)
            )
        });
        [leader, luck, deflated, too_short, overfitting, neighbours, unseen, looks, drawdowns]
            .into_iter()
            .flatten()
            .collect()
    }
}
