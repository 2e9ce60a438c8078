//! What all members' returns say together, and how likely luck alone is to produce a leader like this one.
//!
//! The test is a form of White's Reality Check (2000). The dates are cut into blocks, and each of many imagined
//! histories turns the sign of half the blocks at random, for all members alike. That removes any edge, and keeps how
//! alike the members are, so no number of independent trials has to be guessed.

use std::collections::BTreeMap;

use fastrand::Rng;
use nalgebra::DMatrix;
use statrs::distribution::{ContinuousCDF, StudentsT};
use statrs::statistics::Statistics;

use super::overfitting::{self, PARTS, PartSums};
use super::sharpe::Moments;
use crate::MemberNumber;

const HISTORIES: usize = 1999;

/// The members of a sweep, which are added a few at a time so that their returns are never all in memory.
pub struct Trials {
    days: usize,
    /// A row for each imagined history, with the sign that it gives each block.
    signs: DMatrix<f32>,
    /// The highest strength of any member in each of those histories.
    luckiest: Vec<f32>,
    /// The sum of all members' standardised returns on each day, and how many members are in it.
    standardised: (Vec<f64>, u32),
    part_sums: Vec<[PartSums; PARTS]>,
    /// Each member's Sharpe ratio for one day, which is 0 if its equity never changed.
    pub(super) sharpes: BTreeMap<MemberNumber, f64>,
}

/// Sums returns over blocks of whole weeks, which are long enough to be nearly independent of each other.
fn blocks(daily: &[f64]) -> Vec<f64> {
    let weeks = ((daily.len() as f64).cbrt() / 7.0).round().max(1.0) as usize;
    daily.chunks(7 * weeks).map(|block| block.iter().sum()).collect()
}

/// Scales the blocks so that their squares sum to 1. Their sum is then the member's strength, which is much like a t
/// statistic.
fn scaled_blocks(daily: &[f64]) -> impl Iterator<Item = f32> {
    let blocks = blocks(daily);
    let length = blocks.iter().map(|block| block.powi(2)).sum::<f64>().sqrt().max(f64::MIN_POSITIVE);
    blocks.into_iter().map(move |block| (block / length) as f32)
}

/// Lowers a t statistic for returns that are skewed towards losses. With rare large losses, a lucky stretch hides
/// its own risk as well, and so looks more certain than it is. This is the transformation of Hall (1992).
fn allowing_for_skew(t: f64, daily: &[f64]) -> f64 {
    let skew = Moments::of(daily).map_or(0.0, |moments| moments.skewness.min(0.0) / moments.periods.sqrt());
    t + skew * t.powi(2) / 3.0 + skew.powi(2) * t.powi(3) / 27.0 + skew / 6.0
}

/// Returns the chance that one strategy without an edge, which was not picked from many, does this well.
pub fn chance_for_one(daily: &[f64]) -> f64 {
    let blocks = blocks(daily);
    let count = blocks.len() as f64;
    let t = (&blocks).mean() / (&blocks).std_dev() * count.sqrt();
    match StudentsT::new(0.0, 1.0, count - 1.0) {
        Ok(distribution) if t.is_finite() && count >= 4.0 => {
            distribution.sf(allowing_for_skew(t, daily).min(t))
        }
        _ => 1.0,
    }
}

impl Trials {
    /// Starts without members, for returns of so many days.
    pub fn new(days: usize) -> Self {
        // With a fixed seed, a sweep gets the same verdict each time.
        let mut random = Rng::with_seed(0);
        let count = blocks(&vec![0.0; days]).len();
        Self {
            days,
            signs: DMatrix::from_fn(HISTORIES, count, |_, _| if random.bool() { 1.0 } else { -1.0 }),
            luckiest: vec![f32::MIN; HISTORIES],
            standardised: (vec![0.0; days], 0),
            part_sums: Vec::new(),
            sharpes: BTreeMap::new(),
        }
    }

    /// Adds members, each with one return for each of the days.
    pub fn add(&mut self, members: &[(MemberNumber, Vec<f64>)]) {
        let blocks = members.iter().flat_map(|(_, daily)| scaled_blocks(daily));
        let strengths = &self.signs * DMatrix::from_iterator(self.signs.ncols(), members.len(), blocks);
        for of_member in strengths.column_iter() {
            self.luckiest
                .iter_mut()
                .zip(of_member)
                .for_each(|(highest, strength)| *highest = highest.max(*strength));
        }
        for (number, daily) in members {
            let (mean, deviation) = (daily.mean(), daily.population_std_dev());
            self.sharpes.insert(*number, if deviation > 0.0 { mean / deviation } else { 0.0 });
            self.part_sums.push(overfitting::part_sums(daily));
            if deviation > 0.0 {
                let (sums, count) = &mut self.standardised;
                sums.iter_mut().zip(daily).for_each(|(sum, change)| *sum += (change - mean) / deviation);
                *count += 1;
            }
        }
    }

    /// Returns the chance that the luckiest of these members, if none had an edge, would do as well as the leader.
    pub(super) fn chance_of_luck(&self, leader: &[f64]) -> f64 {
        let strength: f32 = scaled_blocks(leader).sum();
        let strength = strength.min(allowing_for_skew(strength.into(), leader) as f32);
        let as_good = self.luckiest.iter().filter(|highest| **highest >= strength - 1e-4).count();
        (1 + as_good) as f64 / (1 + HISTORIES) as f64
    }

    /// Returns about how many independent trials the members amount to, going by their mean correlation.
    pub(super) fn independent_count(&self) -> f64 {
        let (sums, count) = (&self.standardised.0, f64::from(self.standardised.1));
        if count < 2.0 {
            return 1.0;
        }
        let all_correlations = sums.iter().map(|sum| sum.powi(2)).sum::<f64>() / self.days as f64;
        let correlation = ((all_correlations - count) / (count * (count - 1.0))).clamp(0.0, 1.0);
        correlation + (1.0 - correlation) * count
    }

    pub(super) fn deflated_sharpe(&self, leader: Moments) -> f64 {
        // Luck spreads the ratios by no more than their sampling error. Any more is a real difference between members.
        let variance = self.sharpes.values().variance().max(0.0).min(1.0 / self.days as f64);
        leader.deflated(self.independent_count(), variance)
    }

    pub(super) fn probability_of_overfitting(&self) -> Option<f64> {
        overfitting::probability(&self.part_sums)
    }
}
