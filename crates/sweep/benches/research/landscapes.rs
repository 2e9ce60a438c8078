//! Made-up results over whole grids, and how many backtests a search needs to reach their top.

use std::f64::consts::TAU;

use cfleet_sweep::{Coordinates, Dimension, Outcome, Space, Trial, propose};
use fastrand::Rng;

const IN_FLIGHT: usize = 8;
/// The top 0.1% and the spread of the results are estimated from this many points.
const SAMPLE: usize = 200_000;

/// Gives the result without noise, from each coordinate as a share of its range.
type Surface = Box<dyn Fn(&[f64]) -> f64>;

pub struct Landscape {
    pub name: &'static str,
    pub space: Space,
    surface: Surface,
    noise: f64,
    /// The result from which a point is in the top 0.1%.
    top: f64,
}

/// A search that is asked for points and told their results, which come in the order of the asking.
pub trait Search {
    fn ask(&mut self) -> Coordinates;
    fn tell(&mut self, result: f64);
}

pub struct GuidedSearch<'a> {
    pub space: &'a Space,
    pub seed: u64,
    pub trials: Vec<Trial>,
}

impl Search for GuidedSearch<'_> {
    fn ask(&mut self) -> Coordinates {
        let point =
            propose(self.space, &self.trials, 1, self.seed << 32 | self.trials.len() as u64).remove(0);
        self.trials.push(Trial { point: point.clone(), outcome: None });
        point
    }

    fn tell(&mut self, result: f64) {
        if let Some(oldest) = self.trials.iter_mut().find(|trial| trial.outcome.is_none()) {
            oldest.outcome = Some(Outcome::Ranked(result));
        }
    }
}

impl Landscape {
    /// Makes a landscape whose first dimensions are `enums`, with noise of this share of the surface's spread.
    fn new(name: &'static str, enums: &[u64], numbers: &[u64], noise_share: f64, surface: Surface) -> Self {
        let dimensions = |counts: &[u64], is_ordered| {
            Vec::from_iter(counts.iter().map(|&count| Dimension { count, is_ordered }))
        };
        let space = Space([dimensions(enums, false), dimensions(numbers, true)].concat());
        let mut landscape = Self { name, space, surface, noise: 0.0, top: 0.0 };
        let sorted_sample = |landscape: &Self| {
            let mut random = Rng::with_seed(1);
            let mut results = Vec::from_iter(
                (0..SAMPLE).map(|_| landscape.result(&landscape.space.random_point(&mut random))),
            );
            results.sort_by(|one, other| other.total_cmp(one));
            results
        };
        landscape.noise = noise_share * statrs::statistics::Statistics::std_dev(sorted_sample(&landscape));
        landscape.top = sorted_sample(&landscape)[SAMPLE / 1000];
        landscape
    }

    fn result(&self, point: &[u64]) -> f64 {
        let shares =
            point.iter().zip(&self.space.0).map(|(at, dimension)| *at as f64 / (dimension.count - 1) as f64);
        let mut random =
            Rng::with_seed(point.iter().fold(7, |seed: u64, at| seed.wrapping_mul(1009).wrapping_add(*at)));
        let normal = (0..12).map(|_| random.f64()).sum::<f64>() - 6.0;
        (self.surface)(&Vec::from_iter(shares)) + self.noise * normal
    }

    /// Returns how many distinct points the search tries until one is in the top 0.1%. A repeat costs nothing. A
    /// search that has not got there after `most` points gives `None`.
    pub fn backtests_needed(&self, search: &mut impl Search, most: usize) -> Option<usize> {
        let mut in_flight = std::collections::VecDeque::new();
        let mut tried = std::collections::HashSet::new();
        for _ in 0..2 * most {
            in_flight.extend(Vec::from_iter((in_flight.len()..IN_FLIGHT).map(|_| search.ask())));
            let point = in_flight.pop_front()?;
            let result = self.result(&point);
            tried.insert(point);
            if result >= self.top || tried.len() == most {
                return (result >= self.top).then_some(tried.len());
            }
            search.tell(result);
        }
        None
    }
}

fn numbers(random: &mut Rng, count: usize, low: f64, high: f64) -> Vec<f64> {
    (0..count).map(|_| low + (high - low) * random.f64()).collect()
}

