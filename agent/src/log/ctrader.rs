//! Masks secrets in the output of the cTrader CLI on its way to the spool.
//!
//! At its start, the cTrader CLI prints a table of the cBot's parameters, some of which may be secrets.

use std::borrow::Cow;
use std::cmp::Reverse;

use cfleet_ctrader_cli::is_table_row;
use cfleet_protocol::CtraderOptions;
use cfleet_types::Kind;

const MASK: &str = "***";
/// So many characters of a secret in a row mark a cell of the table of parameters as that secret, shortened.
const IDENTIFYING_LENGTH: usize = 8;

/// What is needed to read and mask the output of one container that runs the cTrader CLI.
pub struct CtraderOutput {
    pub kind: Kind,
    /// The lines of the secrets, since Docker hands over one line at a time. The longest come first.
    secrets: Vec<String>,
    /// Whether the container has secrets that the agent no longer knows, so that none of its output may be kept.
    has_lost_secrets: bool,
}

impl CtraderOutput {
    pub fn new(kind: Kind, options: &CtraderOptions, has_lost_secrets: bool) -> Self {
        let lines = options.secrets.iter().flat_map(|secret| secret.expose().lines());
        let mut secrets: Vec<_> =
            lines.map(str::trim).filter(|line| !line.is_empty()).map(str::to_owned).collect();
        secrets.sort_by_key(|secret| Reverse(secret.len()));
        Self { kind, secrets, has_lost_secrets }
    }

    /// Returns a record of the log with every secret replaced. A record without secrets is returned byte for byte.
    pub fn mask<'a>(&self, output: &'a [u8]) -> Cow<'a, [u8]> {
        if self.has_lost_secrets {
            return Cow::Borrowed(
                b"[cfleet: this line is withheld, since its node has lost the secrets to mask]\n",
            );
        }
        if self.secrets.is_empty() {
            return output.into();
        }
        let text = String::from_utf8_lossy(output);
        let mut masked =
            self.secrets.iter().fold(text.to_string(), |text, secret| text.replace(secret, MASK));
        if is_table_row(&masked) {
            masked = self.mask_cells(&masked);
        }
        if masked == text { output.into() } else { masked.into_bytes().into() }
    }

    /// Masks each cell that contains part of a secret. The table shortens long values, and where it cuts them is not
    /// documented.
    fn mask_cells(&self, row: &str) -> String {
        let mask = |(index, cell): (usize, &str)| {
            // The first cell is the parameter's name.
            let is_secret = index > 1 && self.contains_part_of_secret(cell.trim());
            if is_secret { cell.replacen(cell.trim(), MASK, 1) } else { cell.to_owned() }
        };
        Vec::from_iter(row.split('|').enumerate().map(mask)).join("|")
    }

    fn contains_part_of_secret(&self, cell: &str) -> bool {
        let starts = Vec::from_iter(cell.char_indices().map(|(at, _)| at).chain([cell.len()]));
        let mut parts =
            starts.windows(IDENTIFYING_LENGTH + 1).map(|window| &cell[window[0]..window[IDENTIFYING_LENGTH]]);
        parts.any(|part| self.secrets.iter().any(|secret| secret.contains(part)))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn ctrader<const N: usize>(secrets: [&str; N]) -> CtraderOutput {
        CtraderOutput::new(Kind::Run, &CtraderOptions { secrets: secrets.map(Into::into).into() }, false)
    }

    #[test]
    fn every_line_of_every_secret_is_masked() {
        let ctrader = ctrader(["key", "key-and-more", "one\r\ntwo", ""]);
        assert_eq!(*ctrader.mask(b"| A | key-and-more | two |\n"), *b"| A | *** | *** |\n");
        assert_eq!(*ctrader.mask(b"\xff stays"), *b"\xff stays");
    }

    #[test]
    fn a_secret_is_masked_wherever_the_table_cuts_it() {
        let ctrader = ctrader(["0123456789-abcdefghij-é123456789"]);
        for shortened in ["0123456789-abcdefghij-...", "0123456789…6789", "...-é123456789"] {
            let row = format!("| Key | {shortened}  | cbotset |\n");
            assert_eq!(*ctrader.mask(row.as_bytes()), *b"| Key | ***  | cbotset |\n");
        }
        assert_eq!(*ctrader.mask(b"| Lots | 0123 | cbotset |"), *b"| Lots | 0123 | cbotset |");
    }
}
