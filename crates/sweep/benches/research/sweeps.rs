//! Simulated sweeps whose true edge is known, for calibrating verdicts.

use std::collections::BTreeMap;

use cfleet_ctrader_cli::{DAYS_A_YEAR, Returns};
use cfleet_sweep::{Coordinates, MemberNumber, Outcome, Outcomes, Plan, Rating, Trials, Unseen, Verdict};
use chrono::{Days, NaiveDate};
use fastrand::Rng;
use serde_json::json;

/// The standard deviation of a day's return.
const RISK: f64 = 0.005;
/// The members that have the edge, if any has: a point of a 10 × 10 grid and three of its neighbours.
const WITH_EDGE: [[u64; 2]; 4] = [[4, 4], [4, 5], [5, 4], [3, 4]];

/// How the luck of different members is related. Each kind has fat tails, and calm and stormy stretches.
#[derive(Debug, Clone, Copy)]
pub enum Noise {
    /// Each member has its own.
    Independent,
    /// Members share more of it the nearer they are.
    Smooth,
    /// Each value of each parameter brings its own, which lets a guided search pile luck upon luck.
    Additive,
    /// Each member has its own, with a small gain on most days and a large loss on one day in 60.
    Skewed,
}

#[derive(Debug, Clone, Copy)]
pub struct Simulation {
    pub noise: Noise,
    /// The number of parameters, each with 10 values.
    pub parameters: usize,
    /// The budget of a guided search. Without it, the whole grid is tried.
    pub budget: Option<u32>,
    /// The true annual Sharpe ratio of the few members that have an edge.
    pub edge: f64,
    pub days: usize,
    pub holdout_days: usize,
}

/// Draws a number with a mean of 0, a variance of 1 and a kurtosis of 6.
fn shock(random: &mut Rng) -> f64 {
    ((1.0 - random.f64()) / (1.0 - random.f64())).ln() / 2_f64.sqrt()
}

impl Simulation {
    pub const GRID: Self =
        Self { noise: Noise::Smooth, parameters: 2, budget: None, edge: 0.0, days: 1826, holdout_days: 0 };

    /// Returns the share of so many sweeps that are rated robust.
    pub fn robust_share(self, sweeps: u64) -> f64 {
        (0..sweeps).filter(|seed| self.verdict(*seed).rating == Rating::Robust).count() as f64 / sweeps as f64
    }

    fn plan(self, seed: u64, first_day: NaiveDate) -> Plan {
        let dates = |start: usize, days: usize| {
            let [from, to] = [start, start + days - 1].map(|day| first_day + Days::new(day as u64));
            json!({"from": from, "to": to})
        };
        let test = (self.holdout_days > 0).then(|| dates(self.days, self.holdout_days));
        let axes = (0..self.parameters).map(|index| json!({"name": format!("P{index}"), "values": "0..9"}));
        let plan = json!({
            "windows": [{"training": dates(0, self.days), "test": test}], "symbols": ["EURUSD"], "periods": ["h1"],
            "axes": Vec::from_iter(axes), "guided": self.budget.map(|budget| json!({"budget": budget, "seed": seed})),
        });
        serde_json::from_value(plan).expect("the plan is well formed")
    }

    /// Returns a function that gives the daily returns of any point, on all the dates.
    fn market(self, seed: u64) -> impl Fn(&[u64]) -> Vec<f64> {
        let mut random = Rng::with_seed(seed);
        let days = self.days + self.holdout_days;
        let mut is_stormy = false;
        let storms = Vec::from_iter((0..days).map(|_| {
            is_stormy ^= random.u32(..60) == 0;
            if is_stormy { 1.6_f64.sqrt() } else { 0.4_f64.sqrt() }
        }));
        let count = match self.noise {
            Noise::Independent | Noise::Skewed => 0,
            Noise::Smooth => 32,
            Noise::Additive => 10 * self.parameters,
        };
        // A source of luck has its shocks, and a wave over the grid that says how much each point takes of them.
        let sources = Vec::from_iter((0..count).map(|_| {
            let wave = Vec::from_iter((0..=self.parameters).map(|_| 0.5 * shock(&mut random)));
            (Vec::from_iter((0..days).map(|_| shock(&mut random))), wave)
        }));
        move |point| {
            let weight = |index: usize, wave: &[f64]| match self.noise {
                Noise::Additive => f64::from(point[index / 10] == index as u64 % 10),
                _ => {
                    point.iter().chain(&[99]).zip(wave).map(|(at, pace)| *at as f64 * pace).sum::<f64>().cos()
                }
            };
            let own_weight = if count == 0 { 1.0 } else { 0.5_f64 };
            let mut own =
                Rng::with_seed(point.iter().fold(seed + 1, |seed, at| seed.wrapping_mul(1009) + at));
            let mut luck = Vec::from_iter((0..days).map(|_| match self.noise {
                Noise::Skewed => (if own.u32(..60) == 0 { -59.0 } else { 1.0 }) / 59_f64.sqrt(),
                _ => own_weight * shock(&mut own),
            }));
            let mut variance = own_weight.powi(2);
            for (index, (shocks, wave)) in sources.iter().enumerate() {
                let weight = weight(index, wave);
                variance += weight.powi(2);
                luck.iter_mut().zip(shocks).for_each(|(sum, shock)| *sum += weight * shock);
            }
            let edge =
                if WITH_EDGE.iter().any(|edge| edge == point) { self.edge / DAYS_A_YEAR.sqrt() } else { 0.0 };
            luck.iter()
                .zip(&storms)
                .map(|(luck, storm)| RISK * (edge + storm * luck / variance.sqrt()))
                .collect()
        }
    }

    /// Runs one sweep, eight members at a time, and judges it. Members are ranked by their profit.
    pub fn verdict(self, seed: u64) -> Verdict {
        let first_day = NaiveDate::default();
        let (mut plan, market) = (self.plan(seed, first_day), self.market(seed));
        let (mut trials, mut outcomes, mut profits) = (Trials::new(self.days), Outcomes::new(), Vec::new());
        for first in (1..=plan.candidates()).step_by(8) {
            let numbers = first..=plan.candidates().min(first + 7);
            let of_grid = |number: u32| {
                let digits = (0..self.parameters as u32)
                    .rev()
                    .map(|place| u64::from((number - 1) / 10_u32.pow(place) % 10));
                (MemberNumber(number), digits.collect())
            };
            let points: BTreeMap<_, Coordinates> = match self.budget {
                Some(_) => plan.propose(numbers, &outcomes),
                None => numbers.map(of_grid).collect(),
            };
            let members = Vec::from_iter(
                points.iter().map(|(number, point)| (*number, market(point)[..self.days].to_vec())),
            );
            for (number, daily) in &members {
                let profit = daily.iter().sum();
                outcomes.insert(*number, Outcome::Ranked(profit));
                profits.push((profit, *number));
            }
            trials.add(&members);
            plan.proposals.extend(points);
        }
        profits.sort_by(|one, other| other.0.total_cmp(&one.0));
        let ranked = Vec::from_iter(profits.into_iter().map(|(_, number)| number));
        let daily = market(&plan.proposals[&ranked[0]]);
        let returns = |daily: &[f64]| Returns { first_day, daily: daily.to_vec(), trades: daily.to_vec() };
        let holdout = (self.holdout_days > 0).then(|| Unseen::of(&returns(&daily[self.days..]), 1));
        Verdict::of(&plan, &trials, &ranked, &returns(&daily[..self.days]), holdout)
    }
}
