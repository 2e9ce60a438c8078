//! A sweep's results over two of its parameters.

use cfleet_ctrader_cli::ParameterName;
use cfleet_types::{Invalid, keyword};
use rust_decimal::Decimal;

use crate::plan::Position;
use crate::{MemberNumber, Plan, Values};

/// The most cells along one side. A parameter with more values than this has several in each cell.
const MAX_CELLS: u64 = 20;

keyword! {
    /// Which of its members' results a cell shows.
    CellFigure {
        /// The middle one, or the mean of the two in the middle.
        Median = "median",
        /// The best one.
        Best = "best",
    }
}

/// A table of results, with the values of one parameter across and those of another down.
#[derive(Debug, PartialEq)]
pub struct HeatMap {
    /// The heading of each column, which is a value such as `5` or a run of values such as `1…3`.
    pub columns: Vec<String>,
    /// The heading of each row, in the same form.
    pub rows: Vec<String>,
    /// The figure of each cell, whatever the other parameters, by row and then by column. A cell is `None` if
    /// none of its members is ranked.
    pub cells: Vec<Vec<Option<Decimal>>>,
}

impl HeatMap {
    /// Builds the map with the first of `names` across and the second down. `ranked` must have the best member first.
    /// It fails if the sweep does not vary both parameters.
    pub fn of(
        plan: &Plan,
        names: &[ParameterName; 2],
        ranked: Vec<(MemberNumber, Decimal)>,
        figure: CellFigure,
    ) -> Result<Self, Invalid> {
        let axis = |name: &ParameterName| {
            plan.axes
                .iter()
                .position(|axis| axis.name == *name)
                .ok_or_else(|| Invalid(format!("The sweep does not vary {name}")))
        };
        let across = axis(&names[0])?;
        let down = axis(&names[1])?;
        let values_per_column = plan.axes[across].values.count().div_ceil(MAX_CELLS);
        let values_per_row = plan.axes[down].values.count().div_ceil(MAX_CELLS);
        let columns = labels(&plan.axes[across].values, values_per_column);
        let rows = labels(&plan.axes[down].values, values_per_row);
        let mut cells = vec![vec![Vec::new(); columns.len()]; rows.len()];
        for (member, value) in ranked {
            let Some(Position { coordinates, .. }) = plan.position(member) else { continue };
            let row = (coordinates[down] / values_per_row) as usize;
            let column = (coordinates[across] / values_per_column) as usize;
            cells[row][column].push(value);
        }
        let pick = |values: Vec<Decimal>| match figure {
            CellFigure::Median => {
                let (worse, better) = (values.get(values.len() / 2)?, values[(values.len() - 1) / 2]);
                Some((worse / Decimal::TWO + better / Decimal::TWO).normalize())
            }
            CellFigure::Best => values.first().copied(),
        };
        let cells = cells.into_iter().map(|row| row.into_iter().map(pick).collect()).collect();
        Ok(Self { columns, rows, cells })
    }
}

/// Returns the headings along one side.
fn labels(values: &Values, per_cell: u64) -> Vec<String> {
    let label = |cell: u64| {
        let first = cell * per_cell;
        let last = first.saturating_add(per_cell).min(values.count()) - 1;
        if first == last {
            values.get(first)
        } else {
            format!("{}…{}", values.get(first), values.get(last))
        }
    };
    (0..values.count().div_ceil(per_cell)).map(label).collect()
}

#[test]
fn a_cell_has_the_median_or_the_best_of_its_members() {
    let plan = crate::plan::tests::plan(&["X"], &["a,b", "1..41"], None);
    let ranked = [(82, 9), (2, 7), (1, -1), (3, -5)]
        .map(|(member, value)| (MemberNumber(member), Decimal::from(value)));
    let names = ["P1", "P0"].map(|name| name.parse().unwrap());
    let [map, medians] = [CellFigure::Best, CellFigure::Median]
        .map(|figure| HeatMap::of(&plan, &names, ranked.into(), figure).unwrap());
    assert_eq!(medians.cells[0][0], Some((-1).into()));
    assert_eq!(map.columns[0], "1…3");
    assert_eq!(map.columns[13], "40…41");
    assert_eq!(map.rows[1], "b");
    assert_eq!(map.cells[0][0], Some(7.into()));
    assert_eq!(map.cells[1][13], Some(9.into()));
    assert_eq!(map.cells[1][0], None);
}
