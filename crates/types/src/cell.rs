//! Text that goes into a spreadsheet.

/// A spreadsheet would run text that starts like a formula, also after what it may take for a separator.
pub fn escape_formula(cell: String) -> String {
    if cell.parse::<f64>().is_ok_and(f64::is_finite) {
        return cell;
    }
    let defuse = |part: &str| match part.trim_start_matches([' ', '"']).starts_with(['=', '+', '-', '@']) {
        true => format!("'{part}"),
        false => part.to_owned(),
    };
    cell.split_inclusive([';', '\t', '\r', '\n']).map(defuse).collect()
}

#[test]
fn text_stays_text_and_numbers_stay_numbers() {
    let cells = ["=1+1", " @SUM(A1)", "-2+3", "a;=b", "\t+x", "-12.50", "2025-01-01", "plain"];
    assert_eq!(
        cells.map(|cell| escape_formula(cell.into())),
        ["'=1+1", "' @SUM(A1)", "'-2+3", "a;'=b", "\t'+x", "-12.50", "2025-01-01", "plain"]
    );
}
