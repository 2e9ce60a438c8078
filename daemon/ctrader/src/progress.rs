//! How far a backtest has come, by the console's own word.

use rust_decimal::Decimal;

#[derive(Debug, PartialEq)]
pub struct Progress<'a> {
    pub stage: &'a str,
    pub percent: Decimal,
}

impl<'a> Progress<'a> {
    /// Reads a line such as `Progress | Backtesting | 56.78 % |`.
    pub fn parse(line: &'a str) -> Option<Self> {
        let mut fields = line.split('|').map(str::trim);
        fields.next().filter(|first| *first == "Progress")?;
        Some(Self { stage: fields.next()?, percent: fields.next()?.strip_suffix('%')?.trim().parse().ok()? })
    }
}

#[test]
fn only_the_consoles_own_lines_count() {
    let expected = Progress { stage: "Backtesting", percent: Decimal::new(5678, 2) };
    assert_eq!(Progress::parse("Progress | Backtesting | 56.78 % |"), Some(expected));
    assert_eq!(Progress::parse("01/01/2025 | Info | Progress | mine | 5 % |"), None);
}
