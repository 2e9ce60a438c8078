//! Text that goes into a spreadsheet.

/// Puts a `'` before text that a spreadsheet would run as a formula. Numbers stay as they are.
///
/// A spreadsheet may take `;`, a tab or a line break for a separator, so the text after each of those is escaped too.
pub fn escape_formula(cell: String) -> String {
    if cell.parse::<f64>().is_ok_and(f64::is_finite) {
        return cell;
    }
    let escape_part = |part: &str| {
        let looks_like_formula = part.trim_start_matches([' ', '"']).starts_with(['=', '+', '-', '@']);
        if looks_like_formula { format!("'{part}") } else { part.to_owned() }
    };
    cell.split_inclusive([';', '\t', '\r', '\n']).map(escape_part).collect()
}

#[test]
fn text_stays_text_and_numbers_stay_numbers() {
    let cells = ["=1+1", " @SUM(A1)", "-2+3", "a;=b", "\t+x", "-12.50", "2025-01-01", "plain"];
    assert_eq!(
        cells.map(|cell| escape_formula(cell.into())),
        ["'=1+1", "' @SUM(A1)", "'-2+3", "a;'=b", "\t'+x", "-12.50", "2025-01-01", "plain"]
    );
}
