//! The members of a sweep, by number.
//!
//! Numbers count through the windows, then the symbols, the periods and the parameters. A
//! walk-forward sweep's test of member `n` is member `n + candidates`, and exists only if `n` wins.
//! Stored sweeps depend on this order and on the sample's arithmetic, so neither may change.

use std::fmt;
use std::ops::RangeInclusive;

use cfleet_ctrader_cli::{ParameterName, Period, Symbol};
use cfleet_types::{Invalid, sql_as};
use serde::{Deserialize, Serialize};
use utoipa::ToSchema;

use crate::{Dates, Values, Window};

pub const MAX_MEMBERS: u32 = 250_000;
const MAX_AXES: usize = 32;
const MAX_FOLDS: usize = 1000;

/// Counts a sweep's members from 1. Unlike a place in the ranking, it never changes.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize, ToSchema)]
pub struct MemberNumber(pub u32);

impl fmt::Display for MemberNumber {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.0.fmt(f)
    }
}

sql_as!(MemberNumber, i32, |number| number.0.cast_signed(), |number| Ok(MemberNumber(number.try_into()?)));

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct Axis {
    pub name: ParameterName,
    pub values: Values,
}

#[derive(Debug, Clone, Copy, PartialEq, Serialize, Deserialize, ToSchema)]
#[serde(expecting = r#"a sample such as {"size": 500, "seed": 1}"#)]
pub struct Sample {
    /// How many points of the grid to try, in each window.
    pub size: u32,
    /// The same seed picks the same points.
    #[serde(default)]
    pub seed: u32,
}

/// Its other methods take for granted that it has passed [`Plan::check`].
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct Plan {
    pub windows: Vec<Window>,
    pub symbols: Vec<Symbol>,
    pub periods: Vec<Period>,
    pub axes: Vec<Axis>,
    pub sample: Option<Sample>,
}

/// What sets one member apart.
#[derive(Debug, Clone, PartialEq)]
pub struct Point<'a> {
    pub dates: Dates,
    pub symbol: &'a Symbol,
    pub period: &'a Period,
    /// In the order of the axes.
    pub values: Vec<(&'a ParameterName, String)>,
}

/// The members among which a walk-forward sweep chooses one: those of one window, symbol and period.
#[derive(Debug, Clone, PartialEq)]
pub struct Fold<'a> {
    pub window: Window,
    pub symbol: &'a Symbol,
    pub period: &'a Period,
    pub candidates: RangeInclusive<MemberNumber>,
}

impl Plan {
    pub fn check(&self) -> Result<(), Invalid> {
        let refuse = |reason: String| Err(Invalid(reason));
        if self.axes.len() > MAX_AXES {
            return refuse(format!("vary: the limit is {MAX_AXES} parameters"));
        }
        if self.walks_forward() && self.windows.len() * self.markets() as usize > MAX_FOLDS {
            return refuse(format!(
                "walkForward: the limit is {MAX_FOLDS} windows, counting each symbol and period"
            ));
        }
        let Some(grid) = self.checked_grid() else {
            return refuse("The grid is too large to count; narrow its ranges".into());
        };
        match u128::from(self.tried(grid)) * self.windows.len() as u128 {
            0 => refuse("The sweep has no members".into()),
            count if count > MAX_MEMBERS.into() => refuse(format!(
                "The sweep has {count} members, and the limit is {MAX_MEMBERS}; take larger steps, or a sample (--sample)"
            )),
            _ => Ok(()),
        }
    }

    pub fn walks_forward(&self) -> bool {
        self.windows.iter().any(|window| window.test.is_some())
    }

    /// How many points a sample is taken from.
    pub fn grid(&self) -> u64 {
        self.checked_grid().unwrap_or(u64::MAX)
    }

    /// The members that run whatever the results: all but the tests.
    pub fn candidates(&self) -> u32 {
        self.per_window() * self.windows.len() as u32
    }

    /// With one test for each fold.
    pub fn members(&self) -> u32 {
        self.candidates() + self.folds().len() as u32
    }

