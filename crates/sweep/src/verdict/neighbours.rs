//! The members whose parameters are nearest to another's.

use std::collections::BTreeMap;

use crate::plan::Position;
use crate::{MemberNumber, Plan, Space};

const MAX_NEIGHBOURS: usize = 8;
/// The best plateau is sought among this many of the best members.
const PLATEAU_CANDIDATES: usize = 200;

/// Where the members lie that have a result.
pub struct Map {
    space: Space,
    positions: BTreeMap<MemberNumber, Position>,
}

impl Map {
    pub fn new(plan: &Plan, members: impl Iterator<Item = MemberNumber>) -> Self {
        let positions = members.filter_map(|number| Some((number, plan.position(number)?))).collect();
        Self { space: plan.space(), positions }
    }

    /// Returns the nearest members that differ only in numbers, two for each number that varies.
    pub fn neighbours(&self, member: MemberNumber) -> Vec<MemberNumber> {
        let Some(centre) = self.positions.get(&member) else { return Vec::new() };
        let distance = |other: &Position| {
            let gaps = self.space.gaps(&centre.coordinates, &other.coordinates).zip(&self.space.0);
            let squares =
                gaps.map(|(gap, dimension)| (dimension.is_ordered || gap == 0.0).then(|| gap.powi(2)));
            squares.sum::<Option<f64>>().filter(|sum| other.market == centre.market && *sum > 0.0)
        };
        let mut near = Vec::from_iter(
            self.positions.iter().filter_map(|(number, other)| Some((distance(other)?, *number))),
        );
        let count =
            (2 * self.space.0.iter().filter(|dimension| dimension.is_ordered).count()).min(MAX_NEIGHBOURS);
        if near.len() > count {
            near.select_nth_unstable_by(count, |one, other| {
                one.0.total_cmp(&other.0).then(one.1.cmp(&other.1))
            });
        }
        near.into_iter().take(count).map(|(_, number)| number).collect()
    }

    /// Returns the member that has the best mean place together with its neighbours. One that is not ranked counts as
    /// last.
    pub fn best_plateau(&self, ranked: &[MemberNumber]) -> Option<MemberNumber> {
        let places = BTreeMap::from_iter(ranked.iter().zip(0..));
        let mean_place = |member: &MemberNumber| {
            let neighbours = Some(self.neighbours(*member)).filter(|neighbours| !neighbours.is_empty())?;
            let place = |number| places.get(number).copied().unwrap_or(self.positions.len());
            Some((
                neighbours.iter().chain([member]).map(place).sum::<usize>() as f64
                    / (neighbours.len() + 1) as f64,
                *member,
            ))
        };
        let plateaus = ranked.iter().take(PLATEAU_CANDIDATES).filter_map(mean_place);
        plateaus.min_by(|one, other| one.0.total_cmp(&other.0)).map(|(_, member)| member)
    }
}

#[test]
fn a_plateau_beats_a_lone_peak_and_neighbours_share_their_enums() {
    let plan = crate::plan::tests::plan(&["X"], &["a,b", "1..9"], None);
    let map = Map::new(&plan, (1..=18).map(MemberNumber));
    let mut neighbours = map.neighbours(MemberNumber(9));
    neighbours.sort();
    assert_eq!(neighbours, [7, 8].map(MemberNumber));
    assert_eq!(map.best_plateau(&[2, 5, 7, 6, 8].map(MemberNumber)), Some(MemberNumber(6)));
}
