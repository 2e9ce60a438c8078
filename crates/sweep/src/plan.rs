//! The members of a sweep, by number.
//!
//! A market is one symbol with one period. The grid has a point for each market and each combination of parameter
//! values. Every window tries the same points, which are the whole grid or a sample of it.
//!
//! Numbers count through the windows, then the symbols, the periods and the parameters. A walk-forward sweep's test
//! of member `n` is member `n + candidates`, and exists only if `n` wins. Stored sweeps depend on this order and on
//! the sample's arithmetic, so neither may change. A guided sweep has [an order of its own](crate::guided).

use std::collections::BTreeMap;
use std::fmt;
use std::ops::RangeInclusive;

use cfleet_ctrader_cli::{ParameterName, Period, Symbol};
use cfleet_types::{Invalid, sql_as};
use serde::{Deserialize, Serialize};
use utoipa::ToSchema;

use crate::guided::TEST_OFFSET;
use crate::{Coordinates, Dates, Guided, Space, Values, Window};

/// The most members that a sweep may have, not counting the tests of a walk forward.
pub const MAX_MEMBERS: u32 = 250_000;
const MAX_AXES: usize = 32;
const MAX_FOLDS: usize = 1000;

/// The number of a member in its sweep, counted from 1. Unlike a place in the ranking, it never changes.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize, ToSchema)]
pub struct MemberNumber(pub u32);

impl fmt::Display for MemberNumber {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.0.fmt(f)
    }
}

sql_as!(MemberNumber, i32, |number| number.0.cast_signed(), |number| Ok(MemberNumber(number.try_into()?)));

/// One parameter that a sweep varies, which is one dimension of its grid.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct Axis {
    /// The name of the cBot's parameter.
    pub name: ParameterName,
    /// The values that members give it.
    pub values: Values,
}

/// A choice of points that are spread evenly over a sweep's grid, for a grid that is too large to try in full.
#[derive(Debug, Clone, Copy, PartialEq, Serialize, Deserialize, ToSchema)]
#[serde(expecting = r#"a sample such as {"size": 500, "seed": 1}"#)]
pub struct Sample {
    /// How many points of the grid to try, in each window.
    pub size: u32,
    /// The seed of the random choice. The same seed picks the same points, and the default is 0.
    #[serde(default)]
    pub seed: u32,
}

/// All that the members of a sweep differ in. Its other methods take for granted that it has passed [`Plan::check`].
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct Plan {
    /// The dates to test on. There is one window unless the sweep walks forward.
    pub windows: Vec<Window>,
    /// The symbols to try, each with every period.
    pub symbols: Vec<Symbol>,
    /// The chart periods to try.
    pub periods: Vec<Period>,
    /// The parameters that vary. From one member to the next, the last of them changes fastest.
    pub axes: Vec<Axis>,
    /// The part of the grid to try. Without it, every point is tried.
    pub sample: Option<Sample>,
    /// The guided search that chooses the points, if there is one.
    pub guided: Option<Guided>,
    /// The number of a guided sweep's candidates as it stands, which changes if the sweep is extended or stops early.
    #[serde(skip)]
    pub present_candidates: Option<u32>,
    /// The points that a guided search has chosen so far.
    #[serde(skip)]
    pub proposals: BTreeMap<MemberNumber, Coordinates>,
}

/// What sets one member apart from the others.
#[derive(Debug, Clone, PartialEq)]
pub struct Point<'a> {
    /// The dates of its backtest.
    pub dates: Dates,
    /// The symbol that it is tested on.
    pub symbol: &'a Symbol,
    /// The period of its chart.
    pub period: &'a Period,
    /// Its value of each parameter that varies, in the order of the axes.
    pub values: Vec<(&'a ParameterName, String)>,
}

/// A candidate's place in its plan, as indexes.
pub(crate) struct Position {
    pub window: usize,
    pub market: u64,
    pub coordinates: Coordinates,
}

/// The members among which a walk-forward sweep chooses one: those of one window, symbol and period.
#[derive(Debug, Clone, PartialEq)]
pub struct Fold<'a> {
    /// The dates on which the candidates compete, and those on which the winner is tested.
    pub window: Window,
    /// The symbol that all the candidates have.
    pub symbol: &'a Symbol,
    /// The period that all the candidates have.
    pub period: &'a Period,
    /// The numbers among which the members that compete lie. The first is one of them.
    pub candidates: RangeInclusive<MemberNumber>,
    /// The distance from one of their numbers to the next.
    pub stride: u32,
}

