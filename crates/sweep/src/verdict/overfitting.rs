//! The probability of backtest overfitting, after Bailey, Borwein, López de Prado and Zhu (2015).
//!
//! The dates are cut into equal parts. For each way to choose half of them, the trial with the best Sharpe ratio on
//! that half is ranked on the other. The probability is how often it ends in the lower half there.

use nalgebra::DVector;

/// The number of parts that the paper advises.
pub const PARTS: usize = 16;
/// The work grows with the trials, so more than this are thinned evenly.
const MAX_TRIALS: usize = 2000;

/// The sum of one trial's returns in one part of the dates, and the sum of their squares.
pub type PartSums = [f32; 2];

/// Sums the returns of each part. Days that are left over are dropped from the start.
pub fn part_sums<const N: usize>(returns: &[f64]) -> [PartSums; N] {
    let length = returns.len() / N;
    std::array::from_fn(|part| {
        let part = &returns[returns.len() % N + part * length..][..length];
        [1, 2].map(|power| part.iter().map(|change| change.powi(power)).sum::<f64>() as f32)
    })
}

/// Returns `None` for fewer than two trials.
pub fn probability<const N: usize>(trials: &[[PartSums; N]]) -> Option<f64> {
    trials.get(1)?;
    let trials = Vec::from_iter(trials.iter().step_by(trials.len().div_ceil(MAX_TRIALS)));
    let parts: [_; N] = std::array::from_fn(|part| {
        [0, 1].map(|sum| DVector::from_iterator(trials.len(), trials.iter().map(|trial| trial[part][sum])))
    });
    // Halves are equally long, so this orders trials as their Sharpe ratios do.
    let merits = |half: u32| {
        let [mut sums, mut squares] = [0; 2].map(|_| DVector::<f32>::zeros(trials.len()));
        for (_, [sum, square]) in parts.iter().enumerate().filter(|(part, _)| half >> part & 1 == 1) {
            sums += sum;
            squares += square;
        }
        sums.zip_map(&squares, |sum, squares| sum / (squares + f32::MIN_POSITIVE).sqrt())
    };
    let is_overfitted = |chosen_on: &DVector<f32>, tested_on: &DVector<f32>| {
        let own = tested_on[chosen_on.argmax().0];
        tested_on.iter().filter(|other| **other < own).count()
            <= tested_on.iter().filter(|other| **other > own).count()
    };
    let (mut overfitted, mut all) = (0, 0);
    for half in (0_u32..1 << (N - 1)).filter(|half| half.count_ones() as usize == N / 2) {
        let (one, other) = (merits(half), merits(!half));
        overfitted += u32::from(is_overfitted(&one, &other)) + u32::from(is_overfitted(&other, &one));
        all += 2;
    }
    Some(f64::from(overfitted) / f64::from(all))
}

#[test]
fn the_worked_example_is_overfitted_in_two_of_its_six_choices() {
    let days = [
        [3, 1, -1, 0],
        [1, 2, 0, -2],
        [2, -1, 1, 1],
        [4, 2, -2, 0],
        [-2, 1, 3, 1],
        [-1, 0, 1, -1],
        [0, 2, 2, -3],
        [-3, -1, 4, 2],
    ];
    let trials = [0, 1, 2, 3].map(|trial| part_sums::<4>(&days.map(|day| f64::from(day[trial]))));
    assert_eq!(probability(&trials), Some(1.0 / 3.0));
}
