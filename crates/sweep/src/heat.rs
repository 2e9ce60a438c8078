//! A sweep's results over two of its parameters.

use cfleet_ctrader_cli::ParameterName;
use cfleet_types::Invalid;
use rust_decimal::Decimal;

use crate::{MemberNumber, Plan, Values};

/// An axis with more values than this has several in each cell.
const MOST_CELLS: u64 = 20;

#[derive(Debug, PartialEq)]
pub struct HeatMap {
    pub columns: Vec<String>,
    pub rows: Vec<String>,
    /// By row, then column: the best figure there, whatever the other parameters.
    pub cells: Vec<Vec<Option<Decimal>>>,
}

impl HeatMap {
    /// `ranked` has the best first.
    pub fn of(
        plan: &Plan,
        names: &[ParameterName; 2],
        ranked: Vec<(MemberNumber, Decimal)>,
    ) -> Result<Self, Invalid> {
        let axis = |name: &ParameterName| {
            plan.axes
                .iter()
                .position(|axis| axis.name == *name)
                .ok_or_else(|| Invalid(format!("The sweep does not vary {name}")))
        };
        let (across, down) = (axis(&names[0])?, axis(&names[1])?);
        let per_cell = |axis: usize| plan.axes[axis].values.count().div_ceil(MOST_CELLS);
        let [columns, rows] = [across, down].map(|axis| labels(&plan.axes[axis].values, per_cell(axis)));
        let (width, height, mut cells) =
            (per_cell(across), per_cell(down), vec![vec![None::<Decimal>; columns.len()]; rows.len()]);
        for (member, figure) in ranked {
            let (_, places) = plan.places(member);
            cells[(places[down] / height) as usize][(places[across] / width) as usize].get_or_insert(figure);
        }
        Ok(Self { columns, rows, cells })
    }
}

fn labels(values: &Values, per_cell: u64) -> Vec<String> {
    let label = |cell: u64| match (
        cell * per_cell,
        (cell * per_cell).saturating_add(per_cell).min(values.count()) - 1,
    ) {
        (first, last) if first == last => values.get(first),
        (first, last) => format!("{}…{}", values.get(first), values.get(last)),
    };
    (0..values.count().div_ceil(per_cell)).map(label).collect()
}

#[test]
fn a_cell_has_the_best_of_its_members() {
    let plan = crate::plan::tests::plan(&["X"], &["a,b", "1..41"], None);
    let ranked =
        [(82, 9), (2, 7), (1, 5)].map(|(member, figure)| (MemberNumber(member), Decimal::from(figure)));
    let map = HeatMap::of(&plan, &["P1".parse().unwrap(), "P0".parse().unwrap()], ranked.into()).unwrap();
    assert_eq!((&*map.columns[0], &*map.columns[13], &*map.rows[1]), ("1…3", "40…41", "b"));
    assert_eq!([map.cells[0][0], map.cells[1][13], map.cells[1][0]], [Some(7.into()), Some(9.into()), None]);
}