impl Fold<'_> {
    /// Whether this member competes in the fold.
    pub fn has(&self, member: MemberNumber) -> bool {
        self.candidates.contains(&member)
            && (member.0 - self.candidates.start().0).is_multiple_of(self.stride)
    }
}

impl Plan {
    /// Refuses a plan that has no members, or too many members, parameters or folds.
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
        if let Some(guided) = self.guided {
            return self.check_guided(guided);
        }
        let Some(grid) = self.checked_grid() else {
            return refuse("The grid is too large to count; narrow its ranges".into());
        };
        match u128::from(self.points_tried(grid)) * self.windows.len() as u128 {
            0 => refuse("The sweep has no members".into()),
            count if count > MAX_MEMBERS.into() => refuse(format!(
                "The sweep has {count} members, and the limit is {MAX_MEMBERS}; \
                 take larger steps, a sample (--sample) or a guided search (--search guided)"
            )),
            _ => Ok(()),
        }
    }

    /// Whether the best member of each window is tested on the dates that follow.
    pub fn walks_forward(&self) -> bool {
        self.windows.iter().any(|window| window.test.is_some())
    }

    /// Returns how many points the whole grid has, before any sample is taken.
    pub fn grid(&self) -> u64 {
        self.checked_grid().unwrap_or(u64::MAX)
    }

    /// Returns how many members run whatever the results, which is all but the tests.
    pub fn candidates(&self) -> u32 {
        match self.guided {
            Some(guided) => self.present_candidates.or(self.candidates_for(guided.budget).ok()).unwrap_or(0),
            None => self.per_window() * self.windows.len() as u32,
        }
    }

    /// Returns the shape of one market's grid.
    pub fn space(&self) -> Space {
        Space(self.axes.iter().map(|axis| axis.values.dimension()).collect())
    }

    fn test_offset(&self) -> u32 {
        if self.guided.is_some() { TEST_OFFSET } else { self.candidates() }
    }

    /// Returns the member itself or, for a test, the member that it tests.
    pub fn candidate_of(&self, member: MemberNumber) -> MemberNumber {
        MemberNumber(
            member.0.checked_sub(self.test_offset()).filter(|number| *number > 0).unwrap_or(member.0),
        )
    }

    /// Returns how many members there can be: the candidates, and one test for each fold.
    pub fn members(&self) -> u32 {
        self.candidates() + self.folds().len() as u32
    }

    /// Returns the number of the member that tests a fold's winner.
    pub fn test_of(&self, winner: MemberNumber) -> MemberNumber {
        MemberNumber(winner.0 + self.test_offset())
    }

    /// Works out a member from its number. It returns `None` for a number that the plan does not have.
    pub fn point(&self, member: MemberNumber) -> Option<Point<'_>> {
        let candidate = self.candidate_of(member);
        let Position { window, market, coordinates } = self.position(candidate)?;
        let window = self.windows[window];
        let dates = if candidate == member { window.training } else { window.test? };
        let (symbol, period) = self.market(market);
        let values = self
            .axes
            .iter()
            .zip(coordinates)
            .map(|(axis, coordinate)| (&axis.name, axis.values.get(coordinate)))
            .collect();
        Some(Point { dates, symbol, period, values })
    }

    /// Returns where a candidate lies, or `None` if the plan has no such candidate.
    pub(crate) fn position(&self, candidate: MemberNumber) -> Option<Position> {
        let index = candidate.0.checked_sub(1).filter(|index| *index < self.candidates())?;
        if self.guided.is_some() {
            let (window, market) = self.search_of(candidate);
            return Some(Position { window, market, coordinates: self.proposals.get(&candidate)?.clone() });
        }
        let mut rest = self.grid_index(index % self.per_window());
        let mut coordinates = vec![0; self.axes.len()];
        for (coordinate, axis) in coordinates.iter_mut().zip(&self.axes).rev() {
            *coordinate = rest % axis.values.count();
            rest /= axis.values.count();
        }
        Some(Position { window: (index / self.per_window()) as usize, market: rest, coordinates })
    }

    /// Returns the folds in the order of their members. There are none unless the sweep walks forward.
    pub fn folds(&self) -> Vec<Fold<'_>> {
        if !self.walks_forward() {
            return Vec::new();
        }
        if self.guided.is_some() {
            return self.guided_folds();
        }
        let per_market = self.grid() / self.markets();
        let indexes = Vec::from_iter(0..self.per_window());
        // A window's members are in the order of the grid, so those of one market follow each other.
        let start_of =
            |market| indexes.partition_point(|index| self.grid_index(*index) / per_market < market) as u32;
        let mut folds = Vec::new();
        for (&window, before) in self.windows.iter().zip((0..).step_by(indexes.len())) {
            for market in 0..self.markets() {
                let start = start_of(market);
                let end = start_of(market + 1);
                // A small sample may have no point in this market.
                if start == end {
                    continue;
                }
                let candidates = MemberNumber(before + start + 1)..=MemberNumber(before + end);
                let (symbol, period) = self.market(market);
                folds.push(Fold { window, symbol, period, candidates, stride: 1 });
            }
        }
        folds
    }

    pub(crate) fn markets(&self) -> u64 {
        self.symbols.len() as u64 * self.periods.len() as u64
    }

    pub(crate) fn market(&self, index: u64) -> (&Symbol, &Period) {
        let periods = self.periods.len();
        (&self.symbols[index as usize / periods], &self.periods[index as usize % periods])
    }

    /// Returns the size of the grid, or `None` if it is too large to count.
    fn checked_grid(&self) -> Option<u64> {
        self.axes
            .iter()
            .try_fold(self.markets(), |size, axis| size.checked_mul(axis.values.count()))
            .filter(|size| *size < u64::MAX)
    }

    fn points_tried(&self, grid: u64) -> u64 {
        self.sample.map_or(grid, |sample| grid.min(sample.size.into()))
    }

    fn per_window(&self) -> u32 {
        self.points_tried(self.grid()) as u32
    }

    /// Returns the point of the grid that the member at this index of a window has.
    ///
    /// A sample cuts the grid into equal slices and draws one point from each. So its points are distinct, in order
    /// and evenly spread, and none has to be stored.
    fn grid_index(&self, index: u32) -> u64 {
        let Some(sample) = self.sample else { return index.into() };
        let grid = u128::from(self.grid());
        let slices = u128::from(self.per_window());
        let start_of = |slice: u32| (grid * u128::from(slice) / slices) as u64;
        let start = start_of(index);
        let end = start_of(index + 1);
        let random = split_mix(u64::from(sample.seed) << 32 | u64::from(index));
        start + random % (end - start)
    }
}

