//! One line of the output of the cTrader CLI.

/// A line is `time | level | text`, and may lack the time, the level or both.
#[derive(Debug, Clone, Copy)]
pub(crate) struct Line<'a> {
    /// The level, such as `Info` or `Error`. It is empty if the line has none.
    pub level: &'a str,
    pub text: &'a str,
}

impl<'a> Line<'a> {
    pub fn parse(line: &'a str) -> Self {
        let is_time = |text: &str| {
            text.starts_with(|c: char| c.is_ascii_digit()) && !text.contains(char::is_alphabetic)
        };
        let rest = match line.split_once(" | ") {
            Some((first, rest)) if is_time(first) => rest.trim(),
            _ => line.trim(),
        };
        let (level, text) = rest
            .split_once(" | ")
            .filter(|(level, _)| ["Info", "Trade", "Warning", "Error"].contains(level))
            .unwrap_or(("", rest));
        Self { level, text }
    }

    /// Whether the cBot may have written the line. Its `Print` has the level `Info`, so such a line must raise no
    /// alarm.
    pub fn may_be_printed(self) -> bool {
        self.level == "Info"
    }

    /// Whether the line starts this way, and comes from the cTrader CLI itself and not from the cBot.
    pub fn cli_says(self, start: &str) -> bool {
        !self.may_be_printed() && self.text.starts_with(start)
    }

    /// Returns what follows `CBot instance [name, symbol, period]`, if the line starts that way.
    pub fn about_instance(self) -> Option<&'a str> {
        Some(self.text.strip_prefix("CBot instance [")?.split_once("] ")?.1)
    }
}

/// Whether the line belongs to the table of parameters that the cTrader CLI prints first.
pub fn is_table_row(line: &str) -> bool {
    Line::parse(line).text.starts_with('|')
}
