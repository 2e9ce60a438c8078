//! The deflated Sharpe ratio, after Bailey and López de Prado, "The Sharpe Ratio Efficient Frontier" (2012) and "The
//! Deflated Sharpe Ratio" (2014). All ratios here are for one period, and not for a year.

use std::f64::consts::{E, EULER_GAMMA};

use statrs::distribution::{ContinuousCDF, Normal};
use statrs::statistics::Statistics;

/// What the uncertainty of a Sharpe ratio depends on.
#[derive(Clone, Copy)]
pub struct Moments {
    pub periods: f64,
    pub sharpe: f64,
    pub skewness: f64,
    /// This is 3 for normal returns.
    pub kurtosis: f64,
}

impl Moments {
    /// Returns `None` if the returns do not vary.
    pub fn of(returns: &[f64]) -> Option<Self> {
        let (mean, deviation) = (returns.mean(), returns.population_std_dev());
        let moment = |power| returns.iter().map(|change| ((change - mean) / deviation).powi(power)).mean();
        (deviation > 0.0).then(|| Self {
            periods: returns.len() as f64,
            sharpe: mean / deviation,
            skewness: moment(3),
            kurtosis: moment(4),
        })
    }

    fn variance_factor(self) -> f64 {
        (1.0 - self.skewness * self.sharpe + (self.kurtosis - 1.0) / 4.0 * self.sharpe.powi(2))
            .max(f64::EPSILON)
    }

    /// Returns the probability that the true ratio is above `reference`.
    fn probability_above(self, reference: f64) -> f64 {
        Normal::standard()
            .cdf((self.sharpe - reference) * ((self.periods - 1.0) / self.variance_factor()).sqrt())
    }

    /// Returns the probability that the true ratio is above what the best of so many independent trials would show by
    /// luck, where `variance` is that of their ratios.
    pub fn deflated(self, trials: f64, variance: f64) -> f64 {
        self.probability_above(variance.sqrt() * expected_maximum(trials))
    }

    /// Returns how many periods it takes to show with 95% confidence that such a ratio is above `reference`.
    pub fn periods_needed(self, reference: f64) -> f64 {
        1.0 + self.variance_factor()
            * (Normal::standard().inverse_cdf(0.95) / (self.sharpe - reference)).powi(2)
    }
}

/// Returns about the mean of the highest of so many standard normal numbers.
fn expected_maximum(trials: f64) -> f64 {
    // The formula holds from two trials on, and the maximum of one is 0 on average.
    let at_least_two = trials.max(2.0);
    let quantile = |count: f64| Normal::standard().inverse_cdf(1.0 - 1.0 / count);
    let maximum = (1.0 - EULER_GAMMA) * quantile(at_least_two) + EULER_GAMMA * quantile(at_least_two * E);
    maximum * (trials - 1.0).clamp(0.0, 1.0)
}

#[test]
fn the_published_values_come_out() {
    let skewed = Moments { periods: 1250.0, sharpe: 2.5 / 250_f64.sqrt(), skewness: -3.0, kurtosis: 10.0 };
    let normal = Moments { skewness: 0.0, kurtosis: 3.0, ..skewed };
    let monthly = Moments { periods: 24.0, sharpe: 0.458, ..normal };
    let daily = |annual: f64| annual / 252_f64.sqrt();
    for (found, published) in [
        (skewed.deflated(100.0, 0.5 / 250.0), 0.900_397),
        (skewed.deflated(46.0, 0.5 / 250.0), 0.950_502),
        (normal.deflated(88.0, 0.5 / 250.0), 0.950_491),
        (monthly.probability_above(0.0), 0.981_675),
        (Moments { skewness: -2.448, kurtosis: 10.164, ..monthly }.probability_above(0.0), 0.913_361),
        (Moments { sharpe: daily(2.0), ..normal }.periods_needed(daily(1.0)) / 252.0, 2.7310),
        (expected_maximum(10.0), 1.574_598),
        (expected_maximum(100.0), 2.530_603),
        (expected_maximum(1000.0), 3.255_122),
    ] {
        assert!((found - published).abs() < 5e-5, "{found} is not {published}");
    }
}