/// Returns one output of the SplitMix64 generator. It is written out because stored sweeps depend on it, and a
/// library's generator may change between its versions.
fn split_mix(state: u64) -> u64 {
    let xor_shift = |bits: u64, shift: u32| bits ^ (bits >> shift);
    let bits = xor_shift(state.wrapping_add(0x9e37_79b9_7f4a_7c15), 30).wrapping_mul(0xbf58_476d_1ce4_e5b9);
    xor_shift(xor_shift(bits, 27).wrapping_mul(0x94d0_49bb_1331_11eb), 31)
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
            guided: None,
            present_candidates: None,
            proposals: BTreeMap::new(),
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
        for number in [0, 9, u32::MAX] {
            assert_eq!(plan.point(MemberNumber(number)), None, "member {number}");
        }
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
            let size = random.u32(1..60);
            let range = format!("10..{}", random.u32(11..20));
            let mut plan = plan(&["X", "Y", "Z"], &[&range, "a,b"], Some(Sample { size, seed }));
            let sampled = BTreeSet::from_iter(points(&plan));
            let grid = BTreeSet::from_iter(points(&Plan { sample: None, ..plan.clone() }));
            assert_eq!(sampled.len(), grid.len().min(size as usize), "seed {seed}");
            assert!(sampled.is_subset(&grid), "seed {seed}");

            let month = "1mo".parse().unwrap();
            plan.windows =
                WalkForward { train: month, test: month }.windows(plan.windows[0].training).unwrap();
            let mut next = 1;
            for fold in plan.folds() {
                assert_eq!(fold.candidates.start().0, next, "seed {seed}");
                for number in (next..=fold.candidates.end().0).map(MemberNumber) {
                    let point = plan.point(number).unwrap();
                    let test = plan.point(plan.test_of(number)).unwrap();
                    assert_eq!(point.symbol, fold.symbol);
                    assert_eq!(point.dates, fold.window.training);
                    assert_eq!(test, Point { dates: fold.window.test.unwrap(), ..point });
                }
                next = fold.candidates.end().0 + 1;
            }
            assert_eq!(next - 1, plan.candidates(), "seed {seed}");
        }
    }
}
