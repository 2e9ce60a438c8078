//! What is done with the output of cTrader's console on its way to the spool.

use std::borrow::Cow;
use std::cmp::Reverse;

use cfleet_protocol::ConsoleOptions;
use cfleet_types::Kind;

const MASK: &str = "***";

pub struct Console {
    pub kind: Kind,
    /// Docker hands over one line at a time, so these are the lines of the secrets. The longest come first.
    secrets: Vec<String>,
}

impl Console {
    pub fn new(kind: Kind, options: &ConsoleOptions) -> Self {
        let lines = options.secrets.iter().flat_map(|secret| secret.expose().lines());
        let mut secrets: Vec<_> =
            lines.map(str::trim).filter(|line| !line.is_empty()).map(str::to_owned).collect();
        secrets.sort_by_key(|secret| Reverse(secret.len()));
        Self { kind, secrets }
    }

    pub fn mask<'a>(&self, output: &'a [u8]) -> Cow<'a, [u8]> {
        let text = String::from_utf8_lossy(output);
        if !self.secrets.iter().any(|secret| text.contains(secret)) {
            return output.into();
        }
        self.secrets
            .iter()
            .fold(text.into_owned(), |text, secret| text.replace(secret, MASK))
            .into_bytes()
            .into()
    }
}

#[test]
fn every_line_of_every_secret_is_masked() {
    let secrets = ["key", "key-and-more", "one\r\ntwo", ""].map(Into::into).into();
    let console = Console::new(Kind::Run, &ConsoleOptions { secrets });
    assert_eq!(*console.mask(b"| A | key-and-more | two |\n"), *b"| A | *** | *** |\n");
    assert_eq!(*console.mask(b"\xff stays"), *b"\xff stays");
}