    pub fn test_of(&self, winner: MemberNumber) -> MemberNumber {
        MemberNumber(winner.0 + self.candidates())
    }

    pub fn point(&self, member: MemberNumber) -> Option<Point<'_>> {
        let (index, candidates) = (member.0.checked_sub(1)?, self.candidates());
        let window = self.windows[(index % candidates / self.per_window()) as usize];
        let dates = match index / candidates {
            0 => window.training,
            1 => window.test?,
            _ => return None,
        };
        let (market, places) = self.places(member);
        let (symbol, period) = self.market(market);
        let values =
            self.axes.iter().zip(places).map(|(axis, place)| (&axis.name, axis.values.get(place))).collect();
        Some(Point { dates, symbol, period, values })
    }

    /// Which market a member has, and which value of each axis.
    pub(crate) fn places(&self, member: MemberNumber) -> (u64, Vec<u64>) {
        let mut rest = self.in_grid(member.0.saturating_sub(1) % self.per_window());
        let mut places = vec![0; self.axes.len()];
        for (place, axis) in places.iter_mut().zip(&self.axes).rev() {
            (*place, rest) = (rest % axis.values.count(), rest / axis.values.count());
        }
        (rest, places)
    }

    /// None unless the sweep walks forward.
    pub fn folds(&self) -> Vec<Fold<'_>> {
        if !self.walks_forward() {
            return Vec::new();
        }
        let (per_market, indexes) = (self.grid() / self.markets(), Vec::from_iter(0..self.per_window()));
        let start_of =
            |market| indexes.partition_point(|index| self.in_grid(*index) / per_market < market) as u32;
        let mut folds = Vec::new();
        for (&window, before) in self.windows.iter().zip((0..).step_by(indexes.len())) {
            for market in (0..self.markets()).filter(|market| start_of(*market) < start_of(market + 1)) {
                let candidates =
                    MemberNumber(before + start_of(market) + 1)..=MemberNumber(before + start_of(market + 1));
                let (symbol, period) = self.market(market);
                folds.push(Fold { window, symbol, period, candidates });
            }
        }
        folds
    }

    fn markets(&self) -> u64 {
        self.symbols.len() as u64 * self.periods.len() as u64
    }

    fn market(&self, index: u64) -> (&Symbol, &Period) {
        let periods = self.periods.len();
        (&self.symbols[index as usize / periods], &self.periods[index as usize % periods])
    }

    fn checked_grid(&self) -> Option<u64> {
        self.axes
            .iter()
            .try_fold(self.markets(), |size, axis| size.checked_mul(axis.values.count()))
            .filter(|size| *size < u64::MAX)
    }

    fn tried(&self, grid: u64) -> u64 {
        self.sample.map_or(grid, |sample| grid.min(sample.size.into()))
    }

    fn per_window(&self) -> u32 {
        self.tried(self.grid()) as u32
    }

    /// A sample cuts the grid into equal runs and draws one point from each. So its points are
    /// distinct, in order and evenly spread, and none has to be stored.
    fn in_grid(&self, index: u32) -> u64 {
        let Some(sample) = self.sample else { return index.into() };
        let (grid, runs) = (u128::from(self.grid()), u128::from(self.per_window()));
        let [start, end] = [index, index + 1].map(|run| (grid * u128::from(run) / runs) as u64);
        start + split_mix(u64::from(sample.seed) << 32 | u64::from(index)) % (end - start)
    }
}

/// One output of the SplitMix64 generator. A library's may change between its versions.
fn split_mix(state: u64) -> u64 {
    let stir = |bits: u64, shift: u32| bits ^ (bits >> shift);
    let bits = stir(state.wrapping_add(0x9e37_79b9_7f4a_7c15), 30).wrapping_mul(0xbf58_476d_1ce4_e5b9);
    stir(stir(bits, 27).wrapping_mul(0x94d0_49bb_1331_11eb), 31)
}

#[cfg(test)]
pub(crate) mod tests {
    use std::collections::BTreeSet;

    use super::*;
    use crate::WalkForward;