/// The profit of a breakout strategy on prices that trend now and then, by its lookback, entry threshold, stop and
/// longest holding time.
fn breakout(random: &mut Rng) -> Surface {
    let (mut price, mut drift) = (0.0, 0.0);
    let prices = Vec::from_iter((0..3000).map(|_| {
        if random.u32(..120) == 0 {
            drift = 0.25 * (random.f64() - 0.5);
        }
        price += drift + 2.0 * (random.f64() - 0.5);
        price
    }));
    Box::new(move |at| {
        let (lookback, threshold) = (5 + (at[0] * 150.0) as usize, 1.0 + 9.0 * at[1]);
        let (stop, longest) = (1.0 + 9.0 * at[2], 5 + (at[3] * 150.0) as usize);
        let (mut now, mut profit) = (160, 0.0);
        while now + 1 < prices.len() {
            let change = prices[now] - prices[now - lookback];
            if change.abs() > threshold {
                let (entry, last) = (prices[now], (now + longest).min(prices.len() - 1));
                let gain = |bar: usize| change.signum() * (prices[bar] - entry);
                now = (now + 1..last).find(|bar| gain(*bar) < -stop).unwrap_or(last);
                profit += gain(now) - 0.2;
            }
            now += 1;
        }
        profit
    })
}

/// A bowl with ripples, in which each parameter matters less than the one before.
fn rippled_bowl(random: &mut Rng, count: usize) -> Surface {
    let centre = numbers(random, count, 0.2, 0.8);
    Box::new(move |at| {
        let offsets = at.iter().zip(&centre).map(|(at, centre)| at - centre).zip(0..);
        offsets
            .map(|(offset, index)| {
                0.85_f64.powi(index) * ((4.0 * TAU * offset).cos() - 10.0 * offset.powi(2))
            })
            .sum()
    })
}

/// Waves in all directions of the first `count` parameters. Any further ones do not matter.
fn hills(random: &mut Rng, count: usize) -> Surface {
    let waves = Vec::from_iter((0..60).map(|_| (numbers(random, count, -7.0, 7.0), TAU * random.f64())));
    Box::new(move |at| {
        let height = |(paces, phase): &(Vec<f64>, f64)| {
            (paces.iter().zip(at).map(|(pace, at)| pace * at).sum::<f64>() + phase).cos()
        };
        waves.iter().map(height).sum()
    })
}

/// An enum of three and a switch, each pair with a slanted ridge of its own in `count` numbers.
fn modes(random: &mut Rng, count: usize) -> Surface {
    let peaks = Vec::from_iter((0..6).map(|_| (0.6 + 0.4 * random.f64(), numbers(random, count, 0.2, 0.8))));
    Box::new(move |at| {
        let (height, centre) = &peaks[(4.0 * at[0] + at[1]) as usize];
        let offsets = Vec::from_iter(at[2..].iter().zip(centre).map(|(at, centre)| at - centre));
        let squares = offsets.iter().map(|offset| offset.powi(2)).sum::<f64>();
        height * (-12.0 * squares / count as f64 - 6.0 * (offsets[0] + offsets[1]).powi(2)).exp()
    })
}

/// None of these has been used to tune the search, and none may be.
pub fn all() -> Vec<Landscape> {
    let random = &mut Rng::with_seed(2027);
    vec![
        Landscape::new("Breakout strategy", &[], &[30, 15, 15, 30], 0.0, breakout(random)),
        Landscape::new("Rippled bowl", &[], &[15; 5], 0.1, rippled_bowl(random, 5)),
        Landscape::new("Many hills", &[], &[20; 4], 0.3, hills(random, 4)),
        Landscape::new("With an enum and a switch", &[3, 2], &[14; 4], 0.2, modes(random, 4)),
        Landscape::new("Rippled bowl", &[], &[20; 12], 0.1, rippled_bowl(random, 12)),
        Landscape::new("Hills in 4 of the parameters", &[], &[20; 10], 0.2, hills(random, 4)),
        Landscape::new("With an enum and a switch", &[3, 2], &[14; 10], 0.2, modes(random, 10)),
    ]
}