    pub fn plan(symbols: &[&str], axes: &[&str], sample: Option<Sample>) -> Plan {
        let axis = |(index, values): (usize, &&str)| Axis {
            name: format!("P{index}").parse().unwrap(),
            values: values.parse().unwrap(),
        };
        let training = Dates { from: "2025-01-01".parse().unwrap(), to: "2025-03-31".parse().unwrap() };
        Plan {
            windows: vec![Window { training, test: None }],
            symbols: symbols.iter().map(|symbol| symbol.parse().unwrap()).collect(),
            periods: vec!["h1".parse().unwrap()],
            axes: axes.iter().enumerate().map(axis).collect(),
            sample,
        }
    }

    fn points(plan: &Plan) -> Vec<String> {
        let show = |point: Point| {
            point.values.into_iter().fold(point.symbol.to_string(), |all, (_, value)| all + &value)
        };
        (1..=plan.candidates()).map(|number| show(plan.point(MemberNumber(number)).unwrap())).collect()
    }

    #[test]
    fn members_count_through_the_grid() {
        let plan = plan(&["X", "Y"], &["5..10:5", "a,b"], None);
        assert_eq!(points(&plan), ["X5a", "X5b", "X10a", "X10b", "Y5a", "Y5b", "Y10a", "Y10b"]);
        assert_eq!([0, 9, u32::MAX].map(|number| plan.point(MemberNumber(number))), [None, None, None]);
    }

    #[test]
    fn a_sample_depends_on_its_seed_alone() {
        assert_eq!(split_mix(0), 0xe220_a839_7b1d_cdaf);
        let sampled = |seed| points(&plan(&["X"], &["1..1000000"], Some(Sample { size: 2, seed })));
        assert_eq!(sampled(0)[0], format!("X{}", 1 + 0xe220_a839_7b1d_cdaf_u64 % 500_000));
        assert_ne!(sampled(0), sampled(1));
    }

    #[test]
    fn a_sweep_past_the_limit_is_refused_but_a_sample_of_it_is_not() {
        let huge = ["1..1000000"; 3];
        assert!(plan(&["X"], &["1..250000"], None).check().is_ok());
        assert!(plan(&["X"], &["1..250001"], None).check().unwrap_err().0.contains("250001 members"));
        assert!(plan(&["X"], &huge, Some(Sample { size: 9, seed: 0 })).check().is_ok());
        assert!(plan(&["X"], &huge, Some(Sample { size: 0, seed: 0 })).check().is_err());
        assert!(plan(&["X"], &["1..1000000"; 4], Some(Sample { size: 9, seed: 0 })).check().is_err());
    }

    #[test]
    fn samples_are_distinct_points_and_folds_part_them_by_window_and_market() {
        for seed in 0..200 {
            let mut random = fastrand::Rng::with_seed(seed.into());
            let (size, range) = (random.u32(1..60), format!("10..{}", random.u32(11..20)));
            let mut plan = plan(&["X", "Y", "Z"], &[&range, "a,b"], Some(Sample { size, seed }));
            let (sampled, grid) = (
                BTreeSet::from_iter(points(&plan)),
                BTreeSet::from_iter(points(&Plan { sample: None, ..plan.clone() })),
            );
            assert!(
                sampled.len() == grid.len().min(size as usize) && sampled.is_subset(&grid),
                "seed {seed}"
            );

            let month = "1mo".parse().unwrap();
            plan.windows =
                WalkForward { train: month, test: month }.windows(plan.windows[0].training).unwrap();
            let mut next = 1;
            for fold in plan.folds() {
                assert_eq!(fold.candidates.start().0, next, "seed {seed}");
                for number in (next..=fold.candidates.end().0).map(MemberNumber) {
                    let (point, test) =
                        (plan.point(number).unwrap(), plan.point(plan.test_of(number)).unwrap());
                    assert_eq!((point.symbol, point.dates), (fold.symbol, fold.window.training));
                    assert_eq!(test, Point { dates: fold.window.test.unwrap(), ..point });
                }
                next = fold.candidates.end().0 + 1;
            }
            assert_eq!(next - 1, plan.candidates(), "seed {seed}");
        }
    }
}
